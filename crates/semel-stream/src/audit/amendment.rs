//! Keeping the proof true for single documents. They amend the last run's report, which is kept once as it was.

use std::collections::BTreeMap;

use semel_core::Digest;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::proof::refresh_lists;
use super::{REPORT_FILE, lists, reports};
use crate::commit::{Committer, read_all};
use crate::ledger::balance::Balance;
use crate::ledger::{Changes, Ledger};
use crate::record::Totals;
use crate::run::RunError;

const AMENDED: &str = "amended";

/// Whether single documents have been added since the run that wrote `report`.
pub(super) fn is_amended(report: &[u8]) -> bool {
    serde_json::from_slice::<BTreeMap<String, &RawValue>>(report).is_ok_and(|parts| parts.contains_key(AMENDED))
}

/// Adds to the lists what `balance` has gained, in a time that does not grow with them, and returns whether it could.
/// If so, `changes` gets the new balance. Each added document must have its intent in the ledger.
pub(crate) fn extend_proof(
    ledger: &mut Ledger,
    committer: &dyn Committer,
    balance: Balance,
    changes: &mut Changes,
) -> Result<bool, RunError> {
    if balance.added[0].is_empty() {
        changes.put_balance(&balance);
        return Ok(true);
    }
    let Some(balance) = lists::extend(committer, balance)? else { return Ok(false) };
    let old = read_all(committer, REPORT_FILE)?.unwrap_or_default();
    // What it says of the run may be long, and is copied unread.
    let Ok(parts) = serde_json::from_slice::<BTreeMap<String, &RawValue>>(&old) else { return Ok(false) };
    let files = parts.get("files").and_then(|files| serde_json::from_str::<Map<String, Value>>(files.get()).ok());
    let Some(mut files) = files else { return Ok(false) };
    files.extend(lists::digests(&balance).map(|(name, digest)| (name, json!(digest))));

    if !parts.contains_key(AMENDED) {
        reports::keep(ledger, committer, &old)?;
    }
    let news = [
        (AMENDED, json!(true)),
        ("documents_in_output", json!(balance.issued)),
        ("files", json!(files)),
        ("totals", json!(balance.totals)),
    ];
    let news = news.map(|(name, value)| (name, format!("{value:#}").replace('\n', "\n  ")));
    let mut texts: BTreeMap<_, _> = parts.iter().map(|(name, value)| (name.as_str(), value.get())).collect();
    texts.extend(news.iter().map(|(name, text)| (*name, text.as_str())));
    let lines: Vec<_> = texts.into_iter().map(|(name, text)| format!("  {}: {text}", json!(name))).collect();
    let text = format!("{{\n{}\n}}\n", lines.join(",\n"));
    // Mostly only digits change. Should a crash tear the file, there is no balance yet, and so it is written again.
    if text.len() != old.len() || !committer.overwrite(REPORT_FILE, Digest::of(&old), text.as_bytes())? {
        lists::publish(committer, REPORT_FILE, |out| Ok(out.write_all(text.as_bytes())?))?;
    }
    changes.put_balance(&balance).know_sums(balance.sums.sha256);
    Ok(true)
}

/// Writes every list whole, with totals of the same fields as `like`.
pub(crate) fn rewrite_proof(
    ledger: &mut Ledger,
    committer: &dyn Committer,
    like: Option<Totals>,
) -> Result<(), RunError> {
    ledger.balance = None;
    let (mut report, balance) = refresh_lists(ledger, committer, like)?;
    match std::mem::replace(&mut report[AMENDED], json!(true)) {
        Value::Null => reports::succeed(ledger, committer, &report)?,
        _ => reports::replace(committer, &report)?,
    }
    Ok(ledger.put_balance(&balance)?)
}
