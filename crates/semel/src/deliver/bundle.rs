//! `semel bundle`.

use std::fmt::Write;
use std::num::NonZero;
use std::path::PathBuf;

use indicatif::HumanCount;
use semel_documents::{Batch, BundleSpec, Outcomes};
use semel_stream::archive::DeliveryState;
use serde_json::json;

use super::selection::SelectionArgs;
use super::{conclude, watched, with_keys};
use crate::exit;
use crate::terminal::{counted, harmless, print, say};

pub(crate) const EXAMPLES: &str = "\
Examples:
  semel bundle --out invoices --into print --where delivery=post --sort postcode --duplex --max-pages 2000
  semel bundle --set invoices --again --batch batch-0003.pdf

Without --out, the flags are added to the table [SET.bundle] of semel.toml.
A document goes into one batch only, so after any failure, run the same command again.
Exit code: 0 all bundled, 1 some could not be, 2 could not start or go on.";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The folder that gets the batches, each with an index of its pages
    #[arg(long, value_name = "DIR")]
    into: PathBuf,
    /// Sort by this field; may be repeated [default: by file name]
    #[arg(long, value_name = "FIELD")]
    sort: Vec<String>,
    /// Follow a document that has an odd number of pages with a blank one
    #[arg(long)]
    duplex: bool,
    /// Start a new batch before it would have more pages than this. No document is cut
    #[arg(long, value_name = "N")]
    max_pages: Option<NonZero<u32>>,
    /// With --again, take the documents of this earlier batch
    #[arg(long, value_name = "NAME", requires = "again")]
    batch: Option<String>,
    #[command(flatten)]
    documents: SelectionArgs,
}

impl Args {
    pub(crate) fn spec(&self) -> BundleSpec {
        let mut spec = BundleSpec::default();
        spec.documents = self.documents.selection();
        spec.into.clone_from(&self.into);
        spec.sort.clone_from(&self.sort);
        spec.batch.clone_from(&self.batch);
        (spec.duplex, spec.max_pages) = (self.duplex, self.max_pages);
        spec
    }
}

pub(crate) fn run(args: &Args) -> exit::Outcome {
    let spec = args.spec();
    let report = watched(|controls| semel_documents::bundle(&spec, controls))?;

    let (outcomes, is_dry_run, mut text) = (&report.outcomes, args.documents.dry_run, String::new());
    for Batch { file, documents, pages, .. } in &report.batches {
        let (documents, pages) = (counted(*documents, "document"), counted((*pages).into(), "page"));
        writeln!(text, "{}: {documents}, {pages}", harmless(&file.to_string_lossy()))?;
    }
    let Outcomes { sent, sent_before, failed, skipped, .. } = *outcomes;
    let [sent, before, failed, skipped] = [sent, sent_before, failed, skipped].map(HumanCount);
    let (start, verb) = if is_dry_run { ("Dry run of ", "to bundle") } else { ("", "bundled") };
    let chosen = counted(outcomes.chosen(), "document");
    writeln!(text, "{start}{chosen}: {sent} {verb}, {before} bundled before, {failed} failed, {skipped} skipped")?;
    if args.documents.json {
        let mut object = with_keys(json!(report), outcomes, is_dry_run);
        (object["bundled"], object["bundled_before"]) = (json!(outcomes.sent), json!(outcomes.sent_before));
        text = harmless(&object.to_string()) + "\n";
    }
    print(text)?;
    let code = conclude(outcomes, |outcome| match outcome {
        DeliveryState::Failed | DeliveryState::Skipped => {
            "Once that is mended, the same command puts them into a new batch.".into()
        }
        _ => "These went out by a send on the same channel; settle them with `semel doc resolve`.".into(),
    });
    if is_dry_run {
        say("Nothing was written.");
    }
    Ok(code)
}
