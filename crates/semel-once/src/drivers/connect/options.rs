//! libpq's options, and where each comes from: the URL, then a service file, then a variable.

use std::collections::BTreeMap;
use std::env;
use std::path::PathBuf;
use std::str::FromStr;

use super::{files, url};

/// Every option of libpq 18 that semel honours or can safely pass over, with its variable.
const KNOWN: &[(&str, Option<&str>)] = &[
    ("application_name", Some("PGAPPNAME")),
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("client_encoding", None), // No text leaves the driver in any encoding but UTF-8.
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("dbname", Some("PGDATABASE")),
    ("fallback_application_name", None),
    ("gssdelegation", None),
    ("gssencmode", Some("PGGSSENCMODE")),
    ("gsslib", None),
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    ("keepalives", None),
    ("keepalives_count", None),
    ("keepalives_idle", None),
    ("keepalives_interval", None),
    ("krbsrvname", None),
    ("load_balance_hosts", Some("PGLOADBALANCEHOSTS")),
    ("max_protocol_version", None),
    ("min_protocol_version", Some("PGMINPROTOCOLVERSION")),
    ("options", Some("PGOPTIONS")),
    ("passfile", Some("PGPASSFILE")),
    ("password", Some("PGPASSWORD")),
    ("port", Some("PGPORT")),
    ("replication", None),
    ("require_auth", Some("PGREQUIREAUTH")),
    ("requirepeer", Some("PGREQUIREPEER")),
    ("service", Some("PGSERVICE")),
    ("ssl_max_protocol_version", Some("PGSSLMAXPROTOCOLVERSION")),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslcertmode", Some("PGSSLCERTMODE")),
    ("sslcompression", None),
    ("sslcrl", Some("PGSSLCRL")),
    ("sslcrldir", Some("PGSSLCRLDIR")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslmode", Some("PGSSLMODE")),
    ("sslnegotiation", Some("PGSSLNEGOTIATION")),
    ("sslpassword", None),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("sslsni", Some("PGSSLSNI")),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS")),
    ("tcp_user_timeout", None),
    ("user", Some("PGUSER")),
];

/// The options that decide which tables a connection sees.
const LOCATING: [&str; 6] = ["host", "hostaddr", "port", "user", "dbname", "options"];

#[derive(Clone)]
struct Given {
    value: Vec<u8>,
    /// The variable or file that gave it, unless the URL did.
    source: Option<String>,
}

/// An empty value stands for the default, and hides what a later source would give.
#[derive(Clone, Default)]
pub(super) struct Options(BTreeMap<&'static str, Given>);

impl Options {
    pub(super) fn gather(url: &str) -> Result<Self, String> {
        let mut options = Self::default();
        for (name, value) in url::parse(url)?.into_iter().rev() {
            if name != "port" || !value.is_empty() {
                let filled = options.fill(&name, value, None);
                filled.map_err(|unknown| if url::is_ambiguous(url) { url::ESCAPING_HINT.into() } else { unknown })?;
            }
        }
        if let Some(service) = options.text("service").or_else(|| env::var("PGSERVICE").ok().filter(|s| !s.is_empty()))
        {
            let (file, pairs) = files::read_service(&service)?;
            for (name, value) in pairs {
                options.fill(&name, value.into(), Some(&file)).map_err(|unknown| format!("{file}: {unknown}"))?;
            }
        }
        for &(name, variable) in KNOWN {
            if let Some(value) = variable.and_then(env::var_os) {
                options.fill(name, value.into_encoded_bytes(), variable)?;
            }
        }
        if env::var("PGREQUIRESSL").is_ok_and(|value| value.starts_with('1')) {
            options.fill("sslmode", "require".into(), Some("PGREQUIRESSL"))?;
        }
        Ok(options)
    }

    /// The options as semel 0.1.0 read them, and the sources that it ignored. It took the place from the URL alone, and
    /// added a second `host` or `port` to the first. `None` if that makes no difference, or it could not connect.
    pub(super) fn as_first_released(&self, url: &str) -> Option<(Self, String)> {
        let mut earlier = self.clone();
        earlier.0.retain(|name, _| !LOCATING.contains(name));
        for (name, mut value) in url::parse(url).ok()? {
            if name == "service" {
                return None;
            }
            let Some(name) = LOCATING.into_iter().find(|locating| *locating == name) else { continue };
            if let ("host" | "hostaddr" | "port", Some(first)) = (name, earlier.0.get(name)) {
                value = [&first.value[..], &value].join(&b',');
            }
            earlier.0.insert(name, Given { value, source: None });
        }
        earlier.bytes("host").or(earlier.bytes("hostaddr"))?;
        let differing = LOCATING.into_iter().filter(|name| self.bytes(name) != earlier.bytes(name));
        let sources = differing.map(|name| self.0.get(name).and_then(|given| given.source.as_deref()));
        let mut ignored: Vec<_> =
            sources.map(|source| source.unwrap_or("that a later host replaces the first")).collect();
        ignored.dedup();
        (!ignored.is_empty()).then(|| (earlier, ignored.join(" and ")))
    }

    fn fill(&mut self, name: &str, value: Vec<u8>, source: Option<&str>) -> Result<(), String> {
        let (name, _) = KNOWN.iter().find(|(known, _)| *known == name).ok_or(format!("unknown option `{name}`"))?;
        self.0.entry(name).or_insert(Given { value, source: source.map(Into::into) });
        Ok(())
    }

    pub(super) fn bytes(&self, name: &str) -> Option<&[u8]> {
        self.0.get(name).map(|given| &given.value[..]).filter(|value| !value.is_empty())
    }

    pub(super) fn text(&self, name: &str) -> Option<String> {
        self.bytes(name).map(|value| String::from_utf8_lossy(value).into())
    }

    /// The file that the option names, or else `default` in the home folder.
    pub(super) fn path(&self, name: &str, default: &str) -> Option<PathBuf> {
        self.text(name).map(Into::into).or_else(|| Some(env::home_dir()?.join(default)))
    }

    /// The option's name for a message, with its source if that is not the URL.
    pub(super) fn label(&self, name: &str) -> String {
        match self.0.get(name).and_then(|given| given.source.as_ref()) {
            Some(source) => format!("{name} (from {source})"),
            None => name.to_owned(),
        }
    }

    pub(super) fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>, String> {
        let parsed = self.text(name).map(|text| text.trim().parse()).transpose();
        parsed.map_err(|_| format!("{} must be a whole number", self.label(name)))
    }

    pub(super) fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>, String> {
        let Some(given) = self.text(name) else { return Ok(None) };
        let chosen = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(&given)).map(|(_, value)| Some(*value));
        chosen.ok_or_else(|| {
            let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
            format!("{} must be one of {}", self.label(name), words.join(", "))
        })
    }

    /// Refuses a value that semel cannot honour, since going on without it would be less safe than was asked.
    pub(super) fn allow_only(&self, name: &str, values: &[&str], reason: &str) -> Result<(), String> {
        match self.text(name) {
            Some(given) if !values.contains(&given.as_str()) => {
                Err(format!("{} is not supported: {reason}", self.label(name)))
            }
            _ => Ok(()),
        }
    }
}
