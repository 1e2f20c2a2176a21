//! The month-end of docs/tutorial.md, read from the page: its `sh` blocks are run, and its `text` blocks compared.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::process::Command;
use std::sync::LazyLock;
use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use semel_core::Digest;
use serde_json::Value;

use crate::smtp::Smtp;
use crate::support::{Desk, Ran, Running, wait_until};

const PAGE: &str = include_str!("../../../../docs/tutorial.md");
const OUT: &str = "month-end/invoices";
/// The page has its reader start a server there. Each test has one of its own.
const SERVER: &str = "localhost:2525";

/// The files and the mail of a day on which nothing went wrong, and on which every output was as the page shows.
static CALM_DAY: LazyLock<(BTreeMap<String, Digest>, Vec<String>)> = LazyLock::new(|| {
    let (desk, server) = (Desk::empty(), Smtp::start());
    for step in steps(&server) {
        let ran = Ran::of(&mut shell(&desk, &step.script));
        let Some(shown) = step.shown else {
            ran.assert(0, &[]);
            continue;
        };
        let printed: Vec<_> = ran
            .stdout
            .lines()
            .filter(|line| !line.contains(" a second") && !line.ends_with(" done"))
            .map(untimed)
            .collect();
        let shown: Vec<_> = shown.lines().map(untimed).collect();
        assert!(matches(&shown, &printed), "the page is out of date:\n{}\nprints\n{}", step.script, ran.stdout);
    }
    (issued(&desk), mailed(&server))
});

struct Step {
    script: String,
    shown: Option<&'static str>,
}

fn steps(server: &Smtp) -> Vec<Step> {
    let mut steps: Vec<Step> = Vec::new();
    for block in PAGE.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sh", script) => steps.push(Step { script: script.replace(SERVER, &server.address), shown: None }),
            ("console", script) => assert!(script.contains(SERVER)),
            ("text", shown) => steps.last_mut().unwrap().shown = Some(shown),
            (kind, _) => panic!("a block of {kind:?} would go untested"),
        }
    }
    steps
}

/// As in a terminal: both streams are one, and a block starts in the folder in which the last one ended.
fn shell(desk: &Desk, script: &str) -> Command {
    let mut command = desk.shell(&format!("exec 2>&1; trap 'pwd > \"$FOLDER_NOTE\"' EXIT\n{script}"));
    if let Ok(folder) = fs::read_to_string(desk.path("folder")) {
        command.current_dir(folder.trim_end());
    }
    command.env("FOLDER_NOTE", desk.path("folder"));
    command
}

fn untimed(line: &str) -> String {
    match line.split_once(" in ").zip(line.split_once(" s: ")) {
        Some(((before, _), (_, after))) => format!("{before}: {after}"),
        None => line.trim_start_matches('\u{feff}').into(),
    }
}

/// A line of `...` stands for any lines.
fn matches(shown: &[String], printed: &[String]) -> bool {
    match shown.split_first() {
        None => printed.is_empty(),
        Some((line, rest)) if line.trim() == "..." => (0..=printed.len()).any(|skip| matches(rest, &printed[skip..])),
        Some((line, rest)) => printed.first() == Some(line) && matches(rest, &printed[1..]),
    }
}

/// An appending run adds to the list of sums, and one that was killed writes it anew, so its order does not count.
fn issued(desk: &Desk) -> BTreeMap<String, Digest> {
    let (mut files, sums) = (desk.files(OUT), desk.read(&format!("{OUT}/SHA256SUMS")));
    let mut report: Value = serde_json::from_str(&desk.read(&format!("{OUT}/semel-report.json"))).unwrap();
    report["files"]["SHA256SUMS"].take();
    files.insert("SHA256SUMS".into(), Digest::of(Vec::from_iter(BTreeSet::from_iter(sums.lines())).concat()));
    files.insert("semel-report.json".into(), Digest::of(report.to_string()));
    files
}

/// The recipients and the subject of each message.
fn mailed(server: &Smtp) -> Vec<String> {
    let subject = |text: &str| text.lines().find(|line| line.starts_with("Subject:")).unwrap().to_owned();
    let mut all: Vec<_> = server.inbox().iter().map(|it| format!("{:?} {}", it.to, subject(&it.text))).collect();
    all.sort();
    all
}

/// Kills the script a random way past a sign of progress. Returns whether it was still running.
fn kill_midway(desk: &Desk, server: &Smtp, script: &str, random: &mut fastrand::Rng) -> bool {
    let file = desk.path([OUT, &format!("{OUT}/.semel/ledger.db-wal")][random.usize(..2)]);
    let written = || file.metadata().and_then(|file| file.modified()).ok().filter(|_| !script.contains("semel send"));
    let before = (written(), server.inbox().len());
    let mut running = Running::of(&mut shell(desk, &script.replace("semel ", "exec semel ")));
    wait_until("the run shows progress", || (written(), server.inbox().len()) != before || running.has_ended());
    let scale = 1 << random.u32(..17);
    thread::sleep(Duration::from_micros(random.u64(..scale)));
    running.signal(Signal::KILL);
    running.finish().code.is_none()
}

/// Does as the page says: looks each provider key up at the server, tells what it finds, and sends once more.
fn settle(desk: &Desk, server: &Smtp, printed: &str) {
    let open = printed.lines().filter_map(|line| line.strip_prefix("ambiguous: ")?.split_once(':'));
    let resolve = |(key, cause): (&str, &str)| {
        let was_sent = server.has_received(cause);
        format!("semel doc resolve {key} --as {}\n", if was_sent { "sent" } else { "unsent" })
    };
    let commands: String = open.map(resolve).collect();
    if !commands.is_empty() {
        Ran::of(&mut shell(desk, &(commands + "semel send"))).assert(0, &[]);
    }
}

#[test]
fn the_page_shows_what_its_commands_print() {
    let (files, mail) = &*CALM_DAY;
    assert_eq!((files.keys().filter(|name| name.ends_with(".pdf")).count(), mail.len()), (101, 104));
}

#[test]
fn a_day_of_kills_at_random_points_ends_with_the_same_files_and_mail() {
    let seed = fastrand::u64(..);
    println!("seed {seed}");
    let (desk, server, mut random, mut kills) = (Desk::empty(), Smtp::start(), fastrand::Rng::with_seed(seed), 0);
    for Step { script, .. } in steps(&server).iter().filter(|step| !step.script.contains("--dry-run")) {
        if (script.contains("semel run") && !script.contains("--out")) || script == "semel send\n" {
            kills += (0..4).filter(|_| kill_midway(&desk, &server, script, &mut random)).count();
        }
        let ran = Ran::of(&mut shell(&desk, script));
        assert!(matches!(ran.code, Some(0 | 1)), "{ran:?}");
        settle(&desk, &server, &ran.stdout);
    }
    assert!(kills >= 5, "only {kills} kills fell inside a run");
    assert_eq!((issued(&desk), mailed(&server)), *CALM_DAY);
}
