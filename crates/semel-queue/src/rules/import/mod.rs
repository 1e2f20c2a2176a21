//! Turning what bunqueue has stored into a store of ours.
//!
//! The caller reads bunqueue's tables and hands over each row as a MessagePack map. Jobs are placed by the same code as
//! any other, and options pass the same parser as a client's, so an imported store holds nothing that a broker could
//! not have written itself. No timer runs and no event is made.

mod fields;
mod holdings;
mod job;
mod links;
mod notes;
mod settings;

use std::fmt;

use fastrand::Rng;

use self::fields::Fields;
pub use self::holdings::{Counts, Holdings};
pub use self::notes::Note;
use self::notes::{Notes, Remark};
use super::{Done, Local, Ruled, Tx};
use crate::Config;
use crate::overlay::Cache;
use crate::store::{Changes, Snapshot, StoreError};

/// What a row describes. Rows must come in this order, and their keys are spelled as the protocol spells them.
///
/// The entries of a map under `more` count as the row's own. A row with the key `damaged` is left behind.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Table {
    /// A queue's pause, limits and policies.
    Queue,
    /// A group's pause and limits.
    Group,
    /// A schedule.
    Schedule,
    /// A job. Each id comes once, and of two jobs that are due at the same time the earlier row runs first.
    Job,
    /// What is left of a job that was removed as it completed.
    Completion,
    /// A child's final failure, as its parent knows it.
    ChildFailure,
    /// A job that has children or dependencies, with those that it is `awaiting`.
    Links,
    /// A line of a job's log.
    LogLine,
    /// How many of a queue's jobs ever completed or failed.
    Total,
    /// The same for one minute, the earliest first.
    Minute,
}

/// Fills an empty store from rows.
pub struct Intake {
    local: Local,
    cache: Cache,
    now: i64,
    notes: Notes,
    jobs_left_behind: u64,
}

impl Intake {
    /// An intake at `now`, in Unix milliseconds. A pattern that names no time zone is given `timezone`.
    pub fn new(timezone: Option<String>, now: i64) -> Self {
        let local = Local::new(Config { timezone, ..Config::default() }, Rng::with_seed(0));
        Self { local, cache: Cache::default(), now, notes: Notes::default(), jobs_left_behind: 0 }
    }

    /// What to write for these rows. `store` must show the changes of every earlier call. After an error, drop both.
    pub fn take(&mut self, store: &mut dyn Snapshot, rows: &[(Table, Vec<u8>)]) -> Result<Changes, StoreError> {
        let mut tx = Tx::new(store, &mut self.cache, &mut self.local, self.now, &|_| false)?;
        for (table, row) in rows {
            let (fields, mut remarks) = (Fields::of(row), Vec::new());
            match tx.attempt(|tx| tx.import(*table, &fields, &mut remarks))? {
                Ok(()) => remarks.into_iter().for_each(|(remark, name)| self.notes.add(remark, name)),
                Err(refusal) => {
                    self.jobs_left_behind += u64::from(*table == Table::Job);
                    self.notes.add(Remark::refused(*table), format!("{}: {refusal}", fields.label()));
                }
            }
            tx.db.keep();
        }
        Ok(tx.db.finish())
    }

    /// How many rows of [`Table::Job`] did not become jobs.
    pub fn jobs_left_behind(&self) -> u64 {
        self.jobs_left_behind
    }

    /// What was left behind or will differ.
    pub fn into_notes(self) -> Vec<Note> {
        self.notes.into_vec()
    }
}

impl fmt::Debug for Intake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Intake").field("now", &self.now).finish_non_exhaustive()
    }
}

/// What to note about a row if it is taken, each with the name of its subject.
type Remarks = Vec<(Remark, String)>;

impl Tx<'_> {
    fn import(&mut self, table: Table, row: &Fields<'_>, remarks: &mut Remarks) -> Ruled<()> {
        if let Some(column) = row.text("damaged") {
            refuse!("its {column} cannot be read");
        }
        match table {
            Table::Queue => self.import_queue(row, remarks),
            Table::Group => self.import_group(row),
            Table::Schedule => self.import_schedule(row, remarks),
            Table::Job => self.import_job(row, remarks),
            Table::Completion => self.import_completion(row),
            Table::ChildFailure => self.import_child_failure(row),
            Table::Links => self.import_links(row, remarks),
            Table::LogLine => Ok(self.import_log_line(row)?),
            Table::Total => self.import_total(row),
            Table::Minute => self.import_minute(row),
        }
    }

    fn import_log_line(&mut self, row: &Fields<'_>) -> Done {
        let Some(job) = self.find(&row.id("id"))? else { return Ok(()) };
        let [level, message] = ["level", "message"].map(|key| row.text(key).unwrap_or_default());
        self.append_log(job, row.time("timestamp").unwrap_or(self.now), &level, &message)
    }
}
