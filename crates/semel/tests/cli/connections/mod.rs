//! What the broker, the ledger, operations and the relay have in common on PostgreSQL.

mod pooler;
pub(crate) mod proxy;
mod settings;
mod silence;

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::{env, thread};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::{NamedTempFile, TempDir};

use crate::harness::{SEMEL, Server, eventually, setting};

/// A database and a home folder of one test's own.
struct Site {
    /// `host:port`.
    server: String,
    database: String,
    home: TempDir,
}

impl Site {
    fn new() -> Self {
        let url = setting("SEMEL_TEST_POSTGRES");
        let server = url.split(['@', '/']).nth(3).unwrap().to_owned();
        let site = Self { server, database: format!("site_{}", fastrand::u64(..)), home: TempDir::new().unwrap() };
        site.sql_at(&url, &format!("CREATE DATABASE {}", site.database));
        site
    }

    fn url(&self) -> String {
        self.url_through(&self.server)
    }

    fn url_through(&self, server: impl Display) -> String {
        format!("postgres://postgres@{server}/{}", self.database)
    }

    fn isolated(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command
            .env_clear()
            .env("PATH", env::var("PATH").unwrap())
            .env("HOME", self.home.path())
            .current_dir(&self.home);
        command
    }

    fn psql(&self, url: &str) -> Command {
        let mut psql = self.isolated(Path::new(&setting("SEMEL_TEST_PG_BIN")).join("psql"));
        psql.args(["-XqAt", "-v", "ON_ERROR_STOP=1", url]);
        psql
    }

    fn sql(&self, sql: &str) -> String {
        self.sql_at(&self.url(), sql)
    }

    fn sql_at(&self, url: &str, sql: &str) -> String {
        success(self.psql(url).args(["-c", sql]))
    }

    /// Runs `sql` in a transaction that stays open until the result is dropped.
    fn hold(&self, sql: &str) -> Running {
        let mut psql = Running::start(&mut self.psql(&self.url()));
        writeln!(psql.process.stdin.as_ref().unwrap(), "BEGIN; {sql}; SELECT 'held';").unwrap();
        assert_eq!(psql.next_line(), "held");
        psql
    }

    fn semel(&self, words: &str) -> Command {
        let mut command = self.isolated(SEMEL);
        command.args(words.split_whitespace());
        command
    }

    fn once(&self, url: &str, flags: &str, script: &str) -> Command {
        let mut command = self.semel(&format!("once run --scope test --db {url} {flags} -- sh -c"));
        command.arg(script);
        command
    }

    fn serve(&self, url: &str) -> Command {
        self.semel(&format!("serve --listen 127.0.0.1:0 --db {url}"))
    }

    fn relay(&self, url: &str, broker: &Server) -> Command {
        self.semel(&format!("relay --migrate --db {url} --broker {}", broker.address))
    }

    fn add_to_outbox(&self) {
        self.sql("INSERT INTO semel_outbox (queue, data) VALUES ('q', '1')");
    }

    /// One document for each number below `count`.
    #[cfg(feature = "render")]
    fn render(&self, url: &str, count: usize) -> Command {
        let rows: String = (0..count).map(|number| format!("{number}\n")).collect();
        fs::write(self.home.path().join("rows.csv"), format!("id\n{rows}")).unwrap();
        fs::write(self.home.path().join("page.typ"), r#"#json("data.json").id"#).unwrap();
        self.semel(&format!("render rows.csv --template page.typ --key id --out out --jobs 1 --state {url}"))
    }
}

/// Returns what the command printed.
#[track_caller]
fn success(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// Dropping it is `kill -9`.
struct Running {
    process: Child,
    stderr: NamedTempFile,
}

impl Running {
    fn start(command: &mut Command) -> Self {
        let stderr = NamedTempFile::new().unwrap();
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(File::create(&stderr).unwrap());
        Self { process: command.spawn().unwrap(), stderr }
    }

    fn next_line(&mut self) -> String {
        BufReader::new(self.process.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap()
    }

    fn messages(&self) -> String {
        fs::read_to_string(&self.stderr).unwrap()
    }

    #[track_caller]
    fn until_it_says(&self, text: &str) {
        eventually(&format!("it says {text:?}"), || self.messages().contains(text));
    }

    fn terminate(&self) {
        kill_process(Pid::from_child(&self.process), Signal::TERM).unwrap();
    }

    /// Closes its stdin, and waits for it to end.
    #[track_caller]
    fn exit_code(&mut self) -> Option<i32> {
        drop(self.process.stdin.take());
        eventually("it ends", || self.process.try_wait().unwrap().is_some());
        self.process.wait().unwrap().code()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        if thread::panicking() {
            eprintln!("its messages:\n{}", self.messages());
        }
    }
}
