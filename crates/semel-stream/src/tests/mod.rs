//! Whole runs on a real folder, with a stand-in for Typst and with faults at every seam.

mod corrections;
mod editions;
mod engines;
mod faults;
mod runs;

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use semel_core::{Digest, RetryPolicy};
use serde_json::value::to_raw_value;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::audit::{Provenance, write_proof};
use crate::commit::{Committer, FolderCommitter};
use crate::engine::InProcessEngine;
use crate::finish::Extent;
use crate::ledger::{Access, BatchState, DeadLetter, Ledger};
use crate::run::{
    BoxError, CommittedDocument, Counts, Item, LocalIssuer, Observer, Processor, RunError, RunOptions, Summary,
};
use crate::{Document, Failure, Manifest, Renderer, Sources, code};

/// Prints its style and the record without `unused`. The field `fault` makes it fail, panic or time out.
#[derive(Clone, Default)]
struct Printer {
    style: Arc<Mutex<String>>,
    /// Part of the template's source that does not reach the page.
    comment: Arc<Mutex<String>>,
    /// Reaches the bytes, as a new compressor would.
    engine: Arc<Mutex<String>>,
    /// The newest, if it has any. Each but the first reaches the bytes.
    edition: Option<u32>,
    renders: Arc<AtomicUsize>,
}

impl Renderer for Printer {
    fn render(&mut self, manifest: &Manifest) -> Result<Document, Failure> {
        self.renders.fetch_add(1, Ordering::Relaxed);
        let mut record: Value = serde_json::from_str(manifest.variables.get()).unwrap();
        match record["fault"].as_str() {
            Some("panic") => panic!("on purpose"),
            Some("timeout") => return Err(Failure::new(code::ENGINE_TIMEOUT, "too slow")),
            Some(message) => return Err(Failure::render(message)),
            None => record.as_object_mut().map(|fields| fields.remove("unused")),
        };
        let text = format!("{}{record}{}", self.style.lock().unwrap(), self.engine.lock().unwrap());
        let edition = manifest.edition().or(self.edition);
        let mark = edition.filter(|&edition| edition > 1).map(|edition| format!(" ed. {edition}"));
        let mut document = Document::new((text + &mark.unwrap_or_default()).into_bytes(), 1);
        document.edition = edition;
        document.sources = self.check(manifest)?;
        document.warnings.push("mind the font".into());
        if manifest.needs_finishing() && manifest.extent() != Extent::Render {
            let signature = manifest.signature_policy().map(|_| fastrand::u64(..));
            let finished = [&document.bytes, format!(" finished {signature:?}").as_bytes()].concat();
            return Ok(document.finished_as(finished));
        }
        Ok(document)
    }

    fn check(&mut self, _: &Manifest) -> Result<Sources, Failure> {
        let mut sources = Sources::default();
        ["t.typ", "<engine>"].into_iter().for_each(|name| sources.insert(name, self.source_digest("", name).unwrap()));
        Ok(sources)
    }

    fn source_digest(&mut self, _: &str, source: &str) -> Option<Digest> {
        let template = format!("{}//{}", self.style.lock().unwrap(), self.comment.lock().unwrap());
        Some(Digest::of(if self.is_engine(source) { self.engine.lock().unwrap().clone() } else { template }))
    }

    fn is_engine(&self, source: &str) -> bool {
        source == "<engine>"
    }
}

fn manifest(record: &Value) -> Manifest {
    let key = record["id"].as_str().unwrap();
    let name = format!("{}.pdf", record["name"].as_str().unwrap_or(key));
    let mut manifest = Manifest::new(key, "t.typ", to_raw_value(record).unwrap(), name);
    manifest.idempotency_key = Some(key.into());
    manifest.signature = record["signature"].as_str().map(Into::into);
    manifest.e_invoice = record["e_invoice"].as_str().map(Into::into);
    manifest
}

/// A record with `lines` is a group.
fn items(records: &[Value]) -> Vec<Result<Item, BoxError>> {
    let item = |(record, line): (&Value, u64)| match record {
        Value::Null => Item::unreadable(line, None, Failure::invalid("malformed")),
        _ if record["lines"].is_array() => Item::group(line, manifest(record)),
        _ => Item::document(line, manifest(record)),
    };
    records.iter().zip(1..).map(item).map(Ok).collect()
}

fn invoices(count: usize) -> Vec<Value> {
    (0..count).map(|n| json!({"id": format!("I{n:04}"), "amount": format!("{n}.10")})).collect()
}

#[derive(Default)]
struct Heard {
    letters: Vec<DeadLetter>,
    warnings: Vec<String>,
    offered: Vec<(String, u32)>,
}

impl Observer for Heard {
    fn rejected(&mut self, letter: &DeadLetter) {
        self.letters.push(letter.clone());
    }

    fn warning(&mut self, text: &str) {
        self.warnings.push(text.into());
    }

    fn booking(&mut self, document: &CommittedDocument, state: &mut BatchState<'_>) -> Result<(), BoxError> {
        for key in ["all", document.manifest.key()] {
            let count = state.get(key)?.and_then(|count| count.as_u64()).unwrap_or(0);
            state.put(key, &json!(count + 1));
        }
        Ok(())
    }

    fn deliver(&mut self, offered: &[CommittedDocument]) -> Result<(), BoxError> {
        self.offered.extend(offered.iter().map(|document| (document.manifest.key().into(), document.revision)));
        Ok(())
    }
}

/// An output folder, and the runs into it.
struct Office {
    scratch: TempDir,
    printer: Printer,
    heard: Heard,
}

impl Office {
    fn new() -> Self {
        Self { scratch: tempfile::tempdir().unwrap(), printer: Printer::default(), heard: Heard::default() }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    fn folder(&self) -> FolderCommitter {
        FolderCommitter::new(&self.scratch).unwrap()
    }

    fn ledger(&self) -> Ledger {
        Ledger::open(self.folder().ledger_path(), Access::Write).unwrap()
    }

    fn lose_ledger(&self) {
        fs::remove_dir_all(self.path(".semel")).unwrap();
    }

    fn run_on(
        &mut self,
        committer: &dyn Committer,
        ledger: &mut Ledger,
        items: impl IntoIterator<Item = Result<Item, BoxError>>,
        options: &RunOptions,
    ) -> Result<Summary, RunError> {
        self.heard = Heard::default();
        self.printer.renders.store(0, Ordering::Relaxed);
        let engine = InProcessEngine::new(self.printer.clone());
        let quick = RetryPolicy::new(3, Duration::from_millis(1), Duration::from_millis(1)).unwrap();
        let local = LocalIssuer::new(&engine, committer).with_retry(quick);
        let summary = Processor::volatile(local, ledger, &mut self.printer).run(items, options, &mut self.heard)?;
        write_proof(ledger, committer, &summary, &Provenance::default())?;
        Ok(summary)
    }

    fn try_run(&mut self, records: &[Value], options: &RunOptions) -> Result<Summary, RunError> {
        self.run_on(&self.folder(), &mut self.ledger(), items(records), options)
    }

    /// Rendered, reused and rejected.
    fn run(&mut self, records: &[Value], options: &RunOptions) -> [u64; 3] {
        tally(self.try_run(records, options).unwrap().counts)
    }

    fn renders(&self) -> usize {
        self.printer.renders.load(Ordering::Relaxed)
    }

    fn codes(&self) -> Vec<&str> {
        self.heard.letters.iter().map(|letter| letter.failure.code.as_str()).collect()
    }

    fn files(&self) -> BTreeMap<String, String> {
        let read = |name: String| (name.clone(), fs::read_to_string(self.path(&name)).unwrap());
        self.folder().list().unwrap().into_iter().map(read).collect()
    }
}

fn tally(counts: Counts) -> [u64; 3] {
    assert_eq!(counts.documents, counts.rendered + counts.reused + counts.rejected);
    [counts.rendered, counts.reused, counts.rejected]
}

fn plain() -> RunOptions {
    RunOptions::default()
}

fn overwrite() -> RunOptions {
    RunOptions { overwrite: true, ..plain() }
}
