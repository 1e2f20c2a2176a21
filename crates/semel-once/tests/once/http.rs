use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use axum::body::{Body, to_bytes};
use axum::extract::{Extension, Path};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Request, StatusCode};
use axum::response::AppendHeaders;
use axum::{Router, routing::any};
use semel_core::ManualClock;
use semel_once::http::{Attempt, IdempotencyLayer};
use semel_once::memory::MemoryStore;
use semel_once::{Filter, Resolution, Store};
use tokio::sync::Barrier;
use tower::ServiceExt;

use crate::HOUR;
use crate::backends::open_sqlite;

#[derive(Clone)]
struct Shop {
    app: Router,
    runs: Arc<AtomicU32>,
    /// `/slow` meets the test here as it starts, and again before it answers.
    meeting: Arc<Barrier>,
}

#[derive(Debug, PartialEq)]
struct Answer {
    status: u16,
    headers: HeaderMap,
    body: Vec<u8>,
}

fn layer<S>(store: S) -> IdempotencyLayer<S> {
    let caller = |request: &Parts| Some(request.headers.get("authorization")?.as_bytes().to_vec());
    IdempotencyLayer::new(store, "api", caller).with_lease(HOUR).unwrap()
}

fn post(path: &str, key: &str, json: &str) -> Request<Body> {
    let request = Request::post(path).header("authorization", "ann").header("content-type", "application/json");
    request.header("idempotency-key", key.as_bytes()).body(json.to_owned().into()).unwrap()
}

fn edited(mut request: Request<Body>, edit: impl FnOnce(&mut Request<Body>)) -> Request<Body> {
    edit(&mut request);
    request
}

impl Shop {
    fn new(layer: IdempotencyLayer<impl Store + Clone + Send + Sync + 'static>) -> Self {
        let (runs, meeting) = (Arc::new(AtomicU32::new(0)), Arc::new(Barrier::new(2)));
        let shared = (Arc::clone(&runs), Arc::clone(&meeting));
        let handler = async move |Path(what): Path<String>, attempt: Option<Extension<Attempt>>, body: String| {
            let run = shared.0.fetch_add(1, SeqCst) + 1;
            assert!(what != "panic" || run > 1, "a bug in the handler");
            if what == "slow" {
                shared.1.wait().await;
                shared.1.wait().await;
            }
            let attempt = attempt.map_or(0, |attempt| attempt.number).to_string();
            let headers = [("set-cookie", "a=1".into()), ("set-cookie", "b=2".into()), ("x-attempt", attempt)];
            let body = [format!("\n\nrun {run}: {body}").as_bytes(), b"\xff"].concat();
            (what.parse().unwrap_or(StatusCode::CREATED), AppendHeaders(headers), body)
        };
        Self { app: Router::new().route("/{what}", any(handler)).layer(layer), runs, meeting }
    }

    async fn send(&self, request: Request<Body>) -> Answer {
        let (parts, body) = self.app.clone().oneshot(request).await.unwrap().into_parts();
        Answer {
            status: parts.status.as_u16(),
            headers: parts.headers,
            body: to_bytes(body, 1 << 20).await.unwrap().into(),
        }
    }

    /// The status and code of the layer's own answer.
    async fn problem(&self, request: Request<Body>) -> String {
        let answer = self.send(request).await;
        assert_eq!(answer.headers["content-type"], "application/problem+json");
        let problem: serde_json::Value = serde_json::from_slice(&answer.body).unwrap();
        assert_eq!(problem["status"], answer.status);
        format!("{} {}", answer.status, problem["code"].as_str().unwrap())
    }

    fn runs(&self) -> u32 {
        self.runs.load(SeqCst)
    }
}

#[tokio::test]
async fn a_repeat_gets_the_same_status_headers_and_body() {
    let shop = Shop::new(layer(MemoryStore::default()));
    let first = shop.send(post("/orders", "k", r#"{"a":1,"b":2}"#)).await;
    assert_eq!((first.status, &first.body[..]), (201, &b"\n\nrun 1: {\"a\":1,\"b\":2}\xff"[..]));
    let mut second = shop.send(post("/orders", "\"k\"", r#"{ "b": 2.0, "a": 1 }"#)).await;
    assert_eq!(second.headers.remove("idempotent-replayed").unwrap(), "true");
    assert_eq!((second, shop.runs()), (first, 1));
}

#[tokio::test]
async fn another_request_under_the_same_key_is_refused() {
    let shop = Shop::new(layer(MemoryStore::default()));
    shop.send(post("/orders", "k", "9007199254740992")).await;
    for other in [
        post("/orders", "k", "9007199254740993"),
        post("/orders", "k", "{not json"),
        post("/refunds", "k", "9007199254740992"),
        post("/orders?express", "k", "9007199254740992"),
        edited(post("/orders", "k", "9007199254740992"), |request| *request.method_mut() = "PUT".parse().unwrap()),
    ] {
        assert_eq!(shop.problem(other).await, "422 key-reused");
    }
    assert_eq!(shop.runs(), 1);
}

#[tokio::test]
async fn callers_never_meet_and_their_names_are_not_stored() {
    let store = MemoryStore::default();
    let shop = Shop::new(layer(store.clone()));
    shop.send(post("/orders", "k", "1")).await;
    let mut bob = post("/orders", "k", "1");
    bob.headers_mut().insert("authorization", "bob".parse().unwrap());
    assert!(shop.send(bob).await.body.starts_with(b"\n\nrun 2"));
    let nobody = edited(post("/orders", "k", "1"), |request| drop(request.headers_mut().remove("authorization")));
    assert_eq!(shop.problem(nobody).await, "401 caller-unknown");
    assert!(!format!("{:?}", semel_once::list(&store, &Filter::default()).await.unwrap()).contains("ann"));
}

#[tokio::test]
async fn a_missing_or_bad_key_and_a_large_body_are_refused() {
    let shop = Shop::new(layer(MemoryStore::default()).with_body_limit(4));
    let keyless = || edited(post("/orders", "", ""), |request| drop(request.headers_mut().remove("idempotency-key")));
    assert_eq!(shop.problem(keyless()).await, "400 key-missing");
    for key in ["", "\"\"", "é", &"k".repeat(256)] {
        assert_eq!(shop.problem(post("/orders", key, "")).await, "400 key-invalid");
    }
    let mut twice = post("/orders", "a", "");
    twice.headers_mut().append("idempotency-key", "b".parse().unwrap());
    assert_eq!(shop.problem(twice).await, "400 key-invalid");
    assert_eq!(shop.problem(post("/orders", "k", "12345")).await, "413 body-too-large");
    assert_eq!(shop.runs(), 0);

    assert_eq!(shop.send(post("/orders", "k", "1234")).await.status, 201);
    assert_eq!(shop.send(Request::get("/orders").body(Body::empty()).unwrap()).await.status, 201);
    assert_eq!(Shop::new(layer(MemoryStore::default()).with_optional_key()).send(keyless()).await.status, 201);
}

#[tokio::test]
async fn a_handler_finishes_after_its_client_hangs_up() {
    let shop = Shop::new(layer(MemoryStore::default()));
    tokio::select! {
        _ = shop.send(post("/slow", "k", "")) => unreachable!(),
        _ = shop.meeting.wait() => {}
    }
    assert_eq!(shop.problem(post("/slow", "k", "")).await, "409 in-progress");
    shop.meeting.wait().await;
    let mut status = 409;
    while status == 409 {
        status = shop.send(post("/slow", "k", "")).await.status;
    }
    assert_eq!((status, shop.runs()), (201, 1));
}

#[tokio::test]
async fn only_a_handler_that_did_nothing_runs_again() {
    for (status, runs) in [(402, 1), (500, 1), (429, 2), (503, 2)] {
        let shop = Shop::new(layer(MemoryStore::default()));
        for _ in 0..2 {
            assert_eq!(shop.send(post(&format!("/{status}"), "k", "")).await.status, status);
        }
        assert_eq!(shop.runs(), runs, "{status}");
    }
}

#[tokio::test]
async fn after_a_panic_the_outcome_is_unknown_until_resolved_or_taken_over() {
    for takeover in [false, true] {
        let clock = ManualClock::default();
        let store = MemoryStore::with_clock((), clock.clone());
        let shop = Shop::new(if takeover { layer(store.clone()).with_takeover() } else { layer(store.clone()) });
        assert_eq!(shop.problem(post("/panic", "k", "")).await, "500 outcome-unknown");
        assert_eq!(shop.problem(post("/panic", "k", "")).await, "409 in-progress");
        clock.advance(HOUR);
        if takeover {
            assert_eq!(shop.send(post("/panic", "k", "")).await.headers["x-attempt"], "2");
            continue;
        }
        assert_eq!(shop.problem(post("/panic", "k", "")).await, "500 outcome-unknown");
        let key = semel_once::list(&store, &Filter::default()).await.unwrap().remove(0).id.key;
        semel_once::resolve(&store, "api", &key, Resolution::done("202".into(), "seen")).await.unwrap();
        assert_eq!((shop.send(post("/panic", "k", "")).await.status, shop.runs()), (202, 1));
    }
}

#[tokio::test]
async fn a_broken_store_runs_nothing_and_tells_the_client_nothing_about_it() {
    let shop = Shop::new(layer(Arc::new(std::sync::Mutex::new(open_sqlite(":memory:")))));
    assert_eq!(shop.problem(post("/orders", "k", "")).await, "503 store-unavailable");
    assert!(!String::from_utf8(shop.send(post("/orders", "k", "")).await.body).unwrap().contains("table"));
    assert_eq!(shop.runs(), 0);
}
