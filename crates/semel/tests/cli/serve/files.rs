//! The broker's file: whose it is, how an operator reads it, and its backups.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::thread;

use rusqlite::Connection;
use rusqlite::config::DbConfig;
use serde_json::json;

use super::durability::Promises;
use super::harness::{Client, SEMEL, Server, refusal, serve};
use super::script::{compare, play};

/// The shared-memory file is SQLite's scratch space, and the lock file is empty.
fn contents(folder: &Path) -> BTreeMap<String, Vec<u8>> {
    let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut files: BTreeMap<_, _> = files.map(|path| (path.display().to_string(), fs::read(path).unwrap())).collect();
    files.retain(|name, _| !name.ends_with("-shm") && !name.ends_with("queue.db-lock"));
    files
}

/// Leaves the change in the write-ahead log, as a crash would.
fn alter_and_crash(db: &Path, sql: &str) {
    let connection = Connection::open(db).unwrap();
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).unwrap();
    connection.execute_batch(sql).unwrap();
}

#[test]
fn a_file_that_is_not_ours_or_is_newer_is_refused_untouched() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    fs::write(path("notes.txt"), "not a database\n".repeat(100)).unwrap();
    fs::write(path("short"), "x").unwrap();
    alter_and_crash(&path("other.db"), "PRAGMA journal_mode = WAL; CREATE TABLE job (id); INSERT INTO job VALUES (1)");
    Server::on(&path("queue.db")).stop();
    alter_and_crash(&path("queue.db"), "PRAGMA user_version = 2");

    let before = contents(folder.path());
    for name in ["notes.txt", "short", "other.db"] {
        assert!(refusal(&mut serve(path(name))).contains("is not a semel queue"), "{name}");
    }
    assert!(refusal(&mut serve(path("queue.db"))).contains("has format 2, and this semel reads up to 1"));
    assert!(before == contents(folder.path()));
}

/// The fixture was written by `fill.txt`, and is never replaced. For a new format, add the file that this test leaves in
/// `target/tmp/queue.db` beside it.
#[test]
fn a_file_of_version_1_opens_whole() {
    let mut writer = Server::start(&["--allow-private-webhooks"]);
    play(writer.connect(), include_str!("fixtures/fill.txt"));
    writer.stop();
    fs::copy(writer.db(), Path::new(env!("CARGO_TARGET_TMPDIR")).join("queue.db")).unwrap();

    let old = writer.db().with_file_name("old.db");
    fs::write(&old, include_bytes!("fixtures/queue-v1.db")).unwrap();
    let (new, old) = (Server::on(&writer.db()), Server::on(&old));
    let findings = compare(new.connect(), old.connect(), include_str!("fixtures/check.txt"));
    assert!(findings.is_empty(), "{}", findings.join("\n"));
    assert_eq!(old.connect().ok("GetResult", json!({"id": "done"}))["result"], json!({"sent": true}));
}

#[test]
fn a_file_or_a_port_serves_one_broker() {
    let server = Server::start(&[]);
    assert!(refusal(&mut serve(server.db())).contains("another broker is using"));
    let (db, address) = (server.db().with_file_name("second.db"), server.address.to_string());
    let message = refusal(Command::new(SEMEL).args(["serve", "--listen", &address, "--db"]).arg(&db));
    assert!(message.contains(&format!("cannot listen on {address}")) && !db.exists(), "{message}");
    server.connect().push("q", json!(1));
}

/// Returns the rows that [`VIEW_QUERY`] must give. The queues of interest get ids of two bytes.
pub(super) fn fill_for_views(mut client: Client) -> &'static str {
    let pushes: Vec<_> = (0..130).map(|n| client.send("PUSH", json!({"queue": format!("q{n}"), "data": 1}))).collect();
    pushes.iter().for_each(|push| drop(client.reply(push)));
    let jobs = json!([{"data": 1}, {"data": 2}, {"data": 3, "delay": 600_000}, {"data": 4, "groupId": "g"}]);
    client.ok("PUSHB", json!({"queue": "mail", "jobs": jobs}));
    let lease = client.take("mail");
    client.ok("ACK", lease);
    client.ok("PULL", json!({"queue": "mail", "detach": true}));
    "1 q0 waiting\n131 mail completed\n132 mail active\n133 mail delayed\n134 mail waiting"
}

pub(super) const VIEW_QUERY: &str = "SELECT key || ' ' || queue || ' ' || state FROM jobs WHERE queue IN ('q0', 'mail') AND body_bytes > 0 ORDER BY key";

#[test]
fn an_operator_can_read_queues_and_states_with_sql() {
    let server = Server::start(&[]);
    let expected = fill_for_views(server.connect());
    let connection = Connection::open(server.db()).unwrap();
    let mut query = connection.prepare(VIEW_QUERY).unwrap();
    let rows: Vec<String> = query.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect();
    assert_eq!(rows.join("\n"), expected);
}

#[test]
fn a_backup_taken_under_load_holds_all_that_was_acknowledged_before_it() {
    let folder = tempfile::tempdir().unwrap();
    let (db, copy) = (folder.path().join("queue.db"), folder.path().join("copy.db"));
    let backup = |from: &Path, to: &Path| {
        let mut command = Command::new(SEMEL);
        command.args(["backup", "--db"]).args([from, to]);
        command
    };
    let (during, before) = (&Promises::default(), &Promises::default());
    thread::scope(|scope| {
        let server = Server::on(&db);
        let [producer, worker] = [server.connect(), server.connect()];
        let sockets = [&producer, &worker].map(|client| client.stream.try_clone().unwrap());
        let early = [scope.spawn(|| before.produce(producer)), scope.spawn(|| before.work(worker))];
        let [producer, worker] = [server.connect(), server.connect()];
        scope.spawn(|| during.produce(producer));
        scope.spawn(|| during.work(worker));
        before.progress(50);
        sockets.iter().for_each(|socket| socket.shutdown(std::net::Shutdown::Both).unwrap());
        early.into_iter().for_each(|thread| drop(thread.join().unwrap()));

        assert!(backup(&db, &copy).status().unwrap().success());
        during.progress(10);
    });
    assert!(refusal(&mut backup(&db, &copy)).contains("exists already"));
    assert!(refusal(&mut backup(&db.with_extension("missing"), &db.with_extension("new"))).contains("cannot open"));

    let restored = Server::on(&copy);
    before.check(restored.connect());
    let mut client = restored.connect();
    client.push("after", json!(1));
    let lease = client.take("after");
    client.ok("ACK", lease);
}
