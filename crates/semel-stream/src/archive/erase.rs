//! Removing all that belongs to erased documents. It goes by the digests of their keys, and may be cut short anywhere:
//! whatever leads to a thing is deleted only after that thing.

use std::collections::{BTreeSet, HashSet};

use semel_core::Digest;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::look::borrowed;
use super::{Archive, ArchiveError, Intake, Status};
use crate::audit::{History, is_unsent_list, scrub_reports};
use crate::key::fold;
use crate::ledger::archive::{Kept, Kit, Recipe, chunk_rows};
use crate::ledger::marks::Marks;
use crate::ledger::numbers::{ALLOTMENTS, Allotment, Fate, grant_row};
use crate::ledger::{Binding, Changes, Entry, LedgerError, Table};
use crate::record::{Amounts, Totals};
use crate::{OutputKey, Sources};

const BATCH: usize = 2000;

/// What matters here of a reissue that is under way.
#[derive(Deserialize)]
struct Intent {
    entry: Entry,
    sources: Sources,
}

impl Archive {
    pub(super) fn purge(&mut self, marks: &Marks) -> Result<(), ArchiveError> {
        let erased: Vec<_> = marks.0.values().filter(|mark| mark.status == Status::Erased).collect();
        let owners: HashSet<_> = erased.iter().map(|mark| mark.key_sha256).collect();
        let contents: HashSet<_> = erased.iter().flat_map(|mark| &mark.sha256).collect();
        let is_erased = |key: &str| owners.contains(&Digest::of(key));
        let (mut changes, mut keys, mut others, mut names) =
            (Changes::new(), BTreeSet::new(), Vec::new(), HashSet::new());

        let mut listed = Vec::new();
        for row in self.ledger.scan::<Binding>(Table::Name, "") {
            let (folded, binding) = row?;
            let is_theirs = match (&binding.issued, binding.key()) {
                (_, Some(key)) => is_erased(key),
                (Some(listing), None) => contents.contains(&listing.sha256),
                (None, None) => binding.claim.as_ref().is_some_and(|claim| owners.contains(&claim.key_sha256)),
            };
            if is_theirs {
                keys.extend(binding.key().map(String::from));
                listed.extend(binding.issued.clone());
                changes.remove(Table::Name, &folded);
                if binding.has_xml() {
                    names.extend(OutputKey::reserved(&folded).xml().map(String::from));
                }
                names.insert(folded);
            } else {
                others.extend(binding.key().map(String::from));
            }
        }
        for letter in self.ledger.dead_letters()?.iter().filter(|letter| is_erased(&letter.key)) {
            changes.close_dead_letter(letter);
        }
        for row in self.ledger.scan::<Allotment>(Table::Number, ALLOTMENTS) {
            let (_, allotment) = row?;
            if let Some(key) = allotment.key.as_deref().filter(|key| is_erased(key)) {
                changes.remove(Table::Number, &grant_row(key));
                Allotment { fate: Fate::Erased, key: None, file: None, ..allotment }.update(&mut changes);
            }
        }
        let mut copies = BTreeSet::new();
        for row in self.ledger.scan::<Kept>(Table::Kept, "") {
            let (name, kept) = row?;
            if owners.contains(&kept.owner) {
                changes.remove(Table::Kept, &name);
                copies.insert(kept.name());
            }
        }
        // A ledger that is new, or an older copy, has no rows for some.
        let stems: HashSet<_> = owners.iter().copied().map(Kept::stem).collect();
        let is_theirs = |name: &&String| name.split_once('-').is_some_and(|(stem, _)| stems.contains(stem));
        copies.extend(self.committer.list_superseded()?.iter().filter(is_theirs).map(|name| OutputKey::reserved(name)));
        for key in &keys {
            self.forget(key, &mut changes)?;
        }
        let mut own = self.drop_unused_sources(&is_erased, &others, &mut changes)?;
        own.extend(self.own_headings(&is_erased)?);

        self.ledger.check_hold()?;
        let files: HashSet<_> = self.committer.list()?.into_iter().collect();
        // A file that was gone already may have left its folder.
        for listing in listed.iter().filter(|listing| !files.contains(listing.name.as_str())) {
            self.committer.remove(&listing.name, listing.sha256)?;
        }
        // They hold addresses, and the next send writes them again.
        copies.extend(files.iter().filter(|name| is_unsent_list(name)).map(|name| OutputKey::reserved(name)));
        for name in files.into_iter().filter(|name| names.contains(&fold(name))) {
            if let (Some(found), Ok(name)) = (self.committer.digest(&name)?, OutputKey::new(name)) {
                self.committer.remove(&name, found)?;
            }
        }
        for name in copies {
            self.committer.digest(name.as_str())?.map_or(Ok(()), |found| self.committer.remove(&name, found))?;
        }
        // An input cannot be edited, and may have the erased rows under any key.
        Intake::new(self.committer.clone()).clear()?;
        let is_gone = |digest| owners.contains(&digest) || own.contains(&digest);
        scrub_reports(&*self.committer, &is_gone)?;
        History::of(&mut self.ledger).scrub(&is_gone, &mut changes)?;
        Ok(self.ledger.commit(&changes)?)
    }

    /// The digests of the headings in the totals, such as a customer's name, that only erased documents come under.
    fn own_headings(&mut self, is_erased: &dyn Fn(&str) -> bool) -> Result<HashSet<Digest>, LedgerError> {
        let (mut theirs, mut others) = (HashSet::new(), HashSet::new());
        for row in self.ledger.scan::<Totals>(Table::State, Amounts::STATE_PREFIX) {
            let (row, amounts) = row?;
            let headings = amounts.sums.keys().filter(|heading| !heading.is_empty()).map(Digest::of);
            if is_erased(&row[Amounts::STATE_PREFIX.len()..]) { &mut theirs } else { &mut others }.extend(headings);
        }
        Ok(&theirs - &others)
    }

    fn forget(&mut self, key: &str, changes: &mut Changes) -> Result<(), LedgerError> {
        let entry = self.ledger.entries(&[key])?.pop().flatten();
        let receipts = entry.map(|(_, entry)| self.receipts(key, &entry)).transpose()?.unwrap_or_default();
        let revisions: Vec<_> = receipts.iter().map(|(revision, receipt)| (key, *revision, receipt.sha256)).collect();
        let mut deliveries = Vec::new();
        for channel in self.channels()? {
            deliveries.extend(self.operations(&revisions, &channel)?.concat().into_iter().map(|record| record.id.key));
        }
        self.ledger.forget(key, deliveries, changes);
        changes.remove(Table::Outline, key).remove(Table::History, key).remove(Table::State, &Amounts::state_key(key));
        Ok(())
    }

    /// Drops the records of erased keys, and every file that no other document was made from, such as a portrait.
    /// Returns the digests of those sources.
    fn drop_unused_sources(
        &mut self,
        is_erased: &dyn Fn(&str) -> bool,
        other_keys: &[String],
        changes: &mut Changes,
    ) -> Result<HashSet<Digest>, LedgerError> {
        let (mut sets, mut used, mut unused) = (HashSet::new(), HashSet::new(), HashSet::new());
        for row in self.ledger.scan::<Recipe>(Table::Recipe, "") {
            let (row, recipe) = row?;
            if row.split_once(':').is_some_and(|(_, key)| is_erased(key)) {
                changes.remove(Table::Recipe, &row);
            } else {
                sets.insert(recipe.sources.to_string());
            }
        }
        for keys in other_keys.chunks(BATCH) {
            let entries = self.ledger.entries(&borrowed(keys))?.into_iter().flatten();
            sets.extend(entries.filter_map(|(_, entry)| Some(entry.sources?.to_string())));
        }
        for row in self.ledger.scan::<Intent>(Table::Intent, "") {
            let (key, Intent { entry, sources }) = row?;
            if is_erased(&key) {
                changes.remove(Table::Intent, &key);
            } else {
                sets.extend(entry.sources.map(|set| set.to_string()));
                used.extend(sources.iter().map(|(_, digest)| digest));
            }
        }
        for row in self.ledger.scan::<Sources>(Table::Sources, "") {
            let (set, sources) = row?;
            if !sets.contains(&set) {
                changes.remove(Table::Sources, &set);
            }
            if sets.contains(&set) { &mut used } else { &mut unused }.extend(sources.iter().map(|(_, digest)| digest));
        }
        let mut chunks = HashSet::new();
        for row in self.ledger.scan::<Kit>(Table::Kit, "") {
            match row? {
                (source, kit) if source.parse().is_ok_and(|source| used.contains(&source)) => {
                    chunks.extend(chunk_rows(&kit))
                }
                (source, _) => _ = changes.remove(Table::Kit, &source),
            }
        }
        for row in self.ledger.scan::<IgnoredAny>(Table::Chunk, "") {
            let (row, _) = row?;
            if !chunks.contains(&row) {
                changes.remove(Table::Chunk, &row);
            }
        }
        Ok(&unused - &used)
    }
}
