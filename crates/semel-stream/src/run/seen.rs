//! The keys and file names that this input has used so far, in about 100 bytes each.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use semel_core::Digest;

/// Half a SHA-256.
type Short = [u8; 16];

fn short(digest: Digest) -> Short {
    std::array::from_fn(|index| digest.as_bytes()[index])
}

#[derive(Default)]
pub(super) struct Seen {
    keys: HashMap<Short, FirstRow>,
    /// Only names that this run means to write; the ledger guards the others.
    names: HashMap<Short, u64>,
}

#[derive(Clone, Copy)]
pub(super) struct FirstRow {
    record: Short,
    pub line: u64,
    pub fate: Fate,
    /// Another record in this input has the same key.
    pub is_contested: bool,
    /// Its document was offered for delivery, or is taken to have been delivered.
    pub is_offered: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Open,
    /// Put aside until the whole input has been read, to be reissued.
    Waiting,
    Accepted,
    Rejected,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(super) enum Sighting {
    First,
    /// The same record as the first with its key.
    Repeat,
    /// Another record than the first with its key, which is on this line.
    Rival(u64),
}

impl Seen {
    pub(super) fn sight(&mut self, key: &str, record: Digest, line: u64) -> Sighting {
        match self.keys.entry(short(Digest::of(key))) {
            Entry::Vacant(slot) => {
                slot.insert(FirstRow {
                    record: short(record),
                    line,
                    fate: Fate::Open,
                    is_contested: false,
                    is_offered: false,
                });
                Sighting::First
            }
            Entry::Occupied(first) if first.get().record == short(record) => Sighting::Repeat,
            Entry::Occupied(mut first) => {
                first.get_mut().is_contested = true;
                Sighting::Rival(first.get().line)
            }
        }
    }

    pub(super) fn first(&self, key: &str) -> Option<FirstRow> {
        self.keys.get(&short(Digest::of(key))).copied()
    }

    pub(super) fn fate(&self, key: &str) -> Option<Fate> {
        self.first(key).map(|first| first.fate)
    }

    pub(super) fn settle(&mut self, key: &str, fate: Fate) {
        self.keys.entry(short(Digest::of(key))).and_modify(|first| first.fate = fate);
    }

    pub(super) fn mark_offered(&mut self, key: &str) {
        self.keys.entry(short(Digest::of(key))).and_modify(|first| first.is_offered = true);
    }

    /// The line that has claimed a folded name.
    pub(super) fn name_claim(&self, folded: &str) -> Option<u64> {
        self.names.get(&short(Digest::of(folded))).copied()
    }

    pub(super) fn claim_name(&mut self, folded: &str, line: u64) {
        self.names.insert(short(Digest::of(folded)), line);
    }
}
