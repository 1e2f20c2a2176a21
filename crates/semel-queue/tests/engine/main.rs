//! The queue's rules, driven through the wire commands on a store in memory, with time as an argument.
//!
//! The random tests run a few fixed seeds. `SEMEL_TEST_SEEDS=100..5000` chooses others.

#![allow(clippy::unwrap_used, reason = "a helper's panic is its test's failure")]

mod access;
mod audit;
mod bad_input;
mod blame;
mod bulk;
mod deduplication;
mod editing;
mod failures;
mod flows;
mod groups;
mod lateness;
mod leases;
mod operation_keys;
mod properties;
mod pushing;
mod queues;
mod reading;
mod round_trips;
mod schedules;
mod services;
mod simulation;
mod steps;
mod traffic;
mod undo;
mod webhook_calls;
mod why;
mod workflows;
mod world;

/// Runs `test` for each seed, saying which, so that a failure's output ends with the one to replay.
fn for_each_seed(default: std::ops::Range<u64>, mut test: impl FnMut(u64)) {
    let chosen = std::env::var("SEMEL_TEST_SEEDS").ok().map(|seeds| {
        let (start, end) = seeds.split_once("..").expect("SEMEL_TEST_SEEDS is a range, such as 0..100");
        start.parse().unwrap()..end.parse().unwrap()
    });
    for seed in chosen.unwrap_or(default) {
        println!("SEMEL_TEST_SEEDS={seed}..{}", seed + 1);
        test(seed);
    }
}
