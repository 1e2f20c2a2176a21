//! A worksheet's cell as text.

use std::borrow::Cow;

use calamine::{DataRef, ExcelDateTime, ExcelDateTimeType};
use jiff::civil::{Date, DateTime, Time};
use rust_decimal::Decimal;

use super::format::{Calendar, NumberFormat, NumberStyle, Style};
use super::number::Shown;
use crate::table::{FORMULA_FAILED, Kind, UNCALCULATED};

pub(super) const SECONDS_A_DAY: u64 = 86_400;
/// The day after 31 December 9999.
const END_OF_DATES: f64 = 2_958_466.0;

#[derive(Clone)]
pub(super) struct Cell<'a> {
    pub(super) text: Cow<'a, str>,
    pub(super) kind: Kind,
    pub(super) rounded_from: Option<Decimal>,
}

impl<'a> Cell<'a> {
    /// Whether a number is a date is for its format to say. The reader's own guess takes `0.00 EUR` for one.
    pub(super) fn new(value: &'a DataRef<'_>, format: &NumberFormat, is_from_1904: bool) -> Self {
        let number = |number: f64| match format.style_for(number) {
            Style::Number(style) => Self::number(number, style.show(number)),
            Style::Words => Self::number(number, NumberStyle::default().show(number)),
            Style::Calendar(calendar) => serial_text(number, *calendar, is_from_1904).map_or_else(
                || Self::broken(number, "is formatted as a date but is not one; correct the cell"),
                Self::text,
            ),
        };
        match value {
            DataRef::Empty => Self::text(""),
            DataRef::SharedString(text) => Self::text(*text),
            DataRef::String(text) | DataRef::DurationIso(text) => Self::text(text),
            DataRef::Bool(truth) => Self::truth(*truth),
            DataRef::Int(value) => number(*value as f64),
            DataRef::Float(value) => number(*value),
            DataRef::DateTime(serial) => number(serial.as_f64()),
            DataRef::DateTimeIso(text) => Self::moment(text, true).unwrap_or_else(|| Self::text(text)),
            DataRef::Error(error) => Self::failed(error),
        }
    }

    pub(super) fn uncalculated() -> Self {
        Self::broken(
            UNCALCULATED,
            "is a formula that was never calculated; open the workbook in a spreadsheet program and save it",
        )
    }

    pub(super) fn failed(error: impl ToString) -> Self {
        Self::broken(error, FORMULA_FAILED)
    }

    pub(super) fn text(text: impl Into<Cow<'a, str>>) -> Self {
        Self { text: text.into(), kind: Kind::Text, rounded_from: None }
    }

    pub(super) fn truth(truth: bool) -> Self {
        Self::text(if truth { "TRUE" } else { "FALSE" })
    }

    /// From a date that is stored as text, in ISO 8601.
    pub(super) fn moment(text: &str, shows_time: bool) -> Option<Self> {
        Some(Self::text(iso(text.trim_end_matches('Z').parse().ok()?, shows_time)))
    }

    pub(super) fn number(value: f64, shown: Result<Shown, &'static str>) -> Self {
        match shown {
            Ok(shown) => Self { text: shown.text.into(), kind: Kind::Number, rounded_from: shown.rounded_from },
            Err(problem) if value.abs() < 1e21 => Self::broken(value, problem),
            Err(problem) => Self::broken(format!("{value:e}"), problem),
        }
    }

    pub(super) fn into_owned(self) -> Cell<'static> {
        Cell { text: self.text.into_owned().into(), kind: self.kind, rounded_from: self.rounded_from }
    }

    fn broken(stored: impl ToString, problem: &'static str) -> Self {
        Self { kind: Kind::Broken(problem), ..Self::text(stored.to_string()) }
    }
}

/// A date, a date and time, a time of day or a length of time, to the second.
fn serial_text(days: f64, calendar: Calendar, is_from_1904: bool) -> Option<String> {
    let seconds = (days.abs() * SECONDS_A_DAY as f64).round() as u64;
    match calendar {
        Calendar::Duration => return Some(clock(seconds, days < 0.0)),
        _ if !(0.0..END_OF_DATES).contains(&days) => return None,
        Calendar::TimeOfDay => return Some(clock(seconds % SECONDS_A_DAY, false)),
        _ if days < 1.0 => return Some(clock(seconds, false)),
        Calendar::Date | Calendar::DateAndTime => {}
    }
    let serial = ExcelDateTime::new(days, ExcelDateTimeType::DateTime, is_from_1904);
    let (year, month, day, hour, minute, second, milli) = serial.to_ymd_hms_milli();
    let date = Date::new(year as i16, month as i8, day as i8).ok()?;
    let millis = ((i64::from(hour) * 60 + i64::from(minute)) * 60 + i64::from(second)) * 1000 + i64::from(milli);
    let since_midnight = jiff::SignedDuration::from_secs((millis + 500) / 1000);
    let moment = date.to_datetime(Time::midnight()).checked_add(since_midnight).ok()?;
    Some(iso(moment, calendar == Calendar::DateAndTime))
}

pub(super) fn clock(seconds: u64, is_negative: bool) -> String {
    let sign = if is_negative { "-" } else { "" };
    format!("{sign}{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

fn iso(moment: DateTime, shows_time: bool) -> String {
    if shows_time && moment.time() != Time::midnight() { format!("{moment:.0}") } else { moment.date().to_string() }
}
