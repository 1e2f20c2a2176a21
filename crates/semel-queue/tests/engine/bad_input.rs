//! Requests that are malformed or past a limit, and stored data that is damaged.

use semel_queue::store::{Changes, JobRow, Keys, Snapshot, Store, StoreError};
use semel_wire::limits;
use semel_wire::msgpack::{Bin, MapWriter, Raw};
use serde_json::{Value, json};

use crate::traffic::Traffic;
use crate::world::{World, call, decode, has, with};
use crate::{audit, for_each_seed};

#[test]
fn a_frame_that_is_no_command_gets_the_protocols_error() {
    for (body, error) in [
        (&b""[..], "Invalid command format"),
        (b"\xc1", "Invalid command format"),
        (b"\x80\x00", "Invalid command format"),
        (b"\xdf\xff\xff\xff\xff", "Invalid command format"),
        (b"\x91\x01", "Invalid command"),
        (b"\x81\xa3cmd\x01", "Invalid command"),
        (b"\x81\xa3cmd\xa4push", "Unknown command: push"),
    ] {
        assert_eq!(decode(&World::new().frame(body)), json!({"ok": false, "error": error}));
    }
}

#[test]
fn a_field_past_its_bounds_is_named() {
    let (mut w, long) = (World::new(), "x".repeat(1025));
    for (cmd, fields, error) in [
        ("PUSH", json!({"queue": null}), "Queue name is required"),
        ("PUSH", json!({"queue": "a b"}), "Queue name contains invalid characters"),
        ("PUSH", json!({"queue": long[..257]}), "Queue name too long (max 256 characters)"),
        ("PUSH", json!({"name": long[..257]}), "name must be at most 256 characters"),
        ("PUSH", json!({"jobId": long}), "jobId must be at most 1024 bytes"),
        ("PUSH", json!({"opKey": ""}), "opKey must be a non-empty string"),
        ("PUSH", json!({"priority": 0.5}), "priority must be an integer"),
        ("PUSH", json!({"delay": "soon"}), "delay must be a number"),
        ("PUSH", json!({"delay": 1e300}), "delay must be at most 31536000000"),
        ("PUSH", json!({"maxAttempts": 0}), "maxAttempts must be at least 1"),
        ("PUSH", json!({"backoff": {"type": "linear"}}), "backoff.type must be 'fixed' or 'exponential'"),
        ("PUSH", json!({"tags": vec![""; 1001]}), "tags must have at most 1000 entries"),
        ("PUSH", json!({"repeat": {"every": 0}}), "repeat.every must be at least 1"),
        ("PUSHB", json!({"jobs": [1]}), "jobs[0]: job must be an object"),
        ("PULLB", json!({"count": 1001}), "count must be at most 1000"),
        ("PULL", json!({"timeout": 60_001}), "timeout must be at most 60000"),
        ("ACK", json!({}), "id is required"),
        ("Cron", json!({"name": "s"}), "Cron job must have either schedule or repeatEvery"),
    ] {
        assert_eq!(w.refused(cmd, fields), error);
    }
}

#[test]
fn payloads_are_taken_up_to_their_limits_of_size_and_depth() {
    let mut w = World::new();
    let mut push = |data: &[u8]| {
        let mut body = Vec::new();
        MapWriter::new(&mut body).put("cmd", "PUSH").put("queue", "q").put("data", Raw(data)).put("reqId", "r");
        decode(&w.frame(&body))
    };
    let nested = |depth| [vec![0x91; depth], vec![0]].concat();
    let sized = |bytes: usize| semel_wire::msgpack::to_vec(Bin(&vec![0; bytes - 5]));
    has(push(&sized(limits::PAYLOAD_BYTES + 1)), json!({"error": "Job data too large (max 10MB)"}));
    for depth in [limits::DEPTH, 1_000_000] {
        let error = "Invalid command: maps and arrays nest deeper than 200 levels";
        has(push(&nested(depth)), json!({"reqId": "r", "error": error}));
    }
    has(push(&nested(limits::DEPTH - 1)), json!({"ok": true}));
    has(push(&sized(limits::PAYLOAD_BYTES)), json!({"ok": true}));
    let id = w.pull(json!({"count": 1})).remove(0);
    w.ok("Discard", id);
    has(w.ask("Dlq"), json!({"entries": [{}]}));
}

#[test]
fn a_long_error_is_cut_and_still_fails_its_job() {
    let mut w = World::new();
    w.push("a", json!({}));
    let lease = w.take("a");
    w.ok("FAIL", with(lease, json!({"error": "€".repeat(9000)})));
    assert_eq!(w.job("a")["failedReason"], "€".repeat(limits::TEXT_BYTES / 3));
}

#[test]
fn any_value_in_any_field_is_answered_and_a_refusal_changes_nothing() {
    fn places(value: &Value, at: &str) -> Vec<String> {
        let keys: Vec<_> = match value {
            Value::Object(map) => map.keys().map(|key| format!("/{key}")).collect(),
            Value::Array(list) => (0..list.len()).map(|index| format!("/{index}")).collect(),
            _ => Vec::new(),
        };
        let below =
            |key: &String| [places(value.pointer(key).unwrap(), &format!("{at}{key}")), vec![format!("{at}{key}")]];
        keys.iter().flat_map(below).flatten().collect()
    }
    let (safe, year) = ((1_i64 << 53) - 1, limits::YEAR_MS);
    let odd = json!([null, true, -1, 0, 0.5, year, limits::LAST_TIME_MS, safe, -safe, 1e300, "", "é\0", [], [[]], {}]);
    for_each_seed(0..4, |seed| {
        let (mut w, mut traffic, mut random) = (World::new(), Traffic::new(seed), fastrand::Rng::with_seed(seed));
        for _ in 0..600 {
            let (cmd, mut fields) = traffic.command();
            if let Some(place) = random.choice(places(&fields, "")).filter(|_| random.bool()) {
                *fields.pointer_mut(&place).unwrap() = random.choice(crate::world::items(&odd)).unwrap().clone();
            }
            let before = w.store.clone();
            let reply = w.send(cmd, &fields);
            assert!(reply["ok"] == true || w.store == before, "{cmd} {fields} got {reply}");
            traffic.learn(&fields, &reply);
            w.pass(random.i64(0..20));
        }
        audit::leaves_nothing_behind(&mut w);
    });
}

#[test]
fn a_row_from_a_later_version_is_an_error_and_not_a_guess() {
    let mut w = World::new();
    w.push("a", json!({}));
    let JobRow { position, mut state } =
        w.store.load(&Keys { jobs: vec![1], ..Keys::default() }).unwrap().jobs.remove(0);
    state[0] += 1;
    w.store.commit(&Changes { changed_jobs: vec![JobRow { position, state }], ..Changes::default() }).unwrap();
    w.engine.forget();
    let mut batch = w.engine.begin(&mut w.store, w.now, &|_| false).unwrap();
    assert!(matches!(batch.apply(&call(1, "PULL", &json!({}))), Err(StoreError::Unreadable(_))));
}
