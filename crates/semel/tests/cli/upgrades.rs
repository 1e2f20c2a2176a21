//! What a released version stored or accepted, every later one does too. The fixtures are never written again.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{SEMEL, Server, setting};

/// Restores a dump of the schema `released` under a new name, and returns that name.
pub(super) fn restore(dump: &str) -> String {
    let schema = format!("restored_{:x}", fastrand::u64(..));
    let mut psql = Command::new(Path::new(&setting("SEMEL_TEST_PG_BIN")).join("psql"));
    psql.args(["-Xq", "-v", "ON_ERROR_STOP=1", "-c", &dump.replace("released", &schema)]);
    let output = psql.arg(setting("SEMEL_TEST_POSTGRES")).env("PGCLIENTENCODING", "UTF8").output().unwrap();
    assert!(output.status.success(), "{output:?}");
    schema
}

/// An application's database of version 1, with an operation in each state and three rows in its outbox.
struct Application {
    db: String,
    folder: TempDir,
}

impl Application {
    fn sqlite() -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("shop.db"), include_bytes!("fixtures/application-v1.db")).unwrap();
        Self { db: "shop.db".into(), folder }
    }

    fn postgres() -> Self {
        let schema = restore(include_str!("fixtures/application-v1.sql"));
        let db = format!("{}?options=-csearch_path%3D{schema}", setting("SEMEL_TEST_POSTGRES"));
        Self { db, folder: TempDir::new().unwrap() }
    }

    fn semel(&self, words: &str) -> (i32, String) {
        let mut command = Command::new(SEMEL);
        command.args(words.split(' ')).current_dir(&self.folder);
        let output = command.env("SEMEL_ONCE_DB", &self.db).env("SEMEL_OUTBOX_DB", &self.db).output().unwrap();
        (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
    }

    fn assert_operations_open_whole(&self, provider_key_of_failed: &str) {
        let run = |key| self.semel(&format!("once run --scope payroll --key {key} -- printenv SEMEL_PROVIDER_KEY"));
        assert_eq!(run("paid --input 1999"), (0, "receipt 7\n".into()));
        assert_eq!(run("paid --input 2000"), (65, String::new()));
        assert_eq!(run("settled"), (0, "by hand".into()));
        assert_eq!([run("killed"), run("abandoned")], [(70, String::new()), (70, String::new())]);
        assert_eq!(run("failed"), (0, format!("{provider_key_of_failed}\n")));
        let settled = self.semel("once show --scope payroll --key settled --json").1;
        assert_eq!(serde_json::from_str::<Value>(&settled).unwrap()["note"], "on the statement");
        assert_eq!(self.semel("once prune"), (0, "1 pruned\n".into()));
    }

    /// The first row has a misspelt option, and was refused already.
    fn assert_outbox_opens_whole(&self) {
        let server = Server::start(&[]);
        for flags in ["", " --migrate"] {
            assert_eq!(self.semel(&format!("relay --until-empty --broker {}{flags}", server.address)).0, 1);
        }
        let jobs = server.connect().ok("GetJobs", json!({"queue": "mail", "state": "waiting"}))["jobs"].take();
        assert_eq!(jobs.as_array().unwrap().len(), 2, "{jobs}");
        let mut welcome = server.connect().ok("GetJob", json!({"id": "welcome-7"}))["job"].take();
        let fields = ["name", "data", "maxAttempts"].map(|name| welcome[name].take());
        assert_eq!(fields, [json!("welcome"), json!({"to": "é"}), json!(5)]);
    }
}

#[test]
fn operations_and_an_outbox_of_version_1_open_whole_on_sqlite() {
    let application = Application::sqlite();
    application.assert_operations_open_whole("a3397ff5-41d7-47eb-b584-6b048ff10bd0");
    application.assert_outbox_opens_whole();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn operations_and_an_outbox_of_version_1_open_whole_on_postgres() {
    let application = Application::postgres();
    application.assert_operations_open_whole("07b5dbcd-1c1f-4805-a5bc-6245d6b97771");
    application.assert_outbox_opens_whole();
}

/// The parser checks each word in turn, so it prints the help only if it accepts all that comes before `--help`.
#[test]
#[cfg(feature = "render")]
fn every_command_flag_value_and_variable_of_version_1_is_still_accepted() {
    for line in include_str!("fixtures/commands-v1.txt").lines().skip(1) {
        let (variables, words) = line.split_once("semel ").unwrap();
        let output = Command::new(SEMEL).args(words.split(' ')).arg("--help").output().unwrap();
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        let help = String::from_utf8(output.stdout).unwrap();
        for variable in variables.split_whitespace() {
            assert!(help.split([' ', '\n', '=', ']']).any(|word| word == variable), "{line}: {variable} is gone");
        }
    }
}
