//! Telling a client who it is, so that a page can offer only what will be permitted.

use axum::http::Method;

use super::view::object;
use super::{Answer, Call, Operation};

pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::new(Method::GET, "/me", "getCaller", show)
            .summary("The name of the request's token, and what it may do")
            .gives("Caller"),
    ]
}

async fn show(call: Call) -> Answer {
    let (caller, sets) = (call.caller(), call.caller().sets().patterns());
    let roles: Vec<_> = caller.grant().roles().iter().map(|role| role.name()).collect();
    object(|map| {
        map.put("name", caller.name()).put("roles", roles).put("queues", caller.grant().queues().patterns());
        let mut sections = map.put("sets", &sets).array("sections");
        for section in call.site.sections.iter().filter(|_| !sets.is_empty()) {
            let mut entry = sections.map();
            entry.put("id", section.id).put("label", section.label);
            entry.put("module", section.module).put("styles", &section.styles);
        }
    })
}
