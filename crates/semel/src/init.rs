//! `semel init`: writes the example templates and rows, and prints the commands that render them.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use crate::exit::Outcome;

const FILES: [(&str, &str); 10] = [
    ("semel.toml", include_str!("../example/semel.toml")),
    ("letterhead.typ", include_str!("../example/letterhead.typ")),
    ("words.typ", include_str!("../example/words.typ")),
    ("invoice.typ", include_str!("../example/invoice.typ")),
    ("invoices.csv", include_str!("../example/invoices.csv")),
    ("data.json", include_str!("../example/data.json")),
    ("mail.txt", include_str!("../example/mail.txt")),
    ("statement.typ", include_str!("../example/statement.typ")),
    ("statements.jsonl", include_str!("../example/statements.jsonl")),
    ("statement.json", include_str!("../example/statement.json")),
];

const PAYSLIP_FILES: [(&str, &str); 4] = [
    ("semel.toml", include_str!("../example/payslip/semel.toml")),
    ("payslip.typ", include_str!("../example/payslip/payslip.typ")),
    ("payslips.csv", include_str!("../example/payslip/payslips.csv")),
    ("data.json", include_str!("../example/payslip/data.json")),
];

const CERTIFICATE_FILES: [(&str, &str); 4] = [
    ("semel.toml", include_str!("../example/certificate/semel.toml")),
    ("certificate.typ", include_str!("../example/certificate/certificate.typ")),
    ("certificates.csv", include_str!("../example/certificate/certificates.csv")),
    ("data.json", include_str!("../example/certificate/data.json")),
];

#[derive(Clone, Copy, clap::ValueEnum)]
enum Example {
    /// An invoice in English, German and French, and a statement
    Invoice,
    /// A payslip that opens only with its employee's PIN
    Payslip,
    /// A course certificate with a QR code
    Certificate,
}

impl Example {
    /// Each has a semel.toml and a data.json, so no two can share a folder.
    fn folder(self) -> &'static str {
        match self {
            Self::Invoice => "example",
            Self::Payslip => "example-payslip",
            Self::Certificate => "example-certificate",
        }
    }

    fn files(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Invoice => &FILES,
            Self::Payslip => &PAYSLIP_FILES,
            Self::Certificate => &CERTIFICATE_FILES,
        }
    }

    /// The rows, template, flags and output of each set of documents.
    fn sets(self) -> &'static [[&'static str; 4]] {
        match self {
            Self::Invoice => &[
                ["invoices.csv", "invoice.typ", "--key invoice --group", "invoices"],
                ["statements.jsonl", "statement.typ", "--key statement", "statements"],
            ],
            Self::Payslip => &[["payslips.csv", "payslip.typ", "--key payslip --group --password '{pin}'", "payslips"]],
            Self::Certificate => &[["certificates.csv", "certificate.typ", "--key certificate", "certificates"]],
        }
    }
}

/// Write an example's templates, rows and semel.toml, and print the commands that render them
///
/// A file that is already there is left as it is.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  semel init\n  semel init billing\n  semel init --example payslip")]
pub(crate) struct Args {
    /// The folder to write into [default: example, example-payslip or example-certificate]
    dir: Option<PathBuf>,
    /// The documents to start from
    #[arg(long, value_enum, default_value = "invoice")]
    example: Example,
}

pub(crate) fn run(Args { dir, example }: Args) -> Outcome {
    let dir = dir.unwrap_or_else(|| example.folder().into());
    fs::create_dir_all(&dir).map_err(|error| format!("cannot create the folder {}: {error}", dir.display()))?;
    for (name, text) in example.files() {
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
    eprintln!("\nRender the documents with:\n");
    let mut commands = io::stdout().lock();
    for &[rows, template, flags, out] in example.sets() {
        writeln!(commands, "semel render {} --template {} {flags} --out {}", path(rows), path(template), path(out))?;
    }
    eprintln!("\nOr as the project file describes them: semel run --config {}", path("semel.toml"));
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
