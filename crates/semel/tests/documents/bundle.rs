//! `semel bundle`: each document is in one batch, whole and in its place.

use std::fs;
use std::process::Command;
use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::servers::setting;
use crate::support::{Desk, RENDER, Ran, records, wait_until};

const BUNDLE: &str = "bundle --out out --into print";

fn letters() -> Vec<Value> {
    let letters = [("A", "80331", 1), ("B", "01067", 2), ("C", "1010", 3), ("D", "09111", 5), ("E", "", 1)];
    letters.map(|(id, zip, pages)| json!({"id": id, "text": "", "zip": zip, "pages": pages, "by": "post"})).into()
}

fn desk_with(rows: &[Value]) -> Desk {
    let desk = Desk::with(rows);
    desk.write(
        "t.typ",
        desk.read("t.typ") + "#for page in range(1, data.at(\"pages\", default: 1)) [#pagebreak() #page]",
    );
    desk.run(RENDER).assert(0, &[]);
    desk
}

/// The rows of a batch's index, after checking that its PDF has as many pages.
#[track_caller]
fn index(desk: &Desk, batch: &str) -> Vec<String> {
    let rows: Vec<_> =
        desk.read(&batch.replace(".pdf", ".csv")).lines().skip(1).map(|row| row.replace('"', "")).collect();
    let pages: u32 =
        rows.iter().flat_map(|row| row.split(',').skip(4).take(2)).map(|it| it.parse::<u32>().unwrap()).sum();
    assert_eq!(semel_pdf::Part::parse(&fs::read(desk.path(batch)).unwrap()).unwrap().pages(), pages, "{batch}");
    rows
}

fn bundled_keys(desk: &Desk, folder: &str) -> Vec<String> {
    let rows = desk.documents(folder).into_iter().flat_map(|batch| index(desk, &format!("{folder}/{batch}")));
    rows.map(|row| row.split(',').next().unwrap().into()).collect()
}

#[test]
fn batches_are_chosen_sorted_padded_and_split_and_a_rerun_takes_what_is_new() {
    let mut rows = letters();
    rows.push(json!({"id": "F", "text": "", "zip": "1", "by": "mail"}));
    let desk = desk_with(&rows);
    let bundle = |flags: &str| desk.run(&format!("{BUNDLE} --where by=Post --sort ZIP --duplex --max-pages 6 {flags}"));
    bundle("--dry-run").assert(0, &["batch-0003.pdf: 2 documents, 6 pages", "5 to bundle"]);
    bundle("--sort town").assert(2, &["no record has the field \"town\""]);
    assert_eq!(desk.files("print").len(), 0);
    bundle("").assert(0, &["5 bundled"]);
    assert_eq!(index(&desk, "print/batch-0001.pdf"), ["B,B.pdf,1,2,2,0,01067"]);
    assert_eq!(index(&desk, "print/batch-0002.pdf"), ["D,D.pdf,1,5,5,1,09111"]);
    assert_eq!(index(&desk, "print/batch-0003.pdf"), ["C,C.pdf,1,3,3,1,1010", "A,A.pdf,5,5,1,1,80331"]);
    assert_eq!(bundled_keys(&desk, "print"), ["B", "D", "C", "A", "E"]);

    // The print shop has fetched them. Then one is reissued, one is new, one is void and one is damaged.
    fs::remove_dir_all(desk.path("print")).unwrap();
    bundle("").assert(0, &["0 bundled, 5 bundled before"]);
    rows[0]["pages"] = json!(7);
    rows.extend(["G", "H", "I"].map(|id| json!({"id": id, "text": "", "zip": "5", "by": "post"})));
    desk.write_rows(&rows);
    desk.run(&format!("{RENDER} --overwrite")).assert(0, &[]);
    desk.run("doc void H --yes --out out").assert(0, &[]);
    desk.write("out/I.pdf", "damaged");
    bundle("").assert(1, &["A has 8 pages", "I.pdf is not what was issued", "2 bundled, 4 bundled before, 1 failed"]);
    assert_eq!(desk.documents("print"), ["batch-0005.pdf", "batch-0006.pdf"]);
    assert_eq!(bundled_keys(&desk, "print"), ["G", "A"]);
    desk.run("doc show G --out out").assert(0, &["bundle", "batch-0005.pdf"]);

    desk.run(&format!("{BUNDLE} --again")).assert(2, &["--only KEY or --batch"]);
    desk.run("bundle --out out --into out/print").assert(2, &["outside the output"]);
    desk.run("bundle --out out --into reprint --again --batch print/batch-0002.pdf").assert(0, &[]);
    assert_eq!(bundled_keys(&desk, "reprint"), ["D"]);
    desk.run("send --out out --then true --only B").assert(0, &["1 sent"]);
}

fn survives_kills(place: &str) {
    let seed = fastrand::u64(..);
    println!("seed {seed}");
    let (desk, mut random, mut kills) = (Desk::with(&records(80)), fastrand::Rng::with_seed(seed), 0);
    desk.run(&RENDER.replace("--out out", place)).assert(0, &[]);
    let words = format!("bundle {place} --into print --max-pages 2");
    for _ in 0..15 {
        let (before, mut running) = (desk.documents("print").len(), desk.start(&words));
        wait_until("a batch has appeared", || desk.documents("print").len() > before || running.has_ended());
        thread::sleep(Duration::from_micros(random.u64(..8000)));
        running.signal(Signal::KILL);
        kills += u32::from(running.finish().code.is_none());
        assert_eq!(bundled_keys(&desk, "print").len(), 2 * desk.documents("print").len());
    }
    assert!(kills >= 3, "only {kills} kills fell inside a run");
    desk.run(&words).assert(0, &[]);
    assert_eq!(bundled_keys(&desk, "print"), (0..80).map(|n| format!("R{n:04}")).collect::<Vec<_>>());
    assert_eq!(desk.files("print").len(), 80, "no draft is left");
}

#[test]
fn kills_leave_no_half_batch_and_no_document_in_two() {
    survives_kills("--out out");
}

#[test]
#[ignore = "needs an S3 server and PostgreSQL"]
fn kills_leave_no_half_batch_on_s3_and_postgres() {
    survives_kills(&format!(
        "--out s3://semel-test/bundle-{:x} --state {}",
        fastrand::u64(..),
        setting("SEMEL_TEST_POSTGRES")
    ));
}

#[test]
#[ignore = "needs the PDF tools and ../shared"]
fn an_outside_checker_accepts_a_batch_of_the_example_invoices() {
    let desk = Desk::empty();
    desk.run("init .").assert(0, &[]);
    desk.run("run invoices").assert(0, &[]);
    desk.run("bundle --set invoices --into print --sort customer --duplex").assert(0, &[]);
    let rows = index(&desk, "print/batch-0001.pdf");
    let mut parts: Vec<_> = rows.iter().map(|row| format!("invoices/{}", row.split(',').nth(1).unwrap())).collect();
    let check = |parts: &[String]| {
        let mut checker = Command::new(setting("SEMEL_TEST_JUDGES_PYTHON"));
        checker.arg(format!("{}/tools/checkers/batch.py", setting("SEMEL_TEST_SHARED"))).current_dir(desk.path(""));
        Ran::of(checker.args(["--duplex", "print/batch-0001.pdf"]).args(parts))
    };
    check(&parts).assert(0, &["ok: "]);
    parts.swap(0, 1);
    check(&parts).assert(1, &["does not show"]);
}
