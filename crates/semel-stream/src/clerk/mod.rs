//! Issuing documents one at a time, for many callers at once, into an output that runs use too.
//!
//! Each caller renders on its own thread, so a template that hangs holds up nobody else. One thread has the ledger: it
//! plans each record, and commits together whatever has been rendered since its last commit. It takes turns with a run
//! that is going on, and has the ledger only while there are records in hand.

mod hopes;
mod office;
mod rounds;

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use semel_core::RetryPolicy;

use crate::archive::ArchiveError;
use crate::commit::Committer;
use crate::engine::RenderEngine;
use crate::finish::Unlock;
use crate::ledger::Address;
use crate::run::{Answer, Item, LocalIssuer, NumberError, Outcome, RunError, RunOptions, single};
use crate::{Document, Failure, Manifest, Renderer, lock};

/// An edit to a template takes effect within this time.
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);

/// How much a [`Clerk`] takes on.
#[derive(Clone)]
#[non_exhaustive]
pub struct ClerkOptions {
    /// How many records are rendered at once, by default 4. The engine should have a worker for each, and for each of
    /// `previews`.
    pub lanes: usize,
    /// How many previews are rendered at once, by default 2.
    pub previews: usize,
    /// How many records may be in hand, by default 128. A further one is turned away at once.
    pub capacity: usize,
    /// How long a record waits for a lane or for the ledger, by default 10 s.
    pub patience: Duration,
    /// As [`LocalIssuer::with_warnings_denied`].
    pub denies_warnings: bool,
    /// As [`LocalIssuer::with_unlock`].
    pub unlock: Option<Unlock>,
    /// Hears what concerns no single record, such as that the ledger is an older copy.
    pub notify: Arc<dyn Fn(&str) + Send + Sync>,
}

impl Default for ClerkOptions {
    fn default() -> Self {
        Self {
            lanes: 4,
            previews: 2,
            capacity: 128,
            patience: Duration::from_secs(10),
            denies_warnings: false,
            unlock: None,
            notify: Arc::new(|_| ()),
        }
    }
}

/// Why a record has no answer. Its document may or may not be issued, and asking again is safe.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ClerkError {
    /// Too many records are in hand.
    #[error("too many documents are in hand; try again shortly")]
    Full,
    /// It waited too long.
    #[error("its turn did not come in time, because of other documents or a run that is slow to make way; try again")]
    Late,
    /// The clerk or its engine has stopped.
    #[error("documents are no longer being issued here; try again after the restart")]
    Closed,
    /// No number can be given until a person has acted.
    #[error(transparent)]
    Number(NumberError),
    /// The ledger, the output or the engine failed.
    #[error(transparent)]
    Failed(Arc<ArchiveError>),
}

impl From<RunError> for ClerkError {
    fn from(error: RunError) -> Self {
        match error {
            RunError::Number(error) => Self::Number(error),
            error => Self::Failed(Arc::new(error.into())),
        }
    }
}

/// Issues single documents into one output. Its methods block, and any number of threads may call them.
pub struct Clerk {
    shared: Arc<Shared>,
    inbox: mpsc::Sender<Message>,
    thread: Mutex<Option<JoinHandle<()>>>,
    ids: AtomicU64,
    in_hand: AtomicUsize,
    previews: Gauge,
}

struct Shared {
    committer: Arc<dyn Committer>,
    address: Address,
    engine: Arc<dyn RenderEngine>,
    options: ClerkOptions,
    templates: Mutex<Templates>,
}

/// The version of the templates that the engine has too.
struct Templates {
    renderer: Box<dyn Renderer>,
    refreshed_at: Instant,
}

enum Message {
    Record {
        id: u64,
        item: Item,
        options: Arc<RunOptions>,
        reply: mpsc::Sender<Reply>,
    },
    Rendered {
        id: u64,
        outcome: Box<Result<Document, Failure>>,
    },
    /// The caller has its answer, or has given up.
    Gone {
        id: u64,
    },
    Stop,
}

enum Reply {
    Render { manifest: Box<Manifest>, is_new: bool },
    Done(Box<Result<Answer, ClerkError>>),
}

/// Counts the previews that are being rendered.
type Gauge = (Mutex<usize>, std::sync::Condvar);

/// Does something however a call ends.
struct Finally<F: FnMut()>(F);

impl<F: FnMut()> Drop for Finally<F> {
    fn drop(&mut self) {
        self.0();
    }
}

impl Clerk {
    /// Finishes what a crash has left undone, and creates nothing before the first record.
    ///
    /// `renderer` renders nothing. It must see the files that `engine` does, also after a [refresh](Renderer::refresh).
    pub fn start(
        committer: Arc<dyn Committer>,
        address: Address,
        (engine, renderer): (Arc<dyn RenderEngine>, Box<dyn Renderer>),
        options: ClerkOptions,
    ) -> Result<Self, RunError> {
        if !committer.is_durable() {
            return Err(RunError::NotDurable("committer"));
        }
        let templates = Mutex::new(Templates { renderer, refreshed_at: Instant::now() });
        let shared = Arc::new(Shared { committer, address, engine, options, templates });
        let ((inbox, messages), (started, has_started)) = (mpsc::channel(), mpsc::channel::<()>());
        let theirs = Arc::clone(&shared);
        let thread = thread::Builder::new().name("semel-clerk".into());
        let thread = thread.spawn(move || rounds::serve(&theirs, &messages, started))?;
        let _ = has_started.recv();
        let (ids, in_hand, previews) = Default::default();
        Ok(Self { shared, inbox, thread: Mutex::new(Some(thread)), ids, in_hand, previews })
    }

    /// Issues the document of `item`, unless it has one. By then it is durable and, in a folder, in the proof.
    ///
    /// Of `options` it heeds what to keep of records, the dates, the first number, the password's fields and the sums.
    /// The same record as before gets its issued document, whatever has happened to the template. None is reissued.
    pub fn issue(&self, item: Item, options: RunOptions) -> Result<Answer, ClerkError> {
        let (id, before) = (self.ids.fetch_add(1, Ordering::Relaxed), self.in_hand.fetch_add(1, Ordering::Relaxed));
        let _counted = Finally(|| _ = self.in_hand.fetch_sub(1, Ordering::Relaxed));
        if before >= self.shared.options.capacity {
            return Err(ClerkError::Full);
        }
        let send = |message| self.inbox.send(message).map_err(|_| ClerkError::Closed);
        let (reply, replies) = mpsc::channel();
        send(Message::Record { id, item, options: options.into(), reply })?;
        let _told = Finally(|| _ = send(Message::Gone { id }));
        let mut _staged = None;
        loop {
            let (manifest, is_new) = match replies.recv_timeout(self.shared.options.patience) {
                Ok(Reply::Done(answer)) => return *answer,
                Ok(Reply::Render { manifest, is_new }) => (*manifest, is_new),
                Err(RecvTimeoutError::Timeout) => return Err(ClerkError::Late),
                Err(RecvTimeoutError::Disconnected) => return Err(ClerkError::Closed),
            };
            let outcome = result_of(self.shared.local().documents(&[manifest])?.pop())?;
            // A document that exists may be erased meanwhile, and nothing of it may be written afterwards.
            let bytes = outcome.as_ref().ok().filter(|_| is_new).map(|document| document.bytes.clone());
            send(Message::Rendered { id, outcome: outcome.into() })?;
            // The file is synced here while the clerk's thread plans the record again and stores its intent.
            _staged = bytes.and_then(|bytes| self.shared.committer.stage(&bytes));
        }
    }

    /// Renders `item` without its signature, password and filter, and with a count of zero in its number. It neither
    /// reads the ledger nor stores anything.
    pub fn preview(&self, item: Item) -> Result<Result<Document, Failure>, ClerkError> {
        let (ClerkOptions { previews, capacity, patience, .. }, (count, freed)) =
            (&self.shared.options, &self.previews);
        let before = self.in_hand.fetch_add(1, Ordering::Relaxed);
        let _counted = Finally(|| _ = self.in_hand.fetch_sub(1, Ordering::Relaxed));
        // Previews leave room for documents.
        if before >= capacity.div_ceil(2) {
            return Err(ClerkError::Full);
        }
        let waited = freed.wait_timeout_while(lock(count), *patience, |count| *count >= *previews);
        match waited.unwrap_or_else(PoisonError::into_inner) {
            (_, timeout) if timeout.timed_out() => return Err(ClerkError::Late),
            (mut count, _) => *count += 1,
        }
        let _freed = Finally(|| {
            *lock(count) -= 1;
            freed.notify_one();
        });
        // The clerk's thread refreshes them itself while it has them.
        self.shared.templates.try_lock().iter_mut().for_each(|templates| templates.refresh());
        result_of(Some(single::sample(&self.shared.local(), item)?))
    }

    /// Turns away the records in hand and all later ones, and writes the proof if that is still owed.
    pub fn close(&self) {
        let _ = self.inbox.send(Message::Stop);
        let thread = lock(&self.thread).take();
        thread.into_iter().for_each(|thread| drop(thread.join()));
    }
}

impl Drop for Clerk {
    fn drop(&mut self) {
        self.close();
    }
}

fn result_of(outcome: Option<Outcome<Document>>) -> Result<Result<Document, Failure>, ClerkError> {
    match outcome {
        Some(Outcome::Done(document)) => Ok(Ok(document)),
        Some(Outcome::Rejected(failure, _)) => Ok(Err(failure)),
        Some(Outcome::Abandoned) | None => Err(ClerkError::Closed),
    }
}

impl Shared {
    /// Whoever waits for an answer decides about trying again.
    fn local(&self) -> LocalIssuer<'_> {
        let local = LocalIssuer::new(&*self.engine, &*self.committer).with_retry(RetryPolicy::none());
        let local = local.with_warnings_denied(self.options.denies_warnings);
        self.options.unlock.map_or(local, |unlock| local.with_unlock(unlock))
    }
}

impl Templates {
    fn refresh(&mut self) {
        if self.refreshed_at.elapsed() >= REFRESH_INTERVAL {
            self.renderer.refresh();
            self.refreshed_at = Instant::now();
        }
    }
}
