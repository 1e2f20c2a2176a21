//! Durable steps in a handler, on a broker inside the process.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use semel_client::broker::Storage;
use semel_client::{
    Backoff, Cause, Connection, Finding, Job, JobError, JobHandle, JobOptions, NewJob, Outcome, Payload, RunningWorker,
    StepState, Worker,
};

use crate::brokers::in_time;

/// What has happened outside.
#[derive(Clone, Default)]
struct Effects(Arc<Mutex<Vec<String>>>);

impl Effects {
    fn add(&self, effect: impl Into<String>) -> Result<usize, JobError> {
        let mut all = self.0.lock().unwrap();
        all.push(effect.into());
        Ok(all.len())
    }

    fn all(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }
}

async fn start<F>(
    handler: impl Fn(Job<u32>, Effects) -> F + Send + Sync + 'static,
) -> (JobHandle, Effects, RunningWorker)
where
    F: Future<Output = Result<usize, JobError>> + Send + 'static,
{
    let (queue, effects) = (Connection::embedded(Storage::Memory).unwrap().queue("q"), Effects::default());
    let options = JobOptions::new().backoff(Backoff::fixed(Duration::from_millis(1)));
    let id = queue.add_job(NewJob::new("job", 7).options(options)).await.unwrap();
    let shared = effects.clone();
    (queue.job(&id), effects, Worker::new(&queue, move |job| handler(job, shared.clone())).spawn())
}

async fn outcome(job: &JobHandle) -> Outcome<usize> {
    job.wait(Duration::from_secs(60)).await.unwrap().unwrap()
}

async fn held(job: &JobHandle, by: fn(&Cause) -> bool) {
    in_time(async {
        while !by(&job.why().await.unwrap().unwrap().cause) {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_workflow_sleeps_waits_and_does_each_step_once() {
    let (job, effects, worker) = start(async |job: Job<u32>, effects: Effects| {
        let first = job.step("charge").input(&job.data).run(async |_| effects.add("charge")).await?;
        job.sleep("nap", Duration::from_millis(20)).await?;
        if job.wait_for_signal::<usize>("soon", "paid", Some(Duration::from_millis(20))).await?.is_none() {
            job.step("remind").run(async |_| effects.add("remind")).await?;
        }
        Ok(first + job.wait_for_signal::<usize>("at last", "paid", None).await?.unwrap())
    })
    .await;
    held(&job, |cause| matches!(cause, Cause::Signal { until: None, .. })).await;
    assert_eq!([job.signal("paid", &41).await.unwrap(), job.signal("paid", &41).await.unwrap()], [true, false]);
    assert_eq!(outcome(&job).await, Outcome::Completed(42));
    assert_eq!(effects.all(), ["charge", "remind"]);
    let steps = job.steps().await.unwrap();
    assert_eq!((steps.len(), steps[2].latest.state), (6, StepState::TimedOut));
    assert_eq!(worker.shutdown().await.unwrap().failed, 0);
}

#[tokio::test]
async fn an_error_that_nobody_chose_leaves_a_doubt_for_a_callback_or_a_person() {
    let (job, effects, _worker) = start(async |job: Job<u32>, effects: Effects| {
        let lose_reply = async |name| effects.add(name).and(Err(std::io::Error::other("timed out").into()));
        let found = async |_| Ok(Some(Finding::Done(40)));
        let first: usize = job.step("a").reconcile(found).run(async |_| lose_reply("a").await).await?;
        Ok(first + job.step("b").run(async |_| lose_reply("b").await).await?)
    })
    .await;
    held(&job, |cause| matches!(cause, Cause::Unknown { step, .. } if step == "b")).await;
    job.settle_step("b", Finding::Done(Payload::new(&2).unwrap())).await.unwrap();
    assert_eq!(outcome(&job).await, Outcome::Completed(42));
    assert_eq!(effects.all(), ["a", "b"]);
}

#[tokio::test]
async fn a_failure_waits_for_the_steps_beside_it_and_then_all_are_undone() {
    let (job, effects, _worker) = start(async |job: Job<u32>, effects: Effects| {
        let undo = async |result: usize, _| effects.add(format!("undo {result}")).map(drop);
        job.step("a").undo(undo).run(async |_| effects.add("a")).await?;
        let slow = job.step("b").undo(undo).run(async |_| {
            tokio::time::sleep(Duration::from_millis(50)).await;
            effects.add("b")
        });
        let refused = job.step::<usize>("c").run(async |_| Err(JobError::unrecoverable("declined")));
        Ok(tokio::try_join!(slow, refused)?.0)
    })
    .await;
    assert_eq!(outcome(&job).await, Outcome::Failed("declined".into()));
    assert_eq!(effects.all(), ["a", "b", "undo 2", "undo 1"]);
}

#[tokio::test]
async fn a_name_used_twice_fails_the_job_and_a_step_in_a_step_leaves_the_outer_in_doubt() {
    let twice = start(async |job: Job<u32>, effects: Effects| {
        job.step("a").run(async |_| effects.add("a")).await?;
        job.step("a").run(async |_| effects.add("a")).await
    });
    let nested = start(async |job: Job<u32>, effects: Effects| {
        job.step("a").run(async |_| job.step("b").run(async |_| effects.add("b")).await).await
    });
    let (job, _, _worker) = twice.await;
    assert!(matches!(outcome(&job).await, Outcome::Failed(error) if error.contains("is used twice")));
    let (job, _, _worker) = nested.await;
    held(&job, |cause| matches!(cause, Cause::Unknown { error: Some(it), .. } if it.contains("inside another"))).await;
}
