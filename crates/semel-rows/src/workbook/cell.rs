//! A worksheet's cell as text.

use std::borrow::Cow;

use calamine::{DataRef, ExcelDateTime};
use jiff::civil::{Date, DateTime, Time};
use rust_decimal::Decimal;

use super::number::NumberFormat;
use crate::table::{FORMULA_FAILED, Kind, UNCALCULATED};

const SECONDS_A_DAY: f64 = 86_400.0;
/// The day after 31 December 9999.
const END_OF_DATES: f64 = 2_958_466.0;

pub(super) struct Cell<'a> {
    pub(super) text: Cow<'a, str>,
    pub(super) kind: Kind,
    pub(super) rounded_from: Option<Decimal>,
}

impl<'a> Cell<'a> {
    pub(super) fn new(value: &'a DataRef<'_>, format: &NumberFormat) -> Self {
        match value {
            DataRef::Empty => Self::text(""),
            DataRef::SharedString(text) => Self::text(*text),
            DataRef::String(text) | DataRef::DurationIso(text) => Self::text(text),
            DataRef::Bool(true) => Self::text("TRUE"),
            DataRef::Bool(false) => Self::text("FALSE"),
            DataRef::Int(number) => Self::number(*number as f64, format),
            DataRef::Float(number) => Self::number(*number, format),
            DataRef::DateTime(serial) => serial_text(serial).map_or_else(
                || Self::broken(serial.as_f64(), "is formatted as a date but is not one; correct the cell"),
                Self::text,
            ),
            DataRef::DateTimeIso(text) => {
                text.trim_end_matches('Z').parse().map_or_else(|_| Self::text(text), |moment| Self::text(iso(moment)))
            }
            DataRef::Error(error) => Self::broken(error, FORMULA_FAILED),
        }
    }

    pub(super) fn uncalculated() -> Self {
        Self::broken(
            UNCALCULATED,
            "is a formula that was never calculated; open the workbook in a spreadsheet program and save it",
        )
    }

    fn text(text: impl Into<Cow<'a, str>>) -> Self {
        Self { text: text.into(), kind: Kind::Text, rounded_from: None }
    }

    fn broken(stored: impl ToString, problem: &'static str) -> Self {
        Self { kind: Kind::Broken(problem), ..Self::text(stored.to_string()) }
    }

    fn number(value: f64, format: &NumberFormat) -> Self {
        match format.show(value) {
            Ok(shown) => Self { text: shown.text.into(), kind: Kind::Number, rounded_from: shown.rounded_from },
            Err(problem) => Self::broken(format!("{value:e}"), problem),
        }
    }
}

/// A date, a date and time, a time of day or a length of time, to the second.
fn serial_text(serial: &ExcelDateTime) -> Option<String> {
    let days = serial.as_f64();
    if serial.is_duration() || (0.0..1.0).contains(&days) {
        let seconds = (days.abs() * SECONDS_A_DAY).round() as u64;
        let sign = if days < 0.0 { "-" } else { "" };
        return Some(format!("{sign}{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60));
    }
    if !(1.0..END_OF_DATES).contains(&days) {
        return None;
    }
    let (year, month, day, hour, minute, second, milli) = serial.to_ymd_hms_milli();
    let date = Date::new(year as i16, month as i8, day as i8).ok()?;
    let millis = ((i64::from(hour) * 60 + i64::from(minute)) * 60 + i64::from(second)) * 1000 + i64::from(milli);
    let since_midnight = jiff::SignedDuration::from_secs((millis + 500) / 1000);
    date.to_datetime(Time::midnight()).checked_add(since_midnight).ok().map(iso)
}

fn iso(moment: DateTime) -> String {
    if moment.time() == Time::midnight() { moment.date().to_string() } else { format!("{moment:.0}") }
}
