//! Keeps the memory that large bodies and responses take within bounds, however many clients there are.

use std::sync::Arc;

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use futures_util::StreamExt;
use tokio::sync::Semaphore;

use super::limits::{BODY_BYTES, BODY_TIME, LARGE_BODIES_BYTES, LARGE_RESPONSES_BYTES, SMALL_BYTES};
use super::problem::Problem;
use crate::room::{Held, Room};

pub(super) struct Memory {
    bodies: Room,
    /// Permits are bytes.
    responses: Arc<Semaphore>,
}

/// Bytes that count against a limit until they are dropped.
struct Counted {
    bytes: Vec<u8>,
    _held: Held,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Memory {
    pub(super) fn new() -> Self {
        Self {
            bodies: Room::new(LARGE_BODIES_BYTES, BODY_BYTES),
            responses: Arc::new(Semaphore::new(LARGE_RESPONSES_BYTES)),
        }
    }

    /// Reads a request's body. One that declares too great a length is refused unread.
    ///
    /// Only one body at a time can outgrow the room that all share, so a greater limit adds to the bound just once.
    pub(super) async fn receive(&self, body: Body, limit: usize) -> Result<Bytes, Problem> {
        if body.size_hint().lower() > limit as u64 {
            return Err(Problem::TooLarge(limit));
        }
        let read = async {
            let (mut chunks, mut upload, mut bytes) = (body.into_data_stream(), self.bodies.upload(), Vec::new());
            while let Some(chunk) = upload.wait(chunks.next()).await.ok_or(Problem::SlowBody)? {
                let chunk = chunk.map_err(|_| Problem::Invalid("The request body was cut short.".into()))?;
                if bytes.len() + chunk.len() > limit {
                    return Err(Problem::TooLarge(limit));
                }
                upload.grow_to(bytes.len() + chunk.len()).await;
                bytes.extend_from_slice(&chunk);
            }
            Ok(Bytes::from_owner(Counted { bytes, _held: upload.finish() }))
        };
        tokio::time::timeout(BODY_TIME, read).await.unwrap_or(Err(Problem::SlowBody))
    }

    /// Counts a response until the last of it has been written.
    pub(super) fn send(&self, bytes: Vec<u8>) -> Result<Bytes, Problem> {
        if bytes.len() <= SMALL_BYTES {
            return Ok(bytes.into());
        }
        let permit = self.responses.clone().try_acquire_many_owned(bytes.len().min(LARGE_RESPONSES_BYTES) as u32);
        Ok(Bytes::from_owner(Counted { bytes, _held: permit.map_err(|_| Problem::Busy)?.into() }))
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
        let receive = |bytes| memory.receive(vec![0_u8; bytes].into(), BODY_BYTES).now_or_never().map(Result::unwrap);
        let mut held: Vec<_> = (0..LARGE_BODIES_BYTES / BODY_BYTES).map(|_| receive(BODY_BYTES).unwrap()).collect();
        assert!(receive(BODY_BYTES).is_none());
        assert!(receive(SMALL_BYTES).is_some());
        held.pop();
        assert!(receive(BODY_BYTES).is_some());
    }
}
