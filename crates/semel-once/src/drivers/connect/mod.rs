//! The one way in which semel connects to PostgreSQL: from a libpq URL to a tokio-postgres connection.

mod attempts;
mod authorities;
mod encryption;
mod files;
mod moved;
mod options;
mod session;
mod settings;
#[cfg(feature = "database")]
pub(super) mod stateless;
mod transport;
mod url;
mod watchdog;

use std::fmt;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{Client, Notification, Socket};
use tokio_postgres_rustls::MakeRustlsConnect;

use self::attempts::{Established, Failure};
use self::options::Options;
use self::settings::{Endpoint, Role, Settings};
use self::transport::{Meter, Plain, Transport};
pub use self::url::redact;
#[cfg(feature = "database")]
pub(super) use self::watchdog::PATIENCE;
pub use self::watchdog::{Silent, Watchdog};
use crate::error::BoxError;

/// The half of a connection that does the I/O. Spawn it, or poll it for notifications.
pub type Connection = tokio_postgres::Connection<Socket, <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream>;

/// No connection was made. The message names the server and the cause, never the password.
#[derive(Debug, thiserror::Error)]
#[error("cannot connect to {url}: {reason}")]
pub struct ConnectError {
    url: String,
    reason: String,
}

impl ConnectError {
    fn new(url: &str, mut reason: String) -> Self {
        if url::is_ambiguous(url) && reason != url::ESCAPING_HINT {
            reason = format!("{reason} ({})", url::ESCAPING_HINT);
        }
        Self { url: redact(url), reason }
    }
}

/// Connects to `postgres://user:password@host:port/database?option=value` as psql would, and changes no setting.
///
/// What the URL leaves out comes from a service file, then from the `PG*` variables, then from `~/.pgpass` and
/// `~/.postgresql`. Several hosts are tried in turn, and `connect_timeout`, 10 seconds by default, is for each address.
///
/// | `sslmode` | Encrypts | Checks the certificate's issuer | Checks its host name |
/// |---|---|---|---|
/// | `disable` | no | no | no |
/// | `allow` | if the server insists | if there is a root file | no |
/// | `prefer` (the default) | if that works | if there is a root file | no |
/// | `require` | yes | if there is a root file | no |
/// | `verify-ca` | yes | yes | no |
/// | `verify-full` | yes | yes | yes |
///
/// The root file is `sslrootcert`, or else `~/.postgresql/root.crt`. Without one, or with `sslrootcert=system`,
/// `verify-full` trusts the system's authorities. An option that semel cannot honour, such as `gssencmode=require`, is
/// refused.
pub async fn connect(url: &str) -> Result<(Client, Connection), ConnectError> {
    let Established { client, connection, .. } = Connector::new(url)?.establish(&Plain).await?;
    Ok((client, connection))
}

/// An address, read as [`connect`] reads it, from which a long-running program gets its connections. Clones share what
/// they learn about the servers.
#[derive(Clone)]
pub struct Connector(Arc<Shared>);

struct Shared {
    url: String,
    settings: Settings,
    /// A server that has just stopped answering. Trying it first would cost a whole `connect_timeout`.
    unreachable: Mutex<Option<Endpoint>>,
    /// A server that was seen to keep each client's session apart.
    keeps_sessions: OnceLock<Endpoint>,
}

impl Connector {
    /// Reads the URL, the service file and the variables. It does not connect.
    pub fn new(url: &str) -> Result<Self, ConnectError> {
        let settings = Options::gather(url).and_then(Settings::new).map_err(|reason| ConnectError::new(url, reason))?;
        let (unreachable, keeps_sessions) = Default::default();
        Ok(Self(Arc::new(Shared { url: url.to_owned(), settings, unreachable, keeps_sessions })))
    }

    /// The address as [`redact`] gives it.
    pub fn describe(&self) -> String {
        redact(&self.0.url)
    }

    async fn establish<T: Transport>(&self, transport: &T) -> Result<Established<T>, ConnectError> {
        let last = self.0.unreachable.lock().unwrap_or_else(PoisonError::into_inner).take();
        attempts::establish(&self.0.settings, transport, last.as_ref()).await.map_err(|failures| {
            let described = self.describe();
            let is_named = matches!(&self.0.settings.endpoints[..], [only] if described.contains(&only.to_string()));
            let hides_server = is_named || url::is_ambiguous(&self.0.url);
            let reason = |it: &Failure| if hides_server { it.to_string() } else { format!("{}: {it}", it.endpoint) };
            let mut reasons: Vec<_> = failures.iter().map(reason).collect();
            reasons.dedup();
            self.error(reasons.join("; "))
        })
    }

    async fn watched(
        &self,
        notify: impl Fn(Notification) + Send + 'static,
    ) -> Result<(Client, Watchdog, Endpoint), ConnectError> {
        let meter = Meter::new();
        let established = self.establish(&meter).await?;
        let endpoint = established.endpoint.clone();
        let (client, watchdog) = Watchdog::start(self, established, meter, notify);
        Ok((client, watchdog, endpoint))
    }

    /// A second connection to a server, for a question about the first.
    async fn visit(&self, endpoint: &Endpoint, limit: Duration) -> Result<Client, Vec<Failure>> {
        let established = attempts::attempt(&self.0.settings, &Plain, endpoint.clone(), Role::Any, limit).await?;
        tokio::spawn(established.connection);
        Ok(established.client)
    }

    fn try_last(&self, endpoint: &Endpoint) {
        *self.0.unreachable.lock().unwrap_or_else(PoisonError::into_inner) = Some(endpoint.clone());
    }

    fn error(&self, reason: impl Into<BoxError>) -> ConnectError {
        ConnectError::new(&self.0.url, attempts::with_causes(&*reason.into()))
    }
}

impl fmt::Debug for Connector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Connector").field(&self.describe()).finish()
    }
}

/// The one rule for `synchronous_commit`. Below `on`, a crash or a failover can lose a commit that was acknowledged.
/// `remote_apply`, the one level above it, is the owner's choice and stays.
fn raise_durability(for_one_transaction: bool) -> String {
    format!(
        "SELECT set_config('synchronous_commit', 'on', {for_one_transaction})
         WHERE current_setting('synchronous_commit') <> 'remote_apply'"
    )
}
