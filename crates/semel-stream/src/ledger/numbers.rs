//! The numbers that have been given, and what became of each. The output holds a copy, which outlives the ledger.

use std::collections::{BTreeSet, HashMap};

use serde::{Deserialize, Serialize};

use super::{Changes, Ledger, LedgerError, Table};
use crate::OutputKey;
use crate::commit::{CommitError, Committer, read_all};
use crate::record::Number;

/// Every number that was given and its fate, as JSON Lines.
pub const NUMBERS_FILE: &str = "semel-numbers.jsonl";
pub(crate) const NUMBERS_HEADING: &str = r#"{"format_version":1}"#;
/// The rows of [`Table::Number`] that start so are each an [`Allotment`], in the order of series and count.
pub(crate) const ALLOTMENTS: &str = "n:";
/// Present once the ledger may have missed numbers. It holds the series whose next number has been stated since.
pub(crate) const DOUBT_ROW: &str = "doubt";

/// In the order in which one can follow another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Fate {
    /// It was given under a ledger that is gone, and nothing says to whom.
    Lost,
    /// Its document is not committed yet.
    Reserved,
    Issued,
    Void,
    Erased,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Allotment {
    #[serde(flatten)]
    pub number: Number,
    pub fate: Fate,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<OutputKey>,
}

pub(crate) fn allotment_row(number: &Number) -> String {
    format!("{ALLOTMENTS}{}\u{1f}{:020}", number.series, number.n)
}

/// Holds the [`Number`] of a key that has no receipt.
pub(crate) fn grant_row(key: &str) -> String {
    format!("key:{key}")
}

/// Holds the name of the number's allotment. Two series may spell a number alike.
pub(crate) fn spelling_row(number: &str) -> String {
    format!("text:{number}")
}

/// Holds the series' next count.
pub(crate) fn series_row(series: &str) -> String {
    format!("series:{series}")
}

impl Allotment {
    /// Stores a number that is new to the ledger, and the highest of its series.
    pub(crate) fn add(&self, changes: &mut Changes) {
        let Number { number, series, n } = &self.number;
        changes.put(Table::Number, &series_row(series), &(n + 1));
        changes.put(Table::Number, &spelling_row(number), &allotment_row(&self.number));
        if let (Some(key), Fate::Reserved | Fate::Issued) = (&self.key, self.fate) {
            changes.put(Table::Number, &grant_row(key), &self.number);
        }
        self.update(changes);
    }

    pub(crate) fn update(&self, changes: &mut Changes) {
        changes.put(Table::Number, &allotment_row(&self.number), self);
    }

    /// The lines of the output's list, or the number of one that cannot be read.
    pub(crate) fn listed(committer: &dyn Committer) -> Result<Vec<Result<Self, usize>>, CommitError> {
        let bytes = read_all(committer, NUMBERS_FILE)?.unwrap_or_default();
        let lines = bytes.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).zip(1..);
        let lines = lines.filter(|(line, _)| !line.is_empty() && *line != NUMBERS_HEADING.as_bytes());
        Ok(lines.map(|(line, at)| serde_json::from_slice(line).map_err(|_| at)).collect())
    }
}

impl Ledger {
    /// For a ledger that may have missed numbers. It takes over those that the output lists, and gives no new one
    /// until it is told where to go on: a run that died may have given more than the list has.
    pub(super) fn doubt_numbers(
        &mut self,
        committer: &dyn Committer,
        changes: &mut Changes,
    ) -> Result<(), LedgerError> {
        changes.put(Table::Number, DOUBT_ROW, &BTreeSet::<String>::new());
        let mut nexts = HashMap::new();
        for theirs in Allotment::listed(committer)?.into_iter().flatten() {
            let ours = self.get_one::<Allotment>(Table::Number, &allotment_row(&theirs.number))?;
            if ours.as_ref().is_some_and(|ours| ours.fate >= theirs.fate) {
                continue;
            }
            if let Some(key) = ours
                .and_then(|ours| ours.key)
                .filter(|key| theirs.fate > Fate::Issued || theirs.key.as_ref() != Some(key))
            {
                let row = grant_row(&key);
                if !changes.writes.rows.contains_key(&(Table::Number, row.clone())) {
                    changes.remove(Table::Number, &row);
                }
            }
            theirs.add(changes);
            let next = nexts.entry(series_row(&theirs.number.series)).or_insert(0);
            *next = (theirs.number.n + 1).max(*next);
        }
        for (row, next) in nexts {
            changes.put(Table::Number, &row, &self.get_one(Table::Number, &row)?.unwrap_or(0).max(next));
        }
        Ok(())
    }
}
