//! Operation keys: a push that is sent again gets its first answer, whatever became of its jobs.

use semel_wire::command::{NewJob, PushStyle};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::push::Pushed;
use super::timer::whole_second;
use super::{Ruled, Tx};
use crate::model::keys::{self, Timer};

#[derive(Serialize, Deserialize)]
struct Operation {
    style: PushStyle,
    fingerprint: [u8; 32],
    at: i64,
    pushed: Vec<Pushed>,
}

/// Leaves out the options, because a retry may well compute its delay again.
fn fingerprint(jobs: &[NewJob]) -> [u8; 32] {
    let mut hash = Sha256::new();
    for job in jobs {
        for part in [job.queue.as_bytes(), job.custom_id.as_deref().unwrap_or_default().as_bytes(), &job.body] {
            hash.update((part.len() as u64).to_be_bytes());
            hash.update(part);
        }
    }
    hash.finalize().into()
}

impl Tx<'_> {
    /// When the operation with this key was done and which jobs it gave, if it was.
    pub(super) fn recall(
        &mut self,
        key: Option<&str>,
        style: PushStyle,
        jobs: &[NewJob],
    ) -> Ruled<Option<(i64, Vec<Pushed>)>> {
        let Some(key) = key else { return Ok(None) };
        let Some(earlier) = self.db.record::<Operation>(&keys::operation(key))? else { return Ok(None) };
        if earlier.style != style || earlier.fingerprint != fingerprint(jobs) {
            refuse!("Operation key {key} was used for a different request");
        }
        Ok(Some((earlier.at, earlier.pushed)))
    }

    pub(super) fn remember(&mut self, key: Option<&str>, style: PushStyle, jobs: &[NewJob], pushed: &[Pushed]) {
        let Some(key) = key else { return };
        let operation = Operation { style, fingerprint: fingerprint(jobs), at: self.now, pushed: pushed.to_vec() };
        self.db.put_record(keys::operation(key), &operation);
        let forget_at = whole_second(self.now.saturating_add(self.local.config.operation_key_ms));
        self.move_timer(None, Some(forget_at), || Timer::Operation(key.to_owned()));
    }
}
