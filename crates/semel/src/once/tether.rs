//! Keeps a command from outliving this process, even when this process is killed outright.
//!
//! A watchdog shell leads the command's process group and waits on a pipe from us. However we die, the kernel closes
//! the pipe, and the watchdog kills the group. Unlike a parent-death signal, this reaches what the command started.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::process::{Child, Command};

/// Reads whom to kill, then waits: a second line dismisses it, and the end of its input does not.
const WATCHDOG: &str = r#"trap '' HUP INT QUIT TERM; read -r target || target=0; read -r _ || kill -s KILL "$target""#;

/// Dropping it kills the command, unless it was [released](Self::release).
pub(crate) struct Tether {
    watchdog: std::process::Child,
    /// The command alone, when it could not be given a group.
    loner: Option<Pid>,
}

impl Tether {
    /// Only the foreground group may read a terminal, so a command that `shares_terminal` stays in ours. The tether
    /// then holds the command itself, and not the processes that it starts.
    pub(crate) fn spawn(command: &mut Command, shares_terminal: bool) -> io::Result<(Child, Self)> {
        let watchdog = std::process::Command::new("/bin/sh")
            .args(["-c", WATCHDOG])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        let mut tether = Self { watchdog, loner: None };
        if !shares_terminal {
            command.process_group(tether.watchdog.id().cast_signed());
        }
        let child = command.spawn()?;
        tether.loner = child.id().filter(|_| shares_terminal).and_then(|id| Pid::from_raw(id.cast_signed()));
        tether.tell(Pid::as_raw(tether.loner));
        Ok((child, tether))
    }

    pub(crate) fn signal(&self, signal: Signal) {
        // This fails only when there is nobody left to signal.
        let _ = match self.loner {
            Some(command) => kill_process(command, signal),
            None => kill_process_group(Pid::from_child(&self.watchdog), signal),
        };
    }

    /// For a command that has exited by itself. What it left in the background on purpose, such as a mail delivery,
    /// may go on.
    pub(crate) fn release(mut self) {
        self.tell("dismissed");
    }

    fn tell(&mut self, line: impl std::fmt::Display) {
        if let Some(pipe) = &mut self.watchdog.stdin {
            // A watchdog that is gone was killed along with its group.
            let _ = pipe.write_all(format!("{line}\n").as_bytes());
        }
    }
}

impl Drop for Tether {
    fn drop(&mut self) {
        // Waiting closes the pipe first. A stopped watchdog would never see that, so wake it.
        let _ = kill_process(Pid::from_child(&self.watchdog), Signal::CONT);
        let _ = self.watchdog.wait();
    }
}
