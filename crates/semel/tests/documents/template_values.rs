//! What passes between a template and a run besides the record: inputs and exports.

use serde_json::json;

use crate::support::{Desk, RENDER};

const ISSUE: &str = "render rows.csv --template t.typ --key id --group --decimal-mark comma --out out";

fn desk() -> Desk {
    let desk = Desk::empty();
    desk.write("rows.csv", "id;count\nA;1\nA;2\nB;4\nC;0\n");
    desk.write(
        "t.typ",
        r#"#import "@semel/std:1.0.0": export
        #set page(width: 4cm, height: 2cm)
        #let data = json("data.json")
        #let total = data.lines.map(line => decimal(line.count) * decimal("1.250")).sum()
        #export(total: if total == 0 { "nothing" } else { total }, unit: if data.id == "A" { "EUR" } else { "CHF" })
        #data.id"#,
    );
    desk
}

#[test]
fn exports_are_added_up_and_found_like_fields() {
    let desk = desk();
    let sums = json!({"CHF": {"count": "4", "total": "5.000"}, "EUR": {"count": "3", "total": "3.750"}});
    for (flags, tally) in [("--no-archive", [2, 0, 1]), ("--no-archive", [0, 2, 1]), ("", [0, 2, 1]), ("", [0, 2, 1])] {
        let ran = desk.run(&format!("{ISSUE} --sum total --sum count --by unit --json {flags}"));
        let ran = ran.assert(1, &["the template exports \"nothing\""]);
        assert_eq!((ran.tally(), &ran.json()["totals"]["sums"]), (tally, &sums));
    }
    assert_eq!(desk.documents("out"), ["A.pdf", "B.pdf"]);
    let found = desk.run("doc list --out out --where unit=CHF --field total --json").json();
    assert_eq!((found.as_array().unwrap().len(), &found[0]["fields"]), (1, &json!({"total": "5.000"})));
    assert_eq!(desk.run("doc show A --out out --json").json()["record"]["total"], "3.750");
}

#[test]
fn an_expected_sum_of_exports_is_checked_before_anything_is_issued() {
    let desk = desk();
    let expecting = |sum| desk.run(&format!("{ISSUE} --number {{n}} --sum total --expect-sum total={sum}"));
    expecting("8.70").assert(2, &["the sum of total is 8.750, not 8.70", "1 record(s) would be rejected"]);
    assert_eq!(desk.documents("out"), [""; 0]);
    expecting("8.75").assert(1, &["2 rendered"]);
}

#[test]
fn an_export_is_refused_where_it_comes_too_late_and_a_mistyped_name_is_none() {
    let desk = desk();
    for flags in ["--name {total}", "--number {unit}-{n}", "--key total"] {
        desk.run(&format!("{ISSUE} {flags}")).assert(2, &["needed before rendering"]);
    }
    desk.run(&format!("{ISSUE} --sum cuont")).assert(2, &["did you mean"]);
    desk.write_rows(&[json!({"id": "A", "lines": []})]);
    desk.run(&format!("{RENDER} --name {{total}}")).assert(1, &["needed before rendering"]);
}

#[test]
fn inputs_are_texts_as_the_typst_program_gives_them() {
    let desk = Desk::empty();
    let record = r#"{"id":"A","amount":7.00,"tags":["x"],"note":null}"#;
    desk.write("rows.jsonl", record);
    desk.write("t.typ", "#assert.eq(sys.inputs, std.sys.inputs)#metadata(sys.inputs)<semel-export>#sys.inputs.len()");
    let exports = || {
        desk.run("doc show A --out out --json").json()["revisions"].as_array().unwrap().last().unwrap()["exports"]
            .clone()
    };
    desk.run(&format!("{RENDER} --inputs fields --deny-warnings")).assert(0, &[]);
    assert_eq!(exports(), json!({"id": "A", "amount": "7.00", "tags": "[\"x\"]", "note": ""}));
    desk.run(&format!("{RENDER} --inputs json")).assert(1, &["Changed: the template's inputs"]);
    desk.run(&format!("{RENDER} --inputs json --overwrite")).assert(0, &[]);
    assert_eq!(exports(), json!({"data": record}));
    std::fs::remove_file(desk.path("out/A.pdf")).unwrap();
    desk.run("doc restore --out out").assert(0, &["1 restored"]);
}
