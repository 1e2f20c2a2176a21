//! Makes every driver a store: steps into parameters, rows into records.

use std::time::Duration;

use futures_util::TryFutureExt;
use jiff::Timestamp;
use semel_core::Digest;

use super::statements::Statements;
use super::{Driver, Pending, Row, Value};
use crate::store::{Entry, Fence, Reply, Request, Step};
use crate::{Id, Record, State, Store, StoreError, rules};

impl<D: Driver> Store for D {
    fn joins_transaction(&self) -> bool {
        self.in_transaction()
    }

    fn hold_lease(&mut self, lease: Duration) {
        // A heartbeat has two thirds of the lease to notice the silence, connect again and be answered.
        self.limit_silence(lease / 8);
    }

    fn perform<'a>(&'a mut self, Request(step): Request<'a>) -> Pending<'a, Reply> {
        let sql = Statements::of(self.dialect());
        match step {
            Step::Insert(entry) => changes(self.run_change(&sql.insert, entry_values(entry))),
            Step::Replace(fence, entry) => {
                let mut values = entry_values(entry);
                values.extend(fence_values(fence));
                changes(self.run_change(&sql.replace, values))
            }
            Step::Renew { fence, lease_ms } => changes(self.run_change(&sql.renew, fenced(fence, [lease_ms.into()]))),
            Step::Settle(fence, end) => {
                let state = end.state.as_str();
                let values =
                    [state.into(), end.result.into(), end.failure.into(), end.note.into(), end.provider_key.into()];
                changes(self.run_change(&sql.settle, fenced(fence, values)))
            }
            Step::Complete(Fence { id, owner, attempt, .. }, result) => {
                let (scope, key) = (id.scope.as_str().into(), id.key.as_str().into());
                let values = vec![scope, key, owner.into(), attempt.cast_signed().into(), result.into()];
                changes(self.run_change(&sql.complete, values))
            }
            Step::Read { scope, key } => records(self.run_query(&sql.read, vec![scope.into(), key.into()])),
            Step::List(filter) => {
                let (statement, scope) = match &filter.scope {
                    Some(scope) => (&sql.list_scope, scope.as_str()),
                    None => (&sql.list_all, filter.after.scope.as_str()),
                };
                let (key, state) = (filter.after.key.as_str(), filter.state.map(State::as_str));
                let values = vec![scope.into(), key.into(), state.into(), i64::from(filter.limit).into()];
                records(self.run_query(statement, values))
            }
            Step::Prune { scope, key, from_ms, limit } => pruned(
                self.run_query(&sql.prune, vec![scope.into(), from_ms.into(), i64::from(limit).into(), key.into()]),
            ),
            Step::Forget { scope, key } => changes(self.run_change(&sql.forget, vec![scope.into(), key.into()])),
        }
    }
}

fn entry_values(entry: Entry<'_>) -> Vec<Value<'_>> {
    let terms = entry.terms;
    let metadata = (!terms.metadata.is_empty()).then(|| serde_json::json!(terms.metadata).to_string());
    vec![
        terms.id.scope.as_str().into(),
        terms.id.key.as_str().into(),
        entry.state.as_str().into(),
        entry.attempt.cast_signed().into(),
        entry.owner.into(),
        terms.fingerprint.as_bytes().as_slice().into(),
        entry.provider_key.into(),
        entry.codec.into(),
        entry.result.into(),
        entry.note.into(),
        metadata.into(),
        terms.retention_ms.into(),
        terms.lease_ms.into(),
    ]
}

fn fence_values(fence: Fence<'_>) -> [Value<'_>; 4] {
    let lease_until_ms = fence.lease_until.map(Timestamp::as_millisecond);
    [fence.owner.into(), fence.attempt.cast_signed().into(), fence.state.as_str().into(), lease_until_ms.into()]
}

fn fenced<'a>(fence: Fence<'a>, rest: impl IntoIterator<Item = Value<'a>>) -> Vec<Value<'a>> {
    let name = [fence.id.scope.as_str().into(), fence.id.key.as_str().into()];
    name.into_iter().chain(fence_values(fence)).chain(rest).collect()
}

fn changes(count: Pending<'_, u64>) -> Pending<'_, Reply> {
    Box::pin(count.map_ok(|changed| Reply { changed, ..Reply::default() }))
}

fn records(rows: Pending<'_, Vec<Row>>) -> Pending<'_, Reply> {
    Box::pin(async {
        let records = rows.await?.into_iter().map(record).collect::<Result<_, _>>()?;
        Ok(Reply { records, ..Reply::default() })
    })
}

fn pruned(rows: Pending<'_, Vec<Row>>) -> Pending<'_, Reply> {
    Box::pin(async {
        let mut reply = Reply::default();
        for mut row in rows.await? {
            reply.changed += 1;
            reply.pruned_to_ms = reply.pruned_to_ms.max(row.integer("expires_at_ms")?);
        }
        Ok(reply)
    })
}

fn record(mut row: Row) -> Result<Record, StoreError> {
    let now = timestamp(row.integer("clock")?)?;
    let id = Id::new(row.text("scope")?, row.text("key")?);
    let state = readable("state", row.text("state")?.parse())?;
    let record = Record {
        id,
        state,
        stored_state: state,
        expired: false,
        attempt: readable("attempt", row.integer("attempt")?.try_into())?,
        owner: row.integer("owner")?,
        fingerprint: Digest::from_bytes(readable("fingerprint", row.bytes("fingerprint")?.try_into())?).into(),
        provider_key: row.optional_text("provider_key")?,
        codec: row.text("codec")?,
        result: row.optional_bytes("result")?,
        failure: row.optional_text("failure")?,
        note: row.optional_text("note")?,
        metadata: match row.optional_text("metadata")? {
            Some(json) => readable("metadata", serde_json::from_str(&json))?,
            None => Default::default(),
        },
        started_at: timestamp(row.integer("started_at_ms")?)?,
        updated_at: timestamp(row.integer("updated_at_ms")?)?,
        lease_until: timestamp(row.integer("lease_until_ms")?)?,
        expires_at: row.optional_integer("expires_at_ms")?.map(timestamp).transpose()?,
    };
    Ok(rules::as_of(record, now))
}

fn timestamp(ms: i64) -> Result<Timestamp, StoreError> {
    readable("time", Timestamp::from_millisecond(ms))
}

fn readable<T, E>(column: &'static str, parsed: Result<T, E>) -> Result<T, StoreError> {
    parsed.map_err(|_| StoreError::Corrupt(column))
}
