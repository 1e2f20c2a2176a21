//! The running broker as its front ends see it. TCP and HTTP route every command through here.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use backon::{ConstantBuilder, Retryable};
use bytes::Bytes;
use semel_queue::access::Scope;
use semel_queue::store::{Snapshot, StoreError};
use semel_queue::{Config, Host};
use semel_wire::command::{Command, Local, ReqId};
use semel_wire::{frame, reply};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::access::{Caller, Tokens};
use crate::clock::system_time_ms;
use crate::health::{Fault, Health};
use crate::inbox::{Inbox, Message, Pending, Requester, Subscription};
use crate::limits::{
    LARGE_REQUESTS_BYTES, OUTAGE_PATIENCE, OWN_BYTES, READERS, REQUEST_OVERHEAD_BYTES, SMALL_CALLS_BYTES,
    UNSENT_TOTAL_BYTES,
};
use crate::outbox::Outboxes;
use crate::request::{Asked, Question, Request};
use crate::room::{Held, Room};
use crate::session::{INTERNAL_ERROR, Session};
use crate::store::{Snapshots, is_outage};
use crate::{Options, lock, webhook};

pub(crate) struct Handle {
    pub(crate) tokens: Arc<Tokens>,
    pub(crate) health: Arc<Health>,
    /// Cancelled when the broker starts to shut down.
    pub(crate) stopping: CancellationToken,
    /// The connections that may still send something to the writer.
    pub(crate) intakes: TaskTracker,
    /// Cancelled once the writer has given its last answer.
    pub(crate) writer_ended: CancellationToken,
    /// Open TCP connections.
    pub(crate) connections: AtomicUsize,
    pub(crate) inbox: Inbox,
    pub(crate) large_requests: Room,
    /// Permits are bytes of what comes through [`Handle::call`] and is not large.
    small_calls: Arc<Semaphore>,
    outboxes: Arc<Outboxes>,
    snapshots: Box<dyn Snapshots>,
    readers: Arc<Semaphore>,
    rules: Config,
    allow_private_webhooks: bool,
    pub(crate) started: Instant,
    /// The owner of whatever is pulled through [`Handle::call`]. Sessions count up from it.
    first_session: u64,
    sessions: AtomicU64,
    /// When memory and storage were last measured, and their sizes then.
    sizes: Mutex<Option<(Instant, u64, u64)>>,
}

/// What is left to do for a request once it has been looked at.
pub(crate) enum Routed {
    Answered,
    Write(Pending),
    Read(ReqId, Question, Held),
}

impl Handle {
    pub(crate) fn new(
        options: &Options,
        tokens: Arc<Tokens>,
        snapshots: Box<dyn Snapshots>,
        inbox: Inbox,
        health: Arc<Health>,
        random: u64,
    ) -> Arc<Self> {
        Arc::new(Self {
            tokens,
            health,
            stopping: CancellationToken::new(),
            intakes: TaskTracker::new(),
            writer_ended: CancellationToken::new(),
            connections: AtomicUsize::new(0),
            inbox,
            large_requests: Room::new(LARGE_REQUESTS_BYTES, frame::MAX_BYTES),
            small_calls: Arc::new(Semaphore::new(SMALL_CALLS_BYTES)),
            outboxes: Outboxes::new(UNSENT_TOTAL_BYTES),
            snapshots,
            readers: Arc::new(Semaphore::new(READERS)),
            rules: options.rules(),
            allow_private_webhooks: options.allow_private_webhooks,
            started: Instant::now(),
            first_session: random >> 2,
            sessions: AtomicU64::new(1),
            sizes: Mutex::new(None),
        })
    }

    /// A session that owns its leases and workers. It can do nothing until it is told its [caller](Session::admit).
    pub(crate) fn connect(&self) -> Arc<Session> {
        let id = self.first_session + self.sessions.fetch_add(1, Relaxed);
        Session::new(id, id, self.outboxes.open(id))
    }

    /// Runs a command that was parsed from `bytes` bytes, and returns the reply's map.
    ///
    /// `None` means that the outcome is unknown, because the broker stopped or the token was revoked meanwhile.
    /// Dropping the future does not take back a write.
    pub(crate) async fn call(self: &Arc<Self>, caller: &Caller, request: Request, bytes: usize) -> Option<Bytes> {
        let memory = match bytes {
            ..=OWN_BYTES => Held::of(&self.small_calls, bytes + REQUEST_OVERHEAD_BYTES).await,
            _ => self.large_requests.take(bytes).await,
        };
        let id = self.first_session + self.sessions.fetch_add(1, Relaxed);
        let session = Session::new(id, self.first_session, self.outboxes.open(id));
        session.admit(caller.clone());
        let _abandon = CloseOnDrop(&session);
        match self.route(&session, request, bytes, memory).await {
            Routed::Answered => {}
            Routed::Write(pending) => self.inbox.send(Message::Calls(vec![pending])),
            Routed::Read(id, read, _memory) => session.outbox.send(self.read(caller, id, read).await.into()),
        }
        let frame = tokio::select! {
            biased;
            frame = session.outbox.only_frame() => frame,
            () = self.writer_ended.cancelled() => None,
            () = caller.revoked() => None,
        };
        frame.map(|frame| frame.slice(frame::HEADER_BYTES..))
    }

    /// Answers a request on the spot, or says who must. `memory` is held for as long as the request is.
    ///
    /// Every command of every front end passes the check here, and no other way leads to the writer.
    pub(crate) async fn route(
        &self,
        session: &Arc<Session>,
        Request { id, asked }: Request,
        bytes: usize,
        memory: Held,
    ) -> Routed {
        let Some(caller) = session.caller() else {
            // A client would take a refusal as final, though its token may only have been changed.
            session.outbox.close();
            return Routed::Answered;
        };
        let requester = |id, memory| Requester { session: session.clone(), id, ticket: Some(session.ticket(memory)) };
        let permitted = asked.as_ref().map_or(Ok(()), |asked| caller.permit_command(&asked.rule()));
        let command = match permitted.and(asked) {
            Ok(Asked::Extension(command)) if command.only_reads() => {
                return Routed::Read(id, Question::Extension(command), memory);
            }
            Ok(Asked::Extension(command)) => {
                return Routed::Write(Pending::extension(requester(id, memory), command, bytes).by(caller));
            }
            Ok(Asked::Command(command)) => Ok(command),
            Err(refusal) => Err(refusal),
        };
        let reply = match command {
            Err(refusal) => reply::error(&id, &refusal.to_string()),
            Ok(Command::Read(read)) => return Routed::Read(id, Question::Command(read), memory),
            Ok(Command::Write(write)) => {
                if let Some(url) = write.webhook_url()
                    && let Err(refusal) = webhook::vet(url, self.allow_private_webhooks).await
                {
                    reply::error(&id, &refusal.to_string())
                } else {
                    return Routed::Write(Pending::request(requester(id, memory), write, bytes).by(caller));
                }
            }
            Ok(Command::Local(Local::Subscribe { queue, kinds })) => {
                self.inbox.send(Message::Subscribe(Some(Subscription { queue, kinds }), requester(id, memory)));
                return Routed::Answered;
            }
            Ok(Command::Local(Local::Unsubscribe)) => {
                self.inbox.send(Message::Subscribe(None, requester(id, memory)));
                return Routed::Answered;
            }
            Ok(Command::Local(local)) => self.answer(caller, &id, &local),
        };
        session.outbox.send(reply.into());
        Routed::Answered
    }

    fn answer(&self, caller: &Caller, id: &ReqId, command: &Local) -> Vec<u8> {
        match command {
            Local::Auth(token) => match self.tokens.holder(token) {
                Some(holder) if holder.is(caller) => reply::ok(id, |_| {}),
                // Its leases, parked pulls and subscription would pass to the other.
                Some(_) => reply::error(id, "This connection has another token; open a new one for this token"),
                None => reply::error(id, "Invalid token"),
            },
            Local::Hello => reply::ok(id, |map| {
                map.put("protocolVersion", semel_wire::PROTOCOL_VERSION)
                    .put("capabilities", [&semel_wire::CAPABILITIES, semel_wire::MORE_CAPABILITIES].concat());
                map.put("server", "semel").put("version", env!("CARGO_PKG_VERSION"));
            }),
            Local::Ping => reply::ok(id, |map| {
                map.map("data").put("pong", true).put("time", system_time_ms());
            }),
            Local::StorageStatus => reply::ok(id, |map| {
                let fault = self.health.fault();
                map.map("data")
                    .put("diskFull", fault.is_some_and(|fault| fault.disk_full))
                    .put("error", fault.map(Fault::summary))
                    .put("since", fault.map(|fault| fault.since));
            }),
            _ => reply::ok(id, |_| {}),
        }
    }

    pub(crate) async fn read(self: &Arc<Self>, caller: &Caller, id: ReqId, question: Question) -> Vec<u8> {
        let echoed = id.clone();
        let answer = self.look(caller, move |snapshot, now, rules, host| match &question {
            Question::Command(read) => semel_queue::read(snapshot, now, rules, host, &id, read),
            Question::Extension(command) => semel_queue::read_extension(snapshot, now, rules, host, &id, command),
        });
        answer.await.unwrap_or_else(|| reply::error(&echoed, INTERNAL_ERROR))
    }

    /// Gives `read` a snapshot and the time, waiting out a short outage as writes do. A failure is logged.
    ///
    /// The [`Host`] has the caller's scope, which the reads of `semel_queue` keep to.
    pub(crate) async fn look(
        self: &Arc<Self>,
        caller: &Caller,
        read: impl Fn(&mut dyn Snapshot, i64, &Config, &Host) -> Result<Vec<u8>, StoreError> + Send + Sync + 'static,
    ) -> Option<Vec<u8>> {
        let (read, arrived) = (Arc::new(read), Instant::now());
        let attempt = || {
            let (handle, read, scope) = (self.clone(), read.clone(), caller.grant().queues().clone());
            async move {
                let permit = handle.readers.clone().acquire_owned().await;
                let answer = tokio::task::spawn_blocking(move || {
                    let (_permit, host) = (permit, handle.host(scope));
                    handle.snapshots.read(&|snapshot, now| read(snapshot, now, &handle.rules, &host))
                });
                answer.await.unwrap_or_else(|_| Err(StoreError::Failed("a read panicked".into())))
            }
        };
        let pauses = ConstantBuilder::new().with_delay(Duration::from_millis(100)).without_max_times();
        let passing = |error: &StoreError| {
            is_outage(error) && arrived.elapsed() < OUTAGE_PATIENCE && !self.stopping.is_cancelled()
        };
        attempt.retry(pauses).when(passing).await.inspect_err(|error| tracing::error!(%error, "cannot read")).ok()
    }

    fn host(&self, scope: Scope) -> Host {
        let known = lock(&self.sizes).filter(|(measured, ..)| measured.elapsed() < Duration::from_secs(1));
        let (_, memory_bytes, storage_bytes) = known.unwrap_or_else(|| {
            let measured = (Instant::now(), resident_bytes().unwrap_or(0), self.snapshots.size_bytes());
            *lock(&self.sizes).insert(measured)
        });
        let mut host = Host::default();
        host.scope = scope;
        host.uptime_ms = self.started.elapsed().as_millis() as _;
        host.connections = self.connections.load(Relaxed) as _;
        (host.memory_bytes, host.storage_bytes) = (memory_bytes, storage_bytes);
        host.storage_error = self.health.fault().map(|fault| fault.summary().to_owned());
        host
    }
}

struct CloseOnDrop<'a>(&'a Session);

impl Drop for CloseOnDrop<'_> {
    fn drop(&mut self) {
        self.0.outbox.close();
    }
}

/// Known on Linux only.
pub(crate) fn resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?.split_whitespace().next()?;
    Some(kibibytes.parse::<u64>().ok()? * 1024)
}
