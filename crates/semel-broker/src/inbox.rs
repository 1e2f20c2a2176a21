//! What the rest of the broker can ask of the writer loop.

use std::sync::mpsc::{RecvTimeoutError, TryIter};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use semel_queue::Call;
use semel_wire::command::{Extension, ReqId, Write};
use semel_wire::event::EventKind;

use crate::Caller;
use crate::health::Timed;
use crate::session::{Session, Ticket};

pub(crate) enum Message {
    /// Calls that arrived together, and so share a commit if they fit.
    Calls(Vec<Pending>),
    /// Replaces or ends a session's subscription, and confirms once every broker knows.
    Subscribe(Option<Subscription>, Requester),
    /// A connection has ended.
    Closed(Arc<Session>),
    /// Another broker has committed something.
    News,
    /// An attempt at a webhook call has ended.
    AttemptEnded,
    /// Answer everything sent so far, then end.
    Stop,
}

/// In the place of a queue's name, which can have no such character: all that the subscriber's token may see.
pub(crate) const ALL_QUEUES: &str = "*";

pub(crate) struct Subscription {
    pub(crate) queue: String,
    /// `None` for all kinds.
    pub(crate) kinds: Option<Vec<EventKind>>,
}

/// The way in to the writer loop. Its length is bounded by the memory permits that tickets hold.
#[derive(Clone)]
pub(crate) struct Inbox(mpsc::Sender<Message>);

impl Inbox {
    pub(crate) fn new() -> (Self, Arrivals) {
        let (sender, receiver) = mpsc::channel();
        (Self(sender), Arrivals { receiver, is_brisk: false, crowded_until: Instant::now() })
    }

    /// After the loop has ended the message is dropped, which settles its tickets.
    pub(crate) fn send(&self, message: Message) {
        let _ = self.0.send(message);
    }
}

/// Waking a thread takes a tenth of a lone push. So while messages come within this time, the loop stays awake for it.
const BRISK: Duration = Duration::from_micros(200);
/// A thread that gives way and is kept off its core for this long has rivals. It is served sooner if it sleeps.
const KEPT_OFF: Duration = Duration::from_millis(1);
const CROWDED_FOR: Duration = Duration::from_secs(1);

/// The writer loop's end of the [`Inbox`].
pub(crate) struct Arrivals {
    receiver: mpsc::Receiver<Message>,
    /// Whether the last wait was short.
    is_brisk: bool,
    crowded_until: Instant,
}

impl Arrivals {
    pub(crate) fn wait(&mut self, longest: Duration) -> Result<Message, RecvTimeoutError> {
        let began = Instant::now();
        while self.is_brisk && self.crowded_until <= began && began.elapsed() < longest.min(BRISK) {
            if let Ok(message) = self.receiver.try_recv() {
                return Ok(message);
            }
            thread::yield_now();
            if began.elapsed() >= KEPT_OFF {
                self.crowded_until = began + CROWDED_FOR;
            }
        }
        let received = self.receiver.recv_timeout(longest.saturating_sub(began.elapsed()));
        if !longest.is_zero() {
            self.is_brisk = received.is_ok() && began.elapsed() < BRISK;
        }
        received
    }

    /// Those that are there already.
    pub(crate) fn waiting(&self) -> TryIter<'_, Message> {
        self.receiver.try_iter()
    }
}

/// Who awaits an answer.
pub(crate) struct Requester {
    pub(crate) session: Arc<Session>,
    pub(crate) id: ReqId,
    pub(crate) ticket: Option<Ticket>,
}

/// A call that has not been answered.
pub(crate) struct Pending {
    pub(crate) call: Call,
    /// `None` for the broker's own calls.
    pub(crate) requester: Option<Requester>,
    pub(crate) jobs: usize,
    pub(crate) bytes: usize,
    /// Whether this is a pull or a `WaitJob`: a small request with a large reply, and useless to a client that left.
    pub(crate) fetches: bool,
    pub(crate) arrived: Instant,
    pub(crate) timed: Option<Timed>,
    /// Whether it was in a batch that failed, and must now have one to itself.
    pub(crate) suspect: bool,
}

impl Pending {
    pub(crate) fn request(requester: Requester, write: Write, bytes: usize) -> Self {
        let (jobs, fetches) = (write.weight(), matches!(write, Write::Pull(_) | Write::WaitJob(..)));
        let timed = Timed::of(&write);
        let call = Call::new(requester.session.owner, requester.id.clone(), write);
        Self { requester: Some(requester), jobs, bytes, fetches, timed, ..Self::internal(call) }
    }

    pub(crate) fn extension(requester: Requester, command: Extension, bytes: usize) -> Self {
        let jobs = command.weight();
        let call = Call::extension(requester.session.owner, requester.id.clone(), command);
        Self { requester: Some(requester), jobs, bytes, ..Self::internal(call) }
    }

    pub(crate) fn internal(call: Call) -> Self {
        Self {
            call,
            requester: None,
            jobs: 1,
            bytes: 0,
            fetches: false,
            arrived: Instant::now(),
            timed: None,
            suspect: false,
        }
    }

    /// Keeps the call to the caller's queues.
    pub(crate) fn by(self, caller: &Caller) -> Self {
        Self { call: self.call.within(caller.grant().queues().clone()), ..self }
    }

    /// The next step of the same request.
    pub(crate) fn continued_by(self, call: Call) -> Self {
        Self { call, arrived: Instant::now(), suspect: false, ..self }
    }

    pub(crate) fn session(&self) -> Option<&Arc<Session>> {
        self.requester.as_ref().map(|requester| &requester.session)
    }

    pub(crate) fn answer(self, frame: Vec<u8>) {
        if let Some(session) = self.session() {
            session.outbox.send(frame.into());
        }
    }

    pub(crate) fn refuse(self, error: &str) {
        if let Some(Requester { session, id, .. }) = &self.requester {
            session.refuse(id, error);
        }
    }
}
