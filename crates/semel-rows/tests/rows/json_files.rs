//! JSON Lines and JSON arrays.

use std::io::Read as _;

use semel_rows::{Code, Format, MAX_RECORD_BYTES, Options, Rows};
use serde_json::json;

use crate::{Read, assert_says, keyed, read, refusal, typed};

#[test]
fn every_layout_gives_the_same_compact_records() {
    let one = r#"{"Id": "a", "z": 1.50, "big": 12345678901234567890123, "o": {"s": "] \" , }\\", "l": [1E5, []]}}"#;
    let two = r#"{"Id": 7}"#;
    let layouts = [
        format!("{one}\n{two}\n"),
        format!("\u{feff}\r\n{one}\r\n \r\n{two}"),
        format!("{one},\r{two},\r"),
        format!("[{one},{two}]"),
        format!("[\n  {one},\n  {two},\n]\n"),
        format!("{}\n{two}", one.replacen('{', "{\n", 1)),
    ];
    let compact = r#"{"Id":"a","z":1.50,"big":12345678901234567890123,"o":{"s":"] \" , }\\","l":[1E5,[]]}}"#;
    for text in layouts {
        for format in [None, Some(Format::Json), Some(Format::JsonLines)] {
            let mut options = keyed("Id");
            options.format = format;
            let read = read(&text, &options);
            let records: Vec<_> = read.records.iter().map(|(_, key, json)| (key.as_str(), json.as_str())).collect();
            assert_eq!((records, read.rejects), (vec![("a", compact), ("7", r#"{"Id":7}"#)], vec![]), "{text}");
        }
    }
}

#[test]
fn a_bad_line_is_a_reject_and_the_rest_are_read() {
    let deep = format!(r#"{{"id":"deep","a":{}{}}}"#, "[".repeat(100_000), "]".repeat(100_000));
    let lines: [&[u8]; 10] = [
        br#"{"id": "cut"#,
        br#"{"id": "a", "n": 1 2}"#,
        b"[1]",
        br#"{"other": 1}"#,
        br#"{"id": null}"#,
        br#"{"id": [1]}"#,
        br#"{"id": "x", "id": "y"}"#,
        b"{\"id\": \"\xe9\"}",
        deep.as_bytes(),
        br#"{"id": "good"}"#,
    ];
    let read = read(lines.join(&b'\n'), &keyed("id"));
    assert_eq!(read.keys(), [(10, "good")]);
    let codes: Vec<_> = read.rejects.iter().map(|reject| reject.code).collect();
    let (malformed, key) = (Code::Malformed, Code::Key);
    assert_eq!(codes, [malformed, malformed, malformed, key, key, key, key, malformed, Code::TooLarge]);
    assert_says(&read.rejects[1].cause, "at column 20");
    assert_says(&read.rejects[7].cause, "--encoding");
}

#[test]
fn a_bad_element_is_a_reject_with_its_line() {
    let read = read("[\r\n {\"id\": 1},\r\n {\"id\": 2,\r\n  \"n\": NaN},\r\n 5,\r\n {\"id\": 3}]", &keyed("id"));
    assert_eq!(read.keys(), [(2, "1"), (6, "3")]);
    assert_eq!(read.faults(), [(3, None, Code::Malformed), (5, None, Code::Malformed)]);
    assert_says(&read.rejects[0].cause, "at line 4");
}

#[test]
fn an_array_that_breaks_off_stops_the_run() {
    assert_says(&refusal("[{\"id\":1},\n{\"id\":", &keyed("id")), "line 2: the file ends inside the record");
    assert_says(&refusal("[{\"id\":1},", &keyed("id")), "the file ends inside the array");
    assert_says(&refusal("[{\"id\":1}] done", &keyed("id")), "expected a JSON array");
    assert_eq!(read("[ ]", &keyed("id")).values().len(), 0);
}

#[test]
fn records_inside_a_wrapper_are_pointed_out() {
    let text = r#"{"page": 1, "tags": ["a"], "data": [{"id": 1}]}"#;
    assert_says(&refusal(text, &keyed("id")), r#"inside the field "data""#);
    assert_says(&refusal(text, &keyed("no")), "there is no column");
}

#[test]
fn the_key_may_be_a_path() {
    let text = "{\"invoice\":{\"no\":\"A\"}}\n{\"invoice.no\":\"B\"}\n{\"invoice\":{\"no\":9007199254740993}}";
    assert_eq!(read(text, &keyed("invoice.no")).keys(), [(1, "A"), (2, "B"), (3, "9007199254740993")]);
    assert_says(&refusal(text, &keyed("invoice.nr")), r#"did you mean "invoice.no"?"#);
    assert_eq!(read(text, &Options::default()).keys(), [(1, ""), (2, ""), (3, "")]);
}

#[test]
fn typed_fields_are_reached_through_arrays() {
    let options = typed("id", &["items.net:decimal", "due:date"]);
    let text = r#"{"id":1,"due":"31.12.2026","items":[{"net":1.234},{"net":"1.234,50"},{"net":null},{}]}"#;
    let items = json!([{"net": "1.234"}, {"net": "1234.50"}, {"net": null}, {}]);
    assert_eq!(read(text, &options).values(), [json!({"id": 1, "due": "2026-12-31", "items": items})]);
    assert_eq!(read(text.replace("1.234,50", "x"), &options).faults(), [(1, Some("1"), Code::Value)]);
    assert_says(&refusal(text, &typed("id", &["items.nett:decimal"])), r#"there is no column "items.nett""#);
}

#[test]
fn a_record_over_the_limit_is_a_reject() {
    let record = |id, bytes: usize| {
        let text = std::io::repeat(b'x').take(bytes as u64);
        std::io::Cursor::new(format!(r#"{{"id":{id},"t":""#)).chain(text).chain(&b"\"}\n"[..])
    };
    let most = MAX_RECORD_BYTES - r#"{"id":1,"t":""}"#.len();
    let input = record(1, most).chain(record(2, most + 1)).chain(record(3, 3 * most)).chain(record(4, 0));
    let read = Read::of(Rows::from_reader(input, &keyed("id")).unwrap()).unwrap();
    assert_eq!(read.keys(), [(1, "1"), (4, "4")]);
    assert_eq!(read.faults(), [(2, Some("2"), Code::TooLarge), (3, None, Code::TooLarge)]);
}
