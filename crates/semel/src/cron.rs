//! `semel cron`: jobs on a timetable.

use std::time::Duration;

use jiff::tz::{Offset, TimeZone};
use semel_client::{Connection, Payload, Schedule, ScheduleInfo};
use serde_json::json;

use crate::connect::{self, BrokerArgs};
use crate::job_flags::{JobFlags, with};
use crate::terminal::{Consent, Format, Table, when};
use crate::{duration, exit};

/// List, set and remove schedules, by which the broker adds jobs
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  semel cron set nightly --queue reports --at '0 3 * * *' --tz Europe/Berlin
  semel cron list")]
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
    /// Show every schedule with its next run, and the runs that it missed or skipped
    #[command(after_help = "Example:\n  semel cron list --json")]
    List,
    Set(Box<SetArgs>),
    /// Delete a schedule. The jobs that it has added stay
    #[command(after_help = "Example:\n  semel cron remove nightly --yes")]
    Remove {
        /// The schedule's name
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
}

/// Create a schedule, or replace the one with this name
#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  semel cron set nightly '{"kind": "sales"}' --queue reports --at '0 3 * * *' --tz Europe/Berlin
  semel cron set poll --queue feeds --every 5m --attempts 1"#)]
struct SetArgs {
    /// The schedule's name, which is unique across queues
    name: String,
    /// The data of its jobs
    #[arg(value_name = "JSON", default_value = "{}", value_parser = Payload::from_json)]
    data: Payload,
    /// The queue that gets the jobs
    #[arg(long)]
    queue: String,
    /// A cron pattern: five fields, six with seconds in front, or a shortcut such as @daily
    #[arg(long, value_name = "PATTERN", required_unless_present = "every")]
    at: Option<String>,
    /// A fixed interval, such as 5m
    #[arg(long, value_parser = duration::parse, value_name = "DURATION", conflicts_with_all = ["at", "tz"])]
    every: Option<Duration>,
    /// The time zone of the pattern [default: the broker's --timezone, or UTC]
    #[arg(long, value_name = "ZONE")]
    tz: Option<String>,
    /// The name of its jobs [default: the schedule's]
    #[arg(long, value_name = "NAME")]
    job_name: Option<String>,
    /// Delete the schedule after this many jobs
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..), value_name = "N")]
    limit: Option<u32>,
    /// Add the first job now
    #[arg(long)]
    now: bool,
    /// After a stop of the broker, add one job for the times that passed, which are otherwise counted as missed
    #[arg(long)]
    catch_up: bool,
    /// Add a job even while the previous one is unfinished
    #[arg(long)]
    allow_overlap: bool,
    #[command(flatten)]
    flags: JobFlags,
}

pub(crate) fn run(Args { command, format, broker }: Args) -> exit::Outcome {
    let connection = broker.connection()?;
    connect::block_on(async {
        match command {
            Command::List => list(&connection, format).await,
            Command::Set(args) => set(&connection, *args, format).await,
            Command::Remove { name, consent } => remove(&connection, &name, consent, format).await,
        }
    })
}

/// Checks the name of a time zone.
pub(crate) fn zone(name: &str) -> Result<String, &'static str> {
    let zone = TimeZone::get(name).ok().and_then(|zone| zone.iana_name().map(str::to_owned));
    zone.ok_or("there is no such time zone; write it like Europe/Berlin or UTC")
}

/// The zone that `TZ` or the system names, if its clocks show another time than UTC now or after their next change.
pub(crate) fn local_zone_unless_utc() -> Option<String> {
    let (zone, now) = (TimeZone::system(), jiff::Timestamp::now());
    let differs = zone.to_offset(now) != Offset::UTC || zone.following(now).next().is_some();
    differs.then(|| zone.iana_name().unwrap_or("local time").to_owned())
}

/// The ticks that added no job.
fn passed_over(schedule: &ScheduleInfo) -> String {
    let kinds =
        [("missed", schedule.missed, schedule.last_missed_at), ("skipped", schedule.skipped, schedule.last_skipped_at)];
    let told = kinds.map(|(kind, ticks, last)| Some(format!("{ticks} {kind}, last {}", when::both(last?))));
    told.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

fn timetable(schedule: &ScheduleInfo) -> String {
    match (&schedule.pattern, schedule.interval) {
        (Some(pattern), _) => format!("{pattern} {}", schedule.time_zone.as_deref().unwrap_or("UTC")),
        (None, interval) => format!("every {}", when::exact(interval.unwrap_or_default())),
    }
}

async fn list(connection: &Connection, format: Format) -> exit::Outcome {
    let mut schedules = connection.schedules().await?;
    schedules.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    let row = |table: &mut Table, schedule: &ScheduleInfo| {
        let runs =
            format!("{}{}", schedule.executions, schedule.limit.map(|limit| format!("/{limit}")).unwrap_or_default());
        let (timetable, next) = (timetable(schedule), when::both(schedule.next_run));
        table.row(&[&schedule.name, &schedule.queue, &timetable, &runs, &next, &passed_over(schedule)]);
    };
    let headings = ["NAME", "QUEUE", "WHEN", "RUNS", "NEXT", "NOT RUN"];
    format.list(&schedules, &headings, row, "no schedules; `semel cron set` makes one")
}

async fn set(connection: &Connection, args: SetArgs, format: Format) -> exit::Outcome {
    let schedule = match args.at {
        Some(pattern) => with(Schedule::cron(pattern), args.tz, Schedule::time_zone),
        None => Schedule::every(args.every.unwrap_or_default()),
    };
    let schedule = with(with(schedule, args.job_name, Schedule::job_name), args.limit, Schedule::limit)
        .immediately(args.now)
        .skip_missed(!args.catch_up)
        .prevent_overlap(!args.allow_overlap)
        .options(args.flags.into_options());
    let stored = connection.queue(&args.queue).schedule(&args.name, schedule, &args.data).await?;
    if let (Some(_), None, Some(local)) = (&stored.pattern, &stored.time_zone, local_zone_unless_utc()) {
        eprintln!("note: the pattern is read in UTC, not in this machine's {local}; give --tz to choose");
    }
    format.done(
        &stored,
        format!("{} adds its next job to {} at {}", stored.name, stored.queue, when::both(stored.next_run)),
    )
}

async fn remove(connection: &Connection, name: &str, consent: Consent, format: Format) -> exit::Outcome {
    let missing = || format!("there is no schedule {name:?}; `semel cron list` shows them all");
    let schedule = connection.schedule(name).await?.ok_or_else(missing)?;
    consent.require(format!("delete the schedule {name} ({}) of {}", timetable(&schedule), schedule.queue))?;
    connection.remove_schedule(name).await?;
    format.done(&json!({"name": name, "removed": true}), format!("removed {name}"))
}
