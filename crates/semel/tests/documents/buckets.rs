//! `render` and `verify` on S3, with the ledger in a file or in PostgreSQL.

use std::collections::BTreeMap;

use semel_core::Digest;
use semel_stream::OutputKey;
use semel_stream::commit::{Committer, S3Committer};
use serde_json::json;

use crate::month::{ISSUE, ROWS};
use crate::servers::setting;
use crate::support::{Desk, Ran};

/// The digest of every object, as [`Desk::files`] gives for a folder.
pub(crate) fn objects(bucket: &S3Committer) -> BTreeMap<String, Digest> {
    let digest = |name: &str| bucket.digest(name).unwrap().unwrap();
    bucket.list().unwrap().into_iter().map(|name| (name.clone(), digest(&name))).collect()
}

fn a_month_on_s3_equals_one_in_a_folder(state: &str) {
    assert_eq!(setting("AWS_ENDPOINT_URL"), setting("SEMEL_TEST_S3"));
    let url = format!("s3://semel-test/month {:x}", fastrand::u64(..));
    let bucket = S3Committer::connect(&url).unwrap();
    let desk = Desk::with_items(&[&ROWS[..], &["D,EUR,pins,soon"]].concat());
    let on_s3 = |more: &[&str]| Ran::of(desk.command(ISSUE.strip_suffix("out").unwrap()).arg(&url).args(more));
    let in_both = |flag: &str, tally: [u64; 3]| {
        let words: Vec<_> = ["--state", state, "--json"].into_iter().chain(flag.split_whitespace()).collect();
        assert_eq!((on_s3(&words).tally(), desk.render(&format!("{ISSUE} {flag}"))), (tally, tally));
        assert_eq!(objects(&bucket), desk.files("out"));
    };

    on_s3(&[]).assert(2, &["--state"]);
    in_both("--dry-run", [3, 0, 1]);
    in_both("", [3, 0, 1]);
    desk.correct("soon", "1.00");
    desk.correct("5.00", "6.00");
    in_both("", [1, 2, 1]);
    in_both("--overwrite", [1, 3, 0]);

    // The first command dies by a signal, so nobody knows what it did.
    let mail = "echo \"$SEMEL_DOCUMENT\" >> sent; test -e died || { touch died; kill -9 $$; }";
    let deliver = || on_s3(&["--state", state, "--json", "--then", mail]);
    let deliveries = deliver().assert(1, &[]).json()["deliveries"].take();
    Ran::of(&mut desk.shell(deliveries["ambiguous"][0]["if_sent"].as_str().unwrap())).assert(0, &[]);
    assert_eq!(deliver().assert(0, &[]).json()["deliveries"]["sent_before"], 4);
    assert_eq!(desk.read("sent"), ["A", "B", "C", "D"].map(|key| format!("{url}/{key}.pdf\n")).concat());

    let verify = || Ran::of(desk.command("verify --json").arg(&url));
    verify().assert(0, &[]);
    bucket.remove(&OutputKey::new("A.pdf").unwrap(), desk.files("out")["A.pdf"]).unwrap();
    for name in ["B.pdf", "Z.pdf"] {
        bucket.publish(name, &desk.path("out/C.pdf")).unwrap();
    }
    let found = json!({"intact": 2, "missing": ["A.pdf"], "altered": ["B.pdf"], "extra": ["Z.pdf"], "superseded": 1});
    assert_eq!(verify().assert(1, &[]).json(), found);
}

#[test]
#[ignore = "needs an S3 server"]
fn with_the_ledger_in_a_file() {
    a_month_on_s3_equals_one_in_a_folder("ledger.db");
}

#[test]
#[ignore = "needs an S3 server and PostgreSQL"]
fn with_the_ledger_in_postgres() {
    a_month_on_s3_equals_one_in_a_folder(&setting("SEMEL_TEST_POSTGRES"));
}
