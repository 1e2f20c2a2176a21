//! `semel packages`: brings a template's packages into its folder.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use semel_typst::{Origin, Vendor};

use crate::exit::Outcome;

/// Keep the Typst packages that a template imports in its own folder
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  semel packages vendor invoice.typ")]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Copy or download a template's packages, with those that they import, into packages/ beside it
    ///
    /// Rendering finds them there. A package is copied from Typst's local folders if it is in one, and one that is
    /// already in packages/ is kept. @semel/std is written out for editors; rendering always uses the built-in one.
    #[command(
        after_help = "Examples:\n  semel packages vendor invoice.typ\n  semel packages vendor --templates . */main.typ"
    )]
    Vendor {
        /// The template, and any file that it includes by a computed path
        #[arg(required = true)]
        template: Vec<PathBuf>,
        /// The folder that rendering is given as --templates; packages/ goes there [default: the template's]
        #[arg(long, value_name = "DIR")]
        templates: Option<PathBuf>,
        /// Where packages are downloaded from
        #[arg(long, value_name = "URL", default_value = Vendor::DEFAULT_REGISTRY)]
        #[arg(env = "SEMEL_PACKAGE_REGISTRY", hide_env_values = true)]
        registry: String,
    },
}

pub(crate) fn run(Args { command: Command::Vendor { template, templates, registry } }: Args) -> Outcome {
    let folder = templates.unwrap_or_else(|| template[0].parent().unwrap_or(Path::new("")).into());
    let names = template.iter().map(|path| name_in(&folder, path)).collect::<Result<Vec<_>, _>>()?;
    let mut count = 0;
    Vendor::new(&folder, registry).run(&names.iter().map(String::as_str).collect::<Vec<_>>(), |name, origin| {
        count += 1;
        match origin {
            Origin::Copied(source) => eprintln!("copied {name} from {}", source.display()),
            Origin::Downloaded => eprintln!("downloaded {name}"),
            Origin::BuiltIn => eprintln!("wrote out {name} for editors; rendering uses the built-in one"),
            _ => eprintln!("kept {name}, which was already there"),
        }
    })?;
    match count {
        0 => eprintln!("No package is imported, so nothing was written."),
        _ => eprintln!(
            "The packages are in {0}. For the typst program: --package-path {0}",
            folder.join("packages").display()
        ),
    }
    Ok(ExitCode::SUCCESS)
}

/// A template may be named from the working folder, or from the templates' folder as in a manifest.
fn name_in(folder: &Path, template: &Path) -> Result<String, String> {
    let root = Path::new(".").join(folder).canonicalize();
    let root = root.map_err(|error| format!("cannot open the folder {}: {error}", folder.display()))?;
    let inside = |path: PathBuf| Some(path.canonicalize().ok()?.strip_prefix(&root).ok()?.to_str()?.to_owned());
    inside(template.into())
        .or_else(|| inside(root.join(template)))
        .ok_or_else(|| format!("there is no template {} in {}", template.display(), root.display()))
}
