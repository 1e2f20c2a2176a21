//! From a libpq URL to a connection, with the TLS options that tokio-postgres leaves out.

use std::borrow::Cow;
use std::env;
use std::sync::Arc;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::config::SslMode;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{Client, Config, Socket};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::error::BoxError;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

/// The half of a connection that does the I/O. Spawn it, or poll it for notifications.
pub type Connection = tokio_postgres::Connection<Socket, <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream>;

/// No connection was made. The message names the server and the cause, never the password.
#[derive(Debug, thiserror::Error)]
#[error("cannot connect to {url}: {reason}")]
pub struct ConnectError {
    url: String,
    reason: String,
}

/// Connects to `postgres://user:password@host:port/database?option=value`, as `tokio_postgres::connect` does.
///
/// | `sslmode` | Encrypts | Checks the certificate's issuer | Checks its host name |
/// |---|---|---|---|
/// | `disable` | no | no | no |
/// | `allow`, `prefer` (the default) | if the server can | if `sslrootcert` is given | no |
/// | `require` | yes | if `sslrootcert` is given | no |
/// | `verify-ca` | yes | yes | no |
/// | `verify-full` | yes | yes | yes |
///
/// `sslrootcert` is a PEM file, or `system`, which implies `verify-full`. Without it `verify-full` trusts the system's
/// authorities. `sslcert` and `sslkey` give a client certificate. `PGPASSWORD`, `PGSSLMODE`, `PGSSLROOTCERT`,
/// `PGSSLCERT` and `PGSSLKEY` fill in what the URL leaves out. `connect_timeout` is 10 seconds a host by default.
pub async fn connect(url: &str) -> Result<(Client, Connection), ConnectError> {
    try_connect(url).await.map_err(|error| {
        let mut reason = error.to_string();
        for cause in std::iter::successors(error.source(), |&cause| cause.source()) {
            reason = format!("{reason}: {cause}");
        }
        ConnectError { url: redact(url), reason }
    })
}

/// The host, port and database of a URL, for a message. Credentials and options are left out.
pub fn redact(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://") else { return "PostgreSQL".to_owned() };
    // With an `@` after a `?`, either side of it may be part of a password.
    let place = rest.split('?').next().filter(|head| head.rfind('@') == rest.rfind('@'));
    let place = place.and_then(|head| head.rsplit('@').next()).unwrap_or("...");
    format!("{scheme}://{place}")
}

async fn try_connect(url: &str) -> Result<(Client, Connection), BoxError> {
    let (url, options) = TlsOptions::take_from(url)?;
    let mut config: Config = url.parse()?;
    if let (None, Ok(password)) = (config.get_password(), env::var("PGPASSWORD")) {
        config.password(password);
    }
    let timeout = config.get_connect_timeout().copied().unwrap_or(DEFAULT_TIMEOUT);
    let (mode, tls) = options.into_config()?;
    // The driver's own timeout covers only the TCP handshake, which a frozen server still completes.
    let in_all = timeout.saturating_mul(config.get_hosts().len().max(1).try_into()?);
    let connecting = config.ssl_mode(mode).connect_timeout(timeout).connect(MakeRustlsConnect::new(tls));
    Ok(tokio::time::timeout(in_all, connecting).await.map_err(|_| format!("no answer in {in_all:?}"))??)
}

struct TlsOptions {
    mode: Option<String>,
    root_file: Option<String>,
    certificate_file: Option<String>,
    key_file: Option<String>,
}

impl TlsOptions {
    /// Also returns the URL without them.
    fn take_from(url: &str) -> Result<(String, Self), BoxError> {
        if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
            return Err("the address must start with postgres:// or postgresql://".into());
        }
        // The driver ends the credentials at the first `@`, and would quote what follows in its errors.
        let (credentials, rest) = url.split_at(url.find('@').unwrap_or(0));
        if rest.matches('@').count() > 1 || (credentials.contains('?') && credentials.contains('=')) {
            return Err("write @ as %40 and ? as %3F inside a user name, password or option".into());
        }
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        let mut pairs: Vec<&str> = query.split('&').filter(|pair| !pair.is_empty()).collect();
        let mut take = |name: &str| -> Result<Option<String>, BoxError> {
            let prefix = format!("{name}=");
            let given = pairs.extract_if(.., |pair| pair.starts_with(&prefix)).last();
            let given = given.map(|pair| percent_decode_str(&pair[prefix.len()..]).decode_utf8()).transpose()?;
            let value = given.map(Cow::into_owned).or_else(|| env::var(format!("PG{}", name.to_uppercase())).ok());
            Ok(value.filter(|value| !value.is_empty()))
        };
        let options = Self {
            mode: take("sslmode")?,
            root_file: take("sslrootcert")?,
            certificate_file: take("sslcert")?,
            key_file: take("sslkey")?,
        };
        Ok((format!("{credentials}{place}?{}", pairs.join("&")), options))
    }

    fn into_config(self) -> Result<(SslMode, ClientConfig), BoxError> {
        let root_file = self.root_file.as_deref();
        let mode = self.mode.as_deref().unwrap_or(if root_file == Some("system") { "verify-full" } else { "prefer" });
        let ssl_mode = match mode {
            "disable" => SslMode::Disable,
            "allow" | "prefer" => SslMode::Prefer,
            "require" | "verify-ca" | "verify-full" => SslMode::Require,
            _ => return Err("sslmode must be disable, allow, prefer, require, verify-ca or verify-full".into()),
        };
        let trusted = match (mode, root_file) {
            ("verify-full", None | Some("system")) => Some(rustls_native_certs::load_native_certs().certs),
            // Anyone can get a public authority's certificate for some name.
            (_, Some("system")) => return Err("sslrootcert=system needs sslmode=verify-full".into()),
            ("verify-ca", None) => return Err("sslmode=verify-ca needs sslrootcert=FILE".into()),
            ("disable", _) | (_, None) => None,
            (_, Some(file)) => Some(read_certificates("sslrootcert", file)?),
        };
        #[allow(deprecated, reason = "it lacks post-quantum key exchange; a provider that the program installs wins")]
        let provider =
            CryptoProvider::get_default().cloned().unwrap_or_else(|| crypto::ring::default_provider().into());
        let algorithms = provider.signature_verification_algorithms;
        let verifier = Verifier { trusted, check_name: mode == "verify-full", algorithms };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match (self.certificate_file, self.key_file) {
            (None, None) => builder.with_no_client_auth(),
            (Some(certificate), Some(key)) => {
                let key = PrivateKeyDer::from_pem_file(&key).map_err(|error| format!("sslkey {key}: {error}"))?;
                builder.with_client_auth_cert(read_certificates("sslcert", &certificate)?, key)?
            }
            _ => return Err("sslcert and sslkey must be given together".into()),
        };
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok((ssl_mode, config))
    }
}

fn read_certificates(option: &str, file: &str) -> Result<Vec<CertificateDer<'static>>, BoxError> {
    match CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(certificates) if certificates.is_empty() => Err(format!("{option} {file} holds no PEM certificate").into()),
        read => Ok(read.map_err(|error| format!("{option} {file}: {error}"))?),
    }
}

/// rustls checks everything or nothing, and libpq has a step between.
#[derive(Debug)]
struct Verifier {
    trusted: Option<Vec<CertificateDer<'static>>>,
    check_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(trusted) = &self.trusted {
            let certificate = ParsedCertificate::try_from(leaf)?;
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(trusted.iter().cloned());
            verify_server_cert_signed_by_trust_anchor(&certificate, &roots, chain, now, self.algorithms.all)?;
            if self.check_name {
                verify_server_name(&certificate, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
