//! One run of a history, with a watched output and a watched carrier.

use std::fs;
use std::io::Read;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use semel_core::Digest;
use semel_stream::OutputKey;
use semel_stream::archive::{Archive, ArchiveError};
use semel_stream::audit::SUMS_FILE;
use semel_stream::commit::{Commit, CommitError, Committer, FolderCommitter, Receipt, Refusal, RunLock};
use semel_stream::engine::InProcessEngine;
use semel_stream::ledger::{Access, Ledger};

use super::fuse::{fail_after, mend};
use super::model::Model;
use super::printer::Printer;
use crate::delivery::Carrier;
use crate::output::Output;
use crate::{Answer, ClerkOptions, Controls, Envelope, Error, Event, Failure, OnDemand, Report, Run, SendSpec, Spec};

/// What befalls a run. A moment is the time just before or just after a write to the output or a delivery.
pub(super) enum Mishap {
    None,
    /// From this moment on, nothing of the run has any effect.
    Crash(usize),
    /// From this moment on, the output cannot be written.
    OutputDown(usize),
    /// After this many rows, the ledger refuses writes until the run is over, which outlasts any lease.
    LedgerDown(usize),
    /// The run stands still at this moment while something else happens.
    Meanwhile(usize, Box<dyn FnOnce() + Send>),
}

/// Runs a spec, and tells the model all that reaches the outside.
#[derive(Clone)]
pub(super) struct Runner {
    pub spec: Spec,
    pub printer: Printer,
    pub ledger: PathBuf,
    pub model: Arc<Mutex<Model>>,
    /// Decides how each delivery ends, or `None` for a run that does not deliver.
    pub carrier_seed: Option<u64>,
    pub is_carrier_reliable: bool,
}

/// The output and the carrier of one run.
#[derive(Clone)]
struct Outside {
    folder: Arc<FolderCommitter>,
    runner: Runner,
    mishap: Arc<Mutex<Mishap>>,
    stage: Arc<Mutex<Stage>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Issuing,
    Proved,
    /// Something happened after its proof, as it might have after its end. Its report cannot speak for that.
    Overtaken,
}

/// The payload of the panic that stands for a kill.
struct Killed;

impl Runner {
    /// Also returns whether the ledger must be mended afterwards.
    fn outside(&self, mishap: Mishap) -> (Outside, bool) {
        if let Mishap::LedgerDown(rows) = mishap {
            if !self.ledger.exists() {
                drop(Ledger::open(&self.ledger, Access::Write).unwrap());
            }
            fail_after(&self.ledger, rows);
        }
        let may_break_ledger = matches!(mishap, Mishap::Crash(_) | Mishap::LedgerDown(_));
        let folder = Arc::new(FolderCommitter::new(&self.spec.out).unwrap());
        let (mishap, stage) = (Arc::new(Mutex::new(mishap)), Arc::default());
        (Outside { folder, runner: self.clone(), mishap, stage }, may_break_ledger)
    }

    /// `None` if it failed.
    pub(super) fn use_archive<T>(
        &self,
        mishap: Mishap,
        action: impl FnOnce(&mut Archive) -> Result<T, ArchiveError>,
    ) -> Option<T> {
        let (outside, may_break_ledger) = self.outside(mishap);
        let committer: Arc<dyn Committer> = Arc::new(outside);
        let (address, _) = Output::open(&self.spec.out).unwrap().ledger(self.ledger.to_str()).unwrap();
        let result = Ledger::of_output(Arc::clone(&committer), &address, Access::Write)
            .map_err(ArchiveError::from)
            .and_then(|ledger| {
                let mut archive = Archive::new(ledger, committer);
                archive.heed_withdrawals().and_then(|()| action(&mut archive))
            });
        if may_break_ledger {
            mend(&self.ledger);
        }
        result.inspect_err(|error| self.model.lock().unwrap().tell(format!("  = {error}"))).ok()
    }

    /// `None` if it was killed during a delivery.
    pub(super) fn run(&self, mishap: Mishap) -> Option<Result<Report, Error>> {
        let (outside, may_break_ledger) = self.outside(mishap);
        let stage = Arc::clone(&outside.stage);
        let failed = Arc::<Mutex<Vec<String>>>::default();
        let result = catch_unwind(AssertUnwindSafe(|| self.start(outside, Arc::clone(&failed))));
        if may_break_ledger {
            mend(&self.ledger);
        }
        let result = match result {
            Err(panic) if !panic.is::<Killed>() => resume_unwind(panic),
            result => result.ok(),
        };
        let mut model = self.model.lock().unwrap();
        match &result {
            Some(Ok(report)) => {
                model.tell(format!("  = {:?} {:?}", report.summary.counts, report.deliveries));
                let is_whole = report.is_finished() && self.takes_all() && *stage.lock().unwrap() != Stage::Overtaken;
                if let Some(deliveries) = report.deliveries.as_ref().filter(|_| is_whole) {
                    model.reported(deliveries, &failed.lock().unwrap());
                }
            }
            Some(Err(error)) => model.tell(format!("  = {error}")),
            None => model.tell("  = killed".into()),
        }
        result
    }

    /// Delivers from the archive. Returns the error that stopped it, unless that was a kill.
    pub(super) fn send(&self, mishap: Mishap, again: bool) -> Option<Error> {
        let (outside, may_break_ledger) = self.outside(mishap);
        let (mut spec, mut output) = (SendSpec::default(), Output::open(&self.spec.out).unwrap());
        (spec.documents.out, spec.documents.state) = (self.spec.out.clone(), self.spec.state.clone());
        (spec.documents.unrecorded, spec.documents.again) = (self.spec.unrecorded, again);
        output.committer = Box::new(outside.clone());
        let random = Mutex::new(fastrand::Rng::with_seed(self.carrier_seed.unwrap_or_default()));
        let carrier = Carrier::Function(Arc::new(move |it| outside.carry(it, random.lock().unwrap().u8(..16))));
        let result =
            catch_unwind(AssertUnwindSafe(|| crate::send::send_by(carrier, &spec, output, &Controls::default())));
        if may_break_ledger {
            mend(&self.ledger);
        }
        let result = match result {
            Err(panic) if !panic.is::<Killed>() => resume_unwind(panic),
            result => result.ok()?,
        };
        let mut model = self.model.lock().unwrap();
        model.tell(format!("  = {result:?}"));
        (0..result.as_ref().map_or(0, |report| report.outcomes.sent)).for_each(|_| model.note("sent from the archive"));
        result.err()
    }

    /// Starts a server, asks for these records at once, and stops it. Returns whether each had an answer.
    pub(super) fn serve(&self, mishap: Mishap, records: &[String]) -> bool {
        let (outside, may_break_ledger) = self.outside(mishap);
        let mut output = Output::open(&self.spec.out).unwrap();
        output.committer = Box::new(outside);
        let tools = (Box::new(self.printer) as _, Box::new(InProcessEngine::new(self.printer)) as _);
        let server = OnDemand::open_in(output, &self.spec, tools, ClerkOptions::default()).unwrap();
        let answers = std::thread::scope(|scope| {
            let threads: Vec<_> = records.iter().map(|record| scope.spawn(|| server.issue(record))).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect::<Vec<_>>()
        });
        drop(server);
        if may_break_ledger {
            mend(&self.ledger);
        }
        let mut model = self.model.lock().unwrap();
        for (record, answer) in records.iter().zip(&answers) {
            let (what, detail) = match answer {
                Ok(Answer::Issued(it)) => ("issued on demand", format!("{:?}", it.number)),
                Ok(Answer::Repeated(it)) => ("repeated on demand", format!("{:?}", it.number)),
                Ok(other) => ("request refused", format!("{other:?}")),
                Err(error) => ("request failed", error.to_string()),
            };
            model.note(what);
            model.tell(format!("  = {record}: {what}, {detail}"));
        }
        answers.iter().all(Result::is_ok)
    }

    pub(super) fn takes_all(&self) -> bool {
        self.spec.limit.is_none() && self.spec.only.is_empty()
    }

    fn start(&self, outside: Outside, failed: Arc<Mutex<Vec<String>>>) -> Result<Report, Error> {
        let mut output = Output::open(&self.spec.out)?;
        output.committer = Box::new(outside.clone());
        let mut printer = self.printer;
        let mut run = Run::open_in(output, &self.spec, &mut printer)?.on_event(move |event| {
            if let Event::NotDelivered { key, .. } = event {
                failed.lock().unwrap().push(key.into());
            }
        });
        if let Some(seed) = self.carrier_seed {
            let random = Mutex::new(fastrand::Rng::with_seed(seed));
            run = run.with_carrier(move |envelope| outside.carry(envelope, random.lock().unwrap().u8(..16)));
        }
        run.finish(&InProcessEngine::new(self.printer))
    }
}

impl Outside {
    /// Whether the output may still be written.
    fn moment(&self) -> bool {
        let mut mishap = self.mishap.lock().unwrap();
        match &mut *mishap {
            Mishap::Crash(0) => {
                fail_after(&self.runner.ledger, 0);
                return false;
            }
            Mishap::OutputDown(0) => return false,
            Mishap::Meanwhile(0, _) => {
                let Mishap::Meanwhile(_, event) = std::mem::replace(&mut *mishap, Mishap::None) else { unreachable!() };
                std::thread::spawn(event).join().unwrap_or_else(|panic| resume_unwind(panic));
                let mut stage = self.stage.lock().unwrap();
                if *stage == Stage::Proved {
                    *stage = Stage::Overtaken;
                }
            }
            Mishap::Crash(left) | Mishap::OutputDown(left) | Mishap::Meanwhile(left, _) => *left -= 1,
            Mishap::None | Mishap::LedgerDown(_) => {}
        }
        true
    }

    fn write<T>(&self, write: impl FnOnce() -> Result<T, CommitError>) -> Result<T, CommitError> {
        let moment = || self.moment().then_some(()).ok_or(CommitError::storage("write", "the output", "it is down"));
        moment().and_then(|()| write()).and_then(|value| moment().map(|()| value))
    }

    /// No bytes are destroyed, unless their document is being erased.
    fn expect_copy(&self, name: &str, sha256: Digest) {
        let others = ["x", "y", ".semel/archive"].map(|folder| Path::new(&self.runner.spec.out).join(folder));
        let mut files = others.iter().flat_map(fs::read_dir).flatten().map(|file| file.unwrap().path());
        let has_copy = files.any(|file| Digest::of(fs::read(file).unwrap()) == sha256);
        let mut model = self.runner.model.lock().unwrap();
        let is_excused = model.may_be_withdrawn(name);
        model.expect(has_copy || is_excused, || format!("the bytes of {name} were destroyed"));
    }

    fn carry(&self, envelope: &Envelope, luck: u8) -> Result<(), Failure<crate::BoxError>> {
        let live = || {
            if !self.moment() && matches!(*self.mishap.lock().unwrap(), Mishap::Crash(_)) {
                resume_unwind(Box::new(Killed));
            }
        };
        live();
        let luck = if self.runner.is_carrier_reliable { u8::MAX } else { luck };
        match luck {
            0 | 1 => return Err(Failure::Retryable("busy".into())),
            2 => return Err(Failure::Final("no such user".into())),
            3 => return Err(Failure::Unknown("no answer, and nothing went out".into())),
            _ => {}
        }
        let Receipt { target, sha256, .. } = &envelope.receipt;
        self.runner.model.lock().unwrap().sent(target.key.as_str(), *sha256, &envelope.provider_key);
        live();
        if luck == 4 { Err(Failure::Unknown("no answer, though it went out".into())) } else { Ok(()) }
    }
}

impl Committer for Outside {
    fn scheme(&self) -> &str {
        self.folder.scheme()
    }

    fn location(&self) -> String {
        self.folder.location()
    }

    fn is_durable(&self) -> bool {
        true
    }

    /// One at a time, so that a crash can fall inside a batch.
    fn commit_batch(&self, commits: &[Commit<'_>]) -> Result<Vec<Result<Receipt, Refusal>>, CommitError> {
        let commit = |commit: &Commit<'_>| {
            let name = commit.target.key.as_str();
            let before = self.folder.digest(name)?;
            let answer = self.folder.commit(commit.clone())?;
            if is_xml(name) && answer.as_ref().is_ok_and(|receipt| !receipt.reused) {
                before.into_iter().for_each(|before| self.expect_copy(name, before));
            }
            if is_document(name) && answer.as_ref().is_ok_and(|receipt| !receipt.reused) {
                before.into_iter().for_each(|before| self.expect_copy(name, before));
                let mut model = self.runner.model.lock().unwrap();
                if str::from_utf8(commit.bytes).unwrap().contains("<sealed") {
                    model.note("finished");
                }
                model.written(name, commit.sha256, self.runner.spec.overwrite);
                if let Ok(number) = str::from_utf8(commit.bytes).unwrap().split(' ').next().unwrap().parse() {
                    model.numbered(name, number);
                }
            }
            Ok(answer)
        };
        commits.iter().map(|each| self.write(|| commit(each))).collect()
    }

    fn sizes(&self, keys: &[&OutputKey]) -> Result<Vec<Option<u64>>, CommitError> {
        self.folder.sizes(keys)
    }

    fn remove(&self, key: &OutputKey, expected: Digest) -> Result<(), CommitError> {
        self.write(|| {
            let was_there = self.folder.digest(key.as_str())? == Some(expected);
            self.folder.remove(key, expected)?;
            if is_document(key.as_str()) {
                self.runner.model.lock().unwrap().vacated(key.as_str(), expected);
            }
            if was_there && (is_document(key.as_str()) || is_xml(key.as_str())) {
                self.expect_copy(key.as_str(), expected);
            }
            Ok(())
        })
    }

    fn read(&self, name: &str) -> Result<Option<Box<dyn Read + Send>>, CommitError> {
        self.folder.read(name)
    }

    fn list(&self) -> Result<Vec<String>, CommitError> {
        self.folder.list()
    }

    fn list_superseded(&self) -> Result<Vec<String>, CommitError> {
        self.folder.list_superseded()
    }

    fn publish(&self, name: &str, content: &Path) -> Result<(), CommitError> {
        assert_ne!(name, SUMS_FILE, "a run that is fenced out could replace a newer list");
        self.write(|| self.folder.publish(name, content))
    }

    fn publish_over(&self, name: &str, content: &Path, expected: Option<Digest>) -> Result<bool, CommitError> {
        self.write(|| {
            let is_written = self.folder.publish_over(name, content, expected)?;
            if is_written && name == SUMS_FILE {
                self.runner.model.lock().unwrap().listed(&fs::read_to_string(content).unwrap());
                *self.stage.lock().unwrap() = Stage::Proved;
            }
            Ok(is_written)
        })
    }

    fn append(&self, name: &str, size_bytes: u64, bytes: &[u8]) -> Result<bool, CommitError> {
        self.write(|| {
            let is_written = self.folder.append(name, size_bytes, bytes)?;
            if is_written && name == SUMS_FILE {
                let sums = fs::read_to_string(Path::new(&self.runner.spec.out).join(name)).unwrap();
                self.runner.model.lock().unwrap().listed(&sums);
                *self.stage.lock().unwrap() = Stage::Proved;
            }
            Ok(is_written)
        })
    }

    fn overwrite(&self, name: &str, expected: Digest, bytes: &[u8]) -> Result<bool, CommitError> {
        self.write(|| self.folder.overwrite(name, expected, bytes))
    }

    fn lock_run(&self) -> Result<RunLock, CommitError> {
        self.folder.lock_run()
    }
}

fn is_xml(name: &str) -> bool {
    name.ends_with(".xml") && !name.starts_with(".semel/")
}

fn is_document(name: &str) -> bool {
    name.ends_with(".pdf") && !name.starts_with(".semel/")
}
