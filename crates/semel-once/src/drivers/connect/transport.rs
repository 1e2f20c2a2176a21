//! The two kinds of socket under a connection: the driver's own, and one that records signs of life.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, ready};

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::Instant;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{Client, Config, Socket};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::settings::Endpoint;
use crate::error::BoxError;

pub(super) type ConnectionOver<S> = tokio_postgres::Connection<S, <MakeRustlsConnect as MakeTlsConnect<S>>::Stream>;

pub(super) trait Transport: Sync {
    type Socket: AsyncRead + AsyncWrite + Unpin + Send + 'static;

    /// Connects and logs in. `endpoint` has an address or is a Unix socket.
    fn open(
        &self,
        endpoint: &Endpoint,
        config: &Config,
        tls: MakeRustlsConnect,
    ) -> impl Future<Output = Result<(Client, ConnectionOver<Self::Socket>), BoxError>> + Send;
}

pub(super) struct Plain;

impl Transport for Plain {
    type Socket = Socket;

    async fn open(
        &self,
        _: &Endpoint,
        config: &Config,
        tls: MakeRustlsConnect,
    ) -> Result<(Client, ConnectionOver<Socket>), BoxError> {
        Ok(config.connect(tls).await?)
    }
}

/// What has lately crossed a socket.
#[derive(Clone, Copy, Debug)]
pub(super) struct Traffic {
    pub(super) last_sign_of_life: Instant,
    pub(super) unanswered_bytes: usize,
}

#[derive(Clone, Debug)]
pub(super) struct Meter(Arc<Mutex<Traffic>>);

impl Meter {
    pub(super) fn new() -> Self {
        Self(Arc::new(Mutex::new(Traffic { last_sign_of_life: Instant::now(), unanswered_bytes: 0 })))
    }

    pub(super) fn traffic(&self) -> MutexGuard<'_, Traffic> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Transport for Meter {
    type Socket = Metered;

    async fn open(
        &self,
        endpoint: &Endpoint,
        config: &Config,
        mut tls: MakeRustlsConnect,
    ) -> Result<(Client, ConnectionOver<Metered>), BoxError> {
        let socket = Metered { socket: dial(endpoint, config).await?, meter: self.clone() };
        let tls = MakeTlsConnect::<Metered>::make_tls_connect(&mut tls, &endpoint.host)?;
        Ok(config.connect_raw(socket, tls).await?)
    }
}

async fn dial(endpoint: &Endpoint, config: &Config) -> io::Result<Box<dyn Duplex>> {
    let Some(address) = endpoint.address else {
        #[cfg(unix)]
        return Ok(Box::new(
            tokio::net::UnixStream::connect(format!("{}/.s.PGSQL.{}", endpoint.host, endpoint.port)).await?,
        ));
        #[cfg(not(unix))]
        return Err(io::ErrorKind::Unsupported.into());
    };
    let socket = TcpStream::connect((address, endpoint.port)).await?;
    socket.set_nodelay(true)?;
    if let (true, Some(interval), Some(count)) =
        (config.get_keepalives(), config.get_keepalives_interval(), config.get_keepalives_retries())
    {
        let keepalive = TcpKeepalive::new().with_time(config.get_keepalives_idle());
        SockRef::from(&socket).set_tcp_keepalive(&keepalive.with_interval(interval).with_retries(count))?;
    }
    #[cfg(target_os = "linux")]
    if let Some(timeout) = config.get_tcp_user_timeout() {
        SockRef::from(&socket).set_tcp_user_timeout(Some(*timeout))?;
    }
    Ok(Box::new(socket))
}

trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Duplex for T {}

pub(super) struct Metered {
    socket: Box<dyn Duplex>,
    meter: Meter,
}

impl AsyncRead for Metered {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.socket).poll_read(context, buffer))?;
        self.meter.traffic().last_sign_of_life = Instant::now();
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Metered {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.socket).poll_write(context, bytes))?;
        self.meter.traffic().unanswered_bytes += written;
        Poll::Ready(Ok(written))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
