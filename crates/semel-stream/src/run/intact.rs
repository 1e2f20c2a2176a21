//! What a receipt and a file's size cannot say of a document that seems intact: whether its XML is there, whether it
//! still has the same password, and what it exported.

use semel_core::Digest;

use super::task::{Job, Prior};
use super::{LocalIssuer, Records, RunError, RunOptions};
use crate::commit::{in_parallel, read_all};
use crate::ledger::archive::Recipe;
use crate::ledger::{Entry, Ledger, Table};
use crate::record::PASSWORD_OPTION;

/// Makes each job outdated that needs a render after all, and gives the others their exports if sums wait for them.
pub(super) fn confirm(
    local: &LocalIssuer<'_>,
    ledger: &mut Ledger,
    options: &RunOptions,
    jobs: &mut [&mut Job],
) -> Result<(), RunError> {
    let with_xml = intact(jobs, |_, entry| entry.receipt.xml.clone());
    if !with_xml.is_empty() {
        let sizes = local.committer.sizes(&with_xml.iter().map(|(_, xml)| &xml.key).collect::<Vec<_>>())?;
        for ((index, _), _) in with_xml.iter().zip(sizes).filter(|((_, xml), size)| *size != Some(xml.size_bytes)) {
            outdate(jobs[*index], None);
        }
    }

    // Nothing of a password is stored, so only the file can tell.
    let locked = intact(jobs, |job, entry| Some((job.manifest.password.clone()?, entry.receipt.clone())));
    let verdicts = in_parallel(&locked, |(_, (password, receipt))| {
        let bytes = read_all(local.committer, receipt.target.key.as_str())?.unwrap_or_default();
        let opens = || local.unlock.zip(password.text()).and_then(|(unlock, text)| unlock(&bytes, text)).is_some();
        Ok((Digest::of(&bytes) == receipt.sha256).then(opens))
    })?;
    for ((index, _), opens) in locked.iter().zip(verdicts).filter(|(_, opens)| *opens != Some(true)) {
        outdate(jobs[*index], opens.map(|_| PASSWORD_OPTION));
    }

    let exporting = intact(jobs, |job, entry| {
        let is_needed = job.awaits_exports() || (options.records == Records::Archived && !entry.is_archived);
        (entry.has_exports && is_needed).then(|| Recipe::row(job.manifest.key(), entry.revision))
    });
    let rows: Vec<_> = exporting.iter().map(|(_, row)| row.as_str()).collect();
    for ((index, _), recipe) in exporting.iter().zip(ledger.get::<Recipe>(Table::Recipe, &rows)?) {
        match recipe {
            Some(recipe) => jobs[*index].exports = recipe.exports,
            None => outdate(jobs[*index], None),
        }
    }
    Ok(())
}

/// What `pick` takes from each intact job, with the job's place.
fn intact<T>(jobs: &[&mut Job], pick: impl Fn(&Job, &Entry) -> Option<T>) -> Vec<(usize, T)> {
    let picked = |(index, job): (usize, &&mut Job)| match &job.prior {
        Prior::Intact(entry) => Some((index, pick(job, entry)?)),
        _ => None,
    };
    jobs.iter().enumerate().filter_map(picked).collect()
}

fn outdate(job: &mut Job, change: Option<&str>) {
    if let Prior::Intact(entry) = std::mem::take(&mut job.prior) {
        let changes = Vec::from_iter(change.map(String::from));
        job.prior = Prior::Outdated { entry, has_same_record: changes.is_empty(), changes };
    }
}
