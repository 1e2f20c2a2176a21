//! The memory that large requests share. A request takes room as its bytes arrive, so announcing a length takes none.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep};

use crate::limits::{CROWDED_PATIENCE, OWN_BYTES, SLOWEST_BYTES_PER_SECOND};

/// How often a request that is behind looks whether others need its room.
const CROWD_POLL: Duration = Duration::from_millis(200);

pub(crate) struct Room {
    /// Permits are bytes.
    shared: Arc<Semaphore>,
    shared_bytes: usize,
    /// The right to finish one request whatever its size. Without it, half-read requests would wait for one another.
    reserve: Arc<Semaphore>,
    /// The bytes of requests that are still arriving.
    arriving: AtomicUsize,
    /// How many requests wait for room.
    waiting: AtomicUsize,
}

/// Room that is given back when this is dropped.
#[derive(Default)]
pub(crate) struct Held {
    bytes: Option<OwnedSemaphorePermit>,
    reserve: Option<OwnedSemaphorePermit>,
}

impl From<OwnedSemaphorePermit> for Held {
    fn from(bytes: OwnedSemaphorePermit) -> Self {
        Self { bytes: Some(bytes), reserve: None }
    }
}

impl Held {
    /// Waits for `bytes` of a pool whose permits are bytes.
    pub(crate) async fn of(pool: &Arc<Semaphore>, bytes: usize) -> Self {
        Self { bytes: pool.clone().acquire_many_owned(bytes as u32).await.ok(), reserve: None }
    }
}

/// Adds to a count until it is dropped.
struct Counted<'a>(&'a AtomicUsize, usize);

impl Counted<'_> {
    fn add(&mut self, more: usize) {
        self.0.fetch_add(more, Relaxed);
        self.1 += more;
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Relaxed);
    }
}

impl Room {
    /// Room for `total` bytes, in requests of up to `largest`.
    pub(crate) fn new(total: usize, largest: usize) -> Self {
        let (shared_bytes, (arriving, waiting)) = (total - largest, Default::default());
        let [shared, reserve] = [shared_bytes, 1].map(|permits| Arc::new(Semaphore::new(permits)));
        Self { shared, shared_bytes, reserve, arriving, waiting }
    }

    /// Waits for room for a request that is here whole.
    pub(crate) async fn take(&self, bytes: usize) -> Held {
        let mut held = Held::default();
        self.add(&mut held, bytes).await;
        held
    }

    pub(crate) fn upload(&self) -> Upload<'_> {
        Upload { room: self, held: Held::default(), counted: Counted(&self.arriving, 0), patience: CROWDED_PATIENCE }
    }

    async fn add(&self, held: &mut Held, bytes: usize) {
        if held.reserve.is_some() {
            return;
        }
        let mut waiting = Counted(&self.waiting, 0);
        let reserve = async {
            waiting.add(1);
            self.reserve.clone().acquire_owned().await
        };
        tokio::select! {
            biased;
            Ok(more) = self.shared.clone().acquire_many_owned(bytes as u32) => match &mut held.bytes {
                Some(bytes) => bytes.merge(more),
                None => held.bytes = Some(more),
            },
            reserve = reserve => held.reserve = reserve.ok(),
        }
    }

    /// Whether unfinished requests keep others waiting. A backlog of whole ones is the writer's, and passes by itself.
    fn is_crowded(&self) -> bool {
        self.waiting.load(Relaxed) > 0 && self.arriving.load(Relaxed) >= self.shared_bytes / 2
    }
}

/// A request that is arriving.
pub(crate) struct Upload<'a> {
    room: &'a Room,
    held: Held,
    /// The bytes that it has room for.
    counted: Counted<'a>,
    /// How much longer its peer may keep it waiting before it is behind. Bytes that arrive earn some back.
    patience: Duration,
}

impl Upload<'_> {
    /// Waits for the peer. `None` means that it is behind while others need its room, and must be cut off.
    pub(crate) async fn wait<T>(&mut self, arrival: impl Future<Output = T>) -> Option<T> {
        let since = Instant::now();
        let in_the_way = async {
            sleep(self.patience).await;
            while self.counted.1 == 0 || !self.room.is_crowded() {
                sleep(CROWD_POLL).await;
            }
        };
        let arrived = tokio::select! {
            biased;
            arrived = arrival => Some(arrived),
            () = in_the_way => None,
        };
        self.patience = self.patience.saturating_sub(since.elapsed());
        arrived
    }

    /// Waits for room for the `bytes` that have arrived in all. Up to [`OWN_BYTES`] need none.
    pub(crate) async fn grow_to(&mut self, bytes: usize) {
        if bytes > OWN_BYTES {
            let more = bytes - self.counted.1;
            self.room.add(&mut self.held, more).await;
            self.counted.add(more);
            let earned = Duration::from_secs_f64(more as f64 / SLOWEST_BYTES_PER_SECOND as f64);
            self.patience = (self.patience + earned).min(CROWDED_PATIENCE);
        }
    }

    pub(crate) fn finish(self) -> Held {
        self.held
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    const MIB: usize = 1 << 20;

    #[tokio::test]
    async fn requests_that_fill_the_room_half_read_can_finish_in_turn() {
        let room = Room::new(6 * MIB, 2 * MIB);
        let mut uploads: Vec<_> = (0..4).map(|_| room.upload()).collect();
        assert!(uploads.iter_mut().all(|upload| upload.grow_to(MIB).now_or_never().is_some()));
        assert!(uploads[0].grow_to(2 * MIB).now_or_never().is_some());
        assert!(uploads[1].grow_to(2 * MIB).now_or_never().is_none());
        drop(uploads.remove(0).finish());
        assert!(uploads[0].grow_to(2 * MIB).now_or_never().is_some());
        drop(uploads);
        assert_eq!((room.shared.available_permits(), room.arriving.load(Relaxed)), (4 * MIB, 0));
    }
}
