//! The fonts that a template may use: `fonts/` beside it, the font paths, then Typst's own. Never the system's.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::{fs, io};

use semel_core::Digest;
use semel_stream::{Failure, SharedFiles};
use typst::foundations::Bytes;
use typst::text::{Font, FontInfo};
use typst_kit::fonts::{FontSource, FontStore};
use walkdir::{DirEntry, WalkDir};

use crate::edition::Edition;
use crate::files::Files;
use crate::folders::{Folders, confine};
use crate::snapshot::{FONT_COPY, FONT_LIST};
use crate::unhinted::unhinted;

const EXTENSIONS: [&str; 4] = ["ttf", "otf", "ttc", "otc"];

/// A path, in the form that survives JSON whatever its bytes, and the digest that the file was found with.
pub(crate) type FontFile = (OsString, Digest);

/// The fonts of each folder of templates. They are looked for once, or once for each generation of shared files.
#[derive(Default)]
pub(crate) struct FontSets {
    by_folder: HashMap<String, (u64, Arc<Fonts>)>,
}

impl FontSets {
    pub(crate) fn of_template(&mut self, template: &str, files: &Files) -> Result<Arc<Fonts>, Failure> {
        let folder = template.rsplit_once('/').map_or("", |(folder, _)| folder);
        let generation = files.shared.as_ref().map_or(0, |shared| shared.generation());
        if let Some((_, fonts)) = self.by_folder.get(folder).filter(|(found_in, _)| *found_in == generation) {
            return Ok(fonts.clone());
        }
        let list = match &files.shared {
            Some(shared) => {
                shared.read(&format!("{FONT_LIST}{folder}")).and_then(|list| Ok(serde_json::from_slice(&list)?))
            }
            None => scan(&files.folders, folder, &|path| Digest::of_reader(fs::File::open(path)?)),
        };
        let list = list.map_err(|error| Failure::render(error.to_string()))?;
        let same = self.by_folder.values().map(|(_, fonts)| fonts).find(|fonts| fonts.files == list).cloned();
        let fonts = same.unwrap_or_else(|| Arc::new(Fonts::new(list, files.shared.clone())));
        if files.folders.templates.join(folder).is_dir() {
            self.by_folder.insert(folder.into(), (generation, fonts.clone()));
        }
        Ok(fonts)
    }
}

/// Font files in order of preference. Only the faces that a document uses are held in memory.
pub(crate) struct Fonts {
    files: Vec<FontFile>,
    shared: Option<Arc<dyn SharedFiles>>,
    /// Of the files' contents and order, which decide both the choice of a face and its glyphs.
    pub(crate) digest: Digest,
    catalogue: OnceLock<Catalogue>,
}

pub(crate) struct Catalogue {
    pub(crate) store: FontStore,
    pub(crate) warnings: Vec<String>,
    /// By the index in the store, once it has been asked for.
    unhinted: Mutex<HashMap<usize, Font>>,
}

impl Catalogue {
    pub(crate) fn font(&self, index: usize, edition: Edition) -> Option<Font> {
        let font = self.store.font(index)?;
        if edition == Edition::First {
            return Some(font);
        }
        let mut fonts = self.unhinted.lock().unwrap_or_else(PoisonError::into_inner);
        Some(fonts.entry(index).or_insert_with(|| unhinted(&font).unwrap_or(font)).clone())
    }
}

impl Fonts {
    fn new(files: Vec<FontFile>, shared: Option<Arc<dyn SharedFiles>>) -> Self {
        let parts: Vec<&[u8]> = files.iter().map(|(_, digest)| &digest.as_bytes()[..]).collect();
        Self { digest: Digest::of_parts(&parts), files, shared, catalogue: OnceLock::new() }
    }

    /// The files' contents, in their order, unless one is no longer what was found.
    pub(crate) fn contents(&self) -> Option<Vec<Vec<u8>>> {
        self.files
            .iter()
            .map(|file| Face { file: file.clone(), shared: self.shared.clone(), index: 0 }.data())
            .collect()
    }

    /// Fails if a file is no longer what was found, since leaving it out would change the choice of faces.
    pub(crate) fn catalogue(&self) -> Result<&Catalogue, Failure> {
        if let Some(catalogue) = self.catalogue.get() {
            return Ok(catalogue);
        }
        let (mut store, mut warnings) = (FontStore::new(), Vec::new());
        for file in &self.files {
            let face = |index| Face { file: file.clone(), shared: self.shared.clone(), index };
            let name = file.0.display();
            let changed = || Failure::render(format!("the font {name} changed during the run; run again"));
            let data = face(0).data().ok_or_else(changed)?;
            let infos: Vec<_> = (0..).map_while(|index| face_info(&data, index)).collect();
            if infos.is_empty() {
                warnings.push(format!("{name} is not a font that Typst can read, and is left out"));
            }
            store.extend((0..).map(face).zip(infos));
        }
        store.extend(typst_kit::fonts::embedded());
        Ok(self.catalogue.get_or_init(|| Catalogue { store, warnings, unhinted: Mutex::default() }))
    }
}

/// A file that is no collection has a face at index 0 only.
fn face_info(data: &[u8], index: u32) -> Option<FontInfo> {
    (index == 0 || data.starts_with(b"ttcf")).then(|| FontInfo::new(data, index))?
}

/// Finds the fonts for the templates in `folder`: in its `fonts/`, which must not lead outside, and in the font paths.
pub(crate) fn scan(
    folders: &Folders,
    folder: &str,
    digest: &dyn Fn(&Path) -> io::Result<Digest>,
) -> io::Result<Vec<FontFile>> {
    let beside = folders.templates.join(folder).join("fonts");
    let own = beside.is_dir().then_some((&beside, Some(folders.templates.as_path())));
    let mut files = Vec::new();
    for (folder, root) in own.into_iter().chain(folders.fonts.iter().map(|path| (path, None))) {
        let found = scan_folder(folder, root, digest);
        let folder = folder.display();
        files.extend(found.map_err(|error| io::Error::other(format!("cannot read the fonts in {folder}: {error}")))?);
    }
    Ok(files)
}

/// By name, since a directory's own order differs between machines.
fn scan_folder(
    folder: &Path,
    root: Option<&Path>,
    digest: &dyn Fn(&Path) -> io::Result<Digest>,
) -> io::Result<Vec<FontFile>> {
    let visible = |entry: &DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
    let mut files = Vec::new();
    for entry in WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter().filter_entry(visible) {
        let entry = entry?;
        if let Some(root) = root {
            confine(root, entry.path())?;
        }
        let extension = entry.path().extension().unwrap_or_default();
        if entry.file_type().is_file() && EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known)) {
            files.push((entry.path().into(), digest(entry.path())?));
        }
    }
    Ok(files)
}

struct Face {
    file: FontFile,
    shared: Option<Arc<dyn SharedFiles>>,
    index: u32,
}

impl Face {
    /// The file as it was found, whose digest documents are reported with.
    fn data(&self) -> Option<Vec<u8>> {
        let (path, digest) = &self.file;
        let on_disk = fs::read(path).ok().filter(|data| Digest::of(data) == *digest);
        on_disk.or_else(|| self.shared.as_ref()?.read(&format!("{FONT_COPY}{digest}")).ok())
    }
}

impl FontSource for Face {
    fn load(&self) -> Option<Font> {
        Font::new(Bytes::new(self.data()?), self.index)
    }
}
