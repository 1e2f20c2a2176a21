//! Questions about one job.

use bytes::Bytes;
use semel_wire::command::{JobQuery, ReqId};
use semel_wire::frame;
use semel_wire::job::State;
use semel_wire::limits::FLOW_JOBS;
use semel_wire::msgpack::{MapWriter, Raw, Undefined};

use crate::model::id::Id;
use crate::model::job::{Job, Phase};
use crate::model::keys::{self, LinkState};
use crate::overlay::Wanted;
use crate::rules::edit::not_active;
use crate::rules::flow::Link;
use crate::rules::show::Shown;
use crate::rules::{Done, Frame, NOT_FOUND, Ruled, Tx, ok_with, refuse};

/// A job as lookups and listings give it.
pub(super) struct Detailed {
    shown: Shown,
    result: Option<Bytes>,
}

impl Detailed {
    pub(super) fn write(&self, map: &mut MapWriter<'_>, state: Option<State>) {
        self.shown.write(map);
        map.put_some("state", state).put_some("stepCount", self.job().steps.as_ref().map(|journal| journal.records));
        match &self.result {
            Some(result) => map.put("returnvalue", Raw(result)),
            None => map.put("returnvalue", Undefined),
        };
        match self.shown.history.as_ref().and_then(|history| history.last_error()) {
            Some(error) if self.job().phase != Phase::Completed => map.put("failedReason", error),
            _ => map.put("failedReason", Undefined),
        };
    }

    pub(super) fn job(&self) -> &Job {
        &self.shown.job
    }
}

impl Tx<'_> {
    pub(super) fn detail(&mut self, jobs: Vec<Job>) -> Done<Vec<Detailed>> {
        self.show(jobs)?.into_iter().map(|shown| Ok(Detailed { result: self.result(&shown.job)?, shown })).collect()
    }

    /// A delayed job whose time has come counts as ready, even if no batch has moved it yet.
    fn find_as_of_now(&mut self, id: &str) -> Done<Option<Job>> {
        let mut job = self.find(id)?;
        if let Some(job) = job.as_mut().filter(|job| job.phase == Phase::Delayed && job.run_at <= self.now) {
            job.phase = Phase::Ready;
        }
        Ok(job)
    }

    pub(super) fn read_job(&mut self, id: &ReqId, job_id: &str, query: &JobQuery) -> Ruled<Frame> {
        match (query, self.find_as_of_now(job_id)?) {
            (JobQuery::State, job) => {
                let state = job.map_or("unknown", |job| job.state().name());
                ok_with(id, |reply| _ = reply.put("id", job_id).put("state", state))
            }
            (JobQuery::Result, _) => {
                let result = self.find_even_removed(job_id)?.map_or(Ok(None), |job| self.result(&job))?;
                ok_with(id, |reply| match &result {
                    Some(result) => _ = reply.put("id", job_id).put("result", Raw(result)),
                    None => _ = reply.put("id", job_id).put("result", Undefined),
                })
            }
            (JobQuery::Logs(part), job) => self.read_logs(id, job.as_ref(), part),
            (JobQuery::ChildrenValues, job) => self.read_children(id, job, LinkState::Completed),
            (JobQuery::FailedChildren, job) => self.read_children(id, job, LinkState::Failed),
            (JobQuery::IgnoredChildren, job) => self.read_children(id, job, LinkState::Ignored),
            (_, None) => refuse!("{NOT_FOUND}"),
            (JobQuery::Job, Some(job)) => self.reply_with_job(id, job),
            (JobQuery::ByCustomId(queue), Some(job)) => {
                let actual = &self.db.queue(job.queue)?.name;
                if !matches!(job.id, Id::Custom(_)) || queue.as_ref().is_some_and(|queue| **queue != **actual) {
                    refuse!("{NOT_FOUND}");
                }
                self.reply_with_job(id, job)
            }
            (JobQuery::Progress, Some(job)) if job.phase != Phase::Active => not_active(&job),
            (JobQuery::Progress, Some(job)) => {
                let message = self.history(&job)?.progress_message;
                ok_with(id, |reply| _ = reply.put("progress", job.extra().progress).put("message", message))
            }
            (JobQuery::Why, Some(job)) => self.explain(id, &job),
        }
    }

    fn reply_with_job(&mut self, id: &ReqId, job: Job) -> Ruled<Frame> {
        let jobs = self.detail(vec![job])?;
        ok_with(id, |reply| jobs.iter().for_each(|job| job.write(&mut reply.map("job"), Some(job.job().state()))))
    }

    fn read_children(&mut self, id: &ReqId, parent: Option<Job>, state: LinkState) -> Ruled<Frame> {
        let parent = parent.map_or(0, |parent| parent.key());
        let mut links = self.db.records::<Link>(keys::links(parent, Some(state)), FLOW_JOBS)?;
        links.retain(|(_, link)| link.value_bytes > 0);
        if links.iter().map(|(_, link)| link.value_bytes).sum::<usize>() > frame::MAX_BYTES {
            refuse!("The children's values would not fit in one reply; read them one by one with GetResult");
        }
        let records: Vec<_> = links.iter().map(|(_, link)| keys::child_value(parent, link.job)).collect();
        self.db.fetch(Wanted { records: records.clone(), ..Wanted::default() })?;
        let values = records.iter().map(|key| Ok(self.db.raw_record(key)?.cloned())).collect::<Done<Vec<_>>>()?;
        let write = |holder: &mut MapWriter<'_>| {
            let mut map = holder.map("values");
            for ((_, link), value) in links.iter().zip(&values) {
                map.put_some(&format!("{}:{}", link.queue, link.id), value.as_deref().map(Raw));
            }
        };
        ok_with(id, |reply| if state == LinkState::Completed { write(&mut reply.map("data")) } else { write(reply) })
    }
}
