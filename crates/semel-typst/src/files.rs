//! The files that a template may read: those in its folder, and those of packages that are already on this machine.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;
use std::{env, fs};

use semel_core::Digest;
use semel_stream::Sources;
use typst::diag::{FileError, FileResult, PackageError};
use typst::ecow::eco_format;
use typst::foundations::Bytes;
use typst::syntax::package::PackageSpec;
use typst::syntax::{FileId, RootedPath, Source, VirtualPath, VirtualRoot};
use typst_kit::packages::FsPackages;

const MAX_FILE_BYTES: u64 = 256 << 20;
/// A file stays in memory until this many documents in a row have not read it, so a picture a record does not add up.
const KEEP_FOR_DOCUMENTS: u64 = 8;

/// Where files are looked for.
pub(crate) struct Folders {
    pub(crate) templates: PathBuf,
    pub(crate) packages: Vec<PathBuf>,
}

impl Folders {
    /// Looks for packages where the `typst` program keeps them.
    pub(crate) fn new(templates: PathBuf) -> Self {
        let packages = [("TYPST_PACKAGE_PATH", dirs::data_dir()), ("TYPST_PACKAGE_CACHE_PATH", dirs::cache_dir())]
            .into_iter()
            .filter_map(|(name, base)| env::var_os(name).map(PathBuf::from).or(base.map(|b| b.join("typst/packages"))));
        Self { templates, packages: packages.collect() }
    }

    pub(crate) fn read(&self, path: &RootedPath) -> FileResult<Vec<u8>> {
        let from_io = |error| FileError::from_io(error, Path::new(&source_name(path)));
        let root = self.root(path)?;
        let file = confine(&root, &path.vpath().realize(&root)?).map_err(from_io)?;
        let metadata = file.metadata().map_err(from_io)?;
        if !metadata.is_file() {
            return Err(FileError::Other(Some(eco_format!("{} is not a regular file", source_name(path)))));
        }
        if metadata.len() > MAX_FILE_BYTES {
            return Err(FileError::Other(Some(eco_format!("{} is over the limit of 256 MiB", source_name(path)))));
        }
        fs::read(file).map_err(from_io)
    }

    fn stamp(&self, path: &RootedPath) -> Option<(u64, SystemTime)> {
        let metadata = path.vpath().realize(&self.root(path).ok()?).ok()?.metadata().ok()?;
        Some((metadata.len(), metadata.modified().ok()?))
    }

    fn root(&self, path: &RootedPath) -> FileResult<PathBuf> {
        let VirtualRoot::Package(spec) = path.root() else { return Ok(self.templates.clone()) };
        let found = self.packages.iter().find_map(|folder| FsPackages::new(folder).obtain(spec));
        found.map(|root| root.path().to_owned()).ok_or_else(|| PackageError::NotFound(spec.clone()).into())
    }
}

/// Resolves the symbolic links in `path`, and refuses it if they lead out of `root`.
pub(crate) fn confine(root: &Path, path: &Path) -> std::io::Result<PathBuf> {
    let resolved = path.canonicalize()?;
    if resolved.starts_with(root.canonicalize()?) {
        return Ok(resolved);
    }
    let name = path.strip_prefix(root).unwrap_or(path).display();
    Err(std::io::Error::other(format!("{name} is a link that leads out of the template's folder; copy it in instead")))
}

/// A file's name in messages and receipts: `parts/head.typ` or `@preview/name:1.0.0/lib.typ`.
pub(crate) fn source_name(path: &RootedPath) -> String {
    match path.root() {
        VirtualRoot::Package(spec) => format!("{spec}{}", path.vpath().get_with_slash()),
        // These would be taken for a package, or for `<fonts>`.
        VirtualRoot::Project if path.vpath().get_without_slash().starts_with(['@', '<']) => {
            format!(".{}", path.vpath().get_with_slash())
        }
        VirtualRoot::Project => path.vpath().get_without_slash().to_owned(),
    }
}

/// The inverse of [`source_name`].
pub(crate) fn parse_source_name(name: &str) -> Option<RootedPath> {
    if !name.starts_with('@') {
        return Some(RootedPath::new(VirtualRoot::Project, VirtualPath::new(name).ok()?));
    }
    let (spec, file) = name.split_at(name.match_indices('/').nth(1)?.0);
    Some(RootedPath::new(VirtualRoot::Package(spec.parse::<PackageSpec>().ok()?), VirtualPath::new(file).ok()?))
}

/// The files that recent documents read. One document sees one version of each, and the next sees any edit.
pub(crate) struct Files {
    pub(crate) folders: Folders,
    slots: Mutex<HashMap<FileId, Slot>>,
    document: u64,
    highest_id: u16,
}

struct Slot {
    read_by_document: u64,
    stamp: Option<(u64, SystemTime)>,
    content: FileResult<(Bytes, Digest)>,
    source: Option<Source>,
}

impl Files {
    pub(crate) fn new(folders: Folders) -> Self {
        Self { folders, slots: Mutex::default(), document: 0, highest_id: 0 }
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
        if slot.read_by_document != self.document && slot.stamp != self.folders.stamp(&id) {
            *slot = self.load(id);
        }
        slot.read_by_document = self.document;
        access(slot)
    }

    fn load(&self, id: FileId) -> Slot {
        // Taken before the read, so that a write between the two is seen by the next document.
        let stamp = self.folders.stamp(&id);
        let content = self.folders.read(&id).map(|bytes| {
            let digest = Digest::of(&bytes);
            (Bytes::new(bytes), digest)
        });
        Slot { read_by_document: self.document, stamp, content, source: None }
    }
}
