//! Whole histories of one output, made from a seed: a real folder and real SQLite ledgers, with faults at every write.
//!
//! `SEMEL_HISTORIES` sets how many run, and `SEMEL_SEED` the first seed. A failure prints its seed and its story.

mod fuse;
mod model;
mod printer;
mod runner;
mod world;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use self::world::World;

const STEPS: usize = 14;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

#[test]
fn no_history_doubles_hides_alters_or_forgets_a_document() {
    let (first, count) = (setting("SEMEL_SEED", 1), setting("SEMEL_HISTORIES", 200));
    println!("{count} histories from seed {first}");
    let mut seen = BTreeMap::new();
    for seed in first..first + count {
        let mut world = World::new(seed);
        let lived = catch_unwind(AssertUnwindSafe(|| world.live(STEPS)));
        let model = world.model();
        if lived.is_err() || !model.violations.is_empty() {
            println!("SEMEL_SEED={seed} SEMEL_HISTORIES=1\n{}", model.story.join("\n"));
        }
        lived.unwrap_or_else(|panic| resume_unwind(panic));
        assert_eq!(model.violations, [""; 0], "seed {seed}");
        model.occurrences.iter().for_each(|(what, times)| *seen.entry(*what).or_insert(0) += times);
    }
    println!("{seen:?}");
    let of_runs = ["sent", "reissued", "fenced", "rival refused", "unrecorded", "resolved", "crashed", "restored"];
    let of_requests = ["issued on demand", "repeated on demand", "request failed", "request during a run"];
    let of_archives = ["numbered", "number in doubt", "voided", "erased", "made again"];
    for what in of_runs.into_iter().chain(of_archives).chain(of_requests).chain([
        "finished",
        "finishing switched",
        "sent from the archive",
    ]) {
        assert!(count < 100 || seen.contains_key(what), "no history had: {what}");
    }
}
