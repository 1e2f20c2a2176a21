//! One record in, one PDF out, with everything that can be shared between records kept warm.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use rayon::{ThreadPool, ThreadPoolBuilder};
use semel_core::Digest;
use semel_stream::{Document, Failure, Manifest, Renderer, SharedFiles, Sources};
use typst::World;
use typst::diag::{SourceResult, Warned};
use typst::foundations::Smart;
use typst::syntax::FileId;
use typst_layout::PagedDocument;

use crate::edition::Edition;
use crate::files::Files;
use crate::folders::{Folders, parse_source_name};
use crate::fonts::{FontSets, Fonts};
use crate::options::{self, Libraries};
use crate::report::Report;
use crate::revived::Revived;
use crate::snapshot::Snapshot;
use crate::world::{DocumentWorld, Template};
use crate::{check, fields, glyphs, inputs, legibility, metadata, title};

const FONTS_SOURCE: &str = "<fonts>";
const TYPST_SOURCE: &str = "<typst>";
/// Typst remembers every intermediate result until told otherwise, about a megabyte an invoice. Keeping only what the
/// last document used is both the smallest and the fastest.
const CACHE_AGE: usize = 1;
const STACK_BYTES: usize = 16 << 20;

/// Renders the templates in one folder. Keep it for many documents: the first pays for fonts and parsing.
///
/// A template reads nothing outside the folder, except packages: those that are not built in or under `packages/` are
/// taken from where the `typst` program stores them. An edit to a file takes effect with the next document, unless it
/// is [pinned](Self::pinned_to). Fonts are looked for once, in `fonts/` beside the template, then in the font paths,
/// then among those built into Typst.
///
/// It has two [editions](Manifest::edition), with the same pages and tags. The first is that of version 0.1, and the
/// second is faster and writes smaller files.
///
/// A compilation cannot be stopped, and can take any amount of memory. Run templates that you do not control in
/// worker processes. Typst's cache is shared by the whole process, so processes also scale better than threads.
pub struct TypstRenderer {
    files: Files,
    fonts: FontSets,
    spaces_tabs: bool,
    libraries: Libraries,
    /// The templates whose title cannot be kept apart. Knowing them only saves time.
    reading_titles: HashSet<FileId>,
    thread: Option<Arc<ThreadPool>>,
}

impl TypstRenderer {
    /// A renderer for the templates in `folder`. It reads nothing until it is used.
    pub fn new(folder: impl Into<PathBuf>, font_paths: Vec<PathBuf>) -> Self {
        Self {
            // The parent of a bare file name is the empty path, which names no folder.
            files: Files::new(Folders::new(Path::new(".").join(folder.into()), font_paths)),
            fonts: FontSets::default(),
            spaces_tabs: false,
            libraries: Libraries::default(),
            reading_titles: HashSet::new(),
            thread: None,
        }
    }

    /// Looks for packages in these folders, each laid out as `NAMESPACE/NAME/VERSION`, and not in Typst's own.
    #[must_use]
    pub fn with_package_folders(mut self, folders: Vec<PathBuf>) -> Self {
        self.files.folders.packages = folders;
        self
    }

    /// Shows a tab in a record's text as a space. Typst shows nothing for it, so that the words run together.
    ///
    /// A manifest whose `content_hash` is that of the document without those spaces still gets that document.
    #[must_use]
    pub fn with_tabs_as_spaces(self) -> Self {
        Self { spaces_tabs: true, ..self }
    }

    /// A store of this renderer's files, packages and fonts, which fixes each as it is when it is first read.
    ///
    /// It waits for a file that is being saved. It copies up to 256 MiB of files, and as much of fonts, into a
    /// temporary file. Past that, a file that changes fails the documents that need it.
    pub fn snapshot(&self) -> Arc<dyn SharedFiles> {
        Arc::new(Snapshot::new(self.files.folders.clone()))
    }

    /// Reads from a [snapshot](Self::snapshot), which any number of renderers may share, and no longer sees edits
    /// until a [refresh](Renderer::refresh). It also refuses an empty template, which is what a failed save leaves.
    #[must_use]
    pub fn pinned_to(self, snapshot: Arc<dyn SharedFiles>) -> Self {
        let mut files = Files::new(self.files.folders);
        files.shared = Some(snapshot);
        Self { files, fonts: FontSets::default(), ..self }
    }

    fn fonts(&mut self, template: &str) -> Result<Arc<Fonts>, Failure> {
        self.fonts.of_template(template, &self.files)
    }

    fn template(&self, name: &str) -> Result<Template, Failure> {
        let template = Template::new(name)?;
        if self.files.shared.is_some()
            && self.files.source(template.main).is_ok_and(|main| main.text().trim().is_empty())
        {
            return Err(Failure::render(format!("{name} is empty; save the template, then run again")));
        }
        Ok(template)
    }

    /// Typst hands work to whichever rayon pool it runs in. With a worker a core, more threads only compete.
    fn thread(&mut self) -> Result<Arc<ThreadPool>, Failure> {
        if let Some(thread) = &self.thread {
            return Ok(thread.clone());
        }
        let pool = ThreadPoolBuilder::new().num_threads(1).stack_size(STACK_BYTES).build();
        let pool = pool.map_err(|error| Failure::render(format!("cannot start a thread for Typst: {error}")))?;
        Ok(self.thread.insert(Arc::new(pool)).clone())
    }

    /// Version 0.1 showed nothing for a tab, and what it issued must come out the same again.
    fn compile_as_issued(&mut self, manifest: &Manifest, fonts: &Fonts) -> Result<Document, Failure> {
        let record = manifest.variables.get();
        let spaces_tabs = self.spaces_tabs && (record.contains("\\t") || record.contains("\\u0009"));
        let document = self.compile(manifest, fonts, spaces_tabs);
        let Some(issued) = manifest.content_hash.as_ref().filter(|_| spaces_tabs) else { return document };
        let is_issued = |document: &Result<Document, Failure>| {
            document.as_ref().is_ok_and(|document| Digest::of(&document.bytes).to_string() == *issued)
        };
        if is_issued(&document) {
            return document;
        }
        Some(self.compile(manifest, fonts, false)).filter(is_issued).unwrap_or(document)
    }

    fn compile(&mut self, manifest: &Manifest, fonts: &Fonts, spaces_tabs: bool) -> Result<Document, Failure> {
        let started = Instant::now();
        let (template, record) = (self.template(&manifest.template)?, manifest.variables.get());
        let mut pdf_options = options::pdf_options(manifest)?;
        let edition = Edition::of(manifest)?;
        let library = self.libraries.get(options::locale(manifest)?, spaces_tabs, edition);
        let with_inputs = manifest.inputs.map(|how| inputs::library_with(library, record, how)).transpose()?;
        let library = with_inputs.as_ref().unwrap_or(library);
        let fonts = fonts.catalogue()?;
        let world = DocumentWorld::new(template, manifest, library, &self.files, fonts, edition);

        let compiled = match edition {
            Edition::First => typst::compile::<PagedDocument>(&world),
            Edition::Second => lay_out(&world, &mut self.reading_titles),
        };
        let was_record_read = world.was_record_read() || manifest.inputs.is_some();
        let has_password = manifest.password.is_some();
        let report = Report { template, files: &self.files, record, was_record_read, has_password };
        if let Some(family) = world.lost_font.get() {
            return Err(Failure::render(format!("a file of the font {family:?} changed during the run; run again")));
        }
        let pages = compiled.output.map_err(|errors| report.failure(&errors))?;
        let warnings = [report.warnings(&compiled.warnings, world.book()), fonts.warnings.clone()].concat();
        if let Some(missing) = glyphs::first_missing(&pages) {
            // A font that was not found is the likely cause, and a failure has no other way to tell of it.
            return Err(Failure::render([vec![report.failure(&[missing]).message], warnings].concat().join("\n")));
        }
        if let Some(number) = manifest.given_number() {
            metadata::check_number(&pages, number)?;
        }
        let findings = legibility::findings(&pages, record);
        let (exports, mut invoices) = (metadata::exports(&pages)?, Vec::new());
        if let Some(format) = &manifest.e_invoice {
            invoices = metadata::invoices(&pages)?;
            // The PDF's id then changes with any value of the invoice, also with one that no page shows.
            pdf_options.ident = Smart::Custom(serde_json::json!([format, invoices]).to_string());
        }

        let laid_out = Instant::now();
        let mut bytes = typst_pdf::pdf(&pages, &pdf_options).map_err(|errors| report.failure(&errors))?;
        if edition > Edition::First {
            bytes = semel_pdf::compact(&bytes).map_err(|error| Failure::render(error.to_string()))?;
        }
        let mut document = Document::new(bytes, pages.pages().len().try_into().unwrap_or(u32::MAX));
        document.timings = [("layout".into(), laid_out - started), ("export".into(), laid_out.elapsed())].into();
        document.edition = Some(edition as u32);
        (document.warnings, document.findings) = (warnings, findings);
        (document.exports, document.invoices) = (exports, invoices);
        Ok(document)
    }

    fn has_code(&mut self, template: &str, sought: check::Sought<'_>) -> bool {
        let is_found = self.template(template).is_ok_and(|template| check::finds(template, sought, &self.files));
        self.files.finish_document();
        is_found
    }

    fn finish_document(&mut self, fonts: &Fonts) -> Sources {
        let mut sources = self.files.finish_document();
        sources.insert(FONTS_SOURCE, fonts.digest);
        sources.insert(TYPST_SOURCE, typst_digest());
        sources
    }
}

impl Renderer for TypstRenderer {
    fn render(&mut self, manifest: &Manifest) -> Result<Document, Failure> {
        let fonts = self.fonts(&manifest.template)?;
        let document = self.thread()?.install(|| {
            let document = self.compile_as_issued(manifest, &fonts);
            // The thread does this before the next document, while the caller already has this one.
            rayon::spawn(|| comemo::evict(CACHE_AGE));
            document
        });
        let sources = self.finish_document(&fonts);
        document.map(|mut document| {
            document.sources = sources;
            document
        })
    }

    fn check(&mut self, manifest: &Manifest) -> Result<Sources, Failure> {
        options::pdf_options(manifest)?;
        options::locale(manifest)?;
        let fonts = self.fonts(&manifest.template)?;
        let checked = self.template(&manifest.template).and_then(|template| {
            let report =
                Report { template, files: &self.files, record: "", was_record_read: false, has_password: false };
            check::check(template, manifest, &self.files).map_err(|errors| report.failure(&errors))
        });
        let sources = self.finish_document(&fonts);
        checked.map(|()| sources)
    }

    fn source_digest(&mut self, template: &str, source: &str) -> Option<Digest> {
        match source {
            FONTS_SOURCE => self.fonts(template).ok().map(|fonts| fonts.digest),
            TYPST_SOURCE => Some(typst_digest()),
            _ => self.files.read(&parse_source_name(source)?).ok().map(Digest::of),
        }
    }

    fn source_files(&mut self, template: &str, source: &str) -> Option<Vec<Vec<u8>>> {
        match source {
            FONTS_SOURCE => self.fonts(template).ok()?.contents(),
            TYPST_SOURCE => Some(Vec::new()),
            _ => Some(vec![self.files.read(&parse_source_name(source)?).ok()?]),
        }
    }

    fn revived(&self, sources: BTreeMap<String, Vec<Vec<u8>>>) -> Option<Box<dyn Renderer>> {
        let files = Arc::new(Revived::new(sources, FONTS_SOURCE).ok()?);
        Some(Box::new(Self::new("", Vec::new()).with_tabs_as_spaces().pinned_to(files)))
    }

    fn may_export(&mut self, template: &str, name: &str) -> bool {
        self.has_code(template, &|node, file| metadata::may_export(node, file, name))
    }

    fn may_read(&mut self, template: &str, name: &str) -> bool {
        self.has_code(template, &|node, file| fields::is_named(node, file, name))
    }

    fn is_engine(&self, source: &str) -> bool {
        source == TYPST_SOURCE
    }

    fn is_spent(&self) -> bool {
        self.files.ids_are_running_out()
    }

    fn refresh(&mut self) {
        self.files.shared.iter().for_each(|shared| shared.refresh());
    }

    fn twin(&self) -> Option<Box<dyn Renderer>> {
        let mut twin = Self { spaces_tabs: self.spaces_tabs, ..Self::new("", Vec::new()) };
        twin.files.folders = self.files.folders.clone();
        Some(Box::new(twin.pinned_to(self.files.shared.clone()?)))
    }
}

fn lay_out(world: &DocumentWorld<'_>, reading_titles: &mut HashSet<FileId>) -> Warned<SourceResult<PagedDocument>> {
    if !reading_titles.contains(&world.template.main) {
        let Warned { output, warnings } = typst::compile::<title::Apart>(world);
        if let (Ok(title::Apart(pages)), false) = (output, world.may_read_title()) {
            return Warned { output: Ok(pages), warnings };
        }
    }
    let compiled = typst::compile::<PagedDocument>(world);
    reading_titles.extend(compiled.output.is_ok().then_some(world.template.main));
    compiled
}

fn typst_digest() -> Digest {
    Digest::of(typst::utils::version().raw())
}
