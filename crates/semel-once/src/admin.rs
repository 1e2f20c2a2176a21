//! Setting up, inspecting and tidying a store.

use crate::sql::{self, Driver};
use crate::store::{self, Request, Step};
use crate::{Id, Record, State, Store, StoreError};

const PRUNE_BATCH: u32 = 1000;

/// Creates or upgrades the tables, in the connection's current schema. Safe to call at every start, from many
/// processes at once. Tables that are up to date are only read, and those of a later release are refused untouched.
///
/// [`sql::OPERATIONS`] has the same SQL for your own migration tool.
pub async fn migrate(mut driver: impl Driver) -> Result<(), StoreError> {
    sql::OPERATIONS.apply(&mut driver).await
}

/// Reads one record, even if it has expired.
pub async fn get(mut store: impl Store, scope: &str, key: &str) -> Result<Option<Record>, StoreError> {
    store::read(&mut store, scope, key).await
}

/// Which records to [`list`]. The default is the first 1,000 of all.
#[derive(Clone, Debug)]
pub struct Filter {
    pub(crate) scope: Option<String>,
    pub(crate) state: Option<State>,
    pub(crate) after: Id,
    pub(crate) limit: u32,
}

impl Default for Filter {
    fn default() -> Self {
        Self { scope: None, state: None, after: Id::new("", ""), limit: 1000 }
    }
}

impl Filter {
    /// Only this scope.
    #[must_use]
    pub fn scope(self, scope: impl Into<String>) -> Self {
        Self { scope: Some(scope.into()), ..self }
    }

    /// Only this state.
    #[must_use]
    pub fn state(self, state: State) -> Self {
        Self { state: Some(state), ..self }
    }

    /// The page that follows the one which ended with `last`.
    #[must_use]
    pub fn after(self, last: &Record) -> Self {
        Self { after: last.id.clone(), ..self }
    }

    /// At most this many.
    #[must_use]
    pub fn limit(self, limit: u32) -> Self {
        Self { limit, ..self }
    }
}

/// Reads a page of records without their results, ordered by the bytes of scope and key.
pub async fn list(mut store: impl Store, filter: &Filter) -> Result<Vec<Record>, StoreError> {
    Ok(store.perform(Request(Step::List(filter))).await?.records)
}

/// Deletes the expired records of one scope or of all, and returns how many. Running and ambiguous ones stay.
///
/// It works in statements of 1,000 records, so no lock is held for long.
pub async fn prune(store: impl Store, scope: Option<&str>) -> Result<u64, StoreError> {
    prune_matching(store, scope, None).await
}

/// Deletes one record if it has expired, and returns whether it had.
pub async fn prune_one(store: impl Store, scope: &str, key: &str) -> Result<bool, StoreError> {
    Ok(prune_matching(store, Some(scope), Some(key)).await? > 0)
}

async fn prune_matching(mut store: impl Store, scope: Option<&str>, key: Option<&str>) -> Result<u64, StoreError> {
    let (mut total, mut from_ms) = (0, i64::MIN);
    loop {
        let batch = store.perform(Request(Step::Prune { scope, key, from_ms, limit: PRUNE_BATCH })).await?;
        total += batch.changed;
        if batch.changed < PRUNE_BATCH.into() {
            return Ok(total);
        }
        from_ms = batch.pruned_to_ms;
    }
}

/// Deletes one record in any state, and returns whether there was one.
///
/// This gives up the guarantee for that key: the next call runs as a first attempt, with any fingerprint.
pub async fn forget(mut store: impl Store, scope: &str, key: &str) -> Result<bool, StoreError> {
    store::change(&mut store, Step::Forget { scope, key }).await
}
