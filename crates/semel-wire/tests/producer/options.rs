use std::time::Duration;

use proptest::prelude::*;
use semel_wire::msgpack::{MapWriter, Raw};
use semel_wire::options::{Backoff, Deduplication, JobOptions, OnFailure, OptionError, Repeat, Target};
use serde_json::{Value, json};

const DAY: u64 = 86_400_000;

fn written(options: &JobOptions, target: Target) -> Result<Value, OptionError> {
    let mut out = Vec::new();
    options.write(target, &mut MapWriter::new(&mut out))?;
    Ok(crate::as_json(Raw(&out)))
}

pub(crate) fn parsed(options: &Value) -> JobOptions {
    JobOptions::from_json(&options.to_string()).unwrap()
}

/// Any mix of the options that a flow allows, as JSON: often absent, and often `false`, `0` or empty.
pub(crate) fn plain_options() -> impl Strategy<Value = Value> {
    let number = |max: u64| prop_oneof![Just(0), Just(max), 0..=max].prop_map(Value::from).boxed();
    let flag = || any::<bool>().prop_map(Value::from).boxed();
    let policy = ("fixed|exponential", 0..=DAY).prop_map(|(kind, delay)| json!({"type": kind, "delay": delay}));
    let options = [
        ("priority", number(1_000_000)),
        ("lifo", flag()),
        ("delay", number(365 * DAY)),
        ("timestamp", number(1 << 45)),
        ("attempts", (1..=1000).prop_map(Value::from).boxed()),
        ("backoff", prop_oneof![number(DAY), policy].boxed()),
        ("timeout", number(DAY)),
        ("ttl", number(365 * DAY)),
        ("stallTimeout", number(DAY)),
        ("durable", flag()),
        ("removeOnComplete", flag()),
        ("removeOnFail", flag()),
        ("failParentOnFailure", Just(json!(false)).boxed()),
        ("groupId", "[a-z]{1,4}".prop_map(Value::from).boxed()),
        ("groupMaxSize", (1..=9).prop_map(Value::from).boxed()),
        ("stackTraceLimit", number(10_000)),
        ("tags", prop::collection::vec("[a-z]{0,2}", 0..2).prop_map(Value::from).boxed()),
        ("keepLogs", number(1_000_000)),
        ("sizeLimit", number(10 << 20)),
    ];
    let maybe = |(key, value): (&'static str, BoxedStrategy<Value>)| prop::option::of((Just(key), value));
    options.map(maybe).prop_map(|entries| entries.into_iter().flatten().collect())
}

/// The protocol's form of [`plain_options`].
pub(crate) fn renamed(options: &Value) -> Value {
    let entries = options.as_object().unwrap().clone().into_iter();
    entries.map(|(key, value)| (key.replace("attempts", "maxAttempts"), value)).collect()
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn what_is_set_is_sent_and_nothing_else(stated in plain_options()) {
        let options = parsed(&stated);
        prop_assert_eq!(written(&options, Target::Push).unwrap(), renamed(&stated));
        prop_assert_eq!(serde_json::to_value(&options).unwrap(), stated);
    }
}

#[test]
fn compound_options_expand_and_only_null_is_dropped() {
    let stated = json!({
        "jobId": "a", "attempts": 2, "priority": null, "dependsOn": [], "childrenIds": ["c"], "parentId": "p",
        "deduplication": {"id": "k", "ttl": 0, "extend": false, "replace": null}, "debounce": {"id": "d", "ttl": 0},
        "removeDependencyOnFailure": true, "continueParentOnFailure": false, "ignoreDependencyOnFailure": false,
    });
    let expected = json!({
        "customId": "a", "maxAttempts": 2, "dependsOn": [], "childrenIds": ["c"], "parentId": "p",
        "uniqueKey": "k", "dedup": {"ttl": 0, "extend": false}, "debounceId": "d", "debounceTtl": 0,
        "removeDependencyOnFailure": true, "continueParentOnFailure": false, "ignoreDependencyOnFailure": false,
    });
    assert_eq!(written(&parsed(&stated), Target::Bulk).unwrap(), expected);

    let repeat = json!({"repeat": {
        "every": 5, "pattern": "@daily", "tz": "UTC", "limit": 0, "count": 0, "startDate": 1_u64 << 41,
        "endDate": 1_u64 << 42, "immediately": false, "offset": -1, "prevMillis": 0, "jobId": "series",
    }});
    assert_eq!(written(&parsed(&repeat), Target::Push).unwrap(), repeat);
}

#[test]
fn the_builder_states_what_json_states() {
    let second = Duration::from_secs(1);
    let built = JobOptions::new()
        .delay(Duration::from_nanos(1))
        .backoff(Backoff::exponential_up_to(second, 9 * second))
        .deduplication(Deduplication::new("k").ttl(second))
        .repeat(Repeat::cron("@daily").time_zone("UTC").start(std::time::UNIX_EPOCH + second))
        .on_failure(OnFailure::FailParent)
        .on_failure(OnFailure::IgnoreDependency);
    let stated = json!({
        "delay": 1, "backoff": {"type": "exponential", "delay": 1000, "maxDelay": 9000},
        "deduplication": {"id": "k", "ttl": 1000}, "repeat": {"pattern": "@daily", "tz": "UTC", "startDate": 1000},
        "ignoreDependencyOnFailure": true,
    });
    assert_eq!(built, parsed(&stated));
}

#[test]
fn unknown_keys_and_wrong_shapes_are_refused_by_name() {
    let error = |text| JobOptions::from_json(text).unwrap_err().to_string();
    assert_eq!(error(r#"{"priorty": 1}"#), "priorty: unknown key; did you mean `priority`?");
    assert!(error(r#"{"deduplication": {"id": "k", "zzz": 1}}"#).starts_with("deduplication.zzz: unknown key"));
    assert!(error(r#"{"delay": -1}"#).starts_with("delay: "));
    assert!(error(r#"{"attempts": 1.5}"#).starts_with("attempts: "));
    assert!(error(r#"{"tags": {"0": "a"}}"#).starts_with("tags: "));
    assert!(error(r#"{"backoff": {"type": "linear", "delay": 1}}"#).starts_with("backoff: expected milliseconds"));
    assert!(error("[]").contains("expected a map"));
}

#[test]
fn values_out_of_bounds_are_refused_by_name() {
    let cases = [
        (json!({"jobId": ""}), "jobId"),
        (json!({"priority": 1_000_001}), "priority"),
        (json!({"priority": -1, "groupId": "g"}), "priority in a group"),
        (json!({"groupId": "g".repeat(257)}), "groupId"),
        (json!({"attempts": 1001}), "attempts"),
        (json!({"delay": 365 * DAY + 1}), "delay"),
        (json!({"timeout": DAY + 1}), "timeout"),
        (json!({"backoff": {"type": "fixed", "delay": DAY + 1}}), "backoff"),
        (json!({"deduplication": {"id": ""}}), "deduplication.id"),
        (json!({"repeat": {"every": 0}}), "repeat"),
        (json!({"repeat": {"every": 1}, "jobId": "a"}), "jobId"),
        (json!({"failParentOnFailure": true, "removeDependencyOnFailure": true}), "removeDependencyOnFailure"),
    ];
    for (options, option) in cases {
        assert_eq!(written(&parsed(&options), Target::Push).unwrap_err().option, option);
    }
}
