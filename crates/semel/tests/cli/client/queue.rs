use std::fs::File;
use std::io::Write;

use rustix::fs::{Mode, OFlags};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use serde_json::{Value, json};

use super::shell::{Shell, cells};

/// The queue `q` with one completed job, two dead letters, three ready jobs and four delayed ones.
fn busy() -> Shell {
    let shell = Shell::new();
    shell.ok("printf '0\n65\n65\n' | semel push q
        semel work q --until-empty -- sh -c 'read code; exit $code' || true
        seq 3 | semel push q; seq 4 | semel push q --delay 1h");
    shell
}

#[test]
fn the_list_has_counts_and_workers() {
    let shell = busy();
    let worker = shell.start("semel work idle --concurrency 2 --name night -- true");
    worker.await_text("working on idle");
    shell.ok("semel job wait $(semel push idle 1); semel queue pause q");

    let table = shell.ok("semel queue list");
    let rows = cells(&table);
    assert_eq!(
        rows[0][..9],
        ["QUEUE", "STATUS", "READY", "DELAYED", "BLOCKED", "ACTIVE", "COMPLETED", "FAILED", "WORKERS"]
    );
    assert_eq!(rows[1], ["idle", "open", "0", "0", "0", "0", "1", "0", "1"]);
    assert_eq!(rows[2][..9], ["q", "paused", "3", "4", "0", "0", "1", "2", "0"]);
    assert!(rows[2][9].ends_with(" ago"), "{table}");
    let listed = shell.json("semel queue list");
    assert_eq!(json!([listed[1]["name"], listed[1]["counts"]["failed"], listed[0]["workers"]]), json!(["q", 2, 1]));

    assert_eq!(shell.json("semel queue workers idle")[0]["name"], "night");
    assert_eq!(cells(&shell.ok("semel queue workers"))[1][1..4], ["idle", "active", "2"]);
    assert_eq!(shell.json("semel queue workers q"), json!([]));
}

#[test]
fn a_queue_or_one_group_is_paused_and_resumed() {
    let shell = Shell::new();
    let completed_after = |line: &str| {
        shell.ok(&format!("{line}; semel work q --until-empty -- true"));
        shell.count("q", "completed")
    };
    shell.ok("semel push q 1; semel push q 2 --group acme");
    assert_eq!(completed_after("semel queue pause q; semel queue pause q --group acme"), 0);
    assert_eq!(completed_after("semel queue resume q"), 1);
    assert_eq!(completed_after("semel queue resume q --group acme"), 2);
}

#[test]
fn limits_are_shown_set_and_removed() {
    let shell = Shell::new();
    for target in ["q", "q --group acme"] {
        let limits = |flags| shell.ok(&format!("semel queue limits {target} {flags}"));
        assert_eq!(cells(&limits("")), [["rate", "unlimited"], ["concurrency", "unlimited"]]);
        limits("--rate 100/m --concurrency 8");
        assert_eq!(cells(&limits("")), [["rate", "100/1m"], ["concurrency", "8"]]);
        let left = shell.json(&format!("semel queue limits {target} --no-concurrency"));
        assert_eq!(
            json!([left["rateLimit"], left["concurrencyLimit"]]),
            json!([{"max": 100, "duration": 60_000}, null])
        );
        assert_eq!(cells(&limits("--no-rate"))[0], ["rate", "unlimited"]);
    }
    shell.fails("semel queue limits q --rate 0/s", 2, "such as 100/1m");
}

#[test]
fn nothing_is_destroyed_without_consent() {
    let shell = busy();
    shell.ok("semel push other 1 --id a; semel cron set nightly --queue other --at @daily");
    let before = (shell.json("semel queue list"), shell.json("semel cron list"));
    for (line, warning) in [
        ("queue drain q", "delete 3 ready and 4 delayed jobs from q"),
        ("queue clean q --older-than 0s", "delete the completed jobs of q"),
        ("queue delete q", "delete the queue q with 10 jobs, 7 of them unfinished"),
        ("job cancel a", "delete the job a"),
        ("job unblock a", "delete the children of a that have not started"),
        ("job dead purge q", "delete 2 dead letters from q"),
        ("cron remove nightly", "delete the schedule nightly"),
    ] {
        assert!(shell.fails(&format!("yes | semel {line}"), 2, warning).err.contains("--yes"));
    }
    assert_eq!((shell.json("semel queue list"), shell.json("semel cron list")), before);
}

#[test]
fn a_person_at_a_terminal_is_asked() {
    let shell = busy();
    for (answer, code, ready) in [("\n", 2, 3), ("no\n", 2, 3), ("Y\n", 0, 0)] {
        let mut keyboard = File::from(openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap());
        grantpt(&keyboard).and(unlockpt(&keyboard)).unwrap();
        let name = ptsname(&keyboard, []).unwrap();
        let terminal =
            rustix::fs::open(name, OFlags::RDONLY | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty()).unwrap();
        keyboard.write_all(answer.as_bytes()).unwrap();
        let output = shell.command("semel queue drain q").stdin(terminal).output().unwrap();
        assert!(String::from_utf8(output.stderr).unwrap().contains("Go ahead? [y/N]"));
        assert_eq!((output.status.code(), shell.count("q", "waiting")), (Some(code), ready));
    }
}

#[test]
fn drain_clean_and_delete_take_only_what_they_name() {
    let shell = busy();
    let left = || ["waiting", "delayed", "completed", "failed"].map(|state| shell.count("q", state));
    assert_eq!(shell.ok("semel queue clean q --older-than 1h --yes"), "deleted 0 jobs from q");
    assert_eq!(shell.ok("semel queue clean q --older-than 0s --yes"), "deleted 1 job from q");
    assert_eq!(left(), [3, 4, 0, 2]);
    assert_eq!(shell.json("semel queue drain q -y"), json!({"queue": "q", "deleted": 7}));
    assert_eq!(left(), [0, 0, 0, 2]);
    assert_eq!(shell.json("semel queue clean q --older-than 0s --failed --yes")["deleted"], 2);
    shell.ok("semel push q 1; semel queue delete q --yes");
    assert_eq!(shell.json("semel queue list"), json!([]));
}

#[test]
fn a_misspelt_queue_is_not_taken_for_an_empty_one() {
    let shell = Shell::new();
    shell.ok("semel push emails 1");
    for line in ["queue drain emials --yes", "job list emials", "job dead retry emials"] {
        shell.fails(&format!("semel {line}"), 2, r#"did you mean "emails"?"#);
    }
    shell.fails("semel queue pause emials", 0, r#"warning: the broker has no queue "emials""#);
}

#[test]
fn events_are_printed_as_they_happen() {
    let shell = Shell::new();
    let (plain, json) = (shell.start("semel queue follow q"), shell.start("semel queue follow q --json"));
    plain.await_text("following q");
    json.await_text("following q");
    shell.run("semel push q 1 --id a; semel work q --until-empty -- sh -c 'exit 65'");
    plain.await_text("failed     a  for good: exit code 65\n");
    let lines = json.await_text("exit code 65");
    let events = lines.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let kinds: Vec<_> =
        events.filter(|event| event["jobId"] == "a").map(|mut event| event["eventType"].take()).collect();
    assert_eq!(kinds[..2], ["pushed", "pulled"]);
}
