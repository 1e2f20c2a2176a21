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
use typst_kit::fonts::FontStore;

use crate::files::Files;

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
    library: &'a LazyHash<Library>,
    files: &'a Files,
    fonts: &'a FontStore,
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
        fonts: &'a FontStore,
    ) -> Self {
        let record = Bytes::from_string(manifest.variables.get().to_owned());
        let today = manifest.date.and_then(|d| Datetime::from_ymd(d.year().into(), d.month() as u8, d.day() as u8));
        let (was_record_read, lost_font) = Default::default();
        Self { template, record, was_record_read, library, files, fonts, today, lost_font }
    }

    pub(crate) fn was_record_read(&self) -> bool {
        self.was_record_read.load(Ordering::Relaxed)
    }
}

impl World for DocumentWorld<'_> {
    fn library(&self) -> &LazyHash<Library> {
        self.library
    }

    fn book(&self) -> &LazyHash<FontBook> {
        self.fonts.book()
    }

    fn main(&self) -> FileId {
        self.template.main
    }

    fn source(&self, id: FileId) -> FileResult<Source> {
        if id == self.template.record {
            // A record is data. It is never run as Typst code.
            return Err(typst::diag::FileError::NotSource);
        }
        self.files.source(id)
    }

    fn file(&self, id: FileId) -> FileResult<Bytes> {
        if id != self.template.record {
            return self.files.bytes(id);
        }
        self.was_record_read.store(true, Ordering::Relaxed);
        Ok(self.record.clone())
    }

    fn font(&self, index: usize) -> Option<Font> {
        let font = self.fonts.font(index);
        if let (None, Some(info)) = (&font, self.fonts.book().info(index)) {
            self.lost_font.get_or_init(|| &info.family);
        }
        font
    }

    fn today(&self, _offset: Option<Duration>) -> Option<Datetime> {
        self.today
    }
}
