//! Compares an output with its own `SHA256SUMS`.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::io::BufReader;
use std::thread;
use std::time::Duration;

use semel_core::Digest;
use serde::{Deserialize, Serialize};

use super::amendment::is_amended;
use super::{
    FINISHED_FILE, NUMBERS_FILE, REJECTS_FILE, REPORT_FILE, REPORT_FORMAT_VERSION, SUMS_FILE, WITHDRAWN_FILE,
    is_unsent_list,
};
use crate::OutputKey;
use crate::commit::{CommitError, Committer, digests, in_parallel, read_all};
use crate::finish::FinishedLine;
use crate::ledger::marks::{MarksFile, Status};
use crate::ledger::numbers::{Allotment, Fate};
use crate::sums::SumsFile;

/// How long a single document may be in place before the proof has it: in a folder, and where lists are written whole.
const LAG_IN_FOLDER: Duration = Duration::from_millis(250);
const LAG_ELSEWHERE: Duration = Duration::from_secs(2);
/// How often the check is made while the proof changes under it.
const MAX_PASSES: usize = 20;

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
    /// Those of the missing and the altered that were signed or encrypted, and so cannot be made again.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unrestorable: Vec<String>,
    /// There, and not listed.
    pub extra: Vec<String>,
    /// How many files of earlier revisions are there with their digests.
    #[serde(skip_serializing_if = "is_zero")]
    pub superseded: u64,
    /// How many of the documents are void.
    #[serde(skip_serializing_if = "is_zero")]
    pub void: u64,
    /// How many documents were erased.
    #[serde(skip_serializing_if = "is_zero")]
    pub erased: u64,
    /// How many numbers are listed.
    #[serde(skip_serializing_if = "is_zero")]
    pub numbers: u64,
    /// How many of them were given under a ledger that is lost, to documents that nothing names.
    #[serde(skip_serializing_if = "is_zero")]
    pub lost_numbers: u64,
    /// How many XML e-invoices are there, with their digests, beside documents.
    #[serde(skip_serializing_if = "is_zero")]
    pub xml: u64,
    /// For each signer, how many documents have a signature of theirs that holds.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub signed: BTreeMap<String, u64>,
    /// Each number that is missing, repeated or without its document, and each signature, void or erasure that does not
    /// hold.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub faults: Vec<String>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Verification {
    /// Whether nothing is missing, altered, extra or at fault.
    pub fn is_clean(&self) -> bool {
        self.missing.is_empty() && self.altered.is_empty() && self.extra.is_empty() && self.faults.is_empty()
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
    /// The proof never held still, and no pass was clean.
    #[error("{0} is being added to all the time, so its proof could not be checked; try again when it is quieter")]
    Changing(String),
    /// The output could not be read.
    #[error(transparent)]
    Commit(#[from] CommitError),
}

/// Reads every document and names those that are missing, altered or extra. The lists and the files of earlier
/// revisions are checked against the report, and the numbers, voids and erasures against the documents.
///
/// Single documents may be issued meanwhile. A finding counts only if the proof has held still around it, and otherwise
/// the check is made again, without reading the documents that were intact.
pub fn verify(committer: &dyn Committer) -> Result<Verification, VerifyError> {
    let mut intact = HashMap::new();
    for _ in 0..MAX_PASSES {
        let report = read_all(committer, REPORT_FILE)?;
        let found = pass(committer, &mut intact);
        let has_extra = match &found {
            Ok(found) if !found.is_clean() => found.extra.iter().any(|name| name.ends_with(".pdf")),
            Err(VerifyError::MalformedSums(_)) => false,
            _ => return found,
        };
        let holds_still = || Ok::<_, CommitError>(read_all(committer, REPORT_FILE)? == report);
        if (has_extra || report.as_deref().is_some_and(is_amended)) && holds_still()? {
            thread::sleep(if committer.scheme() == "file" { LAG_IN_FOLDER } else { LAG_ELSEWHERE });
        }
        if holds_still()? {
            return found;
        }
    }
    Err(VerifyError::Changing(committer.location()))
}

/// `intact` has the documents that need not be read again, and gains those that are found so.
fn pass(committer: &dyn Committer, intact: &mut HashMap<String, Digest>) -> Result<Verification, VerifyError> {
    let listed = read_sums(committer)?;
    let mut found = Verification::default();
    let names: Vec<_> = listed.iter().map(|(name, _)| name.as_str()).collect();
    let companions: HashSet<String> =
        names.iter().filter_map(|&name| Some(OutputKey::reserved(name).xml()?.into())).collect();
    let unread = listed.iter().filter(|(name, digest)| intact.get(name) != Some(digest));
    let unread: Vec<_> = unread.map(|(name, _)| name.as_str()).collect();
    let read: HashMap<_, _> = unread.iter().copied().zip(digests(committer, &unread)?).collect();
    for (name, expected) in &listed {
        let is_intact = read.get(name.as_str()).is_none_or(|&actual| found.compare(name, *expected, actual));
        intact.extend(is_intact.then(|| (name.clone(), *expected)));
        *if companions.contains(name) { &mut found.xml } else { &mut found.intact } += u64::from(is_intact);
    }
    let own = check_report(committer, &mut found)?;
    check_marks(committer, &listed, &mut found)?;
    check_numbers(Allotment::listed(committer)?, &names.into_iter().collect(), &mut found);

    let mut present: BTreeSet<_> = committer.list()?.into_iter().collect();
    for name in listed.iter().map(|(name, _)| name.as_str()).chain([SUMS_FILE, REJECTS_FILE, REPORT_FILE]).chain(own) {
        present.remove(name);
    }
    found.extra = present.into_iter().filter(|name| !is_unsent_list(name)).collect();
    found.missing.sort();
    found.altered.sort();
    if !(found.missing.is_empty() && found.altered.is_empty()) {
        let unique = FinishedLine::listed(committer)?.into_iter().filter(|line| line.finish.is_unique());
        let is_lost =
            |name: &String| [&found.missing, &found.altered].iter().any(|list| list.binary_search(name).is_ok());
        found.unrestorable = unique.map(|line| line.file.into()).filter(is_lost).collect();
        found.unrestorable.sort();
    }
    Ok(found)
}

/// Like [`verify`], and has `signer_of` check each document that was issued with a signature: it gives the signer's name,
/// or says why the signature does not hold.
pub fn verify_with(
    committer: &dyn Committer,
    signer_of: &(dyn Fn(&[u8]) -> Result<String, String> + Sync),
) -> Result<Verification, VerifyError> {
    let mut found = verify(committer)?;
    let mut signed = FinishedLine::listed(committer)?;
    signed.retain(|line| line.finish.is_signed);
    let check = |line: &FinishedLine| Ok(read_all(committer, line.file.as_str())?.map(|pdf| signer_of(&pdf)));
    for (line, verdict) in signed.iter().zip(in_parallel(&signed, check)?) {
        match verdict {
            Some(Ok(signer)) => *found.signed.entry(signer).or_default() += 1,
            Some(Err(cause)) => found.faults.push(format!("the signature of {} does not hold: {cause}", line.file)),
            None => {}
        }
    }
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

fn check_marks(
    committer: &dyn Committer,
    listed: &[(String, Digest)],
    found: &mut Verification,
) -> Result<(), VerifyError> {
    let marks = match MarksFile::read(committer) {
        Err(CommitError::Unusable { reason, .. }) => {
            found.faults.push(reason);
            return Ok(());
        }
        marks => marks?,
    };
    let digests: HashSet<_> = listed.iter().map(|(_, digest)| digest).filter(|_| !marks.is_empty()).collect();
    for mark in marks {
        let (is_void, is_listed) = (mark.status == Status::Void, mark.sha256.last().map(|last| digests.contains(last)));
        *if is_void { &mut found.void } else { &mut found.erased } += 1;
        match is_listed {
            Some(false) if is_void => {
                found.faults.push(format!("{} is void, and not listed", mark.key.unwrap_or_default()))
            }
            Some(true) if !is_void => found.faults.push(format!("a document that was erased at {} is listed", mark.at)),
            _ => {}
        }
    }
    Ok(())
}

fn check_numbers(lines: Vec<Result<Allotment, usize>>, files: &HashSet<&str>, found: &mut Verification) {
    let mut allotments = Vec::new();
    for line in lines {
        match line {
            Ok(allotment) => allotments.push(allotment),
            Err(line) => found.faults.push(format!("line {line} of {NUMBERS_FILE} cannot be read")),
        }
    }
    allotments.sort_by(|one, other| (&one.number.series, one.number.n).cmp(&(&other.number.series, other.number.n)));
    found.numbers = allotments.len() as u64;
    found.lost_numbers = allotments.iter().filter(|allotment| allotment.fate == Fate::Lost).count() as u64;
    let (mut spellings, mut before) = (HashSet::new(), None::<&Allotment>);
    for this @ Allotment { number, fate, key, file } in &allotments {
        let (text, last) =
            (&number.number, before.replace(this).map(|it| &it.number).filter(|it| it.series == number.series));
        let fault = match (fate, last) {
            _ if !spellings.insert(text) || last.is_some_and(|last| last.n == number.n) => "is given twice".into(),
            (_, Some(last)) if last.n + 1 < number.n => format!("follows {} after a gap", last.number),
            (Fate::Reserved, _) => {
                format!("is reserved for {}, which has no document", key.as_deref().unwrap_or_default())
            }
            (Fate::Issued, _) if !file.as_ref().is_some_and(|file| files.contains(file.as_str())) => {
                "is issued, and its document is not listed".into()
            }
            _ => continue,
        };
        found.faults.push(format!("the number {text} {fault}"));
    }
}

/// Returns the further lists that the report speaks for.
fn check_report(committer: &dyn Committer, found: &mut Verification) -> Result<Vec<&'static str>, VerifyError> {
    #[derive(Deserialize)]
    struct Report {
        format_version: u32,
        #[serde(default)]
        files: BTreeMap<String, Digest>,
    }

    match committer.read(REPORT_FILE)?.map(|report| serde_json::from_reader::<_, Report>(BufReader::new(report))) {
        None => found.missing.push(REPORT_FILE.into()),
        Some(Err(error)) if error.is_io() => return Err(CommitError::storage("read", REPORT_FILE, error).into()),
        Some(Ok(report)) if report.format_version > REPORT_FORMAT_VERSION => {
            return Err(VerifyError::NewerReport(report.format_version));
        }
        Some(Ok(report)) if report.files.contains_key(SUMS_FILE) => {
            let names: Vec<_> = report.files.keys().map(String::as_str).collect();
            for ((name, &expected), actual) in report.files.iter().zip(digests(committer, &names)?) {
                found.superseded += u64::from(found.compare(name, expected, actual) && name.ends_with(".pdf"));
            }
            return Ok([NUMBERS_FILE, WITHDRAWN_FILE, FINISHED_FILE]
                .into_iter()
                .filter(|name| names.contains(name))
                .collect());
        }
        Some(_) => found.altered.push(REPORT_FILE.into()),
    }
    Ok(Vec::new())
}
