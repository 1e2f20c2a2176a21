//! Dead letters in bulk.

use axum::http::Method;
use semel_wire::msgpack::MapWriter;

use super::engine::field;
use super::queues::{sweep, sweep_with};
use super::view::{copy, items, object, summary};
use super::{Answer, Call, Operation};

/// On the wire, as with bunqueue, the first reason covers the second.
const EXHAUSTED: &str = "max_attempts_exceeded";
const UNRECOVERABLE: &str = "unrecoverable";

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

fn wire_reason(call: &Call) -> Option<&str> {
    call.text("reason").map(|reason| if reason == EXHAUSTED { "no_retry_left" } else { reason })
}

async fn list(call: Call) -> Answer {
    call.existing_queue().await?;
    let page = |map: &mut MapWriter<'_>| {
        map.put("count", call.number("limit")).put("asc", call.text("order") == Some("asc"));
        map.map("filter").put("reason", wire_reason(&call)).put("offset", call.number("offset"));
    };
    let (reply, stats) = tokio::try_join!(call.ask("Dlq", page), call.ask("GetDlqStats", |_| {}))?;
    object(|map| {
        let stats = field(stats.field("data"), "stats");
        let unrecoverable = field(stats, UNRECOVERABLE).as_i64().unwrap_or(0);
        let mut reasons = map.put("total", field(stats, "total")).map("byReason");
        for (reason, count) in field(stats, "byReason").as_map().unwrap_or_default().named() {
            reasons.put(reason, count.as_i64().unwrap_or(0) - if reason == EXHAUSTED { unrecoverable } else { 0 });
        }
        reasons.put(UNRECOVERABLE, unrecoverable);
        drop(reasons);
        let mut list = map.put("truncated", !reply.field("truncated").is_nil()).array("deadLetters");
        for entry in items(reply.field("entries")) {
            let mut letter = list.map();
            letter.put(
                "reason",
                entry.get(UNRECOVERABLE).map_or(field(entry, "reason").as_str(), |_| Some(UNRECOVERABLE)),
            );
            copy(&mut letter, entry, &["nextRetryAt", "expiresAt"]);
            summary(&mut letter.map("job"), field(entry, "job"), "failed", field(entry, "error"));
        }
    })
}

async fn retry(call: Call) -> Answer {
    sweep_with(&call, "RetryDlq", |map| _ = map.map("filter").put("reason", wire_reason(&call))).await
}
