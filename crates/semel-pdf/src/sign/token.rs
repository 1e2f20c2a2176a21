//! The messages of the time-stamp protocol (RFC 3161). No I/O.

use std::time::SystemTime;

use x509_cert::der::DateTime;

use super::certificate::Hash;
use super::cms::{SignedData, Verdict};
use super::der::{self, BIT_STRING, BOOLEAN, GENERALIZED_TIME, INTEGER, Items, OCTET_STRING, SEQUENCE, UTF8_STRING};
use super::oid;
use crate::error::{Error, Result};

const NO_STAMP: &str = "is not a time stamp with its certificate";
const MAX_REASON_CHARACTERS: usize = 200;

pub(super) fn request(signature: &[u8], nonce: &[u8]) -> Vec<u8> {
    let digest = der::encode(OCTET_STRING, &[&Hash::Sha256.of(&[signature])]);
    let imprint = der::sequence(&[&Hash::Sha256.identifier(), &digest]);
    let wants_certificate = der::encode(BOOLEAN, &[&[0xFF]]);
    der::sequence(&[&der::integer(&[1]), &imprint, &der::integer(nonce), &wants_certificate])
}

/// The token, if the reply answers this very request.
pub(super) fn from_reply<'a>(reply: &'a [u8], signature: &[u8], nonce: &[u8]) -> Result<&'a [u8]> {
    let wrong = |fault| Error::TimestampRefused(format!("its answer {fault}"));
    let mut reply = Items(reply).enter(SEQUENCE).ok_or_else(|| wrong(NO_STAMP))?;
    let mut status = reply.enter(SEQUENCE).ok_or_else(|| wrong(NO_STAMP))?;
    match status.content(INTEGER).ok_or_else(|| wrong(NO_STAMP))? {
        [0 | 1] => {}
        code => return Err(refusal(code, status)),
    }
    let token = reply.item(SEQUENCE).ok_or_else(|| wrong(NO_STAMP))?.whole;
    if check(token, signature).map_err(wrong)?.nonce != Some(&der::integer(nonce)) {
        return Err(wrong("was made for another request"));
    }
    Ok(token)
}

fn refusal(code: &[u8], mut status: Items) -> Error {
    const WAITING: &[u8] = &[3];
    const TIME_NOT_AVAILABLE: usize = 14;
    const SYSTEM_FAILURE: usize = 25;

    let words = status.enter(SEQUENCE).and_then(|mut texts| texts.content(UTF8_STRING));
    let reason = words.map_or_else(
        || "it declined, and gave no reason".to_owned(),
        |words| {
            let words: String = String::from_utf8_lossy(words).chars().take(MAX_REASON_CHARACTERS).collect();
            format!("it declined with {words:?}")
        },
    );
    let causes = status.content(BIT_STRING).unwrap_or_default();
    let has = |bit: usize| causes.get(1 + bit / 8).is_some_and(|byte| byte & 0x80 >> (bit % 8) != 0);
    if code == WAITING || has(TIME_NOT_AVAILABLE) || has(SYSTEM_FAILURE) {
        Error::TimestampOutage(reason)
    } else {
        Error::TimestampRefused(reason)
    }
}

pub(super) struct Stamp<'a> {
    pub(super) time: SystemTime,
    hash: Hash,
    imprint: &'a [u8],
    nonce: Option<&'a [u8]>,
}

/// Reads a token and checks that it stamps `signature`. The error ends a sentence about the token.
pub(super) fn check<'a>(token: &'a [u8], signature: &[u8]) -> Result<Stamp<'a>, &'static str> {
    let data = SignedData::parse(token).filter(|data| data.content_type == oid::TST_INFO).ok_or(NO_STAMP)?;
    let content = data.content.ok_or(NO_STAMP)?;
    let stamp = parse(content).ok_or(NO_STAMP)?;
    if stamp.imprint != stamp.hash.of(&[signature]) {
        return Err("was made for other data");
    }
    match data.verdict(&[content]) {
        Verdict::OtherContent | Verdict::Forged => Err("has a signature that is not valid"),
        _ if !data.certificate.may_stamp() => Err("has a certificate that is not meant for time stamps"),
        // Some authorities sign with RSA-PSS, or with ECDSA and SHA-512. Readers can check those.
        Verdict::Holds | Verdict::UnknownAlgorithm => Ok(stamp),
    }
}

fn parse(content: &[u8]) -> Option<Stamp<'_>> {
    let mut info = Items(content).enter(SEQUENCE)?;
    let (_version, _policy, mut imprint) = (info.item(INTEGER)?, info.next()?, info.enter(SEQUENCE)?);
    let (_serial, time) = (info.item(INTEGER)?, info.content(GENERALIZED_TIME)?);
    let (_accuracy, _ordering, nonce) = (info.item(SEQUENCE), info.item(BOOLEAN), info.item(INTEGER));

    // Fractions of a second may follow.
    let time = str::from_utf8(time).ok()?;
    let pair = |at: usize| time.get(at..at + 2)?.parse().ok();
    let time = DateTime::new(time.get(..4)?.parse().ok()?, pair(4)?, pair(6)?, pair(8)?, pair(10)?, pair(12)?).ok()?;
    Some(Stamp {
        time: time.to_system_time(),
        hash: Hash::named(imprint.algorithm()?)?,
        imprint: imprint.content(OCTET_STRING)?,
        nonce: nonce.map(|nonce| nonce.whole),
    })
}
