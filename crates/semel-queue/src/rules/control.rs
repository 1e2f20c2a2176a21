//! Commands that change a queue.

use semel_wire::command::{QueueAction, ReqId};
use semel_wire::event::EventKind;
use semel_wire::job::State;

use super::{Done, Frame, Ruled, STEP_JOBS, Tx, ok, ok_data, ok_field};
use crate::model::job::Job;
use crate::model::queue::{QueueId, QueueRate, Window};
use crate::model::{keys, lists};
use crate::overlay::Wanted;

/// Adds the scans with which [`Tx::dismantle`] starts.
pub(super) fn want_dismantled(wanted: &mut Wanted, id: QueueId, limit: usize) {
    wanted.job_scans.extend(lists::everything(id).map(|span| (span, limit)));
    wanted.record_scans.extend([keys::groups(id), keys::minutes(id)].map(|span| (span, limit)));
}

impl Tx<'_> {
    pub(crate) fn change_queue(&mut self, id: &ReqId, name: &str, action: &QueueAction) -> Ruled<Frame> {
        let existing = self.find_queue(name)?;
        match action {
            QueueAction::Obliterate => existing.map_or(Ok(()), |queue| self.obliterate(queue))?,
            QueueAction::RemoveDeduplicationKey(key) => {
                let holder = existing.map_or(Ok(None), |queue| self.dedup_holder(queue, key))?;
                return ok_data(id, "count", u8::from(holder.map_or(Ok(false), |job| self.release_dedup_key(&job))?));
            }
            QueueAction::RemoveDeadLetter(job) => {
                let removed = self.find_in(existing, State::Failed, job)?.map(|job| self.remove(job)).transpose()?;
                return ok_data(id, "removed", removed.is_some());
            }
            QueueAction::RetryOne(state, job) => {
                let revived = self.find_in(existing, *state, job)?.map(|job| self.revive(job)).transpose()?;
                return ok_field(id, "count", u8::from(revived.is_some()));
            }
            QueueAction::SetPaused(false) | QueueAction::ClearRate | QueueAction::SetConcurrency(None)
                if existing.is_none() => {}
            _ => {
                let queue = self.open_queue(name)?;
                self.configure(queue, action)?;
            }
        }
        ok(id)
    }

    fn find_in(&mut self, queue: Option<QueueId>, state: State, id: &str) -> Done<Option<Job>> {
        Ok(self.find(id)?.filter(|job| Some(job.queue) == queue && job.state() == state))
    }

    fn configure(&mut self, id: QueueId, action: &QueueAction) -> Done {
        let now = self.now;
        let queue = self.db.queue_mut(id)?;
        match *action {
            QueueAction::SetPaused(paused) => {
                queue.paused = paused;
                self.emit_in(id, if paused { EventKind::Paused } else { EventKind::Resumed }, |_| {})?;
            }
            QueueAction::SetRate(rate, ttl) => {
                // Every worker may set the same limit as it starts, which must not hand out a fresh window.
                let window =
                    queue.rate_at(now).filter(|old| old.rate == rate).map_or(Window::default(), |old| old.window);
                queue.rate = Some(QueueRate { rate, lifts_at: ttl.map(|ttl| now + ttl), window });
            }
            QueueAction::ClearRate => queue.rate = None,
            QueueAction::SetConcurrency(limit) => queue.concurrency = limit,
            QueueAction::SetDlqConfig(patch) => {
                let config = &mut queue.dlq;
                config.auto_retry = patch.auto_retry.unwrap_or(config.auto_retry);
                config.auto_retry_interval = patch.auto_retry_interval.unwrap_or(config.auto_retry_interval);
                config.max_auto_retries = patch.max_auto_retries.unwrap_or(config.max_auto_retries);
                config.max_age = patch.max_age.unwrap_or(config.max_age);
                config.max_entries = patch.max_entries.unwrap_or(config.max_entries);
                self.set_queue_timer(id, Some(now))?;
            }
            _ => {}
        }
        self.wake(id)
    }

    /// Frees the queue's name, which hides all that it holds at once and for good. Its timer does the deleting.
    fn obliterate(&mut self, id: QueueId) -> Done {
        let queue = self.db.queue_mut(id)?;
        queue.doomed = true;
        let name = keys::queue_name(&queue.name);
        self.db.delete_record(name);
        self.db.meta.queues = self.db.meta.queues.saturating_sub(1);
        self.news.forget_audience();
        self.set_queue_timer(id, Some(self.now))
    }

    /// Deletes what an obliterated queue holds, until the count of writes reaches `stop_at`.
    pub(super) fn dismantle(&mut self, id: QueueId, stop_at: usize) -> Done {
        for span in lists::everything(id) {
            while let jobs @ [_, ..] = &self.db.scan_jobs(span.clone(), STEP_JOBS)?[..] {
                self.prefetch_moves(jobs.iter().map(|position| position.key))?;
                for position in jobs {
                    let job = self.job_at(position.key)?;
                    self.remove_at_once(job)?;
                    if self.db.writes >= stop_at {
                        return self.set_queue_timer(id, Some(self.now));
                    }
                }
            }
        }
        for span in [keys::groups(id), keys::minutes(id)] {
            while let records @ [_, ..] = &self.db.scan_records(span.clone(), STEP_JOBS)?[..] {
                records.iter().for_each(|key| self.db.delete_record(key.clone()));
                if self.db.writes >= stop_at {
                    return self.set_queue_timer(id, Some(self.now));
                }
            }
        }
        self.set_queue_timer(id, None)?;
        self.db.set_queue(id, None);
        Ok(())
    }
}
