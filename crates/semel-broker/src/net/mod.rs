//! Accepting connections, with or without TLS.

mod connection;
mod frames;
pub(crate) mod tls;

use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::limits::AUTHENTICATION_TIME;

pub(crate) use connection::serve;

pub(crate) type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

#[derive(Clone)]
pub(crate) struct Acceptor {
    pub(crate) tls: Option<TlsAcceptor>,
    pub(crate) max_connections: usize,
    pub(crate) stopping: CancellationToken,
    pub(crate) tasks: TaskTracker,
}

impl Acceptor {
    /// Gives each connection to `serve` in a task of its own, until the broker stops.
    pub(crate) async fn run<F: Future<Output = ()> + Send>(
        self,
        listener: TcpListener,
        serve: impl FnOnce(Stream) -> F + Clone + Send + 'static,
    ) {
        let slots = Arc::new(Semaphore::new(self.max_connections.min(Semaphore::MAX_PERMITS)));
        let mut full = false;
        while let Some(accepted) = self.stopping.run_until_cancelled(listener.accept()).await {
            let (socket, peer) = match accepted {
                Ok(accepted) => accepted,
                Err(error) => {
                    // Usually there is no file descriptor left, and trying again at once would only spin.
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(250)).await;
                    continue;
                }
            };
            let Ok(slot) = slots.clone().try_acquire_owned() else {
                if !std::mem::replace(&mut full, true) {
                    tracing::warn!(limit = self.max_connections, "turning connections away; see --max-connections");
                }
                continue;
            };
            full = false;
            let (acceptor, serve) = (self.clone(), serve.clone());
            self.tasks.spawn(async move {
                match acceptor.stopping.run_until_cancelled(acceptor.prepare(socket)).await {
                    Some(Ok(stream)) => serve(stream).await,
                    Some(Err(error)) => tracing::debug!(%peer, %error, "cannot set up a connection"),
                    None => {}
                }
                drop(slot);
            });
        }
    }

    async fn prepare(&self, socket: TcpStream) -> std::io::Result<Stream> {
        socket.set_nodelay(true)?;
        // Finds a peer whose machine vanished, which would otherwise hold its slot and its parked polls for ever.
        let keepalive = socket2::TcpKeepalive::new().with_time(Duration::from_secs(60));
        socket2::SockRef::from(&socket).set_tcp_keepalive(&keepalive)?;
        Ok(match &self.tls {
            Some(tls) => Either::Right(Box::new(tokio::time::timeout(AUTHENTICATION_TIME, tls.accept(socket)).await??)),
            None => Either::Left(socket),
        })
    }
}
