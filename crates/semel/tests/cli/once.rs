//! `semel once`, on SQLite and PostgreSQL.

#![allow(clippy::unwrap_used, reason = "in a test's helpers too, a panic is the report")]

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::harness::eventually;

/// Notes a run, says so, and waits for a line on stdin, in a process that the command has started.
const WAITING: &str = "echo $SEMEL_PROVIDER_KEY >> runs; sh -c 'echo started; read line'; echo finished";
const QUICK: &str = "echo $SEMEL_PROVIDER_KEY >> runs; echo attempt $SEMEL_ATTEMPT";

struct Site {
    folder: TempDir,
    db: String,
}

impl Site {
    fn sqlite() -> Self {
        Self { folder: TempDir::new().unwrap(), db: "once.db".into() }
    }

    fn postgres() -> Self {
        let server = env::var("SEMEL_TEST_POSTGRES").expect("SEMEL_TEST_POSTGRES");
        let schema = format!("cli_{:x}", fastrand::u64(..));
        sql(&server, &format!("CREATE SCHEMA {schema}"));
        Self { db: format!("{server}?options=-csearch_path%3D{schema}&application_name={schema}"), ..Self::sqlite() }
    }

    fn command(&self, words: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_semel"));
        command.arg("once").args(words.split_whitespace()).current_dir(&self.folder).env("SEMEL_ONCE_DB", &self.db);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    fn once(&self, words: &str) -> (i32, String, String) {
        ended(self.command(words).output().unwrap())
    }

    fn spawn(&self, flags: &str, script: &str) -> Child {
        self.command(&format!("run --scope s --key k {flags} -- sh -c")).arg(script).spawn().unwrap()
    }

    fn run(&self, flags: &str, script: &str) -> (i32, String) {
        let (code, stdout, _) = ended(self.spawn(flags, script).wait_with_output().unwrap());
        (code, stdout)
    }

    /// Returns once the command has printed a line.
    fn start(&self, flags: &str, script: &str) -> Child {
        let mut semel = self.spawn(flags, script);
        assert_ne!(BufReader::new(semel.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap(), 0);
        semel
    }

    fn record(&self) -> Value {
        serde_json::from_str(&self.once("show --scope s --key k --json").1).unwrap()
    }

    fn wait_for(&self, reached: impl Fn(&Value) -> bool) {
        let start = Instant::now();
        while !reached(&self.record()) {
            assert!(start.elapsed() < Duration::from_secs(60), "stuck at {}", self.record());
            thread::sleep(Duration::from_millis(20));
        }
    }

    /// The provider key of each run.
    fn runs(&self) -> Vec<String> {
        fs::read_to_string(self.folder.path().join("runs")).unwrap_or_default().lines().map(Into::into).collect()
    }
}

#[tokio::main(flavor = "current_thread")]
async fn sql(url: &str, statement: &str) {
    let (client, connection) = semel_once::postgres::connect(url).await.unwrap();
    tokio::spawn(connection);
    client.batch_execute(statement).await.unwrap();
}

fn ended(output: Output) -> (i32, String, String) {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    (output.status.code().unwrap(), text(&output.stdout), text(&output.stderr))
}

fn signal(semel: &Child, signal: Signal) {
    kill_process(Pid::from_child(semel), signal).unwrap();
}

/// Every process under semel shares its stderr, so that ends only when all of them have. Stdin stays open meanwhile.
fn wait_for_all(mut semel: Child) -> Option<i32> {
    let mut stderr = semel.stderr.take().unwrap();
    let (sender, closed) = std::sync::mpsc::channel();
    thread::spawn(move || sender.send(stderr.read_to_end(&mut Vec::new()).unwrap()));
    closed.recv_timeout(Duration::from_secs(60)).expect("the command outlived semel");
    semel.wait().unwrap().code()
}

fn finish(mut semel: Child) -> Option<i32> {
    writeln!(semel.stdin.as_mut().unwrap()).unwrap();
    wait_for_all(semel)
}

macro_rules! on_both_databases {
    ($($test:ident),+ $(,)?) => {
        mod sqlite {
            $(#[test] fn $test() { super::$test(super::Site::sqlite()) })+
        }
        mod postgres {
            $(#[test] #[ignore = "needs PostgreSQL"] fn $test() { super::$test(super::Site::postgres()) })+
        }
    };
}

on_both_databases!(
    a_repeat_replays_stdout_and_other_input_is_refused,
    a_failed_command_runs_again_with_the_same_provider_key,
    a_signal_makes_it_ambiguous_until_resolved,
    killing_semel_kills_the_command_and_all_it_started,
    a_frozen_semel_that_lost_its_lease_kills_the_command,
    sixteen_processes_race_on_a_new_database,
    strictly_only_a_command_that_says_it_did_nothing_runs_again,
);

fn a_repeat_replays_stdout_and_other_input_is_refused(site: Site) {
    let script = r"echo x >> runs; printf 'a\0b\377'; echo noise >&2";
    for stderr in ["noise\n", ""] {
        let output = site.spawn("--input -5", script).wait_with_output().unwrap();
        assert_eq!((output.status.code(), &output.stdout[..]), (Some(0), &b"a\0b\xff"[..]));
        assert_eq!(output.stderr, stderr.as_bytes());
    }
    assert_eq!(site.run("--input 5", script), (65, String::new()));
    assert_eq!(site.runs().len(), 1);
}

fn a_failed_command_runs_again_with_the_same_provider_key(site: Site) {
    assert_eq!(site.run("", &format!("{QUICK}; exit 3")), (3, "attempt 1\n".into()));
    assert_eq!(site.record()["failure"], "the command exited with code 3");
    let (code, _, message) = site.once("run --scope s --key k -- ./missing");
    assert!(code == 2 && message.contains("cannot start \"./missing\""), "{message}");
    assert_eq!(site.run("", QUICK), (0, "attempt 3\n".into()));
    assert_eq!(site.runs(), [site.record()["provider_key"].as_str().unwrap(); 2]);
}

fn a_signal_makes_it_ambiguous_until_resolved(site: Site) {
    let dying = "echo $SEMEL_PROVIDER_KEY >> runs; sleep 600 & kill -KILL $$";
    assert_eq!(wait_for_all(site.spawn("", dying)), Some(70));
    assert_eq!(site.run("", QUICK).0, 70);
    assert_eq!(site.once("resolve --scope s --key k --as not-done").0, 0);
    assert_eq!(site.run("", dying).0, 70);
    assert_eq!(site.run("--takeover", dying).0, 70);
    assert_eq!(site.once("resolve --scope s --key k --as done --result paid --note statement").0, 0);
    assert_eq!(site.run("", QUICK), (0, "paid".into()));
    assert_eq!(site.record()["note"], "statement");
    assert_eq!(site.runs(), [site.runs()[0].as_str(); 3]);
    assert_eq!(site.once("resolve --scope s --key k --as not-done").0, 2);
}

fn killing_semel_kills_the_command_and_all_it_started(site: Site) {
    let semel = site.start("--lease 2s", WAITING);
    signal(&semel, Signal::KILL);
    assert_eq!(wait_for_all(semel), None);
    site.wait_for(|record| record["state"] == "ambiguous");
    assert_eq!((site.run("", QUICK).0, site.runs().len()), (70, 1));
}

fn a_frozen_semel_that_lost_its_lease_kills_the_command(site: Site) {
    // Frozen long before its first heartbeat, so never while it holds SQLite's lock.
    let semel = site.start("--lease 6s", WAITING);
    signal(&semel, Signal::STOP);
    site.wait_for(|record| record["state"] == "ambiguous");
    assert_eq!(site.run("--takeover", QUICK), (0, "attempt 2\n".into()));
    signal(&semel, Signal::CONT);
    assert_eq!(wait_for_all(semel), Some(70));
    assert_eq!(site.record()["result"], "attempt 2\n");
}

fn sixteen_processes_race_on_a_new_database(site: Site) {
    for racer in Vec::from_iter((0..16).map(|_| site.spawn("", QUICK))) {
        let (code, stdout, stderr) = ended(racer.wait_with_output().unwrap());
        assert!(matches!((code, stdout.as_str()), (0, "attempt 1\n") | (75, "")), "{code} {stderr}");
    }
    assert_eq!(site.runs().len(), 1);
}

fn strictly_only_a_command_that_says_it_did_nothing_runs_again(site: Site) {
    for (code, exits, runs, state) in [
        (1, 70, 1, "ambiguous"),
        (124, 70, 1, "ambiguous"),
        (137, 70, 1, "ambiguous"),
        (65, 65, 1, "failed"),
        (66, 66, 2, "retryable"),
        (75, 75, 2, "retryable"),
    ] {
        let (before, script) = (site.runs().len(), format!("{QUICK}; exit {code}"));
        assert_eq!([(); 2].map(|()| site.run("--strict", &script).0), [exits; 2], "{code}");
        assert_eq!((site.runs().len() - before, site.record()["state"].as_str()), (runs, Some(state)), "{code}");
        if state != "retryable" {
            assert_eq!(site.once("resolve --scope s --key k --as not-done").0, 0);
        }
    }
    assert_eq!(site.run("--strict", "echo paid"), (0, "paid\n".into()));
}

#[test]
fn a_failure_that_will_be_repeated_gets_a_hint() {
    let site = Site::sqlite();
    for (flags, code, is_hinted) in [("", 1, true), ("", 137, true), ("", 75, false), ("--strict", 75, false)] {
        let (exits, _, stderr) = ended(site.spawn(flags, &format!("exit {code}")).wait_with_output().unwrap());
        assert_eq!((exits, stderr.contains("add --strict")), (code, is_hinted), "{stderr}");
    }
}

/// Ways for a script to start a process outside its group. Each says when it is there, and waits.
#[cfg(target_os = "linux")]
const ESCAPES: [&str; 5] = [
    "exec timeout 600 sh -c 'echo started; sleep 600'",
    "timeout 600 sh -c 'echo started; sleep 600'; true",
    "setsid sh -c 'echo started; sleep 600'; true",
    r#"bash -c 'set -m; (echo started; sleep 600) & wait'"#,
    r#"(env -i setsid sh -c 'sh -c "sleep 0.1; echo started; sleep 600" &' &); sleep 600"#,
];

#[test]
#[cfg(target_os = "linux")]
fn killing_or_stopping_semel_ends_descendants_that_left_the_group() {
    for script in ESCAPES {
        for (cause, code) in [(Signal::KILL, None), (Signal::TERM, Some(70))] {
            let site = Site::sqlite();
            let semel = site.start("", script);
            signal(&semel, cause);
            assert_eq!(wait_for_all(semel), code, "{script}");
        }
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_command_that_dies_takes_its_orphans_along_and_no_stranger() {
    let (site, neighbour) = (Site::sqlite(), Site::sqlite());
    let stranger = neighbour.start("", WAITING);
    for (flags, end) in
        [("--takeover", "kill -KILL $$"), ("--takeover", "kill -KILL 0"), ("--takeover --strict", "exit 1")]
    {
        let script = format!(
            "rm -f left; (setsid sh -c ': > left; sleep 600' &); until [ -e left ]; do sleep 0.02; done; {end}"
        );
        assert_eq!(wait_for_all(site.spawn(flags, &script)), Some(70), "{end}");
    }
    assert_eq!(finish(stranger), Some(0));
}

#[test]
fn the_exit_decides_and_what_was_left_in_the_background_goes_on() {
    let site = Site::sqlite();
    let mut semel = site.spawn("", "exec 3<&0; (read line <&3; echo late; echo background >> runs) & echo paid");
    let mut stdin = semel.stdin.take().unwrap();
    eventually("semel exits", || semel.try_wait().unwrap().is_some());
    assert_eq!(site.run("", QUICK), (0, "paid\n".into()));
    writeln!(stdin).unwrap();
    assert_eq!((wait_for_all(semel), site.runs()), (Some(0), vec!["background".into()]));
}

#[test]
fn a_blank_scope_or_key_is_refused() {
    let site = Site::sqlite();
    for (scope, key) in [("s", " "), ("s", "\t\r\n"), ("s", "\u{a0}"), (" ", "k")] {
        let output = site.command("run --scope").args([scope, "--key", key, "--", "touch", "runs"]).output().unwrap();
        let (code, _, message) = ended(output);
        assert!(code == 2 && message.contains("is empty"), "{message}");
    }
    assert_eq!(fs::read_dir(&site.folder).unwrap().count(), 0);
}

#[test]
fn a_running_command_is_in_progress_and_sends_heartbeats() {
    let site = Site::sqlite();
    let semel = site.start("--lease 9s", WAITING);
    let first = site.record()["lease_until"].clone();
    assert_eq!(site.run("", QUICK).0, 75);
    assert_eq!(site.once("forget --scope s --key k").0, 2);
    site.wait_for(|record| record["lease_until"] != first);
    assert_eq!(finish(semel), Some(0));
    assert_eq!(site.run("", QUICK), (0, "started\nfinished\n".into()));
}

#[test]
fn a_request_to_stop_reaches_the_command() {
    for (reaction, code, state) in [("exit 1", 70, "ambiguous"), ("exit 0", 0, "done")] {
        let site = Site::sqlite();
        let semel = site.start("", &format!("trap '{reaction}' TERM; echo started; read line"));
        signal(&semel, Signal::TERM);
        assert_eq!((wait_for_all(semel), site.record()["state"].as_str()), (Some(code), Some(state)));
    }
}

#[test]
fn a_reader_that_leaves_does_not_stop_the_command() {
    let site = Site::sqlite();
    let mut semel = site.start("", WAITING);
    drop(semel.stdout.take());
    assert_eq!(finish(semel), Some(0));
    assert_eq!(site.record()["result"], "started\nfinished\n");
}

#[test]
fn output_past_the_limit_is_shown_once_and_replayed_with_a_warning() {
    let site = Site::sqlite();
    assert_eq!(site.run("", "head -c 17000000 /dev/zero").1.len(), 17_000_000);
    let (code, stdout, stderr) = site.once("run --scope s --key k -- true");
    assert_eq!((code, stdout.len()), (0, 16 << 20));
    assert!(stderr.contains("first 16 MiB"));
}

#[test]
fn an_operator_can_list_prune_and_forget() {
    let site = Site::sqlite();
    site.run("--retention 1ms", QUICK);
    site.once("run --scope t --key \x1b[2J -- false");
    site.wait_for(|record| record["expired"] == true);
    let listed = site.once("list").1;
    let words = Vec::from_iter(listed.split_whitespace().filter(|word| !word.ends_with('Z')));
    assert_eq!(words.join(" "), r"STATE ATTEMPT UPDATED SCOPE KEY expired 1 s k retryable 1 t \u001b[2J");
    assert_eq!(site.once("list --state retryable --json").1.lines().count(), 1);
    assert_eq!(site.once("list --scope t --key k").1, "");
    assert_eq!(site.once("prune --scope t").1, "0 pruned\n");
    assert_eq!(site.once("prune").1, "1 pruned\n");
    assert_eq!(site.once("forget --scope t --key \x1b[2J").0, 0);
    assert_eq!(site.once("list").1, "");
}

#[test]
fn mistakes_run_nothing_and_name_their_cause() {
    let site = Site::sqlite();
    fs::write(site.folder.path().join("notes.txt"), "not a database").unwrap();
    fs::write(site.folder.path().join("empty.db"), "").unwrap();
    for (words, cause) in [
        ("run --scope s --key k --lease 0s -- touch runs", "the lease must last"),
        ("run --scope s --key k --lease 30 -- touch runs", "a number and a unit"),
        ("run --scope s --key k --retention 0s -- touch runs", "the retention must last"),
        ("run --scope s --key= -- touch runs", "the key is empty"),
        ("run --scope s --key k --db= -- touch runs", "must be a file's path"),
        ("run --scope s --key k --db :memory: -- touch runs", "must be a file's path"),
        ("run --scope s --key k --db notes.txt -- touch runs", "notes.txt: file is not a database"),
        ("run --scope s --key k --db mysql://ann:secret@db/shop -- touch runs", "mysql://db/shop: the address must"),
        ("list --db typo.db", "typo.db does not exist"),
        ("list --db empty.db", "empty.db holds no operations"),
    ] {
        let (code, _, message) = site.once(words);
        assert!(code == 2 && message.contains(cause), "{words}: {message}");
    }
    assert_eq!(fs::read_dir(&site.folder).unwrap().count(), 2);
}

#[test]
fn the_default_database_does_not_depend_on_the_working_directory() {
    let (home, sites) = (TempDir::new().unwrap(), [Site::sqlite(), Site::sqlite()]);
    for site in &sites {
        let mut command = site.command("run --scope s --key k -- sh -c");
        assert!(command.arg(QUICK).env_remove("SEMEL_ONCE_DB").env("HOME", home.path()).status().unwrap().success());
    }
    assert_eq!(sites.map(|site| site.runs().len()), [1, 0]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_dropped_connection_is_made_again() {
    let site = Site::postgres();
    let semel = site.start("", WAITING);
    let drop_others = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
        WHERE application_name = current_setting('application_name') AND pid <> pg_backend_pid()";
    sql(&site.db, drop_others);
    assert_eq!(finish(semel), Some(0));
    assert_eq!(site.record()["state"], "done");
}
