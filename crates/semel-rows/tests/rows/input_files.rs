//! A file that is read more than once, and may change in between.

use std::fs;
use std::path::PathBuf;

use semel_core::Digest;
use semel_rows::{Change, Error, InputFile, Item, Options};
use tempfile::TempDir;

use crate::book::Book;
use crate::{Read, assert_says, grouped, keyed, typed};

const ROWS: usize = 3000;

/// A table of several blocks.
fn table(amount: &str) -> String {
    (0..ROWS).fold("id,amount,note\n".into(), |text, id| text + &format!("A{id},{amount},{}\n", "x".repeat(150)))
}

fn saved(bytes: impl AsRef<[u8]>) -> (TempDir, PathBuf, InputFile) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("rows.csv");
    fs::write(&path, bytes).unwrap();
    let file = InputFile::open(&path).unwrap();
    (folder, path, file)
}

#[test]
fn every_reading_gives_the_bytes_of_the_digest() {
    for length in [11, (128 << 10) - 1, 128 << 10, (128 << 10) + 1, 256 << 10] {
        let text = format!("id,note\nA1,{}", "x".repeat(length - 11));
        let (folder, path, file) = saved(&text);
        fs::write(folder.path().join("next"), "id\nB1\n").unwrap();
        fs::rename(folder.path().join("next"), path).unwrap();
        for file in [file.clone(), file, InputFile::copy_of(text.as_bytes(), &Options::default()).unwrap()] {
            assert_eq!(file.digest(), Digest::of(&text));
            assert_eq!(file.rows(&keyed("id")).and_then(Read::of).unwrap().values()[0]["note"], text[11..]);
        }
    }
    assert!(matches!(saved("").2.rows(&keyed("id")), Err(Error::Empty)));
}

#[test]
fn no_record_comes_from_bytes_that_changed_during_the_reading() {
    let text = table("1000.00");
    let changes = [
        (table("2000.00"), Change::Overwritten),
        (text[..text.len() - 157].to_owned(), Change::CutShort),
        (String::new(), Change::CutShort),
        (text.clone() + "B1,5,x\n", Change::Grown),
    ];
    for (changed, expected) in changes {
        let (_folder, path, file) = saved(&text);
        let rows = file.rows(&keyed("id")).unwrap();
        fs::write(&path, changed).unwrap();
        let mut items: Vec<_> = rows.collect();
        let error = items.pop().unwrap().unwrap_err();
        assert!(matches!(error, Error::Changed { change, .. } if change == expected), "{error}");
        assert_says(&error.to_string(), "rows.csv");
        assert!((1..ROWS).contains(&items.len()));
        for item in items {
            assert!(matches!(item, Ok(Item::Record(record)) if record.data.get().contains("\"1000.00\"")));
        }
        assert!(matches!(file.rows(&grouped("id")), Err(Error::Changed { .. })));
    }
}

#[test]
fn a_workbook_that_changed_is_not_called_damaged() {
    let book = |amount| Book::default().sheet("Data", &format!("id|amount\nA1|{amount}")).bytes();
    let (_folder, path, file) = saved(book(1));
    assert_eq!(file.rows(&keyed("id")).and_then(Read::of).unwrap().values()[0]["amount"], "1");
    fs::write(&path, book(2)).unwrap();
    assert!(matches!(file.rows(&keyed("id")), Err(Error::Changed { .. })));
}

/// The text is part of a run's identity, so it must not change for options that were there before.
#[test]
fn options_keep_their_serialized_form_and_are_read_back() {
    let json = r#"{"key":"id","format":null,"sheet":null,"encoding":null,"columns":[{"name":"n","kind":"Decimal"}],"spelling":{"decimal_mark":null,"date_order":null},"group":false}"#;
    assert_eq!(serde_json::to_string(&typed("id", &["n:decimal"])).unwrap(), json);
    for text in [json, r#"{"key":"id","columns":[{"name":"n","kind":"Decimal"}],"spelling":{}}"#] {
        assert_eq!(serde_json::to_string(&serde_json::from_str::<Options>(text).unwrap()).unwrap(), json);
    }
    assert!(serde_json::from_str::<Options>(r#"{"keys":"id"}"#).is_err());
}
