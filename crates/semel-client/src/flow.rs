use semel_wire::flow::Plan;
use semel_wire::msgpack::Value;
use sha2::{Digest, Sha256};

use crate::connection::Request;
use crate::queue::keyed;
use crate::{Connection, Error, Flow, JobInfo};

/// Adds flows: jobs in any queues that wait for one another, created all together or not at all.
///
/// ```no_run
/// use semel_client::{Connection, FlowJob};
/// use serde_json::json;
///
/// # async fn example(connection: Connection) -> Result<(), semel_client::Error> {
/// let pages = (1..=3).map(|page| FlowJob::new("pages", "render", &json!({"page": page})));
/// let jobs = connection.flows().add(FlowJob::new("books", "bind", &json!({})).children(pages)).await?;
/// assert_eq!(jobs[3].name, "bind");
/// # Ok(())
/// # }
/// ```
#[derive(Debug, Clone)]
pub struct FlowProducer {
    connection: Connection,
}

impl Connection {
    /// The way to add flows.
    pub fn flows(&self) -> FlowProducer {
        FlowProducer { connection: self.clone() }
    }
}

impl FlowProducer {
    /// Adds a flow with one command. Its jobs come back each after all that it waits for, so a root is last.
    ///
    /// After an [ambiguous](Error::is_ambiguous) error the flow may exist. To try again safely, use
    /// [`add_once`](Self::add_once), or give every job the same id each time: the second try then either creates the
    /// flow or fails with [`Error::FlowExists`], which is left to you to look into.
    pub async fn add(&self, flow: impl Into<Flow>) -> Result<Vec<JobInfo>, Error> {
        let plan = Plan::new(&flow.into())?;
        self.commit(&plan, Request::new("PUSHF")).await
    }

    /// Adds a flow under an operation key, which the broker remembers for 24 hours.
    ///
    /// The same call again, from any process, gives the same jobs and creates nothing: a job without an id gets one
    /// that is derived from the key. A broker without operation keys, such as bunqueue, gives [`Error::Unsupported`].
    pub async fn add_once(&self, operation_key: &str, flow: impl Into<Flow>) -> Result<Vec<JobInfo>, Error> {
        let plan = Plan::with_ids(&flow.into(), |number| {
            let digest = Sha256::digest(format!("semel flow job {number} of {operation_key}"));
            std::array::from_fn(|byte| digest[byte])
        })?;
        self.commit(&plan, keyed(Request::new("PUSHF"), operation_key)?).await
    }

    async fn commit(&self, plan: &Plan, request: Request) -> Result<Vec<JobInfo>, Error> {
        if plan.jobs().is_empty() {
            return Ok(Vec::new());
        }
        let reply = self.connection.call(request.put("jobs", plan.jobs())).await.map_err(name_collision)?;
        let snapshots = reply.get("data").and_then(|data| data.get("jobs")).unwrap_or(Value::NIL);
        plan.check_snapshots(snapshots)?.into_iter().map(|job| JobInfo::from_reply(&reply, job)).collect()
    }
}

fn name_collision(error: Error) -> Error {
    let Error::Refused { message, .. } = &error else { return error };
    match message.strip_prefix("Flow job ").and_then(|rest| rest.strip_suffix(" already exists")) {
        Some(id) => Error::FlowExists { id: id.to_owned() },
        None => error,
    }
}
