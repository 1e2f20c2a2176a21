//! What people and machines do to one output over time.

mod clerk;
mod requests;

use std::fs;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use fastrand::Rng;
use rusqlite::Connection;
use semel_core::Digest;
use semel_once::{Resolution, blocking};
use semel_stream::ledger::LedgerError;
use semel_stream::run::{NumberError, RunError};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::model::Model;
use super::printer::Printer;
use super::runner::{Mishap, Runner};
use crate::{Error, Report, Spec};

/// One more than the first batch of a run holds.
const KEYS: [&str; 5] = ["A", "B", "C", "D", "E"];

pub(super) struct World {
    random: Rng,
    scratch: TempDir,
    out: PathBuf,
    /// `None` while the ledger is inside the output.
    state: Option<PathBuf>,
    records: Vec<Value>,
    printer: Printer,
    is_numbered: bool,
    has_server: bool,
    /// `None` for an output that never has finishing.
    finishing: Option<Finishing>,
    model: Arc<Mutex<Model>>,
    /// Makes each name that is handed out a new one.
    serial: u32,
}

#[derive(Clone, Copy, Debug)]
struct Finishing {
    is_on: bool,
    has_xml: bool,
}

impl World {
    pub(super) fn new(seed: u64) -> Self {
        // Nothing here loses power, and in memory the many syncs cost nothing.
        let scratch = TempDir::new_in("/dev/shm").or_else(|_| TempDir::new()).unwrap();
        fs::write(scratch.path().join("t.typ"), "").unwrap();
        let mut random = Rng::with_seed(seed);
        Self {
            out: scratch.path().join("out"),
            state: random.bool().then(|| scratch.path().join("state.db")),
            records: KEYS.map(|key| json!({"id": key, "folder": "x", "amount": 1})).into(),
            is_numbered: random.bool(),
            has_server: seed.is_multiple_of(3),
            finishing: seed.is_multiple_of(2).then(|| Finishing { is_on: true, has_xml: random.bool() }),
            random,
            scratch,
            printer: Printer::default(),
            model: Arc::default(),
            serial: 0,
        }
    }

    pub(super) fn model(&self) -> MutexGuard<'_, Model> {
        self.model.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn live(&mut self, steps: usize) {
        self.model().is_ledger_whole = true;
        for _ in 0..steps {
            match self.random.u8(..if self.has_server { 36 } else { 26 }) {
                0..=8 => self.run(),
                13 if self.finishing.is_some() && self.random.u8(..3) == 0 => self.switch_finishing(),
                9..=13 => self.change_record(),
                14 if self.random.bool() => self.printer.style ^= 1,
                14 => self.printer.engine ^= 1,
                15 => self.move_folder(),
                16 => {
                    self.model().tell("a backup is made".into());
                    back_up(&self.ledger(), &self.path("backup"));
                }
                17 | 18 => self.lose_or_restore_ledger(),
                19 => self.lose_file(),
                20 => self.withdraw(),
                21..=23 => self.send(),
                24 | 25 => self.restore(),
                26..=33 => self.request(),
                _ => self.request_during_a_run(),
            }
        }
        // Whatever has happened, one careful operator brings everything to its recipient or to a list.
        let mut runner = self.runner(true);
        (runner.spec.overwrite, runner.spec.limit, runner.is_carrier_reliable) = (true, None, true);
        (runner.carrier_seed, runner.spec.only) = (Some(0), Vec::new());
        let report = self.attend(runner, Mishap::None);
        assert!(report.is_some_and(|report| report.is_finished()), "an undisturbed run did not finish");
    }

    fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    fn new_path(&mut self, name: &str) -> PathBuf {
        self.serial += 1;
        self.path(&format!("{name}-{}", self.serial))
    }

    fn ledger(&self) -> PathBuf {
        self.state.clone().unwrap_or_else(|| self.out.join(".semel/ledger.db"))
    }

    fn change_record(&mut self) {
        let record = &mut self.records[self.random.usize(..KEYS.len())];
        match self.random.u8(..6) {
            0 => record["folder"] = json!(if record["folder"] == "x" { "y" } else { "x" }),
            1 => record["is_faulty"] = json!(record["is_faulty"] != true),
            2 => record["note"] = json!(self.random.u8(..)),
            _ => record["amount"] = json!(self.random.u8(1..4)),
        }
    }

    fn switch_finishing(&mut self) {
        self.finishing = Some(Finishing { is_on: self.random.bool(), has_xml: self.random.bool() });
        self.model().note("finishing switched");
        self.model().tell(format!("{:?}", self.finishing));
    }

    fn move_folder(&mut self) {
        // A new folder may take the old name, so only an output with an identity can be followed.
        if self.out.join(".semel/output.json").exists() {
            let new = self.new_path("out");
            fs::rename(&self.out, &new).unwrap();
            self.out = new;
            self.model().tell("the folder is moved".into());
        }
    }

    fn lose_or_restore_ledger(&mut self) {
        let (ledger, backup) = (self.ledger(), self.path("backup"));
        self.model().is_ledger_whole = false;
        for suffix in ["", "-wal", "-shm"] {
            let _ = fs::remove_file(format!("{}{suffix}", ledger.display()));
        }
        if backup.exists() && self.random.u8(..4) > 0 && fs::copy(backup, ledger).is_ok() {
            self.model().note("restored");
            self.model().tell("the ledger is restored".into());
        } else if self.state.is_none() && self.random.bool() {
            let _ = fs::remove_dir_all(self.out.join(".semel"));
            // With the marker gone too, nothing could tell that an older copy is one.
            let _ = fs::remove_file(self.path("backup"));
            self.model().has_lost_files = true;
            self.model().tell("the ledger and the marker are lost".into());
        } else {
            self.model().tell("the ledger is lost".into());
        }
    }

    /// Only one that the proof has: of any other, nothing would be left once the ledger is lost too.
    fn lose_file(&mut self) {
        let proved = self.model().proved();
        if let Some(name) = self.random.choice(proved) {
            let is_xml = self.finishing.is_some() && self.random.bool();
            let name = if is_xml { name.replace(".pdf", ".xml") } else { name };
            let _ = fs::remove_file(self.out.join(&name));
            self.model().has_lost_files = true;
            self.model().tell(format!("{name} is lost"));
        }
    }

    fn runner(&mut self, is_whole: bool) -> Runner {
        let mut records = self.records.clone();
        records.retain(|_| is_whole || self.random.u8(..6) > 0);
        if records.is_empty() {
            records.push(self.records[0].clone());
        }
        self.random.shuffle(&mut records);
        let rows = self.new_path("rows").with_extension("jsonl");
        fs::write(&rows, records.iter().map(|record| format!("{record}\n")).collect::<String>()).unwrap();

        let mut spec = Spec::new(rows, self.path("t.typ"), self.out.to_str().unwrap());
        spec.reading.key = Some("id".into());
        spec.name = Some("{folder}/{key}.pdf".into());
        spec.state = self.state.as_ref().map(|state| state.to_str().unwrap().into());
        spec.overwrite = self.random.u8(..5) < 2;
        spec.limit = NonZero::new(2).filter(|_| self.random.u8(..10) == 0);
        spec.number = self.is_numbered.then(|| "{n}".into());
        if let Some(Finishing { is_on: true, has_xml }) = self.finishing {
            spec.finish = Some("seal".into());
            spec.e_invoice = (has_xml && cfg!(feature = "e-invoice")).then(|| "xrechnung".into());
        }
        spec.append = self.random.bool();
        spec.only = KEYS.into_iter().filter(|_| self.random.u8(..40) == 0).map(String::from).collect();
        let carrier_seed = Some(self.random.u64(..)).filter(|_| self.random.u8(..3) > 0);
        let (printer, ledger, model) = (self.printer, self.ledger(), Arc::clone(&self.model));
        Runner { spec, printer, ledger, model, carrier_seed, is_carrier_reliable: false }
    }

    fn run(&mut self) {
        let runner = self.runner(false);
        let moment = self.random.usize(..28);
        let mishap = match self.random.u8(..12) {
            0..=2 => Mishap::Crash(moment),
            3 => Mishap::OutputDown(moment),
            4 | 5 => Mishap::LedgerDown(self.random.usize(..50)),
            6 => {
                let (ledger, backup, model) = (self.ledger(), self.path("backup"), Arc::clone(&self.model));
                Mishap::Meanwhile(
                    moment,
                    Box::new(move || {
                        model.lock().unwrap().tell("    a backup is made".into());
                        back_up(&ledger, &backup);
                    }),
                )
            }
            7 | 8 => Mishap::Meanwhile(moment, self.rival()),
            _ => Mishap::None,
        };
        self.attend(runner, mishap);
    }

    /// A second run, with the same ledger or another, which finds the first one's locks or finds them lost.
    fn rival(&mut self) -> Box<dyn FnOnce() + Send> {
        self.change_record();
        let mut rival = self.runner(false);
        let beside = |suffix| PathBuf::from(format!("{}.{suffix}", self.ledger().display()));
        let locks = [self.out.join(".semel/run.lock"), beside("lock"), beside("turn")];
        if self.random.u8(..3) == 0 {
            self.model().is_ledger_whole = false;
            rival.ledger = self.new_path("other");
            rival.spec.state = Some(rival.ledger.to_str().unwrap().into());
        }
        let are_locks_lost = self.random.u8(..4) > 0;
        Box::new(move || {
            if are_locks_lost {
                locks.iter().for_each(|lock| fs::remove_file(lock).unwrap());
            }
            rival.model.lock().unwrap().tell(format!("  rival, locks lost: {are_locks_lost}, {}", describe(&rival)));
            let result = rival.run(Mishap::None);
            if !are_locks_lost {
                let is_refused =
                    matches!(result, Some(Err(Error::Ledger(LedgerError::Locked(_) | LedgerError::OutputBusy(_)))));
                let mut model = rival.model.lock().unwrap();
                model.note("rival refused");
                model.expect(is_refused, || "a second run was let in".into());
            }
        })
    }

    /// Runs it, and answers its questions truthfully.
    fn attend(&mut self, mut runner: Runner, mishap: Mishap) -> Option<Report> {
        self.model().tell(format!("run {}", describe(&runner)));
        let is_undisturbed = matches!(mishap, Mishap::None);
        let is_crash = matches!(mishap, Mishap::Crash(_));
        let mut result = runner.run(mishap);
        for _ in 0..2 {
            match result {
                Some(Err(Error::Run(RunError::Unrecorded { .. }))) => {
                    runner.spec.unrecorded = Some(self.answer_for_unrecorded())
                }
                Some(Err(Error::Run(RunError::Number(NumberError::InDoubt { next, .. })))) => {
                    let mut model = self.model();
                    model.note("number in doubt");
                    runner.spec.number_from = Some(next.max(model.last_number() + 1));
                }
                _ => break,
            }
            self.model().tell(format!("again, as {:?}, from {:?}", runner.spec.unrecorded, runner.spec.number_from));
            result = runner.run(Mishap::None);
        }
        let report = match result {
            Some(Ok(report)) => report,
            failed => {
                let message = failed.and_then(Result::err).map(|error| error.to_string()).unwrap_or_default();
                let mut model = self.model();
                model.expect(!is_undisturbed, || format!("an undisturbed run failed: {message}"));
                let is_fenced = message.contains("lost its hold") || message.contains("another run is writing");
                model.note(if is_crash {
                    "crashed"
                } else if is_fenced {
                    "fenced"
                } else {
                    "failed"
                });
                return None;
            }
        };
        if is_undisturbed && report.is_clean() && runner.takes_all() {
            self.check_files(&runner);
        }
        if is_undisturbed && report.is_finished() {
            self.check_erased();
            self.verify();
        }
        for open in report.deliveries.iter().flat_map(|all| &all.ambiguous).filter(|_| self.random.bool()) {
            let mut model = self.model.lock().unwrap();
            let is_sent = model.was_sent_under(&open.provider_key);
            model.note("resolved");
            model.tell(format!("{} is resolved, sent: {is_sent}", open.operation));
            let resolution =
                if is_sent { Resolution::done(Vec::new(), "asked") } else { Resolution::not_done("asked") };
            // A rival may have settled it since.
            let _ =
                blocking::resolve(&Connection::open(&runner.ledger).unwrap(), &open.scope, &open.operation, resolution);
        }
        Some(report)
    }

    /// After a clean run, each of its records has its own file, and the proof has that file.
    fn check_files(&self, runner: &Runner) {
        for line in fs::read_to_string(&runner.spec.rows).unwrap().lines() {
            let record: Value = serde_json::from_str(line).unwrap();
            let name = format!("{}/{}.pdf", record["folder"].as_str().unwrap(), record["id"].as_str().unwrap());
            let content = fs::read_to_string(self.out.join(&name)).unwrap_or_default();
            let mut model = self.model();
            let is_right = content.ends_with(&format!("{} {}", record["id"], record["amount"]))
                && content.contains(&format!("style: {}", runner.printer.style))
                && content.contains("<sealed") == runner.spec.finish.is_some()
                && model.is_as_listed(&name, Digest::of(&content))
                && self.has_xml_of(&name, &content, runner.spec.e_invoice.is_some(), model.is_ledger_whole);
            let is_right = is_right || model.may_be_withdrawn(&name);
            model.expect(is_right, || format!("a clean run left {name} as {content:?}"));
        }
    }

    /// Whether the XML beside a PDF says the same and is in the proof, or else is in neither place.
    fn has_xml_of(&self, name: &str, pdf: &str, is_wanted: bool, is_ledger_whole: bool) -> bool {
        let name = name.replace(".pdf", ".xml");
        let (xml, sums) = (fs::read_to_string(self.out.join(&name)), fs::read_to_string(self.out.join("SHA256SUMS")));
        let listed = sums.unwrap().lines().find(|line| line.ends_with(&name)).map(|line| line[..64].to_owned());
        let unsealed = pdf.split_once('<').zip(pdf.split_once('>')).map(|(before, after)| [before.0, after.1].concat());
        match xml {
            // Nothing says whose it is, if it was never proved and its ledger is lost. `verify` calls it extra.
            Ok(_) if !is_wanted && !is_ledger_whole => listed.is_none(),
            Ok(xml) => is_wanted && listed == Some(Digest::of(&xml).to_string()) && unsealed == Some(xml),
            Err(_) => !is_wanted && listed.is_none(),
        }
    }
}

fn back_up(ledger: &Path, backup: &Path) {
    if ledger.exists() {
        let _ = fs::remove_file(backup);
        Connection::open(ledger).unwrap().execute("VACUUM INTO ?", [backup.to_str().unwrap()]).unwrap();
    }
}

fn describe(Runner { spec, printer, ledger, carrier_seed, .. }: &Runner) -> String {
    let rows = fs::read_to_string(&spec.rows).unwrap().replace(['"', '\n'], "");
    let (overwrite, limit, delivers) = (spec.overwrite, spec.limit, carrier_seed.is_some());
    let Spec { append, only, number, finish, e_invoice, .. } = spec;
    format!(
        "{printer:?} {:?} {number:?} {finish:?} {e_invoice:?} append: {append}, only: {only:?}, overwrite: {overwrite}, limit: {limit:?}, delivers: {delivers}, {rows}",
        ledger.file_name()
    )
}
