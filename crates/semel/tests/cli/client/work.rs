use std::fs;

use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;

use super::shell::{Background, Shell};
use crate::harness::{SEMEL, Server, eventually};

/// Says that it runs, holds `alive` open in a process of its own, and ends once there is a file called `go`.
const WAITING: &str =
    "sh -c 'sh -c \"exec 3> alive; echo $SEMEL_JOB_ID >> started; until [ -e go ]; do sleep 0.02; done\"; echo 1'";

/// A worker that is running the job `a`, and a reader that ends when that command's last process does.
fn running(shell: &Shell, job_flags: &str, worker_flags: &str) -> (Background, Background) {
    shell.ok(&format!("mkfifo alive; semel push q 1 --id a {job_flags}"));
    let reader = shell.start("cat alive");
    let worker = shell.start(&format!("semel work q {worker_flags} -- {WAITING}"));
    shell.await_text("started", "a");
    (worker, reader)
}

#[test]
fn data_goes_in_on_stdin_and_never_through_a_shell() {
    let shell = Shell::new();
    let text = "$(touch pwned); `touch pwned` '\"\n";
    shell.server.connect().ok("PUSH", json!({"queue": "q", "jobId": "$(touch pwned)", "name": "a; b", "data": text}));
    shell.ok(r#"semel work q --until-empty -- sh -c 'printenv SEMEL_JOB_ID SEMEL_JOB_NAME SEMEL_JOB_ATTEMPT SEMEL_QUEUE > seen; cat'"#);
    assert_eq!(shell.job("$(touch pwned)")["returnvalue"], text);
    assert_eq!(fs::read_to_string(shell.file("seen")).unwrap(), "$(touch pwned)\na; b\n1\nq\n");
    assert!(!shell.file("pwned").exists());
}

#[test]
fn stdout_is_the_result() {
    let shell = Shell::new();
    for (command, result) in [
        (r#"-- echo '{"pages": 2}'"#, json!({"pages": 2})),
        ("-- echo two words", json!("two words")),
        ("-- echo 12345678901234567890", json!("12345678901234567890")),
        ("--text -- echo 7", json!("7")),
        ("-- true", json!(null)),
    ] {
        let id = shell.ok(&format!("semel push q 1; semel work q --until-empty {command}"));
        let job = shell.job(&id);
        assert_eq!((&job["state"], &job["returnvalue"]), (&json!("completed"), &result), "{command}");
    }
}

#[test]
fn data_and_results_may_be_larger_than_a_pipe_up_to_the_limit() {
    let shell = Shell::new();
    let data = json!("x".repeat(300_000));
    for (command, result) in [("cat", &data), ("echo 1", &json!(1))] {
        let id = shell.server.connect().push("q", data.clone());
        shell.ok(&format!("semel work q --until-empty -- {command}"));
        assert!(&shell.job(id.as_str().unwrap())["returnvalue"] == result, "{command}");
    }
    shell.fails("semel push q 1; semel work q --until-empty -- yes", 1, "stdout passed the 10 MiB");
    assert_eq!(shell.count("q", "failed"), 1);
}

#[test]
fn the_exit_code_settles_the_job() {
    let shell = Shell::new();
    shell.ok("for code in 0 3 65 9; do semel push q $code --id code-$code --backoff 1h; done");
    let script = "read code; echo first >&2; echo no such account >&2; [ $code = 9 ] && kill -9 $$; exit $code";
    let ran = shell.fails(&format!("semel work q --until-empty -- sh -c '{script}'"), 1, "1 completed, 3 failed");
    assert!(ran.out.is_empty() && ran.err.contains("first\n"), "{ran:?}");
    let outcome = |id| ["state", "attempts", "failedReason"].map(|key| shell.job(id)[key].take());
    assert_eq!(json!(outcome("code-0")), json!(["completed", 0, null]));
    assert_eq!(json!(outcome("code-3")), json!(["delayed", 1, "exit code 3: no such account"]));
    assert_eq!(json!(outcome("code-65")), json!(["failed", 1, "exit code 65: no such account"]));
    assert_eq!(json!(outcome("code-9")), json!(["delayed", 1, "ended by signal 9: no such account"]));
    assert_eq!(shell.job("code-3")["stacktrace"], json!(["first", "no such account"]));

    shell.ok("semel push later 1 --id later --attempts 1; semel work later --until-empty -- sh -c 'exit 75'");
    let job = shell.job("later");
    assert!(job["attempts"] == 0 && job["runAt"].as_u64() >= job["createdAt"].as_u64().map(|at| at + 5000), "{job}");
}

#[test]
fn a_mistyped_command_charges_no_job() {
    let shell = Shell::new();
    shell.ok("semel push q 1 --id a --attempts 1");
    shell.fails("semel work q -- ./missing", 2, r#"cannot start "./missing""#);
    assert_eq!((shell.state("a"), shell.job("a")["attempts"].take()), (json!("waiting"), json!(0)));
    shell.fails("semel work q --concurrency 0 -- true", 2, "concurrency");
}

#[test]
fn commands_run_side_by_side_up_to_the_limit() {
    let shell = Shell::new();
    shell.ok("seq 5 | semel push q");
    let mut worker = shell.start(&format!("semel work q --concurrency 3 --until-empty -- {WAITING}"));
    eventually("three run", || fs::read_to_string(shell.file("started")).unwrap_or_default().lines().count() == 3);
    assert_eq!((shell.count("q", "active"), shell.count("q", "waiting")), (3, 2));
    shell.ok("touch go");
    assert_eq!((worker.wait(), shell.count("q", "completed")), (Some(0), 5));
}

#[test]
fn a_signal_lets_the_running_command_finish_and_starts_no_other() {
    let shell = Shell::new();
    let (mut worker, _reader) = running(&shell, "", "");
    shell.ok("semel push q 1 --id b");
    worker.signal(Signal::TERM);
    worker.await_text("stopping");
    shell.ok("touch go");
    assert_eq!(worker.wait(), Some(0));
    assert_eq!([shell.state("a"), shell.state("b")], ["completed", "waiting"]);
}

#[test]
fn a_second_signal_or_the_end_of_the_grace_kills_the_command_and_hands_the_job_back() {
    for flags in ["", "--grace 10ms"] {
        let shell = Shell::new();
        let (mut worker, mut reader) = running(&shell, "--attempts 1", flags);
        worker.signal(Signal::INT);
        worker.await_text("stopping");
        if flags.is_empty() {
            worker.signal(Signal::INT);
        }
        assert_eq!((worker.wait(), reader.wait()), (Some(0), Some(0)));
        assert_eq!((shell.state("a"), shell.job("a")["attempts"].take()), (json!("waiting"), json!(0)));
    }
}

#[test]
fn a_killed_worker_takes_its_command_along_and_the_job_runs_elsewhere() {
    let shell = Shell::new();
    let (worker, mut reader) = running(&shell, "", "--lease 3s");
    worker.signal(Signal::KILL);
    assert_eq!(reader.wait(), Some(0));
    let _other = shell.start("semel work q -- echo 2");
    assert_eq!(shell.ok("semel job wait a --timeout 60s"), "2");
}

#[test]
fn a_command_whose_job_was_taken_away_is_killed() {
    let shell = Shell::new();
    let (worker, mut reader) = running(&shell, "", "--lease 3s");
    shell.ok("semel queue delete q --yes");
    assert_eq!(reader.wait(), Some(0));
    worker.await_text("a timed out or was taken away");
}

/// A shell whose broker can be stopped, and started again on the same file and port.
pub(super) struct Outage {
    pub(super) shell: Shell,
    folder: TempDir,
}

impl Outage {
    pub(super) fn new() -> Self {
        let folder = TempDir::new().unwrap();
        Self { shell: Shell::on(Server::on(&folder.path().join("queue.db"))), folder }
    }

    pub(super) fn end(&mut self) {
        let mut again = std::process::Command::new(SEMEL);
        again.args(["serve", "--listen", &self.shell.server.address.to_string(), "--db"]);
        self.shell.server = Server::run(again.arg(self.folder.path().join("queue.db")));
    }
}

#[test]
fn a_running_job_outlives_a_restart_of_the_broker() {
    let mut outage = Outage::new();
    let (_worker, _reader) = running(&outage.shell, "", "--lease 10m");
    outage.shell.server.stop();
    outage.shell.ok("touch go");
    outage.end();
    assert_eq!(outage.shell.ok("semel job wait a --timeout 60s; cat started"), "1\na");
}

#[test]
fn an_outage_of_several_leases_charges_the_job_nothing() {
    for is_finished in [false, true] {
        let mut outage = Outage::new();
        let (_worker, mut reader) = running(&outage.shell, "--attempts 1", "--lease 3s");
        outage.shell.server.stop();
        if is_finished {
            outage.shell.ok("touch go");
        }
        assert_eq!(reader.wait(), Some(0));
        // The length of the outage is the fault under test.
        outage.shell.ok("rm alive; touch go; sleep 7");
        outage.end();
        assert_eq!(outage.shell.ok("semel job wait a --timeout 60s"), "1");
        let job = outage.shell.job("a");
        assert_eq!((&job["attempts"], &job["stallCount"]), (&json!(0), &json!(0)), "{job}");
        if is_finished {
            assert_eq!(outage.shell.ok("cat started"), "a");
        }
    }
}

#[test]
fn until_empty_waits_for_jobs_that_a_limit_holds_back() {
    for (limit, push_flags, work_flags) in [
        ("semel queue limits q --rate 1/700ms", "", ""),
        ("semel queue limits q --rate 1/700ms", "--priority 5", "--concurrency 4"),
        ("true", "--group g", "--group-rate 1/700ms"),
    ] {
        let shell = Shell::new();
        shell.ok(&format!(
            "seq 3 | semel push q {push_flags}; {limit}; semel work q --until-empty {work_flags} -- true"
        ));
        assert_eq!(shell.count("q", "completed"), 3, "{limit} {work_flags}");
    }
}

#[test]
fn until_empty_does_not_wait_for_what_is_paused() {
    let shell = Shell::new();
    shell.ok(
        "seq 5 | semel push q --group paused; seq 2 | semel push q --group slow; semel queue pause q --group paused",
    );
    shell.fails("semel work q --until-empty --group-rate 1/700ms -- true", 0, "2 completed");
    shell.fails("semel push q 1; semel queue pause q; semel work q --until-empty -- true", 0, "0 completed");
}

#[test]
#[cfg(target_os = "linux")]
fn descendants_that_left_the_group_end_at_a_time_out_and_with_the_worker() {
    for (job_flags, cause) in [("--timeout 3s", None), ("", Some(Signal::KILL))] {
        let shell = Shell::new();
        shell.ok(&format!("mkfifo alive; semel push q 1 --attempts 1 {job_flags}"));
        let mut reader = shell.start("cat alive");
        let script = r#"exec 3> alive; (setsid sleep 600 &); timeout 600 sh -c "echo yes > started; sleep 600"; true"#;
        let worker = shell.start(&format!("semel work q --lease 6s -- sh -c '{script}'"));
        shell.await_text("started", "yes");
        cause.into_iter().for_each(|signal| worker.signal(signal));
        assert_eq!(reader.wait(), Some(0));
    }
}

#[test]
fn the_exit_decides_though_a_child_holds_stdout() {
    let shell = Shell::new();
    shell.ok("semel push q 1 --id a");
    let script = "(until [ -e go ] || [ ! -e here ]; do sleep 0.02; done; echo late; echo late >&2; echo yes > went-on) & echo 1";
    let mut worker = shell.start(&format!("semel work q --until-empty -- sh -c ': > here; {script}'"));
    assert_eq!((worker.wait(), shell.job("a")["returnvalue"].take()), (Some(0), json!(1)));
    shell.ok("touch go");
    shell.await_text("went-on", "yes");
}

#[test]
fn an_unknown_outcome_is_named_and_no_repeat_is_advised() {
    let once = r#"semel once run --db once.db --scope pay --key "$SEMEL_JOB_ID" -- sh pay.sh"#;
    for (handler, attempts) in [(format!("exec {once}"), 1), (format!("{once} || {{ echo failed >&2; exit 1; }}"), 2)] {
        let shell = Shell::new();
        shell.ok(&format!(
            "echo 'echo paid >> paid; kill -9 $$' > pay.sh; semel push q 1 --id a --attempts {attempts} --backoff 1h"
        ));
        let work = format!("semel work q --until-empty -- sh -c '{handler}'");
        shell.fails(&work, 1, "1 failed");
        let why = shell.ok("semel job why a");
        assert!(why.contains("outcome is unknown") && !why.contains("not-done") && !why.contains("job retry"), "{why}");
        let shown = shell.ok(shell.json("semel job why a")["command"].as_str().unwrap());
        let settle = shown.lines().find_map(|line| line.split_once("if it happened: ")).unwrap().1;
        shell.ok(&format!("{settle}; semel job {} a; {work}", if attempts == 1 { "retry" } else { "promote" }));
        assert_eq!((shell.state("a"), shell.ok("cat paid")), (json!("completed"), "paid".into()));
    }
}

#[test]
fn a_hint_does_not_hide_the_error_of_a_guarded_command() {
    let shell = Shell::new();
    let once = "semel once run --scope pay --key a -- sh -c 'echo no funds >&2; exit 3'";
    let ran =
        shell.fails(&format!("semel push q 1 --id a; HOME=$PWD semel work q --until-empty -- {once}"), 1, "--strict");
    assert!(ran.err.contains("give a shared --db"), "{ran:?}");
    assert_eq!(shell.job("a")["failedReason"], "exit code 3: no funds");
}
