//! What a run tells while it goes on.

use std::sync::Arc;

use semel_stream::audit::{PastReject, REJECTS_KEPT};
use semel_stream::ledger::DeadLetter;
use semel_stream::run::{Counts, Observer};

use crate::input::Reading;

/// Something that has happened. Hearing it changes nothing.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A batch is in the ledger.
    #[non_exhaustive]
    Progress {
        /// Every record so far.
        counts: &'a Counts,
        /// About how many there are in all, if the input's length is known.
        estimate: Option<u64>,
    },
    /// A send or a bundle has dealt with one more document.
    #[non_exhaustive]
    Handled {
        /// How many so far.
        done: u64,
        /// How many it has chosen.
        of: u64,
    },
    /// A record was rejected.
    Rejected(&'a DeadLetter),
    /// Something that a person should hear of.
    Warning(&'a str),
    /// A document was certainly not delivered, and the next run tries again.
    #[non_exhaustive]
    NotDelivered {
        /// Its key.
        key: &'a str,
        /// What happened.
        cause: &'a str,
    },
}

pub(crate) type Listener = Arc<dyn Fn(Event<'_>) + Send + Sync>;

pub(crate) type Consent = Box<dyn Fn(&str) -> bool + Send>;

/// Passes on what the processor observes.
pub(crate) struct Forwarder<'a> {
    pub listener: &'a Listener,
    pub reading: &'a Reading,
    pub consent: Option<&'a Consent>,
    /// The first ones, for the history.
    pub rejects: Vec<PastReject>,
}

impl Observer for Forwarder<'_> {
    fn progress(&mut self, counts: &Counts) {
        (self.listener)(Event::Progress { counts, estimate: self.reading.estimate() });
    }

    fn rejected(&mut self, letter: &DeadLetter) {
        if self.rejects.len() < REJECTS_KEPT {
            self.rejects.push(letter.into());
        }
        (self.listener)(Event::Rejected(letter));
    }

    fn warning(&mut self, text: &str) {
        (self.listener)(Event::Warning(text));
    }

    fn may_reissue(&mut self, text: &str) -> bool {
        self.warning(text);
        self.consent.is_none_or(|consent| consent(text))
    }
}
