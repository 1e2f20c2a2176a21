//! Jobs that wait for other jobs.
//!
//! A dependency's row lists its waiters. A waiter's row counts its blockers, and it has a link record for each, which
//! outlives a blocker that is removed, so that the blocker can still be named.

use bytes::Bytes;
use foldhash::{HashMap, HashSet};
use semel_wire::command::PushStyle;
use semel_wire::job::{Body, State};
use semel_wire::limits::{FLOW_JOBS, TEXT_BYTES};
use semel_wire::msgpack::{Value, to_vec};
use serde::{Deserialize, Serialize};

use super::{Done, Ruled, STEP_JOBS, Tx};
use crate::model::job::{Job, Phase, Waiter};
use crate::model::keys::{self, LinkState};
use crate::overlay::Wanted;
use crate::store::JobKey;

/// The parent id that protocol 2 clients give a child until its parent exists.
pub(super) const PENDING_PARENT: &str = "pending";

/// How many links one command may follow in its search for a cycle.
const WALKED_LINKS: usize = 2_000_000;

/// A job that another waits or waited for.
#[derive(Serialize, Deserialize)]
pub(crate) struct Link {
    pub job: JobKey,
    pub id: String,
    pub queue: String,
    /// The size of the parent's copy of its result or error, or zero if there is none.
    pub value_bytes: usize,
}

/// What fails a parent.
#[derive(Serialize, Deserialize)]
pub(super) struct ChildFailure {
    pub child: JobKey,
    pub error: String,
}

impl Tx<'_> {
    /// Ties jobs that were just added to their dependencies and parents.
    pub(super) fn link_new_jobs(&mut self, jobs: &[(JobKey, Body<'_>)], style: PushStyle) -> Ruled<()> {
        if jobs.is_empty() {
            return Ok(());
        }
        let mut walked = 0;
        for (key, body) in jobs.iter().filter(|(_, body)| body.dependencies().next().is_some()) {
            let children: HashSet<_> = body.children().collect();
            for id in body.dependencies() {
                // A child may be pushed, fail and be removed before its parent is pushed. Its policy still counts.
                let usable = |job: &Job| job.phase != Phase::Removed || job.succeeded() || children.contains(id);
                let dependency = self.find_even_removed(id)?.filter(usable);
                let Some(dependency) = dependency else { refuse!("Dependency job not found: {id}") };
                if style != PushStyle::Flow {
                    self.check_no_cycle(*key, &dependency, &mut walked)?;
                }
                self.link(*key, dependency, children.contains(id))?;
            }
            if let Some(mut job) = self.kept_job(*key)?.filter(|job| job.phase.is_pending()) {
                let phase = job.queued_phase(self.now);
                job.phase = phase;
                self.requeue_in(job, phase)?;
            }
            self.heed_dead_children(*key, body.children())?;
        }
        if style == PushStyle::Flow {
            return Ok(());
        }

        // A child joins a parent that exists only if its data says so too, as the clients' `parent` option makes it.
        let (mut parents, mut families) = (Vec::new(), HashMap::<_, Vec<_>>::default());
        for (key, body) in jobs {
            let marker = |name| body.data.get(name).and_then(Value::as_str);
            let parent = body.parent_id.as_str().filter(|&id| id != PENDING_PARENT && marker("__parentId") == Some(id));
            if let Some(parent) = parent.zip(marker("__parentQueue")) {
                parents.extend((!families.contains_key(&parent)).then_some(parent));
                families.entry(parent).or_default().push(*key);
            }
        }
        for parent @ (id, queue) in parents {
            let Some(job) = self.find(id)? else { refuse!("Parent job not found: {id}") };
            let actual = &self.db.queue(job.queue)?.name;
            if **actual != *queue {
                refuse!("Parent job {id} belongs to queue {actual}, not {queue}");
            }
            self.adopt(job, &families[&parent], &mut walked)?;
        }
        Ok(())
    }

    /// Refuses to let `waiter` wait for a job that waits for it, directly or not. `walked` counts the links that its
    /// command has followed.
    pub(super) fn check_no_cycle(&mut self, waiter: JobKey, dependency: &Job, walked: &mut usize) -> Ruled<()> {
        let (mut seen, mut next, mut missing) = (HashSet::default(), vec![waiter], 0);
        while let Some(key) = next.pop() {
            if key == dependency.key() {
                refuse!("Job {} would depend on itself", &*dependency.id());
            }
            if dependency.extra().blockers == 0 {
                break;
            }
            if seen.len() > FLOW_JOBS {
                refuse!("More than {FLOW_JOBS} jobs would wait on job {}", &*dependency.id());
            }
            if *walked > WALKED_LINKS {
                refuse!("These jobs are too tangled with those that wait already; add fewer at a time, or use a flow");
            }
            self.prefetch_along(key, &mut missing)?;
            let waiters = self.db.known_job(key).map_or(&[][..], |job| &job.extra().waiters);
            *walked += waiters.len();
            next.extend(waiters.iter().map(|waiter| waiter.job).filter(|&job| seen.insert(job)));
        }
        Ok(())
    }

    /// Makes a job wait for `dependency`, unless that has completed. Leaves the waiter's phase to the caller.
    pub(super) fn link(&mut self, waiter: JobKey, mut dependency: Job, is_parent: bool) -> Ruled<()> {
        let Some(mut job) = self.kept_job(waiter)? else { return Ok(()) };
        job.extra_mut().linked = true;
        if dependency.succeeded() {
            if is_parent {
                let result = self.result(&dependency)?;
                self.put_link(waiter, LinkState::Completed, &dependency, result)?;
                job.extra_mut().children_completed += 1;
            }
            return Ok(self.save(job)?);
        }
        let waiters = &mut dependency.extra_mut().waiters;
        if let Some(known) = waiters.iter_mut().rfind(|known| known.job == waiter) {
            known.is_parent |= is_parent;
        } else if waiters.len() < FLOW_JOBS {
            waiters.push(Waiter { job: waiter, is_parent });
            job.extra_mut().blockers += 1;
            self.put_link(waiter, LinkState::Pending, &dependency, None)?;
        } else {
            refuse!("More than {FLOW_JOBS} jobs would wait on job {}", &*dependency.id());
        }
        self.save(dependency)?;
        Ok(self.save(job)?)
    }

    /// Applies the policies of children that failed for good before they were linked.
    pub(super) fn heed_dead_children<'i>(&mut self, parent: JobKey, children: impl Iterator<Item = &'i str>) -> Done {
        for id in children {
            let Some(mut child) = self.find_even_removed(id)?.filter(|child| child.state() == State::Failed) else {
                continue;
            };
            let history = self.history(&child)?;
            let mut failing = self.apply_failure_policy(&mut child, history.last_error())?;
            self.save(child)?;
            failing.retain(|(key, _)| *key == parent);
            self.fail_parents(failing)?;
        }
        Ok(())
    }

    pub(super) fn put_link(
        &mut self,
        waiter: JobKey,
        state: LinkState,
        dependency: &Job,
        value: Option<Bytes>,
    ) -> Done {
        let (job, queue) = (dependency.key(), self.db.queue(dependency.queue)?.name.to_string());
        let link =
            Link { job, id: dependency.id().to_owned(), queue, value_bytes: value.as_ref().map_or(0, Bytes::len) };
        self.db.put_record(keys::link(waiter, state, job), &link);
        if let Some(value) = value {
            self.db.put_raw_record(keys::child_value(waiter, job), value);
        }
        Ok(())
    }

    /// Takes one blocker from a job, and queues the job if that was the last.
    pub(super) fn unblock(&mut self, mut waiter: Job, dependency: JobKey) -> Done {
        self.db.delete_record(keys::link(waiter.key(), LinkState::Pending, dependency));
        waiter.extra_mut().blockers = waiter.extra().blockers.saturating_sub(1);
        if waiter.phase != Phase::Blocked || waiter.queued_phase(self.now) == Phase::Blocked {
            return self.save(waiter);
        }
        self.edit_history(&mut waiter, |history, job| history.close(job))?;
        let run_at = waiter.run_at.max(self.now);
        self.requeue(waiter, run_at)
    }

    /// Tells those who wait for `job` that it has completed.
    pub(super) fn release_waiters(&mut self, job: &mut Job, result: Option<&Bytes>) -> Done {
        if job.extra().waiters.is_empty() {
            return Ok(());
        }
        let waiters = std::mem::take(&mut job.extra_mut().waiters);
        self.db.fetch(Wanted { jobs: waiters.iter().map(|waiter| waiter.job).collect(), ..Wanted::default() })?;
        for Waiter { job: key, is_parent } in waiters {
            let Some(mut waiter) = self.kept_job(key)? else { continue };
            if is_parent {
                self.put_link(key, LinkState::Completed, job, result.cloned())?;
                waiter.extra_mut().children_completed += 1;
            }
            self.unblock(waiter, job.key())?;
        }
        Ok(())
    }

    /// Tells the parents of `job` that it failed for good. Returns those that must fail too, with their error.
    ///
    /// Without a policy they wait on, as other dependents always do: the job may yet be retried.
    pub(super) fn apply_failure_policy(
        &mut self,
        job: &mut Job,
        error: Option<&str>,
    ) -> Done<Vec<(JobKey, ChildFailure)>> {
        let (policy, error) = (job.settings().on_failure, error.unwrap_or("unknown error"));
        let parents: Vec<_> =
            job.extra().waiters.iter().filter(|waiter| waiter.is_parent).map(|waiter| waiter.job).collect();
        if policy.fail_parent {
            // Every ancestor stores its own copy, and a flow may be thousands deep.
            let most = if error.starts_with("Child job ") { TEXT_BYTES / 16 } else { TEXT_BYTES / 2 };
            let error = format!("Child job {} failed: {}", &*job.id(), &error[..error.floor_char_boundary(most)]);
            let failure = |parent| (parent, ChildFailure { child: job.key(), error: error.clone() });
            return Ok(parents.into_iter().map(failure).collect());
        }
        if parents.is_empty() || !(policy.continue_parent || policy.ignore || policy.remove) {
            return Ok(Vec::new());
        }
        job.extra_mut().waiters.retain(|waiter| !waiter.is_parent);
        for key in parents {
            let Some(mut parent) = self.kept_job(key)? else { continue };
            if policy.continue_parent || policy.ignore {
                let state = if policy.continue_parent { LinkState::Failed } else { LinkState::Ignored };
                self.put_link(key, state, job, Some(to_vec(error).into()))?;
            }
            parent.extra_mut().released |= policy.continue_parent;
            self.unblock(parent, job.key())?;
        }
        Ok(Vec::new())
    }

    /// Deletes what a job that is being removed knows of those that it waited for.
    pub(super) fn delete_links(&mut self, job: &Job) -> Done {
        let mut more = job.extra().linked;
        if more {
            self.db.delete_record(keys::deferred_failure(job.key()));
        }
        while more {
            let links = self.db.records::<Link>(keys::links(job.key(), None), STEP_JOBS)?;
            more = links.len() == STEP_JOBS;
            if job.extra().blockers > 0 {
                self.db
                    .fetch(Wanted { jobs: links.iter().map(|(_, link)| link.job).collect(), ..Wanted::default() })?;
            }
            for (key, link) in links {
                if key == keys::link(job.key(), LinkState::Pending, link.job) {
                    self.stop_waiting(job.key(), link.job)?;
                }
                if link.value_bytes > 0 {
                    self.db.delete_record(keys::child_value(job.key(), link.job));
                }
                self.db.delete_record(key);
            }
        }
        Ok(())
    }

    /// Takes `waiter` off a dependency's list, and says whether it was on it.
    pub(super) fn stop_waiting(&mut self, waiter: JobKey, dependency: JobKey) -> Done<bool> {
        let is_listed = |job: &&Job| job.extra().waiters.iter().any(|known| known.job == waiter);
        let Some(mut dependency) = self.db.job(dependency)?.filter(is_listed).cloned() else { return Ok(false) };
        dependency.extra_mut().waiters.retain(|known| known.job != waiter);
        self.save(dependency).map(|()| true)
    }
}
