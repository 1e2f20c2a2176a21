//! Starting and stopping a broker.

use std::net::SocketAddr;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use semel_queue::Engine;
use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::access::Tokens;
use crate::handle::Handle;
use crate::health::Health;
use crate::http::Catalog;
use crate::inbox::{Inbox, Message};
use crate::limits::{FLUSH_TIME, LAST_ATTEMPTS_TIME};
use crate::mount::Mount;
use crate::net::{self, Acceptor};
use crate::store::{self, Database};
use crate::webhook::Webhooks;
use crate::writer::Writer;
use crate::{Error, Options, http};

/// A running broker. It has threads of its own, so it can be used from any program, async or not.
///
/// Dropping it is the same as [`shutdown`](Self::shutdown).
#[derive(Debug)]
pub struct Broker {
    address: SocketAddr,
    http_address: Option<SocketAddr>,
    stopping: CancellationToken,
    thread: Option<JoinHandle<()>>,
}

impl Broker {
    /// Opens the storage and starts to listen. Nothing is loaded, so this is quick however many jobs there are.
    pub fn start(options: Options) -> Result<Self, Error> {
        Self::start_with(options, Vec::new())
    }

    /// The same, with further routes and pages on the [HTTP address](Options::http).
    pub fn start_with(options: Options, mounts: Vec<Mount>) -> Result<Self, Error> {
        options.check()?;
        if options.http.is_none() && !mounts.is_empty() {
            return Err(Error::Mount { reason: "the broker has no HTTP address".into() });
        }
        let catalog =
            options.http.map(|_| Catalog::new(mounts)).transpose().map_err(|reason| Error::Mount { reason })?;
        let (report, started) = mpsc::channel();
        // A runtime can be neither driven nor dropped inside another, and the caller may be in one.
        let run = move || match Running::start(&options, catalog) {
            Ok((running, broker)) => {
                drop(report.send(Ok(broker)));
                running.until_stopped();
            }
            Err(error) => drop(report.send(Err(error))),
        };
        let thread = thread::Builder::new().name("semel-broker".into()).spawn(run).map_err(Error::System)?;
        let mut broker = started.recv().map_err(|error| Error::System(std::io::Error::other(error)))??;
        broker.thread = Some(thread);
        Ok(broker)
    }

    /// Where clients connect.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Where HTTP is served, if it is.
    pub fn http_address(&self) -> Option<SocketAddr> {
        self.http_address
    }

    /// Whether it is serving. It rides out storage faults, so only a bug makes this false.
    pub fn is_running(&self) -> bool {
        !self.stopping.is_cancelled()
    }

    /// Stops taking requests, answers those it has, and closes the storage. Blocks until then.
    ///
    /// Parked polls get an empty answer. Running jobs keep their leases, and can be acknowledged after a restart.
    pub fn shutdown(self) {}
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.stopping.cancel();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

struct Running {
    runtime: Runtime,
    handle: Arc<Handle>,
    writer: JoinHandle<Box<dyn Database>>,
    tasks: TaskTracker,
    /// Webhook calls in flight.
    attempts: TaskTracker,
}

impl Running {
    fn start(options: &Options, catalog: Option<Catalog>) -> Result<(Self, Broker), Error> {
        let threads = thread::available_parallelism().map_or(2, usize::from).clamp(2, 8);
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(threads).thread_name("semel-net").enable_all().build();
        let runtime = runtime.map_err(Error::System)?;
        let context = runtime.handle().clone();
        let _context = context.enter();

        // The storage comes last, so that a mistake in the other options leaves no file behind.
        let tls = options.tls.as_ref().map(|tls| net::tls::acceptor(&tls.certificate, &tls.key)).transpose()?;
        let tokens = Arc::new(Tokens::new(options)?);
        tokio::spawn(tokens.clone().follow_file());
        let (listener, address) = listen(options.listen)?;
        let (http_listener, http_address) = options.http.map(listen).transpose()?.unzip();
        let random = || getrandom::u64().map_err(|error| Error::System(std::io::Error::other(error)));
        let (inbox, messages) = Inbox::new();
        let (database, snapshots) = store::open(&options.storage, &inbox)?;

        let (health, tasks) = (Arc::new(Health::new()), TaskTracker::new());
        let handle = Handle::new(options, tokens, snapshots, inbox.clone(), health.clone(), random()?);
        let attempts = TaskTracker::new();
        let webhooks = Webhooks::new(options.allow_private_webhooks, inbox, attempts.clone(), handle.stopping.clone());
        let writer = Writer::new(database, Engine::new(options.rules(), random()?), health, webhooks);
        let (stopping, ended) = (handle.stopping.clone(), handle.writer_ended.clone());
        let write = move || {
            // Should the loop ever die, the broker must stop answering health checks too.
            let _guards = (stopping.drop_guard(), ended.drop_guard());
            writer.run(messages)
        };
        let writer = thread::Builder::new().name("semel-writer".into()).spawn(write).map_err(Error::System)?;

        let stopping = handle.stopping.clone();
        let acceptor = Acceptor {
            tls,
            max_connections: options.max_connections,
            stopping: stopping.clone(),
            tasks: tasks.clone(),
        };
        if let Some((listener, catalog)) = http_listener.zip(catalog) {
            let (handle, router) = (handle.clone(), http::router(handle.clone(), options, catalog));
            tokio::spawn(acceptor.clone().run(listener, move |stream| http::serve(handle, router, stream)));
        }
        let for_connections = handle.clone();
        tokio::spawn(acceptor.run(listener, move |stream| net::serve(for_connections, stream)));
        Ok((
            Self { runtime, handle, writer, tasks, attempts },
            Broker { address, http_address, stopping, thread: None },
        ))
    }

    fn until_stopped(self) {
        let Self { runtime, handle, writer, tasks, attempts } = self;
        runtime.block_on(async {
            handle.stopping.cancelled().await;
            handle.intakes.close();
            handle.intakes.wait().await;
            // An attempt whose end the writer does not hear of is made again after the restart.
            attempts.close();
            let _ = tokio::time::timeout(LAST_ATTEMPTS_TIME, attempts.wait()).await;
        });
        handle.inbox.send(Message::Stop);
        let database = writer.join();
        tasks.close();
        if runtime.block_on(async { tokio::time::timeout(FLUSH_TIME, tasks.wait()).await }).is_err() {
            tracing::warn!("leaving replies undelivered");
        }
        runtime.shutdown_timeout(FLUSH_TIME);
        // SQLite folds its log into the file only if the writer is the last connection to close.
        drop(handle);
        drop(database);
    }
}

fn listen(address: SocketAddr) -> Result<(TcpListener, SocketAddr), Error> {
    let bind = || {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        // Lets a restarted broker take its port back at once. On Windows it would let two brokers share it.
        socket.set_reuse_address(cfg!(unix))?;
        socket.set_nonblocking(true)?;
        socket.bind(&address.into())?;
        // After a restart every worker reconnects at the same moment.
        socket.listen(4096)?;
        let listener = TcpListener::from_std(socket.into())?;
        listener.local_addr().map(|bound| (listener, bound))
    };
    bind().map_err(|source| Error::Listen { address, source })
}
