//! The files that a template may read: those in its folder, and those of packages that are already on this machine.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{env, fs, io};

use typst::syntax::package::PackageSpec;
use typst::syntax::{RootedPath, VirtualPath, VirtualRoot};

use crate::builtin;

const MAX_FILE_BYTES: u64 = 256 << 20;
/// The folder, in that of the templates, whose packages come before all others.
pub(crate) const VENDORED: &str = "packages";

/// Where files are looked for.
#[derive(Clone, Debug)]
pub(crate) struct Folders {
    pub(crate) templates: PathBuf,
    pub(crate) packages: Vec<PathBuf>,
    pub(crate) fonts: Vec<PathBuf>,
}

/// Differs after a file is written or replaced.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Stamp {
    pub(crate) size_bytes: u64,
    pub(crate) modified: SystemTime,
    pub(crate) inode: u64,
    pub(crate) changed: (i64, i64),
}

impl Stamp {
    pub(crate) fn of(path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok().filter(fs::Metadata::is_file)?;
        let changed = (metadata.ctime(), metadata.ctime_nsec());
        Some(Self { size_bytes: metadata.len(), modified: metadata.modified().ok()?, inode: metadata.ino(), changed })
    }
}

impl Folders {
    /// Looks for packages where the `typst` program keeps them.
    pub(crate) fn new(templates: PathBuf, fonts: Vec<PathBuf>) -> Self {
        let packages = [("TYPST_PACKAGE_PATH", dirs::data_dir()), ("TYPST_PACKAGE_CACHE_PATH", dirs::cache_dir())]
            .into_iter()
            .filter_map(|(name, base)| env::var_os(name).map(PathBuf::from).or(base.map(|b| b.join("typst/packages"))));
        Self { templates, packages: packages.collect(), fonts }
    }

    pub(crate) fn read(&self, path: &RootedPath) -> io::Result<Vec<u8>> {
        if builtin::contains(path) {
            return Ok(builtin::file(path).ok_or(io::ErrorKind::NotFound)?.into());
        }
        let root = self.root(path).ok_or(io::ErrorKind::NotFound)?;
        if root.starts_with(self.templates.join(VENDORED)) {
            confine(&self.templates, &root)?;
        }
        let realized = path.vpath().realize(&root).map_err(|error| io::Error::other(error.to_string()))?;
        let file = confine(&root, &realized)?;
        let (metadata, name) = (file.metadata()?, source_name(path));
        let fault = match () {
            () if name.is_empty() => "the path is empty; if it comes from the record, that field is blank".into(),
            () if metadata.is_dir() => format!("{name} is not a regular file but a folder; is the file's name blank?"),
            () if !metadata.is_file() => format!("{name} is not a regular file"),
            () if metadata.len() > MAX_FILE_BYTES => format!("{name} is over the limit of 256 MiB"),
            () => return fs::read(file),
        };
        Err(io::Error::other(fault))
    }

    pub(crate) fn stamp(&self, path: &RootedPath) -> Option<Stamp> {
        Stamp::of(&path.vpath().realize(&self.root(path)?).ok()?)
    }

    /// `None` for a package that is in no folder.
    pub(crate) fn root(&self, path: &RootedPath) -> Option<PathBuf> {
        let VirtualRoot::Package(spec) = path.root() else { return Some(self.templates.clone()) };
        if builtin::is_reserved(spec) {
            return None;
        }
        let vendored = self.templates.join(VENDORED);
        [&vendored]
            .into_iter()
            .chain(&self.packages)
            .map(|folder| package_folder(folder, spec))
            .find(|root| root.exists())
    }
}

pub(crate) fn package_folder(packages: &Path, spec: &PackageSpec) -> PathBuf {
    packages.join(format!("{}/{}/{}", spec.namespace, spec.name, spec.version))
}

/// Resolves the symbolic links in `path`, and refuses it if they lead out of `root`.
pub(crate) fn confine(root: &Path, path: &Path) -> io::Result<PathBuf> {
    let resolved = path.canonicalize()?;
    if resolved.starts_with(root.canonicalize()?) {
        return Ok(resolved);
    }
    let name = path.strip_prefix(root).unwrap_or(path).display();
    Err(io::Error::other(format!("{name} is a link that leads out of the template's folder; copy it in instead")))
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
