//! Voiding and erasing: a mark in the ledger first, then its copy in the output, then what follows from it.

use jiff::Timestamp;
use semel_core::Digest;

use super::{Archive, ArchiveError, Status};
use crate::audit::{History, refresh_proof, write_marks};
use crate::key::fold;
use crate::ledger::marks::{Mark, MarksFile};
use crate::ledger::numbers::{Allotment, Fate, allotment_row, grant_row};
use crate::ledger::{Binding, Changes, Origin, Table};
use crate::record::{Amounts, Number};

/// Present from a mark's commit until all that follows from it is done. True if anything is to be erased.
const UNFINISHED_ROW: &str = "withdrawing";

impl Archive {
    /// Marks documents as void: they are kept, and are neither added up nor sent. Returns how many were not yet.
    ///
    /// For a key that has a reserved number and no document, it voids the number, and later runs pass over the key.
    pub fn void(&mut self, keys: &[String], note: Option<&str>) -> Result<u64, ArchiveError> {
        self.withdraw(keys, Status::Void, note)
    }

    /// Erases documents: their files, records, rejects and deliveries, also from the database's free pages and its log.
    /// A mark with digests stays, by which later runs pass over their records. Returns how many were not erased yet.
    pub fn erase(&mut self, keys: &[String], note: Option<&str>) -> Result<u64, ArchiveError> {
        self.withdraw(keys, Status::Erased, note)
    }

    /// Finishes a withdrawal that was cut short, and repeats those that the output shows and the ledger has missed.
    /// Call it before a run. It costs little where there is nothing to do.
    pub fn heed_withdrawals(&mut self) -> Result<(), ArchiveError> {
        let (ours, mut changes) = (self.ledger.marks()?, Changes::new());
        let mut unfinished = self.ledger.get_one::<bool>(Table::Output, UNFINISHED_ROW)?;
        for mark in MarksFile::read(&*self.committer)? {
            if ours.0.get(&mark.key_sha256).is_none_or(|ours| ours.status < mark.status) {
                unfinished = unfinished.max(Some(mark.status == Status::Erased));
                changes.put(Table::Mark, &mark.key_sha256.to_string(), &mark);
            }
        }
        let Some(erases) = unfinished else { return Ok(()) };
        self.ledger.commit(changes.put(Table::Output, UNFINISHED_ROW, &erases))?;
        if self.ledger.is_durable() { self.catch_up().and_then(|()| self.follow_marks(erases)) } else { Ok(()) }
    }

    fn withdraw(&mut self, keys: &[String], status: Status, note: Option<&str>) -> Result<u64, ArchiveError> {
        self.heed_withdrawals()?;
        self.catch_up()?;
        let (rejects, mut changes, mut count) = (self.ledger.dead_letters()?, Changes::new(), 0);
        for key in keys.iter().collect::<std::collections::BTreeSet<_>>() {
            let reserved = self.ledger.get_one::<Number>(Table::Number, &grant_row(key))?;
            let is_marked = match self.ledger.mark(key)? {
                Some(mark) if mark.status >= status => continue,
                mark => mark.is_some(),
            };
            count += 1;
            let row = reserved.as_ref().map(allotment_row);
            let allotment = row.map(|row| self.ledger.get_one::<Allotment>(Table::Number, &row)).transpose()?.flatten();
            let sha256 = match (self.entry(key), allotment) {
                (Ok(entry), _) => self.receipts(key, &entry)?.iter().map(|(_, receipt)| receipt.sha256).collect(),
                // It was issued under a ledger that is lost, and only the list of numbers ties its key to its file.
                (Err(ArchiveError::NoDocument(_)), Some(Allotment { file: Some(file), .. })) => {
                    let binding = self.ledger.get_one::<Binding>(Table::Name, &fold(file.as_str()))?;
                    let listed = binding.and_then(|binding| Some(binding.issued?.sha256));
                    vec![listed.ok_or_else(|| ArchiveError::Unmatched { key: key.clone(), file })?]
                }
                (Err(ArchiveError::NoDocument(_)), Some(_)) if status == Status::Void => {
                    self.require_no_file(key).map(|()| Vec::new())?
                }
                (Err(ArchiveError::NoDocument(_)), _)
                    if status == Status::Erased
                        && (is_marked
                            || reserved.is_some()
                            || rejects.iter().any(|letter| letter.key == *key)
                            || History::of(&mut self.ledger).has_rejected(key)?) =>
                {
                    self.require_no_stranger(key).map(|()| Vec::new())?
                }
                (Err(error), _) => return Err(error),
            };
            let (key_sha256, key) = (Digest::of(key), Some(key.clone()).filter(|_| status == Status::Void));
            let mark = Mark { key_sha256, status, key, sha256, at: Timestamp::now(), note: note.map(String::from) };
            changes.put(Table::Mark, &key_sha256.to_string(), &mark);
        }
        let erases = status == Status::Erased;
        self.ledger.commit(changes.put(Table::Output, UNFINISHED_ROW, &erases))?;
        self.follow_marks(erases).map(|()| count)
    }

    /// A key without a receipt may own any document that was issued under a ledger that is lost.
    fn require_no_stranger(&mut self, key: &str) -> Result<(), ArchiveError> {
        for row in self.ledger.scan::<Binding>(Table::Name, "") {
            if let Some(listing) = row?.1.issued.filter(|listing| listing.key.is_none()) {
                return Err(ArchiveError::Unmatched { key: key.into(), file: listing.name });
            }
        }
        Ok(())
    }

    /// A run may have died between a document's commit and its receipt.
    fn require_no_file(&mut self, key: &str) -> Result<(), ArchiveError> {
        let files: std::collections::HashSet<_> = self.committer.list()?.iter().map(|name| fold(name)).collect();
        for row in self.ledger.scan::<Binding>(Table::Name, "") {
            let (name, binding) = row?;
            let is_claimed = binding.claim.is_some_and(|claim| claim.key_sha256 == Digest::of(key));
            if is_claimed && binding.origin == Origin::Known && files.contains(&name) {
                return Err(ArchiveError::Unfinished(key.into()));
            }
        }
        Ok(())
    }

    /// Each step is safe to repeat.
    fn follow_marks(&mut self, erases: bool) -> Result<(), ArchiveError> {
        write_marks(&mut self.ledger, &*self.committer)?;
        let (marks, mut changes) = (self.ledger.marks()?, Changes::new());
        for key in marks.0.values().filter_map(|mark| mark.key.as_deref()) {
            changes.remove(Table::State, &Amounts::state_key(key));
            let entry = self.ledger.entries(&[key])?.pop().flatten();
            let granted = self.ledger.get_one::<Number>(Table::Number, &grant_row(key))?;
            let row = entry.and_then(|(_, entry)| entry.number).or(granted).map(|number| allotment_row(&number));
            if let Some(allotment) =
                row.map(|row| self.ledger.get_one::<Allotment>(Table::Number, &row)).transpose()?.flatten()
            {
                Allotment { fate: Fate::Void, ..allotment }.update(&mut changes);
            }
        }
        self.name_listings(&marks.0.values().collect::<Vec<_>>(), &mut changes)?;
        self.ledger.commit(&changes)?;
        if erases {
            self.purge(&marks)?;
        }
        refresh_proof(&mut self.ledger, &*self.committer)?;
        if erases {
            self.ledger.compact()?;
        }
        Ok(self.ledger.commit(Changes::new().remove(Table::Output, UNFINISHED_ROW))?)
    }

    /// A void document that is known only from the list of sums gets its key back, so that it is not taken to be owed.
    fn name_listings(&mut self, marks: &[&Mark], changes: &mut Changes) -> Result<(), ArchiveError> {
        let mut keys = std::collections::HashMap::new();
        for mark in marks {
            if let Some((key, sha256)) = mark.key.as_ref().zip(mark.sha256.last())
                && !self.ledger.is_committed(key)?
            {
                keys.insert(*sha256, key);
            }
        }
        for row in self.ledger.scan::<Binding>(Table::Name, "").take_while(|_| !keys.is_empty()) {
            let (_, mut binding) = row?;
            if let Some(listing) = binding.issued.as_mut().filter(|listing| listing.key.is_none())
                && let Some(&key) = keys.get(&listing.sha256)
            {
                listing.key = Some(key.clone());
                changes.put(Table::Name, &fold(listing.name.as_str()), &binding);
            }
        }
        Ok(())
    }
}
