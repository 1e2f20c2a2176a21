//! Waiting for a group of tasks to end.

use tokio::sync::watch;

#[derive(Clone)]
pub(crate) struct Tasks(watch::Sender<()>);

impl Tasks {
    pub(crate) fn new() -> Self {
        Self(watch::Sender::new(()))
    }

    /// Counts as a task until it is dropped.
    pub(crate) fn enter(&self) -> watch::Receiver<()> {
        self.0.subscribe()
    }

    pub(crate) async fn ended(&self) {
        self.0.closed().await;
    }
}
