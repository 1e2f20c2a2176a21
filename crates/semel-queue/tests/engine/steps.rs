//! Steps that run once, sleeps, signals, and outcomes that are unknown.

use semel_queue::store::{Keys, Snapshot};
use semel_queue::{Answer, Call};
use serde_json::{Value, json};

use crate::audit;
use crate::round_trips::count;
use crate::world::{DAY, HOUR, MINUTE, START, World, call, has, items, text, with};

/// The fields of a call of a step. Its name also gives its number.
pub(crate) fn of(lease: &Value, name: &str, more: Value) -> Value {
    let call = name.bytes().fold(0, |sum: u32, byte| sum.wrapping_mul(31).wrapping_add(byte.into()));
    with(with(lease, json!({"name": name, "call": call})), more)
}

impl World {
    #[track_caller]
    pub(crate) fn begin(&mut self, lease: &Value, name: &str, plan: Value) -> Value {
        self.ok("BeginStep", of(lease, name, plan))
    }

    #[track_caller]
    pub(crate) fn end(&mut self, lease: &Value, name: &str, outcome: &str) -> Value {
        self.ok("EndStep", of(lease, name, json!({"outcome": outcome, "result": name, "error": "broken"})))
    }

    /// Runs a step that must be due, with its name as its result, and returns its provider key.
    #[track_caller]
    pub(crate) fn step(&mut self, lease: &Value, name: &str, plan: Value) -> Value {
        let mut begun = self.begin(lease, name, plan);
        assert_eq!((&begun["state"], &self.end(lease, name, "done")["state"]), (&json!("run"), &json!("done")));
        begun["key"].take()
    }

    #[track_caller]
    pub(crate) fn stop(&mut self, lease: &Value) {
        self.ok("MoveToDelayed", with(lease, json!({"delay": 0})));
    }

    pub(crate) fn cause(&mut self, id: &str) -> Value {
        self.on("Why", id)["data"].take()
    }

    #[track_caller]
    pub(crate) fn settle(&mut self, name: &str, finding: Value) -> Value {
        self.ok("SettleStep", with(json!({"id": "j", "name": name}), finding))
    }
}

/// The job `j`, running.
pub(crate) fn running(options: Value) -> (World, Value) {
    let mut w = World::new();
    w.push("j", with(json!({"backoff": 0}), options));
    let lease = w.take("j");
    (w, lease)
}

#[test]
fn a_finished_step_replays_and_a_failed_one_runs_again_under_the_same_key() {
    let (mut w, first) = running(json!({}));
    let key = w.step(&first, "a", json!({"input": {"x": 1, "y": 2}}));
    let begun = w.begin(&first, "b", json!({}));
    assert_eq!(w.begin(&first, "b", json!({})), begun, "a command that is sent again gets the same answer");
    assert_ne!(begun["key"], key);
    has(w.end(&first, "b", "failed"), json!({"state": "failed"}));
    w.ok("FAIL", &first);
    w.restart(0);

    let second = w.take("j");
    has(w.begin(&second, "a", json!({"input": {"y": 2, "x": 1.0}})), json!({"state": "done", "result": "a"}));
    has(w.begin(&second, "b", json!({})), json!({"state": "run", "key": begun["key"], "attempt": 2}));
    for (cmd, name) in [("BeginStep", "c"), ("EndStep", "b")] {
        assert!(w.refused(cmd, of(&first, name, json!({"outcome": "done"}))).starts_with("Invalid or expired"));
    }
}

#[test]
fn a_name_used_twice_other_input_and_another_kind_are_refused() {
    let (mut w, lease) = running(json!({}));
    w.step(&lease, "a", json!({"input": 1}));
    assert!(w.refused("BeginStep", of(&lease, "a", json!({"input": 1, "call": 0}))).contains("used twice"));
    w.stop(&lease);
    let lease = w.take("j");
    assert!(w.refused("BeginStep", of(&lease, "a", json!({"input": 2}))).contains("other input"));
    assert!(w.refused("BeginStep", of(&lease, "a", json!({"sleep": 2}))).contains("is a sleep now"));
    w.begin(&lease, "a", json!({"input": 1}));
    assert!(w.refused("BeginStep", of(&lease, "a", json!({"input": 1, "call": 0}))).contains("used twice"));
}

#[test]
fn a_failure_that_the_handler_went_past_replays_so_that_it_cannot_take_both_ways() {
    let (mut w, lease) = running(json!({}));
    w.begin(&lease, "card", json!({}));
    w.end(&lease, "card", "failed");
    w.step(&lease, "invoice", json!({}));
    w.ok("FAIL", with(&lease, json!({"unrecoverable": true})));
    w.on("MoveToWait", "j");
    let lease = w.take("j");
    has(w.begin(&lease, "card", json!({})), json!({"state": "failed", "error": "broken"}));
}

#[test]
fn an_interrupted_step_holds_its_job_at_no_cost_until_it_is_settled() {
    for (finding, replay) in [
        (json!({"outcome": "done", "result": 7}), json!({"state": "done", "result": 7})),
        (json!({"outcome": "not-done"}), json!({"state": "run", "attempt": 2})),
    ] {
        let (mut w, lease) = running(json!({"maxAttempts": 1, "removeOnFail": true}));
        let key = w.begin(&lease, "a", json!({}))["key"].take();
        assert!(w.refused("SettleStep", with(json!({"id": "j", "name": "a"}), &finding)).contains("still running"));
        w.disconnect(1);
        w.pass(400 * DAY);
        has(w.cause("j"), json!({"cause": "unknown", "step": "a", "key": key, "since": START}));
        has(w.job("j"), json!({"state": "waiting-children", "attempts": 0, "stallCount": 0}));
        let stale = with(json!({"id": "j", "name": "a", "attempt": 2}), &finding);
        assert!(w.refused("SettleStep", stale).contains("another attempt"));
        w.settle("a", finding.clone());
        w.settle("a", finding);
        let lease = w.take("j");
        has(w.begin(&lease, "a", json!({})), replay);
    }
}

#[test]
fn a_repeatable_step_runs_again_and_a_reconcilable_one_asks_its_handler() {
    let (mut w, lease) = running(json!({"maxAttempts": 9}));
    let key = w.begin(&lease, "a", json!({"repeatable": true}))["key"].take();
    w.disconnect(1);
    let lease = w.take("j");
    assert_eq!(w.step(&lease, "a", json!({"repeatable": true})), key);

    let plan = json!({"reconcile": true});
    w.begin(&lease, "b", plan.clone());
    w.disconnect(1);
    assert_eq!(w.state("j"), "active", "nobody may look into a step while its worker may be about to reconnect");
    w.pass(MINUTE);
    for verdict in ["FAIL", "MoveToDelayed"] {
        let lease = w.take("j");
        has(w.begin(&lease, "b", plan.clone()), json!({"state": "unknown"}));
        has(w.begin(&lease, "c", json!({})), json!({"state": "wait"}));
        w.ok(verdict, with(&lease, json!({"delay": 0})));
    }
    has(w.cause("j"), json!({"cause": "unknown"}));
    w.on("MoveToWait", "j");
    let lease = w.take("j");
    w.begin(&lease, "b", plan.clone());
    w.ok("SettleStep", of(&lease, "b", json!({"outcome": "done", "result": 1})));
    w.stop(&lease);
    let lease = w.take("j");
    has(w.begin(&lease, "b", plan), json!({"state": "done", "result": 1}));
}

#[test]
fn a_worker_that_lost_its_lease_in_a_step_still_settles_it() {
    let (mut w, late) = running(json!({}));
    w.begin(&late, "a", json!({}));
    w.pass(MINUTE);
    w.on("MoveToWait", "j");
    let other = w.take("j");
    has(w.begin(&other, "a", json!({})), json!({"state": "wait"}));
    has(w.end(&late, "a", "done"), json!({"state": "done"}));
    w.refused("BeginStep", of(&late, "b", json!({})));
    w.stop(&other);
    let lease = w.take("j");
    has(w.begin(&lease, "a", json!({})), json!({"state": "done", "result": "a"}));

    // While nobody else has the job, it was only late.
    w.begin(&lease, "b", json!({}));
    w.outage(HOUR);
    w.pass(MINUTE);
    has(w.cause("j"), json!({"cause": "unknown"}));
    w.ok("JobHeartbeat", &lease);
    w.end(&lease, "b", "done");
    w.step(&lease, "c", json!({}));
    w.ok("ACK", &lease);
    assert_eq!(w.state("j"), "completed");
}

#[test]
fn a_late_worker_that_is_told_to_stop_cannot_take_the_job_back_and_go_on() {
    for outcome in ["unknown", "failed"] {
        let (mut w, late) = running(json!({}));
        w.begin(&late, "a", json!({}));
        w.pass(MINUTE);
        if outcome == "failed" {
            w.settle("a", json!({"outcome": "not-done"}));
        }
        has(w.end(&late, "a", outcome), json!({"state": "wait"}));
        w.refused("BeginStep", of(&late, "b", json!({})));
        has(w.ok("ACK", &late), json!({"data": {"applied": false}}));
    }
}

#[test]
fn a_finished_step_forgives_lost_workers_but_no_failure_and_a_step_that_kills_them_ends_its_job() {
    let (mut w, lease) = running(json!({"maxAttempts": 4}));
    let plan = json!({"repeatable": true});
    w.ok("FAIL", &lease);
    let mut lease = w.take("j");
    for name in ["a", "b", "c"] {
        w.disconnect(1);
        lease = w.take("j");
        w.begin(&lease, name, plan.clone());
        w.pass(MINUTE);
        has(w.job("j"), json!({"attempts": 2, "stallCount": 2}));
        if name == "b" {
            w.end(&lease, name, "done");
            w.ok("JobHeartbeat", &lease);
            w.stop(&lease);
        } else {
            lease = w.take("j");
            w.step(&lease, name, plan.clone());
            w.stop(&lease);
        }
        has(w.job("j"), json!({"attempts": 1, "stallCount": 0}));
        lease = w.take("j");
    }
    w.stop(&lease);
    for _ in 0..3 {
        let lease = w.take("j");
        has(w.begin(&lease, "a", plan.clone()), json!({"state": "done"}));
        w.begin(&lease, "fatal", plan.clone());
        w.disconnect(1);
    }
    assert_eq!(w.state("j"), "failed");
}

#[test]
fn a_repeat_that_does_nothing_leaves_an_interrupted_attempt_in_doubt() {
    let (mut w, lease) = running(json!({"maxAttempts": 9}));
    let plan = json!({"repeatable": true, "undo": true, "input": 1});
    w.begin(&lease, "a", plan.clone());
    w.disconnect(1);
    for is_last in [false, true] {
        let lease = w.take("j");
        assert!(w.refused("BeginStep", of(&lease, "a", with(&plan, json!({"input": 2})))).contains("other input"));
        w.begin(&lease, "a", plan.clone());
        has(w.end(&lease, "a", "failed"), json!({"state": "failed", "error": "broken"}));
        w.ok("FAIL", with(&lease, json!({"unrecoverable": is_last})));
    }
    has(w.cause("j"), json!({"cause": "unknown", "step": "a"}));
    w.settle("a", json!({"outcome": "done"}));
    let lease = w.take("j");
    has(w.begin(&lease, "a", plan), json!({"state": "undo"}));
}

#[test]
fn a_job_does_not_complete_with_a_step_in_doubt() {
    let (mut w, lease) = running(json!({}));
    w.begin(&lease, "a", json!({}));
    has(w.ok("ACK", &lease), json!({"data": {"applied": false}}));
    has(w.cause("j"), json!({"cause": "unknown"}));
}

#[test]
fn a_sleep_costs_no_attempt_however_its_run_ends_and_counts_from_its_first_call() {
    for verdict in ["MoveToDelayed", "MoveToWait", "ACK", "FAIL", "silence"] {
        let (mut w, lease) = running(json!({"maxAttempts": 1}));
        has(w.begin(&lease, "nap", json!({"sleep": HOUR})), json!({"state": "wait"}));
        has(w.begin(&lease, "after", json!({})), json!({"state": "wait"}));
        for _ in (0..2).filter(|_| verdict != "silence") {
            w.ok(verdict, with(&lease, json!({"delay": 5})));
        }
        w.pass(MINUTE);
        w.send("ACK", &lease);
        w.pass(HOUR - MINUTE - 1);
        has(w.cause("j"), json!({"cause": "sleep", "state": "delayed", "until": START + HOUR}));
        w.pass(1);
        let lease = w.take("j");
        has(w.begin(&lease, "nap", json!({"sleep": DAY})), json!({"state": "done"}));

        w.begin(&lease, "second", json!({"sleep": DAY}));
        w.stop(&lease);
        w.on("Promote", "j");
        let lease = w.take("j");
        has(w.begin(&lease, "second", json!({"sleep": DAY})), json!({"state": "done"}));
    }
}

#[test]
fn a_signal_counts_whenever_it_comes_within_the_limit() {
    let (wait, signal) = (json!({"signal": "paid", "timeout": HOUR}), json!({"id": "j", "name": "paid", "data": 5}));
    for moment in ["early", "while stopping", "while waiting", "late"] {
        let (mut w, mut lease) = running(json!({}));
        let send_if = |w: &mut World, now: &str| {
            if now == moment {
                has(w.ok("SignalJob", &signal), json!({"duplicate": false}));
            }
        };
        send_if(&mut w, "early");
        if w.begin(&lease, "w", wait.clone())["state"] == "wait" {
            send_if(&mut w, "while stopping");
            w.stop(&lease);
            send_if(&mut w, "while waiting");
            if moment == "late" {
                has(w.cause("j"), json!({"cause": "signal", "signal": "paid", "until": START + HOUR}));
                w.pass(HOUR + 1);
                send_if(&mut w, "late");
            }
            lease = w.take("j");
        }
        let expected = if moment == "late" { json!({"timedOut": true, "result": null}) } else { json!({"result": 5}) };
        has(w.begin(&lease, "w", wait.clone()), expected);
        has(w.begin(&lease, "again", json!({"signal": "paid"})), json!({"state": "done", "result": 5}));
        w.ok("ACK", &lease);
        has(w.ok("SignalJob", &signal), json!({"duplicate": true}));
        assert!(w.refused("SignalJob", with(&signal, json!({"data": 6}))).contains("other data"));
        assert!(w.refused("SignalJob", with(&signal, json!({"name": "new"}))).contains("has completed"));
    }
}

#[test]
fn a_successor_and_a_job_with_the_same_id_start_afresh_and_steps_go_with_their_job() {
    let (mut w, lease) = running(json!({"removeOnComplete": true}));
    let key = w.step(&lease, "a", json!({"undo": true}));
    w.ok("ACK", &lease);
    w.push("j", json!({}));
    let lease = w.take("j");
    assert_ne!(w.step(&lease, "a", json!({})), key);

    w.ok("PUSH", json!({"queue": "r", "data": 1, "repeat": {"every": 1000}}));
    for _ in 0..2 {
        let lease = w.pull(json!({"queue": "r"})).remove(0);
        w.step(&lease, "a", json!({}));
        w.ok("ACK", &lease);
        w.pass(1000);
    }
    audit::leaves_nothing_behind(&mut w);
}

#[test]
fn each_limit_has_a_clear_refusal_and_none_loses_that_a_step_has_run() {
    let (mut w, lease) = running(json!({}));
    let large = |bytes: usize| json!({"outcome": "done", "result": "x".repeat(bytes)});
    for name in (0..17).map(|n| n.to_string()) {
        w.begin(&lease, &name, json!({}));
        w.ok("EndStep", of(&lease, &name, large(1_000_000)));
    }
    assert!(text(&w.send("BeginStep", of(&lease, "a", json!({})))["error"]).contains("16 MiB"));

    let (mut w, lease) = running(json!({}));
    w.batch(&(1..1000).map(|n| call(1, "SignalJob", &json!({"id": "j", "name": n.to_string()}))).collect::<Vec<_>>());
    w.begin(&lease, "a", json!({}));
    assert!(w.refused("BeginStep", of(&lease, "b", json!({}))).contains("at most 1000"));
    has(w.ok("EndStep", of(&lease, "a", large(1 << 20))), json!({"state": "wait"}));
    w.stop(&lease);
    assert!(text(&w.cause("j")["error"]).starts_with("it finished, but its result is over the limit of 1 MiB"));
    assert_eq!(items(&w.on("GetSteps", "j")["steps"]).len(), 1000);
}

/// Release 0.1.0 reads only values that start with 1.
#[test]
fn the_last_release_is_kept_out_of_a_store_for_as_long_as_a_job_has_steps() {
    let versions = |w: &mut World| {
        let found = w.store.load(&Keys { jobs: vec![1], records: vec![b"m".into()], ..Keys::default() }).unwrap();
        (found.records[0].1[0], found.jobs.first().map(|row| row.state[0]))
    };
    let (mut w, lease) = running(json!({}));
    assert_eq!(versions(&mut w), (1, Some(1)));
    w.step(&lease, "a", json!({}));
    w.ok("ACK", &lease);
    w.restart(0);
    assert_eq!(versions(&mut w), (2, Some(2)));
    w.on("Cancel", "j");
    assert_eq!(versions(&mut w), (1, None));
}

#[test]
fn the_steps_of_a_thousand_jobs_share_a_handful_of_round_trips() {
    let mut w = World::new();
    w.push_many(1000, json!({"removeOnComplete": true}));
    let leases = w.pull(json!({}));
    let done = json!({"outcome": "done"});
    for commands in
        [&[("BeginStep", "a")][..], &[("EndStep", "a"), ("BeginStep", "b")], &[("EndStep", "b"), ("ACK", "")]]
    {
        let of_one = |lease| commands.iter().map(|(cmd, name)| call(1, cmd, &of(lease, name, done.clone()))).collect();
        let calls: Vec<Vec<Call>> = leases.iter().map(of_one).collect();
        let counted = count(&mut w, &calls.concat(), true);
        assert!(counted.trips <= 8, "{commands:?} took {}", counted.trips);
        assert!(
            counted.answers.iter().all(|it| matches!(it, Answer::Reply(it) if crate::world::decode(it)["ok"] == true))
        );
    }
    assert_eq!(w.count("active"), 0);
}
