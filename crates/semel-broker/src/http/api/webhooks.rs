//! Webhooks and their stored calls.

use axum::http::Method;
use semel_wire::msgpack::MapWriter;

use super::engine::field;
use super::view::{copy, json, object};
use super::{Answer, Call, Operation};
use crate::Role;

pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::new(Method::GET, "/webhooks", "listWebhooks", webhooks)
            .summary("Every webhook, with how many of its calls are waiting and have failed")
            .needs(Role::Admin)
            .gives("Webhooks"),
        Operation::new(Method::GET, "/webhooks/{webhook}/calls", "listWebhookCalls", calls)
            .summary("A page of a webhook's calls that have had their last attempt, or that are waiting")
            .parameters(&["callState", "after", "limit"])
            .needs(Role::Admin)
            .gives("WebhookCalls"),
        Operation::new(Method::POST, "/webhooks/{webhook}/failed-calls/retry", "retryWebhookCalls", |call| {
            settle(call, "RetryWebhookCalls")
        })
        .summary("Make a webhook's failed calls again, under their delivery ids")
        .parameters(&["delivery"])
        .gives("SettledCalls"),
        Operation::new(Method::DELETE, "/webhooks/{webhook}/failed-calls", "deleteWebhookCalls", |call| {
            settle(call, "DeleteWebhookCalls")
        })
        .summary("Delete a webhook's failed calls")
        .parameters(&["delivery"])
        .gives("SettledCalls"),
    ]
}

async fn webhooks(call: Call) -> Answer {
    let reply = call.ask("ListWebhooks", |_| {}).await?;
    object(|map| _ = map.put("webhooks", field(reply.field("data"), "webhooks")))
}

async fn calls(call: Call) -> Answer {
    let page = |map: &mut MapWriter<'_>| {
        map.put("webhookId", call.text("webhook")).put("state", call.text("state"));
        map.put("after", call.text("after")).put("limit", call.number("limit"));
    };
    json(call.ask("ListWebhookCalls", page).await?.field("data"))
}

async fn settle(call: Call, command: &str) -> Answer {
    let which = |map: &mut MapWriter<'_>| {
        map.put("webhookId", call.text("webhook")).put_some("deliveryId", call.text("delivery"));
    };
    let reply = call.ask(command, which).await?;
    object(|map| copy(map, reply.all(), &["count", "remaining"]))
}
