//! Loads, in sets, what the ledger and the output have on a batch, and has the [rules](super::rules) decide each job.

use std::collections::{BTreeMap, HashMap};

use semel_core::Digest;

use super::rules::{Circumstances, NameOwner, OnChange, decide};
use super::seen::Seen;
use super::task::{Content, Job, Place, Prior, Step, Task};
use super::{LocalIssuer, Records, RunError, RunOptions, intact};
use crate::key::fold;
use crate::ledger::marks::{Marks, Status};
use crate::ledger::numbers::{Allotment, allotment_row, grant_row};
use crate::ledger::{Binding, Changes, Claim, DeadLetter, Entry, Ledger, LedgerError, Origin, Table};
use crate::record::{Number, Outline, awaits_number};
use crate::{Failure, OutputKey, Renderer, Sources, code};

pub(super) struct Planner<'a> {
    local: LocalIssuer<'a>,
    options: &'a RunOptions,
    pub renderer: &'a mut dyn Renderer,
    marks: &'a Marks,
    /// By a stored set of sources and then by template: the names that have changed. Each is looked at once a run.
    changed_sources: HashMap<Option<Digest>, HashMap<String, Vec<String>>>,
    /// The rejects that a checkpoint speaks for, by offset.
    earlier_rejects: BTreeMap<u64, DeadLetter>,
    /// Whether the same record has its issued document as it is, whatever has happened to the template.
    pub overlooks_sources: bool,
}

impl<'a> Planner<'a> {
    pub(super) fn new(
        local: LocalIssuer<'a>,
        options: &'a RunOptions,
        renderer: &'a mut dyn Renderer,
        marks: &'a Marks,
        earlier_rejects: BTreeMap<u64, DeadLetter>,
    ) -> Self {
        Self {
            local,
            options,
            renderer,
            marks,
            changed_sources: HashMap::new(),
            earlier_rejects,
            overlooks_sources: false,
        }
    }

    /// Sets each job's step, and announces in the ledger the names that are about to be written.
    pub(super) fn plan(
        &mut self,
        ledger: &mut Ledger,
        seen: &mut Seen,
        batch: &mut [Task],
        on_change: OnChange,
    ) -> Result<(), RunError> {
        let mut announced = Changes::new();
        self.decide(ledger, seen, batch, on_change, &mut announced)?;
        Ok(ledger.commit(&announced)?)
    }

    /// The same, leaving it to the caller to commit what is `announced`.
    pub(super) fn decide(
        &mut self,
        ledger: &mut Ledger,
        seen: &mut Seen,
        batch: &mut [Task],
        on_change: OnChange,
        announced: &mut Changes,
    ) -> Result<(), RunError> {
        let (places, mut jobs): (Vec<&Place>, Vec<&mut Job>) = (batch.iter_mut())
            .filter_map(|Task { place, content }| match content {
                Content::Job(job) => Some((&*place, &mut **job)),
                _ => None,
            })
            .unzip();
        let faults = self.load(ledger, &mut jobs)?;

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
                is_void: self.marks.status(&place.key) == Status::Void,
            };
            job.step = fault.map_or_else(|| decide(job, circumstances), Step::reject);
            if matches!(job.step, Step::Issue | Step::Number | Step::Reissue)
                && !(job.needs_number() && awaits_number(&folded))
            {
                seen.claim_name(&folded, place.line);
                announce(job, &folded, announced);
            }
            // A job that waits is planned again, from its record as it came.
            if let Some(number) = job.number.as_ref().filter(|_| job.step != Step::Wait)
                && let Err(failure) = number.apply(&mut job.manifest)
            {
                job.step = Step::reject(failure);
            }
        }
        Ok(())
    }

    /// Fills in each job, and returns what is wrong with those that cannot be added up or given to a template.
    fn load(&mut self, ledger: &mut Ledger, jobs: &mut [&mut Job]) -> Result<Vec<Option<Failure>>, RunError> {
        let entries = ledger.entries(&jobs.iter().map(|job| job.manifest.key()).collect::<Vec<_>>())?;
        let strays = self.recall(ledger, jobs, &entries)?;
        for (job, (_, entry)) in jobs.iter_mut().zip(&entries).filter_map(|(job, entry)| Some((job, entry.as_ref()?))) {
            // Where letter case is ignored, another spelling is the issued file; elsewhere it would be a second copy.
            let issued = &entry.receipt.target.key;
            if *issued != job.name && fold(issued.as_str()) == fold(job.name.as_str()) {
                (job.name, job.manifest.output_key) = (issued.clone(), issued.to_string());
            }
        }
        let sizes = self.local.committer.sizes(&jobs.iter().map(|job| &job.name).collect::<Vec<_>>())?;
        for ((job, entry), size_bytes) in jobs.iter_mut().zip(entries).zip(sizes) {
            job.has_file = size_bytes.is_some();
            job.awaited =
                self.options.sums.as_ref().map(|sums| sums.awaited(&job.manifest.variables)).unwrap_or_default();
            job.prior = match entry {
                None if job.has_file => Prior::FileOnly,
                None => Prior::Nothing,
                Some((fingerprint, entry)) => self.compare(ledger, job, fingerprint, entry, size_bytes)?,
            };
        }
        intact::confirm(&self.local, ledger, self.options, jobs)?;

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
            // A run that died may have written the file on another day.
            if let Some(claim) = binding.as_ref().and_then(|binding| binding.claim.as_ref())
                && self.options.keep_dates
                && matches!(job.prior, Prior::FileOnly)
            {
                job.redate(claim.date);
            }
            if job.needs_number() && job.has_file {
                job.found = self.local.committer.digest(job.name.as_str())?;
            }
            job.binding = binding;
        }
        // The record of an intact document is stored with its lines in the order in which they were issued.
        let is_outdated = |job: &Job| match &job.prior {
            Prior::Intact(entry) => self.options.records == Records::Archived && !entry.is_archived,
            prior => matches!(prior, Prior::Outdated { .. }),
        };
        let keys: Vec<_> = jobs.iter().filter(|job| is_outdated(job)).map(|job| job.manifest.key()).collect();
        let mut outlines = ledger.get::<Outline>(Table::Outline, &keys)?.into_iter();

        let describe = |job: &mut &mut Job| {
            let issued = if is_outdated(job) { outlines.next().flatten() } else { None };
            let sums = self.options.sums.as_ref();
            let exports = Some(&job.exports).filter(|_| is_intact(job));
            let amounts = sums.map(|sums| sums.of(&job.manifest.variables, exports, job.is_grouped)).transpose()?;
            job.amounts = amounts.filter(|_| is_intact(job) || !job.awaits_exports());
            if is_intact(job) && issued.is_none() { Ok(()) } else { outline(job, issued) }
        };
        Ok(jobs.iter_mut().map(describe).zip(strays).map(|(result, stray)| result.err().or(stray)).collect())
    }

    /// Gives each job the date and the number that its document has, or that it was given before a crash.
    ///
    /// Returns a failure for each whose number a lost ledger issued under another name, as it would be printed twice.
    fn recall(
        &self,
        ledger: &mut Ledger,
        jobs: &mut [&mut Job],
        entries: &[Option<(Digest, Entry)>],
    ) -> Result<Vec<Option<Failure>>, LedgerError> {
        let may_have_grant = |job: &Job, entry: &Option<_>| entry.is_none() && job.series.is_some();
        let asking = jobs.iter().zip(entries).filter(|(job, entry)| may_have_grant(job, entry));
        let rows: Vec<_> = asking.map(|(job, _)| grant_row(job.manifest.key())).collect();
        let rows: Vec<_> = rows.iter().map(String::as_str).collect();
        let mut grants = ledger.get::<Number>(Table::Number, &rows)?.into_iter();
        let mut strays = Vec::new();
        for (job, entry) in jobs.iter_mut().zip(entries) {
            let grant = if may_have_grant(job, entry) { grants.next().flatten() } else { None };
            let allotment = grant.as_ref().map(|it| ledger.get_one::<Allotment>(Table::Number, &allotment_row(it)));
            let file = allotment.transpose()?.flatten().and_then(|allotment| allotment.file);
            job.number = grant.or_else(|| entry.as_ref()?.1.number.clone());
            if let Some(name) = job.number.as_ref().and_then(|it| OutputKey::new(it.name(job.name.as_str())).ok()) {
                job.name = name;
            }
            if let Some((_, entry)) = entry.as_ref().filter(|_| self.options.keep_dates) {
                job.redate(entry.date);
            }
            strays.push(file.filter(|file| fold(file.as_str()) != fold(job.name.as_str())).map(|file| {
                let message =
                    format!("it was issued as {file}, under a ledger that is lost; run it under that name first");
                Failure::new(code::COMMIT_CONFLICT, message)
            }));
        }
        Ok(strays)
    }

    fn compare(
        &mut self,
        ledger: &mut Ledger,
        job: &Job,
        fingerprint: Digest,
        entry: Entry,
        size_bytes: Option<u64>,
    ) -> Result<Prior, LedgerError> {
        let is_same = fingerprint == job.fingerprint;
        let is_there = size_bytes == Some(entry.receipt.size_bytes);
        if is_same && is_there && self.overlooks_sources {
            return Ok(Prior::Intact(entry));
        }
        let changes = self.changed_sources(ledger, entry.sources, &job.manifest.template)?.to_vec();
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

/// Says in the ledger that the job is about to write its file, unless that is known.
pub(super) fn announce(job: &mut Job, folded: &str, changes: &mut Changes) {
    let (date, has_xml) = (job.manifest.date, job.manifest.has_xml_beside());
    let claim = Some(Claim { key_sha256: Digest::of(job.manifest.key()), date, has_xml });
    let binding =
        job.binding.get_or_insert(Binding::announced(if job.has_file { Origin::Found } else { Origin::Known }));
    if binding.issued.is_none() && binding.claim != claim && (binding.claim.is_none() || !job.has_file) {
        binding.claim = claim;
        changes.put(Table::Name, folded, binding);
    }
}

/// Outlines the job's record and, if an earlier outline was issued, restores its order and names what has changed.
fn outline(job: &mut Job, issued: Option<Outline>) -> Result<(), Failure> {
    job.outline = Outline::of(&job.manifest, job.is_grouped)?;
    let Some(issued) = issued else { return Ok(()) };
    job.outline.restore_order(&mut job.manifest.variables, &issued);
    if let Prior::Outdated { changes, has_same_record, .. } = &mut job.prior {
        let fields = job.outline.changes_since(&issued);
        // With no changed option to explain the fingerprint, the record differs in a way that an outline cannot show.
        *has_same_record |= !fields.is_empty() && job.outline.has_record_of(&issued);
        changes.splice(0..0, fields);
    }
    Ok(())
}
