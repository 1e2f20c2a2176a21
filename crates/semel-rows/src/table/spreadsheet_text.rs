//! What is written into a CSV for a spreadsheet's sake, and what a spreadsheet leaves there in place of a value.

use std::borrow::Cow;

/// What a spreadsheet writes for a formula that failed.
const ERROR_VALUES: &str = "#N/A #DIV/0! #VALUE! #REF! #NAME? #NUM! #NULL! #SPILL! #CALC! #ERROR! #FIELD! #BLOCKED! \
    #UNKNOWN! #CONNECT! #BUSY! #GETTING_DATA #NV #WERT! #BEZUG! #ZAHL! #ÜBERLAUF! #VALEUR! #NOM? #NOMBRE! #NUL! #N/D \
    #¡DIV/0! #¡VALOR! #¡REF! #¿NOMBRE? #¡NUM! #VALOR! #NOME? #NÚM! #VALORE! #RIF! #N/B #WAARDE! #VERW! #NAAM? \
    #DEEL/0! #GETAL! #SAKNAS! #VÄRDEFEL! #I/T #ARG! #ADR! #Н/Д #ЗНАЧ! #ДЕЛ/0! #ССЫЛКА! #ИМЯ?";
/// Shorter runs of `#` are typed by people, to mask a value.
const OVERFLOW: &str = "########";

/// A cell without the guard that keeps a spreadsheet from taking it for a number or a formula.
#[inline]
pub(super) fn unguarded(cell: &str) -> Cow<'_, str> {
    match cell.as_bytes() {
        [b'=', ..] => constant_formula(cell[1..].trim_end()).map_or(cell.into(), Cow::Owned),
        [b'\'', ..] if needs_guard(&cell[1..]) => cell[1..].into(),
        [b' ', ..] => unguarded(cell.trim_start_matches(' ')),
        _ => cell.into(),
    }
}

/// The apostrophes of `'s-Hertogenbosch`, `'69 Mustang` and `'007'` are part of the text.
fn needs_guard(text: &str) -> bool {
    let is_code = text.contains(|letter: char| letter.is_ascii_digit()) && !text.contains(char::is_lowercase);
    text.starts_with(['=', '+', '-', '@', '\t']) || (is_code && !text.trim_end().ends_with('\''))
}

/// What `"007"`, `T("007")` or `HYPERLINK("address","007")` shows. Any other formula is somebody's text.
fn constant_formula(formula: &str) -> Option<String> {
    let arguments = |function: &str| {
        let (name, rest) = formula.split_once('(')?;
        rest.strip_suffix(')').filter(|_| name.eq_ignore_ascii_case(function))
    };
    let link = arguments("HYPERLINK");
    let (first, rest) = string_literal(link.or_else(|| arguments("T")).unwrap_or(formula))?;
    let (text, rest) = match rest.strip_prefix([',', ';']) {
        Some(caption) if link.is_some() => string_literal(caption.trim_start())?,
        _ => (first, rest),
    };
    rest.is_empty().then_some(text)
}

/// The text in quotes at the start of `formula`, and what follows it.
fn string_literal(formula: &str) -> Option<(String, &str)> {
    let (mut text, mut rest) = (String::new(), formula.strip_prefix('"')?);
    loop {
        let (part, after) = rest.split_once('"')?;
        text.push_str(part);
        let Some(after_pair) = after.strip_prefix('"') else { return Some((text, after)) };
        text.push('"');
        rest = after_pair;
    }
}

/// LibreOffice numbers its own, as in `Err:502`.
pub(super) fn is_error_value(text: &str) -> bool {
    (text.starts_with('#') && ERROR_VALUES.split(' ').any(|error| error == text))
        || text.strip_prefix("Err:").is_some_and(|code| matches!(code.parse(), Ok(500..600_u16)))
}

pub(super) fn is_overflow(text: &str) -> bool {
    text.starts_with(OVERFLOW) && text.bytes().all(|byte| byte == b'#')
}

/// Many different numbers of twelve digits or more are saved as the one text `1.23457E+15`.
pub(super) fn is_shortened_number(text: &str) -> bool {
    text.split_once("E+").is_some_and(|(digits, exponent)| {
        matches!(exponent.parse(), Ok(11_u8..)) && digits.replace(',', ".").parse::<f64>().is_ok()
    })
}

/// Narrower, for columns that may hold science: six digits at most, for a number as long as a card's or a phone's.
pub(super) fn is_shortened_identifier(text: &str) -> bool {
    text.len() <= "1.23457E+15".len()
        && matches!(text.as_bytes(), [_, b'.' | b',', .., b'E', b'+', b'1', _])
        && is_shortened_number(text)
}
