//! The folder that gets the batches. A batch is written under hidden names, and shown once the ledger has it.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::Error;

const STEM: &str = "batch-";

pub(super) struct Tray {
    pub folder: PathBuf,
    /// Tells this output's unfinished batches from those of another that shares the folder.
    tag: String,
    _lock: File,
}

/// A batch under its hidden names.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Draft {
    pub folder: PathBuf,
    pub number: u32,
    tag: String,
}

impl Tray {
    pub(super) fn open(folder: &Path, tag: String) -> Result<Self, Error> {
        let opened = fs::create_dir_all(folder).and_then(|()| Ok((folder.canonicalize()?, File::open(folder)?)));
        let (folder, lock) = opened.map_err(failed(folder))?;
        folder.to_str().ok_or_else(|| Error::NotUtf8(folder.clone()))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                Err(failed(&folder)(io::Error::other("another bundle is being written there")))
            }
            // A share may be unable to lock a folder. The ledger still keeps the runs of one output apart.
            _ => Ok(Self { folder, tag, _lock: lock }),
        }
    }

    /// Removes this output's drafts, so call it only when the ledger waits for none. Returns the highest number in use.
    pub(super) fn tidy(&self) -> Result<u32, Error> {
        let mut highest = 0;
        for entry in fs::read_dir(&self.folder).map_err(failed(&self.folder))? {
            let name = entry.map_err(failed(&self.folder))?.file_name().to_string_lossy().into_owned();
            if name.starts_with(&format!(".{STEM}")) && name.ends_with(&format!(".{}.part", self.tag)) {
                fs::remove_file(self.folder.join(&name)).map_err(failed(&self.folder))?;
            } else {
                highest = highest.max(number_of(name.trim_start_matches('.')).unwrap_or(0));
            }
        }
        Ok(highest)
    }

    pub(super) fn draft(&self, number: u32) -> Draft {
        Draft { folder: self.folder.clone(), number, tag: self.tag.clone() }
    }
}

pub(super) fn name(number: u32, extension: &str) -> String {
    format!("{STEM}{number:04}.{extension}")
}

fn number_of(name: &str) -> Option<u32> {
    name.strip_prefix(STEM)?.split('.').next()?.parse().ok().filter(|&number| number < u32::MAX / 2)
}

impl Draft {
    pub(super) fn hidden(&self, extension: &str) -> PathBuf {
        self.folder.join(format!(".{}.{}.part", name(self.number, extension), self.tag))
    }

    pub(super) fn shown(&self, extension: &str) -> PathBuf {
        self.folder.join(name(self.number, extension))
    }

    pub(super) fn sync_folder(&self) -> Result<(), Error> {
        match File::open(&self.folder).and_then(|folder| folder.sync_all()) {
            // SMB cannot sync a folder.
            Err(error) if matches!(error.kind(), io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported) => Ok(()),
            synced => synced.map_err(failed(&self.folder)),
        }
    }

    /// Gives its files their names, the index first. A rename takes the hidden file away, so a batch that a print shop
    /// has fetched meanwhile does not appear twice. Returns whether the PDF is there.
    pub(super) fn show(&self) -> Result<bool, Error> {
        for (hidden, shown) in ["csv", "pdf"].map(|extension| (self.hidden(extension), self.shown(extension))) {
            if hidden.exists() && shown.exists() {
                return Err(failed(&shown)(io::Error::other("a file is in the way; move it")));
            } else if hidden.exists() {
                fs::rename(hidden, &shown).map_err(failed(&shown))?;
                self.sync_folder()?;
                if shown == self.shown("pdf") {
                    return Ok(true);
                }
            }
        }
        Ok(self.shown("pdf").exists())
    }
}

pub(super) fn failed(path: &Path) -> impl Fn(io::Error) -> Error {
    move |source| Error::Batch { path: path.into(), source }
}
