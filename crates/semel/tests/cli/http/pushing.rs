//! Adding jobs over HTTP, and requests that are wrong.

use serde_json::json;

use super::{JSON, Site};

const PUSH: &str = "POST /api/v1/queues/mail/jobs";

#[test]
fn a_repeat_with_the_same_key_gets_the_first_answer_even_once_the_job_is_gone() {
    let site = Site::start(&[]);
    let (job, key) = (r#"{"data": {"to": "kim"}, "removeOnComplete": true}"#, "Idempotency-Key: order-7");
    let first = site.send(PUSH, &[JSON, key], job).json();
    assert_eq!(first["replayed"], false);

    let mut client = site.server.connect();
    let lease = client.take("mail");
    assert_eq!(lease["id"], first["id"]);
    client.ok("ACK", lease);

    for key in [key, "Idempotency-Key: \"order-7\""] {
        assert_eq!(site.send(PUSH, &[JSON, key], job).json(), json!({"id": first["id"], "replayed": true}));
    }
    site.send(PUSH, &[JSON, key], r#"{"data": {"to": "lee"}}"#).is_problem(422, "key-reused");
    assert_eq!(client.count("mail", "waiting"), 0);
}

#[test]
fn a_repeat_may_order_its_keys_anew_and_a_taken_id_is_reported() {
    let (site, key) = (Site::start(&[]), "Idempotency-Key: order-7");
    let push = |headers: &[&str], job| site.send(PUSH, headers, job).json();
    push(&[JSON, key], r#"{"id": "a", "data": {"to": "kim", "cents": 5}}"#);
    let again = r#"{"data": {"cents": 5.0, "to": "kim"}, "id": "a"}"#;
    assert_eq!(push(&[JSON, key], again), json!({"id": "a", "replayed": true}));
    assert_eq!(push(&[JSON], again), json!({"id": "a", "replayed": false, "duplicate": true}));
    let batch = site.send(&format!("{PUSH}/batch"), &[JSON], r#"{"jobs": [{"id": "b"}, {"id": "a"}]}"#).json();
    assert_eq!(batch["duplicates"], json!([1]));
}

#[test]
fn a_wrong_request_is_told_its_fault_and_adds_nothing() {
    let site = Site::start(&[]);
    let (batch, deep) = (format!("{PUSH}/batch"), format!(r#"{{"data": {}}}"#, "[".repeat(5000)));
    for (request, body, fault) in [
        (PUSH, r#"{"data": 1"#, "cannot be read"),
        (PUSH, &deep, "cannot be read"),
        (PUSH, "[1]", "body must be an object"),
        (PUSH, r#"{"data": 9007199254740993}"#, "9007199254740993"),
        (PUSH, r#"{"dealy": 5}"#, r#"has no field "dealy""#),
        (PUSH, r#"{"delay": "soon"}"#, "delay must be a number"),
        (&batch, r#"{"jobs": [{}, {"maxAttempts": 0}]}"#, "jobs[1]: maxAttempts must be at least 1"),
        ("POST /api/v1/queues/a%20b/jobs", "{}", "invalid characters"),
        ("POST /api/v1/queues/mail/pause", r#"{"group": "a"}"#, "takes no body"),
        ("POST /api/v1/queues/mail/pause?grup=a", "", "This operation takes group"),
        ("GET /api/v1/queues/mail/jobs?limit=1001", "", "from 1 to 1000"),
    ] {
        let detail = site.send(request, &[JSON], body).is_problem(400, "invalid");
        assert!(detail.contains(fault), "{request} {body:.40}: {detail}");
    }
    site.send(PUSH, &[JSON, "Content-Length: 10485761"], "").is_problem(413, "body-too-large");
    site.get("/api/v1/queues/mail").is_problem(404, "not-found");
    site.get("/api/v2").is_problem(404, "no-route");
    site.send("PATCH /api/v1/queues", &[], "").is_problem(405, "wrong-method");
    assert_eq!(site.get("/api/v1/queues").json()["queues"], json!([]));
}
