//! Framing: a big-endian `u32` byte count, then that many bytes.
//!
//! ```
//! use semel_wire::{frame, msgpack::MapWriter};
//!
//! let mut out = Vec::new();
//! frame::write(&mut out, |body| {
//!     MapWriter::new(body).put("cmd", "Ping");
//! })?;
//! let mut received = bytes::BytesMut::from(&out[..]);
//! assert_eq!(frame::split(&mut received, frame::MAX_BYTES)?.unwrap(), out[frame::HEADER_BYTES..]);
//! # Ok::<(), frame::TooLarge>(())
//! ```

use bytes::{Buf, Bytes, BytesMut};

/// The size of the byte count in front of every body.
pub const HEADER_BYTES: usize = 4;

/// The largest body that either side may send.
pub const MAX_BYTES: usize = 64 * 1024 * 1024;

/// A frame is longer than the limit. A reader cannot find the next frame after this, and must close the connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("Frame too large: {bytes} bytes exceeds maximum {limit}")]
#[non_exhaustive]
pub struct TooLarge {
    /// The length of the body.
    pub bytes: usize,
    /// The limit that it passed.
    pub limit: usize,
}

/// The length of the body that `buffer` starts with, or `None` until the whole header is there.
pub fn body_len(buffer: &[u8], limit: usize) -> Result<Option<usize>, TooLarge> {
    let Some(header) = buffer.first_chunk() else { return Ok(None) };
    let bytes = u32::from_be_bytes(*header) as usize;
    if bytes > limit { Err(TooLarge { bytes, limit }) } else { Ok(Some(bytes)) }
}

/// Takes the first body out of `buffer`, or `None` until all of it is there.
///
/// Reserves no memory, so a peer cannot make us allocate by announcing a length.
pub fn split(buffer: &mut BytesMut, limit: usize) -> Result<Option<Bytes>, TooLarge> {
    match body_len(buffer, limit)? {
        Some(len) if buffer.len() - HEADER_BYTES >= len => {
            buffer.advance(HEADER_BYTES);
            Ok(Some(buffer.split_to(len).freeze()))
        }
        _ => Ok(None),
    }
}

/// Appends one frame to `out`, with the body that `body` appends. On an error `out` is left as it was.
pub fn write<T>(out: &mut Vec<u8>, body: impl FnOnce(&mut Vec<u8>) -> T) -> Result<T, TooLarge> {
    let start = out.len();
    out.extend_from_slice(&[0; HEADER_BYTES]);
    let value = body(out);
    let bytes = out.len() - start - HEADER_BYTES;
    if bytes > MAX_BYTES {
        out.truncate(start);
        return Err(TooLarge { bytes, limit: MAX_BYTES });
    }
    out[start..start + HEADER_BYTES].copy_from_slice(&(bytes as u32).to_be_bytes());
    Ok(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_arrive_whole_however_the_stream_is_cut() {
        let mut stream = Vec::new();
        for body in [&b"one"[..], b"", b"three"] {
            write(&mut stream, |out| out.extend_from_slice(body)).unwrap();
        }
        for piece in 1..=stream.len() {
            let (mut buffer, mut bodies) = (BytesMut::new(), Vec::new());
            for bytes in stream.chunks(piece) {
                buffer.extend_from_slice(bytes);
                while let Some(body) = split(&mut buffer, MAX_BYTES).unwrap() {
                    bodies.push(body);
                }
            }
            assert_eq!(bodies, [&b"one"[..], b"", b"three"]);
        }
    }

    #[test]
    fn a_length_past_the_limit_is_refused_from_the_header_alone() {
        let mut buffer = BytesMut::from(&[4, 0, 0, 1][..]);
        let error = split(&mut buffer, MAX_BYTES).unwrap_err();
        assert_eq!(error.to_string(), "Frame too large: 67108865 bytes exceeds maximum 67108864");
        assert_eq!(split(&mut BytesMut::from(&[4, 0, 0, 0][..]), MAX_BYTES), Ok(None));
    }

    #[test]
    fn an_oversized_body_is_not_written() {
        let mut out = vec![7];
        assert!(write(&mut out, |out| out.resize(out.len() + MAX_BYTES + 1, 0)).is_err());
        assert_eq!(out, [7]);
    }
}
