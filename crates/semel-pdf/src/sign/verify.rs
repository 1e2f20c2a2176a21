use std::time::SystemTime;

use super::cms::{SignedData, Verdict};
use super::token;
use crate::error::{Error, Result};
use crate::file::{Dict, Reader, Value, hex_digits};

/// Each signature costs one pass over the file.
const MAX_SIGNATURES: usize = 100;

/// A signature that holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Signature {
    /// The subject of the signer's certificate. Anyone can make a certificate with any subject.
    pub signer: String,
    /// The SHA-256 of that certificate, to compare with [`Signer::fingerprint`](crate::Signer::fingerprint).
    pub fingerprint: [u8; 32],
    /// When a time-stamp authority saw the signature, to the second.
    pub stamped: Option<SystemTime>,
}

/// Checks that each signature holds and that the last covers the whole file. They are given in the order of signing,
/// and a file that is not signed has none.
///
/// A file that [`Finish`](crate::Finish) encrypted needs no password. Nothing is fetched, and whether the certificates
/// are trusted or revoked is not asked.
pub fn verify(pdf: &[u8]) -> Result<Vec<Signature>> {
    let reader = Reader::new(pdf)?;
    let found = reader.signatures()?;
    if found.len() > MAX_SIGNATURES {
        return Err(Error::Unsupported(format!("it has more than {MAX_SIGNATURES} signatures")));
    }
    let mut signatures = found.iter().map(|signature| check(pdf, signature)).collect::<Result<Vec<_>>>()?;
    signatures.sort_by_key(|(end, _)| *end);
    if signatures.last().is_some_and(|(end, _)| *end != pdf.len()) {
        return Err(broken("something was added to the file after it was signed"));
    }
    Ok(signatures.into_iter().map(|(_, signature)| signature).collect())
}

/// Gives the length of the file when it was signed, too.
fn check(pdf: &[u8], signature: &Dict) -> Result<(usize, Signature)> {
    if !["ETSI.CAdES.detached", "adbe.pkcs7.detached"].iter().any(|name| signature.get("SubFilter").is_name(name)) {
        return Err(Error::Unsupported("it has a kind of signature that cannot be checked".into()));
    }
    let (end, parts) = covered(pdf, signature).ok_or_else(|| broken("it leaves out more of the file than itself"))?;
    let data = SignedData::parse(signature.get("Contents").bytes()).ok_or_else(|| broken("it is damaged"))?;
    match data.verdict(&parts) {
        Verdict::Holds => {}
        Verdict::OtherContent => return Err(broken("the file was changed after it was signed")),
        Verdict::Forged => return Err(broken("it was not made with the certificate that it carries")),
        Verdict::UnknownAlgorithm => {
            return Err(Error::Unsupported("its signature's algorithm cannot be checked".into()));
        }
    }
    let stamp = data.timestamp_token().map(|token| token::check(token, data.signature)).transpose();
    let stamped = stamp.map_err(|fault| broken(format!("its time stamp {fault}")))?.map(|stamp| stamp.time);
    Ok((end, Signature { signer: data.certificate.subject(), fingerprint: data.certificate.fingerprint(), stamped }))
}

/// The bytes before and after the signature, if only it lies between them.
fn covered<'a>(pdf: &'a [u8], signature: &Dict) -> Option<(usize, [&'a [u8]; 2])> {
    let range: Vec<usize> = signature.get("ByteRange").items().iter().map(Value::number).collect::<Option<_>>()?;
    let [0, gap, resumes, length] = range[..] else { return None };
    let end = resumes.checked_add(length)?;
    let left_out = pdf.get(gap..resumes)?.strip_prefix(b"<")?.strip_suffix(b">")?;
    let own: Vec<u8> = signature.get("Contents").bytes().iter().flat_map(|&byte| hex_digits(byte)).collect();
    left_out.eq_ignore_ascii_case(&own).then_some((end, [&pdf[..gap], pdf.get(resumes..end)?]))
}

fn broken(why: impl Into<String>) -> Error {
    Error::BrokenSignature(why.into())
}
