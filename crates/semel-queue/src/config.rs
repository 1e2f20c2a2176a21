use semel_wire::limits::DAY_MS;

use crate::access::Scope;

/// What an operator chooses. Brokers that share a store should agree on it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    /// How long a completed job is kept, if not for ever. Its custom id stays taken that long.
    pub completed_max_age_ms: Option<i64>,
    /// How many completed jobs each queue keeps, if not all.
    pub completed_max_count: Option<u64>,
    /// How long a push's operation key is remembered. A day by default.
    pub operation_key_ms: i64,
    /// The IANA time zone that a schedule or repeating job is given if its pattern names none. Otherwise that is UTC.
    pub timezone: Option<String>,
}

impl Default for Config {
    fn default() -> Self {
        Self { completed_max_age_ms: None, completed_max_count: None, operation_key_ms: DAY_MS, timezone: None }
    }
}

/// What only the process knows: who asks, and figures for the statistics commands.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Host {
    /// How long it has run.
    pub uptime_ms: u64,
    /// How many clients are connected to it.
    pub connections: u64,
    /// Its resident memory.
    pub memory_bytes: u64,
    /// The size of the store.
    pub storage_bytes: u64,
    /// What is wrong with the store, in words fit for clients.
    pub storage_error: Option<String>,
    /// The queues that the asker may see. Whatever belongs to another is left out of the answer.
    pub scope: Scope,
}
