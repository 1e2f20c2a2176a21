//! Times and durations as replies carry them: milliseconds, as an integer or a float.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Deserializer, Serialize};
use tokio::time::Instant;

/// A time on the broker's clock. As JSON, Unix milliseconds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Timestamp(u64);

impl Timestamp {
    /// Milliseconds since 1970.
    pub fn unix_millis(self) -> u64 {
        self.0
    }
}

impl From<Timestamp> for SystemTime {
    fn from(time: Timestamp) -> Self {
        Self::UNIX_EPOCH + Duration::from_millis(time.0)
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        // The year 9999, which every platform's `SystemTime` can hold.
        const LATEST: u64 = 253_402_207_200_000;
        f64::deserialize(source).map(|millis| Self((millis as u64).min(LATEST)))
    }
}

/// `duration` from now. One that is too long for the clock, such as `Duration::MAX`, is cut to ten years.
pub(crate) fn after(duration: Duration) -> Instant {
    Instant::now() + duration.min(Duration::from_secs(10 * 365 * 24 * 3600))
}

/// The pause before the next try, after `failures` in a row: from 100 ms, doubling up to 5 s.
pub(crate) fn retry_pause(failures: u32) -> Duration {
    Duration::from_millis((50_u64 << failures.clamp(1, 7)).min(5000))
}

pub(crate) mod millis {
    use super::{Deserialize, Deserializer, Duration};

    pub(crate) fn serialize<S: serde::Serializer>(duration: &Duration, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_u64(semel_wire::options::millis(*duration))
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(source: D) -> Result<Duration, D::Error> {
        f64::deserialize(source).map(|millis| Duration::from_millis(millis as u64))
    }
}

/// A negative number, by which the protocol says "there is no such limit", reads as `None`.
pub(crate) mod optional_millis {
    use super::{Deserialize, Deserializer, Duration, Serialize};

    pub(crate) fn serialize<S: serde::Serializer>(duration: &Option<Duration>, out: S) -> Result<S::Ok, S::Error> {
        duration.map(semel_wire::options::millis).serialize(out)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(source: D) -> Result<Option<Duration>, D::Error> {
        let millis = Option::<f64>::deserialize(source)?;
        Ok(millis.filter(|millis| *millis >= 0.0).map(|millis| Duration::from_millis(millis as u64)))
    }
}
