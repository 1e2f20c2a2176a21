use std::fs;
use std::io::Write;

use serde_json::{Value, json};

use super::shell::Shell;

#[test]
fn every_flag_reaches_the_job() {
    let shell = Shell::new();
    let id = shell.ok(
        r#"semel push emails '{"to": "ada", "name": "Ada", "cents": 9007199254740992}' --name welcome --id mail-1 \
           --delay 5m --priority 4 --attempts 7 --backoff 2s --timeout 1m --ttl 1d --group acme --dedup ada \
           --remove-on-complete --options '{"tags": ["a"], "priority": 1}'"#,
    );
    assert_eq!(id, "mail-1");
    let job = shell.job(&id);
    let expected = json!({
        "queue": "emails", "name": "welcome", "data": {"to": "ada", "name": "Ada", "cents": 1_u64 << 53},
        "state": "delayed", "priority": 4, "maxAttempts": 7, "backoff": 2000, "timeout": 60_000, "ttl": 86_400_000,
        "groupId": "acme", "uniqueKey": "ada", "removeOnComplete": true, "tags": ["a"],
    });
    expected.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(&job[key], value, "{key}"));
    assert_eq!(job["runAt"].as_u64().unwrap() - job["createdAt"].as_u64().unwrap(), 300_000);
    assert_eq!(shell.job(&shell.ok("semel push q -5 --priority -3"))["data"], -5);
}

#[test]
fn each_line_is_a_job_and_the_ids_come_in_order() {
    let shell = Shell::new();
    let ids = shell.ok("seq 0 2499 | semel push q");
    let ids: Vec<_> = ids.lines().collect();
    assert_eq!((ids.len(), shell.count("q", "waiting")), (2500, 2500));
    for line in [0, 999, 1000, 2499] {
        assert_eq!(shell.job(ids[line])["data"], line);
    }
    shell.ok("seq 20000 | semel push unread | head -n 1");
    assert_eq!(shell.count("unread", "waiting"), 20_000);
    assert_eq!(shell.ok("semel push q < /dev/null"), "");
}

#[test]
fn a_file_is_read_however_it_was_saved() {
    let shell = Shell::new();
    let text = "\u{feff}{\"to\": \"Zoë\"}\r\n\r\n  \r\n[2]";
    let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.as_bytes(), &utf16] {
        fs::write(shell.file("jobs.jsonl"), bytes).unwrap();
        let data: Value =
            shell.ok("semel push q < jobs.jsonl").lines().map(|id| shell.job(id)["data"].take()).collect();
        assert_eq!(data, json!([{"to": "Zoë"}, [2]]));
    }
    shell.fails(r#"printf '"Zo\353"\n' | semel push q"#, 2, "line 1 of stdin: it is not UTF-8");
}

#[test]
fn a_line_is_pushed_while_the_pipe_is_still_open() {
    let shell = Shell::new();
    let mut push = shell.start("semel push q --id-field id");
    writeln!(push.process.stdin.as_ref().unwrap(), r#"{{"id": "early"}}"#).unwrap();
    push.await_text("early\n");
    assert_eq!(shell.state("early"), "waiting");
    drop(push.process.stdin.take());
    assert_eq!(push.wait(), Some(0));
}

#[test]
fn a_bad_line_stops_the_push_and_the_mended_file_adds_only_the_rest() {
    let shell = Shell::new();
    let lines =
        |middle| format!(r#"printf '%s\n' '{{"n": 1}}' '' '{middle}' '{{"n": "c"}}' | semel push q --id-field n"#);
    for bad in ["{n: 2}", r#"{"m": 2}"#, r#"{"n": 2.5}"#, r#"{"n": 9007199254740993}"#] {
        let ran = shell.fails(&lines(bad), 2, "line 3 of stdin");
        assert!(ran.out == "1\n" && ran.err.contains("Jobs added before it: 1"), "{ran:?}");
    }
    assert_eq!(shell.count("q", "waiting"), 1);
    assert_eq!(shell.ok(&lines(r#"{"n": 2}"#)), "1\n2\nc");
    assert_eq!(shell.count("q", "waiting"), 3);
}

#[test]
fn a_mistake_is_named_and_adds_nothing() {
    let shell = Shell::new();
    for (line, message) in [
        ("semel push q hello", "is not JSON"),
        ("semel push q 9007199254740993", "beyond 2^53"),
        ("semel push q {} --delay 5", "a number and a unit"),
        ("semel push q {} --attempts 0", "attempts"),
        (r#"semel push q {} --options '{"atempts": 2}'"#, "attempts"),
        ("semel push 'no spaces' {}", "invalid characters"),
        ("seq 2 | semel push q --id one", "--id names one job"),
        ("seq 2 | semel push q --dedup one", "--dedup names one job"),
        ("head -c 40000000 /dev/zero | tr '\\0' 1 | semel push q", "longer than 32 MiB"),
    ] {
        assert_eq!(shell.fails(line, 2, message).out, "");
    }
    assert_eq!(shell.json("semel queue list"), json!([]));
    assert_eq!(shell.ok("echo 1 | semel push q --id one"), "one");
}

#[test]
fn a_push_that_adds_nothing_says_so() {
    let shell = Shell::new();
    let said = |line: &str| {
        let ran = shell.run(line);
        assert_eq!(ran.code, 0, "{ran:?}");
        (ran.out, ran.err)
    };
    assert_eq!(said("semel push q 1 --id a --dedup key"), ("a\n".into(), String::new()));
    for line in ["semel push q 2 --id a", "semel push q 2 --dedup key"] {
        assert_eq!(said(line), ("a\n".into(), "note: nothing was added, because the job a is there already\n".into()));
    }
    let lines = r#"printf '{"n": "%s"}\n' b a c b | semel push q --id-field n"#;
    assert_eq!(said(lines).1, "note: 2 added; 2 there already, starting with the job a on line 2\n");
    assert!(said(lines).1.starts_with("note: nothing was added; 4 there already"));
    assert_eq!((shell.count("q", "waiting"), shell.job("a")["data"].take()), (3, json!(1)));
}
