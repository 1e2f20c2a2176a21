//! Tokens, and the pages of other sites.

use serde_json::json;

use super::{JSON, Site};

const BEARER: &str = "Authorization: Bearer secret";

#[test]
fn every_operation_and_the_metrics_need_a_token_of_the_broker() {
    let site = Site::start(&["--token", "other,secret"]);
    let description = site.get("/api/v1/openapi.json").json();
    let mut requests = vec!["GET /metrics".to_owned()];
    for (path, methods) in description["paths"].as_object().unwrap() {
        let path = path.replace(['{', '}'], "");
        requests.extend(methods.as_object().unwrap().keys().map(|method| format!("{} {path}", method.to_uppercase())));
    }
    assert!(requests.len() > 30);
    for request in &requests {
        for wrong in [&[][..], &["Authorization: Bearer secre"], &["Authorization: secret"], &["Cookie: token=secret"]]
        {
            site.send(request, wrong, "").is_problem(401, "unauthorized");
        }
        assert_ne!(site.send(request, &[BEARER], "").status, 401, "{request}");
    }
    for open in ["/", "/healthz", "/readyz"] {
        assert_eq!(site.get(open).status, 200, "{open}");
    }
    assert!(!site.server.log().contains("secre"));
}

#[test]
fn a_request_from_another_sites_page_is_refused_with_or_without_a_token() {
    for flags in [&[][..], &["--token", "secret"]] {
        let site = Site::start(flags);
        let own = format!("Origin: http://{}", site.address);
        for mark in
            ["Origin: https://other.example", "Origin: null", "Sec-Fetch-Site: cross-site", "Sec-Fetch-Site: same-site"]
        {
            for request in
                ["GET /api/v1/queues", "POST /api/v1/queues/q/pause", "OPTIONS /api/v1/queues", "GET /metrics"]
            {
                let response = site.send(request, &[BEARER, mark], "");
                response.is_problem(403, "cross-site");
                assert!(!response.head.contains("access-control-allow"));
            }
        }
        assert_eq!(site.send("GET /api/v1/queues", &[BEARER, &own], "").json()["queues"], json!([]));
        let link = site.send("GET /", &["Sec-Fetch-Site: cross-site", "Sec-Fetch-Dest: document"], "");
        assert!(link.status == 200 && link.head.contains("frame-ancestors 'none'"));
    }
}

#[test]
fn without_a_token_a_name_that_was_pointed_at_the_broker_gets_nothing() {
    let site = Site::start(&["--http-host", "queue.internal"]);
    let under = |host: &str, path: &str| site.send(&format!("GET {path}"), &[&format!("Host: {host}")], "");
    for host in ["other.example", "localhost.other.example:80", "127.0.0.1.other.example"] {
        assert!(under(host, "/api/v1/queues").is_problem(403, "host-unknown").contains("--http-host"));
        assert_eq!(under(host, "/readyz").status, 200);
    }
    for host in ["localhost:6790", "Queue.Internal", "[::1]:6790"] {
        assert_eq!(under(host, "/api/v1/queues").status, 200, "{host}");
    }
}

#[test]
fn what_a_form_can_send_pushes_nothing() {
    let site = Site::start(&[]);
    site.send("POST /api/v1/queues/q/jobs", &["Content-Type: text/plain"], "{}").is_problem(415, "not-json");
    assert_eq!(site.server.connect().count("q", "waiting"), 0);
    assert_eq!(site.send("POST /api/v1/queues/q/jobs", &[JSON], "{}").status, 201);
}
