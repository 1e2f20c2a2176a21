//! Job ids and lease tokens. Both carry the job's key, so neither needs an index.

use std::ops::Deref;
use std::sync::Arc;

use fastrand::Rng;
use semel_wire::msgpack::Encode;
use serde::{Deserialize, Serialize};

use crate::store::JobKey;

const KEY_BITS: u32 = 46;
const SALT_BITS: u32 = 28;
const SECRET_BITS: u32 = 48;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Id {
    /// Shown as a UUIDv7 of the time, the job's key and the salt. A restored backup repeats keys, but not the rest.
    Generated {
        at: i64,
        salt: u32,
    },
    Custom(Arc<str>),
}

/// An id or a token as text, made without allocating.
pub(crate) enum Text<'a> {
    Made([u8; 36], usize),
    Given(&'a str),
}

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        match self {
            Self::Made(ascii, len) => str::from_utf8(&ascii[..*len]).unwrap_or_default(),
            Self::Given(text) => text,
        }
    }
}

impl Encode for Text<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        str::encode(self, out);
    }
}

fn write_hex(digits: &mut [u8], mut number: u64) {
    for digit in digits.iter_mut().rev() {
        *digit = b"0123456789abcdef"[number as usize & 15];
        number >>= 4;
    }
}

/// Only lower case, so that one job has one id.
fn read_hex(digits: &[u8]) -> Option<u64> {
    const VALUES: [u8; 256] = {
        let (mut values, mut value) = ([0xff; 256], 0);
        while value < 16 {
            values[b"0123456789abcdef"[value] as usize] = value as u8;
            value += 1;
        }
        values
    };
    let (number, seen) = digits
        .iter()
        .map(|&digit| VALUES[usize::from(digit)])
        .fold((0, 0), |(number, seen), value| (number << 4 | u64::from(value), seen | value));
    (seen < 16).then_some(number)
}

fn low(number: u64, bits: u32) -> u64 {
    number & ((1 << bits) - 1)
}

impl Id {
    pub(crate) fn generate(now: i64, random: &mut Rng) -> Self {
        Self::Generated { at: low(now as u64, 48) as i64, salt: random.u32(..1 << SALT_BITS) }
    }

    pub(crate) fn text(&self, key: JobKey) -> Text<'_> {
        match *self {
            Self::Custom(ref id) => Text::Given(id),
            Self::Generated { at, salt } => {
                let (at, key) = (at as u64, key as u64);
                let tail = 1 << 63 | low(key, KEY_BITS - 12) << SALT_BITS | u64::from(salt);
                let mut ascii = [b'-'; 36];
                write_hex(&mut ascii[..8], at >> 16);
                write_hex(&mut ascii[9..13], at);
                write_hex(&mut ascii[14..18], 0x7000 | key >> (KEY_BITS - 12));
                write_hex(&mut ascii[19..23], tail >> 48);
                write_hex(&mut ascii[24..], tail);
                Text::Made(ascii, 36)
            }
        }
    }

    /// The job that `text` names if it is a generated id. A custom id may look like one too.
    pub(crate) fn parse(text: &str) -> Option<(JobKey, Self)> {
        let ascii: &[u8; 36] = text.as_bytes().try_into().ok()?;
        if [ascii[8], ascii[13], ascii[14], ascii[18], ascii[23]] != *b"--7--" {
            return None;
        }
        let at = read_hex(&ascii[..8])? << 16 | read_hex(&ascii[9..13])?;
        let tail = read_hex(&ascii[19..23])? << 48 | read_hex(&ascii[24..])?;
        let key = read_hex(&ascii[15..18])? << (KEY_BITS - 12) | low(tail >> SALT_BITS, KEY_BITS - 12);
        (tail >> 62 == 2)
            .then_some((key as JobKey, Self::Generated { at: at as i64, salt: low(tail, SALT_BITS) as u32 }))
    }

    /// Whether `text` is the id of the job with this id and key.
    pub(crate) fn is(&self, key: JobKey, text: &str) -> bool {
        match self {
            Self::Custom(id) => **id == *text,
            Self::Generated { .. } => Self::parse(text).is_some_and(|parsed| parsed.0 == key && parsed.1 == *self),
        }
    }
}

/// A UUID for a worker or a webhook.
pub(crate) fn random_id(now: i64, random: &mut Rng) -> String {
    Id::generate(now, random).text(random.i64(0..1 << KEY_BITS)).to_owned()
}

/// Names one lease of one job.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Token {
    pub job: JobKey,
    pub secret: u64,
}

impl Token {
    pub(crate) fn new_secret(random: &mut Rng) -> u64 {
        low(random.u64(..), SECRET_BITS)
    }

    pub(crate) fn text(self) -> Text<'static> {
        let mut ascii = [b'-'; 36];
        write_hex(&mut ascii[..12], self.job as u64);
        write_hex(&mut ascii[13..25], self.secret);
        Text::Made(ascii, 25)
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let ascii: &[u8; 25] = text.as_bytes().try_into().ok()?;
        let token = Self { job: read_hex(&ascii[..12])? as JobKey, secret: read_hex(&ascii[13..])? };
        (ascii[12] == b'-').then_some(token)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn generated_ids_are_uuids_that_sort_by_time_then_key_and_read_back() {
        let mut random = Rng::with_seed(1);
        let mut last = String::new();
        for key in [1, 2, (1 << 34) - 1, 1 << 34, (1 << KEY_BITS) - 1] {
            let id = Id::generate(1_800_000_000_000, &mut random);
            let text = id.text(key).to_owned();
            assert!(text.starts_with("01a3185c-5000-7") && "89ab".contains(&text[19..20]), "{text}");
            assert_eq!(Id::parse(&text), Some((key, id)));
            assert_eq!(Id::parse(&text.to_uppercase()), None);
            assert!(text > last);
            last = text;
        }
    }
}
