//! Loads, in sets, what the ledger and the output have on a batch, and has the [rules](super::rules) decide each job.

use std::collections::{BTreeMap, HashMap};

use semel_core::Digest;

use super::rules::{Circumstances, NameOwner, OnChange, decide};
use super::seen::Seen;
use super::task::{Content, Job, Place, Prior, Step, Task};
use super::{RunError, RunOptions};
use crate::commit::Committer;
use crate::key::fold;
use crate::ledger::{Binding, Changes, DeadLetter, Entry, Ledger, LedgerError, Origin, Table};
use crate::record::Outline;
use crate::{Failure, Renderer, Sources};

pub(super) struct Planner<'a> {
    committer: &'a dyn Committer,
    options: &'a RunOptions,
    renderer: &'a mut dyn Renderer,
    /// By a stored set of sources and then by template: the names that have changed. Each is looked at once a run.
    changed_sources: HashMap<Option<Digest>, HashMap<String, Vec<String>>>,
    /// The rejects that a checkpoint speaks for, by offset.
    earlier_rejects: BTreeMap<u64, DeadLetter>,
}

impl<'a> Planner<'a> {
    pub(super) fn new(
        committer: &'a dyn Committer,
        options: &'a RunOptions,
        renderer: &'a mut dyn Renderer,
        earlier_rejects: BTreeMap<u64, DeadLetter>,
    ) -> Self {
        Self { committer, options, renderer, changed_sources: HashMap::new(), earlier_rejects }
    }

    /// Sets each job's step, and announces in the ledger the names that are about to be written.
    pub(super) fn plan(
        &mut self,
        ledger: &mut Ledger,
        seen: &mut Seen,
        batch: &mut [Task],
        on_change: OnChange,
    ) -> Result<(), RunError> {
        let (places, mut jobs): (Vec<&Place>, Vec<&mut Job>) = (batch.iter_mut())
            .filter_map(|Task { place, content }| match content {
                Content::Job(job) => Some((&*place, &mut **job)),
                _ => None,
            })
            .unzip();
        let faults = self.load(ledger, &mut jobs)?;

        let mut announced = Changes::new();
        for ((place, job), fault) in places.into_iter().zip(jobs).zip(faults) {
            let folded = fold(job.name.as_str());
            let name_owner = match job.binding.as_ref().and_then(Binding::key) {
                Some(key) if key == place.key => NameOwner::Nobody,
                Some(key) => NameOwner::Key(key),
                None => seen.name_claim(&folded).map_or(NameOwner::Nobody, NameOwner::Line),
            };
            let circumstances = Circumstances {
                on_change,
                name_owner,
                earlier_reject: self.earlier_rejects.get(&place.offset),
                is_contested: seen.first(&place.key).is_some_and(|first| first.is_contested),
            };
            job.step = fault.map_or_else(|| decide(job, circumstances), Step::reject);
            if matches!(job.step, Step::Issue | Step::Reissue) {
                seen.claim_name(&folded, place.line);
                let origin = if job.has_file { Origin::Found } else { Origin::Known };
                job.binding.get_or_insert_with(|| {
                    announced.put(Table::Name, &folded, &Binding::announced(origin));
                    Binding::announced(origin)
                });
            }
        }
        Ok(ledger.commit(&announced)?)
    }

    /// Fills in each job, and returns what is wrong with those that cannot be added up or given to a template.
    fn load(&mut self, ledger: &mut Ledger, jobs: &mut [&mut Job]) -> Result<Vec<Option<Failure>>, RunError> {
        let entries = ledger.entries(&jobs.iter().map(|job| job.manifest.key()).collect::<Vec<_>>())?;
        for (job, (_, entry)) in jobs.iter_mut().zip(&entries).filter_map(|(job, entry)| Some((job, entry.as_ref()?))) {
            // Where letter case is ignored, another spelling is the issued file; elsewhere it would be a second copy.
            let issued = &entry.receipt.target.key;
            if *issued != job.name && fold(issued.as_str()) == fold(job.name.as_str()) {
                (job.name, job.manifest.output_key) = (issued.clone(), issued.to_string());
            }
        }
        let sizes = self.committer.sizes(&jobs.iter().map(|job| &job.name).collect::<Vec<_>>())?;
        for ((job, entry), size_bytes) in jobs.iter_mut().zip(entries).zip(sizes) {
            job.has_file = size_bytes.is_some();
            job.prior = match entry {
                None if job.has_file => Prior::FileOnly,
                None => Prior::Nothing,
                Some((fingerprint, entry)) => self.compare(ledger, job, fingerprint, entry, size_bytes)?,
            };
        }

        // A plain repeat of a finished run needs neither bindings nor outlines.
        let is_intact = |job: &Job| matches!(job.prior, Prior::Intact(_));
        let mut open: Vec<_> =
            jobs.iter_mut().filter(|job| !is_intact(job) || self.options.delivery.is_some()).collect();
        let names: Vec<_> = open.iter().map(|job| fold(job.name.as_str())).collect();
        let bindings = ledger.get::<Binding>(Table::Name, &names.iter().map(String::as_str).collect::<Vec<_>>())?;
        for (job, binding) in open.iter_mut().zip(bindings) {
            let inherited = binding.as_ref().and_then(|binding| binding.issued.clone()).filter(|it| it.key.is_none());
            if let (Prior::Nothing, Some(listing)) = (&job.prior, inherited) {
                job.prior = Prior::ListedOnly(listing);
            }
            job.binding = binding;
        }
        let is_outdated = |job: &Job| matches!(job.prior, Prior::Outdated { .. });
        let keys: Vec<_> = jobs.iter().filter(|job| is_outdated(job)).map(|job| job.manifest.key()).collect();
        let mut outlines = ledger.get::<Outline>(Table::Outline, &keys)?.into_iter();

        let describe = |job: &mut &mut Job| {
            let issued = if is_outdated(job) { outlines.next().flatten() } else { None };
            let sums = self.options.sums.as_ref();
            job.amounts = sums.map(|sums| sums.of(&job.manifest.variables, job.is_grouped)).transpose()?;
            if is_intact(job) { Ok(()) } else { outline(job, issued) }
        };
        Ok(jobs.iter_mut().map(describe).map(Result::err).collect())
    }

    fn compare(
        &mut self,
        ledger: &mut Ledger,
        job: &Job,
        fingerprint: Digest,
        entry: Entry,
        size_bytes: Option<u64>,
    ) -> Result<Prior, LedgerError> {
        let changes = self.changed_sources(ledger, entry.sources, &job.manifest.template)?.to_vec();
        let is_same = fingerprint == job.fingerprint;
        let is_there = size_bytes == Some(entry.receipt.size_bytes);
        // A new engine alters nothing.
        if is_same && is_there && changes.iter().all(|source| self.renderer.is_engine(source)) {
            return Ok(Prior::Intact(entry));
        }
        Ok(Prior::Outdated { entry, changes, has_same_record: is_same })
    }

    /// The names in a stored set that `template` would not find the same today.
    fn changed_sources(
        &mut self,
        ledger: &mut Ledger,
        set: Option<Digest>,
        template: &str,
    ) -> Result<&[String], LedgerError> {
        let by_template = self.changed_sources.entry(set).or_default();
        if !by_template.contains_key(template) {
            let stored = set.map(|set| ledger.get_one::<Sources>(Table::Sources, &set.to_string())).transpose()?;
            let differs =
                |&(name, digest): &(&str, Digest)| self.renderer.source_digest(template, name) != Some(digest);
            let names = match stored.flatten() {
                Some(sources) => sources.iter().filter(differs).map(|(name, _)| name.to_owned()).collect(),
                None => vec!["perhaps the template".to_owned()],
            };
            by_template.insert(template.into(), names);
        }
        Ok(&by_template[template])
    }
}

/// Outlines the job's record and, if an earlier outline was issued, restores its order and names what has changed.
fn outline(job: &mut Job, issued: Option<Outline>) -> Result<(), Failure> {
    job.outline = Outline::of(&job.manifest, job.is_grouped)?;
    if let (Some(issued), Prior::Outdated { changes, has_same_record, .. }) = (issued, &mut job.prior) {
        job.outline.restore_order(&mut job.manifest.variables, &issued);
        let fields = job.outline.changes_since(&issued);
        // With no changed option to explain the fingerprint, the record differs in a way that an outline cannot show.
        *has_same_record |= !fields.is_empty() && job.outline.has_record_of(&issued);
        changes.splice(0..0, fields);
    }
    Ok(())
}
