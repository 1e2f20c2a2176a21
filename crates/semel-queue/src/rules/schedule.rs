//! Schedules. A tick's job and the move to the next tick are one change, so a tick fires once however many brokers run.

use std::fmt;
use std::iter::successors;
use std::sync::Arc;

use semel_wire::command::{NewJob, NewSchedule, Refusal, ReqId};
use semel_wire::job::{Settings, Timing};
use semel_wire::msgpack::{Encode, MapWriter, Value};
use serde::{Deserialize, Serialize};

use super::prefetch::Named;
use super::{Done, Frame, Ruled, Tx, calendar, ok, ok_field};
use crate::access::forbidden;
use crate::model::codec::{missing, unpack};
use crate::model::job::Job;
use crate::model::keys::{self, Timer};

const MAX_SCHEDULES: u32 = 100_000;
/// A tick is not missed if it is only this late, since another broker may have been about to fire it.
const PUNCTUAL_MS: i64 = 1000;
/// A pattern's ticks are counted by searching for each, so no more than these are counted for one outage.
const COUNTED_TICKS: usize = 1000;
/// How many such searches, or looks at a worker, are as much work as a write.
const SEARCHES_A_WRITE: usize = 10;
pub(crate) const NO_SCHEDULE: &str = "Cron job not found";

/// The deduplication key that keeps a schedule's jobs from overlapping.
pub(super) fn overlap_key(schedule: &str) -> String {
    format!("cron:{schedule}")
}

/// Ticks of a schedule that added no job.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct SkippedTicks {
    /// The schedule's name.
    pub schedule: String,
    /// Its queue.
    pub queue: Arc<str>,
    /// When the first of them was due, in Unix milliseconds.
    pub due_at: i64,
    /// How many there were.
    pub ticks: u64,
    /// Why.
    pub reason: SkipReason,
}

/// Why a tick added no job.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum SkipReason {
    /// No broker was running at its time, or none could reach the store before the next tick.
    Missed,
    /// An earlier job, which holds the same deduplication key, has not ended.
    Overlap,
    /// The schedule asks for a worker, and its queue has none.
    NoWorker,
    /// The job was refused.
    Refused(Refusal),
}

impl fmt::Display for SkipReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Missed => "no broker was at work at that time",
            Self::Overlap => "its last job has not ended",
            Self::NoWorker => "its queue has no worker",
            Self::Refused(refusal) => refusal.as_str(),
        })
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Tally {
    ticks: u64,
    /// When the first tick of the latest run of them was due.
    last_at: Option<i64>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct LostTicks {
    missed: Tally,
    /// For any other reason.
    skipped: Tally,
}

struct Due {
    ticks: u64,
    /// What counting them took.
    searches: usize,
    /// The first tick that lies ahead.
    next: Option<i64>,
}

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
    #[serde(deserialize_with = "crate::model::codec::appended")]
    lost: LostTicks,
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
            .put("priority", self.priority)
            .put("missed", self.lost.missed.ticks)
            .put("lastMissedAt", self.lost.missed.last_at)
            .put("skipped", self.lost.skipped.ticks)
            .put("lastSkippedAt", self.lost.skipped.last_at);
    }
}

impl Schedule {
    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn queue(&self) -> &str {
        &self.queue
    }

    pub(crate) fn missed_ticks(&self) -> u64 {
        self.lost.missed.ticks
    }

    pub(crate) fn skipped_ticks(&self) -> u64 {
        self.lost.skipped.ticks
    }

    pub(super) fn name_job<'a>(&'a self, named: &mut Named<'a>) {
        named.add_job(&self.queue, self.priority, &self.settings);
    }

    fn is_spent(&self) -> bool {
        self.max_limit.is_some_and(|limit| self.executions >= limit)
    }

    /// The ticks from `next_run`, which is due, up to `now`.
    fn due(&self, now: i64) -> Due {
        match &self.timing {
            Timing::Every(interval) => {
                let next = calendar::on_the_beat(self.next_run, *interval, now + 1);
                Due { ticks: ((next - self.next_run) / interval) as u64, searches: 0, next: Some(next) }
            }
            Timing::Pattern(pattern) => {
                let pattern = calendar::Pattern::new(pattern, self.timezone.as_deref()).ok();
                let after = |&at: &i64| pattern.as_ref()?.after(at).ok()?;
                let passed = successors(Some(self.next_run), after).take_while(|&at| at <= now);
                let searches = passed.take(COUNTED_TICKS).count();
                Due { ticks: searches as u64, searches, next: after(&now) }
            }
        }
    }
}

impl Tx<'_> {
    pub(crate) fn find_schedule(&mut self, name: &str) -> Done<Option<Schedule>> {
        Ok(self.db.record::<Schedule>(&keys::schedule(name))?.filter(|schedule| self.scope.covers(&schedule.queue)))
    }

    pub(super) fn put_schedule(&mut self, id: &ReqId, new: &NewSchedule) -> Ruled<Frame> {
        let timezone = self.zone_for(&new.timing, new.timezone.as_ref());
        let first_tick = match calendar::first(&new.timing, timezone.as_deref(), self.now) {
            Ok(at) => at,
            Err(problem) => refuse!("Invalid cron expression: {problem}"),
        };
        let old: Option<Schedule> = self.db.record(&keys::schedule(&new.name))?;
        let next_run = match &old {
            Some(old) if !self.scope.covers(&old.queue) => {
                let name = &new.name;
                return Err(forbidden(format_args!(
                    "a schedule of another queue is named {name}; choose another name"
                ))
                .into());
            }
            // Programs put their schedules every time they start, which must not keep putting the next tick off.
            Some(old) if old.timing == new.timing && old.timezone == timezone => old.next_run,
            Some(_) => first_tick,
            None if self.db.meta.schedules >= MAX_SCHEDULES => {
                refuse!("There are {MAX_SCHEDULES} schedules, which is the limit")
            }
            None if new.immediately => self.now,
            None => first_tick,
        };
        self.db.meta.schedules += u32::from(old.is_none());

        let mut settings = new.job.settings.as_deref().cloned().unwrap_or(Settings::DEFAULT);
        settings.unique_key = settings.unique_key.or(new.prevent_overlap.then(|| overlap_key(&new.name)));
        let schedule = Schedule {
            name: new.name.clone(),
            queue: new.job.queue.clone(),
            job_name: Value::as_str(unpack(&new.job.body)?.name).unwrap_or_default().to_owned(),
            timing: new.timing.clone(),
            timezone,
            priority: new.job.priority,
            delay: new.job.delay,
            settings,
            next_run,
            executions: old.as_ref().map_or(0, |old| old.executions),
            max_limit: new.max_limit,
            skip_if_no_worker: new.skip_if_no_worker,
            skip_missed: new.skip_missed,
            lost: old.as_ref().map(|old| old.lost).unwrap_or_default(),
        };
        self.db.put_record(keys::schedule(&new.name), &schedule);
        self.db.put_raw_record(keys::schedule_body(&new.name), new.job.body.clone());
        self.move_timer(old.map(|old| old.next_run), Some(next_run), || Timer::Schedule(new.name.clone()));
        ok_field(id, "cron", schedule)
    }

    /// Lets a schedule that was just put go on from where another broker left it.
    pub(super) fn resume_schedule(&mut self, name: &str, next_run: Option<i64>, executions: u64) -> Done {
        let Some(schedule) = self.db.record::<Schedule>(&keys::schedule(name))? else { return Ok(()) };
        let next_run = next_run.unwrap_or(schedule.next_run);
        self.move_timer(Some(schedule.next_run), Some(next_run), || Timer::Schedule(name.to_owned()));
        self.db.put_record(keys::schedule(name), &Schedule { next_run, executions, ..schedule });
        Ok(())
    }

    pub(super) fn delete_schedule(&mut self, id: &ReqId, name: &str) -> Ruled<Frame> {
        let Some(schedule) = self.find_schedule(name)? else { refuse!("{NO_SCHEDULE}") };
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
        let (due_at, due) = (schedule.next_run, schedule.due(self.now));
        let workers = if schedule.skip_if_no_worker { self.db.meta.workers as usize } else { 0 };
        self.timer_budget = self.timer_budget.saturating_sub((due.searches + workers) / SEARCHES_A_WRITE);
        if !schedule.is_spent() {
            let was_down = self.local.started_at.is_some_and(|started_at| due_at < started_at)
                && (self.now - due_at > PUNCTUAL_MS || due.ticks > 1);
            let fires = !(was_down && schedule.skip_missed);
            self.note_skip(&mut schedule, due.ticks.saturating_sub(fires.into()), SkipReason::Missed);
            if fires {
                match self.add_scheduled_job(&schedule)? {
                    Ok(()) => schedule.executions += 1,
                    Err(reason) => self.note_skip(&mut schedule, 1, reason),
                }
            }
        }
        match due.next.filter(|_| !schedule.is_spent()) {
            Some(next_run) => {
                schedule.next_run = next_run;
                self.db.put_record(keys::schedule(name), &schedule);
                self.move_timer(None, Some(next_run), || Timer::Schedule(name.to_owned()));
            }
            None => self.drop_schedule(&schedule),
        }
        Ok(())
    }

    fn add_scheduled_job(&mut self, schedule: &Schedule) -> Done<Result<(), SkipReason>> {
        if schedule.skip_if_no_worker && !self.has_worker(&schedule.queue)? {
            return Ok(Err(SkipReason::NoWorker));
        }
        let body = self.db.raw_record(&keys::schedule_body(&schedule.name))?.cloned();
        let body = body.ok_or_else(|| missing("the job of schedule", &schedule.name))?;
        let mut job = NewJob::new(schedule.queue.clone(), body);
        (job.priority, job.delay) = (schedule.priority, schedule.delay);
        job.settings = Some(Arc::new(schedule.settings.clone()));
        Ok(match self.attempt(|tx| tx.open_queue(&job.queue).and_then(|queue| tx.add(queue, &job)))? {
            Ok((_, true)) => Ok(()),
            Ok((_, false)) => Err(SkipReason::Overlap),
            Err(refusal) => Err(SkipReason::Refused(refusal)),
        })
    }

    fn note_skip(&mut self, schedule: &mut Schedule, ticks: u64, reason: SkipReason) {
        if ticks == 0 {
            return;
        }
        let &mut Schedule { ref name, ref queue, ref mut lost, next_run: due_at, .. } = schedule;
        let tally = if reason == SkipReason::Missed { &mut lost.missed } else { &mut lost.skipped };
        *tally = Tally { ticks: tally.ticks.saturating_add(ticks), last_at: Some(due_at) };
        let (schedule, queue) = (name.clone(), queue.clone());
        self.news.skipped_ticks.push(SkippedTicks { schedule, queue, due_at, ticks, reason });
    }

    /// The zone is stored with the pattern, so that no later setting moves a run that has been made into the future.
    fn zone_for(&self, timing: &Timing, named: Option<&String>) -> Option<String> {
        named.or(timing.pattern().and(self.local.config.timezone.as_ref())).cloned()
    }

    /// Gives the first job of a repeating series the broker's time zone, unless it has one.
    pub(super) fn give_default_zone(&self, job: &mut Job) {
        let first =
            job.settings().repeat.as_deref().filter(|repeat| repeat.tz.is_none() && repeat.prev_millis.is_none());
        if let Some(zone) = first.and_then(|repeat| self.zone_for(&repeat.timing, None))
            && let Some(repeat) = &mut job.settings_mut().repeat
        {
            repeat.tz = Some(zone);
        }
    }
}
