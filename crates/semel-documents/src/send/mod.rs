//! Sending what was issued, from the archive alone.

#[cfg(feature = "mail")]
mod samples;
mod single;
mod spec;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use semel_core::Digest;
use semel_stream::audit::{History, PastReject, REJECTS_KEPT, RunKind};
use semel_stream::ledger::Access;
use semel_stream::run::RunError;
use serde::Serialize;
use serde_json::json;

pub use self::single::Dispatch;
pub(crate) use self::single::send_one;
pub use self::spec::{Mail, SendSpec};
use crate::delivery::{Carrier, Dispatcher, Envelope, Errand, Load, Plan, Verdict, plan};
use crate::output::Output;
use crate::selection::{Pick, Pile};
use crate::{Controls, Error, Event, Outcomes};

const CONNECTIONS: usize = 2;
const UNCONFIRMED: &str = "it became due, or its address changed, after this send was confirmed; the next one takes it";

/// What a send did.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct SendReport {
    /// What became of each document.
    #[serde(flatten)]
    pub outcomes: Outcomes,
    /// For a dry run of mail, the first message that is due, as its reader would see it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// For a dry run, a digest of each delivery that is due, with its revision and addresses.
    #[serde(skip)]
    pub due: BTreeSet<Digest>,
    /// Its number in the output's history, which has each send that tried something and was not for named keys.
    #[serde(skip)]
    pub number: Option<u64>,
}

/// Delivers each chosen document that is still owed, after checking its file. It needs no input and renders nothing.
///
/// It takes a run's place in the output. After any failure, call it again with the same `spec`.
pub fn send(spec: &SendSpec, controls: &Controls) -> Result<SendReport, Error> {
    let output = Output::open(&spec.documents.out)?;
    match carrier_of(spec)? {
        #[cfg(feature = "mail")]
        Carrier::Mail(post) if spec.mail.as_ref().is_some_and(|it| it.test_to.is_some()) && !spec.documents.dry_run => {
            samples::send(spec, output, &post, controls)
        }
        carrier => send_by(carrier, spec, output, controls),
    }
}

pub(crate) fn carrier_of(spec: &SendSpec) -> Result<Carrier, Error> {
    match (&spec.mail, &spec.then) {
        (None, Some(line)) => Carrier::command(line, spec.timeout, true),
        #[cfg(feature = "mail")]
        (Some(mail), None) => {
            Ok(Carrier::Mail(Arc::new(crate::mail::Post::new(mail, spec.timeout, spec.documents.dry_run)?)))
        }
        _ => Err(Error::NoCarrier),
    }
}

pub(crate) fn send_by(
    carrier: Carrier,
    spec: &SendSpec,
    output: Output,
    controls: &Controls,
) -> Result<SendReport, Error> {
    let selection = &spec.documents;
    let access = if selection.dry_run { Access::Preview } else { Access::Write };
    let mut pile = Pile::open(selection, output, selection.channel.clone().unwrap_or_default(), access, controls)?;
    if selection.again && !selection.only.is_empty() {
        pile.ask_for_copies(&json!([spec.mail.as_ref().map(|mail| &mail.to), spec.then]).to_string())?;
    }
    let mut report = SendReport::default();
    if selection.dry_run {
        rehearse(&mut pile, &carrier, spec, &mut report)?;
    } else {
        let started_at = Timestamp::now();
        report.outcomes = dispatch(&mut pile, carrier, spec, controls)?;
        report.number = remember(&mut pile, spec, started_at, &report.outcomes)?;
    }
    pile.close(&mut report.outcomes)?;
    Ok(report)
}

/// A send that is killed leaves no entry. Its deliveries are on record one by one.
fn remember(
    pile: &mut Pile<'_>,
    spec: &SendSpec,
    started_at: Timestamp,
    outcomes: &Outcomes,
) -> Result<Option<u64>, Error> {
    if outcomes.sent_before == outcomes.chosen() || !spec.documents.only.is_empty() {
        return Ok(None);
    }
    let ending = if outcomes.stopped.is_some() { "interrupted" } else { "complete" };
    let report = json!({"ending": ending, "channel": pile.channel, "counts": outcomes.counts()});
    let problems = outcomes.rows().into_iter().take(REJECTS_KEPT);
    let problems = problems.map(|[key, _, outcome, _, cause]| PastReject::new(key, outcome, cause)).collect();
    let mut history = History::of(pile.archive.ledger());
    let mut entry = history.begin(RunKind::Send, spec.requested_by.as_deref(), report.clone())?;
    entry.started_at = started_at;
    Ok(Some(history.end(entry, report, problems, outcomes.sent == 0)?))
}

/// Tells one delivery from any other, by its document, revision, copy and addresses.
fn digest_of(pick: &Pick, load: &Load) -> Digest {
    Digest::of(json!([pick.operation, load.addresses()]).to_string())
}

/// Without a render, only the ledger can fail.
fn of_ledger(error: RunError) -> Error {
    if let RunError::Ledger(error) = error { error.into() } else { error.into() }
}

fn plan_for(pick: &Pick, carrier: &Carrier, spec: &SendSpec) -> Plan {
    let due = || plan(&pick.envelope, pick.earlier.as_ref(), carrier, spec.documents.again);
    pick.verdict.clone().map_or_else(due, Plan::Leave)
}

fn dispatch(pile: &mut Pile<'_>, carrier: Carrier, spec: &SendSpec, controls: &Controls) -> Result<Outcomes, Error> {
    let committer = Arc::clone(pile.archive.committer());
    let mut dispatcher = Dispatcher::open(carrier, (pile.archive.ledger(), &pile.state), committer, controls.clone())?;
    let usual = if spec.mail.is_some() { CONNECTIONS } else { 1 };
    dispatcher.at_once = spec.at_once.map_or(usual, |count| count.get().into());
    (dispatcher.keep_going, dispatcher.retries_refusals) = (spec.keep_going, spec.documents.again);
    if let Some(rate) = spec.rate {
        dispatcher.keep_to(rate, &pile.channel, pile.archive.ledger())?;
    }

    let (outcomes, chosen) = (RefCell::new(Outcomes::default()), pile.keys.len() as u64);
    let count = |envelope: &Envelope, to, verdict| {
        let mut outcomes = outcomes.borrow_mut();
        outcomes.count(envelope, to, verdict);
        controls.tell(Event::Handled { done: outcomes.chosen(), of: chosen });
    };
    let mut allowed = spec.documents.limit.map(u64::from);
    for page in pile.pages() {
        let mut errands = Vec::new();
        for mut pick in pile.picks(page)? {
            if let Some(confirmed) = &spec.confirmed
                && let Plan::Carry(load, _) = plan_for(&pick, &dispatcher.carrier, spec)
                && !confirmed.contains(&digest_of(&pick, &load))
            {
                pick.verdict = Some(Verdict::Skipped(UNCONFIRMED.into()));
            }
            match &mut allowed {
                Some(0) => break,
                Some(left) => *left -= u64::from(matches!(plan_for(&pick, &dispatcher.carrier, spec), Plan::Carry(..))),
                None => {}
            }
            let addresses = pick.addresses();
            match pick.verdict {
                Some(verdict) => {
                    dispatcher.note(&pick.envelope.key, &verdict);
                    count(&pick.envelope, addresses, verdict);
                }
                None => errands.push(Errand { envelope: pick.envelope, operation: pick.operation }),
            }
        }
        dispatcher.deliver(&errands, pile.archive.ledger(), count).map_err(of_ledger)?;
        if allowed == Some(0) {
            break;
        }
    }
    dispatcher.revoke_running()?;
    let mut outcomes = outcomes.into_inner();
    outcomes.stopped = dispatcher.gave_up.take().or(outcomes.stopped);
    Ok(outcomes)
}

fn rehearse(pile: &mut Pile<'_>, carrier: &Carrier, spec: &SendSpec, report: &mut SendReport) -> Result<(), Error> {
    for page in pile.pages() {
        for pick in pile.picks(page)? {
            let plan = plan_for(&pick, carrier, spec);
            let digest = if let Plan::Carry(load, _) = &plan { Some(digest_of(&pick, load)) } else { None };
            let verdict = match plan {
                _ if spec.documents.limit.is_some_and(|limit| report.outcomes.sent == limit.get()) => return Ok(()),
                Plan::Leave(verdict) => verdict,
                Plan::Skip(cause, _) => Verdict::Skipped(cause),
                Plan::Carry(load, _) => match (pick.envelope.checked_files(&**pile.archive.committer()), load) {
                    (Err(verdict), _) => verdict,
                    #[cfg(feature = "mail")]
                    (Ok(files), Load::Mail(posting)) => {
                        report.message.get_or_insert_with(|| posting.describe(&files));
                        Verdict::Sent
                    }
                    (Ok(_), Load::Command(_) | Load::Function(_)) => Verdict::Sent,
                },
            };
            report.due.extend(digest.filter(|_| matches!(verdict, Verdict::Sent)));
            report.outcomes.count(&pick.envelope, pick.addresses(), verdict);
        }
    }
    Ok(())
}
