use serde_json::json;

use super::shell::{Shell, cells};
use crate::harness::{Server, eventually, refusal, serve};

#[test]
fn a_schedule_is_set_replaced_and_removed() {
    let shell = Shell::new();
    shell.ok("semel cron set poll --queue feeds --every 90m --limit 9; semel cron set yearly --queue q --every 1h");
    let said = shell.ok("semel cron set yearly --queue reports --at '0 3 1 1 *' --tz Asia/Tokyo");
    assert!(said.starts_with("yearly adds its next job to reports at ") && said.contains("-12-31T18:00:00Z"), "{said}");
    let table = shell.ok("semel cron list");
    assert_eq!(cells(&table)[1][..4], ["poll", "feeds", "every 1h30m", "0/9"]);
    assert_eq!(cells(&table)[2][..4], ["yearly", "reports", "0 3 1 1 * Asia/Tokyo", "0"]);

    shell.ok("semel cron remove poll --yes; semel cron remove yearly --yes");
    assert_eq!(shell.json("semel cron list"), json!([]));
    shell.fails("semel cron remove poll --yes", 2, r#"there is no schedule "poll""#);
}

#[test]
fn a_schedule_adds_its_jobs() {
    let shell = Shell::new();
    shell.ok(
        r#"semel cron set s '{"n": 1}' --queue q --every 50ms --limit 2 --allow-overlap --job-name tick --attempts 8"#,
    );
    eventually("it has run twice", || shell.count("q", "waiting") == 2);
    let job = &shell.json("semel job list q")[0];
    assert_eq!(json!([job["name"], job["data"], job["maxAttempts"]]), json!(["tick", {"n": 1}, 8]));

    shell.ok("semel cron set s --queue now --every 1h --now");
    eventually("it has run at once", || shell.count("now", "waiting") == 1);
}

#[test]
fn a_bad_timetable_is_refused() {
    let shell = Shell::new();
    for (flags, message) in [
        ("", "--at"),
        ("--at soon", "Invalid cron expression"),
        ("--at @daily --tz Mars/Olympus", "Mars/Olympus"),
        ("--every 1h --tz Asia/Tokyo", "cannot be used with"),
        (r#"--every 1h --options '{"lifo": true}'"#, "lifo"),
    ] {
        shell.fails(&format!("semel cron set s --queue q {flags}"), 2, message);
    }
    assert_eq!(shell.json("semel cron list"), json!([]));
}

#[test]
fn a_run_that_was_missed_is_logged_counted_and_shown() {
    let mut before = Shell::new();
    let due_at = before.json(r#"semel cron set 'the "bills"' --queue q --every 100ms"#)["nextRun"].as_i64().unwrap();
    before.server.stop();
    let stopped_at = jiff::Timestamp::now().as_millisecond().max(due_at);
    eventually("two ticks have passed", || jiff::Timestamp::now().as_millisecond() > stopped_at + 200);

    let shell = Shell::on(Server::on(&before.server.db()));
    let is_warning = |line: &str| ["WARN", "a schedule missed a run", "bills"].iter().all(|part| line.contains(part));
    eventually("it is logged", || shell.server.log().lines().any(is_warning));
    assert!(shell.json("semel cron list")[0]["missed"].as_u64().unwrap() >= 2);
    assert!(shell.ok("semel cron list").contains(" missed, last 2"));
    let metrics = shell.server.connect().ok("Prometheus", json!({}))["data"]["metrics"].take();
    let (_, rest) = metrics.as_str().unwrap().split_once(r#"missed_total{schedule="the \"bills\""} "#).unwrap();
    assert!(rest.lines().next().unwrap().parse::<u64>().unwrap() >= 2);
}

#[test]
fn a_machines_zone_is_not_used_in_silence_and_the_brokers_is_the_default() {
    let folder = tempfile::tempdir().unwrap();
    let in_zone = |zone: &str, flags: &[&str]| {
        Shell::on(Server::run(serve(folder.path().join("queue.db")).env("TZ", zone).args(flags)))
    };
    let set = "TZ=Europe/London semel cron set yearly --queue q --at '0 3 1 January *'";
    {
        let shell = in_zone("Asia/Tokyo", &[]);
        assert!(shell.server.log().contains("runs in UTC, not in this machine's Asia/Tokyo; give --timezone"));
        let ran = shell.run(set);
        assert!(
            ran.out.contains("-01-01T03:00:00Z") && ran.err.contains("not in this machine's Europe/London"),
            "{ran:?}"
        );
    }
    assert!(!in_zone("UTC", &[]).server.log().contains("WARN"));

    let shell = in_zone("Asia/Tokyo", &["--timezone", "asia/tokyo"]);
    let ran = shell.run(set);
    assert!(
        ran.out.contains("-12-31T18:00:00Z") && ran.err.is_empty() && !shell.server.log().contains("WARN"),
        "{ran:?}"
    );
    assert_eq!(cells(&shell.ok("semel cron list"))[1][2], "0 3 1 January * Asia/Tokyo");
    assert!(refusal(serve(folder.path().join("other.db")).args(["--timezone", "Tokyo"])).contains("no such time zone"));
}
