//! How much a run has in flight. No I/O.
//!
//! Large batches share their syncs, but a single document must wait for all that is in flight. Where documents are
//! slow, smaller batches cost nothing, so their size follows the time that they take.

use std::time::Duration;

use super::summary::TIMEOUTS_BEFORE_GIVING_UP;

/// How long a batch should be with the issuer, which includes its wait behind the others in flight.
const LONGEST_FLIGHT: Duration = Duration::from_secs(3);
/// The same after making way, as more documents may come.
const SHORT_FLIGHT: Duration = Duration::from_millis(400);

pub(super) struct Stride {
    /// The records of the next batch.
    pub size: usize,
    /// How many batches may be with the issuer.
    pub window: usize,
    most: usize,
    widest: usize,
    /// A fleet's batches also wait for its queue, so their time says little.
    heeds_time: bool,
}

impl Stride {
    /// The first batch is small and goes alone, so that a template that always hangs is found out in minutes.
    pub(super) fn new(most: usize, widest: usize, heeds_time: bool) -> Self {
        Self { size: most.min(TIMEOUTS_BEFORE_GIVING_UP as usize), window: 1, most, widest: widest.max(1), heeds_time }
    }

    /// `each` is the time of the last batch that came back, divided by its records, if the last one planned has any to
    /// render.
    pub(super) fn advance(&mut self, each: Option<Duration>, has_made_way: bool) {
        let (size, window, flight) = match has_made_way {
            true => (self.most.div_ceil(4), 1, SHORT_FLIGHT),
            false => (self.size.saturating_mul(4).min(self.most), self.widest, LONGEST_FLIGHT),
        };
        let fitting = each.filter(|_| self.heeds_time).map_or(size, |each| flight.div_duration_f64(each) as usize);
        // The least is two for each worker of a pool.
        (self.size, self.window) = (fitting.max(self.most.div_ceil(16)).min(size), window);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::Stride;

    #[test]
    fn batches_grow_to_the_most_unless_documents_are_slow_or_someone_has_asked_for_a_turn() {
        let mut stride = Stride::new(64, 3, true);
        let mut next = |ms: Option<u64>, has_made_way| {
            stride.advance(ms.map(Duration::from_millis), has_made_way);
            (stride.size, stride.window)
        };
        assert_eq!([next(Some(15), false), next(Some(0), false)], [(16, 3), (64, 3)]);
        assert_eq!([next(Some(200), false), next(Some(60_000), false), next(None, false)], [(15, 3), (4, 3), (16, 3)]);
        assert_eq!([next(Some(5), true), next(Some(70), true)], [(16, 1), (5, 1)]);
    }
}
