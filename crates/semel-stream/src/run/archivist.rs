//! Storing the files and fonts behind documents, once each.

use std::collections::HashSet;

use semel_core::Digest;
use serde::de::IgnoredAny;

use crate::ledger::{Changes, Ledger, LedgerError, Table};
use crate::{Renderer, Sources};

/// How much may wait for one commit.
const MAX_PENDING_BYTES: usize = 8 << 20;

pub(super) struct Archivist {
    is_on: bool,
    /// The sources, and the sets of them, that this run has dealt with.
    seen: HashSet<Digest>,
}

impl Archivist {
    pub(super) fn new(is_on: bool) -> Self {
        Self { is_on, seen: HashSet::new() }
    }

    /// For a document that has its receipt already.
    pub(super) fn unseen(&mut self, ledger: &mut Ledger, set: Digest) -> Result<Option<Sources>, LedgerError> {
        if self.is_on && self.seen.insert(set) { ledger.get_one(Table::Sources, &set.to_string()) } else { Ok(None) }
    }

    /// Takes each template with what it read. Of a file that only a fleet's worker has, nothing can be stored.
    pub(super) fn keep<'a>(
        &mut self,
        renderer: &mut dyn Renderer,
        ledger: &mut Ledger,
        sets: impl IntoIterator<Item = (&'a str, &'a Sources)>,
    ) -> Result<(), LedgerError> {
        let (mut changes, mut pending_bytes) = (Changes::new(), 0);
        for (template, sources) in sets.into_iter().filter(|_| self.is_on) {
            for (name, digest) in sources.iter().filter(|(_, digest)| self.seen.insert(*digest)) {
                if ledger.get_one::<IgnoredAny>(Table::Kit, &digest.to_string())?.is_none()
                    && renderer.source_digest(template, name) == Some(digest)
                    && let Some(files) = renderer.source_files(template, name)
                {
                    ledger.put_kit(digest, &files, &mut changes)?;
                    pending_bytes += files.iter().map(Vec::len).sum::<usize>();
                }
                if pending_bytes > MAX_PENDING_BYTES {
                    ledger.commit(&std::mem::take(&mut changes))?;
                    pending_bytes = 0;
                }
            }
        }
        ledger.commit(&changes)
    }
}
