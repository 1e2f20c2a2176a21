//! Rows that add up other rows.

use std::sync::LazyLock;

use super::{Header, Row, UNCALCULATED};
use crate::names::column_name;
use crate::{Code, value};

static LABELS: LazyLock<Vec<&str>> = LazyLock::new(|| {
    "total totals grand_total subtotal sub_total sum summe gesamt gesamtsumme gesamtergebnis zwischensumme totale \
     totaal sous_total total_général total_general summa suma razem итого 合計 合计 总计 합계"
        .split(' ')
        .collect()
});
const MAX_LABEL_BYTES: usize = 200;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Likeness {
    Data,
    /// Data, but worth a person's look.
    Doubtful,
    /// Every cell is filled, so the label may be a real key, such as a customer called Total.
    TotalsIfLast,
    Totals,
}

/// What is known of the keys above a row.
#[derive(Default)]
pub(super) struct Above {
    last_key: String,
    /// Whether any key was words, like a name, and not a code such as `INV-7`.
    has_names: bool,
}

impl Above {
    pub(super) fn add(&mut self, key: &str) {
        key.clone_into(&mut self.last_key);
        self.has_names |= key.contains(' ') || !has_digit(key);
    }
}

/// A row of totals has nothing but a word like "Total" and numbers after it, and no key of its own. Where every key
/// above is a code, more words and one other cell of text may go with it, as in `Total March 2026,EUR,12`.
///
/// The test is narrow on purpose. A totals row that it misses is reported; a real row that it took would be lost.
pub(super) fn likeness(row: &Row, header: &Header, above: &Above) -> Likeness {
    let first = row.filled().next().filter(|_| row.fault.is_none() && header.names.len() > 1);
    let Some((place, text)) = first else { return Likeness::Data };
    let rest = || row.filled().skip(1).map(|(_, text)| text);
    let texts = || rest().filter(|text| !is_number(text)).count();
    let has_own_key = header.key.is_some_and(|key| key != place && !row.cell(key).0.is_empty());
    // A spreadsheet labels a subtotal with the key above it: "INV-7 Total".
    let label = text.strip_prefix(&above.last_key).filter(|rest| rest.starts_with(' ')).unwrap_or(text);
    let is_worded_key = header.key == Some(place) && has_label_word(text) && texts() <= 1;
    let is_among_codes = !above.has_names && !above.last_key.is_empty();

    if (!has_own_key && is_label(label) && texts() == 0) || (is_worded_key && is_among_codes) {
        let is_full = row.filled().count() >= header.names.iter().filter(|name| !name.is_empty()).count();
        if label == text && is_full { Likeness::TotalsIfLast } else { Likeness::Totals }
    } else if is_worded_key || (rest().any(is_label_word) && texts() == 1) {
        Likeness::Doubtful
    } else {
        Likeness::Data
    }
}

fn is_number(text: &str) -> bool {
    text == UNCALCULATED || value::decimal(text, None).err().is_none_or(|error| error.code() == Code::Ambiguous)
}

fn has_digit(text: &str) -> bool {
    text.bytes().any(|byte| byte.is_ascii_digit())
}

fn is_label(text: &str) -> bool {
    text.len() <= MAX_LABEL_BYTES && !has_digit(text) && LABELS.contains(&&*column_name(text))
}

/// Runs on every cell, so it allocates nothing.
fn is_label_word(text: &str) -> bool {
    LABELS.iter().any(|label| label.eq_ignore_ascii_case(text))
}

fn has_label_word(text: &str) -> bool {
    let mut words = text.split(' ');
    words.next().into_iter().chain(words.next_back()).any(is_label)
}
