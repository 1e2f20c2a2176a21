//! What a request's record means: beside a row of a table, with a password, and under a template that has changed.

use std::fs;

use serde_json::json;

use super::{PDF, Server, project, record};
use crate::support::{Desk, wait_until};

#[test]
fn a_record_gives_the_document_that_its_rows_in_a_table_would() {
    let desk = Desk::empty();
    desk.write("t-en.typ", "#set page(width: 9cm, height: auto)\n#json(\"data.json\")");
    desk.write("customers.csv", "customer,language\nC1,en\nC2,../t-en\n");
    desk.write("rows.csv", "Invoice No;Customer;Unit Price;Count;Note\nA;C1;1.234,50;2;\nA;C1;7,00;1;x\n");
    let keys = "key = 'Invoice No'\ngroup = true\ncolumn = 'Unit Price:decimal'\njoin = 'customers.csv=customer'";
    desk.write("semel.toml", format!("[s]\nrows = 'rows.csv'\ntemplate = 't-{{language}}.typ'\nout = 'out'\n{keys}"));
    let server = Server::start(&desk, "");
    let post = |body: &str| server.ask("POST documents/s", "", body);
    let lines =
        r#"[{"unit_price": 1234.50, "count": 2, "note": null}, {"unit_price": "7.00", "count": 1, "note": "x"}]"#;
    post(&format!(r#"{{"invoiceNo": "A", "customer": "C1", "lines": {lines}}}"#)).expect(201);
    assert_eq!(desk.render("run"), [0, 1, 0]);
    let stored = String::from_utf8(server.get("s/A/history").body).unwrap();
    post(stored.split_once(r#""record":"#).unwrap().1.split_once(r#","revisions""#).unwrap().0).expect(200);

    post(r#"[{"invoice_no": "B", "customer": "C1"}, {"invoice_no": "C", "customer": "C1"}]"#).refused(
        422,
        "rejected",
        "several keys",
    );
    post(r#"{"invoice_no": "B", "customer": "C1", "lines": []}"#).refused(422, "rejected", "no rows");
    post(r#"{"invoice_no": "B", "customer": "C1", "unit_price": "dear"}"#).refused(422, "rejected", "dear");
    post(r#"{"invoice_no": "B", "customer": "C2"}"#).refused(422, "rejected", "there is no template");
    post(r#"{"invoice_no": "B", "customer": "C3"}"#).refused(422, "rejected", "C3");
    desk.write("customers.csv", "customer,language\nC3,en\n");
    post(r#"{"invoice_no": "B", "customer": "C3"}"#).expect(201);
}

#[test]
fn a_password_locks_the_file_and_is_stored_nowhere() {
    let desk = project(&[], "out = 'out'\npassword = '{pin}'");
    let (server, secret) = (Server::start(&desk, ""), json!({"id": "A", "text": "", "pin": "sesame-4711"}));
    let first = server.ask("POST documents/s", PDF, &secret.to_string());
    assert!(first.status == 201 && semel_documents::unlock(&first.body, "sesame-4711").is_some());
    assert_eq!(server.ask("POST documents/s", PDF, &secret.to_string()).body, first.body);
    server.issue(&json!({"id": "A", "text": "", "pin": "another"})).refused(409, "altered", "password");
    assert_eq!(server.ask("POST previews/s", "", &secret.to_string()).status, 200);
    server.issue(&json!({"id": "B", "text": "", "pin": "other"})).expect(201);
    assert_eq!(server.get("s/A/history").expect(200)["record"], json!({"id": "A", "text": ""}));
    let log = fs::read(desk.path("out/.semel/ledger.db-wal")).unwrap();
    assert!(memchr::memmem::find(&log, b"sesame").is_none());
    desk.run("verify out").assert(0, &["2 documents intact"]);

    desk.write("semel.toml", desk.read("semel.toml").replace("password", "# password"));
    let forgetful = Server::start(&desk, "");
    forgetful.issue(&json!({"id": "C", "text": "", "pin": "1"})).refused(422, "rejected", "passwords from `pin`");
}

#[test]
fn an_edit_to_the_template_is_for_new_documents_and_a_repeat_keeps_its_own() {
    let desk = project(&[], "out = 'out'");
    let server = Server::start(&desk, "");
    let first = server.issue(&record("A")).expect(201);
    let preview = || server.ask("POST previews/s", "", &record("A").to_string()).digest();
    let before = preview();
    desk.write("t.typ", desk.read("t.typ") + "\nWith thanks.");
    wait_until("the edit has taken effect", || preview() != before);
    assert_eq!(server.issue(&record("A")).expect(200)["sha256"], first["sha256"]);
    let second = server.issue(&record("B")).expect(201);

    // Each can be made again from the version that it had.
    desk.write("t.typ", "#panic()");
    for receipt in [first, second] {
        fs::remove_file(desk.path("out").join(receipt["file"].as_str().unwrap())).unwrap();
        let request = format!("GET documents/s/{}", receipt["key"].as_str().unwrap());
        assert_eq!(receipt["sha256"], server.ask(&request, PDF, "").digest());
    }
    desk.write("t.typ", "#(");
    desk.run("serve --documents semel.toml --listen 127.0.0.1:0 --http 127.0.0.1:0").assert(2, &["set [s]", "t.typ"]);
}
