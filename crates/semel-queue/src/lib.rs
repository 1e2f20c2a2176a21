//! The rules of semel's job queue, free of I/O.

pub mod store;
