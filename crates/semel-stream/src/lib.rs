//! Records become documents that are committed exactly once.
