//! One client connection, from its first frame to its last reply.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use semel_wire::command::{self, ReqId};
use semel_wire::frame::TooLarge;
use semel_wire::reply;
use tokio::io::ReadHalf;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::timeout;

use super::Stream;
use super::frames::Frames;
use crate::Caller;
use crate::handle::{Handle, Routed};
use crate::inbox::{Message, Pending};
use crate::limits::{
    ANONYMOUS_REQUESTS, AUTHENTICATION_TIME, FLUSH_TIME, OWN_BYTES, REQUEST_OVERHEAD_BYTES, SMALL_FRAME_BYTES,
    SMALL_REQUESTS_BYTES,
};
use crate::request::{Question, Request};
use crate::room::Held;
use crate::session::Session;

const NOT_AUTHENTICATED: &str = "Not authenticated";

/// A read, and how many of its connection's writes came before it.
type QueuedRead = (u64, ReqId, Question, Held);

pub(crate) async fn serve(handle: Arc<Handle>, stream: Stream) {
    let session = handle.connect();
    let (input, output) = tokio::io::split(stream);
    let mut frames = Frames::new(input);
    handle.connections.fetch_add(1, Relaxed);
    tracing::debug!(session = session.id, "connected");

    let sending = tokio::spawn({
        let outbox = session.outbox.clone();
        async move { outbox.deliver(output).await }
    });
    let (reads, queued_reads) = mpsc::unbounded_channel();
    let small_requests = Arc::new(Semaphore::new(SMALL_REQUESTS_BYTES));
    let intake = Intake { handle: &handle, session: &session, reads, writes: Vec::new(), small_requests };
    tokio::join!(intake.run(&mut frames), answer_reads(&handle, &session, queued_reads));

    session.settled(session.issued()).await;
    if handle.stopping.is_cancelled() {
        handle.writer_ended.cancelled().await;
    }
    handle.connections.fetch_sub(1, Relaxed);
    session.outbox.finish();
    let _ = sending.await;
    let _ = timeout(FLUSH_TIME, frames.linger()).await;
}

/// Reads run one at a time, each after the writes that were sent before it, so a client sees its own changes.
async fn answer_reads(handle: &Arc<Handle>, session: &Session, mut reads: mpsc::UnboundedReceiver<QueuedRead>) {
    while let Some((earlier_writes, id, read, _memory)) = reads.recv().await {
        session.settled(earlier_writes).await;
        session.outbox.room().await;
        if let Some(caller) = session.caller().filter(|_| !session.outbox.is_closed()) {
            session.outbox.send(handle.read(caller, id, read).await.into());
        }
    }
}

struct Intake<'a> {
    handle: &'a Arc<Handle>,
    session: &'a Arc<Session>,
    reads: mpsc::UnboundedSender<QueuedRead>,
    /// Writes that arrived together. They are handed over before any wait, so that they share a commit.
    writes: Vec<Pending>,
    /// Permits are bytes.
    small_requests: Arc<Semaphore>,
}

impl Intake<'_> {
    async fn run(mut self, frames: &mut Frames<ReadHalf<Stream>>) {
        let (handle, session) = (self.handle, self.session);
        let _reading = handle.intakes.token();
        let lost = tokio::select! {
            biased;
            () = handle.stopping.cancelled() => false,
            () = session.outbox.closed() => true,
            Err(reason) = self.take_requests(frames) => {
                tracing::debug!(session = session.id, %reason, "disconnected");
                true
            }
        };
        // When it is the broker that leaves, workers keep their leases.
        if lost {
            session.leave();
        }
        self.hand_over();
        if lost {
            handle.inbox.send(Message::Closed(session.clone()));
        }
    }

    /// Ends only with the reason why the connection is over.
    async fn take_requests(&mut self, frames: &mut Frames<ReadHalf<Stream>>) -> io::Result<()> {
        let caller = match self.handle.tokens.admit(None) {
            Some(anyone) => anyone,
            None => timeout(AUTHENTICATION_TIME, self.authenticate(frames)).await??,
        };
        self.session.admit(caller.clone());
        let session = self.session;
        tokio::select! {
            biased;
            () = caller.revoked() => {
                session.outbox.close();
                Err(io::Error::other("its token was revoked or changed"))
            }
            ended = self.route_requests(frames) => ended,
        }
    }

    async fn route_requests(&mut self, frames: &mut Frames<ReadHalf<Stream>>) -> io::Result<()> {
        loop {
            let len = self.next_len(frames).await?;
            let (request, memory) = if len <= SMALL_FRAME_BYTES {
                let memory = self.own_memory(len).await;
                (Request::parse(frames.small(len)), memory)
            } else {
                self.hand_over();
                self.large_request(frames, len).await?
            };
            match self.handle.route(self.session, request, len, memory).await {
                Routed::Answered => {}
                Routed::Write(pending) => self.writes.push(pending),
                Routed::Read(id, read, memory) => drop(self.reads.send((self.session.issued(), id, read, memory))),
            }
        }
    }

    async fn own_memory(&mut self, len: usize) -> Held {
        let bytes = len + REQUEST_OVERHEAD_BYTES;
        if let Ok(memory) = self.small_requests.clone().try_acquire_many_owned(bytes as u32) {
            return memory.into();
        }
        self.hand_over();
        Held::of(&self.small_requests, bytes).await
    }

    async fn large_request(
        &mut self,
        frames: &mut Frames<ReadHalf<Stream>>,
        len: usize,
    ) -> io::Result<(Request, Held)> {
        let room = &self.handle.large_requests;
        let mut upload = room.upload();
        let body = frames.large(len, &mut upload).await?;
        let parse = move || Request::parse(&body);
        // Checking megabytes takes long enough to hold up the other connections of this thread.
        let request = if len > 1 << 20 { tokio::task::spawn_blocking(parse).await? } else { parse() };
        let held = upload.finish();
        let memory = if request.waits_for_its_reader() {
            drop(held);
            self.own_memory(SMALL_FRAME_BYTES).await
        } else if len <= OWN_BYTES {
            tokio::select! {
                biased;
                own = self.own_memory(len) => own,
                shared = room.take(len) => shared,
            }
        } else {
            held
        };
        Ok((request, memory))
    }

    /// Until this succeeds, nothing but a token is parsed and no memory is taken beyond the read buffer.
    async fn authenticate(&mut self, frames: &mut Frames<ReadHalf<Stream>>) -> io::Result<Caller> {
        for _ in 0..ANONYMOUS_REQUESTS {
            let len = self.next_len(frames).await?;
            if len > SMALL_FRAME_BYTES {
                self.session.refuse(&ReqId::default(), NOT_AUTHENTICATED);
                break;
            }
            match command::Request::parse_auth(frames.small(len)) {
                (id, Some(token)) => match self.handle.tokens.holder(&token) {
                    Some(caller) => {
                        self.session.outbox.send(reply::ok(&id, |_| {}).into());
                        return Ok(caller);
                    }
                    None => self.session.refuse(&id, "Invalid token"),
                },
                (id, None) => self.session.refuse(&id, NOT_AUTHENTICATED),
            }
        }
        Err(io::ErrorKind::PermissionDenied.into())
    }

    async fn next_len(&mut self, frames: &mut Frames<ReadHalf<Stream>>) -> io::Result<usize> {
        loop {
            if let Some(len) = frames.next_len().map_err(|error| self.too_large(error))? {
                return Ok(len);
            }
            self.hand_over();
            frames.fill().await?;
        }
    }

    fn too_large(&self, error: TooLarge) -> io::Error {
        self.session.refuse(&ReqId::default(), &error.to_string());
        io::Error::other(error)
    }

    fn hand_over(&mut self) {
        if !self.writes.is_empty() {
            self.handle.inbox.send(Message::Calls(std::mem::take(&mut self.writes)));
        }
    }
}
