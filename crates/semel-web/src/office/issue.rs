//! Doing what a check said.

use std::sync::Arc;

use semel_core::Digest;
use semel_documents::{Run, Spec};
use semel_stream::archive::Paper;
use semel_stream::audit::PastReject;
use semel_stream::run::Ending as RunEnding;
use serde_json::json;

use super::check::is_change;
use super::notes::{Ending, Kind, Outcome, Task};
use super::tasks::{Done, Progress};
use super::{Office, OfficeError, lock};
use crate::Set;

const GAVE_UP: &str = "nearly every record was rejected";

impl Office {
    /// Issues the new documents of the check with this id or, as [`Kind::Reissue`], the changed ones that it lists and
    /// no others. Asking again does nothing more.
    pub(crate) fn issue(self: &Arc<Self>, id: &str, kind: Kind, append: bool, by: &str) -> Result<(), OfficeError> {
        let mut live = lock(&self.live);
        let mut notes = self.recall(&mut live)?;
        if notes.has_taken(id, kind) {
            return Ok(());
        }
        let check = notes.check.take().filter(|check| check.id == id).ok_or(OfficeError::Outdated)?;
        let mut spec = self.spec_for(&live, notes.upload.as_ref().ok_or(OfficeError::Outdated)?)?;
        spec.append |= append;
        if kind == Kind::Reissue {
            let rejects = self.set.intake.get(Paper::Rejects)?.ok_or(OfficeError::Outdated)?;
            let rejects: Vec<PastReject> = serde_json::from_slice(&rejects)?;
            (spec.overwrite, spec.only) = (true, rejects.into_iter().filter(is_change).map(|it| it.key).collect());
            // No keys would mean every key.
            if spec.only.is_empty() {
                return Err(OfficeError::Unsupported("This check found no changed document."));
            }
        }
        notes.outcome = None;
        self.start(&mut live, &mut notes, Task::new(id.into(), kind, by), move |office, task, progress| {
            Ok(Done::Acted(run(&office.set, &spec, check.basis, task, progress)?.into()))
        })
    }
}

fn run(set: &Set, spec: &Spec, basis: Digest, task: &Task, progress: &Arc<Progress>) -> Result<Outcome, OfficeError> {
    let mut tools = set.tools(Arc::clone(&progress.stop)).map_err(OfficeError::Fault)?;
    let mut run = Run::open(spec, &mut *tools.renderer)?;
    // No other run can start by now, so this holds until the end.
    if run.basis()? != basis {
        return Ok(Outcome::new(task, Ending::Stale));
    }
    let run = run.with_engine_limits(tools.limits).requested_by(&task.by);
    let report = run.with_controls(progress.controls(|_| ())).finish(&*tools.engine)?;
    let (ending, cause) = match report.summary.ending {
        RunEnding::Interrupted => (Ending::Stopped, None),
        RunEnding::GaveUp => (Ending::Failed, Some(GAVE_UP.into())),
        _ => (Ending::Complete, None),
    };
    Ok(Outcome { counts: json!(report.summary.counts), cause, run: report.number, ..Outcome::new(task, ending) })
}
