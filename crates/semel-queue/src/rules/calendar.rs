//! When something that recurs is next due.

use croner::Cron;
use croner::errors::CronError;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use semel_wire::job::{Repeat, Timing};

const FULL_NAMES: &str = "SUNDAY MONDAY TUESDAY WEDNESDAY THURSDAY FRIDAY SATURDAY \
    JANUARY FEBRUARY MARCH APRIL JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER";

/// A cron pattern in its time zone.
///
/// The times of day that a clock change skips come once, at the end of the gap, and those that it repeats come on
/// their first pass. A pattern for every hour simply follows the clock.
pub(super) struct Pattern {
    cron: Cron,
    zone: TimeZone,
}

impl Pattern {
    /// An error says what is wrong with the pattern or zone.
    pub(super) fn new(pattern: &str, zone: Option<&str>) -> Result<Self, String> {
        let zone = match zone {
            Some(name) => {
                TimeZone::get(name).map_err(|_| format!("unknown time zone {name}; use one like Europe/Rome"))?
            }
            None => TimeZone::UTC,
        };
        let pattern = with_short_names(pattern);
        let parse = |rule| {
            let parser = CronParser::builder().seconds(Seconds::Optional).year(Year::Disallowed).sloppy_ranges(true);
            parser.fixed_time_rule(rule).build().parse(&pattern).map_err(|error| error.to_string())
        };
        let cron = parse(FixedTimeRule::All)?;
        let is_hourly = (0..24).all(|hour| cron.pattern.hour_match(hour).unwrap_or(false));
        Ok(Self { cron: if is_hourly { parse(FixedTimeRule::SingleValue)? } else { cron }, zone })
    }

    /// The first time after `after`, or `None` if there is none.
    pub(super) fn after(&self, after: i64) -> Result<Option<i64>, String> {
        let after = Timestamp::from_second(after.div_euclid(1000)).map_err(|error| error.to_string())?;
        match self.cron.find_next_occurrence(&ZonedDateTime::new(after, self.zone.clone()), false) {
            Ok(next) => Ok(Some(next.timestamp().as_millisecond())),
            Err(CronError::TimeSearchLimitExceeded) => Ok(None),
            Err(error) => Err(error.to_string()),
        }
    }
}

/// The parser knows days and months only by their first three letters.
fn with_short_names(pattern: &str) -> String {
    let shorten = |pattern: String, name: &str| match pattern.contains(name) {
        true => pattern.replace(name, &name[..3]),
        false => pattern,
    };
    FULL_NAMES.split(' ').fold(pattern.to_ascii_uppercase(), shorten)
}

/// The first time after `after`, or `None` if there is none. An error says what is wrong with the pattern or zone.
fn next(timing: &Timing, zone: Option<&str>, after: i64) -> Result<Option<i64>, String> {
    match timing {
        Timing::Every(interval) => Ok(Some(after + interval)),
        Timing::Pattern(pattern) => Pattern::new(pattern, zone)?.after(after),
    }
}

/// Like [`next`], for a timing that a client has just sent: one that never comes due is a mistake too.
pub(super) fn first(timing: &Timing, zone: Option<&str>, after: i64) -> Result<i64, String> {
    next(timing, zone, after)?.ok_or_else(|| "it never comes due".to_owned())
}

/// The first of `first`, `first + interval` and so on that is not before `earliest`.
pub(super) fn on_the_beat(first: i64, interval: i64, earliest: i64) -> i64 {
    first + ((earliest - first).max(0) + interval - 1) / interval * interval
}

/// When the successor of a repeating job that completes `now` is due.
pub(super) fn next_repeat(repeat: &Repeat, now: i64) -> Option<i64> {
    let (offset, earliest) = (repeat.offset.unwrap_or(0), repeat.start_date.unwrap_or(0).max(now + 1));
    let at = match (&repeat.timing, repeat.prev_millis) {
        (Timing::Every(interval), Some(previous)) => on_the_beat(previous + interval, *interval, earliest),
        (Timing::Every(interval), None) => {
            let first = repeat.start_date.filter(|&start| start > now).unwrap_or(now + interval);
            on_the_beat(first + offset, *interval, earliest)
        }
        (pattern, previous) => {
            next(pattern, repeat.tz.as_deref(), previous.unwrap_or(0).max(earliest - 1) - offset).ok()?? + offset
        }
    };
    repeat.end_date.is_none_or(|end| at <= end).then_some(at)
}
