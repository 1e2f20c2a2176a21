//! The routes for single documents.

mod issue;
mod look;
mod receipt;
mod send;

use semel_broker::Role;
use semel_broker::mount::{Call, Mount, Operation, Problem, Response};

use self::receipt::{PDF, XML};
use crate::Sets;

pub(crate) fn mount(mount: Mount, sets: &Sets) -> Mount {
    mount.components(include_str!("components.json")).operations([
        Operation::get("/documents", "listSets", Role::Read, with(sets, look::sets))
            .summary("The sets of documents")
            .gives("DocumentSets"),
        Operation::get("/documents/{set}", "listDocuments", Role::Read, with(sets, look::list))
            .summary("Find documents, in the order of their file names")
            .parameters(&[
                "onlyKeys",
                "documentNumber",
                "where",
                "field",
                "documentStatus",
                "deliveryState",
                "channel",
                "since",
                "until",
                "after",
                "documentLimit",
            ])
            .gives("Documents"),
        Operation::post("/documents/{set}", "issueDocument", Role::Produce, with(sets, issue::issue))
            .summary("Issue the document of a record, or get the one that it has")
            .takes("Record")
            .gives("Receipt")
            .creates("Receipt")
            .answers_bytes(200, PDF)
            .answers_bytes(201, PDF),
        Operation::get("/documents/{set}/{document}", "getDocument", Role::Read, with(sets, look::fetch))
            .summary("A document's receipt, PDF or e-invoice")
            .parameters(&["anyKey", "revision"])
            .gives("Receipt")
            .answers_bytes(200, PDF)
            .answers_bytes(200, XML),
        Operation::get(
            "/documents/{set}/{document}/history",
            "getDocumentHistory",
            Role::Read,
            with(sets, look::history),
        )
        .summary("A document's record, revisions and deliveries")
        .parameters(&["anyKey"])
        .gives("DocumentHistory"),
        Operation::post("/documents/{set}/{document}/send", "sendDocument", Role::Produce, with(sets, send::send))
            .summary("Send one more copy of a document, or the first")
            .parameters(&["anyKey", "copyKey"])
            .takes("NewCopy")
            .gives("Copy")
            .logged(),
        Operation::post("/previews/{set}", "previewDocument", Role::Produce, with(sets, issue::preview))
            .summary("The PDF that a record would give, marked as a draft. Nothing is stored")
            .takes("Record")
            .answers_bytes(200, PDF),
    ])
}

fn with<F: Future<Output = Result<Response, Problem>>>(
    sets: &Sets,
    handler: fn(Sets, Call) -> F,
) -> impl Fn(Call) -> F + Send + Sync + use<F> {
    let sets = sets.clone();
    move |call| handler(sets.clone(), call)
}

/// A browser rewrites a path that has `.` or `..` in it, however that is encoded, so the query may hold the key.
fn key_of(call: &Call) -> Result<String, Problem> {
    match (call.text("document").unwrap_or_default(), call.text("key")) {
        ("-", Some(key)) | (key, None) => Ok(key.into()),
        _ => Err(Problem::invalid("With `key` in the query, write `-` in its place in the path.")),
    }
}
