use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use semel_core::Fingerprint;
use serde::Serialize;

use crate::codec::Json;
use crate::event::Listeners;
use crate::{Event, InvalidOperation};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const DEFAULT_RETENTION: Duration = DAY.saturating_mul(7);
const DEFAULT_LEASE: Duration = Duration::from_secs(30);
const MAX_DURATION: Duration = DAY.saturating_mul(36_500);
// Together they stay under the 2,704 bytes that a PostgreSQL index entry can hold.
const MAX_SCOPE_BYTES: usize = 512;
const MAX_KEY_BYTES: usize = 2048;
const MAX_METADATA_BYTES: usize = 64 * 1024;

/// The name of an operation.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[non_exhaustive]
pub struct Id {
    /// The kind of operation, such as `orders.create`. Keys of different scopes never meet.
    pub scope: String,
    /// What every repeat of one request has in common.
    pub key: String,
}

impl Id {
    pub(crate) fn new(scope: impl Into<String>, key: impl Into<String>) -> Self {
        Self { scope: scope.into(), key: key.into() }
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "operation {:?} in scope {:?}", self.key, self.scope)
    }
}

/// How long a finished operation is remembered. Afterwards its key is free, and a repeat runs again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retention {
    /// For this long, from 1 ms to 100 years.
    For(Duration),
    /// Until it is [forgotten](crate::forget) on purpose.
    Forever,
}

impl From<Duration> for Retention {
    fn from(duration: Duration) -> Self {
        Self::For(duration)
    }
}

/// Something that must happen once: its name, what it asks for, and how its result is kept.
///
/// By default the result is stored as JSON for 7 days, a lease lasts 30 seconds, and there is no takeover.
#[derive(Clone, Debug)]
pub struct Operation<C = Json> {
    pub(crate) terms: Terms,
    pub(crate) codec: C,
}

/// The part of an operation that does not depend on the type of its result.
#[derive(Clone, Debug)]
pub(crate) struct Terms {
    pub(crate) id: Id,
    pub(crate) fingerprint: Fingerprint,
    pub(crate) retention_ms: Option<i64>,
    pub(crate) lease_ms: i64,
    pub(crate) takeover: bool,
    pub(crate) metadata: BTreeMap<String, String>,
    pub(crate) listeners: Listeners,
}

impl Operation {
    /// Names an operation. A scope has 1 to 512 bytes and a key 1 to 2,048; neither may hold NUL.
    ///
    /// One of only white space, which is what `"$A $B"` gives when both are unset, counts as empty.
    pub fn new(
        scope: impl Into<String>,
        key: impl Into<String>,
        fingerprint: Fingerprint,
    ) -> Result<Self, InvalidOperation> {
        let id = Id::new(scope, key);
        for (field, text, limit) in [("scope", &id.scope, MAX_SCOPE_BYTES), ("key", &id.key, MAX_KEY_BYTES)] {
            check_text(field, if text.trim().is_empty() { "" } else { text }, limit)?;
        }
        let terms = Terms {
            id,
            fingerprint,
            retention_ms: Some(milliseconds("retention", DEFAULT_RETENTION)?),
            lease_ms: milliseconds("lease", DEFAULT_LEASE)?,
            takeover: false,
            metadata: BTreeMap::new(),
            listeners: Listeners::default(),
        };
        Ok(Self { terms, codec: Json })
    }
}

impl<C> Operation<C> {
    /// Sets how long the outcome is remembered. Zero is refused.
    pub fn with_retention(mut self, retention: impl Into<Retention>) -> Result<Self, InvalidOperation> {
        self.terms.retention_ms = match retention.into() {
            Retention::For(duration) => Some(milliseconds("retention", duration)?),
            Retention::Forever => None,
        };
        Ok(self)
    }

    /// Sets how long an owner may stay silent before the operation turns ambiguous. Zero is refused.
    pub fn with_lease(mut self, lease: Duration) -> Result<Self, InvalidOperation> {
        self.terms.lease_ms = milliseconds("lease", lease)?;
        Ok(self)
    }

    /// Runs an ambiguous operation again instead of reporting it. Only for an effect that is safe to repeat, such as
    /// a call to a provider that deduplicates by [`Lease::provider_key`](crate::Lease::provider_key).
    #[must_use]
    pub fn with_takeover(mut self) -> Self {
        self.terms.takeover = true;
        self
    }

    /// Stores a label for whoever inspects the record later. It is no part of the fingerprint. At most 64 KiB in all.
    pub fn with_metadata(
        mut self,
        name: impl Into<String>,
        value: impl Into<String>,
    ) -> Result<Self, InvalidOperation> {
        self.terms.metadata.insert(name.into(), value.into());
        let bytes = self.terms.metadata.iter().map(|(name, value)| name.len() + value.len()).sum();
        if bytes > MAX_METADATA_BYTES {
            return Err(InvalidOperation::TooLong { field: "metadata", bytes, limit: MAX_METADATA_BYTES });
        }
        Ok(self)
    }

    /// Stores the result with another [codec](crate::codec).
    pub fn with_codec<D>(self, codec: D) -> Operation<D> {
        Operation { terms: self.terms, codec }
    }

    /// Tells `listener` how each `execute`, `execute_leased` or `reconcile` ended, once that is committed.
    /// A listener that panics is logged, and changes nothing for the caller or the other listeners.
    #[must_use]
    pub fn with_listener(mut self, listener: impl Fn(&Event<'_>) + Send + Sync + 'static) -> Self {
        self.terms.listeners.0.push(Arc::new(listener));
        self
    }

    /// The scope and key.
    pub fn id(&self) -> &Id {
        &self.terms.id
    }

    /// The fingerprint of the request.
    pub fn fingerprint(&self) -> Fingerprint {
        self.terms.fingerprint
    }
}

pub(crate) fn check_text(field: &'static str, text: &str, limit: usize) -> Result<(), InvalidOperation> {
    if text.is_empty() {
        Err(InvalidOperation::Empty { field })
    } else if text.len() > limit {
        Err(InvalidOperation::TooLong { field, bytes: text.len(), limit })
    } else if text.contains('\0') {
        Err(InvalidOperation::Nul { field })
    } else {
        Ok(())
    }
}

fn milliseconds(field: &'static str, duration: Duration) -> Result<i64, InvalidOperation> {
    i64::try_from(duration.as_millis())
        .ok()
        .filter(|&ms| ms > 0 && duration <= MAX_DURATION)
        .ok_or(InvalidOperation::Duration { field, duration })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(scope: &str, key: &str) -> Result<Operation, InvalidOperation> {
        Operation::new(scope, key, Fingerprint::of_bytes(""))
    }

    #[test]
    fn a_lease_or_retention_of_zero_is_refused() {
        for duration in [Duration::ZERO, Duration::from_micros(999), Duration::MAX] {
            let operation = named("scope", "key").unwrap();
            let refusal = |field| InvalidOperation::Duration { field, duration };
            assert_eq!(operation.clone().with_lease(duration).unwrap_err(), refusal("lease"));
            assert_eq!(operation.with_retention(duration).unwrap_err(), refusal("retention"));
        }
    }

    #[test]
    fn names_that_a_database_cannot_keep_are_refused() {
        let message = |scope, key| named(scope, key).unwrap_err().to_string();
        assert_eq!(message("", "key"), "the scope is empty");
        assert_eq!(message("scope", " \t\r\n\u{a0}"), "the key is empty");
        assert_eq!(message("scope", "a\0b"), "the key holds a NUL character");
        assert_eq!(message("scope", &"k".repeat(2049)), "the key has 2049 bytes, and the limit is 2048");
        assert!(named("scope", "key").unwrap().with_metadata("a", "b".repeat(MAX_METADATA_BYTES)).is_err());
    }
}
