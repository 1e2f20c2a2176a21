//! `semel doc`: what was issued, with no input file.

mod change;
mod look;

use std::path::PathBuf;

use jiff::civil::Date;
use semel_documents::{BoxError, Channel, Finisher, Finishing, open_archive};
use semel_stream::archive::{Archive, DeliveryState, Overview, Query, Status, Unsearched};
use semel_stream::ledger::Access;
use semel_typst::TypstRenderer;
use serde::de::DeserializeOwned;

use crate::terminal::{Format, counted, say};
use crate::{exit, project};

const EXAMPLES: &str = "\
Examples:
  semel doc list --out invoices --where customer='Harbour Light Books' --field amount
  semel doc show INV-107 --out invoices
  semel doc get INV-107 --revision 1 --to first.pdf --out invoices
  semel doc void INV-107 --note 'billed twice' --set invoices
  semel doc resolve INV-112 INV-113 --as sent

With neither --out nor --set, the only set of semel.toml is meant.";

/// Look up, reprint, void and erase documents that were issued
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    place: Place,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Action {
    List(look::ListArgs),
    /// Show a document's record, its revisions, what changed between them, and its deliveries
    Show {
        /// The document's key
        key: String,
    },
    Get(look::GetArgs),
    /// Put back, with the same bytes, each file that is missing or altered [default: of every document]
    Restore(Choice),
    /// Mark documents as void: they are kept, and are neither added up nor sent
    Void(change::WithdrawArgs),
    /// Delete documents with their records and deliveries, for good. Later runs pass over their keys
    Erase(change::WithdrawArgs),
    Resolve(change::ResolveArgs),
}

#[derive(clap::Args)]
#[command(next_help_heading = "Which output")]
struct Place {
    /// The folder, or s3://BUCKET/PREFIX, that holds the documents
    #[arg(long, global = true, value_name = "DIR", conflicts_with_all = ["set", "config"])]
    out: Option<String>,
    /// Its ledger: a file or postgres://... [default: SEMEL_STATE, or else OUT/.semel/ledger.db]
    #[arg(long, global = true, value_name = "FILE|URL")]
    state: Option<String>,
    /// The set of the project file whose output is meant
    #[arg(long, global = true, value_name = "NAME")]
    set: Option<String>,
    /// The project file [default: semel.toml]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
}

/// An output and the address of its ledger.
struct Shelf {
    out: String,
    state: Option<String>,
}

impl Place {
    fn find(self) -> Result<Shelf, BoxError> {
        let (out, state) = match self.out {
            Some(out) => (out, None),
            None => project::locate(self.config.as_deref(), self.set.as_deref())
                .map_err(|error| format!("{error}\nOr name the documents' folder with --out."))?,
        };
        Ok(Shelf { out, state: self.state.or(state).or_else(|| std::env::var("SEMEL_STATE").ok()) })
    }
}

impl Shelf {
    fn open(&self, access: Access) -> Result<Archive, BoxError> {
        let mut archive = open_archive(&self.out, self.state.as_deref(), access)?;
        if access == Access::Write {
            archive.recover()?;
        }
        archive.take_notices().iter().for_each(|notice| say(&format!("warning: {notice}")));
        Ok(archive)
    }
}

#[derive(clap::Args)]
struct Choice {
    /// The documents' keys
    #[arg(value_name = "KEY")]
    keys: Vec<String>,
    /// The same as a KEY; may be repeated
    #[arg(long, value_name = "KEY")]
    only: Vec<String>,
    /// Those whose record has this value or, with !=, another; may be repeated
    #[arg(long = "where", value_name = "FIELD=VALUE")]
    conditions: Vec<String>,
    /// The one that was given this number
    #[arg(long)]
    number: Option<String>,
    /// Those dated this day or later
    #[arg(long, value_name = "YYYY-MM-DD")]
    since: Option<Date>,
    /// Those dated this day or earlier
    #[arg(long, value_name = "YYYY-MM-DD")]
    until: Option<Date>,
    /// issued or void
    #[arg(long, value_parser = word::<Status>)]
    status: Option<Status>,
    /// unsent, sending, sent, partial, failed, refused, skipped, ambiguous or unrecorded
    #[arg(long, value_name = "STATE", value_parser = word::<DeliveryState>)]
    delivery: Option<DeliveryState>,
    /// The channel whose deliveries are meant, such as bundle [default: that of send and --then]
    #[arg(long, value_name = "NAME", value_parser = Channel::new)]
    channel: Option<Channel>,
}

fn word<T: DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    serde_json::from_value(text.to_lowercase().into())
}

impl Choice {
    fn query(&self) -> Query {
        let mut query = Query::default();
        query.keys = [&self.keys[..], &self.only].concat();
        query.conditions.clone_from(&self.conditions);
        query.number.clone_from(&self.number);
        query.channel = self.channel.clone().unwrap_or_default();
        (query.since, query.until, query.status, query.delivery) = (self.since, self.until, self.status, self.delivery);
        query
    }

    fn has_filter(&self) -> bool {
        let Self { conditions, number, since, until, status, delivery, .. } = self;
        !conditions.is_empty()
            || number.is_some()
            || since.or(*until).is_some()
            || status.is_some()
            || delivery.is_some()
    }

    /// Without a filter, the keys as they were given, so that one which is misspelt is an error later.
    fn keys(&self, archive: &mut Archive) -> Result<Found, BoxError> {
        let (query, mut keys) = (self.query(), Vec::new());
        if !self.has_filter() {
            return Ok(Found { keys: query.keys, is_certain: true });
        }
        query.keys.iter().try_for_each(|key| archive.dossier(key).map(drop))?;
        let is_certain = find(archive, &query, |overview| {
            keys.push(overview.key);
            true
        })?;
        if keys.is_empty() { Err("no document matches".into()) } else { Ok(Found { keys, is_certain }) }
    }
}

struct Found {
    keys: Vec<String>,
    /// False if some documents could not be searched.
    is_certain: bool,
}

/// Returns whether every document could be searched, and says so if not.
fn find(archive: &mut Archive, query: &Query, visit: impl FnMut(Overview) -> bool) -> Result<bool, BoxError> {
    let Unsearched { without_record, without_receipt, .. } = archive.find(query, visit)?;
    for (count, lacks) in [(without_record, "no record in the archive"), (without_receipt, "no receipt in this ledger")]
    {
        if count > 0 {
            let documents = counted(count, "document");
            say(&format!("warning: passed over {documents} with {lacks}; run the inputs that they were made from"));
        }
    }
    Ok(without_record + without_receipt == 0)
}

/// It reads only what the archive gives it.
fn renderer() -> Finishing {
    Finisher::default().around(TypstRenderer::new("", Vec::new()))
}

pub(crate) fn run(Args { action, place, format }: Args) -> exit::Outcome {
    let shelf = place.find()?;
    match action {
        Action::List(args) => look::list(&shelf, &args, format),
        Action::Show { key } => look::show(&shelf, &key, format),
        Action::Get(args) => look::get(&shelf, &args, format),
        Action::Restore(choice) => change::restore(&shelf, &choice, format),
        Action::Void(args) => change::withdraw(&shelf, &args, Status::Void, format),
        Action::Erase(args) => change::withdraw(&shelf, &args, Status::Erased, format),
        Action::Resolve(args) => change::resolve(&shelf, &args, format),
    }
}
