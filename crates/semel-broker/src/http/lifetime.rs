//! How long a connection that is to end may take over its last response.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::limits::LAST_REQUEST_TIME;
use crate::lock;

/// Every request has its connection's, among its extensions.
#[derive(Clone)]
pub(super) struct Lifetime(Arc<Mutex<Instant>>);

impl Lifetime {
    pub(super) fn new() -> Self {
        Self(Arc::new(Mutex::new(Instant::now())))
    }

    /// Keeps the connection open for this long, and then for the time that any response has.
    pub(super) fn allow(&self, wait: Duration) {
        let mut end = lock(&self.0);
        *end = (*end).max(Instant::now() + wait + LAST_REQUEST_TIME);
    }

    fn end(&self) -> Instant {
        *lock(&self.0)
    }

    /// Drives the connection until it ends, or has had all the time that it was allowed.
    pub(super) async fn run_out(&self, mut connection: Pin<&mut impl Future>) {
        self.allow(Duration::ZERO);
        while self.end() > Instant::now() && timeout_at(self.end(), connection.as_mut()).await.is_err() {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_connection_lasts_while_it_is_allowed_more_time_and_no_longer() {
        let (lifetime, start) = (Lifetime::new(), Instant::now());
        let reads_and_then_stalls = async {
            for _ in 0..10 {
                tokio::time::sleep(LAST_REQUEST_TIME / 2).await;
                lifetime.allow(Duration::ZERO);
            }
            std::future::pending::<()>().await;
        };
        lifetime.run_out(std::pin::pin!(reads_and_then_stalls)).await;
        assert_eq!(start.elapsed().as_secs(), (LAST_REQUEST_TIME * 6).as_secs());
    }
}
