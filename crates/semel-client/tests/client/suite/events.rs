use std::collections::BTreeMap;

use futures_util::{StreamExt, TryStreamExt};
use semel_client::{EventKind, JobOptions, NewJob, Outcome, Payload, Results};
use serde_json::{Value, json};

use super::{add, add_plain, work_off};
use crate::brokers::{Broker, on_every_broker};

on_every_broker!(
    events_follow_a_job,
    a_lost_subscription_comes_back_with_a_gap,
    results_come_once_each_whenever_their_jobs_ended,
    results_are_found_after_an_outage,
    announced_jobs_are_neither_gone_nor_missed,
);

async fn events_follow_a_job(broker: &Broker) {
    let queue = broker.queue();
    let events = queue.events().await.unwrap().into_stream();
    add_plain(&broker.connection.queue("another")).await;
    let id = add(&queue, json!(7), JobOptions::new()).await;
    work_off(&queue).await;

    let events: Vec<_> = events.take(3).try_collect().await.unwrap();
    let kinds: Vec<_> = events.iter().map(|event| event.kind).collect();
    assert_eq!(kinds, [EventKind::Pushed, EventKind::Pulled, EventKind::Completed]);
    assert!(events.iter().all(|event| event.job_id.as_ref() == Some(&id)));
    assert_eq!(events[2].data, Some(Payload::new(&7).unwrap()));
}

async fn a_lost_subscription_comes_back_with_a_gap(broker: &Broker) {
    let wire = broker.wire().await;
    let mut events = wire.connection.queue::<Value>("work").events().await.unwrap();
    wire.cut().await;
    assert!(events.next().await.unwrap_err().is_transient());
    wire.mend();
    assert_eq!(events.next().await.unwrap().kind, EventKind::Gap);
    let id = add_plain(&broker.queue()).await;
    assert_eq!(events.next().await.unwrap().job_id, Some(id));
}

async fn collect(results: &mut Results) -> BTreeMap<String, Outcome<Value>> {
    let mut outcomes = BTreeMap::new();
    while let Some((id, outcome)) = results.next().await.unwrap() {
        assert_eq!(outcomes.insert(id, outcome.decode().unwrap()), None);
    }
    outcomes
}

async fn results_come_once_each_whenever_their_jobs_ended(broker: &Broker) {
    let queue = broker.queue();
    let early = add(&queue, json!("early"), JobOptions::new()).await;
    work_off(&queue).await;
    let mut results = queue.results().await.unwrap();
    let many = queue.add_bulk((0..200).map(|n| NewJob::new("job", json!(n)))).await.unwrap();
    let failing = add(&queue, json!({"fail": "no"}), JobOptions::new()).await;

    let mut expected: BTreeMap<_, _> = many.into_iter().zip((0..).map(|n| Outcome::Completed(json!(n)))).collect();
    expected.insert(early, Outcome::Completed(json!("early")));
    expected.insert(failing, Outcome::Failed("no".into()));
    expected.insert("nobody".into(), Outcome::Gone);
    results.watch(expected.keys().cloned());
    assert_eq!(results.pending(), 203);
    assert_eq!(tokio::join!(collect(&mut results), work_off(&queue)).0, expected);
}

async fn results_are_found_after_an_outage(broker: &Broker) {
    let (queue, wire) = (broker.queue(), broker.wire().await);
    let mut results = wire.connection.queue::<Value>("work").results().await.unwrap();
    let id = add(&queue, json!(1), JobOptions::new()).await;
    results.watch([id.clone()]);
    wire.cut().await;
    assert!(results.next().await.is_err());
    work_off(&queue).await;
    wire.mend();
    assert_eq!(next_after_outage(&mut results).await, completed(&id, 1));
}

async fn announced_jobs_are_neither_gone_nor_missed(broker: &Broker) {
    let (queue, wire) = (broker.queue(), broker.wire().await);
    let mut results = wire.connection.queue::<Value>("work").results().await.unwrap();
    let witness = add(&queue, json!(0), JobOptions::new()).await;
    results.announce(["missed".into(), "late".into()]);
    results.watch([witness.clone(), "nobody".into()]);
    assert_eq!(results.next().await.unwrap(), Some(("nobody".into(), Outcome::Gone)));

    wire.cut().await;
    assert!(results.next().await.is_err());
    add(&queue, json!(1), JobOptions::new().id("missed")).await;
    work_off(&queue).await;
    wire.mend();
    assert_eq!(next_after_outage(&mut results).await, completed(&witness, 0));
    results.watch(["missed".into()]);
    assert_eq!(next_after_outage(&mut results).await, completed("missed", 1));

    add(&queue, json!(2), JobOptions::new().id("late")).await;
    work_off(&queue).await;
    results.watch(["late".into()]);
    assert_eq!(next_after_outage(&mut results).await, completed("late", 2));
    assert_eq!(results.pending(), 0);
}

fn completed(id: &str, result: u32) -> Option<(String, Outcome)> {
    Some((id.into(), Outcome::Completed(Payload::new(&result).unwrap())))
}

async fn next_after_outage(results: &mut Results) -> Option<(String, Outcome)> {
    loop {
        match results.next().await {
            Ok(ended) => return ended,
            Err(error) => assert!(error.is_transient(), "{error}"),
        }
    }
}
