//! How an output's documents have been finished, so that a run which forgets a step is noticed. It is one row.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::RunError;
use super::task::{Job, Prior, Step};
use crate::Manifest;
use crate::audit::REPORT_FILE;
use crate::commit::{Committer, read_all};
use crate::finish::{SIGNED, TIME_STAMPED};
use crate::ledger::{Changes, Ledger, Table};

const ROW: &str = "finishing";
/// As they are stored and told.
const STEPS: [&str; 5] = ["an e-invoice", "a filter", "a password", "a signature", "a time stamp"];

/// What any document of an output has had.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Precedent {
    steps: BTreeSet<String>,
    /// The fields that passwords were made from.
    pub password_fields: BTreeSet<String>,
}

impl Precedent {
    /// What the ledger says. One that knows of no finishing, as after its loss, learns from the last report.
    pub fn recall(ledger: &mut Ledger, committer: &dyn Committer) -> Result<Self, RunError> {
        if let Some(stored) = ledger.get_one(Table::Output, ROW)? {
            return Ok(stored);
        }
        let report = read_all(committer, REPORT_FILE)?.and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok());
        let report = report.filter(|report| report["records"]["issued"].as_u64() > Some(0)).unwrap_or_default();
        let options = &report["input"]["options"];
        let has = ["e_invoice", "filter", "password_fields"].map(|name| !options[name].is_null());
        let recalled = Self {
            steps: steps(has, options["signature"].as_str()).map(String::from).collect(),
            password_fields: BTreeSet::deserialize(&options["password_fields"]).unwrap_or_default(),
        };
        if recalled != Self::default() {
            ledger.commit(Changes::new().put(Table::Output, ROW, &recalled))?;
        }
        Ok(recalled)
    }
}

fn steps(
    [invoice, filter, password]: [bool; 3],
    signature: Option<&str>,
) -> impl Iterator<Item = &'static str> + use<> {
    let has =
        [invoice, filter, password, matches!(signature, Some(SIGNED | TIME_STAMPED)), signature == Some(TIME_STAMPED)];
    STEPS.into_iter().zip(has).filter_map(|(step, has)| has.then_some(step))
}

fn steps_of(manifest: &Manifest) -> impl Iterator<Item = &'static str> + use<> {
    let has = [manifest.e_invoice.is_some(), manifest.filter.is_some(), manifest.password.is_some()];
    steps(has, manifest.signature_policy())
}

/// Keeps the precedent up to date during a run.
pub(super) struct Watch {
    precedent: Precedent,
    /// The steps of earlier runs whose lack has not been told.
    expected: BTreeSet<String>,
}

impl Watch {
    pub(super) fn new(ledger: &mut Ledger) -> Result<Self, RunError> {
        let precedent: Precedent = ledger.get_one(Table::Output, ROW)?.unwrap_or_default();
        Ok(Self { expected: precedent.steps.clone(), precedent })
    }

    /// For when another may have added to the precedent.
    pub(super) fn reload(&mut self, ledger: &mut Ledger) -> Result<(), RunError> {
        Self::new(ledger).map(|now| self.precedent = now.precedent)
    }

    /// Takes in the jobs that have a document, and gives a warning if new or reissued ones lack a step.
    pub(super) fn note<'j>(
        &mut self,
        ledger: &mut Ledger,
        jobs: impl Iterator<Item = &'j Job>,
        password_fields: &[String],
    ) -> Result<Option<String>, RunError> {
        let (mut now, mut lacking) = (self.precedent.clone(), Vec::new());
        for job in jobs {
            now.steps.extend(steps_of(&job.manifest).map(String::from));
            if job.manifest.password.is_some() {
                now.password_fields.extend(password_fields.iter().cloned());
            }
            if job.step == Step::Reissue || matches!(job.prior, Prior::Nothing) {
                let is_lacking = |step: &&str| steps_of(&job.manifest).all(|own| own != *step);
                lacking.extend(STEPS.into_iter().filter(is_lacking).filter(|step| self.expected.remove(*step)));
            }
        }
        if now != self.precedent {
            ledger.commit(Changes::new().put(Table::Output, ROW, &now))?;
            self.precedent = now;
        }
        let lacking = lacking.join(" and ");
        Ok((!lacking.is_empty())
            .then(|| format!("earlier documents in this output have {lacking}, and this run issues some without")))
    }
}
