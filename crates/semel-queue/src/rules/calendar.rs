//! When something that recurs is next due.

use croner::errors::CronError;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use semel_wire::job::{Repeat, Timing};

/// The first time after `after`, or `None` if there is none. An error says what is wrong with the pattern or zone.
///
/// A time of day that a clock change skips comes at the end of the gap, and one that it repeats comes once. A pattern
/// with a wildcard or step in its time fields simply follows the clock.
pub(super) fn next(timing: &Timing, zone: Option<&str>, after: i64) -> Result<Option<i64>, String> {
    let pattern = match timing {
        Timing::Every(interval) => return Ok(Some(after + interval)),
        Timing::Pattern(pattern) => pattern,
    };
    let zone = match zone {
        Some(name) => TimeZone::get(name).map_err(|_| format!("unknown time zone {name}; use one like Europe/Rome"))?,
        None => TimeZone::UTC,
    };
    let parser = CronParser::builder().seconds(Seconds::Optional).year(Year::Disallowed).sloppy_ranges(true);
    let cron =
        parser.fixed_time_rule(FixedTimeRule::NoWildcard).build().parse(pattern).map_err(|error| error.to_string())?;
    let after = Timestamp::from_second(after.div_euclid(1000)).map_err(|error| error.to_string())?;
    match cron.find_next_occurrence(&ZonedDateTime::new(after, zone), false) {
        Ok(next) => Ok(Some(next.timestamp().as_millisecond())),
        Err(CronError::TimeSearchLimitExceeded) => Ok(None),
        Err(error) => Err(error.to_string()),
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
