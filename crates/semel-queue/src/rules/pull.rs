//! Handing jobs to workers.

use std::ops::Range;
use std::sync::Arc;

use semel_wire::command::Pull;
use semel_wire::event::EventKind;
use semel_wire::msgpack::Nil;

use super::show::{REPLY_BYTES, Shown, shown_bytes};
use super::{Done, Frame, LONG_STEP_WORK, Ruled, STEP_WORK, Tx, ok_with};
use crate::model::id::Token;
use crate::model::job::{Job, Lease, Phase};
use crate::model::lists;
use crate::model::queue::QueueId;
use crate::store::Position;
use crate::{Answer, Call, Wake};

/// A pull that is being filled.
pub(super) struct Basket<'a> {
    pub pull: &'a Pull,
    pub queue: QueueId,
    /// How many more jobs it may take.
    pub room: usize,
    /// Whether it found nothing in one step of its search, and must take another.
    pub unfinished: bool,
    /// The count of writes at which it makes do with what it has.
    stop_at: usize,
    /// The first time at which a limit that held it back lifts.
    retry_at: Option<i64>,
    session: u64,
    owner: Option<Arc<str>>,
    max_stalls: u64,
    holds_suspect: bool,
    jobs: Vec<Job>,
    bytes: usize,
    passed_over: usize,
}

#[derive(Default)]
struct Filled {
    jobs: Vec<Job>,
    retry_at: Option<i64>,
    unfinished: bool,
}

impl Basket<'_> {
    pub(super) fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }

    pub(super) fn retry_by(&mut self, at: Option<i64>) {
        self.retry_at = self.retry_at.into_iter().chain(at).min();
    }
}

impl Tx<'_> {
    pub(crate) fn pull(&mut self, call: &Call, pull: &Pull) -> Ruled<Answer> {
        let filled = self.find_queue(&pull.queue)?.map(|queue| self.fill(call.session, queue, pull)).transpose()?;
        let Filled { jobs, retry_at, unfinished } = filled.unwrap_or_default();
        if unfinished {
            return Ok(Answer::Again(call.clone()));
        }
        let jobs = self.show(jobs)?;
        let frame = reply(call, pull, &jobs)?;
        if !jobs.is_empty() || pull.timeout == 0 {
            return Ok(Answer::Reply(frame));
        }
        Ok(Answer::Park {
            on: Wake::Queue(pull.queue.as_str().into()),
            timeout_ms: pull.timeout,
            retry_at,
            otherwise: frame,
        })
    }

    fn fill(&mut self, session: u64, id: QueueId, pull: &Pull) -> Done<Filled> {
        let (now, stop_at) = (self.now, self.db.writes + LONG_STEP_WORK);
        let queue = self.db.queue(id)?;
        if queue.paused || queue.counts.of(Phase::Ready) == 0 {
            return Ok(Filled::default());
        }
        let (rate, has_groups) = (queue.rate_at(now), queue.counts.grouped > 0);
        let allowed = rate.map_or(u64::MAX, |limit| limit.window.room(limit.rate, now));
        let room =
            allowed.min(queue.free_slots()).min(queue.counts.of(Phase::Ready)).min(pull.count.unwrap_or(1) as u64);
        let mut basket = Basket {
            pull,
            queue: id,
            room: room as usize,
            unfinished: false,
            stop_at,
            retry_at: rate.filter(|_| allowed == 0).and_then(|limit| limit.reopens_at()),
            session,
            owner: pull.owner.as_deref().map(Arc::from),
            max_stalls: queue.stall.unwrap_or_default().max_stalls,
            holds_suspect: queue.suspects.contains(&session),
            jobs: Vec::with_capacity(room as usize),
            bytes: 0,
            passed_over: 0,
        };
        self.take_from(&mut basket, lists::phase(id, Phase::Ready), usize::MAX)?;
        if has_groups {
            self.take_from_groups(&mut basket)?;
        }

        let Basket { jobs, retry_at, unfinished, .. } = basket;
        if !jobs.is_empty() {
            let waited_ms: u64 = jobs.iter().map(|job| (now - job.run_at.max(job.queued_at)).max(0) as u64).sum();
            self.tally(id, |totals| {
                totals.pulled += jobs.len() as u64;
                totals.waited_ms = totals.waited_ms.saturating_add(waited_ms);
            })?;
            let queue = self.db.queue_mut(id)?;
            (queue.last_pull_at, queue.groups.limits, queue.rate) = (Some(now), pull.group, rate);
            if let Some(limit) = &mut queue.rate {
                limit.window.spend(limit.rate, jobs.len() as u64, now);
            }
            self.local.sessions.entry(session).or_default().queues.insert(id);
        } else if has_groups && self.db.queue(id)?.groups.limits != pull.group {
            // They may be what held it back, and `Why` must be able to name them.
            self.db.queue_mut(id)?.groups.limits = pull.group;
        }
        Ok(Filled { jobs, retry_at, unfinished })
    }

    /// Leases up to `most` jobs from the head of a list of ready jobs, and says how many it did.
    pub(super) fn take_from(&mut self, basket: &mut Basket<'_>, mut span: Range<Position>, most: usize) -> Done<usize> {
        let mut taken = 0;
        while basket.room > 0 && taken < most {
            let wanted = basket.room.min(most - taken);
            let heads = self.db.scan_jobs(span.clone(), wanted)?;
            for position in &heads {
                span.start = position.next();
                let job = self.job_at(position.key)?;
                let last_chance = job.stalls > 0 && u64::from(job.stalls) + 1 >= basket.max_stalls;
                // A worker gets one job on its last chance at a time. Otherwise a job that kills workers would take
                // those that were pulled with it along to the dead letters.
                let held_back = last_chance && basket.holds_suspect;
                if held_back || job.expires_at().is_some_and(|at| at <= self.now) {
                    basket.passed_over += 1;
                    if basket.passed_over < STEP_WORK {
                        continue;
                    }
                    basket.retry_by(Some(self.now + 1000));
                    basket.room = 0;
                    break;
                }
                basket.bytes += shown_bytes(&job);
                if (basket.bytes > REPLY_BYTES || self.db.writes >= basket.stop_at) && !basket.is_empty() {
                    basket.room = 0;
                    break;
                }
                self.lease(basket, job, last_chance)?;
                taken += 1;
            }
            if heads.len() < wanted {
                break;
            }
        }
        Ok(taken)
    }

    fn lease(&mut self, basket: &mut Basket<'_>, mut job: Job, last_chance: bool) -> Done {
        job.lease = Some(Lease {
            secret: basket.owner.is_some().then(|| Token::new_secret(&mut self.local.random)),
            owner: basket.owner.clone(),
            session: basket.session,
            tied: !basket.pull.detach,
            last_chance,
            ttl: basket.pull.lock_ttl,
            expires_at: self.now + basket.pull.lock_ttl,
        });
        (job.phase, job.started_at, job.heartbeat_at) = (Phase::Active, Some(self.now), self.now);
        if job.extra().adopted {
            job.extra_mut().adopted = false;
        }
        if job.steps.is_some() {
            job.journal_mut().start_run();
        }
        self.emit(EventKind::Pulled, &job, |_| {})?;
        basket.holds_suspect |= last_chance;
        basket.room -= 1;
        basket.jobs.push(job.clone());
        self.save(job)
    }
}

fn reply(call: &Call, pull: &Pull, jobs: &[Shown]) -> Ruled<Frame> {
    let token = |shown: &Shown| Some(Token { job: shown.job.key(), secret: shown.job.lease.as_ref()?.secret? }.text());
    ok_with(&call.id, |reply| {
        reply.entries(0).reserve(jobs.iter().map(|shown| shown_bytes(&shown.job)).sum());
        if pull.count.is_none() {
            match jobs.first() {
                Some(job) => job.write(&mut reply.map("job")),
                None => _ = reply.put("job", Nil),
            }
            reply.put("token", jobs.first().and_then(token));
            return;
        }
        let mut list = reply.array("jobs");
        jobs.iter().for_each(|job| job.write(&mut list.map()));
        drop(list);
        if pull.owner.is_some() {
            let mut list = reply.array("tokens");
            jobs.iter().for_each(|job| _ = list.push(token(job)));
        }
    })
}
