//! The judge. It sees only what the outside world does: files, the list of sums, mails, and what a run reports.

use std::collections::{BTreeMap, BTreeSet};

use semel_core::Digest;

use crate::Deliveries;

#[derive(Default)]
pub(super) struct Model {
    files: BTreeMap<String, History>,
    /// The provider keys under which something went out.
    providers: BTreeSet<String>,
    /// The key that each number was printed for.
    numbers: BTreeMap<u64, String>,
    /// The keys that someone has begun to void or erase.
    withdrawing: BTreeSet<String>,
    /// Those for which that has succeeded, and whether they are erased.
    withdrawn: BTreeMap<String, bool>,
    /// There has been one ledger, which was never lost or set back.
    pub is_ledger_whole: bool,
    pub has_lost_files: bool,
    pub story: Vec<String>,
    pub violations: Vec<String>,
    pub occurrences: BTreeMap<&'static str, u64>,
}

/// All that one file name has held.
#[derive(Default)]
struct History {
    issues: Vec<Issue>,
    /// The issue that the list of sums has.
    listed: Option<usize>,
    /// A reissue under another name has taken it away, which alone lets the list drop it.
    is_vacated: bool,
    was_ever_vacated: bool,
    was_ever_listed: bool,
    last_sent: Option<Digest>,
}

struct Issue {
    sha256: Digest,
    is_sent: bool,
    /// The operator has said to take it as sent.
    is_excused: bool,
}

fn key_of(name: &str) -> &str {
    name.rsplit('/').next().unwrap().split('.').next().unwrap()
}

impl Model {
    pub(super) fn note(&mut self, what: &'static str) {
        *self.occurrences.entry(what).or_default() += 1;
    }

    pub(super) fn tell(&mut self, line: String) {
        self.story.push(line);
    }

    pub(super) fn expect(&mut self, holds: bool, violation: impl FnOnce() -> String) {
        if !holds {
            self.violations.push(violation());
            self.tell(format!("!!! {}", self.violations.last().unwrap()));
        }
    }

    /// No two documents have one number. While the ledger is whole, no document has two.
    pub(super) fn numbered(&mut self, name: &str, number: u64) {
        self.note("numbered");
        let key = key_of(name);
        let is_shared = self.numbers.insert(number, key.into()).is_some_and(|other| other != key);
        self.expect(!is_shared, || format!("{number} was given twice"));
        let has_two = self.numbers.values().filter(|other| *other == key).count() > 1;
        self.expect(!(has_two && self.is_ledger_whole), || format!("{key} has two numbers"));
    }

    pub(super) fn last_number(&self) -> u64 {
        self.numbers.keys().last().copied().unwrap_or(0)
    }

    pub(super) fn check_gapless(&mut self) {
        let has_gap = self.last_number() != self.numbers.len() as u64;
        self.expect(!(has_gap && self.is_ledger_whole), || "the numbers have a gap".into());
    }

    pub(super) fn begin_withdrawal(&mut self, key: &str, erases: bool) {
        self.tell(format!("{key} is withdrawn, erases: {erases}"));
        self.withdrawing.insert(key.into());
    }

    pub(super) fn withdrawn(&mut self, key: &str, erases: bool) {
        self.note(if erases { "erased" } else { "voided" });
        *self.withdrawn.entry(key.into()).or_default() |= erases;
    }

    pub(super) fn may_be_withdrawn(&self, name: &str) -> bool {
        self.withdrawing.contains(key_of(name))
    }

    pub(super) fn erased(&self) -> impl Iterator<Item = &String> {
        self.withdrawn.iter().filter(|(_, is_erased)| **is_erased).map(|(key, _)| key)
    }

    /// Issued bytes change only by a reissue.
    pub(super) fn written(&mut self, name: &str, sha256: Digest, may_reissue: bool) {
        self.tell(format!("    {name} <- {:.6}", sha256.to_string()));
        let is_new = !self.files.get(name).is_some_and(|it| it.issues.iter().any(|issue| issue.sha256 == sha256));
        let is_barred = self.withdrawn.get(key_of(name)).is_some_and(|&is_erased| is_erased || is_new);
        self.expect(!is_barred, || format!("{name} was issued after its withdrawal"));
        let history = self.files.entry(name.into()).or_default();
        let before = history.issues.last().filter(|_| !history.is_vacated).map(|issue| issue.sha256);
        if before != Some(sha256) {
            history.issues.push(Issue { sha256, is_sent: false, is_excused: false });
            history.is_vacated = false;
        }
        if before.is_some_and(|before| before != sha256) {
            self.note("reissued");
            self.expect(may_reissue, || format!("{name} changed without a reissue"));
        }
    }

    pub(super) fn vacated(&mut self, name: &str, sha256: Digest) {
        self.tell(format!("    {name} vacated"));
        let history = self.files.entry(name.into()).or_default();
        history.was_ever_vacated = true;
        history.is_vacated |= history.issues.last().is_some_and(|issue| issue.sha256 == sha256);
    }

    /// The proof never loses an entry, and never goes back to an earlier issue.
    pub(super) fn listed(&mut self, sums: &str) {
        self.tell(format!("    sums: {:?}", sums.lines().map(|line| [&line[..6], &line[66..]]).collect::<Vec<_>>()));
        let mut entries: BTreeMap<&str, Digest> =
            sums.lines().map(|line| (&line[66..], line[..64].parse().unwrap())).collect();
        entries.retain(|name, _| !name.ends_with(".xml"));
        let mut faults = Vec::new();
        for (name, history) in &mut self.files {
            let listed = entries.remove(name.as_str());
            let issue = listed.and_then(|listed| history.issues.iter().rposition(|issue| issue.sha256 == listed));
            let is_sound = match (history.listed, listed) {
                (before, Some(_)) => issue.is_some() && (issue >= before || history.was_ever_vacated),
                (Some(_), None) => history.was_ever_vacated || self.withdrawing.contains(key_of(name)),
                (None, None) => true,
            };
            if !is_sound {
                faults.push(format!("the proof went from issue {:?} of {name} to {issue:?}", history.listed));
            }
            history.listed = issue;
            history.was_ever_listed |= issue.is_some();
        }
        faults.extend(entries.keys().map(|name| format!("the proof lists {name}, which was never written")));
        faults.into_iter().for_each(|fault| self.expect(false, || fault));
    }

    /// No document is delivered twice.
    pub(super) fn sent(&mut self, name: &str, sha256: Digest, provider_key: &str) {
        self.tell(format!("    sent {name} {:.6}", sha256.to_string()));
        self.note("sent");
        self.expect(!self.withdrawn.contains_key(key_of(name)), || format!("{name} was sent after its withdrawal"));
        self.providers.insert(provider_key.into());
        let history = self.files.entry(name.into()).or_default();
        history.last_sent = Some(sha256);
        let issue = history.issues.iter_mut().rfind(|issue| issue.sha256 == sha256 && !issue.is_sent);
        let is_first = issue.map(|issue| issue.is_sent = true).is_some();
        self.expect(is_first, || format!("{name} was delivered twice"));
    }

    pub(super) fn was_sent_under(&self, provider_key: &str) -> bool {
        self.providers.contains(provider_key)
    }

    pub(super) fn has_sent_anything(&self) -> bool {
        !self.providers.is_empty()
    }

    pub(super) fn excuse_all(&mut self) {
        self.files.values_mut().flat_map(|history| &mut history.issues).for_each(|issue| issue.is_excused = true);
    }

    /// The names whose latest issue is in the list of sums.
    pub(super) fn proved(&self) -> Vec<String> {
        let is_proved = |history: &History| history.listed.is_some_and(|at| at + 1 == history.issues.len());
        self.files.iter().filter(|(_, history)| is_proved(history)).map(|(name, _)| name.clone()).collect()
    }

    pub(super) fn is_unproved(&self, name: &str) -> bool {
        self.files.get(name).is_some_and(|history| !history.was_ever_listed)
    }

    pub(super) fn is_as_listed(&self, name: &str, sha256: Digest) -> bool {
        self.files.get(name).is_some_and(|history| history.listed.is_some_and(|at| history.issues[at].sha256 == sha256))
    }

    /// No document goes undelivered without being listed. A name ends with its document's key.
    pub(super) fn reported(&mut self, deliveries: &Deliveries, failed: &[String]) {
        let Deliveries { refused, not_in_input, held_back, ambiguous, .. } = deliveries;
        let open = ambiguous.iter().filter_map(|open| Some(open.operation.split_once('@')?.0));
        let lists = [failed, refused, not_in_input, held_back].into_iter().flatten().map(String::as_str);
        let named: Vec<_> = lists.chain(open).collect();
        let is_hidden = |(name, history): &(&String, &History)| {
            let Some(issue) = history.listed.map(|at| &history.issues[at]) else { return false };
            let is_named = self.may_be_withdrawn(name)
                || named.iter().any(|named| *name == named || name.ends_with(&format!("{named}.pdf")));
            // The operator's word is about bytes, which a reissue that no proof had may have replaced for a while.
            let is_excused = history.issues.iter().any(|it| it.is_excused && it.sha256 == issue.sha256);
            !(is_named || issue.is_sent || is_excused || history.last_sent == Some(issue.sha256))
        };
        let hidden: Vec<_> = self.files.iter().filter(is_hidden).map(|(name, _)| name.clone()).collect();
        self.expect(hidden.is_empty(), || format!("neither delivered nor listed: {hidden:?}"));
    }
}
