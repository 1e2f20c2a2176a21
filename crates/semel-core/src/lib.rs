//! Digests, fingerprints, retry policy and the clock that semel's crates share.
