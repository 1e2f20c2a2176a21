use std::collections::HashMap;
use std::fmt;
use std::io::Write;
use std::ops::RangeInclusive;

use sha2::{Digest as _, Sha256};

use super::part::{Digest, Part};
use crate::error::{Error, Result};
use crate::file::{Dict, Id, IndexStyle, MAX_OBJECT_NUMBER, Value, Writer};

const CATALOG: Id = Id::new(1);
const PAGE_TREE: Id = Id::new(2);
const OUTLINE: Id = Id::new(3);
const HEADER_VERSION: [u8; 3] = *b"1.7";

/// Viewers are slow to find a page in one long list.
const PAGES_PER_NODE: usize = 256;

/// How a batch is printed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sides {
    /// On one side of each sheet.
    Simplex,
    /// On both. A blank page follows an odd number of pages, so that no sheet holds two documents.
    Duplex,
}

/// One PDF out of many, written as they are appended. The same parts in the same order give the same bytes.
///
/// What is the same in several documents, such as a logo, is stored once. Memory grows by about 60 bytes for each
/// object, and not with the size of the documents. A batch holds at most 8,388,607 objects, and an invoice takes
/// about a dozen. It is neither tagged nor PDF/A.
pub struct Batch<W> {
    writer: Writer<W>,
    sides: Sides,
    version: [u8; 3],
    unused: u32,
    shared: HashMap<Digest, u32>,
    nodes: Vec<Node>,
    bookmarks: Vec<Bookmark>,
    identity: Sha256,
}

struct Node {
    id: Id,
    pages: Vec<Id>,
}

struct Bookmark {
    id: Id,
    title: String,
    page: Id,
}

impl<W: Write> Batch<W> {
    /// Starts a batch. `out` gets many small writes, so a file should be buffered.
    pub fn new(out: W, sides: Sides) -> Result<Self> {
        Ok(Self {
            writer: Writer::new(out, HEADER_VERSION)?,
            sides,
            version: HEADER_VERSION,
            unused: OUTLINE.number + 1,
            shared: HashMap::new(),
            nodes: Vec::new(),
            bookmarks: Vec::new(),
            identity: Sha256::new(),
        })
    }

    /// How many pages the batch has, with the blank ones.
    pub fn pages(&self) -> u32 {
        self.nodes.last().map_or(0, |last| (self.nodes.len() - 1) * PAGES_PER_NODE + last.pages.len()) as u32
    }

    /// Adds a document under a bookmark, and tells which pages are its own, counted from 1.
    ///
    /// After [`Error::Io`] the batch is lost. After any other error it is as it was.
    pub fn append(&mut self, part: &Part, bookmark: &str) -> Result<RangeInclusive<u32>> {
        if self.unused as usize + part.pieces.len() + part.pages as usize + 2 > MAX_OBJECT_NUMBER as usize {
            return Err(Error::Unsupported(format!("the batch would have more than {MAX_OBJECT_NUMBER} objects")));
        }
        let first = self.pages() + 1;
        let on_paper = part.pages_on_paper(self.sides) as usize;

        let (mut numbers, mut new) = (Vec::with_capacity(part.pieces.len()), Vec::new());
        for (index, piece) in part.pieces.iter().enumerate() {
            let is_spare_blank = index == part.pages as usize && index == on_paper;
            let number = piece.digest.map_or(self.unused, |digest| *self.shared.entry(digest).or_insert(self.unused));
            numbers.push(number);
            if number == self.unused && !is_spare_blank {
                self.unused += 1;
                new.push(index);
            }
        }

        let mut value = Vec::new();
        for index in new {
            let (piece, id) = (&part.pieces[index], Id::new(numbers[index]));
            let mut copied = 0;
            value.clear();
            for &(at, target) in &piece.links {
                value.extend_from_slice(&piece.value[copied..at]);
                write!(value, "{} 0 R", numbers[target])?;
                copied = at;
            }
            value.extend_from_slice(&piece.value[copied..]);
            if index < on_paper {
                value.truncate(value.len() - ">>".len());
                write!(value, "/Parent {} 0 R>>", self.adopt(id).number)?;
            }
            self.identity.update(piece.digest.as_ref().map_or(&value[..], |digest| digest));
            self.writer.written_object(id, &value, piece.stream.as_deref())?;
        }

        let id = self.next_id();
        self.bookmarks.push(Bookmark { id, title: bookmark.to_owned(), page: Id::new(numbers[0]) });
        self.identity.update(bookmark);
        self.version = self.version.max(part.version);
        Ok(first..=first + part.pages - 1)
    }

    fn next_id(&mut self) -> Id {
        self.unused += 1;
        Id::new(self.unused - 1)
    }

    /// Puts a page into the page tree, and gives its parent.
    fn adopt(&mut self, page: Id) -> Id {
        if let Some(node) = self.nodes.last_mut().filter(|node| node.pages.len() < PAGES_PER_NODE) {
            node.pages.push(page);
            return node.id;
        }
        let id = self.next_id();
        self.nodes.push(Node { id, pages: vec![page] });
        id
    }

    /// Writes the end of the file and flushes it. Until then the output is not a PDF.
    pub fn finish(mut self) -> Result<W> {
        let (Some(first), Some(last)) = (self.bookmarks.first(), self.bookmarks.last()) else {
            return Err(Error::EmptyBatch);
        };
        let outline = Dict::of_type("Outlines")
            .with("First", first.id)
            .with("Last", last.id)
            .with("Count", Value::word(self.bookmarks.len()));
        self.writer.object(OUTLINE, outline)?;
        for (index, bookmark) in self.bookmarks.iter().enumerate() {
            let item = Dict::default()
                .with("Title", Value::text(&bookmark.title))
                .with("Parent", OUTLINE)
                .with("Prev", self.bookmarks[..index].last().map(|other| other.id))
                .with("Next", self.bookmarks.get(index + 1).map(|other| other.id))
                .with("Dest", vec![bookmark.page.into(), Value::name("Fit")]);
            self.writer.object(bookmark.id, item)?;
        }

        let branch = |kids: Vec<Value<'static>>, pages: usize| {
            Dict::of_type("Pages").with("Kids", kids).with("Count", Value::word(pages))
        };
        for Node { id, pages } in &self.nodes {
            let node = branch(pages.iter().map(|&page| page.into()).collect(), pages.len());
            self.writer.object(*id, node.with("Parent", PAGE_TREE))?;
        }
        let root = branch(self.nodes.iter().map(|node| node.id.into()).collect(), self.pages() as usize);
        self.writer.object(PAGE_TREE, root)?;

        let catalog = Dict::of_type("Catalog")
            .with("Version", (self.version > HEADER_VERSION).then(|| Value::Name(self.version[..].into())))
            .with("Pages", PAGE_TREE)
            .with("Outlines", OUTLINE)
            .with("PageMode", Value::name("UseOutlines"));
        self.writer.object(CATALOG, catalog)?;

        let identity = Value::string(self.identity.finalize()[..16].to_vec());
        let trailer = Dict::default().with("Root", CATALOG).with("ID", vec![identity; 2]);
        Ok(self.writer.finish(trailer, self.unused, IndexStyle::Table)?)
    }
}

impl<W> fmt::Debug for Batch<W> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Batch").field("documents", &self.bookmarks.len()).finish_non_exhaustive()
    }
}
