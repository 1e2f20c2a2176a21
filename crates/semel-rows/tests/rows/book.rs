//! Workbooks for the tests, written from their XML.

use std::io::{Cursor, Write};

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

const MAIN: &str = "http://schemas.openxmlformats.org/spreadsheetml/2006/main";
const PACKAGE: &str = "http://schemas.openxmlformats.org/package/2006";
const RELATIONS: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";

#[derive(Default)]
pub(crate) struct Book {
    pub(crate) sheets: Vec<(String, String)>,
    pub(crate) formats: Vec<String>,
    pub(crate) is_uncompressed: bool,
    pub(crate) from_1904: bool,
    pub(crate) awaits_calculation: bool,
}

impl Book {
    /// Rows are lines, and bars separate cells. A cell is text, `NUMBER@FORMAT`, or XML that starts with `<`.
    /// A format is a code, or `id` and the number of a built-in one. A row that starts with `~` is hidden, and a last
    /// one like `merge A1:A2 B1:C1` merges cells.
    pub(crate) fn sheet(mut self, name: &str, rows: &str) -> Self {
        let (rows, merges) = rows.split_once("\nmerge ").unwrap_or((rows, ""));
        let mut xml = String::from("<sheetData>");
        for (number, row) in (1..).zip(rows.lines()) {
            let (row, hidden) = row.strip_prefix('~').map_or((row, ""), |row| (row, r#" hidden="1""#));
            let cells: String = row.split('|').map(|cell| self.cell(cell)).collect();
            xml += &format!(r#"<row r="{number}"{hidden}>{cells}</row>"#);
        }
        xml += "</sheetData>";
        if !merges.is_empty() {
            let areas: String = merges.split(' ').map(|area| format!(r#"<mergeCell ref="{area}"/>"#)).collect();
            xml += &format!("<mergeCells>{areas}</mergeCells>");
        }
        self.sheets.push((name.into(), xml));
        self
    }

    fn cell(&mut self, cell: &str) -> String {
        match cell.split_once('@') {
            _ if cell.is_empty() => "<c/>".into(),
            _ if cell.starts_with('<') => cell.into(),
            None => format!(r#"<c t="inlineStr"><is><t>{cell}</t></is></c>"#),
            Some((number, format)) => {
                self.formats.push(format.replace('"', "&quot;").replace('<', "&lt;"));
                format!(r#"<c s="{}"><v>{number}</v></c>"#, self.formats.len())
            }
        }
    }

    pub(crate) fn bytes(&self) -> Vec<u8> {
        let mut parts = Vec::new();
        let mut part = |name: &str, xml: String| parts.push((name.to_owned(), xml));
        let link = |id: &str, kind: &str, to: &str| {
            format!(r#"<Relationship Id="{id}" Type="{RELATIONS}/{kind}" Target="{to}"/>"#)
        };
        let [mut sheets, mut links, mut formats, mut styles]: [String; 4] = Default::default();
        let add = |to: &mut String, xml: String| to.push_str(&xml);
        for (n, (name, rows)) in (1..).zip(&self.sheets) {
            let state = if name.starts_with("Hidden") { "hidden" } else { "visible" };
            add(&mut sheets, format!(r#"<sheet name="{name}" sheetId="{n}" state="{state}" r:id="s{n}"/>"#));
            add(&mut links, link(&format!("s{n}"), "worksheet", &format!("worksheets/{n}.xml")));
            part(&format!("xl/worksheets/{n}.xml"), format!(r#"<worksheet xmlns="{MAIN}">{rows}</worksheet>"#));
        }
        for (id, code) in (200..).zip(&self.formats) {
            let built_in = code.strip_prefix("id").and_then(|id| id.parse::<u32>().ok());
            if built_in.is_none() {
                add(&mut formats, format!(r#"<numFmt numFmtId="{id}" formatCode="{code}"/>"#));
            }
            add(&mut styles, format!(r#"<xf numFmtId="{}" applyNumberFormat="1"/>"#, built_in.unwrap_or(id)));
        }
        let epoch = format!(r#"<workbookPr date1904="{}"/>"#, u8::from(self.from_1904));
        let calculation = format!(r#"<calcPr fullCalcOnLoad="{}"/>"#, u8::from(self.awaits_calculation));
        let list = |links| format!(r#"<Relationships xmlns="{PACKAGE}/relationships">{links}</Relationships>"#);
        part("_rels/.rels", list(link("b", "officeDocument", "xl/workbook.xml")));
        part("xl/_rels/workbook.xml.rels", list(links + &link("y", "styles", "styles.xml")));
        part(
            "xl/workbook.xml",
            format!(
                r#"<workbook xmlns="{MAIN}" xmlns:r="{RELATIONS}">{epoch}<sheets>{sheets}</sheets>{calculation}</workbook>"#
            ),
        );
        let styles = format!(r#"<numFmts>{formats}</numFmts><cellXfs><xf numFmtId="0"/>{styles}</cellXfs>"#);
        part("xl/styles.xml", format!(r#"<styleSheet xmlns="{MAIN}">{styles}</styleSheet>"#));
        let kind = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet.main+xml";
        let main = format!(r#"<Override PartName="/xl/workbook.xml" ContentType="{kind}"/>"#);
        part("[Content_Types].xml", format!(r#"<Types xmlns="{PACKAGE}/content-types">{main}</Types>"#));
        zipped(&parts, if self.is_uncompressed { CompressionMethod::Stored } else { CompressionMethod::Deflated })
    }
}

pub(crate) fn single(rows: &str) -> Vec<u8> {
    Book::default().sheet("Data", rows).bytes()
}

/// An archive of the given parts.
pub(crate) fn zipped(parts: &[(impl AsRef<str>, impl AsRef<[u8]>)], method: CompressionMethod) -> Vec<u8> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in parts {
        zip.start_file(name.as_ref(), SimpleFileOptions::default().compression_method(method)).unwrap();
        zip.write_all(bytes.as_ref()).unwrap();
    }
    zip.finish().unwrap().into_inner()
}
