//! One version of each file and font: the one that was there when it was first asked for.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use semel_core::Digest;
use semel_stream::SharedFiles;

use crate::folders::{Folders, Stamp, parse_source_name};
use crate::fonts::{self, FontFile};

/// How much is copied of the files, and as much again of the fonts. Of the rest only the digest is kept.
const MAX_COPIED_BYTES: u64 = 256 << 20;
/// A refresh forgets the files rather than keep more than this many.
const MAX_KEPT_VERSIONS: usize = 100_000;
/// A file that was written more recently may still be growing.
const QUIET: Duration = Duration::from_millis(100);
/// An editor empties a file before it writes it, so an empty one is believed only when it has stayed so for this long.
const QUIET_IF_EMPTY: Duration = Duration::from_secs(2);
const MAX_WAIT: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(10);

/// Followed by a template's folder, this names the JSON list of its [`FontFile`]s. No file's name begins with `<`.
pub(crate) const FONT_LIST: &str = "<fonts>";
/// Followed by a digest, this names the copy of a font file.
pub(crate) const FONT_COPY: &str = "<font>";

#[derive(Debug)]
pub(crate) struct Snapshot {
    folders: Folders,
    generation: AtomicU64,
    files: Mutex<Versions>,
    fonts: Mutex<Versions>,
    /// By template folder. Holding its lock keeps a second caller from scanning too.
    font_lists: Mutex<HashMap<String, Vec<u8>>>,
}

/// A file that cannot be read has no version: no document is made without it, so it may still arrive.
#[derive(Debug, Default)]
struct Versions {
    by_name: HashMap<Digest, Version>,
    /// The offset and length of each copy in `copies`.
    places: HashMap<Digest, (u64, usize)>,
    /// It has no name, so that a kill leaves nothing behind.
    copies: Option<File>,
    copied_bytes: u64,
}

#[derive(Clone, Copy, Debug)]
struct Version {
    digest: Digest,
    stamp: Option<Stamp>,
    generation: u64,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Snapshot {
    pub(crate) fn new(folders: Folders) -> Self {
        let (files, fonts, font_lists) = Default::default();
        Self { folders, generation: AtomicU64::new(0), files, fonts, font_lists }
    }

    fn file(&self, name: &str) -> io::Result<Vec<u8>> {
        let path = parse_source_name(name).ok_or(io::ErrorKind::NotFound)?;
        let read = || self.folders.read(&path);
        let digest = self.pin(&self.files, Digest::of(name), || self.folders.stamp(&path), read)?;
        let copy = lock(&self.files).copy(digest);
        copy.or_else(|| read().ok().filter(|bytes| Digest::of(bytes) == digest))
            .ok_or_else(|| io::Error::other(format!("{name} changed during the run; run again")))
    }

    fn font_list(&self, folder: &str) -> io::Result<Vec<u8>> {
        let mut lists = lock(&self.font_lists);
        if let Some(list) = lists.get(folder) {
            return Ok(list.clone());
        }
        let digest = |path: &Path| {
            let name = Digest::of(path.as_os_str().as_encoded_bytes());
            self.pin(&self.fonts, name, || Stamp::of(path), || fs::read(path))
        };
        let files: Vec<FontFile> = fonts::scan(&self.folders, folder, &digest)?;
        let list = serde_json::to_vec(&files)?;
        if self.folders.templates.join(folder).is_dir() {
            lists.insert(folder.into(), list.clone());
        }
        Ok(list)
    }

    /// The digest of the version that holds. Of two callers that read at once, the first to finish decides it.
    fn pin(
        &self,
        versions: &Mutex<Versions>,
        name: Digest,
        stamp: impl Fn() -> Option<Stamp>,
        read: impl Fn() -> io::Result<Vec<u8>>,
    ) -> io::Result<Digest> {
        let generation = self.generation();
        let known = lock(versions).by_name.get(&name).copied();
        let (digest, stamp, bytes) = match known {
            Some(known) if known.generation >= generation => return Ok(known.digest),
            Some(known) if known.stamp == stamp() => (known.digest, known.stamp, None),
            _ => read_at_rest(stamp, read).map(|(stamp, bytes)| (Digest::of(&bytes), stamp, Some(bytes)))?,
        };
        let mut versions = lock(versions);
        if let Some(first) = versions.by_name.get(&name).filter(|first| first.generation >= generation) {
            return Ok(first.digest);
        }
        versions.by_name.insert(name, Version { digest, stamp, generation });
        // Without a copy, as on a full disk, a change is refused instead of outlasted.
        let _ = bytes.map(|bytes| versions.keep(digest, &bytes));
        Ok(digest)
    }
}

impl SharedFiles for Snapshot {
    fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        if let Some(folder) = name.strip_prefix(FONT_LIST) {
            self.font_list(folder)
        } else if let Some(digest) = name.strip_prefix(FONT_COPY) {
            Ok(digest.parse().ok().and_then(|digest| lock(&self.fonts).copy(digest)).ok_or(io::ErrorKind::NotFound)?)
        } else {
            self.file(name)
        }
    }

    fn generation(&self) -> u64 {
        self.generation.load(Ordering::SeqCst)
    }

    fn refresh(&self) {
        let mut lists = lock(&self.font_lists);
        lists.clear();
        let mut files = lock(&self.files);
        if files.by_name.len() > MAX_KEPT_VERSIONS || files.copied_bytes > MAX_COPIED_BYTES / 2 {
            *files = Versions::default();
        }
        self.generation.fetch_add(1, Ordering::SeqCst);
    }
}

impl Versions {
    fn keep(&mut self, digest: Digest, bytes: &[u8]) -> io::Result<()> {
        let end = self.copied_bytes + bytes.len() as u64;
        if end <= MAX_COPIED_BYTES && !self.places.contains_key(&digest) {
            let copies = self.copies.take().map_or_else(tempfile::tempfile, Ok)?;
            self.copies.insert(copies).write_all_at(bytes, self.copied_bytes)?;
            self.places.insert(digest, (self.copied_bytes, bytes.len()));
            self.copied_bytes = end;
        }
        Ok(())
    }

    fn copy(&self, digest: Digest) -> Option<Vec<u8>> {
        let &(offset, length) = self.places.get(&digest)?;
        let mut bytes = vec![0; length];
        self.copies.as_ref()?.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
    }
}

/// Reads a file once nobody seems to be saving it.
fn read_at_rest(
    stamp: impl Fn() -> Option<Stamp>,
    read: impl Fn() -> io::Result<Vec<u8>>,
) -> io::Result<(Option<Stamp>, Vec<u8>)> {
    let is_fresh = |stamp: Stamp| {
        stamp.modified.elapsed().is_ok_and(|age| age < if stamp.size_bytes == 0 { QUIET_IF_EMPTY } else { QUIET })
    };
    let started = Instant::now();
    while started.elapsed() < MAX_WAIT {
        let before = stamp();
        if !before.is_some_and(is_fresh) {
            let bytes = read()?;
            if stamp() == before {
                return Ok((before, bytes));
            }
        }
        thread::sleep(POLL);
    }
    Err(io::Error::other("it is still being written; run again when it is complete"))
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn a_file_is_read_only_when_its_save_is_over() {
        let at_rest = |size_bytes| Stamp { size_bytes, modified: SystemTime::UNIX_EPOCH, inode: 1, changed: (0, 0) };
        let looks = Cell::new(0);
        // Emptied, then written to while it is read, then whole.
        let stamp = || match looks.replace(looks.get() + 1) {
            0 | 1 => Some(Stamp { modified: SystemTime::now() - QUIET * 2, ..at_rest(0) }),
            2 => Some(at_rest(2)),
            _ => Some(at_rest(5)),
        };
        let read = || Ok(if looks.get() > 4 { "whole" } else { "wh" }.into());
        assert_eq!(read_at_rest(stamp, read).unwrap(), (Some(at_rest(5)), b"whole".into()));
    }

    #[test]
    fn a_file_that_was_not_copied_is_refused_once_it_changes() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("a.txt"), "one").unwrap();
        let snapshot = Snapshot::new(Folders::new(folder.path().into(), Vec::new()));
        lock(&snapshot.files).copied_bytes = MAX_COPIED_BYTES;
        assert_eq!(snapshot.read("a.txt").unwrap(), b"one");
        fs::write(folder.path().join("a.txt"), "two").unwrap();
        assert_eq!(snapshot.read("a.txt").unwrap_err().to_string(), "a.txt changed during the run; run again");
    }
}
