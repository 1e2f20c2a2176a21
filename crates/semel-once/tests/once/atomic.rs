use std::fmt::Debug;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use semel_once::codec::{Bytes, Codec, CodecError, Json, MAX_RESULT_BYTES, Scalar, Unit};
use semel_once::{Error, EventKind, Fingerprint, Operation, Outcome, Retention};
use serde_json::json;
use tokio::sync::Barrier;

use crate::backends::{Backend, ORDER, Placed, Point, Value, Work};
use crate::{DAY, conformance, operation};

conformance!(all:
    a_repeat_replays_and_writes_nothing,
    another_fingerprint_is_refused_and_another_scope_is_not,
    an_error_rolls_everything_back,
    a_panic_rolls_everything_back,
    a_result_that_cannot_be_stored_rolls_everything_back,
    empty_results_replay_as_they_were,
    another_codec_or_type_is_a_typed_error,
    an_expired_record_is_acquired_with_a_higher_attempt,
    a_failure_in_the_callers_transaction_undoes_only_itself,
    the_callers_rollback_takes_the_record_with_it,
    listeners_hear_of_commits_and_cannot_disturb_them,
    thirty_two_connections_race_and_one_executes,
    a_rival_of_an_open_claim_never_executes,
);

fn summary<T>(outcome: Outcome<T>) -> (bool, u64, T) {
    (outcome.was_executed(), outcome.attempt(), outcome.into_value())
}

/// On PostgreSQL a rollback that nobody awaited frees the key a moment later.
pub(crate) async fn order_when_free(backend: &impl Backend, operation: &Operation, value: i32) -> Placed<i32> {
    for _ in 0..6000 {
        match backend.order(operation, Work::returning(value)).await {
            Err(Error::InProgress(_)) => tokio::time::sleep(Duration::from_millis(10)).await,
            placed => return placed,
        }
    }
    panic!("the key stayed in progress");
}

async fn assert_untouched(backend: &impl Backend) {
    assert_eq!(backend.rows().await, 0);
    assert_eq!(semel_once::get(backend.store(), "orders", "k").await.unwrap(), None);
}

async fn a_repeat_replays_and_writes_nothing(backend: impl Backend) {
    let order = operation("k", "book");
    assert_eq!(summary(backend.order(&order, Work::returning(42)).await.unwrap()), (true, 1, 42));
    assert_eq!(summary(backend.order(&order, Work::returning(43)).await.unwrap()), (false, 1, 42));
    assert_eq!(backend.rows().await, ORDER);
}

async fn another_fingerprint_is_refused_and_another_scope_is_not(backend: impl Backend) {
    backend.order(&operation("k", "book"), Work::returning(1)).await.unwrap();
    let refused = backend.order(&operation("k", "lamp"), Work::returning(2)).await;
    assert!(matches!(refused, Err(Error::Mismatch(id)) if id.key == "k"));
    let refund = Operation::new("refunds", "k", Fingerprint::of_bytes("lamp")).unwrap();
    assert!(backend.order(&refund, Work::returning(3)).await.unwrap().was_executed());
    assert_eq!(backend.rows().await, 2 * ORDER);
}

async fn an_error_rolls_everything_back(backend: impl Backend) {
    for point in [Point::Claimed, Point::HalfWritten, Point::Written] {
        let work = Work::returning(1).at(point, async || Err("out of stock".into()));
        let failed = backend.order(&operation("k", &format!("{point:?}")), work.joined()).await;
        assert!(matches!(failed, Err(Error::Callback(message)) if message == "out of stock"));
    }
    let own_rows = backend.rows().await;
    let work = Work::returning(1).at(Point::Written, async || Err("out of stock".into()));
    let failed = backend.order(&operation("k", "book"), work).await;
    assert!(matches!(failed, Err(Error::Callback(message)) if message == "out of stock"));
    assert_eq!((own_rows, backend.rows().await), (3, 3));
    assert_eq!(summary(order_when_free(&backend, &operation("k", "lamp"), 2).await.unwrap()), (true, 1, 2));
}

async fn a_panic_rolls_everything_back(backend: impl Backend) {
    let order = operation("k", "book");
    let work = Work::returning(1).at(Point::Written, async || panic!("a bug in the callback"));
    assert!(AssertUnwindSafe(backend.order(&order, work)).catch_unwind().await.is_err());
    assert_untouched(&backend).await;
    assert_eq!(summary(order_when_free(&backend, &order, 2).await.unwrap()), (true, 1, 2));
}

async fn a_result_that_cannot_be_stored_rolls_everything_back(backend: impl Backend) {
    let nan = backend.order(&operation("nan", ""), Work::returning(vec![f64::NAN])).await;
    assert!(matches!(nan, Err(Error::Codec(CodecError::Encode(_)))));
    let huge = Work::returning(vec![0; MAX_RESULT_BYTES + 1]);
    let huge = backend.order(&operation("k", "").with_codec(Bytes), huge).await;
    assert!(matches!(huge, Err(Error::Codec(CodecError::TooLarge(_)))));
    assert_untouched(&backend).await;
}

async fn empty_results_replay_as_they_were(backend: impl Backend) {
    async fn replays<T: Value + PartialEq + Debug>(backend: &impl Backend, codec: impl Codec<T> + Value, value: T) {
        let order = operation(&format!("{} {value:?}", std::any::type_name_of_val(&codec)), "").with_codec(codec);
        for executed in [true, false] {
            let outcome = backend.order(&order, Work::returning(value.clone())).await.unwrap();
            assert_eq!(summary(outcome), (executed, 1, value.clone()));
        }
    }
    for value in [json!(0), json!(false), json!(""), json!([]), json!({}), json!(null), json!(u64::MAX), json!("\0")] {
        replays(&backend, Json, value).await;
    }
    replays(&backend, Scalar, 0).await;
    replays(&backend, Scalar, 0.1 + 0.2).await;
    replays(&backend, Scalar, false).await;
    replays(&backend, Scalar, String::new()).await;
    replays(&backend, Unit, ()).await;
    replays(&backend, Bytes, vec![]).await;
    replays(&backend, Bytes, vec![0, 255]).await;
}

async fn another_codec_or_type_is_a_typed_error(backend: impl Backend) {
    let order = operation("k", "book").with_codec(Scalar);
    backend.order(&order, Work::returning(1000)).await.unwrap();
    let as_text = backend.order(&order, Work::returning(String::new())).await;
    assert!(
        matches!(as_text, Err(Error::Codec(CodecError::Mismatch { stored, requested: "string" })) if stored == "integer")
    );
    assert!(matches!(backend.order(&order, Work::returning(0_u8)).await, Err(Error::Codec(CodecError::Decode(_)))));
    assert_eq!(backend.rows().await, ORDER);
}

async fn an_expired_record_is_acquired_with_a_higher_attempt(backend: impl Backend) {
    let kept = operation("kept", "").with_retention(Retention::Forever).unwrap();
    backend.order(&kept, Work::returning(1)).await.unwrap();
    backend.order(&operation("k", "book"), Work::returning(1)).await.unwrap();
    backend.advance(DAY / 2).await;
    assert!(backend.order(&operation("k", "book"), Work::returning(2)).await.unwrap().was_replayed());
    backend.advance(DAY / 2).await;
    for executed in [true, false] {
        let outcome = backend.order(&operation("k", "lamp"), Work::returning(3)).await.unwrap();
        assert_eq!(summary(outcome), (executed, 2, 3));
    }
    backend.advance(DAY * 10_000).await;
    assert!(backend.order(&kept, Work::returning(4)).await.unwrap().was_replayed());
}

async fn a_failure_in_the_callers_transaction_undoes_only_itself(backend: impl Backend) {
    let order = operation("k", "book");
    let work = Work::returning(1).at(Point::HalfWritten, async || Err("out of stock".into()));
    assert!(backend.order(&order, work.joined()).await.is_err());
    assert_eq!(backend.rows().await, 1);
    assert_eq!(summary(backend.order(&order, Work::returning(2).joined()).await.unwrap()), (true, 1, 2));
    assert_eq!(summary(backend.order(&order, Work::returning(3).joined()).await.unwrap()), (false, 1, 2));
    assert_eq!(backend.rows().await, 3 + ORDER);
}

async fn the_callers_rollback_takes_the_record_with_it(backend: impl Backend) {
    let work = Work::returning(1).joined().at(Point::Completed, async || Err("second thoughts".into()));
    assert!(backend.order(&operation("k", "book"), work).await.unwrap().was_executed());
    assert_untouched(&backend).await;
}

async fn listeners_hear_of_commits_and_cannot_disturb_them(backend: impl Backend) {
    let heard = Arc::new(Mutex::new(Vec::new()));
    let listened = |key, input| {
        let heard = Arc::clone(&heard);
        let operation = operation(key, input).with_listener(|_| panic!("a bug in a listener"));
        operation.with_listener(move |event| heard.lock().unwrap().push((event.kind, event.attempt)))
    };
    assert!(backend.order(&listened("k", "book"), Work::returning(1)).await.unwrap().was_executed());
    assert!(backend.order(&listened("k", "book"), Work::returning(1)).await.unwrap().was_replayed());
    backend.order(&listened("k", "lamp"), Work::returning(1)).await.unwrap_err();
    let failing = Work::returning(1).at(Point::Written, async || Err("out of stock".into()));
    backend.order(&listened("failing", ""), failing).await.unwrap_err();
    backend.order(&listened("joined", ""), Work::returning(1).joined()).await.unwrap();
    use EventKind::{Executed, Failed, Mismatch, Replayed};
    assert_eq!(*heard.lock().unwrap(), [(Executed, Some(1)), (Replayed, Some(1)), (Mismatch, None), (Failed, None)]);
}

async fn thirty_two_connections_race_and_one_executes(backend: impl Backend) {
    let order = operation("k", "book");
    // The second round races for an expired record.
    for round in 1..=2 {
        let placed = join_all((0..32).map(|racer| backend.order(&order, Work::returning(racer)))).await;
        let answered = placed.into_iter().filter(|placed| !matches!(placed, Err(Error::InProgress(_))));
        let outcomes: Vec<_> = answered.map(Result::unwrap).collect();
        assert_eq!(outcomes.iter().filter(|outcome| outcome.was_executed()).count(), 1);
        assert!(outcomes.iter().all(|outcome| outcome.value() == outcomes[0].value()));
        assert_eq!(backend.rows().await, round * ORDER);
        backend.advance(DAY).await;
    }
}

async fn a_rival_of_an_open_claim_never_executes<B: Backend>(backend: B) {
    let order = operation("k", "book");
    for round in 1..=2 {
        let meeting = Arc::new(Barrier::new(2));
        let inside = Arc::clone(&meeting);
        let paused = Work::returning(1).at(Point::HalfWritten, move || {
            let meeting = Arc::clone(&inside);
            async move {
                meeting.wait().await;
                meeting.wait().await;
                Ok(())
            }
        });
        let rival = async {
            meeting.wait().await;
            if B::CONCURRENT {
                assert!(matches!(backend.order(&order, Work::returning(2)).await, Err(Error::InProgress(_))));
            }
            tokio::join!(order_when_free(&backend, &order, 2), meeting.wait()).0
        };
        let (first, second) = tokio::join!(backend.order(&order, paused), rival);
        assert_eq!((summary(first.unwrap()), summary(second.unwrap())), ((true, round, 1), (false, round, 1)));
        backend.advance(DAY).await;
    }
}

mod cancelled {
    use std::future::poll_fn;
    use std::task::Poll;

    use super::*;

    conformance!(async: a_future_dropped_at_any_step_leaves_all_or_nothing);

    async fn a_future_dropped_at_any_step_leaves_all_or_nothing(backend: impl Backend) {
        let mut rolled_back = 0;
        for step in 1.. {
            let order = operation(&format!("step {step}"), "");
            let work = Work::returning(1).at(Point::HalfWritten, || tokio::task::yield_now().map(Ok));
            let (mut ordering, mut polls) = (Box::pin(backend.order(&order, work)), 0);
            let finished = poll_fn(|context| match ordering.poll_unpin(context) {
                Poll::Ready(placed) => Poll::Ready(placed.is_ok()),
                Poll::Pending => {
                    polls += 1;
                    if polls == step { Poll::Ready(false) } else { Poll::Pending }
                }
            })
            .await;
            drop(ordering);
            rolled_back += i64::from(order_when_free(&backend, &order, 2).await.unwrap().was_executed());
            assert_eq!(backend.rows().await, step * ORDER, "dropped at step {step}");
            if finished {
                break;
            }
        }
        assert!(rolled_back > 0);
    }
}
