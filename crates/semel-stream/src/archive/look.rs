//! Finding documents, and reading what is known of one.

use std::collections::{BTreeMap, BTreeSet};

use jiff::civil::Date;
use jiff::tz::TimeZone;

use super::{Archive, ArchiveError, Channel, Delivery, DeliveryState, Dossier, Overview, Revision, Status};
use crate::commit::Receipt;
use crate::key::fold;
use crate::ledger::archive::Recipe;
use crate::ledger::marks::Marks;
use crate::ledger::numbers::{Allotment, grant_row, spelling_row};
use crate::ledger::{Binding, Entry, LedgerError, Listing, Table};
use crate::record::{Number, Outline, field, search, with_exports};
use crate::run::Single;

const PAGE: usize = 200;

/// Which documents to find. Every condition that is set must hold.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Query {
    /// Only these, if there are any.
    pub keys: Vec<String>,
    /// Each is `FIELD=VALUE` or `FIELD!=VALUE`, letter case aside. A field that a record lacks is empty, and a document
    /// whose record was not archived meets none.
    pub conditions: Vec<String>,
    /// The number that the ledger gave it.
    pub number: Option<String>,
    /// Text that is part of its key, its number or any value of its record, letter case aside. The field that has it
    /// is given with the document.
    pub text: Option<String>,
    /// The first day.
    pub since: Option<Date>,
    /// The last day.
    pub until: Option<Date>,
    /// Issued or void.
    pub status: Option<Status>,
    /// The state of its current revision's delivery.
    pub delivery: Option<DeliveryState>,
    /// The channel whose deliveries are meant.
    pub channel: Channel,
    /// Only those whose file names come after this one.
    pub after: Option<String>,
    /// Fields to give with each.
    pub fields: Vec<String>,
}

/// How many documents a search had to pass over.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Unsearched {
    /// They could not be held to the conditions on fields, because their records were not archived.
    pub without_record: u64,
    /// They have no receipt, because their ledger was lost or their run was cut short.
    pub without_receipt: u64,
}

/// What the records that were read say of a query's conditions.
struct Sieve<'a> {
    /// A field, a value, and whether they must be equal.
    conditions: Vec<(&'a str, String, bool)>,
    /// The fields that were looked for, and whether some record had them.
    seen: BTreeMap<&'a str, bool>,
    unsearched: Unsearched,
}

impl<'a> Sieve<'a> {
    fn new(query: &'a Query) -> Result<Self, ArchiveError> {
        let read = |text: &'a String| {
            let (name, value) = text.split_once('=').ok_or_else(|| ArchiveError::Condition(text.clone()))?;
            Ok((name.trim_end_matches('!').trim(), fold(value.trim()), !name.ends_with('!')))
        };
        let conditions = query.conditions.iter().map(read).collect::<Result<_, ArchiveError>>()?;
        Ok(Self { conditions, seen: BTreeMap::new(), unsearched: Unsearched::default() })
    }

    fn passes(&mut self, has_record: bool, value: impl Fn(&str) -> Option<String>) -> bool {
        if !has_record {
            self.unsearched.without_record += u64::from(!self.conditions.is_empty());
            return self.conditions.is_empty();
        }
        self.conditions.iter().fold(true, |passes, (name, wanted, is_equal)| {
            let value = value(name);
            *self.seen.entry(name).or_default() |= value.is_some();
            passes && (fold(value.unwrap_or_default().trim()) == *wanted) == *is_equal
        })
    }
}

impl Archive {
    /// Shows `visit` each document that matches, by file name, until it answers false.
    ///
    /// It fails at the end if a condition's field is in no record, as that is misspelt.
    pub fn find(&mut self, query: &Query, mut visit: impl FnMut(Overview) -> bool) -> Result<Unsearched, ArchiveError> {
        let (marks, mut sieve) = (self.ledger.marks()?, Sieve::new(query)?);
        let mut chosen = Some(query.keys.clone()).filter(|keys| !keys.is_empty());
        if let Some(number) = &query.number {
            let row = self.ledger.get_one::<String>(Table::Number, &spelling_row(number))?.unwrap_or_default();
            let key = self.ledger.get_one::<Allotment>(Table::Number, &row)?.and_then(|allotment| allotment.key);
            chosen = Some(Vec::from_iter(key.filter(|key| chosen.as_ref().is_none_or(|keys| keys.contains(key)))));
        }
        let mut announced = BTreeSet::new();
        let mut from = Some(query.after.as_deref().map(fold).unwrap_or_default());
        while let Some(after) = from.take() {
            let mut keys = chosen.clone().unwrap_or_default();
            if chosen.is_none() {
                let page = self.ledger.scan_from::<Binding>(Table::Name, "", &after).take(PAGE + 1);
                for row in page.collect::<Vec<_>>() {
                    let (name, binding) = row?;
                    if name != after {
                        match binding.issued {
                            Some(Listing { key: Some(key), .. }) => keys.push(key),
                            Some(_) => sieve.unsearched.without_receipt += 1,
                            // A reader cannot tell this from a document that a live run has in hand.
                            None if self.ledger.is_durable() => _ = announced.insert(name.clone()),
                            None => {}
                        }
                        from = Some(name);
                    }
                }
            }
            for overview in self.overviews(&keys, query, &marks, &mut sieve)? {
                if !visit(overview) {
                    return Ok(sieve.unsearched);
                }
            }
        }
        if !announced.is_empty() {
            let is_unbooked = |name: &&String| announced.contains(&fold(name)) && fold(name).ends_with(".pdf");
            sieve.unsearched.without_receipt += self.committer.list()?.iter().filter(is_unbooked).count() as u64;
        }
        let unseen = sieve.seen.into_iter().find(|(_, is_seen)| !is_seen && chosen.is_none());
        unseen.map_or(Ok(sieve.unsearched), |(name, _)| Err(ArchiveError::NoField(name.into())))
    }

    fn overviews(
        &mut self,
        keys: &[String],
        query: &Query,
        marks: &Marks,
        sieve: &mut Sieve<'_>,
    ) -> Result<Vec<Overview>, LedgerError> {
        let entries = self.ledger.entries(&borrowed(keys))?;
        let date =
            |entry: &Entry| entry.date.unwrap_or_else(|| TimeZone::UTC.to_datetime(entry.receipt.committed_at).date());
        let mut found: Vec<_> = keys.iter().zip(entries).filter_map(|(key, entry)| Some((key, entry?.1))).collect();
        sieve.unsearched.without_receipt += u64::from(query.number.is_some() && found.len() < keys.len());
        found.retain(|(key, entry)| {
            query.status.map_or(marks.status(key) != Status::Erased, |status| status == marks.status(key))
                && query.since.is_none_or(|since| since <= date(entry))
                && query.until.is_none_or(|until| date(entry) <= until)
        });

        let rows: Vec<_> = found.iter().map(|(key, entry)| Recipe::row(key, entry.revision)).collect();
        let needs_records = !query.conditions.is_empty() || !query.fields.is_empty() || query.text.is_some();
        let wanted = query.text.as_deref().map(fold);
        let mut recipes =
            self.ledger.get::<Recipe>(Table::Recipe, &borrowed(if needs_records { &rows } else { &[] }))?;
        recipes.resize(found.len(), None);
        let mut matching = Vec::new();
        for ((key, entry), recipe) in found.into_iter().zip(recipes) {
            let record = recipe.map(|recipe| recipe.record(key)).transpose()?;
            let value = |name: &str| field(record.as_ref()?, name);
            let is_wanted = |text: &str| wanted.as_ref().is_none_or(|wanted| fold(text).contains(wanted));
            let is_named = is_wanted(key) || entry.number.as_ref().is_some_and(|it| is_wanted(&it.number));
            let hit = record.as_ref().filter(|_| !is_named).and_then(|record| search(record, &is_wanted));
            sieve.unsearched.without_record += u64::from(!is_named && record.is_none() && query.conditions.is_empty());
            if sieve.passes(record.is_some(), value) && (is_named || hit.is_some()) {
                let asked = query.fields.iter().filter_map(|it| Some((it.clone(), value(it)?)));
                let fields: BTreeMap<_, _> = asked.chain(hit).collect();
                matching.push((key, entry, fields));
            }
        }

        let entries = matching.iter().map(|(key, entry, _)| (key.as_str(), entry));
        let deliveries = self.deliveries_of(entries, &query.channel)?;
        let overviews = matching.into_iter().zip(deliveries).map(|((key, entry, fields), (operations, presumed))| {
            // A further copy matters only while it is in doubt.
            let last = operations.last().map(DeliveryState::of);
            let open = last.filter(|last| matches!(last, DeliveryState::Ambiguous | DeliveryState::Sending));
            let delivery = open.or(operations.first().map(DeliveryState::of)).unwrap_or(presumed);
            let (date, Entry { receipt, revision, number, .. }) = (date(&entry), entry);
            let (number, status) = (number.map(|number| number.number), marks.status(key));
            Overview { key: key.clone(), number, date, revision, status, delivery, file: receipt.target.key, fields }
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
        let is_grouped = self.ledger.get_one::<Outline>(Table::Outline, key)?.is_some_and(|it| it.is_grouped());
        for (revision, receipt) in self.receipts(key, &entry)? {
            let recipe = self.ledger.get_one::<Recipe>(Table::Recipe, &Recipe::row(key, revision))?;
            let set = recipe.as_ref().map(|recipe| recipe.sources.to_string());
            let first = self.ledger.get_one::<Recipe>(Table::Recipe, &Recipe::first_row(key, revision))?;
            let mut this = Revision {
                first_record: first.map(|first| first.manifest(key)).transpose()?.map(|first| first.variables),
                revision,
                file: receipt.target.key,
                sha256: receipt.sha256,
                size_bytes: receipt.size_bytes,
                issued_at: receipt.committed_at,
                xml: receipt.xml,
                finish: receipt.finish,
                edition: receipt.edition,
                manifest: recipe.as_ref().map(|recipe| recipe.manifest(key)).transpose()?,
                exports: recipe.map(|recipe| recipe.exports).unwrap_or_default(),
                sources: set.map(|set| self.ledger.get_one(Table::Sources, &set)).transpose()?.flatten(),
                changed: None,
            };
            this.changed = dossier.revisions.last().and_then(|before| changes(before, &this, is_grouped));
            dossier.record = this.manifest.as_ref().map(|manifest| with_exports(&manifest.variables, &this.exports));
            for channel in self.channels()? {
                let records = self.operations(&[(key, revision, this.sha256)], &channel)?.concat();
                dossier.deliveries.extend(records.into_iter().map(|record| Delivery::of(revision, &channel, record)));
            }
            dossier.revisions.push(this);
        }
        Ok(dossier)
    }

    /// The receipt of a revision, by default the current one, and whether the document is void.
    pub fn receipt(&mut self, key: &str, revision: Option<u32>) -> Result<(Single, Status), ArchiveError> {
        let mut entry = self.entry(key)?;
        if let Some(wanted) = revision.filter(|&wanted| wanted != entry.revision) {
            let found = self.receipts(key, &entry)?.into_iter().find(|(revision, _)| *revision == wanted);
            let (_, receipt) = found.ok_or(ArchiveError::NoRevision { key: key.into(), last: entry.revision })?;
            entry = Entry { number: entry.number, ..Entry::bare(receipt, wanted) };
        }
        Ok((Single::of(key, &entry), self.ledger.mark(key)?.map_or(Status::Issued, |mark| mark.status)))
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

/// Named as the run that refused the change named them.
fn changes(before: &Revision, after: &Revision, is_grouped: bool) -> Option<Vec<String>> {
    let outline = |revision: &Revision| Outline::of(revision.manifest.as_ref()?, is_grouped).ok();
    let mut changes = outline(after)?.changes_since(&outline(before)?);
    let (old, new) = (before.sources.as_ref()?, after.sources.as_ref()?);
    let names: BTreeSet<_> = old.iter().chain(new.iter()).map(|(name, _)| name).collect();
    changes.extend(names.into_iter().filter(|name| old.get(name) != new.get(name)).map(String::from));
    Some(changes)
}
