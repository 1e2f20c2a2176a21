//! A broker process, and the least client that can talk to it.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use semel_wire::msgpack;
use semel_wire::payload::Payload;
use serde_json::{Value, json};
use tempfile::TempDir;

pub(super) const SEMEL: &str = env!("CARGO_BIN_EXE_semel");
/// How long a test waits for something that must happen. Only a failure takes this long.
pub(super) const PATIENCE: Duration = Duration::from_secs(60);

pub(super) fn setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; run this through .ci/service-tests"))
}

#[track_caller]
pub(super) fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub(super) fn serve(db: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(SEMEL);
    command.args(["serve", "--listen", "127.0.0.1:0", "--db"]).arg(db);
    command
}

/// Runs a command that must refuse to go on, and returns its message.
#[track_caller]
pub(super) fn refusal(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(2), "{message}");
    message
}

pub(super) struct Server {
    pub(super) address: SocketAddr,
    process: Child,
    stdout: BufReader<std::process::ChildStdout>,
    folder: TempDir,
}

impl Server {
    /// On a new file of its own.
    pub(super) fn start(arguments: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self::launch(serve(folder.path().join("queue.db")).args(arguments), folder)
    }

    pub(super) fn on(db: &Path) -> Self {
        Self::run(&mut serve(db))
    }

    pub(super) fn run(command: &mut Command) -> Self {
        Self::launch(command, tempfile::tempdir().unwrap())
    }

    fn launch(command: &mut Command, folder: TempDir) -> Self {
        let log = File::create(folder.path().join("log")).unwrap();
        let mut process = command.stdout(Stdio::piped()).stderr(log).spawn().unwrap();
        let stdout = BufReader::new(process.stdout.take().unwrap());
        let mut server = Self { address: ([127, 0, 0, 1], 0).into(), process, stdout, folder };
        server.address = server.next_address();
        server
    }

    /// The next address that it printed.
    pub(super) fn next_address(&mut self) -> SocketAddr {
        let mut line = String::new();
        self.stdout.read_line(&mut line).unwrap();
        let address = line.split_whitespace().last().and_then(|address| address.parse().ok());
        address.unwrap_or_else(|| panic!("the broker did not start: {}", self.log()))
    }

    pub(super) fn connect(&self) -> Client {
        Client::connect(self.address)
    }

    pub(super) fn db(&self) -> PathBuf {
        self.folder.path().join("queue.db")
    }

    pub(super) fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    pub(super) fn pid(&self) -> Pid {
        Pid::from_child(&self.process)
    }

    pub(super) fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    pub(super) fn wait(&mut self) -> ExitStatus {
        self.process.wait().unwrap()
    }

    pub(super) fn stop(&mut self) {
        self.signal(Signal::TERM);
        assert!(self.wait().success(), "{}", self.log());
    }
}

/// Dropping a server is `kill -9`.
impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        if std::thread::panicking() {
            eprintln!("the broker's log:\n{}", self.log());
        }
    }
}

/// A relay or a schedule of backups, with its `--http`. Dropping it is `kill -9`.
pub(super) struct Monitored(Server);

impl Monitored {
    pub(super) fn start(command: &mut Command) -> Self {
        Self(Server::run(command.args(["--http", "127.0.0.1:0"])))
    }

    /// The status and the body.
    pub(super) fn get(&self, path: &str) -> (u16, String) {
        let (mut stream, mut text) = (socket(self.0.address), String::new());
        write!(stream, "GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
        stream.read_to_string(&mut text).unwrap();
        (text[9..12].parse().unwrap(), text.split_once("\r\n\r\n").unwrap().1.to_owned())
    }

    #[track_caller]
    pub(super) fn metric(&self, name: &str) -> f64 {
        let (_, page) = self.get("/metrics");
        let value = page.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok());
        value.unwrap_or_else(|| panic!("no {name} in {page}"))
    }

    pub(super) fn stop(&mut self) {
        self.0.stop();
    }
}

pub(super) fn socket(address: SocketAddr) -> TcpStream {
    let socket = TcpStream::connect(address).unwrap();
    socket.set_nodelay(true).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

pub(super) fn frame(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_be_bytes(), body].concat()
}

pub(super) fn request(cmd: &str, id: &str, mut fields: Value) -> Vec<u8> {
    (fields["cmd"], fields["reqId"]) = (cmd.into(), id.into());
    frame(Payload::new(&fields).unwrap().value().bytes())
}

pub(super) struct Client<S = TcpStream> {
    pub(super) stream: S,
    /// Frames that arrived while another was awaited.
    early: VecDeque<Value>,
    requests: u64,
}

impl Client {
    pub(super) fn connect(address: SocketAddr) -> Self {
        Self::over(socket(address))
    }
}

impl<S: Read + Write> Client<S> {
    pub(super) fn over(stream: S) -> Self {
        Self { stream, early: VecDeque::new(), requests: 0 }
    }

    pub(super) fn read(&mut self) -> io::Result<Value> {
        let mut header = [0; 4];
        self.stream.read_exact(&mut header)?;
        let mut body = vec![0; u32::from_be_bytes(header) as usize];
        self.stream.read_exact(&mut body)?;
        Ok(Payload::from(msgpack::Value::parse(&body).unwrap()).decode().unwrap())
    }

    fn first(&mut self, wanted: impl Fn(&Value) -> bool) -> io::Result<Value> {
        loop {
            if let Some(found) = self.early.iter().position(&wanted) {
                return Ok(self.early.remove(found).unwrap());
            }
            let frame = self.read()?;
            self.early.push_back(frame);
        }
    }

    fn try_send(&mut self, cmd: &str, fields: Value) -> io::Result<String> {
        self.requests += 1;
        let id = self.requests.to_string();
        self.stream.write_all(&request(cmd, &id, fields)).map(|()| id)
    }

    /// Returns the request's id.
    pub(super) fn send(&mut self, cmd: &str, fields: Value) -> String {
        self.try_send(cmd, fields).unwrap()
    }

    pub(super) fn reply(&mut self, id: &str) -> Value {
        self.first(|frame| frame["reqId"] == id).unwrap()
    }

    pub(super) fn try_call(&mut self, cmd: &str, fields: Value) -> io::Result<Value> {
        let id = self.try_send(cmd, fields)?;
        self.first(|frame| frame["reqId"] == id)
    }

    #[track_caller]
    pub(super) fn ok(&mut self, cmd: &str, fields: Value) -> Value {
        let reply = self.try_call(cmd, fields).unwrap();
        assert_eq!(reply["ok"], true, "{cmd}: {reply}");
        reply
    }

    #[track_caller]
    pub(super) fn error(&mut self, cmd: &str, fields: Value) -> String {
        let reply = self.try_call(cmd, fields).unwrap();
        reply["error"].as_str().unwrap_or_else(|| panic!("{cmd} succeeded: {reply}")).to_owned()
    }

    pub(super) fn event(&mut self) -> Value {
        self.first(|frame| frame["type"] == "event").unwrap()["event"].take()
    }

    /// Sends a long poll or a `WaitJob`, and returns its id once it is parked: a read waits for that.
    pub(super) fn park(&mut self, cmd: &str, mut fields: Value) -> String {
        fields["timeout"] = 60_000.into();
        let id = self.send(cmd, fields);
        self.ok("ListQueues", json!({}));
        assert!(self.early.iter().all(|frame| frame["reqId"] != id), "{cmd} did not wait");
        id
    }

    pub(super) fn push(&mut self, queue: &str, data: Value) -> Value {
        self.ok("PUSH", json!({"queue": queue, "data": data}))["id"].take()
    }

    /// Pulls a job, waiting for it, and returns the fields that settle it.
    pub(super) fn take(&mut self, queue: &str) -> Value {
        lease(&self.ok("PULL", json!({"queue": queue, "owner": "test", "timeout": 50_000, "lockTtl": 600_000})))
    }

    pub(super) fn count(&mut self, queue: &str, state: &str) -> u64 {
        self.ok("GetJobCounts", json!({"queue": queue}))["counts"][state].as_u64().unwrap()
    }

    /// Whether the broker ends the connection, whatever it sends first.
    pub(super) fn is_hung_up_on(&mut self) -> bool {
        let error = std::iter::repeat_with(|| self.read()).find_map(Result::err).unwrap();
        !matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut)
    }
}

#[track_caller]
pub(super) fn lease(pulled: &Value) -> Value {
    assert!(pulled["job"].is_object(), "no job came: {pulled}");
    json!({"id": pulled["job"]["id"], "token": pulled["token"]})
}
