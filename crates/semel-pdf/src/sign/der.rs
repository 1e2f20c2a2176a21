//! DER as tags and bytes. Typed decoders sort sets and drop defaults, which breaks the signatures over them.

use x509_cert::spki::ObjectIdentifier as Oid;

pub(super) const BOOLEAN: u8 = 0x01;
pub(super) const INTEGER: u8 = 0x02;
pub(super) const BIT_STRING: u8 = 0x03;
pub(super) const OCTET_STRING: u8 = 0x04;
pub(super) const NULL: u8 = 0x05;
const OID: u8 = 0x06;
pub(super) const UTF8_STRING: u8 = 0x0C;
pub(super) const GENERALIZED_TIME: u8 = 0x18;
pub(super) const SEQUENCE: u8 = 0x30;
pub(super) const SET: u8 = 0x31;
pub(super) const FIELD_0: u8 = 0xA0;
pub(super) const FIELD_1: u8 = 0xA1;

pub(super) fn encode(tag: u8, content: &[&[u8]]) -> Vec<u8> {
    let length: usize = content.iter().map(|part| part.len()).sum();
    let mut out = vec![tag];
    if length < 0x80 {
        out.push(length as u8);
    } else {
        let digits = &length.to_be_bytes()[length.leading_zeros() as usize / 8..];
        out.push(0x80 | digits.len() as u8);
        out.extend(digits);
    }
    content.iter().for_each(|part| out.extend_from_slice(part));
    out
}

pub(super) fn sequence(fields: &[&[u8]]) -> Vec<u8> {
    encode(SEQUENCE, fields)
}

pub(super) fn set_of(tag: u8, mut items: Vec<&[u8]>) -> Vec<u8> {
    items.sort_unstable();
    encode(tag, &items)
}

pub(super) fn oid(oid: Oid) -> Vec<u8> {
    encode(OID, &[oid.as_bytes()])
}

/// Takes big-endian digits without a sign.
pub(super) fn integer(mut digits: &[u8]) -> Vec<u8> {
    while let [0, rest @ ..] = digits {
        digits = rest;
    }
    encode(INTEGER, &[if digits.first().is_none_or(|&first| first >= 0x80) { &[0] } else { &[] }, digits])
}

#[derive(Clone, Copy)]
pub(super) struct Item<'a> {
    pub(super) tag: u8,
    pub(super) content: &'a [u8],
    pub(super) whole: &'a [u8],
}

/// Items that follow one another. It ends early at one that is cut off.
#[derive(Clone, Copy, Default)]
pub(super) struct Items<'a>(pub(super) &'a [u8]);

impl<'a> Iterator for Items<'a> {
    type Item = Item<'a>;

    fn next(&mut self) -> Option<Item<'a>> {
        let (&[tag, first], rest) = self.0.split_first_chunk()?;
        let (length, rest) = match usize::from(first) {
            short @ ..=0x7F => (short, rest),
            long @ 0x81..=0x84 => {
                let (digits, rest) = rest.split_at_checked(long - 0x80)?;
                (digits.iter().fold(0, |length, &digit| length << 8 | usize::from(digit)), rest)
            }
            _ => return None,
        };
        let (content, rest) = rest.split_at_checked(length)?;
        let whole = &self.0[..self.0.len() - rest.len()];
        self.0 = rest;
        Some(Item { tag, content, whole })
    }
}

impl<'a> Items<'a> {
    /// Moves on only if the next item has this tag, so it serves for optional fields too.
    pub(super) fn item(&mut self, tag: u8) -> Option<Item<'a>> {
        if self.0.first() == Some(&tag) { self.next() } else { None }
    }

    pub(super) fn content(&mut self, tag: u8) -> Option<&'a [u8]> {
        self.item(tag).map(|item| item.content)
    }

    pub(super) fn enter(&mut self, tag: u8) -> Option<Self> {
        self.content(tag).map(Self)
    }

    pub(super) fn oid(&mut self) -> Option<Oid> {
        Oid::from_bytes(self.content(OID)?).ok()
    }

    /// An `AlgorithmIdentifier` without its parameters.
    pub(super) fn algorithm(&mut self) -> Option<Oid> {
        self.enter(SEQUENCE)?.oid()
    }
}

#[test]
fn lengths_and_integers_take_their_shortest_form() {
    for (length, header) in [(127, &[4, 127][..]), (128, &[4, 0x81, 128]), (256, &[4, 0x82, 1, 0])] {
        let encoded = encode(OCTET_STRING, &[&vec![7; length]]);
        assert!(encoded.starts_with(header));
        assert_eq!(Items(&encoded).content(OCTET_STRING).map(<[u8]>::len), Some(length));
        assert!(Items(&encoded[..encoded.len() - 1]).next().is_none());
    }
    assert_eq!([&[0, 0][..], &[0, 0x7F], &[0x80]].map(integer), [&[2, 1, 0][..], &[2, 1, 0x7F], &[2, 2, 0, 0x80]]);
}
