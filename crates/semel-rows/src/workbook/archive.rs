//! The check of a workbook's container, made before any of it is held in memory.

use std::io::{self, BufReader, Read, Write};

use memchr::memmem;
use zip::ZipArchive;

use super::damaged;
use crate::Error;
use crate::input_file::CheckedReader;
use crate::limits::{FREE_UNPACK_BYTES, MAX_RESIDENT_PART_BYTES, MAX_UNPACK_RATIO};

pub(super) struct Survey {
    /// Whether a worksheet may hold a formula.
    pub(super) has_formulas: bool,
    /// Whether its writer asks for every formula to be calculated on opening, and so has calculated none.
    pub(super) awaits_calculation: bool,
}

/// Unpacks everything once, keeping nothing. The sizes that an archive declares cannot be trusted, and this also
/// tests every checksum, so that a damaged file is refused before its first row.
pub(super) fn survey(file: CheckedReader) -> Result<Survey, Error> {
    let packed_bytes = file.size();
    let mut allowance = packed_bytes.saturating_mul(MAX_UNPACK_RATIO).max(FREE_UNPACK_BYTES);
    let mut archive = ZipArchive::new(BufReader::new(file)).map_err(damaged)?;
    let (mut formulas, mut settings) = (FormulaSpotter::default(), Vec::new());
    for index in 0..archive.len() {
        let part = archive.by_index(index).map_err(damaged)?;
        let name = String::from_utf8_lossy(part.name_raw()).to_ascii_lowercase();
        if name == "content.xml" || name == "xl/workbook.bin" {
            return Err(Error::Workbook("the input is an ODS or XLSB workbook; save it as XLSX or CSV".into()));
        }
        let is_streamed = name.contains("worksheets/");
        let limit = if is_streamed { allowance } else { allowance.min(MAX_RESIDENT_PART_BYTES) };
        let sink: &mut dyn Write = match name.as_str() {
            "xl/workbook.xml" => &mut settings,
            _ if is_streamed => &mut formulas,
            _ => &mut io::sink(),
        };
        let bytes = io::copy(&mut part.take(limit.saturating_add(1)), sink).map_err(damaged)?;
        if bytes > limit {
            return Err(Error::Workbook(format!(
                "the workbook unpacks to over {MAX_UNPACK_RATIO} times its size, or has a part of over {} MiB that \
                 must be held in memory; save the sheet as CSV",
                MAX_RESIDENT_PART_BYTES >> 20
            )));
        }
        allowance -= bytes;
    }
    let is_set = |value| memmem::find(&settings, format!(r#"fullCalcOnLoad="{value}""#).as_bytes()).is_some();
    Ok(Survey { has_formulas: formulas.seen, awaits_calculation: is_set("1") || is_set("true") })
}

/// Watches XML go by for the end of an `f` element, with or without a prefix.
#[derive(Default)]
struct FormulaSpotter {
    seen: bool,
    last_byte: u8,
}

impl Write for FormulaSpotter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let straddles = self.last_byte == b'f' && bytes.first() == Some(&b'>');
        self.seen = self.seen || straddles || memmem::find(bytes, b"f>").is_some();
        self.last_byte = bytes.last().copied().unwrap_or(self.last_byte);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
