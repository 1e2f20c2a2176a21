//! `semel verify`.

use std::io::{self, Write};
use std::process::ExitCode;

use semel_documents::open_output;
use semel_stream::commit::FolderCommitter;
use serde_json::json;

use super::closing::plural;
use crate::exit;
use crate::terminal::{printable, shell_word};

/// Check an output against its proof, and name every missing, altered or extra file, broken signature and gap in its numbers
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  semel verify invoices\n  semel verify s3://bucket/2026-12 --json")]
pub(crate) struct Args {
    /// The folder, or s3://BUCKET/PREFIX, that `semel render` wrote to
    #[arg(value_name = "DIR")]
    out: String,
    /// Print one JSON object as the result
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: &Args) -> exit::Outcome {
    let output = open_output(&args.out)?;
    #[cfg(feature = "sign")]
    let found = semel_stream::audit::verify_with(&*output, &semel_documents::signer_of)?;
    #[cfg(not(feature = "sign"))]
    let found = semel_stream::audit::verify(&*output)?;
    let mut stdout = io::stdout().lock();
    if args.json {
        writeln!(stdout, "{}", json!(found))?;
    } else {
        for (finding, names) in [
            ("missing", &found.missing),
            ("altered", &found.altered),
            ("extra", &found.extra),
            ("fault", &found.faults),
        ] {
            names.iter().try_for_each(|name| writeln!(stdout, "{finding}: {}", printable(name)))?;
        }
        let (missing, altered, extra) = (found.missing.len(), found.altered.len(), found.extra.len());
        writeln!(
            stdout,
            "{} intact; {missing} missing, {altered} altered, {extra} extra",
            plural(found.intact, "document")
        )?;
        let also = [
            (found.superseded, "superseded"),
            (found.void, "void"),
            (found.erased, "erased"),
            (found.numbers, "numbered"),
            (found.lost_numbers, "of those numbers listed as lost"),
            (found.xml, "XML"),
        ];
        let also: Vec<_> =
            also.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}")).collect();
        if !also.is_empty() {
            writeln!(stdout, "Also checked: {}", also.join(", "))?;
        }
        for (signer, count) in &found.signed {
            writeln!(stdout, "Signed by {}: {}", printable(signer), plural(*count, "document"))?;
        }
    }
    if found.missing.len() + found.altered.len() > found.unrestorable.len() {
        eprintln!("To put documents back as they were issued: semel doc restore --out {}", shell_word(&args.out));
        if !FolderCommitter::new(&args.out).is_ok_and(|folder| folder.ledger_path().exists()) {
            eprintln!("The ledger is not in the output, so add the --state of the run that issued them.");
        }
    }
    if !found.unrestorable.is_empty() {
        eprintln!(
            "Signed or encrypted, and so not to be made again: {}. Put such files back from a backup, or reissue them \
             by their run with --overwrite.",
            plural(found.unrestorable.len() as u64, "file")
        );
    }
    Ok(if found.is_clean() { ExitCode::SUCCESS } else { exit::FINDINGS.into() })
}
