//! The flags of `semel render`.

use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::PossibleValuesParser;
use jiff::SignedDuration;
use semel_documents::{DocumentDate, Finisher, Spec};
use semel_stream::finish::E_INVOICE_FORMATS;
use semel_stream::record::NamePattern;

use super::finish::{FinishArgs, HEADING as FINISHING};
use super::input::InputArgs;
use super::pool::PoolArgs;
use crate::connect::AccessArgs;
use crate::duration;

const EXAMPLES: &str = "\
Examples:
  semel render invoices.csv --template invoice.typ --key invoice --group --out invoices
  semel render invoices.xlsx --template invoice.typ --key invoice --out invoices --dry-run
  semel render rows.jsonl --template letter.typ --key id --out letters --then ./mail.sh
  semel render manifests.jsonl --manifests --templates templates --out documents

After any failure, run the same command again.
Exit code: 0 all done, 1 finished with rejects, 2 could not start or go on.";

/// Render each record of a data file to a PDF, exactly once
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The Typst template, which reads its record with json("data.json"). A field may choose it: 'invoice-{language}.typ'
    #[arg(long, value_name = "FILE", required_unless_present = "manifests", requires = "key")]
    pub template: Option<PathBuf>,
    /// The folder, or s3://BUCKET/PREFIX, that gets the documents
    #[arg(long, value_name = "DIR")]
    pub out: String,
    /// The file names, such as '{customer}/{key}.pdf' [default: {key}.pdf]
    #[arg(long, value_name = "PATTERN", value_parser = |text: &str| NamePattern::new(text).map(|_| text.to_owned()))]
    pub name: Option<String>,
    /// Each line of ROWS is a whole manifest, with its own template, name and options
    #[arg(long, requires = "templates", conflicts_with_all = ["template", "key", "name"])]
    pub manifests: bool,
    /// The folder that templates are in and may read [default: the template's own]
    #[arg(long, value_name = "DIR")]
    pub templates: Option<PathBuf>,
    /// The input adds to the output, so the keys that it lacks are not reported as vanished
    #[arg(long)]
    pub append: bool,
    /// Keep no records, templates or fonts in the ledger, and so do without most of `semel doc`
    #[arg(long)]
    pub no_archive: bool,
    /// Print one JSON object as the result
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub input: InputArgs,

    /// The day that the template sees as today, and the PDF's date: 2026-12-31, a field like '{issued}', or today, which a document then keeps
    #[arg(long, value_name = "DAY", help_heading = "Document")]
    pub date: Option<DocumentDate>,
    /// Give each new record the field `number`, without gaps, such as 'RE-{issued:%Y}-{n:05}'
    #[arg(long, value_name = "PATTERN", conflicts_with = "manifests", help_heading = "Document")]
    pub number: Option<String>,
    /// Go on with a series of numbers at N, as after another program or a lost ledger. It holds once
    #[arg(long, value_name = "N", requires = "number", help_heading = "Document")]
    pub number_from: Option<u64>,
    /// A PDF/A or PDF/UA profile, such as a-2b, ua-1 or a-2a,ua-1; PDF/A needs --date
    #[arg(long, value_name = "PROFILE", help_heading = "Document")]
    pub pdf_standard: Option<String>,
    /// The language of text for which the template sets none, such as de-CH
    #[arg(long, value_name = "TAG", help_heading = "Document")]
    pub locale: Option<String>,
    /// Also give each record to the template as sys.inputs
    #[arg(long, value_name = "HOW", help_heading = "Document")]
    pub inputs: Option<Inputs>,

    /// Make each document an e-invoice: Factur-X (ZUGFeRD) inside a PDF/A-3, or XRechnung or Peppol as XML beside the PDF
    #[arg(long, value_name = "FORMAT", value_parser = PossibleValuesParser::new(E_INVOICE_FORMATS), ignore_case = true, help_heading = FINISHING)]
    pub e_invoice: Option<String>,
    /// Encrypt each document with a password from its record, such as '{pin}'. Those fields are never stored or shown
    #[arg(long, value_name = "PATTERN", help_heading = FINISHING)]
    pub password: Option<String>,
    #[command(flatten)]
    pub finishing: FinishArgs,

    /// Read and render everything, write nothing, and report what would happen
    #[arg(long, help_heading = "Checks and corrections")]
    pub dry_run: bool,
    /// Take only the first N documents. They are really issued and, with --then, really delivered
    #[arg(long, value_name = "N", help_heading = "Checks and corrections")]
    pub limit: Option<NonZero<u64>>,
    /// Reissue the documents whose records have changed, instead of rejecting them
    #[arg(long, help_heading = "Checks and corrections")]
    pub overwrite: bool,
    /// Take only the record with this key; may be repeated
    #[arg(long, value_name = "KEY", help_heading = "Checks and corrections")]
    pub only: Vec<String>,
    /// Do not ask before reissuing many documents whose records are unchanged
    #[arg(long, short, help_heading = "Checks and corrections")]
    pub yes: bool,
    /// Reject a document that has a warning, such as text that piles up or runs off its page
    #[arg(long, help_heading = "Checks and corrections")]
    pub deny_warnings: bool,
    /// Go on even when nearly everything fails
    #[arg(long, help_heading = "Checks and corrections")]
    pub keep_going: bool,
    /// Close earlier rejects whose keys this input does not have
    #[arg(long, help_heading = "Checks and corrections")]
    pub dismiss_old_rejects: bool,
    /// Add up this field exactly, over a group's lines, or this export of the template; may be repeated
    #[arg(long, value_name = "FIELD", help_heading = "Checks and corrections")]
    pub sum: Vec<String>,
    /// Keep the sums apart by this field, such as the currency
    #[arg(long, value_name = "FIELD", requires = "sum", help_heading = "Checks and corrections")]
    pub by: Option<String>,
    /// Issue nothing unless this field adds up to this amount over the whole input; may be repeated
    #[arg(long, value_name = "FIELD=AMOUNT", help_heading = "Checks and corrections")]
    pub expect_sum: Vec<String>,
    /// Issue nothing unless the whole input makes this many documents
    #[arg(long, value_name = "N", help_heading = "Checks and corrections")]
    pub expect_documents: Option<u64>,

    /// Run this shell command once for each document, with its receipt and record as JSON on stdin
    #[arg(long, value_name = "COMMAND", help_heading = "Delivery")]
    pub then: Option<String>,
    /// How many of those commands run at once
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=64), help_heading = "Delivery")]
    pub then_jobs: u16,
    /// How long one of them may take. It is then ended, and its delivery is ambiguous [default: 1h]
    #[arg(long, value_name = "DURATION", requires = "then", value_parser = duration::parse, help_heading = "Delivery")]
    pub then_timeout: Option<Duration>,
    /// Try a delivery again only if its command exits with 75. 65 is refused, 66 no address, and any other ambiguous
    #[arg(long, requires = "then", help_heading = "Delivery")]
    pub strict: bool,
    /// Whether the documents that the ledger has no record of were sent (leave them out) or not (deliver them)
    #[arg(long, value_name = "WERE", requires = "then", help_heading = "Delivery")]
    pub unrecorded: Option<Unrecorded>,

    /// The ledger: a file or postgres://... [default: OUT/.semel/ledger.db]
    #[arg(long, env = "SEMEL_STATE", hide_env_values = true, value_name = "FILE|URL", help_heading = "Many machines")]
    pub state: Option<String>,
    /// Have `semel render-worker` processes render, through this broker
    #[arg(long, value_name = "HOST:PORT", help_heading = "Many machines")]
    pub broker: Option<String>,
    /// The queue that those workers serve
    #[arg(long, default_value = "render", help_heading = "Many machines")]
    pub queue: String,
    /// How many jobs to keep in that queue; give at least 100 for each core of the fleet
    #[arg(long, value_name = "N", default_value_t = 1024, value_parser = clap::value_parser!(u32).range(1..=65_536), help_heading = "Many machines")]
    pub in_flight: u32,
    #[command(flatten, next_help_heading = "Many machines")]
    pub access: AccessArgs,

    #[command(flatten)]
    pub pool: PoolArgs,
}

impl Args {
    pub(crate) fn spec(&self) -> Spec {
        let mut spec = Spec::default();
        spec.rows.clone_from(&self.input.rows);
        spec.reading = self.input.options();
        spec.template.clone_from(&self.template);
        spec.templates.clone_from(&self.templates);
        spec.out.clone_from(&self.out);
        spec.state.clone_from(&self.state);
        spec.name.clone_from(&self.name);
        spec.query.clone_from(&self.input.query);
        spec.join.clone_from(&self.input.join);
        spec.date.clone_from(&self.date);
        spec.number.clone_from(&self.number);
        spec.number_from = self.number_from;
        spec.only.clone_from(&self.only);
        spec.append = self.append;
        spec.no_archive = self.no_archive;
        spec.pdf_standard.clone_from(&self.pdf_standard);
        spec.locale.clone_from(&self.locale);
        spec.inputs = self.inputs.map(|how| match how {
            Inputs::Fields => semel_documents::Inputs::Fields,
            Inputs::Json => semel_documents::Inputs::Json,
        });
        spec.e_invoice.clone_from(&self.e_invoice);
        spec.password.clone_from(&self.password);
        let Finisher { sign, sign_command, timestamp_url, finish, .. } = self.finishing.finisher();
        (spec.sign, spec.sign_command, spec.timestamp_url, spec.finish) = (sign, sign_command, timestamp_url, finish);
        spec.dry_run = self.dry_run;
        spec.limit = self.limit;
        spec.overwrite = self.overwrite;
        spec.deny_warnings = self.deny_warnings;
        spec.keep_going = self.keep_going;
        spec.dismiss_old_rejects = self.dismiss_old_rejects;
        spec.sum.clone_from(&self.sum);
        spec.by.clone_from(&self.by);
        spec.expect_sum.clone_from(&self.expect_sum);
        spec.expect_documents = self.expect_documents;
        spec.then.clone_from(&self.then);
        spec.then_jobs = NonZero::new(self.then_jobs);
        spec.then_timeout =
            self.then_timeout.map(|limit| SignedDuration::try_from(limit).unwrap_or(SignedDuration::MAX));
        spec.strict = self.strict;
        spec.unrecorded = self.unrecorded.map(Into::into);
        spec
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Unrecorded {
    Sent,
    Unsent,
}

impl From<Unrecorded> for semel_documents::Unrecorded {
    fn from(were: Unrecorded) -> Self {
        match were {
            Unrecorded::Sent => Self::Sent,
            Unrecorded::Unsent => Self::Unsent,
        }
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Inputs {
    /// An input for each field, as text
    Fields,
    /// One input, `data`, with the record as JSON
    Json,
}
