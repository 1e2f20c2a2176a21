//! Compares an output with its own `SHA256SUMS`.

use std::collections::BTreeSet;
use std::io::BufReader;

use semel_core::Digest;
use serde::{Deserialize, Serialize};

use super::{REJECTS_FILE, REPORT_FILE, REPORT_FORMAT_VERSION, SUMS_FILE};
use crate::commit::{CommitError, Committer, digests};
use crate::sums::SumsFile;

/// What [`verify`] found. Each list holds file names, in order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Verification {
    /// How many documents are there with the listed digest.
    pub intact: u64,
    /// Listed, and not there.
    pub missing: Vec<String>,
    /// There with other bytes than listed.
    pub altered: Vec<String>,
    /// There, and not listed.
    pub extra: Vec<String>,
}

impl Verification {
    /// Whether nothing is missing, altered or extra.
    pub fn is_clean(&self) -> bool {
        self.missing.is_empty() && self.altered.is_empty() && self.extra.is_empty()
    }
}

/// The check could not be made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum VerifyError {
    /// No run has left its proof here.
    #[error("{0} has no {SUMS_FILE}; is it the output of a run? If that run was cut short, run it again")]
    NoSums(String),
    /// This line of the list is not a digest and a name.
    #[error("line {0} of {SUMS_FILE} is not a SHA-256 followed by a file name; the list itself has been altered")]
    MalformedSums(usize),
    /// The report has this format version, which is newer than this code.
    #[error("{REPORT_FILE} has format version {0}; check it with a newer semel")]
    NewerReport(u32),
    /// The output could not be read.
    #[error(transparent)]
    Commit(#[from] CommitError),
}

/// Reads every document and names those that are missing, altered or extra. The list of sums and the rejects are
/// themselves checked against the report.
pub fn verify(committer: &dyn Committer) -> Result<Verification, VerifyError> {
    let listed = read_sums(committer)?;
    let mut found = Verification::default();
    let names: Vec<_> = listed.iter().map(|(name, _)| name.as_str()).collect();
    for ((name, expected), actual) in listed.iter().zip(digests(committer, &names)?) {
        found.intact += u64::from(found.compare(name, *expected, actual));
    }
    check_report(committer, &mut found)?;

    let mut present: BTreeSet<_> = committer.list()?.into_iter().collect();
    for name in listed.iter().map(|(name, _)| name.as_str()).chain([SUMS_FILE, REJECTS_FILE, REPORT_FILE]) {
        present.remove(name);
    }
    found.extra = present.into_iter().collect();
    found.missing.sort();
    found.altered.sort();
    Ok(found)
}

impl Verification {
    fn compare(&mut self, name: &str, expected: Digest, actual: Option<Digest>) -> bool {
        match actual {
            Some(actual) if actual == expected => return true,
            Some(_) => self.altered.push(name.into()),
            None => self.missing.push(name.into()),
        }
        false
    }
}

fn read_sums(committer: &dyn Committer) -> Result<Vec<(String, Digest)>, VerifyError> {
    let sums = SumsFile::read(committer)?.ok_or_else(|| VerifyError::NoSums(committer.location()))?;
    let entries = sums.entries().map(|entry| entry.map(|(name, sha256)| (name.to_owned(), sha256)));
    entries.collect::<Result<_, _>>().map_err(VerifyError::MalformedSums)
}

fn check_report(committer: &dyn Committer, found: &mut Verification) -> Result<(), VerifyError> {
    #[derive(Deserialize)]
    struct Report {
        format_version: u32,
        #[serde(default)]
        files: std::collections::BTreeMap<String, Digest>,
    }

    match committer.read(REPORT_FILE)?.map(|report| serde_json::from_reader::<_, Report>(BufReader::new(report))) {
        None => found.missing.push(REPORT_FILE.into()),
        Some(Err(error)) if error.is_io() => return Err(CommitError::storage("read", REPORT_FILE, error).into()),
        Some(Ok(report)) if report.format_version > REPORT_FORMAT_VERSION => {
            return Err(VerifyError::NewerReport(report.format_version));
        }
        Some(Ok(report)) if report.files.contains_key(SUMS_FILE) => {
            for (name, expected) in report.files {
                found.compare(&name, expected, committer.digest(&name)?);
            }
        }
        Some(_) => found.altered.push(REPORT_FILE.into()),
    }
    Ok(())
}
