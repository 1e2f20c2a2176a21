//! `semel run`: each set is rendered, sent and bundled.

use std::path::PathBuf;
use std::process::ExitCode;

use super::DEFAULT_FILE;
use super::file::{Project, Set};
use super::flags::{Flag, Flags, Overrides, Settings, Step};
use crate::deliver::{bundle, send};
use crate::terminal::{printable, say};
use crate::{exit, render};

const EXAMPLES: &str = "\
Examples:
  semel run
  semel run invoices --rows march.csv --dry-run
  semel run --config billing/semel.toml --render-only

A flag replaces the key of the same name. To turn off what the file turns on, write it like --group=false.
With --out, --limit or --dry-run nothing is sent or bundled.
Exit code: 0 all done, 1 finished with rejects or unsent documents, 2 could not start or go on.";
/// They are for one send or bundle, and not for every step of a run.
const NOT_IN_A_RUN: [&str; 3] = ["again", "batch", "channel"];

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
    /// Issue the documents, and leave [SET.send] and [SET.bundle] for later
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

enum Command {
    Render(Box<render::Args>),
    Send(Box<send::Args>),
    Bundle(Box<bundle::Args>),
}

impl Args {
    fn commands(&self, set: &Set) -> Result<Vec<Command>, String> {
        let (given, is_for_render) = (&self.overrides.0, |name: &str| Step::Render.knows(name));
        let settings = set.settings.overridden_by(given);
        let mut commands = vec![Command::Render(settings.parse::<render::Args>(Step::Render)?.into())];
        let for_later = given.filtered(|name| !is_for_render(name));
        if let Some(name) = for_later.names().find(|name| set.later.iter().all(|(step, _)| !step.knows(name))) {
            return Err(format!("--{name} is for a table `send` or `bundle`, and it has none that takes that"));
        }
        for (step, own) in &set.later {
            let settings = Settings::inherited_from(&settings).overridden_by(own).overridden_by(&for_later);
            let within = |cause| format!("in `{}`, {cause}", step.name());
            commands.push(match step {
                Step::Bundle => Command::Bundle(settings.parse::<bundle::Args>(*step).map_err(within)?.into()),
                _ => Command::Send(settings.parse::<send::Args>(*step).map_err(within)?.into()),
            });
        }
        // Samples and trials must reach nobody.
        let trial = ["out", "limit"].into_iter().find(|flag| given.text(flag).is_some());
        let trial = trial.or(settings.text("dry-run").filter(|&it| it == "true").map(|_| "dry-run"));
        if let Some(flag) = trial.filter(|_| commands.len() > 1 && !self.render_only) {
            say(&format!(
                "With --{flag}, [{}] is only rendered. `semel send` and `semel bundle` do the rest.",
                set.name
            ));
        }
        let is_test = given.text("test-to").is_some();
        commands.retain(|command| match command {
            Command::Render(_) => true,
            _ if self.render_only || trial.is_some() => false,
            Command::Send(_) => true,
            Command::Bundle(_) => !is_test,
        });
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
        for command in commands {
            let code = match command {
                Command::Render(args) => render::run(&args),
                Command::Send(args) => send::run(&args),
                Command::Bundle(args) => bundle::run(&args),
            };
            match code? {
                code if code == ExitCode::SUCCESS => {}
                code if code == ExitCode::from(exit::FINDINGS) => worst = code,
                code => return Ok(code),
            }
        }
    }
    Ok(worst)
}
