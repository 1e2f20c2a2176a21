//! The steps of a commit that change the disk, behind a trait so that tests can fail each in turn.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use rustix::io::Errno;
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
        unless_unsupported(File::open(path)?.sync_all())
    }
}

/// SMB and some FUSE file systems cannot sync a folder. How long a name takes to be durable is then up to their server.
fn unless_unsupported(synced: io::Result<()>) -> io::Result<()> {
    match synced.as_ref().err().and_then(Errno::from_io_error) {
        Some(errno) if [Errno::INVAL, Errno::NOTSUP, Errno::OPNOTSUPP, Errno::NOSYS].contains(&errno) => Ok(()),
        _ => synced,
    }
}

#[cfg(target_os = "linux")]
fn honours_syncfs(file: &File) -> io::Result<bool> {
    static KERNEL: std::sync::LazyLock<String> =
        std::sync::LazyLock::new(|| fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default());
    Ok(syncfs_reports_errors(rustix::fs::fstatfs(file)?.f_type as u32, &KERNEL))
}

/// Network and FUSE file systems may accept `syncfs` without passing it on. overlayfs passes it on, but a write error
/// is recorded on the file system beneath it, and so is not reported. Before Linux 5.8 none was reported anywhere.
#[cfg(target_os = "linux")]
fn syncfs_reports_errors(file_system: u32, kernel: &str) -> bool {
    const EXT4: u32 = 0xef53;
    const XFS: u32 = 0x5846_5342;
    const BTRFS: u32 = 0x9123_683e;
    let mut version = kernel.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse::<u32>().ok());
    matches!(file_system, EXT4 | XFS | BTRFS)
        && (version.next().flatten(), version.next().flatten()) >= (Some(5), Some(8))
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn syncfs_is_used_only_where_it_reports_write_errors() {
        let (ext4, overlay, nfs) = (0xef53, 0x794c_7630, 0x6969);
        assert!(syncfs_reports_errors(ext4, "5.8.0") && syncfs_reports_errors(ext4, "6.1-rc2\n"));
        for (file_system, kernel) in [(overlay, "6.12.0"), (nfs, "6.12.0"), (ext4, "5.4.0-216-generic"), (ext4, "")] {
            assert!(!syncfs_reports_errors(file_system, kernel), "{file_system:x} on {kernel}");
        }
    }

    #[test]
    fn a_folder_that_cannot_be_synced_is_no_fault_but_a_failed_sync_is() {
        // procfs answers as SMB does.
        assert_eq!(File::open("/proc").unwrap().sync_all().unwrap_err().kind(), io::ErrorKind::InvalidInput);
        RealDisk.sync_folder(Path::new("/proc")).unwrap();
        for errno in [Errno::IO, Errno::NOSPC, Errno::ROFS] {
            assert!(unless_unsupported(Err(errno.into())).is_err());
        }
    }
}
