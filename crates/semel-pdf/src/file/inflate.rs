//! Decodes the streams that hold structure. Pages, fonts and images are copied as they are.

use std::borrow::Cow;
use std::io::Read;

use flate2::read::ZlibDecoder;

use super::{Dict, Value};
use crate::error::{Error, Result, malformed};

const MAX_DECODED_BYTES: usize = 64 << 20;

pub(crate) fn decode<'a>(dict: &Dict, data: &'a [u8]) -> Result<Cow<'a, [u8]>> {
    match sole(dict.get("Filter")) {
        Value::Null => return Ok(data.into()),
        filter if filter.is_name("FlateDecode") => {}
        _ => return Err(Error::Unsupported("its structure is compressed with something other than Flate".into())),
    }
    let mut decoded = Vec::new();
    let read = ZlibDecoder::new(data).take(MAX_DECODED_BYTES as u64 + 1).read_to_end(&mut decoded);
    if read.map_err(|error| malformed(format!("a stream cannot be unpacked ({error})")))? > MAX_DECODED_BYTES {
        return Err(Error::Unsupported(format!("a stream unpacks to more than {} MiB", MAX_DECODED_BYTES >> 20)));
    }
    let Value::Dict(parameters) = sole(dict.get("DecodeParms")) else { return Ok(decoded.into()) };
    let number = |key, default| parameters.get(key).number().unwrap_or(default);
    match (number("Predictor", 1), number("Colors", 1), number("BitsPerComponent", 8), number("Columns", 1)) {
        (1, ..) => Ok(decoded.into()),
        (10..=15, 1, 8, columns @ 1..=MAX_DECODED_BYTES) => undo_png_prediction(&decoded, columns).map(Cow::from),
        _ => Err(Error::Unsupported("its structure is compressed with an unusual predictor".into())),
    }
}

fn sole<'v, 'a>(value: &'v Value<'a>) -> &'v Value<'a> {
    if let [item] = value.items() { item } else { value }
}

fn undo_png_prediction(rows: &[u8], columns: usize) -> Result<Vec<u8>> {
    let mut out: Vec<u8> = Vec::with_capacity(rows.len());
    for row in rows.chunks_exact(columns + 1) {
        let (mut left, mut corner) = (0, 0);
        for byte in &row[1..] {
            let above = out.len().checked_sub(columns).map_or(0, |index| i16::from(out[index]));
            let predicted = match row[0] {
                0 => 0,
                1 => left,
                2 => above,
                3 => (left + above) / 2,
                4 => [left, above, corner].into_iter().min_by_key(|n| (left + above - corner - n).abs()).unwrap_or(0),
                _ => return Err(malformed("a stream names an unknown predictor")),
            };
            let byte = byte.wrapping_add(predicted as u8);
            out.push(byte);
            (left, corner) = (i16::from(byte), above);
        }
    }
    Ok(out)
}

#[test]
fn each_predictor_is_undone() {
    let rows = [0, 10, 20, 1, 5, 1, 2, 1, 1, 3, 1, 1, 4, 1, 1];
    assert_eq!(undo_png_prediction(&rows, 2).unwrap(), [10, 20, 5, 6, 6, 7, 4, 6, 5, 7]);
}
