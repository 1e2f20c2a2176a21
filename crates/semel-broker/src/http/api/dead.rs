//! Dead letters in bulk.

use axum::http::Method;
use semel_wire::msgpack::MapWriter;

use super::engine::field;
use super::queues::{sweep, sweep_with};
use super::view::{copy, items, object, summary};
use super::{Answer, Call, Operation};

pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::new(Method::GET, "/queues/{queue}/dead-letters", "listDeadLetters", list)
            .summary("A page of a queue's dead letters, and how many there are for each reason")
            .parameters(&["reason", "order", "offset", "limit"])
            .gives("DeadLetters"),
        Operation::new(Method::POST, "/queues/{queue}/dead-letters/retry", "retryDeadLetters", retry)
            .summary("Run a queue's dead letters again")
            .parameters(&["reason"])
            .gives("Count"),
        Operation::new(Method::DELETE, "/queues/{queue}/dead-letters", "deleteDeadLetters", |call| {
            sweep(call, "PurgeDlq")
        })
        .summary("Delete all of a queue's dead letters")
        .gives("Count"),
    ]
}

async fn list(call: Call) -> Answer {
    call.existing_queue().await?;
    let page = |map: &mut MapWriter<'_>| {
        map.put("count", call.number("limit")).put("asc", call.text("order") == Some("asc"));
        map.map("filter").put("reason", call.text("reason")).put("offset", call.number("offset"));
    };
    let (reply, stats) = tokio::try_join!(call.ask("Dlq", page), call.ask("GetDlqStats", |_| {}))?;
    object(|map| {
        copy(map, field(stats.field("data"), "stats"), &["total", "byReason"]);
        let mut list = map.put("truncated", !reply.field("truncated").is_nil()).array("deadLetters");
        for entry in items(reply.field("entries")) {
            let mut letter = list.map();
            copy(&mut letter, entry, &["reason", "nextRetryAt", "expiresAt"]);
            summary(&mut letter.map("job"), field(entry, "job"), "failed", field(entry, "error"));
        }
    })
}

async fn retry(call: Call) -> Answer {
    sweep_with(&call, "RetryDlq", |map| _ = map.map("filter").put("reason", call.text("reason"))).await
}
