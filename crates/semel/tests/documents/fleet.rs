//! `semel render --broker` and `semel render-worker`, with a broker on SQLite and a folder as the output.

use std::fs;
use std::os::unix::fs::symlink;
use std::time::Duration;

use rustix::process::Signal;
use semel_client::{Connection, Outcome, Queue};
use serde_json::{Value, json};

use crate::servers::{Process, block_on};
use crate::support::{Desk, RENDER, Running, TEMPLATE, records, wait_until};

struct Fleet {
    broker: Process,
    desk: Desk,
    queue: Queue<Value>,
}

impl Fleet {
    fn with(records: &[Value]) -> Self {
        let desk = Desk::with(records);
        let broker = Process::broker(&desk, "");
        Self { queue: Connection::new(broker.address()).queue("render"), broker, desk }
    }

    fn start(&self, words: &str) -> Running {
        self.desk.start(&format!("{words} --broker {}", self.broker.address()))
    }

    fn worker(&self, flags: &str) -> Running {
        self.start(&format!("render-worker --jobs 1 {flags}"))
    }

    /// How many jobs the broker has, in any state.
    fn jobs(&self) -> u64 {
        let counts = block_on(self.queue.counts()).unwrap();
        counts.ready() + counts.delayed + counts.active + counts.completed + counts.failed
    }

    #[track_caller]
    fn ask(&self, data: &Value) -> Outcome<Value> {
        let id = block_on(self.queue.add("render", data)).unwrap();
        block_on(self.queue.job(id).wait(Duration::from_secs(180))).unwrap().unwrap()
    }
}

const HERE: &str = "--templates . --out out";

#[track_caller]
fn wait_for_words(running: &Running, words: &str) {
    wait_until(&format!("it says {words:?}"), || running.log("stderr").contains(words));
}

#[test]
fn files_rejects_totals_and_report_equal_a_local_runs() {
    let mut rows: Vec<_> = (0..90).map(|n| format!(r#"{{"id":"R{n}","text":"row","amount":{n}.10}}"#)).collect();
    rows.extend(
        [
            r#"{"id":"long","text":12345678901234567890,"amount":"7.00"}"#,
            r#"{"id":"fails","text":"","amount":1,"fault":"fail"}"#,
            r#"{"id":"R1","text":"a rival","amount":1}"#,
            r#"{"id":"R2","text":"row","amount":2.10}"#,
            "{not JSON",
        ]
        .map(String::from),
    );
    let (fleet, local) = (Fleet::with(&[]), Desk::with(&[]));
    let _workers = [fleet.worker(HERE), fleet.worker(HERE)];
    let corrected = rows.join("\n").replace(r#""R7","text":"row""#, r#""R7","text":"new""#);
    for (rows, flag, tally) in
        [(&rows.join("\n"), "", [90, 1, 4]), (&corrected, "", [0, 90, 5]), (&corrected, "--overwrite", [1, 90, 4])]
    {
        let words = format!("{RENDER} --sum amount --json {flag}");
        [&fleet.desk, &local].iter().for_each(|desk| desk.write("rows.jsonl", rows));
        assert_eq!(fleet.start(&words).finish().tally(), tally);
        assert_eq!(local.run(&words).tally(), tally);
        assert_eq!(fleet.desk.read("out/semel-rejects.csv"), local.read("out/semel-rejects.csv"));
        assert_eq!(fleet.desk.files("out"), local.files("out"));
    }
    wait_until("no record is left with the broker", || fleet.jobs() == 0);
}

#[test]
fn a_record_that_times_out_is_rejected_as_in_a_local_run() {
    let rows = [json!({"id": "slow", "text": "", "fault": "hang"})];
    let (fleet, local) = (Fleet::with(&rows), Desk::with(&rows));
    let _worker = fleet.worker(&format!("{HERE} --timeout 50ms"));
    fleet.start(RENDER).finish().assert(1, &["SPEC-ENGINE-TIMEOUT"]);
    local.run(&format!("{RENDER} --timeout 50ms"));
    assert_eq!(fleet.desk.read("out/semel-rejects.csv"), local.read("out/semel-rejects.csv"));
}

#[test]
fn workers_join_and_leave_and_the_queue_holds_only_what_is_in_flight() {
    let fleet = Fleet::with(&records(80));
    let run = fleet.start(&format!("{RENDER} --in-flight 8 --json"));
    wait_for_words(&run, "waiting for a render worker");
    // Jobs that vanish from the queue are pushed again.
    assert_eq!(block_on(fleet.queue.drain()).unwrap(), 4);

    for (documents, signal, code) in [(10, Signal::TERM, Some(0)), (30, Signal::KILL, None)] {
        let mut worker = fleet.worker(HERE);
        wait_until("the worker has joined in", || {
            let counts = block_on(fleet.queue.counts()).unwrap();
            assert!(counts.ready() + counts.active <= 8, "{counts:?}");
            fleet.desk.documents("out").len() >= documents && worker.log("stderr").contains("Rendering")
        });
        worker.signal(signal);
        assert_eq!(worker.finish().code, code);
    }
    let _last = fleet.worker(HERE);
    let [rendered, reused, rejected] = run.finish().tally();
    assert_eq!((rendered + reused, rejected), (80, 0));
    fleet.desk.run("verify out").assert(0, &["80 documents intact"]);
}

#[test]
fn a_worker_with_another_template_hands_its_jobs_back_and_says_why() {
    let fleet = Fleet::with(&records(3));
    fleet.desk.write("theirs/t.typ", format!("{TEMPLATE} and more"));
    let worker = fleet.worker("--templates theirs --out out");
    let run = fleet.start(&format!("{RENDER} --json"));
    [&worker, &run]
        .iter()
        .for_each(|running| wait_for_words(running, "t.typ, its files, the fonts or the version differ"));
    assert!(fleet.desk.documents("out").is_empty());

    fs::copy(fleet.desk.path("t.typ"), fleet.desk.path("theirs/t.typ")).unwrap();
    assert_eq!(run.finish().tally(), [3, 0, 0]);
}

#[test]
fn a_file_with_a_computed_path_must_be_the_coordinators_too() {
    let fleet = Fleet::with(&records(3));
    for (folder, terms) in [(".", "Net 30"), ("theirs", "Net 3")] {
        fleet.desk.write(&format!("{folder}/t.typ"), format!("{TEMPLATE} #read(\"terms\" + \".txt\")"));
        fleet.desk.write(&format!("{folder}/terms.txt"), terms);
    }
    let worker = fleet.worker("--templates theirs --out out");
    let run = fleet.start(&format!("{RENDER} --json"));
    wait_for_words(&worker, "terms.txt differs on the worker");
    assert!(fleet.desk.documents("out").is_empty());

    fleet.desk.write("theirs/terms.txt", "Net 30");
    assert_eq!(run.finish().tally(), [3, 0, 0]);
    fleet.desk.render("render rows.jsonl --template t.typ --key id --out local");
    assert_eq!(fleet.desk.files("out"), fleet.desk.files("local"));
}

#[test]
fn a_worker_keeps_a_runs_template_through_a_save_and_takes_the_new_one_for_the_next() {
    let fleet = Fleet::with(&records(40));
    fleet.desk.write("t.typ", "#json(\"data.json\").len()");
    let _worker = fleet.worker(HERE);
    let run = fleet.start(&format!("{RENDER} --in-flight 1 --json"));
    wait_until("a document is committed", || !fleet.desk.documents("out").is_empty());
    fleet.desk.write("t.typ", "");
    assert_eq!(run.finish().tally(), [40, 0, 0]);
    let files = fleet.desk.files("out");
    assert!(fleet.desk.documents("out").iter().all(|name| files[name] == files["R0000.pdf"]));

    fleet.desk.write("t.typ", TEMPLATE);
    fleet.desk.write_rows(&records(41)[40..]);
    assert_eq!(fleet.start(&format!("{RENDER} --json")).finish().tally(), [1, 0, 0]);
    assert_ne!(fleet.desk.files("out")["R0040.pdf"], files["R0000.pdf"]);
}

#[test]
fn a_worker_denies_or_reports_a_page_as_its_coordinator_asks() {
    let fleet = Fleet::with(&crate::warnings::one_too_wide());
    let _worker = fleet.worker(HERE);
    fleet.start(&format!("{RENDER} --deny-warnings")).finish().assert(1, &["SPEC-RENDER-WARNING"]);
    assert_eq!(fleet.desk.documents("out"), ["R0000.pdf", "R0002.pdf"]);
    fleet.start(RENDER).finish().assert(0, &["warning: line 2 (R0001): page 1: text runs off"]);
}

#[test]
fn a_worker_with_another_output_stops_the_run_and_earns_no_receipt() {
    let fleet = Fleet::with(&records(3));
    let _worker = fleet.worker("--templates . --out elsewhere");
    fleet.start(RENDER).finish().assert(2, &["give every worker the same output"]);
    assert_eq!(fleet.desk.render(RENDER), [3, 0, 0]);
}

#[test]
fn ctrl_c_withdraws_the_jobs_and_a_missing_broker_is_named() {
    let mut fleet = Fleet::with(&records(3));
    let mut run = fleet.start(RENDER);
    wait_until("the jobs are pushed", || fleet.jobs() == 3);
    run.signal(Signal::INT);
    run.finish().assert(2, &["run the same command again"]);
    wait_until("the jobs are withdrawn", || fleet.jobs() == 0);

    fleet.broker.running.signal(Signal::KILL);
    wait_until("the broker has ended", || fleet.broker.running.has_ended());
    fleet.start(RENDER).finish().assert(2, &["cannot reach a broker", &fleet.broker.address()]);
}

#[test]
fn a_record_that_is_too_large_for_a_job_is_issued_by_the_coordinator() {
    let fleet = Fleet::with(&[json!({"id": "large", "text": "", "padding": "x".repeat(10 << 20)})]);
    fleet.start(RENDER).finish().assert(0, &["1 rendered"]);
}

fn manifest(template: &str, name: &str, text: &str) -> Value {
    json!({"job_id": "job-1", "template": template, "variables": {"id": 7, "text": text}, "output_key": name})
}

#[test]
fn any_producer_gets_the_receipt_as_its_jobs_result() {
    let fleet = Fleet::with(&[]);
    let _worker = fleet.worker(HERE);
    let wanted = manifest("t.typ", "2026/7.pdf", "hello");
    for (data, reused) in [(&wanted, false), (&json!(wanted.to_string()), true)] {
        let Outcome::Completed(receipt) = fleet.ask(data) else { panic!("{data} failed") };
        assert_eq!(receipt["sha256"], json!(fleet.desk.files("out")["2026/7.pdf"]));
        assert_eq!(receipt["target"], json!({"scheme": "file", "key": "2026/7.pdf"}));
        assert_eq!((&receipt["job_id"], &receipt["reused"]), (&json!("job-1"), &json!(reused)));
    }
    let other = fleet.ask(&manifest("t.typ", "2026/7.pdf", "other"));
    assert!(matches!(&other, Outcome::Failed(error) if error.starts_with("SPEC-COMMIT-409: ")), "{other:?}");
}

#[test]
fn a_manifest_reaches_nothing_outside_the_workers_templates_and_output() {
    let fleet = Fleet::with(&[]);
    let desk = &fleet.desk;
    desk.write("site/private/note.typ", "private");
    desk.write("site/templates/reads.typ", r#"#read(json("data.json").text)"#);
    desk.write("site/templates/public.txt", "public");
    desk.write("site/out/SHA256SUMS", "");
    for link in ["site/templates/link", "site/out/link"] {
        symlink(desk.path("site/private"), desk.path(link)).unwrap();
    }
    let _worker = fleet.worker("--templates site/templates --out site/out");
    let [note, pdf] = ["note.typ", "x.pdf"].map(|name| desk.path("site/private").join(name).display().to_string());
    let outside = ["../private/note.typ", &note, "link/note.typ"];

    let mut refused = vec![json!("no manifest"), json!({"template": "reads.typ"})];
    refused.extend(outside.map(|template| manifest(template, "a.pdf", "")));
    refused.extend(outside.map(|file| manifest("reads.typ", "a.pdf", file)));
    let names = ["../private/x.pdf", &pdf, "link/x.pdf", "s3://other/x.pdf", ".semel/ledger.db", "semel-report.json"];
    refused.extend(names.map(|name| manifest("reads.typ", name, "public.txt")));
    for data in &refused {
        let outcome = fleet.ask(data);
        assert!(matches!(&outcome, Outcome::Failed(error) if error.starts_with("SPEC-")), "{data}: {outcome:?}");
    }
    assert!(matches!(fleet.ask(&manifest("reads.typ", "a.pdf", "public.txt")), Outcome::Completed(_)));
    assert_eq!(desk.documents("site"), ["out/a.pdf"]);
}
