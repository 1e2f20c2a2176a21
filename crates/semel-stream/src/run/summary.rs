//! What a run did, and when it should give up.

use std::collections::{BTreeMap, BTreeSet};

use semel_core::Digest;
use serde::Serialize;

use crate::Finding;
use crate::record::{Sums, Totals};

/// Enough records to tell a broken template from a bad patch of input.
const RECORDS_BEFORE_GIVING_UP: u64 = 200;
/// Timeouts are judged sooner, because each takes minutes.
pub(super) const TIMEOUTS_BEFORE_GIVING_UP: u64 = 4;
const NEARLY_ALL_PERCENT: u64 = 98;

/// Every record settled so far: `documents` is `rendered + reused + rejected`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Counts {
    /// Records settled.
    pub documents: u64,
    /// Documents that this run wrote.
    pub rendered: u64,
    /// Documents that were there already, and rows that repeat another.
    pub reused: u64,
    /// Records that became dead letters.
    pub rejected: u64,
    /// Of `rendered`, those that replaced an issued document.
    pub reissued: u64,
    /// Of `rejected`, those that would have altered an issued document.
    pub altered: u64,
    /// Of `rejected`, those that ran out of time.
    pub timed_out: u64,
}

impl Counts {
    /// `waiting` records are not counted yet, and have not failed.
    pub(super) fn is_hopeless(&self, waiting: u64, expect_altered: bool) -> bool {
        let failed = self.rejected - if expect_altered { self.altered } else { 0 };
        let is_nearly_all = |part: u64| part * 100 >= (self.documents + waiting) * NEARLY_ALL_PERCENT;
        (self.documents >= RECORDS_BEFORE_GIVING_UP && is_nearly_all(failed))
            || (self.documents >= TIMEOUTS_BEFORE_GIVING_UP && is_nearly_all(self.timed_out))
    }
}

/// How a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Ending {
    /// Every record of the input is settled.
    Complete,
    /// It took [`RunOptions::limit`](super::RunOptions::limit) records, and there were more.
    Limited,
    /// It was told to stop.
    Interrupted,
    /// It stopped because 98% of 200 or more records were rejected, or 98% of 4 or more timed out.
    GaveUp,
}

/// A finding, and the record whose document has it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PageWarning {
    /// The record's key.
    pub key: String,
    /// Its line in the input.
    pub line: u64,
    /// What is wrong, and on which page.
    #[serde(flatten)]
    pub finding: Finding,
}

/// The result of a run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Summary {
    /// How it ended.
    pub ending: Ending,
    /// What became of its records.
    pub counts: Counts,
    /// The keys of issued documents that a complete input did not hold, in order.
    pub vanished: Vec<String>,
    /// In a run that delivers: the keys of issued documents that it could not offer, because their records are absent
    /// or no longer the same. A document that is known only from `SHA256SUMS` stands here by its file name.
    pub unoffered: Vec<String>,
    /// Those of `unoffered` whose keys this input has.
    pub held_back: Vec<String>,
    /// The keys of [`RunOptions::only`](super::RunOptions::only) that the input does not have.
    pub not_found: Vec<String>,
    /// How many records were passed over, because their documents are void or erased. They count as reused.
    pub withdrawn: u64,
    /// How many of the output's documents are void. They are in no total.
    pub void: u64,
    /// How many of this input's documents were not offered because of [`Unrecorded::Sent`](super::Unrecorded::Sent).
    pub assumed_delivered: u64,
    /// How many rejects are open, those of earlier runs included.
    pub open_rejects: u64,
    /// How many documents have been issued into the output, by any run.
    pub issued: u64,
    /// Totals over the documents of this input that were rendered or reused.
    pub input_totals: Option<Totals>,
    /// Totals over every document in the output that was issued or reused with the same sums.
    pub totals: Option<Totals>,
    /// The digests of each file and font behind this input's documents.
    pub sources: BTreeMap<String, BTreeSet<Digest>>,
    /// The first 1,000 findings on the pages of this input's documents, the reused ones too, by line.
    pub warnings: Vec<PageWarning>,
    /// How many of this input's documents have a finding.
    pub documents_with_warnings: u64,
}

impl Summary {
    pub(super) fn new(sums: Option<&Sums>) -> Self {
        Self {
            ending: Ending::Complete,
            counts: Counts::default(),
            vanished: Vec::new(),
            unoffered: Vec::new(),
            held_back: Vec::new(),
            not_found: Vec::new(),
            withdrawn: 0,
            void: 0,
            assumed_delivered: 0,
            open_rejects: 0,
            issued: 0,
            input_totals: sums.map(Sums::zero),
            totals: None,
            sources: BTreeMap::new(),
            warnings: Vec::new(),
            documents_with_warnings: 0,
        }
    }
}
