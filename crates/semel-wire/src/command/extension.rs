//! Commands that [`Command`](super::Command) has no variant for.

use super::field::{Field, Fields, Parsed};
use super::{DeadFilter, Page, Refusal, StepAction, StepCommand, envelope, queue, read, step};
use crate::job::FailureReason;
use crate::limits;

/// The calls in one page of a listing.
const PAGE_CALLS: i64 = 1000;

/// A command of semel's own that [`Request::parse`](super::Request::parse) refuses as unknown.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Extension {
    /// `ListWebhookCalls`.
    ListWebhookCalls(CallPage),
    /// `RetryWebhookCalls`.
    RetryWebhookCalls(FailedCalls),
    /// `DeleteWebhookCalls`.
    DeleteWebhookCalls(FailedCalls),
    /// `BeginStep`, `EndStep`, `SettleStep`, `SignalJob` or `GetSteps`.
    Step(StepCommand),
    /// `ListJobs`: `GetJobs` for this queue, in the order in which the jobs run, come due or have ended.
    ListJobs(String, Page),
    /// `Dlq` with a finer reason, and whether to start with the oldest.
    ListExhausted(Exhausted, bool),
    /// `RetryDlq` with a finer reason.
    RetryExhausted(Exhausted),
}

/// One of the two kinds of dead letter that share the reason `max_attempts_exceeded`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Exhausted {
    /// The queue.
    pub queue: String,
    /// Whether it means those that had attempts left when their worker said that no retry could help, or the others.
    pub unrecoverable: bool,
    /// The rest of the choice.
    pub filter: DeadFilter,
    /// The most jobs.
    pub limit: Option<u64>,
}

/// A page of a webhook's stored calls.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct CallPage {
    /// The webhook's id.
    pub webhook: String,
    /// Whether to list those that have had their last attempt, or those that are waiting.
    pub failed: bool,
    /// The `next` of the page before.
    pub after: Option<String>,
    /// The most to list.
    pub limit: usize,
}

/// Calls of a webhook that have had their last attempt.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct FailedCalls {
    /// The webhook's id.
    pub webhook: String,
    /// The delivery id of one, if not all.
    pub delivery: Option<String>,
}

impl Extension {
    /// Parses the body of a frame, if it holds one of these commands.
    pub fn parse(body: &[u8]) -> Option<Result<Self, Refusal>> {
        let fields = envelope(body).1.ok()?;
        Some(match fields.get("cmd")?.value.as_str()? {
            "ListWebhookCalls" => call_page(&fields).map(Self::ListWebhookCalls),
            "RetryWebhookCalls" => failed_calls(&fields).map(Self::RetryWebhookCalls),
            "DeleteWebhookCalls" => failed_calls(&fields).map(Self::DeleteWebhookCalls),
            "ListJobs" => fields.queue().and_then(|queue| Ok(Self::ListJobs(queue, read::page(&fields)?))),
            "Dlq" => exhausted(&fields)?.and_then(|which| Ok(Self::ListExhausted(which, read::ascending(&fields)?))),
            "RetryDlq" => exhausted(&fields)?.map(Self::RetryExhausted),
            name => step::parse(name, &fields)?.map(Self::Step),
        })
    }

    /// Roughly how many jobs it touches, for capping a batch.
    pub fn weight(&self) -> usize {
        if let Self::Step(_) = self { 1 } else { limits::PULL_JOBS }
    }

    /// Whether it changes nothing, and is answered from a snapshot.
    pub fn only_reads(&self) -> bool {
        matches!(self, Self::ListJobs(..) | Self::ListExhausted(..))
            || matches!(self, Self::Step(command) if command.action == StepAction::List)
    }
}

fn exhausted(fields: &Fields<'_>) -> Option<Parsed<Exhausted>> {
    let unrecoverable = match fields.map("filter").ok()?.get("reason")?.value.as_str()? {
        "unrecoverable" => true,
        "no_retry_left" => false,
        _ => return None,
    };
    let chosen = queue::dead_filter_for(fields, Some(FailureReason::MaxAttemptsExceeded));
    Some(chosen.and_then(|(filter, limit)| Ok(Exhausted { queue: fields.queue()?, unrecoverable, filter, limit })))
}

fn call_page(fields: &Fields<'_>) -> Parsed<CallPage> {
    const STATES: [&str; 2] = ["failed", "waiting"];
    let is_failed = |state: &str| STATES.contains(&state).then_some(state == "failed");
    Ok(CallPage {
        webhook: fields.id("webhookId")?,
        failed: fields.optional("state", |state| state.choice(is_failed, &STATES))?.unwrap_or(true),
        after: fields.id_if_any("after")?,
        limit: fields.optional("limit", |limit| limit.integer(1..=PAGE_CALLS))?.unwrap_or(100) as usize,
    })
}

fn failed_calls(fields: &Fields<'_>) -> Parsed<FailedCalls> {
    // An empty id names no call, so that an unset variable does not choose all of them.
    Ok(FailedCalls { webhook: fields.id("webhookId")?, delivery: fields.optional("deliveryId", Field::id)? })
}
