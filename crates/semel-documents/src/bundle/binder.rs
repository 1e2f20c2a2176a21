//! Filling batches, and committing each with the deliveries of its documents.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use semel_pdf::{Part, Sides};
use semel_stream::audit::write_csv_row;
use semel_stream::ledger::{Changes, Channel, Ledger};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::tray::{self, Draft, Tray, failed};
use super::{Batch, BundleSpec, Item};
use crate::Error;

const COLUMNS: [&str; 6] = ["key", "file", "first_page", "last_page", "pages", "blank_pages"];
const BUFFER_BYTES: usize = 1 << 20;

/// What the ledger keeps of a channel's batches.
#[derive(Default, Serialize, Deserialize)]
struct Memory {
    last_number: u32,
    /// Committed, and perhaps still hidden.
    pending: Option<Draft>,
}

pub(super) struct Binder<'a> {
    spec: &'a BundleSpec,
    /// A dry run has none.
    tray: Option<Tray>,
    row: String,
    last_number: u32,
    open: Option<Open>,
    pub batches: Vec<Batch>,
}

struct Open {
    pdf: semel_pdf::Batch<BufWriter<Box<dyn Write>>>,
    /// The same file, to sync it.
    file: Option<(File, Draft)>,
    index: Vec<u8>,
    changes: Changes,
    documents: u64,
}

impl<'a> Binder<'a> {
    /// Shows the batch that an earlier run committed last, and returns a doubt if that is nowhere.
    pub(super) fn open(
        spec: &'a BundleSpec,
        tray: Option<Tray>,
        channel: &Channel,
        ledger: &mut Ledger,
    ) -> Result<(Self, Option<String>), Error> {
        let row = format!("semel:batches:{channel}");
        let memory = ledger.state().get(&row)?.map(serde_json::from_value::<Memory>).transpose();
        let Memory { mut last_number, pending } =
            memory.map_err(|error| Error::Deliveries(error.into()))?.unwrap_or_default();
        let mut doubt = None;
        if let Some((draft, tray)) = pending.zip(tray.as_ref()) {
            ledger.announce_delivery()?;
            let mut moved = draft.clone();
            moved.folder.clone_from(&tray.folder);
            if !draft.show()? && !moved.show()? {
                let (file, name) = (draft.shown("pdf"), tray::name(draft.number, "pdf"));
                doubt = Some(format!(
                    "an earlier run committed {}, which is not there; unless the print shop has taken it, make it again with --again --batch {name}",
                    file.display()
                ));
            }
            ledger.state().put(&row, &json!(Memory { last_number, pending: None }))?;
        }
        last_number = last_number.max(tray.as_ref().map_or(Ok(0), Tray::tidy)?);
        Ok((Self { spec, tray, row, last_number, open: None, batches: Vec::new() }, doubt))
    }

    fn sides(&self) -> Sides {
        if self.spec.duplex { Sides::Duplex } else { Sides::Simplex }
    }

    pub(super) fn pages_of(&self, part: &Part) -> u32 {
        part.pages_on_paper(self.sides())
    }

    pub(super) fn add(&mut self, item: &Item, part: &Part, ledger: &mut Ledger) -> Result<(), Error> {
        let (most, pages) = (self.spec.max_pages.map_or(u32::MAX, u32::from), self.pages_of(part));
        if self.open.as_ref().is_some_and(|open| open.pdf.pages().saturating_add(pages) > most) {
            self.commit(ledger)?;
        }
        let mut open = self.open.take().map_or_else(|| self.begin(), Ok)?;
        let (key, receipt) = (&item.envelope.key, &item.envelope.receipt);
        let range = open.pdf.append(part, key).map_err(|error| self.broke(io::Error::other(error)))?;
        let numbers = [*range.start(), *range.end(), part.pages(), pages - part.pages()].map(|it| it.to_string());
        let cells = [key.clone(), receipt.target.key.to_string()].into_iter().chain(numbers).chain(item.values.clone());
        write_csv_row(&mut open.index, cells).map_err(|error| self.broke(error))?;
        open.changes.mark_delivered(&item.operation, receipt.sha256, &tray::name(self.last_number + 1, "pdf"));
        open.documents += 1;
        self.open = Some(open);
        Ok(())
    }

    fn path(&self, extension: &str) -> PathBuf {
        self.spec.into.join(tray::name(self.last_number + 1, extension))
    }

    fn broke(&self, error: io::Error) -> Error {
        failed(&self.path("pdf"))(error)
    }

    fn begin(&self) -> Result<Open, Error> {
        let begin = || {
            let draft = self.tray.as_ref().map(|tray| tray.draft(self.last_number + 1));
            let file =
                draft.map(|draft| File::create_new(draft.hidden("pdf")).map(|file| (file, draft))).transpose()?;
            let out: Box<dyn Write> =
                if let Some((file, _)) = &file { Box::new(file.try_clone()?) } else { Box::new(io::sink()) };
            let pdf = semel_pdf::Batch::new(BufWriter::with_capacity(BUFFER_BYTES, out), self.sides())
                .map_err(io::Error::other)?;
            let mut index = "\u{feff}".as_bytes().to_vec();
            write_csv_row(&mut index, COLUMNS.into_iter().chain(self.spec.sort.iter().map(String::as_str)))?;
            Ok(Open { pdf, file, index, changes: Changes::new(), documents: 0 })
        };
        begin().map_err(|error| self.broke(error))
    }

    /// The files are durable before the ledger has the batch, and get their names after. So a crash leaves either a
    /// draft that counts for nothing, or a batch that the next run shows.
    pub(super) fn commit(&mut self, ledger: &mut Ledger) -> Result<(), Error> {
        let Some(Open { pdf, file, index, mut changes, documents }) = self.open.take() else { return Ok(()) };
        let batch = Batch { file: self.path("pdf"), index: self.path("csv"), documents, pages: pdf.pages() };
        pdf.finish().map_err(|error| self.broke(io::Error::other(error)))?;
        let last_number = self.last_number + 1;
        if let Some((file, draft)) = file {
            let write_index =
                || fs::write(draft.hidden("csv"), &index).and_then(|()| File::open(draft.hidden("csv"))?.sync_all());
            file.sync_all().and_then(|()| write_index()).map_err(|error| self.broke(error))?;
            draft.sync_folder()?;
            ledger
                .commit(changes.put_state(&self.row, &json!(Memory { last_number, pending: Some(draft.clone()) })))?;
            ledger.announce_delivery()?;
            if !draft.show()? {
                return Err(self.broke(io::Error::other("it was removed while it was written")));
            }
            ledger.state().put(&self.row, &json!(Memory { last_number, pending: None }))?;
        }
        self.last_number = last_number;
        self.batches.push(batch);
        Ok(())
    }
}
