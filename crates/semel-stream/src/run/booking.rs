//! What the ledger learns when one document is in place.

use semel_core::Digest;
use serde::{Deserialize, Serialize};

use super::task::{Job, Prior};
use super::{Issued, Records, RunOptions};
use crate::commit::Receipt;
use crate::key::fold;
use crate::ledger::archive::{Kept, Recipe};
use crate::ledger::numbers::{Allotment, Fate, grant_row};
use crate::ledger::{
    Binding, Changes, Entry, Ledger, LedgerError, Listing, Origin, OtherChannels, Table, first_revision,
};
use crate::record::{Amounts, Outline};
use crate::{Manifest, OutputKey, Sources};

/// A reissue or a single document stores it beforehand, as its intent.
#[derive(Serialize, Deserialize)]
pub(super) struct Booking {
    pub key: String,
    pub entry: Entry,
    fingerprint: Digest,
    outline: Outline,
    pub sources: Sources,
    pub amounts: Option<Amounts>,
    origin: Origin,
    #[serde(default)]
    others: OtherChannels,
    #[serde(default = "first_revision")]
    origin_revision: u32,
    /// If this is a reissue, the key's earlier receipts, the one that it supersedes last.
    pub history: Vec<Receipt>,
    /// Only if the revision is new to the ledger.
    #[serde(default)]
    pub manifest: Option<Manifest>,
    #[serde(default)]
    recipe: Option<Recipe>,
    /// The files that a reissue replaces or removes, and their copies.
    #[serde(default)]
    pub kept: Vec<(OutputKey, Kept)>,
    /// The XML that must follow a reissue's PDF, and the digest of the one that it replaces.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub xml: Option<(String, Option<Digest>)>,
    /// The XML files of superseded PDFs that no new one replaces.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stale_xml: Vec<(OutputKey, Digest)>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_single: bool,
    /// A single document's bytes in base 64, by which anyone can finish it. Nobody may ever ask for it again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pdf: Option<String>,
}

impl Booking {
    /// Bytes that were issued before keep their receipt. `replaces_a_file` tells of one that has no receipt.
    pub(super) fn new(job: &Job, issued: &Issued, replaces_a_file: bool, options: &RunOptions) -> Self {
        let (Issued { receipt, sources, findings, exports, .. }, records) = (issued.clone(), options.records);
        let binding = job.binding.clone().unwrap_or(Binding::announced(Origin::Known));
        let listed = binding.issued.as_ref().map(|listing| listing.sha256);
        // Such bytes come from a run that this ledger has missed, which may have delivered them.
        let was_there_first = receipt.reused || listed == Some(receipt.sha256);
        let (receipt, revision) = match (job.prior.entry(), &job.prior) {
            (Some(old), _) if old.receipt.has_files_of(&receipt) => {
                (Receipt { finish: receipt.finish, edition: receipt.edition, ..old.receipt.clone() }, old.revision)
            }
            (Some(old), _) => (receipt, old.revision + 1),
            // What it supersedes was issued under a ledger that is lost.
            (None, Prior::ListedOnly(_)) if !was_there_first => (receipt, 2),
            (None, _) if replaces_a_file && !was_there_first => (receipt, 2),
            (None, _) => (receipt, 1),
        };
        let is_new = job.prior.entry().is_none_or(|old| old.revision < revision);
        let was_adopted = job.prior.entry().is_some_and(|old| old.sources.is_none());
        let recipe = (records == Records::Archived).then(|| Recipe::new(&job.manifest, sources.digest(), &exports));
        let is_archived = recipe.is_some() || (!is_new && job.prior.entry().is_some_and(|old| old.is_archived));
        let (date, number, has_exports) = (job.manifest.date, job.number.clone(), !exports.is_empty());
        let exported = || options.sums.as_ref()?.of(&job.manifest.variables, Some(&exports), job.is_grouped).ok();
        Self {
            key: job.manifest.key().into(),
            entry: Entry {
                receipt,
                revision,
                sources: Some(sources.digest()),
                findings,
                is_archived,
                date,
                number,
                has_exports,
            },
            fingerprint: job.fingerprint,
            outline: job.outline.clone(),
            sources,
            amounts: job.amounts.clone().or_else(exported),
            origin: binding.origin,
            others: binding.others,
            origin_revision: if is_new && was_there_first { revision } else { binding.revision },
            history: Vec::new(),
            manifest: ((is_new || was_adopted) && records != Records::Never).then(|| job.manifest.clone()),
            recipe,
            kept: Vec::new(),
            xml: None,
            stale_xml: Vec::new(),
            is_single: binding.is_single,
            pdf: None,
        }
    }

    /// The superseded document, if it has another name than the new one and so has to go.
    pub(super) fn vacated(&self) -> Option<&Receipt> {
        self.history.last().filter(|old| old.target.key != self.entry.receipt.target.key)
    }

    pub(super) fn binding(&self) -> Binding {
        let listing = Listing::of(Some(self.key.clone()), &self.entry.receipt);
        let (origin, others) = (self.origin, self.others.clone());
        let (revision, is_single) = (self.origin_revision, self.is_single);
        Binding { origin, others, revision, issued: Some(listing), claim: None, is_single }
    }

    pub(super) fn allotment(&self) -> Option<Allotment> {
        let (key, file) = (Some(self.key.clone()), Some(self.entry.receipt.target.key.clone()));
        Some(Allotment { number: self.entry.number.clone()?, fate: Fate::Issued, key, file })
    }

    /// A record may change in what is not printed, such as a mail address. The one that was issued stays beside it.
    pub(super) fn keep_first_recipe(&self, ledger: &mut Ledger, changes: &mut Changes) -> Result<(), LedgerError> {
        if self.recipe.is_some() && self.manifest.is_none() {
            let rows = [Recipe::row, Recipe::first_row].map(|row| row(&self.key, self.entry.revision));
            if let [Some(first), None] = &ledger.get::<Recipe>(Table::Recipe, &[&rows[0], &rows[1]])?[..]
                && self.recipe.as_ref().is_some_and(|new| !new.has_manifest_of(first))
            {
                changes.put(Table::Recipe, &rows[1], first);
            }
        }
        Ok(())
    }

    pub(super) fn write(&self, changes: &mut Changes) {
        let Self { key, entry, fingerprint, outline, amounts, history, .. } = self;
        changes.put_entry(key, *fingerprint, entry).put(Table::Outline, key, outline);
        changes.put(Table::Name, &fold(entry.receipt.target.key.as_str()), &self.binding());
        if let Some(old) = self.vacated() {
            changes.remove(Table::Name, &fold(old.target.key.as_str()));
        }
        if !history.is_empty() {
            changes.put(Table::History, key, history).remove(Table::State, &Amounts::state_key(key));
        }
        if let Some(recipe) = &self.recipe {
            changes.put(Table::Recipe, &Recipe::row(key, entry.revision), recipe);
        }
        if let Some(allotment) = self.allotment() {
            allotment.update(changes.remove(Table::Number, &grant_row(key)));
        }
        self.kept.iter().for_each(|(_, kept)| kept.confirm(changes));
        if let Some(amounts) = amounts {
            changes.put(Table::State, &Amounts::state_key(key), amounts);
        }
    }
}
