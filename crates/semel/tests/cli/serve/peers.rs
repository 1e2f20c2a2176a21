//! Compatibility, checked against bunqueue's own broker and clients.

use std::collections::BTreeSet;
use std::io::Write;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use semel_broker::{Permissions, Role, TokenFile};
use serde_json::json;

use super::harness::{Client, SEMEL, Server, eventually, frame, request, serve, setting};
use super::script::compare;

pub(crate) fn modules() -> PathBuf {
    Path::new(&setting("SEMEL_TEST_BUNQUEUE")).join("node_modules")
}

fn beside_this_file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/serve").join(name)
}

pub(crate) struct Bunqueue {
    command: Command,
    process: Child,
    pub(crate) address: SocketAddr,
    pub(crate) http: SocketAddr,
    _folder: tempfile::TempDir,
}

impl Bunqueue {
    pub(crate) fn start(settings: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let [address, http] =
            [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap()).map(|port| port.local_addr().unwrap());
        let mut command = Command::new(modules().join(".bin/bun"));
        command.arg(modules().join("bunqueue/dist/main.js")).stdout(Stdio::null());
        command.envs([("TCP_PORT", address.port().to_string()), ("HTTP_PORT", http.port().to_string())]);
        command.envs([("HOST", "127.0.0.1"), ("TZ", "UTC")]).envs(settings.iter().copied());
        command.env("BUNQUEUE_DATA_PATH", folder.path().join("queue.db"));
        let bunqueue = Self { process: command.spawn().unwrap(), command, address, http, _folder: folder };
        bunqueue.connect();
        bunqueue
    }

    pub(crate) fn connect(&self) -> Client {
        eventually("bunqueue listens", || [self.address, self.http].iter().all(|it| TcpStream::connect(it).is_ok()));
        Client::connect(self.address)
    }

    fn kill(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

impl Drop for Bunqueue {
    fn drop(&mut self) {
        self.kill();
    }
}

#[test]
#[ignore = "needs bunqueue"]
fn the_same_scripts_get_the_same_replies_from_bunqueue() {
    let mut findings = Vec::new();
    for name in ["jobs", "failures", "queues", "flows", "services", "values", "differences"] {
        let script = std::fs::read_to_string(beside_this_file(&format!("scripts/{name}.txt"))).unwrap();
        let (bunqueue, semel) = (Bunqueue::start(&[]), Server::start(&[]));
        let found = compare(bunqueue.connect(), semel.connect(), &script);
        findings.extend(found.iter().map(|finding| format!("{name}.txt, {finding}")));
    }
    assert!(findings.is_empty(), "{}", findings.join("\n"));
}

#[test]
fn the_manual_and_the_script_list_the_same_differences() {
    let manual = include_str!("../../../../../docs/protocol.md");
    let section = manual.split("\n## ").find(|section| section.starts_with("Differences")).unwrap();
    let rows = section.lines().filter_map(|row| Some(row.strip_prefix("| ")?.split_once(" |")?.0));
    let headings = include_str!("scripts/differences.txt").lines().filter_map(|line| line.strip_prefix("## "));
    assert_eq!(BTreeSet::from_iter(rows.filter(|subject| *subject != "Subject")), BTreeSet::from_iter(headings));
}

#[test]
#[ignore = "needs bunqueue"]
fn only_bunqueue_charges_a_running_job_for_a_restart() {
    let (mut bunqueue, mut semel) = (Bunqueue::start(&[]), Server::start(&[]));
    let mut clients = [bunqueue.connect(), semel.connect()];
    for client in &mut clients {
        client.ok("PUSH", json!({"queue": "q", "jobId": "a", "data": 1, "durable": true}));
        client.take("q");
    }
    bunqueue.kill();
    bunqueue.process = bunqueue.command.spawn().unwrap();
    semel.stop();
    let semel = Server::on(&semel.db());
    let attempts = |mut client: Client| client.ok("GetJob", json!({"id": "a"}))["job"]["attempts"].take();
    assert_eq!([bunqueue.connect(), semel.connect()].map(attempts), [1, 0]);
}

#[test]
#[ignore = "needs bunqueue"]
fn a_pattern_without_a_zone_follows_bunqueues_machine_and_our_flag() {
    let (bunqueue, folder) = (Bunqueue::start(&[("TZ", "Asia/Tokyo")]), tempfile::tempdir().unwrap());
    let in_tokyo = Server::run(serve(folder.path().join("queue.db")).env("TZ", "Asia/Tokyo"));
    let told = Server::start(&["--timezone", "Asia/Tokyo"]);
    let hour_in_utc = |mut client: Client| {
        let cron = client.ok("Cron", json!({"name": "s", "queue": "q", "data": 1, "schedule": "0 12 * * *"}));
        cron["cron"]["nextRun"].as_u64().unwrap() / 3_600_000 % 24
    };
    assert_eq!([bunqueue.connect(), in_tokyo.connect(), told.connect()].map(hour_in_utc), [3, 12, 3]);
}

#[test]
#[ignore = "needs bunqueue"]
fn only_bunqueue_refuses_long_integers_and_limits_requests() {
    let (bunqueue, semel) = (Bunqueue::start(&[]), Server::start(&[]));
    let takes = |mut client: Client| {
        client.stream.write_all(&frame(b"\x83\xa3cmd\xa4PUSH\xa5queue\xa1q\xa4data\xcf\0\0\0\0\0\0\0\x01")).unwrap();
        let long_integer = client.read().unwrap()["ok"] == true;
        let many_requests = (0..110).all(|_| {
            client.stream.write_all(&request("Ping", "p", json!({})).repeat(100)).unwrap();
            (0..100).all(|_| client.read().unwrap()["ok"] == true)
        });
        [long_integer, many_requests]
    };
    assert_eq!([bunqueue.connect(), semel.connect()].map(takes), [[false; 2], [true; 2]]);
}

/// Runs a file of tests that use bunqueue's TypeScript client, against one broker and then the other.
fn passes_on_both_brokers(file: &str) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::copy(beside_this_file(file), folder.path().join(file)).unwrap();
    std::os::unix::fs::symlink(modules(), folder.path().join("node_modules")).unwrap();
    let (bunqueue, semel) = (Bunqueue::start(&[("AUTH_TOKENS", "secret")]), Server::start(&["--token", "secret"]));
    for (broker, address) in [("bunqueue", bunqueue.address), ("semel", semel.address)] {
        let mut bun = Command::new(modules().join(".bin/bun"));
        bun.args(["test", "--timeout", "60000"]).current_dir(&folder).env("PORT", address.port().to_string());
        let output = bun.output().unwrap();
        assert!(output.status.success(), "on {broker}: {}", String::from_utf8_lossy(&output.stderr));
    }
}

#[test]
#[ignore = "needs bunqueue"]
fn the_typescript_client_works() {
    passes_on_both_brokers("client.test.mjs");
}

#[test]
#[ignore = "needs bunqueue"]
fn the_stock_worker_starts_runs_late_and_closes_alike_on_both_brokers() {
    passes_on_both_brokers("worker.test.mjs");
}

#[test]
#[ignore = "needs bunqueue"]
fn stock_clients_and_workers_need_only_their_natural_role() {
    let (folder, file) = (tempfile::tempdir().unwrap(), "roles.test.mjs");
    std::fs::copy(beside_this_file(file), folder.path().join(file)).unwrap();
    std::os::unix::fs::symlink(modules(), folder.path().join("node_modules")).unwrap();
    let (tokens, mut bun) = (folder.path().join("tokens.json"), Command::new(modules().join(".bin/bun")));
    for &role in Role::ALL {
        let permissions = Permissions::new(vec![role], vec!["a.*".into()], vec![]);
        bun.env(role.name(), TokenFile::new(&tokens).add(role.name(), permissions).unwrap());
    }
    let semel = Server::start(&["--tokens", tokens.to_str().unwrap(), "--log", "debug"]);
    bun.args(["test", "--timeout", "60000"]).current_dir(&folder).env("PORT", semel.address.port().to_string());
    let output = bun.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    // The client passes over some refusals in silence. Only the three that the file asks for may have happened.
    assert_eq!(semel.log().matches("not permitted").count(), 3);
}

/// Runs the Python client's own suite, and returns how many of its tests passed and failed.
pub(super) fn python_suite(arguments: &[&str]) -> (u32, u32) {
    let tool = Path::new(&setting("SEMEL_TEST_SHARED")).join("tools/client-suite");
    // The tool installs the suite on first use, and two runs must not do that at once.
    static TURN: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _turn = TURN.lock();
    let output = Command::new("python3").arg(tool).args(["--semel", SEMEL]).args(arguments).output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    eprintln!("{report}{}", String::from_utf8_lossy(&output.stderr));
    let words: Vec<_> = report.lines().last().unwrap_or_default().split(' ').collect();
    let [passed, "passed,", failed, "failed"] = words[..] else { panic!("the suite did not finish") };
    (passed.parse().unwrap(), failed.parse().unwrap())
}

#[test]
#[ignore = "needs ../shared and PyPI"]
fn the_python_client_passes_its_own_suite() {
    assert_eq!(python_suite(&[]), (100, 0));
}
