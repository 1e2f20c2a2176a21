//! All that Typst can see while it compiles one document.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use semel_stream::{Failure, Manifest};
use typst::diag::FileResult;
use typst::foundations::{Bytes, Datetime, Duration};
use typst::syntax::{FileId, RootedPath, Source, VirtualPath, VirtualRoot};
use typst::text::{Font, FontBook};
use typst::utils::LazyHash;
use typst::{Library, World};

use crate::edition::Edition;
use crate::files::Files;
use crate::fonts::Catalogue;
use crate::title;

/// A template, and the `data.json` beside it that stands for the record.
#[derive(Clone, Copy)]
pub(crate) struct Template {
    pub(crate) main: FileId,
    pub(crate) record: FileId,
}

impl Template {
    pub(crate) fn new(name: &str) -> Result<Self, Failure> {
        let invalid = |error| Failure::invalid(format!("the template {name:?} cannot be used: {error}"));
        let main = VirtualPath::new(name).map_err(invalid)?;
        let record = main.join("../data.json").map_err(invalid)?;
        let id = |path| RootedPath::new(VirtualRoot::Project, path).intern();
        Ok(Self { main: id(main), record: id(record) })
    }
}

pub(crate) struct DocumentWorld<'a> {
    pub(crate) template: Template,
    pub(crate) record: Bytes,
    /// Typst asks again to validate its cache, so this is set even when nothing is evaluated anew.
    was_record_read: AtomicBool,
    /// Whether any code so far could ask for the document's title or the like.
    may_read_title: AtomicBool,
    library: &'a LazyHash<Library>,
    files: &'a Files,
    fonts: &'a Catalogue,
    edition: Edition,
    today: Option<Datetime>,
    /// The family of a font that could not be loaded. Typst would go on with another.
    pub(crate) lost_font: OnceLock<&'a str>,
}

impl<'a> DocumentWorld<'a> {
    pub(crate) fn new(
        template: Template,
        manifest: &Manifest,
        library: &'a LazyHash<Library>,
        files: &'a Files,
        fonts: &'a Catalogue,
        edition: Edition,
    ) -> Self {
        let record = Bytes::from_string(manifest.variables.get().to_owned());
        let today = manifest.date.and_then(|d| Datetime::from_ymd(d.year().into(), d.month() as u8, d.day() as u8));
        let (was_record_read, may_read_title, lost_font) = Default::default();
        Self { template, record, was_record_read, may_read_title, library, files, fonts, edition, today, lost_font }
    }

    pub(crate) fn was_record_read(&self) -> bool {
        self.was_record_read.load(Ordering::Relaxed)
    }

    pub(crate) fn may_read_title(&self) -> bool {
        self.may_read_title.load(Ordering::Relaxed)
    }
}

impl World for DocumentWorld<'_> {
    fn library(&self) -> &LazyHash<Library> {
        self.library
    }

    fn book(&self) -> &LazyHash<FontBook> {
        self.fonts.store.book()
    }

    fn main(&self) -> FileId {
        self.template.main
    }

    fn source(&self, id: FileId) -> FileResult<Source> {
        if id == self.template.record {
            // A record is data. It is never run as Typst code.
            return Err(typst::diag::FileError::NotSource);
        }
        let source = self.files.source(id)?;
        self.may_read_title.fetch_or(title::may_read(&source), Ordering::Relaxed);
        Ok(source)
    }

    fn file(&self, id: FileId) -> FileResult<Bytes> {
        if id != self.template.record {
            return self.files.bytes(id);
        }
        self.was_record_read.store(true, Ordering::Relaxed);
        Ok(self.record.clone())
    }

    fn font(&self, index: usize) -> Option<Font> {
        let font = self.fonts.font(index, self.edition);
        if let (None, Some(info)) = (&font, self.fonts.store.book().info(index)) {
            self.lost_font.get_or_init(|| &info.family);
        }
        font
    }

    fn today(&self, _offset: Option<Duration>) -> Option<Datetime> {
        self.today
    }
}
