//! Print batches. A [`Part`] does the reading and hashing, so that a [`Batch`] only numbers and writes.

mod batch;
mod part;
mod printable;

pub use batch::{Batch, Sides};
pub use part::Part;
