use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use semel_wire::options::millis;
use tokio::sync::{Notify, RwLock};
use tokio::time::{Instant, timeout_at};

use crate::connection::{Request, lock};
use crate::{Connection, Error, time};

/// A worker's right to one run of a job. Clones refer to the same lease.
#[derive(Clone)]
pub struct Lease(Arc<Inner>);

struct Inner {
    connection: Connection,
    job_id: String,
    token: String,
    standing: Mutex<Standing>,
    changed: Notify,
    /// Whether [`Lease::lost`] has completed, so that the handler may have stopped short.
    told_lost: AtomicBool,
    /// Each step that is under way holds it for reading.
    steps_running: RwLock<()>,
}

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    /// Ours until then, by our own clock, unless it is renewed.
    Until(Instant),
    /// The broker has said that it is not ours.
    Revoked,
}

impl Connection {
    /// The lease that a worker holds under this [token](Lease::token), for a process that takes steps on its behalf.
    /// Keeping it alive is left to that worker.
    pub fn lease(&self, job_id: impl Into<String>, token: impl Into<String>) -> Lease {
        Lease::new(self.clone(), job_id.into(), token.into(), time::after(Duration::MAX))
    }
}

impl Lease {
    pub(super) fn new(connection: Connection, job_id: String, token: String, ends: Instant) -> Self {
        let standing = Mutex::new(Standing::Until(ends));
        Self(Arc::new(Inner {
            connection,
            job_id,
            token,
            standing,
            changed: Notify::new(),
            told_lost: AtomicBool::new(false),
            steps_running: RwLock::new(()),
        }))
    }

    /// What proves this lease to the broker.
    pub fn token(&self) -> &str {
        &self.0.token
    }

    /// Whether the job may be with another worker by now: the broker refused a renewal, or none succeeded in time.
    pub fn is_lost(&self) -> bool {
        self.ends().is_none()
    }

    /// Completes when the lease is lost. A long handler should `select!` on this and stop.
    ///
    /// An error that it then returns spends no attempt, unless it is unrecoverable. `Ok` still says that the job is done.
    pub async fn lost(&self) {
        loop {
            let changed = self.0.changed.notified();
            let Some(ends) = self.ends() else { return self.0.told_lost.store(true, Ordering::Relaxed) };
            let _ = timeout_at(ends, changed).await;
        }
    }

    /// Makes the lease last `duration` from now. A worker with heartbeats needs no such call.
    pub async fn extend(&self, duration: Duration) -> Result<(), Error> {
        let ends = time::after(duration);
        self.0.connection.run(self.request("ExtendLock").put("duration", millis(duration))).await?;
        self.move_end(|_| ends);
        Ok(())
    }

    fn ends(&self) -> Option<Instant> {
        match *lock(&self.0.standing) {
            Standing::Until(ends) if ends > Instant::now() => Some(ends),
            _ => None,
        }
    }

    /// As in the broker, a heartbeat does not undo an extension.
    pub(super) fn renew(&self, ends: Instant) {
        self.move_end(|old| old.max(ends));
    }

    fn move_end(&self, new: impl FnOnce(Instant) -> Instant) {
        if let Standing::Until(ends) = &mut *lock(&self.0.standing) {
            *ends = new(*ends);
        }
        self.0.changed.notify_waiters();
    }

    pub(super) fn revoke(&self) {
        *lock(&self.0.standing) = Standing::Revoked;
        self.0.changed.notify_waiters();
    }

    pub(super) fn was_told_lost(&self) -> bool {
        self.0.told_lost.load(Ordering::Relaxed)
    }

    pub(super) fn is_revoked(&self) -> bool {
        *lock(&self.0.standing) == Standing::Revoked
    }

    pub(super) fn connection(&self) -> &Connection {
        &self.0.connection
    }

    pub(super) fn steps_running(&self) -> &RwLock<()> {
        &self.0.steps_running
    }

    pub(super) fn job_id(&self) -> &str {
        &self.0.job_id
    }

    /// Every command about a held job starts here, so an id never travels with another run's token.
    pub(super) fn request(&self, command: &'static str) -> Request {
        Request::new(command).put("id", self.job_id()).put("token", &self.0.token)
    }

    /// The same for a command about many.
    pub(super) fn request_all<'a>(command: &'static str, leases: impl Iterator<Item = &'a Self>) -> Request {
        let (ids, tokens): (Vec<_>, Vec<_>) = leases.map(|lease| (lease.job_id(), &lease.0.token)).unzip();
        Request::new(command).put("ids", ids).put("tokens", tokens)
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lease").field("job_id", &self.job_id()).field("lost", &self.is_lost()).finish()
    }
}
