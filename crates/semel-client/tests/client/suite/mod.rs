//! What a user does with the client, run unchanged against every broker.

mod admin;
mod events;
mod flows;
mod jobs;
mod workers;

use std::time::Duration;

use semel_client::{Job, JobError, JobOptions, NewJob, Queue, Worker, WorkerStats};
use serde_json::{Value, json};

const HOUR: Duration = Duration::from_secs(3600);

async fn add(queue: &Queue, data: Value, options: JobOptions) -> String {
    queue.add_job(NewJob::new("job", data).options(options)).await.unwrap()
}

async fn add_plain(queue: &Queue) -> String {
    add(queue, json!({}), JobOptions::new()).await
}

/// Completes a job with its own data, unless the data asks for a failure.
async fn echo(job: Job) -> Result<Value, JobError> {
    match job.data["fail"].as_str() {
        Some(message) => Err(JobError::unrecoverable(message)),
        None => Ok(job.data),
    }
}

async fn work_off(queue: &Queue) -> WorkerStats {
    Worker::new(queue, echo).until_empty().run().await.unwrap()
}
