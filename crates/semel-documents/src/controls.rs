use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::event::{Event, Listener};

/// How a caller follows and stops [`send`](crate::send()) or [`bundle`](crate::bundle()).
#[derive(Clone)]
#[non_exhaustive]
pub struct Controls {
    /// Once this is set, what is in hand is finished, and nothing more is begun. Giving up sets it too.
    pub stop: Arc<AtomicBool>,
    /// Set this as well to send SIGTERM to the delivery commands in hand.
    pub termination: Arc<AtomicBool>,
    pub(crate) listener: Listener,
}

impl Default for Controls {
    fn default() -> Self {
        Self { stop: Arc::default(), termination: Arc::default(), listener: Arc::new(|_| ()) }
    }
}

impl Controls {
    /// Has `listener` hear what happens.
    #[must_use]
    pub fn on_event(self, listener: impl Fn(Event<'_>) + Send + Sync + 'static) -> Self {
        Self { listener: Arc::new(listener), ..self }
    }

    pub(crate) fn tell(&self, event: Event<'_>) {
        (self.listener)(event);
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }
}
