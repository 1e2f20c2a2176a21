//! Runs a callback under a lease, on tokio's timer.

use std::fmt::Display;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

use crate::claim::{self, Mode, Start};
use crate::codec::Codec;
use crate::lease::Report;
use crate::{Error, Failure, Lease, Operation, Outcome, Store, StoreError};

/// However short the lease, a slow disk gets this long to store an outcome.
const LEAST_PATIENCE: Duration = Duration::from_secs(30);

/// Performs an effect that no rollback can undo, such as a charge or an e-mail, and never repeats it blindly.
///
/// The claim is committed first, so `store` must not be inside a transaction. A heartbeat then renews the lease three
/// times in its duration, on the same task as the callback, which therefore must not block. If the lease is lost, the
/// callback's future is dropped and the call returns [`Error::Stale`].
///
/// After a panic, a dropped future or a crash, the operation stays in progress until its lease ends, and is then
/// ambiguous. A database that is down when the callback returns is tried for the length of one more lease.
pub async fn execute_leased<T, E: Display, C: Codec<T>>(
    mut store: impl Store,
    operation: &Operation<C>,
    callback: impl AsyncFnOnce(&Lease<'_, C>) -> Result<T, Failure<E>>,
) -> Result<Outcome<T>, Error<E>> {
    let claimed_at = Instant::now();
    let result = match claim::start(&mut store, operation, Mode::Leased).await {
        Ok(Start::Run(lease)) => hold(&mut store, &lease, claimed_at, callback(&lease)).await,
        Ok(Start::Replay(outcome)) => Ok(outcome),
        Err(error) => Err(error),
    };
    operation.terms.announce_result(&result);
    result
}

/// Keeps `lease` while `effect` runs, then stores what it returned.
async fn hold<T, E: Display, C: Codec<T>>(
    store: &mut impl Store,
    lease: &Lease<'_, C>,
    claimed_at: Instant,
    effect: impl Future<Output = Result<T, Failure<E>>>,
) -> Result<Outcome<T>, Error<E>> {
    store.hold_lease(lease.duration());
    // A claim that was slow to return may have been resolved or taken over already.
    let mut renewed_at = claimed_at;
    if claimed_at.elapsed() > lease.duration() / 3 {
        renewed_at = Instant::now();
        lease.renew(store).await.map_err(Error::widen)?;
    }
    let returned = tokio::select! {
        biased;
        returned = effect => returned,
        () = beat_until_lost(store, lease, renewed_at) => return Err(Error::Stale(lease.operation.id().clone())),
    };
    let (report, result) = lease.conclude(returned);
    settle_patiently(store, lease, &report).await.map_err(Error::widen)?;
    result
}

async fn beat_until_lost<C>(store: &mut impl Store, lease: &Lease<'_, C>, renewed_at: Instant) {
    let interval = lease.duration() / 3;
    let mut ends_at = renewed_at + lease.duration();
    let mut pause = interval;
    loop {
        sleep(pause).await;
        let sent_at = Instant::now();
        // A process that was frozen past its lease still gets one try: nobody may have minded.
        match timeout_at(ends_at.max(sent_at + interval), lease.renew(store)).await {
            Ok(Ok(())) => (ends_at, pause) = (sent_at + lease.duration(), interval),
            Ok(Err(Error::Store(error))) if Instant::now() < ends_at => {
                tracing::warn!(%error, "a heartbeat failed for {}", lease.operation.id());
                pause = interval / 10;
            }
            _ => return,
        }
    }
}

async fn settle_patiently<C>(store: &mut impl Store, lease: &Lease<'_, C>, report: &Report) -> Result<(), Error> {
    let started_at = Instant::now();
    let given_up_at = started_at + lease.duration().max(LEAST_PATIENCE);
    let source = loop {
        match timeout_at(given_up_at, lease.ensure_settled(store, report)).await {
            Ok(Err(Error::Store(error))) if started_at.elapsed() < lease.duration() => {
                tracing::warn!(%error, "cannot yet store the outcome of {}", lease.operation.id());
                sleep(lease.duration() / 30).await;
            }
            Ok(Err(Error::Store(source))) => break source,
            Ok(settled) => return settled,
            Err(elapsed) => break StoreError::Other(elapsed.into()),
        }
    };
    Err(Error::Unrecorded { id: lease.operation.id().clone(), source })
}
