use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, SystemTime};

use semel_client::{
    Backoff, Connection, Deduplication, Error, JobOptions, JobState, Listing, LogLevel, NewJob, Outcome, Repeat,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{HOUR, add, add_plain, work_off};
use crate::brokers::{Broker, eventually, on_every_broker};

on_every_broker!(
    a_wrong_or_missing_token_is_refused,
    data_and_results_come_back_as_sent,
    every_option_reaches_the_broker,
    a_custom_id_makes_adding_repeatable,
    a_bulk_gives_every_id_in_order,
    duplicates_are_the_brokers_call,
    an_operation_key_outlives_its_job,
    a_missing_job_is_none,
    a_pending_job_can_be_changed,
    jobs_are_listed_and_counted,
    waiting_gives_the_outcome,
);

async fn a_wrong_or_missing_token_is_refused(broker: &Broker) {
    let address = broker.connection.address();
    for connection in [Connection::new(address), Connection::builder(address).token("wrong").build()] {
        assert!(matches!(connection.ping().await, Err(Error::Auth(_))));
    }
    assert_eq!(broker.connection.broker_info().await.unwrap().protocol_version, 3);
}

async fn data_and_results_come_back_as_sent(broker: &Broker) {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Order {
        name: String,
        cents: u64,
        debt: i64,
        rate: f64,
        note: Option<String>,
    }
    let order = Order { name: "Zoë".into(), cents: 1 << 53, debt: -(1 << 40), rate: 2.0, note: None };
    let id = broker.queue().add("order", &order).await.unwrap();
    let job = broker.connection.job(id).info().await.unwrap().unwrap();
    assert_eq!((job.name.as_str(), job.data.decode::<Order>().unwrap()), ("order", order));

    let queue = broker.queue();
    let values = [json!(0), json!(false), json!(""), json!([]), json!({}), json!(null), json!({"name": "mine"})];
    let ids = queue.add_bulk(values.clone().map(|value| NewJob::new("value", value))).await.unwrap();
    work_off(&queue).await;
    for (id, value) in ids.iter().zip(values) {
        assert_eq!(queue.job(id).result().await.unwrap(), Some(value));
    }
}

async fn every_option_reaches_the_broker(broker: &Broker) {
    let queue = broker.queue();
    let created = SystemTime::now();
    let created_ms = created.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_millis() as u64;
    let options = |id: &str| {
        JobOptions::new()
            .id(id)
            .priority(7)
            .lifo(true)
            .timestamp(created)
            .delay(HOUR)
            .attempts(9)
            .backoff(Backoff::fixed(Duration::from_secs(4)))
            .timeout(Duration::from_secs(5))
            .ttl(HOUR * 24 * 100)
            .stall_timeout(Duration::from_secs(6))
            .durable(true)
            .remove_on_complete(true)
            .remove_on_fail(false)
            .deduplication(Deduplication::new(id).ttl(HOUR).extend(true))
            .debounce("burst", Duration::from_secs(8))
            .group("tenant")
            .group_max_size(10)
            .stack_trace_limit(0)
            .tags(["a", "b"])
            .keep_logs(3)
            .size_limit(1000)
    };
    add(&queue, json!({}), options("single")).await;
    queue.add_bulk([NewJob::new("job", json!({})).options(options("bulk"))]).await.unwrap();

    for id in ["single", "bulk"] {
        let reply: Value = broker.connection.command("GetJob", &json!({"id": id})).await.unwrap().decode().unwrap();
        let expected = json!({
            "customId": id, "priority": 7, "lifo": true, "createdAt": created_ms, "runAt": created_ms + 3_600_000,
            "maxAttempts": 9, "backoff": 4000, "timeout": 5000, "ttl": 8_640_000_000_u64, "stallTimeout": 6000,
            "removeOnComplete": true, "removeOnFail": false, "uniqueKey": id, "deduplicationTtl": 3_600_000,
            "deduplicationExtend": true, "debounceId": "burst", "debounceTtl": 8000, "groupId": "tenant",
            "stackTraceLimit": 0, "tags": ["a", "b"], "keepLogs": 3, "sizeLimit": 1000,
        });
        for (key, value) in expected.as_object().unwrap() {
            assert_eq!(&reply["job"][key], value, "{key} of {id}");
        }
        assert_eq!(reply["job"]["backoffConfig"]["type"], "fixed");
    }

    let id = add(&queue, json!({}), JobOptions::new().repeat(Repeat::every(HOUR).limit(2).id("series"))).await;
    let reply: Value = broker.connection.command("GetJob", &json!({"id": id})).await.unwrap().decode().unwrap();
    let repeat = &reply["job"]["repeat"];
    assert_eq!(
        [&repeat["every"], &repeat["limit"], &repeat["jobId"]],
        [&json!(3_600_000), &json!(2), &json!("series")]
    );
}

async fn a_custom_id_makes_adding_repeatable(broker: &Broker) {
    let queue = broker.queue();
    let job = |n| NewJob::new("job", json!(n)).options(JobOptions::new().id("order-7"));
    assert_eq!(queue.add_job(job(1)).await.unwrap(), "order-7");
    assert_eq!(queue.add_job(job(2)).await.unwrap(), "order-7");
    assert_eq!(queue.add_bulk([job(3), job(4)]).await.unwrap(), ["order-7", "order-7"]);
    assert_eq!(queue.count().await.unwrap(), 1);
    assert_eq!(queue.job_by_custom_id("order-7").await.unwrap().unwrap().data.to_json(), "1");
}

async fn a_bulk_gives_every_id_in_order(broker: &Broker) {
    let queue = broker.queue();
    let ids = queue.add_bulk((0..2000).map(|n| NewJob::new("job", n))).await.unwrap();
    assert_eq!(ids.iter().collect::<HashSet<_>>().len(), 2000);
    for n in [0, 1, 999, 1999] {
        assert_eq!(queue.job(&ids[n]).info().await.unwrap().unwrap().data.decode::<usize>().unwrap(), n);
    }
    let orphan = NewJob::new("job", 0).options(JobOptions::new().depends_on(["nobody"]));
    assert!(matches!(queue.add_bulk([NewJob::new("job", 0), orphan]).await, Err(Error::Refused { .. })));
    assert_eq!(queue.count().await.unwrap(), 2000);
    assert!(matches!(broker.connection.queue("no spaces").add("job", &0).await, Err(Error::Refused { .. })));
}

async fn duplicates_are_the_brokers_call(broker: &Broker) {
    let queue = broker.queue();
    let keyed = || add(&queue, json!({}), JobOptions::new().deduplication(Deduplication::new("key")));
    let (first, second) = tokio::join!(keyed(), keyed());
    assert_eq!(first, second);
    assert_eq!(queue.deduplication_holder("key").await.unwrap(), Some(first.clone()));
    assert!(queue.release_deduplication("key").await.unwrap());
    let third = keyed().await;
    assert_ne!(first, third);
    assert!(queue.job(third).release_deduplication().await.unwrap());
    assert_eq!(queue.deduplication_holder("key").await.unwrap(), None);
}

async fn an_operation_key_outlives_its_job(broker: &Broker) {
    let queue = broker.queue();
    let job = || NewJob::new("job", json!({})).operation_key("key");
    let first = queue.add_job(job()).await;
    if broker.is_semel {
        let id = first.unwrap();
        queue.job(&id).cancel().await.unwrap();
        assert_eq!(queue.add_bulk([job()]).await.unwrap(), [id]);
    } else {
        assert!(matches!(first, Err(Error::Unsupported(_))));
    }
    assert_eq!(queue.count().await.unwrap(), 0);
}

async fn a_missing_job_is_none(broker: &Broker) {
    let job = broker.connection.job("nobody");
    assert!(job.info().await.unwrap().is_none());
    assert_eq!(job.state().await.unwrap(), None);
    assert_eq!(job.result::<Value>().await.unwrap(), None);
    assert_eq!(job.progress().await.unwrap(), None);
    assert_eq!(job.wait::<Value>(HOUR).await.unwrap(), Some(Outcome::Gone));
    assert!(broker.queue::<Value>().job_by_custom_id("nobody").await.unwrap().is_none());
    assert!(matches!(job.cancel().await, Err(Error::Refused { .. })));
}

async fn a_pending_job_can_be_changed(broker: &Broker) {
    let queue = broker.queue();
    let job = queue.job(add_plain(&queue).await);
    job.set_data(&json!([1])).await.unwrap();
    job.set_priority(5, false).await.unwrap();
    job.set_delay(HOUR).await.unwrap();
    let info = job.info().await.unwrap().unwrap();
    assert_eq!((info.data.to_json().as_str(), info.priority, info.state), ("[1]", 5, Some(JobState::Delayed)));
    job.promote().await.unwrap();
    assert_eq!(job.state().await.unwrap(), Some(JobState::Prioritized));

    job.log(LogLevel::Info, "one").await.unwrap();
    job.log(LogLevel::Warn, "two").await.unwrap();
    assert_eq!(job.logs().await.unwrap().len(), 2);
    job.clear_logs(1).await.unwrap();
    let logs = job.logs().await.unwrap();
    assert_eq!(logs.iter().map(|line| (line.level, &*line.message)).collect::<Vec<_>>(), [(LogLevel::Warn, "two")]);

    job.discard().await.unwrap();
    assert_eq!(job.state().await.unwrap(), Some(JobState::Failed));
    job.retry().await.unwrap();
    job.cancel().await.unwrap();
    assert_eq!(job.state().await.unwrap(), None);
}

async fn jobs_are_listed_and_counted(broker: &Broker) {
    let queue = broker.queue();
    let since = SystemTime::now() - HOUR;
    let at = |second| JobOptions::new().timestamp(since + Duration::from_secs(second));
    for (n, options) in [at(0), at(1), at(2).priority(3), at(3).delay(2 * HOUR)].into_iter().enumerate() {
        add(&queue, json!(n), options).await;
    }
    let counts = queue.counts().await.unwrap();
    assert_eq!((counts.waiting, counts.prioritized, counts.delayed, counts.ready()), (2, 1, 1, 3));
    assert_eq!(queue.counts_by_priority().await.unwrap(), BTreeMap::from([(0, 3), (3, 1)]));

    let list = async |listing| -> Vec<u8> {
        queue.jobs(listing).await.unwrap().iter().map(|job| job.data.decode().unwrap()).collect()
    };
    eventually(async || list(Listing::new()).await == [0, 1, 2, 3]).await;
    assert_eq!(list(Listing::new().newest_first().offset(1).limit(2)).await, [2, 1]);
    assert_eq!(list(Listing::new().state(JobState::Delayed).state(JobState::Prioritized)).await, [2, 3]);
    assert_eq!(broker.connection.queue_names().await.unwrap(), ["work"]);
    let summary = &broker.connection.queues().await.unwrap()[0];
    assert_eq!((&*summary.name, summary.paused, summary.counts), ("work", false, counts));
    assert_eq!(broker.connection.stats().await.unwrap().delayed, 1);
}

async fn waiting_gives_the_outcome(broker: &Broker) {
    let queue = broker.queue();
    let failing = queue.job(add(&queue, json!({"fail": "no"}), JobOptions::new()).await);
    assert_eq!(failing.wait::<u8>(Duration::from_millis(20)).await.unwrap(), None);

    // More than bunqueue serves at once on one connection.
    let ids = queue.add_bulk((0..80).map(|n| NewJob::new("job", json!(n)))).await.unwrap();
    let waits = ids.iter().map(async |id| queue.job(id).wait::<u8>(HOUR).await.unwrap().unwrap());
    let work = async {
        queue.count().await.unwrap();
        work_off(&queue).await
    };
    let (outcomes, failure, _) = tokio::join!(futures_util::future::join_all(waits), failing.wait::<u8>(HOUR), work);
    assert_eq!(outcomes, (0..80).map(Outcome::Completed).collect::<Vec<_>>());
    assert_eq!(failure.unwrap(), Some(Outcome::Failed("no".into())));
}
