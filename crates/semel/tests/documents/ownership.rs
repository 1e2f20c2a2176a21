//! One output, one ledger and one run at a time: shared, moved, rival, restored and lost ledgers.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use rustix::process::Signal;

use crate::month::{ISSUE, ROWS};
use crate::servers::{Service, block_on, setting};
use crate::support::{Desk, Ran, Running, wait_until};

/// Notes each delivery, and waits while the file `hold` exists.
const MAIL: &str = r#"echo "$SEMEL_DOCUMENT_KEY/$SEMEL_REVISION" >> sent; while [ -e hold ]; do sleep 0.05; done"#;

fn issue(desk: &Desk, out: &str, flags: &str) -> Command {
    desk.command(&format!("{}{out} {flags}", ISSUE.strip_suffix("out").unwrap()))
}

fn mail(desk: &Desk, out: &str, flags: &str) -> Command {
    let mut command = issue(desk, out, flags);
    command.args(["--then", MAIL]);
    command
}

fn sent(desk: &Desk) -> String {
    fs::read_to_string(desk.path("sent")).unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ")
}

fn listed(desk: &Desk, out: &str) -> String {
    desk.read(&format!("{out}/SHA256SUMS")).lines().map(|line| &line[66..]).collect::<Vec<_>>().join(" ")
}

/// A run that stands in its first delivery until `hold` is removed.
fn held(desk: &Desk, out: &str, flags: &str) -> Running {
    desk.write("hold", "");
    let running = Running::of(&mut mail(desk, out, flags));
    wait_until("a delivery is under way", || !sent(desk).is_empty());
    running
}

fn outputs_are_kept_apart_and_followed(state: &str) {
    let (desk, state) = (Desk::with_items(&ROWS[..3]), &format!("--state {state}"));
    for out in ["staging", "prod"] {
        Ran::of(&mut mail(&desk, out, state)).assert(0, &["2 sent, 0 sent before"]);
    }
    desk.write_items(&["A,EUR,bolts,9.00", ROWS[3]]);
    Ran::of(&mut mail(&desk, "december", state)).assert(0, &["2 rendered", "2 sent"]);
    assert_eq!([listed(&desk, "prod"), listed(&desk, "december")], ["A.pdf B.pdf", "A.pdf C.pdf"]);

    fs::rename(desk.path("december"), desk.path("archive")).unwrap();
    Ran::of(&mut issue(&desk, "archive", &format!("{state} --dry-run"))).assert(0, &["0 new, 2 reused"]);
    Ran::of(&mut mail(&desk, "archive", state)).assert(0, &["0 sent, 2 sent before"]);
    Ran::of(&mut mail(&desk, "december", state)).assert(0, &["2 rendered", "2 sent"]);
}

#[test]
fn one_file_keeps_outputs_apart_and_follows_one_that_moves() {
    outputs_are_kept_apart_and_followed("state.db");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn postgres_keeps_outputs_apart_and_follows_one_that_moves() {
    outputs_are_kept_apart_and_followed(&setting("SEMEL_TEST_POSTGRES"));
}

#[test]
fn an_output_that_was_deleted_is_made_again_and_not_delivered_again() {
    let desk = Desk::with_items(&ROWS);
    Ran::of(&mut mail(&desk, "out", "--state state.db")).assert(0, &["3 sent"]);
    fs::remove_dir_all(desk.path("out")).unwrap();
    Ran::of(&mut mail(&desk, "out", "--state state.db"))
        .assert(0, &["3 rendered", "0 sent,", "meant to be a new output"]);
}

#[test]
fn a_second_run_is_refused_whichever_way_it_names_a_ledger() {
    let desk = Desk::with_items(&ROWS);
    let first = held(&desk, "out", "");
    symlink(desk.path("out/.semel/ledger.db"), desk.path("link.db")).unwrap();
    symlink(desk.path("out"), desk.path("alias")).unwrap();
    for (out, state) in [("out", "link.db"), ("out", "other.db"), ("alias", "other.db")] {
        let mut second = issue(&desk, out, &format!("--state {state} --unrecorded unsent --then true"));
        Ran::of(&mut second).assert(2, &["another run"]);
    }
    fs::remove_file(desk.path("hold")).unwrap();
    first.finish().assert(0, &["3 sent"]);
    Ran::of(&mut mail(&desk, "alias", "--state link.db")).assert(0, &["0 sent, 3 sent before"]);
}

#[test]
#[ignore = "needs an S3 server"]
fn on_s3_at_most_one_of_two_ledgers_delivers() {
    assert_eq!(setting("AWS_ENDPOINT_URL"), setting("SEMEL_TEST_S3"));
    let (desk, out) = (Desk::with_items(&ROWS), &format!("s3://semel-test/{:x}", fastrand::u64(..)));
    let first = held(&desk, out, "--state one.db");
    // The first shows no sign of life while it stands still, so the second takes over, and has to ask.
    Ran::of(&mut mail(&desk, out, "--state two.db")).assert(2, &["another ledger", "--unrecorded"]);
    fs::remove_file(desk.path("hold")).unwrap();
    first.finish().assert(2, &["another run is writing"]);
    assert_eq!(sent(&desk), "A/1");
    Ran::of(&mut mail(&desk, out, "--state one.db")).assert(0, &["2 sent, 1 sent before"]);
}

#[test]
#[ignore = "needs an S3 server"]
fn on_s3_a_run_with_another_ledger_is_refused_while_the_first_goes_on() {
    assert_eq!(setting("AWS_ENDPOINT_URL"), setting("SEMEL_TEST_S3"));
    let rows: Vec<_> = (0..2000).map(|n| format!("K{n},EUR,bolts,1.00")).collect();
    let desk = Desk::with_items(&rows.iter().map(String::as_str).collect::<Vec<_>>());
    let out = &format!("s3://semel-test/{:x}", fastrand::u64(..));
    let mut first = Running::of(issue(&desk, out, "--state one.db -j 1").args(["--then", "echo >> sent; sleep 0.2"]));
    wait_until("it delivers", || desk.path("sent").exists());
    Ran::of(&mut issue(&desk, out, "--state two.db")).assert(2, &["another run is writing"]);
    first.signal(Signal::INT);
    first.finish().assert(2, &["Stopped"]);
}

#[test]
fn a_restored_ledger_is_noticed_and_delivers_nothing_until_it_is_told() {
    // With the whole of `.semel` restored, only the list of sums can tell.
    for restored in ["out/.semel/ledger.db", "out/.semel"] {
        let desk = Desk::with_items(&ROWS[..3]);
        Ran::of(&mut mail(&desk, "out", "")).assert(0, &["2 sent"]);
        Ran::of(&mut desk.shell(&format!("cp -R {restored} backup"))).assert(0, &[]);
        desk.write_items(&ROWS);
        desk.correct("5.00", "6.00");
        Ran::of(&mut mail(&desk, "out", "--overwrite")).assert(0, &["2 sent"]);
        let sums = desk.read("out/SHA256SUMS");
        Ran::of(&mut desk.shell(&format!("rm -r {restored}; mv backup {restored}"))).assert(0, &[]);

        desk.write_items(&ROWS[..3]);
        desk.run(ISSUE).assert(1, &["the ledger is an older copy", "it would alter B.pdf"]);
        assert_eq!(desk.read("out/SHA256SUMS"), sums);
        desk.write_items(&ROWS);
        desk.correct("5.00", "6.00");
        Ran::of(&mut mail(&desk, "out", "--overwrite")).assert(2, &["--unrecorded"]);
        Ran::of(&mut mail(&desk, "out", "--overwrite --unrecorded sent")).assert(0, &["0 sent, 3 sent before"]);
        desk.correct("6.00", "7.00");
        Ran::of(&mut mail(&desk, "out", "--overwrite")).assert(0, &["1 sent, 2 sent before"]);
        assert_eq!(sent(&desk), "A/1 B/1 C/1 B/2 B/3");
        desk.run("verify out").assert(0, &[]);
    }
}

#[test]
fn a_ledger_that_has_missed_only_deliveries_is_noticed_too() {
    let desk = Desk::with_items(&ROWS);
    desk.render(ISSUE);
    let backup = fs::read(desk.path("out/.semel/ledger.db")).unwrap();
    Ran::of(&mut mail(&desk, "out", "")).assert(0, &["3 sent"]);
    desk.write("out/.semel/ledger.db", backup);
    for _ in 0..2 {
        Ran::of(&mut mail(&desk, "out", "")).assert(2, &["3 document", "--unrecorded"]);
    }
    assert_eq!(sent(&desk), "A/1 B/1 C/1");
}

#[test]
fn a_list_of_sums_outlives_its_ledger_as_editors_save_it_and_a_damaged_one_stops_the_run() {
    let desk = Desk::with_items(&ROWS);
    desk.render(ISSUE);
    let sums = desk.read("out/SHA256SUMS");
    desk.write_items(&ROWS[1..2]);
    let saved = [format!("{sums}\n \n"), format!("\u{feff}{}", sums.replace('\n', "\r\n")), sums.replace("  ", " *./")];
    for text in saved {
        fs::remove_dir_all(desk.path("out/.semel")).unwrap();
        desk.write("out/SHA256SUMS", text);
        desk.run(ISSUE).assert(0, &[]);
        assert_eq!(desk.read("out/SHA256SUMS"), sums);
    }
    fs::remove_dir_all(desk.path("out/.semel")).unwrap();
    desk.write("out/SHA256SUMS", &sums[..100]);
    for _ in 0..2 {
        desk.run(ISSUE).assert(2, &["SHA256SUMS", "line 2"]);
        assert_eq!(desk.read("out/SHA256SUMS"), sums[..100]);
    }
}

#[test]
fn a_marker_of_a_later_version_is_refused_untouched() {
    let desk = Desk::with_items(&ROWS);
    desk.write("out/.semel/output.json", r#"{"format_version": 2}"#);
    desk.run(ISSUE).assert(2, &["format version 2", "upgrade semel"]);
    assert_eq!((desk.documents("out").len(), desk.read("out/.semel/output.json").len()), (0, 21));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_run_that_lost_its_connection_is_fenced_out_by_the_next() {
    let (server, desk) = (Service::postgres(), Desk::with_items(&ROWS));
    let state = &format!("--state {}", server.postgres_url());
    let mut first = held(&desk, "out", state);
    // Otherwise it would connect again before the next run starts.
    first.signal(Signal::STOP);
    block_on(async {
        let (client, connection) = semel_once::postgres::connect(&server.postgres_url()).await.unwrap();
        tokio::spawn(connection);
        let sql = "SELECT pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory' GROUP BY pid";
        assert_eq!(client.execute(sql, &[]).await.unwrap(), 1);
    });
    desk.correct("5.00", "6.00");
    Ran::of(&mut issue(&desk, "out", &format!("{state} --overwrite"))).assert(0, &["1 reissued"]);
    let sums = desk.read("out/SHA256SUMS");
    first.signal(Signal::CONT);

    fs::remove_file(desk.path("hold")).unwrap();
    first.finish().assert(2, &["lost its hold on the ledger"]);
    assert_eq!((sent(&desk), desk.read("out/SHA256SUMS")), ("A/1".into(), sums));
    Ran::of(&mut mail(&desk, "out", state)).assert(0, &["3 reused", "2 sent, 1 sent before"]);
    assert_eq!(sent(&desk), "A/1 B/2 C/1");
}
