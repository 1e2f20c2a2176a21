//! Checking that what a broker says it committed is the plan, no more and no less.

use std::collections::HashMap;

use super::Plan;
use crate::msgpack::Value;

/// How a broker's account of a flow differs from the plan. The broker may have committed all the same.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SnapshotError {
    /// The snapshots are not a list.
    #[error("the flow's jobs did not come back as a list")]
    NotList,
    /// There are more or fewer snapshots than jobs.
    #[error("{planned} flow jobs were sent, and {returned} came back")]
    Count {
        /// The jobs in the plan.
        planned: usize,
        /// The snapshots in the reply.
        returned: usize,
    },
    /// The snapshot at this index has no `id` or no `queue`.
    #[error("flow job number {0} came back without an id or a queue")]
    Malformed(usize),
    /// A snapshot has an id that was not planned.
    #[error("the job {0:?} came back, and is not part of the flow")]
    Unknown(String),
    /// Two snapshots have this id.
    #[error("the flow job {0:?} came back twice")]
    Duplicate(String),
    /// The job with this id is in another queue than planned.
    #[error("the flow job {0:?} came back in another queue")]
    WrongQueue(String),
}

impl Plan {
    /// Matches the `jobs` of a `PUSHF` reply one to one with the plan, by id and queue, and gives them in its order.
    pub fn check_snapshots<'a>(&self, snapshots: Value<'a>) -> Result<Vec<Value<'a>>, SnapshotError> {
        let snapshots = snapshots.as_array().ok_or(SnapshotError::NotList)?;
        let planned = self.jobs();
        if snapshots.len() != planned.len() {
            return Err(SnapshotError::Count { planned: planned.len(), returned: snapshots.len() });
        }
        let places: HashMap<_, _> = planned.iter().enumerate().map(|(place, job)| (job.id(), place)).collect();
        let mut ordered = vec![None; planned.len()];
        for (index, snapshot) in snapshots.enumerate() {
            let text = |key| snapshot.get(key).and_then(Value::as_str).ok_or(SnapshotError::Malformed(index));
            let (id, queue) = (text("id")?, text("queue")?);
            let &place = places.get(id).ok_or_else(|| SnapshotError::Unknown(id.to_owned()))?;
            if planned[place].queue() != queue {
                return Err(SnapshotError::WrongQueue(id.to_owned()));
            }
            if ordered[place].replace(snapshot).is_some() {
                return Err(SnapshotError::Duplicate(id.to_owned()));
            }
        }
        Ok(ordered.into_iter().flatten().collect())
    }
}
