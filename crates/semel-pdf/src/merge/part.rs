use std::collections::HashMap;
use std::fmt;

use sha2::{Digest as _, Sha256};

use super::Sides;
use super::printable::{self, Destinations};
use crate::error::{Error, Result};
use crate::file::{Dict, Id, MAX_DEPTH, Object, Page, Reader, Value, write_name};

/// A SHA-256, cut short because a batch remembers one for each object.
pub(super) type Digest = [u8; 20];

/// A document that is ready for a [`Batch`](super::Batch): its pages and what they use, and nothing else.
///
/// Parsing is most of the work of merging, and may go on in several threads.
pub struct Part {
    /// The pages in order, a blank page, and then the rest.
    pub(super) pieces: Vec<Piece>,
    pub(super) pages: u32,
    pub(super) version: [u8; 3],
}

/// An object in its written form, but for the numbers that it refers to.
#[derive(Default)]
pub(super) struct Piece {
    pub(super) value: Vec<u8>,
    /// Where in the value a reference belongs, and to which piece.
    pub(super) links: Vec<(usize, usize)>,
    pub(super) stream: Option<Vec<u8>>,
    /// Covers all that the piece leads to. Pages and annotations have none, nor has what leads to them or to itself.
    pub(super) digest: Option<Digest>,
}

impl Part {
    /// Reads a document. Its tags, attachments, bookmarks and signatures are left behind, and its links are kept.
    pub fn parse(pdf: &[u8]) -> Result<Self> {
        let reader = Reader::new(pdf)?;
        if reader.is_encrypted() {
            return Err(Error::Encrypted);
        }
        printable::refuse_hidden_layers(&reader)?;
        let pages = reader.pages(usize::MAX)?;
        let count = pages.len();
        let mut copier = Copier {
            reader: &reader,
            destinations: printable::destinations(&reader)?,
            pieces: (0..=count).map(|_| Piece::default()).collect(),
            copied: pages.iter().enumerate().map(|(index, page)| (page.id, Some(index))).collect(),
        };
        copier.pieces[count] = copier.piece(printable::blank_after(&pages[count - 1].dict).into(), 0)?;
        for (index, page) in pages.into_iter().enumerate() {
            copier.pieces[index] = copier.page(page)?;
        }
        Ok(Self { pieces: copier.pieces, pages: count as u32, version: reader.version()? })
    }

    /// How many pages the document has.
    pub fn pages(&self) -> u32 {
        self.pages
    }

    /// How many pages it adds to a batch, with the blank one if it needs one.
    pub fn pages_on_paper(&self, sides: Sides) -> u32 {
        match sides {
            Sides::Simplex => self.pages,
            Sides::Duplex => self.pages.next_multiple_of(2),
        }
    }
}

impl fmt::Debug for Part {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Part").field("pages", &self.pages).finish_non_exhaustive()
    }
}

struct Copier<'a> {
    reader: &'a Reader<'a>,
    destinations: Destinations<'a>,
    pieces: Vec<Piece>,
    /// The piece for each object that was met, or none if it stays behind.
    copied: HashMap<Id, Option<usize>>,
}

impl<'a> Copier<'a> {
    fn reserve(&mut self, id: Option<Id>) -> usize {
        let index = self.pieces.len();
        self.pieces.push(Piece::default());
        self.copied.extend(id.map(|id| (id, Some(index))));
        index
    }

    fn page(&mut self, page: Page<'a>) -> Result<Piece> {
        // All get their places first, because a note and its pop-up refer to each other.
        let mut annotations = Vec::new();
        for item in self.reader.array(page.dict.get("Annots"))? {
            let Some(annotation) = self.reader.dict(&item)? else { continue };
            let Some(annotation) = printable::annotation(self.reader, annotation)? else { continue };
            annotations.push((self.reserve(if let Value::Ref(id) = item { Some(id) } else { None }), annotation));
        }
        let mut piece = self.piece(printable::page(self.reader, page.dict)?.into(), 0)?;
        if !annotations.is_empty() {
            piece.value.truncate(piece.value.len() - ">>".len());
            piece.value.extend(b"/Annots [");
            for (index, annotation) in annotations {
                self.pieces[index] = self.piece(annotation.into(), 0)?;
                piece.links.push((piece.value.len(), index));
                piece.value.push(b' ');
            }
            piece.value.extend(b"]>>");
        }
        Ok(piece)
    }

    fn piece(&mut self, object: Object<'a>, depth: usize) -> Result<Piece> {
        let mut piece = Piece { stream: object.stream.map(Into::into), ..Piece::default() };
        self.write(object.value, &mut piece, depth)?;
        Ok(piece)
    }

    fn write(&mut self, value: Value<'a>, piece: &mut Piece, depth: usize) -> Result<()> {
        if depth > 2 * MAX_DEPTH {
            return Err(Error::Unsupported(format!("what its pages use nests more than {} deep", 2 * MAX_DEPTH)));
        }
        match value {
            Value::Ref(id) => match self.copy(id, depth + 1)? {
                Some(index) => piece.links.push((piece.value.len(), index)),
                None => Value::Null.write(&mut piece.value),
            },
            Value::Array(items) => {
                piece.value.push(b'[');
                for (index, item) in items.into_iter().enumerate() {
                    piece.value.extend((index > 0).then_some(b' '));
                    self.write(item, piece, depth + 1)?;
                }
                piece.value.push(b']');
            }
            Value::Dict(mut dict) => {
                printable::detach(self.reader, &self.destinations, &mut dict)?;
                // Equal objects get equal digests, whichever program wrote them.
                dict.0.sort_by(|a, b| a.0.cmp(&b.0));
                piece.value.extend(b"<<");
                for (key, value) in dict.0 {
                    write_name(&key, &mut piece.value);
                    piece.value.push(b' ');
                    self.write(value, piece, depth + 1)?;
                }
                piece.value.extend(b">>");
            }
            plain => plain.write(&mut piece.value),
        }
        Ok(())
    }

    fn copy(&mut self, id: Id, depth: usize) -> Result<Option<usize>> {
        if let Some(&known) = self.copied.get(&id) {
            return Ok(known);
        }
        let object = self.reader.object(id)?;
        if object.value == Value::Null || matches!(&object.value, Value::Dict(dict) if belongs_to_document(dict)) {
            self.copied.insert(id, None);
            return Ok(None);
        }
        let index = self.reserve(Some(id));
        let mut piece = self.piece(object, depth)?;
        piece.digest = self.digest(&piece);
        self.pieces[index] = piece;
        Ok(Some(index))
    }

    fn digest(&self, piece: &Piece) -> Option<Digest> {
        let mut hash = Sha256::new_with_prefix((piece.links.len() as u64).to_le_bytes());
        for &(at, index) in &piece.links {
            hash.update((at as u64).to_le_bytes());
            hash.update(self.pieces[index].digest?);
        }
        hash.update((piece.value.len() as u64).to_le_bytes());
        hash.update(&piece.value);
        if let Some(data) = &piece.stream {
            hash.update(b"stream");
            hash.update(data);
        }
        hash.finalize().first_chunk().copied()
    }
}

/// A stray reference to one of these would bring the whole document along.
fn belongs_to_document(dict: &Dict) -> bool {
    let kind = dict.get("Type");
    ["Catalog", "Pages", "Page", "StructTreeRoot", "StructElem"].iter().any(|name| kind.is_name(name))
}
