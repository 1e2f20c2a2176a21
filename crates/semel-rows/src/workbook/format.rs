//! What an Excel number format, such as `#,##0.00`, `h:mm` or `[<=99999]00000;00000-0000`, makes of a number.
//!
//! `ssfmt` parses the format and lays out codes. Amounts do not go through it, since it rounds in binary.

use ssfmt::ast::{Condition, DatePart, DigitPlaceholder, FormatPart, Section};

use super::number::{Digits, Shown, is_code};

/// Excel's own limit is 255 characters.
const MAX_CODE_BYTES: usize = 1024;
/// Stands in for a slash that is escaped or quoted, which the parser would take for that of a fraction.
const SLASH: &str = "\u{e000}";

#[derive(Clone, Debug, Default)]
pub(super) struct NumberFormat {
    /// None for `General`.
    sections: Vec<(Option<Condition>, Style)>,
}

/// What one section of a format shows.
#[derive(Clone, Debug)]
pub(super) enum Style {
    Number(NumberStyle),
    Calendar(Calendar),
    /// No digits, like the dash that stands for zero in accounts.
    Words,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Calendar {
    Date,
    DateAndTime,
    TimeOfDay,
    Duration,
}

#[derive(Clone, Debug, Default)]
pub(super) struct NumberStyle {
    digits: Digits,
    /// For whole numbers with text around or between their digits.
    layout: Option<ssfmt::NumberFormat>,
    /// Whether it pads with zeros, which makes a code of every number, and not only of those that need it.
    is_padded: bool,
}

static GENERAL: Style = Style::Number(NumberStyle {
    digits: Digits { places: None, whole: 0, is_percent: false },
    layout: None,
    is_padded: false,
});

impl NumberFormat {
    /// The format with this `id`, for which a workbook has `code` unless it is built in.
    pub(super) fn new(id: u32, code: Option<&str>) -> Self {
        let code = code.or(match id {
            // Their signs and separators depend on the language, so the standard gives no code for these.
            5 | 6 | 41 | 42 | 59 | 61 => Some("#,##0"),
            7 | 8 | 43 | 44 | 60 | 62 => Some("#,##0.00"),
            27..=31 | 36 | 50..=58 => Some("yyyy-mm-dd"),
            32..=35 => Some("h:mm:ss"),
            _ => ssfmt::format_code_from_id(id),
        });
        // The parser would panic on a stray bracket before `General`.
        let is_general =
            |code: &str| code.split_once(']').is_some_and(|(_, rest)| rest.trim().eq_ignore_ascii_case("general"));
        let code = code.filter(|code| code.len() <= MAX_CODE_BYTES && !is_general(code));
        let code = code.map(|code| code.replace("\\/", SLASH).replace("\"/\"", SLASH));
        let Some(format) = code.and_then(|code| ssfmt::NumberFormat::parse(&code).ok()) else { return Self::default() };
        let for_numbers = format.sections().iter().take(3).filter(|section| !section.has_text_placeholder());
        Self { sections: for_numbers.map(|section| (section.condition, Style::of(section))).collect() }
    }

    /// A section without digits gives way to the first, so that no value is lost.
    pub(super) fn style_for(&self, value: f64) -> &Style {
        let count = self.sections.len();
        let has_conditions = self.sections.iter().any(|(condition, _)| condition.is_some());
        let applies = |index: usize, condition: &Option<Condition>| match (condition, index) {
            (Some(condition), _) => condition.evaluate(value),
            (None, _) if index + 1 == count => true,
            (None, 0) => value > 0.0 || (value == 0.0 && count == 2 && !has_conditions),
            (None, _) => value < 0.0,
        };
        let mut sections = self.sections.iter().enumerate();
        let Some((_, chosen)) = sections.find(|(index, (condition, _))| applies(*index, condition)) else {
            return &GENERAL;
        };
        let mut styles = [chosen, &self.sections[0]].into_iter().map(|(_, style)| style);
        styles.find(|style| !matches!(style, Style::Words)).unwrap_or(&GENERAL)
    }
}

impl Style {
    fn of(section: &Section) -> Self {
        let has = |is_wanted: fn(&FormatPart) -> bool| section.parts.iter().any(is_wanted);
        let is_plain = |part: &FormatPart| {
            matches!(part, FormatPart::Scientific { .. } | FormatPart::Fraction { .. } | FormatPart::GeneralNumber)
        };
        if section.parts.is_empty() || has(is_plain) {
            GENERAL.clone()
        } else if has(|part| matches!(part, FormatPart::Digit(DigitPlaceholder::Zero | DigitPlaceholder::Hash)))
            && !has(|part| matches!(part, FormatPart::Elapsed(_)))
            && !is_calendar_with_zeros(&section.parts)
        {
            // Beside digits, the letters of `0.00 EUR` or `0 USD` are no parts of a date.
            Self::Number(NumberStyle::of(section))
        } else if has(|part| matches!(part, FormatPart::Elapsed(_))) {
            Self::Calendar(Calendar::Duration)
        } else {
            match (has(is_day), has(|part| part.is_date_part() && !is_day(part))) {
                (true, true) => Self::Calendar(Calendar::DateAndTime),
                (true, false) => Self::Calendar(Calendar::Date),
                (false, true) => Self::Calendar(Calendar::TimeOfDay),
                (false, false) => Self::Words,
            }
        }
    }
}

/// Such as `yyyy-mm-dd 00:00`.
fn is_calendar_with_zeros(parts: &[FormatPart]) -> bool {
    let is_short = |part: &&FormatPart| matches!(part, FormatPart::DatePart(DatePart::Month2 | DatePart::Minute2));
    parts.iter().any(|part| is_short(&part)) && parts.iter().filter(|part| part.is_date_part()).count() > 1
}

fn is_day(part: &FormatPart) -> bool {
    use DatePart::{Hour, Hour2, Minute, Minute2, Second, Second2, SubSecond};
    matches!(part, FormatPart::DatePart(part) if !matches!(part, Hour | Hour2 | Minute | Minute2 | Second | Second2 | SubSecond(_)))
}

impl NumberStyle {
    fn of(section: &Section) -> Self {
        let parts = &section.parts[..];
        let is_digit = |part: &FormatPart| matches!(part, FormatPart::Digit(_));
        let count = |parts: &[FormatPart], wanted: &FormatPart| parts.iter().filter(|&part| part == wanted).count();
        let after_digits = parts.rsplit(is_digit).next().unwrap_or_default();
        // An amount that is scaled to thousands gives its plain value.
        if count(after_digits, &FormatPart::ThousandsSeparator) > 0 {
            return Self::default();
        }
        // The point of an unquoted `Fr. 0.00` is not the number's.
        let is_point = |pair: &[FormatPart]| pair[0] == FormatPart::DecimalPoint && is_digit(&pair[1]);
        let (whole, fraction) = parts.split_at(parts.windows(2).rposition(is_point).unwrap_or(parts.len()));
        let zero = FormatPart::Digit(DigitPlaceholder::Zero);
        let places = (count(fraction, &zero) as u32, fraction.iter().filter(|part| is_digit(part)).count() as u32);
        let padded = whole.iter().skip_while(|&part| *part != zero).filter(|part| is_digit(part)).count();
        let digits = Digits { places: Some(places), whole: padded, is_percent: section.has_percent() };

        let has_text = parts.iter().any(|part| matches!(part, FormatPart::Literal(_) | FormatPart::EscapedLiteral(_)));
        let is_amount = |part: &FormatPart| !is_digit(part) && (part.is_numeric_part() || part.is_date_part());
        let layout = ((has_text || padded > count(whole, &zero)) && !parts.iter().any(is_amount)).then(|| {
            let parts = parts.iter().filter(|part| !matches!(part, FormatPart::Locale(_))).cloned().collect();
            ssfmt::NumberFormat::from_sections(vec![Section { condition: None, parts, ..section.clone() }])
        });
        Self { digits, layout, is_padded: padded > 1 }
    }

    pub(super) fn show(&self, value: f64) -> Result<Shown, &'static str> {
        let shown = self.digits.show(value)?;
        let Some((layout, number)) = self.layout.as_ref().zip(shown.text.parse::<u64>().ok()) else { return Ok(shown) };
        let text = layout.format(number as f64, &ssfmt::FormatOptions::default()).replace(SLASH, "/");
        Ok(if self.is_padded || is_code(&text, &shown.text) { Shown { text, ..shown } } else { shown })
    }
}
