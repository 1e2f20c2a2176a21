//! The flags with which every client command reaches a broker.

use std::error::Error;
use std::path::PathBuf;

use semel_client::{Connection, Tls};
use serde::{Deserialize, Serialize};

use crate::exit;
use crate::terminal::{harmless, shell_word};

/// Where a broker listens unless told otherwise.
pub(crate) const DEFAULT_ADDRESS: &str = "127.0.0.1:6789";

/// Runs a client command on one thread.
pub(crate) fn block_on(command: impl Future<Output = exit::Outcome>) -> exit::Outcome {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(command);
    // A read of stdin that is still waiting must not hold up the exit.
    runtime.shutdown_background();
    // A broker's refusal can quote a job.
    outcome.map_err(|error| match error.downcast_ref() {
        Some(semel_client::Error::Connect { .. }) => {
            format!("{error}; start one with `semel serve`, or name another with --broker").into()
        }
        Some(semel_client::Error::Auth(_)) => {
            format!("{} in --token or SEMEL_TOKEN", harmless(&error.to_string())).into()
        }
        _ => harmless(&error.to_string()).into(),
    })
}

/// A broker's address and how to get in.
#[derive(clap::Args, Clone, Serialize, Deserialize)]
#[command(next_help_heading = "Connection")]
pub(crate) struct BrokerArgs {
    /// The broker's address
    #[arg(long, global = true, env = "SEMEL_BROKER", value_name = "HOST:PORT", default_value = DEFAULT_ADDRESS)]
    broker: String,
    #[command(flatten)]
    access: AccessArgs,
}

impl BrokerArgs {
    /// The connection. Nothing is sent until it is used.
    pub(crate) fn connection(&self) -> Result<Connection, Box<dyn Error + Send + Sync>> {
        self.access.connection(&self.broker)
    }

    /// The same, for a process with another working directory.
    pub(crate) fn anywhere(&self) -> Self {
        let mut moved = self.clone();
        moved.access.tls_ca = moved.access.tls_ca.map(|path| std::path::absolute(&path).unwrap_or(path));
        moved
    }

    /// The flags that take a suggested command to the same broker. The token is never printed.
    pub(crate) fn as_flags(&self) -> String {
        let AccessArgs { tls, tls_ca, tls_insecure, .. } = &self.access;
        let implied = std::env::var("SEMEL_BROKER").unwrap_or(DEFAULT_ADDRESS.into());
        let flags = [
            (self.broker != implied).then(|| format!(" --broker {}", shell_word(&self.broker))),
            tls.then(|| " --tls".into()),
            tls_ca.as_ref().map(|path| format!(" --tls-ca={}", shell_word(&path.to_string_lossy()))),
            tls_insecure.then(|| " --tls-insecure".into()),
        ];
        flags.into_iter().flatten().collect()
    }
}

/// How to get into a broker, for a command that has a `--broker` flag of its own.
#[derive(clap::Args, Clone, Serialize, Deserialize)]
pub(crate) struct AccessArgs {
    /// The token that the broker asks for
    #[arg(long, global = true, env = "SEMEL_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// Use TLS, and trust the authorities that the system trusts
    #[arg(long, global = true, env = "SEMEL_TLS", value_parser = clap::builder::BoolishValueParser::new())]
    tls: bool,
    /// Use TLS, and trust only the certificates in this PEM file
    #[arg(long, global = true, env = "SEMEL_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// Use TLS, and accept any certificate. Whoever can reach the traffic can take the token
    #[arg(long, global = true, env = "SEMEL_TLS_INSECURE", value_parser = clap::builder::BoolishValueParser::new())]
    tls_insecure: bool,
}

impl AccessArgs {
    /// The connection to `address`. Nothing is sent until it is used.
    pub(crate) fn connection(&self, address: &str) -> Result<Connection, Box<dyn Error + Send + Sync>> {
        if !address.rsplit_once(':').is_some_and(|(host, port)| port.parse::<u16>().is_ok() && !host.contains('/')) {
            return Err(format!("--broker wants HOST:PORT, such as {DEFAULT_ADDRESS}, not {address:?}").into());
        }
        let mut builder = Connection::builder(address);
        if let Some(token) = self.token.as_deref().filter(|token| !token.is_empty()) {
            builder = builder.token(token);
        }
        Ok(match (&self.tls_ca, self.tls_insecure) {
            (Some(_), true) => return Err("--tls-ca and --tls-insecure contradict each other; give one".into()),
            (Some(path), false) => {
                let pem = std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
                builder.tls(Tls::from_ca_pem(&pem).map_err(|error| format!("{}: {error}", path.display()))?)
            }
            (None, true) => builder.tls(Tls::insecure_without_verification()?),
            (None, false) if self.tls => builder.tls(Tls::system_roots()?),
            (None, false) => builder,
        }
        .build())
    }
}
