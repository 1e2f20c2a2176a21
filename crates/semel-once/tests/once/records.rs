use std::collections::BTreeMap;

use semel_once::codec::Json;
use semel_once::{Error, Filter, Fingerprint, Operation, State, claim, forget, get, list, prune, prune_one, record};

use crate::backends::Backend;
use crate::{DAY, HOUR, conformance, operation};

conformance!(all:
    a_record_can_be_read_forgotten_and_made_anew,
    the_longest_names_are_kept_exactly,
    listing_filters_and_pages_in_byte_order,
    pruning_takes_every_expired_record_and_no_other,
);

async fn a_record_can_be_read_forgotten_and_made_anew(backend: impl Backend) {
    let order = operation("k", "book").with_metadata("user", "Zoë \"\0\"").unwrap();
    assert!(record(backend.store(), &order, 1).await.unwrap().was_executed());
    assert_eq!(record(backend.store(), &order, 2).await.unwrap().into_value(), 1);
    assert!(matches!(record(backend.store(), &operation("k", "lamp"), 3).await, Err(Error::Mismatch(_))));

    let stored = get(backend.store(), "orders", "k").await.unwrap().unwrap();
    assert_eq!((stored.state, stored.attempt, stored.fingerprint), (State::Done, 1, order.fingerprint()));
    assert_eq!(stored.metadata, BTreeMap::from([("user".into(), "Zoë \"\0\"".into())]));
    assert_eq!(stored.into_value(&Json).unwrap(), Some(1));

    assert!(forget(backend.store(), "orders", "k").await.unwrap());
    assert!(!forget(backend.store(), "orders", "k").await.unwrap());
    assert!(record(backend.store(), &operation("k", "lamp"), 3).await.unwrap().was_executed());
}

async fn the_longest_names_are_kept_exactly(backend: impl Backend) {
    let mut random = fastrand::Rng::with_seed(1);
    let mut text = |length| String::from_iter((0..length).map(|_| random.char('!'..='~')));
    let (scope, key) = (text(512), text(2048));
    for key in [key.as_str(), "k", "K", "k ", "1", "01", "é", "e\u{301}", "'; --"] {
        let order = Operation::new(&scope, key, Fingerprint::of_bytes("")).unwrap();
        assert!(record(backend.store(), &order, ()).await.unwrap().was_executed(), "{key}");
        assert_eq!(get(backend.store(), &scope, key).await.unwrap().unwrap().id, *order.id());
    }
}

async fn listing_filters_and_pages_in_byte_order(backend: impl Backend) {
    for (scope, key) in [("refunds", "a"), ("orders", "b"), ("orders", "Z"), ("mails", "z")] {
        record(backend.store(), &Operation::new(scope, key, Fingerprint::of_bytes("")).unwrap(), 1).await.unwrap();
    }
    claim::<i32, _>(backend.store(), &operation("lapsed", "")).await.unwrap();
    backend.advance(HOUR).await;
    claim::<i32, _>(backend.store(), &operation("a", "")).await.unwrap();

    let pages = async |mut filter: Filter| {
        let mut pages = Vec::new();
        loop {
            let page = list(backend.store(), &filter).await.unwrap();
            let Some(last) = page.last() else { return pages.join(" | ") };
            assert_eq!(last.result, None);
            filter = filter.after(last);
            pages.push(Vec::from_iter(page.into_iter().map(|record| record.id.key)).join(" "));
        }
    };
    assert_eq!(pages(Filter::default().limit(4)).await, "z Z a b | lapsed a");
    assert_eq!(pages(Filter::default().scope("orders").limit(3)).await, "Z a b | lapsed");
    assert_eq!(pages(Filter::default().state(State::Ambiguous)).await, "lapsed");
    assert_eq!(pages(Filter::default().state(State::Running)).await, "a");
    assert_eq!(pages(Filter::default().scope("orders").state(State::Done)).await, "Z b");
}

async fn pruning_takes_every_expired_record_and_no_other(backend: impl Backend) {
    for key in 0..1100 {
        record(backend.store(), &operation(&key.to_string(), ""), ()).await.unwrap();
    }
    let elsewhere = Operation::new("mails", "0", Fingerprint::of_bytes("")).unwrap().with_retention(HOUR).unwrap();
    record(backend.store(), &elsewhere, ()).await.unwrap();
    claim::<(), _>(backend.store(), &operation("abandoned", "")).await.unwrap();
    backend.advance(DAY).await;
    record(backend.store(), &operation("fresh", ""), ()).await.unwrap();

    assert!(prune_one(backend.store(), "orders", "0").await.unwrap());
    assert!(!prune_one(backend.store(), "orders", "fresh").await.unwrap());
    assert_eq!(prune(backend.store(), Some("orders")).await.unwrap(), 1099);
    assert_eq!(prune(backend.store(), None).await.unwrap(), 1);
    let left = list(backend.store(), &Filter::default()).await.unwrap();
    assert_eq!(Vec::from_iter(left.iter().map(|record| &record.id.key)), ["abandoned", "fresh"]);
}
