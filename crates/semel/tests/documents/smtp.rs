//! A mail server on loopback that does, at each step of the dialogue, what a test's script says.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

pub(crate) struct Step<'a> {
    /// `greeting`, a command's verb, `body` after the message's first line, or `dot` after its last.
    pub name: &'a str,
    /// The command or, at the dot, the message.
    pub text: &'a str,
    /// From 0.
    pub connection: usize,
    /// How many messages this connection has carried.
    pub carried: usize,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Act {
    Reply(&'static str),
    HangUp,
    /// At the dot: the message is delivered, and the client never hears so.
    KeepAndHangUp,
    /// At the dot: the same, and the connection stays open.
    KeepAndFallSilent,
}

#[derive(Clone, Debug)]
pub(crate) struct Message {
    pub mail_command: String,
    pub to: Vec<String>,
    pub text: String,
    pub at: Instant,
}

type Script = Box<dyn FnMut(&Step<'_>) -> Option<Act> + Send>;

struct State {
    script: Script,
    inbox: Vec<Message>,
    connections: usize,
}

#[derive(Clone)]
pub(crate) struct Smtp {
    pub address: String,
    state: Arc<Mutex<State>>,
}

impl Smtp {
    pub(crate) fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state = Arc::new(Mutex::new(State { script: Box::new(|_| None), inbox: Vec::new(), connections: 0 }));
        let server = Self { address: listener.local_addr().unwrap().to_string(), state };
        let shared = server.clone();
        thread::spawn(move || {
            for (stream, connection) in listener.incoming().flatten().zip(0..) {
                shared.state.lock().unwrap().connections += 1;
                let shared = shared.clone();
                thread::spawn(move || shared.serve(&stream, connection));
            }
        });
        server
    }

    /// Where it answers `None`, the server behaves well.
    pub(crate) fn follow(&self, script: impl FnMut(&Step<'_>) -> Option<Act> + Send + 'static) {
        self.state.lock().unwrap().script = Box::new(script);
    }

    pub(crate) fn behave(&self) {
        self.follow(|_| None);
    }

    pub(crate) fn inbox(&self) -> Vec<Message> {
        self.state.lock().unwrap().inbox.clone()
    }

    pub(crate) fn connections(&self) -> usize {
        self.state.lock().unwrap().connections
    }

    /// An address for each copy that it got, in order of the alphabet.
    pub(crate) fn recipients(&self) -> Vec<String> {
        let mut all: Vec<_> = self.inbox().into_iter().flat_map(|message| message.to).collect();
        all.sort();
        all
    }

    /// Answers what semel says of an ambiguous delivery, as a person would from the server's log.
    pub(crate) fn has_received(&self, doubt: &str) -> bool {
        let provider_key = doubt.rsplit(' ').next().unwrap();
        let only_for = doubt.split_once("only the copy for ").map(|(_, rest)| rest.split([',', ' ']).next().unwrap());
        self.inbox().iter().any(|Message { text, to, .. }| {
            text.contains(&format!("Message-ID: <{provider_key}@")) && only_for.is_none_or(|it| to.contains(&it.into()))
        })
    }

    fn serve(&self, mut stream: &TcpStream, connection: usize) -> io::Result<()> {
        let (mut lines, mut carried) = (BufReader::new(stream).lines(), 0);
        let mut next = || lines.next().unwrap_or(Err(io::ErrorKind::UnexpectedEof.into()));
        let (mut name, mut text) = ("greeting".to_owned(), String::new());
        let (mut mail_command, mut to) = (String::new(), Vec::new());
        loop {
            let usual = match name.as_str() {
                "greeting" => "220 here",
                "EHLO" => "250-here\r\n250-AUTH PLAIN XOAUTH2\r\n250-8BITMIME\r\n250 SMTPUTF8",
                "AUTH" => "235 welcome",
                "DATA" | "body" => "354 go on",
                "dot" => "250 queued",
                "QUIT" => "221 bye",
                _ => "250 ok",
            };
            let mut state = self.state.lock().unwrap();
            let act =
                (state.script)(&Step { name: &name, text: &text, connection, carried }).unwrap_or(Act::Reply(usual));
            let is_taken =
                !matches!(act, Act::HangUp) && !matches!(act, Act::Reply(reply) if reply.starts_with(['4', '5']));
            match name.as_str() {
                "MAIL" => (mail_command, to) = (text.clone(), Vec::new()),
                "RCPT" if is_taken => to.push(text.split(['<', '>']).nth(1).unwrap().to_owned()),
                "dot" if is_taken => {
                    let (mail_command, to, at) = (mail_command.clone(), to.clone(), Instant::now());
                    state.inbox.push(Message { mail_command, to, text: text.clone(), at });
                    carried += 1;
                }
                _ => {}
            }
            drop(state);
            match act {
                Act::HangUp | Act::KeepAndHangUp => return Ok(()),
                Act::Reply(reply) if name != "body" => stream.write_all(format!("{reply}\r\n").as_bytes())?,
                _ => {}
            }
            if name == "QUIT" || matches!(act, Act::Reply(reply) if reply.starts_with("421")) {
                return Ok(());
            } else if name == "DATA" && is_taken {
                (name, text) = ("body".into(), next()?);
            } else if name == "body" {
                while let Some(line) = Some(next()?).filter(|line| line != ".") {
                    text = text + "\n" + line.strip_prefix('.').unwrap_or(&line);
                }
                name = "dot".into();
            } else {
                text = next()?;
                name = text.split(' ').next().unwrap().into();
            }
        }
    }
}
