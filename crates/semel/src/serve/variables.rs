//! bunqueue's environment variables, as settings of `semel serve`. A flag, or its `SEMEL_*` variable, comes first.
//!
//! Many have names that a machine may have set for other reasons, such as `HOST`. Those count only beside one that is
//! surely bunqueue's. No message here holds a token or a URL.

use std::collections::BTreeMap;
use std::error::Error;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use super::{Args, DEFAULT_DB, LogFormat, address, unread};
use crate::exit::describe;

/// In bunqueue's order of precedence.
const DATA_PATHS: [&str; 4] = ["BUNQUEUE_DATA_PATH", "BQ_DATA_PATH", "DATA_PATH", "SQLITE_PATH"];

/// Names that are a server's alone, and so show that the environment was made for one. So do those of [`is_tokens`].
const SIGNS: &str = "TCP_PORT BUNQUEUE_DATA_PATH BQ_DATA_PATH BUNQUEUE_STORAGE_DRIVER BUNQUEUE_POSTGRES_URL \
    BUNQUEUE_COMPLETED_RETENTION_MS BUNQUEUE_MAX_COMPLETED_JOBS";

/// The other names for which we have a setting.
const COMMON: &str = "HOST HTTP_PORT TLS_CERT_FILE TLS_KEY_FILE DATA_PATH SQLITE_PATH COMPLETED_RETENTION_MS \
    METRICS_AUTH METRICS_MAX_QUEUES LOG_LEVEL LOG_FORMAT";

/// Those of its clients, which may share a file of variables with the server.
const OF_CLIENTS: &str = "BUNQUEUE_TOKEN BUNQUEUE_HOST BUNQUEUE_PORT BUNQUEUE_TCP_PORT BUNQUEUE_EMBEDDED BUNQUEUE_MODE \
    BUNQUEUE_POOL_SIZE";

/// Those that have no effect, with the reason. A name that ends in `_` stands for all that begin so.
const LEFT_OUT: [(&str, &str); 7] = [
    (
        "S3_BACKUP_ S3_BUCKET S3_ENDPOINT S3_REGION S3_ACCESS_KEY_ID S3_SECRET_ACCESS_KEY S3_SESSION_TOKEN \
         S3_VIRTUAL_HOSTED_STYLE",
        "the broker makes no backups; run `semel backup s3://BUCKET/PREFIX --every 6h` beside it, and then unset \
         S3_BACKUP_ENABLED, or /prometheus says that they have stopped",
    ),
    ("CORS_ALLOW_ORIGIN", "no page of another site may use this broker"),
    ("TCP_SOCKET_PATH HTTP_SOCKET_PATH", "the broker listens on TCP only"),
    ("RATE_LIMIT_MAX_REQUESTS RATE_LIMIT_WINDOW_MS RATE_LIMIT_CLEANUP_MS", "the rate of requests has no limit"),
    (
        "BUNQUEUE_MAX_COMPLETED_JOBS MAX_COMPLETED_JOBS",
        "completed jobs take no memory here; --keep-completed-count deletes them",
    ),
    (
        "QUEUE_IDLE_THRESHOLD_MS QUEUE_SIZE_THRESHOLD MEMORY_WARNING_MB STORAGE_WARNING_MB \
         WORKER_OVERLOAD_THRESHOLD_MS",
        "alert on the metrics instead",
    ),
    (
        "BUNQUEUE_ SHUTDOWN_TIMEOUT_MS STATS_INTERVAL_MS LOCK_TIMEOUT_MS WORKER_TIMEOUT_MS WORKER_CLEANUP_INTERVAL_MS \
         WEBHOOK_MAX_RETRIES WEBHOOK_RETRY_DELAY_MS TCP_IDLE_TIMEOUT_MS TCP_MAX_WRITE_QUEUE_BYTES",
        "semel has no such setting",
    ),
];

/// What came of the variables.
#[derive(Default)]
pub(super) struct Variables {
    /// Those that have not been dealt with.
    set: BTreeMap<String, OsString>,
    honoured: Vec<String>,
    warnings: Vec<String>,
    /// The variable that chose the broker's file, and its path.
    data_path: Option<(&'static str, PathBuf)>,
}

fn is_among(name: &str, names: &str) -> bool {
    names.split_whitespace().any(|known| name == known || (known.ends_with('_') && name.starts_with(known)))
}

/// A slip in this name would leave the broker open, so it is read more widely than bunqueue reads it.
pub(super) fn is_tokens(name: &str) -> bool {
    let name = name.trim().to_ascii_uppercase().replace('-', "_");
    name.strip_suffix("AUTH_TOKENS").is_some_and(|prefix| matches!(prefix, "" | "BUNQUEUE_" | "BQ_" | "SEMEL_"))
}

/// Whether this name shows that its environment was made for a server of bunqueue.
pub(super) fn is_sign(name: &str) -> bool {
    is_tokens(name) || is_among(name, SIGNS)
}

/// Whether such a server reads it.
pub(super) fn is_known(name: &str) -> bool {
    let is_left_out = LEFT_OUT.iter().any(|(names, _)| is_among(name, names));
    is_sign(name) || is_among(name, COMMON) || (is_left_out && !is_among(name, OF_CLIENTS))
}

impl Variables {
    /// Fills in what `args` leaves open.
    pub(super) fn adopt(args: &mut Args) -> Result<Self, String> {
        let set = std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
        let set = set.filter(|(name, value)| is_tokens(name) || !(value.is_empty() || is_among(name, OF_CLIENTS)));
        let mut variables = Self { set: set.collect(), ..Self::default() };
        if variables.set.keys().any(|name| is_sign(name)) {
            variables.tokens(args)?;
            variables.addresses(args)?;
            variables.storage(args)?;
            variables.settings(args)?;
        }
        args.lacks_backups = variables.set.get("S3_BACKUP_ENABLED").is_some_and(|on| on == "1" || on == "true");
        variables.ignore(COMMON, "such a name counts only beside AUTH_TOKENS, TCP_PORT or BUNQUEUE_DATA_PATH");
        LEFT_OUT.iter().for_each(|(names, reason)| variables.ignore(names, reason));
        variables.warnings.extend(unread::check(args)?);
        Ok(variables)
    }

    pub(super) fn log(&self) {
        if !self.honoured.is_empty() {
            tracing::info!("using bunqueue's {}", self.honoured.join(", "));
        }
        self.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    }

    /// Says what to do about a store on which the broker could not start, and which variable named it.
    pub(super) fn explain(&self, error: semel_broker::Error) -> Box<dyn Error + Send + Sync> {
        match (&error, &self.data_path) {
            (semel_broker::Error::Foreign { .. }, Some((name, path))) => format!(
                "{name} names {0}, which is not a semel queue and was left untouched; if it is bunqueue's, stop \
                 bunqueue, run `semel import {0} --db NEW`, and give `--db NEW` here",
                path.display()
            )
            .into(),
            (semel_broker::Error::Foreign { .. }, None) => {
                format!("{error}. If it is bunqueue's, `semel import` brings its jobs there").into()
            }
            (semel_broker::Error::Storage { .. }, Some((name, _))) => {
                format!("{}; {name} names it, and --db would choose another", describe(&error)).into()
            }
            (semel_broker::Error::NamedTokenInFull, _) => {
                format!("{error}: unset SEMEL_TOKEN, or leave it out of --token and AUTH_TOKENS").into()
            }
            _ => error.into(),
        }
    }

    fn ignore(&mut self, names: &str, reason: &str) {
        let found: Vec<_> = self.set.extract_if(.., |name, _| is_among(name, names)).map(|(name, _)| name).collect();
        if !found.is_empty() {
            self.warnings.push(format!("ignoring bunqueue's {}: {reason}", found.join(", ")));
        }
    }

    fn take(&mut self, name: &str) -> Option<OsString> {
        self.set.remove(name).inspect(|_| self.honoured.push(name.to_owned()))
    }

    /// The first of the variables that is set, unless the flag has been given.
    fn first(&mut self, names: &[&'static str], flag: &str, given: bool) -> Option<(&'static str, OsString)> {
        let found = names.iter().filter(|_| !given).find_map(|&name| Some((name, self.take(name)?)));
        self.ignore(&names.join(" "), &format!("{} comes first", found.as_ref().map_or(flag, |(name, _)| name)));
        found
    }

    fn number<T: FromStr>(&mut self, names: &[&'static str], flag: &str, given: bool) -> Result<Option<T>, String> {
        let read = |(name, value): (&str, OsString)| {
            let number = value.to_str().and_then(|text| text.trim().parse().ok());
            number.ok_or_else(|| format!("{name} is {value:?}, which is no number for it; correct it, or give {flag}"))
        };
        self.first(names, flag, given).map(read).transpose()
    }

    fn tokens(&mut self, args: &mut Args) -> Result<(), String> {
        let overruled = !args.tokens.is_empty();
        let lists: Vec<_> = self.set.extract_if(.., |name, _| is_tokens(name)).collect();
        for (name, list) in &lists {
            if overruled {
                self.warnings.push(format!("ignoring bunqueue's {name}: --token comes first, so those are refused"));
                continue;
            }
            let list = list.to_str().ok_or_else(|| format!("{name} is not UTF-8; put tokens of plain text in it"))?;
            // Docker keeps the quotes of `AUTH_TOKENS=""` in a file of variables, and anyone could guess that token.
            let is_usable =
                |token: &&str| token.chars().any(|it| !(it.is_whitespace() || matches!(it, '"' | '\'' | '[' | ']')));
            args.tokens.extend(list.split(',').filter(is_usable).map(str::to_owned));
            self.honoured.push(name.clone());
        }
        let guarded = !args.tokens.is_empty() || args.token_file.is_some();
        if let Some((name, _)) = lists.first().filter(|_| !guarded) {
            return Err(format!(
                "{name} is set but holds no token, and the broker would be open; put tokens in it, separated by \
                 commas, or unset it"
            ));
        }
        let asked = self.set.remove("METRICS_AUTH").map(|value| value == "true");
        let warning = match (guarded, asked == Some(true)) {
            (true, false) if args.http.is_some() || self.set.contains_key("HTTP_PORT") => {
                "/prometheus needs a token, whatever METRICS_AUTH says; give one to the scraper"
            }
            (false, true) => "ignoring bunqueue's METRICS_AUTH: there is no token to ask for; set AUTH_TOKENS",
            _ => return Ok(()),
        };
        self.warnings.push(warning.into());
        Ok(())
    }

    /// Without `HOST` we stay on loopback, and without `HTTP_PORT` serve no HTTP, where bunqueue would do otherwise.
    fn addresses(&mut self, args: &mut Args) -> Result<(), String> {
        let tcp_port = self.number::<u16>(&["TCP_PORT"], "--listen", args.listen.is_some())?;
        let http_port = self.number::<u16>(&["HTTP_PORT"], "--http", args.http.is_some())?;
        let host = self.first(&["HOST"], "--listen", args.listen.is_some() && http_port.is_none());
        if host.is_none() && args.listen.is_none() {
            self.warnings.push("listening on loopback only; set HOST=0.0.0.0 or give --listen to go beyond".into());
        }
        let host = host.map_or("127.0.0.1".into(), |(_, host)| host.to_string_lossy().into_owned());
        let on = |port: u16| {
            let bare = host.trim().trim_matches(['[', ']']);
            let text = if bare.contains(':') { format!("[{bare}]:{port}") } else { format!("{bare}:{port}") };
            address(&text).map_err(|_| format!("HOST is {host:?}, which has no address; correct it, or give --listen"))
        };
        if args.listen.is_none() {
            args.listen = Some(on(tcp_port.unwrap_or(super::DEFAULT_LISTEN.port()))?);
        }
        args.http = http_port.map(on).transpose()?.or(args.http);
        if args.http.is_none() {
            self.warnings.push("serving no HTTP; set HTTP_PORT=6790 or give --http for health and metrics".into());
        }
        let given = args.tls_cert.is_some();
        match ["TLS_CERT_FILE", "TLS_KEY_FILE"].map(|name| self.first(&[name], "--tls-cert", given)) {
            [Some((_, certificate)), Some((_, key))] => {
                (args.tls_cert, args.tls_key) = (Some(certificate.into()), Some(key.into()));
            }
            [None, None] => {}
            _ => return Err("TLS_CERT_FILE and TLS_KEY_FILE go together; set both, or neither".into()),
        }
        Ok(())
    }

    /// A broker that started on an empty store beside bunqueue's full one would look healthy, with every job missing.
    fn storage(&mut self, args: &mut Args) -> Result<(), String> {
        let stores = format!(
            "{} BUNQUEUE_POSTGRES_URL BUNQUEUE_POSTGRES_NAMESPACE BUNQUEUE_STORAGE_DRIVER",
            DATA_PATHS.join(" ")
        );
        if let Some(db) = &args.db {
            let namespace = self.set.get("BUNQUEUE_POSTGRES_NAMESPACE").filter(|name| *name != "default");
            if namespace.is_some() && args.namespace.is_none() && db.to_string_lossy().contains("://") {
                return Err(
                    "BUNQUEUE_POSTGRES_NAMESPACE is set, so others may share this database; give --namespace, \
                            as you did to `semel import`. Its default is semel"
                        .into(),
                );
            }
            self.ignore(&stores, "--db comes first; `semel import` brings bunqueue's jobs into it");
            return Ok(());
        }
        let driver = self.set.get("BUNQUEUE_STORAGE_DRIVER").cloned();
        if driver.as_ref().map_or(self.set.contains_key("BUNQUEUE_POSTGRES_URL"), |driver| driver == "postgres") {
            return Err(
                "BUNQUEUE_POSTGRES_URL names bunqueue's tables, which a semel broker does not open; run `semel \
                        import \"$BUNQUEUE_POSTGRES_URL\" --db URL`, and give `--db URL` here. It may be the same URL"
                    .into(),
            );
        }
        let path = DATA_PATHS.iter().find_map(|name| self.set.get(*name));
        if driver.is_some_and(|driver| driver != "sqlite") || path.is_none_or(|path| path == ":memory:") {
            self.ignore(&stores, &format!("jobs are always kept on disk, in {DEFAULT_DB} unless --db says otherwise"));
            return Ok(());
        }
        self.take("BUNQUEUE_STORAGE_DRIVER");
        self.data_path = self.first(&DATA_PATHS, "--db", false).map(|(name, path)| (name, path.into()));
        let Some((name, path)) = &self.data_path else { return Ok(()) };
        if path.to_string_lossy().contains("://") {
            return Err(format!("{name} must name a file; give --db for anything else"));
        }
        if !path.exists() && Path::new(DEFAULT_DB).exists() {
            let path = path.display();
            return Err(format!("{name} names a new file, {path}, but {DEFAULT_DB} is here; choose one with --db"));
        }
        args.db = Some(path.clone());
        Ok(())
    }

    fn settings(&mut self, args: &mut Args) -> Result<(), String> {
        let retention = ["BUNQUEUE_COMPLETED_RETENTION_MS", "COMPLETED_RETENTION_MS"];
        // Less than zero is for ever.
        let ms = self.number::<i64>(&retention, "--keep-completed", args.keep_completed.is_some())?;
        let kept = ms.and_then(|ms| ms.try_into().ok()).map(Duration::from_millis);
        args.keep_completed = args.keep_completed.or(kept);
        let queues = self.number(&["METRICS_MAX_QUEUES"], "--prometheus-queues", args.prometheus_queues.is_some())?;
        args.prometheus_queues = args.prometheus_queues.or(queues);

        if let Some((name, level)) = self.first(&["LOG_LEVEL"], "--log", args.log.is_some()) {
            let level = level.to_string_lossy().to_ascii_lowercase();
            args.log = level.parse().ok().filter(|_| is_among(&level, "error warn info debug"));
            if args.log.is_none() {
                self.honoured.pop();
                self.warnings.push(format!("ignoring bunqueue's {name}: it must be error, warn, info or debug"));
            }
        }
        if let Some((_, format)) = self.first(&["LOG_FORMAT"], "--log-format", args.log_format.is_some()) {
            args.log_format = Some(if format == "json" { LogFormat::Json } else { LogFormat::Text });
        }
        Ok(())
    }
}
