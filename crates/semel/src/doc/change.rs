//! `semel doc restore`, `void`, `erase` and `resolve`.

use std::process::ExitCode;

use semel_documents::resolve_deliveries;
use semel_stream::archive::{Query, Status};
use semel_stream::ledger::Access;
use serde_json::json;

use super::{Choice, Found, Shelf, find, renderer};
use crate::exit;
use crate::render::some_keys;
use crate::terminal::{Consent, Format, counted, harmless, say};

#[derive(clap::Args)]
pub(super) struct WithdrawArgs {
    #[command(flatten)]
    choice: Choice,
    /// Why. It stays in the output for good, so keep personal data out of it
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
    #[command(flatten)]
    consent: Consent,
}

/// Say whether ambiguous or refused deliveries happened. As unsent, they are tried again
#[derive(clap::Args)]
pub(super) struct ResolveArgs {
    #[command(flatten)]
    choice: Choice,
    /// What you have found out
    #[arg(long = "as", value_name = "WAS")]
    outcome: Outcome,
    /// How you know
    #[arg(long, value_name = "TEXT", default_value = "settled with semel doc resolve")]
    note: String,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Outcome {
    /// It is not sent again
    Sent,
    /// The next run that delivers sends it
    Unsent,
}

const NONE_NAMED: &str = "name the documents by their keys, or with a filter such as --where";

pub(super) fn restore(shelf: &Shelf, choice: &Choice, format: Format) -> exit::Outcome {
    let mut archive = shelf.open(Access::Write)?;
    let Found { keys, is_certain } = choice.keys(&mut archive)?;
    let done = archive.restore(&keys, &renderer())?;
    archive.into_ledger().close()?;
    done.failed.iter().for_each(|cause| say(&format!("not restored: {cause}")));
    done.displaced.iter().for_each(|name| say(&format!("The altered bytes are kept as {name}")));
    let mut text: String =
        done.restored.iter().map(|name| format!("restored: {}\n", harmless(name.as_str()))).collect();
    let (restored, failed) = (done.restored.len(), done.failed.len());
    text += &format!("{} intact; {restored} restored, {failed} not\n", counted(done.intact, "file"));
    format.show(&done, text)?;
    Ok(if failed == 0 && is_certain { ExitCode::SUCCESS } else { exit::FINDINGS.into() })
}

pub(super) fn withdraw(shelf: &Shelf, args: &WithdrawArgs, status: Status, format: Format) -> exit::Outcome {
    let mut archive = shelf.open(Access::Write)?;
    let Found { keys, is_certain } = args.choice.keys(&mut archive)?;
    if keys.is_empty() {
        return Err(NONE_NAMED.into());
    }
    let (is_void, note) = (status == Status::Void, args.note.as_deref());
    let action = if is_void { "void, for good," } else { "erase, for good, every file and record of" };
    args.consent.require(format_args!("{action} {}", some_keys(&keys)))?;
    let count = if is_void { archive.void(&keys, note) } else { archive.erase(&keys, note) }?;
    // A file that has no receipt may be this key's too, under another name.
    let is_certain = is_certain && (is_void || find(&mut archive, &Query::default(), |_| true)?);
    let open_rejects = archive.ledger().dead_letter_count()?;
    archive.into_ledger().close()?;
    let (name, verb) = if is_void { ("voided", "Voided") } else { ("erased", "Erased") };
    format.done(&json!({name: count, "keys": keys}), format_args!("{verb} {}.", counted(count, "document")))?;
    if !is_void {
        say("Your input files, backups and older versions in a bucket still have the data.");
        if open_rejects > 0 && args.choice.has_filter() {
            say("A filter finds no rejected row. If one in semel-rejects.csv is theirs, erase it by its key.");
        }
    }
    Ok(if is_certain { ExitCode::SUCCESS } else { exit::FINDINGS.into() })
}

pub(super) fn resolve(shelf: &Shelf, args: &ResolveArgs, format: Format) -> exit::Outcome {
    let Found { mut keys, is_certain } = args.choice.keys(&mut shelf.open(Access::Preview)?)?;
    if keys.is_empty() {
        return Err(format!("{NONE_NAMED} or --delivery ambiguous").into());
    }
    let were_sent = args.outcome == Outcome::Sent;
    let settled = resolve_deliveries(
        &shelf.out,
        shelf.state.as_deref(),
        &keys,
        &args.choice.query().channel,
        were_sent,
        &args.note,
    )?;
    let (count, was) = (counted(settled.len() as u64, "document"), if were_sent { "sent" } else { "unsent" });
    format.done(&json!({"resolved": settled}), format_args!("Resolved {count} as {was}."))?;
    let settled: std::collections::HashSet<_> = settled.iter().collect();
    keys.retain(|key| !settled.contains(key));
    if !keys.is_empty() {
        say(&format!("There was nothing to resolve for {}. For another channel, add --channel.", some_keys(&keys)));
    }
    Ok(if keys.is_empty() && is_certain { ExitCode::SUCCESS } else { exit::FINDINGS.into() })
}
