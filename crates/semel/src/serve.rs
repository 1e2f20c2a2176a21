//! `semel serve`: runs a broker until it is told to stop.

mod unread;
mod variables;

use std::io::{self, IsTerminal, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use clap::builder::BoolishValueParser;
use semel_broker::{Broker, Options, Storage, Tls};
use signal_hook::consts::SIGXFSZ;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use self::variables::Variables;
use crate::exit::Outcome;
use crate::signal::stop_on_signal;

const DEFAULT_DB: &str = "semel.db";
const DEFAULT_LISTEN: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 6789);
const COLLECT_INTERVAL: Duration = Duration::from_secs(2);

const EXAMPLES: &str = "Examples:
  semel serve
  semel serve --documents semel.toml
  semel serve --db /var/lib/semel/queue.db --http 127.0.0.1:6790 --keep-completed 7d
  SEMEL_TOKEN=... semel serve --listen 0.0.0.0:6789 --tls-cert cert.pem --tls-key key.pem
  SEMEL_DB=postgres://semel@db.internal/app?sslmode=verify-full semel serve";

/// Run a job broker that has every change on disk before it replies
///
/// It speaks wire protocol 3, so bunqueue's clients work with it, and reads bunqueue's variables, such as AUTH_TOKENS.
/// SIGTERM or Ctrl-C answers the requests it has and stops; running jobs keep their leases.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// An SQLite file, or a postgres:// URL that any number of brokers can share [default: semel.db]
    #[arg(long, env = "SEMEL_DB", hide_env_values = true, value_name = "FILE|URL")]
    db: Option<PathBuf>,
    /// The PostgreSQL schema that holds the queues [default: semel]
    #[arg(long, env = "SEMEL_NAMESPACE", value_name = "NAME")]
    namespace: Option<String>,
    /// Where clients connect. Port 0 picks a free one [default: 127.0.0.1:6789]
    #[arg(long, env = "SEMEL_LISTEN", value_name = "HOST:PORT", value_parser = address)]
    listen: Option<SocketAddr>,
    /// Also serve the dashboard, the JSON API, health and metrics here
    #[arg(long, env = "SEMEL_HTTP", value_name = "HOST:PORT", value_parser = address)]
    http: Option<SocketAddr>,
    /// Also issue, find and send the documents of this project file, over HTTP [default for --http: 127.0.0.1:6790]
    #[cfg(feature = "render")]
    #[arg(long, env = "SEMEL_DOCUMENTS", value_name = "FILE")]
    documents: Option<PathBuf>,
    /// A name by which HTTP may be reached without a token, besides localhost and IP addresses. Repeat it for several
    #[arg(long = "http-host", env = "SEMEL_HTTP_HOST", value_name = "NAME", value_delimiter = ',')]
    http_hosts: Vec<String>,
    /// A token that gives full access. Repeat it, or separate by commas, to accept several
    #[arg(long = "token", env = "SEMEL_TOKEN", hide_env_values = true, value_name = "TOKEN", value_delimiter = ',')]
    tokens: Vec<String>,
    /// A file of named tokens, which `semel token` writes. Its changes apply without a restart
    #[arg(long = "tokens", env = "SEMEL_TOKENS", hide_env_values = true, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Listen beyond loopback without a token, letting in anyone who can connect
    #[arg(long, env = "SEMEL_ALLOW_ANONYMOUS", value_parser = BoolishValueParser::new())]
    allow_anonymous: bool,
    /// Serve over TLS only, with this PEM certificate chain
    #[arg(long, env = "SEMEL_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's PEM private key
    #[arg(long, env = "SEMEL_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Remove a completed job after this long, such as 12h or 7d, which frees its id [default: keep it]
    #[arg(long, env = "SEMEL_KEEP_COMPLETED", value_name = "DURATION", value_parser = crate::duration::parse)]
    keep_completed: Option<Duration>,
    /// Keep only this many completed jobs in each queue [default: all]
    #[arg(long, env = "SEMEL_KEEP_COMPLETED_COUNT", value_name = "N")]
    keep_completed_count: Option<u64>,
    /// The time zone that a schedule is given if it names none, such as Europe/Berlin [default: UTC]
    #[arg(long, env = "SEMEL_TIMEZONE", value_name = "ZONE", value_parser = crate::cron::zone)]
    timezone: Option<String>,
    /// Let webhooks reach loopback and private addresses
    #[arg(long, env = "SEMEL_ALLOW_PRIVATE_WEBHOOKS", value_parser = BoolishValueParser::new())]
    allow_private_webhooks: bool,
    /// Turn away connections beyond this many
    #[arg(long, env = "SEMEL_MAX_CONNECTIONS", default_value = "10000", value_name = "N")]
    max_connections: std::num::NonZeroUsize,
    /// How many queues have series of their own at /prometheus [default: 100]
    #[arg(long, env = "SEMEL_PROMETHEUS_QUEUES", value_name = "N")]
    prometheus_queues: Option<usize>,
    /// The least that is logged: error, warn, info or debug [default: info]
    #[arg(long, env = "SEMEL_LOG", value_name = "LEVEL")]
    log: Option<Level>,
    /// How log lines are written to stderr [default: text]
    #[arg(long, env = "SEMEL_LOG_FORMAT", value_name = "FORMAT")]
    log_format: Option<LogFormat>,
    #[arg(skip)]
    lacks_backups: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

pub(crate) fn run(mut args: Args) -> Outcome {
    let variables = Variables::adopt(&mut args)?;
    start_logging(args.log.unwrap_or(Level::INFO), args.log_format.unwrap_or(LogFormat::Text));
    variables.log();
    raise_open_file_limit();
    if let (None, Some(local)) = (&args.timezone, crate::cron::local_zone_unless_utc()) {
        tracing::warn!(
            "a schedule that names no time zone runs in UTC, not in this machine's {local}; give --timezone to choose"
        );
    }
    let stop = Arc::new(AtomicBool::new(false));
    stop_on_signal(&stop)?;
    // A file-size limit must fail the write, as a full disk does, and not end the process.
    signal_hook::flag::register(SIGXFSZ, Arc::default())?;

    #[cfg(feature = "render")]
    if let Some(sets) = args.documents.as_deref().map(crate::project::served::open).transpose()? {
        let mut options = args.into_options()?;
        options.http.get_or_insert(([127, 0, 0, 1], 6790).into());
        let broker = Broker::start_with(options, vec![sets.mount()]).map_err(|error| variables.explain(error))?;
        let outcome = watch(&broker, &stop);
        sets.close(|| broker.shutdown());
        return outcome;
    }
    watch(&Broker::start(args.into_options()?).map_err(|error| variables.explain(error))?, &stop)
}

/// Returns when it is time to shut the broker down.
fn watch(broker: &Broker, stop: &AtomicBool) -> Outcome {
    tracing::info!(version = env!("CARGO_PKG_VERSION"), address = %broker.address(), "serving");
    let http = broker.http_address().map(|address| format!("http on {address}\n")).unwrap_or_default();
    // Nobody need be reading.
    let _ = write!(io::stdout(), "listening on {}\n{http}", broker.address());

    let mut collected = Instant::now();
    while !stop.load(Ordering::Relaxed) {
        // The allocator gives freed memory back only while it is in use, so an idle broker would keep its peak.
        if collected.elapsed() >= COLLECT_INTERVAL {
            mimalloc::collect(true);
            collected = Instant::now();
        }
        if !broker.is_running() {
            return Err("the broker stopped by itself; the log above says why".into());
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    tracing::info!("stopping");
    Ok(ExitCode::SUCCESS)
}

impl Args {
    fn into_options(self) -> Result<Options, &'static str> {
        let db = self.db.unwrap_or_else(|| DEFAULT_DB.into());
        let mut options = Options::new(storage(db, self.namespace)?);
        options.listen = self.listen.unwrap_or(DEFAULT_LISTEN);
        options.http = self.http;
        options.http_hosts = self.http_hosts;
        options.tokens = self.tokens.iter().map(|token| token.trim().to_owned()).collect();
        options.token_file = self.token_file;
        options.allow_anonymous = self.allow_anonymous;
        options.tls = self.tls_cert.zip(self.tls_key).map(|(certificate, key)| Tls::new(certificate, key));
        options.allow_private_webhooks = self.allow_private_webhooks;
        options.keep_completed = self.keep_completed;
        options.keep_completed_count = self.keep_completed_count;
        options.timezone = self.timezone;
        options.max_connections = self.max_connections.get();
        options.prometheus_queues = self.prometheus_queues.unwrap_or(options.prometheus_queues);
        options.lacks_backups = self.lacks_backups;
        Ok(options)
    }
}

/// What `--db` and `--namespace` name.
pub(crate) fn storage(db: PathBuf, namespace: Option<String>) -> Result<Storage, &'static str> {
    match (db.to_str().filter(|db| db.contains("://")), namespace) {
        (Some(url), namespace) => {
            Ok(Storage::Postgres { url: url.to_owned(), namespace: namespace.unwrap_or_else(|| "semel".into()) })
        }
        (None, None) => Ok(Storage::Sqlite(db)),
        (None, Some(_)) => Err("--namespace needs a postgres:// URL in --db; with SQLite, use another file"),
    }
}

/// Of a name's addresses IPv4 is preferred, because that is where most clients look for `localhost`.
pub(crate) fn address(text: &str) -> Result<SocketAddr, String> {
    let found = text.to_socket_addrs().map_err(|error| format!("{error}; write it like 127.0.0.1:6789"))?;
    found.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| "the name has no address".to_owned())
}

fn start_logging(level: Level, format: LogFormat) {
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false);
    let lines = match format {
        LogFormat::Text => lines.with_ansi(io::stderr().is_terminal()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    // Only our own lines: at their lower levels, libraries log URLs and query parameters.
    tracing_subscriber::registry().with(lines.with_filter(Targets::new().with_target("semel", level))).init();
}

/// The usual soft limit is 1,024 descriptors, far below `--max-connections`.
fn raise_open_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::debug!(%error, "cannot raise the limit on open files");
    }
}
