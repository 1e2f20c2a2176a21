//! The simulation, with jobs that take steps, sleep, wait for a signal, and are undone. Its workers also die in steps,
//! and end a run that was told to stop in any way at all.
//!
//! A provider that the broker knows nothing of keeps the truth, and an operator settles doubts from it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::simulation::Simulation;
use crate::world::{items, leases, text, with};
use crate::{audit, for_each_seed};

const ORDERS: u64 = 20;
const STEPS: [&str; 5] = ["reserve", "charge", "nap", "paid", "mail"];
const NAP_MS: i64 = 700;

#[derive(Default)]
pub(crate) struct Provider {
    /// For each job, what has happened, in order: the name of a step, or of its undo.
    effects: BTreeMap<String, Vec<String>>,
    keys: BTreeSet<String>,
    charged_at: BTreeMap<String, i64>,
    calls: u64,
}

fn number(id: &Value) -> u64 {
    text(id).parse().unwrap()
}

fn is_repeatable(id: &Value) -> bool {
    number(id) % 3 == 1
}

impl Simulation {
    fn provider(&mut self) -> &mut Provider {
        self.provider.get_or_insert_default()
    }

    fn say_next(&mut self, client: usize, cmd: &'static str, fields: Value) {
        self.clients[client].requests.push_front((cmd, fields));
    }

    /// Goes on with the step at `index`, or ends the run after the last.
    fn reach(&mut self, client: usize, run: &Value, index: usize) {
        let (lease, n) = (json!({"id": run["id"], "token": run["token"]}), number(&run["id"]));
        let Some(&name) = STEPS.get(index) else {
            let verdict = if n.is_multiple_of(4) { "FAIL" } else { "ACK" };
            return self.say_next(client, verdict, with(lease, json!({"unrecoverable": true})));
        };
        let plan = match name {
            "nap" => json!({"sleep": NAP_MS}),
            "paid" => json!({"signal": name, "timeout": n.is_multiple_of(2).then_some(3000)}),
            _ => json!({"input": n, "undo": name != "mail", "repeatable": n % 3 == 1, "reconcile": n % 3 == 2}),
        };
        self.provider().calls += 1;
        let call = json!({"name": name, "index": index, "call": self.provider().calls});
        self.say_next(client, "BeginStep", with(with(lease, call), plan));
    }

    fn finding(&mut self, key: &Value, name: &Value) -> Value {
        match self.provider().keys.contains(&text(key)) {
            true => json!({"outcome": "done", "result": name}),
            false => json!({"outcome": "not-done"}),
        }
    }

    fn perform(&mut self, client: usize, step: &Value, reply: &Value) {
        let (id, name, now) = (text(&step["id"]), text(&step["name"]), self.world.now);
        let is_known = self.provider().keys.contains(&text(&reply["key"]));
        let fails = (!is_known || is_repeatable(&step["id"])) && self.happens("a step that fails", 8);
        if !fails {
            let provider = self.provider();
            provider.keys.insert(text(&reply["key"]));
            if !(is_known && is_repeatable(&step["id"])) {
                let effect = if reply["state"] == "undo" { format!("undo {name}") } else { name.clone() };
                provider.effects.entry(id.clone()).or_default().push(effect);
            }
            match &*name {
                "charge" => _ = provider.charged_at.entry(id).or_insert(now),
                "mail" => assert!(now >= provider.charged_at[&id] + NAP_MS, "{id} woke early"),
                _ => {}
            }
        }
        if self.happens("a worker that dies in a step", 10) {
            self.clients[client].requests.retain(|(_, fields)| fields.get("token").is_none());
            return self.hang_up(client);
        }
        if self.happens("a worker that freezes in a step", 10) {
            self.clients[client].frozen_until = now + self.random.i64(1000..5000);
        }
        let is_vague = self.happens("a step that cannot tell", 12);
        let outcome = if is_vague { "unknown" } else { ["done", "failed"][usize::from(fails)] };
        self.say_next(client, "EndStep", with(step, json!({"outcome": outcome, "result": name})));
    }

    pub(crate) fn hear_in_workflow(&mut self, client: usize, cmd: &str, fields: &Value, reply: &Value) {
        if reply["ok"] == false {
            let error = text(&reply["error"]);
            return assert!(!error.starts_with("Step ") && !error.starts_with("Invalid step"), "{fields}: {error}");
        }
        let (next, hand_back) = (fields["index"].as_u64().unwrap_or(0) as usize + 1, with(fields, json!({"delay": 0})));
        match (cmd, reply["state"].as_str().unwrap_or_default()) {
            ("PULLB", _) => leases(reply).iter().for_each(|lease| self.reach(client, lease, 0)),
            ("BeginStep", "run" | "undo") => self.perform(client, fields, reply),
            ("BeginStep", "unknown") => {
                *self.faults.entry("a reconciliation").or_default() += 1;
                let finding = self.finding(&reply["key"], &fields["name"]);
                self.say_next(client, "SettleStep", with(with(fields, finding), json!({"undo": false})));
            }
            ("BeginStep" | "EndStep", "done") => {
                let has_result = cmd == "BeginStep" && fields["name"] != "nap" && reply.get("timedOut").is_none();
                assert!(!has_result || reply["result"] == fields["name"], "{fields} got {reply}");
                self.reach(client, fields, next);
            }
            ("BeginStep" | "EndStep", "failed") => self.say_next(client, "FAIL", fields.clone()),
            ("BeginStep" | "EndStep", "wait") if self.happens("a handler that does not stop", 6) => {
                self.reach(client, fields, next)
            }
            ("BeginStep" | "EndStep" | "SettleStep", _) => self.say_next(client, "MoveToDelayed", hand_back),
            _ => {}
        }
    }

    /// Looks at every job through a third broker, and returns how many have not ended.
    fn operate(&mut self) -> usize {
        self.world.engine.forget();
        self.last_writer = usize::MAX;
        let states = ["waiting", "delayed", "waiting-children", "active"];
        let jobs = self.world.ok("GetJobs", json!({"state": states}))["jobs"].take();
        for job in items(&jobs) {
            let why = self.world.send("Why", json!({"id": job["id"]}))["data"].take();
            let finding = match why["cause"].as_str() {
                Some("unknown") => with(self.finding(&why["key"], &why["step"]), json!({"undo": why["undo"]})),
                Some("undo-failed") => json!({"outcome": "not-done", "undo": true}),
                _ => Value::Null,
            };
            let (cmd, fields) = if !finding.is_null() && self.random.bool() {
                *self.faults.entry("a doubt that an operator settles").or_default() += 1;
                ("SettleStep", with(finding, json!({"name": why["step"]})))
            } else if number(&job["id"]) % 5 == 1 && job["stepCount"].as_u64() > Some(1) && self.happens("a cancel", 3)
            {
                ("Discard", json!({}))
            } else if self.happens("a signal", 12) {
                ("SignalJob", json!({"name": "paid", "data": "paid"}))
            } else {
                continue;
            };
            let cancels = cmd == "Discard" && job["id"] != "1" && why["cause"] != "unknown";
            self.world.send(if cancels { "Cancel" } else { cmd }, with(fields, json!({"id": job["id"]})));
        }
        items(&jobs).len()
    }

    fn run_workflows(&mut self) {
        for n in 0..ORDERS {
            let job = json!({"maxAttempts": self.random.u8(1..9), "backoff": 20, "timeout": 6000});
            self.world.push(&n.to_string(), job);
        }
        self.provider();
        let mut rounds = 0;
        while self.operate() > 0 {
            (0..10).for_each(|_| self.step());
            rounds += 1;
            assert!(rounds < 2000, "{}", self.world.ask("GetJobCounts"));
        }
        self.world.restart(0);
        for id in (0..ORDERS).map(|n| n.to_string()) {
            let (state, effects) = (self.world.state(&id), self.provider().effects.remove(&id).unwrap_or_default());
            let done = effects.iter().take_while(|effect| !effect.starts_with("undo")).count();
            let mut expected: Vec<_> = ["reserve", "charge", "mail"].map(String::from).into();
            if state != "completed" {
                expected.truncate(done);
                expected.extend(["undo reserve", "undo charge"].into_iter().take(done).rev().map(String::from));
            }
            assert_eq!(effects, expected, "job {id} is {state}");
            *self.faults.entry("a completion").or_default() += u64::from(state == "completed");
            *self.faults.entry("two undos").or_default() += u64::from(state != "completed" && done > 1);
        }
        audit::leaves_nothing_behind(&mut self.world);
    }
}

#[test]
fn each_step_happens_once_and_a_job_that_does_not_complete_is_undone_once_in_reverse() {
    let mut faults = BTreeSet::new();
    for_each_seed(0..12, |seed| {
        let mut simulation = Simulation::new(seed);
        simulation.run_workflows();
        faults.extend(simulation.faults.into_iter().filter(|&(_, count)| count > 0).map(|(fault, _)| fault));
    });
    assert_eq!(faults.len(), 17, "{faults:?}");
}
