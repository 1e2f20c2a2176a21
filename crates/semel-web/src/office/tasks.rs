//! Starting a task on a thread of its own, and storing how it ended.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::{self, JoinHandle};

use semel_documents::{Controls, Error, Event};
use semel_stream::archive::Paper;
use serde_json::{Value, json};

use super::check::{self, Findings};
use super::notes::{Ending, Kind, Notes, Outcome, Task, new_id};
use super::{Live, Office, OfficeError, lock};

const NOT_KEPT: &str = "The file has passwords in it, so it was not kept through the restart. Drop it here again.";

pub(super) struct Worker {
    task: Task,
    progress: Arc<Progress>,
    thread: JoinHandle<()>,
}

#[derive(Default)]
pub(super) struct Progress {
    pub stop: Arc<AtomicBool>,
    /// A run that gives up sets `stop` too.
    was_asked: AtomicBool,
    done: AtomicU64,
    /// 0 while it is unknown.
    of: AtomicU64,
}

/// What a task hands back.
pub(super) enum Done {
    Checked(Box<Findings>),
    Acted(Box<Outcome>),
}

impl Progress {
    pub(super) fn was_asked_to_stop(&self) -> bool {
        self.was_asked.load(Ordering::Relaxed)
    }

    /// Those that stop with it, and tell it and then `listener` what happens.
    pub(super) fn controls(self: &Arc<Self>, listener: impl Fn(&Event<'_>) + Send + Sync + 'static) -> Controls {
        let progress = Arc::clone(self);
        let mut controls = Controls::default().on_event(move |event| {
            progress.note(&event);
            listener(&event);
        });
        controls.stop = Arc::clone(&self.stop);
        controls
    }

    fn note(&self, event: &Event<'_>) {
        let (done, of) = match *event {
            Event::Progress { counts, estimate, .. } => (counts.documents, estimate.unwrap_or(0)),
            Event::Handled { done, of, .. } => (done, of),
            _ => return,
        };
        self.done.store(done, Ordering::Relaxed);
        self.of.store(of, Ordering::Relaxed);
    }
}

impl Worker {
    pub(super) fn progress(&self) -> [(String, Value); 3] {
        let Progress { stop, done, of, .. } = &*self.progress;
        let (done, of) = (done.load(Ordering::Relaxed), of.load(Ordering::Relaxed));
        [
            ("done".into(), json!(done)),
            ("of".into(), json!((of > 0).then_some(of.max(done)))),
            ("is_stopping".into(), json!(stop.load(Ordering::Relaxed))),
        ]
    }

    fn stop(&self) {
        self.progress.was_asked.store(true, Ordering::Relaxed);
        self.progress.stop.store(true, Ordering::Relaxed);
    }
}

impl Live {
    /// Abandons a check. No other task gives way.
    pub(super) fn give_way(&mut self) -> Result<(), OfficeError> {
        self.worker.take_if(|worker| worker.task.kind == Kind::Check).inspect(Worker::stop);
        self.require_idle()
    }

    pub(super) fn require_idle(&self) -> Result<(), OfficeError> {
        if self.worker.is_some() || self.is_closing { Err(OfficeError::Busy) } else { Ok(()) }
    }
}

impl Office {
    /// The notes, after dealing with what a restart has cut short. A check is begun again. Whatever issues or sends
    /// is not, since the person must see what is left of it first.
    pub(super) fn recall(self: &Arc<Self>, live: &mut Live) -> Result<Notes, OfficeError> {
        let mut notes = self.read()?;
        if notes.upload.is_none() {
            live.secret_input = None;
        }
        if live.require_idle().is_err() {
            return Ok(notes);
        }
        let cut = notes.task.take();
        if let Some(task) = cut.as_ref().filter(|task| task.kind != Kind::Check) {
            notes.outcome = Some(Outcome::new(task, Ending::Cut));
        }
        if notes.upload.is_some() && self.has_passwords() && live.secret_input.is_none() {
            self.set.intake.clear()?;
            notes = Notes { refusal: Some(NOT_KEPT.into()), outcome: notes.outcome, ..Notes::default() };
            self.write(&mut notes)?;
        } else if notes.upload.is_some() && notes.check.is_none() && notes.refusal.is_none() {
            self.start_check(live, &mut notes)?;
        } else if cut.is_some() {
            self.write(&mut notes)?;
        }
        Ok(notes)
    }

    pub(super) fn start_check(self: &Arc<Self>, live: &mut Live, notes: &mut Notes) -> Result<(), OfficeError> {
        let upload = notes.upload.as_ref().ok_or(OfficeError::Outdated)?;
        let (spec, task) = match self.spec_for(live, upload) {
            // An erasure was cut short after it had removed the input.
            Err(OfficeError::Outdated) => return self.write(notes),
            spec => (spec?, Task::new(new_id(), Kind::Check, &upload.by)),
        };
        (notes.check, notes.refusal) = (None, None);
        self.start(live, notes, task, move |office, _, progress| {
            Ok(Done::Checked(check::run(&office.set, spec, progress)?.into()))
        })
    }

    pub(super) fn start(
        self: &Arc<Self>,
        live: &mut Live,
        notes: &mut Notes,
        task: Task,
        work: impl FnOnce(&Self, &Task, &Arc<Progress>) -> Result<Done, OfficeError> + Send + 'static,
    ) -> Result<(), OfficeError> {
        live.require_idle()?;
        notes.task = Some(task.clone());
        self.write(notes)?;
        if notes.task.is_none() {
            return Err(OfficeError::Outdated);
        }
        let progress = Arc::<Progress>::default();
        let (office, its_task, its_progress) = (Arc::clone(self), task.clone(), Arc::clone(&progress));
        let thread = thread::Builder::new().name("office".into()).spawn(move || {
            let done = catch_unwind(AssertUnwindSafe(|| work(&office, &its_task, &its_progress)));
            let done = done.unwrap_or_else(|_| Err(OfficeError::Fault("semel met an error of its own".into())));
            if let Err(error) = office.conclude(&its_task, done) {
                tracing::warn!(set = %office.set.name, %error, "the end of a task could not be stored");
            }
        })?;
        live.worker = Some(Worker { task, progress, thread });
        Ok(())
    }

    fn conclude(self: &Arc<Self>, task: &Task, done: Result<Done, OfficeError>) -> Result<(), OfficeError> {
        let mut live = lock(&self.live);
        live.worker.take_if(|worker| worker.task.id == task.id);
        self.tally.forget();
        let mut notes = self.read()?;
        if notes.task.take_if(|stored| stored.id == task.id).is_none() {
            return Ok(());
        }
        match done {
            _ if live.is_closing && task.kind == Kind::Check => {}
            Ok(Done::Checked(findings)) => {
                let Findings { check, rejects, samples } = *findings;
                self.set.intake.put(Paper::Rejects, &serde_json::to_vec(&rejects)?)?;
                for (index, sample) in samples.iter().enumerate() {
                    self.set.intake.put(Paper::Sample(index), sample)?;
                }
                notes.check = Some(check);
            }
            Ok(Done::Acted(mut outcome)) => {
                if live.is_closing && outcome.ending == Ending::Stopped {
                    outcome.ending = Ending::Cut;
                }
                notes.outcome = Some(*outcome);
            }
            Err(OfficeError::Refused(error)) if matches!(*error, Error::PasswordForgotten { .. }) => {
                self.set.intake.clear()?;
                notes = Notes { refusal: Some(error.to_string()), ..Notes::default() };
            }
            Err(error) if task.kind == Kind::Check => notes.refusal = Some(error.to_string()),
            Err(error) => {
                notes.outcome = Some(Outcome { cause: Some(error.to_string()), ..Outcome::new(task, Ending::Failed) });
            }
        }
        self.write(&mut notes)?;
        self.recall(&mut live).map(drop)
    }

    /// Asks the task with this id to finish what it has in hand, and to begin nothing more.
    pub(crate) fn stop(&self, id: &str) {
        lock(&self.live).worker.iter().filter(|worker| worker.task.id == id).for_each(Worker::stop);
    }

    /// Stops the task, and starts no other. Wait for the result, so that no message is left in doubt.
    pub(crate) fn close(&self) -> Option<JoinHandle<()>> {
        let mut live = lock(&self.live);
        live.is_closing = true;
        live.worker.take().inspect(Worker::stop).map(|worker| worker.thread)
    }
}
