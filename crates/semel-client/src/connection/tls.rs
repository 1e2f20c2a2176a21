use std::fmt::Display;
use std::io;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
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
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        Self::trusting(roots, "the operating system trusts no certificate authority")
    }

    /// Trusts only the certificates in `pem`: a private authority, or the broker's self-signed certificate.
    pub fn from_ca_pem(pem: &[u8]) -> Result<Self, Error> {
        let mut roots = RootCertStore::empty();
        for certificate in CertificateDer::pem_slice_iter(pem) {
            roots.add(certificate.map_err(fault)?).map_err(fault)?;
        }
        Self::trusting(roots, "found no PEM certificate to trust")
    }

    /// Encrypts, but accepts any certificate. Whoever can reach the traffic can pose as the broker and take the token.
    pub fn insecure_without_verification() -> Result<Self, Error> {
        let verifier = Arc::new(AnyCertificate(provider().signature_verification_algorithms));
        let config = builder()?.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth();
        Ok(Self { config: Arc::new(config), server_name: None })
    }

    /// The name that the certificate must have, if it is not the host in the broker's address.
    #[must_use]
    pub fn server_name(self, name: impl Into<String>) -> Self {
        Self { server_name: Some(name.into()), ..self }
    }

    fn trusting(roots: RootCertStore, if_empty: &str) -> Result<Self, Error> {
        if roots.is_empty() {
            return Err(fault(if_empty));
        }
        Ok(Self { config: Arc::new(builder()?.with_root_certificates(roots).with_no_client_auth()), server_name: None })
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

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds without CMake")]
fn provider() -> CryptoProvider {
    crypto::ring::default_provider()
}

fn builder() -> Result<rustls::ConfigBuilder<ClientConfig, rustls::WantsVerifier>, Error> {
    ClientConfig::builder_with_provider(Arc::new(provider())).with_safe_default_protocol_versions().map_err(fault)
}

#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
