//! A session with a broker: opened on demand, shared by any number of calls, replaced when it cannot be trusted.

#[cfg(feature = "embedded")]
mod embedded;
mod link;
mod message;
mod telemetry;
mod tls;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fmt, io};

use serde::Serialize;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};
use tokio::time::{Instant, timeout_at};

use crate::{Error, Payload, time};
use link::Ending;
pub(crate) use link::Link;
pub(crate) use message::{Message, Reply, Request, map};
use telemetry::Observer;
pub use telemetry::Telemetry;
pub(crate) use telemetry::shielded;
pub use tls::Tls;

/// bunqueue serves 50 requests of a connection at a time, parked ones included, so some must be left for other calls.
const PARKED_CALLS: usize = 32;

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// No lock here is held across code that can panic, so the data behind a poisoned one is still sound.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The settings of a [`Connection`].
#[derive(Clone)]
#[must_use]
pub struct ConnectionBuilder {
    address: String,
    token: Option<String>,
    tls: Option<Tls>,
    timeout: Duration,
    observer: Observer,
    /// Every socket to an embedded broker is made from a clone of these settings, so the last of them stops it.
    #[cfg(feature = "embedded")]
    _embedded: Option<Arc<semel_broker::Broker>>,
}

impl ConnectionBuilder {
    /// The token that opens every socket.
    pub fn token(self, token: impl Into<String>) -> Self {
        Self { token: Some(token.into()), ..self }
    }

    /// Uses TLS.
    pub fn tls(self, tls: Tls) -> Self {
        Self { tls: Some(tls), ..self }
    }

    /// How long one command may take in all: connecting, queueing, sending and its reply. The default is 30 seconds.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Calls `callback` for every socket and command. It should return quickly; a panic in it affects nothing.
    pub fn on_telemetry(self, callback: impl Fn(&Telemetry) + Send + Sync + 'static) -> Self {
        Self { observer: Observer(Some(Arc::new(callback))), ..self }
    }

    /// The connection. No socket is opened until the first command.
    pub fn build(self) -> Connection {
        self.build_with(None)
    }

    fn build_with(self, events: Option<mpsc::Sender<Message>>) -> Connection {
        Connection(Arc::new(Inner {
            settings: self,
            events,
            link: tokio::sync::Mutex::default(),
            generation: AtomicU64::new(1),
            next_id: AtomicU64::new(1),
            parking: Semaphore::new(PARKED_CALLS),
        }))
    }
}

impl fmt::Debug for ConnectionBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").field("address", &self.address).finish_non_exhaustive()
    }
}

/// The way to one broker. Clones share a socket, on which their calls are pipelined.
///
/// The socket is opened by the first command. A timeout or a frame that cannot be read closes it and fails the calls
/// that were on it; the next command opens and authenticates another. Any call's future can be dropped at any time,
/// though the broker may still apply a command that was already on its way.
#[derive(Clone)]
pub struct Connection(Arc<Inner>);

struct Inner {
    settings: ConnectionBuilder,
    events: Option<mpsc::Sender<Message>>,
    link: tokio::sync::Mutex<Option<Arc<Link>>>,
    generation: AtomicU64,
    next_id: AtomicU64,
    parking: Semaphore,
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.settings.fmt(f)
    }
}

impl Connection {
    /// A connection to `HOST:PORT`, without token or TLS.
    pub fn new(address: impl Into<String>) -> Self {
        Self::builder(address).build()
    }

    /// Settings for a connection to `HOST:PORT`.
    pub fn builder(address: impl Into<String>) -> ConnectionBuilder {
        ConnectionBuilder {
            address: address.into(),
            token: None,
            tls: None,
            timeout: Duration::from_secs(30),
            observer: Observer::default(),
            #[cfg(feature = "embedded")]
            _embedded: None,
        }
    }

    /// The broker's `HOST:PORT`.
    pub fn address(&self) -> &str {
        &self.0.settings.address
    }

    /// Sends a protocol command that has no method here. `arguments` is a map or struct; the whole reply comes back.
    pub async fn command(&self, name: &'static str, arguments: &impl Serialize) -> Result<Payload, Error> {
        let arguments = Payload::new(arguments)?;
        let entries = arguments.value().as_map().ok_or_else(|| refuse_arguments("are not a map"))?;
        if entries.named().any(|(key, _)| key == "cmd" || key == "reqId") {
            return Err(refuse_arguments("may not set `cmd` or `reqId`"));
        }
        Ok(self.call(Request::new(name).put_all(arguments.value())).await?.whole().into())
    }

    /// The same settings on a socket of its own, for work whose state on the broker is tied to a socket.
    pub(crate) fn sibling(&self, events: Option<mpsc::Sender<Message>>) -> Self {
        self.0.settings.clone().build_with(events)
    }

    /// Leave to park one call on the broker, unless too many are parked for the next `patience`.
    pub(crate) async fn parking_place(&self, patience: Duration) -> Option<SemaphorePermit<'_>> {
        tokio::time::timeout(patience, self.0.parking.acquire()).await.ok()?.ok()
    }

    pub(crate) async fn call(&self, request: Request) -> Result<Reply, Error> {
        self.send(&request, None).await
    }

    /// Calls a command whose reply says nothing beyond success.
    pub(crate) async fn run(&self, request: Request) -> Result<(), Error> {
        self.call(request).await.map(drop)
    }

    /// Sends `request` once, on `link` or else on the current socket, all under one deadline.
    pub(crate) async fn send(&self, request: &Request, link: Option<Arc<Link>>) -> Result<Reply, Error> {
        let started = Instant::now();
        let result = self.attempt(request, link).await;
        let error = result.as_ref().err().map(Error::label);
        self.0.settings.observer.report(&Telemetry::Command {
            name: request.command,
            elapsed: started.elapsed(),
            error,
        });
        result
    }

    async fn attempt(&self, request: &Request, link: Option<Arc<Link>>) -> Result<Reply, Error> {
        let (command, id) = (request.command, self.next_id());
        let frame = request.frame(id)?;
        let after = self.0.settings.timeout.saturating_add(request.parks_for);
        let deadline = time::after(after);
        let link = match link {
            Some(link) => link,
            None => self.link().await?,
        };
        let exchange = async {
            if let Some(capability) = request.capability {
                self.require(&link, capability).await?;
            }
            link.exchange(command, id, frame).await
        };
        timeout_at(deadline, exchange).await.unwrap_or_else(|_| {
            link.close(Ending::Timeout);
            Err(Error::Timeout { command, after })
        })
    }

    /// The current socket, opened and authenticated first if need be.
    pub(crate) async fn link(&self) -> Result<Arc<Link>, Error> {
        let current = async {
            let mut current = self.0.link.lock().await;
            match current.as_ref().filter(|link| link.is_open()) {
                Some(link) => Ok(Arc::clone(link)),
                None => Ok(Arc::clone(current.insert(Arc::new(self.open().await?)))),
            }
        };
        let timed_out = |_| Err(self.unreachable(io::ErrorKind::TimedOut.into()));
        timeout_at(time::after(self.0.settings.timeout), current).await.unwrap_or_else(timed_out)
    }

    /// No other call can see the link before this returns it, so `Auth` is first and a refused socket is never used.
    async fn open(&self) -> Result<Link, Error> {
        let Inner { settings, events, generation, .. } = &*self.0;
        let socket = TcpStream::connect(&settings.address).await.map_err(|error| self.unreachable(error))?;
        socket.set_nodelay(true).map_err(|error| self.unreachable(error))?;
        let stream: Box<dyn Stream> = match &settings.tls {
            Some(tls) => Box::new(tls.handshake(&settings.address, socket).await?),
            None => Box::new(socket),
        };
        let generation = generation.fetch_add(1, Ordering::Relaxed);
        let link = Link::start(stream, generation, settings.observer.clone(), events.clone());
        if let Some(token) = &settings.token {
            self.prelude(&link, Request::new("Auth").put("token", token)).await.map_err(|error| match error {
                Error::Auth(_) => error,
                // The caller's own command has not been sent, so this must not read as ambiguous.
                other => self.unreachable(io::Error::other(other)),
            })?;
        }
        settings.observer.report(&Telemetry::Connected { generation });
        Ok(link)
    }

    async fn require(&self, link: &Link, capability: &'static str) -> Result<(), Error> {
        let ask = || async { self.prelude(link, hello()).await?.field("capabilities") };
        let offered = link.capabilities.get_or_try_init(ask).await?;
        if offered.iter().any(|offer| offer == capability) { Ok(()) } else { Err(Error::Unsupported(capability)) }
    }

    /// A command sent on behalf of another, under that one's deadline.
    async fn prelude(&self, link: &Link, request: Request) -> Result<Reply, Error> {
        let id = self.next_id();
        link.exchange(request.command, id, request.frame(id)?).await
    }

    fn next_id(&self) -> u64 {
        self.0.next_id.fetch_add(1, Ordering::Relaxed)
    }

    fn unreachable(&self, source: io::Error) -> Error {
        Error::Connect { address: self.address().to_owned(), source }
    }
}

pub(crate) fn hello() -> Request {
    Request::new("Hello").put("protocolVersion", semel_wire::PROTOCOL_VERSION)
}

fn refuse_arguments(problem: &str) -> Error {
    Error::Payload(serde::ser::Error::custom(format_args!("the arguments of a command {problem}")))
}
