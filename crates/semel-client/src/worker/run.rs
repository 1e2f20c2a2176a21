//! The worker's loop: pull while there is room, start handlers, pass on what they return.

use std::collections::{HashMap, VecDeque};
use std::pin::pin;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::task::{self, JoinError, JoinSet};
use tokio::time::{Instant, sleep_until};

use super::job::Verdict;
use super::session::{BATCH_JOBS, Session};
use super::settle::{Completion, Run};
use super::{JobError, Lease, WorkerEvent, WorkerStats};
use crate::connection::lock;
use crate::{Error, time};

/// The least time between two pulls that find nothing, whatever the poll timeout and however soon the broker answers.
const EMPTY_PULL_PAUSE: Duration = Duration::from_millis(50);
/// A worker with more slots than this has the broker fill its next pull while it decodes and runs the last.
const PULL_JOBS: usize = 500;
/// Acknowledgements that come up while this many commands are on their way are merged into the next.
const ACKS_IN_FLIGHT: usize = 2;
/// A batch is closed once its results reach this size, so that one more of the largest kind still fits a frame.
const ACK_BYTES: usize = 8 * 1024 * 1024;

struct Pulled {
    jobs: Result<Vec<(Bytes, Lease)>, Error>,
    sent_at: Instant,
    backlog: Backlog,
}

/// What an empty pull left in the queue. Only a worker that is to stop at the end asks, and only while it holds nothing,
/// so that no outcome of its own can make a job ready afterwards.
#[derive(Clone, Copy, PartialEq)]
enum Backlog {
    NotAsked,
    HeldByLimit,
    Empty,
}

struct Loop<'a> {
    session: &'a Session,
    runs_started: u64,
    /// Pulled and held, but not yet started.
    arrived: Vec<(Bytes, Run)>,
    handlers: JoinSet<Verdict>,
    running: HashMap<task::Id, Run>,
    /// At most one. It is always awaited, because closing the socket on it could strand the jobs that it brings.
    pull: FuturesUnordered<BoxFuture<'a, Pulled>>,
    pull_failures: u32,
    next_pull: Instant,
    backlog: Backlog,
    unsent: VecDeque<Completion>,
    acks: FuturesUnordered<BoxFuture<'a, ()>>,
    returns: FuturesUnordered<BoxFuture<'a, ()>>,
    stopping: bool,
    /// When the handlers that are still running are cancelled.
    grace_ends: Option<Instant>,
    fatal: Option<Error>,
}

pub(super) async fn run(session: &Session, shutdown: impl Future) -> Result<WorkerStats, Error> {
    let work = Loop {
        session,
        runs_started: 0,
        arrived: Vec::new(),
        handlers: JoinSet::new(),
        running: HashMap::new(),
        pull: FuturesUnordered::new(),
        pull_failures: 0,
        next_pull: Instant::now(),
        backlog: Backlog::NotAsked,
        unsent: VecDeque::new(),
        acks: FuturesUnordered::new(),
        returns: FuturesUnordered::new(),
        stopping: false,
        grace_ends: None,
        fatal: None,
    };
    let fatal = tokio::select! {
        biased;
        fatal = work.run(shutdown) => fatal,
        () = session.keep_alive() => None,
    };
    session.leave().await;
    fatal.map_or_else(|| Ok(*lock(&session.worker.stats)), Err)
}

impl Loop<'_> {
    async fn run(mut self, shutdown: impl Future) -> Option<Error> {
        let mut shutdown = pin!(shutdown.map(drop).fuse());
        loop {
            while let Some(ended) = self.handlers.try_join_next_with_id() {
                self.on_handler_ended(ended);
            }
            self.send_acks();
            let wants_jobs = self.pull.is_empty() && self.room() > 0;
            if wants_jobs && self.next_pull <= Instant::now() {
                self.send_pull();
            } else if self.stopping && self.pull.is_empty() && self.held() == 0 {
                return self.fatal;
            }
            let pull_later = (wants_jobs && self.pull.is_empty()).then_some(self.next_pull);
            // Outcomes are polled before the pull, so that they leave first and share its write. The pull is polled
            // before handlers start, or its write would queue behind them all while the broker stood idle.
            tokio::select! {
                biased;
                () = &mut shutdown => self.stop(),
                Some(()) = self.acks.next() => {}
                Some(()) = self.returns.next() => {}
                Some(pulled) = self.pull.next() => self.on_pulled(pulled),
                () = async {}, if !self.arrived.is_empty() => self.start_handlers(),
                Some(ended) = self.handlers.join_next_with_id() => self.on_handler_ended(ended),
                () = at(pull_later) => {}
                () = at(self.grace_ends) => {
                    self.grace_ends = None;
                    self.handlers.abort_all();
                }
            }
        }
    }

    fn held(&self) -> usize {
        lock(&self.session.held).len()
    }

    /// How many jobs may be pulled. A slot is free once its handler ends, unless the broker lags with the outcomes.
    fn room(&self) -> usize {
        let slots = if self.stopping { 0 } else { self.session.worker.concurrency };
        let busy = self.running.len() + self.arrived.len();
        slots.saturating_sub(busy).min((2 * slots).saturating_sub(self.held())).min(PULL_JOBS)
    }

    fn stop(&mut self) {
        self.stopping = true;
        self.session.is_shutting_down.store(true, Ordering::Relaxed);
        self.grace_ends = Some(time::after(self.session.worker.grace));
    }

    fn send_pull(&mut self) {
        let (session, count, sent_at) = (self.session, self.room(), Instant::now());
        let until_empty = session.worker.until_empty;
        let may_end = until_empty && self.held() == 0;
        let park =
            if until_empty && self.backlog != Backlog::HeldByLimit { Duration::ZERO } else { session.worker.poll };
        let pull = async move {
            let (jobs, backlog) = match session.pull(count, park).await {
                Ok(none) if none.is_empty() && may_end => match session.has_jobs_to_come().await {
                    Ok(true) => (Ok(none), Backlog::HeldByLimit),
                    Ok(false) => (Ok(none), Backlog::Empty),
                    Err(error) => (Err(error), Backlog::NotAsked),
                },
                jobs => (jobs, Backlog::NotAsked),
            };
            Pulled { jobs, sent_at, backlog }
        };
        self.pull.push(pull.boxed());
    }

    fn on_pulled(&mut self, Pulled { jobs, sent_at, backlog }: Pulled) {
        self.backlog = backlog;
        let jobs = match jobs {
            Ok(jobs) => jobs,
            Err(error) if matches!(error, Error::Auth(_) | Error::Tls(_)) || error.is_forbidden() => {
                self.fatal = Some(error);
                return self.stop();
            }
            Err(error) => {
                self.pull_failures = self.pull_failures.saturating_add(1);
                self.next_pull = time::after(time::retry_pause(self.pull_failures));
                return self.session.emit(WorkerEvent::Error { id: None, error: &error });
            }
        };
        self.pull_failures = 0;
        if jobs.is_empty() {
            self.next_pull = sent_at + EMPTY_PULL_PAUSE;
            self.stopping |= backlog == Backlog::Empty;
        }
        for (job, lease) in jobs {
            self.runs_started += 1;
            let run = Run { number: self.runs_started, lease };
            lock(&self.session.held).insert(run.number, run.lease.clone());
            self.arrived.push((job, run));
        }
    }

    fn start_handlers(&mut self) {
        for (job, run) in std::mem::take(&mut self.arrived) {
            if self.stopping {
                self.pass_on(run, Err(shutting_down()));
            } else {
                let task = self.handlers.spawn((self.session.worker.handler)(job, run.lease.clone()));
                self.running.insert(task.id(), run);
            }
        }
    }

    fn on_handler_ended(&mut self, ended: Result<(task::Id, Verdict), JoinError>) {
        let (task, verdict) = ended.unwrap_or_else(|cancelled| (cancelled.id(), Err(shutting_down())));
        if let Some(run) = self.running.remove(&task) {
            self.pass_on(run, verdict);
        }
    }

    fn pass_on(&mut self, run: Run, verdict: Verdict) {
        match verdict {
            // bunqueue would let the old token settle a job that is queued again.
            _ if run.lease.is_revoked() => {
                lock(&self.session.held).remove(&run.number);
                self.session.emit(WorkerEvent::LeaseLost { id: run.lease.job_id() });
            }
            Ok(result) => self.unsent.push_back(Completion { run, result }),
            Err(error) => self.returns.push(self.session.give_back(run, error).boxed()),
        }
    }

    fn send_acks(&mut self) {
        while !self.unsent.is_empty() && self.acks.len() < ACKS_IN_FLIGHT {
            let mut bytes = 0;
            let fitting = self.unsent.iter().take(BATCH_JOBS).take_while(|job| {
                let fits = bytes < ACK_BYTES;
                bytes += job.result.as_ref().map_or(0, |result| result.value().bytes().len());
                fits
            });
            let count = fitting.count();
            self.acks.push(self.session.complete(self.unsent.drain(..count).collect()).boxed());
        }
    }
}

fn shutting_down() -> JobError {
    JobError::hand_back(Duration::ZERO, "the worker shut down")
}

/// Completes at `time`, or never.
async fn at(time: Option<Instant>) {
    match time {
        Some(time) => sleep_until(time).await,
        None => std::future::pending().await,
    }
}
