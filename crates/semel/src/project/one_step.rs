//! `semel send` and `semel bundle`, whose flags are all there is with `--out`, and otherwise add to a set's table.

use std::path::{Path, PathBuf};

use clap::FromArgMatches;

use super::DEFAULT_FILE;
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
    fn parse<A: FromArgMatches>(&self, step: Step, given: &Settings) -> Result<A, String> {
        if given.text("out").is_some() {
            return given.parse(step);
        }
        let or_else = |cause| format!("{cause}\nOr name the documents' folder with --out.");
        let project = Project::read(self.config.as_deref().unwrap_or(Path::new(DEFAULT_FILE))).map_err(or_else)?;
        let set = project.one(self.set.as_deref()).map_err(or_else)?;
        let tables: Vec<_> = set.later.iter().filter(|(kind, _)| *kind == step).map(|(_, table)| table).collect();
        let on = |channel: Option<&str>| {
            let lower = |channel: Option<&str>| channel.map(str::to_lowercase);
            tables.iter().find(|table| lower(table.text("channel")) == lower(channel))
        };
        let table = on(given.text("channel")).or(on(None)).or(tables.first().filter(|_| tables.len() == 1));
        // A carrier that is given takes nothing over from one of the other kind.
        let is_other = |table: &Settings| {
            [("then", "smtp"), ("smtp", "then")]
                .iter()
                .any(|(ours, theirs)| given.text(ours).and(table.text(theirs)).is_some())
        };
        let own = table.filter(|table| !is_other(table)).map(|table| (*table).clone()).unwrap_or_default();
        let settings = Settings::inherited_from(&set.settings).overridden_by(&own).overridden_by(given);
        settings.parse(step).map_err(|cause| project.fault_in(set, &format!("in `{}`, {cause}", step.name())))
    }
}

pub(crate) fn send(args: &SendArgs) -> exit::Outcome {
    send::run(&args.source.parse(Step::Send, &args.flags.0)?)
}

pub(crate) fn bundle(args: &BundleArgs) -> exit::Outcome {
    bundle::run(&args.source.parse(Step::Bundle, &args.flags.0)?)
}
