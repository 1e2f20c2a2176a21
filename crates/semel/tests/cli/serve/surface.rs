//! bunqueue's HTTP surface, checked against its own broker and tools.
#![cfg(target_os = "linux")]

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::process::Command;

use rustix::process::{Resource, Rlimit, getrlimit, prlimit};
use serde_json::{Value, json};

use super::harness::{Server, eventually, serve};
use super::peers::{Bunqueue, modules};
use super::script::compare_http;
use crate::http::bunqueue::routes;
use crate::http::send;

const SCRIPTS: [(&str, &str); 4] = [
    ("jobs", include_str!("scripts/http-jobs.txt")),
    ("queues", include_str!("scripts/http-queues.txt")),
    ("events", include_str!("scripts/http-events.txt")),
    ("differences", include_str!("scripts/http-differences.txt")),
];

fn semel(arguments: &[&str]) -> (Server, SocketAddr) {
    let mut server = Server::start(&[&["--http", "127.0.0.1:0"], arguments].concat());
    let http = server.next_address();
    (server, http)
}

#[test]
#[ignore = "needs bunqueue"]
fn the_same_http_scripts_get_the_same_answers_from_bunqueue() {
    let mut findings = Vec::new();
    for (name, script) in SCRIPTS {
        // No webhook of a script is ever called, and with this flag its host is not looked up either.
        let (bunqueue, (semel, http)) = (Bunqueue::start(&[]), semel(&["--allow-private-webhooks"]));
        let found = compare_http([(bunqueue.address, bunqueue.http), (semel.address, http)], script);
        findings.extend(found.iter().map(|finding| format!("http-{name}.txt, {finding}")));
    }
    assert!(findings.is_empty(), "{}", findings.join("\n"));
}

#[test]
fn every_route_is_in_a_script_and_in_the_manual() {
    let manual = include_str!("../../../../../docs/bunqueue.md");
    let lines = SCRIPTS.iter().flat_map(|(_, script)| script.lines()).filter_map(|line| line.split_once(" {"));
    let pieces = |request: &str| -> Vec<String> {
        let request = request.rsplit(" = ").next().unwrap().split('?').next().unwrap();
        request.split(['<', '>']).step_by(2).collect::<String>().split('/').map(str::to_owned).collect()
    };
    let played: Vec<_> = lines.map(|(request, _)| pieces(request)).collect();
    for route in routes() {
        let wanted = pieces(route);
        let fits = |request: &Vec<String>| {
            request.len() == wanted.len() && wanted.iter().zip(request).all(|(a, b)| a == b || a.starts_with('{'))
        };
        assert!(played.iter().any(fits), "no script has {route}");
        let last = wanted.last().unwrap();
        assert!(
            manual.contains(&format!("/{last}`")) || manual.contains(&format!("/{last}?")),
            "{route} is not listed"
        );
    }
}

/// Runs bunqueue's program, and returns whether it succeeded and what it printed.
fn tool(arguments: &[&str]) -> (bool, String) {
    let mut bun = Command::new(modules().join(".bin/bun"));
    let output = bun.arg(modules().join("bunqueue/dist/cli/index.js")).args(arguments).output().unwrap();
    (output.status.success(), String::from_utf8(output.stdout).unwrap())
}

/// Leaves the broker no room, and pushes until it has noticed.
fn fill_disk(server: &Server, http: SocketAddr) {
    let limit = Rlimit { current: Some(1 << 20), ..getrlimit(Resource::Fsize) };
    prlimit(Some(server.pid()), Resource::Fsize, limit).unwrap();
    let job = json!({"data": "x".repeat(50_000)}).to_string();
    let mut pushes = std::iter::repeat_with(|| send(http, "POST /queues/large/jobs", &[], &job));
    let refused = pushes.find(|response| response.status != 200).unwrap();
    assert_eq!((refused.status, &refused.json()["ok"]), (503, &json!(false)));
}

#[test]
#[ignore = "needs bunqueue"]
fn doctor_and_healthcheck_tell_a_sound_broker_from_a_troubled_one() {
    // `doctor` takes the TCP port, and asks the one after it.
    let check = |http: SocketAddr| {
        let (sound, report) =
            tool(&["doctor", "--host", "127.0.0.1", "--port", &(http.port() - 1).to_string(), "--json"]);
        let (healthy, _) = tool(&["healthcheck", &format!("http://{http}/health")]);
        (sound, healthy, serde_json::from_str::<Value>(&report).unwrap()["health"]["queues"]["dlq"].take())
    };
    let (_guarded, http) = semel(&["--token", "secret"]);
    assert_eq!(check(http), (true, true, Value::Null));

    let (server, http) = semel(&[]);
    assert_eq!(check(http), (true, true, json!(0)));
    let mut client = server.connect();
    let id = client.push("q", json!(1));
    client.ok("Discard", json!({"id": id}));
    assert_eq!(check(http), (false, true, json!(1)));
    fill_disk(&server, http);
    assert_eq!(check(http), (false, false, Value::Null));
}

/// Each series of `/prometheus`, with its labels.
fn scrape(http: SocketAddr) -> BTreeMap<String, f64> {
    let page = send(http, "GET /prometheus", &[], "");
    assert!(page.status == 200 && page.head.contains("content-type: text/plain; version=0.0.4"));
    let samples = page.body.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    samples
        .map(|line| line.rsplit_once(' ').unwrap())
        .map(|(name, value)| (name.into(), value.parse().unwrap()))
        .collect()
}

/// What bunqueue's alert rules on jobs and workers read, and the series for each queue that its manual alerts on.
const ALERTED: &str = r#"jobs_dlq jobs_waiting jobs_prioritized jobs_delayed jobs_active jobs_completed
    jobs_pushed_total jobs_pulled_total jobs_completed_total jobs_failed_total
    workers_registered workers_active worker_active_jobs worker_concurrency_slots
    workers_processed_total workers_failed_total cron_jobs_registered queue_metrics_exported queue_metrics_omitted
    queue_jobs_waiting{queue="a"} queue_jobs_prioritized{queue="a"} queue_jobs_delayed{queue="a"}
    queue_jobs_active{queue="a"} queue_jobs_dlq{queue="a"} connections{transport="tcp"}"#;

#[test]
#[ignore = "needs bunqueue"]
fn what_the_alert_rules_read_moves_as_it_does_on_bunqueue() {
    let (bunqueue, folder) = (Bunqueue::start(&[("METRICS_MAX_QUEUES", "1")]), tempfile::tempdir().unwrap());
    let mut command = serve(folder.path().join("queue.db"));
    let mut semel = Server::run(command.envs([("TCP_PORT", "0"), ("HTTP_PORT", "0"), ("METRICS_MAX_QUEUES", "1")]));
    let http = semel.next_address();
    let idle = scrape(http);

    let mut clients = [bunqueue.connect(), semel.connect()];
    for client in &mut clients {
        let mut push = |count, job| client.ok("PUSHB", json!({"queue": "a", "jobs": vec![job; count]}));
        push(9, json!({"data": 1, "maxAttempts": 1}));
        push(5, json!({"data": 1, "delay": 600_000}));
        for command in ["ACK", "ACK", "FAIL"] {
            let lease = client.take("a");
            client.ok(command, lease);
        }
        client.ok("PULLB", json!({"queue": "a", "count": 4, "owner": "w", "lockTtl": 600_000}));
        client.ok("PUSHB", json!({"queue": "a", "jobs": vec![json!({"data": 1, "priority": 1}); 7]}));
        // An attempt that is retried is no failure to the alert on their rate.
        client.push("b", json!(1));
        let lease = client.take("b");
        client.ok("FAIL", lease.clone());
        client.ok("Cancel", json!({"id": lease["id"]}));
        client.push("b", json!(1));
        client.ok("RegisterWorker", json!({"workerId": "w", "name": "w", "queues": ["a"], "concurrency": 8}));
        client.ok("Heartbeat", json!({"id": "w", "activeJobs": 4, "processed": 2, "failed": 1}));
        client.ok("Cron", json!({"name": "s", "queue": "b", "data": 1, "repeatEvery": 600_000}));
        client.ok("Pause", json!({"queue": "a"}));
    }
    let (theirs, ours) = (scrape(bunqueue.http), scrape(http));
    for series in ALERTED.split_whitespace().map(|name| format!("bunqueue_{name}")) {
        assert!(
            ours[&series] > 0.0 && idle.get(&series).map_or(series.contains("{queue"), |idle| *idle == 0.0),
            "{series}"
        );
        assert_eq!(ours[&series], theirs[&series], "{series}");
    }
    for command in ["push", "pull", "ack"] {
        assert!(ours[&format!("bunqueue_{command}_duration_seconds_bucket{{le=\"+Inf\"}}")] > 0.0, "{command}");
    }

    // Prometheus reads `le="1"` and `le="1.0"` alike.
    let left_out =
        |series: &&String| !ours.contains_key(*series) && !ours.contains_key(&series.replace("\"}", ".0\"}"));
    let declared = ["_heap_", "bunqueue_backup_", "process_cpu_", "bunqueue_build_info"];
    let missing: Vec<_> =
        theirs.keys().filter(left_out).filter(|it| !declared.iter().any(|a| it.contains(a))).collect();
    assert!(missing.is_empty(), "{missing:?}");
}

#[test]
fn a_full_disk_shows_in_health_readiness_and_metrics() {
    let (server, http) = semel(&[]);
    let storage = || ["degraded", "disk_full"].map(|name| scrape(http)[&format!("bunqueue_storage_{name}")]);
    assert_eq!(storage(), [0.0; 2]);
    fill_disk(&server, http);
    assert_eq!(storage(), [1.0; 2]);
    for path in ["/health", "/ready"] {
        let response = send(http, &format!("GET {path}"), &[], "");
        assert_eq!((response.status, &response.json()["storage"]["diskFull"]), (503, &json!(true)), "{path}");
    }
    assert_eq!(send(http, "GET /live", &[], "").status, 200);
    prlimit(Some(server.pid()), Resource::Fsize, getrlimit(Resource::Fsize)).unwrap();
    eventually("it is healthy again", || send(http, "GET /health", &[], "").json()["status"] == "healthy");
}
