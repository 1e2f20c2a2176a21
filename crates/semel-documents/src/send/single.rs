//! One more copy of one document, once for each request, also while a run is sending.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use semel_core::Digest;
use semel_once::{Record, State};
use semel_stream::archive::{Archive, ArchiveError, DeliveryState, Parcel, Status, Trail};
use semel_stream::ledger::Channel;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

use super::{SendSpec, of_ledger};
use crate::delivery::{Carrier, Dispatcher, Envelope, Errand, REQUEST_LABEL, Verdict};
use crate::output::Place;
use crate::{Controls, Error, Outcomes};

/// How a request for one copy of a document fared.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Dispatch {
    /// The document's key.
    pub key: String,
    /// Which revision.
    pub revision: u32,
    /// By which channel.
    pub channel: Channel,
    /// Sent, partial, failed, refused, skipped or ambiguous.
    pub outcome: DeliveryState,
    /// Whether this is what happened before, so that nothing was tried now.
    pub repeat: bool,
    /// The addresses, if it is a mail.
    pub to: Vec<String>,
    /// What happened, unless it was sent.
    pub cause: Option<String>,
}

/// What the ledger keeps of a request, for ever. It holds only digests, so an erasure can leave it.
#[derive(Serialize, Deserialize)]
struct Asked {
    purpose: Digest,
    /// Of the key of the operation that it last tried.
    operation: Digest,
}

/// `None` if another has that copy in hand, or has come between. Nothing was sent then.
pub(crate) fn send_one(
    (place, patience): (&Place, Duration),
    (spec, carrier): (&SendSpec, Carrier),
    (key, wanted): (&str, Option<u32>),
    request: &str,
) -> Result<Option<Dispatch>, Error> {
    if place.look()?.is_empty()? {
        return Err(ArchiveError::NoDocument(key.into()).into());
    }
    let mut archive = Archive::as_guest(Arc::clone(&place.committer), &place.address, patience)?;
    let channel = spec.documents.channel.clone().unwrap_or_default();
    let dossier = archive.dossier(key)?;
    if dossier.status == Status::Erased {
        return Err(ArchiveError::Erased(key.into()).into());
    }
    let parcel = archive.parcels(&[key.into()], &channel)?.pop();
    let Parcel { revision, receipt, record, operations, presumed, .. } =
        parcel.ok_or_else(|| ArchiveError::NoDocument(key.into()))?;
    let dispatch = |revision, outcome, repeat, to, cause: Option<String>| {
        let cause = cause.filter(|_| outcome != DeliveryState::Sent);
        Some(Dispatch { key: key.into(), revision, channel: channel.clone(), outcome, repeat, to, cause })
    };

    let request = Digest::of(request).to_string();
    let purpose = Digest::of(json!([key, channel, spec.mail.as_ref().map(|mail| &mail.to)]).to_string());
    let row = format!("semel:request:{request}");
    if let Some(asked) = archive.ledger().state().get(&row)?.and_then(|json| Asked::deserialize(json).ok()) {
        if asked.purpose != purpose {
            return Err(Error::RequestReused);
        }
        let tried = dossier.deliveries.into_iter().find(|it| Digest::of(&it.operation) == asked.operation);
        let is_ours = |operation: &str| {
            operations.iter().find(|record| record.id.key == operation).is_none_or(|record| is_of(record, &request))
        };
        match tried.filter(|it| is_ours(&it.operation)) {
            Some(it) if it.state == DeliveryState::Sending => return Ok(None),
            Some(mut it) if !matches!(it.state, DeliveryState::Failed | DeliveryState::Skipped) => {
                let to = it.history.pop().map(|attempt| attempt.to).unwrap_or_default();
                return Ok(dispatch(it.revision, it.state, true, to, it.message));
            }
            _ => {}
        }
    }
    if dossier.status == Status::Void {
        return Err(Error::Void(key.into()));
    } else if presumed == DeliveryState::Unrecorded {
        return Err(Error::Unrecorded(key.into()));
    } else if wanted.is_some_and(|wanted| wanted != revision) {
        return Err(Error::OtherRevision(revision));
    }

    let (again, copies) = (spec.documents.again, operations.iter().take_while(|it| it.state == State::Done).count());
    let earlier = operations.get(copies).map(|record| record.state);
    if !again && (copies > 0 || presumed == DeliveryState::Sent) {
        let to = operations.first().map(|first| Trail::of(first).to).unwrap_or_default();
        return Ok(dispatch(revision, DeliveryState::Sent, true, to, None));
    } else if earlier == Some(State::Running) {
        return Ok(None);
    }
    let operation = channel.operation(key, revision, receipt.sha256, copies);
    archive.note_channel(&channel)?;
    archive.ledger().state().put(&row, &json!(Asked { purpose, operation: Digest::of(&operation) }))?;
    let committer = Arc::clone(&place.committer);
    let record = record.unwrap_or_else(|| Arc::from(RawValue::NULL.to_owned()));
    let errand = Errand { envelope: Envelope::new(&*committer, key, revision, &receipt, record), operation };
    let mut dispatcher = Dispatcher::open(carrier, (archive.ledger(), &place.state), committer, Controls::default())?;
    (dispatcher.retries_refusals, dispatcher.request) = (again, Some(request));

    let told = RefCell::new((Vec::new(), Verdict::NotStarted));
    let held =
        dispatcher.deliver(std::slice::from_ref(&errand), archive.ledger(), |_, to, it| *told.borrow_mut() = (to, it));
    match (told.into_inner(), held.map_err(of_ledger)) {
        ((_, Verdict::NotStarted), Err(error)) if !is_overtaken(&error) => Err(error),
        ((_, Verdict::NotStarted | Verdict::SentBefore), _) => Ok(None),
        // A run has claimed it meanwhile.
        ((_, Verdict::Unknown { is_new: false, .. }), _) if earlier != Some(State::Ambiguous) => Ok(None),
        // Its outcome is stored with its lease, whatever has happened to the turn since.
        ((to, verdict), _) => {
            let mut outcomes = Outcomes::default();
            outcomes.count(&errand.envelope, Vec::new(), verdict);
            let (outcome, cause) = outcomes.problems.pop().map(|it| (it.outcome, it.cause)).unzip();
            Ok(dispatch(revision, outcome.unwrap_or(DeliveryState::Sent), false, to, cause))
        }
    }
}

/// Whether `request` made its last attempt, or may have reached someone by an earlier one.
fn is_of(record: &Record, request: &str) -> bool {
    record.metadata.get(REQUEST_LABEL).is_some_and(|label| label == request) || !Trail::of(record).reached.is_empty()
}

fn is_overtaken(error: &Error) -> bool {
    matches!(error, Error::Ledger(semel_stream::ledger::LedgerError::Fenced))
}
