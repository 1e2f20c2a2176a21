//! `semel send`: whatever breaks, and wherever, nobody gets a document twice, and none goes missing unlisted.

use std::fs;
use std::process::Command;
use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::servers::setting;
use crate::smtp::{Act, Smtp};
use crate::support::{Desk, RENDER, Ran, Running, records, wait_until};

const MESSAGE: &str = "--from us@x.test --subject {key} --body mail.txt --json";

/// Documents that are issued, and a server to send them through.
pub(crate) struct Office {
    pub desk: Desk,
    pub server: Smtp,
}

pub(crate) fn customers(count: usize) -> Vec<Value> {
    let mut rows = records(count);
    rows.iter_mut().zip(0..).for_each(|(row, n)| row["email"] = json!(format!("r{n}@x.test")));
    rows
}

/// Sent, sent before, failed, refused, skipped and ambiguous.
#[track_caller]
pub(crate) fn counts(result: &Value) -> [u64; 6] {
    let names = ["sent", "sent_before", "failed", "refused", "skipped", "ambiguous"];
    for name in &names[2..] {
        assert_eq!(result[name], result["keys"][name].as_array().unwrap().len(), "{result}");
    }
    names.map(|name| result[name].as_u64().unwrap())
}

impl Office {
    pub(crate) fn with(rows: &[Value]) -> Self {
        let desk = Desk::with(rows);
        desk.run(RENDER).assert(0, &[]);
        desk.write("mail.txt", "{text}");
        Self { desk, server: Smtp::start() }
    }

    pub(crate) fn command(&self, flags: &str) -> Command {
        let [to, out] = [("--to ", "--to {email}"), ("--out ", "--out out")]
            .map(|(flag, usual)| if flags.contains(flag) { "" } else { usual });
        self.desk.command(&format!("send --smtp smtp://{} {MESSAGE} {to} {out} {flags}", self.server.address))
    }

    pub(crate) fn send(&self, flags: &str) -> Ran {
        Ran::of(&mut self.command(flags))
    }

    #[track_caller]
    pub(crate) fn assert_each_has_one(&self, count: usize) {
        let mut all: Vec<_> = (0..count).map(|n| format!("r{n}@x.test")).collect();
        all.sort();
        assert_eq!(self.server.recipients(), all);
    }

    /// Does as the manual says: looks each provider key up at the server, and tells what it finds.
    fn settle(&self, result: &Value, place: &str) {
        for problem in result["problems"].as_array().unwrap().iter().filter(|it| it["outcome"] == "ambiguous") {
            let was = if self.server.has_received(problem["cause"].as_str().unwrap()) { "sent" } else { "unsent" };
            self.desk
                .run(&format!("doc resolve {} --as {was} {place}", problem["key"].as_str().unwrap()))
                .assert(0, &[]);
        }
    }

    fn history(&self, key: &str) -> Vec<String> {
        let shown = self.desk.run(&format!("doc show {key} --out out --json")).json();
        let attempts = shown["deliveries"].as_array().unwrap().iter().flat_map(|it| it["history"].as_array().unwrap());
        attempts.map(|it| format!("{} {} {}", it["state"], it["to"], it["message"]).replace('"', "")).collect()
    }

    /// Kills it a random way past the next message. Returns whether it was still running.
    fn kill_midway(&self, flags: &str, random: &mut fastrand::Rng) -> bool {
        let before = self.server.inbox().len();
        let mut running = Running::of(&mut self.command(flags));
        wait_until("a message has come", || self.server.inbox().len() > before || running.has_ended());
        thread::sleep(Duration::from_micros(random.u64(..10_000)));
        running.signal(Signal::KILL);
        running.finish().code.is_none()
    }
}

#[test]
fn the_step_at_which_the_dialogue_breaks_decides_the_outcome() {
    let (later, never) = (Act::Reply("451 4.3.0 later"), Act::Reply("550 5.1.1 never"));
    let mut cases = vec![
        ("QUIT", Act::HangUp, "sent"),
        ("body", Act::HangUp, "unsure"),
        ("dot", Act::Reply("354 what"), "ambiguous"),
    ];
    cases.extend(
        ["greeting", "EHLO", "AUTH", "MAIL", "RCPT", "DATA"]
            .into_iter()
            .flat_map(|step| [(step, Act::HangUp, "failed"), (step, later, "failed")]),
    );
    cases.extend(["RCPT", "DATA", "dot"].map(|step| (step, never, "refused")));
    cases.extend([Act::HangUp, Act::KeepAndHangUp, Act::KeepAndFallSilent].map(|act| ("dot", act, "ambiguous")));
    cases.push(("dot", later, "failed"));

    let office = Office::with(&customers(cases.len()));
    for (&(step, act, outcome), n) in cases.iter().zip(0..) {
        let patience = if matches!(act, Act::KeepAndFallSilent) { "--smtp-timeout 3s" } else { "" };
        let send = || Ran::of(office.command(&format!("--only R{n:04} {patience}")).env("SEMEL_SMTP_PASSWORD", "p"));
        office.server.follow(move |it| (it.name == step).then_some(act));
        let (ran, case) = (send(), format!("{act:?} at {step}"));
        let result = ran.json();
        // The rest of a small message, with its dot, may be on its way before the server hangs up.
        let outcome = if outcome != "unsure" {
            outcome
        } else if result["failed"] == 1 {
            "failed"
        } else {
            "ambiguous"
        };
        assert_eq!((&result[outcome], ran.code == Some(0)), (&json!(1), outcome == "sent"), "{case}: {ran:?}");
        if let Act::Reply(words) = act {
            assert!(ran.stderr.contains(words), "{case}: {ran:?}");
        }

        office.server.behave();
        let second = send().json();
        let next = match outcome {
            "sent" => "sent_before",
            "failed" => "sent",
            same => same,
        };
        assert_eq!(second[next], 1, "{case}: {second}");
        office.settle(&second, "--out out");
    }
    office.send("--again").assert(0, &[]);
    office.assert_each_has_one(cases.len());
}

fn survives_kills_and_a_moody_server(place: &str, count: usize) {
    let seed = fastrand::u64(..);
    println!("seed {seed}");
    let office = Office { desk: Desk::with(&customers(count)), server: Smtp::start() };
    office.desk.run(&RENDER.replace("--out out", place)).assert(0, &[]);
    office.desk.write("mail.txt", "{text}");
    let (mut random, mut mood) = (fastrand::Rng::with_seed(seed), fastrand::Rng::with_seed(!seed));
    office.server.follow(move |step| match (mood.u8(..60), step.name) {
        (0, _) => Some(Act::HangUp),
        (1, "MAIL" | "RCPT" | "DATA" | "dot") => Some(Act::Reply("451 later")),
        (2..5, "dot") => Some(Act::KeepAndHangUp),
        _ => None,
    });
    let flags = format!("{place} --connections 3 --bcc {{key}}@copy.test");
    let kills = (0..12).filter(|_| office.kill_midway(&flags, &mut random)).count();
    assert!(kills >= 3, "only {kills} kills fell inside a run");
    office.server.behave();
    let result = office.send(&flags).json();
    assert_eq!(counts(&result).iter().sum::<u64>(), count as u64);
    office.settle(&result, place);
    office.send(&flags).assert(0, &[]);
    let mut recipients = office.server.recipients();
    assert_eq!(recipients.len(), 2 * count);
    recipients.dedup();
    assert_eq!(recipients.len(), 2 * count);
}

#[test]
fn kills_at_random_give_nobody_two_copies() {
    survives_kills_and_a_moody_server("--out out", 80);
}

#[test]
#[ignore = "needs an S3 server and PostgreSQL"]
fn kills_at_random_give_nobody_two_copies_on_s3_and_postgres() {
    let place =
        format!("--out s3://semel-test/send-{:x} --state {}", fastrand::u64(..), setting("SEMEL_TEST_POSTGRES"));
    survives_kills_and_a_moody_server(&place, 50);
}

#[test]
fn those_whom_a_message_has_reached_are_left_out_when_the_others_are_tried() {
    let office = Office::with(&[json!({"id": "A", "text": "hi", "email": "a@x.test, full@x.test, gone@x.test"})]);
    let refuse = |replies: &'static [(&str, &str, Act)]| {
        office.server.follow(move |it| {
            replies.iter().find(|(step, text, _)| it.name == *step && it.text.contains(text)).map(|it| it.2)
        });
    };
    const GONE: (&str, &str, Act) = ("RCPT", "gone", Act::Reply("550 unknown"));
    refuse(&[("RCPT", "full", Act::Reply("452 full")), GONE]);
    assert_eq!(
        counts(&office.send("").assert(1, &["it reached a@x.test; full@x.test: 452 full"]).json()),
        [0, 0, 1, 0, 0, 0]
    );
    office.desk.run("send --out out --then true").assert(1, &["a mail has reached a@x.test"]);
    refuse(&[GONE, ("dot", "", Act::HangUp)]);
    office.settle(&office.send("").assert(1, &["ambiguous: A"]).json(), "--out out");
    refuse(&[GONE]);
    assert_eq!(
        counts(&office.send("").assert(1, &["partial: A", "gone@x.test: 550 unknown"]).json()),
        [1, 0, 0, 0, 0, 0]
    );
    assert_eq!(counts(&office.send("").assert(1, &["partial: A"]).json()), [0, 1, 0, 0, 0, 0]);
    assert!(office.desk.read("out/semel-unsent.csv").contains(r#""A","A.pdf","partial","full@x.test, gone@x.test""#));
    office.desk.run("verify out").assert(0, &[]);
    refuse(&[]);
    office.send("--again --only A --to a@x.test").assert(1, &["each of these recipients has it"]);
    office.send("--again").assert(0, &[]);
    assert_eq!(office.server.recipients(), ["a@x.test", "full@x.test", "gone@x.test"]);
    assert_eq!(office.history("A").last().unwrap(), "sent [gone@x.test] 250 queued");
    assert_eq!(office.history("A").len(), 4);
}

#[test]
fn a_doubt_that_is_resolved_as_sent_leaves_those_due_who_were_put_off() {
    let office = Office::with(&[json!({"id": "A", "text": "hi", "email": "a@x.test, b@x.test, c@x.test"})]);
    for put_off in [&["b@", "c@"][..], &["c@"]] {
        office.server.follow(move |step| match step.name {
            "RCPT" if put_off.iter().any(|name| step.text.contains(name)) => Some(Act::Reply("451 later")),
            name => (name == "dot").then_some(Act::KeepAndHangUp),
        });
        office.settle(&office.send("").assert(1, &["is in doubt"]).json(), "--out out");
    }
    office.server.behave();
    office.send("").assert(0, &[]);
    assert_eq!(office.server.recipients(), ["a@x.test", "b@x.test", "c@x.test"]);
}

#[test]
fn a_message_that_reached_only_its_copies_counts_as_refused() {
    let office = Office::with(&customers(1));
    office.server.follow(|it| it.text.contains("TO:<r0@").then_some(Act::Reply("550 unknown")));
    assert_eq!(counts(&office.send("--bcc log@x.test").json()), [0, 0, 0, 1, 0, 0]);
    office.send("--bcc log@x.test --again --only R0000 --to new@x.test").assert(0, &[]);
    assert_eq!(counts(&office.send("--bcc log@x.test").json()), [0, 1, 0, 0, 0, 0]);
    assert_eq!(office.server.recipients(), ["log@x.test", "new@x.test"]);
}

#[test]
fn a_further_copy_goes_out_once_and_the_first_stays_on_record() {
    let office = Office::with(&customers(3));
    office.send("").assert(0, &[]);
    assert_eq!(counts(&office.send("--again").json()), [0, 3, 0, 0, 0, 0]);

    let again = "--again --only R0000 --only R0001 --to new@x.test";
    office.server.follow(|it| (it.name == "dot" && it.text.contains("R0001")).then_some(Act::Reply("451 later")));
    assert_eq!(counts(&office.send(again).json()), [1, 0, 1, 0, 0, 0]);
    office.server.behave();
    let plain = office.send("").assert(1, &["R0001: a further copy is still open"]).json();
    assert_eq!(counts(&plain), [0, 3, 0, 0, 0, 0], "the copy is not sent to the record's address");
    office.send("--again --only R0002 --to other@x.test").assert(0, &[]);
    assert_eq!(counts(&office.send(again).json()), [1, 1, 0, 0, 0, 0], "the same request is finished, not repeated");
    assert_eq!(counts(&office.send(again).json()), [2, 0, 0, 0, 0, 0]);
    let copy = "sent [new@x.test] 250 queued";
    assert_eq!(office.history("R0001"), ["sent [r1@x.test] 250 queued", "failed [new@x.test] 451 later", copy, copy]);

    office.desk.run("doc void R0002 --yes --out out").assert(0, &[]);
    office.send("--again --only R0002 --only R9").assert(1, &["\"R0002\" is void", "no document has the key \"R9\""]);
    assert_eq!(office.server.inbox().len(), 8);

    office.server.follow(|it| (it.name == "RCPT").then_some(Act::Reply("550 new@x.test is unknown")));
    office.send("--channel other --only R0001").assert(1, &[]);
    office.desk.run("doc erase R0000 R0001 --yes --out out").assert(0, &[]);
    assert_eq!(Ran::of(&mut office.desk.shell("grep -rla -e new@x -e R0001 out || true")).stdout, "");
}

#[test]
fn the_rate_holds_across_a_restart_and_a_wait_leaves_no_doubt() {
    let office = Office::with(&customers(4));
    for signal in [Signal::KILL, Signal::INT] {
        let mut running = Running::of(&mut office.command("--rate 2/h --connections 1"));
        wait_until("it waits for the rate", || running.log("stderr").contains("the rate is used up"));
        running.signal(signal);
        running.finish();
        assert_eq!(office.server.inbox().len(), 2);
    }
    assert_eq!(counts(&office.send("--rate 1/s").json()), [2, 2, 0, 0, 0, 0]);
    let inbox = office.server.inbox();
    assert!(inbox[3].at - inbox[2].at >= Duration::from_secs(1));
}

#[test]
fn each_channel_takes_a_document_once_and_a_command_says_what_happened() {
    let desk = Desk::with(&customers(5));
    desk.write("carry", "echo $SEMEL_DOCUMENT_KEY >> $1; grep -q x.test; case $SEMEL_DOCUMENT_KEY in *1) exit 75;; *2) exit 65;; *3) exit 66;; *4) exit 1;; esac");
    Ran::of(desk.command(RENDER).args(["--then", "true"])).assert(0, &[]);
    let send = |channel: &str| {
        Ran::of(desk.command("send --out out --json --channel").args([
            channel,
            "--then",
            &format!("sh carry {channel}"),
        ]))
    };
    assert_eq!(counts(&send("default").assert(0, &[]).json()), [0, 5, 0, 0, 0, 0]);
    assert_eq!(counts(&send("portal").assert(1, &["--channel portal"]).json()), [1, 0, 1, 1, 1, 1]);
    assert_eq!(counts(&send("portal").json()), [0, 1, 1, 1, 1, 1]);
    assert_eq!(
        desk.read("portal").split_whitespace().collect::<Vec<_>>(),
        ["R0000", "R0001", "R0002", "R0003", "R0004", "R0001"]
    );
    desk.run("doc resolve R0004 --as sent --out out").assert(1, &["add --channel"]);
    desk.run("doc resolve --delivery ambiguous --channel portal --as sent --out out").assert(0, &["1 document"]);
    assert_eq!(desk.read("out/semel-unsent-portal.csv").lines().count(), 5);
}

#[test]
fn after_an_older_ledger_each_channel_asks_what_went_out_by_it() {
    let office = Office::with(&customers(2));
    let backup = fs::read(office.desk.path("out/.semel/ledger.db")).unwrap();
    office.send("--channel portal").assert(0, &[]);
    office.desk.write("out/.semel/ledger.db", backup);
    office.send("").assert(2, &["older copy", "--unrecorded"]);
    office.send("--unrecorded unsent --to other@x.test").assert(0, &[]);
    office.send("--channel portal").assert(2, &["--unrecorded"]);
    assert_eq!(counts(&office.send("--channel portal --unrecorded sent").json()), [0, 2, 0, 0, 0, 0]);
    assert_eq!(counts(&office.send("--channel portal").json()), [0, 2, 0, 0, 0, 0]);
    office.desk.run("bundle --out out --into print").assert(2, &["--unrecorded"]);
    assert_eq!(office.server.inbox().len(), 4);
}

#[test]
fn a_document_whose_changed_record_was_rejected_is_held_back() {
    let mut rows = customers(2);
    let office = Office::with(&rows);
    rows[0]["text"] = json!("corrected");
    office.desk.write_rows(&rows);
    office.desk.run(RENDER).assert(1, &[]);
    assert_eq!(counts(&office.send("").assert(1, &["SPEC-COMMIT-409"]).json()), [1, 0, 0, 0, 1, 0]);
    office.desk.run(&format!("{RENDER} --overwrite")).assert(0, &[]);
    office.send("").assert(0, &[]);
    assert!(office.server.inbox()[1].text.contains("corrected"));
}

#[test]
fn a_project_file_renders_sends_and_bundles_and_a_trial_reaches_nobody() {
    let mut rows = customers(3);
    rows[2]["email"] = json!("");
    let (desk, server) = (Desk::with(&rows), Smtp::start());
    desk.write("project/mail.txt", "Subject: {key}\n{text}");
    let file = format!(
        "[set]\nrows = '../rows.jsonl'\ntemplate = '../t.typ'\nkey = 'id'\nout = 'out'\n\
         [set.bundle]\ninto = 'print'\nwhere = 'email='\n\
         [[set.send]]\nsmtp = 'smtp://{}'\nfrom = 'us@x.test'\nto = '{{email}}'\nbody = 'mail.txt'\nwhere = 'email!='\n\
         [[set.send]]\nchannel = 'portal'\nthen = 'echo $SEMEL_DOCUMENT_KEY >> portal'\n",
        server.address
    );
    let run = |words: &str| desk.run(&format!("{words} --config project/semel.toml"));
    for (wrong, said) in [
        ("subjekt = ''", "the nearest is `subject`"),
        ("again = true", "give it as a flag"),
        ("rate = 'fast'", "like 10/s"),
    ] {
        desk.write("project/semel.toml", format!("{file}{wrong}"));
        run("run").assert(2, &[said]);
    }
    desk.write("project/semel.toml", file);
    for trial in ["--dry-run", "--out samples", "--limit 1", "--render-only"] {
        run(&format!("run {trial}")).assert(0, &[]);
    }
    assert_eq!(
        (server.connections(), desk.path("project/print").exists(), desk.path("project/portal").exists()),
        (0, false, false)
    );
    run("send --only R0001").assert(0, &["1 sent"]);
    run("run").assert(
        0,
        &["2 documents: 1 sent, 1 sent before", "3 documents: 2 sent, 1 sent before", "batch-0001.pdf: 1 document"],
    );
    run("send --channel portal").assert(0, &["0 sent, 3 sent before"]);
    run("send").assert(0, &["2 documents: 0 sent", "3 documents: 0 sent"]);
    run("send --channel protal").assert(2, &["no channel \"protal\""]);
    run("send --again --only R0002 --to new@x.test").assert(0, &["1 sent"]);
    run("bundle --where emial=").assert(2, &["no record has the field \"emial\""]);
    assert_eq!((server.recipients().len(), desk.read("project/portal").lines().count()), (3, 3));
}

#[test]
fn a_trial_leaves_out_the_command_of_a_project_file() {
    let desk = Desk::with(&customers(2));
    let file = "[set]\nrows = 'rows.jsonl'\ntemplate = 't.typ'\nkey = 'id'\nout = 'out'\nthen = 'echo >> sent'\nstrict = true\n";
    desk.write("semel.toml", format!("{file}[set.send]\nthen = 'true'"));
    desk.run("run").assert(2, &["share a channel"]);
    desk.write("semel.toml", file);
    for words in ["run --out samples", "run --limit 1", "run --render-only", "run"] {
        assert!(!desk.path("sent").exists());
        desk.run(words).assert(0, &[]);
    }
    assert_eq!(desk.read("sent").lines().count(), 2);
}
