//! Jobs as a broker receives and reports them.

mod body;
mod settings;
mod view;

pub use body::{Body, with_entries};
pub use settings::{Backoff, BackoffKind, Dedup, OnFailure, Repeat, Settings, Timing};
pub use view::{JobView, Step};

named_enum! {
    /// Where a job is in its life.
    pub enum State {
        /// Ready to run.
        Waiting = "waiting",
        /// Ready to run, with a priority above zero.
        Prioritized = "prioritized",
        /// Its time lies ahead, from a delay or a retry's backoff.
        Delayed = "delayed",
        /// Pulled and not yet settled.
        Active = "active",
        /// Acknowledged.
        Completed = "completed",
        /// A dead letter.
        Failed = "failed",
        /// Held by the jobs that it depends on.
        WaitingChildren = "waiting-children",
        /// How counts and listings show the ready jobs of a paused queue.
        Paused = "paused",
    }
}

named_enum! {
    /// Why an attempt failed, or why a job is a dead letter.
    pub enum FailureReason {
        /// Its worker failed the attempt, or someone discarded the job.
        ExplicitFail = "explicit_fail",
        /// Its worker failed the last attempt, or said that no retry could help.
        MaxAttemptsExceeded = "max_attempts_exceeded",
        /// It ran past its `timeout`.
        Timeout = "timeout",
        /// Its lease ran out.
        Stalled = "stalled",
        /// It outlived its `ttl`. A semel broker drops such a job instead.
        TtlExpired = "ttl_expired",
        /// The connection that pulled it was lost.
        WorkerLost = "worker_lost",
        /// Anything else, such as a child's failure.
        Unknown = "unknown",
    }
}
