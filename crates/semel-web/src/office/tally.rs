//! A count that may take long, so that pages share it and never wait for it for long.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::{OfficeError, lock};

/// Counting takes at most one part of the time in so many.
const REST_FACTOR: u32 = 20;
const PATIENCE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Tally {
    state: Mutex<State>,
    counted: Condvar,
}

#[derive(Default)]
struct State {
    /// Null while it is unknown.
    value: Value,
    fresh_until: Option<Instant>,
    is_counting: bool,
    /// How often something has changed. A count that began before a change is not fresh.
    changes: u64,
}

impl Tally {
    /// The latest count, after starting another if that is due.
    pub(super) fn get(self: &Arc<Self>, count: impl FnOnce() -> Result<Value, OfficeError> + Send + 'static) -> Value {
        let mut state = lock(&self.state);
        if !state.is_counting && state.fresh_until.is_none_or(|until| until < Instant::now()) {
            let (tally, changes) = (Arc::clone(self), state.changes);
            state.is_counting = thread::Builder::new().spawn(move || tally.run(count, changes)).is_ok();
            let waited = self.counted.wait_timeout_while(state, PATIENCE, |state| state.is_counting);
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
        state.value.clone()
    }

    fn run(&self, count: impl FnOnce() -> Result<Value, OfficeError>, changes: u64) {
        let started = Instant::now();
        let value = count().unwrap_or_default();
        let mut state = lock(&self.state);
        state.fresh_until = (state.changes == changes).then(|| Instant::now() + started.elapsed() * REST_FACTOR);
        (state.value, state.is_counting) = (value, false);
        self.counted.notify_all();
    }

    /// Has the next page count again.
    pub(super) fn forget(&self) {
        let mut state = lock(&self.state);
        (state.fresh_until, state.changes) = (None, state.changes + 1);
    }
}
