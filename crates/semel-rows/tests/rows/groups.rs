//! One document from the rows that share a key.

use semel_rows::{Code, Error, Item, MAX_RECORD_BYTES};
use serde_json::{Value, json};

use crate::{assert_says, grouped, open, read, refusal};

#[test]
fn rows_keep_their_order_and_documents_that_of_their_first_rows() {
    let text = "id,item\nB,z\nA,y\nB,a\nB ,z\n";
    let read = read(text, &grouped("id"));
    assert_eq!(read.keys(), [(2, "B"), (3, "A")]);
    let lines = r#"[{"id":"B","item":"z"},{"id":"B","item":"a"},{"id":"B","item":"z"}]"#;
    assert_eq!(read.records[0].2, format!(r#"{{"id":"B","item":"z","lines":{lines}}}"#));
    assert!(matches!(open(text, &grouped("id")).unwrap().next(), Some(Ok(Item::Record(record))) if record.rows == 3));
}

#[test]
fn json_records_are_grouped_too() {
    let read = read("{\"id\":1,\"n\":1}\n{\"id\":1,\"n\":2}\n", &grouped("id"));
    assert_eq!(read.values(), [json!({"id": 1, "n": 1, "lines": [{"id": 1, "n": 1}, {"id": 1, "n": 2}]})]);
}

#[test]
fn one_bad_row_rejects_its_whole_document() {
    let mut options = grouped("id");
    options.columns.push("n:decimal".parse().unwrap());
    let read = read("id,item,n\nA-1,a,1\nA-2,b,2\nA-1,c,x\nA-1,d,#N/A\nA-3,e\nA-4,f,g,4\nA-1,h,5\n", &options);
    assert_eq!(read.keys(), [(3, "A-2")]);
    let faults = [(4, Some("A-1"), Code::Value), (6, Some("A-3"), Code::Ragged), (7, Some("A-4"), Code::Ragged)];
    assert_eq!(read.faults(), faults);
    assert_says(&read.rejects[0].cause, "also at fault in this document: line 5");
    assert_eq!(read.rejects[0].rows, 4);
}

#[test]
fn a_bad_row_that_could_be_anyones_stops_the_run_before_the_first_document() {
    let texts = [
        "id,item,n\nA-1,a,1\n,b,2\n",
        "id,item,n\nA-1,a,1\n#REF!,b,2\n",
        "id,item,n\nA-1,a,1\nbolts,2\n",
        "id,item,n\nA-1,a,1\nA-2,b,2A-1,c,3\n",
        "item,id,n\na,A-1,1\nb, large,A-1,2\n",
        "item,id,n\na,1,1\n2,1\n",
        "{\"id\":1}\n{\"id\":2}\n{\"id\":1,\n",
    ];
    for text in texts {
        assert!(matches!(open(text, &grouped("id")), Err(Error::StrayRow { line: 3, .. })), "{text}");
    }
}

#[test]
fn a_ragged_row_with_its_key_in_place_costs_only_its_document() {
    let read = read("day,id,item\n1,A-1,a\n1,A-2,b\n1,A-1,c, large\n", &grouped("id"));
    assert_eq!((read.keys(), read.faults()), (vec![(3, "A-2")], vec![(4, Some("A-1"), Code::Ragged)]));
}

#[test]
fn two_spellings_of_one_key_issue_neither() {
    let read = read("id,n\nINV-1,1\nINV-2,2\ninv-1,3\n", &grouped("id"));
    assert_eq!(read.keys(), [(3, "INV-2")]);
    assert_eq!(read.faults(), [(2, Some("INV-1"), Code::Key), (4, Some("inv-1"), Code::Key)]);
}

#[test]
fn a_field_called_lines_is_never_overwritten() {
    assert_says(&refusal("id,Lines\n1,2\n", &grouped("id")), "rename it");
    assert_eq!(read(r#"{"id":1,"lines":[]}"#, &grouped("id")).faults(), [(1, Some("1"), Code::Malformed)]);
}

#[test]
fn rows_beyond_memory_go_through_scratch_files_and_leave_none() {
    let (folder, mut options) = (tempfile::tempdir().unwrap(), grouped("id"));
    // Its number is the sum of the three above it.
    options.keep.push("3".into());
    let padding = "x".repeat(MAX_RECORD_BYTES / 1000);
    let row =
        |n: u32| format!("{},{n},{padding}\n", if n.is_multiple_of(3) { (n % 30).to_string() } else { "big".into() });
    let text: String = std::iter::once("id,n,padding\n".into()).chain((0..1800).map(row)).collect();

    options.spill_dir = Some(folder.path().join("missing"));
    assert!(matches!(open(&text, &options), Err(Error::Spill { .. })));
    options.spill_dir = Some(folder.path().into());
    let read = read(text, &options);
    assert_eq!((read.faults(), read.records.len()), (vec![(3, Some("big"), Code::TooLarge)], 10));
    for (first, (_, _, json)) in (0..).step_by(3).zip(&read.records) {
        let record: Value = serde_json::from_str(json).unwrap();
        let numbers = record["lines"].as_array().unwrap().iter().map(|line| line["n"].as_str().unwrap());
        assert!(numbers.eq((first..1800).step_by(30).map(|n| n.to_string())));
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_documents_field_is_its_first_value_that_is_not_empty() {
    let text = "id,currency,note,item,name\nA,,,Caddy,\nA,,,Cup,\nA,USD,,Teapot,\nA,EUR,,Tray,Ann\n";
    let record = &read(text, &grouped("id")).records[0].2;
    let head = r#"{"id":"A","currency":"USD","note":"","item":"Caddy","name":"Ann","lines":[{"id":"A","currency":"","#;
    assert_eq!(&record[..head.len()], head);

    let record =
        &read("{\"id\":1,\"a\":null,\"n\":0}\n{\"b\":[],\"id\":1,\"n\":2,\"a\":1.50}\n", &grouped("id")).records[0].2;
    assert_says(record, r#"{"id":1,"a":1.50,"n":0,"b":[],"lines":[{"id":1,"a":null,"n":0},"#);
}

#[test]
fn same_rejects_a_document_whose_rows_have_two_values() {
    let mut options = grouped("id");
    options.same = vec!["Customer".into(), "vat".into()];
    options.columns.push("vat:decimal".parse().unwrap());
    let table = read("id,customer,vat\nA1,,7%\nA2,Al,7%\nA1,Jo,0.07\nA2,Al,19%\nA1,Jo,\n", &options);
    assert_eq!((table.keys(), table.faults()), (vec![(2, "A1")], vec![(5, Some("A2"), Code::Conflict)]));
    assert_says(&table.rejects[0].cause, r#""vat" is "0.19" here and "0.07" on line 3"#);
    assert_says(&refusal("id,vat\n", &options), r#"there is no column "Customer""#);

    (options.same, options.columns) = (vec!["to.name".into()], Vec::new());
    let line = |id, name| format!("{{\"id\":{id},\"to\":{{\"name\":\"{name}\"}}}}\n");
    let json = read([line(1, "é"), line(1, "\\u00e9"), line(2, "a"), line(2, "b")].concat(), &options);
    assert_eq!((json.keys(), json.faults()), (vec![(1, "1")], vec![(4, Some("2"), Code::Conflict)]));
    assert_says(&refusal(r#"{"id":1}"#, &options), r#"there is no column "to.name""#);
    options.group = false;
    assert_says(&refusal("id\n", &options), "needs --group");
}
