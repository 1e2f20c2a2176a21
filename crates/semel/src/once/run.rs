//! `semel once run`.

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use semel_once::codec::{Bytes, MAX_RESULT_BYTES};
use semel_once::command::{Command, Signal};
use semel_once::{Error, Fingerprint, Id, Operation, Retention};

use super::Database;
use super::{Location, Name};
use crate::signal::Interruptions;
use crate::terminal::{print_result, say, shell_word};
use crate::{duration, exit};

// From sysexits.h: EX_DATAERR, EX_SOFTWARE and EX_TEMPFAIL.
const HOPELESS: u8 = 65;
const OUTCOME_UNKNOWN: u8 = 70;
const LATER: u8 = 75;

/// How our last line begins when the outcome is unknown. `semel work` makes that line the job's error.
pub(crate) const UNKNOWN: &str = "The outcome is unknown";
/// How a line of advice begins. `semel work` does not take it for the command's last words.
pub(crate) const HINT: &str = "hint: semel once run ";

/// Run a command unless it has run, and print its output either way
///
/// A command that exits with 0 is done, and a repeat replays its stdout. If a signal ends it, or semel dies, nobody
/// knows what happened, and it does not run again until `semel once resolve` says.
///
/// With --strict, the same goes for every exit code but those by which the command says that it did nothing: 75 (try
/// again), 66 (nothing to act on) and 65 (refused for good). Without it, a repeat runs again after any code but 0.
///
/// The command gets SEMEL_PROVIDER_KEY, an idempotency key that is the same for every attempt, and SEMEL_SCOPE,
/// SEMEL_KEY and SEMEL_ATTEMPT.
#[derive(clap::Args)]
#[command(after_help = "\
Exit code: the command's own, or 75 (in progress), 65 (same key, other input; refused for good), 70 (outcome unknown),
2 (not started).

Examples:
  semel once run --strict --db postgres://db/shop --scope payroll --key \"$(date +%Y-%m)\" -- ./pay-salaries.sh
  semel once run --strict --db postgres://db/shop --scope refunds --key order-42 --input 19.99 -- ./refund.sh 42 19.99")]
pub(super) struct Args {
    #[command(flatten)]
    name: Name,
    /// What the request asks for; the same key with other input is refused. The command line does not count
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    input: Option<OsString>,
    /// Run again only after exit code 75 or 66, and take any other failure but 65 as an unknown outcome
    #[arg(long)]
    strict: bool,
    /// How long after semel's last heartbeat the outcome counts as unknown
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration::parse)]
    lease: Duration,
    /// How long to remember the outcome, such as 30d; afterwards the command would run again
    #[arg(long, value_name = "DURATION", default_value = "forever", value_parser = parse_retention)]
    retention: Retention,
    /// Run again when the outcome is unknown; only for a command that is safe to repeat
    #[arg(long)]
    takeover: bool,
    /// The program and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

fn parse_retention(text: &str) -> Result<Retention, String> {
    if text == "forever" { Ok(Retention::Forever) } else { duration::parse(text).map(Retention::For) }
}

pub(super) async fn run(args: Args, location: Location) -> exit::Outcome {
    let input = Fingerprint::of_bytes(args.input.unwrap_or_default().as_encoded_bytes());
    let mut operation = Operation::new(args.name.scope, args.name.key, input)?
        .with_codec(Bytes)
        .with_lease(args.lease)?
        .with_retention(args.retention)?;
    if args.takeover {
        operation = operation.with_takeover();
    }
    let database = Database::open_or_create(&location.address_to_create()?).await?;
    if location.db.is_none() && std::env::var_os("SEMEL_JOB_ID").is_some() {
        say(&format!("{HINT}keeps its record on this machine alone; if the job can go to another, give a shared --db"));
    }
    let command = Command::new(&args.command[0]).args(&args.command[1..]).echo().interrupt_on(interruption());
    let command = if args.strict { command.strict() } else { command };
    let error = match command.run(database, &operation).await {
        Ok(outcome) if outcome.was_replayed() => return replay(outcome.value()),
        Ok(_) => return Ok(ExitCode::SUCCESS),
        Err(error) => error,
    };
    let code = match &error {
        Error::Callback(failure) if failure.is_unknown() => OUTCOME_UNKNOWN,
        Error::Callback(failure) if let Some(code) = failure.exit_code() => {
            if !args.strict && code != i32::from(LATER) {
                say(&format!(
                    "{HINT}takes exit code {code} to mean that nothing happened, and a repeat runs the command again; if it can fail halfway, add --strict"
                ));
            }
            return Ok(ExitCode::from(u8::try_from(code)?));
        }
        Error::InProgress(_) => LATER,
        Error::Mismatch(_) => HOPELESS,
        Error::Failed { .. } if args.strict => HOPELESS,
        Error::Ambiguous(_) | Error::Stale(_) | Error::Unrecorded { .. } => OUTCOME_UNKNOWN,
        _ => return Err(error.into()),
    };
    let id = operation.id();
    let resolve = resolve_command(id, &location);
    match error {
        Error::Failed { .. } => say(&format!("error: {error}; to let it run again: {resolve} --as not-done")),
        error => say(&format!("error: {error}")),
    }
    if code == OUTCOME_UNKNOWN {
        say(&format!("  if it happened: {resolve} --as done"));
        say(&format!("  if it did not:  {resolve} --as not-done"));
        say(&format!(
            "{UNKNOWN}: {id} may have happened. Find out whether it did, and say so with `semel once resolve`"
        ));
    }
    Ok(ExitCode::from(code))
}

fn resolve_command(id: &Id, location: &Location) -> String {
    format!("semel once resolve --scope={} --key={}{}", shell_word(&id.scope), shell_word(&id.key), location.as_flag())
}

fn replay(stdout: &[u8]) -> exit::Outcome {
    if stdout.len() == MAX_RESULT_BYTES {
        eprintln!("warning: only the first {} MiB of the output were kept", MAX_RESULT_BYTES >> 20);
    }
    print_result(stdout)
}

/// It listens from its first poll, just before the command starts. Until then a signal simply ends the process.
async fn interruption() -> Signal {
    match Interruptions::listen() {
        Ok(mut signals) => signals.next().await,
        Err(_) => std::future::pending().await,
    }
}
