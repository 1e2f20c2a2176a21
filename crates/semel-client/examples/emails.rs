//! A typed queue and its worker: one job succeeds, one succeeds when it is retried, and one is given up.
//!
//!     cargo run -p semel-client --example emails

use std::time::Duration;

use semel_client::broker::Storage;
use semel_client::{Backoff, Connection, Error, Job, JobError, JobOptions, NewJob, Outcome, Worker};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Email {
    to: String,
}

async fn send(job: Job<Email>) -> Result<String, JobError> {
    let to = &job.data.to;
    if !to.contains('@') {
        return Err(JobError::unrecoverable(format!("{to:?} is not an address")));
    }
    if to.ends_with("@busy.example") && job.attempt() == 1 {
        return Err("the mail server is busy".into());
    }
    Ok(format!("sent on attempt {}", job.attempt()))
}

pub(crate) async fn run(connection: &Connection) -> Result<Vec<Outcome<String>>, Error> {
    let emails = connection.queue::<Email>("emails");
    let worker = Worker::new(&emails, send).concurrency(8).spawn();

    let jobs = ["ada@example.com", "grace@busy.example", "nobody"].map(|to| {
        // With an id of its own, adding the job again creates no second one.
        let options = JobOptions::new().id(format!("welcome-{to}")).backoff(Backoff::fixed(Duration::from_millis(100)));
        NewJob::new("welcome", Email { to: to.into() }).options(options)
    });
    let mut outcomes = Vec::new();
    for id in emails.add_bulk(jobs).await? {
        outcomes.extend(emails.job(id).wait(Duration::from_secs(60)).await?);
    }
    worker.shutdown().await?;
    Ok(outcomes)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    // For a broker that `semel serve` runs: `Connection::new("127.0.0.1:6789")`.
    for outcome in run(&Connection::embedded(Storage::Memory)?).await? {
        println!("{outcome:?}");
    }
    Ok(())
}
