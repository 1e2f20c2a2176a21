//! TLS for the broker's listeners.

use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use crate::Error;

#[allow(deprecated, reason = "it lacks post-quantum key exchange, but needs no more than a C compiler to build")]
fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Loads a PEM certificate chain and its key.
pub(crate) fn acceptor(certificate: &Path, key: &Path) -> Result<TlsAcceptor, Error> {
    let fault = |file: &Path, reason: String| Error::Tls { file: file.to_owned(), reason };
    let chain = CertificateDer::pem_file_iter(certificate)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .map_err(|error| fault(certificate, error.to_string()))?;
    if chain.is_empty() {
        return Err(fault(certificate, "it holds no PEM certificate".into()));
    }
    let secret = PrivateKeyDer::from_pem_file(key)
        .map_err(|error| fault(key, format!("expected an unencrypted PEM private key ({error})")))?;
    let config = rustls::ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, secret))
        .map_err(|error| fault(key, format!("it does not go with {} ({error})", certificate.display())))?;
    Ok(TlsAcceptor::from(Arc::new(config)))
}
