use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

/// What a connection reports, to `tracing` and to [`on_telemetry`](crate::ConnectionBuilder::on_telemetry).
///
/// Every text here is a constant, so no token, job data or broker message can appear in it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Telemetry {
    /// A socket is open and authenticated.
    #[non_exhaustive]
    Connected {
        /// Counts the connection's sockets, from 1.
        generation: u64,
    },
    /// A socket was closed.
    #[non_exhaustive]
    Disconnected {
        /// Which socket.
        generation: u64,
        /// `dropped` (by the application), `disconnected`, `timeout` or `protocol`.
        reason: &'static str,
    },
    /// A command ended.
    #[non_exhaustive]
    Command {
        /// The protocol command.
        name: &'static str,
        /// How long it took, connecting included.
        elapsed: Duration,
        /// If it failed: `invalid`, `connect`, `tls`, `auth`, `timeout`, `disconnected`, `protocol` or `refused`.
        error: Option<&'static str>,
    },
}

type Callback = dyn Fn(&Telemetry) + Send + Sync;

#[derive(Clone, Default)]
pub(super) struct Observer(pub(super) Option<Arc<Callback>>);

impl Observer {
    pub(super) fn report(&self, event: &Telemetry) {
        match *event {
            Telemetry::Connected { generation } => tracing::debug!(generation, "connected"),
            Telemetry::Disconnected { generation, reason } => tracing::debug!(generation, reason, "disconnected"),
            Telemetry::Command { name, elapsed, error } => tracing::trace!(name, ?elapsed, error, "command"),
        }
        if let Some(callback) = &self.0 {
            shielded(|| callback(event));
        }
    }
}

/// Runs an application's callback, whose panic must not reach the protocol's state.
pub(crate) fn shielded(callback: impl FnOnce()) {
    if catch_unwind(AssertUnwindSafe(callback)).is_err() {
        tracing::warn!("a callback panicked");
    }
}
