//! The month-end of docs/tutorial.md, read from the page: its `sh` blocks are run, and its `text` blocks compared.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;
use std::sync::LazyLock;
use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use semel_core::Digest;

use crate::support::{Desk, Ran, Running, wait_until};

const PAGE: &str = include_str!("../../../../docs/tutorial.md");
const OUT: &str = "month-end/invoices";
const MAIL_LOG: &str = "month-end/sent.log";

/// The files and the mail of a day on which nothing went wrong, and on which every output was as the page shows.
static CALM_DAY: LazyLock<(BTreeMap<String, Digest>, Vec<String>)> = LazyLock::new(|| {
    let desk = Desk::empty();
    for step in steps() {
        let ran = Ran::of(&mut shell(&desk, step.script));
        let Some(shown) = step.shown else {
            ran.assert(0, &[]);
            continue;
        };
        let printed: Vec<_> = ran.stdout.lines().filter(|line| !line.contains(" a second")).map(untimed).collect();
        let shown: Vec<_> = shown.lines().map(untimed).collect();
        assert!(matches(&shown, &printed), "the page is out of date:\n{}\nprints\n{}", step.script, ran.stdout);
    }
    (desk.files(OUT), mailed(&desk))
});

struct Step {
    script: &'static str,
    shown: Option<&'static str>,
}

fn steps() -> Vec<Step> {
    let mut steps: Vec<Step> = Vec::new();
    for block in PAGE.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sh", script) => steps.push(Step { script, shown: None }),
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

fn mail(desk: &Desk) -> Vec<String> {
    let mut lines: Vec<_> =
        fs::read_to_string(desk.path(MAIL_LOG)).unwrap_or_default().lines().map(Into::into).collect();
    lines.sort();
    lines
}

/// The log without its provider keys, which are random.
fn mailed(desk: &Desk) -> Vec<String> {
    mail(desk).iter().map(|line| line.rsplit_once(' ').unwrap().0.into()).collect()
}

/// Kills the script a random way past a sign of progress. Returns whether it was still running.
fn kill_midway(desk: &Desk, script: &str, random: &mut fastrand::Rng) -> bool {
    let written = |name: &str| desk.path(name).metadata().and_then(|file| file.modified()).ok();
    let ledger_log = format!("{OUT}/.semel/ledger.db-wal");
    let sign = if script.contains("--then") { MAIL_LOG } else { [OUT, &ledger_log][random.usize(..2)] };
    let before = written(sign);
    let mut running = Running::of(&mut shell(desk, &script.replace("semel run", "exec semel run")));
    wait_until("the run shows progress", || written(sign) != before || running.has_ended());
    let scale = 1 << random.u32(..17);
    thread::sleep(Duration::from_micros(random.u64(..scale)));
    running.signal(Signal::KILL);
    running.finish().code.is_none()
}

/// Does as the page says: looks each provider key up in the log, and pastes the command that is true.
fn settle(desk: &Desk, printed: &str) {
    let lines: Vec<_> = printed.lines().collect();
    for listing in lines.windows(3).filter(|lines| lines[0].starts_with("ambiguous:")) {
        let provider_key = listing[0].trim_end_matches('.').rsplit(' ').next().unwrap();
        let was_sent = mail(desk).iter().any(|line| line.ends_with(provider_key));
        let (_, command) = listing[if was_sent { 1 } else { 2 }].split_once(':').unwrap();
        Ran::of(&mut shell(desk, command)).assert(0, &[]);
    }
}

#[test]
fn the_page_shows_what_its_commands_print() {
    let (files, mail) = &*CALM_DAY;
    assert_eq!((files.keys().filter(|name| name.ends_with(".pdf")).count(), mail.len()), (101, 101));
}

#[test]
fn a_day_of_kills_at_random_points_ends_with_the_same_files_and_mail() {
    let seed = fastrand::u64(..);
    println!("seed {seed}");
    let (desk, mut random, mut kills) = (Desk::empty(), fastrand::Rng::with_seed(seed), 0);
    for Step { script, .. } in steps().into_iter().filter(|step| !step.script.contains("--dry-run")) {
        if script.contains("semel run") && !script.contains("--out") {
            kills += (0..4).filter(|_| kill_midway(&desk, script, &mut random)).count();
        }
        let ran = Ran::of(&mut shell(&desk, script));
        assert!(matches!(ran.code, Some(0 | 1)), "{ran:?}");
        settle(&desk, &ran.stdout);
    }
    assert!(kills >= 5, "only {kills} kills fell inside a run");
    assert_eq!((desk.files(OUT), mailed(&desk)), *CALM_DAY);
}
