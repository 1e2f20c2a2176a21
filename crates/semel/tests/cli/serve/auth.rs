//! Tokens, TLS, and what stays out of the log.

use std::fs;
use std::io::{Read, Write};
use std::net::SocketAddr;
use std::sync::Arc;

use serde_json::json;

use super::harness::{Client, Server, eventually, refusal, request, serve, socket};

#[test]
fn nothing_works_before_a_right_token() {
    let server = Server::start(&["--token", "old-token", "--token", "new-token"]);
    let mut client = server.connect();
    for cmd in ["Ping", "Hello", "PUSH", "NoSuchCommand"] {
        assert_eq!(client.error(cmd, json!({"queue": "q", "data": 1})), "Not authenticated");
    }
    for token in [json!("old-toke"), json!(""), json!(7), json!(null)] {
        assert_eq!(client.error("Auth", json!({"token": token})), "Invalid token");
    }
    client.ok("Auth", json!({"token": "old-token"}));
    assert_eq!(client.count("q", "waiting"), 0);

    let mut eager = server.connect();
    let burst = [request("Auth", "a", json!({"token": "new-token"})), request("Ping", "p", json!({}))];
    eager.stream.write_all(&burst.concat()).unwrap();
    assert_eq!(eager.reply("p")["ok"], true);
}

#[test]
fn a_stranger_can_make_the_broker_hold_almost_nothing() {
    let server = Server::start(&["--token", "secret"]);
    let mut large = server.connect();
    large.stream.write_all(&(1_u32 << 20).to_be_bytes()).unwrap();
    assert_eq!(large.read().unwrap()["error"], "Not authenticated");
    assert!(large.is_hung_up_on());

    let mut chatty = server.connect();
    chatty.stream.write_all(&request("Ping", "p", json!({})).repeat(200)).unwrap();
    assert_eq!(std::iter::from_fn(|| chatty.read().ok()).count(), 64);
}

#[test]
fn connections_past_the_limit_are_turned_away_until_one_ends() {
    let server = Server::start(&["--max-connections", "1"]);
    let mut first = server.connect();
    first.ok("Ping", json!({}));
    assert!(server.connect().is_hung_up_on());
    drop(first);
    eventually("there is room again", || server.connect().try_call("Ping", json!({})).is_ok());
}

#[test]
fn the_log_is_structured_and_holds_no_payload_or_token() {
    let mut server = Server::start(&["--token", "hush-token", "--log", "debug", "--log-format", "json"]);
    let mut client = server.connect();
    client.error("Auth", json!({"token": "hush-wrong"}));
    client.ok("Auth", json!({"token": "hush-token"}));
    client.push("q", json!("hush-data"));
    client.error("PUSH", json!({"queue": "q", "data": "hush-data", "delay": "hush-option"}));
    let mut lease = client.take("q");
    lease["error"] = "hush-error".into();
    client.ok("FAIL", lease.clone());
    server.stop();

    let log = server.log();
    assert!(!log.contains("hush") && !log.contains(lease["token"].as_str().unwrap()), "{log}");
    let lines: Vec<serde_json::Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().any(|line| line["message"] == "serving" && line["address"] == server.address.to_string()));
}

fn healthz(mut stream: impl Read + Write) -> String {
    stream.write_all(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n").unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response
}

#[test]
fn healthz_needs_no_token() {
    let mut server = Server::start(&["--token", "secret", "--http", "127.0.0.1:0"]);
    assert!(healthz(socket(server.next_address())).starts_with("HTTP/1.1 200"));
}

#[test]
fn tls_takes_over_both_ports() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).to_str().unwrap().to_owned();
    let [ours, other] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap());
    fs::write(path("cert.pem"), ours.cert.pem()).unwrap();
    fs::write(path("key.pem"), ours.signing_key.serialize_pem()).unwrap();
    fs::write(path("other.pem"), other.signing_key.serialize_pem()).unwrap();

    let message = refusal(serve(path("q.db")).args(["--tls-cert", &path("cert.pem"), "--tls-key", &path("other.pem")]));
    assert!(message.contains("other.pem for TLS: it does not go with"), "{message}");

    let mut server =
        Server::start(&["--tls-cert", &path("cert.pem"), "--tls-key", &path("key.pem"), "--http", "127.0.0.1:0"]);
    let mut roots = rustls::RootCertStore::empty();
    roots.add(ours.cert.der().clone()).unwrap();
    #[allow(deprecated, reason = "the broker uses ring too")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = Arc::new(
        rustls::ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth(),
    );
    let secure = |address: SocketAddr| {
        let session = rustls::ClientConnection::new(config.clone(), "localhost".try_into().unwrap()).unwrap();
        rustls::StreamOwned::new(session, socket(address))
    };
    let mut client = Client::over(secure(server.address));
    let data = json!("x".repeat(300_000));
    let id = client.push("q", data.clone());
    assert_eq!(client.ok("GetJob", json!({"id": id}))["job"]["data"], data);
    assert!(healthz(secure(server.next_address())).starts_with("HTTP/1.1 200"));
    assert!(server.connect().try_call("Ping", json!({})).is_err());
}
