//! The durable steps of a job, and its signals.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::field::{Field, Fields, Parsed};
use super::lease::job_ref;
use super::{JobRef, Refusal};
use crate::limits::STEP_VALUE_BYTES;
use crate::msgpack::{self, Value};

/// A command about the steps of one job.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct StepCommand {
    /// The job, with the sender's lease if it is a worker.
    pub job: JobRef,
    /// The name of the step or signal. Empty for a listing.
    pub name: String,
    /// What to do.
    pub action: StepAction,
}

/// What to do about a step.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum StepAction {
    /// `BeginStep`: the number that tells this call from the others of its run, and what the step is.
    Begin(u64, StepPlan),
    /// `EndStep`: the number of the call that began it, and how it went.
    End(u64, StepOutcome),
    /// `SettleStep`.
    Settle(StepFinding),
    /// `SignalJob`: the data, as MessagePack.
    Signal(Bytes),
    /// `GetSteps`.
    List,
}

/// What a handler wants of a step.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum StepPlan {
    /// To run it: a digest of its input, and what its code can do.
    Run([u8; 32], StepTerms),
    /// To sleep for so long.
    Sleep(i64),
    /// To wait for the signal with this name, for so long if not for ever.
    Wait(String, Option<i64>),
}

/// What the code of a step can do. A broker stores it field by field.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StepTerms {
    /// It and its undo may run again when their outcome is unknown.
    pub repeatable: bool,
    /// It can find out whether it happened.
    pub reconcile: bool,
    /// It can be undone.
    pub undo: bool,
}

/// How an attempt at a step, or at its undo, went.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum StepOutcome {
    /// It happened, with this result.
    Done(Bytes),
    /// Nothing happened, because of this error.
    Failed(String),
    /// It may have happened.
    Unknown(String),
}

/// What someone has found out about a step.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct StepFinding {
    /// Its result if it happened, and `None` if it did not.
    pub result: Option<Bytes>,
    /// Whether this is about its undo.
    pub undo: bool,
    /// The attempt that was looked into, so that a finding cannot settle a later one.
    pub attempt: Option<u64>,
}

impl StepCommand {
    /// A digest of a signal's data or a step's input, which does not depend on how the value was written.
    pub fn digest(value: Value<'_>) -> [u8; 32] {
        msgpack::digest([value])
    }
}

pub(super) fn parse(name: &str, fields: &Fields<'_>) -> Option<Parsed<StepCommand>> {
    let action = match name {
        "BeginStep" => call(fields).and_then(|call| Ok(StepAction::Begin(call, plan(fields)?))),
        "EndStep" => call(fields).and_then(|call| Ok(StepAction::End(call, outcome(fields)?))),
        "SettleStep" => finding(fields).map(StepAction::Settle),
        "SignalJob" => stored_value(fields, "data").map(StepAction::Signal),
        "GetSteps" => Ok(StepAction::List),
        _ => return None,
    };
    let command = action.and_then(|action| {
        let name = if action == StepAction::List { String::new() } else { fields.need("name")?.name()? };
        let mut job = job_ref(fields, "id")?;
        job.token.take_if(|_| matches!(action, StepAction::Signal(_) | StepAction::List));
        Ok(StepCommand { job, name, action })
    });
    Some(command.map_err(|refusal| Refusal::new(format!("Invalid step: {refusal}"))))
}

fn call(fields: &Fields<'_>) -> Parsed<u64> {
    fields.need("call")?.count()
}

fn value<'a>(fields: &Fields<'a>, key: &str) -> Value<'a> {
    fields.get(key).map_or(Value::NIL, |field| field.value)
}

fn stored_value(fields: &Fields<'_>, key: &str) -> Parsed<Bytes> {
    match value(fields, key).bytes() {
        bytes if bytes.len() > STEP_VALUE_BYTES => {
            Err(Refusal::new(format!("{key} is over the limit of 1 MiB; store it elsewhere, and give its address")))
        }
        bytes => Ok(Bytes::copy_from_slice(bytes)),
    }
}

fn plan(fields: &Fields<'_>) -> Parsed<StepPlan> {
    Ok(match (fields.optional("sleep", Field::remaining)?, fields.optional("signal", Field::name)?) {
        (Some(_), Some(_)) => return Err(Refusal::new("give sleep or signal, and not both")),
        (Some(duration), None) => StepPlan::Sleep(duration),
        (None, Some(signal)) => StepPlan::Wait(signal, fields.optional("timeout", Field::remaining)?),
        (None, None) => {
            let [repeatable, reconcile, undo] = ["repeatable", "reconcile", "undo"].map(|key| fields.flag(key));
            let terms = StepTerms { repeatable: repeatable?, reconcile: reconcile?, undo: undo? };
            StepPlan::Run(StepCommand::digest(value(fields, "input")), terms)
        }
    })
}

fn one_of(fields: &Fields<'_>, all: &[&str]) -> Parsed<usize> {
    let field = fields.need("outcome")?;
    let given = field.str()?;
    let place = all.iter().position(|name| *name == given);
    place.ok_or_else(|| field.refuse(format_args!("must be one of {}", all.join(", "))))
}

fn outcome(fields: &Fields<'_>) -> Parsed<StepOutcome> {
    let error = || fields.text("error").unwrap_or_else(|| "no error was given".into());
    Ok(match one_of(fields, &["done", "failed", "unknown"])? {
        // Refusing it would lose the news that the step has run.
        0 => stored_value(fields, "result")
            .map_or_else(|refusal| StepOutcome::Unknown(format!("it finished, but its {refusal}")), StepOutcome::Done),
        1 => StepOutcome::Failed(error()),
        _ => StepOutcome::Unknown(error()),
    })
}

fn finding(fields: &Fields<'_>) -> Parsed<StepFinding> {
    let happened = one_of(fields, &["done", "not-done"])? == 0;
    if !happened && fields.get("result").is_some() {
        return Err(Refusal::new("a step that is not done has no result"));
    }
    Ok(StepFinding {
        result: happened.then(|| stored_value(fields, "result")).transpose()?,
        undo: fields.flag("undo")?,
        attempt: fields.optional("attempt", Field::count)?,
    })
}
