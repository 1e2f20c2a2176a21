//! Questions about dead letters.

use semel_wire::command::{DeadFilter, ReqId};
use semel_wire::job::FailureReason;

use super::listing::{Cursor, fit};
use crate::model::job::{Job, Phase};
use crate::model::lists;
use crate::model::queue::Queue;
use crate::rules::sweep::{dead_matches, dead_span};
use crate::rules::{Done, Frame, Ruled, Tx, ok_with};

impl Tx<'_> {
    pub(super) fn dead_letters(
        &mut self,
        queue: &Queue,
        filter: &DeadFilter,
        unrecoverable: Option<bool>,
        limit: usize,
        oldest_first: bool,
    ) -> Done<Cursor> {
        let (now, span) = (self.now, dead_span(queue, filter, self.now));
        // The counters often say that there is nothing, or nothing more, to look for.
        let by_reason = filter.reason.map_or(u64::MAX, |reason| queue.counts.dead_by_reason[reason as usize]);
        let by_reason = match (unrecoverable, queue.unrecoverable) {
            (Some(true), Some(count)) => count,
            (Some(false), Some(count)) => by_reason.saturating_sub(count),
            _ => by_reason,
        };
        let wanted = |job: &Job| {
            dead_matches(filter, job, now) && unrecoverable.is_none_or(|kind| kind == job.is_unrecoverable())
        };
        let at_most = by_reason.min(if filter.retriable { queue.counts.dead_retrying } else { u64::MAX });
        let limit = at_most.saturating_sub(filter.offset).min(limit as u64) as usize;
        let mut cursor = Cursor::new(filter.offset.try_into().unwrap_or(usize::MAX), limit, !oldest_first);
        match filter.reason.is_some() || filter.retriable {
            true => self.list_some(&mut cursor, span, at_most, wanted)?,
            false => self.list_all(&mut cursor, &span)?,
        }
        Ok(cursor)
    }

    /// It costs a walk only while the queue has dead letters from before they were counted.
    fn count_unrecoverable(&mut self, queue: &Queue) -> Done<u64> {
        let exhausted = queue.counts.dead_by_reason[FailureReason::MaxAttemptsExceeded as usize];
        if let Some(count) = queue.unrecoverable {
            return Ok(count);
        }
        let mut cursor = Cursor::counting();
        self.list_some(&mut cursor, lists::phase(queue.id, Phase::Failed), exhausted, Job::is_unrecoverable)?;
        Ok(cursor.passed_over())
    }

    pub(super) fn read_dead_letters(&mut self, id: &ReqId, queue: &Queue, listed: Cursor) -> Ruled<Frame> {
        let Cursor { mut jobs, gave_up, .. } = listed;
        let truncated = fit(&mut jobs, 2) || gave_up;
        let jobs = self.show(jobs)?;
        ok_with(id, |reply| {
            let mut list = reply.put_some("truncated", truncated.then_some(true)).array("jobs");
            jobs.iter().for_each(|job| job.write(&mut list.map()));
            drop(list);
            let mut list = reply.array("entries");
            for shown in &jobs {
                let (job, history) = (&shown.job, shown.history.as_deref());
                let mut entry = list.map();
                shown.write(&mut entry.map("job"));
                entry
                    .put("enteredAt", job.ended_at)
                    .put("reason", job.extra().death.map(|death| death.reason))
                    .put_some("unrecoverable", job.is_unrecoverable().then_some(true))
                    .put("error", history.and_then(|history| history.last_error()))
                    .put("attempts", history.map_or(&[][..], |history| &history.failures))
                    .put("retryCount", job.extra().auto_retries)
                    .put("lastRetryAt", job.extra().last_auto_retry_at)
                    .put("nextRetryAt", job.extra().death.and_then(|death| death.retry_at))
                    .put("expiresAt", job.ended_at.zip(queue.dlq.max_age).map(|(at, age)| at + age));
            }
        })
    }

    pub(super) fn read_dead_stats(&mut self, id: &ReqId, queue: &Queue) -> Ruled<Frame> {
        let (all, total) = (lists::phase(queue.id, Phase::Failed), queue.counts.of(Phase::Failed));
        let (oldest, newest) = (self.end_of(&all, false)?, self.end_of(&all, true)?);
        let expired = dead_span(queue, &DeadFilter { expired: true, ..DeadFilter::default() }, self.now);
        let (expired, unrecoverable) = (self.count_rows(&expired, total as usize)?, self.count_unrecoverable(queue)?);
        ok_with(id, |reply| {
            let mut data = reply.map("data");
            let mut stats = data.map("stats");
            stats
                .put("total", total)
                .put("pendingRetry", queue.counts.dead_retrying)
                .put("expired", expired)
                .put_some("unrecoverable", (unrecoverable > 0).then_some(unrecoverable))
                .put("oldestEntry", oldest.and_then(|job| job.ended_at))
                .put("newestEntry", newest.and_then(|job| job.ended_at));
            stats.map("byQueue").put(&queue.name, total);
            let mut reasons = stats.map("byReason");
            for &reason in FailureReason::ALL {
                reasons.put(reason.name(), queue.counts.dead_by_reason[reason as usize]);
            }
        })
    }
}
