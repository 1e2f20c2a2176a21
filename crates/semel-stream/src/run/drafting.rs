//! Rendering with provisional numbers. A record that fails takes none, so what was rendered after it is done again.

use std::collections::{HashMap, VecDeque};
use std::panic::resume_unwind;
use std::thread;

use super::{Issuer, LocalIssuer, Outcome, RunError};
use crate::record::{Number, Series};
use crate::{Document, Manifest};

/// The share of the records between two failures that may be in flight, and so be wasted by the next.
const RISKED_SHARE: u64 = 10;

/// A record that needs a number.
pub(super) struct Applicant {
    pub manifest: Manifest,
    pub series: Series,
    /// The series' next count when the run first met it.
    pub start: u64,
}

/// Each batch hands this to the next once its numbers are certain.
#[derive(Default)]
pub(super) struct Counters {
    next: HashMap<String, u64>,
    drafted: u64,
    failed: u64,
}

pub(super) type Draft = Outcome<(Number, Document)>;

/// Answers in the order of `applicants`. The numbers of those that succeed follow each other without a gap.
pub(super) fn draft(
    issuer: &dyn Issuer,
    local: &LocalIssuer<'_>,
    applicants: &[Applicant],
    counters: &mut Counters,
) -> Result<Vec<Draft>, RunError> {
    for Applicant { series, start, .. } in applicants {
        counters.next.entry(series.name.clone()).or_insert(*start);
    }
    let lanes = issuer.batches_in_flight().max(2);
    let render = |manifests: &[Manifest]| issuer.draft(manifests).unwrap_or_else(|| local.documents(manifests));
    let mut drafts = Vec::new();
    thread::scope(|scope| {
        'again: while drafts.len() < applicants.len() {
            let (mut rest, mut hoped, mut running) = (&applicants[drafts.len()..], HashMap::new(), VecDeque::new());
            loop {
                while running.len() < lanes && !rest.is_empty() {
                    let chunk;
                    (chunk, rest) = rest.split_at(counters.chunk_size(issuer, lanes).min(rest.len()));
                    let (mut numbers, mut manifests) = (Vec::new(), Vec::new());
                    for Applicant { manifest, series, .. } in chunk {
                        let n = hoped.entry(&series.name).or_insert(counters.next[&series.name]);
                        let (number, mut manifest) = (series.number(*n), manifest.clone());
                        *n += 1;
                        number.apply(&mut manifest).map_err(|failure| RunError::Input(failure.into()))?;
                        manifest.terms.number = Some(number.number.clone());
                        numbers.push(number);
                        manifests.push(manifest);
                    }
                    running
                        .push_back((numbers, thread::Builder::new().spawn_scoped(scope, move || render(&manifests))?));
                }
                let Some((numbers, lane)) = running.pop_front() else { break };
                let mut outcomes = lane.join().unwrap_or_else(|panic| resume_unwind(panic))?.into_iter();
                for number in numbers {
                    let next = counters.next.entry(number.series.clone()).or_default();
                    if number.n != *next {
                        continue 'again;
                    }
                    let outcome = outcomes.next().unwrap_or(Outcome::Abandoned);
                    match outcome {
                        Outcome::Done(_) => *next += 1,
                        Outcome::Rejected(..) => counters.failed += 1,
                        Outcome::Abandoned => return Ok(()),
                    }
                    counters.drafted += 1;
                    drafts.push(outcome.and_then(|document| Outcome::Done((number, document))));
                }
            }
        }
        Ok::<_, RunError>(())
    })?;
    drafts.resize_with(applicants.len(), || Outcome::Abandoned);
    Ok(drafts)
}

impl Counters {
    /// Few while failures are frequent, and never too few to keep the workers busy.
    fn chunk_size(&self, issuer: &dyn Issuer, lanes: usize) -> usize {
        let most = issuer.max_batch_size().max(1);
        let risked = self.drafted / (self.failed + 1) / RISKED_SHARE / lanes as u64;
        (risked as usize).clamp(most.div_ceil(32), most)
    }
}
