//! Print batches from the issued files. Going into one is a delivery, which happens once like any other.

mod binder;
mod order;
mod tray;

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread;

use semel_core::Digest;
use semel_pdf::Part;
use semel_stream::archive::ArchiveError;
use semel_stream::commit::Committer;
use semel_stream::ledger::{Access, Channel};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use self::binder::Binder;
use self::tray::Tray;
use crate::delivery::{Envelope, Verdict};
use crate::output::Output;
use crate::selection::{Pick, Pile};
use crate::{Controls, Error, Event, Outcomes, Selection};

/// Enough to keep up with the one writer. Each thread costs a few megabytes, and holds up to two documents.
const FOLDER_READERS: usize = 2;
/// Enough to hide the latency of an object store.
const BUCKET_READERS: usize = 6;

/// Which documents go to a print shop, and in what form.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct BundleSpec {
    /// Which.
    pub documents: Selection,
    /// The folder that gets the batches and their indexes. It may not be inside the output.
    pub into: PathBuf,
    /// The fields to sort by. The default is the file name.
    pub sort: Vec<String>,
    /// Follow a document that has an odd number of pages with a blank one.
    pub duplex: bool,
    /// The most pages in a batch, blanks included. A longer document gets one to itself.
    pub max_pages: Option<NonZero<u32>>,
    /// With [`Selection::again`], choose the documents of the batch that has this file name.
    pub batch: Option<String>,
}

/// What a bundle did.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct BundleReport {
    /// What became of each document. One that is in a batch counts as sent.
    #[serde(flatten)]
    pub outcomes: Outcomes,
    /// Those that this call made or, for a dry run, would make.
    pub batches: Vec<Batch>,
}

/// One file for a print shop.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Batch {
    /// The PDF.
    pub file: PathBuf,
    /// The CSV file that says which pages are whose.
    pub index: PathBuf,
    /// How many documents it holds.
    pub documents: u64,
    /// How many pages, blanks included.
    pub pages: u32,
}

/// A document that is due, without its record.
struct Item {
    envelope: Envelope,
    operation: String,
    /// Of the fields to sort by.
    values: Vec<String>,
}

/// Puts each chosen document that is in no batch yet into one, after checking its file.
///
/// It takes a run's place in the output. After any failure, call it again with the same `spec`.
pub fn bundle(spec: &BundleSpec, controls: &Controls) -> Result<BundleReport, Error> {
    let (selection, output) = (&spec.documents, Output::open(&spec.documents.out)?);
    let location = output.committer.location();
    if is_inside(&spec.into, Path::new(&location)) {
        return Err(Error::Bundle(
            "the batches need a folder outside the output, whose proof they are no part of".into(),
        ));
    } else if selection.again != (spec.batch.is_some() || selection.again && !selection.only.is_empty()) {
        return Err(Error::Bundle("to print documents once more, give --again with --only KEY or --batch FILE".into()));
    }
    let channel = selection.channel.clone().unwrap_or_else(|| Channel::new("bundle").expect("the name is plain"));
    let access = if selection.dry_run { Access::Preview } else { Access::Write };
    let mut pile = Pile::open(selection, output, channel, access, controls)?;
    let tag = format!("{:.8}", Digest::of(format!("{location} {}", pile.channel)).to_string());
    let tray = (!selection.dry_run).then(|| Tray::open(&spec.into, tag)).transpose()?;
    let (mut binder, doubt) = Binder::open(spec, tray, &pile.channel, pile.archive.ledger())?;
    if let Some(batch) = &spec.batch {
        keep_those_of(batch, &mut pile)?;
    }
    if selection.again {
        pile.ask_for_copies("")?;
    }

    let mut outcomes = Outcomes { doubts: doubt.into_iter().collect(), ..Outcomes::default() };
    let mut items = due(&mut pile, spec, &mut outcomes)?;
    order::sort(&mut items, spec.sort.len(), |item| &item.values);
    let (committer, chosen) = (Arc::clone(pile.archive.committer()), outcomes.chosen() + items.len() as u64);
    with_parts(&items, &*committer, controls, |item, part| {
        if let Ok(part) = &part {
            let (key, pages) = (&item.envelope.key, binder.pages_of(part));
            if spec.max_pages.is_some_and(|most| pages > most.get()) {
                controls.tell(Event::Warning(&format!(
                    "{key} has {pages} pages, so it gets a batch that is over the limit"
                )));
            }
            binder.add(item, part, pile.archive.ledger())?;
            pile.archive.ledger().make_way()?;
        }
        outcomes.count(&item.envelope, Vec::new(), part.err().unwrap_or(Verdict::Sent));
        controls.tell(Event::Handled { done: outcomes.chosen(), of: chosen });
        Ok(())
    })?;
    binder.commit(pile.archive.ledger())?;
    pile.close(&mut outcomes)?;
    Ok(BundleReport { outcomes, batches: binder.batches })
}

/// `folder` need not exist yet.
fn is_inside(folder: &Path, output: &Path) -> bool {
    let absolute = std::path::absolute(folder).unwrap_or_default();
    absolute.ancestors().find_map(|ancestor| ancestor.canonicalize().ok()).is_some_and(|real| real.starts_with(output))
}

fn keep_those_of(batch: &str, pile: &mut Pile<'_>) -> Result<(), Error> {
    let name = Path::new(batch).with_extension("pdf");
    let (name, mut kept) = (name.file_name().unwrap_or_default().as_encoded_bytes(), Vec::new());
    for page in pile.pages() {
        let parcels = pile.archive.parcels(&pile.keys[page], &pile.channel)?.into_iter();
        kept.extend(
            parcels.filter(|it| it.operations.iter().any(|it| it.result.as_deref() == Some(name))).map(|it| it.key),
        );
    }
    pile.keys = kept;
    if pile.keys.is_empty() {
        Err(Error::Bundle(format!("no current document was in the batch {batch:?}")))
    } else {
        Ok(())
    }
}

/// Counts the others.
fn due(pile: &mut Pile<'_>, spec: &BundleSpec, outcomes: &mut Outcomes) -> Result<Vec<Item>, Error> {
    let (mut items, mut is_seen) = (Vec::new(), vec![false; spec.sort.len()]);
    let no_record: Arc<RawValue> = RawValue::NULL.to_owned().into();
    'pages: for page in pile.pages() {
        for Pick { parcel, envelope, operation, verdict, .. } in pile.picks(page)? {
            let values: Vec<_> = spec.sort.iter().map(|name| parcel.field(name)).collect();
            is_seen.iter_mut().zip(&values).for_each(|(is_seen, value)| *is_seen |= value.is_some());
            let unsortable = (parcel.record.is_none() && !values.is_empty())
                .then(|| Verdict::Failed("it has no record to sort by; run the input that it was made from".into()));
            match verdict.or(unsortable) {
                _ if spec.documents.limit.is_some_and(|limit| items.len() as u64 == limit.get()) => break 'pages,
                Some(verdict) => outcomes.count(&envelope, Vec::new(), verdict),
                None => {
                    let values = values.into_iter().map(|value| value.unwrap_or_default().trim().into()).collect();
                    items.push(Item {
                        envelope: Envelope { record: Arc::clone(&no_record), ..envelope },
                        operation,
                        values,
                    });
                }
            }
        }
    }
    match spec.sort.iter().zip(is_seen).find(|(_, is_seen)| !is_seen && !items.is_empty()) {
        Some((name, _)) => Err(ArchiveError::NoField(name.clone()).into()),
        None => Ok(items),
    }
}

/// Gives `take` each item's pages in order, while the next few are read, checked and parsed.
fn with_parts(
    items: &[Item],
    output: &dyn Committer,
    controls: &Controls,
    mut take: impl FnMut(&Item, Result<Part, Verdict>) -> Result<(), Error>,
) -> Result<(), Error> {
    let read = |item: &Item| {
        if controls.is_stopping() {
            return Err(Verdict::NotStarted);
        }
        let files = item.envelope.checked_files(output)?;
        let (name, bytes) = &files[0];
        Part::parse(bytes).map_err(|error| Verdict::Failed(format!("{name} cannot go into a batch: {error}")))
    };
    let count = if output.scheme() == "file" { FOLDER_READERS } else { BUCKET_READERS };
    thread::scope(|scope| {
        let spawn = |first| {
            let (parts, read_parts) = mpsc::sync_channel(1);
            scope.spawn(move || {
                items.iter().skip(first).step_by(count).try_for_each(|item| parts.send(read(item)).ok())
            });
            read_parts
        };
        let readers: Vec<_> = (0..count).map(spawn).collect();
        let parts = readers.iter().cycle().map_while(|reader| reader.recv().ok());
        items.iter().zip(parts).try_for_each(|(item, part)| take(item, part))
    })
}
