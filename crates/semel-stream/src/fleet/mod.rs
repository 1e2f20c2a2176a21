//! Rendering on many machines, through a queue.
//!
//! The coordinator keeps the ledger and gives its processor a [`Fleet`] as the issuer. Workers run [`serve`], hold no
//! state, and never replace a file, so any of them may join, vanish or come back late.
//!
//! A job's data is a [`Manifest`](crate::Manifest), as a map or as JSON text. Its result is an
//! [`Issued`](crate::run::Issued). A record that is rejected fails its job for good, with `CODE: message`.

mod coordinator;
mod worker;

pub use coordinator::Fleet;
pub use worker::serve;

use crate::Failure;

/// Hears of trouble that the fleet is riding out, in words for an operator.
pub type Notify = std::sync::Arc<dyn Fn(&str) + Send + Sync>;

fn encode_failure(failure: &Failure) -> String {
    format!("{}: {}", failure.code, failure.message)
}

/// `None` for an error that the broker wrote, such as a lost worker.
fn decode_failure(error: &str) -> Option<Failure> {
    error
        .split_once(": ")
        .filter(|(code, _)| code.starts_with("SPEC-"))
        .map(|(code, message)| Failure::new(code, message))
}
