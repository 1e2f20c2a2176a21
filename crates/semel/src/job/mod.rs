//! `semel job`: see and steer single jobs, and dead letters in bulk.

mod change;
mod dead;
mod look;
mod steps;
mod why;

use std::error::Error;
use std::time::Duration;

use semel_client::{JobHandle, JobInfo};

use self::change::Change;
use crate::connect::{self, BrokerArgs};
use crate::terminal::{Consent, Format};
use crate::{duration, exit};

/// List, show, retry and cancel jobs, and find out why one is not running
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  semel job list emails --state delayed
  semel job why order-7
  semel job dead retry emails")]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    broker: BrokerArgs,
}

#[derive(clap::Subcommand)]
enum Command {
    List(look::ListArgs),
    /// Show a job with its data, result, error, steps and history
    #[command(after_help = "Example:\n  semel job show order-7 --json | jq .data")]
    Show(One),
    /// Name the one thing that holds a job, and the command that would release it
    #[command(after_help = "Example:\n  semel job why order-7")]
    Why(One),
    /// Print what a job's handler has logged
    #[command(after_help = "Example:\n  semel job logs order-7")]
    Logs(One),
    /// Wait until a job ends, and print its result. Exits with 1 if it fails, is gone or takes too long
    #[command(after_help = "Example:\n  semel job wait \"$(semel push reports '{}')\" --timeout 5m")]
    Wait {
        #[command(flatten)]
        job: One,
        /// Give up after this long
        #[arg(long, value_parser = duration::parse, value_name = "DURATION")]
        timeout: Option<Duration>,
    },
    Signal(steps::SignalArgs),
    Settle(steps::SettleArgs),
    /// Queue failed jobs again, with all their attempts ahead of them
    #[command(after_help = "Example:\n  semel job retry order-7 order-9")]
    Retry(Many),
    /// Make delayed jobs ready now
    #[command(after_help = "Example:\n  semel job promote reminder-7")]
    Promote(Many),
    /// Move ready jobs to the front of their queue or group
    #[command(after_help = "Example:\n  semel job expedite order-7")]
    Expedite(Many),
    /// Stop the parents of these jobs from waiting for them
    #[command(after_help = "Example:\n  semel job detach page-3")]
    Detach(Many),
    /// Stop blocked jobs from waiting for jobs that are gone. Their children that have not started are deleted
    #[command(after_help = "Example:\n  semel job unblock book-7 --yes")]
    Unblock {
        #[command(flatten)]
        jobs: Many,
        #[command(flatten)]
        consent: Consent,
    },
    /// Delete jobs that are not running. Their steps are undone first
    #[command(after_help = "Example:\n  semel job cancel reminder-7 --yes")]
    Cancel {
        #[command(flatten)]
        jobs: Many,
        #[command(flatten)]
        consent: Consent,
    },
    /// List, retry or delete the jobs that failed for good
    #[command(subcommand, after_help = "Example:\n  semel job dead list emails")]
    Dead(dead::Command),
}

#[derive(clap::Args)]
struct One {
    /// The job's id
    id: String,
}

#[derive(clap::Args)]
struct Many {
    /// The jobs' ids
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,
}

pub(crate) fn run(Args { command, format, broker }: Args) -> exit::Outcome {
    let connection = broker.connection()?;
    connect::block_on(async {
        let change = async |change, jobs: Many| change::run(&connection, change, &jobs.ids, format).await;
        match command {
            Command::List(args) => look::list(&connection, args, format).await,
            Command::Show(One { id }) => look::show(&connection.job(id), format).await,
            Command::Why(One { id }) => why::run(&connection.job(id), &broker, format).await,
            Command::Logs(One { id }) => look::logs(&connection.job(id), format).await,
            Command::Wait { job, timeout } => look::wait(&connection.job(job.id), timeout, format).await,
            Command::Signal(args) => steps::signal(&connection.job(&args.id), args, format).await,
            Command::Settle(args) => steps::settle(&connection.job(&args.id), args, format).await,
            Command::Retry(jobs) => change(Change::Retry, jobs).await,
            Command::Promote(jobs) => change(Change::Promote, jobs).await,
            Command::Expedite(jobs) => change(Change::Expedite, jobs).await,
            Command::Detach(jobs) => change(Change::Detach, jobs).await,
            Command::Unblock { jobs, consent } => {
                consent.require(format!("delete the children of {} that have not started", jobs.ids.join(", ")))?;
                change(Change::Unblock, jobs).await
            }
            Command::Cancel { jobs, consent } => {
                consent.require(match &jobs.ids[..] {
                    [id] => format!("delete the job {id}"),
                    ids => format!("delete {} jobs", ids.len()),
                })?;
                change(Change::Cancel, jobs).await
            }
            Command::Dead(command) => dead::run(&connection, command, format).await,
        }
    })
}

fn missing(job: &JobHandle) -> String {
    format!("there is no job {:?}; it may have been cancelled, cleaned away or removed when it ended", job.id())
}

async fn find(job: &JobHandle) -> Result<JobInfo, Box<dyn Error + Send + Sync>> {
    Ok(job.info().await?.ok_or_else(|| missing(job))?)
}
