use std::time::{SystemTime, UNIX_EPOCH};

/// This machine's time in Unix milliseconds.
pub(crate) fn system_time_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_millis() as i64)
}
