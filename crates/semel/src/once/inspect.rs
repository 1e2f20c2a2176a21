//! `semel once list` and `semel once show`.

use std::process::ExitCode;

use semel_once::{Filter, Record, State};
use serde::Serialize;

use super::Database;
use super::Name;
use crate::exit;
use crate::terminal::{harmless, print, print_result};

/// List operations, by scope and key
#[derive(clap::Args)]
#[command(after_help = "Example:\n  semel once list --state ambiguous")]
pub(super) struct ListArgs {
    /// Only this scope
    #[arg(long)]
    scope: Option<String>,
    /// Only this key
    #[arg(long)]
    key: Option<String>,
    /// Only this state: running, done, retryable, failed or ambiguous
    #[arg(long)]
    state: Option<State>,
    /// Print a JSON object a line
    #[arg(long)]
    json: bool,
}

/// Show all that is known about one operation
#[derive(clap::Args)]
#[command(after_help = "Example:\n  semel once show --scope payroll --key 2026-12")]
pub(super) struct ShowArgs {
    #[command(flatten)]
    name: Name,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

pub(super) async fn list(args: ListArgs, mut database: Database) -> exit::Outcome {
    let mut filter = Filter::default();
    if let Some(scope) = args.scope {
        filter = filter.scope(scope);
    }
    if let Some(state) = args.state {
        filter = filter.state(state);
    }
    let mut header = !args.json;
    loop {
        let mut page = semel_once::list(&mut database, &filter).await?;
        let Some(last) = page.last() else { return Ok(ExitCode::SUCCESS) };
        filter = filter.after(last);
        page.retain(|record| args.key.as_ref().is_none_or(|key| *key == record.id.key));
        let text = if args.json { json_lines(&page)? } else { table(&page, &mut header) };
        if !print(text)? {
            return Ok(ExitCode::SUCCESS);
        }
    }
}

fn json_lines(records: &[Record]) -> serde_json::Result<String> {
    records.iter().map(|record| Ok(harmless(&serde_json::to_string(record)?) + "\n")).collect()
}

fn table(records: &[Record], header_due: &mut bool) -> String {
    let row = |record: &Record| {
        let updated = format!("{:.0}", record.updated_at);
        [state(record), record.attempt.to_string(), updated, harmless(&record.id.scope), harmless(&record.id.key)]
    };
    let header = !records.is_empty() && std::mem::take(header_due);
    let header = header.then(|| ["STATE", "ATTEMPT", "UPDATED", "SCOPE", "KEY"].map(String::from));
    let rows: Vec<_> = header.into_iter().chain(records.iter().map(row)).collect();
    let width = rows.iter().map(|[_, _, _, scope, _]| scope.chars().count()).max().unwrap_or(0);
    let line = |[state, attempt, updated, scope, key]: &[String; 5]| {
        format!("{state:9}  {attempt:7}  {updated:20}  {scope:width$}  {key}\n")
    };
    rows.iter().map(line).collect()
}

pub(super) async fn show(args: ShowArgs, database: Database) -> exit::Outcome {
    #[derive(Serialize)]
    struct Shown<'a> {
        #[serde(flatten)]
        record: &'a Record,
        result: Option<&'a str>,
    }

    let record = args.name.find(database).await?;
    let result = record.result.as_deref().map(String::from_utf8_lossy);
    if args.json {
        let json = serde_json::to_string(&Shown { record: &record, result: result.as_deref() })?;
        return print_result(harmless(&json) + "\n");
    }
    let fields = [
        ("scope", Some(record.id.scope.clone())),
        ("key", Some(record.id.key.clone())),
        ("state", Some(state(&record))),
        ("attempt", Some(record.attempt.to_string())),
        ("provider key", record.provider_key.clone()),
        ("fingerprint", Some(record.fingerprint.to_string())),
        ("started", Some(record.started_at.to_string())),
        ("updated", Some(record.updated_at.to_string())),
        ("lease ends", (record.state == State::Running).then(|| record.lease_until.to_string())),
        ("expires", Some(record.expires_at.map_or("never".to_owned(), |time| time.to_string()))),
        ("failure", record.failure.clone()),
        ("note", record.note.clone()),
        ("metadata", (!record.metadata.is_empty()).then(|| serde_json::json!(record.metadata).to_string())),
        ("result", result.map(String::from)),
    ];
    let line = |(name, value): (&str, Option<String>)| Some(format!("{name:12}  {}\n", harmless(&value?)));
    print_result(fields.into_iter().filter_map(line).collect::<String>())
}

fn state(record: &Record) -> String {
    if record.expired { "expired".to_owned() } else { record.state.to_string() }
}
