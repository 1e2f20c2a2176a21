//! `semel run`: each set is rendered, sent and bundled.

use std::path::PathBuf;
use std::process::ExitCode;

use super::DEFAULT_FILE;
use super::command::{self, Command};
use super::file::{Project, Set};
use super::flags::{Flag, Flags, Overrides, Settings, Step};
use crate::exit;
use crate::terminal::{printable, say};

const EXAMPLES: &str = "\
Examples:
  semel run
  semel run invoices --rows march.csv --dry-run
  semel run --config billing/semel.toml --render-only

A flag replaces the key of the same name. To turn off what the file turns on, write it like --group=false.
With --out, --limit or --dry-run, nothing is delivered as the file says.
Exit code: 0 all done, 1 finished with rejects or unsent documents, 2 could not start or go on.";
/// They are for one send or bundle, and not for every step of a run.
const NOT_IN_A_RUN: [&str; 3] = ["again", "batch", "channel"];
const DELIVERY_IN_RENDER: [&str; 5] = ["then", "then-jobs", "then-timeout", "strict", "unrecorded"];

/// Render, send and bundle the sets of documents that semel.toml describes
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Which of the file's tables to run [default: all, in the file's order]
    #[arg(value_name = "SET")]
    sets: Vec<String>,
    /// The project file. The paths in it start from its folder
    #[arg(long, value_name = "FILE", default_value = DEFAULT_FILE)]
    config: PathBuf,
    /// Issue the documents, and deliver none
    #[arg(long)]
    render_only: bool,
    #[command(flatten)]
    overrides: Overrides<EveryStep>,
}

struct EveryStep;

impl Flags for EveryStep {
    /// A name that `render` has means what it does there.
    fn flags() -> Vec<Flag> {
        let mut flags: Vec<Flag> = Vec::new();
        for flag in Step::ALL.into_iter().flat_map(Step::flags).filter(|flag| !NOT_IN_A_RUN.contains(&flag.name())) {
            if flags.iter().all(|known| known.name() != flag.name()) {
                flags.push(flag);
            }
        }
        flags
    }
}

impl Args {
    fn commands(&self, set: &Set) -> Result<Vec<Command>, String> {
        let (given, mut own) = (&self.overrides.0, set.settings.clone());
        let for_later = given.filtered(|name| !Step::Render.knows(name));
        if let Some(name) = for_later.names().find(|name| set.later.iter().all(|(step, _)| !step.knows(name))) {
            return Err(format!("--{name} is for a table `send` or `bundle`, and it has none that takes that"));
        }
        let is_mailed = |(step, table): &(Step, Settings)| *step == Step::Send && table.text("channel").is_none();
        if own.text("then").is_some() && set.later.iter().any(is_mailed) {
            return Err("`then` and `send` share a channel, so only one would deliver; give `send` a `channel`".into());
        }
        // Samples and trials must reach nobody.
        let is_dry_run = own.overridden_by(given).text("dry-run") == Some("true");
        let trial =
            ["out", "limit"].into_iter().find(|flag| given.text(flag).is_some()).or(is_dry_run.then_some("dry-run"));
        if let Some(flag) = trial.filter(|_| !self.render_only && (!set.later.is_empty() || own.text("then").is_some()))
        {
            say(&format!("With --{flag}, the file's deliveries are left out, and [{}] is only rendered.", set.name));
        }
        let (delivers, is_test) = (trial.is_none() && !self.render_only, given.text("test-to").is_some());
        if (!delivers || is_test) && given.text("then").is_none() {
            own = own.filtered(|name| !DELIVERY_IN_RENDER.contains(&name));
        }

        let settings = own.overridden_by(given);
        let mut commands = vec![Command::parse(Step::Render, &settings)?];
        for (step, table) in &set.later {
            let command = Command::parse(
                *step,
                &Settings::inherited_from(&settings).overridden_by(table).overridden_by(&for_later),
            )?;
            commands.extend(Some(command).filter(|_| delivers && (!is_test || table.text("body").is_some())));
        }
        Ok(commands)
    }
}

pub(crate) fn run(args: &Args) -> exit::Outcome {
    let project = Project::read(&args.config)?;
    let sets = project.choose(&args.sets)?;
    let has_several = sets.len() > 1;
    if let Some(flag) = ["rows", "out"].into_iter().find(|flag| has_several && args.overrides.0.text(flag).is_some()) {
        return Err(format!("--{flag} is for one set; name one of {}", project.names()).into());
    }
    // A mistake in the last set is found before the first is issued.
    let mut plans = Vec::new();
    for set in sets {
        plans.push((&set.name, args.commands(set).map_err(|cause| project.fault_in(set, &cause))?));
    }

    let mut worst = ExitCode::SUCCESS;
    for (name, commands) in plans {
        if has_several {
            eprintln!("[{}]", printable(name));
        }
        if !command::run_all(&commands, &mut worst)? {
            break;
        }
    }
    Ok(worst)
}
