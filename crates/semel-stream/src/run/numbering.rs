//! Giving numbers: where each series goes on, and the reservation that comes before a document's commit.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::drafting::{Applicant, Draft};
use super::issuer::Rendered;
use super::planner::announce;
use super::rules::name_taken;
use super::seen::Seen;
use super::task::{Job, Prior, Step, Task};
use super::{LocalIssuer, Outcome, RunError};
use crate::commit::{Committer, Target};
use crate::key::{fold, is_reserved};
use crate::ledger::numbers::{ALLOTMENTS, Allotment, DOUBT_ROW, Fate, allotment_row, series_row, spelling_row};
use crate::ledger::{Binding, Changes, Ledger, Table};
use crate::record::{Number, Series, awaits_number};
use crate::{Failure, OutputKey};

/// More is a slip of the hand.
const MAX_LOST_NUMBERS: u64 = 100_000;
/// Leaves room to count on, also where numbers are read as floats.
const MAX_START: u64 = 1 << 50;

/// Why no number can be given. Nothing is numbered after it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum NumberError {
    /// The ledger was lost or set back, and may have missed numbers.
    #[error(
        "the ledger was lost or is an older copy, so the next number of {series} is not certain. By what is listed it \
         would be {next}; check that against the documents in the output and those that were sent"
    )]
    #[non_exhaustive]
    InDoubt {
        /// The series.
        series: String,
        /// The least that the next count can be.
        next: u64,
    },
    /// The number to start from would leave a gap, or repeat a number.
    #[error("the next number of {series} is {next}, so it cannot go on from {wanted}")]
    #[non_exhaustive]
    Start {
        /// The series.
        series: String,
        /// Its next count.
        next: u64,
        /// What was asked for.
        wanted: u64,
    },
    /// Files are named by their numbers, and some may be the documents of the very records that would be numbered.
    #[error(
        "{file} has no known record, so numbering from {wanted} could issue its document twice. First run the input \
         that it was made from, going on from {next}; if that input is gone, move such files out of the output"
    )]
    #[non_exhaustive]
    Unmatched {
        /// One such file.
        file: String,
        /// The next count by what is listed.
        next: u64,
        /// What was asked for.
        wanted: u64,
    },
    /// Two series spell this number alike.
    #[error("the number {0} has been given in another series; put a separator beside the pattern's counter")]
    Taken(String),
}

#[derive(Default)]
pub(super) struct Numbering {
    /// Where the first series that needs a number is to go on. It holds once, also over many runs.
    from: Option<u64>,
    /// The series that it went to, in this run.
    continued: Option<String>,
    starts: HashMap<String, u64>,
    has_seen_unnumbered: bool,
    /// Written with the first reservation.
    pending: Changes,
    is_confirmed: bool,
}

impl Numbering {
    pub(super) fn new(from: Option<u64>) -> Self {
        Self { from, ..Self::default() }
    }

    /// Forgets where the series stood, as after another has given numbers. Nothing may be in flight.
    pub(super) fn start_anew(&mut self, from: Option<u64>) {
        *self = Self { has_seen_unnumbered: self.has_seen_unnumbered, ..Self::new(from) };
    }

    /// The jobs of a planned batch that need numbers. `tell` hears of each series that begins.
    pub(super) fn applicants(
        &mut self,
        committer: &dyn Committer,
        ledger: &mut Ledger,
        batch: &[Task],
        tell: &mut dyn FnMut(&str),
    ) -> Result<Vec<Applicant>, RunError> {
        let is_unnumbered =
            |job: &Job| job.step == Step::Issue && job.series.is_none() && matches!(job.prior, Prior::Nothing);
        if !self.has_seen_unnumbered && batch.iter().filter_map(Task::job).any(is_unnumbered) {
            self.has_seen_unnumbered = true;
            if let Some(series) = all_series(ledger)?.first() {
                tell(&format!("this output numbers its documents, as in {series}, and this run gives no numbers"));
            }
        }
        let mut applicants = Vec::new();
        for job in batch.iter().filter_map(Task::job).filter(|job| job.step == Step::Number) {
            let Some(series) = job.series.clone() else { continue };
            if !self.starts.contains_key(&series.name) {
                let start = self.start(ledger, &series, awaits_number(job.name.as_str()).then_some(committer), tell)?;
                self.starts.insert(series.name.clone(), start);
            }
            let mut manifest = job.pinned_manifest();
            // Other bytes could not be committed, and must fail before they take a number.
            if manifest.content_hash.is_none() && job.has_file {
                manifest.content_hash = job.found.map(|digest| digest.to_string());
            }
            applicants.push(Applicant { manifest, start: self.starts[&series.name], series });
        }
        Ok(applicants)
    }

    /// `named_by_number` is the output, if only its number ties a file there to its record.
    fn start(
        &mut self,
        ledger: &mut Ledger,
        series: &Series,
        named_by_number: Option<&dyn Committer>,
        tell: &mut dyn FnMut(&str),
    ) -> Result<u64, RunError> {
        let stored = ledger.get_one::<u64>(Table::Number, &series_row(&series.name))?;
        let doubt = ledger.get_one::<BTreeSet<String>>(Table::Number, DOUBT_ROW)?;
        let doubt = doubt.filter(|settled| !self.is_confirmed && !settled.contains(&series.name));
        let (name, next) = (series.name.clone(), stored.unwrap_or(1));
        // A value that was left in a project file is no answer to a doubt.
        let is_spent = match self.from {
            Some(wanted) if doubt.is_none() || wanted != next => was_heeded(ledger, wanted)?,
            _ => false,
        };
        let Some(wanted) = self.from.take().filter(|_| !is_spent) else {
            if doubt.is_some() {
                return Err(NumberError::InDoubt { series: name, next }.into());
            } else if stored.is_none() && (is_spent || self.continued.is_some()) {
                let other = self.continued.as_deref().unwrap_or("an earlier one");
                tell(&format!("the series {name} begins at 1; the number to start from was used for {other}"));
            }
            return Ok(next);
        };
        let most = match (stored, &doubt) {
            (None, _) => MAX_START,
            (Some(_), None) => next,
            (Some(_), Some(_)) => next + MAX_LOST_NUMBERS,
        };
        if wanted > most || wanted < stored.unwrap_or(0) {
            return Err(NumberError::Start { series: name, next, wanted }.into());
        }
        if let Some(committer) = named_by_number.filter(|_| doubt.is_some() && wanted > next)
            && let Some(file) = unmatched_file(committer, ledger)?
        {
            return Err(NumberError::Unmatched { file, next, wanted }.into());
        }
        self.continued = Some(name.clone());
        for n in stored.into_iter().flat_map(|next| next..wanted) {
            Allotment { number: series.number(n), fate: Fate::Lost, key: None, file: None }.add(&mut self.pending);
        }
        self.pending.put(Table::Number, &spent_row(wanted), &name).put(Table::Number, &series_row(&name), &wanted);
        match doubt {
            // The list was right, so no run died after it was written.
            Some(_) if wanted == next => {
                self.is_confirmed = true;
                self.pending.remove(Table::Number, DOUBT_ROW);
            }
            Some(mut settled) => {
                settled.insert(name);
                self.pending.put(Table::Number, DOUBT_ROW, &settled);
            }
            None => {}
        }
        Ok(wanted)
    }

    /// Reserves the numbers of `drafts`, which answer the batch's [`Step::Number`]s, and then commits their documents.
    pub(super) fn commit(
        &mut self,
        local: &LocalIssuer<'_>,
        ledger: &mut Ledger,
        seen: &mut Seen,
        batch: &mut [Task],
        drafts: Vec<Draft>,
    ) -> Result<Vec<Outcome>, RunError> {
        let mut changes = Changes::new();
        let jobs = batch.iter_mut().filter_map(Task::job_mut).filter(|(_, job)| job.step == Step::Number);
        let rendered = self.reserve(local, ledger, seen, jobs.collect(), drafts, &mut changes)?;
        if !changes.is_empty() {
            // No copy of the ledger from before these numbers may pass for a current one.
            ledger.commit_held(changes)?;
        }
        let jobs = batch.iter().filter_map(Task::job).filter(|job| job.step == Step::Number);
        local.commit(rendered, &jobs.map(|job| job.manifest.clone()).collect::<Vec<_>>())
    }

    /// Gives the jobs, each with its line, their numbers, and adds the reservations to `changes`.
    pub(super) fn reserve(
        &mut self,
        local: &LocalIssuer<'_>,
        ledger: &mut Ledger,
        seen: &mut Seen,
        jobs: Vec<(u64, &mut Job)>,
        drafts: Vec<Draft>,
        changes: &mut Changes,
    ) -> Result<Vec<Outcome<Rendered>>, RunError> {
        let spellings: Vec<_> = drafts.iter().filter_map(|draft| Some(&draft.done()?.0.number)).collect();
        let rows: Vec<_> = spellings.iter().map(|number| spelling_row(number)).collect();
        let earlier = ledger.get::<String>(Table::Number, &rows.iter().map(String::as_str).collect::<Vec<_>>())?;
        let mut unique = BTreeSet::new();
        if let Some((number, _)) = spellings.iter().zip(earlier).find(|(it, old)| old.is_some() || !unique.insert(*it))
        {
            return Err(NumberError::Taken(number.to_string()).into());
        }

        if !rows.is_empty() && !self.pending.is_empty() {
            changes.add(std::mem::take(&mut self.pending));
            ledger.balance = None;
        }
        let mut rendered = Vec::new();
        for ((line, job), draft) in jobs.into_iter().zip(drafts) {
            let mut named = Ok(());
            if let Outcome::Done((number, _)) = &draft {
                let key = Some(job.manifest.key().to_owned());
                Allotment { number: number.clone(), fate: Fate::Reserved, key, file: None }.add(changes);
                job.number = Some(number.clone());
                named = number.apply(&mut job.manifest);
                if named.is_ok() && awaits_number(job.name.as_str()) {
                    named = name(local, ledger, seen, job, line, changes)?;
                }
            }
            let target = Target::new(local.committer.scheme(), job.name.clone());
            rendered.push(draft.and_then(|(_, document)| {
                named.map_or_else(Outcome::rejected, |()| Outcome::Done(Rendered { document, target }))
            }));
        }
        Ok(rendered)
    }
}

fn spent_row(wanted: u64) -> String {
    format!("from:{wanted}")
}

fn all_series(ledger: &mut Ledger) -> Result<Vec<String>, RunError> {
    let prefix = series_row("");
    ledger.scan::<u64>(Table::Number, &prefix).map(|row| Ok(row?.0[prefix.len()..].to_owned())).collect()
}

/// Whether some series went on from `n` on a person's word. The list of numbers shows that without the ledger.
fn was_heeded(ledger: &mut Ledger, n: u64) -> Result<bool, RunError> {
    for series in all_series(ledger)? {
        let row = |n| allotment_row(&Number { number: String::new(), series: series.clone(), n });
        let found = ledger.get::<Allotment>(Table::Number, &[&row(n.wrapping_sub(1)), &row(n)])?;
        if found.iter().map(|it| it.as_ref().is_some_and(|it| it.fate != Fate::Lost)).eq([false, true]) {
            return Ok(true);
        }
    }
    Ok(ledger.get_one::<String>(Table::Number, &spent_row(n))?.is_some())
}

/// A document in the output that neither a receipt nor the list of numbers ties to a key.
fn unmatched_file(committer: &dyn Committer, ledger: &mut Ledger) -> Result<Option<String>, RunError> {
    let mut files: BTreeMap<_, _> = committer.list()?.into_iter().map(|name| (fold(&name), name)).collect();
    files.retain(|folded, _| !is_reserved(folded) && folded.ends_with(".pdf"));
    for row in ledger.scan::<Binding>(Table::Name, "") {
        let (folded, binding) = row?;
        (binding.key().is_some() || binding.claim.is_some()).then(|| files.remove(&folded));
    }
    for row in ledger.scan::<Allotment>(Table::Number, ALLOTMENTS) {
        row?.1.file.map(|file| files.remove(&fold(file.as_str())));
    }
    Ok(files.into_values().next())
}

/// Does for a name that holds its number what the planner does for the others.
fn name(
    local: &LocalIssuer<'_>,
    ledger: &mut Ledger,
    seen: &mut Seen,
    job: &mut Job,
    line: u64,
    changes: &mut Changes,
) -> Result<Result<(), Failure>, RunError> {
    job.name = match OutputKey::new(&*job.manifest.output_key) {
        Ok(name) => name,
        Err(error) => return Ok(Err(Failure::invalid(error.to_string()))),
    };
    let folded = fold(job.name.as_str());
    job.binding = ledger.get_one::<Binding>(Table::Name, &folded)?;
    if job.binding.as_ref().is_some_and(|binding| binding.issued.is_some()) || seen.name_claim(&folded).is_some() {
        return Ok(Err(name_taken(job, "another document")));
    }
    job.has_file = local.committer.sizes(&[&job.name])?.iter().any(Option::is_some);
    seen.claim_name(&folded, line);
    announce(job, &folded, changes);
    Ok(Ok(()))
}
