//! Dates as people write them.

use jiff::civil::Date;

use super::{ValueError, plain};
use crate::DateOrder::{self, DayFirst, MonthFirst, YearFirst};

/// In English, German, French, Spanish, Italian, Dutch and Portuguese. The first three or more letters will do.
const MONTHS: [&str; 12] = [
    "january januar jänner janvier enero gennaio januari janeiro",
    "february februar février fevrier febrero febbraio februari fevereiro",
    "march märz mrz mars marzo maart mrt março",
    "april avril abril aprile",
    "may mai mayo maggio mei maio",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august août aout agosto augustus",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember décembre decembre diciembre dicembre dezembro",
];
const WEEKDAYS: &str = "monday tuesday wednesday thursday friday saturday sunday";
const FILLERS: &str = "st nd rd th er of de del 年 月 日 년 월 일";
/// Two-digit years from here on are in the 1900s, as on Windows.
const CENTURY_PIVOT: i16 = 50;
const LONGEST_DATE_BYTES: usize = 100;

#[derive(Clone, Copy)]
enum Part<'a> {
    Digits(&'a str),
    Month(i8),
}

pub(super) fn date(text: &str, order: Option<DateOrder>) -> Result<Date, ValueError> {
    let invalid = || ValueError::invalid(text, "is not a date; write it like 2026-12-31, or leave it empty");
    if text.len() > LONGEST_DATE_BYTES {
        return Err(invalid());
    }
    let spelt = plain(text).to_lowercase();
    let day = without_time(&spelt).ok_or_else(invalid)?;
    let parts = match parts(day).ok_or_else(invalid)?[..] {
        [a, b, c] => [a, b, c],
        [Part::Digits(all)] if all.len() == 8 && (all.starts_with("19") || all.starts_with("20")) => {
            [&all[..4], &all[4..6], &all[6..]].map(Part::Digits)
        }
        [Part::Digits(serial)] if serial.len() == 5 => {
            let problem = "looks like a spreadsheet's day number; format the column as dates and save the file again";
            return Err(ValueError::invalid(text, problem));
        }
        _ => return Err(invalid()),
    };

    let (orders, by_flag) = match (parts, order) {
        ([Part::Digits(year), ..], _) if year.len() == 4 => (vec![YearFirst], false),
        ([Part::Month(_), ..], _) => (vec![MonthFirst], false),
        ([_, Part::Month(_), Part::Digits(year)], Some(YearFirst)) if year.len() == 2 => (vec![YearFirst], true),
        ([_, Part::Month(_), _], _) => (vec![DayFirst], false),
        (_, Some(order)) => (vec![order], true),
        // Wherever dates are written with points, the day comes first.
        _ if day.contains('.') => (vec![DayFirst], false),
        _ => (vec![DayFirst, MonthFirst, YearFirst], false),
    };
    let mut readings: Vec<Date> = orders.into_iter().filter_map(|order| read(parts, order)).collect();
    readings.dedup();
    match readings[..] {
        [date] => Ok(date),
        [] if by_flag => Err(ValueError::invalid(text, "is not a date in the order that --date-order gives")),
        [] => Err(invalid()),
        [one, other, ..] => Err(ValueError::ambiguous(
            text,
            format!(
                "could be {} or {}; pass --date-order dmy, mdy or ymd",
                one.strftime("%-d %B %Y"),
                other.strftime("%-d %B %Y")
            ),
        )),
    }
}

/// Drops a time of day and its zone. The date stays the one that was written.
fn without_time(text: &str) -> Option<&str> {
    let Some((before, after)) = text.split_once(':') else { return Some(text) };
    let day = before.trim_end_matches(|letter: char| letter.is_ascii_digit()).strip_suffix([' ', 't'])?;
    after.starts_with(|letter: char| letter.is_ascii_digit()).then_some(day)
}

fn parts(text: &str) -> Option<Vec<Part<'_>>> {
    let mut parts = Vec::with_capacity(3);
    let mut rest = text;
    loop {
        rest = rest.trim_start_matches([' ', '-', '/', '.', ',', '\'']);
        let Some(first) = rest.chars().next() else { return Some(parts) };
        let belongs = if first.is_ascii_digit() { |letter: char| letter.is_ascii_digit() } else { char::is_alphabetic };
        let (word, after) = rest.split_at(rest.find(|letter| !belongs(letter)).unwrap_or(rest.len()));
        rest = after;
        if first.is_ascii_digit() {
            parts.push(Part::Digits(word));
        } else if !FILLERS.split(' ').any(|filler| filler == word) && !abbreviates(word, WEEKDAYS) {
            let mut months = (1..).zip(MONTHS).filter(|(_, names)| abbreviates(word, names));
            let (Some((month, _)), None) = (months.next(), months.next()) else { return None };
            parts.push(Part::Month(month));
        }
    }
}

fn abbreviates(word: &str, names: &str) -> bool {
    word.chars().count() >= 3 && names.split(' ').any(|name| name.starts_with(word))
}

fn read([a, b, c]: [Part<'_>; 3], order: DateOrder) -> Option<Date> {
    let (Part::Digits(year), month, Part::Digits(day)) = (match order {
        DayFirst => (c, b, a),
        MonthFirst => (c, a, b),
        YearFirst => (a, b, c),
    }) else {
        return None;
    };
    let small = |digits: &str| digits.parse::<i8>().ok().filter(|_| digits.len() <= 2);
    let year = match (year.len(), year.parse::<i16>().ok()?) {
        (4, year) => year,
        (2, year) if year < CENTURY_PIVOT => 2000 + year,
        (2, year) => 1900 + year,
        _ => return None,
    };
    let month = match month {
        Part::Month(month) => month,
        Part::Digits(digits) => small(digits)?,
    };
    Date::new(year, month, small(day)?).ok()
}
