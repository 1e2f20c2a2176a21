//! Faults that are not a job's own: two brokers and PostgreSQL are away for longer than a lease, while workers are slow
//! and are redeployed. No worker dies, so no job may be charged, and each has a single attempt to show it.

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use semel_client::{Connection, Job, JobError, JobOptions, Listing, NewJob, Queue, RunningWorker, Worker};

use super::{LEASE, LONG_OUTAGE};
use crate::servers::{Process, Service, block_on};
use crate::support::{Desk, wait_until};

const JOBS_A_FAULT: u64 = 48;

#[derive(Clone, Copy, Debug)]
enum Victim {
    Postgres,
    Brokers,
    /// The other broker goes on, and sees the leases of this one's workers run out.
    OneBroker,
}

/// How a worker treats its lease.
#[derive(Clone, Copy)]
enum Habit {
    Renews,
    /// It renews nothing, and some of its jobs take longer than the lease.
    Slow,
    /// It gives a job up as soon as the lease may be lost.
    Wary,
}

#[derive(Clone, Default)]
struct Runs {
    started: Arc<Mutex<u64>>,
    finished: Arc<Mutex<Vec<u64>>>,
}

async fn run(job: Job<u64>, habit: Habit, runs: Runs) -> Result<(), JobError> {
    *runs.started.lock().unwrap() += 1;
    let takes = match habit {
        Habit::Slow if job.data.is_multiple_of(2) => LEASE + Duration::from_millis(500),
        _ => Duration::from_millis(fastrand::u64(100..600)),
    };
    tokio::select! {
        () = tokio::time::sleep(takes) => runs.finished.lock().unwrap().push(job.data),
        () = job.lease().lost(), if matches!(habit, Habit::Wary) => return Err("the lease was lost".into()),
    }
    Ok(())
}

fn queue(broker: &Process) -> Queue<u64> {
    Connection::new(broker.address()).queue("work")
}

/// With a `grace` of zero, a shutdown hands back the jobs that are running.
fn deploy(broker: &Process, habit: Habit, grace: Duration, runs: &Runs) -> RunningWorker {
    let runs = runs.clone();
    let worker = Worker::new(&queue(broker), move |job| run(job, habit, runs.clone()));
    let worker = worker.concurrency(3).lease(LEASE).grace(grace);
    block_on(async { if matches!(habit, Habit::Slow) { worker.heartbeat(Duration::ZERO) } else { worker }.spawn() })
}

#[test]
#[ignore = "needs PostgreSQL"]
fn no_job_is_charged_for_an_outage_a_slow_worker_or_a_clean_exit() {
    let (desk, mut postgres) = (Desk::with(&[]), Service::postgres());
    let mut brokers = [(); 2].map(|()| Process::broker(&desk, &format!("--db {}", postgres.postgres_url())));
    let (runs, mut pushed) = (Runs::default(), 0);

    for victim in [Victim::Postgres, Victim::Brokers, Victim::OneBroker] {
        for signal in [Signal::KILL, Signal::STOP] {
            println!("{victim:?} gets {signal:?}");
            // To the broker that goes on, a worker that is cut off and then says nothing has died.
            let wary = usize::from(matches!(victim, Victim::OneBroker));
            let steady = [(0, Habit::Renews), (1, Habit::Renews), (0, Habit::Slow), (wary, Habit::Wary)];
            let steady = steady.map(|(broker, habit)| deploy(&brokers[broker], habit, Duration::MAX, &runs));
            let hasty = deploy(&brokers[1], Habit::Renews, Duration::ZERO, &runs);

            let (producer, started) = (queue(&brokers[1]), *runs.started.lock().unwrap());
            let job = |n: u64| NewJob::new("n", n).options(JobOptions::new().attempts(1)).operation_key(n.to_string());
            let jobs = (pushed..pushed + JOBS_A_FAULT).map(job);
            wait_until("the jobs are pushed", || block_on(producer.add_bulk(jobs.clone())).is_ok());
            pushed += JOBS_A_FAULT;
            wait_until("the workers are busy", || *runs.started.lock().unwrap() >= started + JOBS_A_FAULT / 3);
            block_on(hasty.shutdown()).unwrap();

            let processes = match victim {
                Victim::Postgres => std::slice::from_mut(&mut postgres.process),
                Victim::Brokers => &mut brokers[..],
                Victim::OneBroker => &mut brokers[..1],
            };
            processes.iter_mut().for_each(|process| process.signal_all(signal));
            thread::sleep(LONG_OUTAGE);
            for process in processes {
                if signal == Signal::KILL { process.restart() } else { process.signal_all(Signal::CONT) }
            }

            let has_ended = || block_on(producer.counts()).is_ok_and(|jobs| jobs.completed + jobs.failed == pushed);
            wait_until("every job has ended", || {
                thread::sleep(Duration::from_millis(100));
                has_ended()
            });
            // A dead letter may yet be revived by the result that a slow worker brings.
            block_on(futures_util::future::try_join_all(steady.map(RunningWorker::shutdown))).unwrap();
            let jobs = block_on(producer.jobs(Listing::new().limit(1000))).unwrap();
            let charged: Vec<_> = jobs.iter().filter(|job| job.attempts + job.stall_count > 0).collect();
            assert!(charged.is_empty(), "{charged:#?}");
            assert_eq!(block_on(producer.counts()).unwrap().completed, pushed);
        }
    }
    let mut finished = runs.finished.lock().unwrap().clone();
    finished.sort_unstable();
    // A worker that a loaded machine holds up past its reprieve has its job run again.
    finished.dedup();
    assert_eq!(finished, Vec::from_iter(0..pushed));
}
