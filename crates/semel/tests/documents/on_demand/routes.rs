//! Each route, by itself.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use rustix::process::{Signal, kill_process};
use serde_json::{Value, json};

use super::{NUMBERED, PDF, Server, project, record};
use crate::smtp::{Act, Smtp};
use crate::support::{records, wait_until};

#[test]
fn a_record_is_issued_once_and_is_in_the_proof_when_it_is_answered() {
    let desk = project(&records(2), &format!("{NUMBERED}sum = 'amount'"));
    let server = Server::start(&desk, "");
    assert_eq!(server.get("s").expect(200)["documents"], json!([]));
    let with = |id: &str, field: &str, value: &str| {
        let mut record = record(id);
        (record["amount"], record[field]) = (json!("1.50"), json!(value));
        record
    };
    let preview = server.ask("POST previews/s", "", &with("A", "text", "a").to_string());
    assert!(preview.status == 200 && memchr::memmem::find(&preview.body, b"(DRAFT) Tj").is_some());
    assert!(semel_pdf::Part::parse(&preview.body).is_ok() && !desk.path("out").exists());

    let first = server.issue(&with("A", "text", "a")).expect(201);
    assert_eq!([&first["key"], &first["number"], &first["file"]], ["A", "N1", "A.pdf"]);
    let sums = desk.identity("out/SHA256SUMS").0;
    server.issue(&with("B", "fault", "fail")).refused(422, "rejected", "on purpose");
    server.issue(&with("A", "text", "other")).refused(409, "altered", "Changed: text");
    server.issue(&json!({"text": "no key"})).refused(422, "rejected", "id");
    server.issue(&json!([1])).refused(422, "rejected", "one object");
    server.issue(&with("a", "text", "a")).refused(409, "conflict", "letter case");
    server.ask("POST documents/s", "", "{").refused(400, "invalid", "cannot be read");
    server.ask("POST documents/t", "", "{}").refused(404, "not-found", "no set");
    let pdf = server.ask("POST documents/s", PDF, &with("A", "text", "a").to_string());
    assert_eq!((pdf.status, pdf.header("semel-number"), &json!(pdf.digest())), (200, Some("N1"), &first["sha256"]));

    for (key, path) in [("2026/7 ä?", "2026%2F7%20%C3%A4%3F"), ("..", "-?key=..")] {
        let reply = server.ask("POST documents/s", PDF, &with(key, "text", "odd").to_string());
        assert_eq!((reply.status, reply.header("location").unwrap()), (201, &*format!("/api/v1/documents/s/{path}")));
        assert_eq!(server.get(&format!("s/{path}")).expect(200)["sha256"], reply.digest());
    }
    desk.run("verify out").assert(0, &["3 documents intact", "3 numbered"]);
    assert_eq!(desk.identity("out/SHA256SUMS").0, sums, "the list was written whole");
    let report: Value = serde_json::from_str(&desk.read("out/semel-report.json")).unwrap();
    assert_eq!((&report["totals"]["sums"][""]["amount"], &report["open_rejects"]), (&json!("4.50"), &json!(0)));

    let page = server.get("s?limit=2&field=text").expect(200);
    let after = page["next"].as_str().unwrap().bytes().map(|byte| format!("%{byte:02X}")).collect::<String>();
    let rest = server.get(&format!("s?limit=2&after={after}")).expect(200);
    assert_eq!([&page, &rest].map(|page| page["documents"].as_array().unwrap().len()), [2, 1]);
    assert!(rest["next"].is_null() && page["documents"][0]["fields"]["text"].is_string());
    for query in ["number=N1", "key=A", "where=text%3DA"] {
        assert_eq!(server.get(&format!("s?{query}")).expect(200)["documents"][0]["key"], "A", "{query}");
    }
    server.get("s?where=txet%3Da").refused(400, "invalid", "txet");
    server.get("s/B").refused(404, "not-found", "no document");
    assert_eq!(server.get("s/A/history").expect(200), desk.run("doc show A --json").json());
    fs::remove_file(desk.path("out/A.pdf")).unwrap();
    assert_eq!(server.ask("GET documents/s/A", PDF, "").body, pdf.body);
    server.issue(&with("A", "text", "a")).expect(200);
    desk.run("verify out").assert(0, &[]);

    desk.run("doc void A --yes --note mistake").assert(0, &[]);
    server.issue(&with("A", "text", "a")).refused(409, "void", "new key");
    assert_eq!(server.get("s/A").expect(200)["status"], "void");
    desk.run("doc erase A --yes --note asked").assert(0, &[]);
    server.issue(&with("A", "text", "a")).refused(410, "erased", "erased");
    server.get("s/A").refused(410, "erased", "erased");
    assert_eq!(server.issue(&with("C", "text", "c")).expect(201)["number"], "N4");
    desk.run("verify out").assert(0, &["3 documents intact", "1 erased"]);
}

#[test]
fn requests_that_race_share_a_document_and_leave_no_gap() {
    let desk = project(&[], NUMBERED);
    let server = Server::start(&desk, "");
    let mut records = vec![record("same"); 8];
    records.extend(
        (0..12).map(|n| json!({"id": format!("K{n}"), "text": "", "fault": if n % 3 == 1 { "fail" } else { "" }})),
    );
    let replies = server.issue_at_once(&records);
    let (same, others) = replies.split_at(8);
    assert_eq!(same.iter().filter(|reply| reply.status == 201).count(), 1);
    assert!(same.iter().all(|reply| reply.json()["sha256"] == desk.files("out")["same.pdf"].to_string()));
    others.iter().zip(0..).for_each(|(reply, n)| _ = reply.expect(if n % 3 == 1 { 422 } else { 201 }));
    desk.run("verify out").assert(0, &["9 documents intact", "9 numbered"]);
    // A run makes the same bytes of each record and the number that the ledger has for it.
    desk.documents("out").iter().for_each(|name| fs::remove_file(desk.path(&format!("out/{name}"))).unwrap());
    records.retain(|record| record["fault"] != "fail");
    desk.write_rows(&records);
    assert_eq!(desk.render("run"), [9, 7, 0]);
}

#[test]
fn a_template_that_hangs_holds_up_nobody_and_overload_is_turned_away() {
    let desk = project(&[], &format!("{NUMBERED}jobs = 1\ntimeout = '10m'"));
    let mut server = Server::start(&desk, "");
    let hang = json!({"id": "hang", "text": "", "fault": "hang"}).to_string();
    let (full, pid) = (AtomicBool::new(false), server.running.pid());
    thread::scope(|scope| {
        let first = scope.spawn(|| server.try_ask("POST documents/s", "", &hang));
        wait_until("it is being rendered", || !server.running.children().is_empty());
        assert_eq!(server.issue_patiently(&record("A")).expect(201)["number"], "N1");
        // These wait behind the first, as they have its key.
        for _ in 0..140 {
            scope.spawn(|| {
                let Ok(reply) = server.try_ask("POST documents/s", "", &hang) else { return };
                let is_full = String::from_utf8_lossy(&reply.body).contains("too many") && reply.status == 503;
                full.fetch_or(is_full && reply.header("retry-after").is_some(), Ordering::Relaxed);
            });
        }
        wait_until("one is turned away", || full.load(Ordering::Relaxed));
        assert!(server.get("s/A").status == 200 && !first.is_finished());
        kill_process(pid, Signal::KILL).unwrap();
    });
    wait_until("it has ended", || server.running.has_ended());
    desk.run("verify out").assert(0, &["1 numbered"]);
}

#[test]
fn a_copy_goes_out_once_for_each_request_and_tokens_decide_who_may_ask() {
    let smtp = Smtp::start();
    let send = format!("smtp = 'smtp://{}'\nfrom = 'us@x.test'\nto = '{{email}}'", smtp.address);
    let desk = project(&[], &format!("out = 'out'\n[s.send]\n{send}\nsubject = '{{key}}'\nbody = 'mail.txt'"));
    desk.write("mail.txt", "{text}");
    let server = Server::start(&desk, "");
    server.send("A", "0", "{}").refused(404, "not-found", "no document");
    ["A", "B"].iter().for_each(|key| _ = server.issue(&record(key)).expect(201));
    let fate = |key, request, body| {
        let copy = server.send(key, request, body).expect(200);
        (copy["outcome"].as_str().unwrap().to_owned(), copy["repeat"] == true)
    };
    assert_eq!([fate("A", "1", "{}"), fate("A", "1", "{}")], [("sent".into(), false), ("sent".into(), true)]);
    server.send("B", "1", "{}").refused(422, "key-reused", "first used");
    server.send("A", "2", r#"{"revision": 2}"#).refused(409, "conflict", "revision 1");
    server.send("A", "2", r#"{"to": "{text}@x.test"}"#).refused(400, "invalid", "an address");
    server.send("A", "2", r#"{"then": "true"}"#).refused(400, "invalid", "then");
    server.ask("POST documents/s/A/send", "", "{}").refused(400, "invalid", "Idempotency-Key");
    desk.run("send").assert(0, &["1 sent, 1 sent before"]);
    assert_eq!(fate("B", "2", r#"{"again": false}"#), ("sent".into(), true));

    // What has failed is tried again, also after another request has taken its place among the copies.
    smtp.follow(|step| (step.name == "dot").then_some(Act::Reply("451 later")));
    assert_eq!(fate("A", "3", r#"{"to": "c@x.test"}"#).0, "failed");
    smtp.behave();
    thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(|| assert_eq!(fate("A", "4", "{}").0, "sent"))));
    assert_eq!(fate("A", "3", r#"{"to": "c@x.test"}"#), ("sent".into(), false));
    smtp.follow(|step| (step.name == "dot").then_some(Act::KeepAndHangUp));
    assert_eq!([fate("B", "5", "{}").0, fate("B", "5", "{}").0, fate("B", "6", "{}").0], ["ambiguous"; 3]);
    assert_eq!(smtp.recipients(), ["a", "a", "b", "b", "c"].map(|name| format!("{name}@x.test")));

    let token = |role| {
        let token = desk.run(&format!("token new {role} --role {role} --tokens tokens")).assert(0, &[]).stdout;
        format!("Authorization: Bearer {}\r\nIdempotency-Key: 7\r\n", token.trim())
    };
    let (reader, producer) = (token("read"), token("produce"));
    let guarded = Server::start(&desk, "--tokens tokens");
    for (request, token, body, status) in [
        ("GET documents/s/A", "", "", 401),
        ("GET documents/s/A", &reader, "", 200),
        ("POST documents/s", &reader, "{}", 403),
        ("POST documents/s", &producer, "{}", 422),
        ("POST documents/s/A/send", &producer, r#"{"to": "d@x.test"}"#, 403),
        ("POST sets/s/test", &producer, r#"{"to": "d@x.test"}"#, 403),
    ] {
        guarded.ask(request, token, body).expect(status);
    }
    guarded.ask("PUT sets/s/upload?name=rows.csv", &producer, "");
    let log = guarded.running.log("stderr");
    assert!(log.lines().any(|line| line.contains("\"upload\"") && line.contains("\"produce\"")), "{log}");
    let description = guarded.ask("GET openapi.json", "", "").expect(200);
    assert!(description["paths"].to_string().contains("issueDocument"));
}

#[test]
fn a_document_that_the_send_table_leaves_out_goes_only_to_an_address_that_is_named() {
    let smtp = Smtp::start();
    let send = format!("smtp = 'smtp://{}'\nfrom = 'us@x.test'\nto = '{{email}}'\nwhere = 'id!=B'", smtp.address);
    let desk = project(&[], &format!("out = 'out'\n[s.send]\n{send}\nsubject = '{{key}}'\nbody = 'mail.txt'"));
    desk.write("mail.txt", "{text}");
    let server = Server::start(&desk, "");
    server.send("A", "0", "{}").refused(404, "not-found", "no document");
    ["A", "B"].iter().for_each(|key| _ = server.issue(&record(key)).expect(201));
    server.send("A", "1", "{}").expect(200);
    server.send("B", "2", r#"{"again": false}"#).refused(409, "conflict", "`where`");
    server.send("B", "3", r#"{"to": "c@x.test"}"#).expect(200);
    assert_eq!(smtp.recipients(), ["a@x.test", "c@x.test"]);
}

#[test]
fn every_route_for_documents_needs_a_token_with_its_role_and_its_set() {
    let desk = project(&[], NUMBERED);
    let [reader, producer, stranger] = [("read", "s"), ("produce", "s"), ("admin", "other")].map(|(role, set)| {
        let made = desk.run(&format!("token new {role} --role {role} --sets {set} --tokens tokens")).assert(0, &[]);
        format!("Authorization: Bearer {}\r\n", made.stdout.trim())
    });
    let server = Server::start(&desk, "--tokens tokens");
    let description = server.ask("GET openapi.json", "", "").expect(200);
    // Those of the broker itself have a walk of their own.
    let own = ["queues", "jobs", "schedules", "webhooks", "workers", "me", "throughput"];
    let is_mounted = |path: &str| !own.contains(&path.split('/').nth(3).unwrap());

    let mut without_set = Vec::new();
    for (path, methods) in description["paths"].as_object().unwrap().iter().filter(|(path, _)| is_mounted(path)) {
        let aimed = path["/api/v1/".len()..].replace("{set}", "s").replace(['{', '}'], "");
        for (method, operation) in methods.as_object().unwrap() {
            let request = format!("{} {aimed}", method.to_uppercase());
            let status = |token: &str| server.ask(&request, token, "").status;
            assert_eq!(status(""), 401, "{request}");
            assert_eq!(status(&reader) == 403, method != "get", "{request}");
            assert_eq!(status(&producer) == 403, operation["x-role"] == "admin", "{request}");
            if path.contains("{set}") {
                server.ask(&request, &stranger, "").refused(403, "forbidden", "document set s");
            } else {
                without_set.push(request);
            }
        }
    }
    // The broker cannot keep a token from these, so each must leave out the other sets by itself.
    assert_eq!(without_set, ["GET documents"]);
    let sets = |token: &str| server.ask("GET documents", token, "").expect(200)["sets"].as_array().unwrap().len();
    assert_eq!([sets(&reader), sets(&stranger)], [1, 0]);
}
