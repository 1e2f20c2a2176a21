//! What goes into a batch, and what comes out.

use std::ops::Range;
use std::sync::Arc;

use semel_wire::command::{Extension, ReqId, Sweep, Write};
use semel_wire::event::Event;

use crate::access::Scope;
use crate::rules::bulk::Part;
use crate::rules::loss::Abandoned;
use crate::rules::sweep::Swept;
use crate::rules::webhook::commands::Progress;
use crate::store::{Changes, JobKey, Position};
use crate::{SkippedTicks, Webhook};

/// One piece of work for the engine. Applying it does not use it up, so a batch that was rolled back can be run again.
#[derive(Debug, Clone)]
pub struct Call {
    pub(crate) session: u64,
    pub(crate) id: ReqId,
    pub(crate) work: Work,
    pub(crate) scope: Scope,
}

#[derive(Debug, Clone)]
pub(crate) enum Work {
    Command(Write),
    Extension(Extension, Progress),
    Rest(Arc<Write>, Part),
    SweepOn(Sweep, Swept),
    MoveDeadlines(Range<Position>),
    Disconnected,
    FreeLeases(Abandoned),
    ForgetSession,
    WebhookResult(String, bool),
}

impl Call {
    /// A client's command. `session` names its connection, and no other of any broker on the store, past or present.
    pub fn new(session: u64, id: ReqId, command: Write) -> Self {
        Self::of(session, id, Work::Command(command))
    }

    /// The same for a command that is an [`Extension`].
    pub fn extension(session: u64, id: ReqId, command: Extension) -> Self {
        Self::of(session, id, Work::Extension(command, Progress::default()))
    }

    /// The client lost this connection: frees the leases that it never renewed, and forgets its workers.
    ///
    /// A broker that is stopping does not send this, so that leases outlive a restart.
    pub fn disconnected(session: u64) -> Self {
        Self::of(session, ReqId::default(), Work::Disconnected)
    }

    /// Counts the final outcome of one [`Notice`].
    pub fn webhook_result(webhook_id: impl Into<String>, delivered: bool) -> Self {
        Self::of(0, ReqId::default(), Work::WebhookResult(webhook_id.into(), delivered))
    }

    fn of(session: u64, id: ReqId, work: Work) -> Self {
        Self { session, id, work, scope: Scope::default() }
    }

    /// Hides from the command whatever belongs to a queue outside `scope`. The queues that it names itself are for
    /// [`Grant::check`](crate::access::Grant::check) to refuse.
    #[must_use]
    pub fn within(self, scope: Scope) -> Self {
        Self { scope, ..self }
    }

    /// The next step of the same request.
    pub(crate) fn followed_by(&self, work: Work) -> Self {
        Self { session: self.session, id: self.id.clone(), work, scope: self.scope.clone() }
    }

    /// The connection that it came from.
    pub fn session(&self) -> u64 {
        self.session
    }

    /// The id that its reply carries.
    pub fn id(&self) -> &ReqId {
        &self.id
    }
}

/// What to do about a [`Call`] once its batch is durable.
#[derive(Debug)]
pub enum Answer {
    /// Send this frame.
    Reply(Vec<u8>),
    /// Nothing.
    Silent,
    /// A part of the work is done. Submit this for the rest.
    Again(Call),
    /// There is nothing to give yet. Apply the same call again when that may have changed.
    Park {
        /// What would change it.
        on: Wake,
        /// How long the client waits, counted from the first time that the call was parked.
        timeout_ms: i64,
        /// When a rate limit lifts, which wakes nobody by itself.
        retry_at: Option<i64>,
        /// The frame to send when the wait is over.
        otherwise: Vec<u8>,
    },
}

/// What a parked call waits for.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Wake {
    /// This queue to appear in [`Outcome::woken`].
    Queue(Arc<str>),
    /// This job to appear in [`Outcome::ended`].
    Job(JobKey),
}

/// A webhook to call.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Notice {
    /// Which.
    pub webhook: Arc<Webhook>,
    /// The event's name for webhooks, such as `job.completed`.
    pub name: &'static str,
    /// What happened.
    pub event: Event,
}

/// What a batch decided. Nothing of it may be shown to anyone until the changes are durable.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Outcome {
    /// What to write.
    pub changes: Changes,
    /// What happened in the queues that have subscribers, in order.
    pub events: Vec<Event>,
    /// The webhooks to call, unless [`Batch::webhook_round`](crate::Batch::webhook_round) stored their calls.
    pub notices: Vec<Notice>,
    /// The queues in which a pull may now find more than before.
    pub woken: Vec<Arc<str>>,
    /// The jobs that completed, failed for good or were removed.
    pub ended: Vec<JobKey>,
    /// The ticks of schedules that added no job, which belong in the log.
    pub skipped_ticks: Vec<SkippedTicks>,
    /// When to run a batch even if no call has come. It may be due already.
    pub next_timer: Option<i64>,
}
