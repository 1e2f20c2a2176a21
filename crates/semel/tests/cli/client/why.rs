//! Each cause that `semel job why` can name, and that the command it suggests does release the job.

use serde_json::json;

use super::shell::Shell;
use crate::harness::eventually;

/// Checks what is said of the job `it`, and gives the suggested command.
#[track_caller]
fn why(shell: &Shell, cause: &str, words: &str) -> String {
    let (report, text) = (shell.json("semel job why it"), shell.ok("semel job why it"));
    let command = report["command"].as_str().unwrap();
    assert_eq!(report["cause"], cause, "{text}");
    assert!(text.starts_with("it ") && text.contains(words) && text.ends_with(&format!(":\n  {command}")), "{text}");
    command.to_owned()
}

/// Whether a worker gets to run the job `it`.
fn runs(shell: &Shell) -> bool {
    shell.ok("semel work q --until-empty -- true");
    shell.state("it") == "completed"
}

#[track_caller]
fn assert_held_until_advice_is_taken(shell: &Shell, cause: &str, words: &str) {
    assert!(!runs(shell));
    shell.ok(&why(shell, cause, words));
    assert!(runs(shell));
}

/// A worker waits for a job that a limit holds back, so the advice is taken while it runs.
#[track_caller]
fn assert_limited_until_advice_is_taken(shell: &Shell, worker_flags: &str, cause: &str, words: &str) {
    let mut worker = shell.start(&format!("semel work q --until-empty {worker_flags} -- true"));
    eventually("the limit holds the job", || shell.json("semel job why it")["cause"] == cause);
    shell.ok(&why(shell, cause, words));
    assert_eq!((worker.wait(), shell.state("it")), (Some(0), json!("completed")));
}

fn after(lines: &str) -> Shell {
    let shell = Shell::new();
    shell.ok(lines);
    shell
}

const FAIL_ALL: &str = "semel work q --until-empty -- sh -c 'echo no such account >&2; exit 1' || true";
const WAITS_FOR_CHILD: &str = r#"semel push q 1 --id it --options '{"dependsOn": ["child"]}'"#;

#[test]
fn a_delay() {
    assert_held_until_advice_is_taken(&after("semel push q 1 --id it --delay 10d"), "delay", "(in 9d)");
}

#[test]
fn a_worker_that_handed_it_back() {
    let shell = after("semel push q 1 --id it");
    let mut worker = shell.server.connect();
    let mut lease = worker.take("q");
    (lease["delay"], lease["reason"]) = (json!(3_600_000), json!("the bank is closed"));
    worker.ok("MoveToDelayed", lease);
    assert_held_until_advice_is_taken(&shell, "delay", "a worker handed it back: the bank is closed");
}

#[test]
fn a_backoff() {
    let shell = after(&format!("semel push q 1 --id it --backoff 1h; {FAIL_ALL}"));
    assert_held_until_advice_is_taken(&shell, "backoff", "after 1 failed attempt: exit code 1: no such account");
}

#[test]
fn a_child_that_is_held_itself() {
    let shell = after(&format!("semel push q 1 --id child --delay 1h; {WAITS_FOR_CHILD}"));
    let about_child = shell.ok(&why(&shell, "children", "waits for child, which is delayed"));
    assert!(!runs(&shell));
    shell.ok(about_child.lines().last().unwrap());
    assert!(runs(&shell));
}

#[test]
fn a_child_that_failed() {
    let shell = after(&format!("semel push q 1 --id child --attempts 1; {WAITS_FOR_CHILD}; {FAIL_ALL}"));
    assert_held_until_advice_is_taken(&shell, "children", "waits for child, which has failed");
}

#[test]
fn a_child_that_was_removed() {
    let shell = after(&format!("semel push q 1 --id child; {WAITS_FOR_CHILD}; semel job cancel child --yes"));
    assert!(!runs(&shell));
    shell.ok(&(why(&shell, "children", "waits for child, which was removed") + " --yes"));
    assert!(runs(&shell));
}

#[test]
fn a_paused_queue() {
    let shell = after("semel push q 1 --id it; semel queue pause q");
    assert_held_until_advice_is_taken(&shell, "queue-paused", "the queue q is paused");
}

#[test]
fn a_queues_rate_limit() {
    let shell = after("semel push q 1; semel push q 1 --id it; semel queue limits q --rate 1/1h");
    assert_limited_until_advice_is_taken(&shell, "", "queue-rate-limit", "has used up its rate of 1/1h");
}

#[test]
fn a_queues_concurrency_limit() {
    let shell = after("semel push q 1; semel push q 1 --id it; semel queue limits q --concurrency 1");
    let mut worker = shell.server.connect();
    worker.take("q");
    assert_limited_until_advice_is_taken(&shell, "", "queue-concurrency", "may run 1 at once, and is running 1");
}

#[test]
fn a_paused_group_whatever_its_name() {
    let shell =
        after(r#"g="-a'; touch \$(x) b"; semel push q 1 --id it --group="$g"; semel queue pause q --group="$g""#);
    assert_held_until_advice_is_taken(&shell, "group-paused", "its group -a'; touch $(x) b is paused");
}

#[test]
fn a_groups_rate_limit() {
    let shell = after("semel push q 1 --group acme; semel push q 1 --group acme --id it");
    assert_limited_until_advice_is_taken(&shell, "--group-rate 1/1h", "group-rate-limit", "acme is rate limited");
}

#[test]
fn a_groups_concurrency_limit() {
    let shell = after("semel push q 1 --group acme; semel push q 1 --group acme --id it");
    let mut worker = shell.server.connect();
    worker.take("q");
    assert_limited_until_advice_is_taken(
        &shell,
        "--group-concurrency 1",
        "group-concurrency",
        "acme may run 1 at once",
    );
}

#[test]
fn no_worker() {
    let shell = after("semel push q 1; semel push q 1 --id it");
    let command = why(&shell, "no-worker", "with 1 job ahead, but no worker serves q");
    let _worker = shell.start(&command.replace("COMMAND", "echo 7"));
    assert_eq!(shell.ok("semel job wait it --timeout 60s"), "7");
}

#[test]
fn the_jobs_ahead_and_then_nothing() {
    for flags in ["--priority 5", "--group acme"] {
        let shell = after(&format!("seq 4 | semel push q {flags}; semel push q 1 --id it {flags}"));
        let mut worker = shell.server.connect();
        worker.take("q");
        shell.ok(&why(&shell, "jobs-ahead", "behind 3 jobs"));
        assert_eq!(why(&shell, "next", "is next"), "semel work q -- COMMAND");

        let lease = worker.take("q");
        shell.ok(&why(&shell, "running", "is running on test"));
        worker.ok("ACK", lease);
        assert!(shell.ok(&why(&shell, "completed", "completed at")).contains("completed"));
    }
}

#[test]
fn a_failure_for_good() {
    let shell = after(&format!("semel push q 1 --id it --attempts 1; {FAIL_ALL}"));
    assert_held_until_advice_is_taken(&shell, "failed", "(max_attempts_exceeded): exit code 1: no such account");
}

#[test]
fn the_command_reaches_the_same_broker_and_job() {
    let shell = after("semel push q 1 --id=\"-it's\" --delay 1h");
    let (elsewhere, broker) = (Shell::new(), shell.server.address);
    let report = elsewhere.ok(&format!("semel job why --broker {broker} -- \"-it's\""));
    elsewhere.ok(report.lines().last().unwrap());
    assert_eq!(shell.state("-it's"), "waiting");
}
