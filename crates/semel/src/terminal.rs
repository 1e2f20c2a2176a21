//! Showing other people's text. A job's name, data or error must not be able to steer the terminal it is printed on.

use std::fmt::Write;

/// Control characters move the cursor or start an escape sequence; the rest reorder or hide the text around them.
fn is_harmful(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` on one line, with every harmful character written as a JSON escape. Valid JSON keeps its meaning.
pub(crate) fn harmless(text: &str) -> String {
    text.chars().fold(String::with_capacity(text.len()), |mut out, character| {
        match character {
            '\n' => out.push_str(r"\n"),
            '\t' => out.push_str(r"\t"),
            _ if is_harmful(character) => drop(write!(out, r"\u{:04x}", u32::from(character))),
            _ => out.push(character),
        }
        out
    })
}
