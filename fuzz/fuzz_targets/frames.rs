//! A stream gives the same frames however it is cut, and no frame makes a parser panic.

#![no_main]

use bytes::{Bytes, BytesMut};
use semel_wire::command::Request;
use semel_wire::frame::{self, TooLarge};

const LIMIT: usize = 1024;

fn frames(stream: &[u8], piece: usize) -> (Vec<Bytes>, Option<TooLarge>) {
    let (mut buffer, mut bodies) = (BytesMut::new(), Vec::new());
    for bytes in stream.chunks(piece) {
        buffer.extend_from_slice(bytes);
        while let Some(next) = frame::split(&mut buffer, LIMIT).transpose() {
            match next {
                Ok(body) => bodies.push(body),
                Err(error) => return (bodies, Some(error)),
            }
        }
    }
    (bodies, None)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&piece, stream)) = input.split_first() else { return };
    let whole = frames(stream, usize::MAX);
    assert_eq!(frames(stream, usize::from(piece) + 1), whole);
    for body in whole.0 {
        assert_eq!(Request::parse(&body).id, Request::parse_auth(&body).0);
    }
});
