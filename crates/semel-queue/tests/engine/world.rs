//! A broker without I/O: an engine, a store and a clock, spoken to in JSON.

use std::borrow::Borrow;
use std::sync::Arc;

use semel_queue::store::{JobKey, MemoryStore, Store};
use semel_queue::{Answer, Call, Config, Engine, Host, Notice, Outcome};
use semel_wire::command::{Command, Extension, Request};
use semel_wire::payload::Payload;
use semel_wire::{frame, msgpack};
use serde_json::{Value, json};

/// 2027-01-15 at 08:00 UTC.
pub(crate) const START: i64 = 1_800_000_000_000;
pub(crate) const MINUTE: i64 = 60_000;
pub(crate) const HOUR: i64 = 60 * MINUTE;
pub(crate) const DAY: i64 = 24 * HOUR;

/// `base` with the entries of `more` added or replaced.
pub(crate) fn with(base: impl Borrow<Value>, more: impl Borrow<Value>) -> Value {
    let mut merged = base.borrow().clone();
    merged.as_object_mut().unwrap().extend(more.borrow().as_object().unwrap().clone());
    merged
}

/// Asserts that `actual` is `expected`, except that its maps may have more keys.
#[track_caller]
pub(crate) fn has(actual: impl Borrow<Value>, expected: Value) {
    fn fits(actual: &Value, expected: &Value) -> bool {
        match (actual, expected) {
            (Value::Object(actual), Value::Object(expected)) => {
                expected.iter().all(|(key, value)| actual.get(key).is_some_and(|actual| fits(actual, value)))
            }
            (Value::Array(actual), Value::Array(expected)) => {
                actual.len() == expected.len() && actual.iter().zip(expected).all(|(one, other)| fits(one, other))
            }
            _ => actual == expected,
        }
    }
    assert!(fits(actual.borrow(), &expected), "expected {expected}\n      in {}", actual.borrow());
}

pub(crate) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

/// The ids of a reply's `jobs`.
pub(crate) fn ids(reply: impl Borrow<Value>) -> Vec<String> {
    items(&reply.borrow()["jobs"]).iter().map(|job| text(&job["id"])).collect()
}

/// The `id` and `token` of each job in the reply to a pull.
pub(crate) fn leases(reply: &Value) -> Vec<Value> {
    let lease = |job: &Value, token: &Value| json!({"id": job["id"], "token": token});
    let batch = items(&reply["jobs"]).iter().enumerate().map(|(index, job)| lease(job, &reply["tokens"][index]));
    batch.chain(reply["job"].is_object().then(|| lease(&reply["job"], &reply["token"]))).collect()
}

/// The body of a request. Its `queue` is `q` unless `fields` says otherwise.
pub(crate) fn body(cmd: &str, fields: &Value) -> Vec<u8> {
    msgpack::to_vec(Payload::new(&with(json!({"cmd": cmd, "queue": "q"}), fields)).unwrap())
}

pub(crate) fn call(session: u64, cmd: &str, fields: &Value) -> Call {
    let body = body(cmd, fields);
    match Request::parse(&body) {
        Request { id, command: Err(_) } if let Some(Ok(command)) = Extension::parse(&body) => {
            Call::extension(session, id, command)
        }
        Request { id, command: Ok(Command::Write(write)) } => Call::new(session, id, write),
        other => panic!("{cmd} {fields} is no write: {other:?}"),
    }
}

pub(crate) fn decode(frame: &[u8]) -> Value {
    assert_eq!(frame::body_len(frame, frame::MAX_BYTES), Ok(Some(frame.len() - frame::HEADER_BYTES)));
    serde_json::to_value(msgpack::Value::parse(&frame[frame::HEADER_BYTES..]).unwrap()).unwrap()
}

/// Decides a batch, and commits nothing.
pub(crate) fn decide(engine: &mut Engine, store: &mut MemoryStore, now: i64, calls: &[Call]) -> (Vec<Answer>, Outcome) {
    let mut batch = engine.begin(store, now, &|_| true).unwrap();
    batch.prefetch(calls).unwrap();
    let answers = calls.iter().map(|call| batch.apply(call).unwrap()).collect();
    (answers, batch.finish().unwrap())
}

pub(crate) struct World {
    pub store: MemoryStore,
    pub engine: Engine,
    /// What the next [`restart`](Self::restart) starts with.
    pub config: Config,
    pub now: i64,
    /// The connection that commands come from.
    pub session: u64,
    pub events: Vec<Value>,
    pub notices: Vec<Notice>,
    pub woken: Vec<Arc<str>>,
    pub ended: Vec<JobKey>,
    pub batches: u64,
    next_timer: Option<i64>,
}

impl World {
    pub(crate) fn new() -> Self {
        Self::with(Config::default(), START)
    }

    pub(crate) fn with(config: Config, now: i64) -> Self {
        let (store, events, notices, woken, ended, batches, next_timer) = Default::default();
        let engine = Engine::new(config.clone(), 0);
        let mut world =
            Self { store, engine, config, now, session: 1, events, notices, woken, ended, batches, next_timer };
        world.batch(&[]);
        world
    }

    pub(crate) fn batch(&mut self, calls: &[Call]) -> Vec<Answer> {
        let (answers, outcome) = decide(&mut self.engine, &mut self.store, self.now, calls);
        self.store.commit(&outcome.changes).unwrap();
        self.events.extend(outcome.events.iter().map(|event| decode(&event.frame())["event"].take()));
        self.notices.extend(outcome.notices);
        self.woken.extend(outcome.woken);
        self.ended.extend(outcome.ended);
        self.next_timer = outcome.next_timer;
        self.batches += 1;
        answers
    }

    /// Runs a call through all its steps.
    pub(crate) fn run(&mut self, mut call: Call) -> Answer {
        loop {
            match self.batch(&[call]).remove(0) {
                Answer::Again(rest) => call = rest,
                answer => return answer,
            }
        }
    }

    /// Lets time pass. As in a broker, a batch runs only when the engine asked for one.
    pub(crate) fn pass(&mut self, ms: i64) {
        let end = self.now + ms;
        while let Some(at) = self.next_timer.filter(|&at| at <= end) {
            self.now = self.now.max(at);
            self.batch(&[]);
        }
        self.now = end;
    }

    /// Kills the broker, and starts another this much later.
    pub(crate) fn restart(&mut self, down_ms: i64) {
        self.engine = Engine::new(self.config.clone(), self.now as u64 + self.batches);
        self.now += down_ms;
        self.batch(&[]);
        self.pass(0);
    }

    /// The store fails for this long, while the broker runs on.
    pub(crate) fn outage(&mut self, down_ms: i64) {
        self.engine.note_outage(self.now..self.now + down_ms);
        self.now += down_ms;
        self.batch(&[]);
        self.pass(0);
    }

    pub(crate) fn disconnect(&mut self, session: u64) {
        self.run(Call::disconnected(session));
    }

    /// The frame that answers a request. One that would wait gets what it would at its timeout.
    pub(crate) fn frame(&mut self, body: &[u8]) -> Vec<u8> {
        let Request { id, command } = Request::parse(body);
        match command {
            Err(refusal) => match Extension::parse(body).unwrap_or(Err(refusal)) {
                Err(refusal) => semel_wire::reply::error(&id, refusal.as_str()),
                Ok(command) if command.only_reads() => semel_queue::read_extension(
                    &mut self.store,
                    self.now,
                    &self.config,
                    &Host::default(),
                    &id,
                    &command,
                )
                .unwrap(),
                Ok(command) => self.reply(Call::extension(self.session, id, command)),
            },
            Ok(Command::Read(read)) => {
                semel_queue::read(&mut self.store, self.now, &self.config, &Host::default(), &id, &read).unwrap()
            }
            Ok(Command::Write(write)) => self.reply(Call::new(self.session, id, write)),
            Ok(Command::Local(local)) => panic!("{local:?} is not the engine's to answer"),
        }
    }

    fn reply(&mut self, call: Call) -> Vec<u8> {
        match self.run(call) {
            Answer::Reply(frame) | Answer::Park { otherwise: frame, .. } => frame,
            other => panic!("a command got no reply: {other:?}"),
        }
    }

    pub(crate) fn send(&mut self, cmd: &str, fields: impl Borrow<Value>) -> Value {
        decode(&self.frame(&body(cmd, fields.borrow())))
    }

    #[track_caller]
    pub(crate) fn ok(&mut self, cmd: &str, fields: impl Borrow<Value>) -> Value {
        let reply = self.send(cmd, fields.borrow());
        assert_eq!(reply["ok"], true, "{cmd} {} got {reply}", fields.borrow());
        reply
    }

    /// The error of a command that must be refused, and must change nothing.
    #[track_caller]
    pub(crate) fn refused(&mut self, cmd: &str, fields: impl Borrow<Value>) -> String {
        let before = (self.store.clone(), self.events.len());
        let reply = self.send(cmd, fields.borrow());
        assert_eq!(reply["ok"], false, "{cmd} {} got {reply}", fields.borrow());
        assert!(before.0 == self.store && before.1 == self.events.len(), "{cmd} was refused, yet changed something");
        text(&reply["error"])
    }

    /// A command with no field but the queue.
    #[track_caller]
    pub(crate) fn ask(&mut self, cmd: &str) -> Value {
        self.ok(cmd, json!({}))
    }

    /// A command with no field but a job's id.
    #[track_caller]
    pub(crate) fn on(&mut self, cmd: &str, id: &str) -> Value {
        self.ok(cmd, json!({"id": id}))
    }

    /// Pushes a job with this custom id, and returns the id in the reply.
    #[track_caller]
    pub(crate) fn push(&mut self, id: &str, options: Value) -> String {
        text(&self.ok("PUSH", with(json!({"jobId": id, "data": {}}), options))["id"])
    }

    /// Pushes so many jobs with the same options, and returns their ids.
    #[track_caller]
    pub(crate) fn push_many(&mut self, count: usize, options: Value) -> Vec<String> {
        items(&self.ok("PUSHB", json!({"jobs": vec![options; count]}))["ids"]).iter().map(text).collect()
    }

    /// Pulls what there is, and returns the leases.
    #[track_caller]
    pub(crate) fn pull(&mut self, fields: Value) -> Vec<Value> {
        leases(&self.ok("PULLB", with(json!({"owner": "w", "count": 1000}), fields)))
    }

    #[track_caller]
    pub(crate) fn pull_ids(&mut self, fields: Value) -> Vec<String> {
        self.pull(fields).iter().map(|lease| text(&lease["id"])).collect()
    }

    /// Pulls from the queue of this job, which must be the one that comes, and returns its lease.
    #[track_caller]
    pub(crate) fn take(&mut self, id: &str) -> Value {
        let queue = self.job(id)["queue"].take();
        let lease = self.pull(json!({"queue": queue, "count": 1})).pop().unwrap_or_default();
        assert_eq!(lease["id"], id);
        lease
    }

    #[track_caller]
    pub(crate) fn complete(&mut self, id: &str, result: Value) {
        let lease = self.take(id);
        self.ok("ACK", with(lease, json!({"result": result})));
    }

    /// Pulls a job and fails it for good.
    #[track_caller]
    pub(crate) fn kill(&mut self, id: &str) {
        let lease = self.take(id);
        self.ok("FAIL", with(lease, json!({"error": "broken", "unrecoverable": true})));
    }

    #[track_caller]
    pub(crate) fn job(&mut self, id: &str) -> Value {
        self.on("GetJob", id)["job"].take()
    }

    pub(crate) fn state(&mut self, id: &str) -> String {
        text(&self.on("GetState", id)["state"])
    }

    pub(crate) fn count(&mut self, state: &str) -> u64 {
        self.ask("GetJobCounts")["counts"][state].as_u64().unwrap()
    }

    /// The kinds of the events since this was last asked.
    pub(crate) fn take_events(&mut self) -> Vec<String> {
        self.events.drain(..).map(|event| text(&event["eventType"])).collect()
    }
}
