//! Durations as people type them on a command line.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo};

/// Reads `500ms`, `30s`, `1h30m` or `7d`. A bare number is refused: it could be seconds or milliseconds.
pub(crate) fn parse(text: &str) -> Result<Duration, String> {
    let duration = text.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    duration
        .and_then(Duration::try_from)
        .map_err(|_| "give a number and a unit, such as 500ms, 30s, 5m, 2h or 7d".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_needs_a_unit_of_fixed_length() {
        let ms = |text| parse(text).map(|duration| duration.as_millis()).ok();
        assert_eq!(["500ms", "1.5s", "1h30m", "7d"].map(ms), [500, 1500, 5_400_000, 604_800_000].map(Some));
        assert_eq!(["30", "", "-5s", "1 month"].map(ms), [None; 4]);
    }
}
