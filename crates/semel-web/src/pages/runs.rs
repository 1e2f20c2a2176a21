//! Earlier runs, and the rejects of a run or a check.

use std::sync::Arc;

use semel_broker::Role;
use semel_broker::mount::{Call, Operation, Response};
use semel_stream::audit::{History, PastReject, PastRun, RUNS_KEPT, write_csv_row};
use serde_json::json;

use super::{Offices, window};
use crate::office::{Office, OfficeError, is_change};

const CSV: &str = "text/csv";

pub(super) fn operations(offices: &Arc<Offices>) -> Vec<Operation> {
    vec![
        Operation::get("/sets/{set}/runs", "listRuns", Role::Read, offices.serve(list))
            .summary("Earlier runs and sends, however they were started, newest first")
            .parameters(&["offset", "limit"])
            .gives("Runs"),
        Operation::get("/sets/{set}/runs/{run}", "getRun", Role::Read, offices.serve(one))
            .summary("One of them, with its report")
            .gives("Run"),
        Operation::get("/sets/{set}/runs/{run}/rejects", "listRunRejects", Role::Read, offices.serve(of_run))
            .summary("What a run rejected, or a send did not send")
            .parameters(&["offset", "limit"])
            .gives("Rejects")
            .answers_bytes(200, CSV),
        Operation::get("/sets/{set}/checks/{check}/rejects", "listCheckRejects", Role::Read, offices.serve(of_check))
            .summary("What issuing the upload would reject")
            .parameters(&["rejectKind", "offset", "limit"])
            .gives("Rejects")
            .answers_bytes(200, CSV),
    ]
}

fn list(office: &Arc<Office>, call: &Call) -> Result<Response, OfficeError> {
    let (mut archive, (offset, limit)) = (office.set.on_demand.archive()?, window(call));
    let mut history = History::of(archive.ledger());
    let last = history.last()?;
    let total = last.min(RUNS_KEPT);
    let mut runs = history.runs((last - total + 1..=last).rev().skip(offset).take(limit))?;
    for report in runs.iter_mut().filter_map(|run| run.report.as_object_mut()) {
        report.retain(|name, _| matches!(name.as_str(), "ending" | "counts" | "input" | "channel"));
    }
    Ok(Response::json(200, &json!({"total": total, "last": last, "runs": runs})))
}

fn find(history: &mut History<'_>, call: &Call) -> Result<PastRun, OfficeError> {
    let number = call.text("run").and_then(|text| text.parse::<u64>().ok());
    let missing = || OfficeError::NotFound(format!("There is no such run. Only the last {RUNS_KEPT} are kept."));
    history.runs(number)?.pop().ok_or_else(missing)
}

fn one(office: &Arc<Office>, call: &Call) -> Result<Response, OfficeError> {
    let mut archive = office.set.on_demand.archive()?;
    let mut history = History::of(archive.ledger());
    let run = find(&mut history, call)?;
    let mut answer = json!(run);
    answer["is_last"] = json!(run.number == history.last()?);
    Ok(Response::json(200, &answer))
}

fn of_run(office: &Arc<Office>, call: &Call) -> Result<Response, OfficeError> {
    let mut archive = office.set.on_demand.archive()?;
    let mut history = History::of(archive.ledger());
    let number = find(&mut history, call)?.number;
    rejects(&history.rejects(number)?, call)
}

fn of_check(office: &Arc<Office>, call: &Call) -> Result<Response, OfficeError> {
    let mut all = office.rejects(call.text("check").unwrap_or_default())?;
    all.retain(|reject| call.text("kind").is_none_or(|kind| (kind == "changed") == is_change(reject)));
    rejects(&all, call)
}

/// A page as JSON, or all of them for a spreadsheet.
fn rejects(all: &[PastReject], call: &Call) -> Result<Response, OfficeError> {
    if !call.header("accept").is_some_and(|accept| accept.starts_with(CSV)) {
        let (offset, limit) = window(call);
        let page = Vec::from_iter(all.iter().skip(offset).take(limit));
        return Ok(Response::json(200, &json!({"total": all.len(), "rejects": page})));
    }
    let mut csv = Vec::from("\u{feff}");
    write_csv_row(&mut csv, ["line", "key", "code", "cause"])?;
    for PastReject { line, key, code, cause, .. } in all {
        write_csv_row(&mut csv, [&line.map(|line| line.to_string()).unwrap_or_default(), key, code, cause])?;
    }
    Ok(Response::bytes(200, "text/csv; charset=utf-8", csv))
}
