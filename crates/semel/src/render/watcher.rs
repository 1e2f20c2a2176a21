//! What the user sees while a run goes on: a bar on a terminal, and plain lines elsewhere.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use indicatif::{HumanCount, HumanDuration, ProgressBar, ProgressState, ProgressStyle};
use semel_stream::ledger::DeadLetter;
use semel_stream::run::{BoxError, Counts, Observer, Parcel};

use super::courier::Courier;
use super::source::Reading;
use crate::terminal::printable;

const REJECTS_SHOWN: u64 = 10;
const LINE_INTERVAL: Duration = Duration::from_secs(5);
const BAR: &str = "{bar:30.cyan/blue} {human_pos}/{human_len}  {rate}  {eta} left  {msg:.red}";
const SPINNER: &str = "{spinner} {human_pos}  {rate}  {msg:.red}";

pub(super) struct Watcher {
    pub bar: ProgressBar,
    reading: Reading,
    last_line: Instant,
    rejects: u64,
    /// A dry run has no file to leave its rejects in, so it keeps them all.
    pub kept: Option<Vec<DeadLetter>>,
    /// For each code, how often it came and its first message.
    causes: BTreeMap<String, (u64, String)>,
    pub courier: Option<Courier>,
}

impl Watcher {
    pub(super) fn new(reading: Reading, is_dry_run: bool, courier: Option<Courier>) -> Self {
        let style = ProgressStyle::with_template(if reading.has_known_length() { BAR } else { SPINNER });
        let rate = |state: &ProgressState, out: &mut dyn std::fmt::Write| {
            let _ = write!(out, "{:.0}/s", state.per_sec());
        };
        let bar = ProgressBar::new(0).with_style(style.expect("the styles are fixed").with_key("rate", rate));
        bar.enable_steady_tick(Duration::from_millis(200));
        let (last_line, kept) = (Instant::now(), is_dry_run.then(Vec::new));
        Self { bar, reading, last_line, rejects: 0, kept, causes: BTreeMap::new(), courier }
    }

    /// The first message of the most frequent code.
    pub(super) fn main_cause(&self) -> &str {
        self.causes.values().max_by_key(|(count, _)| *count).map_or("", |(_, message)| message)
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

/// Prints a message above the bar.
pub(super) fn say(bar: &ProgressBar, message: &str) {
    bar.suspend(|| eprintln!("{}", printable(message)));
}

impl Observer for Watcher {
    fn progress(&mut self, counts: &Counts) {
        let estimate = self.reading.estimate();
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
        if self.rejects <= REJECTS_SHOWN || self.kept.is_some() {
            let key = if key.is_empty() { String::new() } else { format!(" ({key})") };
            say(
                &self.bar,
                &format!("rejected: line {}{key}: {} [{}]", line.unwrap_or_default(), failure.message, failure.code),
            );
        }
        if let Some(kept) = &mut self.kept {
            kept.push(letter.clone());
        }
    }

    fn warning(&mut self, text: &str) {
        say(&self.bar, &format!("warning: {text}"));
    }

    fn deliver(&mut self, parcels: &[Parcel]) -> Result<(), BoxError> {
        self.courier.as_mut().map_or(Ok(()), |courier| courier.deliver(parcels, &self.bar))
    }
}
