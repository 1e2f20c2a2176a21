//! How a job's queue, phase and turn become its [`Position`].

use std::ops::Range;

use super::job::Phase;
use super::queue::QueueId;
use crate::store::{JobKey, Position};

pub(crate) const MAX_QUEUE_ID: QueueId = (1 << 28) - 1;
pub(crate) const MAX_GROUP_NUMBER: u64 = (1 << 34) - 1;

/// A ready job's rank is its band, from its priority, above these bits, and its turn in the band below.
const BAND_SHIFT: u32 = 43;
/// Set in a turn that is a time, which puts it after every last-in-first-out turn.
const FIRST_IN: i64 = 1 << 42;

impl Position {
    pub(crate) fn next(self) -> Self {
        Self { key: self.key.saturating_add(1), ..self }
    }
}

pub(crate) fn list(queue: QueueId, phase: Phase) -> i64 {
    i64::from(queue) << 3 | phase as i64
}

pub(crate) fn group_list(queue: QueueId, number: u64) -> i64 {
    1 << 62 | i64::from(queue) << 34 | number as i64
}

pub(crate) fn queue_of(list: i64) -> QueueId {
    (if list >> 62 == 0 { list >> 3 } else { list >> 34 }) as QueueId & MAX_QUEUE_ID
}

pub(crate) fn ready_rank(priority: i32, grouped: bool, lifo: bool, key: JobKey, since: i64) -> i64 {
    let band = i64::from(if grouped { priority - (1 << 20) } else { -priority });
    let turn = if lifo { !key & (FIRST_IN - 1) } else { FIRST_IN | since.clamp(0, FIRST_IN - 1) };
    band << BAND_SHIFT | turn
}

/// The jobs of one list with ranks from `first` to `last`. No job stands at either end.
pub(crate) fn ranked(list: i64, first: i64, last: i64) -> Range<Position> {
    Position { list, rank: first, key: 0 }..Position { list, rank: last, key: JobKey::MAX }
}

pub(crate) fn whole(list: i64) -> Range<Position> {
    ranked(list, i64::MIN, i64::MAX)
}

/// A queue's jobs in one phase, but for the ready jobs of groups.
pub(crate) fn phase(queue: QueueId, phase: Phase) -> Range<Position> {
    whole(list(queue, phase))
}

/// The ready jobs outside groups, with a priority above zero or without.
pub(crate) fn ready(queue: QueueId, prioritized: bool) -> Range<Position> {
    let list = list(queue, Phase::Ready);
    if prioritized { ranked(list, i64::MIN, -1) } else { ranked(list, 0, i64::MAX) }
}

/// The ready jobs of all of a queue's groups.
pub(crate) fn groups(queue: QueueId) -> Range<Position> {
    whole(group_list(queue, 0)).start..whole(group_list(queue, MAX_GROUP_NUMBER)).end
}

/// Every job of a queue.
pub(crate) fn everything(queue: QueueId) -> [Range<Position>; 2] {
    [phase(queue, Phase::Ready).start..phase(queue, Phase::Removed).end, groups(queue)]
}

/// The last-in-first-out jobs and the others that share a ready job's list and priority.
pub(crate) fn band(position: Position) -> [Range<Position>; 2] {
    let first = position.rank >> BAND_SHIFT << BAND_SHIFT;
    [first, first | FIRST_IN].map(|start| ranked(position.list, start, start | (FIRST_IN - 1)))
}
