//! The store's steps on a map, with a log to undo them.

use std::collections::BTreeMap;
use std::future::ready;
use std::ops::Bound;

use jiff::{SignedDuration, Timestamp};
use semel_core::Clock;

use crate::sql::Pending;
use crate::store::{Entry, Fence, Reply, Request, Settlement, Step};
use crate::{Filter, Id, Record, State, Store, rules};

pub(super) struct Table {
    rows: BTreeMap<Id, Stored>,
    undo: Vec<(Id, Option<Stored>)>,
    clock: Box<dyn Clock>,
}

#[derive(Clone)]
struct Stored {
    record: Record,
    retention_ms: Option<i64>,
}

impl Store for Table {
    fn perform<'a>(&'a mut self, Request(step): Request<'a>) -> Pending<'a, Reply> {
        let now = self.clock.now();
        let reply = match step {
            Step::Insert(entry) if self.rows.contains_key(&entry.terms.id) => Reply::default(),
            Step::Insert(entry) => self.write(&entry.terms.id, Some(Stored::new(entry, now))),
            Step::Replace(fence, entry) => self.update(fence, |row| *row = Stored::new(entry, now)),
            Step::Renew { fence, lease_ms } => self.update(fence, |row| row.record.lease_until = later(now, lease_ms)),
            Step::Settle(fence, settlement) => self.update(fence, |row| row.settle(settlement, now)),
            Step::Complete(fence, result) => self.update(fence, |row| {
                row.settle(Settlement { result: Some(result), ..Settlement::to(State::Done) }, now)
            }),
            Step::Read { scope, key } => {
                let record = self.rows.get(&Id::new(scope, key)).map(|row| row.as_of(now));
                Reply { records: Vec::from_iter(record), ..Reply::default() }
            }
            Step::List(filter) => Reply { records: self.list(filter, now), ..Reply::default() },
            Step::Prune { scope, key, limit, .. } => self.prune(scope, key, limit, now),
            Step::Forget { scope, key } => self.write(&Id::new(scope, key), None),
        };
        Box::pin(ready(Ok(reply)))
    }
}

impl Table {
    pub(super) fn new(clock: impl Clock + 'static) -> Self {
        Self { rows: BTreeMap::new(), undo: Vec::new(), clock: Box::new(clock) }
    }

    pub(super) fn changes(&self) -> usize {
        self.undo.len()
    }

    pub(super) fn forget_changes(&mut self) {
        self.undo.clear();
    }

    pub(super) fn undo_to(&mut self, changes: usize) {
        for (id, row) in self.undo.split_off(changes).into_iter().rev() {
            self.swap(&id, row);
        }
    }

    fn swap(&mut self, id: &Id, row: Option<Stored>) -> Option<Stored> {
        match row {
            Some(row) => self.rows.insert(id.clone(), row),
            None => self.rows.remove(id),
        }
    }

    fn write(&mut self, id: &Id, row: Option<Stored>) -> Reply {
        let changed = row.is_some() || self.rows.contains_key(id);
        let before = self.swap(id, row);
        self.undo.push((id.clone(), before));
        Reply { changed: changed.into(), ..Reply::default() }
    }

    fn update(&mut self, fence: Fence<'_>, change: impl FnOnce(&mut Stored)) -> Reply {
        let fenced = self.rows.get(fence.id).filter(|Stored { record, .. }| {
            (record.owner, record.attempt, record.stored_state) == (fence.owner, fence.attempt, fence.state)
                && fence.lease_until.is_none_or(|until| until == record.lease_until)
        });
        let Some(mut row) = fenced.cloned() else { return Reply::default() };
        change(&mut row);
        self.write(fence.id, Some(row))
    }

    fn list(&self, filter: &Filter, now: Timestamp) -> Vec<Record> {
        self.rows
            .range((Bound::Excluded(&filter.after), Bound::Unbounded))
            .filter(|(id, _)| filter.scope.as_ref().is_none_or(|scope| *scope == id.scope))
            .map(|(_, row)| Record { result: None, ..row.as_of(now) })
            .filter(|record| filter.state.is_none_or(|state| state == record.state))
            .take(filter.limit as usize)
            .collect()
    }

    fn prune(&mut self, scope: Option<&str>, key: Option<&str>, limit: u32, now: Timestamp) -> Reply {
        let expired: Vec<Id> = (self.rows.iter())
            .filter(|(id, _)| scope.is_none_or(|scope| scope == id.scope) && key.is_none_or(|key| key == id.key))
            .filter(|(_, row)| row.as_of(now).expired)
            .map(|(id, _)| id.clone())
            .take(limit as usize)
            .collect();
        Reply { changed: expired.iter().map(|id| self.write(id, None).changed).sum(), ..Reply::default() }
    }
}

impl Stored {
    fn new(entry: Entry<'_>, now: Timestamp) -> Self {
        let terms = entry.terms;
        let record = Record {
            id: terms.id.clone(),
            state: entry.state,
            stored_state: entry.state,
            expired: false,
            attempt: entry.attempt,
            owner: entry.owner,
            fingerprint: terms.fingerprint,
            provider_key: entry.provider_key.map(Into::into),
            codec: entry.codec.into(),
            result: entry.result.map(Into::into),
            failure: None,
            note: entry.note.map(Into::into),
            metadata: terms.metadata.clone(),
            started_at: now,
            updated_at: now,
            lease_until: later(now, terms.lease_ms),
            expires_at: terms.retention_ms.map(|ms| later(now, ms)),
        };
        Self { record, retention_ms: terms.retention_ms }
    }

    fn settle(&mut self, settlement: Settlement<'_>, now: Timestamp) {
        let record = &mut self.record;
        record.stored_state = settlement.state;
        record.result = settlement.result.map(Into::into);
        record.failure = settlement.failure.map(Into::into).or(record.failure.take());
        record.note = settlement.note.map(Into::into).or(record.note.take());
        record.provider_key = settlement.provider_key.map(Into::into).or(record.provider_key.take());
        record.updated_at = now;
        record.expires_at = self.retention_ms.map(|ms| later(now, ms));
    }

    fn as_of(&self, now: Timestamp) -> Record {
        rules::as_of(self.record.clone(), now)
    }
}

fn later(now: Timestamp, ms: i64) -> Timestamp {
    now.checked_add(SignedDuration::from_millis(ms)).unwrap_or(Timestamp::MAX)
}
