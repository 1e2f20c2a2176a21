//! bunqueue's routes have the guards of our own, and keep a token to its queues.

use std::process::Command;

use serde_json::json;

use super::{Response, Site};
use crate::harness::{SEMEL, eventually};
use crate::serve::stream::Events;

/// The method and path of each row of the broker's table.
pub(crate) fn routes() -> Vec<&'static str> {
    let table = include_str!("../../../../semel-broker/src/http/bunqueue/table.rs");
    let routes: Vec<_> = table.split("Route::new(\"").skip(1).map(|row| row.split_once('"').unwrap().0).collect();
    assert!(routes.len() > 70);
    routes
}

/// Every route that needs a token, with this in the place of each parameter.
fn requests(name: &str) -> impl Iterator<Item = String> {
    let all = routes().into_iter().chain(["GET /prometheus", "GET /events", "GET /events/queues/{queue}"]);
    all.map(move |route| {
        route.split('/').map(|part| if part.starts_with('{') { name } else { part }).collect::<Vec<_>>().join("/")
    })
}

/// A broker with the full token `root`, and named ones for the queues `ours.*`.
struct Team {
    site: Site,
    admin: String,
    reader: String,
    folder: tempfile::TempDir,
}

fn token(folder: &tempfile::TempDir, arguments: &str) -> String {
    let mut command = Command::new(SEMEL);
    command.arg("token").args(arguments.split(' ')).arg("--tokens").arg(folder.path().join("tokens"));
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

impl Team {
    fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let [admin, reader] =
            ["admin", "read"].map(|role| token(&folder, &format!("new {role} --role {role} --queues ours.*")));
        let site = Site::start(&["--token", "root", "--tokens", folder.path().join("tokens").to_str().unwrap()]);
        Self { site, admin, reader, folder }
    }

    fn send(&self, token: &str, request: &str, body: &str) -> Response {
        self.site.send(request, &[&format!("Authorization: Bearer {token}")], body)
    }

    /// A queue, and a job, a schedule and a worker of the same name.
    fn fill(&self, name: &str) {
        for (request, body) in [
            (format!("POST /queues/{name}/jobs"), json!({"data": "private", "jobId": name})),
            ("POST /crons".into(), json!({"name": name, "queue": name, "data": 1, "repeatEvery": 600_000})),
            ("POST /workers".into(), json!({"name": name, "workerId": name, "queues": [name]})),
        ] {
            assert_eq!(self.send("root", &request, &body.to_string()).json()["ok"], true);
        }
    }

    /// All that the routes can tell of it, but for the time.
    fn state(&self, name: &str) -> Vec<String> {
        let about = routes().into_iter().zip(requests(name)).filter(|(route, _)| {
            route.starts_with("GET") && route.contains('{') && !route.ends_with("/jobs") && !route.contains("dashboard")
        });
        let without_uptime = |body: String| body.split("\"uptime\"").next().unwrap().to_owned();
        about.map(|(_, request)| without_uptime(self.send("root", &request, "").body)).collect()
    }
}

/// A body that every route accepts.
fn body_for(name: &str) -> String {
    json!({
        "data": 2, "name": name, "queue": name, "queues": [name], "ids": [name], "count": 1, "delay": 9, "priority": 1,
        "limit": 1, "timeout": 1, "progress": 1, "message": "m", "enabled": false, "autoRetry": true, "activeJobs": 9,
        "repeatEvery": 9000, "jobs": [{"data": 2}], "url": "http://127.0.0.1:0/", "events": ["job.failed"],
    })
    .to_string()
}

#[test]
fn every_route_needs_a_token_and_keeps_it_to_its_role_and_queues() {
    let team = Team::start();
    ["theirs", "ours.a"].iter().for_each(|name| team.fill(name));
    let before = [team.state("theirs"), team.state("ours.a")];
    for request in requests("theirs") {
        for token in ["", "wrong"] {
            let refused = team.send(token, &request, "");
            assert_eq!((refused.status, &refused.json()["error"]), (401, &json!("Unauthorized")), "{request}");
        }
        if request == "GET /events" {
            continue;
        }
        let answer = team.send(&team.admin, &request, &body_for("theirs"));
        let names_queue = request.contains("/queues/theirs");
        assert!(!names_queue || answer.status == 403 || answer.json()["workers"] == json!([]), "{request}");
        let lists = request.starts_with("GET") && !request.contains("theirs");
        assert!(!(answer.body.contains("private") || lists && answer.body.contains("theirs")), "{request}");
    }
    for request in requests("ours.a").filter(|request| !request.starts_with("GET") || request.ends_with("/jobs")) {
        let answer = team.send(&team.reader, &request, &body_for("ours.a"));
        assert!(answer.status == 403 || request.ends_with("/wait"), "{request}: {}", answer.body);
    }
    assert_eq!([team.state("theirs"), team.state("ours.a")], before);

    let page = team.send(&team.reader, "GET /prometheus", "").body;
    for series in ["jobs_waiting", "jobs_pushed_total", "workers_active", "cron_jobs_registered"] {
        assert!(page.contains(&format!("\nbunqueue_{series} 1\n")), "{series}: {page}");
    }
    assert!(page.contains("\nbunqueue_storage_degraded 0\n") && page.contains("{queue=\"ours.a\"} 1"));
    assert!(page.contains("\nbunqueue_backup_enabled 0\n"));
    let waiting = |token| team.send(token, "GET /health", "").json()["queues"]["waiting"].as_u64();
    assert_eq!([waiting(""), waiting(&team.reader), waiting("root")], [None, Some(1), Some(2)]);
}

#[test]
fn a_stream_has_only_its_tokens_queues_and_ends_with_the_token_or_the_broker() {
    let mut team = Team::start();
    let open = |path, token| Events::open(team.site.address, path, token);
    let mut scoped = ["/events", "/events/queues/ours.a"].map(|path| open(path, &team.reader));
    let mut whole = open("/events", "root");
    ["theirs", "ours.a"].iter().for_each(|name| team.fill(name));
    assert_eq!(whole.named("job:pushed")["queue"], "theirs");
    for (stream, last) in scoped.iter_mut().zip(["stats:snapshot", "queue:counts"]) {
        assert_eq!(stream.named("job:pushed")["queue"], "ours.a");
        let last =
            stream.inspect(|event| assert!(!event.to_string().contains("theirs"))).find(|it| it["event"] == last);
        assert_eq!(last.unwrap()["data"]["waiting"], 1);
    }

    let streams = || team.send("root", "GET /health", "").json()["connections"]["sse"].take();
    token(&team.folder, "revoke read");
    eventually("its streams have ended", || streams() == 1);
    scoped.into_iter().flatten().for_each(drop);
    drop(open("/events", "root"));
    eventually("a stream that was left is forgotten", || streams() == 1);
    team.site.server.stop();
    assert!(whole.all(|event| event["data"].is_object()) && !team.site.server.log().contains("undelivered"));
}

#[test]
fn a_page_of_another_site_gets_nothing_and_takes_no_job() {
    let site = Site::start(&[]);
    site.server.connect().push("q", json!(1));
    for request in requests("q") {
        for header in ["Origin: http://other.example", "Sec-Fetch-Site: cross-site", "Host: other.example"] {
            assert_eq!(site.send(&request, &[header], "").status, 403, "{request} with {header}");
        }
    }
    // What a picture on such a page sends over plain HTTP, and what a checker of links does.
    assert_eq!(site.send("GET /queues/q/jobs", &["User-Agent: Mozilla/5.0"], "").status, 403);
    assert_eq!(site.send("HEAD /queues/q/jobs", &[], "").status, 405);
    let probed = site.send("GET /health", &["Host: other.example"], "").json();
    assert_eq!((&probed["status"], probed.get("queues")), (&json!("healthy"), None));

    let pulled = site.send("GET /queues/q/jobs", &["User-Agent: Mozilla/5.0", "Authorization: none"], "");
    assert_eq!(pulled.json()["job"]["data"], 1);
}

#[test]
fn bad_input_is_refused_with_its_cause_and_a_repeated_key_adds_nothing() {
    let site = Site::start(&[]);
    for request in requests("%ff").chain(requests("q")).filter(|request| !request.contains("/events")) {
        for body in ["[]", "{\"jobs\": [1], \"ids\": 1, \"config\": 1, \"timeout\": \"x\"}"] {
            assert!(site.send(&format!("{request}?limit=-1e99&offset=NaN"), &[], body).status < 500, "{request}");
        }
    }
    assert_eq!(site.get("/events/queues/*").status, 400);
    let too_long = site.send("POST /queues/q/jobs", &["Content-Length: 99999999"], "");
    assert_eq!((too_long.status, &too_long.json()["ok"]), (413, &json!(false)));
    let inexact = site.send("POST /queues/q/jobs", &[], r#"{"data": 12345678901234567891}"#).json();
    assert!(inexact["detail"].as_str().unwrap().contains("12345678901234567891"), "{inexact}");

    for (path, key) in [("jobs", "Idempotency-Key: one"), ("jobs/bulk", "Idempotency-Key: other")] {
        let body = "\u{feff}{\"data\": 1, \"jobs\": [{\"data\": 2}]}\r\n";
        let push = || site.send(&format!("POST /queues/once/{path}"), &[key], body).json()["replayed"].as_bool();
        assert_eq!([push(), push()], [None, Some(true)]);
    }
    assert_eq!(site.get("/queues/once/count").json()["count"], 2);
}
