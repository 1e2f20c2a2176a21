//! Reading frames from a socket within fixed memory.

use std::io;
use std::time::{Duration, Instant};

use semel_wire::frame::{self, HEADER_BYTES, TooLarge};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::timeout;

use crate::limits::{OWN_BYTES, SLOWEST_BYTES_PER_SECOND, SMALL_FRAME_BYTES, STALL_TIME};
use crate::room::Upload;

/// How long a peer that we are hanging up on may be silent before we stop listening.
const LINGER_TIME: Duration = Duration::from_millis(200);

/// Small frames pass through one buffer of a fixed size. A large one is read into memory of its own.
pub(super) struct Frames<R> {
    socket: R,
    buffer: Vec<u8>,
    consumed: usize,
}

impl<R: AsyncRead + Unpin> Frames<R> {
    pub(super) fn new(socket: R) -> Self {
        Self { socket, buffer: Vec::with_capacity(HEADER_BYTES + SMALL_FRAME_BYTES), consumed: 0 }
    }

    fn unread(&self) -> &[u8] {
        &self.buffer[self.consumed..]
    }

    /// The length of the next body, once a small one is here whole, or a large one's header is.
    pub(super) fn next_len(&self) -> Result<Option<usize>, TooLarge> {
        let len = frame::body_len(self.unread(), frame::MAX_BYTES)?;
        Ok(len.filter(|&len| len > SMALL_FRAME_BYTES || self.unread().len() >= HEADER_BYTES + len))
    }

    /// Waits for more bytes. The end of the stream is an error.
    pub(super) async fn fill(&mut self) -> io::Result<()> {
        self.buffer.drain(..std::mem::take(&mut self.consumed));
        let read = match self.buffer.is_empty() {
            true => self.socket.read_buf(&mut self.buffer).await?,
            false => timeout(STALL_TIME, self.socket.read_buf(&mut self.buffer)).await??,
        };
        if read == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
    }

    /// Takes the small body whose length [`next_len`](Self::next_len) gave.
    pub(super) fn small(&mut self, len: usize) -> &[u8] {
        self.consumed += HEADER_BYTES + len;
        &self.buffer[self.consumed - len..self.consumed]
    }

    /// Reads the large body whose length [`next_len`](Self::next_len) gave.
    pub(super) async fn large(&mut self, len: usize, upload: &mut Upload<'_>) -> io::Result<Vec<u8>> {
        let mut body = self.unread()[HEADER_BYTES..].to_vec();
        self.consumed = self.buffer.len();
        // The frame holds memory, so it cannot trickle in for ever. Waiting for room is not the peer's doing.
        let mut time_left = STALL_TIME + Duration::from_secs((len / SLOWEST_BYTES_PER_SECOND) as u64);
        while body.len() < len {
            let step = OWN_BYTES.min(len - body.len());
            if body.capacity() < body.len() + step {
                body.reserve_exact((3 * body.len()).max(4 * OWN_BYTES).min(len - body.len()));
            }
            let (mut next, since) = ((&mut self.socket).take(step as u64), Instant::now());
            let read = upload.wait(timeout(time_left.min(STALL_TIME), next.read_buf(&mut body))).await;
            let Some(read) = read else {
                tracing::warn!(
                    arrived = body.len(),
                    len,
                    "closing a connection whose unfinished frame holds up others"
                );
                return Err(io::ErrorKind::TimedOut.into());
            };
            if read?? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            time_left = time_left.saturating_sub(since.elapsed());
            upload.grow_to(body.len()).await;
        }
        Ok(body)
    }

    /// Discards what the peer still sends. Closing a socket with unread input resets it, and loses our last replies.
    pub(super) async fn linger(&mut self) {
        loop {
            self.buffer.clear();
            if !matches!(timeout(LINGER_TIME, self.socket.read_buf(&mut self.buffer)).await, Ok(Ok(1..))) {
                return;
            }
        }
    }
}
