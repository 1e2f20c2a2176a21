//! The lists beside the documents: their sums, their numbers, their seals, the rejects, and what was withdrawn.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};

use semel_core::Digest;
use serde_json::json;
use tempfile::NamedTempFile;

use super::{FINISHED_FILE, NUMBERS_FILE, REJECTS_FILE, SUMS_FILE, WITHDRAWN_FILE, write_rejects};
use crate::OutputKey;
use crate::commit::Committer;
use crate::finish::FINISHED_HEADING;
use crate::ledger::archive::Kept;
use crate::ledger::balance::{Balance, Hasher, Tail};
use crate::ledger::marks::MarksFile;
use crate::ledger::numbers::{ALLOTMENTS, Allotment, NUMBERS_HEADING};
use crate::ledger::{Binding, Ledger, Table, to_json};
use crate::run::RunError;

/// Brings every list up to date. Returns the new balance, and the digests of the lists and of the files that are kept.
pub(super) fn write(
    ledger: &mut Ledger,
    committer: &dyn Committer,
) -> Result<(Balance, BTreeMap<String, Digest>), RunError> {
    let mut files = BTreeMap::new();
    files.extend(write_marks(ledger, committer)?.map(|digest| (WITHDRAWN_FILE.into(), digest)));
    let balance = match ledger.balance.take().map(|balance| append(ledger, committer, balance)).transpose()?.flatten() {
        Some(balance) => balance,
        None => rewrite(ledger, committer)?,
    };
    files.extend(digests(&balance));
    let rejects = publish(committer, REJECTS_FILE, |out| Ok(write_rejects(out, &ledger.dead_letters()?)?))?;
    files.insert(REJECTS_FILE.into(), rejects);
    for row in ledger.scan::<Kept>(Table::Kept, "") {
        let (name, kept) = row?;
        files.extend(kept.is_made.then_some((name, kept.sha256)));
    }
    Ok((balance, files))
}

/// Those of the lists that grow with each document.
pub(super) fn digests(balance: &Balance) -> impl Iterator<Item = (String, Digest)> {
    let tails = [Some(&balance.sums), balance.numbers.as_ref(), balance.finished.as_ref()];
    let named = [SUMS_FILE, NUMBERS_FILE, FINISHED_FILE].into_iter().zip(tails);
    named.filter_map(|(name, tail)| Some((name.into(), tail?.sha256)))
}

/// `None` if nothing was ever withdrawn.
pub(crate) fn write_marks(ledger: &mut Ledger, committer: &dyn Committer) -> Result<Option<Digest>, RunError> {
    let marks = MarksFile::of(ledger.marks()?);
    if marks.documents.is_empty() {
        return Ok(None);
    }
    let (file, tail) = draft(|out| Ok(writeln!(out, "{:#}", json!(marks))?))?;
    ledger.publish_held(committer, WITHDRAWN_FILE, file.path())?;
    Ok(Some(tail.sha256))
}

/// `None` if the lists must be written whole after all.
fn append(ledger: &mut Ledger, committer: &dyn Committer, balance: Balance) -> Result<Option<Balance>, RunError> {
    let Some(sums) = balance.sums.extended(balance.added[0].as_bytes()) else { return Ok(None) };
    ledger.announce_sums(Some(balance.sums.sha256), sums.sha256)?;
    extend(committer, balance)
}

/// The same without telling the ledger, which must be able to account for each new line after a crash.
pub(super) fn extend(committer: &dyn Committer, balance: Balance) -> Result<Option<Balance>, RunError> {
    let [sums_added, numbers_added, finished_added] = &balance.added;
    let Some(sums) = balance.sums.extended(sums_added.as_bytes()) else { return Ok(None) };
    let (mut numbers, mut finished) = (balance.numbers.clone(), balance.finished.clone());
    for (name, tail, added) in
        [(NUMBERS_FILE, &mut numbers, numbers_added), (FINISHED_FILE, &mut finished, finished_added)]
    {
        if !added.is_empty() {
            let Some(old) = tail.take() else { return Ok(None) };
            *tail = old.extended(added.as_bytes());
            if tail.is_none() || !committer.append(name, old.size_bytes, added.as_bytes())? {
                return Ok(None);
            }
        }
    }
    let is_done =
        sums_added.is_empty() || committer.append(SUMS_FILE, balance.sums.size_bytes, sums_added.as_bytes())?;
    Ok(is_done.then(|| Balance { sums, numbers, finished, added: Default::default(), ..balance }))
}

/// The numbers and seals go first, so that no document is listed without them.
fn rewrite(ledger: &mut Ledger, committer: &dyn Committer) -> Result<Balance, RunError> {
    let (mut has_numbers, mut issued) = (false, 0);
    let (file, numbers) = draft(|out| {
        writeln!(out, "{NUMBERS_HEADING}")?;
        for row in ledger.scan::<Allotment>(Table::Number, ALLOTMENTS) {
            has_numbers = true;
            writeln!(out, "{}", to_json(&row?.1))?;
        }
        Ok(())
    })?;
    if has_numbers {
        ledger.publish_held(committer, NUMBERS_FILE, file.path())?;
    }
    let mut has_seals = committer.sizes(&[&OutputKey::reserved(FINISHED_FILE)])? != [None];
    let (file, sums) = draft(|out| {
        for row in ledger.scan::<Binding>(Table::Name, "") {
            if let Some(listing) = row?.1.issued {
                issued += 1;
                has_seals |= listing.finish.is_some();
                out.write_all(listing.sums_lines().as_bytes())?;
            }
        }
        Ok(())
    })?;
    let finished = has_seals.then(|| write_seals(ledger, committer)).transpose()?;
    ledger.publish_sums(committer, file.path(), sums.sha256)?;
    Ok(Balance {
        issued,
        totals: None,
        sums,
        numbers: has_numbers.then_some(numbers),
        finished,
        added: Default::default(),
    })
}

fn write_seals(ledger: &mut Ledger, committer: &dyn Committer) -> Result<Tail, RunError> {
    let (file, tail) = draft(|out| {
        writeln!(out, "{FINISHED_HEADING}")?;
        for row in ledger.scan::<Binding>(Table::Name, "") {
            let line = row?.1.issued.and_then(|listing| listing.finished_line());
            out.write_all(line.unwrap_or_default().as_bytes())?;
        }
        Ok(())
    })?;
    ledger.publish_held(committer, FINISHED_FILE, file.path())?;
    Ok(tail)
}

pub(crate) fn publish(
    committer: &dyn Committer,
    name: &str,
    write: impl FnOnce(&mut dyn Write) -> Result<(), RunError>,
) -> Result<Digest, RunError> {
    let (file, tail) = draft(write)?;
    committer.publish(name, file.path())?;
    Ok(tail.sha256)
}

fn draft(write: impl FnOnce(&mut dyn Write) -> Result<(), RunError>) -> Result<(NamedTempFile, Tail), RunError> {
    let file = NamedTempFile::new()?;
    let mut out = BufWriter::new(file.as_file());
    write(&mut out)?;
    out.flush()?;
    drop(out);
    let mut hasher = Hasher::default();
    io::copy(&mut File::open(file.path())?, &mut hasher)?;
    Ok((file, hasher.into()))
}
