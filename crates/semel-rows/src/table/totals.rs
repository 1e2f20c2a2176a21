//! Rows that add up other rows.

use super::Row;
use crate::names::column_name;
use crate::{Code, value};

const LABELS: &str = "total totals grand_total subtotal sub_total sum summe gesamt gesamtsumme gesamtergebnis \
    zwischensumme totale totaal sous_total total_général total_general summa suma razem итого 合計 合计 总计 합계";
const MAX_LABEL_BYTES: usize = 200;

/// Whether `row` has nothing but a word like "Total" and numbers after it, and no key of its own.
///
/// The test is narrow on purpose. A totals row that it misses is reported; a real row that it took would be lost.
pub(super) fn is_totals(row: &Row, key: Option<usize>, previous_key: &str) -> bool {
    let mut cells = row.filled();
    let Some((place, label)) = cells.next() else { return false };
    let has_own_key = key.is_some_and(|key| key != place && !row.cell(key).0.is_empty());
    // A spreadsheet labels a subtotal with the key above it: "INV-7 Total".
    let label = label.strip_prefix(previous_key).filter(|rest| rest.starts_with(' ')).unwrap_or(label);
    let is_number = |text| value::decimal(text, None).err().is_none_or(|error| error.code() == Code::Ambiguous);
    !has_own_key && is_label(label) && row.len() > 1 && cells.all(|(_, text)| is_number(text))
}

fn is_label(text: &str) -> bool {
    if text.len() > MAX_LABEL_BYTES || text.bytes().any(|byte| byte.is_ascii_digit()) {
        return false;
    }
    let name = column_name(text);
    LABELS.split(' ').any(|label| label == name)
}
