use serde_json::{Value, json};

use super::shell::{Shell, cells};

fn ids(jobs: &Value) -> Vec<&str> {
    jobs.as_array().unwrap().iter().map(|job| job["id"].as_str().unwrap()).collect()
}

/// Makes dead letters `dead-1` and so on in the queue `q`.
fn kill_jobs(shell: &Shell, count: u32) {
    shell.ok(&format!("for n in $(seq {count}); do semel push q $n --id dead-$n; done"));
    shell.fails("semel work q --until-empty -- sh -c 'echo no such account >&2; exit 65'", 1, "failed");
}

#[test]
fn jobs_are_listed_by_state_and_page() {
    let shell = Shell::new();
    shell.ok(
        "semel push q '[1]' --id a --name first; semel push q 2 --id b --priority 1; semel push q 3 --id c --delay 1h",
    );
    let table = shell.ok("semel job list q");
    let rows = cells(&table);
    assert_eq!(rows[0], ["ID", "NAME", "STATE", "FAILURES", "CREATED", "DATA"]);
    assert_eq!((&rows[1][..4], rows[1][5]), (&["a", "first", "ready", "0/3"][..], "[1]"));
    assert_eq!(ids(&shell.json("semel job list q --state ready")), ["a", "b"]);
    assert_eq!(ids(&shell.json("semel job list q --state delayed,failed")), ["c"]);
    assert_eq!(ids(&shell.json("semel job list q --newest --offset 1 --limit 1")), ["b"]);
    shell.fails("semel job list q --limit 2", 0, "--offset 2");
    assert_eq!(shell.fails("semel job list q --state active", 0, "no such jobs").out, "");
}

#[test]
fn one_job_is_shown_with_its_error_history_and_log() {
    let shell = Shell::new();
    kill_jobs(&shell, 1);
    let table = shell.ok("semel job show dead-1");
    for row in [
        ["state", "failed"],
        ["data", "1"],
        ["error", "exit code 65: no such account"],
        ["failures", "1 of 3 attempts"],
    ] {
        assert!(cells(&table).contains(&row.to_vec()), "{table}");
    }
    assert!(table.contains("history"), "{table}");
    assert_eq!(shell.json("semel job show dead-1")["stacktrace"], json!(["no such account"]));

    shell.server.connect().ok("AddLog", json!({"id": "dead-1", "level": "warn", "message": "slow"}));
    assert_eq!(cells(&shell.ok("semel job logs dead-1"))[1][1..], ["warn", "slow"]);
    assert_eq!(shell.json("semel job logs dead-1")[0]["message"], "slow");
    for command in ["show", "logs", "why"] {
        shell.fails(&format!("semel job {command} nobody"), 2, r#"there is no job "nobody""#);
    }
}

#[test]
fn a_change_that_does_not_fit_one_job_still_reaches_the_others() {
    let shell = Shell::new();
    kill_jobs(&shell, 2);
    shell.ok("semel push q 1 --id later --delay 1h; semel push other 1 --id running");
    let mut worker = shell.server.connect();
    worker.take("other");

    let ran = shell.fails("semel job retry later nobody dead-1", 1, "later is delayed, and only a failed job can be");
    assert_eq!((&*ran.out, shell.state("dead-1")), ("retried dead-1\n", json!("waiting")));
    assert_eq!(shell.json("semel job promote later"), json!({"id": "later", "changed": true, "error": null}));
    assert_eq!(shell.state("later"), "waiting");
    shell.fails("semel job cancel running later dead-2 --yes", 1, "running is active");
    assert_eq!(["running", "later", "dead-2"].map(|id| shell.state(id)), ["active", "unknown", "unknown"]);
}

#[test]
fn a_detached_child_no_longer_holds_its_parent() {
    let shell = Shell::new();
    let child = json!({"data": {"__parentId": "parent", "__parentQueue": "q"}, "parentId": "parent"});
    let parent = json!({"data": {"__childrenIds": ["child"]}, "childrenIds": ["child"], "dependsOn": ["child"]});
    let jobs =
        [("child", child), ("parent", parent)].map(|(id, input)| json!({"id": id, "queue": "q", "input": input}));
    shell.server.connect().ok("PUSHF", json!({"jobs": jobs}));
    assert_eq!(ids(&shell.json("semel job list q --state blocked")), ["parent"]);
    shell.fails("semel job detach parent", 1, "only a job that its parent waits for");
    shell.ok("semel job detach child");
    assert_eq!([shell.state("child"), shell.state("parent")], ["waiting", "waiting"]);
}

#[test]
fn dead_letters_are_handled_in_bulk() {
    let shell = Shell::new();
    kill_jobs(&shell, 5);
    let table = shell.ok("semel job dead list q --newer-than 1h");
    assert_eq!((cells(&table).len(), cells(&table)[1][4]), (6, "exit code 65: no such account"));
    assert_eq!(shell.json("semel job dead list q --limit 2").as_array().unwrap().len(), 2);
    for selection in ["--older-than 1h", "--reason timeout"] {
        assert_eq!(shell.json(&format!("semel job dead retry q {selection}"))["retried"], 0);
    }
    assert_eq!(shell.ok("semel job dead retry q --limit 2"), "queued 2 dead letters again");
    assert_eq!(shell.ok("semel job dead purge q --yes"), "deleted 3 dead letters");
    assert_eq!((shell.count("q", "waiting"), shell.count("q", "failed")), (2, 0));
}

#[test]
fn wait_prints_the_result_or_why_there_is_none() {
    let shell = Shell::new();
    kill_jobs(&shell, 1);
    shell.ok(r#"semel push q '{"pages": 2}' --id a"#);
    shell.fails("semel job wait a --timeout 10ms", 1, "unfinished");
    let mut waiting = shell.start("semel job wait a");
    shell.ok("semel work q --until-empty -- cat");
    assert_eq!((waiting.wait(), waiting.await_text("\n")), (Some(0), "{\"pages\":2}\n".into()));
    shell.fails("semel job wait dead-1", 1, "failed: exit code 65");
    shell.fails("semel job wait nobody", 1, "gone");
}

#[test]
fn a_jobs_text_cannot_steer_the_terminal() {
    let shell = Shell::new();
    let text = "a\u{1b}[2J\r\u{9b}\u{202e}\nb";
    let mut client = shell.server.connect();
    client.ok("PUSH", json!({"queue": "q", "jobId": text, "name": text, "data": {text: text}, "maxAttempts": 1}));
    let mut failure = client.take("q");
    (failure["error"], failure["stack"]) = (text.into(), json!([text]));
    client.ok("FAIL", failure);
    client.ok("AddLog", json!({"id": text, "message": text}));

    let views = ["list q", "dead list q", r#"show "$ID""#, r#"logs "$ID""#, r#"why "$ID""#, r#"wait "$ID""#];
    for line in views.iter().flat_map(|view| [format!("semel job {view}"), format!("semel job {view} --json")]) {
        let output = shell.command(&format!("{line} 2>&1")).env("ID", text).output().unwrap();
        let shown = String::from_utf8(output.stdout).unwrap();
        assert!(shown.contains("[2J") && !shown.contains(['\u{1b}', '\r', '\u{9b}', '\u{202e}']), "{line}: {shown:?}");
        assert!(!shown.contains("\nb"), "{line}: {shown:?}");
    }
    assert_eq!(shell.json("semel job list q")[0]["data"], json!({text: text}));
}
