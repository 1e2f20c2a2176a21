//! A TrueType font without its hints. They are over half of a subset, and only fit glyphs to coarse pixels.

mod sfnt;

use typst::text::Font;

use self::sfnt::{Tables, number};

const HAS_WIDE_OFFSETS: u16 = 0x01;
const HAS_SCALE: u16 = 0x08;
const HAS_MORE_PARTS: u16 = 0x20;
const HAS_TWO_SCALES: u16 = 0x40;
const HAS_MATRIX: u16 = 0x80;
const HAS_HINTS: u16 = 0x100;

/// The same outlines, metrics and features. `None` for a font that is to be used as it is.
pub(crate) fn unhinted(font: &Font) -> Option<Font> {
    let mut tables = Tables::of(font.data(), font.index())?;
    // Some fonts of Chinese characters put their strokes together by hints.
    if tables.has_any(&[b"fvar", b"CFF "]) || font.info().coverage.contains('一'.into()) {
        return None;
    }
    let (outlines, places, is_wide) = (tables.get(b"glyf")?, tables.get(b"loca")?, tables.number(b"head", 50)? != 0);
    let place = |glyph: usize| match is_wide {
        true => Some(usize::from(number(places, 4 * glyph)?) << 16 | usize::from(number(places, 4 * glyph + 2)?)),
        false => Some(2 * usize::from(number(places, 2 * glyph)?)),
    };
    let (mut bare, mut ends) = (Vec::new(), vec![0; 4]);
    for glyph in 0..usize::from(tables.number(b"maxp", 4)?) {
        copy_glyph(outlines.get(place(glyph)?..place(glyph + 1)?)?, &mut bare)?;
        bare.resize(bare.len().next_multiple_of(2), 0);
        ends.extend(u32::try_from(bare.len()).ok()?.to_be_bytes());
    }
    tables.set(b"glyf", bare);
    tables.set(b"loca", ends);
    tables.patch(b"head", 50, &[0, 1])?;
    tables.0.retain(|tag, _| ![b"cvt ", b"fpgm", b"prep"].contains(&tag));
    tables.drop_glyph_names()?;
    tables.into_font(font)
}

fn copy_glyph(glyph: &[u8], out: &mut Vec<u8>) -> Option<()> {
    const HEADER: usize = 10;
    match number(glyph, 0).map(u16::cast_signed) {
        None | Some(0) => {}
        Some(contours @ 1..) => {
            let hints = HEADER + 2 * contours as usize;
            let points = glyph.get(hints + 2 + usize::from(number(glyph, hints)?)..)?;
            out.extend([&glyph[..hints], &[0, 0], points].concat());
        }
        Some(_) => {
            out.extend(glyph.get(..HEADER)?);
            let (mut at, mut flags) = (HEADER, HAS_MORE_PARTS);
            while flags & HAS_MORE_PARTS != 0 {
                flags = number(glyph, at)?;
                let scale =
                    [(HAS_SCALE, 2), (HAS_TWO_SCALES, 4), (HAS_MATRIX, 8)].into_iter().find(|it| flags & it.0 != 0);
                let length = 6 + 2 * usize::from(flags & HAS_WIDE_OFFSETS) + scale.map_or(0, |(_, bytes)| bytes);
                out.extend((flags & !HAS_HINTS).to_be_bytes());
                out.extend(glyph.get(at + 2..at + length)?);
                at += length;
            }
        }
    }
    Some(())
}
