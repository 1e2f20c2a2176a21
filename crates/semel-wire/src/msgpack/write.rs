use std::borrow::Cow;

use super::Value;

/// Something that can be written as one MessagePack value, following the number rule.
pub trait Encode {
    /// Appends exactly one value to `out`.
    fn encode(&self, out: &mut Vec<u8>);
}

/// Encodes one value into a new buffer.
pub fn to_vec(value: impl Encode) -> Vec<u8> {
    let mut out = Vec::new();
    value.encode(&mut out);
    out
}

/// Nil.
#[derive(Debug, Clone, Copy)]
pub struct Nil;

/// "Undefined": extension type 0. Only a broker writes it, where nil would be a real value.
#[derive(Debug, Clone, Copy)]
pub struct Undefined;

/// Bytes, written in the `bin` format.
#[derive(Debug, Clone, Copy)]
pub struct Bin<'a>(pub &'a [u8]);

/// One value that is encoded already, copied as it is.
#[derive(Debug, Clone, Copy)]
pub struct Raw<'a>(pub &'a [u8]);

/// Writes a 16-bit length after `marker`, or a 32-bit one after the marker that follows it.
fn wide_header(out: &mut Vec<u8>, marker: u8, len: usize) {
    if let Ok(len) = u16::try_from(len) {
        out.push(marker);
        out.extend_from_slice(&len.to_be_bytes());
    } else {
        // A longer value is far past the frame limit, which refuses it.
        out.push(marker + 1);
        out.extend_from_slice(&(len as u32).to_be_bytes());
    }
}

/// Starts an array. The caller writes exactly `len` values after it.
pub fn array_header(out: &mut Vec<u8>, len: usize) {
    if len < 16 { out.push(0x90 | len as u8) } else { wide_header(out, 0xdc, len) }
}

/// Starts a map. The caller writes exactly `len` keys after it, each followed by its value.
pub fn map_header(out: &mut Vec<u8>, len: usize) {
    if len < 16 { out.push(0x80 | len as u8) } else { wide_header(out, 0xde, len) }
}

impl Encode for Nil {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        out.push(0xc0);
    }
}

impl Encode for Undefined {
    fn encode(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&[0xd4, 0, 0]);
    }
}

impl Encode for Bin<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        match u8::try_from(self.0.len()) {
            Ok(len) => out.extend_from_slice(&[0xc4, len]),
            Err(_) => wide_header(out, 0xc5, self.0.len()),
        }
        out.extend_from_slice(self.0);
    }
}

impl Encode for Raw<'_> {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.0);
    }
}

impl Encode for Value<'_> {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.bytes());
    }
}

impl Encode for bool {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        out.push(0xc2 | u8::from(*self));
    }
}

impl Encode for i32 {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        let [a, b, c, d] = self.to_be_bytes();
        match *self {
            -32..=0x7f => out.push(d),
            0x80..=0xff => out.extend_from_slice(&[0xcc, d]),
            0x100..=0xffff => out.extend_from_slice(&[0xcd, c, d]),
            0x1_0000.. => out.extend_from_slice(&[0xce, a, b, c, d]),
            -0x80..=-33 => out.extend_from_slice(&[0xd0, d]),
            -0x8000..=-0x81 => out.extend_from_slice(&[0xd1, c, d]),
            ..=-0x8001 => out.extend_from_slice(&[0xd2, a, b, c, d]),
        }
    }
}

impl Encode for f64 {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        let whole = *self as i32;
        if f64::from(whole) == *self {
            whole.encode(out);
        } else {
            let mut bytes = [0xcb; 9];
            bytes[1..].copy_from_slice(&self.to_be_bytes());
            out.extend_from_slice(&bytes);
        }
    }
}

macro_rules! encode_as_number {
    ($($type:ty),*) => {$(
        impl Encode for $type {
            #[inline]
            fn encode(&self, out: &mut Vec<u8>) {
                (*self as f64).encode(out);
            }
        }
    )*};
}
encode_as_number!(u8, u16, u32, u64, usize, i64);

impl Encode for str {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        match self.len() {
            len @ 0..32 => out.push(0xa0 | len as u8),
            len @ 32..256 => out.extend_from_slice(&[0xd9, len as u8]),
            len => wide_header(out, 0xda, len),
        }
        out.extend_from_slice(self.as_bytes());
    }
}

impl Encode for String {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        self.as_str().encode(out);
    }
}

impl Encode for Cow<'_, str> {
    fn encode(&self, out: &mut Vec<u8>) {
        str::encode(self, out);
    }
}

impl<T: Encode + ?Sized> Encode for &T {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        T::encode(self, out);
    }
}

impl<T: Encode> Encode for Option<T> {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Some(value) => value.encode(out),
            None => Nil.encode(out),
        }
    }
}

impl<T: Encode> Encode for [T] {
    fn encode(&self, out: &mut Vec<u8>) {
        array_header(out, self.len());
        self.iter().for_each(|item| item.encode(out));
    }
}

impl<T: Encode, const N: usize> Encode for [T; N] {
    fn encode(&self, out: &mut Vec<u8>) {
        self.as_slice().encode(out);
    }
}

impl<T: Encode> Encode for Vec<T> {
    fn encode(&self, out: &mut Vec<u8>) {
        self.as_slice().encode(out);
    }
}

/// A map or array of unknown length: a 16-bit header that is filled in, and widened if need be, on drop.
#[derive(Debug)]
struct Open<'a> {
    out: &'a mut Vec<u8>,
    start: usize,
    len: u32,
}

impl<'a> Open<'a> {
    #[inline]
    fn new(out: &'a mut Vec<u8>, marker: u8) -> Self {
        let start = out.len();
        out.extend_from_slice(&[marker, 0, 0]);
        Self { out, start, len: 0 }
    }
}

impl Drop for Open<'_> {
    #[inline]
    fn drop(&mut self) {
        let count = self.start + 1..self.start + 3;
        if let Ok(len) = u16::try_from(self.len) {
            self.out[count].copy_from_slice(&len.to_be_bytes());
        } else {
            self.out[self.start] += 1;
            self.out.splice(count, self.len.to_be_bytes());
        }
    }
}

/// Writes a map entry by entry. The map is complete when the writer is dropped.
#[derive(Debug)]
pub struct MapWriter<'a>(Open<'a>);

impl<'a> MapWriter<'a> {
    /// Starts a map at the end of `out`.
    #[inline]
    pub fn new(out: &'a mut Vec<u8>) -> Self {
        Self(Open::new(out, 0xde))
    }

    /// Adds an entry. `None` is written as nil.
    #[inline]
    pub fn put(&mut self, key: &str, value: impl Encode) -> &mut Self {
        value.encode(self.entry(key));
        self
    }

    /// Adds an entry if there is a value, and leaves the key out otherwise.
    #[inline]
    pub fn put_some(&mut self, key: &str, value: Option<impl Encode>) -> &mut Self {
        match value {
            Some(value) => self.put(key, value),
            None => self,
        }
    }

    /// Adds an entry whose value is a map.
    #[inline]
    pub fn map(&mut self, key: &str) -> MapWriter<'_> {
        MapWriter::new(self.entry(key))
    }

    /// Adds an entry whose value is an array.
    #[inline]
    pub fn array(&mut self, key: &str) -> ArrayWriter<'_> {
        ArrayWriter::new(self.entry(key))
    }

    /// Adds a key. The caller appends exactly one value to the buffer that this returns.
    #[inline]
    pub fn entry(&mut self, key: &str) -> &mut Vec<u8> {
        key.encode(self.0.out);
        self.entries(1)
    }

    /// Counts `len` entries, which the caller appends in their encoded form to the buffer that this returns.
    #[inline]
    pub fn entries(&mut self, len: u32) -> &mut Vec<u8> {
        self.0.len += len;
        self.0.out
    }
}

/// Writes an array item by item. The array is complete when the writer is dropped.
#[derive(Debug)]
pub struct ArrayWriter<'a>(Open<'a>);

impl<'a> ArrayWriter<'a> {
    /// Starts an array at the end of `out`.
    #[inline]
    pub fn new(out: &'a mut Vec<u8>) -> Self {
        Self(Open::new(out, 0xdc))
    }

    /// Adds an item.
    #[inline]
    pub fn push(&mut self, value: impl Encode) -> &mut Self {
        value.encode(self.item());
        self
    }

    /// Adds an item that is a map.
    #[inline]
    pub fn map(&mut self) -> MapWriter<'_> {
        MapWriter::new(self.item())
    }

    /// Counts an item. The caller appends exactly one value to the buffer that this returns.
    #[inline]
    pub fn item(&mut self) -> &mut Vec<u8> {
        self.0.len += 1;
        self.0.out
    }
}
