//! Compatibility, checked against bunqueue's own broker and clients.

use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use super::harness::{Client, SEMEL, Server, eventually, setting};
use super::script::compare;

fn modules() -> PathBuf {
    Path::new(&setting("SEMEL_TEST_BUNQUEUE")).join("node_modules")
}

fn beside_this_file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/serve").join(name)
}

struct Bunqueue {
    process: Child,
    port: u16,
    _folder: tempfile::TempDir,
}

impl Bunqueue {
    fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let [port, http] =
            [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap()).map(|l| l.local_addr().unwrap().port());
        let process = Command::new(modules().join(".bin/bun"))
            .arg(modules().join("bunqueue/dist/main.js"))
            .envs([("HOST", "127.0.0.1"), ("TCP_PORT", &port.to_string()), ("HTTP_PORT", &http.to_string())])
            .env("BUNQUEUE_DATA_PATH", folder.path().join("queue.db"))
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        let bunqueue = Self { process, port, _folder: folder };
        eventually("bunqueue listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        bunqueue
    }
}

impl Drop for Bunqueue {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[test]
#[ignore = "needs bunqueue"]
fn the_same_scripts_get_the_same_replies_from_bunqueue() {
    let mut findings = Vec::new();
    for name in ["jobs", "failures", "queues", "flows", "services", "differences"] {
        let script = std::fs::read_to_string(beside_this_file(&format!("scripts/{name}.txt"))).unwrap();
        let (bunqueue, semel) = (Bunqueue::start(), Server::start(&[]));
        let found = compare(Client::connect(([127, 0, 0, 1], bunqueue.port).into()), semel.connect(), &script);
        findings.extend(found.iter().map(|finding| format!("{name}.txt, {finding}")));
    }
    assert!(findings.is_empty(), "{}", findings.join("\n"));
}

#[test]
#[ignore = "needs bunqueue"]
fn the_typescript_client_works() {
    let (server, folder) = (Server::start(&["--token", "secret"]), tempfile::tempdir().unwrap());
    std::fs::copy(beside_this_file("client.test.mjs"), folder.path().join("client.test.mjs")).unwrap();
    std::os::unix::fs::symlink(modules(), folder.path().join("node_modules")).unwrap();
    let mut bun = Command::new(modules().join(".bin/bun"));
    bun.args(["test", "--timeout", "60000"]).current_dir(&folder).env("PORT", server.address.port().to_string());
    let output = bun.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

/// Runs the Python client's own suite, and returns how many of its tests passed and failed.
pub(super) fn python_suite(arguments: &[&str]) -> (u32, u32) {
    let tool = Path::new(&setting("SEMEL_TEST_SHARED")).join("tools/client-suite");
    // The tool installs the suite on first use, and two runs must not do that at once.
    static TURN: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _turn = TURN.lock();
    let output = Command::new("python3").arg(tool).args(["--semel", SEMEL]).args(arguments).output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    eprintln!("{report}{}", String::from_utf8_lossy(&output.stderr));
    let words: Vec<_> = report.lines().last().unwrap_or_default().split(' ').collect();
    let [passed, "passed,", failed, "failed"] = words[..] else { panic!("the suite did not finish") };
    (passed.parse().unwrap(), failed.parse().unwrap())
}

#[test]
#[ignore = "needs ../shared and PyPI"]
fn the_python_client_passes_its_own_suite() {
    assert_eq!(python_suite(&[]), (100, 0));
}
