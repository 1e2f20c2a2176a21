//! `semel run`: the sets of documents that a `semel.toml` describes.
//!
//! A set is a command line of `semel render`, written down. Its keys become that command's flags, which are then parsed
//! as ever, so this module knows none of them but by [`flags`].

mod file;
mod flags;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use semel_documents::BoxError;

use self::file::Project;
use self::flags::Settings;
use crate::terminal::printable;
use crate::{exit, render};

const DEFAULT_FILE: &str = "semel.toml";
const EXAMPLES: &str = "\
Examples:
  semel run
  semel run invoices --rows march.csv --dry-run
  semel run --config billing/semel.toml

A flag replaces the key of the same name. To turn off what the file turns on, write it like --group=false.
Exit code: 0 all done, 1 finished with rejects, 2 could not start or go on.";

/// Render the sets of documents that semel.toml describes
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Which of the file's tables to run [default: all, in the file's order]
    #[arg(value_name = "SET")]
    sets: Vec<String>,
    /// The project file. The paths in it start from its folder
    #[arg(long, value_name = "FILE", default_value = DEFAULT_FILE)]
    config: PathBuf,
    #[command(flatten)]
    overrides: Settings,
}

pub(crate) fn run(args: &Args) -> exit::Outcome {
    let project = Project::read(&args.config)?;
    let sets = project.choose(&args.sets)?;
    let has_several = sets.len() > 1;
    if let Some(flag) = ["rows", "out"].into_iter().find(|flag| has_several && args.overrides.text(flag).is_some()) {
        return Err(format!("--{flag} is for one set; name one of {}", project.names()).into());
    }
    // A mistake in the last set is found before the first is issued.
    let mut commands = Vec::new();
    for set in sets {
        let command = set.settings.overridden_by(&args.overrides).parse();
        commands.push((&set.name, command.map_err(|cause| project.fault_in(set, &cause))?));
    }

    let mut worst = ExitCode::SUCCESS;
    for (name, command) in commands {
        if has_several {
            eprintln!("[{}]", printable(name));
        }
        match render::run(&command)? {
            code if code == ExitCode::SUCCESS => {}
            code if code == ExitCode::from(exit::FINDINGS) => worst = code,
            code => return Ok(code),
        }
    }
    Ok(worst)
}

/// The output and the ledger that `semel run` would use for a set. The only set of a file needs no name.
pub(crate) fn locate(config: Option<&Path>, set: Option<&str>) -> Result<(String, Option<String>), BoxError> {
    let project = Project::read(config.unwrap_or(Path::new(DEFAULT_FILE)))?;
    let [set] = project.choose(set.map(String::from).as_slice())?[..] else {
        return Err(format!("say with --set which set is meant: {}", project.names()).into());
    };
    let out = set.settings.text("out").ok_or_else(|| project.fault_in(set, "it has no `out`"))?;
    Ok((out.into(), set.settings.text("state").map(String::from)))
}

#[cfg(test)]
mod tests {
    use super::locate;

    #[test]
    fn a_set_is_located_from_the_folder_of_its_file() {
        let folder = tempfile::tempdir().unwrap();
        let (file, inside) = (folder.path().join("semel.toml"), |name| format!("{}/{name}", folder.path().display()));
        let first = "[a]\nout = 'pdf'\nstate = 'a.db'\n";
        std::fs::write(&file, first).unwrap();
        assert_eq!(locate(Some(&file), None).unwrap(), (inside("pdf"), Some(inside("a.db"))));

        std::fs::write(&file, format!("{first}[b]\nout = 's3://b/c'\nstate = 'postgres://d/e'")).unwrap();
        assert_eq!(locate(Some(&file), Some("b")).unwrap(), ("s3://b/c".into(), Some("postgres://d/e".into())));
        assert!(locate(Some(&file), None).unwrap_err().to_string().ends_with("a, b"));
    }
}
