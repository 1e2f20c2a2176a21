//! What holds under any traffic.

use std::collections::BTreeSet;

use fastrand::Rng;
use semel_queue::{Answer, Call, Config, Engine};
use serde_json::{Value, json};

use crate::traffic::{COMMANDS, QUEUES, Traffic};
use crate::world::{START, World, call, decide, decode};
use crate::{audit, for_each_seed};

fn world(seed: u64) -> World {
    let mut config = Config::default();
    config.completed_max_age_ms = (seed % 3 == 1).then_some(4000);
    config.completed_max_count = (seed % 3 == 2).then_some(3);
    config.operation_key_ms = 8000;
    World::with(config, START)
}

fn as_json(answer: &Answer) -> Value {
    match answer {
        Answer::Reply(frame) => decode(frame),
        other => json!({"answer": format!("{other:?}")}),
    }
}

fn pause(random: &mut Rng) -> i64 {
    random.choice([0, 1, 50, 300, 1000, 3000]).unwrap()
}

#[test]
fn one_batch_of_commands_equals_a_batch_for_each_with_or_without_a_cache() {
    let (mut succeeded, mut refused) = (BTreeSet::new(), BTreeSet::new());
    for_each_seed(0..12, |seed| {
        let (mut traffic, mut random) = (Traffic::new(seed), Rng::with_seed(seed));
        let [mut single, mut warm, mut cold] = [seed; 3].map(world);
        for _ in 0..40 {
            let (mut calls, mut answers, mut script) = (Vec::new(), Vec::new(), String::new());
            for _ in 0..random.usize(1..40) {
                let (session, (cmd, fields)) = (random.u64(1..4), traffic.command());
                let mut next =
                    Some(if random.u8(..40) == 0 { Call::disconnected(session) } else { call(session, cmd, &fields) });
                while let Some(call) = next.take() {
                    single.engine.forget();
                    let answer = single.batch(std::slice::from_ref(&call)).remove(0);
                    let reply = as_json(&answer);
                    traffic.learn(&fields, &reply);
                    if let Some(ok) = reply["ok"].as_bool() {
                        (if ok { &mut succeeded } else { &mut refused }).insert(cmd);
                    }
                    script += &format!("{cmd} {fields}\n");
                    calls.push(call);
                    answers.push(reply);
                    next = if let Answer::Again(rest) = answer { Some(rest) } else { None };
                }
            }
            cold.engine.forget();
            for batched in [&mut warm, &mut cold] {
                for (index, answer) in batched.batch(&calls).iter().enumerate() {
                    assert_eq!(as_json(answer), answers[index], "call {index} of\n{script}");
                }
                assert!(batched.store == single.store, "the stores differ after\n{script}");
                assert_eq!(batched.events, single.events);
                assert_eq!((&batched.notices, &batched.ended), (&single.notices, &single.ended));
                assert_eq!(BTreeSet::from_iter(&batched.woken), BTreeSet::from_iter(&single.woken));
            }
            let ms = pause(&mut random);
            for world in [&mut single, &mut warm, &mut cold] {
                (world.events, world.notices, world.ended, world.woken) = Default::default();
                world.pass(ms);
            }
        }
    });
    assert_eq!(succeeded.len(), COMMANDS.len(), "only these ever succeeded: {succeeded:?}");
    assert!(refused.is_superset(&["PUSH", "PUSHB", "PUSHF", "UpdateParent", "ACK"].into()), "{refused:?}");
}

#[test]
fn counts_stay_true_no_job_gets_stuck_and_nothing_leaks() {
    for_each_seed(0..10, |seed| {
        let (mut w, mut traffic, mut random) = (world(seed), Traffic::new(seed), Rng::with_seed(seed));
        for step in 1..=600 {
            let (cmd, fields) = traffic.command();
            w.session = random.u64(1..4);
            traffic.learn(&fields, &w.send(cmd, &fields));
            match random.u8(..100) {
                0 => w.restart(pause(&mut random)),
                1..=3 => w.disconnect(w.session),
                4..=12 => w.pass(pause(&mut random)),
                _ => {}
            }
            if step % 100 == 0 {
                audit::is_consistent(&mut w);
            }
        }
        audit::can_be_worked_off(&mut w);
        audit::leaves_nothing_behind(&mut w);
    });
}

#[test]
fn a_waiting_pull_is_never_left_asleep_when_there_is_a_job_for_it() {
    let mut slept = 0;
    for_each_seed(0..6, |seed| {
        let (mut w, mut traffic, mut random) = (world(seed), Traffic::new(seed), Rng::with_seed(seed));
        let limits = [json!({}), json!({"concurrency": 1}), json!({"limit": {"max": 1, "duration": 300}})];
        let pull = json!({"queue": QUEUES[0], "owner": "w", "timeout": 1000, "group": limits[seed as usize % 3]});
        let pull = [call(1, "PULL", &pull)];
        // While the pull sleeps, the time at which it would wake by itself.
        let mut asleep_until = None;
        for _ in 0..800 {
            let (cmd, fields) = traffic.command();
            w.woken.clear();
            w.session = random.u64(1..3);
            match random.u8(..100) {
                0..=2 => w.disconnect(w.session),
                3..=12 => w.pass(pause(&mut random)),
                13..=30 => _ = w.pull(json!({"queue": QUEUES[0]})),
                _ => traffic.learn(&fields, &w.send(cmd, &fields)),
            }
            asleep_until = asleep_until.filter(|&until| w.now < until && !w.woken.contains(&QUEUES[0].into()));
            match decide(&mut Engine::new(w.config.clone(), 0), &mut w.store, w.now, &pull).0.remove(0) {
                Answer::Park { retry_at, .. } => _ = asleep_until.get_or_insert(retry_at.unwrap_or(i64::MAX)),
                answer => assert_eq!(asleep_until, None, "at {}, after {cmd} {fields}: {}", w.now, as_json(&answer)),
            }
            slept += usize::from(asleep_until.is_some());
        }
    });
    assert!(slept > 100);
}
