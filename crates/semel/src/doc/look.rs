//! `semel doc list`, `show` and `get`, which work while a run goes on.

use std::collections::BTreeMap;
use std::fmt::{Display, Write as _};
use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use semel_core::Digest;
use semel_stream::archive::{Attempt, Dossier, Overview};
use semel_stream::audit::write_csv_row;
use semel_stream::ledger::Access;
use serde_json::json;
use serde_json::value::RawValue;

use super::{Choice, Shelf, find, renderer};
use crate::exit;
use crate::terminal::{Format, Table, harmless, name_of, print_result, say, shell_word};

const TABLE_ROWS: usize = 50;
const COLUMNS: [&str; 7] = ["key", "number", "date", "revision", "status", "delivery", "file"];

/// List documents, by their file names
#[derive(clap::Args)]
pub(super) struct ListArgs {
    #[command(flatten)]
    choice: Choice,
    /// Also show this field of each record; may be repeated
    #[arg(long = "field", value_name = "FIELD")]
    fields: Vec<String>,
    /// Print CSV, for a spreadsheet
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// How many to list [default: 50 in a table, and all as CSV or JSON]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Start after the document with this file name
    #[arg(long, value_name = "FILE")]
    after: Option<String>,
}

/// Write a document's PDF to stdout or a file, making it again if it is gone
#[derive(clap::Args)]
pub(super) struct GetArgs {
    /// The document's key
    key: String,
    /// Which revision [default: the current one]
    #[arg(long, value_name = "N")]
    revision: Option<u32>,
    /// Give the e-invoice that stands beside the PDF
    #[arg(long)]
    xml: bool,
    /// The file to write, which must not exist yet
    #[arg(long, value_name = "FILE")]
    to: Option<PathBuf>,
}

fn cells(overview: &Overview, fields: &[String]) -> Vec<String> {
    let Overview { key, number, date, revision, status, delivery, file, .. } = overview;
    let number = number.clone().unwrap_or_default();
    let own = [
        key.clone(),
        number,
        date.to_string(),
        revision.to_string(),
        name_of(status),
        name_of(delivery),
        file.to_string(),
    ];
    own.into_iter().chain(fields.iter().map(|field| overview.fields.get(field).cloned().unwrap_or_default())).collect()
}

pub(super) fn list(shelf: &Shelf, args: &ListArgs, format: Format) -> exit::Outcome {
    let (mut archive, mut query) = (shelf.open(Access::Preview)?, args.choice.query());
    (query.fields, query.after) = (args.fields.clone(), args.after.clone());
    let header: Vec<_> = COLUMNS.into_iter().chain(args.fields.iter().map(String::as_str)).collect();
    let is_table = !args.csv && !format.is_json();
    let limit = args.limit.unwrap_or(if is_table { TABLE_ROWS } else { usize::MAX });

    let (mut out, mut table) = (BufWriter::new(io::stdout().lock()), Table::new(&header));
    let mut written = match is_table {
        true => Ok(()),
        false if args.csv => out.write_all("\u{feff}".as_bytes()).and_then(|()| write_csv_row(&mut out, &header)),
        false => out.write_all(b"["),
    };
    let (mut count, mut last, mut has_more) = (0, String::new(), false);
    let is_certain = find(&mut archive, &query, |overview| {
        has_more = count == limit;
        if has_more || written.is_err() {
            return false;
        }
        let cells = cells(&overview, &args.fields);
        if is_table {
            table.row(&cells.iter().map(|cell| cell as &dyn Display).collect::<Vec<_>>());
        } else if args.csv {
            written = write_csv_row(&mut out, cells);
        } else {
            written = write!(out, "{}{}", if count == 0 { "" } else { "," }, harmless(&json!(overview).to_string()));
        }
        (count, last) = (count + 1, overview.file.into());
        true
    })?;
    let end = if format.is_json() {
        "]\n".into()
    } else if is_table && count > 0 {
        table.to_string()
    } else {
        String::new()
    };
    match written.and_then(|()| out.write_all(end.as_bytes())).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => return Err(error.into()),
        _ if has_more => say(&format!("There are more: add --after {}", shell_word(&last))),
        _ if is_table && count == 0 => say("No document matches."),
        _ => {}
    }
    Ok(if is_certain { ExitCode::SUCCESS } else { exit::FINDINGS.into() })
}

pub(super) fn show(shelf: &Shelf, key: &str, format: Format) -> exit::Outcome {
    let dossier = shelf.open(Access::Preview)?.dossier(key)?;
    format.show(&dossier, describe(&dossier)?)
}

fn describe(dossier: &Dossier) -> Result<String, std::fmt::Error> {
    let time = |at: jiff::Timestamp| at.strftime("%Y-%m-%d %H:%M:%S UTC").to_string();
    let mut fields = Table::fields();
    fields.field("key", Some(&dossier.key));
    fields.field("number", dossier.number.as_ref());
    let is_reserved = dossier.revisions.is_empty() && dossier.withdrawn_at.is_none();
    fields.field(
        "status",
        Some(if is_reserved {
            "it has a number and no receipt; run its input again, or start the server that took its request".into()
        } else {
            name_of(dossier.status)
        }),
    );
    if let Some(current) = dossier.revisions.last() {
        let steps = current.finish.iter().flat_map(|it| [(it.is_signed, "signed"), (it.is_encrypted, "encrypted")]);
        let format = current.manifest.as_ref().and_then(|manifest| manifest.e_invoice.as_deref());
        let is_filtered = current.manifest.as_ref().is_some_and(|manifest| manifest.filter.is_some());
        let steps = [(is_filtered, "filtered")].into_iter().chain(steps).filter(|(is_done, _)| *is_done);
        let steps: Vec<_> = format.into_iter().chain(steps.map(|(_, step)| step)).collect();
        fields.field("finished", Some(steps.join(", ")).filter(|text| !text.is_empty()));
        fields.field("xml", current.xml.as_ref().map(|xml| &xml.key));
    }
    fields.field("since", dossier.withdrawn_at.map(time));
    fields.field("note", dossier.note.as_ref());
    let mut text = fields.to_string();
    if dossier.revisions.is_empty() {
        return Ok(text);
    }

    let mut revisions = Table::new(&["revision", "issued", "file", "sha256", "changed"]);
    for it in &dossier.revisions {
        let (sha256, changed) =
            (format!("{:.12}", it.sha256.to_string()), it.changed.as_ref().map(|all| all.join(", ")));
        revisions.row(&[&it.revision, &time(it.issued_at), &it.file, &sha256, &changed.unwrap_or_default()]);
    }
    let mut deliveries = Table::new(&["revision", "channel", "delivery", "when", "to", "provider key", "message"]);
    for it in &dossier.deliveries {
        for (Attempt { at, to, state, message, note, .. }, count) in it.history.iter().zip(1..) {
            let message = Table::excerpt(note.as_ref().or(message.as_ref()).map_or("", String::as_str));
            let provider_key = it.provider_key.as_deref().filter(|_| count == it.history.len()).unwrap_or_default();
            deliveries.row(&[
                &it.revision,
                &it.channel,
                &name_of(state),
                &time(*at),
                &to.join(", "),
                &provider_key,
                &message,
            ]);
        }
    }
    write!(text, "\n{revisions}\n")?;
    text += &if dossier.deliveries.is_empty() { "No delivery is on record.\n".into() } else { deliveries.to_string() };
    match &dossier.record {
        Some(record) => write!(text, "\n{}", record_table(record))?,
        None => {
            writeln!(text, "\nIts record is not in the archive. A run of the input that it was made from adds it.")?
        }
    }
    if let Some(first) = dossier.revisions.last().and_then(|last| last.first_record.as_ref()) {
        write!(text, "\nFields that are not printed have changed since it was issued from:\n{}", record_table(first))?;
    }
    Ok(text)
}

/// A line for each field, and for each item of a list.
fn record_table(record: &RawValue) -> Table {
    let mut table = Table::fields();
    let fields: BTreeMap<String, &RawValue> =
        serde_json::from_str(record.get()).unwrap_or_else(|_| [("record".into(), record)].into());
    for (name, value) in fields {
        let items = serde_json::from_str::<Vec<&RawValue>>(value.get()).ok().filter(|items| !items.is_empty());
        for item in items.unwrap_or(vec![value]) {
            table.field(&name, Some(serde_json::from_str::<String>(item.get()).unwrap_or_else(|_| item.get().into())));
        }
    }
    table
}

pub(super) fn get(shelf: &Shelf, GetArgs { key, revision, xml, to }: &GetArgs, format: Format) -> exit::Outcome {
    if to.is_none() && ((io::stdout().is_terminal() && !xml) || format.is_json()) {
        return Err("a PDF is no text; add --to FILE, or redirect the output".into());
    }
    let mut archive = shelf.open(Access::Preview)?;
    let bytes = match xml {
        true => archive.xml(key, *revision, &renderer())?.ok_or("no XML was issued beside that PDF")?,
        false => archive.bytes(key, *revision, &renderer())?,
    };
    let Some(path) = to else { return print_result(bytes) };
    let written = File::create_new(path)
        .and_then(|mut file| file.write_all(&bytes).inspect_err(|_| drop(std::fs::remove_file(path))));
    written.map_err(|error| format!("cannot write {}: {error}", path.display()))?;
    format.done(&json!({"file": path, "sha256": Digest::of(&bytes)}), format_args!("Wrote {}.", path.display()))
}
