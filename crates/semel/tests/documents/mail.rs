//! What `semel send` writes to whom, and how it gets to the server.

use std::fs;
use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::{Value, json};

use crate::send::{Office, counts, customers};
use crate::servers::{Process, setting};
use crate::smtp::Act;
use crate::support::{Desk, Ran};

fn headers(message: &str) -> Vec<&str> {
    let names = message.split("\n\n").next().unwrap().lines().filter(|line| !line.starts_with([' ', '\t']));
    names.map(|line| line.split(':').next().unwrap()).collect()
}

#[test]
fn a_message_is_made_from_the_archive_alone_and_no_value_adds_to_it() {
    let row = |id, email, name, language| json!({"id": id, "text": "", "email": email, "name": name, "language": language, "copy": "", "due": "31.01.2027"});
    let hostile = "<b>Eve</b> <eve@evil.test>,\r\nBcc: eve@evil.test\r\n.\r\nRCPT TO:<eve@evil.test>";
    let mut rows =
        vec![row("A", "a@x.test; Al <A@x.test>, b@x.test", "Ann", "EN"), row("B", "jörg@müller.test", hostile, "de")];
    rows[0]["copy"] = json!("c@bücher.test");
    let office = Office::with(&rows);
    let Office { desk, server } = &office;
    ["rows.jsonl", "t.typ"].iter().for_each(|name| fs::remove_file(desk.path(name)).unwrap());
    desk.write("mail-en.txt", "Dear {Name},{note?}\npay by {due:%d %B %Y}.");
    desk.write("mail-de.txt", "\u{feff}Subject: Rechnung {key} an {name}\r\n\r\nGuten Tag {name}");
    desk.write("mail.html", "<style>p { color: red }</style>\n<p>\n{name}\n</p>");
    desk.write("terms.txt", "one\ntwo");
    let mut command = desk.command(&format!("send --out out --smtp smtp://{} --connections 1", server.address));
    command.args(["--from", "Accounts <us@x.test>", "--to", "{name} <{email}>", "--subject", "Invoice {key}"]);
    command.args("--cc {copy} --bcc log@x.test --reply-to help@x.test --attach terms.txt".split(' '));
    Ran::of(command.args(["--body", "mail-{language}.txt", "--html", "mail.html"])).assert(0, &["2 sent"]);

    let [a, b] = &server.inbox()[..] else { panic!("{:?}", server.inbox()) };
    assert_eq!(a.to, ["a@x.test", "b@x.test", "c@xn--bcher-kva.test", "log@x.test"]);
    let pdf = BASE64.encode(fs::read(desk.path("out/A.pdf")).unwrap());
    assert!(a.text.replace('\n', "").contains(&pdf) && a.text.contains(&BASE64.encode("one\ntwo")));
    for text in [
        "Subject: Invoice A",
        "Dear Ann,\npay by 31 January 2027.",
        "p { color: red }",
        "filename=\"A.pdf\"",
        "Reply-To: help@x.test",
    ] {
        assert!(a.text.contains(text), "no {text:?} in {}", a.text);
    }
    assert!(!a.text.contains("log@x.test") && !a.mail_command.contains("SMTPUTF8"));

    assert_eq!(
        (&b.to[..], b.mail_command.contains("SMTPUTF8")),
        (&["jörg@müller.test".into(), "log@x.test".into()][..], true)
    );
    assert_eq!(headers(&b.text), headers(&a.text).into_iter().filter(|name| *name != "Cc").collect::<Vec<_>>());
    let html = b.text.split("text/html").nth(1).unwrap();
    assert!(
        b.text.contains("Subject: Rechnung B") && html.contains("&lt;b&gt;Eve") && !html.contains("<b>"),
        "{}",
        b.text
    );
}

#[test]
fn a_record_that_lacks_something_stops_only_its_own_message() {
    let mut rows = customers(5);
    (rows[0]["email"], rows[1]["email"], rows[2]["text"]) =
        (json!(""), json!("r1@x.test\r\nBcc: eve@evil.test"), json!(""));
    let office = Office::with(&rows);
    let Office { desk, server } = &office;
    desk.write("out/R0003.pdf", fs::read(desk.path("out/R0004.pdf")).unwrap());
    let said = [
        "R0000: no address in the record: {email} is empty",
        "\"Bcc: eve@evil.test\" is not an address",
        "R0002: `text` is empty",
        "R0003.pdf is not what was issued",
    ];
    let rehearsal = office.send("--dry-run").assert(1, &said).json();
    assert!(
        rehearsal["message"]
            .as_str()
            .unwrap()
            .starts_with("From: us@x.test\nTo: r4@x.test\nSubject: R0004\nAttachment: R0004.pdf")
    );
    assert_eq!((server.connections(), desk.path("out/semel-unsent.csv").exists()), (0, false));

    let result = office.send("").assert(1, &said).json();
    assert_eq!((counts(&result), counts(&rehearsal)), ([1, 0, 2, 0, 2, 0], [1, 0, 2, 0, 2, 0]));
    assert_eq!(result["keys"]["skipped"], json!(["R0000", "R0001"]));
    office.send("--only R0004").assert(0, &[]);
    assert_eq!(desk.read("out/semel-unsent.csv").lines().count(), 5, "the rows of the others stay");

    // The address is not printed, so correcting it reissues nothing.
    (rows[0]["email"], rows[1]["email"]) = (json!("r0@x.test"), json!("r1@x.test"));
    desk.write_rows(&rows);
    desk.write("mail.txt", "{text?}");
    desk.run("doc restore --out out").assert(0, &[]);
    assert_eq!(desk.render(crate::support::RENDER), [0, 5, 0]);
    assert_eq!(counts(&office.send("").assert(0, &[]).json()), [4, 1, 0, 0, 0, 0]);
    office.assert_each_has_one(5);
    let shown = desk.run("doc show R0000 --out out --json").json();
    assert_eq!(
        (&shown["record"]["email"], &shown["revisions"][0]["first_record"]["email"]),
        (&json!("r0@x.test"), &json!(""))
    );
    assert!(!desk.path("out/semel-unsent.csv").exists());
}

#[test]
fn a_field_that_is_written_wrongly_reaches_nobody() {
    let office = Office::with(&customers(1));
    for (body, said) in
        [("{text:.2f}", "\".2f\" is not a format"), ("{{text}}", "single braces"), ("<style></style>{a: b}", "\"b\"")]
    {
        office.desk.write("mail.txt", body);
        office.send("").assert(2, &["mail.txt", said]);
    }
    assert_eq!(office.server.connections(), 0);
}

#[test]
fn samples_go_to_the_test_address_alone_and_leave_no_record() {
    let office = Office::with(&customers(5));
    let before = fs::read(office.desk.path("out/.semel/ledger.db")).unwrap();
    office.send("--test-to me@x.test --cc boss@x.test").assert(0, &[]);
    assert_eq!(office.server.recipients(), ["me@x.test"; 3]);
    assert!(office.server.inbox()[0].text.contains("Subject: [Test for r0@x.test] R0000"));
    assert_eq!(fs::read(office.desk.path("out/.semel/ledger.db")).unwrap(), before);
    assert_eq!(counts(&office.send("--limit 2").json()), [2, 0, 0, 0, 0, 0]);
    assert_eq!(counts(&office.send("--limit 2").json()), [2, 2, 0, 0, 0, 0]);
}

#[test]
fn a_fault_of_ours_or_a_dead_server_stops_the_run_and_marks_nobody() {
    let office = Office::with(&customers(20));
    let Office { desk, server } = &office;
    let send = |password: &str, flags: &str| Ran::of(office.command(flags).env("SEMEL_SMTP_PASSWORD", password));
    let logins =
        ["PLAIN", "XOAUTH2"].into_iter().zip(["\0us@x.test\0right", "user=us@x.test\x01auth=Bearer token\x01\x01"]);
    let logins: Vec<_> =
        logins.map(|(mechanism, secret)| format!("AUTH {mechanism} {}", BASE64.encode(secret))).collect();
    let check = move |step: &crate::smtp::Step<'_>| {
        (step.name == "AUTH" && !logins.iter().any(|it| it == step.text)).then_some(Act::Reply("535 5.7.8 no"))
    };
    server.follow(check.clone());
    let ran = send("wr0ng", "--connections 8").assert(2, &["did not accept the login of us@x.test: 535 5.7.8 no"]);
    assert_eq!(
        (counts(&ran.json()), server.connections(), ran.stderr.contains("wr0ng")),
        ([0, 0, 20, 0, 0, 0], 1, false)
    );

    for (step, reply) in [
        ("greeting", "554 go away"),
        ("MAIL", "553 not your address"),
        ("RCPT", "530 log in first"),
        ("RCPT", "553 5.7.1 <us@x.test>: Sender address rejected"),
    ] {
        server.follow(move |it| (it.name == step).then_some(Act::Reply(reply)));
        assert_eq!(counts(&send("right", "").assert(2, &[reply]).json()), [0, 0, 20, 0, 0, 0]);
    }
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let dead =
        format!("send --out out --smtp smtp://{closed} --from us@x.test --to {{email}} --subject Hi --body mail.txt");
    desk.run(&dead).assert(2, &["cannot be reached"]);

    server.follow(check);
    send("right", "--limit 10").assert(0, &[]);
    desk.write("token", "token\n");
    send("", "--xoauth2 --smtp-password-file token").assert(0, &[]);
    office.assert_each_has_one(20);
}

#[test]
fn connections_are_reused_and_renewed_within_what_the_server_allows() {
    for (step, act) in [
        ("MAIL", Act::Reply("421 enough")),
        ("MAIL", Act::Reply("554 enough")),
        ("MAIL", Act::HangUp),
        ("RCPT", Act::Reply("421 enough")),
        ("RCPT", Act::Reply("452 4.5.3 Too many messages in this session")),
        ("DATA", Act::Reply("451 limit for this connection")),
    ] {
        let office = Office::with(&customers(7));
        office.server.follow(move |it| (it.name == step && it.carried == 3).then_some(act));
        office.send("--connections 1").assert(0, &[]);
        office.assert_each_has_one(7);
        assert_eq!(office.server.connections(), 3, "{act:?} at {step}");
    }
    let office = Office::with(&customers(7));
    office.server.follow(|it| (it.connection > 0).then_some(Act::Reply("421 too many connections")));
    office.send("--connections 4").assert(0, &[]);
    office.assert_each_has_one(7);
}

#[test]
fn international_addresses_are_refused_where_the_server_cannot_take_them() {
    let mut rows = customers(2);
    (rows[0]["email"], rows[1]["email"]) = (json!("jörg@x.test"), json!("info@müller.test"));
    let office = Office::with(&rows);
    office.server.follow(|it| (it.name == "EHLO").then_some(Act::Reply("250 here")));
    assert_eq!(counts(&office.send("").assert(1, &["SMTPUTF8"]).json()), [1, 0, 0, 1, 0, 0]);
    assert_eq!(office.server.recipients(), ["info@xn--mller-kva.test"]);
}

#[test]
#[ignore = "needs aiosmtpd"]
fn an_outside_server_gets_the_document_over_tls_with_a_password() {
    for (scheme, security) in [("smtp", "starttls"), ("smtps", "tls")] {
        let Office { desk, .. } =
            Office::with(&[json!({"id": "Ä 1", "text": "Grüße", "email": "Jörg <jörg@müller.test>"})]);
        let identity = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
        desk.write("cert.pem", identity.cert.pem());
        desk.write("key.pem", identity.signing_key.serialize_pem());
        let server = outside_server(&desk, security);
        let port = server.running.log("stdout").trim().to_owned();
        let send = |host: &str, password: &str, flags: &str| {
            let words = format!(
                "send --out out --smtp {scheme}://billing@{host}:{port} --from us@x.test --to {{email}} --subject {{text}} --body mail.txt {flags}"
            );
            Ran::of(desk.command(&words).env("SEMEL_SMTP_PASSWORD", password))
        };
        send("localhost", "s3cret", "").assert(2, &["certificate", "--smtp-ca"]);
        send("127.0.0.1", "s3cret", "--smtp-ca cert.pem").assert(2, &["certificate"]);
        send("localhost", "wrong", "--smtp-ca cert.pem").assert(2, &["535"]);
        assert!(!desk.path("received.json").exists());
        send("localhost", "s3cret", "--smtp-ca cert.pem").assert(0, &["1 sent"]);
        let received: Value = serde_json::from_str(&desk.read("received.json")).unwrap();
        let attachments = json!({"Ä 1.pdf": desk.files("out")["Ä 1.pdf"]});
        assert_eq!(
            received,
            json!({"to": ["jörg@müller.test"], "subject": "Grüße", "text": "Grüße", "attachments": attachments})
        );
    }
}

fn outside_server(desk: &Desk, security: &str) -> Process {
    let mut command = Command::new(setting("SEMEL_TEST_SMTP_PYTHON"));
    command.args(["-c", include_str!("outside_server.py"), security]).current_dir(desk.path(""));
    let server = Process::start(command);
    crate::support::wait_until("the server has a port", || server.running.log("stdout").ends_with('\n'));
    server
}
