//! The check of a workbook's container, made before any of it is held in memory.

use std::io::{self, Read, Write};

use memchr::memmem;

use super::xml::Archive;
use super::{damaged, protected};
use crate::Error;
use crate::limits::{FREE_UNPACK_BYTES, MAX_RESIDENT_PART_BYTES, MAX_ROW_BYTES, MAX_UNPACK_RATIO};

/// The part of an ODS workbook that holds its sheets.
pub(super) const ODS_CONTENT: &str = "content.xml";
const ODS_MANIFEST: &str = "meta-inf/manifest.xml";
/// The longest text that is looked for in a stream, which may come in two pieces.
const OVERLAP_BYTES: usize = 16;

#[derive(Default)]
pub(super) struct Survey {
    /// The names of the parts, in lower case.
    parts: Vec<String>,
    /// Whether a worksheet may hold a formula.
    pub(super) has_formulas: bool,
    /// Whether a worksheet may have a hidden row or a merged cell.
    pub(super) hides_or_merges: bool,
    /// Whether its writer asks for every formula to be calculated on opening, and so has calculated none.
    pub(super) awaits_calculation: bool,
}

impl Survey {
    /// The index of the part with the shortest path that ends in `path`.
    pub(super) fn part(&self, path: &str) -> Result<usize, Error> {
        let path = path.to_ascii_lowercase();
        let is_it =
            |name: &str| name.strip_suffix(&path).is_some_and(|folder| folder.is_empty() || folder.ends_with('/'));
        let found = (0..self.parts.len()).filter(|&index| is_it(&self.parts[index]));
        found.min_by_key(|&index| self.parts[index].len()).ok_or_else(|| damaged(format!("it lacks {path}")))
    }

    pub(super) fn is_ods(&self) -> bool {
        self.parts.iter().any(|name| name == ODS_CONTENT)
    }
}

/// Unpacks everything once, keeping nothing. The sizes that an archive declares cannot be trusted, and this also
/// tests every checksum, so that a damaged file is refused before its first row.
pub(super) fn survey(archive: &mut Archive, packed_bytes: u64) -> Result<Survey, Error> {
    let mut allowance = packed_bytes.saturating_mul(MAX_UNPACK_RATIO).max(FREE_UNPACK_BYTES);
    let mut survey = Survey::default();
    for index in 0..archive.len() {
        let part = archive.by_index(index).map_err(damaged)?;
        let name = String::from_utf8_lossy(part.name_raw()).to_ascii_lowercase().replace('\\', "/");
        if name == "xl/workbook.bin" {
            return Err(Error::Workbook("the input is an XLSB workbook; save it as XLSX or CSV".into()));
        }
        let is_sheet = name.contains("worksheets/");
        let is_streamed = is_sheet || name == ODS_CONTENT;
        let limit = if is_streamed { allowance } else { allowance.min(MAX_RESIDENT_PART_BYTES) };
        let sought: &[&str] = match name.as_str() {
            "xl/workbook.xml" => &["CalcOnLoad=\"1", "CalcOnLoad=\"t"],
            ODS_MANIFEST => &["encryption-data"],
            _ if is_sheet => &["f>", "hidden=", "mergeCell"],
            _ => &[],
        };
        let has_cells = is_streamed || name.ends_with("sharedstrings.xml");
        let mut watcher = Watcher { sought, found: [false; 3], seam: Vec::new(), cell_bytes: has_cells.then_some(0) };
        let bytes = io::copy(&mut part.take(limit.saturating_add(1)), &mut watcher)
            .map_err(|error| if error.kind() == io::ErrorKind::FileTooLarge { huge_cell() } else { damaged(error) })?;
        if bytes > limit {
            return Err(Error::Workbook(format!(
                "the workbook unpacks to over {MAX_UNPACK_RATIO} times its size, or has a part of over {} MiB that \
                 must be held in memory; save the sheet as CSV",
                MAX_RESIDENT_PART_BYTES >> 20
            )));
        }
        allowance -= bytes;
        match watcher.found {
            [false, false, false] => {}
            _ if name == ODS_MANIFEST => return Err(protected()),
            [formula, hidden, merge] if is_sheet => {
                survey.has_formulas |= formula;
                survey.hides_or_merges |= hidden || merge;
            }
            _ => survey.awaits_calculation = true,
        }
        survey.parts.push(name);
    }
    Ok(survey)
}

pub(super) fn huge_cell() -> Error {
    let limit = MAX_ROW_BYTES >> 20;
    Error::Workbook(format!("the workbook has over {limit} MiB in one cell or row; shorten it, or remove it"))
}

/// Watches XML go by for some texts, and for a cell so large that its parser must not be given it.
struct Watcher<'a> {
    sought: &'a [&'a str],
    found: [bool; 3],
    /// The end of what was written last.
    seam: Vec<u8>,
    /// About how much has gone by since a cell began, while in a part that has cells.
    cell_bytes: Option<usize>,
}

impl Write for Watcher<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.seam.extend(&bytes[..bytes.len().min(OVERLAP_BYTES)]);
        for (text, found) in self.sought.iter().zip(&mut self.found).filter(|(_, found)| !**found) {
            *found = [&self.seam, bytes].iter().any(|bytes| memmem::find(bytes, text.as_bytes()).is_some());
        }
        if bytes.len() > OVERLAP_BYTES {
            self.seam = bytes[bytes.len() - OVERLAP_BYTES..].to_vec();
        }
        self.seam.drain(..self.seam.len().saturating_sub(OVERLAP_BYTES));

        if let Some(cell_bytes) = &mut self.cell_bytes {
            *cell_bytes = if has_tag_outside_cell(bytes) { 0 } else { *cell_bytes + bytes.len() };
            if *cell_bytes > MAX_ROW_BYTES {
                return Err(io::ErrorKind::FileTooLarge.into());
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Whether a cell or string begins here, or one of the entries of which a sheet may have a great many after its cells.
fn has_tag_outside_cell(xml: &[u8]) -> bool {
    const TAGS: &str = "c si row mergeCell hyperlink cfRule dataValidation ignoredError table-cell table-row style";
    memchr::memchr_iter(b'<', xml).any(|start| {
        let tag = &xml[start + 1..];
        let Some(end) = tag.iter().take(40).position(|byte| b" \t\r\n/>".contains(byte)) else { return false };
        let name = tag[..end].rsplit(|&byte| byte == b':').next().unwrap_or_default();
        TAGS.split(' ').any(|tag| tag.as_bytes() == name)
    })
}
