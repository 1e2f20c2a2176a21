use std::fs;

use rustix::process::Signal;
use serde_json::json;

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

#[test]
fn a_running_job_outlives_a_restart_of_the_broker() {
    let folder = tempfile::tempdir().unwrap();
    let db = folder.path().join("queue.db");
    let mut shell = Shell::on(Server::on(&db));
    let (_worker, _reader) = running(&shell, "", "--lease 10m");
    shell.server.stop();
    shell.ok("touch go");
    let mut again = std::process::Command::new(SEMEL);
    shell.server = Server::run(again.args(["serve", "--listen", &shell.server.address.to_string(), "--db"]).arg(&db));
    assert_eq!(shell.ok("semel job wait a --timeout 60s; cat started"), "1\na");
}
