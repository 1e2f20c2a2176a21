//! Reading frames from a socket within fixed memory.

use std::io;
use std::time::Duration;

use semel_wire::frame::{self, HEADER_BYTES, TooLarge};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::timeout;

use crate::limits::{SLOWEST_BYTES_PER_SECOND, SMALL_FRAME_BYTES, STALL_TIME};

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
    pub(super) async fn large(&mut self, len: usize) -> io::Result<Vec<u8>> {
        let mut body = Vec::with_capacity(len);
        body.extend_from_slice(&self.unread()[HEADER_BYTES..]);
        self.consumed = self.buffer.len();
        let rest = async {
            while body.len() < len {
                let mut missing = (&mut self.socket).take((len - body.len()) as u64);
                if timeout(STALL_TIME, missing.read_buf(&mut body)).await?? == 0 {
                    return Err(io::Error::from(io::ErrorKind::UnexpectedEof));
                }
            }
            Ok(())
        };
        // The frame holds memory that others may be waiting for, so it cannot trickle in for ever.
        timeout(STALL_TIME + Duration::from_secs((len / SLOWEST_BYTES_PER_SECOND) as u64), rest).await??;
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
