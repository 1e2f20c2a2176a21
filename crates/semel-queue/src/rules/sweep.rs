//! Commands that touch any number of jobs. They go a step at a time, so that others are served in between.

use std::ops::Range;
use std::sync::Arc;

use semel_wire::command::{DeadFilter, Exhausted, Sweep, SweepAction};
use semel_wire::event::EventKind;
use semel_wire::job::State;

use super::{Ruled, STEP_JOBS, Tx, ok_with};
use crate::call::Work;
use crate::model::job::{Job, Phase};
use crate::model::lists;
use crate::model::queue::{Queue, QueueId};
use crate::store::{JobKey, Position};
use crate::{Answer, Call};

/// How many ids the reply to `Clean` lists. Even the longest fit in a frame.
const MAX_IDS: usize = 50_000;

/// How far a sweep has come.
#[derive(Debug, Clone, Default)]
pub(crate) struct Swept {
    /// What is left to look at, in order.
    spans: Vec<Range<Position>>,
    /// Jobs that were added after the sweep began are left alone, so that it ends.
    last_job: JobKey,
    /// The last job that existed at the previous step.
    last_job_then: JobKey,
    began_at: i64,
    /// Narrows a retry to the dead letters that are unrecoverable, or to the others.
    unrecoverable: Option<bool>,
    matched: u64,
    count: u64,
    /// Shared, because every step starts from a copy.
    ids: Arc<Vec<String>>,
}

/// Where a queue's jobs in this state are. The span of its groups may hold others too.
pub(crate) fn spans_of(queue: &Queue, state: State) -> Vec<Range<Position>> {
    let phase = |phase| vec![lists::phase(queue.id, phase)];
    match state {
        State::Waiting | State::Prioritized => {
            vec![lists::ready(queue.id, state == State::Prioritized), lists::groups(queue.id)]
        }
        State::Paused if queue.paused => vec![lists::phase(queue.id, Phase::Ready), lists::groups(queue.id)],
        State::Paused => Vec::new(),
        State::Delayed => phase(Phase::Delayed),
        State::Active => phase(Phase::Active),
        State::WaitingChildren => phase(Phase::Blocked),
        State::Completed => phase(Phase::Completed),
        State::Failed => phase(Phase::Failed),
    }
}

/// Where the dead letters are whose time of death passes the filter.
pub(crate) fn dead_span(queue: &Queue, filter: &DeadFilter, now: i64) -> Range<Position> {
    let expired_by = filter.expired.then(|| queue.dlq.max_age.map_or(i64::MIN, |age| now - age));
    let last = filter.older_than.into_iter().chain(expired_by).min().unwrap_or(i64::MAX);
    lists::ranked(lists::list(queue.id, Phase::Failed), filter.newer_than.unwrap_or(i64::MIN), last)
}

/// Whether a dead letter passes the rest of the filter.
pub(crate) fn dead_matches(filter: &DeadFilter, job: &Job, now: i64) -> bool {
    job.extra().death.is_some_and(|death| {
        filter.reason.is_none_or(|reason| reason == death.reason)
            && (!filter.retriable || death.retry_at.is_some_and(|at| at <= now))
    })
}

fn spans_to_sweep(queue: &Queue, action: &SweepAction, now: i64) -> Vec<Range<Position>> {
    let id: QueueId = queue.id;
    let ended_by = |phase, at| vec![lists::ranked(lists::list(id, phase), i64::MIN, at)];
    match *action {
        // Delayed first: one that comes due between two steps is then still met.
        SweepAction::Drain | SweepAction::Clean(None, _) => {
            vec![lists::phase(id, Phase::Delayed), lists::phase(id, Phase::Ready), lists::groups(id)]
        }
        SweepAction::Clean(Some(State::Active), _) => Vec::new(),
        SweepAction::Clean(Some(State::Completed), grace) => ended_by(Phase::Completed, now - grace),
        SweepAction::Clean(Some(State::Failed), grace) => ended_by(Phase::Failed, now - grace),
        SweepAction::Clean(Some(state), _) => spans_of(queue, state),
        SweepAction::Promote => spans_of(queue, State::Delayed),
        SweepAction::RetryCompleted(latest) => ended_by(Phase::Completed, latest.unwrap_or(now).min(now)),
        SweepAction::PurgeDead => ended_by(Phase::Failed, queue.last_failed_at.max(now)),
        SweepAction::RetryDead(ref filter) => {
            let span = dead_span(queue, filter, now);
            let latest = span.end.rank.min(queue.last_failed_at.max(now));
            vec![span.start..Position { rank: latest, ..span.end }]
        }
    }
}

fn matches(action: &SweepAction, job: &Job, now: i64) -> bool {
    match action {
        SweepAction::Clean(state, grace) => {
            state.is_none_or(|state| state == State::Paused || state == job.state())
                && job.ended_at.unwrap_or(job.created_at) <= now - grace
        }
        SweepAction::RetryDead(filter) => dead_matches(filter, job, now),
        _ => true,
    }
}

impl Tx<'_> {
    pub(crate) fn retry_exhausted(&mut self, call: &Call, which: &Exhausted) -> Ruled<Answer> {
        let action = SweepAction::RetryDead(which.filter.clone());
        let sweep = Sweep { queue: which.queue.clone(), action, limit: which.limit };
        let swept = Swept { unrecoverable: Some(which.unrecoverable), ..self.begin_sweep(&sweep)? };
        self.sweep(call, &sweep, Some(&swept))
    }

    fn begin_sweep(&mut self, sweep: &Sweep) -> Ruled<Swept> {
        let Some(queue) = self.find_queue(&sweep.queue)? else { return Ok(Swept::default()) };
        let (last_job, spans) = (self.db.meta.last_job, spans_to_sweep(self.db.queue(queue)?, &sweep.action, self.now));
        Ok(Swept { spans, last_job, last_job_then: last_job, began_at: self.now, ..Swept::default() })
    }

    pub(crate) fn sweep(&mut self, call: &Call, sweep: &Sweep, so_far: Option<&Swept>) -> Ruled<Answer> {
        let (queue, last_job) = (self.find_queue(&sweep.queue)?, self.db.meta.last_job);
        let mut swept = so_far.map_or_else(|| self.begin_sweep(sweep), |swept| Ok(swept.clone()))?;
        let (limit, stop_at, mut seen) = (sweep.limit.unwrap_or(u64::MAX), self.db.writes + self.local.step_work(), 0);
        // Stepping over as many new jobs as were added meanwhile is free, or fast producers would outrun the sweep.
        let mut free_steps = last_job - std::mem::replace(&mut swept.last_job_then, last_job);
        while let Some(span) = swept.spans.first().cloned().filter(|_| swept.count < limit) {
            let positions = self.db.scan_jobs(span, STEP_JOBS)?;
            self.prefetch_moves(positions.iter().map(|position| position.key))?;
            for position in &positions {
                if swept.count == limit {
                    break;
                }
                if self.db.writes + seen >= stop_at {
                    return Ok(Answer::Again(call.followed_by(Work::SweepOn(sweep.clone(), swept))));
                }
                swept.spans[0].start = position.next();
                if position.key > swept.last_job {
                    seen += usize::from(free_steps <= 0);
                    free_steps -= 1;
                    continue;
                }
                seen += 1;
                // Removing one job can move or remove another.
                if let Some(job) = self.kept_job(position.key)?.filter(|job| job.position == *position) {
                    self.sweep_one(&sweep.action, job, &mut swept)?;
                }
            }
            if positions.len() < STEP_JOBS {
                swept.spans.remove(0);
            }
        }
        if let (SweepAction::Drain, Some(queue)) = (&sweep.action, queue) {
            self.emit_in(queue, EventKind::Drained, |_| {})?;
        }
        let frame = ok_with(&call.id, |reply| {
            reply.put("count", swept.count);
            if let SweepAction::Clean(..) = sweep.action {
                reply.put("ids", &*swept.ids);
            }
        });
        frame.map(Answer::Reply)
    }

    fn sweep_one(&mut self, action: &SweepAction, job: Job, swept: &mut Swept) -> Ruled<()> {
        let other_kind = swept.unrecoverable.is_some_and(|wanted| wanted != job.is_unrecoverable());
        let removes = matches!(action, SweepAction::Drain | SweepAction::Clean(..));
        let is_going = job.ending().is_some_and(|ending| ending.cancelled);
        if other_kind || !matches(action, &job, swept.began_at) || (removes && is_going) {
            return Ok(());
        }
        swept.matched += 1;
        match action {
            SweepAction::RetryDead(filter) if swept.matched <= filter.offset => return Ok(()),
            SweepAction::RetryDead(_) | SweepAction::RetryCompleted(_) => self.revive(job)?,
            SweepAction::Promote => self.promote(job)?,
            SweepAction::Drain | SweepAction::PurgeDead => self.remove(job)?,
            SweepAction::Clean(..) => {
                if swept.ids.len() < MAX_IDS {
                    Arc::make_mut(&mut swept.ids).push(job.id().to_owned());
                }
                self.remove(job)?;
            }
        }
        swept.count += 1;
        Ok(())
    }
}
