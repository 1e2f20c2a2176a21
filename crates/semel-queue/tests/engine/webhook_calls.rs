//! Stored webhook calls.

use semel_queue::store::{MemoryStore, Store};
use semel_queue::{Answer, Call, Config, Engine, WebhookAttempt, WebhookReport, WebhookRound};
use semel_wire::command::{Extension, ReqId};
use semel_wire::msgpack;
use serde_json::{Value, json};

use crate::world::{START, body, call, decode, has, items, text, with};

/// Every batch is that of a broker which knows nothing but the store.
struct Brokers {
    store: MemoryStore,
    now: i64,
    webhook: String,
    in_flight: usize,
    round: WebhookRound,
    /// How many records the last batch wrote or deleted.
    written: usize,
}

impl Brokers {
    fn new() -> Self {
        let (store, webhook, round) = Default::default();
        let mut brokers = Self { store, now: START, webhook, in_flight: 0, round, written: 0 };
        let hook = json!({"url": "https://hooks.invalid/", "events": ["job.pushed", "job.completed"]});
        brokers.webhook = text(&brokers.ask("AddWebhook", hook)["data"]["webhookId"]);
        brokers
    }

    fn batch(&mut self, call: Option<&Call>, reports: &[WebhookReport]) -> Option<Answer> {
        let mut engine = Engine::new(Config::default(), fastrand::u64(..));
        let mut batch = engine.begin(&mut self.store, self.now, &|_| false).unwrap();
        let answer = call.map(|call| batch.apply(call).unwrap());
        self.round = batch.webhook_round(reports, &|_| self.in_flight).unwrap();
        let outcome = batch.finish().unwrap();
        assert!(outcome.notices.is_empty());
        self.written = outcome.changes.put_records.len() + outcome.changes.deleted_records.len();
        self.store.commit(&outcome.changes).unwrap();
        answer
    }

    fn report(&mut self, reports: &[WebhookReport]) -> Vec<WebhookAttempt> {
        self.batch(None, reports);
        self.round.attempts.clone()
    }

    fn ask(&mut self, cmd: &str, fields: Value) -> Value {
        let fields = with(json!({"webhookId": self.webhook}), fields);
        let mut next = match Extension::parse(&body(cmd, &fields)) {
            Some(command) => Call::extension(1, ReqId::default(), command.unwrap()),
            None => call(1, cmd, &fields),
        };
        loop {
            match self.batch(Some(&next), &[]).unwrap() {
                Answer::Again(rest) => next = rest,
                Answer::Reply(frame) => return decode(&frame),
                other => panic!("{other:?}"),
            }
        }
    }

    fn push(&mut self, jobs: usize) -> Vec<WebhookAttempt> {
        self.ask("PUSHB", json!({"jobs": vec![json!({"data": 1}); jobs]}));
        self.round.attempts.clone()
    }

    fn fail_all(&mut self, mut attempts: Vec<WebhookAttempt>) {
        while !attempts.is_empty() {
            attempts = self.report(&attempts.iter().map(|attempt| attempt.failed("no", false)).collect::<Vec<_>>());
        }
    }

    fn total(&mut self, state: &str) -> Value {
        self.ask("ListWebhookCalls", json!({"state": state}))["data"]["total"].take()
    }
}

#[test]
fn a_call_is_with_one_broker_until_its_lease_ends_and_a_late_report_changes_nothing() {
    let mut b = Brokers::new();
    let first = b.push(1).remove(0);
    let lease = WebhookAttempt::LEASE.as_millis() as i64;
    assert_eq!(b.round.next_due, Some(START + lease));
    b.now += lease - 1;
    assert!(b.report(&[]).is_empty() && b.written == 0);
    b.now += 1;
    let second = b.report(&[]).remove(0);
    assert_eq!((&second.delivery_id, &second.body), (&first.delivery_id, &first.body));
    b.report(&[first.failed("late", false)]);
    has(&b.ask("ListWebhookCalls", json!({"state": "waiting"}))["data"]["calls"], json!([{"attempts": 0}]));
    b.report(&[second.delivered(), second.delivered()]);
    assert_eq!((b.round.next_due, b.total("waiting"), b.total("failed")), (None, json!(0), json!(0)));
}

#[test]
fn a_call_has_six_attempts_and_then_waits_for_a_retry() {
    let mut b = Brokers::new();
    let (mut attempt, mut waits) = (b.push(1).remove(0), Vec::new());
    let delivery = attempt.delivery_id.clone();
    while b.report(&[attempt.failed("the receiver answered 503", true)]).is_empty()
        && let Some(due) = b.round.next_due
    {
        waits.push((due - std::mem::replace(&mut b.now, due)) / 1000);
        attempt = b.report(&[]).remove(0);
    }
    assert_eq!(waits, [1, 2, 8, 30, 120]);
    let failed =
        json!({"deliveryId": delivery, "event": "job.pushed", "attempts": 6, "lastError": "the receiver answered 503"});
    has(&b.ask("ListWebhookCalls", json!({}))["data"]["calls"], json!([failed]));
    let stranger = format!("{:016x}{}", 0, &delivery[16..]);
    assert_eq!(b.ask("RetryWebhookCalls", json!({"deliveryId": stranger}))["ok"], false);
    has(b.ask("RetryWebhookCalls", json!({"deliveryId": delivery})), json!({"count": 1, "remaining": 0}));
    assert_eq!((&b.round.attempts[0].delivery_id, &b.round.attempts[0].body), (&delivery, &attempt.body));
}

#[test]
fn many_failed_calls_are_paged_and_retried_each_once() {
    let mut b = Brokers::new();
    let attempts = b.push(1100);
    assert_eq!(attempts.len(), 16);
    b.fail_all(attempts);
    let first = b.ask("ListWebhookCalls", json!({"limit": 1000}))["data"].take();
    let rest = b.ask("ListWebhookCalls", json!({"limit": 1000, "after": first["next"]}))["data"].take();
    assert_eq!((items(&first["calls"]).len(), items(&rest["calls"]).len(), &rest["next"]), (1000, 100, &Value::Null));
    has(b.ask("RetryWebhookCalls", json!({})), json!({"count": 1100, "remaining": 0}));
    assert_eq!(b.total("waiting"), 1100);
}

#[test]
fn calls_wait_while_their_webhook_is_busy_or_off_and_go_with_it() {
    let mut b = Brokers::new();
    b.in_flight = 16;
    assert!(b.push(600).is_empty() && b.round.next_due.is_none());
    b.in_flight = 0;
    b.ask("SetWebhookEnabled", json!({"id": b.webhook, "enabled": false}));
    assert!(b.round.attempts.is_empty() && b.round.next_due.is_none());
    b.ask("SetWebhookEnabled", json!({"id": b.webhook, "enabled": true}));
    assert_eq!(b.round.attempts.len(), 16);
    b.ask("RemoveWebhook", json!({}));
    while b.round.next_due.is_some() {
        assert!(b.report(&[]).is_empty());
    }
    assert_eq!(semel_queue::store::Snapshot::scan_records(&mut b.store, &b"H"[..]..&b"I"[..], 1).unwrap(), []);
    assert!(b.report(&[]).is_empty() && b.written == 0);
}

#[test]
fn the_calls_that_wait_and_that_have_failed_are_bounded_in_bytes() {
    let mut b = Brokers::new();
    let (result, mut dropped) = (json!("x".repeat(10_000_000)), 0);
    b.in_flight = 16;
    b.push(27);
    for _ in 0..27 {
        let pulled = b.ask("PULL", json!({"owner": "w"}));
        b.ask(
            "ACK",
            json!({"id": pulled["job"]["id"], "token": pulled["token"], "result": result, "removeOnComplete": true}),
        );
        dropped += b.round.dropped.values().sum::<u64>();
    }
    assert_eq!((dropped, b.total("waiting")), (1, json!(27 + 26)));
    b.in_flight = 0;
    let attempts = b.report(&[]);
    b.fail_all(attempts);
    assert_eq!(b.total("failed"), 13);
    b.ask("RetryWebhookCalls", json!({}));
    assert_eq!(b.round.attempts.len(), 4, "large calls take more places in flight");
    assert_eq!(msgpack::Value::trusted(&b.round.attempts[0].body).get("data").unwrap().as_str(), result.as_str());
}
