//! A broker inside the process, and the examples, which run on one.

#[allow(dead_code, reason = "its `main`")]
#[path = "../../examples/emails.rs"]
mod emails;
#[allow(dead_code, reason = "its `main`")]
#[path = "../../examples/flow.rs"]
mod flow;

use std::time::Duration;

use semel_client::broker::{self, Storage};
use semel_client::{Connection, Error, Job, Outcome, Worker};

#[tokio::test]
async fn jobs_in_a_file_are_there_at_the_next_start() {
    let folder = tempfile::tempdir().unwrap();
    let open = || Connection::embedded(Storage::Sqlite(folder.path().join("jobs.db")));
    let id = open().unwrap().queue("numbers").add("double", &21).await.unwrap();

    let queue = open().unwrap().queue::<u32>("numbers");
    let worker = Worker::new(&queue, async |job: Job<u32>| Ok(2 * job.data)).poll_timeout(Duration::from_millis(50));
    let worker = worker.spawn();
    assert_eq!(queue.job(&id).wait(Duration::from_secs(60)).await.unwrap(), Some(Outcome::Completed(42)));
    drop(queue);
    assert!(matches!(open(), Err(broker::Error::InUse { .. })), "the worker keeps the broker running");

    worker.shutdown().await.unwrap();
    assert_eq!(open().unwrap().job(id).result().await.unwrap(), Some(42));
}

#[tokio::test]
async fn each_broker_is_private_to_its_connection() {
    let [ours, other] = [(); 2].map(|()| Connection::embedded(Storage::Memory).unwrap());
    ours.queue("numbers").add("double", &21).await.unwrap();
    assert!(other.queue_names().await.unwrap().is_empty());
    assert!(matches!(Connection::new(ours.address()).ping().await, Err(Error::Auth(_))));
}

#[tokio::test]
async fn the_examples_give_what_they_promise() {
    let connection = Connection::embedded(Storage::Memory).unwrap();
    let (outcomes, total) =
        crate::brokers::in_time(async { (emails::run(&connection).await, flow::run(&connection).await) }).await;
    let sent = |attempt| Outcome::Completed(format!("sent on attempt {attempt}"));
    assert_eq!(outcomes.unwrap(), [sent(1), sent(2), Outcome::Failed("\"nobody\" is not an address".into())]);
    assert_eq!(total.unwrap(), Some(Outcome::Completed(9)));
}
