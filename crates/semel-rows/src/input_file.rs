//! A file that gives the same bytes however often it is read, or an error.

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use semel_core::Digest;
use sha2::{Digest as _, Sha256};

use crate::{Error, Format, Options, Rows};

const BLOCK_BYTES: u64 = 128 << 10;

/// A file as it was when it was opened. It is cheap to clone.
///
/// Every block is checked against its digest before a byte of it is used, so no record comes from other bytes than
/// those that [`digest`](Self::digest) stands for. A file that is renamed, deleted or replaced by a rename stays
/// readable, because it is opened only once.
#[derive(Clone)]
pub struct InputFile(Arc<Contents>);

struct Contents {
    file: Mutex<File>,
    path: PathBuf,
    bytes: u64,
    /// The hash of all that precedes each block, and lastly of the whole. One pass of hashing thus serves both the
    /// file and its blocks.
    hashes: Vec<Sha256>,
}

/// How a file came to differ from what it was when it was opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change {
    /// It has other bytes.
    Overwritten,
    /// It is shorter.
    CutShort,
    /// It is longer, so what was taken for its last row may have been half of one.
    Grown,
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Overwritten => "was overwritten",
            Self::CutShort => "was cut short",
            Self::Grown => "grew",
        })
    }
}

impl InputFile {
    /// Opens a regular file and reads it once, for its digests.
    ///
    /// # Errors
    /// If the file cannot be read, or is a pipe or a device: those are for [`copy_of`](Self::copy_of).
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let (file, bytes) = open(path)?;
        match bytes {
            Some(_) => Self::new(file, path),
            None => Err(Error::Open { path: path.to_owned(), source: io::Error::other("it is not a regular file") }),
        }
    }

    /// Copies a stream to a nameless file in [`Options::spill_dir`], so that it can be read more than once.
    ///
    /// # Errors
    /// If the stream cannot be read, or the copy cannot be written.
    pub fn copy_of(mut reader: impl Read, options: &Options) -> Result<Self, Error> {
        let folder = options.scratch_folder();
        tempfile::tempfile_in(&folder)
            .and_then(|mut file| io::copy(&mut reader, &mut file).map(|_| file))
            .map_err(|source| Error::Spill { folder, source })
            .and_then(|file| Self::new(file, Path::new("")))
    }

    pub(crate) fn new(mut file: File, path: &Path) -> Result<Self, Error> {
        file.rewind().map_err(Error::Read)?;
        let (mut hash, mut bytes, mut block) = (Sha256::new(), 0, Vec::new());
        let mut hashes = vec![hash.clone()];
        // Only the last block may be short, even if the file grows behind it.
        while bytes % BLOCK_BYTES == 0 && read_block(&file, &mut block).map_err(Error::Read)? > 0 {
            hash.update(&block);
            hashes.push(hash.clone());
            bytes += block.len() as u64;
        }
        Ok(Self(Arc::new(Contents { file: Mutex::new(file), path: path.to_owned(), bytes, hashes })))
    }

    /// The SHA-256 digest of the whole file.
    pub fn digest(&self) -> Digest {
        Digest::from_bytes(self.0.hashes.last().cloned().unwrap_or_default().finalize().into())
    }

    /// Reads the file from its start, as [`Rows::open`] does. Any number of readings may go on at once.
    ///
    /// # Errors
    /// As [`Rows::open`]. Also [`Error::Changed`], here or in place of any item.
    pub fn rows(&self, options: &Options) -> Result<Rows, Error> {
        let reader = CheckedReader {
            contents: Arc::clone(&self.0),
            position: 0,
            block: Vec::new(),
            block_index: None,
            change: Arc::default(),
        };
        Rows::of_checked(reader, Format::of_path(&self.0.path), options)
    }
}

impl fmt::Debug for InputFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InputFile").field("path", &self.0.path).field("digest", &self.digest()).finish_non_exhaustive()
    }
}

/// The file, with its length if it is a regular one.
pub(crate) fn open(path: &Path) -> Result<(File, Option<u64>), Error> {
    let cannot_open = |source| Error::Open { path: path.to_owned(), source };
    let file = File::open(path).map_err(cannot_open)?;
    let metadata = file.metadata().map_err(cannot_open)?;
    if metadata.is_dir() {
        return Err(cannot_open(io::ErrorKind::IsADirectory.into()));
    }
    Ok((file, metadata.is_file().then_some(metadata.len())))
}

fn read_block(file: &File, block: &mut Vec<u8>) -> io::Result<usize> {
    block.clear();
    block.reserve(BLOCK_BYTES as usize);
    file.take(BLOCK_BYTES).read_to_end(block)
}

/// A position in an [`InputFile`].
#[derive(Clone)]
pub(crate) struct CheckedReader {
    contents: Arc<Contents>,
    position: u64,
    block: Vec<u8>,
    block_index: Option<u64>,
    /// Shared by all clones, because a library between here and the caller may reword or swallow a failed read.
    change: Arc<OnceLock<Change>>,
}

impl CheckedReader {
    pub(crate) fn size(&self) -> u64 {
        self.contents.bytes
    }

    /// Fails if this reader or a clone of it has met a change.
    pub(crate) fn verdict(&self) -> Result<(), Error> {
        self.change.get().map_or(Ok(()), |&change| Err(Error::Changed { path: self.contents.path.clone(), change }))
    }

    fn load(&mut self, index: u64) -> io::Result<()> {
        self.block_index = None;
        let bytes = {
            let mut file = self.contents.file.lock().unwrap_or_else(PoisonError::into_inner);
            file.seek(SeekFrom::Start(index * BLOCK_BYTES))?;
            read_block(&file, &mut self.block)?;
            file.metadata()?.len()
        };
        let [before, after] = [0, 1].map(|step| self.contents.hashes[index as usize + step].clone());
        let is_intact = before.chain_update(&self.block).finalize() == after.finalize();
        let change = match bytes.cmp(&self.contents.bytes) {
            std::cmp::Ordering::Less => Change::CutShort,
            std::cmp::Ordering::Greater => Change::Grown,
            std::cmp::Ordering::Equal if !is_intact => Change::Overwritten,
            std::cmp::Ordering::Equal => {
                self.block_index = Some(index);
                return Ok(());
            }
        };
        Err(io::Error::other(format!("the file {}", self.change.get_or_init(|| change))))
    }
}

impl Read for CheckedReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.position >= self.contents.bytes {
            return Ok(0);
        }
        let index = self.position / BLOCK_BYTES;
        if self.block_index != Some(index) {
            self.load(index)?;
        }
        let count = (&self.block[(self.position % BLOCK_BYTES) as usize..]).read(buffer)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for CheckedReader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(step) => self.contents.bytes.checked_add_signed(step),
            SeekFrom::Current(step) => self.position.checked_add_signed(step),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
