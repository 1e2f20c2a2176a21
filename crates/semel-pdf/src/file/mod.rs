//! The file structure of a PDF: its objects, and the index that says where they are.

mod index;
mod inflate;
mod parser;
mod reader;
mod trees;
mod value;
mod writer;

pub(crate) use inflate::decode;
pub(crate) use reader::Reader;
pub(crate) use trees::Page;
pub(crate) use value::{Dict, Id, Object, Value, hex_digits, write_name};
pub(crate) use writer::{IndexStyle, Writer};

/// How deep arrays, dictionaries and trees may nest. Real files stay under 20.
pub(crate) const MAX_DEPTH: usize = 100;

/// The highest object number that ISO 32000-1, annex C, and PDF/A allow.
pub(crate) const MAX_OBJECT_NUMBER: u32 = 8_388_607;
