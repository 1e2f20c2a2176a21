use std::fmt::Display;
use std::io;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use semel_once::tls::{self, Trust};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::Error;

/// How a broker proves who it is. Both its certificate and its host name are verified, unless you opt out by name.
#[derive(Debug, Clone)]
pub struct Tls {
    config: Arc<ClientConfig>,
    server_name: Option<String>,
}

fn fault(problem: impl Display) -> Error {
    Error::Tls(problem.to_string())
}

impl Tls {
    /// Trusts the authorities that the operating system trusts.
    pub fn system_roots() -> Result<Self, Error> {
        Self::trusting(Trust::System)
    }

    /// Trusts only the certificates in `pem`: a private authority, or the broker's self-signed certificate.
    pub fn from_ca_pem(pem: &[u8]) -> Result<Self, Error> {
        let mut roots = RootCertStore::empty();
        for certificate in CertificateDer::pem_slice_iter(pem) {
            roots.add(certificate.map_err(fault)?).map_err(fault)?;
        }
        if roots.is_empty() {
            return Err(fault("found no PEM certificate to trust"));
        }
        Self::trusting(Trust::Authorities(roots))
    }

    /// Encrypts, but accepts any certificate. Whoever can reach the traffic can pose as the broker and take the token.
    pub fn insecure_without_verification() -> Result<Self, Error> {
        Self::trusting(Trust::Anyone)
    }

    /// The name that the certificate must have, if it is not the host in the broker's address.
    #[must_use]
    pub fn server_name(self, name: impl Into<String>) -> Self {
        Self { server_name: Some(name.into()), ..self }
    }

    fn trusting(trust: Trust) -> Result<Self, Error> {
        Ok(Self { config: Arc::new(tls::client_config(trust).map_err(fault)?), server_name: None })
    }

    pub(super) async fn handshake(&self, address: &str, socket: TcpStream) -> Result<TlsStream<TcpStream>, Error> {
        let host = address.rsplit_once(':').map_or(address, |(host, _port)| host.trim_matches(['[', ']']));
        let name = ServerName::try_from(self.server_name.as_deref().unwrap_or(host).to_owned()).map_err(fault)?;
        TlsConnector::from(Arc::clone(&self.config)).connect(name, socket).await.map_err(|source| match source.kind() {
            io::ErrorKind::InvalidData => fault(format_args!("{address}: {source}")),
            _ => Error::Connect { address: format!("{address} with TLS"), source },
        })
    }
}
