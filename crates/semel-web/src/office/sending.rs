//! Saying what would be sent, sending just that, sending a test, and settling a doubt.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::num::NonZero;
use std::sync::Arc;

use semel_core::Digest;
use semel_documents::{Controls, Problem, SendReport, SendSpec, resolve_deliveries, send};
use semel_stream::archive::{DeliveryState, Query, Status};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::notes::{Ending, Kind, Outcome, Task, new_id};
use super::tasks::Done;
use super::{Office, OfficeError, lock};

/// How many plans wait for their confirmation, and how many tests are known again.
const REMEMBERED: usize = 8;
const PROBLEMS_SHOWN: usize = 20;
const TEST_MESSAGES: usize = 3;

/// Each plan's id, and what it would send.
pub(super) type Plans = VecDeque<(String, BTreeSet<Digest>)>;
/// Each test's key and address, and its answer.
pub(super) type Tests = VecDeque<((String, String), Value)>;

/// What a person has found out about one attempt.
#[derive(Deserialize)]
pub(crate) struct Settlement {
    key: String,
    operation: String,
    attempts: u64,
    was_sent: bool,
    #[serde(default)]
    note: String,
}

fn remember<T>(list: &mut VecDeque<T>, item: T) {
    list.truncate(REMEMBERED - 1);
    list.push_front(item);
}

/// The sum of what each of a set's send tables did.
#[derive(Default, Serialize)]
struct Total {
    counts: BTreeMap<&'static str, u64>,
    problems: Vec<Problem>,
    doubts: Vec<String>,
    stopped: Option<String>,
    /// The first message that is due.
    message: Option<String>,
    #[serde(skip)]
    due: BTreeSet<Digest>,
    #[serde(skip)]
    number: Option<u64>,
}

impl Total {
    /// A table that stops ends the whole.
    fn of(specs: Vec<SendSpec>, controls: &Controls) -> Result<Self, OfficeError> {
        let mut total = Self::default();
        for spec in specs {
            let SendReport { outcomes, message, due, number, .. } = send(&spec, controls)?;
            for (name, count) in outcomes.counts() {
                *total.counts.entry(name).or_default() += count;
            }
            total.problems.extend(outcomes.problems.into_iter().take(PROBLEMS_SHOWN - total.problems.len()));
            total.doubts.extend(outcomes.doubts);
            total.due.extend(due);
            (total.message, total.number) = (total.message.or(message), number.or(total.number));
            total.stopped = outcomes.stopped;
            if total.stopped.is_some() {
                break;
            }
        }
        Ok(total)
    }
}

/// The documents that a table is for.
fn query_of(SendSpec { documents, .. }: &SendSpec) -> Query {
    let mut query = Query::default();
    (query.status, query.channel) = (Some(Status::Issued), documents.channel.clone().unwrap_or_default());
    (query.keys, query.conditions) = (documents.only.clone(), documents.conditions.clone());
    (query.since, query.until) = (documents.since, documents.until);
    query
}

impl Office {
    /// The set's send tables, each for what is owed and no more.
    fn send_specs(&self, change: impl Fn(&mut SendSpec)) -> Result<Vec<SendSpec>, OfficeError> {
        let mut specs: Vec<_> = self.set.carriers().collect();
        for spec in &mut specs {
            (spec.documents.out, spec.documents.state) = (self.set.spec.out.clone(), self.set.spec.state.clone());
            (spec.documents.again, spec.documents.dry_run) = (false, false);
            spec.mail.iter_mut().for_each(|mail| mail.test_to = None);
            change(spec);
        }
        if specs.is_empty() { Err(OfficeError::Unsupported("This set has no way to send.")) } else { Ok(specs) }
    }

    /// How many of the deliveries that those tables make are in each state.
    pub(super) fn count_deliveries(&self) -> Result<Value, OfficeError> {
        let mut counts = BTreeMap::<String, u64>::new();
        for spec in self.set.carriers() {
            self.set.on_demand.archive()?.find(&query_of(&spec), |overview| {
                *counts.entry(json!(overview.delivery).as_str().unwrap_or_default().into()).or_default() += 1;
                true
            })?;
        }
        Ok(json!(counts))
    }

    /// What a send would do now, under an id by which it can be confirmed.
    pub(crate) fn plan(&self) -> Result<Value, OfficeError> {
        let total = Total::of(self.send_specs(|spec| spec.documents.dry_run = true)?, &Controls::default())?;
        let (mut plan, id) = (json!(total), new_id());
        plan["id"] = json!(id);
        remember(&mut lock(&self.plans), (id, total.due));
        Ok(plan)
    }

    /// Sends what the plan with this id listed, and nothing else. Asking again does nothing more.
    pub(crate) fn send(self: &Arc<Self>, id: &str, by: &str) -> Result<(), OfficeError> {
        let mut live = lock(&self.live);
        let mut notes = self.recall(&mut live)?;
        if notes.has_taken(id, Kind::Send) {
            return Ok(());
        }
        live.require_idle()?;
        let mut plans = lock(&self.plans);
        let plan = plans.iter().position(|(known, _)| known == id).and_then(|place| plans.remove(place));
        let (_, due) = plan.ok_or(OfficeError::Outdated)?;
        let specs =
            self.send_specs(|spec| (spec.confirmed, spec.requested_by) = (Some(due.clone()), Some(by.into())))?;
        notes.outcome = None;
        self.start(&mut live, &mut notes, Task::new(id.into(), Kind::Send, by), move |_, task, progress| {
            let Total { counts, stopped, number, .. } = Total::of(specs, &progress.controls(|_| ()))?;
            let (ending, cause) = match stopped {
                None => (Ending::Complete, None),
                Some(_) if progress.was_asked_to_stop() => (Ending::Stopped, None),
                cause => (Ending::Failed, cause),
            };
            Ok(Done::Acted(Outcome { counts: json!(counts), cause, run: number, ..Outcome::new(task, ending) }.into()))
        })
    }

    /// Mails a few documents to `to` alone, and records nothing. The same `key` gives the same answer and no mail.
    pub(crate) fn send_test(&self, to: &str, key: Option<&str>) -> Result<Value, OfficeError> {
        let mut specs = self.send_specs(|spec| spec.mail.iter_mut().for_each(|mail| mail.test_to = Some(to.into())))?;
        specs.retain(|spec| spec.mail.is_some());
        if specs.is_empty() {
            return Err(OfficeError::Unsupported("Only mail can be tested."));
        }
        let (mut tests, request) = (lock(&self.tests), (key.map_or_else(new_id, String::from), to.to_owned()));
        if let Some((_, answer)) = tests.iter().find(|(known, _)| *known == request) {
            return Ok(answer.clone());
        }
        // Those that are about to go out, if there are any, and not last month's.
        for spec in &mut specs {
            let (mut query, mut keys) = (query_of(spec), Vec::new());
            query.delivery = Some(DeliveryState::Unsent);
            self.set.on_demand.archive()?.find(&query, |overview| {
                keys.push(overview.key);
                keys.len() < TEST_MESSAGES
            })?;
            spec.documents.limit = NonZero::new(TEST_MESSAGES as u64);
            if !keys.is_empty() {
                spec.documents.only = keys;
            }
        }
        let answer = json!(Total::of(specs, &Controls::default())?);
        if answer["counts"]["sent"] != 0 {
            remember(&mut tests, (request, answer.clone()));
        }
        Ok(answer)
    }

    /// Settles the attempt that the person saw, and never a later one.
    pub(crate) fn settle(&self, settlement: &Settlement, by: &str) -> Result<(), OfficeError> {
        let Settlement { key, operation, attempts, was_sent, note } = settlement;
        let _live = lock(&self.live);
        let deliveries = self.set.on_demand.archive()?.dossier(key)?.deliveries;
        let seen = deliveries.into_iter().find(|it| it.operation == *operation && it.attempts == *attempts);
        let seen = seen.ok_or(OfficeError::Outdated)?;
        let is_settled = seen.history.last().is_some_and(|last| last.note.is_some());
        match seen.state {
            DeliveryState::Sent if *was_sent => return Ok(()),
            DeliveryState::Failed if is_settled && !was_sent => return Ok(()),
            DeliveryState::Ambiguous | DeliveryState::Refused | DeliveryState::Partial | DeliveryState::Skipped => {}
            _ => return Err(OfficeError::Outdated),
        }
        let who = if by.is_empty() { "settled in the dashboard".into() } else { format!("settled by {by}") };
        let note = if note.trim().is_empty() { who } else { format!("{} ({who})", note.trim()) };
        let (out, state) = (&self.set.spec.out, self.set.spec.state.as_deref());
        let settled = resolve_deliveries(out, state, std::slice::from_ref(key), &seen.channel, *was_sent, &note)?;
        self.tally.forget();
        if settled.is_empty() { Err(OfficeError::Outdated) } else { Ok(()) }
    }
}
