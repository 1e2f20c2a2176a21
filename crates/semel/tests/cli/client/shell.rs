//! A shell in an empty folder, with `semel` on its path and a broker of its own.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::harness::{SEMEL, Server, eventually};

pub(super) struct Shell {
    pub(super) server: Server,
    folder: TempDir,
}

#[derive(Debug)]
pub(super) struct Ran {
    pub(super) code: i32,
    pub(super) out: String,
    pub(super) err: String,
}

impl Shell {
    pub(super) fn new() -> Self {
        Self::on(Server::start(&[]))
    }

    pub(super) fn on(server: Server) -> Self {
        Self { server, folder: TempDir::new().unwrap() }
    }

    pub(super) fn command(&self, line: &str) -> Command {
        let path = format!("{}:{}", Path::new(SEMEL).parent().unwrap().display(), std::env::var("PATH").unwrap());
        let mut command = Command::new("/bin/sh");
        command.args(["-c", line]).current_dir(&self.folder).stdin(Stdio::null());
        command.env_clear().env("PATH", path).env("SEMEL_BROKER", self.server.address.to_string());
        command
    }

    pub(super) fn run(&self, line: &str) -> Ran {
        let output = self.command(line).output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Ran { code: output.status.code().unwrap(), out, err }
    }

    /// The stdout, less its last line end, of commands that must all succeed.
    #[track_caller]
    pub(super) fn ok(&self, lines: &str) -> String {
        let ran = self.run(&format!("set -e\n{lines}"));
        assert_eq!(ran.code, 0, "{lines}: {}", ran.err);
        ran.out.trim_end_matches('\n').to_owned()
    }

    #[track_caller]
    pub(super) fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{line} --json"))).unwrap()
    }

    #[track_caller]
    pub(super) fn fails(&self, line: &str, code: i32, message: &str) -> Ran {
        let ran = self.run(line);
        assert!(ran.code == code && ran.err.contains(message), "{line}: {ran:?}");
        ran
    }

    #[track_caller]
    pub(super) fn job(&self, id: &str) -> Value {
        self.server.connect().ok("GetJob", serde_json::json!({"id": id}))["job"].take()
    }

    pub(super) fn state(&self, id: &str) -> Value {
        self.server.connect().ok("GetState", serde_json::json!({"id": id}))["state"].take()
    }

    pub(super) fn count(&self, queue: &str, state: &str) -> u64 {
        self.server.connect().count(queue, state)
    }

    pub(super) fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Waits until a file has `text` in it, and gives all of it.
    #[track_caller]
    pub(super) fn await_text(&self, name: &str, text: &str) -> String {
        await_text(&self.file(name), text)
    }

    /// Starts one command, with a pipe as its stdin.
    pub(super) fn start(&self, line: &str) -> Background {
        let log = self.file(&format!("log-{}", fastrand::u64(..)));
        let file = File::create(&log).unwrap();
        let mut command = self.command(&format!("exec {line}"));
        command.stdin(Stdio::piped()).stdout(file.try_clone().unwrap()).stderr(file);
        Background { process: command.spawn().unwrap(), log }
    }
}

#[track_caller]
fn await_text(file: &Path, text: &str) -> String {
    let mut content = String::new();
    eventually(&format!("{} says {text:?}", file.display()), || {
        content = fs::read_to_string(file).unwrap_or_default();
        content.contains(text)
    });
    content
}

pub(super) struct Background {
    pub(super) process: Child,
    /// Both its stdout and its stderr.
    log: PathBuf,
}

impl Background {
    #[track_caller]
    pub(super) fn await_text(&self, text: &str) -> String {
        await_text(&self.log, text)
    }

    pub(super) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }

    pub(super) fn wait(&mut self) -> Option<i32> {
        eventually("it exits", || self.process.try_wait().unwrap().is_some());
        self.process.wait().unwrap().code()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        if std::thread::panicking() {
            eprintln!("a command in the background said:\n{}", fs::read_to_string(&self.log).unwrap_or_default());
        }
    }
}

/// The cells of a table, a row at a time.
pub(super) fn cells(table: &str) -> Vec<Vec<&str>> {
    table.lines().map(|row| row.split("  ").map(str::trim).filter(|cell| !cell.is_empty()).collect()).collect()
}
