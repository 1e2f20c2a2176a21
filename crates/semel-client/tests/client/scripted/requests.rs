//! What the client sends.

use std::collections::BTreeMap;
use std::time::Duration;

use semel_client::{Deduplication, Error, JobOptions, NewJob, RateLimit, Schedule, Webhook, WebhookEvent};
use serde_json::{Value, json};

use super::{Server, exchange};

#[tokio::test]
async fn the_name_is_top_level_and_the_data_is_untouched() {
    for data in [json!({"name": "mine"}), json!([1, []]), json!("text"), json!(0), json!(false), json!(null)] {
        let (request, _) = exchange(async |broker| broker.queue("q").add("n", &data).await, json!({"id": "1"})).await;
        assert_eq!(request, json!({"cmd": "PUSH", "queue": "q", "name": "n", "data": data}));

        let jobs = [NewJob::new("n", &data)];
        let (request, _) = exchange(async |broker| broker.queue("q").add_bulk(jobs).await, json!({"ids": ["1"]})).await;
        assert_eq!(request["jobs"], json!([{"name": "n", "data": data}]));
    }
}

#[tokio::test]
async fn a_custom_id_has_the_key_that_each_command_reads() {
    let job = || NewJob::new("n", ()).options(JobOptions::new().id("mine"));
    let (request, _) = exchange(async |broker| broker.queue("q").add_job(job()).await, json!({"id": "mine"})).await;
    assert_eq!(request["jobId"], "mine");
    let (request, _) =
        exchange(async |broker| broker.queue("q").add_bulk([job()]).await, json!({"ids": ["mine"]})).await;
    assert_eq!(request["jobs"][0]["customId"], "mine");
}

#[tokio::test]
async fn deduplication_is_left_to_the_broker() {
    let options = JobOptions::new().deduplication(Deduplication::new("k").replace(false));
    let twins = [1, 2].map(|n| NewJob::new("n", n).options(options.clone()));
    let (request, ids) =
        exchange(async |broker| broker.queue("q").add_bulk(twins).await, json!({"ids": ["1", "1"]})).await;
    let entry = |n| json!({"name": "n", "data": n, "uniqueKey": "k", "dedup": {"replace": false}});
    assert_eq!(request["jobs"], json!([entry(1), entry(2)]));
    assert_eq!(ids.unwrap(), ["1", "1"]);
}

#[tokio::test]
async fn local_faults_open_no_connection() {
    let server = Server::start().await;
    let broker = server.connection();
    let queue = broker.queue::<Value>("q");
    let with = |options| NewJob::new("n", json!(1)).options(options);

    assert!(matches!(queue.add("", &json!(1)).await, Err(Error::Option(_))));
    assert!(matches!(queue.add("n", &json!({"id": u64::MAX})).await, Err(Error::Payload(_))));
    assert!(matches!(broker.queue("q").add("n", &BTreeMap::from([(1, 2)])).await, Err(Error::Payload(_))));
    assert!(matches!(queue.add_job(with(JobOptions::new().attempts(0))).await, Err(Error::Option(_))));
    assert!(matches!(queue.add_job(with(JobOptions::new()).operation_key("")).await, Err(Error::Option(_))));
    assert!(matches!(queue.job("1").set_data(&f64::NAN).await, Err(Error::Payload(_))));
    assert!(matches!(queue.retry_dead_letter("").await, Err(Error::Option(_))));
    assert!(matches!(broker.command("Ping", &json!({"reqId": "1"})).await, Err(Error::Payload(_))));

    let late = with(JobOptions::new().delay(Duration::MAX));
    let error = queue.add_bulk([with(JobOptions::new()), late]).await.unwrap_err();
    assert_eq!(error.to_string(), "jobs[1]: delay must be at most 365 days");

    let tagged = Schedule::cron("@daily").options(JobOptions::new().tags(["a"]));
    let error = queue.schedule("s", tagged, &json!(1)).await.unwrap_err();
    assert_eq!(error.to_string(), "tags is not passed on to the jobs of a schedule");

    let large = "x".repeat(9 << 20);
    let error = broker.queue("q").add_bulk((0..8).map(|_| NewJob::new("n", &large))).await.unwrap_err();
    assert!(matches!(error, Error::TooLarge { .. }) && !error.is_ambiguous());

    assert!(queue.add_bulk([]).await.unwrap().is_empty());
    server.assert_untouched().await;
}

#[tokio::test]
async fn an_operation_key_is_never_sent_to_a_broker_that_would_ignore_it() {
    let server = Server::start().await;
    let queue = server.connection().queue::<u8>("q");
    let keyed = || NewJob::new("n", 1).operation_key("k");
    let serve = async {
        let mut peer = server.accept().await;
        peer.answer("Hello", json!({"capabilities": ["pipelining"]})).await;
        peer.expect_closed().await;
    };
    let calls = async move { [queue.add_job(keyed()).await.err(), queue.add_bulk([keyed()]).await.err()] };
    for error in tokio::join!(serve, calls).1 {
        assert!(matches!(error, Some(Error::Unsupported("operation-keys"))));
    }
}

#[tokio::test]
async fn a_schedule_keeps_its_name_its_jobs_name_and_their_data_apart() {
    let schedule = Schedule::cron("0 3 * * *")
        .job_name("report")
        .limit(0)
        .skip_missed(false)
        .prevent_overlap(false)
        .options(JobOptions::new().priority(0).attempts(2).remove_on_fail(false));
    let data = json!({"name": "mine"});
    let (request, _) =
        exchange(async |broker| broker.queue("q").schedule("nightly", schedule, &data).await, json!({})).await;
    let expected = json!({
        "cmd": "Cron", "queue": "q", "name": "nightly", "jobName": "report", "data": {"name": "mine"},
        "schedule": "0 3 * * *", "maxLimit": 0, "skipMissedOnRestart": false, "preventOverlap": false,
        "priority": 0, "jobOptions": {"maxAttempts": 2, "removeOnFail": false},
    });
    assert_eq!(request, expected);
}

#[tokio::test]
async fn administration_uses_the_keys_that_each_handler_reads() {
    let (limit, lifts) = (RateLimit::new(5, Duration::from_secs(2)), Some(Duration::from_secs(60)));
    let (request, _) =
        exchange(async |broker| broker.queue::<()>("q").set_rate_limit(limit, lifts).await, json!({})).await;
    assert_eq!(request, json!({"cmd": "RateLimit", "queue": "q", "limit": 5, "duration": 2000, "ttl": 60_000}));

    let webhook = Webhook::new("https://hooks.test/a", [WebhookEvent::Failed]).secret("s");
    let (request, id) =
        exchange(async |broker| broker.add_webhook(webhook).await, json!({"data": {"webhookId": "w"}})).await;
    assert_eq!(
        request,
        json!({"cmd": "AddWebhook", "url": "https://hooks.test/a", "events": ["job.failed"], "secret": "s"})
    );
    assert_eq!(id.unwrap(), "w");

    let (request, _) = exchange(async |broker| broker.set_webhook_enabled("w", false).await, json!({})).await;
    assert_eq!(request, json!({"cmd": "SetWebhookEnabled", "id": "w", "enabled": false}));
    let (request, _) = exchange(async |broker| broker.remove_webhook("w").await, json!({})).await;
    assert_eq!(request, json!({"cmd": "RemoveWebhook", "webhookId": "w"}));
}
