//! One client of the engine: a connection, or one request made through the HTTP API.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use semel_wire::command::ReqId;
use semel_wire::reply;
use tokio::sync::Notify;

use crate::Caller;
use crate::outbox::Outbox;
use crate::room::Held;

/// All that a client is told about a storage fault. The log has the rest.
pub(crate) const INTERNAL_ERROR: &str = "Internal server error";

pub(crate) struct Session {
    /// Unique among the sessions of all brokers.
    pub(crate) id: u64,
    /// Whose leases and workers the engine takes this session's to be.
    pub(crate) owner: u64,
    pub(crate) outbox: Arc<Outbox>,
    /// How many of its calls are parked.
    pub(crate) parked: AtomicUsize,
    /// Until this is set, any command closes the session.
    caller: OnceLock<Caller>,
    gone: AtomicBool,
    issued: AtomicU64,
    settled: AtomicU64,
    progress: Notify,
}

impl Session {
    pub(crate) fn new(id: u64, owner: u64, outbox: Arc<Outbox>) -> Arc<Self> {
        Arc::new(Self {
            id,
            owner,
            outbox,
            parked: AtomicUsize::new(0),
            caller: OnceLock::new(),
            gone: AtomicBool::new(false),
            issued: AtomicU64::new(0),
            settled: AtomicU64::new(0),
            progress: Notify::new(),
        })
    }

    /// Says whose session this is, for good.
    pub(crate) fn admit(&self, caller: Caller) {
        _ = self.caller.set(caller);
    }

    /// `None` too once the token is revoked.
    pub(crate) fn caller(&self) -> Option<&Caller> {
        self.caller.get().filter(|caller| !caller.is_revoked())
    }

    pub(crate) fn refuse(&self, id: &ReqId, error: &str) {
        self.outbox.send(reply::error(id, error).into());
    }

    /// Notes that the client has left, so that no job is handed to it.
    pub(crate) fn leave(&self) {
        self.gone.store(true, Ordering::Release);
    }

    pub(crate) fn is_gone(&self) -> bool {
        self.gone.load(Ordering::Acquire)
            || self.outbox.is_closed()
            || self.caller.get().is_some_and(Caller::is_revoked)
    }

    pub(crate) fn ticket(self: &Arc<Self>, memory: Held) -> Ticket {
        self.issued.fetch_add(1, Ordering::Relaxed);
        Ticket { session: self.clone(), _memory: memory }
    }

    /// How many tickets have been issued.
    pub(crate) fn issued(&self) -> u64 {
        self.issued.load(Ordering::Relaxed)
    }

    /// Waits until `tickets` writes have been answered or parked.
    pub(crate) async fn settled(&self, tickets: u64) {
        loop {
            let progress = self.progress.notified();
            if self.settled.load(Ordering::Acquire) >= tickets {
                return;
            }
            progress.await;
        }
    }
}

/// A write on its way through the writer. While it exists, the session's later reads wait and its memory is counted.
pub(crate) struct Ticket {
    session: Arc<Session>,
    _memory: Held,
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.session.settled.fetch_add(1, Ordering::Release);
        self.session.progress.notify_waiters();
    }
}
