//! What a carrier needs of the archive: documents with their records and earlier deliveries, and a list of the unsent.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use semel_core::Digest;
use semel_once::Record;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::look::borrowed;
use super::{Archive, ArchiveError, Channel, DeliveryState};
use crate::OutputKey;
use crate::audit::{UNSENT_STEM, as_text, publish, write_csv_row};
use crate::commit::{Receipt, read_all};
use crate::key::fold;
use crate::ledger::archive::Recipe;
use crate::ledger::{Binding, Changes, Entry, LedgerError, Origin, Table};
use crate::run::{Unrecorded, settle_unrecorded};

/// Every channel but the default one that has been used, so that all of a document's deliveries can be found.
const CHANNELS_ROW: &str = "channels";

/// The current revision of a document, on its way out by one channel.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Parcel {
    /// Its business key.
    pub key: String,
    /// Which revision.
    pub revision: u32,
    /// Its name and digest.
    pub receipt: Receipt,
    /// Its record with its exports, if that was archived.
    pub record: Option<Arc<RawValue>>,
    /// The operation of its first delivery, and then that of each further copy.
    pub operations: Vec<Record>,
    /// What holds without an operation: it is unsent, unrecorded, or sent on a person's word.
    pub presumed: DeliveryState,
}

impl Parcel {
    /// The text of a field of its record.
    pub fn field(&self, name: &str) -> Option<String> {
        crate::record::field(self.record.as_ref()?, name)
    }
}

impl Archive {
    /// Call it before anything goes out by `channel`. It fails for documents that may have done so without this
    /// ledger, unless `unrecorded` says whether they have.
    ///
    /// Returns the files that are owed and cannot go out, because only a lost ledger knew their keys.
    pub fn open_channel(&mut self, channel: &Channel, unrecorded: Unrecorded) -> Result<Vec<OutputKey>, ArchiveError> {
        let balance = self.ledger.take_balance(&*self.committer)?;
        let has_intents = self.ledger.scan::<IgnoredAny>(Table::Intent, "").next().is_some();
        self.catch_up()?;
        if let Some(balance) = balance.filter(|_| !has_intents && self.ledger.notices.is_empty()) {
            self.ledger.put_balance(&balance)?;
        }
        settle_unrecorded(&*self.committer, &mut self.ledger, unrecorded, channel)?;
        self.note_channel(channel)?;
        let mut keyless = Vec::new();
        for row in self.ledger.scan::<Binding>(Table::Name, "") {
            let (_, binding) = row?;
            if binding.key().is_none() && binding.origin_on(channel) != Origin::Delivered {
                keyless.extend(binding.issued.map(|listing| listing.name));
            }
        }
        Ok(keyless)
    }

    /// All that a single delivery needs of [`open_channel`](Self::open_channel). It must heed [`Parcel::presumed`].
    pub fn note_channel(&mut self, channel: &Channel) -> Result<(), ArchiveError> {
        let mut channels = self.channels()?;
        if channels.insert(channel.clone()) {
            self.ledger.commit(Changes::new().put(Table::Output, CHANNELS_ROW, &channels))?;
        }
        Ok(())
    }

    /// The documents with these keys, in the same order.
    pub fn parcels(&mut self, keys: &[String], channel: &Channel) -> Result<Vec<Parcel>, ArchiveError> {
        let mut found = Vec::new();
        for (key, entry) in keys.iter().zip(self.ledger.entries(&borrowed(keys))?) {
            found.push((key, entry.ok_or_else(|| ArchiveError::NoDocument(key.clone()))?.1));
        }
        let rows: Vec<_> = found.iter().map(|(key, entry)| Recipe::row(key, entry.revision)).collect();
        let recipes = self.ledger.get::<Recipe>(Table::Recipe, &borrowed(&rows))?;
        let deliveries = self.deliveries_of(found.iter().map(|(key, entry)| (key.as_str(), entry)), channel)?;
        let parcels = found.into_iter().zip(recipes).zip(deliveries);
        parcels
            .map(|(((key, Entry { revision, receipt, .. }), recipe), (operations, presumed))| {
                let record = recipe.map(|recipe| recipe.record(key)).transpose()?;
                Ok(Parcel { key: key.clone(), revision, receipt, record, operations, presumed })
            })
            .collect()
    }

    /// Writes a channel's list of what needs a person, and returns its name, or removes it if it would be empty.
    ///
    /// Each row is a key, a file, an outcome, addresses and a cause. With `only`, the earlier rows of other keys stay.
    pub fn list_unsent(
        &mut self,
        channel: &Channel,
        mut rows: Vec<[String; 5]>,
        only: Option<&[String]>,
    ) -> Result<Option<String>, ArchiveError> {
        let name = channel.name().map_or_else(|| format!("{UNSENT_STEM}.csv"), |it| format!("{UNSENT_STEM}-{it}.csv"));
        let old = read_all(&*self.committer, &name)?;
        if let (Some(old), Some(keys)) = (&old, only) {
            let replaced: HashSet<_> = keys.iter().map(|key| as_text(key)).collect();
            let old_rows = csv::Reader::from_reader(&old[..]).into_deserialize::<[String; 5]>().flatten();
            rows.extend(old_rows.filter(|row| !replaced.contains(row[0].as_str())));
        }
        self.ledger.check_hold()?;
        if rows.is_empty() {
            old.map_or(Ok(()), |old| self.committer.remove(&OutputKey::reserved(&name), Digest::of(old)))?;
            return Ok(None);
        }
        rows.sort_by(|one, other| one[1].cmp(&other[1]));
        publish(&*self.committer, &name, |mut out| {
            out.write_all("\u{feff}".as_bytes())?;
            write_csv_row(&mut out, ["key", "file", "outcome", "to", "cause"])?;
            Ok(rows.iter().try_for_each(|row| write_csv_row(&mut out, row))?)
        })?;
        Ok(Some(name))
    }

    pub(super) fn channels(&mut self) -> Result<BTreeSet<Channel>, LedgerError> {
        let stored = self.ledger.get_one(Table::Output, CHANNELS_ROW)?;
        Ok(stored.unwrap_or_else(|| [Channel::default()].into()))
    }

    /// For each entry, [`Parcel::operations`] and [`Parcel::presumed`].
    pub(super) fn deliveries_of<'a>(
        &mut self,
        entries: impl Iterator<Item = (&'a str, &'a Entry)> + Clone,
        channel: &Channel,
    ) -> Result<Vec<(Vec<Record>, DeliveryState)>, LedgerError> {
        let names: Vec<_> = entries.clone().map(|(_, entry)| fold(entry.receipt.target.key.as_str())).collect();
        let bindings = self.ledger.get::<Binding>(Table::Name, &borrowed(&names))?;
        let revisions: Vec<_> = entries.map(|(key, entry)| (key, entry.revision, entry.receipt.sha256)).collect();
        let presumed = bindings.into_iter().zip(&revisions).map(|(binding, &(_, revision, _))| {
            match binding.filter(|binding| revision <= binding.revision).map(|binding| binding.origin_on(channel)) {
                Some(Origin::Found) => DeliveryState::Unrecorded,
                Some(Origin::Delivered) => DeliveryState::Sent,
                _ => DeliveryState::Unsent,
            }
        });
        Ok(self.operations(&revisions, channel)?.into_iter().zip(presumed).collect())
    }

    /// For each key, revision and digest, the operation of every copy that was tried by `channel`.
    pub(super) fn operations(
        &mut self,
        revisions: &[(&str, u32, Digest)],
        channel: &Channel,
    ) -> Result<Vec<Vec<Record>>, LedgerError> {
        let mut all = vec![Vec::new(); revisions.len()];
        let mut open: Vec<_> = revisions.iter().zip(&mut all).collect();
        while !open.is_empty() {
            let next = open
                .iter()
                .map(|((key, revision, sha256), found)| channel.operation(key, *revision, *sha256, found.len()));
            let mut records = self.ledger.deliveries(&next.collect::<Vec<_>>())?.into_iter();
            open.retain_mut(|(_, found)| records.next().flatten().map(|record| found.push(record)).is_some());
        }
        Ok(all)
    }
}
