//! What `semel work` hands its command, so that `semel step` can speak for the job.
//!
//! It is a variable of its own, because setting `SEMEL_BROKER` would redirect the script's other commands.

use std::error::Error;

use semel_client::Lease;
use serde::{Deserialize, Serialize};

use crate::connect::BrokerArgs;

pub(super) const VARIABLE: &str = "SEMEL_JOB_LEASE";

#[derive(Serialize, Deserialize)]
pub(super) struct Pass {
    broker: BrokerArgs,
    job: String,
    lease: String,
}

impl Pass {
    pub(super) fn text(broker: &BrokerArgs, job: &str, lease: &Lease) -> serde_json::Result<String> {
        serde_json::to_string(&Self { broker: broker.anywhere(), job: job.to_owned(), lease: lease.token().to_owned() })
    }

    pub(super) fn lease_from_environment() -> Result<Lease, Box<dyn Error + Send + Sync>> {
        let pass = std::env::var(VARIABLE).ok().and_then(|text| serde_json::from_str(&text).ok());
        let Some(Self { broker, job, lease }) = pass else {
            return Err(format!(
                "a step belongs to a job, so run this script with `semel work`, which sets {VARIABLE}"
            )
            .into());
        };
        Ok(broker.connection()?.lease(job, lease))
    }
}
