//! What `semel work` hands its command, so that `semel step` can speak for the job.
//!
//! It is a variable of its own, because setting `SEMEL_BROKER` would redirect the script's other commands.

use std::error::Error;

use semel_client::{Job, Lease, Payload};
use serde::{Deserialize, Serialize};

use super::activity::Activity;
use crate::connect::BrokerArgs;

pub(super) const VARIABLE: &str = "SEMEL_JOB_LEASE";

#[derive(Serialize, Deserialize)]
pub(super) struct Pass {
    broker: BrokerArgs,
    job: String,
    lease: String,
    activity: Activity,
}

impl Pass {
    pub(super) fn text(broker: &BrokerArgs, job: &Job<Payload>, activity: &Activity) -> serde_json::Result<String> {
        let (job, lease) = (job.id().to_owned(), job.lease().token().to_owned());
        serde_json::to_string(&Self { broker: broker.anywhere(), job, lease, activity: activity.clone() })
    }

    pub(super) fn from_environment() -> Result<(Lease, Activity), Box<dyn Error + Send + Sync>> {
        let pass = std::env::var(VARIABLE).ok().and_then(|text| serde_json::from_str(&text).ok());
        let Some(Self { broker, job, lease, activity }) = pass else {
            let advice = format!("run this script with `semel work`, which sets {VARIABLE}");
            return Err(format!("a step belongs to a job, so {advice}").into());
        };
        Ok((broker.connection()?.lease(job, lease), activity))
    }
}
