//! Writes objects as they come, and then their index.

use std::io::{self, Write};

use super::{Dict, Id, Object, Value};

/// A table has ten digits for an offset.
const MAX_TABLE_OFFSET: u64 = 9_999_999_999;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum IndexStyle {
    Table,
    Stream,
}

pub(crate) struct Writer<W> {
    out: W,
    position: u64,
    offsets: Vec<(Id, u64)>,
}

impl<W: Write> Writer<W> {
    /// Starts a file.
    pub(crate) fn new(out: W, version: [u8; 3]) -> io::Result<Self> {
        let mut writer = Self::after(out, 0);
        writer.put(&[b"%PDF-", &version, b"\n%\x80\x80\x80\x80\n"])?;
        Ok(writer)
    }

    /// Goes on after `position` bytes.
    pub(crate) fn after(out: W, position: u64) -> Self {
        Self { out, position, offsets: Vec::new() }
    }

    pub(crate) fn output(&self) -> &W {
        &self.out
    }

    pub(crate) fn into_output(self) -> W {
        self.out
    }

    /// Where each object so far starts.
    pub(crate) fn offsets(&self) -> &[(Id, u64)] {
        &self.offsets
    }

    fn put(&mut self, pieces: &[&[u8]]) -> io::Result<()> {
        for piece in pieces {
            self.out.write_all(piece)?;
            self.position += piece.len() as u64;
        }
        Ok(())
    }

    pub(crate) fn object<'a>(&mut self, id: Id, object: impl Into<Object<'a>>) -> io::Result<()> {
        let (object, mut value) = (object.into(), Vec::new());
        object.value.write(&mut value);
        self.written_object(id, &value, object.stream.as_deref())
    }

    /// Takes a value that is in its written form already.
    pub(crate) fn written_object(&mut self, id: Id, value: &[u8], stream: Option<&[u8]>) -> io::Result<()> {
        self.offsets.push((id, self.position));
        self.put(&[format!("{} {} obj\n", id.number, id.generation).as_bytes(), value])?;
        if let Some(data) = stream {
            self.put(&[b"\nstream\n", data, b"\nendstream"])?;
        }
        self.put(&[b"\nendobj\n"])
    }

    /// `unused` is the lowest number above all objects, also those of earlier revisions.
    pub(crate) fn finish(mut self, trailer: Dict, unused: u32, style: IndexStyle) -> io::Result<W> {
        let start = self.position;
        let is_stream = style == IndexStyle::Stream || start > MAX_TABLE_OFFSET;
        self.offsets.extend(is_stream.then_some((Id::new(unused), start)));
        self.offsets.push((Id { number: 0, generation: u16::MAX }, 0));
        let mut offsets = std::mem::take(&mut self.offsets);
        offsets.sort_unstable();
        let runs = offsets.chunk_by(|a, b| a.0.number + 1 == b.0.number);
        let trailer = trailer.with("Size", Value::word(unused + u32::from(is_stream)));

        if is_stream {
            let ranges = runs.flat_map(|run| [Value::word(run[0].0.number), Value::word(run.len())]);
            let dict = trailer
                .with("Type", Value::name("XRef"))
                .with("W", [1, 8, 2].map(Value::word).to_vec())
                .with("Index", ranges.collect::<Vec<_>>());
            let rows = offsets.iter().flat_map(|(id, offset)| {
                [u8::from(id.number > 0)].into_iter().chain(offset.to_be_bytes()).chain(id.generation.to_be_bytes())
            });
            self.object(Id::new(unused), Object::stream(dict, rows.collect::<Vec<_>>()))?;
        } else {
            self.out.write_all(b"xref\n")?;
            for run in runs {
                writeln!(self.out, "{} {}", run[0].0.number, run.len())?;
                for (id, offset) in run {
                    writeln!(self.out, "{offset:010} {:05} {} ", id.generation, if id.number > 0 { 'n' } else { 'f' })?;
                }
            }
            let mut written = b"trailer\n".to_vec();
            Value::from(trailer).write(&mut written);
            self.put(&[&written, b"\n"])?;
        }
        write!(self.out, "startxref\n{start}\n%%EOF\n")?;
        self.out.flush()?;
        Ok(self.out)
    }
}

#[test]
fn offsets_past_ten_digits_go_into_a_stream() {
    use super::index::{Index, Place};

    for (start, kind) in [(5_000_000_000, "xref\n"), (MAX_TABLE_OFFSET + 1, "2 0 obj\n")] {
        let mut writer = Writer::after(Vec::new(), start);
        writer.object(Id::new(1), Value::Null).unwrap();
        let length = writer.out.len();
        let mut index = writer.finish(Dict::default(), 2, IndexStyle::Table).unwrap().split_off(length);
        assert!(index.starts_with(kind.as_bytes()));
        assert!(index.ends_with(format!("startxref\n{}\n%%EOF\n", start + length as u64).as_bytes()));

        index.extend(b"startxref\n0\n");
        let place = Index::read(&index).unwrap().places[&1];
        assert!(matches!(place, Place::At { offset, generation: 0 } if offset as u64 == start));
    }
}
