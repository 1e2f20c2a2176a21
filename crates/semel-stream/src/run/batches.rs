//! The batches that are with the issuer, each on a thread of its own.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use super::drafting::{Applicant, Counters, Draft, draft};
use super::task::{Job, Step, Task};
use super::{Issuer, LocalIssuer, Outcome, RunError};

struct Batch {
    tasks: Vec<Task>,
    size_bytes: usize,
    /// `None` while the issuer has it.
    outcomes: Option<Answers>,
}

/// For a batch's [`Step::Issue`]s, and for its [`Step::Number`]s.
type Answers = (Vec<Outcome>, Vec<Draft>);
/// With the batch's number, and the time that it took for each record that it rendered.
type Answer = (usize, thread::Result<Result<Answers, RunError>>, Duration);

/// The batches that are planned and not yet settled, oldest first.
pub(super) struct Batches<'scope, 'env> {
    scope: &'scope thread::Scope<'scope, 'env>,
    issuer: &'env dyn Issuer,
    local: LocalIssuer<'env>,
    /// Where the last batch with numbers leaves the counters.
    counters: Option<mpsc::Receiver<Counters>>,
    queue: VecDeque<Batch>,
    /// How many batches have left the queue, which is the number of its first.
    settled: usize,
    pub running: usize,
    pub size_bytes: usize,
    /// That time, of the last batch to come back.
    pub time_for_each: Option<Duration>,
    answers: (mpsc::Sender<Answer>, mpsc::Receiver<Answer>),
}

impl<'scope, 'env> Batches<'scope, 'env> {
    pub(super) fn new(
        scope: &'scope thread::Scope<'scope, 'env>,
        issuer: &'env dyn Issuer,
        local: LocalIssuer<'env>,
    ) -> Self {
        Self {
            scope,
            issuer,
            local,
            counters: None,
            queue: VecDeque::new(),
            settled: 0,
            running: 0,
            size_bytes: 0,
            time_for_each: None,
            answers: mpsc::channel(),
        }
    }

    /// Returns whether the batch has anything to render.
    pub(super) fn start(
        &mut self,
        tasks: Vec<Task>,
        applicants: Vec<Applicant>,
        size_bytes: usize,
    ) -> Result<bool, RunError> {
        let jobs = tasks.iter().filter_map(Task::job).filter(|job| job.step == Step::Issue);
        let manifests: Vec<_> = jobs.map(Job::pinned_manifest).collect();
        let (count, started) = (manifests.len() + applicants.len(), Instant::now());
        let outcomes = (count == 0).then(Answers::default);
        if outcomes.is_none() {
            let (number, issuer, sender) = (self.settled + self.queue.len(), self.issuer, self.answers.0.clone());
            let ((hand_on, handed_on), local) = (mpsc::channel(), self.local);
            let turn = (!applicants.is_empty()).then(|| self.counters.replace(handed_on));
            let work = move || {
                let mut drafts = Vec::new();
                match turn.map(|turn| turn.map_or(Ok(Counters::default()), |turn| turn.recv())) {
                    None => {}
                    // The batch before has failed, which ends the run.
                    Some(Err(_)) => drafts.resize_with(applicants.len(), || Outcome::Abandoned),
                    Some(Ok(mut counters)) => {
                        drafts = draft(issuer, &local, &applicants, &mut counters)?;
                        if !matches!(drafts.last(), Some(Outcome::Abandoned)) {
                            let _ = hand_on.send(counters);
                        }
                    }
                }
                drop(hand_on);
                Ok((if manifests.is_empty() { Vec::new() } else { issuer.issue(&manifests)? }, drafts))
            };
            thread::Builder::new().spawn_scoped(self.scope, move || {
                let answer = catch_unwind(AssertUnwindSafe(work));
                let _ = sender.send((number, answer, started.elapsed().div_f64(count as f64)));
            })?;
            self.running += 1;
        }
        self.size_bytes += size_bytes;
        self.queue.push_back(Batch { tasks, size_bytes, outcomes });
        Ok(count > 0)
    }

    /// Has the next batch with numbers start from the ledger's counters. Nothing may be in flight.
    pub(super) fn forget_counters(&mut self) {
        self.counters = None;
    }

    /// Whether a batch came back.
    pub(super) fn receive(&mut self, must_wait: bool) -> Result<bool, RunError> {
        let answer =
            if must_wait && self.running > 0 { self.answers.1.recv().ok() } else { self.answers.1.try_recv().ok() };
        let Some((number, answer, time_for_each)) = answer else { return Ok(false) };
        self.time_for_each = Some(time_for_each);
        self.running -= 1;
        self.queue[number - self.settled].outcomes = Some(answer.unwrap_or_else(|panic| resume_unwind(panic))?);
        Ok(true)
    }

    pub(super) fn pop_finished(&mut self) -> Option<(Vec<Task>, Answers)> {
        let batch = self.queue.pop_front_if(|batch| batch.outcomes.is_some())?;
        self.settled += 1;
        self.size_bytes -= batch.size_bytes;
        Some((batch.tasks, batch.outcomes?))
    }
}
