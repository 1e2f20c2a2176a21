//! Several brokers on one PostgreSQL namespace.

use std::collections::HashSet;
use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::thread;

use rustix::process::Signal;
use serde_json::json;

use super::durability::{Promises, charges_nothing_for};
use super::harness::{Server, eventually, lease, refusal, serve, setting};

fn psql(url: &str, sql: &str) -> String {
    let psql = Path::new(&setting("SEMEL_TEST_PG_BIN")).join("psql");
    let output = Command::new(psql).args(["-XqAt", "-v", "ON_ERROR_STOP=1", url, "-c", sql]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

struct Namespace {
    url: String,
    name: String,
}

impl Namespace {
    fn new() -> Self {
        Self { url: setting("SEMEL_TEST_POSTGRES"), name: format!("queue_{}", fastrand::u64(..)) }
    }

    fn command(&self) -> Command {
        let mut command = serve(&self.url);
        command.args(["--namespace", &self.name]);
        command
    }

    /// Starts them all at once, as a deployment does.
    fn brokers<const N: usize>(&self) -> [Server; N] {
        thread::scope(|scope| {
            [(); N].map(|()| scope.spawn(|| Server::run(&mut self.command()))).map(|t| t.join().unwrap())
        })
    }

    fn sql(&self, sql: &str) -> String {
        psql(&self.url, &format!("CREATE SCHEMA IF NOT EXISTS {0}; SET search_path = {0}; {sql}", self.name))
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn server_sent_events_of_all_queues_cross_brokers() {
    let namespace = Namespace::new();
    let [producer] = namespace.brokers();
    let mut watcher = Server::run(namespace.command().args(["--http", "127.0.0.1:0"]));
    let mut events = super::stream::Events::open(watcher.next_address(), "/events", "");
    for queue in ["one", "another"] {
        let id = producer.connect().push(queue, json!(1));
        assert_eq!(events.named("job:pushed")["jobId"], id);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn steps_signals_and_undo_cross_brokers() {
    let brokers: [Server; 2] = Namespace::new().brokers();
    let [mut a, mut b] = brokers.each_ref().map(Server::connect);
    let step = |lease: &serde_json::Value, name: &str, signal: Option<&str>| {
        json!({
            "id": lease["id"], "token": lease["token"], "name": name, "call": name.len(), "signal": signal, "undo": true,
            "outcome": "done", "result": 7, "delay": 0, "unrecoverable": true,
        })
    };
    let id = a.push("q", json!(1));
    let lease = a.take("q");
    assert_eq!(a.ok("BeginStep", step(&lease, "charge", None))["state"], "run");
    b.ok("EndStep", step(&lease, "charge", None));
    assert_eq!(a.ok("BeginStep", step(&lease, "pay", Some("paid")))["state"], "wait");
    a.ok("MoveToDelayed", step(&lease, "", None));

    let poll = a.park("PULL", json!({"queue": "q", "owner": "w"}));
    b.ok("SignalJob", json!({"id": id, "name": "paid", "data": 5}));
    let lease = json!({"id": id, "token": a.reply(&poll)["token"]});
    assert_eq!(b.ok("BeginStep", step(&lease, "charge", None))["result"], 7);
    assert_eq!(a.ok("BeginStep", step(&lease, "pay", Some("paid")))["result"], 5);
    b.ok("FAIL", step(&lease, "", None));

    let lease = b.take("q");
    assert_eq!(a.ok("BeginStep", step(&lease, "charge", None))["state"], "undo");
    b.ok("EndStep", step(&lease, "charge", None));
    a.ok("MoveToDelayed", step(&lease, "", None));
    assert_eq!(b.count("q", "failed"), 1);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn polls_waits_and_events_cross_brokers_but_not_namespaces() {
    let ([a, b, c], [apart]) = (Namespace::new().brokers(), Namespace::new().brokers());
    let (mut producer, mut worker, mut watcher) = (a.connect(), b.connect(), c.connect());
    watcher.ok("SubscribeEvents", json!({"queue": "q"}));
    for number in 0..20 {
        let poll = worker.park("PULL", json!({"queue": "q", "owner": "w"}));
        let id = producer.push("q", json!(number));
        let wait = producer.park("WaitJob", json!({"id": id}));
        let mut lease = lease(&worker.reply(&poll));
        lease["result"] = number.into();
        // Any broker takes the acknowledgement.
        [&mut worker, &mut watcher][number as usize % 2].ok("ACK", lease);
        assert_eq!(producer.reply(&wait)["result"], number);
        assert_eq!([(); 3].map(|()| watcher.event()["eventType"].take()), ["pushed", "pulled", "completed"]);
    }
    assert_eq!(watcher.count("q", "completed"), 20);
    assert_eq!(apart.connect().count("q", "completed"), 0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn limits_ids_and_workers_hold_across_brokers() {
    let brokers: [Server; 2] = Namespace::new().brokers();
    let [mut a, mut b] = brokers.each_ref().map(Server::connect);
    a.ok("SetConcurrency", json!({"queue": "few", "limit": 3}));
    b.ok("RateLimit", json!({"queue": "slow", "limit": 4, "duration": 3_600_000}));
    for (queue, allowed) in [("few", 3), ("slow", 4)] {
        for number in 0..10 {
            let job = json!({"queue": queue, "data": 1, "jobId": format!("{queue}-{number}")});
            let sent = [a.send("PUSH", job.clone()), b.send("PUSH", job)];
            assert_eq!(a.reply(&sent[0])["id"], b.reply(&sent[1])["id"]);
        }
        let pull = json!({"queue": queue, "owner": "w", "count": 2, "lockTtl": 600_000});
        let sent = [(); 3].map(|()| (a.send("PULLB", pull.clone()), b.send("PULLB", pull.clone())));
        let replies = sent.iter().flat_map(|(on_a, on_b)| [a.reply(on_a), b.reply(on_b)]);
        assert_eq!(replies.map(|reply| reply["jobs"].as_array().unwrap().len() as u64).sum::<u64>(), allowed);
        assert_eq!((a.count(queue, "active"), b.count(queue, "waiting")), (allowed, 10 - allowed));
    }
    a.ok("RegisterWorker", json!({"name": "w", "queues": ["few"]}));
    assert_eq!(b.ok("ListWorkers", json!({}))["data"]["stats"]["total"], 1);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_tick_fires_once_and_outlives_the_broker_that_was_told_of_it() {
    let [a, b, c] = Namespace::new().brokers();
    let mut client = b.connect();
    client.ok("SubscribeEvents", json!({"queue": "q"}));
    a.connect()
        .ok("Cron", json!({"name": "s", "queue": "q", "data": 1, "schedule": "* * * * * *", "preventOverlap": false}));
    drop(a);
    let seconds: HashSet<_> = (0..4).map(|_| client.event()["timestamp"].as_f64().unwrap() as u64 / 1000).collect();
    assert_eq!(seconds.len(), 4, "two jobs came in one second");
    assert!(c.connect().count("q", "waiting") >= 4);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_broker_that_is_frozen_or_killed_under_load_stops_no_other() {
    let (namespace, promises) = (Namespace::new(), &Promises::default());
    let holder_is_stuck = "SELECT count(*) FROM pg_locks JOIN pg_stat_activity USING (pid)
                           WHERE locktype = 'advisory' AND objid = 'job'::regclass::oid AND granted
                             AND wait_event_type = 'Client' AND state_change < now() - interval '0.5 seconds'";
    thread::scope(|scope| {
        let [victim, survivor] = namespace.brokers();
        for [producer, worker] in [&victim, &survivor].map(|broker| [broker.connect(), broker.connect()]) {
            scope.spawn(move || promises.produce(producer));
            scope.spawn(move || promises.work(worker));
        }
        eventually("the victim freezes while it holds the lock", || {
            victim.signal(Signal::CONT);
            promises.progress(10);
            victim.signal(Signal::STOP);
            (0..20).any(|_| namespace.sql(&format!("DO 'BEGIN PERFORM pg_sleep(0.05); END'; {holder_is_stuck}")) == "1")
        });
        promises.progress(50);
        victim.signal(Signal::CONT);
        victim.connect().push("other", json!(1));
        drop(victim);
        promises.progress(50);
    });
    let [fresh] = namespace.brokers();
    promises.check(fresh.connect());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_database_that_blocks_or_fails_for_longer_than_a_lease_costs_no_job_an_attempt() {
    let blocks = "BEGIN; LOCK TABLE news; SELECT pg_sleep(LENGTH); COMMIT";
    let fails =
        "BEGIN; ALTER TABLE news RENAME TO gone; COMMIT; SELECT pg_sleep(LENGTH); ALTER TABLE gone RENAME TO news";
    for outage in [blocks, fails] {
        let namespace = Namespace::new();
        let [a, b] = namespace.brokers();
        charges_nothing_for(a.connect(), b.connect(), |length| {
            namespace.sql(&outage.replace("LENGTH", &length.as_secs().to_string()));
        });
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_command_that_the_database_refuses_fails_alone_and_says_nothing() {
    let namespace = Namespace::new();
    let [broker] = namespace.brokers();
    namespace.sql("ALTER TABLE body ADD CONSTRAINT private_name CHECK (position('hush' IN bytes) = 0)");
    let mut client = broker.connect();
    let sent = ["fine", "hush", "also fine"].map(|data| client.send("PUSH", json!({"queue": "q", "data": data})));
    assert_eq!(
        sent.map(|id| client.reply(&id)["error"].take()),
        [json!(null), json!("Internal server error"), json!(null)]
    );
    assert_eq!(client.count("q", "waiting"), 2);
    assert!(broker.log().contains("private_name") && !broker.log().contains("68757368"), "{}", broker.log());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_namespace_that_is_not_ours_or_is_newer_is_refused_untouched() {
    let (foreign, newer) = (Namespace::new(), Namespace::new());
    foreign.sql("CREATE TABLE customer (id int)");
    assert!(refusal(&mut foreign.command()).contains("is not a semel queue"));
    assert_eq!(
        foreign.sql("SELECT string_agg(tablename, ' ') FROM pg_tables WHERE schemaname = current_schema"),
        "customer"
    );
    drop(newer.brokers::<1>());
    newer.sql("UPDATE semel_format SET version = 2");
    assert!(refusal(&mut newer.command()).contains("has format 2"));
    assert!(refusal(serve(&newer.url).args(["--namespace", "a\"; --"])).contains("cannot be a namespace"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_operator_can_read_queues_and_states_with_sql() {
    let namespace = Namespace::new();
    let [broker] = namespace.brokers();
    let expected = super::files::fill_for_views(broker.connect());
    assert_eq!(namespace.sql(super::files::VIEW_QUERY), expected);
}

/// A server that takes only TLS connections with a password.
struct OwnServer {
    folder: tempfile::TempDir,
    port: u16,
}

impl OwnServer {
    /// PostgreSQL refuses to run as root.
    fn user() -> Option<u32> {
        rustix::process::geteuid().is_root().then_some(65534)
    }

    fn new() -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let server = Self { folder: tempfile::tempdir().unwrap(), port };
        chown(&server.folder, Self::user(), None).unwrap();
        let write = |name: &str, text: &str| {
            let path = server.folder.path().join(name);
            fs::write(&path, text).unwrap();
            fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
            chown(&path, Self::user(), None).unwrap();
        };
        write("password", "hush-password");
        server
            .tool("initdb", &["--no-sync", "--no-locale", "--encoding=UTF8", "--username=owner", "--pwfile=password"]);
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        write("data/server.crt", &identity.cert.pem());
        write("data/server.key", &identity.signing_key.serialize_pem());
        write("data/pg_hba.conf", "hostssl all all 127.0.0.1/32 scram-sha-256\n");
        // With `synchronous_commit` off, a crash would lose commits of a broker that did not turn it on for itself.
        let settings =
            "listen_addresses = '127.0.0.1'\nunix_socket_directories = ''\nssl = on\nsynchronous_commit = off";
        write("data/postgresql.conf", &format!("{settings}\npassword_encryption = 'scram-sha-256'\nport = {port}\n"));
        server.control(&["start"]);
        server
    }

    fn tool(&self, name: &str, arguments: &[&str]) -> bool {
        let mut command = Command::new(Path::new(&setting("SEMEL_TEST_PG_BIN")).join(name));
        command.args(["--pgdata", "data"]).args(arguments).current_dir(&self.folder);
        Self::user().map(|user| command.uid(user));
        command.output().unwrap().status.success()
    }

    fn control(&self, arguments: &[&str]) {
        assert!(self.tool("pg_ctl", &[&["--wait", "--log", "log"], arguments].concat()), "pg_ctl {arguments:?}");
    }

    fn url(&self, password: &str) -> String {
        let root = self.folder.path().join("data/server.crt");
        format!(
            "postgres://owner:{password}@127.0.0.1:{}/postgres?sslmode=verify-full&sslrootcert={}",
            self.port,
            root.display()
        )
    }
}

impl Drop for OwnServer {
    fn drop(&mut self) {
        self.tool("pg_ctl", &["stop", "--mode", "immediate"]);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn brokers_ride_out_a_crash_of_a_database_that_demands_tls() {
    let (database, promises) = (OwnServer::new(), &Promises::default());
    let message = refusal(&mut serve(database.url("hush-wrong")));
    assert!(message.contains("password authentication failed") && !message.contains("hush"), "{message}");

    let start = || Server::run(serve(database.url("hush-password")).args(["--log", "debug"]));
    thread::scope(|scope| {
        let brokers = [start(), start()];
        let (mut idle, mut waiting) = (brokers[0].connect(), brokers[1].connect());
        let poll = waiting.park("PULL", json!({"queue": "other", "owner": "w"}));
        for mode in ["immediate", "fast"] {
            for [producer, worker] in brokers.each_ref().map(|broker| [broker.connect(), broker.connect()]) {
                scope.spawn(move || promises.produce(producer));
                scope.spawn(move || promises.work(worker));
            }
            promises.progress(50);
            database.control(&["restart", "--mode", mode]);
        }
        idle.push("other", json!("after"));
        assert_eq!(waiting.reply(&poll)["job"]["data"], "after");

        database.control(&["stop", "--mode", "fast"]);
        assert_eq!(idle.error("PUSH", json!({"queue": "other", "data": 1})), "Internal server error");
        assert_eq!(idle.ok("StorageStatus", json!({}))["data"]["error"], "Storage is failing");
        database.control(&["start"]);
        eventually("the broker is well", || idle.ok("StorageStatus", json!({}))["data"]["error"].is_null());
        assert!(brokers.iter().all(|broker| !broker.log().contains("hush")));
    });
    promises.check(start().connect());
}

#[test]
#[ignore = "needs PostgreSQL, ../shared and PyPI"]
fn the_python_client_passes_its_own_suite() {
    let (server, database) = (setting("SEMEL_TEST_POSTGRES"), format!("suite_{}", fastrand::u64(..)));
    psql(&server, &format!("CREATE DATABASE {database}"));
    let url = format!("{}/{database}", server.rsplit_once('/').unwrap().0);
    assert_eq!(super::peers::python_suite(&["--db", &url]), (100, 0));
}
