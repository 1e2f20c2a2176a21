use std::time::Duration;

use semel_client::outbox::{self, Error, Relay, RelayEvent, RelayStats};
use semel_client::{Connection, JobOptions, JobState, NewJob};
use semel_once::StoreError;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{oneshot, watch};

use super::{Kind, Site, on_every_driver};
use crate::brokers::eventually;

on_every_driver!(all:
    a_job_exists_only_if_its_transaction_commits,
    a_plain_insert_is_enough_and_a_hopeless_one_fails_at_once,
    a_bad_job_is_refused_before_it_spoils_the_transaction,
    a_bad_row_blocks_nothing_and_can_be_mended,
    a_job_may_depend_on_an_earlier_row_of_any_queue,
    a_row_that_was_pushed_and_not_deleted_is_not_added_again,
    two_relays_add_each_job_once_and_in_order,
    large_rows_go_a_few_at_a_time,
    a_relay_waits_for_its_broker_and_not_for_its_table,
);

impl Site {
    async fn drain(&self) -> Result<RelayStats, Error> {
        Relay::new(&mut *self.database.connect().await, self.broker.clone()).drain().await
    }

    /// The rows relayed, and those left as refused.
    async fn relay(&self) -> (u64, u64) {
        self.drain().await.map(|stats| (stats.relayed, stats.refused)).unwrap()
    }

    async fn data(&self, queue: &str) -> Vec<Value> {
        self.jobs(queue).await.iter().map(|job| job.data.decode().unwrap()).collect()
    }
}

async fn a_job_exists_only_if_its_transaction_commits(site: Site) {
    let mut link = site.database.connect().await;
    let data = json!({"to": "zoë\u{0}'", "cents": 9_007_199_254_740_992_u64, "rate": 0.1});
    for (end, relayed) in [("ROLLBACK", 0), ("COMMIT", 1)] {
        link.run_script("BEGIN; INSERT INTO deposits VALUES (1)").await.unwrap();
        let options = JobOptions::new().id("first").attempts(7).delay(Duration::from_secs(3600));
        outbox::enqueue(&mut *link, "mail", NewJob::new("welcome", &data).options(options)).await.unwrap();
        assert_eq!(site.relay().await, (0, 0));
        link.run_script(end).await.unwrap();
        assert_eq!(site.relay().await, (relayed, 0));
    }
    let job = site.broker.job("first").info().await.unwrap().unwrap();
    assert_eq!((job.name.as_str(), job.max_attempts, job.state), ("welcome", 7, Some(JobState::Delayed)));
    assert_eq!(job.data.decode::<Value>().unwrap(), data);
    assert_eq!((site.count("deposits").await, site.count("semel_outbox").await), (1, 0));
}

async fn a_plain_insert_is_enough_and_a_hopeless_one_fails_at_once(site: Site) {
    site.sql(r#"INSERT INTO semel_outbox (queue, data) VALUES ('mail', '{"n": 1}'), ('mail', '{"n": 1}')"#).await;
    site.sql("INSERT INTO semel_outbox (queue, data, key) VALUES ('mail', '2', 'k'), ('mail', '2', 'k')").await;
    site.sql(if site.database.is_postgres() {
        "INSERT INTO semel_outbox (queue, data, options) VALUES ('mail', jsonb_build_array(3), json_build_object())"
    } else {
        "INSERT INTO semel_outbox (queue, data, options) VALUES ('mail', json_array(3), json_object())"
    })
    .await;
    for (values, cause) in [
        ("'two words', 'n', '1'", "queue_is_a_valid_name"),
        ("'mail', '', '1'", "name_has_1_to_256_characters"),
        ("'mail', 'n', '{n: 1}'", "json"),
    ] {
        let insert = format!("INSERT INTO semel_outbox (queue, name, data) VALUES ({values})").leak();
        let error = site.database.connect().await.run_script(insert).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(site.relay().await, (5, 0));
    assert_eq!(site.data("mail").await, [json!({"n": 1}), json!({"n": 1}), json!(2), json!([3])]);
}

async fn a_bad_job_is_refused_before_it_spoils_the_transaction(site: Site) {
    let mut link = site.database.connect().await;
    link.run_script("BEGIN").await.unwrap();
    for (queue, job, cause) in [
        ("two words", NewJob::new("n", json!(1)), "queue name"),
        ("mail", NewJob::new("n", json!(u64::MAX)), "18446744073709551615"),
        ("mail", NewJob::new("n", json!(1)).options(JobOptions::new().attempts(0)), "attempts"),
        ("mail", NewJob::new("n", json!("\u{1}".repeat(2 << 20))), "the limit is 10 MiB"),
    ] {
        let error = outbox::enqueue(&mut *link, queue, job).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    outbox::enqueue(&mut *link, "mail", NewJob::new("n", 1).operation_key("k")).await.unwrap();
    link.run_script("COMMIT").await.unwrap();
    assert_eq!(site.count("semel_outbox WHERE key = 'k'").await, 1);
    assert_eq!(site.relay().await, (1, 0));
}

async fn a_bad_row_blocks_nothing_and_can_be_mended(site: Site) {
    site.sql(
        r#"INSERT INTO semel_outbox (queue, data, options) VALUES ('q', '1', NULL), ('q', '2', '{"atempts": 2}'),
        ('q', '3', 'null'), ('q', '4', '{"dependsOn": ["nobody"]}'), ('q', '5', '{}'), ('q', '9007199254740993', NULL)"#,
    )
    .await;
    assert_eq!(site.relay().await, (3, 3));
    assert_eq!(site.data("q").await, [1, 3, 5]);
    for cause in ["options: %attempts%", "%not found: nobody", "data: %9007199254740993%"] {
        assert_eq!(site.count(&format!("semel_outbox WHERE failure LIKE '{cause}'")).await, 1, "{cause}");
    }
    site.sql("UPDATE semel_outbox SET options = NULL, retry_at_ms = 0 WHERE data = '2'").await;
    assert_eq!(site.relay().await, (1, 2));

    // The other waits out its pause, and then finds what it depends on.
    site.broker.queue("other").add_job(NewJob::new("n", 0).options(JobOptions::new().id("nobody"))).await.unwrap();
    site.sql("UPDATE semel_outbox SET retry_at_ms = retry_at_ms - 60000").await;
    assert_eq!(site.relay().await, (1, 1));

    if !site.database.is_postgres() {
        site.sql("INSERT INTO semel_outbox (queue, data) VALUES ('q', CAST(x'22ff22' AS TEXT)), ('q', '6')").await;
        assert_eq!(site.relay().await, (1, 2));
    }
}

async fn a_job_may_depend_on_an_earlier_row_of_any_queue(site: Site) {
    site.sql(
        r#"INSERT INTO semel_outbox (queue, data, options) VALUES ('b', '1', '{"jobId": "1"}'),
        ('c', '2', '{"jobId": "2", "dependsOn": ["1"]}'), ('a', '3', '{"jobId": "3", "dependsOn": ["2"]}')"#,
    )
    .await;
    assert_eq!(site.relay().await, (3, 0));
    assert_eq!(site.broker.job("3").state().await.unwrap(), Some(JobState::WaitingChildren));
}

async fn a_row_that_was_pushed_and_not_deleted_is_not_added_again(site: Site) {
    site.sql("INSERT INTO semel_outbox (queue, data, key) VALUES ('q', '1', 'one')").await;
    assert_eq!(site.relay().await, (1, 0));
    // Not even when its job is gone, or it comes in another batch.
    assert_eq!(site.broker.queue::<()>("q").drain().await.unwrap(), 1);
    site.sql("INSERT INTO semel_outbox (queue, data, key) VALUES ('q', '2', 'two'), ('q', '1', 'one')").await;
    assert_eq!(site.relay().await, (2, 0));
    assert_eq!(site.data("q").await, [2]);
}

async fn two_relays_add_each_job_once_and_in_order(site: Site) {
    site.sql(
        "INSERT INTO semel_outbox (queue, data) WITH RECURSIVE n(i) AS (VALUES (0) UNION ALL
        SELECT i + 1 FROM n WHERE i < 2499) SELECT 'q' || (i % 2), CAST(i AS text) FROM n",
    )
    .await;
    let (first, second) = tokio::join!(site.relay(), site.relay());
    assert!(first.0 + second.0 >= 2500);
    assert_eq!(site.data("q0").await, Vec::from_iter((0..2500).step_by(2)));
    assert_eq!(site.data("q1").await, Vec::from_iter((1..2500).step_by(2)));
    assert_eq!(site.count("semel_outbox").await, 0);
}

async fn large_rows_go_a_few_at_a_time(site: Site) {
    let mut link = site.database.connect().await;
    for _ in 0..3 {
        let insert = "INSERT INTO semel_outbox (queue, data) VALUES ('q', $1)";
        link.run_change(insert, vec![format!("\"{}\"", "x".repeat(4 << 20)).into()]).await.unwrap();
    }
    let one_batch = Relay::new(&mut *link, site.broker.clone()).run_until(async {}).await.unwrap();
    assert_eq!((one_batch.relayed, site.relay().await), (2, (1, 0)));
}

async fn a_relay_waits_for_its_broker_and_not_for_its_table(site: Site) {
    site.sql("INSERT INTO semel_outbox (queue, data) VALUES ('q', '1')").await;
    let door = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (mut link, (waited, mut has_waited)) = (site.database.connect().await, watch::channel(false));
    let relay = Relay::new(&mut *link, Connection::new(door.local_addr().unwrap().to_string()));
    let relay = relay.on_event(move |event| _ = waited.send(matches!(event, RelayEvent::Waiting(_))));
    let (stop, stopped) = oneshot::channel::<()>();
    let outage = async {
        drop(door.accept().await.unwrap());
        has_waited.wait_for(|waited| *waited).await.unwrap();
        let (mut near, _) = door.accept().await.unwrap();
        let mut far = TcpStream::connect(site.broker.address()).await.unwrap();
        tokio::spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
        eventually(async || site.count("semel_outbox").await == 0).await;
        drop(stop);
    };
    assert_eq!(tokio::join!(relay.run_until(stopped), outage).0.unwrap().relayed, 1);
    assert_eq!(site.data("q").await, [1]);

    site.sql("DROP TABLE semel_outbox").await;
    let ended = Relay::new(&mut *link, site.broker.clone()).run().await;
    assert!(matches!(ended, Err(Error::Store(StoreError::NotMigrated(_)))), "{ended:?}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_row_that_commits_after_a_higher_id_is_not_missed() {
    let site = Site::new(Kind::SqlxPostgres).await;
    let mut slow = site.database.connect().await;
    slow.run_script("BEGIN; INSERT INTO semel_outbox (queue, data) VALUES ('q', '1')").await.unwrap();
    site.sql("INSERT INTO semel_outbox (queue, data) VALUES ('q', '2')").await;
    let mut link = site.database.connect().await;
    let relay = Relay::new(&mut *link, site.broker.clone()).run_until(async {
        eventually(async || site.data("q").await == [2]).await;
        slow.run_script("COMMIT").await.unwrap();
        eventually(async || site.data("q").await == [2, 1]).await;
    });
    assert_eq!(crate::brokers::in_time(relay).await.unwrap().relayed, 2);
}

#[tokio::test]
async fn rusqlite_needs_no_async() {
    let site = Site::new(Kind::Rusqlite).await;
    let mut connection = site.database.rusqlite();
    outbox::blocking::migrate(&connection).unwrap();
    for commits in [false, true] {
        let transaction = connection.transaction().unwrap();
        outbox::blocking::enqueue(&transaction, "q", NewJob::new("n", commits)).unwrap();
        if commits {
            transaction.commit().unwrap();
        }
    }
    assert_eq!((site.relay().await, site.data("q").await), ((1, 0), vec![json!(true)]));
}
