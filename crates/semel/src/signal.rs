//! Being asked to stop.

use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};

/// The first signal that asks us to stop. Until this is polled, such a signal simply ends the process.
pub(crate) async fn interruption() -> Signal {
    let arrival = async |wanted: Signal| {
        match signal(SignalKind::from_raw(wanted.as_raw())) {
            Ok(mut signals) => signals.recv().await,
            Err(_) => std::future::pending().await,
        };
        wanted
    };
    // Not SIGHUP: catching it would undo `nohup`.
    tokio::select! {
        signal = arrival(Signal::INT) => signal,
        signal = arrival(Signal::TERM) => signal,
    }
}
