//! The spellings of numbers, dates and text.

mod date;
mod decimal;

use std::borrow::Cow;

use rust_decimal::Decimal;
use unicode_normalization::{IsNormalized, UnicodeNormalization, is_nfc_quick};

pub(crate) use self::decimal::{decimal, is_currency, is_well_grouped};
use crate::error::quoted;
use crate::item::Fault;
use crate::{Code, ColumnType, Spelling};

/// A value is not a number or date, or could be two.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ValueError {
    code: Code,
    message: String,
}

impl ValueError {
    /// [`Code::Ambiguous`] if a flag would settle it, and otherwise [`Code::Value`].
    pub fn code(&self) -> Code {
        self.code
    }

    fn invalid(text: &str, problem: impl AsRef<str>) -> Self {
        Self { code: Code::Value, message: format!("{} {}", quoted(text), problem.as_ref()) }
    }

    fn ambiguous(text: &str, problem: impl AsRef<str>) -> Self {
        Self { code: Code::Ambiguous, ..Self::invalid(text, problem) }
    }

    pub(crate) fn settled_by_typing(self, text: &str, column: &str) -> Self {
        match self.code {
            Code::Ambiguous => Self::ambiguous(text, format!("could be two numbers; pass --column {column}:decimal")),
            _ => self,
        }
    }

    pub(crate) fn in_column(self, column: &str) -> Fault {
        Fault::new(self.code, format!("in {}, {}", quoted(column), self.message))
    }
}

impl Spelling {
    /// Reads a number as people write it, such as `1.234,50 €`, `(1,234.50)` or `1'234.50-`, with its places.
    ///
    /// # Errors
    /// If `text` is not a number, has more than 28 digits, or could be two numbers.
    pub fn decimal(&self, text: &str) -> Result<Decimal, ValueError> {
        decimal(text, self.decimal_mark)
    }

    /// Reads a date as people write it, such as `31.12.2026` or `Dec 31, 2026`.
    ///
    /// # Errors
    /// If `text` is not a date, or could be two.
    pub fn date(&self, text: &str) -> Result<jiff::civil::Date, ValueError> {
        date::date(text, self.date_order)
    }

    /// The one spelling of `text` in a column of the given kind. An empty value stays empty.
    pub(crate) fn normalise<'a>(&self, kind: ColumnType, text: &'a str) -> Result<Cow<'a, str>, ValueError> {
        Ok(match kind {
            ColumnType::Text => text.into(),
            _ if text.trim().is_empty() => "".into(),
            ColumnType::Decimal => self.decimal(text)?.to_string().into(),
            ColumnType::Date => self.date(text)?.to_string().into(),
        })
    }
}

/// Removes the differences that nobody can see: padding, the kind of line end, and accents stored apart from their
/// letters. Left in, any of them would split one key into two.
pub(crate) fn tidy(text: &str) -> Cow<'_, str> {
    let mut text = Cow::Borrowed(text.trim_matches(is_padding));
    if text.contains('\r') {
        text = text.replace("\r\n", "\n").replace('\r', "\n").into();
    }
    // `No` is left alone: it marks characters that composing would replace, such as variant forms in Japanese names.
    if !text.is_ascii() && is_nfc_quick(text.chars()) == IsNormalized::Maybe {
        text = text.nfc().collect::<String>().into();
    }
    text
}

pub(crate) fn is_padding(letter: char) -> bool {
    letter.is_whitespace() || matches!(letter, '\0' | '\u{1a}' | '\u{200b}' | '\u{feff}')
}

/// Replaces the typographic and full-width forms of digits, signs and spaces by their plain ones.
pub(crate) fn plain(text: &str) -> Cow<'_, str> {
    if text.is_ascii() {
        return text.trim().into();
    }
    let plain = text.trim().chars().filter(|letter| !matches!(letter, '\u{200e}' | '\u{200f}'));
    plain
        .map(|letter| match letter {
            '\u{ff01}'..='\u{ff5e}' => char::from((u32::from(letter) - 0xfee0) as u8),
            '\u{2212}' | '\u{2010}'..='\u{2014}' => '-',
            '\u{2019}' | '\u{2bc}' => '\'',
            _ if letter.is_whitespace() => ' ',
            _ => letter,
        })
        .collect()
}
