//! Putting a batch's calls, and the parked calls that they wake, to the engine. Nothing is sent from here.

use std::collections::VecDeque;
use std::time::Duration;

use semel_queue::store::StoreError;
use semel_queue::{Answer, Batch};
use semel_wire::reply;

use super::parked::{Parked, Subject, Turn};
use crate::inbox::Pending;
use crate::limits::{BATCH_BYTES, BATCH_JOBS};

/// How many calls of each woken line are loaded for together, as long as all before them were served.
const WAVES: [usize; 3] = [2, 64, usize::MAX];

/// The calls of one batch. Whatever goes wrong, each is in one of these lists, or parked, or answered.
#[derive(Default)]
pub(super) struct Decisions {
    /// Not yet put to the engine.
    pub(super) open: VecDeque<Pending>,
    /// With what to do once the batch is committed.
    pub(super) decided: Vec<(Pending, Answer)>,
    /// Waiting for a later batch, behind a command of their session that goes in chunks.
    pub(super) deferred: Vec<Pending>,
    /// Waiting for their connection to read its replies.
    pub(super) held: Vec<Pending>,
    pub(super) jobs: usize,
    now: i64,
    reply_bytes: usize,
    chunking: Vec<u64>,
}

impl Decisions {
    pub(super) fn new(open: VecDeque<Pending>, now: i64) -> Self {
        Self { decided: Vec::with_capacity(open.len()), open, now, ..Self::default() }
    }

    pub(super) fn decide(&mut self, batch: &mut Batch<'_>, parked: &mut Parked) -> Result<(), StoreError> {
        batch.prefetch(self.open.iter().map(|pending| &pending.call))?;
        // Calls that were woken earlier have waited longest, and go first.
        let alone = self.open.front().is_some_and(|pending| pending.suspect);
        if !alone {
            self.serve_woken(batch, parked)?;
        }
        self.serve_open(batch, parked)?;
        if !alone {
            self.serve_woken(batch, parked)?;
        }
        Ok(())
    }

    fn serve_open(&mut self, batch: &mut Batch<'_>, parked: &mut Parked) -> Result<(), StoreError> {
        let mut first = true;
        while let Some(next) = self.open.front().filter(|_| first || self.reply_bytes < BATCH_BYTES) {
            first = false;
            let fetcher = next.session().filter(|_| next.fetches);
            // A disconnect has no session, and must not overtake that session's calls either.
            if next.session().map_or(!self.deferred.is_empty(), |session| self.chunking.contains(&session.id)) {
                self.deferred.extend(self.open.pop_front());
            } else if fetcher.is_some_and(|session| session.is_gone()) {
                self.open.pop_front().into_iter().for_each(|pending| pending.refuse("The connection is closed"));
            } else if fetcher.is_some_and(|session| !session.outbox.has_room()) {
                self.held.extend(self.open.pop_front());
            } else {
                let answer = batch.apply(&next.call)?;
                if let Some(pending) = self.open.pop_front() {
                    self.place(pending, answer, parked);
                }
            }
        }
        Ok(())
    }

    fn place(&mut self, pending: Pending, answer: Answer, parked: &mut Parked) {
        let Answer::Park { on, timeout_ms, retry_at, otherwise } = answer else { return self.record(pending, answer) };
        if parked.has_room_for(&pending) {
            let subject = Subject::from(on);
            parked.park(pending, subject.clone(), Duration::from_millis(timeout_ms.max(0) as u64), otherwise);
            parked.retry(&subject, retry_at);
        } else if let Some(requester) = &pending.requester {
            let refusal = reply::error(&requester.id, "Too many requests are waiting; let some finish first");
            self.record(pending, Answer::Reply(refusal));
        }
    }

    fn record(&mut self, pending: Pending, answer: Answer) {
        match &answer {
            Answer::Reply(frame) => self.reply_bytes += frame.len(),
            Answer::Again(_) => self.chunking.extend(pending.session().map(|session| session.id)),
            _ => {}
        }
        self.jobs += pending.jobs;
        self.decided.push((pending, answer));
    }

    fn serve_woken(&mut self, batch: &mut Batch<'_>, parked: &mut Parked) -> Result<(), StoreError> {
        batch.take_woken().into_iter().for_each(|queue| parked.wake(Subject::Queue(queue)));
        // Each line with the last turn that was served in it.
        let mut lines: Vec<_> = parked.take_woken().into_iter().map(|subject| (subject, 0)).collect();
        for wave in WAVES {
            if lines.is_empty() {
                break;
            }
            let calls = lines.iter().flat_map(|(subject, last)| parked.in_line(subject, *last).take(wave));
            batch.prefetch(calls.take(2 * BATCH_JOBS).map(|(_, pending)| &pending.call))?;
            for (subject, last) in std::mem::take(&mut lines) {
                lines.extend(self.serve_line(&subject, last, wave, batch, parked)?.map(|last| (subject, last)));
            }
        }
        Ok(())
    }

    /// Serves up to `wave` calls behind the turn `last`, and returns the turn to go on from, if any.
    ///
    /// It stops at the first call that parks again, so one job costs one pull however many workers wait.
    fn serve_line(
        &mut self,
        subject: &Subject,
        mut last: Turn,
        wave: usize,
        batch: &mut Batch<'_>,
        parked: &mut Parked,
    ) -> Result<Option<Turn>, StoreError> {
        for _ in 0..wave {
            let Some((turn, next)) = parked.in_line(subject, last).next() else { return Ok(None) };
            last = turn;
            if self.reply_bytes >= BATCH_BYTES || self.jobs >= 2 * BATCH_JOBS {
                parked.wake(subject.clone());
                return Ok(None);
            }
            if next.session().is_some_and(|session| session.is_gone()) {
                continue;
            }
            if next.session().is_some_and(|session| !session.outbox.has_room()) {
                parked.retry(subject, Some(self.now + super::SLOW_READER_POLL.as_millis() as i64));
                continue;
            }
            match batch.apply(&next.call)? {
                Answer::Park { retry_at, .. } => {
                    parked.retry(subject, retry_at);
                    return Ok(None);
                }
                answer => {
                    if let Some((pending, _)) = parked.remove(turn) {
                        self.record(pending, answer);
                    }
                }
            }
        }
        Ok(Some(last))
    }
}
