use futures_util::future::join_all;
use semel_once::codec::{CodecError, Json};
use semel_once::{
    Claim, Error, Failure, Lease, Operation, Outcome, Record, Resolution, State, claim, execute_leased, reconcile,
    resolve,
};

use crate::backends::Backend;
use crate::{DAY, HOUR, conformance, operation};

conformance!(all:
    a_vanished_owner_leaves_it_in_progress_and_then_ambiguous,
    reconciling_finds_the_one_charge,
    reconciling_yields_to_an_owner_that_turns_up,
    a_takeover_fences_the_old_owner_and_keeps_the_provider_key,
    a_late_owner_is_believed_once,
    a_revoked_lease_is_ambiguous_at_once,
    a_decline_replays_until_it_is_retried_with_a_new_provider_key,
    other_failures_keep_the_provider_key,
    only_an_open_question_can_be_resolved,
    a_result_that_cannot_be_stored_is_ambiguous,
    thirty_two_takeovers_race_and_one_wins,
);

async fn acquire<'a>(backend: &impl Backend, operation: &'a Operation) -> Lease<'a> {
    match claim::<String, Json>(backend.store(), operation).await.unwrap() {
        Claim::Acquired(lease) => lease,
        other => panic!("{other:?}"),
    }
}

/// Succeeds with the provider key as its result.
async fn charge(backend: &impl Backend, operation: &Operation) -> Result<Outcome<String>, Error<String>> {
    execute_leased(backend.store(), operation, async |lease| Ok(lease.provider_key().to_owned())).await
}

async fn fail(backend: &impl Backend, operation: &Operation, failure: Failure<&'static str>) -> Record {
    let failed = execute_leased::<String, _, _>(backend.store(), operation, async |_| Err(failure)).await;
    assert!(matches!(failed, Err(Error::Callback(_))));
    stored(backend).await
}

async fn stored(backend: &impl Backend) -> Record {
    semel_once::get(backend.store(), "orders", "k").await.unwrap().unwrap()
}

async fn a_vanished_owner_leaves_it_in_progress_and_then_ambiguous(backend: impl Backend) {
    let order = operation("k", "");
    let lease = acquire(&backend, &order).await;
    for _ in 0..3 {
        backend.advance(HOUR / 2).await;
        assert!(matches!(charge(&backend, &order).await, Err(Error::InProgress(_))));
        lease.heartbeat(backend.store()).await.unwrap();
    }
    backend.advance(HOUR).await;
    assert!(matches!(charge(&backend, &order).await, Err(Error::Ambiguous(_))));
    backend.advance(DAY * 100).await;
    assert_eq!(semel_once::prune(backend.store(), None).await.unwrap(), 0);
    assert!(matches!(charge(&backend, &order).await, Err(Error::Ambiguous(_))));
}

async fn reconciling_finds_the_one_charge(backend: impl Backend) {
    let order = operation("k", "");
    let charged = acquire(&backend, &order).await.provider_key().to_owned();
    let look_up = async |record: &Record| {
        assert_eq!(record.provider_key.as_ref(), Some(&charged));
        Ok::<_, String>(Resolution::done("ch_1".to_owned(), "found at the provider"))
    };
    assert!(!reconcile(backend.store(), &order, look_up).await.unwrap());
    backend.advance(HOUR).await;
    let offline = reconcile::<String, _, _>(backend.store(), &order, async |_| Err("offline")).await;
    assert!(matches!(offline, Err(Error::Callback("offline"))));
    assert!(matches!(reconcile(backend.store(), &operation("k", "other"), look_up).await, Err(Error::Mismatch(_))));
    assert!(reconcile(backend.store(), &order, look_up).await.unwrap());
    let replay = charge(&backend, &order).await.unwrap();
    assert_eq!((replay.was_replayed(), replay.value().as_str()), (true, "ch_1"));
    assert_eq!(stored(&backend).await.note.unwrap(), "found at the provider");
}

async fn reconciling_yields_to_an_owner_that_turns_up(backend: impl Backend) {
    let order = operation("k", "");
    let lease = acquire(&backend, &order).await;
    backend.advance(HOUR).await;
    let overtaken = reconcile::<String, String, _>(backend.store(), &order, async |_| {
        lease.heartbeat(backend.store()).await.unwrap();
        Ok(Resolution::not_done("not at the provider yet"))
    });
    assert!(matches!(overtaken.await, Err(Error::Stale(_))));
    assert_eq!(stored(&backend).await.state, State::Running);
}

async fn a_takeover_fences_the_old_owner_and_keeps_the_provider_key(backend: impl Backend) {
    let order = operation("k", "").with_takeover();
    let old = acquire(&backend, &order).await;
    assert!(matches!(charge(&backend, &order).await, Err(Error::InProgress(_))));
    backend.advance(HOUR).await;
    let new = acquire(&backend, &order).await;
    assert_eq!((new.attempt(), new.provider_key()), (2, old.provider_key()));
    assert!(matches!(old.heartbeat(backend.store()).await, Err(Error::Stale(_))));
    assert!(matches!(old.complete(backend.store(), &"old".to_owned()).await, Err(Error::Stale(_))));
    assert!(matches!(old.fail(backend.store(), Failure::Retryable("old")).await, Err(Error::Stale(_))));
    new.complete(backend.store(), &"new".to_owned()).await.unwrap();
    assert_eq!(charge(&backend, &order).await.unwrap().value(), "new");
}

async fn a_late_owner_is_believed_once(backend: impl Backend) {
    let order = operation("k", "");
    let forgotten = acquire(&backend, &order).await;
    semel_once::forget(backend.store(), "orders", "k").await.unwrap();
    let lease = acquire(&backend, &order).await;
    assert_eq!(lease.attempt(), forgotten.attempt());
    assert!(matches!(forgotten.complete(backend.store(), &"other".to_owned()).await, Err(Error::Stale(_))));
    backend.advance(DAY * 2).await;
    lease.complete(backend.store(), &"first".to_owned()).await.unwrap();
    assert!(matches!(lease.complete(backend.store(), &"second".to_owned()).await, Err(Error::Stale(_))));
    assert_eq!(charge(&backend, &order).await.unwrap().value(), "first");
}

async fn a_revoked_lease_is_ambiguous_at_once(backend: impl Backend) {
    let order = operation("k", "");
    let lease = acquire(&backend, &order).await;
    for was_running in [true, false] {
        assert_eq!(semel_once::revoke(backend.store(), "orders", "k").await.unwrap(), was_running);
    }
    assert!(matches!(lease.heartbeat(backend.store()).await, Err(Error::Stale(_))));
    assert!(matches!(charge(&backend, &order).await, Err(Error::Ambiguous(_))));
}

async fn a_decline_replays_until_it_is_retried_with_a_new_provider_key(backend: impl Backend) {
    let order = operation("k", "").with_takeover();
    let declined = fail(&backend, &order, Failure::Final("no funds")).await;
    assert!(matches!(charge(&backend, &order).await, Err(Error::Failed { message, .. }) if message == "no funds"));
    resolve(backend.store(), "orders", "k", Resolution::not_done("funds have arrived")).await.unwrap();
    let retried = charge(&backend, &order).await.unwrap();
    assert_eq!((retried.was_executed(), retried.attempt(), retried.value().len()), (true, 2, 36));
    assert_ne!(retried.into_value(), declined.provider_key.unwrap());
    assert_eq!(stored(&backend).await.note.unwrap(), "funds have arrived");
}

async fn other_failures_keep_the_provider_key(backend: impl Backend) {
    let order = operation("k", "");
    let refused = fail(&backend, &order, Failure::Retryable("connection\0refused")).await;
    assert_eq!((refused.state, refused.failure.unwrap().as_str()), (State::Retryable, "connection\u{fffd}refused"));
    assert!(matches!(charge(&backend, &operation("k", "other")).await, Err(Error::Mismatch(_))));
    assert_eq!(fail(&backend, &order, "timed out".into()).await.state, State::Ambiguous);
    resolve(backend.store(), "orders", "k", Resolution::not_done("not in the dashboard")).await.unwrap();
    let third = charge(&backend, &order).await.unwrap();
    assert_eq!((third.attempt(), third.value()), (3, &refused.provider_key.unwrap()));
    backend.advance(DAY).await;
    assert_ne!(charge(&backend, &order).await.unwrap().value(), third.value());
}

async fn only_an_open_question_can_be_resolved(backend: impl Backend) {
    let done =
        async |result: &str, note| resolve(backend.store(), "orders", "k", Resolution::done(result.into(), note)).await;
    assert!(matches!(done("1", "why").await, Err(Error::NotFound(_))));
    let order = operation("k", "");
    acquire(&backend, &order).await;
    assert!(matches!(done("1", "why").await, Err(Error::Unresolvable { state: State::Running, .. })));
    backend.advance(HOUR).await;
    assert!(matches!(done("1", "").await, Err(Error::Invalid(_))));
    assert!(matches!(done("ch_1", "why").await, Err(Error::Codec(_))));
    done(r#""ch_1""#, "why").await.unwrap();
    assert!(matches!(done("1", "why").await, Err(Error::Unresolvable { state: State::Done, .. })));
    assert_eq!(charge(&backend, &order).await.unwrap().value(), "ch_1");
}

async fn a_result_that_cannot_be_stored_is_ambiguous(backend: impl Backend) {
    let result = execute_leased::<_, String, _>(backend.store(), &operation("k", ""), async |_| Ok(f64::NAN)).await;
    assert!(matches!(result, Err(Error::Codec(CodecError::Encode(_)))));
    assert_eq!(stored(&backend).await.state, State::Ambiguous);
}

async fn thirty_two_takeovers_race_and_one_wins(backend: impl Backend) {
    let order = operation("k", "").with_takeover();
    for attempt in 1..=3 {
        let claims = join_all((0..32).map(|_| claim::<String, _>(backend.store(), &order))).await;
        let won = claims.into_iter().filter_map(|claim| match claim.unwrap() {
            Claim::Acquired(lease) => Some(lease.attempt()),
            Claim::InProgress => None,
            other => panic!("{other:?}"),
        });
        assert_eq!(Vec::from_iter(won), [attempt]);
        backend.advance(HOUR).await;
    }
}
