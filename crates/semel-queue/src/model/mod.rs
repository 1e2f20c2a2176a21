//! What is stored, and how. Every type here that derives `Serialize` is part of the stored format, field by field.

pub(crate) mod codec;
pub(crate) mod history;
pub(crate) mod id;
pub(crate) mod job;
pub(crate) mod keys;
pub(crate) mod lists;
pub(crate) mod queue;
pub(crate) mod steps;
