//! Showing other people's text. A job's name, data or error must not be able to steer the terminal it is printed on.

mod output;
mod table;
pub(crate) mod when;

use std::fmt::Write;

pub(crate) use output::{Consent, Format, print, print_result, say};
pub(crate) use table::Table;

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

/// The same for a message of several lines.
#[cfg(feature = "render")]
pub(crate) fn printable(text: &str) -> String {
    text.split('\n').map(harmless).collect::<Vec<_>>().join("\n")
}

/// `text` as one word of a command line that is safe to show and to paste.
pub(crate) fn shell_word(text: &str) -> String {
    if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./:@".contains(&byte)) {
        text.to_owned()
    } else if text.contains(is_harmful) {
        let escaped =
            |byte: u8| if byte.is_ascii_alphanumeric() { char::from(byte).into() } else { format!(r"\x{byte:02x}") };
        format!("$'{}'", text.bytes().map(escaped).collect::<String>())
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

/// A state as its JSON spells it.
#[cfg(feature = "render")]
pub(crate) fn name_of(state: impl serde::Serialize) -> String {
    serde_json::json!(state).as_str().unwrap_or_default().into()
}

/// `1 job`, `2 jobs`.
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
