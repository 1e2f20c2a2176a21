//! Keeping to a rate, also across a restart. No I/O, and time is an argument.

use std::collections::VecDeque;
use std::fmt;
use std::num::NonZero;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Deliveries are spread evenly, unless that would put them further apart than this.
const WIDEST_GAP_MS: i64 = 1000;
/// What a late timer may make up for.
const SLACK_MS: i64 = 5;
/// Times are rounded up to this part of the period, which bounds what is stored.
const PARTS: i64 = 100;
const UNITS: [(&[&str], i64); 4] = [
    (&["s", "sec", "second"], 1000),
    (&["m", "min", "minute"], 60_000),
    (&["h", "hr", "hour"], 3_600_000),
    (&["d", "day"], 86_400_000),
];

/// The most deliveries in any period of one length, written like `10/s`, `500/h` or `100/5m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Rate {
    count: NonZero<u32>,
    period_ms: i64,
}

/// A text that is not a [`Rate`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot read the rate {0:?}; write it like 10/s, 30/m, 500/h, 2000/d or 100/5m")]
pub struct RateError(String);

impl FromStr for Rate {
    type Err = RateError;

    fn from_str(text: &str) -> Result<Self, RateError> {
        let read = || {
            let text = text.to_lowercase().replace(' ', "");
            let (count, period) = text.split_once('/')?;
            let (times, unit) = period.split_at(period.find(|letter: char| !letter.is_ascii_digit())?);
            let times = if times.is_empty() { 1 } else { times.parse::<NonZero<u32>>().ok()?.get() };
            let is_unit = |name: &&str| unit == *name || (name.len() > 1 && unit.strip_suffix('s') == Some(name));
            let (_, unit_ms) = UNITS.iter().find(|(names, _)| names.iter().any(is_unit))?;
            Some(Self { count: count.parse().ok()?, period_ms: i64::from(times) * unit_ms })
        };
        read().ok_or_else(|| RateError(text.into()))
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (names, unit_ms) = UNITS.iter().rfind(|(_, unit_ms)| self.period_ms % unit_ms == 0).unwrap_or(&UNITS[0]);
        match self.period_ms / unit_ms {
            1 => write!(f, "{}/{}", self.count, names[0]),
            times => write!(f, "{}/{times}{}", self.count, names[0]),
        }
    }
}

impl TryFrom<String> for Rate {
    type Error = RateError;

    fn try_from(text: String) -> Result<Self, RateError> {
        text.parse()
    }
}

impl From<Rate> for String {
    fn from(rate: Rate) -> Self {
        rate.to_string()
    }
}

/// How many deliveries ended by each time, in milliseconds, oldest first.
pub(super) type Spent = VecDeque<(i64, u32)>;

/// A delivery counts from its start until a period after its end, so the rate holds wherever the server takes the time.
pub(super) struct Pace {
    rate: Rate,
    spent: Spent,
    in_hand: u32,
    next_start_us: i64,
}

impl Pace {
    /// A clock that has been set back costs at most one period.
    pub(super) fn new(rate: Rate, mut spent: Spent, now_ms: i64) -> Self {
        spent.iter_mut().for_each(|(at, _)| *at = now_ms.min(*at));
        let last = spent.back().map(|&(at, _)| at);
        let mut pace = Self { rate, spent, in_hand: 0, next_start_us: 0 };
        pace.next_start_us = last.map_or(0, |at| at * 1000 + pace.gap_us());
        pace
    }

    fn gap_us(&self) -> i64 {
        (self.rate.period_ms.saturating_mul(1000) / i64::from(self.rate.count.get())).min(WIDEST_GAP_MS * 1000)
    }

    /// Takes a place, or says how many milliseconds to wait before asking again.
    pub(super) fn start(&mut self, now_ms: i64) -> Result<(), i64> {
        let Rate { count, period_ms } = self.rate;
        self.spent.retain(|&(at, _)| now_ms < at + period_ms);
        if self.spent.iter().fold(self.in_hand, |sum, (_, count)| sum.saturating_add(*count)) >= count.get() {
            return Err(self.spent.front().map_or(SLACK_MS, |&(at, _)| at + period_ms - now_ms));
        }
        let early_ms = self.next_start_us / 1000 - now_ms;
        if (1..=WIDEST_GAP_MS).contains(&early_ms) {
            return Err(early_ms);
        }
        self.next_start_us = self.next_start_us.clamp((now_ms - SLACK_MS) * 1000, (now_ms + 1) * 1000) + self.gap_us();
        self.in_hand += 1;
        Ok(())
    }

    /// Gives a place back, at once unless the carrier was called.
    pub(super) fn end(&mut self, now_ms: i64, was_used: bool) {
        self.in_hand -= 1;
        if was_used {
            self.spent = self.with(1, now_ms);
        }
    }

    /// What a later run must know if this one dies now.
    pub(super) fn spent(&self, now_ms: i64) -> Spent {
        self.with(self.in_hand, now_ms)
    }

    fn with(&self, count: u32, now_ms: i64) -> Spent {
        let part = self.rate.period_ms / PARTS;
        let (at, mut spent) = ((now_ms / part + 1) * part, self.spent.clone());
        match spent.back_mut() {
            _ if count == 0 => {}
            Some((last, sum)) if *last >= at => *sum += count,
            _ => spent.push_back((at, count)),
        }
        spent
    }
}

#[cfg(test)]
mod tests {
    use super::{Pace, Rate, Spent};

    #[test]
    fn a_rate_is_read_as_people_write_it() {
        let read = |text: &str| text.parse::<Rate>().map(String::from).ok();
        let written = ["10/s", "30 / Min", "500/hour", "100/5m", "7/24hours"];
        assert_eq!(written.map(read), ["10/s", "30/m", "500/h", "100/5m", "7/d"].map(|text| Some(text.into())));
        assert_eq!(["10", "0/s", "1/0s", "1.5/s", "5/ms", "5/week", "/s"].map(read), [const { None }; 7]);
    }

    #[test]
    fn no_period_holds_more_than_the_rate_whenever_the_run_is_restarted() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let rate: Rate = ["7/s", "40/m", "3/h"][random.usize(..3)].parse().unwrap();
            let (count, mut now, mut times) = (rate.count.get() as usize, 1_000_000_000, Vec::new());
            let mut pace = Pace::new(rate, Spent::new(), now);
            while times.len() < 4 * count {
                if let Err(wait) = pace.start(now) {
                    now += wait;
                    continue;
                }
                let stored = pace.spent(now);
                times.push(now);
                now += random.i64(0..30);
                pace.end(now, true);
                if random.u8(..5) == 0 {
                    pace = Pace::new(rate, stored, now);
                }
            }
            assert!(times.windows(count + 1).all(|it| it[count] - it[0] >= rate.period_ms), "seed {seed}: {times:?}");
            assert!(times[4 * count - 1] - times[0] < 5 * rate.period_ms, "seed {seed} is too slow: {times:?}");
        }
    }
}
