//! One change to each of several jobs. A job that it does not fit is reported, and the others are still changed.

use std::process::ExitCode;

use semel_client::{Connection, Error, JobHandle, JobInfo, JobState};
use serde_json::json;

use super::look::state_name;
use crate::exit;
use crate::terminal::{Format, harmless};

const HIGHEST_PRIORITY: i32 = 1_000_000;
const HIGHEST_PRIORITY_IN_GROUP: i32 = 0;

#[derive(Clone, Copy)]
pub(super) enum Change {
    Retry,
    Promote,
    Expedite,
    Detach,
    Unblock,
    Cancel,
}

impl Change {
    /// What was done, and to which jobs it can be.
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Retry => ("retried", "a failed job"),
            Self::Promote => ("promoted", "a delayed job"),
            Self::Expedite => ("expedited", "a ready job"),
            Self::Detach => ("detached", "a job that its parent waits for"),
            Self::Unblock => ("unblocked", "a blocked job"),
            Self::Cancel => ("cancelled", "a job that is not running"),
        }
    }

    /// Whether the change fitted the job.
    async fn apply(self, connection: &Connection, handle: &JobHandle, job: &JobInfo) -> Result<bool, Error> {
        let queue = connection.queue::<()>(&job.queue);
        match (self, job.state) {
            (Self::Retry, Some(JobState::Failed)) => return queue.retry_dead_letter(&job.id).await,
            (Self::Cancel, Some(JobState::Failed)) => return queue.remove_dead_letter(&job.id).await,
            (Self::Detach, _) if job.parent_id.is_some() => return handle.detach_from_parent().await,
            (Self::Promote, Some(JobState::Delayed)) => handle.promote().await?,
            (Self::Expedite, Some(JobState::Waiting | JobState::Prioritized | JobState::Paused)) => {
                let first = if job.group_id.is_some() { HIGHEST_PRIORITY_IN_GROUP } else { HIGHEST_PRIORITY };
                handle.set_priority(first, true).await?;
            }
            (Self::Unblock, Some(JobState::WaitingChildren)) => handle.cancel_children().await?,
            (Self::Cancel, state) if state != Some(JobState::Active) => handle.cancel().await?,
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// What kept the job from being changed, if anything did.
    async fn attempt(self, connection: &Connection, id: &str) -> Result<Option<String>, Error> {
        let handle = connection.job(id);
        let Some(job) = handle.info().await? else { return Ok(Some(super::missing(&handle))) };
        let ((done, fitting), state) = (self.words(), job.state.map_or("unknown", state_name));
        match self.apply(connection, &handle, &job).await {
            Ok(true) => Ok(None),
            Ok(false) => Ok(Some(format!("{id} is {state}, and only {fitting} can be {done}"))),
            Err(Error::Refused { message, .. }) => Ok(Some(format!("{id} is {state}, and was not {done}: {message}"))),
            Err(error) => Err(error),
        }
    }
}

pub(super) async fn run(connection: &Connection, change: Change, ids: &[String], format: Format) -> exit::Outcome {
    let mut code = ExitCode::SUCCESS;
    for id in ids {
        let problem = change.attempt(connection, id).await?;
        let report = json!({"id": id, "changed": problem.is_none(), "error": problem});
        match problem {
            None if matches!(change, Change::Cancel) && connection.job(id).state().await?.is_some() => {
                format.done(&report, format!("cancelled {id}, which goes once a worker has undone its steps"))?
            }
            None => format.done(&report, format!("{} {id}", change.words().0))?,
            Some(problem) => {
                eprintln!("{}", harmless(&problem));
                code = ExitCode::from(exit::FINDINGS);
                format.show(&report, "")?
            }
        };
    }
    Ok(code)
}
