//! Being asked to stop, by SIGINT or SIGTERM. Not by SIGHUP: catching that would undo `nohup`.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use semel_once::command::Signal;
use signal_hook::consts::{SIGINT, SIGTERM};
use tokio::signal::unix;

use crate::exit;

/// For async code. Until one of these is made, a request to stop simply ends the process.
pub(crate) struct Interruptions {
    interrupts: unix::Signal,
    terminations: unix::Signal,
}

impl Interruptions {
    pub(crate) fn listen() -> io::Result<Self> {
        Ok(Self { interrupts: unix::signal(SIGINT.into())?, terminations: unix::signal(SIGTERM.into())? })
    }

    pub(crate) async fn next(&mut self) -> Signal {
        tokio::select! {
            _ = self.interrupts.recv() => Signal::Interrupt,
            _ = self.terminations.recv() => Signal::Terminate,
        }
    }
}

/// For threads. The first request to stop raises `stop`, and the second ends the process at once.
pub(crate) fn stop_on_signal(stop: &Arc<AtomicBool>) -> io::Result<()> {
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_shutdown(signal, exit::FAILED.into(), Arc::clone(stop))?;
        signal_hook::flag::register(signal, Arc::clone(stop))?;
    }
    Ok(())
}

/// Raises `terminated` on SIGTERM alone, which is passed on to commands. Ctrl-C lets them finish.
#[cfg(feature = "render")]
pub(crate) fn note_termination(terminated: &Arc<AtomicBool>) -> io::Result<()> {
    signal_hook::flag::register(SIGTERM, Arc::clone(terminated)).map(drop)
}
