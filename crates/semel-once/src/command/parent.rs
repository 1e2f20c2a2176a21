//! The process between us and a command. On Linux it adopts the command's orphans, which would otherwise go to `init`
//! and could no longer be told from strangers.
//!
//! It cannot be this process, since adopting is process-wide and ends with our death. It cannot be a shell, which
//! reports `exit 137` and SIGKILL alike. And a library has no program of its own to start. So it is a fork that never
//! calls `exec`. Other threads may have held locks at that moment: **nothing here may allocate, lock or panic.**

#![allow(unsafe_code, reason = "there is no safe way to fork")]

use std::io::{self, Cursor, PipeReader, PipeWriter, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, RawFd};
use std::ptr;

use rustix::io::Errno;
use rustix::process::{self as system, Pid, Resource, WaitOptions};

/// Where descriptors must be closed one by one, this bounds the time that it takes.
const MOST_DESCRIPTORS: u64 = 1 << 20;

pub(super) struct Parent {
    /// The watchdog's stdin.
    pub(super) tether: PipeWriter,
    /// Ends when the watchdog does.
    pub(super) watchdog_life: PipeReader,
    pub(super) watchdog_group: Pid,
    /// Takes the command's process id, and later its wait status.
    pub(super) reporter: PipeWriter,
}

impl Parent {
    /// The child that `command` spawns becomes the parent, and a child of that runs the program.
    pub(super) fn insert(mut self, command: &mut tokio::process::Command) {
        // SAFETY: `fork` makes only system calls, and formats numbers on the stack.
        unsafe { command.pre_exec(move || self.fork()) };
    }

    /// Returns only in the process that is to run the program.
    fn fork(&mut self) -> io::Result<()> {
        let parent = system::getpid();
        // Where this is refused, as under some emulators, the watchdog still finds all that are not orphans.
        #[cfg(target_os = "linux")]
        let _ = system::set_child_subreaper(Some(parent));
        let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
        // SAFETY: Each set is filled before it is read. This process has one thread, and both sides of the fork keep
        // to the module's rule. With every signal blocked, no handler of the host program runs in the parent.
        let forked = unsafe {
            libc::sigfillset(all.as_mut_ptr());
            libc::sigprocmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
            // If the host program ignores SIGCHLD, wait statuses would be thrown away.
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            libc::fork()
        };
        if forked < 0 {
            return Err(io::Error::last_os_error());
        }
        if let Some(command) = Pid::from_raw(forked) {
            let _ = self.wait_for(command);
            // SAFETY: It ends the process without running anything of the host program's.
            unsafe { libc::_exit(0) }
        }
        // The program does not start before the watchdog can know of it.
        let mut line = Cursor::new([0; 32]);
        writeln!(line, "{} {}", parent.as_raw_nonzero(), system::getpid().as_raw_nonzero())?;
        self.tether.write_all(&line.get_ref()[..line.position() as usize])?;
        self.reporter.write_all(&system::getpid().as_raw_nonzero().get().to_ne_bytes())?;
        // SAFETY: The first call to `sigprocmask` filled the set.
        unsafe { libc::sigprocmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut()) };
        Ok(())
    }

    fn wait_for(&mut self, command: Pid) -> io::Result<()> {
        // Out of reach of a signal to the command's group, or to the host program's.
        let _ = system::setpgid(None, Some(self.watchdog_group));
        // Whoever kills the host program by its name does not mean this process.
        #[cfg(target_os = "linux")]
        // SAFETY: The name ends in NUL.
        let _ = unsafe { libc::prctl(libc::PR_SET_NAME, c"command-parent".as_ptr()) };
        close_all_but([self.reporter.as_raw_fd(), self.watchdog_life.as_raw_fd()]);
        let status = loop {
            match system::wait(WaitOptions::empty()) {
                Ok(Some((child, status))) if child == command => break status,
                Ok(_) | Err(Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
        };
        // This fails if the host program has died, which is when the orphans must be held most of all.
        let _ = self.reporter.write_all(&status.as_raw().to_ne_bytes());
        if system::wait(WaitOptions::NOHANG).is_ok() {
            self.watchdog_life.read_exact(&mut [0])?;
        }
        Ok(())
    }
}

/// A copy of the host program's descriptors would keep its locks held, and its sockets and pipes open.
fn close_all_but([one, other]: [RawFd; 2]) {
    let (low, high) = (one.min(other), one.max(other));
    for (first, last) in [(0, low - 1), (low + 1, high - 1), (high + 1, RawFd::MAX)] {
        // SAFETY: This process never returns to the code that owns these descriptors.
        #[cfg(target_os = "linux")]
        if first > last || unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) } == 0 {
            continue;
        }
        let limit = system::getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(MOST_DESCRIPTORS);
        for descriptor in first..=last.min(limit as RawFd) {
            // SAFETY: As above.
            unsafe { libc::close(descriptor) };
        }
    }
}
