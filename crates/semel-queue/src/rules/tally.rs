//! Totals and rates.

use super::{Done, Tx};
use crate::model::job::Job;
use crate::model::keys;
use crate::model::queue::{Minute, QueueId, Totals};

impl Tx<'_> {
    /// Adds to the totals of a queue and of the whole store.
    pub(super) fn tally(&mut self, queue: QueueId, add: impl Fn(&mut Totals)) -> Done {
        let meta = &mut self.db.meta;
        if self.now.abs_diff(meta.samples[1].0) >= 1000 {
            meta.samples = [meta.samples[1], (self.now, meta.totals)];
        }
        add(&mut meta.totals);
        add(&mut self.db.queue_mut(queue)?.totals);
        Ok(())
    }

    /// Counts a job that completed or failed for good.
    pub(super) fn tally_ending(&mut self, job: &Job, completed: bool) -> Done {
        let (now, number) = (self.now, self.now.div_euclid(60_000));
        let ran_ms = job.started_at.filter(|_| completed).map_or(0, |started_at| (now - started_at).max(0) as u64);
        self.tally(job.queue, |totals| {
            *(if completed { &mut totals.completed } else { &mut totals.failed }) += 1;
            totals.ran_ms = totals.ran_ms.saturating_add(ran_ms);
        })?;

        let queue = self.db.queue_mut(job.queue)?;
        let past = (number > queue.minute.number)
            .then(|| std::mem::replace(&mut queue.minute, Minute { number, ..Minute::default() }));
        let (count, last_at) = match completed {
            true => (&mut queue.minute.completed, &mut queue.last_completed_at),
            false => (&mut queue.minute.failed, &mut queue.last_failed_at),
        };
        (*count, *last_at) = (*count + 1, now);
        if let Some(past) = past.filter(|past| past.completed + past.failed > 0) {
            self.db.put_record(keys::minute(job.queue, past.number.rem_euclid(Minute::KEPT) as u16), &past);
        }
        Ok(())
    }
}
