//! Issuing and previewing.

use std::time::Duration;

use semel_broker::mount::{Call, Problem, Response};
use semel_documents::Answer;
use semel_stream::archive::Status;
use semel_stream::{Failure, code};

use super::receipt::{JSON, PDF, respond, wanted};
use crate::{Sets, on_one_of, problem};

fn record(call: &Call) -> Result<&str, Problem> {
    str::from_utf8(call.bytes()).map_err(|error| Problem::invalid(format!("The body cannot be read: {error}")))
}

pub(super) async fn issue(sets: Sets, call: Call) -> Result<Response, Problem> {
    let set = sets.of(&call)?;
    on_one_of((sets.issuing, Duration::ZERO), move || {
        let (status, mut document) = match set.on_demand.issue(record(&call)?).map_err(problem::of)? {
            Answer::Issued(document) => (201, document),
            Answer::Repeated(document) => (200, document),
            Answer::Rejected(failure) => return Err(problem::of_reject(failure)),
            Answer::Void => {
                let message = "the document with this key is void, and stays as it is; give the record a new key";
                return Err(problem::of_reject(Failure::new(code::VOID, message)));
            }
            _ => return Err(Problem::new(410, "erased", "The document with this key was erased.")),
        };
        document.receipt.reused = status == 200;
        let pdf = match document.pdf.take() {
            _ if wanted(&call, &[JSON, PDF]) == JSON => None,
            None => Some(set.pdf(&document.key, Some(document.revision)).map_err(problem::of)?),
            pdf => pdf,
        };
        Ok(respond(status, &set.name, (&document, Status::Issued), pdf.map(|pdf| (PDF, pdf))))
    })
    .await
}

pub(super) async fn preview(sets: Sets, call: Call) -> Result<Response, Problem> {
    let set = sets.of(&call)?;
    on_one_of((sets.issuing, Duration::ZERO), move || {
        let pdf = set.on_demand.preview(record(&call)?).map_err(problem::of)?.map_err(problem::of_reject)?;
        Ok(Response::bytes(200, PDF, pdf).header("content-disposition", "attachment; filename=draft.pdf"))
    })
    .await
}
