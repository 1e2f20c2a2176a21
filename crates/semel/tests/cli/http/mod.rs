//! What the broker serves on `--http`.

mod access;
pub(crate) mod bunqueue;
mod monitoring;
mod mounts;
mod pushing;
mod tokens;
mod tours;
mod upgrades;

use std::io::{Read, Write};
use std::net::SocketAddr;

use serde_json::Value;

use super::harness::{Server, socket};

const JSON: &str = "Content-Type: application/json";

struct Site {
    server: Server,
    address: SocketAddr,
}

pub(crate) struct Response {
    pub(crate) status: u16,
    /// In lower case.
    pub(crate) head: String,
    pub(crate) body: String,
}

impl Response {
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }

    #[track_caller]
    fn is_problem(&self, status: u16, code: &str) -> String {
        assert_eq!((self.status, self.json()["code"].as_str()), (status, Some(code)), "{}", self.body);
        assert!(self.head.contains("content-type: application/problem+json"));
        self.json()["detail"].as_str().unwrap().to_owned()
    }
}

impl Site {
    fn start(arguments: &[&str]) -> Self {
        let mut server = Server::start(&[&["--http", "127.0.0.1:0"], arguments].concat());
        Self { address: server.next_address(), server }
    }

    fn send(&self, method_and_path: &str, headers: &[&str], body: &str) -> Response {
        send(self.address, method_and_path, headers, body)
    }

    fn get(&self, path: &str) -> Response {
        self.send(&format!("GET {path}"), &[], "")
    }
}

fn exchange(address: SocketAddr, method_and_path: &str, headers: &[&str], body: &str) -> Response {
    let mut request = format!("{method_and_path} HTTP/1.1\r\nConnection: close\r\n");
    for (name, value) in [("Host", address.to_string()), ("Content-Length", body.len().to_string())] {
        if !headers.iter().any(|header| header.starts_with(name)) {
            request += &format!("{name}: {value}\r\n");
        }
    }
    headers.iter().for_each(|header| request += &format!("{header}\r\n"));
    let (mut stream, mut text) = (socket(address), String::new());
    stream.write_all(format!("{request}\r\n{body}").as_bytes()).unwrap();
    stream.read_to_string(&mut text).unwrap();
    let (head, body) = text.split_once("\r\n\r\n").unwrap();
    Response { status: head[9..12].parse().unwrap(), head: head.to_lowercase(), body: body.to_owned() }
}

/// `headers` may replace `Host` and `Content-Length`.
pub(crate) fn send(address: SocketAddr, method_and_path: &str, headers: &[&str], body: &str) -> Response {
    exchange(address, method_and_path, headers, body)
}
