//! Finds text that no font can show. Typst would print an empty box for it and say nothing.

use typst::diag::SourceDiagnostic;
use typst::layout::{Frame, FrameItem};
use typst::text::{Glyph, TextItem};
use typst_layout::PagedDocument;

use crate::system_fonts;

/// Every font keeps its "missing character" box under this number.
const NOTDEF: u16 = 0;

pub(crate) fn first_missing(document: &PagedDocument) -> Option<SourceDiagnostic> {
    let (text, glyph) = document.pages().iter().find_map(|page| find(&page.frame))?;
    let (before, rest) = text.text.split_at_checked(glyph.range().start).unwrap_or(("", &text.text));
    let character = rest.chars().next().unwrap_or(char::REPLACEMENT_CHARACTER);
    let context =
        [&before[before.floor_char_boundary(before.len().saturating_sub(30))..], &rest[..rest.floor_char_boundary(30)]]
            .concat();
    let message = format!("no font has the character {character:?} (U+{:04X}) in {context:?}", u32::from(character));
    let hint = if character.is_control() || character == char::REPLACEMENT_CHARACTER {
        "it is not a printable character, so the record is probably damaged; remove it there".into()
    } else if let Some(file) = system_fonts::file_with(character) {
        format!(
            "the system's fonts are never used, but {} has it; copy that file into `fonts/` beside the template, or \
             name its folder with `--font-path`",
            file.display()
        )
    } else {
        "put a font that has it in `fonts/` beside the template, or name that font's folder with `--font-path`".into()
    };
    Some(SourceDiagnostic::error(glyph.span.0, message).with_hint(hint))
}

fn find(frame: &Frame) -> Option<(&TextItem, &Glyph)> {
    frame.items().find_map(|(_, item)| match item {
        FrameItem::Group(group) => find(&group.frame),
        FrameItem::Text(text) => text.glyphs.iter().find(|glyph| glyph.id == NOTDEF).map(|glyph| (text, glyph)),
        _ => None,
    })
}
