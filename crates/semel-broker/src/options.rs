use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use crate::Error;
use crate::access::looks_named;

/// Where a broker keeps its jobs.
#[derive(Clone)]
#[non_exhaustive]
pub enum Storage {
    /// In memory, until the broker stops. For tests.
    Memory,
    /// In an SQLite file, which is created if need be. One broker at a time can use it.
    Sqlite(PathBuf),
    /// In a PostgreSQL schema, which is created if need be. Any number of brokers can share it.
    Postgres {
        /// A `postgres://` URL, with libpq's options for TLS.
        url: String,
        /// The schema's name: up to 48 lower-case letters, digits and underscores.
        namespace: String,
    },
}

/// The PEM files of a certificate chain and its private key.
#[derive(Debug, Clone)]
pub struct Tls {
    pub(crate) certificate: PathBuf,
    pub(crate) key: PathBuf,
}

impl Tls {
    /// Names the two files. They are read when the broker starts.
    pub fn new(certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self { certificate: certificate.into(), key: key.into() }
    }
}

/// How to run a broker.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// Where the jobs are kept.
    pub storage: Storage,
    /// Where clients connect. At first a free port on loopback.
    pub listen: SocketAddr,
    /// Where to serve HTTP, if anywhere.
    pub http: Option<SocketAddr>,
    /// The names by which HTTP may be reached when there are no tokens, besides `localhost` and any IP address.
    pub http_hosts: Vec<String>,
    /// Tokens that give full access. With neither these nor a file of tokens, clients need not authenticate.
    pub tokens: Vec<String>,
    /// A [file of named tokens](crate::TokenFile). It must exist at the start, and its changes apply within a second.
    pub token_file: Option<PathBuf>,
    /// Whether to listen beyond loopback although there are no tokens.
    pub allow_anonymous: bool,
    /// Serve both addresses over TLS only.
    pub tls: Option<Tls>,
    /// Whether webhooks may reach loopback and private addresses.
    pub allow_private_webhooks: bool,
    /// How long a completed job is kept, and its custom id with it. At first for ever.
    pub keep_completed: Option<Duration>,
    /// How many completed jobs each queue keeps. At first all.
    pub keep_completed_count: Option<u64>,
    /// The IANA time zone that a schedule or repeating job is given if its pattern names none. At first UTC.
    pub timezone: Option<String>,
    /// How many connections each address takes at once. At first 10,000.
    pub max_connections: usize,
    /// How many queues have series of their own at `/prometheus`. At first 100.
    pub prometheus_queues: usize,
    /// Whether someone expects the broker to back itself up, as bunqueue can. `/prometheus` then shows backups as
    /// enabled and not running, so that the alerts on them fire.
    pub lacks_backups: bool,
}

impl Options {
    /// A broker on a free loopback port that asks for no token.
    pub fn new(storage: Storage) -> Self {
        Self {
            storage,
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            http: None,
            http_hosts: Vec::new(),
            tokens: Vec::new(),
            token_file: None,
            allow_anonymous: false,
            tls: None,
            allow_private_webhooks: false,
            keep_completed: None,
            keep_completed_count: None,
            timezone: None,
            max_connections: 10_000,
            prometheus_queues: 100,
            lacks_backups: false,
        }
    }

    pub(crate) fn asks_for_token(&self) -> bool {
        !self.tokens.is_empty() || self.token_file.is_some()
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        if self.tokens.iter().any(|token| token.trim().is_empty()) {
            return Err(Error::EmptyToken);
        }
        // Clients and the broker read the same variable, so a shell that has used a named token would raise it to this.
        if self.token_file.is_some() && self.tokens.iter().any(|token| looks_named(token)) {
            return Err(Error::NamedTokenInFull);
        }
        let mut addresses = std::iter::once(self.listen).chain(self.http);
        match addresses.find(|address| !address.ip().to_canonical().is_loopback()) {
            Some(address) if !self.asks_for_token() && !self.allow_anonymous => Err(Error::Exposed { address }),
            _ => Ok(()),
        }
    }

    pub(crate) fn rules(&self) -> semel_queue::Config {
        let mut rules = semel_queue::Config::default();
        rules.completed_max_age_ms = self.keep_completed.map(|age| age.as_millis().min(1 << 53) as i64);
        rules.completed_max_count = self.keep_completed_count;
        rules.timezone.clone_from(&self.timezone);
        rules
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_beyond_loopback_needs_a_token_or_consent() {
        let everywhere: SocketAddr = "0.0.0.0:6789".parse().unwrap();
        let local = Options::new(Storage::Memory);
        assert!(local.check().is_ok());
        for open in [Options { listen: everywhere, ..local.clone() }, Options { http: Some(everywhere), ..local }] {
            assert!(matches!(open.check(), Err(Error::Exposed { .. })));
            assert!(matches!(Options { tokens: vec![" ".into()], ..open.clone() }.check(), Err(Error::EmptyToken)));
            assert!(Options { tokens: vec!["secret".into()], ..open.clone() }.check().is_ok());
            assert!(Options { allow_anonymous: true, ..open }.check().is_ok());
        }
    }
}
