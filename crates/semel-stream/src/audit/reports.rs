//! The reports of earlier runs, which are kept in the order of their runs, and lose only what is erased.

use semel_core::Digest;
use serde_json::Value;

use super::REPORT_FILE;
use super::lists::publish;
use crate::OutputKey;
use crate::commit::{Commit, Committer, Target, read_all};
use crate::ledger::{Changes, Ledger, Table};
use crate::run::RunError;

/// How many there were when this ledger last looked. It only spares a search.
const COUNT_ROW: &str = "reports";

fn name(place: u64) -> OutputKey {
    OutputKey::reserved(&format!(".semel/reports/{place:06}.json"))
}

fn commit(committer: &dyn Committer, place: u64, bytes: &[u8], replaces: Option<Digest>) -> Result<bool, RunError> {
    let mut commit = Commit::new("", Target::new(committer.scheme(), name(place)), bytes, Digest::of(bytes));
    commit.replaces = replaces;
    Ok(committer.commit(commit)?.is_ok())
}

/// Publishes `report`, after keeping the one that it replaces.
pub(super) fn succeed(ledger: &mut Ledger, committer: &dyn Committer, report: &Value) -> Result<(), RunError> {
    let text = format!("{report:#}\n");
    if let Some(old) = read_all(committer, REPORT_FILE)?.filter(|old| old != text.as_bytes()) {
        keep(ledger, committer, &old)?;
    }
    replace(committer, report)
}

/// Adds a report to the earlier ones.
pub(super) fn keep(ledger: &mut Ledger, committer: &dyn Committer, report: &[u8]) -> Result<(), RunError> {
    let mut place = ledger.get_one::<u64>(Table::Output, COUNT_ROW)?.unwrap_or(0) + 1;
    // The output may be an older copy, and the reports must have no hole between them.
    if committer.sizes(&[&name(place - 1)])? == [None] {
        place = 1;
    }
    while committer.sizes(&[&name(place)])? != [None] {
        place += 1;
    }
    commit(committer, place, report, None)?;
    Ok(ledger.commit(Changes::new().put(Table::Output, COUNT_ROW, &place))?)
}

pub(super) fn replace(committer: &dyn Committer, report: &Value) -> Result<(), RunError> {
    publish(committer, REPORT_FILE, |out| Ok(writeln!(out, "{report:#}")?)).map(drop)
}

/// Takes out of every report what it says of the keys, and of the files and headings of their own, that `is_gone` knows by digest.
pub(crate) fn scrub(committer: &dyn Committer, is_gone: &dyn Fn(Digest) -> bool) -> Result<(), RunError> {
    let scrubbed = |bytes: &[u8]| scrubbed(&serde_json::from_slice(bytes).ok()?, is_gone);
    for place in 1.. {
        let Some(old) = read_all(committer, name(place).as_str())? else { break };
        if let Some(report) = scrubbed(&old) {
            commit(committer, place, format!("{report:#}\n").as_bytes(), Some(Digest::of(&old)))?;
        }
    }
    read_all(committer, REPORT_FILE)?
        .and_then(|old| scrubbed(&old))
        .map_or(Ok(()), |report| replace(committer, &report))
}

/// `None` if there is nothing to take out.
pub(super) fn scrubbed(old: &Value, is_gone: &dyn Fn(Digest) -> bool) -> Option<Value> {
    let mut report = old.clone();
    let is_kept = |key: &Value| key.as_str().is_none_or(|key| !is_gone(Digest::of(key)));
    let is_own = |digest: &Value| digest.as_str().and_then(|text| text.parse().ok()).is_some_and(is_gone);
    for (name, part) in report.as_object_mut()? {
        match (name.as_str(), part) {
            ("vanished_keys", Value::Array(keys)) => keys.retain(is_kept),
            ("warnings", Value::Array(warnings)) => warnings.retain(|warning| is_kept(&warning["key"])),
            ("superseded", Value::Object(keys)) => keys.retain(|key, _| !is_gone(Digest::of(key))),
            ("totals" | "input_totals", totals) => {
                if let Some(sums) = totals.get_mut("sums").and_then(Value::as_object_mut) {
                    sums.retain(|heading, _| !is_gone(Digest::of(heading)));
                }
            }
            ("sources", Value::Object(files)) => {
                files.retain(|_, digests| !digests.as_array().is_some_and(|digests| digests.iter().all(is_own)));
            }
            _ => {}
        }
    }
    Some(report).filter(|report| report != old)
}
