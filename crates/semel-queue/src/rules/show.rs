//! Gathering the parts of jobs to put in a reply.

use std::sync::Arc;

use bytes::Bytes;
use semel_wire::job::{Body, JobView};
use semel_wire::msgpack::MapWriter;

use super::{Done, Tx};
use crate::model::codec::{missing, unpack};
use crate::model::history::{History, current_steps};
use crate::model::id::Id;
use crate::model::job::{Job, Phase, Returned};
use crate::model::keys::{self, Kind};
use crate::overlay::Wanted;

/// A list of jobs stops growing once their [`shown_bytes`] pass this, which leaves a wide margin in a frame.
pub(crate) const REPLY_BYTES: usize = 32 << 20;

/// About how much of a reply a job takes.
pub(crate) fn shown_bytes(job: &Job) -> usize {
    let history = job.extra().history_bytes as usize;
    let result = if let Some(Returned::Apart(bytes)) = job.result { bytes as usize } else { 0 };
    1000 + job.body_bytes as usize + if history > 0 { history + 2000 } else { 0 } + result + job.heap_bytes()
}

/// A job with the parts that are stored apart from its row.
pub(crate) struct Shown {
    pub job: Job,
    pub history: Option<Box<History>>,
    queue: Arc<str>,
    body: Bytes,
}

impl Shown {
    pub(super) fn new(job: Job, queue: Arc<str>, body: Bytes) -> Self {
        Self { job, history: None, queue, body }
    }

    pub(crate) fn body(&self) -> Body<'_> {
        Body::unpack(&self.body).unwrap_or_default()
    }

    pub(crate) fn write(&self, map: &mut MapWriter<'_>) {
        let (job, history) = (&self.job, self.history.as_deref());
        let (steps, len) = current_steps(job);
        let view = JobView {
            id: &job.id(),
            custom: matches!(job.id, Id::Custom(_)),
            queue: &self.queue,
            body: self.body(),
            settings: job.settings(),
            priority: job.priority,
            lifo: job.lifo,
            created_at: job.created_at,
            run_at: job.run_at,
            started_at: job.started_at,
            completed_at: job.ended_at.filter(|_| job.phase == Phase::Completed),
            last_heartbeat: job.heartbeat_at,
            attempts: job.attempts,
            stall_count: job.stalls,
            children_completed: job.extra().children_completed,
            progress: if job.phase == Phase::Completed { 100.0 } else { job.extra().progress },
            progress_message: history.and_then(|history| history.progress_message.as_deref()),
            stacktrace: history.and_then(|history| history.stack.as_deref()),
            timeline: [history.map_or(&[], |history| &history.steps), &steps[..len]],
        };
        view.write(map);
    }
}

impl Wanted {
    pub(super) fn add_shown(&mut self, job: &Job) {
        self.bodies.push(job.key());
        self.records.extend([Kind::History, Kind::Result].into_iter().filter_map(|kind| kind.key_for(job)));
    }
}

impl Tx<'_> {
    pub(crate) fn show(&mut self, jobs: Vec<Job>) -> Done<Vec<Shown>> {
        let mut wanted = Wanted::default();
        jobs.iter().for_each(|job| wanted.add_shown(job));
        self.db.fetch_with_bodies(wanted)?;
        let mut shown = Vec::with_capacity(jobs.len());
        for job in jobs {
            let history = if job.extra().history_bytes > 0 { Some(Box::new(self.history(&job)?)) } else { None };
            let body = self.db.body(job.key())?;
            unpack(&body)?;
            shown.push(Shown { history, queue: self.db.queue(job.queue)?.name.clone(), body, job });
        }
        Ok(shown)
    }

    pub(crate) fn result(&mut self, job: &Job) -> Done<Option<Bytes>> {
        match &job.result {
            None => Ok(None),
            Some(Returned::Here(result)) => Ok(Some(Bytes::copy_from_slice(result))),
            Some(Returned::Apart(_)) => {
                let result = self.db.raw_record(&keys::result(job.key()))?.cloned();
                result.ok_or_else(|| missing("the result of job", job.key())).map(Some)
            }
        }
    }
}
