//! Filters, signatures and passwords: bytes that differ each time, under the same guarantees.

use std::collections::BTreeMap;
use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use semel_core::Digest;
use semel_documents::{signer_of, unlock};
use serde_json::{Value, json};

use crate::servers::{Process, Service, block_on};
use crate::support::{Desk, RENDER, Ran, Running, TEMPLATE, records, wait_until};

const SIGN: &str = "render rows.jsonl --template t.typ --key id --out out --sign key.pem";
const LOCK: &str = "render rows.jsonl --template t.typ --key id --out out --password {pin}";
/// It notes each call, and adds a comment that is never the same.
const FILTER: &str = "echo \"$SEMEL_DOCUMENT_KEY\" >> calls; cat; printf '\\n%% %s\\n' $$";
const INVOICE: &str = r#"
#import "@semel/std:1.0.0": invoice
#let data = json("data.json")
#let party(name) = (
  name: name, street: "Weg 1", postcode: "10115", city: "Berlin", country: "DE", vat-id: "DE123456789",
  electronic-address: "post@example.com", contact: "Billing", phone: "+49 30 1234567", email: "post@example.com",
)
#set page(width: 8cm, height: 3cm)
#invoice(
  number: data.at("number", default: data.id),
  issued: "2026-03-02", due: "2026-04-01", delivered: "2026-03-01", currency: "EUR", vat: 19,
  seller: party("Seller"), buyer: party("Buyer"), buyer-reference: data.text, lines: ((name: "Work", price: 100),),
  payment: (iban: "DE02120300000000202051"), inv => [#inv.number: #inv.totals.gross],
)
"#;

impl Desk {
    fn signing(records: &[Value]) -> Self {
        let desk = Self::with(records);
        desk.write_key("First", 2999);
        desk
    }

    fn write_key(&self, name: &str, last_year: i32) {
        let (key, mut certificate) = (rcgen::KeyPair::generate().unwrap(), rcgen::CertificateParams::default());
        certificate.distinguished_name.push(rcgen::DnType::CommonName, name);
        certificate.not_after = rcgen::date_time_ymd(last_year, 1, 1);
        self.write("key.pem", key.serialize_pem() + &certificate.self_signed(&key).unwrap().pem());
    }

    fn bytes(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    fn issued(&self) -> BTreeMap<String, Digest> {
        self.files("out").into_iter().filter(|(name, _)| name.ends_with(".pdf") || name.ends_with(".xml")).collect()
    }

    /// What a kill between the commit and the receipt leaves, for every document.
    fn lose_receipts(&self) {
        Ran::of(&mut self.shell("rm -f out/.semel/ledger.db* out/SHA256SUMS out/semel-*")).assert(0, &[]);
    }

    fn filtered(&self, filter: &str, flags: &str) -> Ran {
        Ran::of(self.command(&format!("{RENDER} --json {flags} --finish")).arg(filter))
    }
}

fn with_pins(count: usize) -> Vec<Value> {
    let mut rows = records(count);
    rows.iter_mut().enumerate().for_each(|(n, row)| row["pin"] = json!(format!("secret-{n}")));
    rows
}

#[track_caller]
fn assert_nowhere(folder: &Path, text: &str) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            assert_nowhere(&path, text);
        } else {
            assert!(!String::from_utf8_lossy(&fs::read(&path).unwrap()).contains(text), "{text} is in {path:?}");
        }
    }
}

#[test]
fn a_filtered_file_is_made_once_and_recognised_whatever_is_lost() {
    let mut rows = records(3);
    let desk = Desk::with(&rows);
    assert_eq!(desk.filtered(FILTER, "").tally(), [3, 0, 0]);
    let issued = desk.issued();
    assert!(!desk.bytes("out/R0000.pdf").ends_with(b"%%EOF"));

    rows[1]["unused"] = json!(1);
    desk.write_rows(&rows);
    assert_eq!(desk.filtered(FILTER, "").tally(), [0, 3, 0]);
    desk.lose_receipts();
    assert_eq!(desk.filtered(FILTER, "--dry-run").tally(), [0, 3, 0]);
    assert_eq!(desk.filtered(FILTER, "").tally(), [0, 3, 0]);
    fs::remove_dir_all(desk.path("out/.semel")).unwrap();
    rows[2]["text"] = json!("another");
    desk.write_rows(&rows);
    assert_eq!(desk.filtered(FILTER, "").tally(), [0, 2, 1]);
    assert_eq!((desk.issued(), desk.read("calls").lines().count()), (issued, 3));
    desk.run("verify out").assert(0, &["3 documents intact"]);
}

#[test]
fn finishing_is_not_turned_on_off_or_into_another_unnoticed() {
    let desk = Desk::signing(&records(1));
    desk.render(RENDER);
    desk.run(SIGN).assert(1, &["Changed: the signature."]);
    desk.filtered("cat", "").assert(1, &["Changed: the filter."]);
    assert_eq!(desk.render(&format!("{SIGN} --overwrite")), [1, 0, 0]);
    desk.run(RENDER).assert(1, &["Changed: the signature."]);
    fs::remove_dir_all(desk.path("out/.semel")).unwrap();
    desk.run(RENDER).assert(1, &["SPEC-COMMIT-409"]);
    assert_eq!(desk.filtered(FILTER, "--overwrite").tally(), [1, 0, 0]);
    desk.filtered("cat", "").assert(1, &["Changed: the filter."]);
}

#[test]
fn a_project_finishes_alike_from_any_folder() {
    let desk = Desk::with(&records(1));
    desk.write(
        "semel.toml",
        "[a]\nrows='rows.jsonl'\ntemplate='t.typ'\nkey='id'\nout='out'\nfinish='sh f.sh'\nsign='key.pem'",
    );
    desk.write("f.sh", FILTER);
    desk.write_key("First", 2999);
    fs::create_dir(desk.path("inner")).unwrap();
    let elsewhere = Ran::of(desk.command("run --json --config ../semel.toml").current_dir(desk.path("inner")));
    assert_eq!((elsewhere.tally(), desk.render("run")), ([1, 0, 0], [0, 1, 0]));
}

#[test]
fn a_filter_that_fails_or_prints_no_pdf_issues_nothing() {
    let desk = Desk::with(&records(1));
    for (filter, flags, cause) in [
        ("cat; echo out of ink >&2; exit 3", "", "exited with code 3: out of ink [SPEC-FINISH-FAILED]"),
        ("exit 75", "", "SPEC-FINISH-OUTAGE"),
        ("true", "", "printed 0 bytes"),
        ("head -c 2000", "", "must print a PDF"),
        ("sleep 600", "--timeout 200ms", "a command that hangs"),
    ] {
        desk.filtered(filter, flags).assert(1, &[cause]);
        assert_eq!(desk.documents("out"), [""; 0]);
    }
}

#[test]
fn a_signed_file_outlives_its_key_and_is_never_made_again_in_silence() {
    let desk = Desk::signing(&records(3));
    let numbered = format!("{SIGN} --number N-{{n}} --name {{number}} --append");
    assert_eq!(desk.render(&format!("{numbered} --limit 2")), [2, 0, 0]);
    let first = desk.bytes("out/N-1.pdf");
    desk.write_key("Second", 2999);
    assert_eq!(desk.render(&numbered), [1, 2, 0]);
    desk.run("verify out").assert(0, &["Signed by CN=First: 2 documents", "Signed by CN=Second: 1 document"]);
    fs::remove_dir_all(desk.path("out/.semel")).unwrap();
    assert_eq!((desk.render(&numbered), desk.bytes("out/N-1.pdf")), ([0, 3, 0], first));

    fs::remove_file(desk.path("out/N-1.pdf")).unwrap();
    desk.run(&numbered).assert(1, &["N-1.pdf is missing or damaged"]);
    desk.run("doc restore --out out").assert(1, &["other bytes each time"]);
    desk.run("doc get R0000 --out out --to copy.pdf").assert(2, &["other bytes each time"]);
    let advice = desk.run("verify out").assert(1, &["missing: N-1.pdf", "from a backup"]).stderr;
    assert!(!advice.contains("doc restore"), "{advice}");
    desk.run(&format!("{numbered} --overwrite")).assert(0, &["1 reissued"]);
    desk.run("verify out").assert(0, &["Signed by CN=Second: 2 documents"]);
    assert_eq!(desk.run("doc show R0000 --out out --json").json()["revisions"][1]["finish"]["signed"], true);

    let mut forged = desk.bytes("out/N-2.pdf");
    forged[12] ^= 1;
    desk.write("out/N-2.pdf", forged);
    desk.run("verify out").assert(1, &["the signature of N-2.pdf does not hold"]);
}

#[test]
fn a_bad_key_or_a_contradiction_stops_the_run_before_the_output_exists() {
    let desk = Desk::signing(&with_pins(1));
    let key = desk.read("key.pem");
    desk.write_key("Old", 2001);
    let (own, other) = (key.split_once("-----BEGIN CERT").unwrap(), desk.read("key.pem"));
    desk.write("odd.pem", format!("{}-----BEGIN CERT{}", other.split_once("-----BEGIN CERT").unwrap().0, own.1));
    desk.write("good.pem", &key);
    for (flags, cause) in [
        ("--sign key.pem", "expired on 2001-01-01"),
        ("--sign odd.pem", "does not match"),
        ("--sign nowhere.pem", "cannot sign with nowhere.pem"),
        ("--sign good.pem --sign-command cat", "does not fit its certificate"),
        ("--sign good.pem --timestamp-url tsa", "time-stamp server"),
        ("--password {pin} --pdf-standard a-2b --date today", "PDF/A forbids a password"),
        ("--password {pin} --e-invoice factur-x", "forbids a password"),
        ("--password {pin} --e-invoice peppol", "would show all that the password hides"),
        ("--e-invoice factur-x --pdf-standard a-2b", "Factur-X is PDF/A-3"),
        ("--password secret-0", "must come from a field"),
        ("--password {id}", "would show in the key"),
        ("--password {pin} --name {key}-{pin}", "would show in the file name"),
    ] {
        let ran = desk.run(&format!("{RENDER} {flags}")).assert(2, &[cause]);
        assert!(!desk.path("out").exists() && !ran.stderr.contains("secret-0"), "{flags}");
    }
}

#[test]
fn a_time_stamp_outage_gives_no_file_and_takes_no_number() {
    let desk = Desk::signing(&records(2));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let stamped = format!("{SIGN} --number {{n}} --timestamp-url http://{}", listener.local_addr().unwrap());
    thread::spawn(move || listener.incoming().for_each(drop));
    assert_eq!(desk.render(&format!("{stamped} --dry-run")), [2, 0, 0]);
    desk.run(&stamped).assert(1, &["SPEC-FINISH-OUTAGE"]);
    assert!(desk.issued().is_empty() && !desk.path("out/semel-numbers.jsonl").exists());
}

#[test]
fn a_manifest_gets_the_signature_that_it_asks_for_or_no_file() {
    let desk = Desk::signing(&[]);
    let manifest = |(name, policy): (&str, Value)| {
        let record = json!({"id": name, "text": ""});
        json!({"job_id": name, "template": "t.typ", "variables": record, "output_key": name, "signature": policy})
    };
    let policies = [("a", json!("none")), ("b", json!("pades-b-b")), ("c", json!("pades-b-t")), ("d", Value::Null)];
    desk.write_rows(&policies.map(manifest));
    let render = "render rows.jsonl --manifests --templates .";
    desk.run(&format!("{render} --out plain")).assert(1, &["2 rendered", "no key is given"]);
    desk.run(&format!("{render} --out out --sign key.pem")).assert(1, &["3 rendered", "no time-stamp server"]);
    assert_eq!(["a", "b", "d"].map(|name| signer_of(&desk.bytes(&format!("out/{name}"))).is_ok()), [false, true, true]);
}

#[test]
fn a_password_opens_its_file_and_is_found_nowhere() {
    let mut rows = with_pins(4);
    rows[3]["pin"] = json!(" ");
    let desk = Desk::signing(&rows);
    desk.write("t.typ", format!("{TEMPLATE}#if data.id == \"R0002\" {{ panic(data) }}"));
    let mut said = String::new();
    let mut run = |words: &str, code, texts: &[&str]| {
        let ran = desk.run(words).assert(code, texts);
        said += &(ran.stdout + &ran.stderr);
    };
    let lock = format!("{LOCK} --sign key.pem");
    run(&format!("{lock} --dry-run"), 1, &["2 new"]);
    run(&format!("{lock} --then cat>>out/.semel/mails"), 1, &["2 rendered", "`pin` is empty"]);
    run("verify out", 0, &["Signed by CN=First: 2 documents"]);
    run("doc show R0000 --out out --json", 0, &["\"password\":true"]);
    let opens = |pin| unlock(&desk.bytes("out/R0000.pdf"), pin).is_some();
    assert!(opens("secret-0") && !opens("secret-1"));

    rows[0]["pin"] = json!("secret-new");
    desk.write_rows(&rows[..2]);
    run(&lock, 1, &["1 reused", "Changed: the password."]);
    run(&format!("{lock} --overwrite"), 0, &["1 reissued"]);
    assert!(opens("secret-new"));
    assert_nowhere(&desk.path("out"), "secret-");
    assert_nowhere(&desk.path("out"), &Digest::of(desk.bytes("rows.jsonl")).to_string());
    desk.lose_receipts();
    run(&lock, 0, &["2 reused"]);
    fs::remove_dir_all(desk.path("out/.semel")).unwrap();
    run(&lock, 0, &["2 reused"]);

    desk.write("slipped.csv", "id,text,pin,\nA,a,1,\nB,b,c,secret-9\nC,c,2,\n");
    run(
        "render slipped.csv --template t.typ --key id --out other --password {pin} --column pin:decimal",
        1,
        &["\"…\""],
    );
    desk.write("group.jsonl", "{\"id\":\"A\",\"pin\":47110815}\n{\"id\":\"A\",\"pin\":47110816}");
    run("render group.jsonl --template t.typ --key id --group --same pin --out other --password {pin}", 1, &["differ"]);
    assert!(!said.contains("secret-") && !said.contains("4711081"), "{said}");
}

#[test]
fn a_template_that_would_miss_a_field_of_the_password_is_warned_of() {
    let desk = Desk::with(&with_pins(1));
    desk.write("t.typ", r#"#json("data.json").at("pin", default: "absent")"#);
    desk.run(&format!("{LOCK} --deny-warnings")).assert(2, &["t.typ names `pin`"]);
    desk.run(LOCK).assert(0, &["warning: t.typ names `pin`"]);
}

#[test]
fn a_password_from_a_joined_file_is_found_nowhere() {
    let desk = Desk::empty();
    desk.write("t.typ", r#"#metadata((all: repr(json("data.json"))))<semel-export>"#);
    desk.write("rows.csv", "id,employee\nA,1\nA,1\nB,2\n");
    desk.write("staff.csv", "employee,pin\n1,secret-1\n2,secret-2\n2,secret-3\n");
    let render = "render rows.csv --template t.typ --key id --group --join staff.csv=employee --out out";
    desk.run(&format!("{render} --password {{pin}}")).assert(1, &["1 rendered", "several rows of staff.csv"]);
    assert!(unlock(&desk.bytes("out/A.pdf"), "secret-1").is_some());
    assert!(!desk.run("doc show A --out out --json").assert(0, &["exports"]).stdout.contains("secret-"));
    assert_nowhere(&desk.path("out"), "secret-");
    assert_nowhere(&desk.path("out"), &Digest::of(desk.bytes("staff.csv")).to_string());
}

#[test]
fn no_fault_of_the_input_shows_a_password_or_leaves_it_out() {
    let desk = Desk::with(&[]);
    desk.write("headless.csv", "A,a,secret-0\nB,b,secret-1\n");
    for flags in ["", "--header-row 2"] {
        let ran = desk.run(&format!("{} {flags}", LOCK.replace("rows.jsonl", "headless.csv")));
        assert!(!ran.assert(2, &["there is no column \"id\""]).stderr.contains("secret-"));
    }
    let manifest = |(name, password): (&str, Value)| {
        let record = json!({"id": name, "text": "", "pin": "secret-0"});
        json!({"job_id": name, "template": "t.typ", "variables": record, "output_key": name, "password": password})
    };
    desk.write_rows(&[("a", json!("secret-own")), ("b", Value::Null)].map(manifest));
    let render = "render rows.jsonl --manifests --templates .";
    desk.run(&format!("{render} --out plain")).assert(1, &["1 rendered", "its password is empty"]);
    desk.run(&format!("{render} --out out --password {{pin}}")).assert(1, &["1 rendered"]);
    assert!(unlock(&desk.bytes("out/a"), "secret-own").is_some());
    let shown = desk.run("doc show a --out out --json").assert(0, &["\"text\""]).stdout;
    assert!(!shown.contains("secret-"), "{shown}");
    desk.run(&format!("{render} --out out")).assert(2, &["--ignore variables.pin"]);
}

#[test]
fn a_forgotten_step_is_told_once_and_a_forgotten_password_stops_the_run() {
    let rows = with_pins(8);
    let desk = Desk::signing(&rows[..1]);
    assert_eq!(desk.render(&format!("{LOCK} --sign key.pem")), [1, 0, 0]);
    desk.write_rows(&rows[1..]);
    let append = format!("{RENDER} --append");
    desk.run(&append).assert(2, &["--ignore pin"]);
    let pipe = format!("cat rows.jsonl | semel {} --format jsonl", append.replace("rows.jsonl", "-"));
    Ran::of(&mut desk.shell(&pipe)).assert(2, &["--ignore pin"]);
    assert_eq!(desk.documents("out"), ["R0000.pdf"]);

    let warning = "have a password and a signature, and this run issues some without";
    let warnings = |words: &str| desk.run(words).assert(0, &[]).stderr.matches(warning).count();
    assert_eq!([(); 2].map(|()| warnings(&format!("{append} --ignore pin"))), [1, 0]);
    desk.write_rows(&rows[..1]);
    desk.run(&format!("{append} --overwrite")).assert(2, &["--ignore pin"]);
    assert_eq!(warnings(&format!("{append} --overwrite --ignore pin")), 1);
    assert_nowhere(&desk.path("out"), "secret-");

    // The last report stands in for a lost ledger.
    desk.run(&format!("{LOCK} --overwrite")).assert(0, &["1 reissued"]);
    fs::remove_dir_all(desk.path("out/.semel")).unwrap();
    desk.run(&append).assert(2, &["--ignore pin"]);
}

#[test]
fn an_invoice_with_another_number_than_the_runs_is_a_reject() {
    let desk = Desk::with(&records(1));
    desk.write("t.typ", INVOICE.replace("\"number\"", "\"other\""));
    let numbered = format!("{RENDER} --number RE-{{n}}");
    desk.run(&numbered).assert(1, &["has the number \"R0000\""]);
    desk.write("t.typ", INVOICE);
    assert_eq!(desk.render(&numbered), [1, 0, 0]);
    desk.write("t.typ", INVOICE.replace("\"number\"", "\"other\""));
    desk.run(&format!("{numbered} --overwrite")).assert(1, &["has the number \"R0000\""]);
}

#[test]
fn a_worker_finishes_a_pushed_manifest_by_default_and_a_coordinators_job_as_asked() {
    let desk = Desk::signing(&records(2));
    let broker = Process::broker(&desk, "");
    let at = format!("--broker {}", broker.address());
    let words = format!("render-worker --templates . --out out -j 1 --sign key.pem {at} --finish");
    let worker = Running::of(desk.command(&words).arg(FILTER));
    assert_eq!(desk.render(&format!("{RENDER} {at}")), [2, 0, 0]);
    assert!(signer_of(&desk.bytes("out/R0000.pdf")).is_err());
    assert_eq!(["no signature", "no filter"].map(|words| worker.log("stderr").matches(words).count()), [1, 1]);

    let queue = semel_client::Connection::new(broker.address()).queue::<Value>("render");
    for (name, policy, is_signed) in [("a", Value::Null, true), ("b", json!("none"), false)] {
        let record = json!({"id": name, "text": ""});
        let job =
            json!({"job_id": name, "template": "t.typ", "variables": record, "output_key": name, "signature": policy});
        let id = block_on(queue.add("render", &job)).unwrap();
        block_on(queue.job(id).wait::<Value>(Duration::from_secs(180))).unwrap().unwrap();
        assert_eq!(signer_of(&desk.bytes(&format!("out/{name}"))).is_ok(), is_signed);
    }
    assert_eq!(desk.read("calls"), "a\nb\n");
}

#[test]
fn the_xml_beside_a_pdf_shares_its_whole_life() {
    let mut rows = records(3);
    rows[2]["text"] = json!("");
    let desk = Desk::with(&rows);
    desk.write("t.typ", INVOICE);
    let render = format!("{RENDER} --e-invoice xrechnung --append");
    let mail = "cat \"$SEMEL_DOCUMENT_XML\" >> mails";
    Ran::of(desk.command(&format!("{render} --then")).arg(mail)).assert(1, &["2 sent", "BR-DE-15"]);
    let (first, issued) = (desk.read("out/R0000.xml"), desk.issued());
    assert_eq!(desk.read("mails"), first.clone() + &desk.read("out/R0001.xml"));
    desk.run("verify out").assert(0, &["2 documents intact", "2 XML"]);

    desk.write_rows(&rows[..2]);
    for mend in [&*render, "doc restore --out out"] {
        ["out/R0000.xml", "out/R0001.pdf"].iter().for_each(|name| fs::remove_file(desk.path(name)).unwrap());
        desk.run("verify out").assert(1, &["missing: R0000.xml"]);
        desk.run(mend).assert(0, &[]);
        assert_eq!(desk.issued(), issued);
    }

    // The page does not show it.
    rows[0]["text"] = json!("another reference");
    desk.write_rows(&rows[..2]);
    desk.run(&render).assert(1, &["Changed: text."]);
    desk.run(&format!("{render} --overwrite")).assert(0, &["1 reissued"]);
    assert!(desk.read("out/R0000.xml").contains("another reference"));
    assert_eq!(desk.run("doc get R0000 --xml --revision 1 --out out").stdout, first);
    desk.run("verify out").assert(0, &["1 superseded"]);

    desk.run("doc erase R0000 --out out --yes").assert(0, &[]);
    assert_nowhere(&desk.path("out"), "R0000");
    desk.run(&format!("{RENDER} --e-invoice factur-x --date 2026-03-02 --overwrite")).assert(0, &["1 reissued"]);
    let embedded = desk.issued();
    assert_eq!(Vec::from_iter(embedded.keys()), ["R0001.pdf"]);
    fs::remove_file(desk.path("out/R0001.pdf")).unwrap();
    desk.run("doc restore --out out").assert(0, &["1 restored"]);
    assert_eq!(desk.issued(), embedded);
    desk.run("verify out").assert(0, &["0 extra"]);
}

/// Kills what `start` starts, each time a random way past a sign of progress, and checks that no file ever changes.
fn kill_repeatedly(desk: &Desk, mut start: impl FnMut() -> Vec<Running>) -> BTreeMap<String, Digest> {
    let (mut random, mut seen) = (fastrand::Rng::with_seed(17), BTreeMap::new());
    for _ in 0..4 {
        let (mut running, announced) =
            (start(), || fs::read_dir(desk.path("out/.semel/finished")).map_or(0, Iterator::count));
        let (before, waits_for_file) = ((announced(), desk.documents("out").len()), random.bool());
        wait_until("the run shows progress", || {
            let has_shown =
                if waits_for_file { desk.documents("out").len() > before.1 } else { announced() > before.0 };
            has_shown || running[0].has_ended()
        });
        let scale = 1 << random.u32(..14);
        thread::sleep(Duration::from_micros(random.u64(..scale)));
        running.iter_mut().for_each(|process| process.signal(Signal::KILL));
        running.into_iter().for_each(|process| drop(process.finish()));
        let now = desk.issued();
        assert!(seen.iter().all(|(name, digest)| now.get(name) == Some(digest)), "a file was replaced");
        seen = now;
    }
    seen
}

#[test]
fn kills_leave_one_signed_file_for_each_record_and_replace_none() {
    let desk = Desk::signing(&records(40));
    desk.write("t.typ", INVOICE);
    let render = format!("{SIGN} --e-invoice xrechnung --number {{n}}");
    let seen = kill_repeatedly(&desk, || vec![desk.start(&render)]);
    let [_, reused, rejected] = desk.render(&render);
    let issued = desk.issued();
    assert!(reused > 0 && rejected == 0 && seen.iter().all(|(name, digest)| issued[name] == *digest));
    desk.run("verify out").assert(0, &["40 numbered, 40 XML", "Signed by CN=First: 40 documents"]);
}

#[test]
fn a_fleet_finishes_through_kills_and_a_worker_without_the_key_hands_back() {
    let desk = Desk::signing(&with_pins(40));
    let broker = Process::broker(&desk, "");
    let start = |words: &str| desk.start(&format!("{words} --broker {}", broker.address()));
    // Each attempt has a queue of its own, so that none waits for the leases of a worker that was killed.
    let worker = |queue, flags| start(&format!("render-worker --templates . --out out -j 1 --queue q{queue} {flags}"));
    let run = |queue| start(&format!("{LOCK} --sign key.pem --in-flight 8 --json --queue q{queue}"));
    let mut queues = 1..;
    let seen = kill_repeatedly(&desk, || {
        let queue = queues.next().unwrap();
        vec![run(queue), worker(queue, "--sign key.pem")]
    });

    desk.lose_receipts();
    let (last, mut keyless) = (run(0), worker(0, ""));
    wait_until("it hands jobs back", || keyless.log("stderr").contains("no key is given"));
    keyless.signal(Signal::TERM);
    let _worker = worker(0, "--sign key.pem");
    assert_eq!(last.finish().tally(), [40 - seen.len() as u64, seen.len() as u64, 0]);
    let issued = desk.issued();
    assert!(!seen.is_empty() && seen.iter().all(|(name, digest)| issued[name] == *digest));
    assert!(unlock(&desk.bytes("out/R0039.pdf"), "secret-39").is_some());
    desk.run("verify out").assert(0, &["Signed by CN=First: 40 documents"]);

    let numbered = format!("{SIGN} --number {{n}} --queue n --json").replace("--out out", "--out numbered");
    let _drafter = start("render-worker --templates . --out numbered -j 1 --queue n --sign key.pem");
    assert_eq!(start(&format!("{numbered} --limit 2")).finish().tally(), [2, 0, 0]);
    desk.run("verify numbered").assert(0, &["Signed by CN=First: 2 documents"]);
}

#[test]
#[ignore = "needs an S3 server and PostgreSQL"]
fn finished_files_in_a_bucket_are_recognised_by_another_ledger() {
    let (mut rows, s3, postgres) = (records(3), Service::s3(), Service::postgres());
    let desk = Desk::signing(&rows);
    desk.write("t.typ", INVOICE);
    let run = |words: &str| Ran::of(desk.command(words).envs(s3.aws()));
    let render = format!("{SIGN} --e-invoice xrechnung --json").replace("--out out", "--out s3://documents/a");
    assert_eq!(run(&format!("{render} --state lost.db")).tally(), [3, 0, 0]);
    rows[0]["text"] = json!("another reference");
    desk.write_rows(&rows);
    let render = format!("{render} --state {}", postgres.postgres_url());
    assert_eq!(run(&render).tally(), [0, 2, 1]);
    assert_eq!(run(&format!("{render} --overwrite")).tally(), [1, 2, 0]);
    assert_eq!(run(&render).tally(), [0, 3, 0]);
    run("verify s3://documents/a").assert(0, &["1 superseded, 3 XML", "Signed by CN=First: 3 documents"]);
}
