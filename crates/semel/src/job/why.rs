//! `semel job why`: the broker names the cause, and this puts it into words with the command that answers it.

use std::fmt::Write;

use semel_client::{Cause, Child, JobHandle, Undoing, Why};
use serde::Serialize;

use crate::connect::BrokerArgs;
use crate::terminal::{Format, counted, harmless, shell_word, when};
use crate::{exit, once};

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    why: &'a Why,
    explanation: &'a str,
    /// The command that would release the job, or lead to what does.
    command: Option<&'a str>,
}

/// A command line to suggest.
struct Advice {
    purpose: &'static str,
    command: &'static str,
    /// The job or queue that it acts on.
    subject: String,
    /// The step or signal of that job.
    part: Option<String>,
    flags: String,
}

impl Advice {
    fn new(purpose: &'static str, command: &'static str, subject: &str) -> Self {
        Self { purpose, command, subject: subject.to_owned(), part: None, flags: String::new() }
    }

    fn part(self, name: &str) -> Self {
        Self { part: Some(name.to_owned()), ..self }
    }

    fn flags(self, flags: impl std::fmt::Display) -> Self {
        Self { flags: format!("{} {flags}", self.flags), ..self }
    }

    fn group(self, id: &str) -> Self {
        self.flags(format_args!("--group={}", shell_word(id)))
    }

    fn line(&self, broker: &BrokerArgs) -> String {
        let words: Vec<_> = [&self.subject].into_iter().chain(&self.part).map(|word| shell_word(word)).collect();
        let (command, subject, flags) = (self.command, words.join(" "), self.flags.clone() + &broker.as_flags());
        match command {
            "work" => format!("semel work {subject}{flags} -- COMMAND"),
            _ if words.iter().any(|word| word.trim_start_matches(['$', '\'']).starts_with('-')) => {
                format!("semel {command}{flags} -- {subject}")
            }
            _ => format!("semel {command} {subject}{flags}"),
        }
    }
}

pub(super) async fn run(job: &JobHandle, broker: &BrokerArgs, format: Format) -> exit::Outcome {
    let why = job.why().await?.ok_or_else(|| super::missing(job))?;
    let (explanation, advice) = explain(&why);
    let undoing = why.undoing.as_ref().map(|Undoing { step, cancelled, error, .. }| match cancelled {
        true => format!(". It was cancelled, and goes once its steps are undone, back from {step}"),
        false => format!(". It is a dead letter once its steps are undone, back from {step}{}", saying(error)),
    });
    let explanation = format!("{} {explanation}{}", why.id, undoing.unwrap_or_default());
    let command = advice.as_ref().map(|advice| advice.line(broker));

    let mut text = harmless(&explanation) + "\n";
    for advice in advice.iter().chain(&other_finding(&why)) {
        write!(text, "\nTo {}:\n  {}\n", advice.purpose, advice.line(broker))?;
    }
    format.show(&Report { why: &why, explanation: &explanation, command: command.as_deref() }, text)
}

fn saying(text: &Option<String>) -> String {
    text.as_ref().map(|text| format!(": {text}")).unwrap_or_default()
}

/// After an unknown outcome, the next step is to find out what happened, and not to run the job again.
fn unless_unknown(error: &Option<String>, rerun: Advice) -> Advice {
    match error {
        Some(error) if error.contains(once::UNKNOWN) => {
            Advice::new("see the commands that settle it, before the job runs again", "job show", &rerun.subject)
        }
        _ => rerun,
    }
}

fn settle(purpose: &'static str, id: &str, step: &str, undo: bool, outcome: &str) -> Advice {
    let advice = Advice::new(purpose, "job settle", id).part(step);
    (if undo { advice.flags("--undo") } else { advice }).flags(format_args!("--as {outcome}"))
}

/// A step is settled in one of two ways, and [`explain`] gives the first.
fn other_finding(Why { id, cause, .. }: &Why) -> Option<Advice> {
    match cause {
        Cause::Unknown { step, undo, .. } => Some(settle("say that it did not", id, step, *undo, "not-done")),
        Cause::UndoFailed { step, .. } => {
            Some(settle("go on without it, or after doing it by hand", id, step, true, "done"))
        }
        _ => None,
    }
}

/// The rest of a sentence that starts with the job's id, and what to do about it.
fn explain(Why { id, queue, cause, .. }: &Why) -> (String, Option<Advice>) {
    let promote = Advice::new("run it now", "job promote", id);
    let limits = |purpose| Advice::new(purpose, "queue limits", queue);
    let resume = Advice::new("resume it", "queue resume", queue);
    let one_more = |active: &u64| format!("--concurrency {}", active + 1);
    let (text, advice) = match cause {
        Cause::Delay { until, reason, .. } => {
            let handed_back = reason.as_ref().map(|reason| format!("; a worker handed it back: {reason}"));
            (format!("is delayed until {}{}", when::both(*until), handed_back.unwrap_or_default()), promote)
        }
        Cause::Backoff { until, attempts, error, .. } => {
            let failures = counted((*attempts).into(), "failed attempt");
            (
                format!("is backing off until {}, after {failures}{}", when::both(*until), saying(error)),
                unless_unknown(error, promote),
            )
        }
        Cause::Children { count, children, .. } => return explain_children(id, *count, children),
        Cause::QueuePaused => (format!("waits because the queue {queue} is paused"), resume),
        Cause::QueueRateLimit { max, duration, until, .. } => {
            let (per, until) = (when::exact(*duration), when::both(*until));
            let text = format!("waits until {until}, because the queue {queue} has used up its rate of {max}/{per}");
            (text, limits("remove the limit").flags("--no-rate"))
        }
        Cause::QueueConcurrency { limit, active, .. } => {
            let text = format!("waits because the queue {queue} may run {limit} at once, and is running {active}");
            (text, limits("make room for one more").flags(one_more(active)))
        }
        Cause::GroupPaused { group_id, .. } => {
            (format!("waits because its group {group_id} is paused"), resume.group(group_id))
        }
        Cause::GroupRateLimit { group_id, until, .. } => {
            let text = format!("waits until {}, because its group {group_id} is rate limited", when::both(*until));
            (text, limits("end the wait").group(group_id).flags("--lift"))
        }
        Cause::GroupConcurrency { group_id, limit, active, .. } => {
            let text = format!("waits because its group {group_id} may run {limit} at once, and is running {active}");
            (text, limits("make room for one more").group(group_id).flags(one_more(active)))
        }
        Cause::NoWorker { ahead, last_pull_at, .. } => {
            let last = last_pull_at.map(|time| format!("; one last asked for a job {}", when::relative(time)));
            let ahead = counted(*ahead, "job");
            let text =
                format!("is ready, with {ahead} ahead, but no worker serves {queue}{}", last.unwrap_or_default());
            (text, Advice::new("start one", "work", queue))
        }
        Cause::JobsAhead { ahead, .. } => {
            (format!("is ready, behind {}", counted(*ahead, "job")), Advice::new("put it first", "job expedite", id))
        }
        Cause::Next => {
            let text = "is next, and goes to the first worker that has room".into();
            (text, Advice::new("add a worker", "work", queue))
        }
        Cause::Running { owner, since, .. } => {
            let owner = owner.as_ref().map(|owner| format!(" on {owner}")).unwrap_or_default();
            (format!("is running{owner}, since {}", when::both(*since)), Advice::new("see its log", "job logs", id))
        }
        Cause::Completed { at, .. } => {
            (format!("completed at {}", when::both(*at)), Advice::new("see its result", "job show", id))
        }
        Cause::Failed { at, reason, unrecoverable, error, retry_at, .. } => {
            let reason = if *unrecoverable { "unrecoverable" } else { reason };
            let retry = retry_at.map(|time| format!(", and is retried by itself {}", when::relative(time)));
            let text =
                format!("failed at {}{} ({reason}){}", when::both(*at), retry.unwrap_or_default(), saying(error));
            (text, unless_unknown(error, Advice::new("run it again", "job retry", id)))
        }
        Cause::Sleep { step, until, .. } => (
            format!("sleeps in step {step} until {}", when::both(*until)),
            Advice::new("wake it now", "job promote", id),
        ),
        Cause::Signal { signal, until, .. } => {
            let until = until.map(|until| format!(" until {}", when::both(until))).unwrap_or_default();
            (format!("waits for the signal {signal}{until}"), Advice::new("send it", "job signal", id).part(signal))
        }
        Cause::Unknown { step, undo, since, error, key, .. } => {
            let (what, since) = (if *undo { "the undo of step" } else { "step" }, when::both(*since));
            let end = error.as_ref().map_or("was interrupted".into(), |error| format!("ended with: {error}"));
            let text = format!(
                "waits because the outcome is unknown: {what} {step} began at {since} with the provider key {key}, and {end}"
            );
            let purpose =
                if *undo { "say that it happened" } else { "say that it happened (--result gives its result)" };
            (text, settle(purpose, id, step, *undo, "done"))
        }
        Cause::UndoFailed { step, error, .. } => {
            let text = format!("waits because the undo of step {step} has failed{}", saying(error));
            (text, settle("try it again", id, step, true, "not-done"))
        }
        _ => return ("is held by something that this version of semel does not know".into(), None),
    };
    (text, Some(advice))
}

/// The broker lists first the children that will never complete by themselves.
fn explain_children(parent: &str, count: u64, children: &[Child]) -> (String, Option<Advice>) {
    let Some(Child { id, state, .. }) = children.first() else {
        return (format!("waits for {}", counted(count, "job")), None);
    };
    let (which, advice) = match state.as_str() {
        "failed" => ("has failed".into(), Advice::new("run that job again", "job retry", id)),
        "removed" => {
            let purpose = "go on without that job, and without the children that have not started";
            ("was removed".into(), Advice::new(purpose, "job unblock", parent))
        }
        state => {
            let state = serde_json::from_value(state.into()).map_or(state, |known| super::look::state_name(known));
            (format!("is {state}"), Advice::new("see what holds that job", "job why", id))
        }
    };
    let others = if count > 1 { format!(", and for {}", counted(count - 1, "other job")) } else { String::new() };
    (format!("waits for {id}, which {which}{others}"), Some(advice))
}
