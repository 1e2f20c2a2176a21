//! `opKey`: a push that is sent again gets its first answer.

use semel_queue::Config;
use semel_queue::store::{Changes, Store};
use semel_wire::payload::Payload;
use serde_json::{Value, json};

use crate::world::{DAY, START, World, decode, has, items, with};

fn pushes() -> [(&'static str, Value); 3] {
    let flow = json!([
        {"id": "child", "queue": "q", "input": {"parentId": "parent"}},
        {"id": "parent", "queue": "q", "input": {"childrenIds": ["child"], "dependsOn": ["child"]}},
    ]);
    [
        ("PUSH", json!({"opKey": "k", "data": 1})),
        ("PUSHB", json!({"opKey": "k", "jobs": [{"data": 1}, {"data": 2}]})),
        ("PUSHF", json!({"opKey": "k", "jobs": flow})),
    ]
}

#[test]
fn a_repeat_gets_the_first_reply_even_after_a_restart_and_when_the_jobs_are_gone() {
    for (cmd, fields) in pushes() {
        let mut w = World::new();
        let first = w.ok(cmd, &fields);
        assert_eq!(first.get("replayed"), None);
        let replay = with(first, json!({"replayed": true}));
        w.events.clear();
        assert_eq!(w.ok(cmd, &fields), replay);
        assert!(w.events.is_empty());

        w.ask("Obliterate");
        w.restart(DAY - 1);
        assert_eq!(w.ok(cmd, &fields), replay);
        assert_eq!(w.ask("ListQueues")["queues"], json!([]));
    }
}

#[test]
fn a_key_is_forgotten_after_the_time_that_was_set() {
    let mut config = Config::default();
    config.operation_key_ms = 5000;
    let mut w = World::with(config, START);
    let first = w.ok("PUSH", json!({"opKey": "k"}));
    w.pass(4999);
    assert_eq!(w.ok("PUSH", json!({"opKey": "k"}))["id"], first["id"]);
    w.pass(1);
    assert_ne!(w.ok("PUSH", json!({"opKey": "k"}))["id"], first["id"]);
}

#[test]
fn a_key_with_another_request_is_refused_but_options_may_differ() {
    let mut w = World::new();
    let push = json!({"opKey": "k", "name": "n", "data": 1, "delay": 500});
    w.ok("PUSH", &push);
    for change in [json!({"data": 2}), json!({"name": "m"}), json!({"queue": "other"}), json!({"jobId": "a"})] {
        assert_eq!(w.refused("PUSH", with(&push, change)), "Operation key k was used for a different request");
    }
    w.refused("PUSHB", json!({"opKey": "k", "jobs": [{"name": "n", "data": 1}]}));
    assert_eq!(w.ok("PUSH", with(&push, json!({"delay": 400})))["replayed"], true);
}

#[test]
fn a_refused_push_does_not_use_up_its_key() {
    let mut w = World::new();
    let push = json!({"opKey": "k", "dependsOn": ["a"]});
    w.refused("PUSH", &push);
    w.push("a", json!({}));
    assert_eq!(w.ok("PUSH", &push).get("replayed"), None);
    assert_eq!(w.count("waiting-children"), 1);
}

#[test]
fn entries_of_a_batch_have_keys_of_their_own_however_they_are_regrouped() {
    let mut w = World::new();
    let entry = |n: u8| json!({"opKey": format!("row-{n}"), "data": n});
    let first = w.ok("PUSHB", json!({"jobs": [entry(1), entry(2)]}));
    let second = w.ok("PUSHB", json!({"jobs": [entry(3), entry(2), entry(3)]}));
    let [three, two, three_again] = items(&second["ids"]) else { panic!("{second}") };
    assert_eq!([two, three_again], [&first["ids"][1], three]);
    has(w.ok("PUSH", entry(1)), json!({"id": first["ids"][0], "replayed": true}));
    assert_eq!(w.count("waiting"), 3);
    w.refused("PUSHB", json!({"jobs": [entry(4), {"opKey": "row-1", "data": "other"}]}));
}

#[test]
fn a_push_that_found_a_duplicate_replays_that_answer() {
    let mut w = World::new();
    w.push("holder", json!({"uniqueKey": "u"}));
    let push = json!({"opKey": "k", "uniqueKey": "u"});
    assert_eq!(w.ok("PUSH", &push)["id"], "holder");
    w.complete("holder", json!(null));
    assert_eq!(w.ok("PUSH", &push)["id"], "holder");
    assert_eq!(w.count("waiting"), 0);
}

/// A request with its keys in the order of `fields`, which is the inside of a JSON object.
fn send(w: &mut World, cmd: &str, fields: &str) -> Value {
    let body = Payload::from_json(&format!(r#"{{"cmd": "{cmd}", "queue": "q", {fields}}}"#)).unwrap();
    decode(&w.frame(body.value().bytes()))
}

#[test]
fn a_repeat_may_have_its_keys_in_another_order() {
    let long = "x".repeat(300);
    let data = |one: &str, other: &str| format!(r#"{{{one}, "deep": [{{{one}, "pad": "{long}", {other}}}], {other}}}"#);
    let (a, b) = (r#""a": 1"#, r#""b": [1, 2]"#);
    for (cmd, fields) in [
        ("PUSH", r#""opKey": "k", "data": DATA"#),
        ("PUSHB", r#""opKey": "k", "jobs": [{"data": 1}, {"data": DATA}]"#),
        ("PUSHB", r#""jobs": [{"opKey": "k", "data": DATA}, {"opKey": "l"}]"#),
        (
            "PUSHF",
            r#""opKey": "k", "jobs": [{"id": "a", "queue": "q", "input": {"data": DATA}}, {"id": "b", "queue": "q", "input": {}}]"#,
        ),
    ] {
        let mut w = World::new();
        let mut push = |data: String| send(&mut w, cmd, &fields.replace("DATA", &data));
        let first = push(data(a, b));
        has(push(data(b, r#""a": 1.0"#)), first);
        for other in [data(a, r#""b": [2, 1]"#), data(r#""a": "1""#, b), data(a, b).replace("x\"", "y\"")] {
            has(push(other), json!({"error": "Operation key k was used for a different request"}));
        }
        assert_eq!(w.count("waiting"), if cmd == "PUSH" { 1 } else { 2 });
    }
}

#[test]
fn a_key_that_release_0_1_stored_replays_for_the_bytes_that_it_saw() {
    let stored = b"\x01\x00\x11\xdd\xeb\xd0\x47\x4c\x6d\xec\x38\x75\x98\xb9\xe0\x6b\xf6\x4d\x58\x5b\xfc\x71\x3a\x85\
        \x7f\x14\xc6\x0d\xcd\x87\x76\x3c\xc2\xf4\x88\x97\xcf\xe6\xd6\x68\x01\x02\x01\x01\x61";
    let mut w = World::new();
    w.store.commit(&Changes { put_records: vec![(b"ok".into(), stored[..].into())], ..Changes::default() }).unwrap();
    w.restart(0);
    let fields = b"\x85\xa3cmd\xa4PUSH\xa5queue\xa1q\xa5opKey\xa1k\xa5jobId\xa1a\xa4data";
    let mut push = |data: &[u8]| decode(&w.frame(&[fields, data].concat()));
    has(push(b"\x82\xa1b\x02\xa1a\x01"), json!({"id": "a", "replayed": true}));
    has(push(b"\x82\xa1b\x02\xa1a\x02"), json!({"ok": false}));
}

#[test]
fn a_push_that_adds_nothing_says_so() {
    let mut w = World::new();
    for taken in [json!({"jobId": "a"}), json!({"uniqueKey": "u"})] {
        assert_eq!(w.ok("PUSH", &taken).get("duplicate"), None);
        assert_eq!(w.ok("PUSH", &taken)["duplicate"], true);
    }
    assert_eq!(w.ok("PUSH", json!({"uniqueKey": "u", "dedup": {"replace": true}})).get("duplicate"), None);
    assert_eq!(w.ok("PUSHB", json!({"jobs": [{"opKey": "k"}]})).get("duplicates"), None);
    let jobs = json!([{"customId": "a"}, {"customId": "b"}, {"customId": "b"}, {}, {"uniqueKey": "u"}, {"opKey": "k"}]);
    assert_eq!(w.ok("PUSHB", json!({"jobs": jobs}))["duplicates"], json!([0, 2, 4, 5]));
}
