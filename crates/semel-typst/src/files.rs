//! The files that recent documents read, parsed and ready for the next.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use semel_core::Digest;
use semel_stream::SharedFiles;
use semel_stream::Sources;
use typst::diag::{FileError, FileResult, PackageError};
use typst::foundations::Bytes;
use typst::syntax::{FileId, RootedPath, Source, VirtualRoot};

use crate::builtin;
use crate::folders::{Folders, Stamp, source_name};

/// A file stays in memory until this many documents in a row have not read it, so a picture a record does not add up.
const KEEP_FOR_DOCUMENTS: u64 = 8;

/// One document sees one version of each file. The next sees any edit, unless the files are shared.
pub(crate) struct Files {
    pub(crate) folders: Folders,
    /// Read in place of the folders.
    pub(crate) shared: Option<Arc<dyn SharedFiles>>,
    slots: Mutex<HashMap<FileId, Slot>>,
    document: u64,
    highest_id: u16,
}

/// While this stays the same, so does a file.
#[derive(PartialEq)]
enum Validity {
    OnDisk(Option<Stamp>),
    Generation(u64),
}

struct Slot {
    read_by_document: u64,
    validity: Validity,
    content: FileResult<(Bytes, Digest)>,
    source: Option<Source>,
}

impl Files {
    pub(crate) fn new(folders: Folders) -> Self {
        Self { folders, shared: None, slots: Mutex::default(), document: 0, highest_id: 0 }
    }

    /// Reads past the cache.
    pub(crate) fn read(&self, path: &RootedPath) -> FileResult<Vec<u8>> {
        let name = source_name(path);
        let read = self.shared.as_ref().map_or_else(|| self.folders.read(path), |shared| shared.read(&name));
        read.map_err(|error| match path.root() {
            VirtualRoot::Package(spec) if !builtin::is_built_in(spec) && self.folders.root(path).is_none() => {
                PackageError::NotFound(spec.clone()).into()
            }
            _ => FileError::from_io(error, Path::new(&name)),
        })
    }

    pub(crate) fn bytes(&self, id: FileId) -> FileResult<Bytes> {
        self.with_slot(id, |slot| slot.content.clone().map(|(bytes, _)| bytes))
    }

    pub(crate) fn source(&self, id: FileId) -> FileResult<Source> {
        self.with_slot(id, |slot| {
            if let Some(source) = &slot.source {
                return Ok(source.clone());
            }
            let (bytes, _) = slot.content.clone()?;
            let text = bytes.as_str()?;
            let source = Source::new(id, text.strip_prefix('\u{feff}').unwrap_or(text).to_owned());
            Ok(slot.source.insert(source).clone())
        })
    }

    /// Ends a document, and returns the files that it read.
    pub(crate) fn finish_document(&mut self) -> Sources {
        let mut sources = Sources::default();
        self.slots.get_mut().unwrap_or_else(PoisonError::into_inner).retain(|id, slot| {
            self.highest_id = self.highest_id.max(id.into_raw().get());
            let Ok((_, digest)) = slot.content else { return false };
            if slot.read_by_document == self.document {
                sources.insert(source_name(id), digest);
            }
            self.document - slot.read_by_document < KEEP_FOR_DOCUMENTS
        });
        self.document += 1;
        sources
    }

    /// Typst numbers every path that a process meets, never frees a number, and panics after 65,535.
    pub(crate) fn ids_are_running_out(&self) -> bool {
        self.highest_id > 50_000
    }

    fn with_slot<T>(&self, id: FileId, access: impl FnOnce(&mut Slot) -> T) -> T {
        let mut slots = self.slots.lock().unwrap_or_else(PoisonError::into_inner);
        let slot = slots.entry(id).or_insert_with(|| self.load(id));
        if slot.read_by_document != self.document && slot.validity != self.validity(id) {
            let old = std::mem::replace(slot, self.load(id));
            let digest = |slot: &Slot| slot.content.as_ref().ok().map(|&(_, digest)| digest);
            if digest(&old) == digest(slot) {
                slot.source = old.source;
            }
        }
        slot.read_by_document = self.document;
        access(slot)
    }

    fn validity(&self, id: FileId) -> Validity {
        match &self.shared {
            Some(shared) => Validity::Generation(shared.generation()),
            None => Validity::OnDisk(self.folders.stamp(&id)),
        }
    }

    fn load(&self, id: FileId) -> Slot {
        // Taken before the read, so that a write between the two is seen by the next document.
        let validity = self.validity(id);
        let content = self.read(&id).map(|bytes| {
            let digest = Digest::of(&bytes);
            (Bytes::new(bytes), digest)
        });
        Slot { read_by_document: self.document, validity, content, source: None }
    }
}
