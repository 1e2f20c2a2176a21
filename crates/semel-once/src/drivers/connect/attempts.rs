//! The order in which hosts, their addresses, and TLS or plain text are tried.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{fmt, io};

use tokio::net::lookup_host;
use tokio_postgres::config::{SslMode, SslNegotiation};
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::encryption::{self, Mode};
use super::settings::{Endpoint, Role, Settings};
use super::transport::{ConnectionOver, Transport};
use crate::error::BoxError;
use crate::tls::{self, Trust};

pub(super) struct Established<T: Transport> {
    pub(super) client: Client,
    pub(super) connection: ConnectionOver<T::Socket>,
    pub(super) endpoint: Endpoint,
}

/// Why one attempt failed.
pub(super) struct Failure {
    pub(super) endpoint: Endpoint,
    error: BoxError,
}

impl Failure {
    pub(super) fn new(endpoint: &Endpoint, error: impl Into<BoxError>) -> Self {
        Self { endpoint: endpoint.clone(), error: error.into() }
    }

    fn causes(&self) -> impl Iterator<Item = &(dyn Error + 'static)> {
        std::iter::successors(Some(&*self.error as &(dyn Error + 'static)), |&cause| cause.source())
    }

    /// The server's own code, if it was the server that refused.
    pub(super) fn code(&self) -> Option<&SqlState> {
        self.error.downcast_ref::<tokio_postgres::Error>()?.code()
    }

    pub(super) fn io_error(&self) -> Option<&io::Error> {
        self.causes().find_map(|cause| cause.downcast_ref())
    }

    fn tls_error(&self) -> Option<&rustls::Error> {
        self.io_error()?.get_ref()?.downcast_ref()
    }

    /// The driver has no type for this.
    pub(super) fn lacks_password(&self) -> bool {
        self.causes().any(|cause| cause.to_string() == "password missing")
    }

    /// No rule of `pg_hba.conf` lets this client in, or its proof was wrong.
    pub(super) fn is_unauthorized(&self) -> bool {
        self.code().is_some_and(|code| code.code().starts_with("28"))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(rustls::Error::Other(reason)) = self.tls_error() {
            return write!(f, "the server's certificate is refused: {reason}");
        }
        if self.lacks_password() {
            return f.write_str("the server wants a password; give it in the URL, in PGPASSWORD or in ~/.pgpass");
        }
        f.write_str(&with_causes(&*self.error))
    }
}

/// The driver's outer errors say little more than "db error".
pub(super) fn with_causes(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |&cause| cause.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// Tries each server in turn, and `last` only after all others.
pub(super) async fn establish<T: Transport>(
    settings: &Settings,
    transport: &T,
    last: Option<&Endpoint>,
) -> Result<Established<T>, Vec<Failure>> {
    let mut failures = Vec::new();
    for &role in settings.roles {
        let mut hosts = shuffled(settings, settings.endpoints.clone()).into_iter();
        let mut postponed = None;
        loop {
            let endpoints = match hosts.next() {
                Some(host) => {
                    let mut endpoints = resolve(settings, &host).await.unwrap_or_else(|error| {
                        failures.push(Failure::new(&host, error));
                        Vec::new()
                    });
                    postponed = endpoints.extract_if(.., |endpoint| Some(&*endpoint) == last).last().or(postponed);
                    endpoints
                }
                None if postponed.is_some() => Vec::from_iter(postponed.take()),
                None => break,
            };
            for endpoint in endpoints {
                match attempt(settings, transport, endpoint, role, settings.timeout).await {
                    Ok(established) => return Ok(established),
                    Err(failed) => failures.extend(failed),
                }
            }
        }
    }
    Err(failures)
}

fn shuffled(settings: &Settings, mut endpoints: Vec<Endpoint>) -> Vec<Endpoint> {
    if settings.is_shuffled {
        fastrand::shuffle(&mut endpoints);
    }
    endpoints
}

async fn resolve(settings: &Settings, host: &Endpoint) -> Result<Vec<Endpoint>, BoxError> {
    if host.address.is_some() || host.is_socket() {
        return Ok(vec![host.clone()]);
    }
    let addresses = within(settings.timeout, lookup_host((host.host.as_str(), host.port))).await?;
    Ok(shuffled(settings, addresses.map(|found| Endpoint { address: Some(found.ip()), ..host.clone() }).collect()))
}

pub(super) async fn within<T, E: Into<BoxError>>(
    limit: Duration,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, BoxError> {
    let late = |_| io::Error::new(io::ErrorKind::TimedOut, format!("no answer in {limit:?}"));
    tokio::time::timeout(limit, work).await.map_err(late)?.map_err(Into::into)
}

/// One address. The time limit covers the login too, since a frozen server still completes the TCP handshake.
pub(super) async fn attempt<T: Transport>(
    settings: &Settings,
    transport: &T,
    endpoint: Endpoint,
    role: Role,
    limit: Duration,
) -> Result<Established<T>, Vec<Failure>> {
    let mut failures = Vec::new();
    let connecting = async {
        let (client, mut connection) = negotiate(settings, transport, &endpoint, &mut failures).await?;
        tokio::select! {
            biased;
            checked = check_role(&client, role) => checked?,
            closed = &mut connection => return Err(closed.map_or_else(Into::into, |()| "the server hung up".into())),
        }
        Ok::<_, BoxError>((client, connection))
    };
    match within(limit, connecting).await {
        Ok((client, connection)) => Ok(Established { client, connection, endpoint }),
        Err(error) => {
            failures.push(Failure::new(&endpoint, error));
            Err(failures)
        }
    }
}

/// `allow` and `prefer` try the other of TLS and plain text when the first is refused, which goes into `failures`.
async fn negotiate<T: Transport>(
    settings: &Settings,
    transport: &T,
    endpoint: &Endpoint,
    failures: &mut Vec<Failure>,
) -> Result<(Client, ConnectionOver<T::Socket>), BoxError> {
    let mode = if endpoint.is_socket() { Mode::Disable } else { settings.mode };
    let config = settings.config_for(endpoint);
    let shook_hands = Arc::new(AtomicBool::new(false));
    let open = |ssl_mode| {
        let (mut config, shook_hands) = (config.clone(), Arc::clone(&shook_hands));
        async move {
            let tls = if ssl_mode == SslMode::Disable {
                config.ssl_negotiation(SslNegotiation::Postgres);
                tls::client_config(Trust::System)?
            } else {
                let on_handshake = move || shook_hands.store(true, Ordering::Relaxed);
                encryption::client_config(&settings.options, mode, on_handshake).map_err(UnusableFiles)?
            };
            transport.open(endpoint, config.ssl_mode(ssl_mode), MakeRustlsConnect::new(tls)).await
        }
    };
    let (first, second) = match mode {
        Mode::Disable => return open(SslMode::Disable).await,
        Mode::Allow => (SslMode::Disable, SslMode::Require),
        Mode::Prefer => (SslMode::Prefer, SslMode::Disable),
        Mode::Require | Mode::VerifyCa | Mode::VerifyFull => return open(SslMode::Require).await,
    };
    let failure = match open(first).await {
        Ok(opened) => return Ok(opened),
        Err(error) => Failure::new(endpoint, error),
    };
    let names_a_file = ["sslrootcert", "sslcert", "sslcrl", "sslcrldir"].map(|name| settings.options.bytes(name));
    let is_home_broken = failure.error.is::<UnusableFiles>() && names_a_file == [None; 4];
    let is_tls_broken = failure.tls_error().is_some() || is_home_broken;
    let has_another_way = mode == Mode::Allow || shook_hands.load(Ordering::Relaxed);
    if !(is_tls_broken || (failure.is_unauthorized() && has_another_way)) {
        return Err(failure.error);
    }
    let warning = is_tls_broken.then(|| format!("the connection to PostgreSQL is not encrypted: {failure}"));
    failures.push(failure);
    let opened = open(second).await?;
    if let Some(warning) = warning {
        tracing::warn!("{warning}");
    }
    Ok(opened)
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct UnusableFiles(String);

async fn check_role(client: &Client, role: Role) -> Result<(), BoxError> {
    if role == Role::Any {
        return Ok(());
    }
    let sql = "SELECT pg_is_in_recovery(), current_setting('transaction_read_only')::boolean";
    let [is_standby, is_read_only] = last_row(&client.simple_query(sql).await?).map(|value| value == "t");
    role.objection(is_standby, is_read_only)
        .map_or(Ok(()), |reason| Err(format!("target_session_attrs: {reason}").into()))
}

/// The first columns of a script's last row. What is null or absent is empty.
pub(super) fn last_row<const N: usize>(messages: &[SimpleQueryMessage]) -> [String; N] {
    let row = messages.iter().rev().find_map(|message| match message {
        SimpleQueryMessage::Row(row) => Some(row),
        _ => None,
    });
    std::array::from_fn(|index| row.and_then(|row| row.try_get(index).ok()?).unwrap_or_default().to_owned())
}
