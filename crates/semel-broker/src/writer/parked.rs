//! Long polls and `WaitJob` calls that wait for something to happen. They hold no transaction and block nothing.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use semel_queue::Wake;
use semel_queue::store::JobKey;

use crate::inbox::Pending;
use crate::limits::{PARKED, PARKED_PER_CONNECTION};

/// What a call waits on.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Subject {
    Queue(Arc<str>),
    Job(JobKey),
}

impl From<Wake> for Subject {
    fn from(wake: Wake) -> Self {
        match wake {
            Wake::Queue(queue) => Self::Queue(queue),
            Wake::Job(key) => Self::Job(key),
        }
    }
}

/// Parked calls are numbered as they come, which is the order they are served in.
pub(super) type Turn = u64;

struct Entry {
    pending: Pending,
    subject: Subject,
    deadline: Instant,
    /// The reply if the deadline comes first.
    otherwise: Vec<u8>,
}

#[derive(Default)]
struct Line {
    turns: BTreeSet<Turn>,
    /// When a delay or a rate limit may have passed. It belongs to the line, so that it outlives any one call.
    retry_at: Option<i64>,
}

#[derive(Default)]
pub(super) struct Parked {
    entries: BTreeMap<Turn, Entry>,
    lines: HashMap<Subject, Line>,
    by_session: BTreeSet<(u64, Turn)>,
    deadlines: BTreeSet<(Instant, Turn)>,
    retries: BTreeSet<(i64, Subject)>,
    woken: BTreeSet<Subject>,
    last_turn: Turn,
}

impl Parked {
    pub(super) fn has_room_for(&self, pending: &Pending) -> bool {
        self.entries.len() < PARKED
            && pending.session().is_some_and(|session| session.parked.load(Relaxed) < PARKED_PER_CONNECTION)
    }

    pub(super) fn park(&mut self, mut pending: Pending, subject: Subject, timeout: Duration, otherwise: Vec<u8>) {
        self.last_turn += 1;
        // The time that it waits for a job is not the broker's.
        pending.timed = None;
        let (turn, deadline) = (self.last_turn, pending.arrived + timeout);
        if let Some(requester) = &mut pending.requester {
            requester.ticket = None;
            requester.session.parked.fetch_add(1, Relaxed);
            self.by_session.insert((requester.session.id, turn));
        }
        self.lines.entry(subject.clone()).or_default().turns.insert(turn);
        self.deadlines.insert((deadline, turn));
        self.entries.insert(turn, Entry { pending, subject, deadline, otherwise });
    }

    /// Takes a call out, with the reply that says that nothing happened.
    pub(super) fn remove(&mut self, turn: Turn) -> Option<(Pending, Vec<u8>)> {
        let Entry { pending, subject, deadline, otherwise } = self.entries.remove(&turn)?;
        self.deadlines.remove(&(deadline, turn));
        if let Some(session) = pending.session() {
            session.parked.fetch_sub(1, Relaxed);
            self.by_session.remove(&(session.id, turn));
        }
        if let Some(line) = self.lines.get_mut(&subject) {
            line.turns.remove(&turn);
            if line.turns.is_empty()
                && let Some(Line { retry_at: Some(at), .. }) = self.lines.remove(&subject)
            {
                self.retries.remove(&(at, subject));
            }
        }
        Some((pending, otherwise))
    }

    /// Wakes `subject` at the time `at`, unless it is to wake sooner.
    pub(super) fn retry(&mut self, subject: &Subject, at: Option<i64>) {
        let Some((line, at)) = self.lines.get_mut(subject).zip(at) else { return };
        if line.retry_at.is_none_or(|planned| at < planned) {
            if let Some(planned) = line.retry_at.replace(at) {
                self.retries.remove(&(planned, subject.clone()));
            }
            self.retries.insert((at, subject.clone()));
        }
    }

    pub(super) fn wake(&mut self, subject: Subject) {
        if self.lines.contains_key(&subject) {
            self.woken.insert(subject);
        }
    }

    pub(super) fn wake_all(&mut self) {
        self.woken.extend(self.lines.keys().cloned());
    }

    pub(super) fn any_woken(&self) -> bool {
        !self.woken.is_empty()
    }

    pub(super) fn take_woken(&mut self) -> BTreeSet<Subject> {
        std::mem::take(&mut self.woken)
    }

    /// The calls that are in line after `turn`.
    pub(super) fn in_line(&self, subject: &Subject, turn: Turn) -> impl Iterator<Item = (Turn, &Pending)> + use<'_> {
        let turns = self.lines.get(subject).into_iter().flat_map(move |line| line.turns.range(turn + 1..));
        turns.filter_map(|turn| Some((*turn, &self.entries.get(turn)?.pending)))
    }

    /// Answers the calls whose time is up, and wakes the lines whose retry has come.
    pub(super) fn advance(&mut self, instant: Instant, now: i64) {
        while let Some(&(_, turn)) = self.deadlines.first().filter(|(deadline, _)| *deadline <= instant) {
            self.give_up(turn);
        }
        while self.retries.first().is_some_and(|(at, _)| *at <= now)
            && let Some((_, subject)) = self.retries.pop_first()
        {
            self.lines.entry(subject.clone()).and_modify(|line| line.retry_at = None);
            self.wake(subject);
        }
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.deadlines.first().map(|(deadline, _)| *deadline)
    }

    pub(super) fn next_retry(&self) -> Option<i64> {
        self.retries.first().map(|(at, _)| *at)
    }

    pub(super) fn release_session(&mut self, session: u64) {
        while let Some(&(_, turn)) = self.by_session.range((session, 0)..=(session, Turn::MAX)).next() {
            self.give_up(turn);
        }
    }

    pub(super) fn release_all(&mut self) {
        while let Some(&turn) = self.entries.keys().next() {
            self.give_up(turn);
        }
    }

    fn give_up(&mut self, turn: Turn) {
        if let Some((pending, otherwise)) = self.remove(turn) {
            pending.answer(otherwise);
        }
    }
}
