//! Public test files, which are kept outside the project.

use std::path::PathBuf;

use semel_rows::{Code, Error, Options, Rows};
use serde_json::{Value, json};

use crate::{Read, assert_says, keyed};

fn vectors(folder: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("SEMEL_TEST_SHARED").expect("SEMEL_TEST_SHARED is set")).join("vectors").join(folder)
}

fn workbook(name: &str, options: &Options) -> Result<Read, Error> {
    Rows::open(vectors("xlsx").join(name), options).and_then(Read::of)
}

#[test]
#[ignore = "needs SEMEL_TEST_SHARED"]
fn csv_spectrum_gives_its_records() {
    let paths = vectors("csv-spectrum").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let tables: Vec<_> = paths.filter(|path| path.extension().unwrap() == "csv").collect();
    assert!(tables.len() >= 8);
    for path in tables {
        let expected: Vec<Value> =
            serde_json::from_slice(&std::fs::read(path.with_extension("json")).unwrap()).unwrap();
        assert_eq!(Read::of(Rows::open(&path, &Options::default()).unwrap()).unwrap().values(), expected, "{path:?}");
    }
}

#[test]
#[ignore = "needs SEMEL_TEST_SHARED"]
fn workbooks_saved_by_real_programs_are_read() {
    let first_keys = |name| {
        let read = workbook(name, &keyed("2021-01-01")).unwrap();
        read.records.into_iter().map(|(_, key, _)| key).take(2).collect::<Vec<_>>()
    };
    assert_eq!(first_keys("date.xlsx"), ["2021-01-02", "255:10:10"]);
    assert_eq!(first_keys("date_1904.xlsx"), first_keys("date.xlsx"));
    assert_eq!(first_keys("date_iso.xlsx"), ["2021-01-01T10:10:10", "10:10:10"]);

    let late = workbook("header-row.xlsx", &keyed("column a")).unwrap();
    assert_eq!(late.keys(), [(10, "1")]);
    assert_eq!(late.values(), [json!({"columns": "put data here", "column_a": "1", "column_b": "2", "column_c": "3"})]);

    let errors = workbook("errors.xlsx", &Options::default()).unwrap();
    assert_eq!(errors.faults(), (2..=7).map(|line| (line, None, Code::Cell)).collect::<Vec<_>>());
    assert!(matches!(workbook("empty_sheet.xlsx", &keyed("id")), Err(Error::Empty)));
    assert_says(&workbook("pass_protected.xlsx", &keyed("id")).unwrap_err().to_string(), "protected by a password");
}
