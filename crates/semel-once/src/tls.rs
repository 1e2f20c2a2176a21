//! The TLS client configuration behind all of semel's connections. It installs no process-wide default.

use std::fmt;
use std::sync::{Arc, OnceLock};

use rustls::client::WantsClientCert;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, SignatureVerificationAlgorithm, UnixTime};
use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    SupportedProtocolVersion,
};
use x509_cert::der::{Decode, Encode, EncodeValue};
use x509_cert::spki::AlgorithmIdentifierOwned;
use x509_cert::{Certificate, Version};

/// Whose word for a server's identity is taken.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Trust {
    /// The operating system's authorities. They are read at the first handshake, so a program that never makes one
    /// runs on a machine that has none.
    System,
    /// Those, and these too.
    SystemAnd(Vec<CertificateDer<'static>>),
    /// Only these authorities.
    Authorities(RootCertStore),
    /// The server's own. Traffic is encrypted, but whoever can reach it can pose as the server.
    Anyone,
}

/// The cryptography that the program has installed as its default, or else `ring`.
pub fn provider() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds without CMake")]
    CryptoProvider::get_default().cloned().unwrap_or_else(|| crypto::ring::default_provider().into())
}

/// A configuration without a client certificate. Unless `trust` is [`Trust::Anyone`], it checks the host name too.
pub fn client_config(trust: Trust) -> Result<ClientConfig, Error> {
    let builder = match trust {
        Trust::System => checking(rustls::DEFAULT_VERSIONS, system_check(Vec::new()))?,
        Trust::SystemAnd(authorities) => checking(rustls::DEFAULT_VERSIONS, system_check(authorities))?,
        Trust::Anyone => checking(rustls::DEFAULT_VERSIONS, Box::new(|_| Ok(())))?,
        Trust::Authorities(roots) => ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots),
    };
    Ok(builder.with_no_client_auth())
}

/// What a server showed, and under which name it was called.
pub(crate) struct Presented<'a> {
    pub(crate) leaf: &'a CertificateDer<'a>,
    pub(crate) chain: &'a [CertificateDer<'a>],
    pub(crate) name: &'a ServerName<'a>,
    pub(crate) ocsp: &'a [u8],
    pub(crate) now: UnixTime,
}

impl Presented<'_> {
    pub(crate) fn verify_with(&self, verifier: &dyn ServerCertVerifier) -> Result<(), Error> {
        verifier.verify_server_cert(self.leaf, self.chain, self.name, self.ocsp, self.now).map(drop)
    }
}

/// Decides whether a certificate is the server's. That the server holds its key is always checked.
pub(crate) type Check = Box<dyn Fn(&Presented<'_>) -> Result<(), Error> + Send + Sync>;

pub(crate) fn system_check(more: Vec<CertificateDer<'static>>) -> Check {
    let verifier = OnceLock::new();
    Box::new(move |presented| {
        let verifier =
            verifier.get_or_init(|| rustls_platform_verifier::Verifier::new_with_extra_roots(more.clone(), provider()));
        presented.verify_with(verifier.as_ref().map_err(Error::clone)?)
    })
}

pub(crate) fn checking(
    versions: &[&'static SupportedProtocolVersion],
    check: Check,
) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>, Error> {
    let provider = provider();
    let verifier = Verifier { check, algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(provider).with_protocol_versions(versions)?;
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)))
}

/// Whether `signer`'s key made `signature` by one of `algorithms`.
pub(crate) fn has_signed<'a>(
    signer: &Certificate,
    message: &[u8],
    signature: &[u8],
    algorithms: impl IntoIterator<Item = &'a &'static dyn SignatureVerificationAlgorithm>,
) -> bool {
    let key = &signer.tbs_certificate.subject_public_key_info;
    algorithms.into_iter().any(|algorithm| {
        identifies(&key.algorithm, &algorithm.public_key_alg_id())
            && algorithm.verify_signature(key.subject_public_key.raw_bytes(), message, signature).is_ok()
    })
}

/// rustls spells an algorithm as the content of its DER sequence.
pub(crate) fn identifies(identifier: &AlgorithmIdentifierOwned, content: &[u8]) -> bool {
    let mut encoded = Vec::new();
    identifier.encode_value(&mut encoded).is_ok() && encoded == content
}

/// rustls reads only X.509 version 3, and `openssl x509 -req` long made version 1.
fn as_version_1(certificate: &CertificateDer<'_>) -> Option<Certificate> {
    Certificate::from_der(certificate).ok().filter(|parsed| parsed.tbs_certificate.version == Version::V1)
}

struct Verifier {
    check: Check,
    algorithms: WebPkiSupportedAlgorithms,
}

impl fmt::Debug for Verifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Verifier").finish_non_exhaustive()
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        (self.check)(&Presented { leaf, chain, name, ocsp, now }).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let Some(signer) = as_version_1(certificate) else {
            return crypto::verify_tls12_signature(message, certificate, signed, &self.algorithms);
        };
        let offered = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        has_signed(&signer, message, signed.signature(), offered.flat_map(|(_, algorithms)| *algorithms))
            .then(HandshakeSignatureValid::assertion)
            .ok_or(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let Some(signer) = as_version_1(certificate) else {
            return crypto::verify_tls13_signature(message, certificate, signed, &self.algorithms);
        };
        let key = signer.tbs_certificate.subject_public_key_info.to_der().map_err(|_| CertificateError::BadEncoding)?;
        crypto::verify_tls13_signature_with_raw_key(message, &key.into(), signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
