//! Long-lived worker processes that share one queue of units.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::num::NonZero;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::frame::Answer;
use super::process::{Silence, WorkerProcess};
use super::{Completed, EngineError, Executor, RenderResult, Unit};
use crate::{Failure, SharedFiles, lock};

const UNITS_PER_WORKER_IN_A_BATCH: usize = 32;

/// How a [`ProcessPool`] starts and limits its workers.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PoolOptions {
    /// The path of a program that calls [`serve_pool`](super::serve_pool).
    pub program: PathBuf,
    /// Its arguments.
    pub arguments: Vec<OsString>,
    /// Variables that it gets besides ours, for what should not show among its arguments.
    pub variables: Vec<(OsString, OsString)>,
    /// How many run at once. The default is one for each core.
    pub workers: usize,
    /// How long one document may take. The default is 60 s, and `None` waits for ever.
    pub timeout: Option<Duration>,
    /// How much one worker may allocate, on Linux. The default is 2 GiB.
    pub memory_limit_bytes: Option<u64>,
    /// Once this is set, batches end with [`EngineError::Interrupted`].
    pub stop: Arc<AtomicBool>,
    /// What workers that call [`serve_pool_with`](super::serve_pool_with) read in place of the disk, so that one that
    /// starts late sees what the first saw. The default is `None`.
    pub files: Option<Arc<dyn SharedFiles>>,
}

impl PoolOptions {
    /// The defaults, for workers started as `program arguments...`.
    pub fn new(program: impl Into<PathBuf>, arguments: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self {
            program: program.into(),
            arguments: arguments.into_iter().map(Into::into).collect(),
            variables: Vec::new(),
            workers: thread::available_parallelism().map_or(1, NonZero::get),
            timeout: Some(Duration::from_secs(60)),
            memory_limit_bytes: Some(2 << 30),
            stop: Arc::default(),
            files: None,
        }
    }
}

/// Renders in worker processes, which start when first needed and never outlive the pool.
///
/// A worker that hangs or dies is killed, reaped and replaced. Only the record that it was rendering is charged: with
/// a timeout, or with a failure once it has brought down a second worker, since the first may have been killed from
/// outside.
pub struct ProcessPool {
    shared: Arc<Shared>,
    supervisors: Vec<JoinHandle<()>>,
}

struct Shared {
    options: PoolOptions,
    queue: Mutex<VecDeque<Task>>,
    /// What the supervisors wait on, apart, so that a task wakes none that may not take it.
    with_worker: Condvar,
    without_worker: Condvar,
    closed: AtomicBool,
    /// How many supervisors wait with a worker that is running. It changes only under the queue's lock.
    idle_workers: AtomicUsize,
}

struct Task {
    unit: Unit,
    has_lost_a_worker: bool,
    answer: mpsc::Sender<Result<Completed, EngineError>>,
}

impl ProcessPool {
    /// Refuses a worker count, timeout or memory limit of zero.
    pub fn new(options: PoolOptions) -> Result<Self, EngineError> {
        let zeros = [
            ("the number of workers", options.workers == 0),
            ("the timeout", options.timeout == Some(Duration::ZERO)),
            ("the memory limit", options.memory_limit_bytes == Some(0)),
        ];
        if let Some((setting, _)) = zeros.into_iter().find(|&(_, is_zero)| is_zero) {
            return Err(EngineError::Zero(setting));
        }
        let (queue, with_worker, without_worker, closed, idle_workers) = Default::default();
        let shared = Shared { options, queue, with_worker, without_worker, closed, idle_workers };
        let mut pool = Self { shared: Arc::new(shared), supervisors: Vec::new() };
        for _ in 0..pool.shared.options.workers {
            let mut supervisor = Supervisor { shared: Arc::clone(&pool.shared), worker: None, sent: VecDeque::new() };
            let thread = thread::Builder::new().spawn(move || supervisor.run());
            pool.supervisors.push(thread.map_err(|error| EngineError::Worker(error.to_string()))?);
        }
        Ok(pool)
    }
}

impl Executor for ProcessPool {
    fn execute(&self, units: Vec<Unit>) -> Result<Vec<Completed>, EngineError> {
        let (answer, answers) = mpsc::channel();
        let mut completed = Vec::with_capacity(units.len());
        let mut queue = lock(&self.shared.queue);
        for unit in units {
            // Checked here as well as in the worker, so that an oversized record is never framed.
            match unit.manifest.validate() {
                Ok(_) => queue.push_back(Task { unit, has_lost_a_worker: false, answer: answer.clone() }),
                Err(error) => {
                    completed
                        .push(Completed::new(unit.index, RenderResult::failed(unit.manifest.job_id, error.into())));
                }
            }
        }
        self.shared.announce(queue);
        drop(answer);
        for answer in answers {
            completed.push(answer?);
        }
        Ok(completed)
    }

    fn max_batch_size(&self) -> usize {
        (self.shared.options.workers * UNITS_PER_WORKER_IN_A_BATCH).max(64)
    }

    fn is_available(&self) -> bool {
        self.shared.options.program.is_file()
    }
}

impl Drop for ProcessPool {
    fn drop(&mut self) {
        let queue = lock(&self.shared.queue);
        self.shared.closed.store(true, Ordering::Relaxed);
        drop(queue);
        self.shared.with_worker.notify_all();
        self.shared.without_worker.notify_all();
        for supervisor in self.supervisors.drain(..) {
            let _ = supervisor.join();
        }
    }
}

impl Shared {
    /// Wakes the supervisors that may take what was added to `queue`.
    fn announce(&self, queue: MutexGuard<'_, VecDeque<Task>>) {
        let needs_more_workers = queue.len() > self.idle_workers.load(Ordering::Relaxed);
        drop(queue);
        self.with_worker.notify_all();
        if needs_more_workers {
            self.without_worker.notify_all();
        }
    }

    fn is_stopping(&self) -> bool {
        self.closed.load(Ordering::Relaxed) || self.options.stop.load(Ordering::Relaxed)
    }

    /// `None` once the pool is closed. No worker is started for a task that a running one is free to take.
    fn wait_for_task(&self, has_worker: bool) -> Option<Task> {
        let is_idle = |queue: &mut VecDeque<Task>| {
            let for_others = if has_worker { 0 } else { self.idle_workers.load(Ordering::Relaxed) };
            queue.len() <= for_others && !self.closed.load(Ordering::Relaxed)
        };
        let queue = lock(&self.queue);
        self.idle_workers.fetch_add(has_worker.into(), Ordering::Relaxed);
        let changed = if has_worker { &self.with_worker } else { &self.without_worker };
        let mut queue = changed.wait_while(queue, is_idle).unwrap_or_else(PoisonError::into_inner);
        self.idle_workers.fetch_sub(has_worker.into(), Ordering::Relaxed);
        queue.pop_front()
    }

    /// A task to queue behind the current one, unless another worker could be left idle by it.
    fn spare_task(&self) -> Option<Task> {
        let mut queue = lock(&self.queue);
        if queue.len() > self.options.workers { queue.pop_front() } else { None }
    }
}

/// The thread that feeds one worker and replaces it.
struct Supervisor {
    shared: Arc<Shared>,
    worker: Option<WorkerProcess>,
    /// The task being rendered, then at most one more, so that the worker never waits for this thread.
    sent: VecDeque<Task>,
}

impl Supervisor {
    fn run(&mut self) {
        loop {
            let task = if self.sent.is_empty() {
                self.shared.wait_for_task(self.worker.is_some())
            } else {
                self.shared.spare_task()
            };
            match task {
                Some(task) => self.send(task),
                None if self.sent.is_empty() => return,
                None => self.collect(),
            }
            if self.sent.len() == 2 {
                self.collect();
            }
        }
    }

    fn send(&mut self, task: Task) {
        let worker = match self.worker.take() {
            _ if self.shared.is_stopping() => Err(EngineError::Interrupted),
            Some(worker) => Ok(worker),
            None => WorkerProcess::start(&self.shared.options, &|| self.shared.is_stopping()),
        };
        match worker {
            Ok(worker) => {
                self.worker.insert(worker).send(&task.unit);
                self.sent.push_back(task);
            }
            Err(error) => {
                let _ = task.answer.send(Err(error));
                self.give_back();
            }
        }
    }

    /// Settles the task being rendered. Unless the worker answers it properly, the worker goes.
    fn collect(&mut self) {
        let (Some(mut worker), Some(mut task)) = (self.worker.take(), self.sent.pop_front()) else { return };
        let options = &self.shared.options;
        let Unit { index, manifest } = &task.unit;
        let answer = match worker.receive(options.timeout, &|| self.shared.is_stopping()) {
            Ok(Answer { completed, .. }) if completed.index != *index => Err(EngineError::UnknownUnit(completed.index)),
            Ok(Answer { completed, goes_on: true }) => {
                self.worker = Some(worker);
                let _ = task.answer.send(Ok(completed));
                return;
            }
            Ok(Answer { completed, goes_on: false }) => Ok(completed.result),
            Err(Silence::Stopped) => Err(EngineError::Interrupted),
            Err(Silence::Garbled(error)) => Err(EngineError::Worker(error.to_string())),
            Err(Silence::TimedOut) => {
                let limit = options.timeout.unwrap_or_default();
                let cause = if manifest.needs_finishing() { "a loop or a command that hangs" } else { "a loop" };
                let message = format!("not rendered within {limit:?}; look for {cause}, or raise the timeout");
                Ok(RenderResult::timed_out(&manifest.job_id, message))
            }
            Err(Silence::Died) if !task.has_lost_a_worker => {
                task.has_lost_a_worker = true;
                self.sent.push_front(task);
                return self.give_back();
            }
            Err(Silence::Died) => {
                let cause = worker.last_words();
                let message =
                    format!("the record brought down its worker ({cause}); look for a loop, or raise the memory limit");
                Ok(RenderResult::failed(&manifest.job_id, Failure::render(message)))
            }
        };
        let _ = task.answer.send(answer.map(|result| Completed::new(*index, result)));
        self.give_back();
    }

    /// Returns the tasks that a lost worker held to the head of the queue, uncharged.
    fn give_back(&mut self) {
        let mut queue = lock(&self.shared.queue);
        self.sent.drain(..).rev().for_each(|task| queue.push_front(task));
        self.shared.announce(queue);
    }
}
