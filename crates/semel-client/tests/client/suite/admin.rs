use std::time::{Duration, SystemTime};

use semel_client::{DeadLetterFilter, Error, JobOptions, JobState, RateLimit, Schedule, Webhook, WebhookEvent, Worker};
use serde_json::{Value, json};

use super::{HOUR, add, add_plain, echo, work_off};
use crate::brokers::{Broker, eventually, on_every_broker};

on_every_broker!(
    a_queue_is_paused_drained_and_obliterated,
    finished_jobs_are_rerun_and_cleaned,
    dead_letters_are_listed_retried_and_removed,
    limits_and_settings_are_kept,
    groups_are_counted_paused_and_limited,
    schedules_are_replaced_and_end_at_their_limit,
    webhooks_are_added_switched_and_removed,
);

async fn a_queue_is_paused_drained_and_obliterated(broker: &Broker) {
    let queue = broker.queue();
    add_plain(&queue).await;
    queue.pause().await.unwrap();
    assert!(queue.is_paused().await.unwrap());
    assert_eq!((work_off(&queue).await.completed, queue.counts().await.unwrap().paused), (0, 1));
    queue.resume().await.unwrap();
    assert_eq!(work_off(&queue).await.completed, 1);

    for _ in 0..3 {
        add(&queue, json!({}), JobOptions::new().delay(HOUR)).await;
    }
    assert_eq!(queue.promote_all(Some(2)).await.unwrap(), 2);
    assert_eq!(queue.drain().await.unwrap(), 3);
    assert_eq!(queue.counts().await.unwrap().completed, 1);
    queue.obliterate().await.unwrap();
    assert_eq!(queue.counts().await.unwrap(), Default::default());
}

async fn finished_jobs_are_rerun_and_cleaned(broker: &Broker) {
    let queue = broker.queue();
    let (first, _, _) = tokio::join!(add_plain(&queue), add_plain(&queue), add_plain(&queue));
    work_off(&queue).await;
    assert!(queue.rerun(&first).await.unwrap());
    assert!(!queue.rerun("nobody").await.unwrap());
    assert_eq!(queue.rerun_all(SystemTime::now() + HOUR, Some(1)).await.unwrap(), 1);
    assert_eq!(work_off(&queue).await.completed, 2);

    assert!(queue.clean(JobState::Completed, HOUR, 10).await.unwrap().is_empty());
    assert!(queue.clean(JobState::Completed, Duration::ZERO, 0).await.unwrap().is_empty());
    eventually(async || queue.clean(JobState::Completed, Duration::ZERO, 1).await.unwrap().len() == 1).await;
    assert_eq!(queue.counts().await.unwrap().completed, 2);
}

async fn dead_letters_are_listed_retried_and_removed(broker: &Broker) {
    let queue = broker.queue();
    let mut ids = Vec::new();
    for _ in 0..6 {
        ids.push(add(&queue, json!({"fail": "no such account"}), JobOptions::new()).await);
    }
    work_off(&queue).await;
    let all = DeadLetterFilter::new;
    let letters = queue.dead_letters(all().limit(2)).await.unwrap();
    assert_eq!((letters.len(), letters[0].error.as_deref()), (2, Some("no such account")));
    assert_eq!(letters[0].attempts.len(), 1);
    let reason = &letters[0].reason;
    assert_eq!(queue.dead_letter_stats().await.unwrap().by_reason[reason], 6);
    assert!(queue.dead_letters(all().reason("timeout")).await.unwrap().is_empty());
    assert_eq!(queue.retry_dead_letters(all().before(SystemTime::now() - HOUR)).await.unwrap(), 0);

    assert!(queue.retry_dead_letter(&ids[0]).await.unwrap());
    assert!(queue.remove_dead_letter(&ids[1]).await.unwrap());
    assert!(!queue.remove_dead_letter(&ids[1]).await.unwrap());
    assert_eq!(queue.retry_dead_letters(all().limit(1)).await.unwrap(), 1);
    assert_eq!(queue.retry_dead_letters(all().reason(reason).limit(1)).await.unwrap(), 1);
    assert_eq!(queue.purge_dead_letters().await.unwrap(), 2);
    assert_eq!(queue.count().await.unwrap(), 3);
}

async fn limits_and_settings_are_kept(broker: &Broker) {
    let queue = broker.queue();
    let rate = RateLimit::new(2, HOUR);
    queue.set_rate_limit(rate, None).await.unwrap();
    queue.set_concurrency(3).await.unwrap();
    let limits = queue.limits().await.unwrap();
    assert_eq!((limits.rate_limit, limits.concurrency_limit), (Some(rate), Some(3)));
    for _ in 0..4 {
        add_plain(&queue).await;
    }
    assert_eq!(work_off(&queue).await.completed, 2);
    queue.clear_rate_limit().await.unwrap();
    queue.clear_concurrency().await.unwrap();
    let limits = queue.limits().await.unwrap();
    assert_eq!((limits.rate_limit, limits.concurrency_limit), (None, None));

    queue.set_rate_limit(rate, Some(Duration::from_millis(50))).await.unwrap();
    eventually(async || queue.limits().await.unwrap().rate_limit.is_none()).await;

    let mut stalls = queue.stall_config().await.unwrap();
    (stalls.enabled, stalls.max_stalls, stalls.stall_interval) = (false, 7, HOUR);
    queue.set_stall_config(stalls).await.unwrap();
    assert_eq!(queue.stall_config().await.unwrap(), stalls);

    let mut letters = queue.dead_letter_config().await.unwrap();
    (letters.auto_retry, letters.max_age, letters.max_entries) = (true, Some(1000 * HOUR), Some(5));
    queue.set_dead_letter_config(letters).await.unwrap();
    assert_eq!(queue.dead_letter_config().await.unwrap(), letters);
    letters.max_age = None;
    queue.set_dead_letter_config(letters).await.unwrap();
    assert_eq!(queue.dead_letter_config().await.unwrap(), letters);
}

async fn groups_are_counted_paused_and_limited(broker: &Broker) {
    let queue = broker.queue();
    for group in ["a", "a", "a", "b"] {
        add(&queue, json!({}), JobOptions::new().group(group)).await;
    }
    let group = queue.group("a");
    assert_eq!((queue.grouped_count().await.unwrap(), group.pending().await.unwrap()), (4, 3));
    assert!(group.pause().await.unwrap() && !group.pause().await.unwrap() && group.is_paused().await.unwrap());
    assert_eq!(work_off(&queue).await.completed, 1);
    assert!(group.resume().await.unwrap());

    let rate = RateLimit::new(2, HOUR);
    group.set_rate_limit(rate).await.unwrap();
    group.set_concurrency(4).await.unwrap();
    assert_eq!((group.rate_limit().await.unwrap(), group.concurrency().await.unwrap()), (Some(rate), Some(4)));
    let worker = Worker::new(&queue, echo).group_rate_limit(RateLimit::new(1, HOUR)).group_concurrency(1);
    assert_eq!(worker.until_empty().run().await.unwrap().completed, 2);
    assert!(group.clear_rate_limit().await.unwrap() && group.clear_concurrency().await.unwrap());
    assert_eq!((group.concurrency().await.unwrap(), group.active().await.unwrap()), (None, 0));

    let held = queue.group("b");
    assert_eq!(held.limited_for().await.unwrap(), None);
    held.hold(HOUR).await.unwrap();
    assert!(held.limited_for().await.unwrap().unwrap() > HOUR / 2);
}

async fn schedules_are_replaced_and_end_at_their_limit(broker: &Broker) {
    let (connection, queue) = (&broker.connection, broker.queue::<Value>());
    queue.schedule("nightly", Schedule::every(HOUR), &json!({})).await.unwrap();
    let nightly = Schedule::cron("0 3 1 1 *").time_zone("Europe/Berlin");
    let stored = queue.schedule("nightly", nightly, &json!({})).await.unwrap();
    assert_eq!((stored.pattern.as_deref(), stored.time_zone.as_deref()), (Some("0 3 1 1 *"), Some("Europe/Berlin")));
    assert_eq!(connection.schedule("nightly").await.unwrap().as_ref(), Some(&stored));
    assert_eq!(connection.schedules().await.unwrap(), [stored]);
    assert!(connection.remove_schedule("nightly").await.unwrap());
    assert!(!connection.remove_schedule("nightly").await.unwrap());
    assert!(matches!(queue.schedule("bad", Schedule::cron("soon"), &json!({})).await, Err(Error::Refused { .. })));

    let twice = Schedule::every(Duration::from_millis(50)).limit(2).prevent_overlap(false).job_name("tick");
    queue.schedule("twice", twice.options(JobOptions::new().attempts(8)), &json!({"name": "mine"})).await.unwrap();
    eventually(async || connection.schedule("twice").await.unwrap().is_none()).await;
    eventually(async || queue.jobs(Default::default()).await.unwrap().len() == 2).await;
    for job in queue.jobs(Default::default()).await.unwrap() {
        assert_eq!((&*job.name, &*job.data.to_json(), job.max_attempts), ("tick", r#"{"name":"mine"}"#, 8));
    }
}

async fn webhooks_are_added_switched_and_removed(broker: &Broker) {
    let connection = &broker.connection;
    // Its queue never gets a job, so it is never called.
    let webhook = Webhook::new("https://hooks.invalid/jobs", [WebhookEvent::Failed]).queue("unused").secret("key");
    let id = connection.add_webhook(webhook).await.unwrap();
    connection.set_webhook_enabled(&id, false).await.unwrap();
    let listed = &connection.webhooks().await.unwrap()[0];
    assert_eq!((&listed.id, listed.enabled, &listed.events[..]), (&id, false, &[WebhookEvent::Failed][..]));
    assert!(connection.remove_webhook(&id).await.unwrap());
    assert!(!connection.remove_webhook(&id).await.unwrap());
}
