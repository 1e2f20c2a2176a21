//! Finding documents, and reading what is known of one.

use std::collections::{BTreeMap, BTreeSet};

use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde_json::value::RawValue;

use super::{Archive, ArchiveError, Delivery, DeliveryState, Dossier, Overview, Revision, Status};
use crate::commit::Receipt;
use crate::key::fold;
use crate::ledger::archive::Recipe;
use crate::ledger::marks::Marks;
use crate::ledger::numbers::{Allotment, grant_row, spelling_row};
use crate::ledger::{Binding, Entry, Ledger, LedgerError, Origin, Table};
use crate::record::{Number, Outline, field, with_exports};

const PAGE: usize = 200;

/// Which documents to find. Every condition that is set must hold.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Query {
    /// Only these, if there are any.
    pub keys: Vec<String>,
    /// Fields and the text that each must have. A document whose record was not archived has none.
    pub conditions: Vec<(String, String)>,
    /// The number that the ledger gave it.
    pub number: Option<String>,
    /// The first day.
    pub since: Option<Date>,
    /// The last day.
    pub until: Option<Date>,
    /// Issued or void.
    pub status: Option<Status>,
    /// The state of its current revision's delivery.
    pub delivery: Option<DeliveryState>,
    /// Only those whose file names come after this one.
    pub after: Option<String>,
    /// Fields to give with each.
    pub fields: Vec<String>,
}

impl Archive {
    /// Shows `visit` each document that matches, by file name, until it answers false. Returns how many could not be
    /// held to the conditions on fields, because their records were not archived.
    pub fn find(&mut self, query: &Query, mut visit: impl FnMut(Overview) -> bool) -> Result<u64, ArchiveError> {
        let (marks, mut unknown) = (self.ledger.marks()?, 0);
        let mut chosen = Some(query.keys.clone()).filter(|keys| !keys.is_empty());
        if let Some(number) = &query.number {
            let row = self.ledger.get_one::<String>(Table::Number, &spelling_row(number))?.unwrap_or_default();
            let key = self.ledger.get_one::<Allotment>(Table::Number, &row)?.and_then(|allotment| allotment.key);
            chosen = Some(Vec::from_iter(key.filter(|key| chosen.as_ref().is_none_or(|keys| keys.contains(key)))));
        }
        let mut from = Some(query.after.as_deref().map(fold).unwrap_or_default());
        while let Some(after) = from.take() {
            let mut keys = chosen.clone().unwrap_or_default();
            if chosen.is_none() {
                let page = self.ledger.scan_from::<Binding>(Table::Name, "", &after).take(PAGE + 1);
                for row in page.collect::<Vec<_>>() {
                    let (name, binding) = row?;
                    if name != after {
                        keys.extend(binding.key().map(String::from));
                        from = Some(name);
                    }
                }
            }
            for overview in self.overviews(&keys, query, &marks, &mut unknown)? {
                if !visit(overview) {
                    return Ok(unknown);
                }
            }
        }
        Ok(unknown)
    }

    fn overviews(
        &mut self,
        keys: &[String],
        query: &Query,
        marks: &Marks,
        unknown: &mut u64,
    ) -> Result<Vec<Overview>, LedgerError> {
        let entries = self.ledger.entries(&borrowed(keys))?;
        let date =
            |entry: &Entry| entry.date.unwrap_or_else(|| TimeZone::UTC.to_datetime(entry.receipt.committed_at).date());
        let mut found: Vec<_> = keys.iter().zip(entries).filter_map(|(key, entry)| Some((key, entry?.1))).collect();
        found.retain(|(key, entry)| {
            query.status.map_or(marks.status(key) != Status::Erased, |status| status == marks.status(key))
                && query.since.is_none_or(|since| since <= date(entry))
                && query.until.is_none_or(|until| date(entry) <= until)
        });

        let rows: Vec<_> = found.iter().map(|(key, entry)| Recipe::row(key, entry.revision)).collect();
        let needs_records = !query.conditions.is_empty() || !query.fields.is_empty();
        let mut recipes =
            self.ledger.get::<Recipe>(Table::Recipe, &borrowed(if needs_records { &rows } else { &[] }))?;
        recipes.resize(found.len(), None);
        let mut matching = Vec::new();
        for ((key, entry), recipe) in found.into_iter().zip(recipes) {
            let record = recipe.map(|recipe| recipe.record(key)).transpose()?;
            *unknown += u64::from(record.is_none() && !query.conditions.is_empty());
            let value = |name: &String| value_of(record.as_ref()?, name);
            if query.conditions.iter().all(|(name, wanted)| value(name).as_ref() == Some(wanted)) {
                let fields: BTreeMap<_, _> =
                    query.fields.iter().filter_map(|it| Some((it.clone(), value(it)?))).collect();
                matching.push((key, entry, fields));
            }
        }

        let operations = matching.iter().map(|(key, it, _)| Ledger::delivery_key(key, it.revision, it.receipt.sha256));
        let records = self.ledger.deliveries(&operations.collect::<Vec<_>>())?;
        let names: Vec<_> = matching.iter().map(|(_, entry, _)| fold(entry.receipt.target.key.as_str())).collect();
        let bindings = self.ledger.get::<Binding>(Table::Name, &borrowed(&names))?;
        let overviews =
            matching.into_iter().zip(records).zip(bindings).map(|(((key, entry, fields), record), binding)| {
                let delivery = match (record, binding.map(|binding| binding.origin_of(entry.revision))) {
                    (Some(record), _) => DeliveryState::of(&record),
                    (None, Some(Origin::Found)) => DeliveryState::Unrecorded,
                    (None, Some(Origin::Delivered)) => DeliveryState::Sent,
                    (None, _) => DeliveryState::Unsent,
                };
                let (date, Entry { receipt, revision, number, .. }) = (date(&entry), entry);
                let (number, status) = (number.map(|number| number.number), marks.status(key));
                Overview {
                    key: key.clone(),
                    number,
                    date,
                    revision,
                    status,
                    delivery,
                    file: receipt.target.key,
                    fields,
                }
            });
        Ok(overviews.filter(|overview| query.delivery.is_none_or(|state| state == overview.delivery)).collect())
    }

    /// All that is known of one document.
    pub fn dossier(&mut self, key: &str) -> Result<Dossier, ArchiveError> {
        let mark = self.ledger.mark(key)?;
        let entry = self.ledger.entries(&[key])?.pop().flatten().map(|(_, entry)| entry);
        let reserved = self.ledger.get_one::<Number>(Table::Number, &grant_row(key))?;
        if mark.is_none() && entry.is_none() && reserved.is_none() {
            return Err(ArchiveError::NoDocument(key.into()));
        }
        let mut dossier = Dossier {
            key: key.into(),
            status: mark.as_ref().map_or(Status::Issued, |mark| mark.status),
            withdrawn_at: mark.as_ref().map(|mark| mark.at),
            note: mark.and_then(|mark| mark.note),
            number: entry.as_ref().and_then(|entry| entry.number.clone()).or(reserved).map(|number| number.number),
            record: None,
            revisions: Vec::new(),
            deliveries: Vec::new(),
        };
        let Some(entry) = entry.filter(|_| dossier.status != Status::Erased) else { return Ok(dossier) };
        for (revision, receipt) in self.receipts(key, &entry)? {
            let recipe = self.ledger.get_one::<Recipe>(Table::Recipe, &Recipe::row(key, revision))?;
            let set = recipe.as_ref().map(|recipe| recipe.sources.to_string());
            let mut this = Revision {
                revision,
                file: receipt.target.key,
                sha256: receipt.sha256,
                size_bytes: receipt.size_bytes,
                issued_at: receipt.committed_at,
                xml: receipt.xml,
                finish: receipt.finish,
                manifest: recipe.as_ref().map(|recipe| recipe.manifest(key)).transpose()?,
                exports: recipe.map(|recipe| recipe.exports).unwrap_or_default(),
                sources: set.map(|set| self.ledger.get_one(Table::Sources, &set)).transpose()?.flatten(),
                changed: None,
            };
            this.changed = dossier.revisions.last().and_then(|before| changes(before, &this));
            dossier.record = this.manifest.as_ref().map(|manifest| with_exports(&manifest.variables, &this.exports));
            let record = self.ledger.deliveries(&[Ledger::delivery_key(key, revision, this.sha256)])?.pop().flatten();
            dossier.deliveries.extend(record.map(|record| Delivery::of(revision, record)));
            dossier.revisions.push(this);
        }
        Ok(dossier)
    }

    /// Each revision that has a receipt, oldest first. The first ones have none if their ledger was lost.
    pub(super) fn receipts(&mut self, key: &str, entry: &Entry) -> Result<Vec<(u32, Receipt)>, LedgerError> {
        let newest_first = [entry.receipt.clone()].into_iter().chain(self.ledger.history(key)?.into_iter().rev());
        let mut receipts: Vec<_> = (1..=entry.revision).rev().zip(newest_first).collect();
        receipts.reverse();
        Ok(receipts)
    }
}

pub(super) fn borrowed(texts: &[String]) -> Vec<&str> {
    texts.iter().map(String::as_str).collect()
}

/// A table's columns reach records in lower snake case, and may be named as the file has them.
fn value_of(record: &RawValue, name: &str) -> Option<String> {
    field(record, name).or_else(|| field(record, &name.to_lowercase().replace([' ', '-'], "_")))
}

fn changes(before: &Revision, after: &Revision) -> Option<Vec<String>> {
    let outline = |revision: &Revision| Outline::of(revision.manifest.as_ref()?, false).ok();
    let mut changes = outline(after)?.changes_since(&outline(before)?);
    let (old, new) = (before.sources.as_ref()?, after.sources.as_ref()?);
    let names: BTreeSet<_> = old.iter().chain(new.iter()).map(|(name, _)| name).collect();
    changes.extend(names.into_iter().filter(|name| old.get(name) != new.get(name)).map(String::from));
    Some(changes)
}
