use serde_json::json;

use super::shell::{Shell, cells};
use crate::harness::eventually;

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
