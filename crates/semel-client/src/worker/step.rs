//! Durable steps, as a handler takes them. The broker has the rules, and this does what it says.

use std::fmt;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use semel_wire::options::millis;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::step_call::Call;
use crate::connection::Reply;
use crate::{Finding, Job, JobError, Lease, Payload};

tokio::task_local! {
    /// Set while the code of a step runs.
    static IN_STEP: ();
}

type Undo<'a, R> = Box<dyn FnOnce(R, StepRun) -> BoxFuture<'a, Result<(), JobError>> + Send + 'a>;
type Reconcile<'a, R> = Box<dyn FnOnce(StepRun) -> BoxFuture<'a, Result<Option<Finding<R>>, JobError>> + Send + 'a>;

/// A step that is about to be [run](Self::run), from [`Job::step`].
#[must_use = "a step does nothing until it is run"]
pub struct Step<'a, R> {
    lease: &'a Lease,
    name: String,
    input: Result<Option<Payload>, JobError>,
    repeatable: bool,
    undo: Option<Undo<'a, R>>,
    reconcile: Option<Reconcile<'a, R>>,
}

/// One attempt at a step, or at its undo.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct StepRun {
    /// An idempotency key for whoever the step calls. It is the same in every attempt, and the undo has its own.
    pub provider_key: String,
    /// The number of the attempt, from 1.
    pub attempt: u32,
}

impl StepRun {
    fn of(reply: &Reply) -> Result<Self, JobError> {
        Ok(Self { provider_key: reply.field("key")?, attempt: reply.field("attempt")? })
    }
}

impl<T> Job<T> {
    /// A step that happens once, however often and wherever the job runs. Needs a semel broker.
    ///
    /// The handler starts from the top in every run, and a step that has finished gives its stored result. Pass on its
    /// error with `?`: that is also how a run ends when the job must wait.
    ///
    /// ```no_run
    /// # use std::time::Duration;
    /// # use semel_client::{Job, JobError};
    /// # async fn charge(cents: u64, key: String) -> std::io::Result<String> { Ok(key) }
    /// # async fn refund(charge: String, key: String) -> std::io::Result<()> { Ok(()) }
    /// async fn order(job: Job<u64>) -> Result<String, JobError> {
    ///     let cents = job.data;
    ///     let charge = job
    ///         .step("charge")
    ///         .input(&cents)
    ///         .undo(async |charge: String, run| Ok(refund(charge, run.provider_key).await?))
    ///         .run(async |run| Ok(charge(cents, run.provider_key).await?))
    ///         .await?;
    ///     match job.wait_for_signal::<()>("shipping", "shipped", Some(Duration::from_secs(86_400))).await? {
    ///         Some(()) => Ok(charge),
    ///         None => Err(JobError::unrecoverable("not shipped in time")),
    ///     }
    /// }
    /// ```
    pub fn step<R>(&self, name: impl Into<String>) -> Step<'_, R> {
        self.lease().step(name)
    }

    /// A step that lets `duration` pass, counted from its first call. Meanwhile the job holds no worker.
    pub fn sleep<'a>(
        &'a self,
        name: &'a str,
        duration: Duration,
    ) -> impl Future<Output = Result<(), JobError>> + use<'a, T> {
        self.lease().sleep(name, duration)
    }

    /// A step that gives the data of a [signal](crate::JobHandle::signal), or `None` if that has not come within
    /// `timeout`. Meanwhile the job holds no worker. A signal that came earlier counts.
    pub fn wait_for_signal<'a, R: DeserializeOwned>(
        &'a self,
        name: &'a str,
        signal: &'a str,
        timeout: Option<Duration>,
    ) -> impl Future<Output = Result<Option<R>, JobError>> + use<'a, T, R> {
        self.lease().wait_for_signal(name, signal, timeout)
    }
}

impl Lease {
    /// As [`Job::step`].
    pub fn step<R>(&self, name: impl Into<String>) -> Step<'_, R> {
        Step { lease: self, name: name.into(), input: Ok(None), repeatable: false, undo: None, reconcile: None }
    }

    /// As [`Job::sleep`].
    pub async fn sleep(&self, name: &str, duration: Duration) -> Result<(), JobError> {
        let call = Call::new(self, name);
        self.take_step(name, call.begin(call.request("BeginStep").put("sleep", millis(duration)))).await.map(drop)
    }

    /// As [`Job::wait_for_signal`].
    pub async fn wait_for_signal<R: DeserializeOwned>(
        &self,
        name: &str,
        signal: &str,
        timeout: Option<Duration>,
    ) -> Result<Option<R>, JobError> {
        let call = Call::new(self, name);
        let request = call.request("BeginStep").put("signal", signal).put_some("timeout", timeout.map(millis));
        let reply = self.take_step(name, call.begin(request)).await?;
        if reply.get("timedOut").is_some() { Ok(None) } else { decode(name, &reply.field("result")?).map(Some) }
    }

    /// An error waits for the run's other steps, since a `try_join!` would drop them and leave them in doubt.
    async fn take_step<V>(&self, name: &str, step: impl Future<Output = Result<V, JobError>>) -> Result<V, JobError> {
        if IN_STEP.try_with(|()| ()).is_ok() {
            // Not a deliberate error, which would say that the outer step has done nothing.
            return Err(format!("Step {name:?} is inside another step, so it cannot replay").into());
        }
        let running = self.steps_running().read().await;
        let outcome = step.await;
        drop(running);
        if outcome.is_err() {
            drop(self.steps_running().write().await);
        }
        outcome
    }
}

fn decode<R: DeserializeOwned>(name: &str, stored: &Payload) -> Result<R, JobError> {
    stored.decode().map_err(|error| JobError::retry(format!("Step {name:?} holds a value of another type: {error}")))
}

impl<'a, R: Serialize + DeserializeOwned> Step<'a, R> {
    /// What the step acts on. A later run that comes with other input fails for good, and gets no stale result.
    pub fn input(self, input: &(impl Serialize + ?Sized)) -> Self {
        let refuse = |error| JobError::unrecoverable(format!("Step {:?} has bad input: {error}", self.name));
        Self { input: Payload::new(input).map(Some).map_err(refuse), ..self }
    }

    /// Says that the step and its undo may run again when their outcome is unknown, as they may if the provider
    /// deduplicates by [`StepRun::provider_key`].
    pub fn repeatable(self) -> Self {
        Self { repeatable: true, ..self }
    }

    /// What takes the step back, given its result, if the job fails for good or is cancelled.
    ///
    /// The job is then run once more for each such step, latest first, and `undo` is called in place of the replay.
    pub fn undo<F>(self, undo: impl FnOnce(R, StepRun) -> F + Send + 'a) -> Self
    where
        F: Future<Output = Result<(), JobError>> + Send + 'a,
    {
        Self { undo: Some(Box::new(move |result, run| undo(result, run).boxed())), ..self }
    }

    /// What finds out whether an interrupted attempt happened. With `None` the job waits for someone to
    /// [settle](crate::JobHandle::settle_step) it, and with an error it is retried.
    pub fn reconcile<F>(self, find_out: impl FnOnce(StepRun) -> F + Send + 'a) -> Self
    where
        F: Future<Output = Result<Option<Finding<R>>, JobError>> + Send + 'a,
    {
        Self { reconcile: Some(Box::new(move |run| find_out(run).boxed())), ..self }
    }

    /// Runs `work` unless the step has finished, and gives its result either way.
    ///
    /// An error made by [`JobError::retry`], [`unrecoverable`](JobError::unrecoverable) or
    /// [`hand_back`](JobError::hand_back) says that nothing happened. One that `?` converted may have come after the
    /// effect, as a time-out can, and leaves the outcome unknown. So does a panic, or dropping this future.
    pub async fn run<F>(self, work: impl FnOnce(StepRun) -> F) -> Result<R, JobError>
    where
        F: Future<Output = Result<R, JobError>>,
    {
        let Self { lease, name, input, repeatable, undo, reconcile } = self;
        let call = Call::new(lease, &name);
        let request = call.request("BeginStep").put_some("input", input?).put("repeatable", repeatable);
        let request = request.put("undo", undo.is_some()).put("reconcile", reconcile.is_some());
        let encode = |result: R| {
            Payload::new(&result).map_err(|error| JobError::from(format!("its result cannot be stored: {error}")))
        };
        let step = async {
            let reply = call.begin(request).await?;
            match (reply.field::<&str>("state")?, undo, reconcile) {
                ("done", ..) => Ok(reply.field("result")?),
                ("run", ..) => {
                    let run = StepRun::of(&reply)?;
                    let outcome = IN_STEP.scope((), async { encode(work(run).await?) }).await;
                    call.end(outcome).await
                }
                ("undo", Some(undo), _) => {
                    let (run, result) = (StepRun::of(&reply)?, reply.field::<Payload>("result")?);
                    let outcome = IN_STEP.scope((), async { undo(decode(&name, &result)?, run).await }).await;
                    call.end(outcome.map(|()| Payload::default())).await
                }
                ("unknown", _, Some(find_out)) => {
                    let finding = match IN_STEP.scope((), find_out(StepRun::of(&reply)?)).await? {
                        Some(Finding::Done(result)) => Some(Finding::Done(encode(result)?)),
                        Some(Finding::NotDone) => Some(Finding::NotDone),
                        None => None,
                    };
                    Err(call.settle(finding).await)
                }
                (state, ..) => Err(reply.malformed(format_args!("a step in the state {state:?}")).into()),
            }
        };
        // Also in the first run, so that a value which does not survive storing shows at once.
        decode(&name, &lease.take_step(&name, step).await?)
    }
}

impl<R> fmt::Debug for Step<'_, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Step").field("name", &self.name).finish_non_exhaustive()
    }
}
