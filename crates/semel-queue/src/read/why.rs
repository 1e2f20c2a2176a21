//! `Why`: the one thing that keeps a job from running now.

use semel_wire::command::ReqId;
use semel_wire::job::State;
use semel_wire::limits::FLOW_JOBS;
use semel_wire::msgpack::MapWriter;

use crate::model::history::Return;
use crate::model::job::{Job, Phase};
use crate::model::keys::{self, LinkState};
use crate::model::lists;
use crate::model::queue::Queue;
use crate::overlay::Wanted;
use crate::rules::flow::Link;
use crate::rules::worker::STALE_MS;
use crate::rules::{Done, Frame, Ruled, Tx, ok_with};

const NAMED_CHILDREN: usize = 20;
const COUNTED_AHEAD: usize = 1_000_000;
const COUNTED_GROUPS: usize = 10_000;

impl Tx<'_> {
    pub(super) fn explain(&mut self, id: &ReqId, job: &Job) -> Ruled<Frame> {
        let queue = self.db.queue(job.queue)?.clone();
        let (awaited_by, mut outcome) = (self.count_waiters(job)?, Ok(()));
        let frame = ok_with(id, |reply| {
            let mut data = reply.map("data");
            data.put("id", job.id()).put("queue", &*queue.name).put("state", job.state());
            data.put_some("awaitedBy", (awaited_by > 0).then_some(awaited_by));
            outcome = self.write_cause(&mut data, &queue, job);
        });
        outcome?;
        frame
    }

    /// How many jobs still wait for this one.
    fn count_waiters(&mut self, job: &Job) -> Done<usize> {
        let waiters = job.extra().waiters.iter();
        let links: Vec<_> = waiters.map(|waiter| keys::link(waiter.job, LinkState::Pending, job.key())).collect();
        self.db.fetch(Wanted { records: links.clone(), ..Wanted::default() })?;
        links.iter().map(|link| Ok(usize::from(self.db.raw_record(link)?.is_some()))).sum()
    }

    fn write_cause(&mut self, data: &mut MapWriter<'_>, queue: &Queue, job: &Job) -> Done {
        if self.write_step_cause(data, job)? {
            return Ok(());
        }
        let history = self.history(job)?;
        match job.phase {
            Phase::Ready => return self.write_ready_cause(data, queue, job),
            Phase::Blocked => return self.write_children(data, job),
            Phase::Delayed => match &history.returned_for {
                Return::Retry => {
                    data.put("cause", "backoff").put("attempts", job.attempts).put("error", history.last_error())
                }
                Return::HandedBack(reason) => data.put("cause", "delay").put("reason", reason),
                Return::Other => data.put("cause", "delay"),
            }
            .put("until", job.run_at),
            Phase::Active => data
                .put("cause", "running")
                .put("owner", job.lease.as_ref().and_then(|lease| lease.owner.as_deref()))
                .put("since", job.started_at)
                .put("until", Some(job.position.rank).filter(|&deadline| deadline < i64::MAX)),
            Phase::Completed | Phase::Removed => data.put("cause", "completed").put("at", job.ended_at),
            Phase::Failed => data
                .put("cause", "failed")
                .put("at", job.ended_at)
                .put("reason", job.extra().death.map(|death| death.reason))
                .put_some("unrecoverable", job.is_unrecoverable().then_some(true))
                .put("error", history.last_error())
                .put("retryAt", job.extra().death.and_then(|death| death.retry_at)),
        };
        Ok(())
    }

    /// Those that will never finish by themselves come first.
    fn write_children(&mut self, data: &mut MapWriter<'_>, job: &Job) -> Done {
        let links = self.db.records::<Link>(keys::links(job.key(), Some(LinkState::Pending)), FLOW_JOBS)?;
        self.db.fetch(Wanted { jobs: links.iter().map(|(_, link)| link.job).collect(), ..Wanted::default() })?;
        let mut children = Vec::with_capacity(links.len());
        for (_, link) in links {
            children.push((self.kept_job(link.job)?.map(|child| child.state()), link));
        }
        children.sort_by_key(|(state, _)| !matches!(state, None | Some(State::Failed)));
        let mut list = data.put("cause", "children").put("count", children.len()).array("children");
        children.retain(|(_, link)| self.scope.covers(&link.queue));
        for (state, link) in children.iter().take(NAMED_CHILDREN) {
            list.map().put("id", &link.id).put("queue", &link.queue).put("state", state.map_or("removed", State::name));
        }
        Ok(())
    }

    /// What needs a person comes before what passes by itself.
    fn write_ready_cause(&mut self, data: &mut MapWriter<'_>, queue: &Queue, job: &Job) -> Done {
        let (now, active) = (self.now, queue.counts.of(Phase::Active));
        let group = job.group().map(|name| self.group(queue.id, name)).transpose()?.unwrap_or_default();
        let group_limits = if job.group().is_some() { group.limits(queue.groups.limits) } else { Default::default() };
        if queue.paused {
            data.put("cause", "queue-paused");
        } else if group.paused {
            data.put("cause", "group-paused").put("groupId", job.group());
        } else if queue.free_slots() == 0 {
            data.put("cause", "queue-concurrency").put("limit", queue.concurrency).put("active", active);
        } else if let Some(limit) = queue.rate_at(now).filter(|limit| limit.window.room(limit.rate, now) == 0) {
            data.put("cause", "queue-rate-limit").put("max", limit.rate.max).put("duration", limit.rate.duration);
            data.put("until", limit.reopens_at());
        } else if let Some(until) = group.limited_until(group_limits.rate, now) {
            data.put("cause", "group-rate-limit").put("groupId", job.group()).put("until", until);
        } else if let Some(limit) = group_limits.concurrency.filter(|&limit| group.active >= limit) {
            data.put("cause", "group-concurrency")
                .put("groupId", job.group())
                .put("limit", limit)
                .put("active", group.active);
        } else {
            // Workers need not register, so recent pulls and running jobs count as signs of one too.
            let pulled_lately = active > 0 || queue.last_pull_at.is_some_and(|at| now - at < STALE_MS);
            let ahead = self.count_ahead(queue, job, group.number)?;
            match ahead {
                _ if !pulled_lately && !self.has_worker(&queue.name)? => {
                    data.put("cause", "no-worker").put("ahead", ahead).put("lastPullAt", queue.last_pull_at)
                }
                0 => data.put("cause", "next"),
                _ => data.put("cause", "jobs-ahead").put("ahead", ahead),
            };
        }
        Ok(())
    }

    /// For a job in a group: all jobs outside groups, those before it in its own, and the other groups' turns.
    fn count_ahead(&mut self, queue: &Queue, job: &Job, group_number: u64) -> Done<usize> {
        let (grouped, ungrouped) = (job.group().is_some(), lists::phase(queue.id, Phase::Ready));
        let own = if grouped { lists::whole(lists::group_list(queue.id, group_number)) } else { ungrouped.clone() };
        let mut place = job.position;
        if place.list != own.start.list {
            // It has come due, and no batch has moved it yet.
            (place.list, place.rank) =
                (own.start.list, lists::ready_rank(job.priority, grouped, job.lifo, job.key(), job.run_at));
        }
        place.key -= 1;
        let in_own_list = self.count_rows(&(own.start..place), COUNTED_AHEAD)?;
        let Some(group) = job.group() else { return Ok(in_own_list) };
        let ahead = in_own_list + self.count_turns(queue, group, in_own_list as u64)?;
        Ok((ahead + self.count_rows(&ungrouped, COUNTED_AHEAD.saturating_sub(ahead))?).min(COUNTED_AHEAD))
    }

    /// How many jobs the other groups, if no limit holds them now, give before `own` has its turn after so many rounds.
    fn count_turns(&mut self, queue: &Queue, own: &str, rounds: u64) -> Done<usize> {
        let line = self.db.records::<String>(keys::turns(queue.id), COUNTED_GROUPS)?;
        let records = line.iter().map(|(_, name)| keys::group(queue.id, name)).collect();
        self.db.fetch(Wanted { records, ..Wanted::default() })?;
        let (mut turns, mut jobs) = (rounds + 1, 0);
        for (_, name) in line {
            let group = self.group(queue.id, &name)?;
            let limits = group.limits(queue.groups.limits);
            let has_room = limits.concurrency.is_none_or(|limit| group.active < limit);
            if name == own {
                turns = rounds;
            } else if has_room && group.limited_until(limits.rate, self.now).is_none() {
                jobs += group.ready.min(turns);
            }
        }
        Ok(jobs.min(COUNTED_AHEAD as u64) as usize)
    }
}
