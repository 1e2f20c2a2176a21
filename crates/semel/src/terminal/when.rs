//! Times and durations for people.

use std::time::{Duration, SystemTime};

use jiff::SignedDuration;
use semel_client::Timestamp;

/// Exact, and in a form that the flags accept: `1h30m`, `500ms`.
pub(crate) fn exact(duration: Duration) -> String {
    format!("{:#}", SignedDuration::try_from(duration).unwrap_or(SignedDuration::MAX)).replace(' ', "")
}

/// Rounded down to one unit: `45s`, `12m`, `30h`, `9d`.
fn rough(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// `12m ago` or `in 12m`.
pub(crate) fn relative(time: Timestamp) -> String {
    match SystemTime::from(time).elapsed() {
        Ok(past) => format!("{} ago", rough(past)),
        Err(future) => format!("in {}", rough(future.duration())),
    }
}

/// In UTC, to the second.
pub(crate) fn absolute(time: Timestamp) -> String {
    format!("{:.0}", jiff::Timestamp::try_from(SystemTime::from(time)).unwrap_or(jiff::Timestamp::MAX))
}

pub(crate) fn both(time: Timestamp) -> String {
    format!("{} ({})", absolute(time), relative(time))
}
