//! A job's steps and signals.

use axum::http::Method;
use semel_wire::msgpack::MapWriter;

use super::engine::field;
use super::view::{copy, object};
use super::{Answer, Call, Operation};
use crate::Role;

pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::new(Method::GET, "/jobs/{id}/steps", "getSteps", list)
            .summary("A job's steps and signals, oldest first")
            .gives("Steps"),
        Operation::new(Method::POST, "/jobs/{id}/signals/{signal}", "signalJob", signal)
            .summary("Send a job a signal, which is kept until its handler asks")
            .needs(Role::Produce)
            .takes("NewSignal")
            .gives("SentSignal"),
        Operation::new(Method::POST, "/jobs/{id}/steps/{step}/settle", "settleStep", settle)
            .summary("Say what became of a step, or of its undo")
            .takes("Finding")
            .gives("SettledStep"),
    ]
}

async fn list(call: Call) -> Answer {
    let reply = call.ask("GetSteps", |map| _ = map.put("id", call.text("id"))).await?;
    object(|map| copy(map, reply.all(), &["steps"]))
}

async fn signal(call: Call) -> Answer {
    let fields = |map: &mut MapWriter<'_>| {
        map.put("id", call.text("id")).put("name", call.text("signal")).put("data", field(call.body(), "data"));
    };
    let reply = call.ask("SignalJob", fields).await?;
    object(|map| copy(map, reply.all(), &["duplicate", "state"]))
}

async fn settle(call: Call) -> Answer {
    let fields = |map: &mut MapWriter<'_>| {
        map.put("id", call.text("id")).put("name", call.text("step"));
        copy(map, call.body(), &["outcome", "result", "undo", "attempt"]);
    };
    let reply = call.ask("SettleStep", fields).await?;
    object(|map| copy(map, reply.all(), &["changed"]))
}
