//! A worker that speaks after its lease was lost. While nobody else has leased the job, it was only late.

use semel_wire::event::EventKind;
use semel_wire::job::{FailureReason, State};

use super::flow::Link;
use super::{Done, STEP_JOBS, Tx};
use crate::model::history::{Charge, Loss};
use crate::model::job::{Job, Lease, Phase, Settlement};
use crate::model::keys::{self, LinkState};
use crate::overlay::Wanted;
use crate::store::JobKey;

/// How long a lease lasts whose own terms are no longer known.
const DEFAULT_LEASE_MS: i64 = 30_000;

impl Tx<'_> {
    /// Gives a job back to the sender of a [lapsed claim](super::lease::Claim::Lapsed), and undoes what the loss cost.
    ///
    /// A job that was removed as it died stays so, and can only be completed.
    pub(super) fn reclaim(&mut self, mut job: Job) -> Done<Option<Job>> {
        let (key, secret, died) = (job.key(), job.settled.and_then(|(secret, _)| secret), !job.phase.is_unfinished());
        // Without a token, the last holder cannot be told from an earlier one.
        if secret.is_none() && self.history(&job)?.setbacks() != 1 {
            return Ok(None);
        }
        if job.phase == Phase::Removed {
            job.settled = Some((secret, Settlement::Completed));
        } else {
            self.restore_lease(&mut job, secret)?;
        }
        self.save(job.clone())?;
        if died {
            self.revive_parents(job)?;
        }
        self.job_at(key).map(Some)
    }

    fn restore_lease(&mut self, job: &mut Job, secret: Option<u64>) -> Done {
        if job.phase == Phase::Failed {
            self.emit(EventKind::Retried, job, |event| event.prev = Some(State::Failed))?;
            self.retake_dedup_key(job)?;
            job.extra_mut().death = None;
        }
        // Only an interrupted step can have held it, and that is running after all.
        job.drop_hold();
        let mut undone = None;
        self.edit_history(job, |history, job| {
            undone = history.undo_loss();
            if undone.is_none() {
                history.close(job);
            }
        })?;
        let (mut owner, mut ttl, mut started_at) = (None, DEFAULT_LEASE_MS, self.now);
        if let Some((Loss { lease, charge }, [queued, started])) = undone {
            (owner, ttl, started_at) = (lease.owner, lease.ttl, started.timestamp);
            (job.queued_at, job.queued_as) = (queued.timestamp, queued.state);
            // A step that finished late has had the loss forgiven already.
            if charge != Charge::Nothing && job.stalls > 0 {
                job.stalls -= 1;
                job.attempts = job.attempts.saturating_sub(u32::from(charge == Charge::Attempt));
            }
        }
        let expires_at = self.now + ttl;
        job.lease = Some(Lease { secret, owner, session: 0, tied: false, last_chance: false, ttl, expires_at });
        (job.phase, job.started_at, job.ended_at, job.heartbeat_at) = (Phase::Active, Some(started_at), None, self.now);
        Ok(())
    }

    /// Whether a job that lost its lease may be active again, or others have taken the room that a limit leaves.
    pub(super) fn has_room_to_run(&mut self, job: &Job) -> Done<bool> {
        let queue = self.db.queue(job.queue)?;
        let (has_room, limits) = (job.phase != Phase::Removed && queue.free_slots() > 0, queue.groups.limits);
        let Some(name) = job.group() else { return Ok(has_room) };
        let group = self.group(job.queue, name)?;
        Ok(has_room && group.limits(limits).concurrency.is_none_or(|limit| group.active < limit))
    }

    /// Brings back the jobs that died of this child's death, and of no other.
    fn revive_parents(&mut self, child: Job) -> Done {
        let (mut children, mut missing) = (vec![child], 0);
        while let Some(child) = children.pop() {
            let fails_parents = child.settings().on_failure.fail_parent;
            for waiter in child.extra().waiters.iter().filter(|waiter| waiter.is_parent && fails_parents) {
                self.prefetch_along(waiter.job, &mut missing)?;
                let Some(parent) = self.kept_job(waiter.job)? else { continue };
                let deferred = keys::deferred_failure(parent.key());
                let died = parent.extra().death.is_some_and(|death| death.reason == FailureReason::Unknown);
                let doomed = parent.phase == Phase::Active && self.db.raw_record(&deferred)?.is_some();
                if !(died || doomed) || self.has_fatal_child(parent.key(), child.key())? {
                    continue;
                }
                if doomed {
                    self.db.delete_record(deferred);
                } else {
                    children.push(parent.clone());
                    self.revive(parent)?;
                }
            }
        }
        Ok(())
    }

    /// Whether `parent` waits for a job that is gone, or whose failure fails it. The search starts at `from`, so that
    /// siblings that come back in order do not each look at all the others.
    fn has_fatal_child(&mut self, parent: JobKey, from: JobKey) -> Done<bool> {
        let (all, from) = (keys::links(parent, Some(LinkState::Pending)), keys::link(parent, LinkState::Pending, from));
        for mut span in [keys::after(&from)..all.end, all.start..from] {
            let mut size = 1;
            while let links @ [.., (last, _)] = &self.db.records::<Link>(span.clone(), size)?[..] {
                self.db
                    .fetch(Wanted { jobs: links.iter().map(|(_, link)| link.job).collect(), ..Wanted::default() })?;
                for (_, link) in links {
                    let is_fatal = |child: Job| child.phase == Phase::Failed && child.settings().on_failure.fail_parent;
                    if self.kept_job(link.job)?.is_none_or(is_fatal) {
                        return Ok(true);
                    }
                }
                (span.start, size) = (keys::after(last), (size * 32).min(20 * STEP_JOBS));
            }
        }
        Ok(false)
    }
}
