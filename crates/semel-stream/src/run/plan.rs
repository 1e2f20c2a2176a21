//! Decides, for a batch, what is done already and what has to be rendered. Loads in sets, then decides one by one.

use std::num::NonZero;

use semel_core::Digest;

use super::intake::{Intake, Place, Request};
use super::{Run, RunError};
use crate::key::fold;
use crate::ledger::{Binding, Changes, Entry, Listing, Origin, Table};
use crate::record::{Amounts, Outline};
use crate::{Failure, Manifest, OutputKey, code};

pub(super) enum Step {
    Reject(Failure, NonZero<u32>),
    Repeat,
    /// Its receipt holds and its file is there.
    Reuse(Box<Candidate>),
    /// Render it, and commit it unless that would change anything issued.
    Issue(Box<Order>),
    /// It may need a reissue, which waits until no other record can turn up with its key.
    Defer(Box<Request>),
    Reissue(Box<Order>),
}

impl Step {
    fn reject(failure: Failure) -> Self {
        Self::Reject(failure, NonZero::<u32>::MIN)
    }
}

/// What a change to an issued document leads to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum OnChange {
    Reject,
    Defer,
    Reissue,
}

/// A request, and what the ledger has on it.
pub(super) struct Candidate {
    pub request: Request,
    pub entry: Option<Entry>,
    /// For a document whose ledger and file are both lost, what `SHA256SUMS` says of it.
    pub lost: Option<Listing>,
    pub origin: Origin,
    pub amounts: Option<Amounts>,
}

impl Candidate {
    pub(super) fn issued(&self) -> Option<(&OutputKey, Digest)> {
        let by_receipt = self.entry.as_ref().map(|entry| (&entry.receipt.target.key, entry.receipt.sha256));
        by_receipt.or(self.lost.as_ref().map(|listing| (&listing.name, listing.sha256)))
    }
}

pub(super) struct Order {
    pub candidate: Candidate,
    pub outline: Outline,
    /// The fields, options and sources that differ from those of the issued document.
    pub changes: Vec<String>,
}

impl Order {
    /// For a document that was issued, only the same bytes will do.
    pub(super) fn pinned_manifest(&self) -> Manifest {
        let mut manifest = self.candidate.request.manifest.clone();
        if let Some((_, sha256)) = self.candidate.issued() {
            manifest.content_hash = Some(sha256.to_string());
        }
        manifest
    }

    /// The rejection of a record that would alter what was issued.
    pub(super) fn altered(&self, name: &OutputKey) -> Failure {
        let changed = match self.changes.join(", ") {
            _ if self.candidate.lost.is_some() => "unknown, as its ledger is lost".into(),
            names if names.is_empty() => "the order or spelling of its values".into(),
            names => names,
        };
        let message = format!(
            "it would alter {name}, which is issued. Changed: {changed}. Undo that, or reissue it with --overwrite"
        );
        Failure::new(code::COMMIT_CONFLICT, message)
    }
}

/// What is stored about one request.
struct Facts {
    entry: Option<(Digest, Entry)>,
    size_bytes: Option<u64>,
    binding: Option<Binding>,
    outline: Option<Outline>,
    is_intact: bool,
}

impl Run<'_> {
    pub(super) fn plan(
        &mut self,
        mut batch: Vec<(Place, Intake)>,
        on_change: OnChange,
    ) -> Result<Vec<(Place, Step)>, RunError> {
        let requests = batch.iter_mut().filter_map(|(_, intake)| match intake {
            Intake::Request(request) => Some(&mut **request),
            _ => None,
        });
        let mut facts = self.load(requests.collect())?.into_iter();
        let mut announced = Changes::new();
        let mut steps = Vec::with_capacity(batch.len());
        for (place, intake) in batch {
            let step = match intake {
                Intake::Reject(failure) => Step::reject(failure),
                Intake::Repeat => Step::Repeat,
                Intake::Request(request) => {
                    let facts = facts.next().expect("facts were loaded for each request");
                    self.decide(&place, *request, facts, on_change, &mut announced)?
                }
            };
            steps.push((place, step));
        }
        self.ledger.commit(&announced)?;
        Ok(steps)
    }

    fn load(&mut self, mut requests: Vec<&mut Request>) -> Result<Vec<Facts>, RunError> {
        let entries =
            self.ledger.entries(&requests.iter().map(|request| request.manifest.key()).collect::<Vec<_>>())?;
        for (request, (_, entry)) in
            requests.iter_mut().zip(&entries).filter_map(|(request, entry)| Some((request, entry.as_ref()?)))
        {
            // Where letter case is ignored, another spelling is the issued file; elsewhere it would be a second copy.
            let issued = &entry.receipt.target.key;
            if *issued != request.name && fold(issued.as_str()) == fold(request.name.as_str()) {
                (request.name, request.manifest.output_key) = (issued.clone(), issued.to_string());
            }
        }
        let sizes = self.press.committer.sizes(&requests.iter().map(|request| &request.name).collect::<Vec<_>>())?;

        let mut all = Vec::with_capacity(requests.len());
        for ((request, entry), size_bytes) in requests.iter().zip(entries).zip(sizes) {
            let is_intact = match &entry {
                Some((fingerprint, entry))
                    if *fingerprint == request.fingerprint && size_bytes == Some(entry.receipt.size_bytes) =>
                {
                    self.sources.changed(self.ledger, entry.sources, &request.manifest.template)?.is_empty()
                }
                _ => false,
            };
            all.push(Facts { entry, size_bytes, binding: None, outline: None, is_intact });
        }

        // A plain repeat of a finished run needs none of the rest.
        let is_delivering = self.options.delivery.is_some();
        let mut open: Vec<_> =
            requests.iter().zip(&mut all).filter(|(_, facts)| !facts.is_intact || is_delivering).collect();
        let names: Vec<_> = open.iter().map(|(request, _)| fold(request.name.as_str())).collect();
        let bindings = self.ledger.get(Table::Name, &names.iter().map(String::as_str).collect::<Vec<_>>())?;
        open.iter_mut().zip(bindings).for_each(|((_, facts), binding)| facts.binding = binding);
        open.retain(|(_, facts)| !facts.is_intact && facts.entry.is_some());
        let outlines = self
            .ledger
            .get(Table::Outline, &open.iter().map(|(request, _)| request.manifest.key()).collect::<Vec<_>>())?;
        open.iter_mut().zip(outlines).for_each(|((_, facts), outline)| facts.outline = outline);
        Ok(all)
    }

    fn decide(
        &mut self,
        place: &Place,
        request: Request,
        facts: Facts,
        on_change: OnChange,
        announced: &mut Changes,
    ) -> Result<Step, RunError> {
        let Facts { entry, size_bytes, binding, outline: issued_outline, is_intact } = facts;
        let entry = entry.map(|(_, entry)| entry);
        let amounts = match self
            .options
            .sums
            .as_ref()
            .map(|sums| sums.of(&request.manifest.variables, request.is_grouped))
            .transpose()
        {
            Ok(amounts) => amounts,
            Err(failure) => return Ok(Step::reject(failure)),
        };
        let was_there_first = size_bytes.is_some() && !is_intact;
        let origin = binding
            .as_ref()
            .map_or(if was_there_first { Origin::Found } else { Origin::Known }, |binding| binding.origin);
        let listing = binding.as_ref().and_then(|binding| binding.issued.as_ref());
        let lost = listing.filter(|listing| listing.key.is_none() && entry.is_none() && size_bytes.is_none()).cloned();
        let mut candidate = Candidate { request, entry, lost, origin, amounts };
        if is_intact {
            return Ok(Step::Reuse(candidate.into()));
        }
        if let Some(letter) = self.earlier_letters.get(&place.offset).filter(|_| place.offset <= self.resumed_from) {
            return Ok(Step::Reject(letter.failure.clone(), letter.attempts));
        }
        let may_change = candidate.issued().is_some() || size_bytes.is_some();
        if may_change && on_change == OnChange::Defer {
            return Ok(Step::Defer(candidate.request.into()));
        }

        let Request { manifest, is_grouped, name, .. } = &mut candidate.request;
        let folded = fold(name.as_str());
        let owner = match binding.as_ref().and_then(|binding| binding.issued.as_ref()?.key.as_ref()) {
            Some(key) if *key != place.key => Some(format!("the key {key:?}")),
            Some(_) => None,
            None => self.seen.claim_name(&folded, place.line).map(|line| format!("line {line}")),
        };
        if let Some(owner) = owner {
            let message =
                format!("its file name, {name}, belongs to {owner}, letter case aside; name files by something unique");
            return Ok(Step::reject(Failure::new(code::NAME_TAKEN, message)));
        }

        let mut outline = match Outline::of(manifest, *is_grouped) {
            Ok(outline) => outline,
            Err(failure) => return Ok(Step::reject(failure)),
        };
        let mut changes = Vec::new();
        if let Some(issued) = &issued_outline {
            outline.restore_order(&mut manifest.variables, issued);
            changes = outline.changes_since(issued);
        }
        if let Some(entry) = &candidate.entry {
            changes.extend_from_slice(self.sources.changed(self.ledger, entry.sources, &manifest.template)?);
        }
        let is_renamed = candidate.entry.as_ref().is_some_and(|entry| entry.receipt.target.key != *name);
        let pinned = manifest.content_hash.clone();

        let order = Box::new(Order { candidate, outline, changes });
        let is_contested = self.seen.first(&place.key).is_some_and(|first| first.is_contested);
        let step = match order.candidate.issued() {
            _ if may_change && on_change == OnChange::Reissue && !is_contested => Step::Reissue(order),
            Some((name, sha256)) if is_renamed || pinned.is_some_and(|hash| hash != sha256.to_string()) => {
                return Ok(Step::reject(order.altered(name)));
            }
            _ => Step::Issue(order),
        };
        if binding.is_none() {
            announced.put(Table::Name, &folded, &Binding { origin, issued: None });
        }
        Ok(step)
    }
}
