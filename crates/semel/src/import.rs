//! `semel import`: fills a new store from bunqueue's data, or from another store of ours.

use std::fmt::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use semel_broker::{Import, ImportCounts, ImportError, ImportReport};
use serde_json::json;

use crate::exit::{self, Outcome};
use crate::terminal::{Format, Table, counted, harmless, print};

/// How many of a note's names are shown without `--json`.
const SHOWN_NAMES: usize = 10;

const EXAMPLES: &str = "Examples:
  semel import bunqueue.db --db queue.db --dry-run
  semel import bunqueue.db --db queue.db --timezone Europe/Berlin
  semel import postgres://app@db/app --db postgres://app@db/app
  semel import queue.db --db postgres://app@db/app

The exit code is 1 if a job, a schedule or a setting is left behind, and 2 if nothing was imported.";

/// Fill a new store from bunqueue's data, or from another store of semel
///
/// Stop the source's brokers first. The source is only read, the import is all or nothing, and a repeat adds nothing.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// An SQLite file or a postgres:// URL, of bunqueue 2.9.5 or of semel
    #[arg(value_name = "SOURCE")]
    source: PathBuf,
    /// The source's namespace, if its database has several
    #[arg(long, value_name = "NAME")]
    source_namespace: Option<String>,
    /// The store to fill: an SQLite file or a postgres:// URL
    #[arg(long, env = "SEMEL_DB", hide_env_values = true, default_value = "semel.db", value_name = "FILE|URL")]
    db: PathBuf,
    /// The PostgreSQL schema to fill [default: semel]
    #[arg(long, env = "SEMEL_NAMESPACE", value_name = "NAME")]
    namespace: Option<String>,
    /// The time zone of bunqueue's machine, for the schedules that name none [default: UTC]
    #[arg(long, env = "SEMEL_TIMEZONE", value_name = "ZONE", value_parser = crate::cron::zone)]
    timezone: Option<String>,
    /// Read and convert everything, and say what would differ, but leave the target as it is
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    format: Format,
}

pub(crate) fn run(args: Args) -> Outcome {
    if args.source_namespace.is_some() && !args.source.to_string_lossy().contains("://") {
        return Err("--source-namespace needs a postgres:// URL as the source".into());
    }
    let mut import = Import::new(args.source, crate::serve::storage(args.db, args.namespace)?);
    (import.source_namespace, import.timezone, import.dry_run) = (args.source_namespace, args.timezone, args.dry_run);
    let report = import.run().map_err(|error| match error {
        ImportError::Choice { .. } => harmless(&format!("{error}; name one with --source-namespace")),
        _ => harmless(&exit::describe(&error)),
    })?;
    let ImportReport { source, target, repeat, notes, .. } = &report;
    let value = json!({"dry_run": args.dry_run, "repeat": repeat, "source": source, "target": target, "notes": notes});
    print(args.format.choose(&value, describe(&report, args.dry_run)?)?)?;
    Ok(if notes.iter().any(|note| note.lost) { ExitCode::from(exit::FINDINGS) } else { ExitCode::SUCCESS })
}

fn describe(report: &ImportReport, dry_run: bool) -> Result<String, std::fmt::Error> {
    let mut text = String::new();
    for note in report.notes.iter().rev() {
        let count = note.count.map(|count| format!(" ({count})")).unwrap_or_default();
        let hint = if note.code.ends_with("without_zone") { "; give --timezone to choose" } else { "" };
        writeln!(text, "{}: {}{hint}{count}", if note.lost { "LEFT BEHIND" } else { "note" }, note.text)?;
        for name in note.names.iter().take(SHOWN_NAMES) {
            writeln!(text, "    {}", harmless(name))?;
        }
        if note.names.len() > SHOWN_NAMES {
            writeln!(text, "    and more; --json names up to 1,000")?;
        }
    }
    text.extend((!text.is_empty()).then_some('\n'));

    let column = |counts: &ImportCounts| {
        [
            ("waiting", counts.waiting),
            ("delayed", counts.delayed),
            ("active", counts.active),
            ("waiting-children", counts.waiting_children),
            ("completed", counts.completed),
            ("failed", counts.failed),
            ("all jobs", counts.jobs()),
            ("schedules", counts.schedules),
            ("paused queues", counts.paused_queues),
        ]
    };
    let mut table = Table::new(&["", "SOURCE", "TARGET"]);
    for ((label, source), (_, target)) in column(&report.source).into_iter().zip(column(&report.target)) {
        table.row(&[&label, &source, &target]);
    }
    let (from, into, jobs) = (&report.source_name, &report.target_name, counted(report.target.jobs(), "job"));
    let verdict = match (report.repeat, dry_run) {
        (true, _) => format!("nothing added: {from} was imported into {into} before"),
        (false, true) => format!("dry run: {jobs} would be imported from {from} into {into}"),
        (false, false) => format!("imported {jobs} from {from} into {into}"),
    };
    writeln!(text, "{table}\n{}", harmless(&verdict))?;
    Ok(text)
}
