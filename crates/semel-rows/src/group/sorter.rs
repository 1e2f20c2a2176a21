//! Sorting more entries than fit in memory: sorted runs go to one nameless file, and are merged from there.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

const MIN_READ_BUFFER_BYTES: usize = 4 << 10;
const MAX_BUFFER_BYTES: usize = 128 << 10;

/// Takes entries in any order, and gives them back by their keys' bytes.
pub(super) struct Sorter {
    folder: PathBuf,
    memory_bytes: usize,
    /// The entries of the current run, as they are written: the key, then the value, each after its length.
    arena: Vec<u8>,
    entries: Vec<Range<usize>>,
    file: Option<BufWriter<File>>,
    runs: Vec<Range<u64>>,
}

impl Sorter {
    pub(super) fn new(folder: PathBuf, memory_bytes: usize) -> Self {
        Self { folder, memory_bytes, arena: Vec::new(), entries: Vec::new(), file: None, runs: Vec::new() }
    }

    /// Adds an entry, whose key and value are each given in pieces.
    pub(super) fn push(&mut self, key: &[&[u8]], value: &[&[u8]]) -> io::Result<()> {
        let start = self.arena.len();
        for pieces in [key, value] {
            let length = u32::try_from(pieces.iter().map(|piece| piece.len()).sum::<usize>());
            self.arena.extend(length.map_err(io::Error::other)?.to_le_bytes());
            pieces.iter().for_each(|piece| self.arena.extend_from_slice(piece));
        }
        self.entries.push(start..self.arena.len());
        if self.arena.len() + size_of_val(&self.entries[..]) >= self.memory_bytes { self.spill() } else { Ok(()) }
    }

    pub(super) fn finish(mut self) -> io::Result<Sorted> {
        let mut runs: Vec<Box<dyn Read + Send>> = Vec::new();
        if let Some(file) = self.file.take() {
            let file = Arc::new(file.into_inner()?);
            let buffer = (self.memory_bytes / self.runs.len()).clamp(MIN_READ_BUFFER_BYTES, MAX_BUFFER_BYTES);
            for left in self.runs.drain(..) {
                runs.push(Box::new(BufReader::with_capacity(buffer, Run { file: Arc::clone(&file), left })));
            }
        }
        // The last run stays in memory, so a small input never touches the disk.
        let mut last = Vec::with_capacity(self.arena.len());
        write_sorted(&self.arena, &mut self.entries, &mut last)?;
        runs.push(Box::new(io::Cursor::new(last)));

        let mut sorted = Sorted { heads: BinaryHeap::new(), runs };
        for run in 0..sorted.runs.len() {
            sorted.load_head(run, Vec::new())?;
        }
        Ok(sorted)
    }

    fn spill(&mut self) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(BufWriter::with_capacity(MAX_BUFFER_BYTES, tempfile::tempfile_in(&self.folder)?)),
        };
        write_sorted(&self.arena, &mut self.entries, file)?;
        let start = self.runs.last().map_or(0, |run| run.end);
        self.runs.push(start..start + self.arena.len() as u64);
        self.arena.clear();
        self.entries.clear();
        Ok(())
    }
}

fn write_sorted(arena: &[u8], entries: &mut [Range<usize>], out: &mut impl Write) -> io::Result<()> {
    let key = |entry: &Range<usize>| {
        let (length, rest) = arena[entry.start..].split_first_chunk()?;
        rest.get(..u32::from_le_bytes(*length) as usize)
    };
    entries.sort_unstable_by_key(key);
    entries.iter().try_for_each(|entry| out.write_all(&arena[entry.clone()]))
}

/// What is left of one run. All runs share the file, so that their number is not bound by the limit on open files.
struct Run {
    file: Arc<File>,
    left: Range<u64>,
}

impl Read for Run {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut file = &*self.file;
        file.seek(SeekFrom::Start(self.left.start))?;
        let count = file.take(self.left.end - self.left.start).read(buffer)?;
        self.left.start += count as u64;
        if count == 0 && !self.left.is_empty() {
            return Err(io::Error::other("the scratch file is shorter than what was written to it"));
        }
        Ok(count)
    }
}

pub(super) struct Sorted {
    /// The next key of each run. Values stay in their runs until their turn, since each may be large.
    heads: BinaryHeap<Reverse<(Vec<u8>, usize)>>,
    runs: Vec<Box<dyn Read + Send>>,
}

impl Sorted {
    /// Fills `key` and `value` with the next entry, if there is one.
    pub(super) fn read(&mut self, key: &mut Vec<u8>, value: &mut Vec<u8>) -> io::Result<bool> {
        let Some(Reverse((head, run))) = self.heads.pop() else { return Ok(false) };
        read_piece(&mut self.runs[run], value)?;
        let spare = std::mem::replace(key, head);
        self.load_head(run, spare)?;
        Ok(true)
    }

    fn load_head(&mut self, run: usize, mut key: Vec<u8>) -> io::Result<()> {
        match read_piece(&mut self.runs[run], &mut key) {
            Ok(()) => self.heads.push(Reverse((key, run))),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

fn read_piece(run: &mut impl Read, piece: &mut Vec<u8>) -> io::Result<()> {
    let mut length = [0; 4];
    run.read_exact(&mut length)?;
    piece.resize(u32::from_le_bytes(length) as usize, 0);
    run.read_exact(piece)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_amount_of_memory_gives_the_order_of_a_plain_sort() {
        let mut random = fastrand::Rng::with_seed(7);
        let mut entries: Vec<(Vec<u8>, Vec<u8>)> = (0..2000_u32)
            .map(|index| {
                ([&[random.u8(..4)][..], &index.to_le_bytes()].concat(), vec![random.u8(..); random.usize(..300)])
            })
            .collect();
        let sorters = [1, 5000, usize::MAX].map(|memory_bytes| {
            let mut sorter = Sorter::new(std::env::temp_dir(), memory_bytes);
            entries.iter().for_each(|(key, value)| sorter.push(&[key], &[value]).unwrap());
            sorter
        });
        entries.sort();
        for sorter in sorters {
            let mut sorted = sorter.finish().unwrap();
            let (mut key, mut value, mut read) = (Vec::new(), Vec::new(), Vec::new());
            while sorted.read(&mut key, &mut value).unwrap() {
                read.push((key.clone(), value.clone()));
            }
            assert_eq!(read, entries);
        }
    }
}
