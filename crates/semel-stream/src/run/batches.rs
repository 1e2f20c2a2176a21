//! The batches that are with the issuer, each on a thread of its own.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc;
use std::thread;

use super::task::{Job, Step, Task};
use super::{Issuer, Outcome, RunError};

struct Batch {
    tasks: Vec<Task>,
    size_bytes: usize,
    /// `None` while the issuer has it.
    outcomes: Option<Vec<Outcome>>,
}

type Answer = (usize, thread::Result<Result<Vec<Outcome>, RunError>>);

/// The batches that are planned and not yet settled, oldest first.
pub(super) struct Batches<'scope, 'env> {
    scope: &'scope thread::Scope<'scope, 'env>,
    pub issuer: &'env dyn Issuer,
    queue: VecDeque<Batch>,
    /// How many batches have left the queue, which is the number of its first.
    settled: usize,
    pub running: usize,
    pub size_bytes: usize,
    answers: (mpsc::Sender<Answer>, mpsc::Receiver<Answer>),
}

impl<'scope, 'env> Batches<'scope, 'env> {
    pub(super) fn new(scope: &'scope thread::Scope<'scope, 'env>, issuer: &'env dyn Issuer) -> Self {
        Self { scope, issuer, queue: VecDeque::new(), settled: 0, running: 0, size_bytes: 0, answers: mpsc::channel() }
    }

    pub(super) fn start(&mut self, tasks: Vec<Task>, size_bytes: usize) -> Result<(), RunError> {
        let jobs = tasks.iter().filter_map(Task::job).filter(|job| job.step == Step::Issue);
        let manifests: Vec<_> = jobs.map(Job::pinned_manifest).collect();
        let outcomes = manifests.is_empty().then(Vec::new);
        if outcomes.is_none() {
            let (number, issuer, sender) = (self.settled + self.queue.len(), self.issuer, self.answers.0.clone());
            thread::Builder::new().spawn_scoped(self.scope, move || {
                let _ = sender.send((number, catch_unwind(AssertUnwindSafe(|| issuer.issue(&manifests)))));
            })?;
            self.running += 1;
        }
        self.size_bytes += size_bytes;
        self.queue.push_back(Batch { tasks, size_bytes, outcomes });
        Ok(())
    }

    /// Whether a batch came back.
    pub(super) fn receive(&mut self, must_wait: bool) -> Result<bool, RunError> {
        let answer =
            if must_wait && self.running > 0 { self.answers.1.recv().ok() } else { self.answers.1.try_recv().ok() };
        let Some((number, answer)) = answer else { return Ok(false) };
        self.running -= 1;
        self.queue[number - self.settled].outcomes = Some(answer.unwrap_or_else(|panic| resume_unwind(panic))?);
        Ok(true)
    }

    pub(super) fn pop_finished(&mut self) -> Option<(Vec<Task>, Vec<Outcome>)> {
        let batch = self.queue.pop_front_if(|batch| batch.outcomes.is_some())?;
        self.settled += 1;
        self.size_bytes -= batch.size_bytes;
        Some((batch.tasks, batch.outcomes?))
    }
}
