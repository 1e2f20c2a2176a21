//! Tours of the API and the dashboard, which Node scripts make of a broker with a job in every state.

use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use semel_broker::{Permissions, Role};
use serde_json::{Value, json};

use super::Site;
use super::tokens::{FULL, Shared};
use crate::harness::{Client, Server, serve};

/// What a page would run or draw if it took text for markup. The scripts have the same.
const MARKUP: &str = r#"<img src=x onerror="document.title='taken'"><b id="taken">bold</b>"#;

fn with(mut fields: Value, more: Value) -> Value {
    fields.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    fields
}

/// Its worker and its running job last as long as the client.
fn fill(client: &mut Client) {
    let jobs = |name: &str, count| (0..count).map(|n| json!({"name": name, "data": {"n": n}})).collect::<Vec<_>>();
    client.ok("PUSHB", json!({"queue": "mail", "jobs": jobs("welcome", 120)}));
    client.ok("PUSH", json!({"queue": "mail", "name": "reminder", "data": 1, "jobId": "later", "delay": 86_400_000}));
    client.ok("PUSH", json!({"queue": "mail", "name": "receipt", "data": 1, "jobId": "last"}));
    client.ok("RegisterWorker", json!({"name": "mailer", "queues": ["mail"], "hostname": "web-1", "pid": 7}));
    let done = client.take("mail");
    client.ok("ACK", with(done, json!({"result": {"sent": true}})));
    client.take("mail");

    for id in ["dead-1", "dead-2", "dead-3", "dead-4"] {
        let job = json!({"queue": "charges", "jobId": id, "name": MARKUP, "data": {MARKUP: MARKUP}, "tags": [MARKUP]});
        client.ok("PUSH", job);
        let lease = client.take("charges");
        client.ok("AddLog", json!({"id": id, "message": MARKUP, "level": "warn"}));
        client.ok("FAIL", with(lease, json!({"error": MARKUP, "stack": [MARKUP], "unrecoverable": true})));
    }

    for id in ["page-1", "page-2"] {
        client.ok("PUSH", json!({"queue": "pages", "jobId": id, "name": "page", "data": {}}));
    }
    client.ok("PUSH", json!({"queue": "reports", "jobId": "report", "name": "report", "data": {}}));
    for id in ["page-1", "page-2"] {
        client.ok("UpdateParent", json!({"childId": id, "parentId": "report"}));
    }
    client.ok("PUSH", json!({"queue": "reports", "jobId": "whole", "name": "whole", "data": {}}));
    for id in ["part-2", "part-1"] {
        client.ok("PUSH", json!({"queue": "parts", "jobId": id, "name": "part", "data": {}}));
        client.ok("UpdateParent", json!({"childId": id, "parentId": "whole"}));
    }
    client.take("parts");
    for id in ["doubt", "unpaid"] {
        client.ok("PUSH", json!({"queue": "reports", "jobId": id, "name": "order", "data": {"order": 7}}));
        let lease = with(client.take("reports"), json!({"call": 1}));
        let mut step = |cmd, fields| client.ok(cmd, with(lease.clone(), fields));
        step("BeginStep", json!({"name": "reserve", "undo": true}));
        step("EndStep", json!({"name": "reserve", "outcome": "done", "result": {"note": MARKUP}}));
        step("BeginStep", json!({"name": "cool off", "sleep": 0}));
        step(
            "BeginStep",
            if id == "doubt" { json!({"name": "charge"}) } else { json!({"name": "pay", "signal": "paid"}) },
        );
        step("MoveToDelayed", json!({"delay": 0}));
    }
    let nightly = json!({"name": "nightly", "queue": "reports", "schedule": "0 3 29 2 *", "timezone": "Europe/Paris"});
    client.ok("Cron", with(nightly, json!({"data": {}})));
}

fn tour(script: &str, token: Option<&str>) {
    // The calls of a webhook fail at once on a broker that may not reach its address.
    let (folder, receiver) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (db, url) = (folder.path().join("queue.db"), format!("http://{}/", receiver.local_addr().unwrap()));
    let webhook = json!({"url": url, "events": ["job.pushed"], "queue": "pages"});
    Server::run(serve(&db).arg("--allow-private-webhooks")).connect().ok("AddWebhook", webhook);

    let site = Site::run(serve(&db).args(token.iter().flat_map(|token| ["--token", token])));
    let mut client = site.server.connect();
    if let Some(token) = token {
        client.ok("Auth", json!({"token": token}));
    }
    fill(&mut client);
    run(script, &site, token.map(|token| ("TOKEN", token.to_owned())));
}

fn run(script: &str, site: &Site, tokens: impl IntoIterator<Item = (&'static str, String)>) {
    let output = Command::new("node")
        .arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/http").join(script))
        .env("SITE", format!("http://{}", site.address))
        .envs(tokens)
        .output()
        .unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{stdout}{stderr}");
}

#[test]
#[ignore = "needs Node"]
fn every_operation_answers_as_the_openapi_description_says() {
    tour("api.test.js", None);
}

#[test]
#[ignore = "needs Chromium and Node"]
fn the_dashboard_works_without_a_token() {
    tour("dashboard.test.js", None);
}

#[test]
#[ignore = "needs Chromium and Node"]
fn the_dashboard_works_with_a_token() {
    tour("dashboard.test.js", Some("sésame"));
}

#[test]
#[ignore = "needs Chromium and Node"]
fn the_dashboard_bears_haste_long_names_and_a_phone() {
    tour("handling.test.js", None);
}

#[test]
#[ignore = "needs Chromium and Node"]
fn the_dashboard_shows_only_what_a_token_may_do() {
    let broker = Shared::start();
    let mut client = broker.connect(FULL);
    fill(&mut client);
    client.ok("PUSH", json!({"queue": "orders", "jobId": "order", "data": 1}));
    let lease = client.take("orders");
    client.ok("BeginStep", with(lease.clone(), json!({"name": "paid", "call": 1, "signal": "paid"})));
    client.ok("MoveToDelayed", with(lease, json!({"delay": 0})));
    let add = |name, role, queues: &[&str], sets: &[&str]| {
        let [queues, sets] = [queues, sets].map(|patterns| patterns.iter().map(|&it| it.to_owned()).collect());
        (name, broker.file.add(name, Permissions::new(vec![role], queues, sets)).unwrap())
    };
    let of_queues =
        Role::ALL.iter().map(|&role| add(role.name(), role, &["mail", "charges", "orders", "reports"], &[]));
    run("roles.test.js", &broker.site, of_queues.chain([add("clerk", Role::Admin, &[], &["*"])]));
}
