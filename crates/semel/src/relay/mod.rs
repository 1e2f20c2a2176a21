//! `semel relay`: moves the jobs that an application has committed to its outbox on to a broker.

mod status;

use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use semel_client::outbox::{self, Relay, RelayEvent, SCHEMA};
use semel_once::Database;

use self::status::Status;
use crate::connect::{self, BrokerArgs};
use crate::once::schema::SchemaArgs;
use crate::once::with_hint;
use crate::signal::Interruptions;
use crate::terminal::{counted, say};
use crate::{duration, exit, monitor};

/// Move jobs from your database's outbox to the broker
///
/// An application adds a job with one INSERT into the table semel_outbox, in the same transaction as its own writes.
/// Each committed row becomes one job. Any number of relays may run, and any may be killed.
#[derive(clap::Args)]
#[command(
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true,
    after_help = "\
Examples:
  semel relay --db postgres://db/shop --migrate
  psql shop -c \"INSERT INTO semel_outbox (queue, data) VALUES ('emails', json_build_object('user', 7))\""
)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// The application's database
    #[arg(long, required = true, env = "SEMEL_OUTBOX_DB", hide_env_values = true, value_name = "FILE|postgres://...")]
    db: Option<String>,
    /// Create the outbox unless it is there
    #[arg(long)]
    migrate: bool,
    /// Stop when no row is due; exit with 1 if refused rows are left
    #[arg(long)]
    until_empty: bool,
    /// How long to wait after finding the outbox empty
    #[arg(long, value_name = "DURATION", default_value = "100ms", value_parser = duration::parse)]
    interval: Duration,
    /// Serve /healthz, /readyz and /metrics here
    #[arg(long, env = "SEMEL_RELAY_HTTP", value_name = "HOST:PORT", value_parser = crate::serve::address)]
    http: Option<SocketAddr>,
    #[command(flatten)]
    broker: BrokerArgs,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print the SQL that creates the outbox, for your own migration tool
    #[command(after_help = "Example:\n  semel relay schema postgres > migrations/0043_semel_outbox.sql")]
    Schema(SchemaArgs),
}

pub(crate) fn run(args: Args) -> exit::Outcome {
    match &args.command {
        Some(Command::Schema(schema)) => schema.print(SCHEMA),
        None => connect::block_on(relay(args)),
    }
}

async fn relay(args: Args) -> exit::Outcome {
    let (broker, address) = (args.broker.connection()?, args.db.unwrap_or_default());
    let mut database = Database::open(&address).await.map_err(with_hint)?;
    let place = Database::describe(&address);
    database.check_not_moved(SCHEMA.version_table).await?;
    let located = |error| format!("{place}: {error}");
    if args.migrate {
        outbox::migrate(&mut database).await.map_err(located)?;
    } else if !SCHEMA.is_current(&mut database).await.map_err(located)? {
        return Err(format!("{place} has no outbox; check --db, or add --migrate to create one").into());
    }
    broker.ping().await?;
    let route = format!("relaying from {place} to {}", broker.address());
    let mut status = None;
    if let Some(http) = args.http {
        let own = Status::new(Database::open(&address).await.map_err(with_hint)?, broker.clone(), args.interval);
        monitor::serve(http, status.insert(Arc::new(own)).clone())?;
    }
    let mut relay = Relay::new(database, broker).interval(args.interval);
    if let Some(status) = status.clone() {
        relay = relay.on_round(move |stats| {
            let mut record = status.record();
            (record.relayed, record.last_round, record.is_waiting) = (stats.relayed, Some(SystemTime::now()), false);
        });
    }
    let relay = relay.on_event(move |event| match event {
        RelayEvent::Refused { row, reason, .. } => say(&format!("row {row} was refused: {reason}")),
        RelayEvent::Waiting(error) => {
            if let Some(mut record) = status.as_deref().map(Status::record) {
                (record.failures, record.is_waiting) = (record.failures + 1, true);
            }
            say(&format!("warning: {error}; trying again"));
        }
        _ => {}
    });
    let stats = if args.until_empty {
        relay.drain().await?
    } else {
        let (mut first, mut both) = (Interruptions::listen()?, Interruptions::listen()?);
        let second = async {
            both.next().await;
            both.next().await
        };
        say(&route);
        tokio::select! {
            stats = relay.run_until(first.next()) => stats?,
            _ = second => return Err("stopped in the middle of a batch; the next relay will finish it".into()),
        }
    };
    say(&format!("{} relayed", counted(stats.relayed, "row")));
    if stats.refused == 0 {
        return Ok(ExitCode::SUCCESS);
    }
    say(&format!("{} refused: SELECT id, failure FROM semel_outbox", counted(stats.refused, "row")));
    Ok(ExitCode::from(exit::FINDINGS))
}
