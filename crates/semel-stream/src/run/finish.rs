//! The two ends of a run: taking over from earlier ones, and closing the books.

use std::collections::HashMap;

use serde::de::IgnoredAny;

use super::seen::Fate;
use super::{Ending, Run, RunError, Summary, Unrecorded};
use crate::OutputKey;
use crate::audit::{VerifyError, read_sums};
use crate::key::{fold, is_reserved};
use crate::ledger::{Binding, Changes, DeadLetter, Listing, Origin, Table};
use crate::record::Amounts;

impl Run<'_> {
    pub(super) fn prepare(&mut self) -> Result<(), RunError> {
        self.inherit_sums()?;
        self.recover_intents()?;
        if let Some(unrecorded) = self.options.delivery {
            self.account_for_unrecorded(unrecorded)?;
        }

        let run_id = &self.checkpoint.run_id;
        self.resumed_from = self.ledger.checkpoint(run_id)?.map_or(0, |checkpoint| checkpoint.committed_offset);
        for row in self.ledger.scan::<DeadLetter>(Table::DeadLetter, &format!("{}:", run_id.as_str())) {
            let (_, letter) = row?;
            self.earlier_letters.extend(letter.source_offset.map(|offset| (offset.get(), letter)));
        }
        // This run may change what another's checkpoint speaks for.
        let mut changes = Changes::new();
        for row in self.ledger.scan::<IgnoredAny>(Table::Checkpoint, "") {
            let (other, _) = row?;
            if other != run_id.as_str() {
                changes.remove(Table::Checkpoint, &other);
            }
        }
        Ok(self.ledger.commit(&changes)?)
    }

    /// A new ledger takes over the list that an earlier one left, so that the next proof drops no document.
    fn inherit_sums(&mut self) -> Result<(), RunError> {
        if self.ledger.scan::<IgnoredAny>(Table::Name, "").next().transpose()?.is_some() {
            return Ok(());
        }
        let listed = match read_sums(self.press.committer) {
            Err(VerifyError::Commit(error)) => return Err(error.into()),
            listed => listed.unwrap_or_default(),
        };
        let mut changes = Changes::new();
        for (name, sha256) in listed.into_iter().filter_map(|(name, sum)| Some((OutputKey::new(name).ok()?, sum))) {
            let folded = fold(name.as_str());
            let issued = Some(Listing { key: None, name, sha256 });
            changes.put(Table::Name, &folded, &Binding { origin: Origin::Found, issued });
        }
        Ok(self.ledger.commit(&changes)?)
    }

    fn account_for_unrecorded(&mut self, unrecorded: Unrecorded) -> Result<(), RunError> {
        let mut unbound: HashMap<_, _> =
            self.press.committer.list()?.into_iter().map(|name| (fold(&name), name)).collect();
        // A note or a `.DS_Store` beside the documents was never delivered by anyone.
        unbound.retain(|folded, _| !is_reserved(folded) && folded.ends_with(".pdf"));
        let mut found = Vec::new();
        for row in self.ledger.scan::<Binding>(Table::Name, "") {
            let (folded, binding) = row?;
            let name = unbound.remove(&folded).unwrap_or(folded);
            if binding.origin == Origin::Found {
                found.push((name, binding.issued));
            }
        }
        found.extend(unbound.into_values().map(|name| (name, None)));

        let origin = match (unrecorded, found.iter().map(|(name, _)| name).min()) {
            (_, None) => return Ok(()),
            (Unrecorded::Refuse, Some(name)) => {
                return Err(RunError::Unrecorded { count: found.len(), example: name.clone() });
            }
            (Unrecorded::Sent, _) => Origin::Delivered,
            (Unrecorded::Unsent, _) => Origin::Known,
        };
        let mut changes = Changes::new();
        for (name, issued) in found {
            changes.put(Table::Name, &fold(&name), &Binding { origin, issued });
        }
        Ok(self.ledger.commit(&changes)?)
    }

    pub(super) fn finish(mut self) -> Result<Summary, RunError> {
        let is_complete = self.summary.ending == Ending::Complete;
        let mut changes = Changes::new();
        for row in self.ledger.scan::<DeadLetter>(Table::DeadLetter, "") {
            let (_, letter) = row?;
            let is_superseded = match self.seen.fate(&letter.key) {
                _ if letter.run_id.as_ref() == Some(&self.checkpoint.run_id) => continue,
                Some(Fate::Accepted | Fate::Rejected) => true,
                // A row without a key cannot be followed into another file.
                _ => is_complete && (letter.key.is_empty() || self.options.dismiss_old_rejects),
            };
            if is_superseded {
                changes.close_dead_letter(&letter);
            } else {
                self.summary.open_rejects += 1;
            }
        }
        self.summary.open_rejects += self.summary.counts.rejected + self.earlier_letters.len() as u64;
        if self.summary.ending != Ending::Interrupted {
            changes.remove(Table::Checkpoint, self.checkpoint.run_id.as_str());
        }
        self.ledger.commit(&changes)?;

        for row in self.ledger.scan::<Binding>(Table::Name, "") {
            let Some(listing) = row?.1.issued else { continue };
            self.summary.issued += 1;
            self.summary.vanished.extend(listing.key.filter(|key| is_complete && self.seen.fate(key).is_none()));
        }
        self.summary.vanished.sort();

        if let Some(mut totals) = self.summary.input_totals.clone() {
            for row in self.ledger.scan::<Amounts>(Table::State, Amounts::STATE_PREFIX) {
                let (key, amounts) = row?;
                if self.seen.fate(&key[Amounts::STATE_PREFIX.len()..]) != Some(Fate::Accepted) {
                    totals.add(&amounts).ok_or(RunError::TotalTooLarge)?;
                }
            }
            self.summary.totals = Some(totals);
        }
        self.summary.sources = self.sources.used();
        Ok(self.summary)
    }
}
