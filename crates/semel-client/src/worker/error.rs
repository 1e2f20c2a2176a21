//! How a handler says that it did not complete its job.

use std::any::Any;
use std::cell::Cell;
use std::error::Error;
use std::fmt;
use std::panic::{self, Location};
use std::sync::Once;
use std::time::Duration;

const MAX_MESSAGE_BYTES: usize = 8 * 1024;
const MAX_STACK_LINES: usize = 32;
const MAX_LINE_BYTES: usize = 512;

/// Why a handler did not complete its job, and what should happen to the job.
///
/// `?` turns any error or string into one that spends an attempt. The broker gets the message, cut to 8 KiB, and a
/// stack of at most 32 lines: first the place of the `?`, then the error's causes.
#[derive(Debug)]
pub struct JobError(Box<Details>);

#[derive(Debug)]
struct Details {
    message: String,
    stack: Vec<String>,
    fate: Fate,
    /// Whether someone chose it, and it is not just what `?` made of another error.
    is_deliberate: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Retry,
    GiveUp,
    HandBack(Duration),
}

fn cut(mut text: String, max_bytes: usize) -> String {
    text.truncate(text.floor_char_boundary(max_bytes));
    text
}

impl JobError {
    /// Spends an attempt. The job runs again after its backoff, or becomes a dead letter if that was its last.
    #[track_caller]
    pub fn retry(error: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self::from_error(&*error.into(), Location::caller(), Fate::Retry)
    }

    /// Makes the job a dead letter at once, because trying again cannot help.
    #[track_caller]
    pub fn unrecoverable(error: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self::from_error(&*error.into(), Location::caller(), Fate::GiveUp)
    }

    /// Gives the job back to run after `delay`, here or elsewhere, without spending an attempt.
    pub fn hand_back(delay: Duration, reason: impl fmt::Display) -> Self {
        Self::new(reason.to_string(), [], Fate::HandBack(delay))
    }

    /// Replaces the stack, for a failure whose place is not in this program.
    #[must_use]
    pub fn with_stack(self, lines: impl IntoIterator<Item = String>) -> Self {
        let mut error = Self::new(self.0.message, lines, self.0.fate);
        error.0.is_deliberate = self.0.is_deliberate;
        error
    }

    /// The lines that the broker gets as the stack.
    pub fn stack(&self) -> &[String] {
        &self.0.stack
    }

    /// Whether the job is given up at once.
    pub fn is_unrecoverable(&self) -> bool {
        self.0.fate == Fate::GiveUp
    }

    /// Whether the job goes back without spending an attempt, as it does when a step says that it must wait.
    pub fn is_hand_back(&self) -> bool {
        matches!(self.0.fate, Fate::HandBack(_))
    }

    pub(super) fn is_deliberate(&self) -> bool {
        self.0.is_deliberate
    }

    pub(super) fn fate(&self) -> Fate {
        self.0.fate
    }

    pub(super) fn new(message: String, stack: impl IntoIterator<Item = String>, fate: Fate) -> Self {
        let stack = stack.into_iter().take(MAX_STACK_LINES).map(|line| cut(line, MAX_LINE_BYTES)).collect();
        Self(Box::new(Details { message: cut(message, MAX_MESSAGE_BYTES), stack, fate, is_deliberate: true }))
    }

    fn from_error(error: &dyn Error, place: &Location<'_>, fate: Fate) -> Self {
        let causes = std::iter::successors(error.source(), |&cause| cause.source());
        let stack = [format!("at {place}")].into_iter().chain(causes.map(|cause| format!("caused by: {cause}")));
        Self::new(error.to_string(), stack, fate)
    }

    /// Must be called on the thread that caught the panic, before it runs anything else.
    pub(super) fn from_panic(panic: &(dyn Any + Send)) -> Self {
        let text = panic.downcast_ref::<&str>().copied().or_else(|| panic.downcast_ref::<String>().map(String::as_str));
        let message = format!("the handler panicked: {}", text.unwrap_or("no message"));
        Self::new(message, PANIC_PLACE.take(), Fate::Retry)
    }
}

impl<E: Into<Box<dyn Error + Send + Sync>>> From<E> for JobError {
    #[track_caller]
    fn from(error: E) -> Self {
        let mut error = Self::retry(error);
        error.0.is_deliberate = false;
        error
    }
}

impl fmt::Display for JobError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

thread_local! {
    static PANIC_PLACE: Cell<Option<String>> = const { Cell::new(None) };
}

/// Only a panic hook learns where a panic happened. This one notes the place and calls the hook that was there.
pub(super) fn note_panic_places() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            let _ = PANIC_PLACE.try_with(|place| place.set(info.location().map(|place| format!("at {place}"))));
            previous(info);
        }));
    });
}
