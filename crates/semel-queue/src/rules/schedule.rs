//! Schedules. A tick's job and the move to the next tick are one change, so a tick fires once however many brokers run.

use std::sync::Arc;

use semel_wire::command::{NewJob, NewSchedule, ReqId};
use semel_wire::job::{Settings, Timing};
use semel_wire::msgpack::{Encode, MapWriter, Value};
use serde::{Deserialize, Serialize};

use super::{Done, Frame, Ruled, Tx, calendar, ok, ok_field};
use crate::model::codec::{missing, unpack};
use crate::model::keys::{self, Timer};

const MAX_SCHEDULES: u32 = 100_000;
/// A tick is not missed if it is only this late, since another broker may have been about to fire it.
const PUNCTUAL_MS: i64 = 1000;
pub(crate) const NO_SCHEDULE: &str = "Cron job not found";

#[derive(Serialize, Deserialize)]
pub(crate) struct Schedule {
    name: String,
    queue: Arc<str>,
    job_name: String,
    timing: Timing,
    timezone: Option<String>,
    priority: i32,
    delay: i64,
    settings: Settings,
    next_run: i64,
    executions: u64,
    max_limit: Option<u64>,
    skip_if_no_worker: bool,
    skip_missed: bool,
}

impl Encode for Schedule {
    fn encode(&self, out: &mut Vec<u8>) {
        MapWriter::new(out)
            .put("name", &self.name)
            .put("jobName", &self.job_name)
            .put("queue", &*self.queue)
            .put("schedule", self.timing.pattern())
            .put("repeatEvery", self.timing.every())
            .put("nextRun", self.next_run)
            .put("executions", self.executions)
            .put("maxLimit", self.max_limit)
            .put("timezone", &self.timezone)
            .put("priority", self.priority);
    }
}

impl Schedule {
    /// The first tick after `after`.
    fn tick_after(&self, after: i64) -> Option<i64> {
        match self.timing {
            Timing::Every(interval) => Some(calendar::on_the_beat(self.next_run, interval, after + 1)),
            Timing::Pattern(_) => calendar::next(&self.timing, self.timezone.as_deref(), after).ok()?,
        }
    }
}

impl Tx<'_> {
    pub(super) fn put_schedule(&mut self, id: &ReqId, new: &NewSchedule) -> Ruled<Frame> {
        let first_tick = match calendar::first(&new.timing, new.timezone.as_deref(), self.now) {
            Ok(at) => at,
            Err(problem) => refuse!("Invalid cron expression: {problem}"),
        };
        let old: Option<Schedule> = self.db.record(&keys::schedule(&new.name))?;
        let next_run = match &old {
            // Programs put their schedules every time they start, which must not keep putting the next tick off.
            Some(old) if old.timing == new.timing && old.timezone == new.timezone => old.next_run,
            Some(_) => first_tick,
            None if self.db.meta.schedules >= MAX_SCHEDULES => {
                refuse!("There are {MAX_SCHEDULES} schedules, which is the limit")
            }
            None if new.immediately => self.now,
            None => first_tick,
        };
        self.db.meta.schedules += u32::from(old.is_none());

        let mut settings = new.job.settings.as_deref().cloned().unwrap_or(Settings::DEFAULT);
        settings.unique_key = settings.unique_key.or(new.prevent_overlap.then(|| format!("cron:{}", new.name)));
        let schedule = Schedule {
            name: new.name.clone(),
            queue: new.job.queue.clone(),
            job_name: Value::as_str(unpack(&new.job.body)?.name).unwrap_or_default().to_owned(),
            timing: new.timing.clone(),
            timezone: new.timezone.clone(),
            priority: new.job.priority,
            delay: new.job.delay,
            settings,
            next_run,
            executions: old.as_ref().map_or(0, |old| old.executions),
            max_limit: new.max_limit,
            skip_if_no_worker: new.skip_if_no_worker,
            skip_missed: new.skip_missed,
        };
        self.db.put_record(keys::schedule(&new.name), &schedule);
        self.db.put_raw_record(keys::schedule_body(&new.name), new.job.body.clone());
        self.move_timer(old.map(|old| old.next_run), Some(next_run), || Timer::Schedule(new.name.clone()));
        ok_field(id, "cron", schedule)
    }

    pub(super) fn delete_schedule(&mut self, id: &ReqId, name: &str) -> Ruled<Frame> {
        let Some(schedule) = self.db.record(&keys::schedule(name))? else { refuse!("{NO_SCHEDULE}") };
        self.drop_schedule(&schedule);
        ok(id)
    }

    fn drop_schedule(&mut self, schedule: &Schedule) {
        self.db.delete_record(keys::schedule(&schedule.name));
        self.db.delete_record(keys::schedule_body(&schedule.name));
        self.db.meta.schedules = self.db.meta.schedules.saturating_sub(1);
        self.move_timer(Some(schedule.next_run), None, || Timer::Schedule(schedule.name.clone()));
    }

    /// Fires once for all the ticks that have passed, or not at all if they were missed and the schedule skips those.
    pub(super) fn fire_schedule(&mut self, name: &str) -> Done {
        let Some(mut schedule) = self.db.record::<Schedule>(&keys::schedule(name))? else { return Ok(()) };
        let (now, due_at) = (self.now, schedule.next_run);
        let missed = self.local.started_at.is_some_and(|started_at| due_at < started_at)
            && (now - due_at > PUNCTUAL_MS || schedule.tick_after(due_at).is_some_and(|next| next <= now));
        let is_spent = |schedule: &Schedule| schedule.max_limit.is_some_and(|limit| schedule.executions >= limit);
        let skip = is_spent(&schedule)
            || (missed && schedule.skip_missed)
            || (schedule.skip_if_no_worker && !self.has_worker(&schedule.queue)?);
        if !skip {
            let body = self.db.raw_record(&keys::schedule_body(name))?.cloned();
            let mut job =
                NewJob::new(schedule.queue.clone(), body.ok_or_else(|| missing("the job of schedule", name))?);
            (job.priority, job.delay) = (schedule.priority, schedule.delay);
            job.settings = Some(Arc::new(schedule.settings.clone()));
            let added = self.attempt(|tx| tx.open_queue(&job.queue).and_then(|queue| tx.add(queue, &job)))?;
            schedule.executions += u64::from(matches!(added, Ok((_, true))));
        }
        match schedule.tick_after(now).filter(|_| !is_spent(&schedule)) {
            Some(next_run) => {
                schedule.next_run = next_run;
                self.db.put_record(keys::schedule(name), &schedule);
                self.move_timer(None, Some(next_run), || Timer::Schedule(name.to_owned()));
            }
            None => self.drop_schedule(&schedule),
        }
        Ok(())
    }
}
