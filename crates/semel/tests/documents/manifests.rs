//! `--manifests`: each line brings its own template, name and options.

use serde_json::{Value, json};

use crate::support::{Desk, TEMPLATE};

const RENDER: &str = "render rows.jsonl --manifests --templates templates --out out";

fn manifest(name: &str, more: Value) -> Value {
    let mut manifest = json!({
        "job_id": "job", "template": "t.typ", "variables": {"id": "x", "text": "y"}, "output_key": name,
    });
    manifest.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    manifest
}

fn desk(manifests: &[Value]) -> Desk {
    let desk = Desk::with(manifests);
    desk.write("templates/t.typ", TEMPLATE);
    desk.write("templates/other/t.typ", "Another");
    desk
}

#[test]
fn every_field_counts_but_the_job_id() {
    let options = json!({
        "locale": "de-CH", "conformance": "a-2b", "date": "2026-12-31", "signature": "none", "metadata": {"a": "b"},
    });
    let mut manifests = [
        manifest("plain.pdf", json!({})),
        manifest("2026/archive.pdf", options),
        manifest("other.pdf", json!({"template": "other/t.typ", "idempotency_key": "K-1"})),
    ];
    let desk = desk(&manifests);
    assert_eq!(desk.render(RENDER), [3, 0, 0]);
    let files = desk.files("out");
    assert!(files["plain.pdf"] != files["2026/archive.pdf"] && files["plain.pdf"] != files["other.pdf"]);

    manifests.iter_mut().for_each(|manifest| manifest["job_id"] = json!("another job"));
    let pinned = manifest("pinned.pdf", json!({"content_hash": files["plain.pdf"]}));
    desk.write_rows(&[&manifests[..], &[pinned]].concat());
    assert_eq!(desk.render(RENDER), [1, 3, 0]);
}

#[test]
fn a_manifest_that_breaks_a_rule_is_rejected_and_writes_nothing() {
    let faults = [
        json!({"signature": "pades-b"}),
        json!({"conformance": "x-4"}),
        json!({"locale": "de_CH!"}),
        json!({"content_hash": "abc"}),
        json!({"content_hash": "0".repeat(64)}),
        json!({"template": "../t.typ"}),
        json!({"template": "absent.typ"}),
        json!({"output_key": "../up.pdf"}),
        json!({"output_key": "c:stream.pdf"}),
        json!({"output_key": "SHA256SUMS"}),
        json!({"colour": "red"}),
    ];
    let mut manifests: Vec<_> =
        faults.into_iter().zip(0..).map(|(more, n)| manifest(&format!("{n}.pdf"), more)).collect();
    manifests.push(manifest("good.pdf", json!({})));
    let desk = desk(&manifests);
    assert_eq!(desk.render(RENDER), [1, 0, 11]);
    assert_eq!(desk.documents("."), ["out/good.pdf"]);
    let rejects = desk.read("out/semel-rejects.csv");
    assert_eq!(rejects.matches("SPEC-COMMIT-422").count(), 1, "{rejects}");
    assert!(rejects.matches("SPEC-MANIFEST-INVALID").count() >= 9, "{rejects}");
}

#[test]
fn any_template_that_does_not_parse_stops_the_run_first() {
    let desk = desk(&[manifest("a.pdf", json!({})), manifest("b.pdf", json!({"template": "broken.typ"}))]);
    desk.write("templates/broken.typ", "#let x = (");
    desk.run(RENDER).assert(2, &["broken.typ:1"]);
    assert!(desk.documents("out").is_empty());
}
