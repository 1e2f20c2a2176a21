//! Since when each queue's longest-waiting ready job has been due.
//!
//! Each priority's oldest job is at a known end of its band. A search goes from band to band, starting at the lowest
//! priority, where jobs starve, and at the oldest group. The searches of all queues take each step in one round trip.

use std::ops::Range;

use crate::model::job::{Job, Phase};
use crate::model::lists;
use crate::model::queue::Queue;
use crate::rules::{Done, Tx};
use crate::store::{Position, Reads, Scan};

/// How many priorities, and how many groups, a search looks at.
const BANDS: usize = 50;
/// How many queues are searched together, which bounds the size of a round trip.
const QUEUES: usize = 2000;

/// A question for the job at one end of a span.
struct Probe {
    /// The queue's index.
    queue: usize,
    span: Range<Position>,
    last: bool,
    /// How many more bands its search may visit. At zero, the job that it finds is the oldest of a band.
    bands: usize,
}

impl Probe {
    /// What to ask next, given where this found a job, and whether that job is among the oldest of its band.
    fn follow(self, found: Position, next: &mut Vec<Self>) -> bool {
        let Self { queue, span, last, bands } = self;
        if bands == 0 {
            return true;
        }
        let [last_in, first_in] = lists::band(found);
        // The search came from the side on which this part of the band has its oldest job, and found the other empty.
        let is_oldest = if last { &last_in } else { &first_in }.contains(&found);
        let rest = if last { span.start..last_in.start } else { first_in.end..span.end };
        if bands > 1 && !rest.is_empty() {
            next.push(Self { queue, span: rest, last, bands: bands - 1 });
        }
        if !is_oldest {
            next.extend([(last_in, true), (first_in, false)].map(|(span, last)| Self { queue, span, last, bands: 0 }));
        }
        is_oldest
    }
}

impl Tx<'_> {
    pub(super) fn with_oldest(&mut self, queues: Vec<Queue>) -> Done<Vec<(Option<i64>, Queue)>> {
        let mut oldest = Vec::with_capacity(queues.len());
        for queues in queues.chunks(QUEUES) {
            oldest.extend(self.oldest_ready_at(queues)?);
        }
        Ok(oldest.into_iter().zip(queues).collect())
    }

    fn oldest_ready_at(&mut self, queues: &[Queue]) -> Done<Vec<Option<i64>>> {
        let (mut oldest, mut probes) = (vec![None; queues.len()], Vec::new());
        for (queue, Queue { id, counts, .. }) in queues.iter().enumerate() {
            if counts.of(Phase::Ready) > 0 {
                probes.push(Probe { queue, span: lists::phase(*id, Phase::Ready), last: true, bands: BANDS });
                probes.extend((counts.grouped > 0).then(|| Probe {
                    queue,
                    span: lists::groups(*id),
                    last: false,
                    bands: BANDS,
                }));
            }
        }
        while !probes.is_empty() {
            let scan = |Probe { span, last, .. }: &Probe| Scan {
                span: span.start..=span.end,
                reverse: *last,
                skip: 0,
                limit: 1,
            };
            let found =
                self.db.store.read_all(&Reads { job_scans: probes.iter().map(scan).collect(), ..Reads::default() })?;
            for (probe, rows) in std::mem::take(&mut probes).into_iter().zip(found.job_scans) {
                let (Some(row), oldest) = (rows.first(), &mut oldest[probe.queue]) else { continue };
                if probe.follow(row.position, &mut probes) {
                    let run_at = Job::from_row(row)?.run_at;
                    *oldest = Some(oldest.map_or(run_at, |at: i64| at.min(run_at)));
                }
            }
        }
        Ok(oldest)
    }
}
