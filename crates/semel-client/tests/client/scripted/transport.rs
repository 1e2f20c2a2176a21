use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use semel_client::{Connection, Error, Telemetry};
use semel_wire::frame::MAX_BYTES;
use semel_wire::msgpack::{self, MapWriter};
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;

use super::{Server, framed, ping, skip};

#[tokio::test]
async fn a_frame_is_a_big_endian_length_and_one_map() {
    let server = Server::start().await;
    let call = ping(&server.connection());
    let mut peer = server.accept().await;
    let expected = b"\0\0\0\x12\x82\xa3cmd\xa4Ping\xa5reqId\xa11";
    let mut sent = [0; 22];
    peer.0.read_exact(&mut sent).await.unwrap();
    assert_eq!(&sent, expected);

    for byte in framed(b"\x82\xa2ok\xc3\xa5reqId\xa11") {
        peer.send_bytes(&[byte]).await;
        tokio::task::yield_now().await;
    }
    call.await.unwrap().unwrap();
}

#[tokio::test]
async fn the_frame_limit_counts_the_body_alone() {
    let server = Server::start().await;
    let connection = server.connection();
    let call = ping(&connection);
    let mut peer = server.accept().await;
    let request = peer.expect("Ping").await;
    let reply = |padding: usize| {
        let mut body = Vec::new();
        let id = request["reqId"].as_str().unwrap();
        MapWriter::new(&mut body).put("ok", true).put("reqId", id).put("pad", msgpack::Bin(&vec![0; padding]));
        body
    };
    let largest = reply(MAX_BYTES - (reply(1 << 16).len() - (1 << 16)));
    assert_eq!(largest.len(), MAX_BYTES);
    peer.send_bytes(&framed(&largest)).await;
    call.await.unwrap().unwrap();

    let call = ping(&connection);
    peer.expect("Ping").await;
    peer.send_bytes(&(MAX_BYTES as u32 + 1).to_be_bytes()).await;
    assert!(matches!(call.await.unwrap(), Err(Error::Protocol { .. })));
    peer.expect_closed().await;
}

#[tokio::test]
async fn pipelined_calls_have_unique_ids_and_get_their_own_replies() {
    let server = Server::start().await;
    let connection = server.connection();
    let count = |n: u64| {
        let queue = connection.queue::<Value>(n.to_string());
        tokio::spawn(async move { queue.count().await.unwrap() })
    };
    let calls: Vec<_> = (0..200).map(count).collect();
    let mut peer = server.accept().await;
    let mut requests = Vec::new();
    for _ in &calls {
        requests.push(peer.expect("Count").await);
    }
    assert_eq!(requests.iter().map(|request| request["reqId"].as_str().unwrap()).collect::<HashSet<_>>().len(), 200);
    for request in requests.iter().rev() {
        peer.reply(request, json!({"count": request["queue"].as_str().unwrap().parse::<u64>().unwrap()})).await;
    }
    for (n, call) in (0..).zip(calls) {
        assert_eq!(call.await.unwrap(), n);
    }
}

#[tokio::test]
async fn other_replies_do_not_extend_the_deadline() {
    let server = Server::start().await;
    let connection = server.connection();
    let starved = ping(&connection);
    let mut peer = server.accept().await;
    peer.expect("Ping").await;

    skip(Duration::from_secs(16)).await;
    peer.send(json!({"ok": true, "reqId": "someone else's"})).await;
    peer.send(json!({"type": "event", "event": {}})).await;
    let served = ping(&connection);
    peer.answer("Ping", json!({})).await;
    served.await.unwrap().unwrap();
    assert!(!starved.is_finished());

    skip(Duration::from_secs(14)).await;
    let waited = tokio::time::timeout(Duration::from_secs(15), starved).await;
    assert!(matches!(waited.expect("the deadline moved").unwrap(), Err(Error::Timeout { command: "Ping", .. })));
}

#[tokio::test]
async fn the_deadline_covers_authentication_too() {
    let server = Server::start().await;
    let call = ping(&Connection::builder(server.address()).token("t").build());
    let mut peer = server.accept().await;
    let auth = peer.expect("Auth").await;
    skip(Duration::from_secs(16)).await;
    peer.reply(&auth, json!({})).await;
    peer.expect("Ping").await;
    skip(Duration::from_secs(14)).await;
    let waited = tokio::time::timeout(Duration::from_secs(15), call).await;
    assert!(matches!(waited.expect("the deadline moved").unwrap(), Err(Error::Timeout { .. })));
}

#[tokio::test]
async fn auth_is_first_and_a_refused_socket_is_never_used() {
    let server = Server::start().await;
    let connection = Connection::builder(server.address()).token("secret").build();
    let calls = [ping(&connection), ping(&connection)];
    for _ in &calls {
        let mut peer = server.accept().await;
        assert_eq!(peer.answer("Auth", json!({"error": "Invalid token"})).await["token"], "secret");
        peer.expect_closed().await;
    }
    for call in calls {
        assert!(matches!(call.await.unwrap(), Err(Error::Auth(_))));
    }
}

#[tokio::test]
async fn a_socket_lost_before_the_command_is_not_ambiguous() {
    let server = Server::start().await;
    let connection = Connection::builder(server.address()).token("t").build();
    let call = ping(&connection);
    server.accept().await.expect("Auth").await;
    let error = call.await.unwrap().unwrap_err();
    assert!(matches!(error, Error::Connect { .. }) && !error.is_ambiguous() && error.is_transient(), "{error}");

    let call = ping(&connection);
    let mut peer = server.accept().await;
    peer.expect("Auth").await;
    skip(Duration::from_secs(30)).await;
    assert!(matches!(call.await.unwrap(), Err(Error::Connect { .. })));
    peer.expect_closed().await;
}

#[tokio::test]
async fn a_timeout_closes_the_socket_and_the_next_call_authenticates_again() {
    let server = Server::start().await;
    let connection = Connection::builder(server.address()).token("t").build();
    let first = ping(&connection);
    let mut peer = server.accept().await;
    peer.answer("Auth", json!({})).await;
    peer.expect("Ping").await;
    skip(Duration::from_secs(16)).await;
    let bystander = ping(&connection);
    peer.expect("Ping").await;
    peer.send_bytes(&framed(b"\x80")[..3]).await;
    skip(Duration::from_secs(14)).await;

    let (first, bystander) = (first.await.unwrap().unwrap_err(), bystander.await.unwrap().unwrap_err());
    assert!(matches!(first, Error::Timeout { .. }) && first.is_ambiguous());
    assert!(matches!(bystander, Error::Disconnected { .. }) && bystander.is_ambiguous());
    peer.expect_closed().await;
    server.assert_untouched().await;

    let queue = connection.queue::<Value>("q");
    let next = tokio::spawn(async move { queue.count().await });
    let mut peer = server.accept().await;
    peer.answer("Auth", json!({})).await;
    peer.answer("Count", json!({"count": 1})).await;
    assert_eq!(next.await.unwrap().unwrap(), 1);
}

#[tokio::test]
async fn a_bad_frame_closes_the_socket_and_the_next_call_reconnects() {
    let server = Server::start().await;
    let connection = server.connection();
    let too_deep = [vec![0x91; 100_000], vec![0xc0]].concat();
    let anonymous = b"\x82\xa2ok\xc2\xa5error\xa3bad";
    for body in [&b""[..], b"\xc1", b"\x81\xa2ok", b"\x80\xc0", b"\x90", b"\xdd\xff\xff\xff\xff", &too_deep, anonymous]
    {
        let call = ping(&connection);
        let mut peer = server.accept().await;
        peer.expect("Ping").await;
        peer.send_bytes(&framed(body)).await;
        let error = call.await.unwrap().unwrap_err();
        assert!(matches!(error, Error::Protocol { .. }) && error.is_ambiguous(), "{body:x?}: {error}");
        peer.expect_closed().await;
    }
}

#[tokio::test]
async fn a_dropped_call_leaves_the_socket_usable() {
    let server = Server::start().await;
    let connection = server.connection();
    let queue = connection.queue::<String>("q");
    // Far more than the socket's buffers hold, so the call is dropped in the middle of its frame.
    let jobs = (0..3).map(|_| semel_client::NewJob::new("n", "x".repeat(9 << 20)));
    let dropped = tokio::spawn(async move { queue.add_bulk(jobs).await });
    let mut peer = server.accept().await;
    peer.0.peek(&mut [0]).await.unwrap();
    dropped.abort();
    assert!(dropped.await.unwrap_err().is_cancelled());

    let next = ping(&connection);
    peer.answer("PUSHB", json!({"error": "for the call that is gone"})).await;
    peer.answer("Ping", json!({})).await;
    next.await.unwrap().unwrap();
}

#[tokio::test]
async fn a_call_dropped_while_authenticating_leaves_no_session() {
    let server = Server::start().await;
    let connection = Connection::builder(server.address()).token("t").build();
    let dropped = ping(&connection);
    let mut peer = server.accept().await;
    peer.expect("Auth").await;
    dropped.abort();
    peer.expect_closed().await;

    let _next = ping(&connection);
    server.accept().await.expect("Auth").await;
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl std::io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn telemetry_has_no_secrets_and_its_panics_change_nothing() {
    let log = Log::default();
    let writer = log.clone();
    // Global, because a subscriber for one thread misses call sites that other tests' threads reach first.
    tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).with_writer(move || writer.clone()).init();

    let server = Server::start().await;
    let (report, reported) = std::sync::mpsc::channel();
    let connection = Connection::builder(server.address())
        .token("SECRET token")
        .on_telemetry(move |event| {
            report.send(*event).unwrap();
            panic!("a faulty callback");
        })
        .build();
    let queue = connection.queue::<&str>("q");
    let serve = async {
        let mut peer = server.accept().await;
        peer.answer("Auth", json!({})).await;
        peer.answer("PUSH", json!({"error": "bad data: SECRET payload"})).await;
        peer.answer("PUSH", json!({"id": "1"})).await;
        peer
    };
    let calls = async { (queue.add("n", &"SECRET payload").await, queue.add("n", &"SECRET payload").await) };
    let (_peer, (refused, added)) = tokio::join!(serve, calls);
    assert!(matches!(refused, Err(Error::Refused { .. })));
    assert_eq!(added.unwrap(), "1");

    let described = format!("{connection:?} {queue:?}");
    drop((queue, connection));
    let events: Vec<_> = reported.try_iter().collect();
    assert!(matches!(
        events[..],
        [
            Telemetry::Connected { generation: 1, .. },
            Telemetry::Command { name: "PUSH", error: Some("refused"), .. },
            Telemetry::Command { name: "PUSH", error: None, .. },
            Telemetry::Disconnected { generation: 1, reason: "dropped", .. },
        ]
    ));
    let log = String::from_utf8(log.0.lock().unwrap().clone()).unwrap();
    assert!(log.contains("PUSH"));
    assert!(!format!("{log} {events:?} {described}").contains("SECRET"));
}
