//! The tables of an OpenType font, taken apart and put together again.

use std::borrow::Cow;
use std::collections::BTreeMap;

use rustybuzz::ttf_parser::RawFace;
use typst::foundations::Bytes;
use typst::text::Font;
use typst::utils::hash128;

pub(super) struct Tables<'a>(pub(super) BTreeMap<[u8; 4], Cow<'a, [u8]>>);

impl<'a> Tables<'a> {
    pub(super) fn of(data: &'a [u8], index: u32) -> Option<Self> {
        let records = RawFace::parse(data, index).ok()?.table_records.into_iter();
        let tables = records.map(|record| {
            let table = data.get(record.offset as usize..)?.get(..record.length as usize)?;
            Some((record.tag.to_bytes(), Cow::Borrowed(table)))
        });
        tables.collect::<Option<_>>().map(Self)
    }

    pub(super) fn get(&self, tag: &[u8; 4]) -> Option<&[u8]> {
        self.0.get(tag).map(|table| &**table)
    }

    pub(super) fn has_any(&self, tags: &[&[u8; 4]]) -> bool {
        tags.iter().any(|tag| self.0.contains_key(*tag))
    }

    pub(super) fn set(&mut self, tag: &[u8; 4], table: Vec<u8>) {
        self.0.insert(*tag, table.into());
    }

    pub(super) fn patch(&mut self, tag: &[u8; 4], offset: usize, bytes: &[u8]) -> Option<()> {
        self.0.get_mut(tag)?.to_mut().get_mut(offset..offset + bytes.len())?.copy_from_slice(bytes);
        Some(())
    }

    pub(super) fn number(&self, tag: &[u8; 4], offset: usize) -> Option<u16> {
        number(self.get(tag)?, offset)
    }

    /// A PDF finds glyphs by number, and reading thousands of names for each subset takes time.
    pub(super) fn drop_glyph_names(&mut self) -> Option<()> {
        if let Some(names) = self.get(b"post") {
            let header = [&[0, 3, 0, 0], names.get(4..32)?].concat();
            self.set(b"post", header);
        }
        Some(())
    }

    /// It has no checksums, as only subsets of it are ever written.
    pub(super) fn into_font(mut self, original: &Font) -> Option<Font> {
        // The exporter's cache tells fonts apart by this field.
        self.patch(b"head", 8, &hash128(original).to_be_bytes()[..4])?;
        let count = u16::try_from(self.0.len()).ok()?;
        let mut font = [&[0, 1, 0, 0][..], &count.to_be_bytes(), &[0; 6]].concat();
        let mut offset = font.len() + 16 * self.0.len();
        for (tag, table) in &self.0 {
            let [start, length] = [offset, table.len()].map(u32::try_from);
            font.extend([*tag, [0; 4], start.ok()?.to_be_bytes(), length.ok()?.to_be_bytes()].as_flattened());
            offset += table.len().next_multiple_of(4);
        }
        for table in self.0.values() {
            font.extend_from_slice(table);
            font.resize(font.len().next_multiple_of(4), 0);
        }
        Font::new(Bytes::new(font), 0)
    }
}

pub(super) fn number(bytes: &[u8], offset: usize) -> Option<u16> {
    Some(u16::from_be_bytes(*bytes.get(offset..)?.first_chunk()?))
}
