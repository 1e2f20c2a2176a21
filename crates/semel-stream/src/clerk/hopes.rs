//! Which number each record in hand is rendered with, before it is known whether those ahead of it succeed. No I/O.

/// What to do with a record that needs a number.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Move {
    Commit,
    /// Others hope for every count before its own.
    Wait,
    RenderWith(u64),
}

/// `next` is the series' next count, `rendered` the one that the record has been rendered with, and `others` those
/// that other records are being or have been rendered with.
///
/// A count that is given up goes to the next record to ask, which most often spares those behind it a second render.
pub(super) fn decide(next: u64, rendered: Option<u64>, others: &[u64]) -> Move {
    let free = (next..).find(|count| !others.contains(count)).unwrap_or(next);
    match rendered {
        Some(count) if count == next => Move::Commit,
        Some(count) if next < count && count <= free => Move::Wait,
        _ => Move::RenderWith(free),
    }
}

#[cfg(test)]
mod tests {
    use super::{Move, decide};

    #[test]
    fn only_the_next_count_is_committed_and_nobody_waits_for_one_that_nobody_has() {
        assert_eq!(decide(7, None, &[7, 9]), Move::RenderWith(8));
        assert_eq!(decide(7, Some(7), &[7]), Move::Commit);
        assert_eq!(decide(7, Some(9), &[8, 7]), Move::Wait);
        assert_eq!(decide(7, Some(9), &[7]), Move::RenderWith(8));
        assert_eq!(decide(7, Some(6), &[7]), Move::RenderWith(8));
    }
}
