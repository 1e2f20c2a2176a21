//! The commands that only read.

use std::process::ExitCode;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use semel_client::{Connection, JobHandle, JobInfo, JobState, Listing, LogEntry, Outcome, Payload, StepInfo};
use serde::Serialize;
use serde_json::json;

use crate::exit;
use crate::terminal::{Format, Table, harmless, when};

/// The states as `semel queue list` heads its columns, each with the protocol's states that it covers.
const STATES: [(&str, &[JobState]); 6] = [
    ("ready", &[JobState::Waiting, JobState::Prioritized, JobState::Paused]),
    ("delayed", &[JobState::Delayed]),
    ("blocked", &[JobState::WaitingChildren]),
    ("active", &[JobState::Active]),
    ("completed", &[JobState::Completed]),
    ("failed", &[JobState::Failed]),
];

/// The word for a state in tables and sentences. JSON has the protocol's.
pub(super) fn state_name(state: JobState) -> &'static str {
    STATES.iter().find(|(_, states)| states.contains(&state)).map_or(state.as_str(), |(name, _)| name)
}

fn state_parser() -> impl TypedValueParser<Value = &'static [JobState]> {
    let covered = |name: String| STATES.iter().find(|state| state.0 == name).map_or(&[][..], |state| state.1);
    PossibleValuesParser::new(STATES.map(|(name, _)| name)).map(covered)
}

/// List the jobs of a queue, oldest first
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  semel job list emails --state delayed,blocked
  semel job list emails --newest --limit 5 --json")]
pub(super) struct ListArgs {
    /// The queue
    queue: String,
    /// Only jobs in these states. A blocked job waits for other jobs, for a signal, or for a step to be settled
    #[arg(long, value_delimiter = ',', value_parser = state_parser())]
    state: Vec<&'static [JobState]>,
    /// Start with the newest
    #[arg(long)]
    newest: bool,
    /// How many jobs to show, up to 1000
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..=1000), value_name = "N")]
    limit: u32,
    /// How many jobs to skip
    #[arg(long, default_value_t = 0, value_name = "N")]
    offset: u32,
}

pub(super) async fn list(connection: &Connection, args: ListArgs, format: Format) -> exit::Outcome {
    let queue = crate::queue::existing(connection, &args.queue).await?;
    let listing = args.state.concat().into_iter().fold(Listing::new(), Listing::state);
    let listing = if args.newest { listing.newest_first() } else { listing };
    let jobs = queue.jobs(listing.offset(args.offset).limit(args.limit)).await?;
    let row = |table: &mut Table, job: &JobInfo| {
        let (state, failures) = (job.state.map_or("", state_name), format!("{}/{}", job.attempts, job.max_attempts));
        let (name, data) = (Table::excerpt(&job.name), Table::excerpt(&job.data.to_json()));
        table.row(&[&job.id, &name, &state, &failures, &when::relative(job.created_at), &data]);
    };
    let shown = format.list(&jobs, &["ID", "NAME", "STATE", "FAILURES", "CREATED", "DATA"], row, "no such jobs");
    if jobs.len() == args.limit as usize {
        eprintln!("there may be more; see them with --offset {}", args.offset.saturating_add(args.limit));
    }
    shown
}

#[derive(Serialize)]
struct Shown<'a> {
    #[serde(flatten)]
    job: &'a JobInfo,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    steps: Vec<StepInfo>,
}

pub(super) async fn show(handle: &JobHandle, format: Format) -> exit::Outcome {
    let job = super::find(handle).await?;
    let steps = if job.step_count.is_some() { handle.steps().await? } else { Vec::new() };
    let listed = |items: &[String]| (!items.is_empty()).then(|| items.join(", "));
    let mut table = Table::fields();
    table.field("id", Some(&job.id));
    table.field("queue", Some(&job.queue));
    table.field("name", Some(&job.name));
    table.field("state", job.state.map(state_name));
    table.field("failures", Some(format!("{} of {} attempts", job.attempts, job.max_attempts)));
    table.field("stalls", Some(job.stall_count).filter(|&stalls| stalls > 0));
    table.field("priority", Some(job.priority).filter(|&priority| priority != 0));
    table.field("group", job.group_id.as_ref());
    table.field("dedup key", job.unique_key.as_ref());
    table.field("tags", listed(&job.tags));
    table.field("timeout", job.timeout.map(when::exact));
    table.field("parent", job.parent_id.as_ref());
    table.field("depends on", listed(&job.depends_on));
    table.field("created", Some(when::both(job.created_at)));
    table.field("runs", (job.state == Some(JobState::Delayed)).then(|| when::both(job.run_at)));
    let progress = format!("{}% {}", job.progress, job.progress_message.as_deref().unwrap_or_default());
    table.field("progress", (job.progress > 0.0 || job.progress_message.is_some()).then_some(progress));
    table.field("data", Some(job.data.to_json()));
    table.field("result", job.result.as_ref().map(Payload::to_json));
    table.field("error", job.failed_reason.as_ref());
    lines(&mut table, "stack", job.stacktrace.iter().cloned());
    lines(&mut table, "steps", super::steps::timeline(&steps).into_iter());
    let history = job.timeline.iter().map(|step| {
        let error = step.error.as_ref().map(|error| format!(": {}", Table::excerpt(error))).unwrap_or_default();
        format!("{}  {}{error}", when::absolute(step.timestamp), state_name(step.state))
    });
    lines(&mut table, "history", history);
    format.show(&Shown { job: &job, steps }, table)
}

fn lines(table: &mut Table, mut label: &str, lines: impl Iterator<Item = String>) {
    lines.for_each(|line| table.field(std::mem::take(&mut label), Some(line)));
}

pub(super) async fn logs(job: &JobHandle, format: Format) -> exit::Outcome {
    job.state().await?.ok_or_else(|| super::missing(job))?;
    let row = |table: &mut Table, line: &LogEntry| {
        table.row(&[&when::absolute(line.timestamp), &format!("{:?}", line.level).to_lowercase(), &line.message]);
    };
    format.list(&job.logs().await?, &["TIME", "LEVEL", "MESSAGE"], row, "the job has logged nothing")
}

pub(super) async fn wait(job: &JobHandle, timeout: Option<Duration>, format: Format) -> exit::Outcome {
    let (outcome, problem) = match job.wait::<Payload>(timeout.unwrap_or(Duration::MAX)).await? {
        Some(Outcome::Completed(result)) => {
            return format.done(&json!({"outcome": "completed", "result": result}), result.to_json());
        }
        Some(Outcome::Failed(error)) => ("failed", error),
        Some(Outcome::Gone) => ("gone", super::missing(job)),
        None => ("unfinished", "the time is up; `semel job why` says what holds the job".into()),
    };
    eprintln!("{outcome}: {}", harmless(&problem));
    format.show(&json!({"outcome": outcome, "error": problem}), "")?;
    Ok(ExitCode::from(exit::FINDINGS))
}
