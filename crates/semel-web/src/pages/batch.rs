//! The routes from an upload to sent documents. Each that changes something answers with the set's new state.

use std::sync::Arc;

use semel_broker::Role;
use semel_broker::mount::{Call, Operation, Response};
use serde::Deserialize;

use super::{Offices, body};
use crate::office::{Kind, Office, OfficeError, Reading, UPLOAD_BYTES};

const UPLOADS: [&str; 2] = ["text/csv", "application/octet-stream"];
const ADDRESS_BYTES: usize = 320;

pub(super) fn operations(offices: &Arc<Offices>) -> Vec<Operation> {
    let post =
        |path, id, role, handler, takes| Operation::post(path, id, role, offices.serve(handler)).takes(takes).logged();
    vec![
        Operation::get("/sets/{set}", "getSet", Role::Read, offices.serve(state))
            .summary("A set's upload, what issuing it would do, the task in hand, and how the last one ended")
            .gives("SetState"),
        Operation::put("/sets/{set}/upload", "upload", Role::Produce, offices.serve(upload))
            .summary("Keep a spreadsheet as the set's upload, and start to check it")
            .parameters(&["uploadName", "uploadReplaces"])
            .takes_bytes(&UPLOADS)
            .body_limit(UPLOAD_BYTES)
            .logged()
            .gives("SetState"),
        Operation::delete("/sets/{set}/upload", "removeUpload", Role::Produce, offices.serve(discard))
            .summary("Remove the upload. What was issued from it stays")
            .parameters(&["uploadId"])
            .logged()
            .gives("SetState"),
        post("/sets/{set}/check", "checkUpload", Role::Produce, check, "CheckRequest")
            .summary("Check the upload again, perhaps read in another way")
            .gives("SetState"),
        post("/sets/{set}/issue", "issueUpload", Role::Produce, issue, "Confirmation")
            .summary("Start to issue the new documents of a check. Repeating it does nothing more")
            .gives("SetState"),
        post("/sets/{set}/reissue", "reissueUpload", Role::Admin, reissue, "Confirmation")
            .summary("Start to reissue the changed documents that a check lists, and no others")
            .gives("SetState"),
        Operation::post("/sets/{set}/plan", "planSend", Role::Produce, offices.serve(plan))
            .summary("Say what a send would do, and send nothing")
            .gives("SendPlan"),
        post("/sets/{set}/send", "sendPlan", Role::Produce, send, "Confirmation")
            .summary("Start to send what a plan listed, and nothing else. Repeating it does nothing more")
            .gives("SetState"),
        Operation::post("/sets/{set}/test", "sendTest", Role::Admin, offices.serve(test))
            .summary("Mail three documents to one address, and record nothing")
            .parameters(&["idempotencyKey"])
            .takes("TestRequest")
            .gives("SendPlan"),
        post("/sets/{set}/stop", "stopTask", Role::Produce, stop, "Confirmation")
            .summary("Have a task finish what it has in hand, and begin nothing more")
            .gives("SetState"),
        post("/sets/{set}/settle", "settleDelivery", Role::Admin, settle, "Settlement")
            .summary("Say whether an ambiguous, refused or skipped delivery went out"),
    ]
}

#[derive(Deserialize)]
struct Confirmation {
    id: String,
    #[serde(default)]
    append: bool,
}

/// The token's name, which is empty if it has none of its own.
fn asker(call: &Call) -> &str {
    Some(call.caller().name()).filter(|name| !name.starts_with('(')).unwrap_or_default()
}

fn state(office: &Arc<Office>, _: &Call) -> Result<Response, OfficeError> {
    Ok(Response::json(200, &office.view()?))
}

fn upload(office: &Arc<Office>, call: &Call) -> Result<Response, OfficeError> {
    let (name, replaces) = (call.text("name").unwrap_or_default(), call.text("replaces"));
    office.upload(name, call.bytes().into(), replaces, asker(call))?;
    state(office, call)
}

fn discard(office: &Arc<Office>, call: &Call) -> Result<Response, OfficeError> {
    office.discard(call.text("upload").unwrap_or_default())?;
    state(office, call)
}

fn check(office: &Arc<Office>, call: &Call) -> Result<Response, OfficeError> {
    #[derive(Deserialize)]
    struct Request {
        upload: String,
        #[serde(default)]
        reading: Reading,
    }
    let Request { upload, reading } = body(call)?;
    office.check_again(&upload, reading)?;
    state(office, call)
}

fn issue(office: &Arc<Office>, call: &Call) -> Result<Response, OfficeError> {
    let Confirmation { id, append } = body(call)?;
    office.issue(&id, Kind::Issue, append, asker(call))?;
    state(office, call)
}

fn reissue(office: &Arc<Office>, call: &Call) -> Result<Response, OfficeError> {
    office.issue(&body::<Confirmation>(call)?.id, Kind::Reissue, false, asker(call))?;
    state(office, call)
}

fn plan(office: &Arc<Office>, _: &Call) -> Result<Response, OfficeError> {
    Ok(Response::json(200, &office.plan()?))
}

fn send(office: &Arc<Office>, call: &Call) -> Result<Response, OfficeError> {
    office.send(&body::<Confirmation>(call)?.id, asker(call))?;
    state(office, call)
}

fn test(office: &Arc<Office>, call: &Call) -> Result<Response, OfficeError> {
    #[derive(Deserialize)]
    struct Request {
        to: String,
    }
    let Request { to } = body(call)?;
    // A pattern would fill in the real recipients.
    if to.len() > ADDRESS_BYTES || to.matches('@').count() != 1 || to.contains(['{', '}']) {
        return Err(OfficeError::Invalid("Write one address, such as me@example.com.".into()));
    }
    Ok(Response::json(200, &office.send_test(to.trim(), call.header("idempotency-key"))?))
}

fn stop(office: &Arc<Office>, call: &Call) -> Result<Response, OfficeError> {
    office.stop(&body::<Confirmation>(call)?.id);
    state(office, call)
}

fn settle(office: &Arc<Office>, call: &Call) -> Result<Response, OfficeError> {
    office.settle(&body(call)?, asker(call))?;
    Ok(Response::empty(204))
}
