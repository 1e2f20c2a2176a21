//! Bringing a ledger that is new, or an older copy, up to what its output shows.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use jiff::Timestamp;
use semel_core::Digest;

use super::owner::BEHIND_ROW;
use super::{Binding, Changes, Entry, Ledger, LedgerError, Listing, Origin, Table};
use crate::OutputKey;
use crate::commit::{Committer, Receipt, digests};
use crate::finish::{Companion, FinishedLine};
use crate::key::{fold, is_reserved};
use crate::record::Amounts;
use crate::sums::{SUMS_FILE, SumsFile};

/// The digests of the lists of sums that the ledger wrote or took over last. Such a list has nothing to teach it.
const SUMS_ROW: &str = "sums";
const LOOKUP_BATCH: usize = 2000;

/// What a receipt has in its place when it must not be reused unseen. No record has it.
pub(crate) fn no_fingerprint() -> Digest {
    Digest::of([])
}

impl Changes {
    /// For a list of sums that is in place, and holds nothing but what these changes or earlier ones book.
    pub(crate) fn know_sums(&mut self, digest: Digest) -> &mut Self {
        self.put(Table::Output, SUMS_ROW, &[digest])
    }
}

impl Ledger {
    /// Takes over every entry of `SHA256SUMS` that the ledger lacks, so that the next proof drops none. If deliveries
    /// may have happened without the ledger, every document becomes [`Origin::Found`].
    pub(crate) fn catch_up(&mut self, committer: &dyn Committer) -> Result<(), LedgerError> {
        let had_names = self.has_names()?;
        let mut behind = self.get_one::<bool>(Table::Output, BEHIND_ROW)?;
        let mut changes = Changes::new();
        if !had_names
            && committer.list()?.iter().any(|name| is_reserved(name) || fold(name).ends_with(".pdf"))
            && self.known_sums()?.is_empty()
        {
            self.doubt_numbers(committer, &mut changes)?;
        }
        if let Some(sums) = SumsFile::read(committer)?
            && !self.known_sums()?.contains(&sums.digest())
        {
            let listed = self.listed(committer, &sums, had_names && behind.is_none())?;
            let adopted = self.adopt(committer, listings(committer, listed)?, &mut changes)?;
            if adopted > 0 && had_names {
                self.notices.push(format!(
                    "the ledger is an older copy: {SUMS_FILE} lists {adopted} document(s) or reissue(s) that it did \
                     not know, and it has taken them over"
                ));
                behind = Some(true);
                changes.put(Table::Output, BEHIND_ROW, &true);
            }
            changes.know_sums(sums.digest());
        }
        self.commit(&changes)?;
        let Some(has_missed_deliveries) = behind else { return Ok(()) };
        let mut changes = if has_missed_deliveries { self.doubt_deliveries(committer)? } else { Changes::new() };
        self.distrust_changed_files(committer, &mut changes)?;
        self.doubt_numbers(committer, &mut changes)?;
        self.commit(changes.remove(Table::Output, BEHIND_ROW))
    }

    /// Replaces the list of sums, unless another run has taken over and may have written a longer one.
    pub(crate) fn publish_sums(
        &mut self,
        committer: &dyn Committer,
        list: &Path,
        new: Digest,
    ) -> Result<(), LedgerError> {
        let old = committer.digest(SUMS_FILE)?;
        self.announce_sums(old, new)?;
        if committer.publish_over(SUMS_FILE, list, old)? { Ok(()) } else { Err(LedgerError::Fenced) }
    }

    /// The same for another list that only grows.
    pub(crate) fn publish_held(
        &mut self,
        committer: &dyn Committer,
        name: &str,
        list: &Path,
    ) -> Result<(), LedgerError> {
        let old = committer.digest(name)?;
        self.check_hold()?;
        if committer.publish_over(name, list, old)? { Ok(()) } else { Err(LedgerError::Fenced) }
    }

    pub(crate) fn announce_sums(&mut self, old: Option<Digest>, new: Digest) -> Result<(), LedgerError> {
        let mut known = self.known_sums()?;
        if !known.contains(&new) {
            // A crash leaves either list.
            known.retain(|&digest| Some(digest) == old);
            known.push(new);
            self.commit(Changes::new().put(Table::Output, SUMS_ROW, &known))?;
        }
        self.check_hold()
    }

    pub(crate) fn has_names(&mut self) -> Result<bool, LedgerError> {
        Ok(!self.store.scan(Table::Name, "", 1)?.is_empty())
    }

    fn known_sums(&mut self) -> Result<Vec<Digest>, LedgerError> {
        Ok(self.get_one(Table::Output, SUMS_ROW)?.unwrap_or_default())
    }

    /// A damaged list stops the run unless the ledger can write it again, which one that is new or behind cannot.
    fn listed(
        &mut self,
        committer: &dyn Committer,
        sums: &SumsFile,
        can_rebuild: bool,
    ) -> Result<Vec<(OutputKey, Digest)>, LedgerError> {
        let (mut listed, mut damage) = (Vec::new(), None);
        for entry in sums.entries().filter(|entry| !entry.is_ok_and(|(name, _)| is_reserved(name))) {
            match entry.map(|(name, sha256)| (OutputKey::new(name), sha256)) {
                Ok((Ok(name), sha256)) => listed.push((name, sha256)),
                Ok((Err(error), _)) => _ = damage.get_or_insert(error.to_string()),
                Err(line) => _ = damage.get_or_insert(format!("line {line} is not a SHA-256 and a file name")),
            }
        }
        match damage {
            Some(reason) if !can_rebuild => {
                return Err(LedgerError::DamagedSums { location: committer.location(), reason });
            }
            Some(reason) => self.notices.push(format!("{SUMS_FILE} is damaged ({reason}), and is written again")),
            None => {}
        }
        Ok(listed)
    }

    fn adopt(
        &mut self,
        committer: &dyn Committer,
        listed: Vec<Listing>,
        changes: &mut Changes,
    ) -> Result<usize, LedgerError> {
        let mut superseded = HashSet::new();
        for row in self.scan::<Vec<Receipt>>(Table::History, "") {
            superseded.extend(row?.1.into_iter().map(|old| (old.target.key, old.sha256)));
        }
        let mut adopted = 0;
        for batch in listed.chunks(LOOKUP_BATCH) {
            let names: Vec<_> = batch.iter().map(|listing| fold(listing.name.as_str())).collect();
            let bindings = self.get::<Binding>(Table::Name, &names.iter().map(String::as_str).collect::<Vec<_>>())?;
            for ((theirs @ Listing { name, sha256, .. }, folded), binding) in batch.iter().zip(&names).zip(bindings) {
                let entry = &(name.clone(), *sha256);
                let ours = binding.and_then(|binding| binding.issued);
                if ours.as_ref().is_some_and(|ours| ours.sha256 == *sha256) {
                    continue;
                }
                // The list may be the older of the two. The file settles that or, failing it, the ledger's history.
                if ours.is_some() || superseded.contains(entry) {
                    let file = committer.digest(name.as_str())?;
                    let is_ours = file.is_some() && file == ours.as_ref().map(|ours| ours.sha256);
                    if is_ours || (file != Some(*sha256) && superseded.contains(entry)) {
                        continue;
                    }
                }
                let listing = Listing { key: ours.and_then(|ours| ours.key), ..theirs.clone() };
                let revision = self.adopt_reissue(committer, &listing, changes)?;
                changes.put(
                    Table::Name,
                    folded,
                    &Binding { revision, issued: Some(listing), ..Binding::announced(Origin::Found) },
                );
                adopted += 1;
            }
        }
        Ok(adopted)
    }

    /// Books a reissue of which only the digest is known, and returns its revision. With no fingerprint to match, its
    /// record is rendered and compared when it next comes.
    fn adopt_reissue(
        &mut self,
        committer: &dyn Committer,
        listing: &Listing,
        changes: &mut Changes,
    ) -> Result<u32, LedgerError> {
        let Some(key) = &listing.key else { return Ok(1) };
        let Some((_, old)) = self.entries(&[key])?.pop().flatten() else { return Ok(1) };
        let size_of = |name| Ok::<_, LedgerError>(committer.sizes(&[name])?.pop().flatten().unwrap_or_default());
        let xml_name = listing.name.xml();
        let xml = match xml_name.as_ref().zip(listing.xml) {
            Some((name, sha256)) => Some(Companion { key: name.clone(), sha256, size_bytes: size_of(name)? }),
            None => None,
        };
        let receipt = Receipt {
            sha256: listing.sha256,
            size_bytes: size_of(&listing.name)?,
            committed_at: Timestamp::now(),
            xml,
            finish: listing.finish,
            edition: None,
            ..old.receipt.clone()
        };
        let entry = Entry { date: old.date, number: old.number, ..Entry::bare(receipt, old.revision + 1) };
        let history = [self.history(key)?, vec![old.receipt]].concat();
        changes.put_entry(key, no_fingerprint(), &entry).put(Table::History, key, &history);
        changes.remove(Table::Outline, key).remove(Table::State, &Amounts::state_key(key));
        Ok(entry.revision)
    }

    /// A missed run may have reissued a document and died before its proof. The new file must not pass for the old one
    /// by its size, so its receipt loses the fingerprint that lets it be reused unseen.
    fn distrust_changed_files(&mut self, committer: &dyn Committer, changes: &mut Changes) -> Result<(), LedgerError> {
        let mut keys = Vec::new();
        for row in self.scan::<Binding>(Table::Name, "") {
            keys.extend(row?.1.issued.and_then(|listing| listing.key));
        }
        for batch in keys.chunks(LOOKUP_BATCH) {
            let entries = self.entries(&batch.iter().map(String::as_str).collect::<Vec<_>>())?;
            let issued: Vec<_> = batch.iter().zip(entries).filter_map(|(key, it)| Some((key, it?.1))).collect();
            let names: Vec<_> = issued.iter().map(|(_, entry)| entry.receipt.target.key.as_str()).collect();
            for ((key, entry), found) in issued.iter().zip(digests(committer, &names)?) {
                if found.is_some_and(|found| found != entry.receipt.sha256) {
                    changes.put_entry(key, no_fingerprint(), entry);
                }
            }
        }
        Ok(())
    }

    /// A name that was announced and has no file yet cannot have been delivered.
    fn doubt_deliveries(&mut self, committer: &dyn Committer) -> Result<Changes, LedgerError> {
        let files: HashSet<_> = committer.list()?.iter().map(|name| fold(name)).collect();
        let mut bindings: Vec<(String, Binding)> = self.scan(Table::Name, "").collect::<Result<_, _>>()?;
        bindings.retain(|(folded, binding)| binding.issued.is_some() || files.contains(folded));
        let mut changes = Changes::new();
        for batch in bindings.chunks(LOOKUP_BATCH) {
            let keys: Vec<_> = batch.iter().filter_map(|(_, binding)| binding.key()).collect();
            let entries: HashMap<_, _> = keys.iter().zip(self.entries(&keys)?).collect();
            for (folded, binding) in batch {
                let entry = binding.key().and_then(|key| entries[&key].as_ref());
                let revision = entry.map_or(1, |(_, entry)| entry.revision);
                let mut binding = binding.clone();
                binding.doubt(revision);
                changes.put(Table::Name, folded, &binding);
            }
        }
        Ok(changes)
    }
}

/// Joins to each PDF in the list of sums its XML, and what the output says of its finishing.
fn listings(committer: &dyn Committer, listed: Vec<(OutputKey, Digest)>) -> Result<Vec<Listing>, LedgerError> {
    let finishes: HashMap<_, _> =
        FinishedLine::listed(committer)?.into_iter().map(|it| ((it.file, it.sha256), it.finish)).collect();
    let companions: HashSet<_> = listed.iter().filter_map(|(name, _)| name.xml()).collect();
    let (xmls, documents): (Vec<_>, Vec<_>) = listed.into_iter().partition(|(name, _)| companions.contains(name));
    let xmls: HashMap<_, _> = xmls.into_iter().collect();
    let listing = |(name, sha256): (OutputKey, Digest)| {
        let xml = name.xml().and_then(|name| xmls.get(&name).copied());
        Listing { key: None, finish: finishes.get(&(name.clone(), sha256)).copied(), name, sha256, xml }
    };
    Ok(documents.into_iter().map(listing).collect())
}
