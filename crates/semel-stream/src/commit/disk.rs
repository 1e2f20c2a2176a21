//! The steps of a commit that change the disk, behind a trait so that tests can fail each in turn.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

/// For fewer files, syncing each is cheaper than waiting for everything else that is dirty on the file system.
#[cfg(target_os = "linux")]
const MIN_FILES_FOR_SYNCFS: usize = 8;

pub(crate) trait Disk: Send + Sync {
    /// Creates a file that must not exist yet.
    fn write(&self, path: &Path, content: &[u8]) -> io::Result<()>;
    /// Makes files durable. `opened_before` is on their file system, and was opened before they were written.
    fn sync_files(&self, opened_before: &File, paths: &[PathBuf]) -> io::Result<()>;
    fn rename(&self, from: &Path, to: &Path, may_replace: bool) -> io::Result<()>;
    fn sync_folder(&self, path: &Path) -> io::Result<()>;
}

pub(crate) struct RealDisk;

impl Disk for RealDisk {
    fn write(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        File::create_new(path)?.write_all(content)
    }

    fn sync_files(&self, opened_before: &File, paths: &[PathBuf]) -> io::Result<()> {
        // `syncfs` reports only the write errors that came after its descriptor was opened.
        #[cfg(target_os = "linux")]
        if paths.len() >= MIN_FILES_FOR_SYNCFS && honours_syncfs(opened_before)? {
            return Ok(rustix::fs::syncfs(opened_before)?);
        }
        let _ = opened_before;
        paths.iter().try_for_each(|path| File::open(path)?.sync_all())
    }

    fn rename(&self, from: &Path, to: &Path, may_replace: bool) -> io::Result<()> {
        if may_replace { fs::rename(from, to) } else { Ok(TempPath::try_from_path(from)?.persist_noclobber(to)?) }
    }

    fn sync_folder(&self, path: &Path) -> io::Result<()> {
        File::open(path)?.sync_all()
    }
}

/// Network and FUSE file systems may accept `syncfs` without passing it on.
#[cfg(target_os = "linux")]
fn honours_syncfs(file: &File) -> io::Result<bool> {
    const EXT4: u32 = 0xef53;
    const XFS: u32 = 0x5846_5342;
    const BTRFS: u32 = 0x9123_683e;
    const OVERLAY: u32 = 0x794c_7630;
    Ok(matches!(rustix::fs::fstatfs(file)?.f_type as u32, EXT4 | XFS | BTRFS | OVERLAY))
}
