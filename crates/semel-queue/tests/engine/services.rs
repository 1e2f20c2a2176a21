//! Workers and webhooks.

use semel_queue::Call;
use serde_json::{Value, json};

use crate::world::{MINUTE, START, World, has, text, with};

fn workers(w: &mut World) -> Value {
    w.ask("ListWorkers")["data"]["workers"].take()
}

#[test]
fn a_worker_reports_goes_stale_and_is_forgotten() {
    let mut w = World::new();
    let registered = w.ok("RegisterWorker", json!({"name": "w", "queues": ["q"], "concurrency": 4}));
    let id = text(&registered["data"]["workerId"]);
    w.pass(MINUTE);
    has(workers(&mut w), json!([{"id": id, "status": "stale", "uptime": MINUTE}]));
    w.ok("Heartbeat", json!({"id": id, "activeJobs": 1, "processed": 2, "failed": 3}));
    let stats = json!({"active": 1, "activeJobs": 1, "totalProcessed": 2, "totalFailed": 3, "concurrencySlots": 4});
    has(&w.ask("ListWorkers")["data"]["stats"], stats);
    w.restart(0);
    w.pass(10 * MINUTE - 1);
    has(workers(&mut w), json!([{"id": id}]));
    w.pass(1);
    assert_eq!(w.refused("Heartbeat", json!({"id": id})), "Worker not found");
}

#[test]
fn a_worker_leaves_with_the_connection_that_last_registered_it() {
    let mut w = World::new();
    for (session, id) in [(1, "moved"), (1, "stayed"), (2, "moved")] {
        w.session = session;
        w.ok("RegisterWorker", json!({"workerId": id, "name": "w", "queues": []}));
    }
    w.disconnect(1);
    has(workers(&mut w), json!([{"id": "moved"}]));
    w.ok("UnregisterWorker", json!({"workerId": "moved"}));
    assert_eq!(w.refused("UnregisterWorker", json!({"workerId": "moved"})), "Worker not found");
}

#[test]
fn a_webhook_hears_the_events_that_it_chose_while_it_is_enabled() {
    let mut w = World::new();
    let webhook =
        json!({"url": "https://hooks.invalid/", "events": ["job.started", "job.completed"], "secret": "hush"});
    let id = text(&w.ok("AddWebhook", &webhook)["data"]["webhookId"]);
    for (job, queue, enabled) in [("a", "q", true), ("b", "other", true), ("c", "q", false)] {
        w.ok("SetWebhookEnabled", json!({"id": id, "enabled": enabled}));
        w.push(job, json!({"queue": queue}));
        w.complete(job, json!(1));
    }
    let heard: Vec<_> = w.notices.iter().map(|notice| (notice.name, &*notice.event.job_id)).collect();
    assert_eq!(heard, [("job.started", "a"), ("job.completed", "a")]);

    w.batch(&[true, true, false].map(|delivered| Call::webhook_result(&id, delivered)));
    let list = w.ask("ListWebhooks");
    has(&list["data"]["webhooks"], json!([{"successCount": 2, "failureCount": 1, "lastTriggered": START}]));
    assert!(!format!("{list} {:?}", w.notices).contains("hush"));
    w.ok("RemoveWebhook", json!({"webhookId": id}));
    assert_eq!(w.refused("RemoveWebhook", json!({"webhookId": id})), "Webhook not found");
    w.refused("AddWebhook", with(webhook, json!({"events": ["job.unknown"]})));
}

#[test]
fn a_refused_command_calls_no_webhook() {
    let mut w = World::new();
    w.ok("AddWebhook", json!({"url": "https://hooks.invalid/", "events": ["job.pushed"], "queue": null}));
    w.refused("PUSHB", json!({"jobs": [{}, {"dependsOn": ["none"]}]}));
    assert!(w.notices.is_empty());
    w.push("a", json!({"queue": "any"}));
    assert_eq!(w.notices.len(), 1);
}
