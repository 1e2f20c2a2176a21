//! `SignedData` (RFC 5652), which holds both a document's signature and a time stamp.

use x509_cert::spki::ObjectIdentifier as Oid;

use super::certificate::{Certificate, Hash, KeyKind};
use super::der::{self, FIELD_0, FIELD_1, INTEGER, Items, OCTET_STRING, SEQUENCE, SET, sequence};
use super::oid;

fn attribute(name: Oid, value: &[u8]) -> Vec<u8> {
    sequence(&[&der::oid(name), &der::encode(SET, &[value])])
}

/// The message that the key signs. PAdES wants the certificate named in it, and the time left out.
pub(super) fn signed_attributes(digest: &[u8], certificate: &Certificate) -> Vec<u8> {
    let named = sequence(&[&der::encode(OCTET_STRING, &[&certificate.fingerprint()])]);
    let attributes = [
        attribute(oid::CONTENT_TYPE, &der::oid(oid::DATA)),
        attribute(oid::MESSAGE_DIGEST, &der::encode(OCTET_STRING, &[digest])),
        attribute(oid::SIGNING_CERTIFICATE_V2, &sequence(&[&sequence(&[&named])])),
    ];
    der::set_of(SET, attributes.iter().map(Vec::as_slice).collect())
}

pub(super) fn encode(
    kind: KeyKind,
    chain: &[Certificate],
    attributes: &[u8],
    signature: &[u8],
    token: Option<&[u8]>,
) -> Vec<u8> {
    let (version, hash) = (der::integer(&[1]), kind.hash().identifier());
    let unsigned = token.map(|token| der::encode(FIELD_1, &[&attribute(oid::SIGNATURE_TIME_STAMP_TOKEN, token)]));
    let signer = sequence(&[
        &version,
        &chain[0].issuer_and_serial,
        &hash,
        // The attributes are signed as a set, and stored under another tag.
        &[FIELD_0],
        &attributes[1..],
        &kind.signature_identifier(),
        &der::encode(OCTET_STRING, &[signature]),
        &unsigned.unwrap_or_default(),
    ]);
    let data = sequence(&[
        &version,
        &der::encode(SET, &[&hash]),
        &sequence(&[&der::oid(oid::DATA)]),
        &der::set_of(FIELD_0, chain.iter().map(|certificate| &certificate.der[..]).collect()),
        &der::encode(SET, &[&signer]),
    ]);
    sequence(&[&der::oid(oid::SIGNED_DATA), &der::encode(FIELD_0, &[&data])])
}

/// With its one signer.
pub(super) struct SignedData<'a> {
    pub(super) content_type: Oid,
    /// None if it is detached.
    pub(super) content: Option<&'a [u8]>,
    pub(super) certificate: Certificate,
    pub(super) signature: &'a [u8],
    hash: Oid,
    algorithm: Oid,
    signed: Items<'a>,
    unsigned: Items<'a>,
}

pub(super) enum Verdict {
    Holds,
    OtherContent,
    Forged,
    UnknownAlgorithm,
}

impl<'a> SignedData<'a> {
    /// None if it is damaged or lacks the signer's certificate.
    pub(super) fn parse(encoded: &'a [u8]) -> Option<Self> {
        let mut outer = Items(encoded).enter(SEQUENCE)?;
        outer.oid().filter(|kind| *kind == oid::SIGNED_DATA)?;
        let mut data = outer.enter(FIELD_0)?.enter(SEQUENCE)?;
        let (_version, _hashes, mut content) = (data.item(INTEGER)?, data.item(SET)?, data.enter(SEQUENCE)?);
        let (certificates, _revocations) = (data.enter(FIELD_0)?, data.item(FIELD_1));
        let mut signer = data.enter(SET)?.enter(SEQUENCE)?;
        let (_version, name) = (signer.item(INTEGER)?, signer.next()?);
        let mut certificates = certificates.filter_map(|item| Certificate::parse(item.whole));
        Some(Self {
            content_type: content.oid()?,
            content: content.enter(FIELD_0).and_then(|mut inner| inner.content(OCTET_STRING)),
            certificate: certificates.find(|certificate| certificate.is_named_by(name))?,
            hash: signer.algorithm()?,
            signed: signer.enter(FIELD_0)?,
            algorithm: signer.algorithm()?,
            signature: signer.content(OCTET_STRING)?,
            unsigned: signer.enter(FIELD_1).unwrap_or_default(),
        })
    }

    pub(super) fn timestamp_token(&self) -> Option<&'a [u8]> {
        values(self.unsigned, oid::SIGNATURE_TIME_STAMP_TOKEN).map(|token| token.0)
    }

    /// Whether the certificate's key signed the parts taken together.
    pub(super) fn verdict(&self, parts: &[&[u8]]) -> Verdict {
        let Some(hash) = Hash::named(self.hash) else { return Verdict::UnknownAlgorithm };
        let digest = values(self.signed, oid::MESSAGE_DIGEST).and_then(|mut digest| digest.content(OCTET_STRING));
        if digest != Some(&hash.of(parts)) {
            return Verdict::OtherContent;
        }
        // The certificate lies outside of what is signed, and could be swapped for another with the same key.
        if self.signed_fingerprint().is_some_and(|signed| signed != self.certificate.fingerprint()) {
            return Verdict::Forged;
        }
        let message = der::encode(SET, &[self.signed.0]);
        match self.certificate.has_signed(hash, &message, self.signature).filter(|_| self.algorithm != oid::RSASSA_PSS)
        {
            Some(true) => Verdict::Holds,
            Some(false) => Verdict::Forged,
            None => Verdict::UnknownAlgorithm,
        }
    }

    fn signed_fingerprint(&self) -> Option<&'a [u8]> {
        let mut named = values(self.signed, oid::SIGNING_CERTIFICATE_V2)?;
        named.enter(SEQUENCE)?.enter(SEQUENCE)?.enter(SEQUENCE)?.content(OCTET_STRING)
    }
}

fn values(attributes: Items, name: Oid) -> Option<Items> {
    attributes
        .map(|item| Items(item.content))
        .find_map(|mut fields| (fields.oid()? == name).then(|| fields.enter(SET))?)
}
