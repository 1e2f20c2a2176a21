//! `semel init`: writes the example templates and rows, and prints the commands that render them.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use crate::exit::Outcome;

const FILES: [(&str, &str); 8] = [
    ("semel.toml", include_str!("../example/semel.toml")),
    ("letterhead.typ", include_str!("../example/letterhead.typ")),
    ("invoice.typ", include_str!("../example/invoice.typ")),
    ("invoices.csv", include_str!("../example/invoices.csv")),
    ("data.json", include_str!("../example/data.json")),
    ("statement.typ", include_str!("../example/statement.typ")),
    ("statements.jsonl", include_str!("../example/statements.jsonl")),
    ("statement.json", include_str!("../example/statement.json")),
];

/// Write an example invoice and statement with their semel.toml, and print the commands that render them
///
/// A file that is already there is left as it is.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  semel init\n  semel init billing")]
pub(crate) struct Args {
    /// The folder to write into
    #[arg(default_value = "example")]
    dir: PathBuf,
}

pub(crate) fn run(Args { dir }: Args) -> Outcome {
    fs::create_dir_all(&dir).map_err(|error| format!("cannot create the folder {}: {error}", dir.display()))?;
    for (name, text) in FILES {
        let path = dir.join(name);
        match create(&path, text) {
            Ok(()) => eprintln!("wrote {}", path.display()),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                eprintln!("kept {}, which was already there", path.display());
            }
            Err(error) => return Err(format!("cannot write {}: {error}", path.display()).into()),
        }
    }

    let path = |name| shell_word(&dir.join(name));
    eprintln!("\nRender the invoices, and the statements, with:\n");
    let mut commands = io::stdout().lock();
    let (rows, template, out) = (path("invoices.csv"), path("invoice.typ"), path("invoices"));
    writeln!(commands, "semel render {rows} --template {template} --key invoice --group --out {out}")?;
    let (rows, template, out) = (path("statements.jsonl"), path("statement.typ"), path("statements"));
    writeln!(commands, "semel render {rows} --template {template} --key statement --out {out}")?;
    eprintln!("\nOr both, as the project file describes them: semel run --config {}", path("semel.toml"));
    Ok(ExitCode::SUCCESS)
}

/// Writes a new file, and leaves no partial one that the next call would keep.
fn create(path: &Path, text: &str) -> io::Result<()> {
    File::create_new(path)?.write_all(text.as_bytes()).inspect_err(|_| {
        let _ = fs::remove_file(path);
    })
}

/// A path as one word that a POSIX shell takes literally, and `semel` does not take for a flag.
fn shell_word(path: &Path) -> String {
    let path = path.to_string_lossy();
    crate::terminal::shell_word(&if path.starts_with('-') { format!("./{path}") } else { path.into_owned() })
}
