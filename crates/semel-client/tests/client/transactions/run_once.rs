use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use semel_client::{Backoff, Job, JobError, JobOptions, NewJob, Outcome, Queue, Worker, outbox};
use semel_once::sql::Driver;
use tokio::sync::Notify;

use super::{Database, Kind, Site, on_every_driver};
use crate::brokers::eventually;

on_every_driver!(async:
    a_worker_that_dies_after_its_commit_leaves_one_row,
    two_deliveries_at_once_leave_one_row,
    a_failure_rolls_back_and_the_retry_runs,
    a_rerun_replays_and_a_new_job_with_the_same_id_runs,
);

/// What a handler does after its writes and before the commit. Its value is the job's result.
type Step = BoxFuture<'static, Result<u32, JobError>>;

fn giving(result: u32) -> Step {
    Box::pin(async move { Ok(result) })
}

async fn write(transaction: &mut (dyn Driver + Send), then: Step) -> Result<u32, JobError> {
    transaction.run_script("INSERT INTO deposits VALUES (100)").await?;
    outbox::enqueue(transaction, "receipts", NewJob::new("receipt", 100)).await?;
    then.await
}

async fn deposit(job: Job<()>, database: Database, then: Step) -> Result<u32, JobError> {
    match database.kind {
        Kind::SqlxSqlite => {
            let mut link = database.sqlx_sqlite(Duration::from_millis(200)).await;
            job.run_once(&mut link, async |tx| write(tx, then).await).await
        }
        Kind::SqlxPostgres => job.run_once(&mut database.sqlx_postgres().await, async |tx| write(tx, then).await).await,
        Kind::TokioPostgres => {
            job.run_once(&mut database.tokio_postgres().await, async |tx| write(tx, then).await).await
        }
        Kind::Rusqlite => unreachable!("it has no async transactions"),
    }
}

impl Site {
    fn queue(&self) -> Queue<()> {
        self.broker.queue("deposits")
    }

    async fn add(&self, options: JobOptions) {
        let options = options.id("job").backoff(Backoff::fixed(Duration::from_millis(1)));
        self.queue().add_job(NewJob::new("deposit", ()).options(options)).await.unwrap();
    }

    fn worker(&self, then: impl Fn(&Job<()>) -> Step + Send + Sync + 'static) -> Worker {
        let database = self.database.clone();
        let handler = move |job| {
            let then = then(&job);
            deposit(job, database.clone(), then)
        };
        Worker::new(&self.queue(), handler).poll_timeout(Duration::from_millis(50))
    }

    /// The job's result, and how often its writes were made.
    async fn ending(&self) -> (u32, i64) {
        let outcome = self.broker.job("job").wait(Duration::from_secs(100)).await.unwrap();
        let Some(Outcome::Completed(result)) = outcome else { panic!("{outcome:?}") };
        let rows = self.count("deposits").await;
        assert_eq!(self.count("semel_outbox").await, rows);
        (result, rows)
    }
}

async fn a_worker_that_dies_after_its_commit_leaves_one_row(site: Site) {
    site.add(JobOptions::new()).await;
    let (database, committed) = (site.database.clone(), Arc::new(Notify::new()));
    let report = committed.clone();
    let doomed = Worker::new(&site.queue(), move |job| {
        let (depositing, report) = (deposit(job, database.clone(), giving(1)), report.clone());
        async move {
            depositing.await?;
            report.notify_one();
            pending::<Result<u32, JobError>>().await
        }
    });
    tokio::select! {
        ended = doomed.lease(Duration::from_secs(1)).run() => panic!("{ended:?}"),
        () = committed.notified() => {}
    }
    let _successor = site.worker(|_| giving(2)).spawn();
    assert_eq!(site.ending().await, (1, 1));
}

async fn two_deliveries_at_once_leave_one_row(site: Site) {
    site.add(JobOptions::new()).await;
    let signals = Arc::new([Notify::new(), Notify::new()]);
    let [written, resume] = &*signals;
    let slow = site.worker({
        let signals = signals.clone();
        move |_| {
            let signals = signals.clone();
            Box::pin(async move {
                signals[0].notify_one();
                signals[1].notified().await;
                Ok(1)
            })
        }
    });
    let _slow = slow.lease(Duration::from_millis(100)).heartbeat(Duration::ZERO).spawn();
    written.notified().await;
    let rival = site.worker(|_| giving(2)).spawn();
    eventually(async || rival.stats().handed_back > 0).await;
    resume.notify_one();
    assert_eq!((site.ending().await, rival.stats().failed), ((1, 1), 0));
}

async fn a_failure_rolls_back_and_the_retry_runs(site: Site) {
    site.add(JobOptions::new().attempts(3)).await;
    let worker = site.worker(|job| match job.attempt() {
        1 => Box::pin(async { Err("not today".into()) }),
        2 => Box::pin(async { panic!("nor today") }),
        attempt => giving(attempt),
    });
    let _worker = worker.spawn();
    assert_eq!(site.ending().await, (3, 1));
}

async fn a_rerun_replays_and_a_new_job_with_the_same_id_runs(site: Site) {
    let work_off = async |result| {
        let worker = site.worker(move |_| giving(result)).spawn();
        let ending = site.ending().await;
        worker.shutdown().await.unwrap();
        ending
    };
    site.add(JobOptions::new()).await;
    assert_eq!(work_off(1).await, (1, 1));
    assert!(site.queue().rerun("job").await.unwrap());
    assert_eq!(work_off(2).await, (1, 1));
    site.queue().obliterate().await.unwrap();
    site.add(JobOptions::new()).await;
    assert_eq!(work_off(3).await, (3, 2));
}
