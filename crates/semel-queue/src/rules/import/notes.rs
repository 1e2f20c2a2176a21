//! What an import tells its user, besides the counts.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Table;

/// How many subjects a note names.
const NAMES: usize = 1000;

/// Something that did not come along, or that will be different.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Note {
    /// A word for it that scripts can match.
    pub code: &'static str,
    /// Whether work or a setting was left behind, so that someone must act.
    pub lost: bool,
    /// What it is about, and what to do.
    pub text: &'static str,
    /// How many things it concerns, if that can be known.
    pub count: Option<u64>,
    /// The first thousand of them.
    pub names: Vec<String>,
}

impl Note {
    /// A note about things that have no names, and whose absence costs no work.
    pub fn new(code: &'static str, text: &'static str, count: Option<u64>) -> Self {
        Self { code, lost: false, text, count, names: Vec::new() }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Remark {
    JobRefused,
    LinksRefused,
    ScheduleRefused,
    SettingRefused,
    HistoryRefused,
    Interrupted,
    InterruptedForGood,
    Orphaned,
    ScheduleWithoutZone,
    RepeatWithoutZone,
    OptionCut,
}

impl Remark {
    pub(super) fn refused(table: Table) -> Self {
        match table {
            Table::Job => Self::JobRefused,
            Table::Completion | Table::ChildFailure | Table::Links => Self::LinksRefused,
            Table::Schedule => Self::ScheduleRefused,
            Table::Queue | Table::Group => Self::SettingRefused,
            Table::LogLine | Table::Total | Table::Minute => Self::HistoryRefused,
        }
    }

    fn note(self) -> Note {
        let (code, text) = match self {
            Self::JobRefused => ("jobs_left_behind", "Jobs that semel cannot hold stay behind"),
            Self::LinksRefused => {
                ("links_left_behind", "Links between jobs stay behind, so a job that waits for them will not run")
            }
            Self::ScheduleRefused => ("schedules_left_behind", "Schedules that semel cannot hold stay behind"),
            Self::SettingRefused => ("settings_left_behind", "Settings that semel cannot hold stay behind"),
            Self::HistoryRefused => ("statistics_left_behind", "Statistics that semel cannot hold stay behind"),
            Self::Interrupted => {
                ("interrupted", "Jobs that were running will run again, and the interrupted run counts as an attempt")
            }
            Self::InterruptedForGood => (
                "interrupted_for_good",
                "Jobs that were running their last attempt become dead letters; retry those that had no effect",
            ),
            Self::Orphaned => ("orphaned", "Jobs wait for a job that no longer exists, and will go on waiting"),
            Self::ScheduleWithoutZone => (
                "schedules_without_zone",
                "Schedules name no time zone: bunqueue read them in its machine's, and semel reads them in UTC",
            ),
            Self::RepeatWithoutZone => (
                "repeats_without_zone",
                "Repeating jobs name no time zone: bunqueue read them in its machine's, and semel reads them in UTC",
            ),
            Self::OptionCut => {
                ("options_cut", "Options beyond semel's limits are set to the nearest value within them")
            }
        };
        Note { lost: self <= Self::SettingRefused, ..Note::new(code, text, Some(0)) }
    }
}

#[derive(Default)]
pub(super) struct Notes(BTreeMap<Remark, Note>);

impl Notes {
    pub(super) fn add(&mut self, remark: Remark, name: String) {
        let note = self.0.entry(remark).or_insert_with(|| remark.note());
        note.count = note.count.map(|count| count + 1);
        if note.names.len() < NAMES {
            note.names.push(name);
        }
    }

    pub(super) fn into_vec(self) -> Vec<Note> {
        self.0.into_values().collect()
    }
}
