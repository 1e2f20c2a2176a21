//! Flows and dependencies, tied once every job is in.
//!
//! A job that is named but no longer kept gets the row of one that was removed a moment ago. The usual rules can then
//! link to it, and a broker sweeps it away.

use bytes::Bytes;
use foldhash::HashSet;
use semel_wire::command::{NewJob, Refusal};
use semel_wire::job::FailureReason;
use semel_wire::msgpack::to_vec;
use semel_wire::options::check_queue;

use super::Remarks;
use super::fields::{self, Fields, items};
use super::notes::Remark;
use crate::model::codec::unpack;
use crate::model::job::{Job, Phase, Settlement};
use crate::model::keys::{self, LinkState};
use crate::model::queue::QueueId;
use crate::rules::{Done, Ruled, Tx};

impl Tx<'_> {
    pub(super) fn imported_queue(&mut self, row: &Fields<'_>) -> Ruled<QueueId> {
        let name = row.id("queue");
        check_queue(&name).map_err(|problem| Refusal::new(problem.to_string()))?;
        self.open_queue(&name)
    }

    /// It has yet to be saved.
    fn removed_row(&mut self, id: &str, queue: QueueId) -> Ruled<Job> {
        let job = self.imported_row(id, queue, &NewJob::new("".into(), Bytes::new()))?;
        Ok(Job { phase: Phase::Removed, ended_at: Some(self.now), ..job })
    }

    pub(super) fn import_completion(&mut self, row: &Fields<'_>) -> Ruled<()> {
        let queue = self.imported_queue(row)?;
        let mut job = self.removed_row(&row.id("id"), queue)?;
        job.settled = Some((None, Settlement::Completed));
        self.import_result(&mut job, row)?;
        Ok(self.save(job)?)
    }

    /// A failure that its parent has yet to answer to is left to [`import_links`](Self::import_links).
    pub(super) fn import_child_failure(&mut self, row: &Fields<'_>) -> Ruled<()> {
        let Some(mut parent) = self.find(&row.id("parentId"))? else { return Ok(()) };
        let (id, mode, error) = (row.id("id"), row.id("mode"), row.text("error").unwrap_or_default());
        let child = match self.find_even_removed(&id)? {
            Some(child) if child.succeeded() => return Ok(()),
            Some(child) => child,
            None => {
                let queue = self.imported_queue(row)?;
                let (mut child, now) = (self.removed_row(&id, queue)?, self.now);
                let policy = &mut child.settings_mut().on_failure;
                (policy.fail_parent, policy.remove) = (mode == "fail", mode == "remove");
                let error = Some(error.clone());
                self.edit_history(&mut child, |history, job| history.fail(job, now, FailureReason::Unknown, error))?;
                self.save(child.clone())?;
                child
            }
        };
        let state = match mode.as_str() {
            "continue" => LinkState::Failed,
            "ignore" => LinkState::Ignored,
            _ => return Ok(()),
        };
        self.put_link(parent.key(), state, &child, Some(to_vec(&error).into()))?;
        parent.extra_mut().linked = true;
        parent.extra_mut().released |= state == LinkState::Failed;
        Ok(self.save(parent)?)
    }

    /// Only a job that bunqueue held back is held back here. One that it had let go still hears from its children.
    pub(super) fn import_links(&mut self, row: &Fields<'_>, remarks: &mut Remarks) -> Ruled<()> {
        let Some(job) = self.find(&row.id("id"))? else { return Ok(()) };
        let (key, is_blocked) = (job.key(), job.phase == Phase::Blocked);
        let awaiting: Vec<_> = items(row.get("awaiting").filter(|_| is_blocked)).filter_map(fields::id).collect();
        let packed = self.db.body(key)?;
        let body = unpack(&packed)?;
        let (awaited, children): (HashSet<_>, HashSet<_>) =
            (awaiting.iter().map(String::as_str).collect(), body.children().collect());
        let is_let_go = job.extra().released || !is_blocked;

        let (mut seen, mut linked) = (HashSet::default(), Vec::new());
        for id in awaiting.iter().map(String::as_str).chain(body.children()).filter(|id| seen.insert(*id)) {
            let other = match self.find_even_removed(id)? {
                Some(other) if self.has_heard_of_failure(&job, &other)? => continue,
                Some(other) => other,
                None if awaited.contains(id) => self.removed_row(id, job.queue)?,
                None => continue,
            };
            let may_yet_report = is_let_go && job.phase != Phase::Completed && other.phase.is_unfinished();
            if other.succeeded() || awaited.contains(id) || may_yet_report {
                let policy = other.settings().on_failure;
                if other.phase == Phase::Removed
                    && !(other.succeeded() || policy.fail_parent || policy.remove || is_let_go)
                {
                    remarks.push((Remark::Orphaned, format!("{} waits for {id}", row.label())));
                }
                linked.extend((!other.succeeded() && children.contains(id)).then_some(id));
                self.link(key, other, children.contains(id))?;
            }
        }

        let mut job = self.job_at(key)?;
        if is_let_go && job.extra().blockers > 0 {
            job.extra_mut().released = true;
        }
        // One that awaits nothing was parked by its worker, and waits for its first child.
        if is_blocked && !awaiting.is_empty() && job.queued_phase(self.now) != Phase::Blocked {
            self.edit_history(&mut job, |history, job| history.close(job))?;
            let run_at = job.run_at;
            self.requeue(job, run_at)?;
        } else {
            self.save(job)?;
        }
        Ok(self.heed_dead_children(key, linked.into_iter())?)
    }

    fn has_heard_of_failure(&mut self, parent: &Job, child: &Job) -> Done<bool> {
        for state in [LinkState::Failed, LinkState::Ignored] {
            if parent.extra().linked && self.db.raw_record(&keys::link(parent.key(), state, child.key()))?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
