//! A job's steps: the timeline, signals, and settling one.

use std::time::Duration;

use semel_client::{Finding, JobHandle, JobState, Payload, StepAttempt, StepInfo, StepKind, StepState};
use serde_json::json;

use crate::exit;
use crate::terminal::{Format, Table, say, when};

/// Send a job a signal, which its handler waits for or will. Sending it again is harmless
#[derive(clap::Args)]
#[command(after_help = "Example:\n  semel job signal order-7 paid '{\"cents\": 1999}'")]
pub(super) struct SignalArgs {
    /// The job's id
    pub(super) id: String,
    /// The signal's name
    name: String,
    /// Its data
    #[arg(value_name = "JSON", value_parser = parse_json, allow_negative_numbers = true)]
    data: Option<Payload>,
}

/// Say what became of a step whose outcome is unknown, so that its job goes on
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  semel job settle order-7 charge --as done --result '\"ch_1042\"'
  semel job settle order-7 charge --undo --as not-done")]
pub(super) struct SettleArgs {
    /// The job's id
    pub(super) id: String,
    /// The step's name
    step: String,
    /// What you have found out. What is not done runs again, unless the job is ending and it is the step itself
    #[arg(long = "as", value_parser = ["done", "not-done"], value_name = "OUTCOME")]
    outcome: String,
    /// The result that the step would have given
    #[arg(long, value_name = "JSON", value_parser = parse_json, conflicts_with = "undo")]
    result: Option<Payload>,
    /// Settle the step's undo, and not the step
    #[arg(long)]
    undo: bool,
}

fn parse_json(text: &str) -> Result<Payload, String> {
    Payload::from_json(text).map_err(|error| format!("{error}; text needs double quotes, as in '\"ch_1042\"'"))
}

pub(super) async fn signal(job: &JobHandle, args: SignalArgs, format: Format) -> exit::Outcome {
    let SignalArgs { id, name, data } = args;
    let state = job.state().await?.ok_or_else(|| super::missing(job))?;
    let is_new = job.signal(&name, &data).await?;
    if state == JobState::Failed {
        say(&format!("warning: {id} has failed, and sees the signal only if it is retried"));
    }
    let sentence = if is_new { format!("sent {name} to {id}") } else { format!("{id} has had {name} already") };
    format.done(&json!({"id": id, "name": name, "duplicate": !is_new}), sentence)
}

pub(super) async fn settle(job: &JobHandle, args: SettleArgs, format: Format) -> exit::Outcome {
    let SettleArgs { id, step, outcome, result, undo } = args;
    job.state().await?.ok_or_else(|| super::missing(job))?;
    match (outcome == "done", result) {
        (false, Some(_)) => return Err("a step that is not done has no result; leave out --result".into()),
        (done, _) if undo => job.settle_undo(&step, done).await?,
        (true, result) => job.settle_step(&step, Finding::Done(result.unwrap_or_default())).await?,
        (false, None) => job.settle_step(&step, Finding::NotDone).await?,
    }
    let sentence = format!("settled {}step {step} of {id} as {outcome}", if undo { "the undo of " } else { "" });
    format.done(&json!({"id": id, "step": step, "undo": undo, "outcome": outcome}), sentence)
}

/// A line for each step, signal and undo, in the order of their starts.
pub(super) fn timeline(steps: &[StepInfo]) -> Vec<String> {
    let undos = steps.iter().rev().filter_map(|step| Some((step, step.undo.as_ref()?, true)));
    let mut entries: Vec<_> = steps.iter().map(|step| (step, &step.latest, false)).chain(undos).collect();
    entries.sort_by_key(|(_, attempt, _)| attempt.started_at);
    let mut table = Table::fields();
    for (step, attempt, is_undo) in entries {
        let name = Table::excerpt(&step.name);
        let (mark, name) = match step.kind {
            _ if is_undo => ('↩', format!("undo {name}")),
            StepKind::Signal => ('→', format!("signal {name}")),
            _ => (mark_of(attempt.state), name),
        };
        let result = step.result.as_ref().filter(|_| !is_undo).map(Payload::to_json).filter(|json| json != r#""""#);
        let detail = Table::excerpt(&attempt.error.clone().or(result).unwrap_or_default());
        table.row(&[&when::absolute(attempt.started_at), &format!("{mark} {name}"), &standing(step, attempt), &detail]);
    }
    table.to_string().lines().map(str::to_owned).collect()
}

fn mark_of(state: StepState) -> char {
    match state {
        StepState::Done => '✓',
        StepState::Failed | StepState::TimedOut | StepState::Abandoned => '✗',
        StepState::Running | StepState::Waiting => '…',
        _ => '?',
    }
}

fn standing(step: &StepInfo, attempt: &StepAttempt) -> String {
    let took = attempt.ended_at.map_or(0, |at| at.unix_millis().saturating_sub(attempt.started_at.unix_millis()));
    let took = when::exact(Duration::from_millis(if took < 10_000 { took } else { took / 1000 * 1000 }));
    let until = step.until.map(|until| format!(" until {}", when::both(until))).unwrap_or_default();
    let words = match (step.kind, attempt.state) {
        (_, StepState::Done) if attempt.settled => "settled as done".into(),
        (_, StepState::Failed) if attempt.settled => "settled as not done".into(),
        (_, StepState::Abandoned) => "abandoned".into(),
        (StepKind::Signal, _) => "received".into(),
        (StepKind::Sleep, StepState::Done) => format!("slept {took}"),
        (StepKind::Sleep, _) => format!("sleeping{until}"),
        (StepKind::Wait, StepState::Done) => format!("waited {took}"),
        (_, StepState::Waiting) => format!("waiting{until}"),
        (_, StepState::TimedOut) => format!("timed out after {took}"),
        (_, StepState::Done) => format!("done in {took}"),
        (_, StepState::Running) => "running".into(),
        (_, StepState::Failed) => "failed".into(),
        _ => "outcome unknown".into(),
    };
    if attempt.attempts > 1 { format!("{words}, attempt {}", attempt.attempts) } else { words }
}
