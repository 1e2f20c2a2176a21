//! Handlers whose effects happen once, however often their job is delivered.

use std::time::Duration;

use semel_once::{Error, Fingerprint, InvalidOperation, Operation, StoreError, Transactional};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Job, JobError};

/// Long enough for a dead letter to be retried by hand.
const RETENTION: Duration = Duration::from_secs(30 * 24 * 60 * 60);
const RIVAL_PAUSE: Duration = Duration::from_secs(1);

impl<T> Job<T> {
    /// Runs `work` in a transaction of `database`, unless an earlier delivery of this job has committed one.
    ///
    /// The writes and the result commit together, and the worker acknowledges afterwards. If it dies in between, the
    /// next delivery completes the job with the stored result. An error rolls back, and the job fails as usual.
    /// `work` must do nothing that a rollback cannot undo, and the database needs [`semel_once::migrate`].
    ///
    /// Call it once a handler: a second call would replay the first. For more steps see [`Self::operation`].
    ///
    /// ```no_run
    /// # use semel_client::{Job, Queue, Worker};
    /// # fn worker(deposits: Queue<i64>, pool: sqlx::SqlitePool) -> Worker {
    /// Worker::new(&deposits, move |job: Job<i64>| {
    ///     let pool = pool.clone();
    ///     async move {
    ///         job.run_once(&pool, async |tx| {
    ///             sqlx::query("UPDATE accounts SET cents = cents + $1").bind(job.data).execute(tx).await?;
    ///             Ok(())
    ///         })
    ///         .await
    ///     }
    /// })
    /// # }
    /// ```
    pub async fn run_once<D: Transactional, R: Serialize + DeserializeOwned>(
        &self,
        database: D,
        work: impl AsyncFnOnce(&mut D::Transaction<'_>) -> Result<R, JobError>,
    ) -> Result<R, JobError> {
        let outcome = semel_once::execute(database, &self.operation("run")?, work).await;
        Ok(outcome.map_err(JobError::from_operation)?.into_value())
    }

    /// The operation that stands for one step of this job, for `execute_leased`, rusqlite or a handler of many steps.
    ///
    /// Its scope is `jobs.QUEUE.STEP`, and its key is `ID@CREATED`: the same in every delivery, and another for a later
    /// job that reuses a custom id. It is remembered for 30 days.
    pub fn operation(&self, step: &str) -> Result<Operation, InvalidOperation> {
        let info = self.info();
        let key = format!("{}@{}", info.id, info.created_at.unix_millis());
        // Not the job's data: that can be edited between deliveries, and the job would still have run.
        Operation::new(format!("jobs.{}.{step}", info.queue), key, Fingerprint::of_bytes(""))?.with_retention(RETENTION)
    }
}

impl JobError {
    /// What the failure of an operation means for the job that ran it.
    ///
    /// The callback's own error stays as it is. While another delivery is in progress, the job is handed back without
    /// spending an attempt. What no retry can mend makes a dead letter, and anything else is retried.
    #[track_caller]
    pub fn from_operation(error: Error<impl Into<Self>>) -> Self {
        let error = match error.map_callback(Into::into) {
            Error::Callback(own) => return own,
            error => error.map_callback(|own: Self| own.to_string()),
        };
        match error {
            Error::InProgress(_) | Error::Store(StoreError::Contended(_)) => Self::hand_back(RIVAL_PAUSE, error),
            Error::Mismatch(_) | Error::Failed { .. } | Error::Invalid(_) | Error::Codec(_) => {
                Self::unrecoverable(error)
            }
            _ => Self::retry(error),
        }
    }
}
