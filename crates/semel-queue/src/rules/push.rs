//! Adding jobs.

use std::sync::Arc;

use semel_wire::command::{NewJob, Push, PushStyle, ReqId};
use semel_wire::event::EventKind;
use semel_wire::job::{Body, State};
use semel_wire::limits::LAST_TIME_MS;

use super::show::Shown;
use super::{Done, Frame, Ruled, Tx, calendar, ok_with};
use crate::model::codec::unpack;
use crate::model::id::Id;
use crate::model::job::{Job, Phase};
use crate::model::keys;
use crate::model::queue::QueueId;
use crate::store::{JobKey, Position};

/// How many webhook calls one push may cause. They are all stored in its commit.
const PUSH_WEBHOOK_CALLS: usize = 10_000;

/// The job that a push ended up with: a new one, or the one that it duplicates.
pub(super) type Pushed = (JobKey, Id);

/// The row of a job that is about to be added. One with dependencies stays blocked until they are linked.
pub(super) fn row(new: &NewJob, (key, id): Pushed, queue: QueueId, now: i64) -> Job {
    let created_at = new.timestamp.unwrap_or(now);
    let mut job = Job {
        position: Position { key, ..Position::default() },
        id,
        queue,
        phase: Phase::Blocked,
        priority: new.priority,
        lifo: new.lifo,
        body_bytes: new.body.len() as u32,
        attempts: 0,
        stalls: 0,
        queued_at: now,
        queued_as: State::Waiting,
        created_at,
        run_at: created_at + new.delay,
        heartbeat_at: created_at,
        started_at: None,
        ended_at: None,
        lease: None,
        settled: None,
        result: None,
        settings: new.settings.clone(),
        extra: None,
        steps: None,
    };
    if !new.linked || Body::unpack(&new.body).is_none_or(|body| body.dependencies().next().is_none()) {
        job.phase = job.queued_phase(now);
    }
    job.queued_as = job.state();
    job
}

impl Tx<'_> {
    pub(crate) fn push(&mut self, id: &ReqId, push: &Push) -> Ruled<Frame> {
        let key = push.operation_key.as_deref();
        let mut duplicates = Vec::new();
        let (at, pushed, replayed) = match self.recall(key, push.style, &push.jobs)? {
            Some((at, pushed)) => (at, pushed, true),
            None => {
                let pushed = self.add_all(push, &mut duplicates)?;
                self.remember(key, push.style, &push.jobs, &pushed);
                (self.now, pushed, false)
            }
        };
        ok_with(id, |reply| {
            let mut ids = pushed.iter().map(|(key, id)| id.text(*key));
            match push.style {
                PushStyle::One => {
                    _ = reply.put("id", ids.next()).put_some("duplicate", duplicates.first().map(|_| true))
                }
                PushStyle::Batch => {
                    let mut list = reply.put_some("duplicates", duplicates.first().and(Some(&duplicates))).array("ids");
                    ids.for_each(|id| _ = list.push(id));
                }
                // Made from the request, so that a replay can give them when the jobs are long gone.
                PushStyle::Flow => {
                    let mut data = reply.map("data");
                    let mut list = data.array("jobs");
                    for (new, pushed) in push.jobs.iter().zip(&pushed) {
                        Shown::new(row(new, pushed.clone(), 0, at), new.queue.clone(), new.body.clone())
                            .write(&mut list.map());
                    }
                }
            }
            reply.put_some("replayed", replayed.then_some(true));
        })
    }

    /// Notes in `duplicates` the place of each entry that adds nothing.
    fn add_all(&mut self, push: &Push, duplicates: &mut Vec<usize>) -> Ruled<Vec<Pushed>> {
        let (mut pushed, mut linked) = (Vec::with_capacity(push.jobs.len()), Vec::new());
        let mut last_queue: Option<(&Arc<str>, QueueId)> = None;
        let most_notices = self.news.notices() + PUSH_WEBHOOK_CALLS;
        for new in &push.jobs {
            let (key, entry) = (new.operation_key.as_deref(), std::slice::from_ref(new));
            if let Some((_, earlier)) = self.recall(key, PushStyle::One, entry)? {
                duplicates.push(pushed.len());
                pushed.extend(earlier);
                continue;
            }
            let queue = match last_queue {
                Some((name, queue)) if *name == new.queue => queue,
                _ => last_queue.insert((&new.queue, self.open_queue(&new.queue)?)).1,
            };
            if let (PushStyle::Flow, Some(id)) = (push.style, &new.custom_id)
                && self.find(id)?.is_some()
            {
                refuse!("Flow job {id} already exists");
            }
            let (job, is_new) = self.add(queue, new)?;
            if self.news.notices() > most_notices {
                refuse!("These jobs would cause more than {PUSH_WEBHOOK_CALLS} webhook calls; add fewer at a time");
            }
            duplicates.extend((!is_new).then_some(pushed.len()));
            if is_new && new.linked {
                linked.push((job.0, unpack(&new.body)?));
            }
            self.remember(key, PushStyle::One, entry, std::slice::from_ref(&job));
            pushed.push(job);
        }
        // After all are in, because an entry may name a later one.
        self.link_new_jobs(&linked, push.style)?;
        Ok(pushed)
    }

    /// Adds one job, without its links, unless it is a duplicate. Says whether it is new.
    pub(super) fn add(&mut self, queue: QueueId, new: &NewJob) -> Ruled<(Pushed, bool)> {
        if let Some(existing) = self.duplicate_of(queue, new)? {
            self.emit(EventKind::Duplicated, &existing, |_| {})?;
            return Ok(((existing.key(), existing.id), false));
        }
        if let Some(settings) = &new.settings {
            if let Some(repeat) = &settings.repeat
                && let Err(problem) = calendar::first(&repeat.timing, repeat.tz.as_deref(), self.now)
            {
                refuse!("Invalid repeat pattern: {problem}");
            }
            if let Some(group) = &settings.group {
                self.check_group_has_room(queue, group, new.group_max_size)?;
            }
        }

        self.db.meta.last_job += 1;
        let key = self.db.meta.last_job;
        let id = match &new.custom_id {
            Some(id) => {
                self.db.put_record(keys::custom_id(id), &key);
                Id::Custom(id.as_str().into())
            }
            None => Id::generate(self.now, &mut self.local.random),
        };
        let mut job = row(new, (key, id.clone()), queue, self.now);
        self.give_default_zone(&mut job);
        self.db.add_body(key, new.body.clone());
        self.take_dedup_key(&job);
        self.tally(queue, |totals| totals.pushed += 1)?;
        self.emit(EventKind::Pushed, &job, |_| {})?;
        self.save(job)?;
        Ok(((key, id), true))
    }

    fn duplicate_of(&mut self, queue: QueueId, new: &NewJob) -> Ruled<Option<Job>> {
        let Some(id) = &new.custom_id else { return self.deduplicate(queue, new) };
        match self.find_in_any_scope(id)?.filter(|job| job.phase != Phase::Removed) {
            Some(existing) if existing.queue == queue => Ok(Some(existing)),
            Some(existing) => match &self.db.queue(existing.queue)?.name {
                name if self.scope.covers(name) => refuse!("Job {id} already exists in queue {name}"),
                _ => refuse!("Job {id} already exists in another queue"),
            },
            None => self.deduplicate(queue, new),
        }
    }

    /// Adds the successor of a repeating job that has completed, unless its chain ends here.
    pub(super) fn repeat(&mut self, job: &Job) -> Done {
        let mut settings = job.settings().clone();
        let Some(repeat) =
            settings.repeat.as_mut().filter(|repeat| repeat.limit.is_none_or(|limit| repeat.count < limit))
        else {
            return Ok(());
        };
        let Some(run_at) = calendar::next_repeat(repeat, self.now).filter(|&at| at <= LAST_TIME_MS) else {
            return Ok(());
        };
        (repeat.count, repeat.prev_millis) = (repeat.count + 1, Some(run_at));

        let mut next = NewJob::new(self.db.queue(job.queue)?.name.clone(), self.db.body(job.key())?);
        (next.priority, next.lifo, next.delay) = (job.priority, job.lifo, run_at - self.now);
        next.settings = Some(Arc::new(settings));
        // The completion stands even if the successor is refused.
        self.attempt(|tx| tx.add(job.queue, &next)).map(drop)
    }
}
