//! Changing who is whose child after the jobs exist.

use foldhash::HashSet;
use semel_wire::job::{Body, with_entries};
use semel_wire::limits::FLOW_JOBS;
use semel_wire::msgpack::{Encode, Value, to_vec};

use super::flow::{Link, PENDING_PARENT};
use super::{Done, Ruled, Tx};
use crate::access::forbidden;
use crate::model::codec::unpack;
use crate::model::job::{Job, Phase};
use crate::model::keys::{self, LinkState};
use crate::overlay::Wanted;
use crate::store::JobKey;

impl Tx<'_> {
    /// Makes existing jobs the children of `parent`, which then waits for those that have not completed.
    pub(super) fn adopt(&mut self, mut parent: Job, children: &[JobKey], walked: &mut usize) -> Ruled<()> {
        let (key, packed) = (parent.key(), self.db.body(parent.key())?);
        let body = unpack(&packed)?;
        let (dependencies, known): (HashSet<_>, HashSet<_>) =
            (body.dependencies().collect(), body.children().collect());
        let mut adopted = Vec::new();
        for &child in children {
            let Some(id) = self.db.job(child)?.map(|child| child.id().to_owned()) else { continue };
            if !(dependencies.contains(&*id) && known.contains(&*id)) {
                adopted.push((child, id));
            }
        }
        if adopted.is_empty() {
            return Ok(());
        }
        if !parent.phase.is_unfinished() {
            refuse!("Parent job {} is not linkable: it has ended", &*parent.id());
        }
        let ids = || adopted.iter().map(|(_, id)| id.as_str());
        let depends_on: Vec<_> = body.dependencies().chain(ids().filter(|id| !dependencies.contains(id))).collect();
        let children: Vec<_> = body.children().chain(ids().filter(|id| !known.contains(id))).collect();
        if depends_on.len().max(children.len()) > FLOW_JOBS {
            refuse!("Job {} would have more than {FLOW_JOBS} children", &*parent.id());
        }
        self.set_children(&mut parent, body, &depends_on, &children);
        (parent.extra_mut().adopted, parent.extra_mut().released) = (true, false);
        self.save(parent)?;

        for &(child, _) in &adopted {
            let child = self.job_at(child)?;
            self.check_no_cycle(key, &child, walked)?;
            self.link(key, child, true)?;
        }
        let mut parent = self.job_at(key)?;
        let phase = parent.queued_phase(self.now);
        if parent.phase.is_pending() && parent.phase != phase {
            self.edit_history(&mut parent, |history, job| history.close(job))?;
            self.requeue_in(parent, phase)?;
        }
        Ok(self.heed_dead_children(key, ids())?)
    }

    fn set_children(&mut self, parent: &mut Job, body: Body<'_>, depends_on: &[&str], children: &[&str]) {
        let marker = (!children.is_empty()).then_some(&children as &dyn Encode);
        let lists = [with_entries(body.data, &[("__childrenIds", marker)]), to_vec(depends_on), to_vec(children)];
        let [data, depends_on, children_ids] = lists.each_ref().map(|list| Value::trusted(list));
        self.replace_body(parent, Body { data, depends_on, children_ids, ..body }.pack());
    }

    /// Writes a child's parent, as its id and queue, into the child's body.
    fn set_parent(&mut self, child: JobKey, parent: Option<(&str, &str)>) -> Done {
        let Some(mut child) = self.kept_job(child)? else { return Ok(()) };
        let (packed, (id, queue)) = (self.db.body(child.key())?, parent.unzip());
        let body = unpack(&packed)?;
        let markers = [("__parentId", &id), ("__parentQueue", &queue)];
        let data = with_entries(body.data, &markers.map(|(key, value)| (key, value.as_ref().map(|value| value as _))));
        let body = Body { data: Value::trusted(&data), parent_id: Value::trusted(&to_vec(id)), ..body }.pack();
        self.replace_body(&mut child, body);
        self.save(child)
    }

    /// `UpdateParent`. A protocol 2 client sends it after the parent's push has linked the two, and by then either may
    /// be running, done or removed.
    pub(super) fn update_parent(&mut self, child_id: &str, parent_id: &str) -> Ruled<()> {
        let Some(parent) = self.find_even_removed(parent_id)? else { refuse!("Parent job not found: {parent_id}") };
        let Some(child) = self.find_even_removed(child_id)? else { refuse!("Child job not found: {child_id}") };
        if child.phase != Phase::Removed
            && let Some(owner) = unpack(&self.db.body(child.key())?)?.parent_id.as_str()
            && ![PENDING_PARENT, parent_id].contains(&owner)
        {
            refuse!("Child job {child_id} already belongs to parent {owner}");
        }
        let queue = self.db.queue(parent.queue)?.name.clone();
        if parent.phase != Phase::Removed {
            self.adopt(parent, &[child.key()], &mut 0)?;
        }
        Ok(self.set_parent(child.key(), Some((parent_id, &queue)))?)
    }

    /// `RemoveChildDependency`. Says whether the parent was waiting for the child.
    pub(super) fn detach_child(&mut self, id: &str) -> Ruled<bool> {
        let Some(child) = self.find(id)? else { refuse!("Job not found: {id}") };
        let packed = self.db.body(child.key())?;
        let Some(parent) = unpack(&packed)?.parent_id.as_str() else { refuse!("Job {id} has no parent") };
        let Some(mut parent) = self.find(parent)? else { return Ok(false) };
        if !self.stop_waiting(parent.key(), child.key())? {
            return Ok(false);
        }
        self.set_parent(child.key(), None)?;
        let packed = self.db.body(parent.key())?;
        let body = unpack(&packed)?;
        let depends_on: Vec<_> = body.dependencies().filter(|other| *other != id).collect();
        let children: Vec<_> = body.children().filter(|other| *other != id).collect();
        self.set_children(&mut parent, body, &depends_on, &children);
        self.unblock(parent, child.key())?;
        Ok(true)
    }

    /// `RemoveUnprocessedChildren`: removes the children that have yet to run, and stops waiting for any job that is gone.
    pub(super) fn remove_unprocessed_children(&mut self, id: &str) -> Ruled<()> {
        let Some(parent) = self.find(id)?.filter(|job| job.extra().linked).map(|parent| parent.key()) else {
            return Ok(());
        };
        let links = self.db.records::<Link>(keys::links(parent, Some(LinkState::Pending)), FLOW_JOBS)?;
        if links.iter().any(|(_, link)| !self.scope.covers(&link.queue)) {
            return Err(forbidden(format_args!("job {id} waits for a job in a queue that is not the token's")).into());
        }
        self.db.fetch(Wanted { jobs: links.iter().map(|(_, link)| link.job).collect(), ..Wanted::default() })?;
        self.prefetch_moves(links.iter().map(|(_, link)| link.job))?;
        for (key, link) in links {
            let is_own =
                |child: &Job| child.extra().waiters.iter().any(|waiter| waiter.job == parent && waiter.is_parent);
            let child = self.kept_job(link.job)?;
            if child.as_ref().is_some_and(|child| !child.phase.is_pending() || !is_own(child)) {
                continue;
            }
            self.stop_waiting(parent, link.job)?;
            if self.db.raw_record(&key)?.is_some() {
                let waiter = self.job_at(parent)?;
                self.unblock(waiter, link.job)?;
            }
            if let Some(child) = self.kept_job(link.job)? {
                self.remove(child)?;
            }
        }
        Ok(())
    }
}
