//! The seam between the rules and a store. Every step is one atomic statement, and every change is conditional, so
//! the steps are safe inside a transaction and outside one.

use std::time::Duration;

use futures_util::future::BoxFuture;
use jiff::Timestamp;

use crate::operation::Terms;
use crate::{Filter, Id, Record, State, StoreError};

/// Where operations are recorded: a pool, a connection, an open transaction or a memory store.
///
/// Every [`sql::Driver`](crate::sql::Driver) is one, and its page lists them.
#[diagnostic::on_unimplemented(note = "each database driver needs its feature of semel-once turned on")]
pub trait Store {
    #[doc(hidden)]
    fn joins_transaction(&self) -> bool {
        false
    }

    #[doc(hidden)]
    fn hold_lease(&mut self, _lease: Duration) {}

    #[doc(hidden)]
    fn perform<'a>(&'a mut self, request: Request<'a>) -> BoxFuture<'a, Result<Reply, StoreError>>;
}

/// Public only because [`Store`] mentions it: no other crate can name it.
pub struct Request<'a>(pub(crate) Step<'a>);

/// Public only because [`Store`] mentions it: no other crate can name it.
#[derive(Default)]
pub struct Reply {
    pub(crate) changed: u64,
    pub(crate) records: Vec<Record>,
    /// The latest expiry that a [`Step::Prune`] deleted.
    pub(crate) pruned_to_ms: i64,
}

#[derive(Clone, Copy)]
pub(crate) enum Step<'a> {
    /// Adds the record unless there is one or a rival is adding it. Never waits for the rival's commit.
    Insert(Entry<'a>),
    /// Replaces the fenced record, likewise.
    Replace(Fence<'a>, Entry<'a>),
    Renew {
        fence: Fence<'a>,
        lease_ms: i64,
    },
    Settle(Fence<'a>, Settlement<'a>),
    /// Settles as done a claim of the same transaction. The retention may run from the claim, which spares an index.
    #[cfg_attr(not(any(feature = "tokio", feature = "rusqlite")), allow(dead_code, reason = "no driver is turned on"))]
    Complete(Fence<'a>, &'a [u8]),
    Read {
        scope: &'a str,
        key: &'a str,
    },
    List(&'a Filter),
    /// Deletes up to `limit` expired records, the oldest first, starting at an expiry of `from_ms`.
    Prune {
        scope: Option<&'a str>,
        key: Option<&'a str>,
        from_ms: i64,
        limit: u32,
    },
    Forget {
        scope: &'a str,
        key: &'a str,
    },
}

/// A new attempt.
#[derive(Clone, Copy)]
pub(crate) struct Entry<'a> {
    pub(crate) terms: &'a Terms,
    pub(crate) state: State,
    pub(crate) attempt: u64,
    pub(crate) owner: i64,
    pub(crate) provider_key: Option<&'a str>,
    pub(crate) codec: &'static str,
    pub(crate) result: Option<&'a [u8]>,
    pub(crate) note: Option<&'a str>,
}

/// What a record must still hold for a change to apply.
#[derive(Clone, Copy)]
pub(crate) struct Fence<'a> {
    pub(crate) id: &'a Id,
    pub(crate) owner: i64,
    pub(crate) attempt: u64,
    pub(crate) state: State,
    pub(crate) lease_until: Option<Timestamp>,
}

/// The end of an attempt. It also starts the retention. Of the texts, `None` keeps what is stored.
#[derive(Clone, Copy)]
pub(crate) struct Settlement<'a> {
    pub(crate) state: State,
    pub(crate) result: Option<&'a [u8]>,
    pub(crate) failure: Option<&'a str>,
    pub(crate) note: Option<&'a str>,
    pub(crate) provider_key: Option<&'a str>,
}

impl Settlement<'_> {
    pub(crate) fn to(state: State) -> Self {
        Self { state, result: None, failure: None, note: None, provider_key: None }
    }
}

/// Performs a conditional step, and says whether it applied.
pub(crate) async fn change(store: &mut impl Store, step: Step<'_>) -> Result<bool, StoreError> {
    Ok(store.perform(Request(step)).await?.changed > 0)
}

pub(crate) async fn read(store: &mut impl Store, scope: &str, key: &str) -> Result<Option<Record>, StoreError> {
    Ok(store.perform(Request(Step::Read { scope, key })).await?.records.pop())
}
