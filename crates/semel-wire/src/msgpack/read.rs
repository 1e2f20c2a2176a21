use std::borrow::Cow;
use std::fmt;

/// How deeply maps and arrays may nest in one message, the message itself included.
pub const MAX_DEPTH: usize = 256;

/// Why some bytes are not exactly one MessagePack value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Malformed {
    /// The bytes end inside a value, or hold the unassigned marker `c1`.
    #[error("not a whole MessagePack value")]
    Incomplete,
    /// More bytes follow the value.
    #[error("bytes follow the MessagePack value")]
    Trailing,
    /// Maps and arrays nest deeper than [`MAX_DEPTH`].
    #[error("maps and arrays nest deeper than {MAX_DEPTH} levels")]
    TooDeep,
}

/// One checked value, still in its encoded form. Copying it copies a reference.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Value<'a>(&'a [u8]);

/// The outermost layer of a [`Value`].
#[derive(Debug, Clone)]
pub enum Kind<'a> {
    /// Nil, or extension type 0.
    Nil,
    /// A boolean.
    Bool(bool),
    /// An integer of any width.
    Int(i128),
    /// A float of either width.
    Float(f64),
    /// A string. Its bytes are not checked, because JavaScript peers can send half of a surrogate pair.
    Str(&'a [u8]),
    /// Bytes.
    Bin(&'a [u8]),
    /// An array.
    Array(Items<'a>),
    /// A map.
    Map(Entries<'a>),
    /// An extension type other than 0, and its bytes.
    Ext(i8, &'a [u8]),
}

/// The layout of one item: where its own bytes start and end, and how many values nest directly in it.
struct Head {
    start: usize,
    end: usize,
    nested: usize,
}

#[inline(always)]
fn head(bytes: &[u8]) -> Option<Head> {
    let (&marker, rest) = bytes.split_first()?;
    let count = |width: usize| Some(rest.get(..width)?.iter().fold(0, |count, &byte| count << 8 | usize::from(byte)));
    let (start, len, nested) = match marker {
        0x00..=0x7f | 0xc0 | 0xc2 | 0xc3 | 0xe0..=0xff => (1, 0, 0),
        0x80..=0x8f => (1, 0, usize::from(marker & 0x0f) * 2),
        0x90..=0x9f => (1, 0, usize::from(marker & 0x0f)),
        0xa0..=0xbf => (1, usize::from(marker & 0x1f), 0),
        0xc1 => return None,
        0xc4 | 0xd9 => (2, count(1)?, 0),
        0xc5 | 0xda => (3, count(2)?, 0),
        0xc6 | 0xdb => (5, count(4)?, 0),
        0xc7 => (3, count(1)?, 0),
        0xc8 => (4, count(2)?, 0),
        0xc9 => (6, count(4)?, 0),
        0xcc | 0xd0 => (1, 1, 0),
        0xcd | 0xd1 => (1, 2, 0),
        0xca | 0xce | 0xd2 => (1, 4, 0),
        0xcb | 0xcf | 0xd3 => (1, 8, 0),
        0xd4..=0xd8 => (2, 1 << (marker - 0xd4), 0),
        0xdc => (3, 0, count(2)?),
        0xdd => (5, 0, count(4)?),
        0xde => (3, 0, count(2)? * 2),
        0xdf => (5, 0, count(4)?.checked_mul(2)?),
    };
    let end = len.checked_add(start)?;
    // Every nested value takes a byte at least, so a count never exceeds the input and is safe to allocate for.
    (end.checked_add(nested)? <= bytes.len()).then_some(Head { start, end, nested })
}

/// By marker, the size of a scalar or short string, or 0. Nearly every item of a job is one, and a lookup steps over it
/// without a branch that the processor could guess wrong.
static PLAIN_SIZE: [u8; 256] = {
    let (mut sizes, mut marker) = ([0; 256], 0);
    while marker < sizes.len() {
        sizes[marker] = match marker as u8 {
            0x00..=0x7f | 0xc0 | 0xc2 | 0xc3 | 0xe0..=0xff => 1,
            short @ 0xa0..=0xbf => 1 + (short & 0x1f),
            number @ 0xcc..=0xd3 => 1 + (1 << (number & 3)),
            0xcb => 9,
            _ => 0,
        };
        marker += 1;
    }
    sizes
};

/// The size of the first item by itself, and how many values nest directly in it.
#[inline(always)]
fn step(bytes: &[u8]) -> Option<(usize, usize)> {
    match usize::from(PLAIN_SIZE[usize::from(*bytes.first()?)]) {
        0 => head(bytes).map(|head| (head.end, head.nested)),
        size => (size <= bytes.len()).then_some((size, 0)),
    }
}

/// Splits the first value off bytes that were checked before.
#[inline]
pub(crate) fn take<'a>(bytes: &mut &'a [u8]) -> Option<Value<'a>> {
    let size = match PLAIN_SIZE[usize::from(*bytes.first()?)] {
        0 => whole_size(bytes)?,
        size => size.into(),
    };
    let (value, rest) = bytes.split_at_checked(size)?;
    *bytes = rest;
    Some(Value(value))
}

/// Splits the outermost layer of the first value off bytes that were checked before, leaving what nests in it.
pub(super) fn take_head<'a>(bytes: &mut &'a [u8]) -> Kind<'a> {
    let kind = Value(bytes).kind();
    *bytes = step(bytes).map_or(&[], |(size, _)| &bytes[size..]);
    kind
}

fn whole_size(bytes: &[u8]) -> Option<usize> {
    let (mut at, mut pending) = (0, 1);
    while pending > 0 {
        let (size, nested) = step(bytes.get(at..)?)?;
        at += size;
        pending = pending - 1 + nested;
    }
    Some(at)
}

impl<'a> Value<'a> {
    /// The nil value.
    pub const NIL: Value<'static> = Value(&[0xc0]);

    /// Checks that `bytes` hold exactly one value, in one pass and without recursion.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        Self::parse_to_depth::<MAX_DEPTH>(bytes)
    }

    pub(crate) fn parse_to_depth<const DEPTH: usize>(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut outer = [0_u32; DEPTH];
        let (mut depth, mut at, mut left) = (0, 0, 1_u32);
        loop {
            let (size, nested) = step(&bytes[at..]).ok_or(Malformed::Incomplete)?;
            at += size;
            left -= 1;
            if nested > 0 {
                *outer.get_mut(depth).ok_or(Malformed::TooDeep)? = left;
                depth += 1;
                left = u32::try_from(nested).map_err(|_| Malformed::Incomplete)?;
            }
            while left == 0 {
                if depth == 0 {
                    return if at == bytes.len() { Ok(Self(bytes)) } else { Err(Malformed::Trailing) };
                }
                depth -= 1;
                left = outer[depth];
            }
        }
    }

    /// Wraps bytes that [`parse`](Self::parse) accepted earlier or that [`Encode`](super::Encode) wrote.
    ///
    /// Reading other bytes through this gives meaningless values, but never a panic.
    pub fn trusted(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    /// The encoded bytes, exactly as they arrived.
    pub fn bytes(self) -> &'a [u8] {
        self.0
    }

    /// Decodes the outermost layer.
    #[inline]
    pub fn kind(self) -> Kind<'a> {
        let Some(head) = head(self.0) else { return Kind::Nil };
        let (marker, own, rest) = (self.0[0], &self.0[head.start..head.end], &self.0[head.end..]);
        let bits = || own.iter().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        match marker {
            0x00..=0x7f | 0xe0..=0xff => Kind::Int((marker as i8).into()),
            0x80..=0x8f | 0xde | 0xdf => Kind::Map(Entries(Items { rest, left: head.nested })),
            0x90..=0x9f | 0xdc | 0xdd => Kind::Array(Items { rest, left: head.nested }),
            0xa0..=0xbf | 0xd9..=0xdb => Kind::Str(own),
            0xc0 | 0xc1 => Kind::Nil,
            0xc2 | 0xc3 => Kind::Bool(marker == 0xc3),
            0xc4..=0xc6 => Kind::Bin(own),
            0xc7..=0xc9 | 0xd4..=0xd8 => match self.0[head.start - 1] as i8 {
                0 => Kind::Nil,
                tag => Kind::Ext(tag, own),
            },
            0xca => Kind::Float(f32::from_bits(bits() as u32).into()),
            0xcb => Kind::Float(f64::from_bits(bits())),
            0xcc..=0xcf => Kind::Int(bits().into()),
            0xd0..=0xd3 => {
                let unused = 64 - 8 * own.len();
                Kind::Int(((bits() << unused) as i64 >> unused).into())
            }
        }
    }

    /// Whether this is nil or "undefined".
    #[inline]
    pub fn is_nil(self) -> bool {
        match self.0.first() {
            Some(&marker) if PLAIN_SIZE[usize::from(marker)] > 0 => marker == 0xc0,
            _ => matches!(self.kind(), Kind::Nil),
        }
    }

    /// The boolean, if this is one.
    pub fn as_bool(self) -> Option<bool> {
        if let Kind::Bool(value) = self.kind() { Some(value) } else { None }
    }

    /// Any integer or float, as the nearest float.
    pub fn as_f64(self) -> Option<f64> {
        match self.kind() {
            Kind::Int(value) => Some(value as f64),
            Kind::Float(value) => Some(value),
            _ => None,
        }
    }

    /// An integer that fits, or a float that is a whole number and fits.
    pub fn as_i64(self) -> Option<i64> {
        match self.kind() {
            Kind::Int(value) => value.try_into().ok(),
            Kind::Float(value) if value.fract() == 0.0 && value.abs() < i64::MAX as f64 => Some(value as i64),
            _ => None,
        }
    }

    /// The string, if this is one and is valid UTF-8.
    #[inline]
    pub fn as_str(self) -> Option<&'a str> {
        if let Kind::Str(bytes) = self.kind() { str::from_utf8(bytes).ok() } else { None }
    }

    /// The string, with U+FFFD in place of anything that is not UTF-8. For text that only people read.
    pub fn as_text(self) -> Option<Cow<'a, str>> {
        if let Kind::Str(bytes) = self.kind() { Some(String::from_utf8_lossy(bytes)) } else { None }
    }

    /// The items, if this is an array.
    pub fn as_array(self) -> Option<Items<'a>> {
        if let Kind::Array(items) = self.kind() { Some(items) } else { None }
    }

    /// The entries, if this is a map.
    pub fn as_map(self) -> Option<Entries<'a>> {
        if let Kind::Map(entries) = self.kind() { Some(entries) } else { None }
    }

    /// The first value under `key`, if this is a map and has one that is not nil.
    ///
    /// Each call walks the map. To read many keys, walk [`Entries::named`] once.
    pub fn get(self, key: &str) -> Option<Value<'a>> {
        self.get_raw(key).filter(|value| !value.is_nil())
    }

    /// Like [`get`](Self::get), for the few fields where nil is a value: only "undefined" counts as absent.
    pub fn get_nullable(self, key: &str) -> Option<Value<'a>> {
        self.get_raw(key).filter(|value| *value == Value::NIL || !value.is_nil())
    }

    fn get_raw(self, key: &str) -> Option<Value<'a>> {
        let is_key = |name: Value<'_>| matches!(name.kind(), Kind::Str(name) if name == key.as_bytes());
        self.as_map()?.find(|(name, _)| is_key(*name)).map(|(_, value)| value)
    }
}

impl fmt::Debug for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind() {
            Kind::Nil => f.write_str("nil"),
            Kind::Bool(value) => value.fmt(f),
            Kind::Int(value) => value.fmt(f),
            Kind::Float(value) => value.fmt(f),
            Kind::Str(bytes) => String::from_utf8_lossy(bytes).fmt(f),
            Kind::Bin(bytes) => write!(f, "bin{bytes:02x?}"),
            Kind::Array(items) => f.debug_list().entries(items).finish(),
            Kind::Map(entries) => f.debug_map().entries(entries).finish(),
            Kind::Ext(tag, bytes) => write!(f, "ext{tag}{bytes:02x?}"),
        }
    }
}

/// The items of an array.
#[derive(Debug, Clone, Default)]
pub struct Items<'a> {
    rest: &'a [u8],
    left: usize,
}

impl<'a> Iterator for Items<'a> {
    type Item = Value<'a>;

    #[inline]
    fn next(&mut self) -> Option<Value<'a>> {
        self.left = self.left.checked_sub(1)?;
        take(&mut self.rest)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl ExactSizeIterator for Items<'_> {}

/// The keys and values of a map, in the order they were written.
#[derive(Debug, Clone, Default)]
pub struct Entries<'a>(Items<'a>);

impl<'a> Entries<'a> {
    /// Only the entries whose key is a string.
    pub fn named(self) -> impl Iterator<Item = (&'a str, Value<'a>)> + Clone {
        self.filter_map(|(key, value)| Some((key.as_str()?, value)))
    }
}

impl<'a> Iterator for Entries<'a> {
    type Item = (Value<'a>, Value<'a>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        Some((self.0.next()?, self.0.next()?))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.0.left / 2, Some(self.0.left / 2))
    }
}

impl ExactSizeIterator for Entries<'_> {}

#[cfg(test)]
mod tests {
    #[test]
    fn the_lookup_agrees_with_the_full_layout() {
        for marker in 0..=u8::MAX {
            for len in 0..40 {
                let bytes = [vec![marker], vec![0; len]].concat();
                assert_eq!(super::step(&bytes), super::head(&bytes).map(|head| (head.end, head.nested)), "{marker:x}");
            }
        }
    }
}
