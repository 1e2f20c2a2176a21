//! What the user sees while a run goes on: a bar on a terminal, and plain lines elsewhere.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{HumanCount, HumanDuration, ProgressBar, ProgressState, ProgressStyle};
use semel_documents::Event;
use semel_stream::ledger::DeadLetter;
use semel_stream::run::Counts;

use crate::terminal::{Consent, printable};

const FAILED_DELIVERIES_SHOWN: u64 = 10;
const REJECTS_SHOWN: u64 = 10;
const REJECTS_KEPT: u64 = 1000;
const LINE_INTERVAL: Duration = Duration::from_secs(5);
const BAR: &str = "{bar:30.cyan/blue} {human_pos}/{human_len}  {rate}  {eta} left  {msg:.red}";
const SPINNER: &str = "{spinner} {human_pos}  {rate}  {msg:.red}";

#[derive(Clone)]
pub(super) struct Watcher(Arc<Mutex<Screen>>);

struct Screen {
    bar: ProgressBar,
    last_line: Instant,
    rejects: u64,
    failed_deliveries: u64,
    /// A dry run has no file to leave its rejects in, so it shows and keeps them all.
    is_dry_run: bool,
    kept: Vec<DeadLetter>,
    /// For each code, how often it came and its first message.
    causes: BTreeMap<String, (u64, String)>,
}

impl Watcher {
    pub(super) fn new(has_known_length: bool, is_dry_run: bool) -> Self {
        let style = ProgressStyle::with_template(if has_known_length { BAR } else { SPINNER });
        let rate = |state: &ProgressState, out: &mut dyn std::fmt::Write| {
            let _ = write!(out, "{:.0}/s", state.per_sec());
        };
        let bar = ProgressBar::new(0).with_style(style.expect("the styles are fixed").with_key("rate", rate));
        bar.enable_steady_tick(Duration::from_millis(200));
        let (last_line, kept, causes) = (Instant::now(), Vec::new(), BTreeMap::new());
        Self(Arc::new(Mutex::new(Screen {
            bar,
            last_line,
            rejects: 0,
            failed_deliveries: 0,
            is_dry_run,
            kept,
            causes,
        })))
    }

    pub(super) fn listener(&self) -> impl Fn(Event<'_>) + Send + Sync + use<> {
        let watcher = self.clone();
        move |event| watcher.screen().show(event)
    }

    /// Asks the person at the terminal, with the bar out of the way.
    pub(super) fn question(&self) -> impl Fn(&str) -> bool + Send + use<> {
        let bar = self.screen().bar.clone();
        move |_| bar.suspend(|| Consent::default().require("reissue them").is_ok())
    }

    /// Clears the bar. Returns the first message of the most frequent code, and the rejects that were kept.
    pub(super) fn finish(self) -> (String, Vec<DeadLetter>) {
        let mut screen = self.screen();
        screen.bar.finish_and_clear();
        let main_cause = screen.causes.values().max_by_key(|(count, _)| *count).map(|(_, message)| message.clone());
        (main_cause.unwrap_or_default(), std::mem::take(&mut screen.kept))
    }

    fn screen(&self) -> MutexGuard<'_, Screen> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Screen {
    fn show(&mut self, event: Event<'_>) {
        match event {
            Event::Progress { counts, estimate, .. } => self.progress(counts, estimate),
            Event::Rejected(letter) => self.rejected(letter),
            Event::Warning(text) => self.say(&format!("warning: {text}")),
            Event::NotDelivered { key, cause, .. } => {
                self.failed_deliveries += 1;
                if self.failed_deliveries <= FAILED_DELIVERIES_SHOWN {
                    self.say(&format!("not delivered: {key}: {cause}"));
                }
            }
            _ => {}
        }
    }

    /// Prints a message above the bar.
    fn say(&self, message: &str) {
        self.bar.suspend(|| eprintln!("{}", printable(message)));
    }

    fn progress(&mut self, counts: &Counts, estimate: Option<u64>) {
        self.bar.set_length(estimate.unwrap_or(0).max(counts.documents));
        self.bar.set_position(counts.documents);
        if counts.rejected > 0 {
            self.bar.set_message(format!("{} rejected", HumanCount(counts.rejected)));
        }
        if self.bar.is_hidden() && self.last_line.elapsed() >= LINE_INTERVAL {
            self.last_line = Instant::now();
            let (done, rejected, rate) =
                (HumanCount(counts.documents), HumanCount(counts.rejected), self.bar.per_sec());
            let left = estimate.map(|_| format!(", about {} left", HumanDuration(self.bar.eta()))).unwrap_or_default();
            eprintln!("{done} done, {rejected} rejected, {rate:.0} a second{left}");
        }
    }

    fn rejected(&mut self, letter: &DeadLetter) {
        let DeadLetter { failure, key, line, .. } = letter;
        self.rejects += 1;
        self.causes.entry(failure.code.clone()).or_insert_with(|| (0, failure.message.clone())).0 += 1;
        if self.rejects <= REJECTS_SHOWN || self.is_dry_run {
            let key = if key.is_empty() { String::new() } else { format!(" ({key})") };
            self.say(&format!(
                "rejected: line {}{key}: {} [{}]",
                line.unwrap_or_default(),
                failure.message,
                failure.code
            ));
        }
        if self.rejects <= REJECTS_KEPT || self.is_dry_run {
            self.kept.push(letter.clone());
        }
    }
}
