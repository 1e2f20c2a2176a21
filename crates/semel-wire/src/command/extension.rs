//! Commands that [`Command`](super::Command) has no variant for.

use super::field::{Field, Fields, Parsed};
use super::{Refusal, envelope};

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
            _ => return None,
        })
    }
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
