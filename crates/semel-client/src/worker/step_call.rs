//! The commands of one call of a step. Each is safe to send again, so they outlast any outage of the broker.

use std::time::Duration;

use tokio::time::sleep;

use crate::connection::{Reply, Request};
use crate::{Error, Finding, JobError, Lease, Payload, time};

pub(super) struct Call<'a> {
    lease: &'a Lease,
    name: &'a str,
    /// Random, because the steps of one run may be taken by several processes.
    number: u64,
}

fn is_lost_lease(error: &Error) -> bool {
    matches!(error, Error::Refused { message, .. } if message.starts_with("Invalid or expired lock token"))
}

impl<'a> Call<'a> {
    pub(super) fn new(lease: &'a Lease, name: &'a str) -> Self {
        Self { lease, name, number: fastrand::u64(..1 << 53) }
    }

    pub(super) fn request(&self, command: &'static str) -> Request {
        self.lease.request(command).put("name", self.name).put("call", self.number).needs("steps")
    }

    /// Also says whether the broker may have applied a sending that it did not answer.
    async fn insist(&self, request: &Request) -> (Result<Reply, Error>, bool) {
        let (mut failures, mut unanswered) = (0_u32, false);
        loop {
            match self.lease.connection().send(request, None).await {
                Err(error) if error.is_transient() => unanswered |= error.is_ambiguous(),
                result => return (result, unanswered),
            }
            failures = failures.saturating_add(1);
            sleep(time::retry_pause(failures)).await;
        }
    }

    /// The reply, unless it ends the run.
    fn heed(&self, answer: Result<Reply, Error>) -> Result<Reply, JobError> {
        match answer {
            Ok(reply) if reply.get("state").and_then(|state| state.as_str()) == Some("wait") => {
                Err(JobError::hand_back(Duration::ZERO, reply.field::<String>("reason")?))
            }
            Ok(reply) => Ok(reply),
            Err(error) if is_lost_lease(&error) => {
                self.lease.revoke();
                Err(JobError::hand_back(Duration::ZERO, format!("the job was taken away at step {:?}", self.name)))
            }
            Err(Error::Refused { message, .. })
                if message.starts_with("Step ") || message.starts_with("Invalid step") =>
            {
                Err(JobError::unrecoverable(message).with_stack([]))
            }
            Err(error) => Err(JobError::retry(error)),
        }
    }

    pub(super) async fn begin(&self, request: Request) -> Result<Reply, JobError> {
        let (answer, unanswered) = self.insist(&request).await;
        if unanswered && answer.as_ref().is_err_and(is_lost_lease) {
            // It may be stored as begun, and only we know that it was not.
            let request = self.request("EndStep").put("outcome", "failed").put("error", "it never started");
            drop(self.insist(&request).await);
        }
        let reply = self.heed(answer)?;
        match reply.field::<&str>("state")? {
            "failed" => Err(JobError::retry(reply.field::<Option<String>>("error")?.unwrap_or_default())),
            _ => Ok(reply),
        }
    }

    /// Gives `outcome` back once it is stored, unless the run must end.
    pub(super) async fn end(&self, outcome: Result<Payload, JobError>) -> Result<Payload, JobError> {
        let request = self.request("EndStep");
        let request = match &outcome {
            Ok(result) => request.put("outcome", "done").put("result", result),
            Err(error) => {
                let outcome = if error.is_deliberate() { "failed" } else { "unknown" };
                request.put("outcome", outcome).put("error", error.to_string())
            }
        };
        let reply = self.heed(self.insist(&request).await.0)?;
        match (outcome, reply.field::<Option<String>>("error")?) {
            // The result was too large to keep.
            (Ok(_), Some(error)) => Err(JobError::retry(format!("Step {:?}: {error}", self.name))),
            (outcome, _) => outcome,
        }
    }

    /// Reports what a reconciliation found, and gives the error that ends the run. The next one goes on from there.
    pub(super) async fn settle(&self, finding: Option<Finding<Payload>>) -> JobError {
        let Some(finding) = finding else {
            return JobError::hand_back(Duration::ZERO, format!("The outcome of step {:?} is unknown", self.name));
        };
        match self.heed(self.insist(&finding.add_to(self.request("SettleStep"))).await.0) {
            Ok(_) => JobError::hand_back(Duration::ZERO, format!("Settled step {:?}", self.name)),
            Err(error) => error,
        }
    }
}
