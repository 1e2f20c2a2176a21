//! libpq's TLS options and files, as a rustls configuration.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, SupportedProtocolVersion, version};

use super::authorities::{Authorities, check_name};
use super::options::Options;
use crate::tls::{self, Check};

/// `sslmode`, from the weakest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

impl Mode {
    pub(super) fn of(options: &Options) -> Result<Self, String> {
        let modes = [
            ("disable", Self::Disable),
            ("allow", Self::Allow),
            ("prefer", Self::Prefer),
            ("require", Self::Require),
            ("verify-ca", Self::VerifyCa),
            ("verify-full", Self::VerifyFull),
        ];
        match (options.choice("sslmode", &modes)?, trusts_the_system(options)) {
            (None | Some(Self::VerifyFull), true) => Ok(Self::VerifyFull),
            // Anyone can get a public authority's certificate for some name.
            (Some(_), true) => Err(format!("{}=system needs sslmode=verify-full", options.label("sslrootcert"))),
            (mode, false) => Ok(mode.unwrap_or(Self::Prefer)),
        }
    }
}

fn trusts_the_system(options: &Options) -> bool {
    options.bytes("sslrootcert") == Some(b"system")
}

/// Reads the files anew, so that certificates can be renewed under a running program. `on_handshake` is called when a
/// server shows its certificate.
pub(super) fn client_config(
    options: &Options,
    mode: Mode,
    on_handshake: impl Fn() + Send + Sync + 'static,
) -> Result<ClientConfig, String> {
    let check = server_check(options, mode)?;
    let check: Check = Box::new(move |presented| {
        on_handshake();
        check(presented)
    });
    let builder = tls::checking(&versions(options)?, check).map_err(|error| format!("TLS versions: {error}"))?;
    let mut config = match client_certificate(options)? {
        Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))),
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    config.enable_sni = options.bytes("sslsni") != Some(b"0");
    Ok(config)
}

fn server_check(options: &Options, mode: Mode) -> Result<Check, String> {
    if mode == Mode::VerifyFull && options.bytes("host").is_none() {
        return Err("sslmode=verify-full needs a host to check the certificate against, besides hostaddr".into());
    }
    let file = guarding_file(options, "sslrootcert", ".postgresql/root.crt").filter(|_| !trusts_the_system(options));
    match (file, mode) {
        (None, Mode::VerifyFull) => Ok(tls::system_check(Vec::new())),
        (None, Mode::VerifyCa) => Err("sslmode=verify-ca needs sslrootcert=FILE, or ~/.postgresql/root.crt".into()),
        (None, _) => Ok(Box::new(|_| Ok(()))),
        (Some(file), _) => {
            let authorities = Authorities::new(&file, read_pem(options, "sslrootcert", &file)?, revocations(options)?);
            Ok(Box::new(move |presented| {
                authorities.check(presented)?;
                if mode == Mode::VerifyFull { check_name(presented) } else { Ok(()) }
            }))
        }
    }
}

/// libpq passes over a missing file even if it was named, so that a slip of the keyboard turns a check off.
fn guarding_file(options: &Options, name: &str, default: &str) -> Option<PathBuf> {
    options.path(name, default).filter(|file| options.bytes(name).is_some() || file.exists())
}

fn revocations(options: &Options) -> Result<Vec<CertificateRevocationListDer<'static>>, String> {
    let mut lists = Vec::new();
    let folder = options.text("sslcrldir");
    if let Some(file) = guarding_file(options, "sslcrl", ".postgresql/root.crl")
        && (folder.is_none() || options.bytes("sslcrl").is_some())
    {
        lists = read_pem(options, "sslcrl", &file)?;
    }
    if let Some(folder) = folder {
        let unreadable = |error| format!("{} {folder}: {error}", options.label("sslcrldir"));
        for entry in fs::read_dir(&folder).map_err(unreadable)? {
            let file = entry.map_err(unreadable)?.path();
            // As `openssl rehash` names them.
            if file.extension().and_then(|end| end.to_str()?.strip_prefix('r')?.parse::<u32>().ok()).is_some() {
                lists.extend(read_pem(options, "sslcrldir", &file)?);
            }
        }
        if lists.is_empty() {
            return Err(format!("{} {folder} holds no list; run openssl rehash on it", options.label("sslcrldir")));
        }
    }
    Ok(lists)
}

fn client_certificate(options: &Options) -> Result<Option<CertifiedKey>, String> {
    let file = options.path("sslcert", ".postgresql/postgresql.crt");
    let Some(file) = file.filter(|file| file.exists() && options.bytes("sslcertmode") != Some(b"disable")) else {
        return Ok(None);
    };
    let chain: Vec<CertificateDer<'_>> = read_pem(options, "sslcert", &file)?;
    let key_file = options.path("sslkey", ".postgresql/postgresql.key").ok_or("sslcert needs sslkey")?;
    let unusable = |reason: String| format!("{} {}: {reason}", options.label("sslkey"), key_file.display());
    let content = fs::read(&key_file).map_err(|error| unusable(error.to_string()))?;
    let key = PrivateKeyDer::from_pem_slice(&content).ok().or_else(|| PrivateKeyDer::try_from(content).ok());
    let key =
        key.ok_or_else(|| unusable("it holds no key, or an encrypted one; decrypt it with openssl pkey".into()))?;
    let key = tls::provider().key_provider.load_private_key(key).map_err(|error| unusable(error.to_string()))?;
    // Not `CertifiedKey::from_der`, which cannot read X.509 version 1. The server checks that the two belong together.
    Ok(Some(CertifiedKey::new(chain, key)))
}

fn versions(options: &Options) -> Result<Vec<&'static SupportedProtocolVersion>, String> {
    let minors = [("TLSv1", 0), ("TLSv1.1", 1), ("TLSv1.2", 2), ("TLSv1.3", 3)];
    let least = options.choice("ssl_min_protocol_version", &minors)?.unwrap_or(2);
    let most = options.choice("ssl_max_protocol_version", &minors)?.unwrap_or(3);
    let known = [(3, &version::TLS13), (2, &version::TLS12)].into_iter();
    let allowed: Vec<_> = known.filter(|(minor, _)| (least..=most).contains(minor)).map(|(_, known)| known).collect();
    if allowed.is_empty() {
        return Err("ssl_min_protocol_version and ssl_max_protocol_version must allow TLSv1.2 or TLSv1.3".into());
    }
    Ok(allowed)
}

fn read_pem<T: PemObject>(options: &Options, name: &str, file: &Path) -> Result<Vec<T>, String> {
    let items = T::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let items = items.and_then(|items| if items.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(items) });
    items.map_err(|error| format!("{} {}: cannot read it as PEM: {error}", options.label(name), file.display()))
}
