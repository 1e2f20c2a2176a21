//! Numbers as people write them, read exactly.

use rust_decimal::Decimal;

use super::{ValueError, plain};
use crate::DecimalMark;

/// A closed list, because other letters may change the amount: `5k`, `3 Mio`, `12.00 CR`.
const CURRENCIES: &str = "AED ARS AUD BDT BGN BHD BRL CAD CHF CLP CNY COP CZK DKK EGP EUR GBP GHS HKD HUF IDR ILS INR \
    ISK JOD JPY KES KRW KWD KZT LKR MAD MXN MYR NGN NOK NZD OMR PEN PHP PKR PLN QAR RMB RON RSD RUB SAR SEK SGD THB TND \
    TRY TWD UAH USD UYU VND XAF XOF ZAR A$ AU$ C$ CA$ HK$ MX$ NT$ NZ$ R$ S$ US$ Fr Fr. SFr. Ft Kč kr kr. lei R RM Rp Rs \
    Rs. zł 円 元 원";

const NOT_A_NUMBER: &str = "is not a number; write it like 1234.50, or leave it empty";

pub(crate) fn decimal(text: &str, mark: Option<DecimalMark>) -> Result<Decimal, ValueError> {
    let invalid = || ValueError::invalid(text, NOT_A_NUMBER);
    let spelt = plain(text);
    let (before, number, after) = split_at_digits(&spelt).ok_or_else(invalid)?;
    let (after, percent) = after.trim_end().strip_suffix('%').map_or((after, false), |rest| (rest, true));
    let negative = is_negative(before, after).ok_or_else(invalid)?;
    let (digits, exponent) = match number.split_once(['e', 'E']) {
        Some((digits, exponent)) => (digits, Some(i32::from(exponent.parse::<i16>().map_err(|_| invalid())?))),
        None => (number, None),
    };

    let Some(mark_used) = mark.or_else(|| evident_mark(digits, exponent.is_some())) else {
        let (whole, fraction) = (digits.replace(['.', ','], ""), digits.replace(',', "."));
        return Err(ValueError::ambiguous(
            text,
            format!("could be {whole} or {fraction}; pass --decimal-mark point or --decimal-mark comma"),
        ));
    };
    let (point, name) = match mark_used {
        DecimalMark::Point => ('.', "point"),
        DecimalMark::Comma => (',', "comma"),
    };
    let (whole, fraction) = digits.split_once(point).unwrap_or((digits, ""));
    if !is_digits(fraction) || !is_well_grouped(whole) {
        return Err(match mark {
            Some(_) => ValueError::invalid(text, format!("is not a number with a decimal {name}")),
            None => invalid(),
        });
    }

    let places = fraction.len() as i64 - i64::from(exponent.unwrap_or(0)) + if percent { 2 } else { 0 };
    exact(whole.bytes().chain(fraction.bytes()).filter(u8::is_ascii_digit), places, negative)
        .ok_or_else(|| ValueError::invalid(text, "has more than the 28 digits that a decimal holds"))
}

/// What comes before the number, the number from its first digit to its last, and what follows.
fn split_at_digits(text: &str) -> Option<(&str, &str, &str)> {
    let mut start = text.find(|letter: char| letter.is_ascii_digit())?;
    let end = text.rfind(|letter: char| letter.is_ascii_digit())? + 1;
    // The point of `.5` is the number's own; that of `Fr.5` is not.
    if text[..start].strip_suffix(['.', ',']).is_some_and(|rest| !rest.ends_with(char::is_alphabetic)) {
        start -= 1;
    }
    // `12.-` is twelve with no cents, not minus twelve.
    let after = &text[end..];
    let after = after.strip_prefix(['.', ',']).map_or(after, |rest| rest.trim_start_matches('-'));
    Some((&text[..start], &text[start..end], after))
}

/// Reads what surrounds a number: at most one sign or pair of brackets, and a currency.
fn is_negative(before: &str, after: &str) -> Option<bool> {
    if before.is_empty() && after.is_empty() {
        return Some(false);
    }
    let is_sign = |letter: &char| matches!(letter, '-' | '+' | '(' | ')');
    for side in [before, after] {
        let word: String = side.chars().filter(|letter| !is_sign(letter)).collect();
        if !is_currency(word.trim()) {
            return None;
        }
    }
    let signs = |side: &str| side.chars().filter(is_sign).collect::<String>();
    match (signs(before).as_str(), signs(after).as_str()) {
        ("" | "+", "") | ("", "+") => Some(false),
        ("-", "") | ("", "-") | ("(", ")") => Some(true),
        _ => None,
    }
}

pub(crate) fn is_currency(word: &str) -> bool {
    let is_symbol = |letter| matches!(letter, '$' | '£' | '¥' | '฿' | '￥' | '￡' | '\u{20a0}'..='\u{20c0}');
    word.strip_prefix(is_symbol).unwrap_or(word).is_empty()
        || CURRENCIES.split(' ').any(|currency| currency.eq_ignore_ascii_case(word))
}

/// The decimal mark, if the number itself shows it.
fn evident_mark(digits: &str, has_exponent: bool) -> Option<DecimalMark> {
    let Some(last) = digits.rfind(['.', ',']) else { return Some(DecimalMark::Point) };
    let (whole, rest) = digits.split_at(last);
    let (symbol, fraction) = rest.split_at(1);
    let (this, other) =
        if symbol == "." { (DecimalMark::Point, DecimalMark::Comma) } else { (DecimalMark::Comma, DecimalMark::Point) };
    if whole.contains(symbol) {
        return Some(other);
    }
    let could_be_thousands = fraction.len() == 3 && is_digits(fraction) && is_digits(whole) && is_first_group(whole);
    (has_exponent || !could_be_thousands).then_some(this)
}

/// Plain digits, or groups of three (of two in India, but for the last) under one kind of separator.
pub(crate) fn is_well_grouped(whole: &str) -> bool {
    let Some(separator) = whole.chars().find(|letter| !letter.is_ascii_digit()) else { return true };
    let groups: Vec<&str> = whole.split(separator).collect();
    let [first, middle @ .., last] = groups.as_slice() else { return false };
    matches!(separator, '.' | ',' | ' ' | '\'')
        && groups.iter().all(|group| is_digits(group))
        && is_first_group(first)
        && last.len() == 3
        && [3, 2].iter().any(|&size| middle.iter().all(|group| group.len() == size))
}

fn is_first_group(digits: &str) -> bool {
    (1..=3).contains(&digits.len()) && !digits.starts_with('0')
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// `digits` divided by ten to the power of `places`, unless that would need rounding.
fn exact(mut digits: impl Iterator<Item = u8>, places: i64, negative: bool) -> Option<Decimal> {
    let units = digits.try_fold(0_i128, |sum, digit| sum.checked_mul(10)?.checked_add(i128::from(digit - b'0')))?;
    let units = units.checked_mul(10_i128.checked_pow(u32::try_from((-places).max(0)).ok()?)?)?;
    Decimal::try_from_i128_with_scale(if negative { -units } else { units }, u32::try_from(places.max(0)).ok()?).ok()
}
