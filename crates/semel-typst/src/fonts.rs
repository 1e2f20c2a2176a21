//! The fonts that a template may use: `fonts/` beside it, the font paths, then Typst's own. Never the system's.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{fs, io};

use semel_core::Digest;
use semel_stream::Failure;
use typst::foundations::Bytes;
use typst::text::{Font, FontInfo};
use typst_kit::fonts::{FontSource, FontStore};
use walkdir::{DirEntry, WalkDir};

use crate::files::confine;

const EXTENSIONS: [&str; 4] = ["ttf", "otf", "ttc", "otc"];

/// Font files in order of preference. Only the faces that a document uses are held in memory.
pub(crate) struct Fonts {
    files: Vec<(PathBuf, Digest)>,
    /// Of the files' contents and order, which decide both the choice of a face and its glyphs.
    pub(crate) digest: Digest,
    catalogue: OnceLock<Catalogue>,
}

pub(crate) struct Catalogue {
    pub(crate) store: FontStore,
    pub(crate) warnings: Vec<String>,
}

impl Fonts {
    /// Finds the fonts in `beside`, which must stay inside `templates`, and in `font_paths`.
    pub(crate) fn scan(templates: &Path, beside: Option<&Path>, font_paths: &[PathBuf]) -> Result<Self, Failure> {
        let mut files = Vec::new();
        let own = beside.map(|folder| (folder, Some(templates)));
        for (folder, root) in own.into_iter().chain(font_paths.iter().map(|path| (path.as_path(), None))) {
            scan_folder(folder, root, &mut files)
                .map_err(|error| Failure::render(format!("cannot read the fonts in {}: {error}", folder.display())))?;
        }
        let parts: Vec<&[u8]> = files.iter().map(|(_, digest)| &digest.as_bytes()[..]).collect();
        Ok(Self { digest: Digest::of_parts(&parts), files, catalogue: OnceLock::new() })
    }

    pub(crate) fn catalogue(&self) -> &Catalogue {
        self.catalogue.get_or_init(|| {
            let (mut store, mut warnings) = (FontStore::new(), Vec::new());
            for (path, digest) in &self.files {
                let data = fs::read(path).unwrap_or_default();
                let infos: Vec<_> = (0..).map_while(|index| face_info(&data, index)).collect();
                if infos.is_empty() {
                    warnings.push(format!("{} is not a font that Typst can read, and is left out", path.display()));
                }
                let faces = (0..).map(|index| Face { path: path.clone(), digest: *digest, index });
                store.extend(faces.zip(infos));
            }
            store.extend(typst_kit::fonts::embedded());
            Catalogue { store, warnings }
        })
    }
}

/// A file that is no collection has a face at index 0 only.
fn face_info(data: &[u8], index: u32) -> Option<FontInfo> {
    (index == 0 || data.starts_with(b"ttcf")).then(|| FontInfo::new(data, index))?
}

/// Adds the font files under `folder` by name, since a directory's own order differs between machines.
fn scan_folder(folder: &Path, root: Option<&Path>, files: &mut Vec<(PathBuf, Digest)>) -> io::Result<()> {
    let visible = |entry: &DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
    for entry in WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter().filter_entry(visible) {
        let entry = entry?;
        if let Some(root) = root {
            confine(root, entry.path())?;
        }
        let extension = entry.path().extension().unwrap_or_default();
        if entry.file_type().is_file() && EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known)) {
            let digest = Digest::of_reader(fs::File::open(entry.path())?)?;
            files.push((entry.into_path(), digest));
        }
    }
    Ok(())
}

struct Face {
    path: PathBuf,
    digest: Digest,
    index: u32,
}

impl FontSource for Face {
    /// Refuses a file that has changed since the scan, whose digest documents are reported with.
    fn load(&self) -> Option<Font> {
        let data = fs::read(&self.path).ok().filter(|data| Digest::of(data) == self.digest)?;
        Font::new(Bytes::new(data), self.index)
    }
}
