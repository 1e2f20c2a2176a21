//! What a connection has yet to send. Adding to it never waits, so a slow reader cannot hold up the writer loop.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use bytes::Bytes;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::limits::{STALL_TIME, UNSENT_BYTES, UNSENT_PAUSE_BYTES};
use crate::lock;

/// Frames smaller than this are copied together, so that many replies cost one system call.
const COALESCE_BYTES: usize = 16 * 1024;

/// The outboxes of one broker, and the bound on what they hold together.
pub(crate) struct Outboxes {
    open: Mutex<HashMap<u64, Weak<Outbox>>>,
    unsent: AtomicUsize,
    limit: usize,
}

impl Outboxes {
    pub(crate) fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { open: Mutex::default(), unsent: AtomicUsize::new(0), limit })
    }

    pub(crate) fn open(self: &Arc<Self>, session: u64) -> Arc<Outbox> {
        let outbox = Arc::new(Outbox {
            session,
            all: self.clone(),
            queued: Mutex::default(),
            filled: Notify::new(),
            drained: Notify::new(),
            closed: CancellationToken::new(),
        });
        lock(&self.open).insert(session, Arc::downgrade(&outbox));
        outbox
    }

    fn close_furthest_behind(&self) {
        let open: Vec<_> = lock(&self.open).values().filter_map(Weak::upgrade).collect();
        if let Some(outbox) = open.iter().max_by_key(|outbox| outbox.unsent()) {
            outbox.give_up();
        }
    }
}

#[derive(Default)]
struct Queued {
    frames: Vec<Bytes>,
    /// The bytes of `frames`, and of those that are being written.
    unsent: usize,
    finishing: bool,
}

pub(crate) struct Outbox {
    session: u64,
    all: Arc<Outboxes>,
    queued: Mutex<Queued>,
    filled: Notify,
    drained: Notify,
    closed: CancellationToken,
}

impl Outbox {
    /// Queues whole frames, or closes the connection if it is too far behind.
    pub(crate) fn send(&self, frames: Bytes) {
        let mut queued = lock(&self.queued);
        if self.is_closed() {
            return;
        }
        queued.unsent += frames.len();
        let (own, total) = (queued.unsent, self.all.unsent.fetch_add(frames.len(), Relaxed) + frames.len());
        queued.frames.push(frames);
        let first = queued.frames.len() == 1;
        drop(queued);
        if own > UNSENT_BYTES {
            self.give_up();
        } else if total > self.all.limit {
            self.all.close_furthest_behind();
        }
        if first {
            self.filled.notify_one();
        }
    }

    pub(crate) fn has_room(&self) -> bool {
        self.unsent() < UNSENT_PAUSE_BYTES
    }

    /// Waits until the peer has caught up, or is gone.
    pub(crate) async fn room(&self) {
        loop {
            let drained = self.drained.notified();
            if self.has_room() {
                return;
            }
            drained.await;
        }
    }

    /// Ends the connection once everything queued so far is sent.
    pub(crate) fn finish(&self) {
        lock(&self.queued).finishing = true;
        self.filled.notify_one();
    }

    /// Ends the connection now, and drops what is unsent.
    pub(crate) fn close(&self) {
        let mut queued = lock(&self.queued);
        self.closed.cancel();
        self.all.unsent.fetch_sub(std::mem::take(&mut *queued).unsent, Relaxed);
        self.drained.notify_waiters();
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed.is_cancelled()
    }

    pub(crate) async fn closed(&self) {
        self.closed.cancelled().await;
    }

    /// The first frame, for a session that has no socket. `None` if the outbox is closed first.
    pub(crate) async fn only_frame(&self) -> Option<Bytes> {
        self.closed.run_until_cancelled(self.filled.notified()).await?;
        lock(&self.queued).frames.pop()
    }

    /// Writes to the peer until the outbox is finished or closed, or the peer fails.
    pub(crate) async fn deliver(&self, mut socket: impl AsyncWrite + Unpin) {
        if let Some(Err(error)) = self.closed.run_until_cancelled(self.write_all(&mut socket)).await {
            tracing::debug!(session = self.session, %error, "cannot write to a client");
        }
        self.close();
    }

    async fn write_all(&self, socket: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        loop {
            let (frames, finishing) = {
                let mut queued = lock(&self.queued);
                (std::mem::take(&mut queued.frames), queued.finishing)
            };
            if frames.is_empty() {
                timeout(STALL_TIME, socket.flush()).await??;
                if finishing {
                    return timeout(STALL_TIME, socket.shutdown()).await?;
                }
                self.filled.notified().await;
                continue;
            }
            let mut together = Vec::new();
            for frame in frames {
                if together.len() + frame.len() > COALESCE_BYTES {
                    self.write(socket, &together).await?;
                    together.clear();
                }
                if frame.len() > COALESCE_BYTES {
                    self.write(socket, &frame).await?;
                } else {
                    together.extend_from_slice(&frame);
                }
            }
            self.write(socket, &together).await?;
        }
    }

    async fn write(&self, socket: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
        let mut rest = bytes;
        while !rest.is_empty() {
            match timeout(STALL_TIME, socket.write(rest)).await?? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                written => rest = &rest[written..],
            }
        }
        let mut queued = lock(&self.queued);
        // `close` may have written everything off meanwhile.
        let sent = bytes.len().min(queued.unsent);
        queued.unsent -= sent;
        self.all.unsent.fetch_sub(sent, Relaxed);
        self.drained.notify_waiters();
        Ok(())
    }

    fn unsent(&self) -> usize {
        lock(&self.queued).unsent
    }

    fn give_up(&self) {
        tracing::warn!(session = self.session, unsent = self.unsent(), "closing a connection that does not read");
        self.close();
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        self.close();
        lock(&self.all.open).remove(&self.session);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn past_the_total_only_the_connection_furthest_behind_is_closed() {
        let all = Outboxes::new(100);
        let (slow, healthy) = (all.open(1), all.open(2));
        slow.send(vec![0; 90].into());
        healthy.send(vec![0; 20].into());
        assert!(slow.is_closed() && !healthy.is_closed());
        slow.send(vec![0; 90].into());
        assert_eq!(all.unsent.load(Relaxed), 20);
        drop(healthy);
        assert_eq!(all.unsent.load(Relaxed), 0);
    }

    #[tokio::test]
    async fn frames_of_any_size_leave_in_order() {
        let outbox = Outboxes::new(usize::MAX).open(1);
        let frames = [3, COALESCE_BYTES + 1, COALESCE_BYTES, 1, 7].map(|len| vec![len as u8; len]);
        frames.iter().for_each(|frame| outbox.send(frame.clone().into()));
        outbox.finish();
        let mut received = Vec::new();
        outbox.deliver(&mut received).await;
        assert_eq!(received, frames.concat());
    }
}
