//! Named tokens on a running broker: its routes, its connections, its file and its log.

use std::fs;
use std::path::PathBuf;

use semel_broker::{Permissions, Role, TokenFile};
use serde_json::json;
use tempfile::TempDir;

use super::{JSON, Response, Site};
use crate::harness::{Client, eventually, refusal, serve};

/// The token of `--token`.
pub(super) const FULL: &str = "full-access";

pub(super) struct Shared {
    pub(super) site: Site,
    pub(super) file: TokenFile,
    path: PathBuf,
    _folder: TempDir,
}

impl Shared {
    pub(super) fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("tokens.json");
        fs::write(&path, "").unwrap();
        let flags = ["--tokens", path.to_str().unwrap(), "--token", FULL, "--allow-private-webhooks"];
        Self { site: Site::start(&flags), file: TokenFile::new(&path), path, _folder: folder }
    }

    fn token(&self, name: &str, role: Role, queues: &str) -> String {
        self.file.add(name, Permissions::new(vec![role], vec![queues.into()], vec![])).unwrap()
    }

    pub(super) fn connect(&self, token: &str) -> Client {
        let mut client = self.site.server.connect();
        client.ok("Auth", json!({"token": token}));
        client
    }

    fn send(&self, token: &str, request: &str, body: &str) -> Response {
        self.site.send(request, &[JSON, &format!("Authorization: Bearer {token}")], body)
    }

    fn accepts(&self, token: &str) -> bool {
        self.send(token, "GET /api/v1/me", "").status == 200
    }

    fn file_is_failing(&self) -> bool {
        self.send(FULL, "GET /metrics", "").body.contains("\nsemel_token_file_failing 1")
    }

    /// Gives team b a dead letter, a schedule, a worker and a webhook, whose id is returned. All say "hush".
    fn fill_b(&self, client: &mut Client) -> String {
        client.ok("PUSH", json!({"queue": "b.hush", "jobId": "b-job", "data": "hush"}));
        let mut lease = client.take("b.hush");
        lease["unrecoverable"] = true.into();
        client.ok("FAIL", lease);
        client.ok("Cron", json!({"name": "b-schedule", "queue": "b.hush", "repeatEvery": 86_400_000, "data": 1}));
        client.ok("RegisterWorker", json!({"name": "hush", "queues": ["b.hush"]}));
        let hook =
            json!({"url": format!("http://{}/hush", self.site.address), "events": ["job.progress"], "queue": "b.hush"});
        client.ok("AddWebhook", hook)["data"]["webhookId"].as_str().unwrap().to_owned()
    }
}

#[test]
fn every_operation_needs_its_role_and_reaches_nothing_of_another_team() {
    let broker = Shared::start();
    let mut full = broker.connect(FULL);
    let webhook = broker.fill_b(&mut full);
    let tokens: Vec<_> = Role::ALL.iter().map(|&role| (role, broker.token(role.name(), role, "a.*"))).collect();
    let of_b = || {
        let paths = ["queues/b.hush", "jobs/b-job", "schedules", "webhooks"];
        paths.map(|path| broker.send(FULL, &format!("GET /api/v1/{path}"), "").body)
    };
    let (before, description) = (of_b(), broker.site.get("/api/v1/openapi.json").json());
    let mut walked = 0;
    for (path, methods) in description["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            let id = operation["operationId"].as_str().unwrap();
            let (needed, query, body) = match (&**method, id) {
                (_, "pushJob") => (Role::Produce, "", r#"{"data": 1}"#),
                (_, "pushJobs") => (Role::Produce, "", r#"{"jobs": [{"data": 1}]}"#),
                (_, "putSchedule") => (Role::Produce, "", r#"{"queue": "a.jobs", "repeatEvery": 1000}"#),
                (_, "signalJob") => (Role::Produce, "", "{}"),
                (_, "settleStep") => (Role::Admin, "", r#"{"outcome": "done"}"#),
                (_, "listWebhooks" | "listWebhookCalls") => (Role::Admin, "", ""),
                (_, "setRateLimit") => (Role::Admin, "", r#"{"max": 1, "duration": 1}"#),
                (_, "setConcurrency") => (Role::Admin, "", r#"{"limit": 1}"#),
                (_, "clean") => (Role::Admin, "", r#"{"state": "failed", "grace": 0}"#),
                (_, "liftGroupWait") => (Role::Admin, "?group=g", ""),
                ("get", _) => (Role::Read, "", ""),
                _ => (Role::Admin, "", ""),
            };
            assert_eq!(operation["x-role"], needed.name(), "{id}");
            let aims = [
                ("{queue}", "b.hush"),
                ("{id}", "b-job"),
                ("{name}", "b-schedule"),
                ("{webhook}", &webhook),
                ("{step}", "s"),
                ("{signal}", "s"),
            ];
            let aimed = aims.iter().fold(path.clone(), |path, (parameter, value)| path.replace(parameter, value));
            for (role, token) in &tokens {
                let response = broker.send(token, &format!("{} {aimed}{query}", method.to_uppercase()), body);
                if ![Role::Admin, needed].contains(role) && needed != Role::Read {
                    assert!(response.is_problem(403, "forbidden").contains("needs the role"), "{id} as {role}");
                } else if path.contains("{queue}") || id == "putSchedule" {
                    response.is_problem(403, "forbidden");
                } else if aimed != *path {
                    response.is_problem(404, "not-found");
                } else {
                    assert!(response.status == 200 && !response.body.contains("hush"), "{id}: {}", response.body);
                }
            }
            walked += 1;
        }
    }
    assert!(walked > 35 && of_b() == before);

    full.push("a.jobs", json!(1));
    let metrics = broker.send(&tokens[0].1, "GET /metrics", "").body;
    assert!(metrics.contains("a.jobs") && metrics.contains("\nsemel_workers 0"), "{metrics}");
    assert!(["hush", "b-schedule", &webhook].iter().all(|secret| !metrics.contains(secret)), "{metrics}");
}

#[test]
fn a_flows_tree_counts_the_jobs_of_another_team_and_shows_none() {
    let broker = Shared::start();
    let mut full = broker.connect(FULL);
    for (queue, id) in [("a.jobs", "parent"), ("b.jobs", "theirs"), ("a.jobs", "ours")] {
        full.ok("PUSH", json!({"queue": queue, "jobId": id, "data": {}}));
    }
    for child in ["theirs", "ours"] {
        full.ok("UpdateParent", json!({"childId": child, "parentId": "parent"}));
    }
    let tree = broker.send(&broker.token("a", Role::Read, "a.*"), "GET /api/v1/jobs/ours/flow", "").json();
    let rows: Vec<_> =
        tree["jobs"].as_array().unwrap().iter().map(|job| json!([job["id"], job["omittedChildren"]])).collect();
    assert_eq!(rows, [json!(["parent", 1]), json!(["ours", 0])]);
}

#[test]
fn a_revoked_or_narrowed_token_loses_its_connections_pulls_and_events_and_no_other_does() {
    let broker = Shared::start();
    let [revoked, narrowed, kept] = ["revoked", "narrowed", "kept"].map(|name| broker.token(name, Role::Work, "a.*"));
    let [mut lost, mut cut, mut worker] = [&revoked, &narrowed, &kept].map(|token| broker.connect(token));
    let mut full = broker.connect(FULL);
    full.push("a.held", json!(1));
    lost.take("a.held");
    for client in [&mut lost, &mut cut] {
        client.ok("SubscribeEvents", json!({"queue": "a.jobs"}));
        client.park("PULL", json!({"queue": "a.jobs"}));
    }
    let pull = worker.park("PULL", json!({"queue": "a.jobs"}));
    assert!(worker.error("SubscribeEvents", json!({"queue": "b.jobs"})).starts_with("Not permitted"));
    assert!(worker.error("Auth", json!({"token": FULL})).contains("another token"));
    assert!(worker.error("Pause", json!({"queue": "a.jobs"})).starts_with("Not permitted"));

    broker.file.revoke("revoked").unwrap();
    broker.file.change("narrowed", |permissions| permissions.queues = vec!["a.other".into()]).unwrap();
    assert!(lost.is_hung_up_on() && cut.is_hung_up_on());
    let job = full.push("a.jobs", json!(1));
    assert_eq!(worker.reply(&pull)["job"]["id"], job);
    worker.take("a.held");

    assert_eq!(broker.site.server.connect().error("Auth", json!({"token": revoked})), "Invalid token");
    broker.send(&revoked, "GET /api/v1/queues", "").is_problem(401, "unauthorized");
    assert!(broker.connect(&narrowed).error("PULL", json!({"queue": "a.jobs"})).starts_with("Not permitted"));
}

#[test]
fn a_broken_file_changes_nothing_and_an_empty_or_missing_one_revokes_all_and_none_opens_the_broker() {
    let folder = tempfile::tempdir().unwrap();
    let (path, db) = (folder.path().join("tokens.json"), folder.path().join("queue.db"));
    assert!(refusal(serve(&db).arg("--tokens").arg(&path)).contains("no file of tokens"));
    fs::write(&path, "{").unwrap();
    assert!(refusal(serve(&db).arg("--tokens").arg(&path)).contains("not a valid file") && !db.exists());
    fs::write(&path, "").unwrap();
    let alone = Site::start(&["--tokens", path.to_str().unwrap()]);
    alone.get("/api/v1/queues").is_problem(401, "unauthorized");
    assert_eq!(alone.server.connect().error("Ping", json!({})), "Not authenticated");

    let broker = Shared::start();
    let token = broker.token("ops", Role::Admin, "*");
    let in_a_clients_shell = refusal(serve(&db).arg("--tokens").arg(&broker.path).env("SEMEL_TOKEN", &token));
    assert!(in_a_clients_shell.contains("unset SEMEL_TOKEN") && !in_a_clients_shell.contains(&token));
    let (mut client, good) = (broker.connect(&token), fs::read_to_string(&broker.path).unwrap());
    fs::write(&broker.path, &good[..good.len() / 2]).unwrap();
    eventually("the fault is seen", || broker.file_is_failing());
    client.ok("Ping", json!({}));
    assert!(broker.accepts(&token) && !broker.accepts(""));
    eventually("it is logged", || broker.site.server.log().contains("the named tokens stay as they were"));

    for empty in [true, false] {
        // As an editor on Windows would save it.
        fs::write(&broker.path, format!("\u{feff}{}", good.replace('\n', "\r\n"))).unwrap();
        eventually("the file is good again", || !broker.file_is_failing());
        let mut client = broker.connect(&token);
        if empty { fs::write(&broker.path, "\n") } else { fs::remove_file(&broker.path) }.unwrap();
        assert!(client.is_hung_up_on());
        assert!(broker.file_is_failing() && !broker.accepts(&token) && !broker.accepts(""));
    }
}

#[test]
fn changes_are_logged_with_the_tokens_name_and_daily_work_is_not() {
    let broker = Shared::start();
    let (ops, shop) = (broker.token("ops", Role::Admin, "a.*"), broker.token("shop", Role::Produce, "a.*"));
    let mut client = broker.connect(&ops);
    client.push("a.jobs", json!(1));
    let lease = client.take("a.jobs");
    client.ok("ACK", lease);
    client.error("Cancel", json!({"id": "two\nlines"}));
    broker.connect(&shop).error("Drain", json!({"queue": "a.jobs"}));
    broker.send(&shop, "POST /api/v1/queues/a.jobs/pause", "").is_problem(403, "forbidden");
    assert_eq!(broker.send(&ops, "DELETE /api/v1/queues/a.jobs", "").status, 204);
    broker.connect(FULL).ok("Pause", json!({"queue": "b"}));

    let log = broker.site.server.log();
    let changes: Vec<_> = log.lines().filter_map(|line| Some(line.split_once(" change ")?.1)).collect();
    let expected = [
        r#"requested token="ops" command="Cancel" subject="two\nlines""#,
        r#"not permitted token="shop" command="Drain" queue="a.jobs""#,
        r#"not permitted token="shop" command="pause" subject="/api/v1/queues/a.jobs/pause""#,
        r#"requested token="ops" command="Obliterate" queue="a.jobs""#,
        r#"requested token="(unnamed)" command="Pause" queue="b""#,
    ];
    assert_eq!(changes, expected);
    assert!([&ops[6..], &shop[6..], FULL].iter().all(|token| !log.contains(token)));
}
