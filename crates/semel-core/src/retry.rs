use std::time::Duration;

const MIN_DELAY: Duration = Duration::from_millis(1);
const MAX_DELAY: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// How often to try, and how long to wait in between. Attempts count from 1.
///
/// The delay doubles each time, up to a ceiling, and has no jitter: a caller that wants some adds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RetryPolicy {
    max_attempts: u32,
    base_delay: Duration,
    max_delay: Duration,
}

/// The numbers given to [`RetryPolicy::new`] make no policy.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RetryPolicyError {
    /// Zero attempts were allowed.
    #[error("a retry policy needs at least 1 attempt")]
    NoAttempts,
    /// The delays are out of order or out of range.
    #[error("retry delays must satisfy 1 ms <= base <= max <= 7 days, but base is {base:?} and max is {max:?}")]
    Delays {
        /// The first delay, as given.
        base: Duration,
        /// The ceiling, as given.
        max: Duration,
    },
}

impl RetryPolicy {
    /// A policy of at least one attempt, with `1 ms <= base <= max <= 7 days`.
    pub fn new(max_attempts: u32, base: Duration, max: Duration) -> Result<Self, RetryPolicyError> {
        if max_attempts == 0 {
            return Err(RetryPolicyError::NoAttempts);
        }
        if ![MIN_DELAY, base, max, MAX_DELAY].is_sorted() {
            return Err(RetryPolicyError::Delays { base, max });
        }
        Ok(Self { max_attempts, base_delay: base, max_delay: max })
    }

    /// One attempt and no retry.
    pub fn none() -> Self {
        Self { max_attempts: 1, ..Self::default() }
    }

    /// The number of attempts, the first one included.
    pub fn max_attempts(&self) -> u32 {
        self.max_attempts
    }

    /// Whether another attempt may follow the failed `attempt`.
    pub fn should_retry(&self, attempt: u32) -> bool {
        attempt < self.max_attempts
    }

    /// The wait after the failed `attempt`: `base * 2^(attempt - 1)`, at most the ceiling. Zero for attempt 0.
    pub fn delay_for(&self, attempt: u32) -> Duration {
        let Some(doublings) = attempt.checked_sub(1) else { return Duration::ZERO };
        self.base_delay.saturating_mul(2_u32.saturating_pow(doublings)).min(self.max_delay)
    }
}

/// Three attempts, starting 100 ms apart, with a ceiling of 30 s.
impl Default for RetryPolicy {
    fn default() -> Self {
        Self { max_attempts: 3, base_delay: Duration::from_millis(100), max_delay: Duration::from_secs(30) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_up_to_the_ceiling() {
        let delays = [0, 1, 2, 9, 10, u32::MAX].map(|attempt| RetryPolicy::default().delay_for(attempt).as_millis());
        assert_eq!(delays, [0, 100, 200, 25_600, 30_000, 30_000]);
        assert_eq!(RetryPolicy::new(99, MIN_DELAY, MAX_DELAY).unwrap().delay_for(64), MAX_DELAY);
    }

    #[test]
    fn the_last_attempt_is_not_retried() {
        assert!(RetryPolicy::default().should_retry(2));
        assert!(!RetryPolicy::default().should_retry(3));
        assert!(!RetryPolicy::none().should_retry(1));
    }

    #[test]
    fn numbers_out_of_range_are_refused() {
        assert_eq!(RetryPolicy::new(0, MIN_DELAY, MAX_DELAY), Err(RetryPolicyError::NoAttempts));
        for (base, max) in [(MIN_DELAY / 2, MAX_DELAY), (MIN_DELAY * 2, MIN_DELAY), (MIN_DELAY, MAX_DELAY + MIN_DELAY)]
        {
            assert_eq!(RetryPolicy::new(1, base, max), Err(RetryPolicyError::Delays { base, max }));
        }
    }
}
