//! The writer loop over a store whose commits fail on cue.

use std::ops::{Range, RangeInclusive};
use std::sync::{Arc, Mutex};

use semel_queue::store::{
    Begun, Changes, JobRow, Keys, Loaded, MemoryStore, Position, Record, Scan, Snapshot, Store, StoreError,
};
use semel_queue::{Config, Engine};
use semel_wire::command::{Command, Request};
use semel_wire::msgpack::{MapWriter, Value};
use tokio_util::task::TaskTracker;

use super::Writer;
use crate::health::Health;
use crate::inbox::{Inbox, Message, Pending, Requester};
use crate::outbox::Outboxes;
use crate::session::Session;
use crate::store::Database;
use crate::webhook::Webhooks;

/// Refuses a batch with a job that says "poison", and keeps but does not confirm one that says "unsure".
#[derive(Default)]
struct Faulty {
    store: MemoryStore,
    /// How many jobs each commit that was kept added.
    kept: Arc<Mutex<Vec<usize>>>,
}

impl Snapshot for Faulty {
    fn load(&mut self, keys: &Keys) -> Result<Loaded, StoreError> {
        self.store.load(keys)
    }

    fn scan_jobs(&mut self, scan: &Scan) -> Result<Vec<JobRow>, StoreError> {
        self.store.scan_jobs(scan)
    }

    fn count_jobs(&mut self, span: &RangeInclusive<Position>, limit: usize) -> Result<usize, StoreError> {
        self.store.count_jobs(span, limit)
    }

    fn scan_records(&mut self, span: Range<&[u8]>, limit: usize) -> Result<Vec<Record>, StoreError> {
        self.store.scan_records(span, limit)
    }
}

impl Store for Faulty {
    fn begin(&mut self) -> Result<Begun, StoreError> {
        self.store.begin()
    }

    fn commit(&mut self, changes: &Changes) -> Result<(), StoreError> {
        let says = |word| changes.new_bodies.iter().any(|(_, body)| String::from_utf8_lossy(body).contains(word));
        if says("poison") {
            return Err(StoreError::Failed("a detail for the log".into()));
        }
        self.store.commit(changes)?;
        self.kept.lock().unwrap().extend(Some(changes.new_jobs.len()).filter(|&jobs| jobs > 0));
        if says("unsure") { Err(StoreError::Unknown("no answer".into())) } else { Ok(()) }
    }

    fn rollback(&mut self) {}
}

impl Database for Faulty {
    fn probe(&mut self) -> Result<(), StoreError> {
        Ok(())
    }
}

/// Sends pushes that arrive together, each on a connection of its own. Returns what each was told, and the commits.
async fn push_together(payloads: &[&str]) -> (Vec<String>, Vec<usize>) {
    let (outboxes, (inbox, messages), database) = (Outboxes::new(usize::MAX), Inbox::new(), Faulty::default());
    let mut sessions = Vec::new();
    for (number, payload) in (1..).zip(payloads) {
        let mut body = Vec::new();
        MapWriter::new(&mut body).put("cmd", "PUSH").put("queue", "q").put("data", *payload);
        let Request { id, command: Ok(Command::Write(write)) } = Request::parse(&body) else { panic!("not a write") };
        let session = Session::new(number, number, outboxes.open(number));
        let requester = Requester { session: session.clone(), id, ticket: None };
        inbox.send(Message::Calls(vec![Pending::request(requester, write, body.len())]));
        sessions.push(session);
    }
    inbox.send(Message::Stop);
    let (kept, webhooks) = (database.kept.clone(), Webhooks::new(false, inbox, TaskTracker::new(), Default::default()));
    Writer::new(Box::new(database), Engine::new(Config::default(), 1), Arc::new(Health::new()), webhooks).run(messages);

    let mut told = Vec::new();
    for session in sessions {
        told.push(session.outbox.only_frame().await.map_or("hung up".to_owned(), |frame| {
            Value::trusted(&frame[4..]).get("error").and_then(Value::as_str).unwrap_or("ok").to_owned()
        }));
    }
    (told, kept.lock().unwrap().clone())
}

#[tokio::test]
async fn calls_that_arrive_together_share_a_commit() {
    assert_eq!(push_together(&["a", "b", "c"]).await, (vec!["ok".to_owned(); 3], vec![3]));
}

#[tokio::test]
async fn a_call_that_fails_its_batch_does_not_fail_its_neighbours() {
    let (told, commits) = push_together(&["a", "poison", "c"]).await;
    assert_eq!(told, ["ok", "Internal server error", "ok"]);
    assert_eq!(commits, [1, 1]);
}

#[tokio::test]
async fn a_commit_of_unknown_outcome_is_neither_answered_nor_repeated() {
    assert_eq!(push_together(&["a", "unsure"]).await, (vec!["hung up".to_owned(); 2], vec![2]));
}
