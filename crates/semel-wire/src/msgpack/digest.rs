//! A digest of what a value means, whichever way it was written.

use std::ops::Range;

use sha2::{Digest, Sha256};

use super::read::take_head;
use super::{Bin, Encode, Kind, MAX_DEPTH, Value, array_header, map_header};

/// A larger map gives way to its digest, so that sorting the maps around it does not move its bytes again and again.
const INLINE_MAP_BYTES: usize = 256;
/// The one marker that MessagePack leaves unassigned, which here starts the forms that are not MessagePack.
const OWN: u8 = 0xc1;

/// The same for values that differ only in the order of a map's keys, in the width of a number or a length, in `2.0`
/// for `2`, or in a key whose value is "undefined". Brokers store it, so it must never change.
pub(crate) fn digest<'a>(values: impl IntoIterator<Item = Value<'a>>) -> [u8; 32] {
    let mut out = Vec::new();
    values.into_iter().for_each(|value| write(&mut value.bytes(), MAX_DEPTH, &mut out));
    Sha256::digest(out).into()
}

/// Moves one value from `rest` to `out`, in its one agreed form.
fn write(rest: &mut &[u8], levels: usize, out: &mut Vec<u8>) {
    let mut tagged = |tag: u8, bytes: &[u8]| {
        out.extend([OWN, tag]);
        Bin(bytes).encode(out);
    };
    match take_head(rest) {
        Kind::Nil => Value::NIL.encode(out),
        Kind::Bool(value) => value.encode(out),
        Kind::Int(value) => write_integer(value, out),
        Kind::Float(value) if value.fract() == 0.0 && value.abs() <= u64::MAX as f64 => {
            write_integer(value as i128, out)
        }
        Kind::Float(value) => tagged(b'f', &value.to_be_bytes()),
        Kind::Str(bytes) => tagged(b's', bytes),
        Kind::Bin(bytes) => Bin(bytes).encode(out),
        Kind::Ext(tag, bytes) => tagged(b'x', &[&tag.to_be_bytes(), bytes].concat()),
        // Only bytes that were never checked nest this deeply.
        Kind::Array(_) | Kind::Map(_) if levels == 0 => tagged(b'r', std::mem::take(rest)),
        Kind::Array(items) => {
            array_header(out, items.len());
            (0..items.len()).for_each(|_| write(rest, levels - 1, out));
        }
        Kind::Map(entries) => write_map(rest, entries.len(), levels - 1, out),
    }
}

fn write_integer(value: i128, out: &mut Vec<u8>) {
    match i32::try_from(value) {
        Ok(small) => small.encode(out),
        Err(_) => out.extend([OWN, b'i'].into_iter().chain(value.to_be_bytes())),
    }
}

fn write_map(rest: &mut &[u8], len: usize, levels: usize, out: &mut Vec<u8>) {
    let start = out.len();
    // For each entry: where its key is, and where its value ends.
    let mut entries: Vec<(Range<usize>, usize)> = Vec::new();
    for _ in 0..len {
        let key_start = out.len();
        write(rest, levels, out);
        let key = key_start..out.len();
        let is_undefined = !rest.starts_with(Value::NIL.bytes()) && Value::trusted(rest).is_nil();
        write(rest, levels, out);
        if is_undefined { out.truncate(key_start) } else { entries.push((key, out.len())) }
    }
    // A stable sort, because the order of a repeated key decides which of its values a reader takes.
    entries.sort_by(|(one, _), (other, _)| out[one.clone()].cmp(&out[other.clone()]));
    let mut sorted = Vec::with_capacity(5 + out.len() - start);
    map_header(&mut sorted, entries.len());
    entries.into_iter().for_each(|(key, end)| sorted.extend_from_slice(&out[key.start..end]));
    out.truncate(start);
    if sorted.len() <= INLINE_MAP_BYTES {
        out.extend(sorted);
    } else {
        out.extend([OWN, b'm'].into_iter().chain(Sha256::digest(sorted)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(bytes: &[u8]) -> [u8; 32] {
        digest([Value::parse(bytes).unwrap()])
    }

    #[test]
    fn every_way_to_write_a_value_has_one_digest_and_no_other_value_has_it() {
        let spellings: [&[&[u8]]; 11] = [
            &[b"\x02", b"\xcc\x02", b"\xd3\0\0\0\0\0\0\0\x02", b"\xca\x40\0\0\0", b"\xcb\x40\0\0\0\0\0\0\0"],
            &[b"\xcf\0\0\0\x01\0\0\0\0", b"\xcb\x41\xf0\0\0\0\0\0\0"],
            // 2⁵³, and the integer after it, which no float holds.
            &[b"\xcf\0\x20\0\0\0\0\0\0", b"\xcb\x43\x40\0\0\0\0\0\0"],
            &[b"\xcf\0\x20\0\0\0\0\0\x01"],
            &[b"\xa12", b"\xd9\x012"],
            &[b"\xc4\x012"],
            &[b"\x82\xa1a\x01\xa1b\x02", b"\xde\0\x02\xa1b\x02\xa1a\x01", b"\x83\xa1c\xd4\0\0\xa1a\x01\xa1b\x02"],
            &[b"\x83\xa1a\x01\xa1b\x02\xa1c\xc0"],
            &[b"\x82\xa1a\x02\xa1b\x01"],
            &[b"\x82\xa1a\x01\xa1a\x02"],
            &[b"\x82\xa1a\x02\xa1a\x01"],
        ];
        for (index, same) in spellings.iter().enumerate() {
            assert!(same.iter().all(|bytes| of(bytes) == of(same[0])), "{same:x?}");
            assert!(spellings[..index].iter().all(|other| of(other[0]) != of(same[0])), "{same:x?}");
        }
    }

    #[test]
    fn the_form_that_is_hashed_never_changes() {
        let form = b"\x82\xc1s\xc4\x01a\x91\xc1f\xc4\x08\x3f\xe0\0\0\0\0\0\0\xc1s\xc4\x01b\x02";
        assert_eq!(of(b"\x82\xa1b\x02\xa1a\x91\xca\x3f\0\0\0"), <[u8; 32]>::from(Sha256::digest(form)));
    }
}
