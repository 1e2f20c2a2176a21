//! A set's office: one upload at a time, its check, and one task that issues or sends.
//!
//! All of it is stored in the output and read from there each time, so a reload or a restart finds it as it was, and
//! an erasure by another process takes effect at once. Everything here blocks.

mod check;
mod error;
mod issue;
mod notes;
mod sending;
mod tally;
mod tasks;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use jiff::Timestamp;
use semel_documents::Spec;
use semel_stream::archive::Paper;
use semel_stream::audit::PastReject;
use serde_json::{Value, json};

pub(crate) use self::check::is_change;
pub(crate) use self::error::OfficeError;
use self::notes::{FORMAT_VERSION, Notes, Upload, new_id};
pub(crate) use self::notes::{Kind, Reading};
use self::sending::{Plans, Tests};
use self::tally::Tally;
use self::tasks::Worker;
use crate::Set;

pub(crate) const UPLOAD_BYTES: usize = 50 << 20;
const NAME_CHARACTERS: usize = 200;

pub(crate) struct Office {
    pub set: Arc<Set>,
    /// Held from reading the notes to writing them.
    live: Mutex<Live>,
    plans: Mutex<Plans>,
    tests: Mutex<Tests>,
    tally: Arc<Tally>,
}

#[derive(Default)]
struct Live {
    worker: Option<Worker>,
    /// An upload with passwords, which is never stored.
    secret_input: Option<Arc<[u8]>>,
    is_closing: bool,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Office {
    pub(crate) fn new(set: Arc<Set>) -> Self {
        Self { set, live: Mutex::default(), plans: Mutex::default(), tests: Mutex::default(), tally: Arc::default() }
    }

    fn takes_uploads(&self) -> bool {
        self.set.spec.template.is_some() && self.set.spec.query.is_none()
    }

    fn has_passwords(&self) -> bool {
        self.set.spec.password.is_some()
    }

    /// All that the page shows.
    pub(crate) fn view(self: &Arc<Self>) -> Result<Value, OfficeError> {
        let mut live = lock(&self.live);
        let Notes { upload, check, refusal, task, outcome, .. } = self.recall(&mut live)?;
        let mut task = json!(task);
        if let (Some(task), Some(worker)) = (task.as_object_mut(), &live.worker) {
            task.extend(worker.progress());
        }
        drop(live);
        let office = Arc::clone(self);
        let deliveries = self.tally.get(move || office.count_deliveries());
        Ok(json!({
            "takes_uploads": self.takes_uploads(), "sends": self.set.carriers().next().is_some(),
            "mails": self.set.sends.iter().any(|send| send.mail.is_some()),
            "upload": upload, "check": check, "refusal": refusal, "task": task, "outcome": outcome,
            "deliveries": deliveries,
        }))
    }

    /// Keeps `bytes` in place of the upload with the id `replaces`, and starts to check them.
    pub(crate) fn upload(
        self: &Arc<Self>,
        name: &str,
        bytes: Arc<[u8]>,
        replaces: Option<&str>,
        by: &str,
    ) -> Result<(), OfficeError> {
        if !self.takes_uploads() {
            return Err(OfficeError::Unsupported("This set is not made from a spreadsheet."));
        } else if bytes.is_empty() {
            return Err(OfficeError::Invalid("The file is empty.".into()));
        }
        let mut live = lock(&self.live);
        self.make_room(&mut live, replaces)?;
        self.set.intake.put(Paper::Input, if self.has_passwords() { &[] } else { &bytes[..] })?;
        let upload = Upload {
            id: new_id(),
            name: label(name),
            size_bytes: bytes.len(),
            at: Timestamp::now(),
            by: by.into(),
            reading: Reading::default(),
        };
        live.secret_input = self.has_passwords().then_some(bytes);
        self.start_check(&mut live, &mut Notes { upload: Some(upload), ..Notes::default() })
    }

    /// Removes the upload with this id, with all that was found out about it.
    pub(crate) fn discard(&self, upload: &str) -> Result<(), OfficeError> {
        let mut live = lock(&self.live);
        if self.read()?.upload.is_none() { Ok(()) } else { self.make_room(&mut live, Some(upload)) }
    }

    fn make_room(&self, live: &mut Live, upload: Option<&str>) -> Result<(), OfficeError> {
        if self.read()?.upload.is_some_and(|there| Some(there.id.as_str()) != upload) {
            return Err(OfficeError::Outdated);
        }
        live.give_way()?;
        live.secret_input = None;
        Ok(self.set.intake.clear()?)
    }

    /// Checks the upload again, read as `reading` says.
    pub(crate) fn check_again(self: &Arc<Self>, id: &str, reading: Reading) -> Result<(), OfficeError> {
        reading.apply(&mut Spec::default()).map_err(|error| OfficeError::Invalid(error.to_string()))?;
        let mut live = lock(&self.live);
        let mut notes = self.recall(&mut live)?;
        notes.upload.as_mut().filter(|upload| upload.id == id).ok_or(OfficeError::Outdated)?.reading = reading;
        live.give_way()?;
        self.start_check(&mut live, &mut notes)
    }

    /// What the check with this id would reject, by line.
    pub(crate) fn rejects(&self, check: &str) -> Result<Vec<PastReject>, OfficeError> {
        Ok(serde_json::from_slice(&self.paper_of(check, Paper::Rejects)?)?)
    }

    pub(crate) fn sample(&self, check: &str, index: usize) -> Result<Vec<u8>, OfficeError> {
        self.paper_of(check, Paper::Sample(index))
    }

    fn paper_of(&self, id: &str, paper: Paper) -> Result<Vec<u8>, OfficeError> {
        let _live = lock(&self.live);
        let check = self.read()?.check.filter(|check| check.id == id).ok_or(OfficeError::Outdated)?;
        if matches!(paper, Paper::Sample(index) if index >= check.samples.len()) {
            return Err(OfficeError::NotFound("The check has no such sample.".into()));
        }
        self.set.intake.get(paper)?.ok_or(OfficeError::Outdated)
    }

    /// The set's spec for its upload. Nothing is delivered, left out or replaced unless a task says so.
    fn spec_for(&self, live: &Live, upload: &Upload) -> Result<Spec, OfficeError> {
        let mut spec = self.set.spec.clone();
        let content = match self.has_passwords() {
            true => live.secret_input.clone(),
            false => self.set.intake.get(Paper::Input)?.map(Arc::from),
        };
        (spec.rows, spec.content) = (upload.name.clone().into(), Some(content.ok_or(OfficeError::Outdated)?));
        (spec.then, spec.limit, spec.only) = (None, None, Vec::new());
        (spec.overwrite, spec.dry_run) = (false, false);
        upload.reading.apply(&mut spec).map_err(|error| OfficeError::Invalid(error.to_string()))?;
        Ok(spec)
    }

    fn read(&self) -> Result<Notes, OfficeError> {
        let Some(bytes) = self.set.intake.get(Paper::Notes)? else { return Ok(Notes::default()) };
        let stored: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        if stored["format_version"].as_u64().is_some_and(|version| version > FORMAT_VERSION.into()) {
            return Err(OfficeError::Unsupported("A later version of semel has used this set. Upgrade semel."));
        }
        // Nothing that was issued or sent depends on them, so damaged notes cost only another upload.
        Ok(serde_json::from_value(stored).unwrap_or_default())
    }

    fn write(&self, notes: &mut Notes) -> Result<(), OfficeError> {
        notes.format_version = FORMAT_VERSION;
        self.set.intake.put(Paper::Notes, &serde_json::to_vec(notes)?)?;
        // An erasure has come between.
        if notes.upload.is_some() && !self.set.intake.has(Paper::Input)? {
            *notes = Notes::default();
            self.set.intake.clear()?;
        }
        Ok(())
    }
}

/// The last part of whatever a browser calls the file.
fn label(name: &str) -> String {
    let last = name.rsplit(['/', '\\']).next().unwrap_or_default();
    let characters: Vec<_> = last.chars().filter(|character| !character.is_control()).collect();
    let label: String = characters[characters.len().saturating_sub(NAME_CHARACTERS)..].iter().collect();
    if label.trim_matches(['.', ' ', '-']).is_empty() { "upload".into() } else { label }
}
