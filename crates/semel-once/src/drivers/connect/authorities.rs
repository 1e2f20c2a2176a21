//! Checks a server's certificate against `sslrootcert`, as libpq and OpenSSL do.
//!
//! rustls does the work wherever it can. It cannot read the two kinds that PostgreSQL's manual tells its readers to
//! make: X.509 version 1, and a server's certificate that is marked as an authority. For those the chain is followed
//! here, and any feature of X.509 that this code does not check is a reason to refuse.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, UnixTime};
use rustls::{CertificateError, Error, OtherError, RootCertStore};
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::oid::db::{rfc4519, rfc5280};
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{BasicConstraints, ExtendedKeyUsage, KeyUsage, NameConstraints, SubjectAltName};
use x509_cert::{Certificate, Version};

use crate::error::BoxError;
use crate::tls::{self, Presented};

/// The most certificates of a server that are looked at, which bounds the search for a chain.
const MAX_CHAIN: usize = 8;

pub(super) struct Authorities {
    file: PathBuf,
    certificates: Vec<CertificateDer<'static>>,
    revocations: Vec<CertificateRevocationListDer<'static>>,
}

struct Issuer<'a> {
    der: &'a CertificateDer<'a>,
    parsed: Certificate,
    is_trusted: bool,
}

impl Authorities {
    pub(super) fn new(
        file: &Path,
        certificates: Vec<CertificateDer<'static>>,
        revocations: Vec<CertificateRevocationListDer<'static>>,
    ) -> Self {
        Self { file: file.into(), certificates, revocations }
    }

    pub(super) fn check(&self, presented: &Presented<'_>) -> Result<(), Error> {
        let leaf = parse(presented.leaf)?;
        let issuers = self.issuers(presented);
        let is_pinned = is_self_issued(&leaf) && self.certificates.iter().any(|known| **known == **presented.leaf);
        let checked = if is_pinned || leaf.tbs_certificate.version == Version::V1 || authority(&leaf).is_some() {
            self.check_leaf(&leaf, presented.now)?;
            if is_pinned { Ok(()) } else { follow_chain(&leaf, &issuers) }
        } else {
            self.check_with_rustls(presented, issuers)
        };
        checked.map_err(|error| match error {
            Error::InvalidCertificate(CertificateError::UnknownIssuer) => refusal(format!(
                "UnknownIssuer: {} must hold the root authority of the server's certificate, whose issuer is {}, and \
                 no certificate between them may have expired",
                self.file.display(),
                leaf.tbs_certificate.issuer
            )),
            error => error,
        })
    }

    /// OpenSSL ends a chain only at a self-signed certificate of the file, and holds that to the rules of any issuer.
    /// rustls would take whatever it is given as a root.
    fn issuers<'a>(&'a self, presented: &Presented<'a>) -> Vec<Issuer<'a>> {
        let known = self.certificates.iter().map(|der| (der, true));
        let candidates = known.chain(presented.chain.iter().take(MAX_CHAIN).map(|der| (der, false)));
        let issuers = candidates.filter_map(|(der, is_known)| {
            let parsed = parse(der).ok()?;
            let is_trusted = is_known && is_self_issued(&parsed);
            let is_old_root = is_trusted && parsed.tbs_certificate.version == Version::V1;
            let may_issue = (is_old_root || authority(&parsed).is_some())
                && allows(&parsed, |usage: KeyUsage| usage.key_cert_sign())
                && serves(&parsed)
                && is_current(&parsed, presented.now);
            may_issue.then_some(Issuer { der, parsed, is_trusted })
        });
        issuers.collect()
    }

    fn check_with_rustls(&self, presented: &Presented<'_>, issuers: Vec<Issuer<'_>>) -> Result<(), Error> {
        let (trusted, others): (Vec<_>, Vec<_>) = issuers.into_iter().partition(|issuer| issuer.is_trusted);
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().map(|issuer| issuer.der.clone()));
        if roots.is_empty() {
            return Err(CertificateError::UnknownIssuer.into());
        }
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), tls::provider())
            .with_crls(self.revocations.iter().cloned())
            .enforce_revocation_expiration()
            .build()
            .map_err(|error| refusal(format!("the revocation lists must be of version 2, with a number: {error}")))?;
        let chain: Vec<_> = others.iter().map(|issuer| issuer.der.clone()).collect();
        match (Presented { chain: &chain, ..*presented }).verify_with(&*verifier) {
            // rustls comes to the name last, and libpq has its own rules for that.
            Err(Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) => Ok(()),
            checked => checked,
        }
    }

    fn check_leaf(&self, leaf: &Certificate, now: UnixTime) -> Result<(), Error> {
        if !self.revocations.is_empty() {
            return Err(needs_reissue("a revocation list"));
        }
        if !is_current(leaf, now) {
            let validity = leaf.tbs_certificate.validity;
            return Err(refusal(format!("it is valid only from {} to {}", validity.not_before, validity.not_after)));
        }
        let is_for_tls =
            |usage: KeyUsage| usage.digital_signature() || usage.key_encipherment() || usage.key_agreement();
        if !serves(leaf) || !allows(leaf, is_for_tls) {
            return Err(CertificateError::InvalidPurpose.into());
        }
        check_extensions(leaf)
    }
}

fn follow_chain(leaf: &Certificate, issuers: &[Issuer<'_>]) -> Result<(), Error> {
    let mut subject = leaf;
    for authorities_below in 0..MAX_CHAIN {
        let signers = issuers.iter().filter(|issuer| has_issued(&issuer.parsed, subject));
        let Some(issuer) = signers.min_by_key(|issuer| !issuer.is_trusted) else { break };
        check_extensions(&issuer.parsed)?;
        let limit = authority(&issuer.parsed).and_then(|constraints| constraints.path_len_constraint);
        if limit.is_some_and(|limit| usize::from(limit) < authorities_below) {
            return Err(refusal("its chain is longer than an authority in it allows"));
        }
        if issuer.is_trusted {
            return Ok(());
        }
        subject = &issuer.parsed;
    }
    Err(CertificateError::UnknownIssuer.into())
}

fn has_issued(issuer: &Certificate, subject: &Certificate) -> bool {
    let algorithms = tls::provider().signature_verification_algorithms.all.iter();
    let used = algorithms.filter(|known| tls::identifies(&subject.signature_algorithm, &known.signature_alg_id()));
    issuer.tbs_certificate.subject == subject.tbs_certificate.issuer
        && subject.signature_algorithm == subject.tbs_certificate.signature
        && (subject.tbs_certificate.to_der())
            .is_ok_and(|signed| tls::has_signed(issuer, &signed, subject.signature.raw_bytes(), used))
}

fn check_extensions(certificate: &Certificate) -> Result<(), Error> {
    let checked = [BasicConstraints::OID, KeyUsage::OID, ExtendedKeyUsage::OID, SubjectAltName::OID];
    let mut extensions = certificate.tbs_certificate.extensions.iter().flatten();
    match extensions.find(|it| it.extn_id == NameConstraints::OID || (it.critical && !checked.contains(&it.extn_id))) {
        Some(extension) => Err(needs_reissue(&format!("the extension {} in its chain", extension.extn_id))),
        None => Ok(()),
    }
}

/// libpq's rule: the alternative names, and the common name too if none of those is of the host's kind.
pub(super) fn check_name(presented: &Presented<'_>) -> Result<(), Error> {
    let (leaf, host) = (parse(presented.leaf)?.tbs_certificate, presented.name.to_str());
    let is_address = host.parse::<IpAddr>().is_ok();
    let alternatives = leaf.get::<SubjectAltName>().map_err(|_| CertificateError::BadEncoding)?;
    let (mut names, mut has_kind) = (Vec::new(), false);
    for alternative in alternatives.map_or(Vec::new(), |(_, alternatives)| alternatives.0) {
        match alternative {
            GeneralName::DnsName(name) => {
                has_kind |= !is_address;
                names.push(name.to_string());
            }
            GeneralName::IpAddress(bytes) if is_address => {
                has_kind = true;
                let version_4 = <[u8; 4]>::try_from(bytes.as_bytes()).map(IpAddr::from);
                let address = version_4.or_else(|_| <[u8; 16]>::try_from(bytes.as_bytes()).map(IpAddr::from));
                names.extend(address.map(|address| address.to_string()));
            }
            _ => {}
        }
    }
    let common = leaf.subject.0.iter().flat_map(|part| part.0.iter()).find(|attribute| attribute.oid == rfc4519::CN);
    names.extend(common.filter(|_| !has_kind).map(|common| String::from_utf8_lossy(common.value.value()).into_owned()));
    if names.iter().any(|name| covers(name, &host)) {
        return Ok(());
    }
    Err(refusal(format!("it is not valid for name {host:?}, only for {names:?}")))
}

/// A leading `*` stands for exactly one label.
fn covers(name: &str, host: &str) -> bool {
    match (name.strip_prefix("*."), host.split_once('.')) {
        (Some(domain), Some((_, parent))) => domain.eq_ignore_ascii_case(parent),
        _ => name.eq_ignore_ascii_case(host),
    }
}

fn parse(der: &CertificateDer<'_>) -> Result<Certificate, Error> {
    Certificate::from_der(der).map_err(|_| CertificateError::BadEncoding.into())
}

fn is_self_issued(certificate: &Certificate) -> bool {
    certificate.tbs_certificate.subject == certificate.tbs_certificate.issuer
}

fn is_current(certificate: &Certificate, now: UnixTime) -> bool {
    let validity = certificate.tbs_certificate.validity;
    let [first, last] = [validity.not_before, validity.not_after].map(|time| time.to_unix_duration().as_secs());
    (first..=last).contains(&now.as_secs())
}

fn authority(certificate: &Certificate) -> Option<BasicConstraints> {
    let (_, constraints) = certificate.tbs_certificate.get::<BasicConstraints>().ok()??;
    constraints.ca.then_some(constraints)
}

fn serves(certificate: &Certificate) -> bool {
    allows(certificate, |usage: ExtendedKeyUsage| usage.0.contains(&rfc5280::ID_KP_SERVER_AUTH))
}

/// An extension that is absent allows everything, and one that is unreadable nothing.
fn allows<'a, T: Decode<'a> + AssociatedOid>(certificate: &'a Certificate, test: impl Fn(T) -> bool) -> bool {
    certificate.tbs_certificate.get::<T>().is_ok_and(|found| found.is_none_or(|(_, extension)| test(extension)))
}

fn needs_reissue(feature: &str) -> Error {
    refusal(format!(
        "it is self-signed, an authority or of X.509 version 1, and semel cannot check such a one against {feature}; \
         have an authority issue it again with a subjectAltName"
    ))
}

fn refusal(reason: impl Into<BoxError>) -> Error {
    Error::Other(OtherError(Arc::from(reason.into())))
}

#[cfg(test)]
mod tests {
    use super::covers;

    #[test]
    fn a_wildcard_covers_one_label() {
        assert!(covers("*.example.com", "DB.Example.com"));
        for host in ["example.com", "a.db.example.com", "db.example.org", "com"] {
            assert!(!covers("*.example.com", host), "{host}");
        }
    }
}
