//! `semel step` in scripts, and the commands that see and steer steps.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use super::shell::Shell;
use super::work::Outage;
use crate::harness::{Server, eventually};

const WORK: &str = "semel work q --until-empty -- sh flow.sh";

fn with_script(shell: Shell, script: &str) -> Shell {
    fs::write(shell.file("flow.sh"), script).unwrap();
    shell
}

fn effects(shell: &Shell) -> String {
    fs::read_to_string(shell.file("effects")).unwrap_or_default().replace('\n', ",")
}

#[test]
fn a_script_replays_sleeps_and_waits_even_without_set_e_and_on_a_broker_named_by_flags() {
    let script = r#"
        charge=$(semel step charge -- sh -c 'echo charge >> effects; echo $SEMEL_PROVIDER_KEY')
        semel step nap --sleep 1h
        semel step soon --wait --signal paid --timeout 0s || [ $? != 124 ] || semel step remind -- sh -c 'echo remind >> effects'
        echo "$charge $(semel step paid --wait)"
    "#;
    let shell = with_script(Shell::on(Server::start(&["--token", "t"])), script);
    let ok = |lines: &str| shell.ok(&format!("export SEMEL_TOKEN=t; {lines}"));
    let work =
        "env -u SEMEL_BROKER -u SEMEL_TOKEN semel work q --broker $SEMEL_BROKER --token t --until-empty -- sh flow.sh";
    assert!(ok(&format!("semel push q 1 --id j --attempts 1; {work}; semel job why j")).contains("sleeps in step nap"));
    assert!(ok(&format!("semel job promote j; {work}; semel job why j")).contains("semel job signal j paid"));
    let shown = ok(&format!("semel job signal j paid '{{\"cents\": 5}}'; {work}; semel job show j"));
    assert_eq!(effects(&shell), "charge,remind,");
    for line in ["✓ charge", "✓ nap", "✗ soon", "timed out", "→ signal paid", "completed"] {
        assert!(shown.contains(line), "{line} in {shown}");
    }
    let job: serde_json::Value = serde_json::from_str(&ok("semel job show j --json")).unwrap();
    assert_eq!(job["returnvalue"], format!("{} {{\"cents\":5}}", job["steps"][0]["key"].as_str().unwrap()));
}

#[test]
fn a_step_whose_worker_is_killed_is_not_run_again_and_why_gives_the_command_that_settles_it() {
    let script = "set -e; semel step charge -- sh -c 'echo charge >> effects; sleep 600'";
    let shell = with_script(Shell::new(), script);
    shell.ok("semel push q 1 --id j");
    let worker = shell.start("env TMPDIR=. semel work q --lease 2s -- sh flow.sh");
    shell.await_text("effects", "charge");
    worker.signal(Signal::KILL);
    eventually("the job waits", || shell.json("semel job why j")["cause"] == "unknown");
    assert!(shell.ok(&format!("{WORK}; semel job why j")).contains("the outcome is unknown"));
    let settle = shell.json("semel job why j")["command"].take();
    shell.ok(&format!("{} --result '\"ch_1\"'; {WORK}", settle.as_str().unwrap()));
    assert_eq!((shell.job("j")["returnvalue"].take(), effects(&shell)), (json!("ch_1"), "charge,".into()));
}

#[test]
fn a_crash_is_reconciled_and_a_refusal_or_a_cancel_undoes_the_steps_in_reverse() {
    let script = r#"
        set -e
        semel step a --undo 'echo "undo $(cat)" >> effects' -- echo one
        semel step b --undo 'echo "undo $(cat)" >> effects' --reconcile 'echo two' -- sh -c 'echo b >> effects; exit 1'
        [ "$SEMEL_JOB_ID" = failed ] || semel step approved --wait
        semel step c --undo 'echo never >> effects' -- sh -c 'echo declined >&2; exit 65'
    "#;
    let shell = with_script(Shell::new(), script);
    let _worker = shell.start("semel work q -- sh flow.sh");
    shell.fails("semel push q 1 --id failed --backoff 1ms; semel job wait failed", 1, "declined");
    assert_eq!(effects(&shell), "b,undo two,undo one,");
    assert!(shell.ok("semel job show failed").contains("↩ undo b"));

    shell.ok("rm effects; semel push q 1 --id cancelled --backoff 1ms");
    eventually("the job waits", || shell.json("semel job why cancelled")["cause"] == "signal");
    shell.fails("semel job cancel cancelled --yes; semel job wait cancelled", 1, "gone");
    assert_eq!(effects(&shell), "b,undo two,undo one,");
}

#[test]
fn a_step_that_finishes_while_the_broker_is_away_is_recorded_however_long_that_lasts() {
    let script = "set -e
        semel step a -- sh -c 'echo a >> effects; until [ -e go ]; do sleep 0.02; done'
        semel step b -- sh -c 'echo b >> effects; sleep 0.3; echo done'";
    let mut outage = Outage::new();
    fs::write(outage.shell.file("flow.sh"), script).unwrap();
    outage.shell.ok("semel push q 1 --id j");
    let _worker = outage.shell.start("semel work q --lease 3s -- sh flow.sh");
    outage.shell.await_text("effects", "a");
    outage.shell.server.stop();
    // The length of the outage is the fault under test.
    outage.shell.ok("touch go; sleep 4");
    outage.end();
    assert_eq!(outage.shell.ok("semel job wait j --timeout 60s"), r#""done""#);
    assert_eq!(effects(&outage.shell), "a,b,");
}

#[test]
fn misuse_is_named() {
    let shell = Shell::new();
    shell.fails("semel step a -- true", 2, "run this script with `semel work`");
    for (script, error) in [
        ("semel step a -- true; semel step a -- true", "used twice"),
        ("semel step a --input $$ -- true; semel step b --sleep 0s; exit 1", "other input"),
        ("semel step a -- ./absent", "cannot start"),
    ] {
        let id = shell.ok("semel push q 1 --backoff 0ms");
        shell.fails(&format!("semel work q --until-empty -- sh -ec '{script}'"), 1, error);
        let job = shell.job(&id);
        assert!(job["state"] == "failed" && job["failedReason"].as_str().unwrap().contains(error), "{job}");
    }
    shell.ok("semel push q 1 --id nested; semel work q --until-empty -- semel step a -- semel step b -- true");
    let why = shell.json("semel job why nested");
    assert!(why["cause"] == "unknown" && why.to_string().contains("inside step"), "{why}");
}
