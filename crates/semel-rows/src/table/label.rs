//! Words that call a row a total. They add to the evidence of its sums and its shape, and never decide alone.

use std::sync::LazyLock;

use super::has_digit;
use crate::names::column_name;

static WORDS: LazyLock<Vec<&str>> = LazyLock::new(|| {
    "total totals grand_total subtotal sub_total summe gesamt gesamtsumme gesamtergebnis zwischensumme totale totaal \
     subtotaal totalt sous_total total_général total_general total_geral razem celkem toplam yhteensä összesen итого \
     всего σύνολο المجموع الإجمالي 合計 合计 小計 小计 総計 总计 합계 소계"
        .split(' ')
        .collect()
});
/// People are called so too.
const NAMES: [&str; 3] = ["sum", "suma", "summa"];
const MAX_LABEL_BYTES: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Label {
    None,
    /// `Suma`
    Name,
    /// `Total March 2026`, but also `Total Energies`
    Phrase,
    /// `Total`, or `INV-7 Total` below `INV-7`
    Plain,
}

impl Label {
    pub(super) fn of(text: &str) -> Self {
        if text.len() > MAX_LABEL_BYTES {
            return Self::None;
        }
        // This runs on many cells, so plain words are settled without an allocation.
        let is_in = |words: &[&str], text: &str| {
            let text = text.trim_matches(|letter: char| !letter.is_alphanumeric());
            if text.bytes().all(|byte| byte.is_ascii_alphabetic()) {
                words.iter().any(|word| word.eq_ignore_ascii_case(text))
            } else {
                !has_digit(text) && words.contains(&&*column_name(text))
            }
        };
        let mut words = text.split(' ');
        let ends = [words.next(), words.next_back()];
        let has_end_in = |list: &[&str]| ends.iter().flatten().any(|word| is_in(list, word));
        if !has_end_in(&WORDS) {
            if has_end_in(&NAMES) { Self::Name } else { Self::None }
        } else if is_in(&WORDS, text) {
            Self::Plain
        } else {
            Self::Phrase
        }
    }
}

/// Whether `text` is `key` with more words before or after it, as spreadsheets and ledgers label a subtotal.
pub(super) fn mentions(text: &str, key: &str) -> bool {
    !key.is_empty()
        && (text.strip_prefix(key).is_some_and(|rest| rest.starts_with(' '))
            || text.trim_end_matches(':').strip_suffix(key).is_some_and(|rest| rest.ends_with(' ')))
}
