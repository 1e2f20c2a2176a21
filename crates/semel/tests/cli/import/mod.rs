//! `semel import`.

mod bunqueue;
mod everything;
mod stores;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use serde_json::Value;

use crate::harness::{SEMEL, Server, serve, setting};

/// Where a store is.
#[derive(Clone)]
enum Place {
    File(PathBuf),
    Postgres { url: String, namespace: String },
}

impl Place {
    fn namespace() -> Self {
        Self::Postgres { url: setting("SEMEL_TEST_POSTGRES"), namespace: format!("import_{:x}", fastrand::u64(..)) }
    }

    /// Its address, and the flag that names its namespace.
    fn words(&self, flag: &str) -> Vec<OsString> {
        match self {
            Self::File(path) => vec![path.into()],
            Self::Postgres { url, namespace } => vec![url.into(), flag.into(), namespace.into()],
        }
    }

    fn serve(&self) -> Server {
        let words = self.words("--namespace");
        Server::run(serve(&words[0]).args(&words[1..]))
    }
}

fn command(source: &Place, target: &Place) -> Command {
    let mut command = Command::new(SEMEL);
    command.arg("import").args(source.words("--source-namespace")).arg("--db").args(target.words("--namespace"));
    command
}

/// The report of an import that ends with `code`.
#[track_caller]
fn report(command: &mut Command, code: i32) -> Value {
    let output = command.arg("--json").output().unwrap();
    let [out, errors] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert_eq!(output.status.code(), Some(code), "{out}{errors}");
    serde_json::from_str(&out).unwrap()
}

/// The names in the note with this code.
fn named<'a>(report: &'a Value, code: &str) -> Vec<&'a str> {
    let notes = report["notes"].as_array().unwrap().iter().filter(|note| note["code"] == code);
    notes.flat_map(|note| note["names"].as_array().unwrap()).map(|name| name.as_str().unwrap()).collect()
}

/// Every file of a folder, with its bytes and its time.
fn files(folder: &Path) -> BTreeMap<PathBuf, (Vec<u8>, SystemTime)> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), (fs::read(&path).unwrap(), path.metadata().unwrap().modified().unwrap()))).collect()
}

fn psql(url: &str, sql: &str) -> String {
    let psql = Path::new(&setting("SEMEL_TEST_PG_BIN")).join("psql");
    let output = Command::new(psql).args(["-XqAt", "-v", "ON_ERROR_STOP=1", url, "-c", sql]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}
