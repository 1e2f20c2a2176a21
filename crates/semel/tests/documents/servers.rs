//! Servers of a test's own, on loopback, which it may kill, freeze and start again.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use rustix::process::{Signal, geteuid, kill_process};
use semel_stream::commit::S3Committer;
use tempfile::TempDir;

use crate::support::{Desk, Ran, Running, wait_until};

const NOBODY: u32 = 65534;

/// Runs a future to its end, for tests that otherwise block.
pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    static RUNTIME: std::sync::LazyLock<tokio::runtime::Runtime> = std::sync::LazyLock::new(|| {
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
    });
    RUNTIME.block_on(future)
}

pub(crate) fn setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; run this through .ci/service-tests"))
}

/// Below the ports that the system hands out, so that none of those takes its place while its server is down.
fn steady_port() -> u16 {
    std::iter::repeat_with(|| fastrand::u16(10_000..32_000))
        .find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok())
        .unwrap()
}

/// A process that can be started again as it was.
pub(crate) struct Process {
    command: Command,
    pub running: Running,
    /// What it prints once it is ready. Without it, an open port says so.
    banner: Option<&'static str>,
    port: u16,
}

impl Process {
    pub(crate) fn start(command: Command) -> Self {
        Self::serve(command, Some(""), 0)
    }

    fn serve(mut command: Command, banner: Option<&'static str>, port: u16) -> Self {
        let mut process = Self { running: Running::of(&mut command), command, banner, port };
        process.wait_until_ready();
        process
    }

    pub(crate) fn broker(desk: &Desk, flags: &str) -> Self {
        let port = steady_port();
        Self::serve(desk.command(&format!("serve --listen 127.0.0.1:{port} {flags}")), Some("listening on"), port)
    }

    pub(crate) fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub(crate) fn output(&self) -> String {
        self.running.log("stdout") + &self.running.log("stderr")
    }

    fn wait_until_ready(&mut self) {
        wait_until("a server is ready", || {
            let is_ready = match self.banner {
                Some(banner) => self.output().contains(banner),
                None => TcpStream::connect(self.address()).is_ok(),
            };
            assert!(is_ready || !self.running.has_ended(), "{:?} ended: {}", self.command, self.output());
            is_ready
        });
    }

    /// Signals it and its children, as a failing machine would. It is stopped first, so that it starts no more.
    pub(crate) fn signal_all(&mut self, signal: Signal) {
        if self.running.has_ended() {
            return;
        }
        self.running.signal(Signal::STOP);
        for child in self.running.children() {
            let _ = kill_process(child, signal);
        }
        self.running.signal(signal);
    }

    pub(crate) fn restart(&mut self) {
        wait_until("a killed process has ended", || self.running.has_ended());
        self.running = Running::of(&mut self.command);
        self.wait_until_ready();
    }
}

/// A server and its data. Nothing of it is left running, even if the test fails while it is frozen.
pub(crate) struct Service {
    pub process: Process,
    _data: TempDir,
}

impl Drop for Service {
    fn drop(&mut self) {
        self.process.signal_all(Signal::KILL);
    }
}

impl Service {
    pub(crate) fn postgres() -> Self {
        let (folder, port) = (TempDir::new().unwrap(), steady_port());
        let command = |program: &str, words: &str| {
            let mut command = Command::new(Path::new(&setting("SEMEL_TEST_PG_BIN")).join(program));
            command.args(words.split(' ')).current_dir(&folder);
            // It refuses to run as root.
            if geteuid().is_root() {
                chown(&folder, Some(NOBODY), Some(NOBODY)).unwrap();
                fs::set_permissions(&folder, fs::Permissions::from_mode(0o700)).unwrap();
                command.uid(NOBODY).gid(NOBODY);
            }
            command
        };
        Ran::of(&mut command("initdb", "-D data --no-sync -A trust -U postgres -E UTF8 --no-locale")).assert(0, &[]);
        // Shared memory in the data folder goes with it, however the server ends.
        let settings = "-c unix_socket_directories= -c dynamic_shared_memory_type=mmap";
        let server = command("postgres", &format!("-D data -h 127.0.0.1 -p {port} {settings}"));
        Self { process: Process::serve(server, Some("ready to accept connections"), port), _data: folder }
    }

    pub(crate) fn postgres_url(&self) -> String {
        format!("postgres://postgres@{}/postgres", self.process.address())
    }

    /// MinIO, with one bucket, called `documents`.
    pub(crate) fn s3() -> Self {
        setting("SEMEL_TEST_S3");
        let (folder, port) = (TempDir::new().unwrap(), steady_port());
        fs::create_dir_all(folder.path().join("data/documents")).unwrap();
        let mut command = Command::new("minio");
        command.args(["server", "--quiet", "--certs-dir", "certs", "--address", &format!("127.0.0.1:{port}"), "data"]);
        command.current_dir(&folder).env("MINIO_ROOT_USER", "semel").env("MINIO_ROOT_PASSWORD", "semel-secret");
        let service = Self { process: Process::serve(command, None, port), _data: folder };
        wait_until("the bucket can be listed", || S3Committer::connect_with("s3://documents", service.aws()).is_ok());
        service
    }

    /// The variables that lead to this S3 server.
    pub(crate) fn aws(&self) -> [(&'static str, String); 3] {
        [
            ("AWS_ENDPOINT_URL", format!("http://{}", self.process.address())),
            ("AWS_ACCESS_KEY_ID", "semel".into()),
            ("AWS_SECRET_ACCESS_KEY", "semel-secret".into()),
        ]
    }
}
