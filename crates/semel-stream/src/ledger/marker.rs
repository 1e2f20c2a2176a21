//! What ties an output to its ledger, and the rules by which the two are compared. No I/O.
//!
//! A run writes each new marker to the ledger first and to the output second. So a ledger that knows the output's
//! marker knows everything that happened before it, and one that does not is a restored copy or some other ledger.

use serde::{Deserialize, Serialize};

pub(super) const MARKER_FILE: &str = ".semel/output.json";
pub(super) const MARKER_VERSION: u32 = 1;

/// The content of [`MARKER_FILE`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Marker {
    pub format_version: u32,
    /// The output's identity, which moves with it.
    pub output: String,
    /// New whenever a ledger takes the output over, so two copies of a ledger that have gone apart never share it.
    pub ledger: String,
    /// The run that wrote it. Two copies of a ledger count alike, and differ in this.
    pub run: String,
    pub counter: u64,
    /// The run and counter of the last marker that was written for a delivery.
    pub delivery: Option<(String, u64)>,
    /// False once the run has ended in order.
    pub is_running: bool,
}

impl Marker {
    fn is_same_write(&self, other: &Self) -> bool {
        (&self.run, self.counter) == (&other.run, other.counter)
    }
}

/// What a ledger stores of its output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Identity {
    /// Where the output was last. Empty if the ledger is inside it.
    pub location: String,
    /// The last marker that was seen in the output.
    pub seen: Option<Marker>,
    /// The marker that was to replace it. A crash may have come between.
    pub next: Marker,
}

/// How a ledger stands to an output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    /// The output has no marker, so nothing speaks against the ledger.
    Unmarked,
    /// The ledger knows the marker.
    Current,
    /// The output is an older copy. The ledger knows all that it does, and more.
    Ahead,
    /// The output went on without this ledger.
    Behind { has_missed_deliveries: bool },
}

pub(super) fn standing(identity: Option<&Identity>, marker: Option<&Marker>) -> Standing {
    let Some(marker) = marker else { return Standing::Unmarked };
    let known = || identity.iter().flat_map(|identity| identity.seen.iter().chain([&identity.next]));
    let seen = identity.and_then(|identity| identity.seen.as_ref());
    if known().any(|known| known.is_same_write(marker)) {
        Standing::Current
    } else if seen.is_some_and(|seen| seen.ledger == marker.ledger && marker.counter < seen.counter) {
        Standing::Ahead
    } else {
        let is_known = marker.delivery.is_none() || known().any(|known| known.delivery == marker.delivery);
        Standing::Behind { has_missed_deliveries: !is_known }
    }
}

/// The marker with which `run` opens an output. `run` also serves as a new id where one is needed.
pub(super) fn opening(identity: Option<&Identity>, marker: Option<&Marker>, run: &str) -> Marker {
    let standing = standing(identity, marker);
    let own = identity.map(|identity| &identity.next);
    let latest = if matches!(standing, Standing::Unmarked | Standing::Ahead) { own } else { marker };
    let is_takeover = matches!(standing, Standing::Behind { .. });
    Marker {
        format_version: MARKER_VERSION,
        output: marker.or(own).map_or(run, |known| &known.output).into(),
        ledger: latest.filter(|_| !is_takeover).map_or(run, |latest| &latest.ledger).into(),
        run: run.into(),
        counter: latest.map_or(1, |latest| latest.counter.saturating_add(1)),
        delivery: latest.and_then(|latest| latest.delivery.clone()),
        is_running: true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What the ledger holds after `run` has opened the output.
    fn open(identity: Option<&Identity>, marker: Option<&Marker>, run: &str) -> Identity {
        Identity { location: String::new(), seen: marker.cloned(), next: opening(identity, marker, run) }
    }

    #[test]
    fn a_crash_between_the_two_writes_leaves_the_ledger_current_however_often_it_comes() {
        let mut ledger = open(None, None, "a");
        let marker = ledger.next.clone();
        for run in ["b", "c", "d"] {
            ledger = open(Some(&ledger), Some(&marker), run);
            assert_eq!(standing(Some(&ledger), Some(&marker)), Standing::Current);
        }
    }

    #[test]
    fn a_copy_that_counts_alike_is_still_behind() {
        let first = open(None, None, "a");
        let [copy, mut original] = ["b", "c"].map(|run| open(Some(&first), Some(&first.next), run));
        assert_eq!(standing(Some(&copy), Some(&original.next)), Standing::Behind { has_missed_deliveries: false });
        original.next.delivery = Some(("c".into(), 2));
        assert_eq!(standing(Some(&copy), Some(&original.next)), Standing::Behind { has_missed_deliveries: true });
    }

    #[test]
    fn an_older_copy_of_the_output_casts_no_doubt_on_the_ledger() {
        let first = open(None, None, "a");
        let second = open(Some(&first), Some(&first.next), "b");
        let third = open(Some(&second), Some(&second.next), "c");
        assert_eq!(standing(Some(&third), Some(&first.next)), Standing::Ahead);
        assert_eq!(opening(Some(&third), Some(&first.next), "d").counter, 4);
    }
}
