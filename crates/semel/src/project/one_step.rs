//! `semel send` and `semel bundle`, whose flags are all there is with `--out`, and otherwise add to a set's table.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::DEFAULT_FILE;
use super::command::{self, Command};
use super::file::Project;
use super::flags::{Flag, Flags, Overrides, Settings, Step};
use crate::deliver::{bundle, send};
use crate::exit;

/// Mail the documents that were issued, or hand each to a command, exactly once
#[derive(clap::Args)]
#[command(after_help = send::EXAMPLES)]
pub(crate) struct SendArgs {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    flags: Overrides<SendArgs>,
}

/// Put the documents that were issued into batches for a print shop, each into one
#[derive(clap::Args)]
#[command(after_help = bundle::EXAMPLES)]
pub(crate) struct BundleArgs {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    flags: Overrides<BundleArgs>,
}

impl Flags for SendArgs {
    fn flags() -> Vec<Flag> {
        Step::Send.flags().collect()
    }
}

impl Flags for BundleArgs {
    fn flags() -> Vec<Flag> {
        Step::Bundle.flags().collect()
    }
}

#[derive(clap::Args)]
struct Source {
    /// The set of the project file whose documents are meant [default: its only one]
    #[arg(long, value_name = "NAME", conflicts_with = "out")]
    set: Option<String>,
    /// The project file [default: semel.toml]
    #[arg(long, value_name = "FILE", conflicts_with = "out")]
    config: Option<PathBuf>,
}

impl Source {
    fn run(&self, step: Step, given: &Settings) -> exit::Outcome {
        let mut worst = ExitCode::SUCCESS;
        command::run_all(&self.commands(step, given)?, &mut worst).map(|_| worst)
    }

    fn commands(&self, step: Step, given: &Settings) -> Result<Vec<Command>, String> {
        if given.text("out").is_some() {
            return Ok(vec![Command::parse(step, given)?]);
        }
        let or_else = |cause| format!("{cause}\nOr name the documents' folder with --out.");
        let project = Project::read(self.config.as_deref().unwrap_or(Path::new(DEFAULT_FILE))).map_err(or_else)?;
        let set = project.one(self.set.as_deref()).map_err(or_else)?;
        let tables = set.later.iter().filter(|(kind, _)| *kind == step).map(|(_, table)| table.clone());
        let command = |table| {
            Command::parse(step, &Settings::inherited_from(&set.settings).overridden_by(&table).overridden_by(given))
        };
        let commands = meant(tables.collect(), given).and_then(|tables| tables.into_iter().map(command).collect());
        commands.map_err(|cause| project.fault_in(set, &cause))
    }
}

/// The tables that the flags add to: all of them, unless the flags speak of one channel.
fn meant(mut tables: Vec<Settings>, given: &Settings) -> Result<Vec<Settings>, String> {
    let has = |names: &[&str]| given.names().any(|name| names.contains(&name));
    let channel = |settings: &Settings| settings.text("channel").map(str::to_lowercase);
    let (names_carrier, wanted) = (has(&["smtp", "then", "into"]), channel(given));
    if tables.iter().any(|table| channel(table) == wanted) {
        let is_for_one = names_carrier || has(&["channel", "again", "unrecorded", "test-to", "to"]);
        tables.retain(|table| !is_for_one || channel(table) == wanted);
    } else if let Some(name) = wanted.filter(|_| !tables.is_empty()) {
        if !names_carrier {
            return Err(format!(
                "it has no channel {name:?}, by which every document would go out anew; if you mean that, say where to"
            ));
        }
        tables.retain(|table| channel(table).is_none());
    }
    // A carrier that is given takes nothing over from one of the other kind.
    tables.retain(|table| {
        !(has(&["then"]) && table.text("smtp").is_some() || has(&["smtp"]) && table.text("then").is_some())
    });
    Ok(match &tables[..] {
        [] => vec![Settings::default()],
        // Whoever names a document for another copy means it, whatever the table chooses.
        [table] if has(&["again"]) && has(&["only", "batch"]) => vec![table.filtered(|name| name != "where")],
        _ => tables,
    })
}

pub(crate) fn send(args: &SendArgs) -> exit::Outcome {
    args.source.run(Step::Send, &args.flags.0)
}

pub(crate) fn bundle(args: &BundleArgs) -> exit::Outcome {
    args.source.run(Step::Bundle, &args.flags.0)
}
