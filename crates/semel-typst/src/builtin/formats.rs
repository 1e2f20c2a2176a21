//! Numbers and dates as each locale writes them.

use fixed_decimal::{Decimal as Digits, Sign};
use icu_calendar::{Date, Gregorian};
use icu_datetime::FixedCalendarDateTimeFormatter;
use icu_datetime::fieldsets::{YM, YMD, YMDE};
use icu_datetime::options::YearStyle;
use icu_decimal::DecimalFormatter;
use icu_experimental::dimension::percent::formatter::PercentFormatter;
use icu_locale::Locale;
use icu_provider::DataError;
use typst::diag::{StrResult, bail};
use typst::ecow::{EcoString, eco_format};
use typst::foundations::{Decimal, Str, func};

/// Writes a number with at least `places` decimal places, and more where it has them.
#[func]
pub(super) fn number(value: Decimal, places: u8, locale: Str) -> StrResult<Str> {
    let formatter = DecimalFormatter::try_new(parse_locale(&locale)?.into(), Default::default()).map_err(no_data)?;
    Ok(printable_number(formatter.format(&digits(value, places)?)))
}

/// Writes 19 as 19%.
#[func]
pub(super) fn percent(value: Decimal, places: u8, locale: Str) -> StrResult<Str> {
    let formatter = PercentFormatter::try_new(parse_locale(&locale)?.into(), Default::default()).map_err(no_data)?;
    Ok(printable_number(formatter.format(&digits(value, places)?)))
}

macro_rules! written {
    ($day:expr, $fields:expr, $locale:expr) => {
        FixedCalendarDateTimeFormatter::<Gregorian, _>::try_new(
            $locale.into(),
            $fields.with_year_style(YearStyle::Full),
        )
        .map(|formatter| printable(&formatter.format(&$day).to_string()))
        .map_err(|error| eco_format!("this locale cannot be written: {error}"))
    };
}

/// Writes a day of the Gregorian calendar.
#[func]
pub(super) fn date(year: i32, month: u8, day: u8, length: Str, locale: Str) -> StrResult<Str> {
    let day: Date<Gregorian> = Date::try_new_gregorian(year, month, day).map_err(|error| eco_format!("{error}"))?;
    let locale = parse_locale(&locale)?;
    match length.as_str() {
        "full" => written!(day, YMDE::long(), &locale),
        "long" => written!(day, YMD::long(), &locale),
        "medium" => written!(day, YMD::medium(), &locale),
        "short" => written!(day, YMD::short(), &locale),
        "month" => written!(day, YM::long(), &locale),
        other => bail!("a date has no length {other:?}"),
    }
}

#[comemo::memoize]
pub(super) fn parse_locale(text: &str) -> StrResult<Locale> {
    // ICU takes a language that it does not know for its root locale, whose months have no names.
    let is_known = |locale: &Locale| {
        Date::try_new_gregorian(2000, 3, 1)
            .is_ok_and(|day| written!(day, YMD::long(), locale).is_ok_and(|march| !march.as_str().contains("M03")))
    };
    let locale = Locale::try_from_str(&text.trim().replace('_', "-")).ok().filter(is_known);
    locale.ok_or_else(|| eco_format!("the locale {text:?} is not known; write it like \"de\" or \"de-CH\""))
}

/// Never rounds. Zeros past `places` are dropped, and zero has no sign.
pub(super) fn digits(value: Decimal, places: u8) -> StrResult<Digits> {
    let mut digits = Digits::try_from_str(&value.abs().to_string()).map_err(|error| eco_format!("{error}"))?;
    digits.absolute.trim_end();
    digits.absolute.pad_end(-i16::from(places));
    Ok(digits.with_sign(if value < Decimal::ZERO { Sign::Negative } else { Sign::None }))
}

pub(super) fn no_data(error: DataError) -> EcoString {
    eco_format!("this locale cannot be written: {error}")
}

/// A line may break after a hyphen, but not after a minus sign.
pub(super) fn printable_number(number: impl ToString) -> Str {
    printable(&number.to_string().replace('-', "\u{2212}"))
}

/// Many fonts lack the narrow spaces, and a second font would be embedded for them.
fn printable(text: &str) -> Str {
    text.replace(['\u{202f}', '\u{2009}'], "\u{a0}").into()
}
