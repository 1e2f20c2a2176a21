//! `semel relay`, on SQLite and PostgreSQL.

#![allow(clippy::unwrap_used, reason = "in a test's helpers too, a panic is the report")]

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use semel_broker::{Broker, Options, Storage};
use semel_client::Connection;
use semel_once::sql::Driver;
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::harness::{Monitored, PATIENCE, SEMEL, eventually, setting};

const THREE_ROWS: &str = "INSERT INTO semel_outbox (queue, data) VALUES ('q', '1'), ('q', '2'), ('q', '3')";

struct Site {
    db: String,
    link: Box<dyn Driver>,
    broker: Broker,
    runtime: Runtime,
    _folder: TempDir,
}

struct Relay(Child);

impl Drop for Relay {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

impl Site {
    fn new(postgres: bool) -> Self {
        let (folder, runtime) = (TempDir::new().unwrap(), Runtime::new().unwrap());
        let (db, link): (String, Box<dyn Driver>) = if postgres {
            let (server, schema) = (setting("SEMEL_TEST_POSTGRES"), format!("relay_{:x}", fastrand::u64(..)));
            let db = format!("{server}?options=-csearch_path%3D{schema}");
            let (client, connection) = runtime.block_on(semel_once::postgres::connect(&db)).unwrap();
            runtime.spawn(connection);
            runtime.block_on(client.batch_execute(&format!("CREATE SCHEMA {schema}"))).unwrap();
            (db, Box::new(std::sync::Arc::new(client)))
        } else {
            let db = folder.path().join("shop.db").display().to_string();
            let file = rusqlite::Connection::open(&db).unwrap();
            file.busy_timeout(PATIENCE).unwrap();
            (db, Box::new(std::sync::Arc::new(std::sync::Mutex::new(file))))
        };
        Self { db, link, broker: Broker::start(Options::new(Storage::Memory)).unwrap(), runtime, _folder: folder }
    }

    fn command(&self, words: &str) -> Command {
        let mut command = Command::new(SEMEL);
        command.arg("relay").args(words.split_whitespace()).stderr(Stdio::piped());
        command.env("SEMEL_OUTBOX_DB", &self.db).env("SEMEL_BROKER", self.broker.address().to_string());
        command
    }

    fn run(&self, words: &str) -> (i32, String) {
        let output = self.command(words).output().unwrap();
        (output.status.code().unwrap(), String::from_utf8(output.stderr).unwrap())
    }

    /// Returns once the relay has written a line that holds `text`.
    fn start(&self, text: &str) -> Relay {
        let mut relay = Relay(self.command("--migrate").spawn().unwrap());
        let mut lines = BufReader::new(relay.0.stderr.as_mut().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().contains(text)));
        relay
    }

    fn sql(&mut self, script: &'static str) {
        self.runtime.block_on(self.link.run_script(script)).unwrap();
    }

    /// The rows in the outbox, and the jobs on the broker.
    fn counts(&mut self) -> (i64, u64) {
        let queue = Connection::new(self.broker.address().to_string()).queue::<()>("q");
        let mut rows = self.runtime.block_on(self.link.run_query("SELECT count(*) FROM semel_outbox", vec![])).unwrap();
        (rows[0].integer("count").unwrap(), self.runtime.block_on(queue.count()).unwrap())
    }
}

macro_rules! on_both_databases {
    ($($test:ident),+ $(,)?) => {
        mod sqlite {
            $(#[test] fn $test() { super::$test(super::Site::new(false)) })+
        }
        mod postgres {
            $(#[test] #[ignore = "needs PostgreSQL"] fn $test() { super::$test(super::Site::new(true)) })+
        }
    };
}

on_both_databases!(
    a_relay_killed_between_push_and_delete_adds_nothing_twice,
    two_relays_share_an_outbox_and_stop_when_asked,
    the_printed_schema_works_and_a_bad_row_is_a_finding,
    rows_of_one_key_are_one_job_however_their_json_was_written,
    health_and_metrics_show_an_outage_and_the_backlog,
);

fn a_relay_killed_between_push_and_delete_adds_nothing_twice(mut site: Site) {
    assert_eq!(site.run("--migrate --until-empty"), (0, "0 rows relayed\n".into()));
    site.sql(THREE_ROWS);
    // The rows cannot be deleted while others refer to them.
    site.sql("CREATE TABLE holds (row_id bigint REFERENCES semel_outbox); INSERT INTO holds VALUES (1)");
    drop(site.start("trying again"));
    assert_eq!(site.counts(), (3, 3));
    site.sql("DROP TABLE holds");
    assert_eq!(site.run("--until-empty"), (0, "3 rows relayed\n".into()));
    assert_eq!(site.counts(), (0, 3));
}

fn two_relays_share_an_outbox_and_stop_when_asked(mut site: Site) {
    let relays = [site.start("relaying"), site.start("relaying")];
    (0..30).for_each(|_| site.sql(THREE_ROWS));
    for mut relay in relays {
        site.sql(THREE_ROWS);
        eventually("the outbox is empty", || site.counts().0 == 0);
        kill_process(Pid::from_child(&relay.0), Signal::TERM).unwrap();
        assert_eq!(relay.0.wait().unwrap().code(), Some(0));
    }
    assert_eq!(site.counts(), (0, 96));
}

fn the_printed_schema_works_and_a_bad_row_is_a_finding(mut site: Site) {
    let (code, message) = site.run("--until-empty");
    assert!(code == 2 && message.contains("has no outbox; check --db, or add --migrate"), "{message}");
    let dialect = if site.db.contains("://") { "postgres" } else { "sqlite" };
    let printed = site.command("schema").arg(dialect).output().unwrap();
    site.sql(String::from_utf8(printed.stdout).unwrap().leak());
    site.sql(r#"INSERT INTO semel_outbox (queue, data, options) VALUES ('q', '0', '{"\u001b[2J": 1}')"#);
    site.sql(THREE_ROWS);
    let (code, message) = site.run("--until-empty");
    assert!(code == 1 && message.contains("row 1 was refused: options") && !message.contains('\x1b'), "{message}");
    assert_eq!(site.counts(), (1, 3));

    site.sql("INSERT INTO semel_outbox_version VALUES (2)");
    let (code, message) = site.run("--migrate --until-empty");
    assert!(code == 2 && message.contains("upgrade semel"), "{message}");
}

fn rows_of_one_key_are_one_job_however_their_json_was_written(mut site: Site) {
    site.run("--migrate --until-empty");
    site.sql(
        r#"INSERT INTO semel_outbox (queue, data, options, key)
           VALUES ('q', '{"a": 1, "b": 2}', '[]', 'k'), ('q', '{"b": 2, "a": 1.0}', '{}', 'k')"#,
    );
    assert_eq!(site.run("--until-empty"), (0, "2 rows relayed\n".into()));
    assert_eq!(site.counts(), (0, 1));
}

fn health_and_metrics_show_an_outage_and_the_backlog(mut site: Site) {
    let relay = Monitored::start(&mut site.command("--migrate"));
    let metric = |name: &str| relay.metric(&format!("semel_relay_{name}"));
    site.sql(THREE_ROWS);
    site.sql(r#"INSERT INTO semel_outbox (queue, data, options) VALUES ('q', '0', '{"misspelt": 1}')"#);
    eventually("the rows are dealt with", || [metric("rows_total"), metric("refused_rows")] == [3.0, 1.0]);
    eventually("it is ready", || relay.get("/readyz").0 == 200);
    assert_eq!(
        ["waiting_rows", "oldest_row_age_seconds", "broker_up", "database_up"].map(metric),
        [0.0, 0.0, 1.0, 1.0]
    );
    assert!(metric("last_success_timestamp_seconds") > 1e9);

    // Also with nothing to relay, the broker's absence shows.
    drop(std::mem::replace(&mut site.broker, Broker::start(Options::new(Storage::Memory)).unwrap()));
    assert_eq!((relay.get("/readyz"), relay.get("/healthz").0), ((503, "the broker does not answer\n".into()), 200));
    site.sql("INSERT INTO semel_outbox (queue, data, created_at) VALUES ('q', '4', '2020-01-01 00:00:00')");
    eventually("a round fails", || metric("failures_total") > 0.0);
    assert_eq!(["waiting_rows", "broker_up"].map(metric), [1.0, 0.0]);
    assert!(metric("oldest_row_age_seconds") > 1e8);
}
