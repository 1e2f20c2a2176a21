//! Rendering on many machines, through a queue.
//!
//! The coordinator keeps the ledger and gives its processor a [`Fleet`] as the issuer. Workers run [`serve`], hold no
//! state, and never replace a file, so any of them may join, vanish or come back late.
//!
//! A job's data is a [`Manifest`](crate::Manifest), as a map or as JSON text. Its result is an
//! [`Issued`](crate::run::Issued). A record that is rejected fails its job for good, with `CODE: message`.

mod collector;
mod coordinator;
mod notices;
mod order;
mod worker;

pub use coordinator::Fleet;
pub use notices::Notify;
pub use worker::{Defaults, serve, serve_with};

use crate::Failure;

fn encode_failure(failure: &Failure) -> String {
    format!("{}: {}", failure.code, failure.message)
}

/// `None` for an error that the broker wrote, such as a lost worker.
fn decode_failure(error: &str) -> Option<Failure> {
    let is_code = |text: &str| text.contains('-') && !text.contains(|c: char| c.is_lowercase() || c.is_whitespace());
    error.split_once(": ").filter(|(code, _)| is_code(code)).map(|(code, message)| Failure::new(code, message))
}
