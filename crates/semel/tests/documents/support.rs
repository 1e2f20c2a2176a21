//! A scratch folder in which to run the program.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use semel_core::Digest;
use serde_json::{Value, json};
use tempfile::TempDir;

pub(crate) const SEMEL: &str = env!("CARGO_BIN_EXE_semel");
/// Renders `rows.jsonl` with [`TEMPLATE`] into `out`.
pub(crate) const RENDER: &str = "render rows.jsonl --template t.typ --key id --out out";
/// A page that is quick even in a debug build. A record's `fault` makes it fail, hang or eat memory.
pub(crate) const TEMPLATE: &str = r#"
#set page(width: 8cm, height: 3cm)
#let data = json("data.json")
#let fault = data.at("fault", default: "")
#if fault == "fail" { panic("on purpose") }
#if fault == "hang" { for a in range(100000) { for b in range(100000) {} } }
#if fault == "eat" { range(2000000000).len() }
#data.id: #data.text
"#;
/// Only a test that has failed waits this long.
const PATIENCE: Duration = Duration::from_secs(180);

pub(crate) struct Desk(TempDir);

/// What a finished command left.
#[derive(Debug)]
pub(crate) struct Ran {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// A command in the background, which is killed if the test ends first.
pub(crate) struct Running {
    child: Child,
    logs: TempDir,
}

pub(crate) fn records(count: usize) -> Vec<Value> {
    (0..count).map(|n| json!({"id": format!("R{n:04}"), "text": format!("number {n}")})).collect()
}

#[track_caller]
pub(crate) fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !is_so() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(2));
    }
}

/// A process's state letter and its parent, on Linux.
pub(crate) fn status(pid: Pid) -> Option<(char, i32)> {
    let stat = fs::read_to_string(format!("/proc/{}/stat", pid.as_raw_pid())).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    Some((fields.next()?.chars().next()?, fields.next()?.parse().ok()?))
}

impl Desk {
    pub(crate) fn empty() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// Ready for [`RENDER`].
    pub(crate) fn with(records: &[Value]) -> Self {
        let desk = Self::empty();
        desk.write("t.typ", TEMPLATE);
        desk.write_rows(records);
        desk
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub(crate) fn write_rows(&self, records: &[Value]) {
        self.write("rows.jsonl", records.iter().map(|record| format!("{record}\n")).collect::<String>());
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// `semel` with these words as its arguments.
    pub(crate) fn command(&self, words: &str) -> Command {
        let mut command = Command::new(SEMEL);
        command.args(words.split_whitespace()).current_dir(&self.0).stdin(Stdio::null());
        command
    }

    /// A shell script that finds `semel` on its path.
    pub(crate) fn shell(&self, script: &str) -> Command {
        let path = format!("{}:{}", Path::new(SEMEL).parent().unwrap().display(), std::env::var("PATH").unwrap());
        let mut command = Command::new("sh");
        command.args(["-ec", script]).env("PATH", path).current_dir(&self.0).stdin(Stdio::null());
        command
    }

    pub(crate) fn run(&self, words: &str) -> Ran {
        Ran::of(&mut self.command(words))
    }

    pub(crate) fn start(&self, words: &str) -> Running {
        Running::of(&mut self.command(words))
    }

    /// Runs a render command to its end, and returns how many it rendered, reused and rejected.
    #[track_caller]
    pub(crate) fn render(&self, words: &str) -> [u64; 3] {
        self.run(&format!("{words} --json")).tally()
    }

    /// The digest of every file in a folder, `.semel` aside.
    pub(crate) fn files(&self, folder: &str) -> BTreeMap<String, Digest> {
        let digest = |name: &str| Digest::of(fs::read(self.path(folder).join(name)).unwrap());
        self.names(folder).into_iter().map(|name| (name.clone(), digest(&name))).collect()
    }

    /// The names of the PDFs in a folder, in order.
    pub(crate) fn documents(&self, folder: &str) -> Vec<String> {
        self.names(folder).into_iter().filter(|name| name.ends_with(".pdf")).collect()
    }

    /// Changes whenever the file is written anew.
    pub(crate) fn identity(&self, name: &str) -> (u64, i64, i64) {
        let metadata = self.path(name).metadata().unwrap();
        (metadata.ino(), metadata.mtime(), metadata.mtime_nsec())
    }

    fn names(&self, folder: &str) -> Vec<String> {
        let mut names = Vec::new();
        for entry in fs::read_dir(self.path(folder)).into_iter().flatten().map(Result::unwrap) {
            let name = entry.file_name().into_string().unwrap();
            if !entry.file_type().unwrap().is_dir() {
                names.push(name);
            } else if name != ".semel" {
                names.extend(self.names(&format!("{folder}/{name}")).iter().map(|inner| format!("{name}/{inner}")));
            }
        }
        names.sort();
        names
    }
}

impl Ran {
    pub(crate) fn of(command: &mut Command) -> Self {
        let Output { status, stdout, stderr } = command.output().unwrap();
        let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: status.code(), stdout, stderr }
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    /// Rendered, reused and rejected, from `--json`.
    #[track_caller]
    pub(crate) fn tally(&self) -> [u64; 3] {
        let result = self.json();
        let tally = ["rendered", "reused", "rejected"].map(|name| result[name].as_u64().unwrap());
        assert_eq!(result["documents"], tally.iter().sum::<u64>(), "{self:?}");
        tally
    }

    /// Checks the exit code, and that each text is on stdout or stderr.
    #[track_caller]
    pub(crate) fn assert(self, code: i32, texts: &[&str]) -> Self {
        assert_eq!(self.code, Some(code), "{self:?}");
        for text in texts {
            assert!(self.stdout.contains(text) || self.stderr.contains(text), "no {text:?} in {self:?}");
        }
        self
    }
}

impl Running {
    pub(crate) fn of(command: &mut Command) -> Self {
        let logs = TempDir::new().unwrap();
        let [stdout, stderr] = ["stdout", "stderr"].map(|name| File::create(logs.path().join(name)).unwrap());
        Self { child: command.stdout(stdout).stderr(stderr).spawn().unwrap(), logs }
    }

    pub(crate) fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// On Linux only.
    pub(crate) fn children(&self) -> Vec<Pid> {
        let pids = fs::read_dir("/proc").unwrap().flatten();
        let pids = pids.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
        pids.filter(|&pid| status(pid).is_some_and(|(_, parent)| parent == self.pid().as_raw_pid())).collect()
    }

    pub(crate) fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Does nothing once the process is reaped, when its id may be another's.
    pub(crate) fn signal(&mut self, signal: Signal) {
        if !self.has_ended() {
            kill_process(self.pid(), signal).unwrap();
        }
    }

    /// What it has printed so far on `stdout` or `stderr`.
    pub(crate) fn log(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.logs.path().join(name)).unwrap()).into()
    }

    #[track_caller]
    pub(crate) fn finish(mut self) -> Ran {
        wait_until("the command has ended", || self.has_ended());
        Ran { code: self.child.wait().unwrap().code(), stdout: self.log("stdout"), stderr: self.log("stderr") }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
