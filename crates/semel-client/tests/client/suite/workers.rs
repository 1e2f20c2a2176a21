use std::collections::HashSet;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use semel_client::{Backoff, Job, JobError, JobOptions, JobState, NewJob, Outcome, Worker};
use serde_json::{Value, json};
use tokio::sync::{Barrier, mpsc, oneshot};

use super::{HOUR, add, add_plain, echo};
use crate::brokers::{Broker, eventually, on_every_broker};

on_every_broker!(
    every_job_runs_once,
    handlers_run_side_by_side_up_to_the_limit,
    a_failure_is_retried_until_its_attempts_are_spent,
    a_panic_or_unusable_data_fails_only_its_job,
    a_job_is_handed_back_without_charge,
    heartbeats_keep_a_job_past_its_lease,
    a_job_that_times_out_is_neither_counted_nor_completed,
    a_shutdown_finishes_what_is_running,
    a_shutdown_hands_back_what_outlasts_its_grace,
    a_worker_rides_out_a_cut_wire,
);

async fn every_job_runs_once(broker: &Broker) {
    let queue = broker.queue();
    queue.add_bulk((0..3000).map(|n| NewJob::new("job", n))).await.unwrap();
    let seen = Arc::new(Mutex::new(HashSet::new()));
    let worker = || {
        let seen = Arc::clone(&seen);
        let handler = move |job: Job<u32>| {
            let first = seen.lock().unwrap().insert(job.data);
            async move { if first { Ok(()) } else { Err(JobError::unrecoverable("a second run")) } }
        };
        Worker::new(&queue, handler).concurrency(100).until_empty().run()
    };
    let (one, other) = tokio::try_join!(worker(), worker()).unwrap();
    assert_eq!((one.completed + other.completed, one.failed + other.failed), (3000, 0));
    assert_eq!(queue.counts().await.unwrap().completed, 3000);
    assert_eq!(seen.lock().unwrap().len(), 3000);
}

async fn handlers_run_side_by_side_up_to_the_limit(broker: &Broker) {
    let queue = broker.queue();
    queue.add_bulk((0..12).map(|_| NewJob::new("job", ()))).await.unwrap();
    let state = Arc::new((Barrier::new(4), AtomicU32::new(0)));
    let handler = move |_: Job<()>| {
        let state = Arc::clone(&state);
        async move {
            assert!(state.1.fetch_add(1, Ordering::SeqCst) < 4);
            state.0.wait().await;
            state.1.fetch_sub(1, Ordering::SeqCst);
            Ok(())
        }
    };
    let stats = Worker::new(&queue, handler).concurrency(4).until_empty().run().await.unwrap();
    assert_eq!((stats.completed, stats.failed), (12, 0));
}

async fn a_failure_is_retried_until_its_attempts_are_spent(broker: &Broker) {
    let queue = broker.queue();
    let options = || JobOptions::new().attempts(3).backoff(Backoff::fixed(Duration::from_millis(1)));
    let (lucky, hopeless) = (add(&queue, json!(3), options()).await, add(&queue, json!(4), options()).await);
    let handler = async |job: Job| {
        job.log("trying").await?;
        if job.data == job.attempt() { Ok(job.attempt()) } else { Err(format!("attempt {}", job.attempt()).into()) }
    };
    let worker = Worker::new(&queue, handler).poll_timeout(Duration::from_millis(50)).spawn();
    assert_eq!(queue.job(&lucky).wait(HOUR).await.unwrap(), Some(Outcome::Completed(3)));
    assert_eq!(queue.job(&hopeless).wait::<u8>(HOUR).await.unwrap(), Some(Outcome::Failed("attempt 3".into())));
    assert_eq!(queue.job(&lucky).logs().await.unwrap().len(), 3);
    let stats = worker.shutdown().await.unwrap();
    assert_eq!((stats.completed, stats.failed), (1, 5));
}

async fn a_panic_or_unusable_data_fails_only_its_job(broker: &Broker) {
    let queue = broker.queue();
    let panics = add(&queue, json!(0), JobOptions::new().attempts(1)).await;
    let mistyped = add(&queue, json!("seven"), JobOptions::new()).await;
    let inexact = add(&queue, json!(1), JobOptions::new()).await;
    add(&queue, json!(1_000_000), JobOptions::new()).await;
    let (line, handler) = (line!(), async |job: Job<u64>| Ok(u64::MAX / job.data));
    let stats = Worker::new(&broker.queue(), handler).until_empty().run().await.unwrap();
    assert_eq!((stats.completed, stats.failed, queue.counts().await.unwrap().failed), (1, 3, 3));

    let failure = async |id| queue.job(id).info().await.unwrap().unwrap();
    let panicked = failure(panics).await;
    assert_eq!(panicked.failed_reason.unwrap(), "the handler panicked: attempt to divide by zero");
    assert!(panicked.stacktrace[0].starts_with(&format!("at {}:{line}:", file!())));
    assert!(failure(mistyped).await.failed_reason.unwrap().contains("does not fit its handler"));
    assert!(failure(inexact).await.failed_reason.unwrap().contains("beyond 2^53"));
}

async fn a_job_is_handed_back_without_charge(broker: &Broker) {
    let queue = broker.queue();
    let job = queue.job(add(&queue, json!({}), JobOptions::new().attempts(1)).await);
    let runs = AtomicU32::new(0);
    let handler = move |job: Job| {
        let run = runs.fetch_add(1, Ordering::SeqCst);
        async move { if run < 5 { Err(JobError::hand_back(Duration::ZERO, "not now")) } else { Ok(job.attempt()) } }
    };
    let stats = Worker::new(&queue, handler).until_empty().run().await.unwrap();
    assert_eq!((stats.handed_back, stats.completed, job.result().await.unwrap()), (5, 1, Some(1)));

    let job = queue.job(add_plain(&queue).await);
    let later = async |_: Job| Err::<(), _>(JobError::hand_back(HOUR, "not now"));
    Worker::new(&queue, later).until_empty().run().await.unwrap();
    assert_eq!(job.state().await.unwrap(), Some(JobState::Delayed));
}

/// A handler that passes its job to the test, and completes when the test drops or uses the sender.
fn puppet(queue: &semel_client::Queue) -> (Worker, mpsc::UnboundedReceiver<(Job, oneshot::Sender<()>)>) {
    let (start, started) = mpsc::unbounded_channel();
    let handler = move |job| {
        let (finish, finished) = oneshot::channel();
        start.send((job, finish)).unwrap();
        async { Ok(finished.await.is_ok()) }
    };
    (Worker::new(queue, handler).poll_timeout(Duration::from_millis(50)), started)
}

async fn heartbeats_keep_a_job_past_its_lease(broker: &Broker) {
    let queue = broker.queue();
    let handle = queue.job(add_plain(&queue).await);
    let (worker, mut started) = puppet(&queue);
    let worker = worker.lease(Duration::from_secs(4)).heartbeat(Duration::from_millis(100)).concurrency(2).spawn();
    let (job, finish) = started.recv().await.unwrap();
    job.progress(40.0, Some("busy")).await.unwrap();
    assert_eq!(handle.progress().await.unwrap().unwrap().message.as_deref(), Some("busy"));

    let lookup = json!({"id": job.id()});
    eventually(async || {
        let reply: Value = broker.connection.command("GetJob", &lookup).await.unwrap().decode().unwrap();
        reply["job"]["lastHeartbeat"].as_u64().unwrap() > job.info().started_at.unwrap().unix_millis() + 4200
    })
    .await;
    assert!(!job.lease().is_lost() && started.is_empty());
    finish.send(()).unwrap();
    assert_eq!(worker.shutdown().await.unwrap().completed, 1);
    assert_eq!(handle.info().await.unwrap().unwrap().stall_count, 0);
}

async fn a_job_that_times_out_is_neither_counted_nor_completed(broker: &Broker) {
    let queue = broker.queue();
    // With heartbeats the handler is told; without them its acknowledgement finds the job finalised.
    for heartbeat in [Duration::from_millis(20), Duration::ZERO] {
        let options = JobOptions::new().attempts(1).timeout(Duration::from_millis(50));
        let handle = queue.job(add(&queue, json!({}), options).await);
        let (worker, mut started) = puppet(&queue);
        let worker = worker.lease(HOUR).heartbeat(heartbeat).spawn();
        let (job, finish) = started.recv().await.unwrap();
        eventually(async || handle.state().await.unwrap() == Some(JobState::Failed)).await;
        if !heartbeat.is_zero() {
            job.lease().lost().await;
        }
        finish.send(()).unwrap();
        assert_eq!(worker.shutdown().await.unwrap(), Default::default());
        assert_eq!(handle.state().await.unwrap(), Some(JobState::Failed));
    }
}

async fn a_shutdown_finishes_what_is_running(broker: &Broker) {
    let queue = broker.queue();
    add_plain(&queue).await;
    add_plain(&queue).await;
    let (worker, mut started) = puppet(&queue);
    let worker = worker.name("night shift").spawn();
    let (_job, finish) = started.recv().await.unwrap();
    assert_eq!(broker.connection.workers().await.unwrap()[0].name, "night shift");

    let release = async {
        queue.count().await.unwrap();
        finish.send(()).unwrap();
    };
    assert_eq!(tokio::join!(worker.shutdown(), release).0.unwrap().completed, 1);
    let counts = queue.counts().await.unwrap();
    assert_eq!((counts.completed, counts.waiting, counts.active), (1, 1, 0));
    eventually(async || broker.connection.workers().await.unwrap().is_empty()).await;
}

async fn a_shutdown_hands_back_what_outlasts_its_grace(broker: &Broker) {
    let queue = broker.queue();
    let handle = queue.job(add_plain(&queue).await);
    let (worker, mut started) = puppet(&queue);
    let worker = worker.grace(Duration::from_millis(10)).spawn();
    let (_job, finish) = started.recv().await.unwrap();
    assert_eq!(worker.shutdown().await.unwrap().handed_back, 1);
    assert!(finish.is_closed());
    let job = handle.info().await.unwrap().unwrap();
    assert_eq!((job.state, job.attempts, job.stall_count), (Some(JobState::Waiting), 0, 0));
}

async fn a_worker_rides_out_a_cut_wire(broker: &Broker) {
    let (queue, wire) = (broker.queue(), broker.wire().await);
    let worker = Worker::new(&wire.connection.queue("work"), echo).poll_timeout(Duration::from_millis(50)).spawn();
    let registered = async || broker.connection.workers().await.unwrap().len();
    eventually(async || registered().await == 1).await;
    wire.cut().await;
    eventually(async || registered().await == 0).await;

    let job = queue.job(add(&queue, json!(1), JobOptions::new()).await);
    wire.mend();
    assert_eq!(job.wait(HOUR).await.unwrap(), Some(Outcome::Completed(1)));
    assert_eq!(registered().await, 1);
    assert_eq!(worker.shutdown().await.unwrap().completed, 1);
}
