//! What a producer builds before any I/O: payloads, options and flow plans.
//!
//! Properties use a fixed seed. Set `PROPTEST_RNG_SEED` for another, and `PROPTEST_CASES` for more cases.

#![allow(clippy::unwrap_used, reason = "a helper's panic is its test's failure")]

mod flow_limits;
mod flow_plans;
mod options;
mod payloads;

use proptest::test_runner::{Config, RngSeed};
use semel_wire::msgpack::{self, Encode, Value};
use semel_wire::payload::Payload;

fn seeded() -> Config {
    let config = Config { failure_persistence: None, ..Config::default() };
    let rng_seed = if config.rng_seed == RngSeed::Random { RngSeed::Fixed(5) } else { config.rng_seed };
    println!("replay with PROPTEST_RNG_SEED={rng_seed}");
    Config { rng_seed, ..config }
}

/// What a peer reads.
fn as_json(value: impl Encode) -> serde_json::Value {
    Payload::from(Value::parse(&msgpack::to_vec(value)).unwrap()).decode().unwrap()
}
