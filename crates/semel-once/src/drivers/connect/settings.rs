//! What the options mean: which servers to try, and as whom.

use std::fmt;
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use tokio_postgres::Config;
use tokio_postgres::config::{ChannelBinding, SslNegotiation};

use super::encryption::Mode;
use super::files;
use super::options::Options;

const DEFAULT_PORT: u16 = 5432;
const DEFAULT_TIMEOUT_SECONDS: i32 = 10;

/// One server. Before it is dialled, a host name is given an address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Endpoint {
    /// A name, an address, or the folder of a Unix socket.
    pub(super) host: String,
    pub(super) address: Option<IpAddr>,
    pub(super) port: u16,
}

impl Endpoint {
    pub(super) fn is_socket(&self) -> bool {
        self.address.is_none() && self.host.starts_with('/')
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, .. } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

/// What `target_session_attrs` asks of a server.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
}

impl Role {
    /// Why a server will not do.
    pub(super) fn objection(self, is_standby: bool, is_read_only: bool) -> Option<&'static str> {
        match self {
            Self::ReadWrite if is_read_only => Some("the session is read-only"),
            Self::ReadOnly if !is_read_only => Some("the session is not read-only"),
            Self::Primary if is_standby => Some("the server is a standby"),
            Self::Standby if !is_standby => Some("the server is not a standby"),
            _ => None,
        }
    }
}

pub(super) struct Settings {
    pub(super) options: Options,
    pub(super) endpoints: Vec<Endpoint>,
    /// Every endpoint is tried for one role before any is tried for the next.
    pub(super) roles: &'static [Role],
    pub(super) is_shuffled: bool,
    /// For each address.
    pub(super) timeout: Duration,
    pub(super) mode: Mode,
    user: String,
    database: String,
    config: Config,
}

impl Settings {
    pub(super) fn new(options: Options) -> Result<Self, String> {
        use Role::{Any, Primary, ReadOnly, ReadWrite, Standby};
        let (endpoints, mode) = (endpoints(&options)?, Mode::of(&options)?);
        refuse_unsupported(&options, &endpoints)?;
        let user = options.text("user").map_or_else(whoami::username, Ok);
        let user = user.map_err(|error| format!("the address names no user, and this process has none: {error}"))?;
        let database = options.text("dbname").unwrap_or_else(|| user.clone());
        let roles: [(_, &[Role]); _] = [
            ("any", &[Any]),
            ("read-write", &[ReadWrite]),
            ("read-only", &[ReadOnly]),
            ("primary", &[Primary]),
            ("standby", &[Standby]),
            ("prefer-standby", &[Standby, Any]),
        ];
        let timeout = options.number("connect_timeout")?.unwrap_or(DEFAULT_TIMEOUT_SECONDS);
        let mut config = driver_config(&options, mode)?;
        config.user(&user).dbname(&database);
        Ok(Self {
            roles: options.choice("target_session_attrs", &roles)?.unwrap_or(&[Any]),
            is_shuffled: options.choice("load_balance_hosts", &[("disable", false), ("random", true)])? == Some(true),
            timeout: Duration::from_secs(if timeout > 0 { timeout } else { i32::MAX }.unsigned_abs().into()),
            options,
            endpoints,
            mode,
            user,
            database,
            config,
        })
    }

    /// The password file is read each time, so that a password can be changed under a running program.
    pub(super) fn config_for(&self, endpoint: &Endpoint) -> Config {
        let mut config = self.config.clone();
        config.host(&endpoint.host).port(endpoint.port);
        if let Some(address) = endpoint.address {
            config.hostaddr(address);
        }
        let password = self.options.bytes("password").map(Vec::from).or_else(|| {
            let host = if endpoint.host == default_socket_folder() { "localhost" } else { &endpoint.host };
            let wanted = [host, &endpoint.port.to_string(), &self.database, &self.user];
            files::read_password(&self.options.path("passfile", ".pgpass")?, wanted)
        });
        if let Some(password) = password {
            config.password(password);
        }
        config
    }

    /// Such as `ann@db:5432/shop`.
    pub(super) fn place(&self) -> String {
        let endpoints: Vec<_> = self.endpoints.iter().map(Endpoint::to_string).collect();
        format!("{}@{}/{}", self.user, endpoints.join(","), self.database)
    }
}

/// libpq has this compiled in: the first on Debian and Red Hat, the second elsewhere.
fn default_socket_folder() -> &'static str {
    if Path::new("/var/run/postgresql").is_dir() { "/var/run/postgresql" } else { "/tmp" }
}

fn endpoints(options: &Options) -> Result<Vec<Endpoint>, String> {
    let list = |name| options.text(name).map_or(Vec::new(), |text| text.split(',').map(String::from).collect());
    let [hosts, addresses, ports] = ["host", "hostaddr", "port"].map(list);
    let count = hosts.len().max(addresses.len()).max(1);
    for (name, length) in [("host", hosts.len()), ("hostaddr", addresses.len()), ("port", ports.len())] {
        if length != count && length > usize::from(name == "port") {
            return Err(format!("{} has {length} entries for {count} servers", options.label(name)));
        }
    }
    let endpoint = |index: usize| {
        let entries = [hosts.get(index), addresses.get(index), ports.get(index).or(ports.first())];
        let [host, address, port] = entries.map(|entry| entry.filter(|entry| !entry.is_empty()));
        let wrong = |name, kind| format!("{} must be {kind}", options.label(name));
        Ok(Endpoint {
            host: host.or(address).map_or(default_socket_folder(), String::as_str).to_owned(),
            address: address.map(|text| text.parse()).transpose().map_err(|_| wrong("hostaddr", "an IP address"))?,
            port: port
                .map_or(Ok(DEFAULT_PORT), |text| text.trim().parse())
                .map_err(|_| wrong("port", "a port number"))?,
        })
    };
    (0..count).map(endpoint).collect()
}

fn refuse_unsupported(options: &Options, endpoints: &[Endpoint]) -> Result<(), String> {
    options.allow_only("gssencmode", &["disable", "prefer"], "semel has no GSSAPI; use sslmode=verify-full")?;
    options.allow_only("require_auth", &[], "channel_binding=require also insists on SCRAM")?;
    options.allow_only("sslcertmode", &["disable", "allow"], "semel cannot tell whether the server asked for one")?;
    options.allow_only("min_protocol_version", &["3.0"], "semel speaks 3.0")?;
    options.allow_only("replication", &["0", "false", "no", "off"], "semel needs an ordinary connection")?;
    if endpoints.iter().any(Endpoint::is_socket) {
        options.allow_only("requirepeer", &[], "restrict who may write to the socket's folder instead")?;
    }
    Ok(())
}

fn driver_config(options: &Options, mode: Mode) -> Result<Config, String> {
    let mut config = Config::new();
    let name = options.text("application_name").or_else(|| options.text("fallback_application_name"));
    config.application_name(name.as_deref().unwrap_or("semel"));
    if let Some(server_options) = options.text("options") {
        config.options(server_options);
    }
    let bindings = [
        ("disable", ChannelBinding::Disable),
        ("prefer", ChannelBinding::Prefer),
        ("require", ChannelBinding::Require),
    ];
    config.channel_binding(options.choice("channel_binding", &bindings)?.unwrap_or(ChannelBinding::Prefer));
    if options.choice("sslnegotiation", &[("postgres", false), ("direct", true)])? == Some(true) {
        if mode < Mode::Require {
            return Err(format!("{}=direct needs sslmode=require or more", options.label("sslnegotiation")));
        }
        config.ssl_negotiation(SslNegotiation::Direct);
    }
    // The system's own defaults would keep a connection to a vanished machine for over two hours.
    let positive = |name| Ok::<_, String>(options.number::<i32>(name)?.filter(|n| *n > 0).map(i32::unsigned_abs));
    config.keepalives(options.number::<i32>("keepalives")? != Some(0));
    config.keepalives_idle(Duration::from_secs(positive("keepalives_idle")?.unwrap_or(30).into()));
    config.keepalives_interval(Duration::from_secs(positive("keepalives_interval")?.unwrap_or(10).into()));
    config.keepalives_retries(positive("keepalives_count")?.unwrap_or(6));
    if let Some(milliseconds) = positive("tcp_user_timeout")? {
        config.tcp_user_timeout(Duration::from_millis(milliseconds.into()));
    }
    Ok(config)
}
