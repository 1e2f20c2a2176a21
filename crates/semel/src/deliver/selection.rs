//! The flags by which `send` and `bundle` choose their documents.

use std::num::NonZero;

use jiff::civil::Date;
use semel_documents::{Channel, Selection};

use crate::render::Unrecorded;

const HEADING: &str = "Which documents";

#[derive(clap::Args)]
pub(super) struct SelectionArgs {
    /// The folder, or s3://BUCKET/PREFIX, that holds the documents
    #[arg(long, value_name = "DIR", help_heading = HEADING)]
    pub out: String,
    /// Its ledger: a file or postgres://... [default: SEMEL_STATE, or else OUT/.semel/ledger.db]
    #[arg(long, env = "SEMEL_STATE", value_name = "FILE|URL", help_heading = HEADING)]
    pub state: Option<String>,
    /// Only the document with this key; may be repeated
    #[arg(long, value_name = "KEY", help_heading = HEADING)]
    only: Vec<String>,
    /// Only those whose record has this value or, with !=, another; may be repeated
    #[arg(long = "where", value_name = "FIELD=VALUE", help_heading = HEADING)]
    conditions: Vec<String>,
    /// Only those dated this day or later
    #[arg(long, value_name = "YYYY-MM-DD", help_heading = HEADING)]
    since: Option<Date>,
    /// Only those dated this day or earlier
    #[arg(long, value_name = "YYYY-MM-DD", help_heading = HEADING)]
    until: Option<Date>,
    /// Take at most N that are due, and leave the rest for the next time
    #[arg(long, value_name = "N", help_heading = HEADING)]
    limit: Option<NonZero<u64>>,
    /// Try those that were refused, and have those named by --only go out once more
    #[arg(long, help_heading = HEADING)]
    again: bool,
    /// A name for this way of delivering. A document goes out once by each
    #[arg(long, value_name = "NAME", value_parser = Channel::new, help_heading = HEADING)]
    pub channel: Option<Channel>,
    /// Whether the documents that the ledger has no record of were sent (leave them out) or unsent (take them)
    #[arg(long, value_name = "WERE", help_heading = HEADING)]
    unrecorded: Option<Unrecorded>,
    /// Check everything, change nothing, and report what would happen
    #[arg(long)]
    pub dry_run: bool,
    /// Print one JSON object as the result
    #[arg(long)]
    pub json: bool,
}

impl SelectionArgs {
    pub(super) fn selection(&self) -> Selection {
        let mut selection = Selection::default();
        selection.out.clone_from(&self.out);
        selection.state.clone_from(&self.state);
        selection.only.clone_from(&self.only);
        selection.conditions.clone_from(&self.conditions);
        selection.channel.clone_from(&self.channel);
        (selection.since, selection.until, selection.limit) = (self.since, self.until, self.limit);
        (selection.again, selection.dry_run) = (self.again, self.dry_run);
        selection.unrecorded = self.unrecorded.map(Into::into);
        selection
    }
}
