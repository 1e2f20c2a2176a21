//! Changes to one job.

use bytes::Bytes;

use super::Write;
use super::field::{Field, Fields, Parsed};
use super::lease::job_ref;
use crate::job::Body;
use crate::limits;

const LOG_LEVELS: [&str; 3] = ["info", "warn", "error"];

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
    let reason = || fields.optional("reason", Field::text);
    let action = match name {
        "Progress" => JobAction::Progress(fields.need("progress")?.float()?, fields.optional("message", Field::text)?),
        "AddLog" => {
            let known = |name: &str| LOG_LEVELS.into_iter().find(|level| *level == name);
            let level = fields.optional("level", |level| level.choice(known, &LOG_LEVELS))?;
            JobAction::AddLog(level.unwrap_or(LOG_LEVELS[0]), fields.need("message")?.text()?)
        }
        "ClearLogs" => JobAction::ClearLogs(fields.optional("keepLogs", Field::count)?.unwrap_or(0)),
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
            JobAction::ChangePriority(priority as i32, fields.optional("lifo", Field::bool)?)
        }
        "Promote" => JobAction::Promote,
        "ChangeDelay" => JobAction::ChangeDelay(fields.need("delay")?.delay()?),
        "MoveToDelayed" => JobAction::MoveToDelayed(fields.need("delay")?.delay()?, reason()?),
        "MoveToWait" => JobAction::MoveToWait(reason()?),
        "MoveToWaitingChildren" => JobAction::MoveToWaitingChildren,
        "RemoveJobDeduplicationKey" => JobAction::RemoveDeduplicationKey,
        "UpdateParent" => JobAction::UpdateParent(fields.id("parentId")?),
        "RemoveChildDependency" => JobAction::RemoveChildDependency,
        "RemoveUnprocessedChildren" => JobAction::RemoveUnprocessedChildren,
        _ => return Ok(None),
    };
    Ok(Some(Write::Job(job_ref(fields, if name == "UpdateParent" { "childId" } else { "id" })?, action)))
}
