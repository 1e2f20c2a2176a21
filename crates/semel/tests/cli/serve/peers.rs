//! Compatibility, checked against bunqueue's own broker and clients.

use std::collections::HashMap;
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use super::harness::{Client, SEMEL, Server, eventually, setting};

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

/// One broker's run through a script.
struct Run {
    client: Client,
    replies: HashMap<String, Value>,
    /// Generated ids, in the order in which they first appeared.
    ids: Vec<String>,
}

impl Run {
    fn new(client: Client) -> Self {
        Self { client, replies: HashMap::new(), ids: Vec::new() }
    }

    fn step(&mut self, name: &str, cmd: &str, mut fields: Value) -> Value {
        self.fill_in(&mut fields);
        let mut reply = self.client.try_call(cmd, fields).unwrap();
        self.replies.insert(name.to_owned(), reply.clone());
        self.blur("", &mut reply);
        reply
    }

    /// Replaces `"$name/pointer"` with that part of an earlier reply.
    fn fill_in(&self, value: &mut Value) {
        match value {
            Value::String(text) if text.starts_with('$') => {
                let (name, pointer) = text[1..].split_at(text.find('/').unwrap() - 1);
                *value = self.replies[name].pointer(pointer).cloned().unwrap_or_default();
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.fill_in(item)),
            Value::Object(map) => map.values_mut().for_each(|item| self.fill_in(item)),
            _ => {}
        }
    }

    /// Replaces what two correct brokers would give differently: tokens, times and generated ids.
    fn blur(&mut self, key: &str, value: &mut Value) {
        match value {
            Value::String(_) if key.starts_with("token") => *value = json!("a token"),
            Value::String(text) => *text = self.number_ids(text),
            Value::Number(number) if number.as_f64().unwrap() > 1e12 || matches!(key, "uptime" | "duration") => {
                *value = json!("a time");
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.blur(key, item)),
            Value::Object(map) => map.iter_mut().for_each(|(key, item)| self.blur(key, item)),
            _ => {}
        }
    }

    fn number_ids(&mut self, text: &str) -> String {
        let mut number = |word: &str| {
            if word.len() != 36 || word.matches('-').count() != 4 {
                return word.to_owned();
            }
            if !self.ids.iter().any(|id| id == word) {
                self.ids.push(word.to_owned());
            }
            format!("id{}", self.ids.iter().position(|id| id == word).unwrap())
        };
        text.split(' ').map(&mut number).collect::<Vec<_>>().join(" ")
    }
}

/// Where `ours` lacks or contradicts something in `theirs`. A field that only we send harms no client.
fn differences(path: &str, theirs: &Value, ours: &Value) -> Vec<String> {
    match (theirs, ours) {
        (Value::Object(theirs), Value::Object(_)) => {
            theirs.iter().flat_map(|(key, value)| differences(&format!("{path}/{key}"), value, &ours[key])).collect()
        }
        (Value::Array(theirs), Value::Array(ours)) if theirs.len() == ours.len() => {
            (theirs.iter().zip(ours).enumerate())
                .flat_map(|(index, (theirs, ours))| differences(&format!("{path}/{index}"), theirs, ours))
                .collect()
        }
        _ if theirs == ours => Vec::new(),
        _ => vec![format!("{path} is {theirs} there and {ours} here")],
    }
}

/// A script's line is `[name =] Command {fields} [!= /pointer...]`. The pointers are the deliberate differences: the
/// replies must differ at each, and nowhere else.
fn compare(script: &str) -> Vec<String> {
    let (bunqueue, semel) = (Bunqueue::start(), Server::start(&[]));
    let mut runs = [Client::connect(([127, 0, 0, 1], bunqueue.port).into()), semel.connect()].map(Run::new);
    let mut findings = Vec::new();
    for (number, line) in script.lines().enumerate().filter(|(_, line)| !line.is_empty() && !line.starts_with('#')) {
        let (step, deliberate) = line.split_once(" != ").unwrap_or((line, ""));
        let (head, fields) = step.split_at(step.find('{').unwrap());
        let (name, cmd) = head.split_once('=').unwrap_or(("", head));
        let fields: Value = serde_json::from_str(fields).unwrap();
        let [theirs, ours] = runs.each_mut().map(|run| run.step(name.trim(), cmd.trim(), fields.clone()));
        let mut found = differences("", &theirs, &ours);
        for pointer in deliberate.split_whitespace() {
            found.retain(|difference| !difference.starts_with(pointer));
            if theirs.pointer(pointer) == ours.pointer(pointer) {
                found.push(format!("{pointer} no longer differs"));
            }
        }
        findings.extend(found.iter().map(|difference| format!("line {}, {cmd}: {difference}", number + 1)));
    }
    findings
}

#[test]
#[ignore = "needs bunqueue"]
fn the_same_scripts_get_the_same_replies_from_bunqueue() {
    let mut findings = Vec::new();
    for name in ["jobs", "failures", "queues", "flows", "services", "differences"] {
        let script = std::fs::read_to_string(beside_this_file(&format!("scripts/{name}.txt"))).unwrap();
        findings.extend(compare(&script).iter().map(|finding| format!("{name}.txt, {finding}")));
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
