//! Changes to one job.

use bytes::Bytes;

use super::Write;
use super::field::{Field, Fields, Parsed};
use super::lease::job_ref;
use crate::job::Body;
use crate::limits;

/// bunqueue's three, and the others that logging libraries have.
const LOG_LEVELS: [&str; 10] =
    ["info", "warn", "error", "trace", "debug", "verbose", "notice", "warning", "critical", "fatal"];

/// What to do to a job.
#[derive(Debug, Clone, PartialEq)]
pub enum JobAction {
    /// `Progress`: how far it is, and a message.
    Progress(f64, Option<String>),
    /// `AddLog`: the level and the message.
    AddLog(&'static str, String),
    /// `ClearLogs`: how many of the latest lines to keep.
    ClearLogs(u64),
    /// `Cancel`.
    Cancel,
    /// `Discard`.
    Discard,
    /// `Update`: the new data.
    Update(Bytes),
    /// `ChangePriority`: the priority, and whether to change `lifo`.
    ChangePriority(i32, Option<bool>),
    /// `Promote`.
    Promote,
    /// `ChangeDelay`: the delay from now.
    ChangeDelay(i64),
    /// `MoveToDelayed`: the delay from now, and why.
    MoveToDelayed(i64, Option<String>),
    /// `MoveToWait`, and why.
    MoveToWait(Option<String>),
    /// `MoveToWaitingChildren`.
    MoveToWaitingChildren,
    /// `RemoveJobDeduplicationKey`.
    RemoveDeduplicationKey,
    /// `UpdateParent`: the id of the parent.
    UpdateParent(String),
    /// `RemoveChildDependency`, on the child.
    RemoveChildDependency,
    /// `RemoveUnprocessedChildren`, on the parent.
    RemoveUnprocessedChildren,
}

pub(super) fn parse(name: &str, fields: &Fields<'_>) -> Parsed<Option<Write>> {
    let reason = || fields.text("reason");
    let action = match name {
        "Progress" => progress(fields),
        "AddLog" => log_line(fields),
        "ClearLogs" => JobAction::ClearLogs(fields.optional("keepLogs", Field::amount)?.unwrap_or(0)),
        "Cancel" => JobAction::Cancel,
        "Discard" => JobAction::Discard,
        "Update" => {
            let data = fields.nullable("data").map(Field::payload).transpose()?.unwrap_or(Body::default().data);
            JobAction::Update(Bytes::copy_from_slice(data.bytes()))
        }
        "ChangePriority" => {
            // Which half of this range holds depends on whether the job is in a group.
            let priority =
                fields.need("priority")?.integer((-limits::PRIORITY).into()..=limits::GROUP_PRIORITY.into())?;
            JobAction::ChangePriority(priority as i32, fields.optional("lifo", Field::switch)?)
        }
        "Promote" => JobAction::Promote,
        "ChangeDelay" => JobAction::ChangeDelay(fields.need("delay")?.remaining()?),
        "MoveToDelayed" => JobAction::MoveToDelayed(fields.need("delay")?.remaining()?, reason()),
        "MoveToWait" => JobAction::MoveToWait(reason()),
        "MoveToWaitingChildren" => JobAction::MoveToWaitingChildren,
        "RemoveJobDeduplicationKey" => JobAction::RemoveDeduplicationKey,
        "UpdateParent" => JobAction::UpdateParent(fields.id("parentId")?),
        "RemoveChildDependency" => JobAction::RemoveChildDependency,
        "RemoveUnprocessedChildren" => JobAction::RemoveUnprocessedChildren,
        _ => return Ok(None),
    };
    Ok(Some(Write::Job(job_ref(fields, if name == "UpdateParent" { "childId" } else { "id" })?, action)))
}

/// A report never fails its handler: one that is no number, such as BullMQ's `{step: 2}`, is kept as the message.
fn progress(fields: &Fields<'_>) -> JobAction {
    let (report, message) = (fields.get("progress"), fields.text("message"));
    match report.map(Field::number) {
        Some(Ok(number)) if number.is_finite() => JobAction::Progress(number, message),
        Some(Ok(infinite)) => JobAction::Progress(infinite.clamp(0.0, 100.0), message),
        // NaN, as from 0 of 0 items, has nothing to show.
        _ => JobAction::Progress(0.0, message.or(report.filter(|it| it.value.as_f64().is_none()).map(Field::text))),
    }
}

/// A level that is not known goes in front of the message.
fn log_line(fields: &Fields<'_>) -> JobAction {
    let (level, mut message) = (fields.text("level").unwrap_or_default(), fields.text("message").unwrap_or_default());
    let known = LOG_LEVELS.into_iter().find(|known| known.eq_ignore_ascii_case(&level));
    if known.is_none() && !level.is_empty() {
        message = format!("[{level}] {message}");
        message.truncate(message.floor_char_boundary(limits::TEXT_BYTES));
    }
    JobAction::AddLog(known.unwrap_or(LOG_LEVELS[0]), message)
}
