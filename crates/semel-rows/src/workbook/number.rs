//! A numeric cell as the decimal that the sheet shows.
//!
//! A cell holds a binary float, of which a spreadsheet shows at most 15 digits, cut to the places of its format.
//! Those digits are what a person saw and checked. Separators, colours and currency signs are left to the template.
//! A number that is laid out as a code, such as `INV-0042` or `06 12 34 56 78`, keeps all of its text.

use rust_decimal::{Decimal, RoundingStrategy};

use crate::value::{is_currency, is_well_grouped, plain};

/// From here on a float no longer holds every whole number.
const FIRST_INEXACT_INTEGER: f64 = (1_u64 << 53) as f64;
/// A spreadsheet turns the sixteenth digit of what is typed into it to zero.
const FIRST_CUT_INTEGER: f64 = 1e15;
const MAX_PLACES: u32 = 28;
const TOO_MANY_DIGITS: &str = "has more digits than a spreadsheet keeps; format the column as text and enter it again";

/// Which of a number's digits are shown.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Digits {
    /// The fewest and the most places, if the format sets them.
    pub(super) places: Option<(u32, u32)>,
    /// The fewest before the point.
    pub(super) whole: usize,
    pub(super) is_percent: bool,
}

pub(super) struct Shown {
    pub(super) text: String,
    /// The cell's own value, if the format hides some of its digits.
    pub(super) rounded_from: Option<Decimal>,
}

impl Digits {
    /// Fails, with the reason, if the cell cannot have kept the digits that were typed into it.
    ///
    /// Rounding is done here, on the decimal, because a float has 1.005 a little under and would give `1.00`.
    pub(super) fn show(self, value: f64) -> Result<Shown, &'static str> {
        let mut exact = decimal(value).ok_or(TOO_MANY_DIGITS)?;
        if self.is_percent {
            exact = (exact * Decimal::ONE_HUNDRED).normalize();
        }
        let mut shown = exact;
        if let Some((fewest, most)) = self.places {
            shown = exact.round_dp_with_strategy(most.min(MAX_PLACES), RoundingStrategy::MidpointAwayFromZero);
            shown.normalize_assign();
            shown.rescale(shown.scale().max(fewest.min(MAX_PLACES)));
        }
        let mut text = shown.to_string();
        let start = usize::from(text.starts_with('-'));
        let whole = text.find('.').unwrap_or(text.len()) - start;
        text.insert_str(start, &"0".repeat(self.whole.saturating_sub(whole)));
        text.extend(self.is_percent.then_some('%'));
        Ok(Shown { text, rounded_from: (shown != exact).then_some(exact) })
    }
}

/// For a workbook that stores with each number the text that it showed, in the spelling of some language.
pub(super) fn like_saved_text(value: f64, is_percent: bool, saved: &str) -> Result<Shown, &'static str> {
    let exact = Digits { is_percent, ..Digits::default() }.show(value)?;
    let digits = digits_of(saved);
    let fraction = saved.trim_end_matches(|letter: char| !letter.is_ascii_digit()).rsplit_once(['.', ',']);
    let places = fraction.map(|(_, fraction)| fraction).filter(|fraction| digits_of(fraction) == *fraction);
    // Whether the last mark is the decimal one or stands between thousands shows in which of the two gives the digits.
    for places in places.map(str::len).into_iter().chain([0]).filter(|_| !digits.is_empty()) {
        let whole = digits.len() - places;
        let shown = Digits { places: Some((places as u32, places as u32)), whole, is_percent }.show(value)?;
        if significant(&shown.text) == significant(saved) {
            let is_code = places == 0 && !is_percent && value >= 0.0 && is_code(saved, &shown.text);
            return Ok(if is_code { Shown { text: saved.into(), ..shown } } else { shown });
        }
    }
    let has_more_digits = value > 0.0 && !saved.contains("E+") && digits.contains(&exact.text);
    Ok(if has_more_digits { Shown { text: saved.into(), ..exact } } else { exact })
}

/// Whether `text`, which shows the whole number `number`, is more than an amount with its unit and separators.
pub(super) fn is_code(text: &str, number: &str) -> bool {
    let text = plain(text);
    let is_digit = |letter: char| letter.is_ascii_digit();
    let (Some(start), Some(last)) = (text.find(is_digit), text.rfind(is_digit)) else { return false };
    let (before, middle) = (&text[..start], &text[start..=last]);
    // `INV42` and `INV-42` are names, where `CHF42` and `Qty 42` are amounts.
    let is_named = before.contains(char::is_alphabetic)
        && before.ends_with(|letter: char| letter.is_ascii_alphabetic() || matches!(letter, '-' | '/' | '_'))
        && !is_currency(before.trim());
    is_named
        || (middle.starts_with('0') && middle.len() > 1)
        || !is_well_grouped(middle)
        || significant(middle) != significant(number)
}

fn digits_of(text: &str) -> String {
    text.chars().filter(char::is_ascii_digit).collect()
}

fn significant(text: &str) -> String {
    text.chars().filter(char::is_ascii_digit).skip_while(|&digit| digit == '0').collect()
}

fn decimal(value: f64) -> Option<Decimal> {
    let size = value.abs();
    if value.is_nan() || size >= FIRST_INEXACT_INTEGER || (size >= FIRST_CUT_INTEGER && size % 10.0 == 0.0) {
        return None;
    }
    if value.fract() == 0.0 {
        return Some(Decimal::from(value as i64));
    }
    // What is too small for a decimal is the residue of a subtraction that should have given zero.
    Some(Decimal::from_scientific(&format!("{value:.14e}")).unwrap_or_default().normalize())
}
