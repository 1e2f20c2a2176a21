//! Keeps the memory that large bodies and responses take within bounds, however many clients there are.

use std::sync::Arc;

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use futures_util::StreamExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::limits::{BODY_BYTES, BODY_TIME, LARGE_BODIES_BYTES, LARGE_RESPONSES_BYTES, SMALL_BYTES};
use super::problem::Problem;

/// Permits are bytes.
pub(super) struct Memory {
    bodies: Arc<Semaphore>,
    responses: Arc<Semaphore>,
}

/// Bytes that count against a limit until they are dropped.
struct Counted {
    bytes: Vec<u8>,
    _permit: Option<OwnedSemaphorePermit>,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Memory {
    pub(super) fn new() -> Self {
        let pool = |bytes| Arc::new(Semaphore::new(bytes));
        Self { bodies: pool(LARGE_BODIES_BYTES), responses: pool(LARGE_RESPONSES_BYTES) }
    }

    /// Reads a request's body. One that declares too great a length is refused unread.
    pub(super) async fn receive(&self, body: Body) -> Result<Bytes, Problem> {
        let most = body.size_hint().exact().unwrap_or(BODY_BYTES as u64);
        if most > BODY_BYTES as u64 {
            return Err(Problem::TooLarge);
        }
        let read = async {
            let (mut chunks, mut counted) = (body.into_data_stream(), Counted { bytes: Vec::new(), _permit: None });
            while let Some(chunk) = chunks.next().await {
                let chunk = chunk.map_err(|_| Problem::Invalid("The request body was cut short.".into()))?;
                let (before, after) = (counted.bytes.len(), counted.bytes.len() + chunk.len());
                if after > BODY_BYTES {
                    return Err(Problem::TooLarge);
                }
                // All at once, or bodies that are half read would wait for each other.
                if before <= SMALL_BYTES && after > SMALL_BYTES {
                    counted._permit = self.bodies.clone().acquire_many_owned(most as u32).await.ok();
                }
                counted.bytes.extend_from_slice(&chunk);
            }
            Ok(Bytes::from_owner(counted))
        };
        tokio::time::timeout(BODY_TIME, read).await.unwrap_or(Err(Problem::SlowBody))
    }

    /// Counts a response until the last of it has been written.
    pub(super) fn send(&self, bytes: Vec<u8>) -> Result<Bytes, Problem> {
        if bytes.len() <= SMALL_BYTES {
            return Ok(bytes.into());
        }
        let permit = self.responses.clone().try_acquire_many_owned(bytes.len().min(LARGE_RESPONSES_BYTES) as u32);
        Ok(Bytes::from_owner(Counted { bytes, _permit: Some(permit.map_err(|_| Problem::Busy)?) }))
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn unsent_responses_are_bounded_but_small_ones_always_go() {
        let memory = Memory::new();
        let unsent = memory.send(vec![0; LARGE_RESPONSES_BYTES]).unwrap();
        assert!(matches!(memory.send(vec![0; SMALL_BYTES + 1]), Err(Problem::Busy)));
        assert!(memory.send(vec![0; SMALL_BYTES]).is_ok());
        drop(unsent);
        assert!(memory.send(vec![0; SMALL_BYTES + 1]).is_ok());
    }

    #[tokio::test]
    async fn large_bodies_wait_for_room_but_small_ones_do_not() {
        let memory = Memory::new();
        let receive = |bytes| memory.receive(vec![0_u8; bytes].into()).now_or_never().map(Result::unwrap);
        let mut held: Vec<_> = (0..LARGE_BODIES_BYTES / BODY_BYTES).map(|_| receive(BODY_BYTES).unwrap()).collect();
        assert!(receive(BODY_BYTES).is_none());
        assert!(receive(SMALL_BYTES).is_some());
        held.pop();
        assert!(receive(BODY_BYTES).is_some());
    }
}
