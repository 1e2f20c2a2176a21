//! Writes a file again with its small objects compressed, of which a tagged document has thousands.
//!
//! The bytes are those of issued documents, so nothing that shapes them may change, the compressor's level included.

use std::io::Write;

use flate2::{Compress, Compression, FlushCompress, Status};

use crate::error::{Error, Result, malformed};
use crate::file::{Dict, Id, Object, Reader, Value, Writer};

/// A viewer unpacks a whole stream for one of its objects.
const MAX_OBJECTS_IN_A_STREAM: usize = 1000;
/// Object streams came with this version. PDF/A-1 is of the one before.
const FIRST_VERSION: [u8; 3] = *b"1.5";
/// The lowest that fits its codes to the data.
const LEVEL: u32 = 2;

/// Gives the same document in fewer bytes, and always the same ones. It must be as an exporter has just written it:
/// one revision, with a table for its index. A file of a version before PDF 1.5 stays as it is.
pub fn compact(pdf: &[u8]) -> Result<Vec<u8>> {
    let reader = Reader::new(pdf)?;
    if reader.is_encrypted() {
        return Err(Error::Encrypted);
    }
    let version = reader.version()?;
    if version < FIRST_VERSION {
        return Ok(pdf.to_vec());
    }
    let mut writer = Writer::new(Vec::with_capacity(pdf.len()), version)?;
    // Tags have streams of their own, which signing and bundling then need not unpack.
    let (mut tags, mut others) = (Vec::new(), Vec::new());
    for (id, written) in reader.written_objects()? {
        if written.ends_with(b"\nendstream") {
            writer.written_object(id, written, None)?;
        } else if written.starts_with(b"<</Type/StructElem") {
            tags.push((id, written));
        } else {
            others.push((id, written));
        }
    }

    let (trailer, mut unused) = (reader.trailer().only(&["Root", "Info", "ID"]), reader.unused_number());
    let mut deflater = Deflater(Compress::new(Compression::new(LEVEL), true));
    let mut rows = vec![Row::FREE; unused as usize];
    for objects in others.chunks(MAX_OBJECTS_IN_A_STREAM).chain(tags.chunks(MAX_OBJECTS_IN_A_STREAM)) {
        let (mut data, mut offset) = (Vec::new(), 0);
        for ((id, written), index) in objects.iter().zip(0..) {
            write!(data, "{} {offset} ", id.number)?;
            rows[id.number as usize] = Row::new(2, unused.into(), index);
            offset += written.len() + 1;
        }
        let dict = Dict::of_type("ObjStm").with("N", Value::word(objects.len())).with("First", Value::word(data.len()));
        for (_, written) in objects {
            data.extend_from_slice(written);
            data.push(b'\n');
        }
        writer.object(Id::new(unused), deflater.stream(dict, &data)?)?;
        unused += 1;
    }

    let start = writer.output().len() as u64;
    rows.resize(unused as usize + 1, Row::FREE);
    for &(id, offset) in writer.offsets().iter().chain(&[(Id::new(unused), start)]) {
        rows[id.number as usize] = Row::new(1, offset, 0);
    }
    writer.object(Id::new(unused), index(trailer, &rows, start, &mut deflater)?)?;
    let mut pdf = writer.into_output();
    write!(pdf, "startxref\n{start}\n%%EOF\n")?;
    Ok(pdf)
}

/// An entry of the index: its kind, an offset or a stream's number, and a generation or a place in that stream.
#[derive(Clone, Copy)]
struct Row([u8; 7]);

impl Row {
    const FREE: Self = Self([0, 0, 0, 0, 0, 0xFF, 0xFF]);

    fn new(kind: u8, place: u64, within: u16) -> Self {
        let ([.., a, b, c, d], [e, f]) = (place.to_be_bytes(), within.to_be_bytes());
        Self([kind, a, b, c, d, e, f])
    }
}

/// Each row is stored as its difference from the one above, which is mostly the same.
fn index<'a>(trailer: Dict<'a>, rows: &[Row], start: u64, deflater: &mut Deflater) -> Result<Object<'a>> {
    if start > u32::MAX.into() {
        return Err(Error::Unsupported("it is larger than 4 GiB".into()));
    }
    let (mut data, mut above) = (Vec::with_capacity(8 * rows.len()), [0; 7]);
    for Row(row) in rows {
        data.push(2);
        data.extend(row.iter().zip(above).map(|(byte, above)| byte.wrapping_sub(above)));
        above = *row;
    }
    let dict = trailer
        .with("Type", Value::name("XRef"))
        .with("Size", Value::word(rows.len()))
        .with("W", [1, 4, 2].map(Value::word).to_vec())
        .with("DecodeParms", Dict::default().with("Predictor", Value::word(12)).with("Columns", Value::word(7)));
    deflater.stream(dict, &data)
}

/// Setting a compressor up costs more than a short stream does.
struct Deflater(Compress);

impl Deflater {
    fn stream<'a>(&mut self, dict: Dict<'a>, data: &[u8]) -> Result<Object<'a>> {
        if self.0.total_out() > 0 {
            self.0.reset();
        }
        // More than the worst case, so that one call does it all.
        let mut packed = Vec::with_capacity(data.len() + data.len() / 4 + 64);
        match self.0.compress_vec(data, &mut packed, FlushCompress::Finish) {
            Ok(Status::StreamEnd) => Ok(Object::stream(dict.with("Filter", Value::name("FlateDecode")), packed)),
            _ => Err(malformed("a stream cannot be compressed")),
        }
    }
}
