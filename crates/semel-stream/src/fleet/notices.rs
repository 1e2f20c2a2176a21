use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::lock;

const INTERVAL: Duration = Duration::from_secs(30);

/// Hears of trouble that the fleet is riding out, in words for an operator.
pub type Notify = Arc<dyn Fn(&str) + Send + Sync>;

/// Keeps trouble that lasts from flooding a log.
#[derive(Clone)]
pub(super) struct Notices {
    notify: Notify,
    said_at: Arc<Mutex<HashMap<&'static str, Instant>>>,
}

impl Notices {
    pub(super) fn new(notify: Notify) -> Self {
        Self { notify, said_at: Arc::default() }
    }

    /// Says `topic: detail`, unless the topic has come up lately.
    pub(super) fn say(&self, topic: &'static str, detail: impl std::fmt::Display) {
        let mut said_at = lock(&self.said_at);
        if said_at.get(topic).is_none_or(|at| at.elapsed() >= INTERVAL) {
            said_at.insert(topic, Instant::now());
            (self.notify)(&format!("{topic}: {detail}"));
        }
    }

    /// Says `topic` the first time only.
    pub(super) fn say_once(&self, topic: &'static str) {
        let mut said_at = lock(&self.said_at);
        if said_at.insert(topic, Instant::now()).is_none() {
            (self.notify)(topic);
        }
    }

    pub(super) fn broker_is_away(&self, error: &semel_client::Error) {
        self.say("waiting for the broker", error);
    }
}
