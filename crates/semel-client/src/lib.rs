//! Queue, worker and flows for semel and bunqueue brokers.
//!
//! ```no_run
//! use semel_client::{Connection, Job, JobError, Worker};
//! use serde::{Deserialize, Serialize};
//!
//! #[derive(Serialize, Deserialize)]
//! struct Email {
//!     to: String,
//! }
//!
//! async fn send(job: Job<Email>) -> Result<(), JobError> {
//!     println!("writing to {}", job.data.to);
//!     Ok(())
//! }
//!
//! # async fn example() -> Result<(), semel_client::Error> {
//! let emails = Connection::new("127.0.0.1:6789").queue::<Email>("emails");
//! emails.add("welcome", &Email { to: "ada@example.com".into() }).await?;
//! Worker::new(&emails, send).concurrency(8).run().await?;
//! # Ok(())
//! # }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Add, list, pause, limit or clean jobs | [`Queue`] |
//! | Run jobs | [`Worker`] |
//! | Take steps that happen once, sleep, or wait for a signal | [`Job::step`] |
//! | Read, await or change one job | [`JobHandle`] |
//! | Await many jobs, or follow a queue | [`Results`], [`Events`] |
//! | Add jobs that wait for one another | [`FlowProducer`] |
//! | Add jobs on a timetable | [`Schedule`] |
//! | Add a job in your own SQL transaction | `outbox::enqueue`, with the feature `outbox` |
//! | Commit a handler's SQL writes once | `Job::run_once`, with the feature `run-once` |
//! | Run the broker inside your program or test | `Connection::embedded`, with the feature `embedded` |
//!
//! A call that fails in transit is never repeated behind your back. [`Error::is_ambiguous`] says whether the broker
//! may have acted, and a job id or an operation key makes repeating it safe.

mod connection;
mod error;
mod events;
mod flow;
mod job;
mod monitor;
#[cfg(feature = "outbox")]
pub mod outbox;
mod queue;
mod results;
#[cfg(feature = "run-once")]
mod run_once;
mod saturating;
mod schedule;
mod time;
mod webhooks;
mod worker;

pub use connection::{Connection, ConnectionBuilder, Telemetry, Tls};
pub use error::Error;
pub use events::{Event, EventKind, Events};
pub use flow::FlowProducer;
pub use job::{
    Cause, Child, Finding, JobHandle, JobInfo, JobState, LogEntry, LogLevel, Outcome, Progress, StepAttempt, StepInfo,
    StepKind, StepState, Transition, Undoing, Why,
};
pub use monitor::{BrokerInfo, BrokerStats, QueueSummary, WorkerInfo};
pub use queue::{
    Counts, DeadLetter, DeadLetterConfig, DeadLetterFilter, DeadLetterStats, FailedAttempt, Group, Limits, Listing,
    NewJob, Queue, RateLimit, StallConfig, Submitted,
};
pub use results::Results;
pub use schedule::{Schedule, ScheduleInfo};
/// The broker itself, for [`Connection::embedded`].
#[cfg(feature = "embedded")]
pub use semel_broker as broker;
pub use semel_wire::flow::{Flow, FlowError, FlowJob, JobFault, SnapshotError};
pub use semel_wire::options::{Backoff, Deduplication, JobOptions, OnFailure, OptionError, Repeat};
pub use semel_wire::payload::{Payload, PayloadError};
pub use time::Timestamp;
pub use webhooks::{Webhook, WebhookCall, WebhookCallState, WebhookEvent, WebhookInfo};
pub use worker::{Job, JobError, Lease, RunningWorker, Step, StepRun, Worker, WorkerEvent, WorkerStats};
