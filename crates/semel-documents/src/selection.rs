//! Choosing issued documents for a channel, which is how sending and bundling both begin.

use std::collections::{HashMap, HashSet};
use std::num::NonZero;
use std::ops::Range;
use std::sync::Arc;

use jiff::civil::Date;
use semel_core::Digest;
use semel_once::{Record, State};
use semel_stream::archive::{Archive, DeliveryState, Parcel, Query, Status, Trail};
use semel_stream::ledger::{Access, Channel};
use semel_stream::run::Unrecorded;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

use crate::archive::open_in;
use crate::delivery::{Envelope, Verdict, standing};
use crate::output::Output;
use crate::{Controls, Error, Event, Outcomes};

/// How many documents' records are in memory at once.
const PAGE: usize = 256;

/// Which issued documents to send or bundle. Void ones are never chosen.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Selection {
    /// The folder, or `s3://BUCKET/PREFIX`, that holds them.
    pub out: String,
    /// The ledger: a file or a PostgreSQL URL. The default is inside the output folder.
    pub state: Option<String>,
    /// Only those with these keys, if there are any.
    pub only: Vec<String>,
    /// Only those whose records meet all of these, each written `FIELD=VALUE` or `FIELD!=VALUE`.
    #[serde(rename = "where")]
    pub conditions: Vec<String>,
    /// Only those dated this day or later.
    pub since: Option<Date>,
    /// Only those dated this day or earlier.
    pub until: Option<Date>,
    /// Choose no more once this many are due.
    pub limit: Option<NonZero<u64>>,
    /// Try those that were refused, and have those named by `only` go out once more.
    pub again: bool,
    /// The channel, by which each goes out once. The default for a bundle is `bundle`.
    pub channel: Option<Channel>,
    /// What to assume of those of which the ledger cannot say whether they went out by it. By default, nothing.
    pub unrecorded: Option<Unrecorded>,
    /// Check everything, and change nothing.
    pub dry_run: bool,
}

/// The chosen documents, with their archive held open.
pub(crate) struct Pile<'a> {
    selection: &'a Selection,
    pub archive: Archive,
    /// The ledger's file or URL.
    pub state: String,
    pub channel: Channel,
    /// By file name.
    pub keys: Vec<String>,
    /// What was asked for, or is owed, and cannot be chosen.
    doubts: Vec<String>,
    /// The code of each key's open reject.
    rejects: HashMap<String, String>,
    round: Option<Round>,
}

/// A chosen document.
pub(crate) struct Pick {
    pub parcel: Parcel,
    pub envelope: Envelope,
    /// The key of the operation that it is to go out under.
    pub operation: String,
    pub earlier: Option<Record>,
    /// Set if it is not due, whatever the carrier.
    pub verdict: Option<Verdict>,
}

/// A request for further copies, which stays in the ledger until it is met. Repeating a request that was cut short thus
/// finishes it, and doubles nothing.
struct Round {
    /// Its key in the ledger's state.
    row: String,
    /// For each document, how many copies had gone out before the one that is asked for.
    copies: Vec<usize>,
}

impl<'a> Pile<'a> {
    pub(crate) fn open(
        selection: &'a Selection,
        output: Output,
        channel: Channel,
        access: Access,
        controls: &Controls,
    ) -> Result<Self, Error> {
        let (mut archive, state) = open_in(output, &selection.out, selection.state.as_deref(), access)?;
        let keyless = archive.open_channel(&channel, selection.unrecorded.unwrap_or(Unrecorded::Refuse));
        archive.take_notices().iter().for_each(|notice| controls.tell(Event::Warning(notice)));
        let keyless = keyless?;

        let mut query = Query::default();
        query.keys = selection.only.iter().collect::<std::collections::BTreeSet<_>>().into_iter().cloned().collect();
        query.conditions.clone_from(&selection.conditions);
        (query.since, query.until, query.status) = (selection.since, selection.until, Some(Status::Issued));
        let (mut keys, mut doubts) = (Vec::new(), Vec::new());
        let unsure = archive.find(&query, |overview| {
            keys.push(overview.key);
            true
        })?;
        let unsure = unsure.without_record;
        if unsure > 0 {
            doubts.push(format!(
                "{unsure} document(s) have no record to meet the conditions; run the inputs that they were made from"
            ));
        }
        if let Some(file) = keyless.first().filter(|_| query.keys.is_empty()) {
            let count = keyless.len();
            doubts.push(format!("{count} document(s), such as {file}, were issued under a ledger that is lost; run the inputs that they were made from"));
        }
        let found: HashSet<_> = keys.iter().collect();
        for key in query.keys.iter().filter(|key| !found.contains(key)) {
            match archive.dossier(key) {
                Ok(dossier) if dossier.status != Status::Issued => doubts.push(format!("{key:?} is void or erased")),
                Ok(dossier) if !dossier.revisions.is_empty() => {
                    let text = format!("{key:?} is left out, because it does not meet the conditions");
                    if selection.again { doubts.push(text) } else { controls.tell(Event::Warning(&text)) }
                }
                _ => doubts.push(format!("no document has the key {key:?}")),
            }
        }
        let rejects = archive.ledger().dead_letters()?.into_iter().map(|it| (it.key, it.failure.code)).collect();
        Ok(Self { selection, archive, state, channel, keys, doubts, rejects, round: None })
    }

    pub(crate) fn pages(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let count = self.keys.len();
        (0..count).step_by(PAGE).map(move |start| start..count.min(start + PAGE))
    }

    /// Has every document go out once more. `purpose` tells this request from another for the same documents.
    pub(crate) fn ask_for_copies(&mut self, purpose: &str) -> Result<(), Error> {
        let (mut request, mut copies) = (purpose.to_owned(), Vec::new());
        for page in self.pages() {
            for Parcel { receipt, operations, .. } in self.archive.parcels(&self.keys[page], &self.channel)? {
                request += &receipt.sha256.to_string();
                copies.push(operations.iter().take_while(|record| record.state == State::Done).count());
            }
        }
        let row = format!("semel:again:{}:{}", self.channel, Digest::of(json!([request, self.keys]).to_string()));
        let mut state = self.archive.ledger().state();
        let unmet = state.get(&row)?.and_then(|json| serde_json::from_value::<Vec<usize>>(json).ok());
        let copies = unmet.filter(|unmet| unmet.len() == copies.len()).unwrap_or(copies);
        state.put(&row, &json!(copies))?;
        self.round = Some(Round { row, copies });
        Ok(())
    }

    pub(crate) fn picks(&mut self, page: Range<usize>) -> Result<Vec<Pick>, Error> {
        self.archive.ledger().make_way()?;
        let parcels = self.archive.parcels(&self.keys[page.clone()], &self.channel)?;
        Ok(page
            .zip(parcels)
            .map(|(place, parcel)| self.pick(parcel, self.round.as_ref().map(|round| round.copies[place])))
            .collect())
    }

    fn pick(&self, parcel: Parcel, asked_after: Option<usize>) -> Pick {
        let Parcel { key, revision, receipt, operations, .. } = &parcel;
        // A further copy is never retried unasked, as it may have been for another address. A doubt about it is listed.
        let in_doubt = operations.iter().position(|record| matches!(record.state, State::Ambiguous | State::Running));
        let copies = asked_after.or(in_doubt).unwrap_or(0);
        let is_presumed_sent = match parcel.presumed {
            DeliveryState::Unrecorded => self.selection.unrecorded == Some(Unrecorded::Sent),
            presumed => presumed == DeliveryState::Sent,
        };
        let earlier = operations.get(copies).cloned();
        let verdict = match earlier.as_ref().and_then(|record| standing(record, self.selection.again)) {
            _ if is_presumed_sent && asked_after.or(in_doubt).is_none() => Some(Verdict::SentBefore),
            None if asked_after.is_none() => self.rejects.get(key).map(|code| {
                Verdict::Skipped(format!(
                    "its record came again and was rejected [{code}], so it may be out of date; reissue it, or run the record that it was made from"
                ))
            }),
            verdict => verdict,
        };
        let open_copy =
            operations.iter().skip(1).last().filter(|last| last.state != State::Done && asked_after.is_none());
        let verdict = match (verdict, open_copy) {
            (Some(Verdict::SentBefore), Some(copy)) => {
                let cause = format!("a further copy is still open: {}", copy.failure.as_deref().unwrap_or_default());
                Some(Verdict::Partial { is_new: false, cause })
            }
            (verdict, _) => verdict,
        };
        let record = parcel.record.clone().unwrap_or_else(|| Arc::from(RawValue::NULL.to_owned()));
        let envelope = Envelope::new(&**self.archive.committer(), key, *revision, receipt, record);
        let operation = self.channel.operation(key, *revision, receipt.sha256, copies);
        Pick { parcel, envelope, operation, earlier, verdict }
    }

    /// Completes `outcomes`, which speak of the first keys, and leaves their list in the output.
    pub(crate) fn close(mut self, outcomes: &mut Outcomes) -> Result<(), Error> {
        outcomes.doubts.append(&mut self.doubts);
        outcomes.problems.sort_by(|one, other| one.file.as_str().cmp(other.file.as_str()));
        if self.archive.ledger().is_durable() {
            let is_met = outcomes.stopped.is_none() && outcomes.failed + outcomes.refused + outcomes.ambiguous == 0;
            if let Some(Round { row, .. }) = self.round.as_ref().filter(|_| is_met) {
                self.archive.ledger().state().remove(row)?;
                if outcomes.sent == 0 && outcomes.sent_before > 0 {
                    outcomes.doubts.push("nothing went out, as an earlier try had met this same request; for another copy, ask once more".into());
                }
            }
            let Selection { only, conditions, since, until, limit, .. } = self.selection;
            let is_all = only.is_empty() && conditions.is_empty() && since.or(*until).is_none() && limit.is_none();
            let chosen = &self.keys[..self.keys.len().min(outcomes.chosen() as usize)];
            let name = self.archive.list_unsent(
                &self.channel,
                outcomes.rows(),
                (!is_all || self.round.is_some()).then_some(chosen),
            )?;
            outcomes.list = name.map(|name| format!("{}/{name}", self.selection.out.trim_end_matches('/')));
        }
        Ok(self.archive.into_ledger().close()?)
    }
}

impl Pick {
    /// Those of its last attempt.
    pub(crate) fn addresses(&self) -> Vec<String> {
        let last = self.earlier.as_ref().filter(|record| record.state != State::Done).map(Trail::after);
        last.and_then(|mut trail| trail.earlier.pop()).map(|attempt| attempt.to).unwrap_or_default()
    }
}
