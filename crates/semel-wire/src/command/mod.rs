//! Requests as a broker reads them: parsed, checked against [`limits`], and owning their data.
//!
//! Whatever can be refused without looking at stored jobs is refused here. Times are Unix milliseconds and durations
//! are milliseconds throughout. These types mirror the protocol and change with it.

mod extension;
mod field;
mod job;
mod lease;
mod loose;
mod push;
mod queue;
mod read;
mod service;
mod step;
mod topology;

use bytes::Bytes;

pub use extension::{CallPage, Exhausted, Extension, FailedCalls};
pub use job::JobAction;
pub use lease::{Ack, Failure, GroupLimits, JobRef, Pull, Rate, Renew, RenewStyle};
pub use push::{NewJob, Push, PushStyle};
pub use queue::{DeadFilter, DlqPatch, Group, GroupAction, QueueAction, StallPatch, Sweep, SweepAction};
pub use read::{BrokerQuery, GroupQuery, JobQuery, Page, QueueQuery, Read};
pub use service::{NewSchedule, NewWebhook, NewWorker, ServiceAction, WorkerReport};
pub use step::{StepAction, StepCommand, StepFinding, StepOutcome, StepPlan, StepTerms};

use self::field::{Field, Fields, Parsed};
use crate::event::EventKind;
use crate::limits;
use crate::msgpack::{Malformed, Value};

/// Why a command is not carried out, in the words that its reply gives.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(String);

impl Refusal {
    /// A refusal with this message.
    #[cold]
    pub fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }

    /// The message.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// A request's `reqId`, kept as it was sent so that the reply can echo it. The default is none.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ReqId(Option<Bytes>);

impl ReqId {
    /// The id, if the request had one.
    pub fn value(&self) -> Option<Value<'_>> {
        self.0.as_deref().map(Value::trusted)
    }
}

/// One frame from a client.
#[derive(Debug, Clone)]
pub struct Request {
    /// What to pair the reply with. It is read even when the command is bad.
    pub id: ReqId,
    /// What the client asks for, or what is wrong with that.
    pub command: Result<Command, Refusal>,
}

/// A command, sorted by what it needs.
#[derive(Debug, Clone)]
pub enum Command {
    /// It needs no stored data.
    Local(Local),
    /// It can be answered from a snapshot.
    Read(Read),
    /// It must take its turn among the changes.
    Write(Write),
}

/// A command about the connection or the process.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Local {
    /// `Auth`, with its token.
    Auth(String),
    /// `Hello`.
    Hello,
    /// `Ping`.
    Ping,
    /// `SubscribeEvents`.
    Subscribe {
        /// The queue to hear about.
        queue: String,
        /// The kinds to hear about, if not all.
        kinds: Option<Vec<EventKind>>,
    },
    /// `UnsubscribeEvents`.
    Unsubscribe,
    /// `StorageStatus`.
    StorageStatus,
    /// `CompactMemory`.
    CompactMemory,
}

/// A command that may change stored data, or that waits for a change.
#[derive(Debug, Clone)]
pub enum Write {
    /// `PUSH`, `PUSHB` or `PUSHF`.
    Push(Push),
    /// `PULL` or `PULLB`.
    Pull(Pull),
    /// `ACK`.
    Ack(Ack),
    /// `ACKB`.
    AckMany(Vec<Ack>),
    /// `FAIL`.
    Fail(Failure),
    /// A heartbeat or an extension, for one lease or several.
    Renew(RenewStyle, Vec<Renew>),
    /// `WaitJob`: the job, and how long to wait.
    WaitJob(String, i64),
    /// A change to one job.
    Job(JobRef, JobAction),
    /// A change to the queue with this name.
    Queue(String, QueueAction),
    /// A change to any number of a queue's jobs.
    Sweep(Sweep),
    /// A change to one group.
    Group(Group, GroupAction),
    /// A change to schedules, workers or webhooks.
    Service(ServiceAction),
}

impl Write {
    /// Roughly how many jobs it touches, for capping a batch.
    pub fn weight(&self) -> usize {
        match self {
            Self::Push(push) => push.jobs.len().max(1),
            Self::Pull(pull) => pull.count.unwrap_or(1),
            Self::AckMany(acks) => acks.len().max(1),
            Self::Renew(_, renewals) => renewals.len().max(1),
            Self::Sweep(_) => limits::PULL_JOBS,
            _ => 1,
        }
    }

    /// The URL of a webhook that this would add, which the broker must vet first.
    pub fn webhook_url(&self) -> Option<&str> {
        if let Self::Service(ServiceAction::AddWebhook(webhook)) = self { Some(&webhook.url) } else { None }
    }
}

impl Request {
    /// Parses the body of a frame.
    pub fn parse(body: &[u8]) -> Self {
        match envelope(body) {
            (id, Ok(fields)) => Self { id, command: command(&fields) },
            (id, Err(refusal)) => Self { id, command: Err(refusal) },
        }
    }

    /// Reads a frame from a client that is not authenticated: its id, and its token if it is `Auth`.
    pub fn parse_auth(body: &[u8]) -> (ReqId, Option<String>) {
        let (id, fields) = envelope(body);
        let is_auth = |fields: &Fields<'_>| fields.get("cmd").and_then(|cmd| cmd.value.as_str()) == Some("Auth");
        (id, fields.ok().filter(is_auth).map(|fields| token(&fields)))
    }
}

fn envelope(body: &[u8]) -> (ReqId, Parsed<Fields<'_>>) {
    let (message, fault) = match Value::parse_to_depth::<{ limits::DEPTH }>(body) {
        Ok(message) => (message, None),
        // Finding the id needs no recursion, and spares the client a wait for its timeout.
        Err(Malformed::TooDeep) => {
            let fault = format!("Invalid command: maps and arrays nest deeper than {} levels", limits::DEPTH);
            (Value::trusted(body), Some(fault))
        }
        Err(_) => return (ReqId::default(), Err(Refusal::new("Invalid command format"))),
    };
    let entries = message.as_map().unwrap_or_default();
    let too_many = entries.len() > limits::FIELDS;
    let fields = Fields { within: "", entries: entries.named().take(limits::FIELDS).collect() };
    let id = match fields.get("reqId") {
        Some(id) if id.value.bytes().len() > limits::ID_BYTES => {
            return (ReqId::default(), Err(id.refuse("is too long")));
        }
        id => ReqId(id.map(|id| Bytes::copy_from_slice(id.value.bytes()))),
    };
    match fault.or_else(|| too_many.then(|| format!("Invalid command: more than {} fields", limits::FIELDS))) {
        Some(fault) => (id, Err(Refusal::new(fault))),
        None => (id, Ok(fields)),
    }
}

fn command(fields: &Fields<'_>) -> Parsed<Command> {
    type Parser = fn(&str, &Fields<'_>) -> Parsed<Option<Write>>;
    const WRITES: [Parser; 5] = [push::parse, lease::parse, job::parse, queue::parse, service::parse];

    let name = fields.get("cmd").and_then(|cmd| cmd.value.as_str()).filter(|name| !name.is_empty());
    let name = name.ok_or_else(|| Refusal::new("Invalid command"))?;
    for parse in WRITES {
        if let Some(write) = parse(name, fields)? {
            return Ok(Command::Write(write));
        }
    }
    if let Some(read) = read::parse(name, fields)? {
        return Ok(Command::Read(read));
    }
    Ok(Command::Local(match name {
        "Auth" => Local::Auth(token(fields)),
        "Hello" => Local::Hello,
        "Ping" => Local::Ping,
        "SubscribeEvents" => Local::Subscribe { queue: fields.queue()?, kinds: fields.optional("eventTypes", kinds)? },
        "UnsubscribeEvents" => Local::Unsubscribe,
        "StorageStatus" => Local::StorageStatus,
        "CompactMemory" => Local::CompactMemory,
        _ => return Err(Refusal::new(format!("Unknown command: {}", &name[..name.floor_char_boundary(100)]))),
    }))
}

/// Anything but a string reads as the empty token, so that every bad `Auth` gets the same answer.
fn token(fields: &Fields<'_>) -> String {
    fields.get("token").and_then(|token| token.value.as_str()).unwrap_or_default().to_owned()
}

fn kinds(field: Field<'_>) -> Parsed<Vec<EventKind>> {
    field.items(limits::FIELDS)?.map(|kind| kind.choice(EventKind::from_name, EventKind::ALL)).collect()
}
