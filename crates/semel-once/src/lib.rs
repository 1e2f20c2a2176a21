//! Idempotent operations inside your own SQL transaction, and leases for outside effects.
