//! `semel send` and `semel bundle`: what was issued goes out, with no input file.

pub(crate) mod bundle;
mod selection;
pub(crate) mod send;

use std::process::ExitCode;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use semel_documents::{BoxError, Controls, Error, Event, Outcomes, Problem};
use semel_stream::archive::{ArchiveError, DeliveryState};
use semel_stream::run::RunError;
use serde_json::{Value, json};

use crate::exit;
use crate::signal::{note_termination, stop_on_signal};
use crate::terminal::{name_of, say};

const BAR: &str = "{bar:30.cyan/blue} {human_pos}/{human_len}  {eta} left";
const LINE_INTERVAL: Duration = Duration::from_secs(5);
const SHOWN_OF_EACH_OUTCOME: usize = 10;
/// In the order in which they need a person.
const OUTCOMES: [DeliveryState; 5] = [
    DeliveryState::Ambiguous,
    DeliveryState::Refused,
    DeliveryState::Partial,
    DeliveryState::Failed,
    DeliveryState::Skipped,
];

/// Does `work` with a bar on a terminal, and a line now and then elsewhere.
fn watched<T>(work: impl FnOnce(&Controls) -> Result<T, Error>) -> Result<T, BoxError> {
    let bar = ProgressBar::new(0).with_style(ProgressStyle::with_template(BAR)?);
    let (shown, last_line) = (bar.clone(), Mutex::new(Instant::now()));
    let controls = Controls::default().on_event(move |event| match event {
        Event::Handled { done, of, .. } => {
            shown.update(|state| {
                state.set_len(of);
                state.set_pos(done);
            });
            if let Ok(mut last) = last_line.lock()
                && shown.is_hidden()
                && last.elapsed() >= LINE_INTERVAL
            {
                *last = Instant::now();
                say(&format!("{} of {} done", HumanCount(done), HumanCount(of)));
            }
        }
        Event::Warning(text) => shown.suspend(|| say(&format!("warning: {text}"))),
        _ => {}
    });
    stop_on_signal(&controls.stop)?;
    note_termination(&controls.termination)?;
    let result = work(&controls);
    bar.finish_and_clear();
    result.map_err(|error| {
        let hint = match &error {
            Error::NoLedger => "Add --state FILE or --state postgres://...",
            Error::NoCarrier => "Add --smtp URL or --then COMMAND.",
            Error::Archive(ArchiveError::Proof(RunError::Unrecorded { .. })) => {
                "Say which with --unrecorded sent or --unrecorded unsent."
            }
            Error::Deliveries(_) | Error::Batch { .. } => {
                "Nothing is lost or doubled: mend the cause, then run the same command again."
            }
            _ => return error.into(),
        };
        format!("{}\n{hint}", exit::describe(&error)).into()
    })
}

/// Adds to `report` the keys behind each count that has any.
fn with_keys(mut report: Value, outcomes: &Outcomes, is_dry_run: bool) -> Value {
    for outcome in OUTCOMES {
        let is_counted = |it: &&Problem| {
            it.outcome == outcome || (it.outcome, outcome) == (DeliveryState::Unsent, DeliveryState::Failed)
        };
        report["keys"][name_of(outcome)] =
            outcomes.problems.iter().filter(is_counted).map(|it| it.key.as_str()).collect();
    }
    (report["chosen"], report["dry_run"]) = (json!(outcomes.chosen()), json!(is_dry_run));
    report
}

/// Names what needs a person, with `advice` for each kind, and gives the exit code.
fn conclude(outcomes: &Outcomes, advice: impl Fn(DeliveryState) -> String) -> ExitCode {
    for outcome in OUTCOMES {
        let problems: Vec<_> = outcomes
            .problems
            .iter()
            .filter(|it| it.outcome == outcome && Some(&it.cause) != outcomes.stopped.as_ref())
            .collect();
        for Problem { key, cause, .. } in problems.iter().take(SHOWN_OF_EACH_OUTCOME) {
            say(&format!("{}: {key}: {cause}", name_of(outcome)));
        }
        if problems.len() > SHOWN_OF_EACH_OUTCOME {
            say(&format!("... and {} more", HumanCount((problems.len() - SHOWN_OF_EACH_OUTCOME) as u64)));
        }
        if !problems.is_empty() {
            say(&advice(outcome));
        }
    }
    outcomes.doubts.iter().for_each(|doubt| say(&format!("warning: {doubt}")));
    outcomes.list.iter().for_each(|list| say(&format!("What needs a person is listed in {list}.")));
    match &outcomes.stopped {
        Some(cause) => {
            say(&format!("error: stopped, because {cause}"));
            say("The same command goes on with the rest.");
            exit::FAILED.into()
        }
        None if outcomes.is_clean() => ExitCode::SUCCESS,
        None => exit::FINDINGS.into(),
    }
}
