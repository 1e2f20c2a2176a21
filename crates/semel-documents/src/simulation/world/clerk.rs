//! What people do with no input file: send, void, erase, restore and verify.

use std::fs;

use semel_stream::archive::{ArchiveError, Query};
use semel_stream::audit::verify;
use semel_stream::commit::FolderCommitter;
use semel_stream::ledger::Access;
use semel_stream::run::RunError;

use super::{KEYS, World};
use crate::simulation::runner::Mishap;
use crate::{Error, Unrecorded, open_archive};

impl World {
    fn accident(&mut self) -> Mishap {
        match self.random.u8(..6) {
            0 | 1 => Mishap::Crash(self.random.usize(..14)),
            2 => Mishap::LedgerDown(self.random.usize(..14)),
            _ => Mishap::None,
        }
    }

    pub(super) fn send(&mut self) {
        let (mut runner, mishap, again) = (self.runner(true), self.accident(), self.random.bool());
        self.model().tell(format!("all is sent, refusals too: {again}"));
        if let Some(Error::Archive(ArchiveError::Proof(RunError::Unrecorded { .. }))) = runner.send(mishap, again) {
            runner.spec.unrecorded = Some(self.answer_for_unrecorded());
            runner.send(Mishap::None, again);
        }
    }

    pub(super) fn answer_for_unrecorded(&self) -> Unrecorded {
        let mut model = self.model();
        model.note("unrecorded");
        if !model.has_sent_anything() {
            return Unrecorded::Unsent;
        }
        model.excuse_all();
        Unrecorded::Sent
    }

    /// Only a document that the proof has. If that is cut short, it may be done again or be left to the next run.
    pub(super) fn withdraw(&mut self) {
        let (key, erases, runner) = (KEYS[self.random.usize(..KEYS.len())], self.random.bool(), self.runner(true));
        if !self.model().proved().iter().any(|name| name.ends_with(&format!("{key}.pdf"))) {
            return;
        }
        self.model().begin_withdrawal(key, erases);
        for mishap in [self.accident(), Mishap::None].into_iter().take(self.random.usize(1..=2)) {
            let keys = [key.to_owned()];
            let done = runner.use_archive(mishap, |archive| match erases {
                true => archive.erase(&keys, None),
                false => archive.void(&keys, None),
            });
            if done.is_some() {
                self.model().withdrawn(key, erases);
                self.check_erased();
            }
        }
    }

    /// No file of an erased document is left, but for one whose ledger is lost, if no proof ever had it or the
    /// archive warns that it has files without receipts.
    pub(super) fn check_erased(&self) {
        let has_strangers = || {
            let archive = open_archive(self.out.to_str().unwrap(), self.ledger().to_str(), Access::Preview);
            archive.unwrap().find(&Query::default(), |_| true).unwrap().without_receipt > 0
        };
        for entry in
            ["x", "y", ".semel/archive"].iter().flat_map(|folder| fs::read_dir(self.out.join(folder))).flatten()
        {
            let path = entry.unwrap().path();
            let (content, name) = (fs::read_to_string(&path).unwrap(), path.strip_prefix(&self.out).unwrap());
            let mut model = self.model();
            if !model.is_ledger_whole && model.is_unproved(name.to_str().unwrap()) {
                continue;
            }
            let is_erased = model.erased().any(|key| content.contains(&format!("\"{key}\"")));
            let is_excused = || !model.is_ledger_whole && !name.starts_with(".semel") && has_strangers();
            let is_left = is_erased && !is_excused();
            model.expect(!is_left, || format!("{content:?} was erased, and is still there"));
        }
    }

    pub(super) fn restore(&mut self) {
        let (runner, mishap) = (self.runner(true), self.accident());
        self.model().tell("all is restored".into());
        if let Some(done) = runner.use_archive(mishap, |archive| archive.restore(&[], &runner.printer)) {
            let mut model = self.model();
            done.restored.iter().for_each(|_| model.note("made again"));
            // An engine of another version gives other bytes, and so does the filter.
            let is_excused =
                |cause: &String| cause.contains("other bytes") || cause.contains("a filter") || !model.is_ledger_whole;
            let is_whole = done.failed.iter().all(is_excused);
            model.expect(is_whole, || format!("not restored: {:?}", done.failed));
        }
    }

    /// After an undisturbed run the proof is true, but for what was lost and numbers whose commit is still owed.
    pub(super) fn verify(&self) {
        let found = verify(&FolderCommitter::new(&self.out).unwrap()).unwrap();
        let mut model = self.model();
        let is_owed =
            |fault: &str| fault.contains("is reserved for") || (fault.contains("is issued") && !model.is_ledger_whole);
        let faults: Vec<_> = found.faults.iter().filter(|fault| !is_owed(fault)).collect();
        let is_true = faults.is_empty()
            && (found.altered.is_empty() && (found.missing.is_empty() || model.has_lost_files)
                || !model.is_ledger_whole);
        model.expect(is_true, || format!("verify found {found:?}"));
        if found.faults.is_empty() {
            model.check_gapless();
        }
    }
}
