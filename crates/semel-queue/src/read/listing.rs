//! Listing a queue's jobs. These reads go straight to the store, so passing over a million rows takes no memory.

use std::ops::Range;

use semel_wire::command::{Page, ReqId};
use semel_wire::job::State;

use crate::model::job::{Job, Phase};
use crate::model::lists;
use crate::model::queue::Queue;
use crate::rules::show::{REPLY_BYTES, shown_bytes};
use crate::rules::sweep::spans_of;
use crate::rules::{Done, Frame, Ruled, Tx, ok_with};
use crate::store::{Position, Scan};

/// Up to this many matching jobs are sorted by creation time. More are listed in the order of their lists.
const SORTED_JOBS: u64 = 2000;
/// How many rows a filtered walk reads at a time.
const WALK_JOBS: usize = 2000;
/// How many jobs that it does not want such a walk passes over before it gives up.
const UNWANTED_JOBS: usize = 200_000;

/// Drops the jobs that would not fit in a reply that shows each `copies` times. Says whether there were any.
pub(super) fn fit(jobs: &mut Vec<Job>, copies: usize) -> bool {
    let (all, mut bytes) = (jobs.len(), 0);
    let fitting = jobs.iter().take_while(|job| {
        bytes += copies * shown_bytes(job);
        bytes <= REPLY_BYTES
    });
    jobs.truncate(fitting.count().max(1));
    jobs.len() < all
}

/// The part of a listing that is still to be made.
pub(super) struct Cursor {
    skip: usize,
    limit: usize,
    reverse: bool,
    /// Whether the search stopped short, so that jobs may be missing.
    pub gave_up: bool,
    pub jobs: Vec<Job>,
}

impl Cursor {
    pub(super) fn new(skip: usize, limit: usize, reverse: bool) -> Self {
        Self { skip, limit, reverse, gave_up: false, jobs: Vec::new() }
    }

    /// One that takes nothing, and whose [`Self::passed_over`] is therefore a count.
    pub(super) fn counting() -> Self {
        Self::new(usize::MAX, 1, false)
    }

    pub(super) fn passed_over(&self) -> u64 {
        (usize::MAX - self.skip) as u64
    }

    /// How many more matching jobs it would skip or take.
    fn appetite(&self) -> usize {
        self.skip.saturating_add(self.limit - self.jobs.len())
    }
}

/// The states that a page asks for and that have jobs.
fn listed_states(queue: &Queue, page: &Page) -> Vec<State> {
    use State::{Active, Completed, Delayed, Failed, Paused, Prioritized, Waiting, WaitingChildren};
    let mut states = vec![Completed, Failed, Active, Prioritized, Waiting, Paused, Delayed, WaitingChildren];
    states.retain(|state| (page.states.is_empty() || page.states.contains(state)) && queue.count(*state) > 0);
    states
}

impl Tx<'_> {
    fn rows(&mut self, span: &Range<Position>, reverse: bool, skip: usize, limit: usize) -> Done<Vec<Job>> {
        if span.is_empty() || limit == 0 {
            return Ok(Vec::new());
        }
        self.db
            .store
            .scan_jobs(&Scan { span: span.start..=span.end, reverse, skip, limit })?
            .iter()
            .map(Job::from_row)
            .collect()
    }

    pub(super) fn end_of(&mut self, span: &Range<Position>, last: bool) -> Done<Option<Job>> {
        Ok(self.rows(span, last, 0, 1)?.pop())
    }

    pub(super) fn count_rows(&mut self, span: &Range<Position>, limit: usize) -> Done<usize> {
        if span.is_empty() || limit == 0 { Ok(0) } else { self.db.store.count_jobs(&(span.start..=span.end), limit) }
    }

    /// Adds a span's jobs to a listing.
    pub(super) fn list_all(&mut self, cursor: &mut Cursor, span: &Range<Position>) -> Done {
        let room = cursor.limit - cursor.jobs.len();
        let jobs = self.rows(span, cursor.reverse, cursor.skip, room)?;
        cursor.skip -= if jobs.is_empty() && room > 0 { self.count_rows(span, cursor.skip)? } else { cursor.skip };
        cursor.jobs.extend(jobs);
        Ok(())
    }

    /// Adds those of a span's jobs that are `wanted` to a listing. It holds `at_most` so many.
    pub(super) fn list_some(
        &mut self,
        cursor: &mut Cursor,
        mut span: Range<Position>,
        mut at_most: u64,
        wanted: impl Fn(&Job) -> bool,
    ) -> Done {
        let mut unwanted = 0;
        while cursor.jobs.len() < cursor.limit && at_most > 0 {
            if unwanted >= UNWANTED_JOBS {
                cursor.gave_up = true;
                break;
            }
            let mut jobs = self.rows(&span, cursor.reverse, 0, WALK_JOBS)?;
            let last = jobs.get(WALK_JOBS - 1).map(|job| job.position);
            jobs.retain(&wanted);
            unwanted += WALK_JOBS - jobs.len();
            at_most = at_most.saturating_sub(jobs.len() as u64);
            for job in jobs {
                match cursor.skip.checked_sub(1) {
                    Some(skip) => cursor.skip = skip,
                    None => cursor.jobs.extend((cursor.jobs.len() < cursor.limit).then_some(job)),
                }
            }
            match last {
                Some(last) if cursor.reverse => span.end = Position { key: last.key - 1, ..last },
                Some(last) => span.start = last.next(),
                None => break,
            }
        }
        Ok(())
    }

    /// By the time of their creation, if they are few.
    pub(super) fn list(&mut self, queue: &Queue, page: &Page) -> Done<Cursor> {
        let states = listed_states(queue, page);
        if states.iter().map(|&state| queue.count(state)).sum::<u64>() > SORTED_JOBS {
            return self.list_in_turn(queue, page);
        }
        let mut cursor = Cursor::new(0, SORTED_JOBS as usize, false);
        for state in states {
            self.list_state(&mut cursor, queue, state)?;
        }
        cursor.jobs.sort_by_key(|job| (job.created_at, job.key()));
        if !page.ascending {
            cursor.jobs.reverse();
        }
        cursor.jobs = cursor.jobs.into_iter().skip(page.offset).take(page.limit).collect();
        Ok(cursor)
    }

    /// In the order of their lists. Groups take turns, which no list can show, so each group's jobs stay together.
    pub(super) fn list_in_turn(&mut self, queue: &Queue, page: &Page) -> Done<Cursor> {
        let mut states = listed_states(queue, page);
        let all_ready = states.contains(&State::Prioritized) && states.contains(&State::Waiting);
        states.retain(|&state| !(all_ready && state == State::Prioritized));
        let mut cursor = Cursor::new(page.offset, page.limit, !page.ascending);
        let mut ready = [lists::phase(queue.id, Phase::Ready), lists::groups(queue.id)];
        if cursor.reverse {
            states.reverse();
            ready.reverse();
        }
        for state in states {
            match state {
                State::Waiting if all_ready => ready.iter().try_for_each(|span| self.list_all(&mut cursor, span))?,
                _ => self.list_state(&mut cursor, queue, state)?,
            }
            if cursor.gave_up {
                break;
            }
        }
        Ok(cursor)
    }

    fn list_state(&mut self, cursor: &mut Cursor, queue: &Queue, state: State) -> Done {
        let (mut spans, appetite) = (spans_of(queue, state), cursor.appetite());
        if cursor.reverse {
            spans.reverse();
        }
        for span in spans {
            // Only the lists of groups mix the two ready states.
            if state != State::Paused && span == lists::groups(queue.id) && queue.counts.prioritized > 0 {
                let unseen = queue.count(state).saturating_sub((appetite - cursor.appetite()) as u64);
                self.list_some(cursor, span, unseen, |job| job.state() == state)?;
            } else {
                self.list_all(cursor, &span)?;
            }
        }
        Ok(())
    }

    pub(super) fn read_jobs(&mut self, id: &ReqId, queue: &Queue, listed: Cursor) -> Ruled<Frame> {
        let Cursor { mut jobs, gave_up, .. } = listed;
        let truncated = fit(&mut jobs, 1) || gave_up;
        let jobs = self.detail(jobs)?;
        ok_with(id, |reply| {
            let mut list = reply.put_some("truncated", truncated.then_some(true)).array("jobs");
            for job in &jobs {
                let is_paused = queue.paused && job.job().phase == Phase::Ready;
                job.write(&mut list.map(), Some(if is_paused { State::Paused } else { job.job().state() }));
            }
        })
    }
}
