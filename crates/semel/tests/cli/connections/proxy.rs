//! A TCP proxy that can go silent, as the path to a database does in a failover.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

pub(crate) struct Proxy {
    pub(crate) address: SocketAddr,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    connections: AtomicUsize,
    /// Connections are numbered from 0.
    frozen_below: AtomicUsize,
    swallowed_requests: AtomicUsize,
    delay: Duration,
}

impl Proxy {
    pub(super) fn to(server: &str) -> Self {
        Self::at_a_distance(server, Duration::ZERO)
    }

    /// What passes in either direction waits for `delay`.
    pub(crate) fn at_a_distance(server: &str, delay: Duration) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { address: listener.local_addr().unwrap(), state: State { delay, ..State::default() }.into() };
        let (server, state) = (server.to_owned(), Arc::clone(&proxy.state));
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(&server) else { return };
                let number = state.connections.fetch_add(1, SeqCst);
                for (from, to, is_request) in [(&client, &server, true), (&server, &client, false)] {
                    let (from, to, state) = (from.try_clone().unwrap(), to.try_clone().unwrap(), Arc::clone(&state));
                    thread::spawn(move || state.forward(number, from, to, is_request));
                }
            }
        });
        proxy
    }

    pub(super) fn connections(&self) -> usize {
        self.state.connections.load(SeqCst)
    }

    /// How often a client has sent something on a frozen connection.
    pub(super) fn swallowed_requests(&self) -> usize {
        self.state.swallowed_requests.load(SeqCst)
    }

    /// New connections still work.
    pub(super) fn freeze_open_connections(&self) {
        self.state.frozen_below.store(self.connections(), SeqCst);
    }

    pub(super) fn freeze_for_good(&self) {
        self.state.frozen_below.store(usize::MAX, SeqCst);
    }
}

impl State {
    /// A frozen connection does not even pass on its end.
    fn forward(&self, number: usize, mut from: TcpStream, mut to: TcpStream, is_request: bool) -> io::Result<()> {
        to.set_nodelay(true)?;
        let mut buffer = [0; 16 * 1024];
        loop {
            match (from.read(&mut buffer).unwrap_or(0), number < self.frozen_below.load(SeqCst)) {
                (0, true) => return Ok(()),
                (0, false) => return to.shutdown(Shutdown::Both),
                (_, true) => drop(self.swallowed_requests.fetch_add(is_request.into(), SeqCst)),
                (length, false) => {
                    thread::sleep(self.delay);
                    to.write_all(&buffer[..length])?;
                }
            }
        }
    }
}
