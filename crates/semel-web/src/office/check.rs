//! A dry run of an upload, with its rejects, its first rows and a few of its documents.

use std::io::Cursor;
use std::sync::{Arc, Mutex};

use jiff::Timestamp;
use semel_documents::{Event, Run, Spec};
use semel_rows::{Item, Rows};
use semel_stream::archive::Intake;
use semel_stream::audit::{PastReject, brief_report};
use semel_stream::engine::{EngineError, RenderEngine, RenderResult};
use semel_stream::run::Ending;
use semel_stream::{Manifest, code};
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::notes::{Check, FirstRows, new_id};
use super::tasks::Progress;
use super::{OfficeError, lock};
use crate::Set;

/// How many rejects are listed, and how many changed documents.
const LISTED: usize = 10_000;
const WARNINGS: usize = 20;
const FIRST_ROWS: usize = 3;
const COLUMNS: usize = 100;
const CELL_CHARACTERS: usize = 200;

pub(super) struct Findings {
    pub check: Check,
    pub rejects: Vec<PastReject>,
    pub samples: Vec<Vec<u8>>,
}

#[derive(Default)]
struct Heard {
    faulty: Vec<PastReject>,
    changed: Vec<PastReject>,
    warnings: Vec<String>,
}

pub(crate) fn is_change(reject: &PastReject) -> bool {
    reject.code == code::COMMIT_CONFLICT
}

impl Heard {
    fn note(&mut self, event: &Event<'_>) {
        match *event {
            Event::Rejected(letter) => {
                let reject = PastReject::from(letter);
                let list = if is_change(&reject) { &mut self.changed } else { &mut self.faulty };
                if list.len() < LISTED {
                    list.push(reject);
                }
            }
            Event::Warning(text) if self.warnings.len() < WARNINGS => self.warnings.push(text.into()),
            _ => {}
        }
    }
}

pub(super) fn run(set: &Set, mut spec: Spec, progress: &Arc<Progress>) -> Result<Findings, OfficeError> {
    spec.dry_run = true;
    let mut tools = set.tools(Arc::clone(&progress.stop)).map_err(OfficeError::Fault)?;
    let mut run = Run::open(&spec, &mut *tools.renderer)?;
    let (basis, heard) = (run.basis()?, Arc::<Mutex<Heard>>::default());
    let its_heard = Arc::clone(&heard);
    let run = run.with_controls(progress.controls(move |event| lock(&its_heard).note(event)));
    // Neither a password nor what it protects may be stored.
    let is_secret = spec.password.is_some();
    let wanted = if is_secret { 0 } else { Intake::SAMPLES };
    let sampler = Sampler { engine: &*tools.engine, wanted, taken: Mutex::default() };
    let report = run.finish(&sampler)?;
    if report.summary.ending == Ending::Interrupted {
        return Err(OfficeError::Unsupported("The check was stopped."));
    }

    let Heard { faulty, changed, warnings } = std::mem::take(&mut *lock(&heard));
    let (keys, samples) = std::mem::take(&mut *lock(&sampler.taken)).into_iter().unzip();
    let check = Check {
        id: new_id(),
        at: Timestamp::now(),
        basis,
        report: brief_report(&report.summary, &report.input),
        first_rows: if is_secret { None } else { first_rows(&spec) },
        samples: keys,
        warnings,
        changed_listed: changed.len(),
    };
    let mut rejects = [faulty, changed].concat();
    rejects.sort_by_key(|reject| reject.line);
    Ok(Findings { check, rejects, samples })
}

/// Keeps the first documents that pass through an engine, with their keys.
struct Sampler<'a> {
    engine: &'a dyn RenderEngine,
    wanted: usize,
    taken: Mutex<Vec<(String, Vec<u8>)>>,
}

impl RenderEngine for Sampler<'_> {
    fn render_batch(&self, manifests: &[Manifest]) -> Result<Vec<RenderResult>, EngineError> {
        let results = self.engine.render_batch(manifests)?;
        let mut taken = lock(&self.taken);
        for (manifest, result) in manifests.iter().zip(&results) {
            // A document is rendered again when its provisional number changes.
            let place = taken.iter().position(|(key, _)| key == manifest.key());
            match (&result.outcome, place) {
                (Ok(document), Some(place)) => taken[place].1.clone_from(&document.bytes),
                (Ok(document), None) if taken.len() < self.wanted => {
                    taken.push((manifest.key().into(), document.bytes.clone()));
                }
                _ => {}
            }
        }
        Ok(results)
    }

    fn max_batch_size(&self) -> usize {
        self.engine.max_batch_size()
    }

    fn is_available(&self) -> bool {
        self.engine.is_available()
    }
}

/// The first sound rows as the reader gives them, before they are grouped.
fn first_rows(spec: &Spec) -> Option<FirstRows> {
    let mut options = spec.reading.clone();
    (options.group, options.same, options.format) = (false, Vec::new(), spec.format());
    let rows = Rows::from_reader(Cursor::new(spec.content.clone()?), &options).ok()?;
    let records = rows.map_while(Result::ok).filter_map(|item| match item {
        Item::Record(record) => Some(record),
        Item::Reject(_) => None,
    });
    let mut first = FirstRows::default();
    for record in records.take(FIRST_ROWS) {
        let Cells(cells) = serde_json::from_str(record.data.get()).ok()?;
        if first.rows.is_empty() {
            first.columns = cells.iter().take(COLUMNS).map(|(name, _)| name.clone()).collect();
        }
        let cell = |column: &String| cells.iter().find(|(name, _)| name == column).map(|(_, text)| text.clone());
        first.rows.push((record.line, first.columns.iter().map(|column| cell(column).unwrap_or_default()).collect()));
    }
    Some(first).filter(|first| !first.rows.is_empty())
}

/// A record's fields in their order, each with the start of its text.
struct Cells(Vec<(String, String)>);

impl<'de> Deserialize<'de> for Cells {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Cells {
    type Value = Self;

    fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("a record")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((name, value)) = map.next_entry::<String, &RawValue>()? {
            let text = serde_json::from_str::<String>(value.get()).unwrap_or_else(|_| value.get().into());
            self.0.push((name, text.chars().take(CELL_CHARACTERS).collect()));
        }
        Ok(self)
    }
}
