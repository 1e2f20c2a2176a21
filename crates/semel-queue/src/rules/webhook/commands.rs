//! Listing a webhook's stored calls, and retrying or deleting those that have had their last attempt.

use semel_wire::command::{CallPage, Extension, FailedCalls, ReqId};

use super::backlog::{Line, StoredCall};
use crate::call::Work;
use crate::model::keys;
use crate::rules::{Frame, Ruled, STEP_JOBS, Tx, ok_with};
use crate::{Answer, Call};

/// How far a command over many calls has come.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Progress {
    /// The number of the last call that it dealt with. One that fails again meanwhile is not met twice.
    after: u64,
    count: u64,
}

impl Tx<'_> {
    pub(crate) fn extension(&mut self, call: &Call, command: &Extension, so_far: Progress) -> Ruled<Answer> {
        match command {
            Extension::ListWebhookCalls(page) => self.list_calls(&call.id, page).map(Answer::Reply),
            Extension::RetryWebhookCalls(which) | Extension::DeleteWebhookCalls(which) => {
                self.settle_failed_calls(call, command, which, so_far)
            }
            _ => refuse!("Unknown command"),
        }
    }

    fn list_calls(&mut self, id: &ReqId, page: &CallPage) -> Ruled<Frame> {
        self.expect_webhook(&page.webhook)?;
        let line = if page.failed { Line::Failed } else { Line::Waiting };
        let mut span = line.span(&page.webhook);
        if let Some(after) = &page.after {
            let place = after.split_once('.').and_then(|(at, number)| at.parse().ok().zip(number.parse().ok()));
            let Some((due_at, number)) = place else {
                refuse!("Invalid after: it must be the next of an earlier page")
            };
            span.start = keys::after(&line.key(&page.webhook, due_at, number));
        }
        let mut calls = self.calls_in(span, page.limit + 1)?;
        let more = calls.len() > page.limit;
        calls.truncate(page.limit);
        let next = calls.last().filter(|_| more).map(|last| format!("{}.{}", last.due_at, last.number));
        let total = self.webhook_backlog()?.counts(&page.webhook)[line as usize];
        ok_with(id, |reply| {
            let mut data = reply.map("data");
            let mut list = data.put("total", total).put("next", next).array("calls");
            for call in &calls {
                list.map()
                    .put("deliveryId", call.delivery_id())
                    .put("event", call.event_name())
                    .put("queue", &call.queue)
                    .put("jobId", &call.job_id)
                    .put("timestamp", call.timestamp)
                    .put("attempts", call.attempts)
                    .put("lastAttemptAt", call.last_attempt_at)
                    .put("lastError", &call.last_error)
                    .put("nextAttemptAt", (!page.failed).then_some(call.due_at));
            }
        })
    }

    /// A retry gives a call all its attempts again. It stops early when no more calls may wait.
    fn settle_failed_calls(
        &mut self,
        call: &Call,
        command: &Extension,
        which: &FailedCalls,
        mut progress: Progress,
    ) -> Ruled<Answer> {
        let (webhook, mut backlog) = (&which.webhook, self.webhook_backlog()?);
        self.expect_webhook(webhook)?;
        let chosen = match &which.delivery {
            Some(delivery) => {
                let key = Line::Failed.key(webhook, 0, StoredCall::number_in(delivery).unwrap_or(0));
                let found = self.db.record::<StoredCall>(&key)?.filter(|found| found.delivery_id() == *delivery);
                let Some(found) = found else { refuse!("Webhook call not found among those that failed") };
                vec![found]
            }
            None => self.calls_in(
                Line::Failed.key(webhook, 0, progress.after + 1)..Line::Failed.span(webhook).end,
                STEP_JOBS,
            )?,
        };
        let mut more = chosen.len() == STEP_JOBS;
        for failed in chosen {
            progress.after = failed.number;
            if matches!(command, Extension::DeleteWebhookCalls(_)) {
                self.delete_call(&mut backlog, webhook, Line::Failed, &failed);
            } else if backlog.has_room(webhook, failed.bytes()) {
                self.leave_line(&mut backlog, webhook, Line::Failed, &failed);
                self.join_line(
                    &mut backlog,
                    webhook,
                    Line::Waiting,
                    &StoredCall { due_at: self.now, attempts: 0, ..failed },
                );
            } else if progress.count == 0 {
                refuse!("Too many webhook calls are waiting; retry these once some have been made");
            } else {
                more = false;
                break;
            }
            progress.count += 1;
        }
        let [_, remaining] = backlog.counts(webhook);
        self.save_backlog(backlog)?;
        if more {
            return Ok(Answer::Again(call.followed_by(Work::Extension(command.clone(), progress))));
        }
        ok_with(&call.id, |reply| _ = reply.put("count", progress.count).put("remaining", remaining)).map(Answer::Reply)
    }
}
