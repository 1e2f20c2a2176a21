//! `semel queue`: see and steer whole queues.

mod limits;
mod look;

use std::error::Error;
use std::time::Duration;

use semel_client::{Connection, JobState, Queue};
use serde_json::json;

use crate::connect::{self, BrokerArgs};
use crate::terminal::{Consent, Format, counted, when};
use crate::{duration, exit};

/// How many jobs one `Clean` command deletes.
const CLEAN_JOBS: u32 = 10_000;

/// List, pause, limit, empty and follow queues
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  semel queue list
  semel queue pause emails
  semel queue limits emails --rate 100/1m
  semel queue follow emails --json")]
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
    /// Show every queue with its jobs by state and its workers
    #[command(after_help = "Example:\n  semel queue list --json | jq '.[] | select(.counts.failed > 0) | .name'")]
    List,
    /// Show the registered workers
    #[command(after_help = "Example:\n  semel queue workers emails")]
    Workers {
        /// Only those of this queue
        queue: Option<String>,
    },
    /// Stop handing out jobs. Running ones finish, and new ones are still accepted
    #[command(after_help = "Examples:\n  semel queue pause emails\n  semel queue pause emails --group acme")]
    Pause(Target),
    /// Hand out jobs again
    #[command(after_help = "Example:\n  semel queue resume emails")]
    Resume(Target),
    Limits(limits::Args),
    /// Print a queue's events as they happen
    #[command(after_help = "Example:\n  semel queue follow emails --json | jq 'select(.eventType == \"failed\")'")]
    Follow {
        /// The queue
        queue: String,
    },
    /// Delete the ready and delayed jobs
    #[command(after_help = "Example:\n  semel queue drain emails --yes")]
    Drain(Doomed),
    /// Delete finished jobs by age
    #[command(after_help = "Example:\n  semel queue clean emails --older-than 7d")]
    Clean {
        #[command(flatten)]
        doomed: Doomed,
        /// How old a job must be, such as 12h or 7d; 0s for all
        #[arg(long, value_parser = duration::parse, value_name = "DURATION")]
        older_than: Duration,
        /// Delete dead letters, in place of completed jobs
        #[arg(long)]
        failed: bool,
    },
    /// Delete a queue with all its jobs and settings
    #[command(after_help = "Example:\n  semel queue delete load-test")]
    Delete(Doomed),
}

#[derive(clap::Args)]
struct Target {
    /// The queue
    queue: String,
    /// Only this group of the queue
    #[arg(long)]
    group: Option<String>,
}

#[derive(clap::Args)]
struct Doomed {
    /// The queue
    queue: String,
    #[command(flatten)]
    consent: Consent,
}

pub(crate) fn run(Args { command, format, broker }: Args) -> exit::Outcome {
    let connection = broker.connection()?;
    connect::block_on(async {
        match command {
            Command::List => look::list(&connection, format).await,
            Command::Workers { queue } => look::workers(&connection, queue, format).await,
            Command::Follow { queue } => look::follow(&expected(&connection, &queue).await?, format).await,
            Command::Pause(target) => set_paused(&connection, target, true, format).await,
            Command::Resume(target) => set_paused(&connection, target, false, format).await,
            Command::Limits(args) => limits::run(&connection, args, format).await,
            Command::Drain(doomed) => drain(&connection, doomed, format).await,
            Command::Clean { doomed, older_than, failed } => {
                clean(&connection, doomed, older_than, failed, format).await
            }
            Command::Delete(doomed) => delete(&connection, doomed, format).await,
        }
    })
}

/// Why `name` is probably a slip. Brokers take any name for an empty queue, and would report success.
async fn unknown(connection: &Connection, name: &str) -> Result<Option<String>, semel_client::Error> {
    let names = connection.queue_names().await?;
    if names.iter().any(|known| known == name) {
        return Ok(None);
    }
    let nearest = names.iter().map(|known| (strsim::damerau_levenshtein(known, name), known)).min();
    Ok(Some(match nearest {
        Some((..=2, known)) => format!("the broker has no queue {name:?}; did you mean {known:?}?"),
        _ => format!("the broker has no queue {name:?}; `semel queue list` shows them all"),
    }))
}

/// A queue that has to be there.
pub(crate) async fn existing(connection: &Connection, name: &str) -> Result<Queue, Box<dyn Error + Send + Sync>> {
    unknown(connection, name).await?.map_or_else(|| Ok(connection.queue(name)), |problem| Err(problem.into()))
}

/// A queue that may be set up before its first job.
async fn expected(connection: &Connection, name: &str) -> Result<Queue, semel_client::Error> {
    if let Some(problem) = unknown(connection, name).await? {
        eprintln!("warning: {problem}");
    }
    Ok(connection.queue(name))
}

impl Target {
    fn describe(&self) -> String {
        self.group.as_ref().map_or(self.queue.clone(), |group| format!("group {group} of {}", self.queue))
    }
}

async fn set_paused(connection: &Connection, target: Target, paused: bool, format: Format) -> exit::Outcome {
    let queue = expected(connection, &target.queue).await?;
    match (&target.group, paused) {
        (None, true) => queue.pause().await?,
        (None, false) => queue.resume().await?,
        (Some(group), true) => queue.group(group).pause().await.map(drop)?,
        (Some(group), false) => queue.group(group).resume().await.map(drop)?,
    }
    let sentence = format!("{} {}", if paused { "paused" } else { "resumed" }, target.describe());
    format.done(&json!({"queue": target.queue, "group": target.group, "paused": paused}), sentence)
}

fn deleted(queue: &Queue, jobs: u64, format: Format) -> exit::Outcome {
    format.done(
        &json!({"queue": queue.name(), "deleted": jobs}),
        format!("deleted {} from {}", counted(jobs, "job"), queue.name()),
    )
}

async fn drain(connection: &Connection, Doomed { queue: name, consent }: Doomed, format: Format) -> exit::Outcome {
    let queue = existing(connection, &name).await?;
    let counts = queue.counts().await?;
    consent.require(format!(
        "delete {} ready and {} from {name}",
        counts.ready(),
        counted(counts.delayed, "delayed job")
    ))?;
    deleted(&queue, queue.drain().await?, format)
}

async fn clean(connection: &Connection, doomed: Doomed, age: Duration, failed: bool, format: Format) -> exit::Outcome {
    let queue = existing(connection, &doomed.queue).await?;
    let counts = queue.counts().await?;
    let (state, kept) =
        if failed { (JobState::Failed, counts.failed) } else { (JobState::Completed, counts.completed) };
    let (name, old) = (queue.name(), when::exact(age));
    doomed.consent.require(format!("delete the {state} jobs of {name} that are older than {old}, of {kept} in all"))?;
    let mut total = 0;
    // Bounded by what was there when we asked, so that a busy queue cannot keep this going.
    while total < kept {
        match queue.clean(state, age, CLEAN_JOBS).await?.len() {
            0 => break,
            jobs => total += jobs as u64,
        }
    }
    deleted(&queue, total, format)
}

async fn delete(connection: &Connection, Doomed { queue: name, consent }: Doomed, format: Format) -> exit::Outcome {
    let queue = existing(connection, &name).await?;
    let counts = queue.counts().await?;
    let unfinished = counts.ready() + counts.delayed + counts.waiting_children + counts.active;
    let jobs = unfinished + counts.completed + counts.failed;
    consent
        .require(format!("delete the queue {name} with {}, {unfinished} of them unfinished", counted(jobs, "job")))?;
    queue.obliterate().await?;
    format.done(&json!({"queue": name, "deleted": jobs}), format!("deleted the queue {name}"))
}
