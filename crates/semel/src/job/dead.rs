//! `semel job dead`: a queue's dead letters.

use std::time::{Duration, SystemTime};

use semel_client::{Connection, DeadLetter, DeadLetterFilter};
use serde_json::json;

use crate::job_flags::with;
use crate::queue::existing;
use crate::terminal::{Consent, Format, Table, counted, when};
use crate::{duration, exit};

const REASONS: [&str; 9] = [
    "max_attempts_exceeded",
    "no_retry_left",
    "unrecoverable",
    "explicit_fail",
    "timeout",
    "stalled",
    "worker_lost",
    "ttl_expired",
    "unknown",
];

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// List dead letters with their errors
    #[command(after_help = "Example:\n  semel job dead list emails --newer-than 2h")]
    List {
        #[command(flatten)]
        selection: Selection,
        /// How many to show, up to 1000
        #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..=1000), value_name = "N")]
        limit: u32,
    },
    /// Queue dead letters again, with all their attempts ahead of them
    #[command(
        after_help = "Examples:\n  semel job dead retry emails --limit 1\n  semel job dead retry emails --reason timeout"
    )]
    Retry {
        #[command(flatten)]
        selection: Selection,
        /// This many at most [default: all]
        #[arg(long, value_parser = clap::value_parser!(u32).range(1..), value_name = "N")]
        limit: Option<u32>,
    },
    /// Delete all dead letters of a queue. `semel queue clean --failed` deletes them by age
    #[command(after_help = "Example:\n  semel job dead purge emails --yes")]
    Purge {
        /// The queue
        queue: String,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
pub(super) struct Selection {
    /// The queue
    queue: String,
    /// Only those given up for this reason. The first covers the next two
    #[arg(long, value_parser = REASONS)]
    reason: Option<String>,
    /// Only those given up within this time
    #[arg(long, value_parser = duration::parse, value_name = "DURATION")]
    newer_than: Option<Duration>,
    /// Only those given up at least this long ago
    #[arg(long, value_parser = duration::parse, value_name = "DURATION")]
    older_than: Option<Duration>,
}

impl Selection {
    fn filter(&self, limit: Option<u32>) -> DeadLetterFilter {
        let ago = |age| SystemTime::now().checked_sub(age).unwrap_or(SystemTime::UNIX_EPOCH);
        let filter = with(DeadLetterFilter::new(), self.reason.as_ref(), DeadLetterFilter::reason);
        let filter = with(filter, self.newer_than.map(ago), DeadLetterFilter::after);
        let filter = with(filter, self.older_than.map(ago), DeadLetterFilter::before);
        with(filter, limit, DeadLetterFilter::limit)
    }
}

pub(super) async fn run(connection: &Connection, command: Command, format: Format) -> exit::Outcome {
    match command {
        Command::List { selection, limit } => {
            let letters =
                existing(connection, &selection.queue).await?.dead_letters(selection.filter(Some(limit))).await?;
            let row =
                |table: &mut Table, DeadLetter { job, entered_at, reason, unrecoverable, error, .. }: &DeadLetter| {
                    let reason = if *unrecoverable { "unrecoverable" } else { reason };
                    let error = Table::excerpt(error.as_deref().unwrap_or_default());
                    table.row(&[&job.id, &Table::excerpt(&job.name), &when::relative(*entered_at), &reason, &error]);
                };
            let shown =
                format.list(&letters, &["ID", "NAME", "FAILED", "REASON", "ERROR"], row, "no such dead letters");
            if letters.len() == limit as usize {
                eprintln!("there may be more; raise --limit or narrow the choice");
            }
            shown
        }
        Command::Retry { selection, limit } => {
            let count =
                existing(connection, &selection.queue).await?.retry_dead_letters(selection.filter(limit)).await?;
            let sentence = format!("queued {} again", counted(count, "dead letter"));
            format.done(&json!({"queue": selection.queue, "retried": count}), sentence)
        }
        Command::Purge { queue: name, consent } => {
            let queue = existing(connection, &name).await?;
            consent.require(format!("delete {} from {name}", counted(queue.counts().await?.failed, "dead letter")))?;
            let count = queue.purge_dead_letters().await?;
            format.done(&json!({"queue": name, "deleted": count}), format!("deleted {}", counted(count, "dead letter")))
        }
    }
}
