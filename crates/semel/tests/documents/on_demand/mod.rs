//! `semel serve --documents`: single documents over HTTP.

mod proof;
mod records;
mod routes;
mod sharing;
mod syncs;

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::thread;

use semel_core::Digest;
use serde_json::{Value, json};

use crate::support::{Desk, Running, wait_until};

const SET: &str = "[s]\nrows = 'rows.jsonl'\ntemplate = 't.typ'\nkey = 'id'\n";
const NUMBERED: &str = "out = 'out'\nnumber = 'N{n}'\n";
const PDF: &str = "Accept: application/pdf\r\n";

pub(crate) struct Server {
    pub running: Running,
    pub address: String,
}

#[derive(Debug)]
pub(crate) struct Reply {
    pub status: u16,
    head: String,
    pub body: Vec<u8>,
}

fn record(id: &str) -> Value {
    json!({"id": id, "text": "single", "email": format!("{}@x.test", id.to_lowercase())})
}

/// A folder with the set `s`, whose pages show their numbers. `keys` follow those of [`SET`].
fn project(rows: &[Value], keys: &str) -> Desk {
    let desk = Desk::with(rows);
    desk.write("t.typ", desk.read("t.typ") + r#"#data.at("number", default: "")"#);
    desk.write("semel.toml", format!("{SET}{keys}"));
    desk
}

fn serve(flags: &str) -> String {
    let db = format!("queue-{}.db", fastrand::u32(..));
    format!("serve --documents semel.toml --db {db} --listen 127.0.0.1:0 --http 127.0.0.1:0 {flags}")
}

impl Server {
    pub(crate) fn start(desk: &Desk, flags: &str) -> Self {
        Self::listening(desk.start(&serve(flags)))
    }

    fn listening(mut running: Running) -> Self {
        let mut address = None;
        wait_until("the server listens", || {
            assert!(!running.has_ended(), "{}", running.log("stderr"));
            address =
                running.log("stdout").split_once("http on ").and_then(|(_, it)| Some(it.split_once('\n')?.0.into()));
            address.is_some()
        });
        Self { running, address: address.unwrap() }
    }

    /// `request` is a method and a path below `/api/v1/`.
    pub(crate) fn try_ask(&self, request: &str, headers: &str, body: &str) -> io::Result<Reply> {
        let (method, path) = request.split_once(' ').unwrap();
        let mut stream = TcpStream::connect(&self.address)?;
        let usual = format!("Host: localhost\r\nConnection: close\r\nContent-Type: application/json\r\n{headers}");
        let text = format!("{method} /api/v1/{path} HTTP/1.1\r\n{usual}Content-Length: {}\r\n\r\n{body}", body.len());
        stream.write_all(text.as_bytes())?;
        let mut bytes = Vec::new();
        stream.read_to_end(&mut bytes)?;
        let end = memchr::memmem::find(&bytes, b"\r\n\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
        let head = String::from_utf8(bytes[..end].into()).unwrap();
        Ok(Reply { status: head[9..12].parse().unwrap(), head, body: bytes[end + 4..].into() })
    }

    pub(crate) fn ask(&self, request: &str, headers: &str, body: &str) -> Reply {
        self.try_ask(request, headers, body).unwrap()
    }

    pub(crate) fn get(&self, path: &str) -> Reply {
        self.ask(&format!("GET documents/{path}"), "", "")
    }

    pub(crate) fn issue(&self, record: &Value) -> Reply {
        self.ask("POST documents/s", "", &record.to_string())
    }

    /// Asks again while the server says that it is busy, as a client should.
    fn issue_patiently(&self, record: &Value) -> Reply {
        let mut replies = std::iter::repeat_with(|| self.issue(record)).take(15);
        replies.find(|reply| reply.status != 503 || reply.json()["code"] != "busy").expect("it stayed busy")
    }

    fn issue_at_once(&self, records: &[Value]) -> Vec<Reply> {
        thread::scope(|scope| {
            let threads: Vec<_> = records.iter().map(|record| scope.spawn(|| self.issue_patiently(record))).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect()
        })
    }

    fn send(&self, key: &str, request: &str, body: &str) -> Reply {
        self.ask(&format!("POST documents/s/{key}/send"), &format!("Idempotency-Key: {request}\r\n"), body)
    }
}

impl Reply {
    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|error| panic!("{error}: {}", self.head))
    }

    #[track_caller]
    pub(crate) fn expect(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", String::from_utf8_lossy(&self.body));
        self.json()
    }

    /// Checks a problem's status, its code, and a part of its text.
    #[track_caller]
    fn refused(&self, status: u16, code: &str, text: &str) {
        let problem = self.expect(status);
        assert!(problem["code"] == code && problem["detail"].as_str().unwrap().contains(text), "{problem}");
    }

    fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    fn digest(&self) -> String {
        Digest::of(&self.body).to_string()
    }
}
