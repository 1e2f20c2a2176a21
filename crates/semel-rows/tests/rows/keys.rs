//! Keys of several columns.

use std::collections::HashSet;

use semel_rows::{Code, Options};

use crate::{assert_says, keyed, read, refusal};

fn keyed_by_both() -> Options {
    let mut options = keyed("a");
    options.further_keys.push("b".into());
    options
}

#[test]
fn the_parts_are_joined_and_each_must_be_there() {
    let read = read("b,a,n\nLee,Ann,1\nRay,Ann,5\n,Bob,9\n", &keyed_by_both());
    assert_eq!((read.keys(), read.faults()), (vec![(2, "Ann+Lee"), (3, "Ann+Ray")], vec![(4, None, Code::Key)]));
    assert_says(&refusal("a,c\n", &keyed_by_both()), r#"there is no column "b""#);
    assert_says(&refusal(r#"{"a":1}"#, &keyed_by_both()), r#"there is no column "b""#);
}

#[test]
fn different_parts_never_give_one_key() {
    let parts = ["x", "x+", "+x", "x+x", "+", "%2B", "%2b", "%", "%25", "x%2B", "x x"];
    let pairs = || parts.iter().flat_map(|a| parts.iter().map(move |b| (a, b)));
    let json: String = pairs().map(|(a, b)| format!("{{\"a\":{a:?},\"b\":{b:?}}}\n")).collect();
    let read = read(json, &keyed_by_both());
    assert_eq!(read.records.iter().map(|(_, key, _)| key).collect::<HashSet<_>>().len(), parts.len().pow(2));
}

#[test]
fn rows_are_grouped_by_all_parts() {
    let mut options = keyed_by_both();
    options.group = true;
    let read = read("a,b,n\nC1,2026-03,1\nC1,2026-04,2\nC1,2026-03,3\nTotal,,6\n", &options);
    assert_eq!(read.keys(), [(2, "C1+2026-03"), (3, "C1+2026-04")]);
    assert_eq!(read.values()[0]["lines"][1]["n"], "3");
}
