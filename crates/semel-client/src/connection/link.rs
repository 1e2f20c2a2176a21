//! One socket, and the task that owns it.
//!
//! Callers hand the task whole frames and never touch the socket, so dropping a call cannot leave half a frame behind.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use bytes::BytesMut;
use semel_wire::frame;
use semel_wire::msgpack::Value;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{OnceCell, mpsc, oneshot, watch};

use super::message::{Message, Reply};
use super::telemetry::{Observer, Telemetry};
use super::{Stream, lock};
use crate::Error;

/// Frames that may wait for the socket before callers have to.
const QUEUED_FRAMES: usize = 1024;
const BUFFER_BYTES: usize = 64 * 1024;

/// Why a socket was closed.
#[derive(Clone)]
pub(super) enum Ending {
    Dropped,
    Timeout,
    Io(String),
    BadFrame(String),
}

impl Ending {
    fn label(&self) -> &'static str {
        match self {
            Self::Dropped => "dropped",
            Self::Timeout => "timeout",
            Self::Io(_) => "disconnected",
            Self::BadFrame(_) => "protocol",
        }
    }

    fn error(self, command: &'static str) -> Error {
        match self {
            Self::Dropped => Error::Disconnected { command, reason: "it was closed".into() },
            Self::Timeout => Error::Disconnected { command, reason: "another call on it timed out".into() },
            Self::Io(reason) => Error::Disconnected { command, reason },
            Self::BadFrame(problem) => Error::Protocol { command, problem },
        }
    }
}

/// Closes its socket when dropped.
pub(crate) struct Link {
    outbox: mpsc::Sender<Vec<u8>>,
    shared: Arc<Shared>,
    pub(super) capabilities: OnceCell<Vec<String>>,
}

struct Shared {
    generation: u64,
    waiting: Mutex<HashMap<u64, oneshot::Sender<Message>>>,
    ending: watch::Sender<Option<Ending>>,
    observer: Observer,
}

impl Link {
    pub(super) fn start(
        stream: Box<dyn Stream>,
        generation: u64,
        observer: Observer,
        events: Option<mpsc::Sender<Message>>,
    ) -> Self {
        let (outbox, queued) = mpsc::channel(QUEUED_FRAMES);
        let shared =
            Arc::new(Shared { generation, waiting: Mutex::default(), ending: watch::Sender::new(None), observer });
        // Also closes the link if the runtime drops the task, so that a connection can outlive a runtime.
        let task = CloseOnDrop(Arc::clone(&shared));
        tokio::spawn(async move {
            let (reader, writer) = tokio::io::split(stream);
            let ending = tokio::select! {
                ending = task.0.ended() => ending,
                Err(ending) = task.0.read(reader, events) => ending,
                Err(error) = write(writer, queued) => Ending::Io(error.to_string()),
            };
            task.0.close(ending);
        });
        Self { outbox, shared, capabilities: OnceCell::new() }
    }

    /// Tells this socket from the earlier ones of its connection.
    pub(crate) fn generation(&self) -> u64 {
        self.shared.generation
    }

    pub(crate) fn is_open(&self) -> bool {
        self.shared.ending.borrow().is_none()
    }

    pub(crate) async fn closed(&self) {
        self.shared.ended().await;
    }

    pub(super) fn close(&self, ending: Ending) {
        self.shared.close(ending);
    }

    pub(super) async fn exchange(&self, command: &'static str, id: u64, frame: Vec<u8>) -> Result<Reply, Error> {
        let (answer, answered) = oneshot::channel();
        lock(&self.shared.waiting).insert(id, answer);
        let _forget = Forget { shared: &self.shared, id };
        // `close` records the ending before it empties the table, so it either finds this entry or is seen here.
        if self.is_open()
            && self.outbox.send(frame).await.is_ok()
            && let Ok(message) = answered.await
        {
            return Reply::new(command, message);
        }
        Err(self.shared.ended().await.error(command))
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.close(Ending::Dropped);
    }
}

struct CloseOnDrop(Arc<Shared>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.close(Ending::Dropped);
    }
}

/// Takes a call out of the table when its future ends or is dropped. A late reply is then skipped.
struct Forget<'a> {
    shared: &'a Shared,
    id: u64,
}

impl Drop for Forget<'_> {
    fn drop(&mut self) {
        lock(&self.shared.waiting).remove(&self.id);
    }
}

impl Shared {
    fn close(&self, ending: Ending) {
        let reason = ending.label();
        if self.ending.send_if_modified(|slot| slot.is_none() && slot.replace(ending).is_none()) {
            lock(&self.waiting).clear();
            self.observer.report(&Telemetry::Disconnected { generation: self.generation, reason });
        }
    }

    async fn ended(&self) -> Ending {
        let mut ending = self.ending.subscribe();
        let ending = ending.wait_for(Option::is_some).await;
        ending.ok().and_then(|ending| ending.clone()).unwrap_or(Ending::Dropped)
    }

    async fn read(
        &self,
        mut socket: impl AsyncRead + Unpin,
        events: Option<mpsc::Sender<Message>>,
    ) -> Result<(), Ending> {
        let mut buffer = BytesMut::new();
        loop {
            let bad_frame =
                |too_large| Ending::BadFrame(format!("{too_large}; is this a broker's port, and does it use TLS?"));
            while let Some(body) = frame::split(&mut buffer, frame::MAX_BYTES).map_err(bad_frame)? {
                let message = Message::parse(body).map_err(Ending::BadFrame)?;
                if message.get("type").and_then(Value::as_str) != Some("event") {
                    self.deliver(message)?;
                } else if let Some(events) = &events {
                    // A slow consumer holds up this socket alone: a subscription never shares one.
                    events.send(message).await.map_err(|_| Ending::Dropped)?;
                }
            }
            if buffer.capacity() - buffer.len() < BUFFER_BYTES / 16 {
                buffer.reserve(BUFFER_BYTES);
            }
            if socket.read_buf(&mut buffer).await.map_err(|error| Ending::Io(error.to_string()))? == 0 {
                return Err(Ending::Io("the broker closed it".into()));
            }
        }
    }

    fn deliver(&self, message: Message) -> Result<(), Ending> {
        let Some(id) = message.get("reqId") else {
            // It answers some request, and there is no telling which.
            let error = message.get("error").and_then(Value::as_text).unwrap_or("no error".into());
            return Err(Ending::BadFrame(format!("a reply has no request id, and says: {error}")));
        };
        let caller = id.as_str().and_then(|id| id.parse().ok()).and_then(|id| lock(&self.waiting).remove(&id));
        if let Some(caller) = caller {
            let _ = caller.send(message);
        }
        Ok(())
    }
}

async fn write(socket: impl AsyncWrite + Unpin, mut queued: mpsc::Receiver<Vec<u8>>) -> std::io::Result<()> {
    let mut socket = tokio::io::BufWriter::with_capacity(BUFFER_BYTES, socket);
    while let Some(frame) = queued.recv().await {
        socket.write_all(&frame).await?;
        if queued.is_empty() {
            socket.flush().await?;
        }
    }
    Ok(())
}
