//! Operation keys: a push that is sent again gets its first answer, whatever became of its jobs.

use semel_wire::command::{NewJob, PushStyle};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::push::Pushed;
use super::timer::whole_second;
use super::{Ruled, Tx};
use crate::model::codec;
use crate::model::keys::{self, Timer};

#[derive(Serialize, Deserialize)]
struct Operation {
    style: PushStyle,
    /// Of the bodies' very bytes, which is all that release 0.1 compares.
    fingerprint: [u8; 32],
    at: i64,
    pushed: Vec<Pushed>,
    /// Of what the bodies mean, however they were written.
    #[serde(deserialize_with = "codec::appended")]
    meaning: Option<[u8; 32]>,
}

impl Operation {
    fn was_for(&self, style: PushStyle, jobs: &[NewJob]) -> bool {
        self.style == style
            && (self.meaning == Some(fingerprint(jobs, NewJob::body_digest))
                || self.fingerprint == fingerprint(jobs, |job| job.body.clone()))
    }
}

/// Leaves out the options, because a retry may well compute its delay again.
fn fingerprint<B: AsRef<[u8]>>(jobs: &[NewJob], body: impl Fn(&NewJob) -> B) -> [u8; 32] {
    let mut hash = Sha256::new();
    for job in jobs {
        let id = job.custom_id.as_deref().unwrap_or_default();
        for part in [job.queue.as_bytes(), id.as_bytes(), body(job).as_ref()] {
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
        if !earlier.was_for(style, jobs) {
            refuse!("Operation key {key} was used for a different request");
        }
        Ok(Some((earlier.at, earlier.pushed)))
    }

    pub(super) fn remember(&mut self, key: Option<&str>, style: PushStyle, jobs: &[NewJob], pushed: &[Pushed]) {
        let Some(key) = key else { return };
        let meaning = Some(fingerprint(jobs, NewJob::body_digest));
        let fingerprint = fingerprint(jobs, |job| job.body.clone());
        let operation = Operation { style, fingerprint, at: self.now, pushed: pushed.to_vec(), meaning };
        self.db.put_record(keys::operation(key), &operation);
        let forget_at = whole_second(self.now.saturating_add(self.local.config.operation_key_ms));
        self.move_timer(None, Some(forget_at), || Timer::Operation(key.to_owned()));
    }
}
