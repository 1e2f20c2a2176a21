//! Reads the cross-reference sections, which say where each object is (ISO 32000-1, 7.5).

use std::collections::{HashMap, HashSet};

use super::parser::Parser;
use super::{Dict, IndexStyle, MAX_OBJECT_NUMBER, Value, inflate};
use crate::error::{Error, Result, malformed};

/// Each save of a file adds one section.
const MAX_SECTIONS: usize = 1000;

#[derive(Clone, Copy)]
pub(super) enum Place {
    Free,
    At { offset: usize, generation: u16 },
    Packed { stream: u32 },
}

pub(super) struct Index<'a> {
    pub(super) places: HashMap<u32, Place>,
    /// That of the newest section.
    pub(super) trailer: Dict<'a>,
    /// Where the newest section starts.
    pub(super) start: usize,
    pub(super) style: IndexStyle,
}

impl<'a> Index<'a> {
    pub(super) fn read(bytes: &'a [u8]) -> Result<Self> {
        let tail = bytes.len().saturating_sub(1024);
        let found =
            memchr::memmem::rfind(&bytes[tail..], b"startxref").ok_or_else(|| malformed("its end is missing"))?;
        let start = Parser::new(bytes, tail + found + "startxref".len()).integer()?;

        let mut places = HashMap::new();
        let (trailer, style) = section(bytes, start, &mut places)?;
        let mut seen = HashSet::from([start]);
        let mut previous = trailer.get("Prev").number();
        while let Some(offset) = previous {
            if !seen.insert(offset) {
                return Err(malformed("its revisions form a loop"));
            }
            if seen.len() > MAX_SECTIONS {
                return Err(Error::Unsupported(format!("it has more than {MAX_SECTIONS} revisions")));
            }
            previous = section(bytes, offset, &mut places)?.0.get("Prev").number();
        }
        Ok(Self { places, trailer, start, style })
    }
}

/// Sections are read from the newest on, so an object's first place is the one that counts.
fn note(places: &mut HashMap<u32, Place>, number: u64, place: Place) -> Result<()> {
    if number > u64::from(MAX_OBJECT_NUMBER) {
        return Err(Error::Unsupported(format!("it has more than {MAX_OBJECT_NUMBER} objects")));
    }
    places.entry(number as u32).or_insert(place);
    Ok(())
}

fn section<'a>(bytes: &'a [u8], offset: usize, places: &mut HashMap<u32, Place>) -> Result<(Dict<'a>, IndexStyle)> {
    let mut parser = Parser::new(bytes, offset);
    if !parser.eat("xref") {
        return Ok((stream_section(parser, places)?, IndexStyle::Stream));
    }
    let mut free = Vec::new();
    while !parser.eat("trailer") {
        let (first, count): (u32, u32) = (parser.integer()?, parser.integer()?);
        places.reserve((count as usize).min(bytes.len() / 20));
        for number in (u64::from(first)..).take(count as usize) {
            let (offset, generation): (_, u32) = (parser.integer()?, parser.integer()?);
            match (parser.word(), u16::try_from(generation)) {
                (b"n", Ok(generation)) if offset > 0 => note(places, number, Place::At { offset, generation })?,
                (b"n" | b"f", _) => free.push(number),
                _ => return Err(parser.expected("an entry of the index")),
            }
        }
    }
    let Value::Dict(trailer) = parser.value()? else { return Err(parser.expected("a trailer")) };
    // A hybrid file hides its packed objects from old readers by listing them as free.
    if let Some(offset) = trailer.get("XRefStm").number() {
        stream_section(Parser::new(bytes, offset), places)?;
    }
    free.into_iter().try_for_each(|number| note(places, number, Place::Free))?;
    Ok((trailer, IndexStyle::Table))
}

fn stream_section<'a>(mut parser: Parser<'a>, places: &mut HashMap<u32, Place>) -> Result<Dict<'a>> {
    let damaged = || malformed("its index is damaged");
    parser.object_header()?;
    let Value::Dict(dict) = parser.value()? else { return Err(damaged()) };
    let length = dict.get("Length").number().filter(|_| parser.eat("stream")).ok_or_else(damaged)?;
    let data = inflate::decode(&dict, parser.stream_data(length)?)?;

    let widths: Option<Vec<usize>> = dict.get("W").items().iter().map(Value::number).collect();
    let Some(&[kind_width @ 0..=8, first_width @ 1..=8, second_width @ 0..=8]) = widths.as_deref() else {
        return Err(damaged());
    };
    let whole = [Value::word(0), dict.get("Size").clone()];
    let ranges = if dict.has("Index") { dict.get("Index").items() } else { &whole };
    let field = |bytes: &[u8]| bytes.iter().fold(0, |field, &byte| field << 8 | u64::from(byte));
    let mut rows = data.chunks_exact(kind_width + first_width + second_width);
    for [first, count] in ranges.as_chunks().0 {
        let (first, count) = first.number::<u32>().zip(count.number()).ok_or_else(damaged)?;
        for number in (u64::from(first)..).take(count) {
            let (kind, fields) = rows.next().ok_or_else(damaged)?.split_at(kind_width);
            let (first, second) = (field(&fields[..first_width]), field(&fields[first_width..]));
            let place = match if kind.is_empty() { 1 } else { field(kind) } {
                1 => Place::At {
                    offset: first.try_into().map_err(|_| damaged())?,
                    generation: second.try_into().map_err(|_| damaged())?,
                },
                2 => Place::Packed { stream: first.try_into().map_err(|_| damaged())? },
                _ => Place::Free,
            };
            note(places, number, place)?;
        }
    }
    Ok(dict)
}
