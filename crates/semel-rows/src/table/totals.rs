//! Rows that add up other rows.

use super::{Header, Row};
use crate::names::column_name;
use crate::{Code, value};

const LABELS: &str = "total totals grand_total subtotal sub_total sum summe gesamt gesamtsumme gesamtergebnis \
    zwischensumme totale totaal sous_total total_général total_general summa suma razem итого 合計 合计 总计 합계";
const MAX_LABEL_BYTES: usize = 200;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Likeness {
    Data,
    /// Every cell is filled, so the label may be a real key, such as a customer called Total.
    TotalsIfLast,
    Totals,
}

/// A row of totals has nothing but a word like "Total" and numbers after it, and no key of its own.
///
/// The test is narrow on purpose. A totals row that it misses is reported; a real row that it took would be lost.
pub(super) fn likeness(row: &Row, header: &Header, previous_key: &str) -> Likeness {
    let mut cells = row.filled();
    let Some((place, text)) = cells.next().filter(|_| row.fault.is_none()) else { return Likeness::Data };
    let has_own_key = header.key.is_some_and(|key| key != place && !row.cell(key).0.is_empty());
    // A spreadsheet labels a subtotal with the key above it: "INV-7 Total".
    let label = text.strip_prefix(previous_key).filter(|rest| rest.starts_with(' ')).unwrap_or(text);
    let is_number = |text| value::decimal(text, None).err().is_none_or(|error| error.code() == Code::Ambiguous);
    if has_own_key || header.names.len() == 1 || !is_label(label) || !cells.all(|(_, text)| is_number(text)) {
        Likeness::Data
    } else if label == text && row.filled().count() >= header.names.iter().filter(|name| !name.is_empty()).count() {
        Likeness::TotalsIfLast
    } else {
        Likeness::Totals
    }
}

fn is_label(text: &str) -> bool {
    if text.len() > MAX_LABEL_BYTES || text.bytes().any(|byte| byte.is_ascii_digit()) {
        return false;
    }
    let name = column_name(text);
    LABELS.split(' ').any(|label| label == name)
}
