//! A client of server-sent events.

use std::io::{BufRead, BufReader, Lines, Write};
use std::net::{SocketAddr, TcpStream};

use serde_json::{Value, json};

use super::harness::socket;

/// Each chunk holds whole events, so the lines that frame the chunks are simply passed over.
pub(crate) struct Events(Lines<BufReader<TcpStream>>);

impl Events {
    /// Returns once the broker has greeted it.
    pub(crate) fn open(address: SocketAddr, path: &str, token: &str) -> Self {
        let mut stream = socket(address);
        let headers = format!("Host: {address}\r\nAuthorization: Bearer {token}\r\nConnection: close");
        write!(stream, "GET {path} HTTP/1.1\r\n{headers}\r\n\r\n").unwrap();
        let mut lines = BufReader::new(stream).lines();
        let head: Vec<_> = lines.by_ref().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        assert!(head[0].contains("200") && head.iter().any(|line| line.ends_with("text/event-stream")), "{head:?}");
        let mut events = Self(lines);
        assert_eq!(events.next().unwrap()["data"]["connected"], true);
        events
    }

    pub(crate) fn named(&mut self, name: &str) -> Value {
        self.find(|event| event["event"] == name).unwrap_or_else(|| panic!("no {name} came"))["data"].take()
    }
}

impl Iterator for Events {
    type Item = Value;

    fn next(&mut self) -> Option<Value> {
        let mut name = None;
        loop {
            match self.0.next()?.unwrap().split_once(": ") {
                Some(("event", event)) => name = Some(event.to_owned()),
                Some(("data", data)) => {
                    return Some(json!({"event": name, "data": serde_json::from_str::<Value>(data).unwrap()}));
                }
                _ => {}
            }
        }
    }
}
