//! XLSX workbooks, written here from their XML.

use std::io::{Cursor, Write};

use semel_rows::{Code, DecimalMark};
use serde_json::json;
use serde_json::value::RawValue;
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use crate::{assert_says, keyed, open, read, refusal, typed};

const RELATIONS: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";

#[derive(Default)]
pub(crate) struct Book {
    sheets: Vec<(String, String)>,
    formats: Vec<String>,
    from_1904: bool,
    awaits_calculation: bool,
}

impl Book {
    /// Rows are lines, and bars separate cells. A cell is text, `NUMBER@FORMAT`, or XML that starts with `<`.
    pub(crate) fn sheet(mut self, name: &str, rows: &str) -> Self {
        let mut xml = String::new();
        for (number, row) in (1..).zip(rows.lines()) {
            let cells: String = row.split('|').map(|cell| self.cell(cell)).collect();
            xml += &format!(r#"<row r="{number}">{cells}</row>"#);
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
                self.formats.push(format.replace('"', "&quot;"));
                format!(r#"<c s="{}"><v>{number}</v></c>"#, self.formats.len())
            }
        }
    }

    pub(crate) fn bytes(&self) -> Vec<u8> {
        let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
        let mut part = |name: &str, xml: String| {
            zip.start_file(name, SimpleFileOptions::default()).unwrap();
            zip.write_all(xml.as_bytes()).unwrap();
        };
        let link = |id: &str, kind: &str, to: &str| {
            format!(r#"<Relationship Id="{id}" Type="{RELATIONS}/{kind}" Target="{to}"/>"#)
        };
        let (mut sheets, mut links, mut formats, mut styles) = Default::default();
        let add = |to: &mut String, xml: String| to.push_str(&xml);
        for (n, (name, rows)) in (1..).zip(&self.sheets) {
            let state = if name.starts_with("Hidden") { "hidden" } else { "visible" };
            add(&mut sheets, format!(r#"<sheet name="{name}" sheetId="{n}" state="{state}" r:id="s{n}"/>"#));
            add(&mut links, link(&format!("s{n}"), "worksheet", &format!("worksheets/{n}.xml")));
            part(&format!("xl/worksheets/{n}.xml"), format!("<worksheet><sheetData>{rows}</sheetData></worksheet>"));
        }
        for (id, code) in (200..).zip(&self.formats) {
            add(&mut formats, format!(r#"<numFmt numFmtId="{id}" formatCode="{code}"/>"#));
            add(&mut styles, format!(r#"<xf numFmtId="{id}"/>"#));
        }
        let epoch = format!(r#"<workbookPr date1904="{}"/>"#, u8::from(self.from_1904));
        let calculation = format!(r#"<calcPr fullCalcOnLoad="{}"/>"#, u8::from(self.awaits_calculation));
        part(
            "_rels/.rels",
            format!("<Relationships>{}</Relationships>", link("b", "officeDocument", "xl/workbook.xml")),
        );
        part("xl/_rels/workbook.xml.rels", format!("<Relationships>{links}</Relationships>"));
        part(
            "xl/workbook.xml",
            format!(r#"<workbook xmlns:r="{RELATIONS}">{epoch}<sheets>{sheets}</sheets>{calculation}</workbook>"#),
        );
        let styles = format!(r#"<numFmts>{formats}</numFmts><cellXfs><xf numFmtId="0"/>{styles}</cellXfs>"#);
        part("xl/styles.xml", format!("<styleSheet>{styles}</styleSheet>"));
        zip.finish().unwrap().into_inner()
    }
}

fn single(rows: &str) -> Vec<u8> {
    Book::default().sheet("Data", rows).bytes()
}

#[test]
fn a_cell_is_what_the_sheet_shows_without_its_dressing() {
    let cells = [
        ("7.0000000000000009@0.00", "7.00"),
        ("0.30000000000000004@General", "0.3"),
        ("1234.5@#,##0.00\\ [$€-407];[Red]\\-#,##0.00", "1234.50"),
        ("-1234.5@_($* #,##0.00_);_($* (#,##0.00)", "-1234.50"),
        ("1.005@0.00", "1.01"),
        ("-0.001@0.00", "0.00"),
        ("1.5@0.0##", "1.5"),
        ("731@00000", "00731"),
        ("1234567@00000", "1234567"),
        ("42@\"INV-\"0000", "INV-0042"),
        ("42@\"INV-\"0", "INV-42"),
        ("42@\"CHF \"0", "42"),
        ("12345678@00000\\-0000", "01234-5678"),
        ("0.19@0%", "19%"),
        ("1234567@#,##0,", "1234567"),
        ("1.5E-7@0.00E+00", "0.00000015"),
        ("4000123412341234@General", "4000123412341234"),
        ("46387@dd/mm/yyyy", "2026-12-31"),
        ("46387.75@yyyy-mm-dd hh:mm", "2026-12-31T18:00:00"),
        ("46386.999999999@yyyy-mm-dd", "2026-12-31"),
        ("0.5@hh:mm", "12:00:00"),
        ("1.5@[h]:mm", "36:00:00"),
        (r#"<c t="b"><v>1</v></c>"#, "TRUE"),
        ("<c><f>1+2</f><v>3</v></c>", "3"),
        (r#"<c t="str"><f>""</f><v></v></c>"#, ""),
    ];
    let rows: String = cells.iter().map(|(cell, _)| format!("k|{cell}\n")).collect();
    let values = read(single(&format!("id|value\n{rows}")), &keyed("id")).values();
    assert_eq!(
        values.iter().map(|record| &record["value"]).collect::<Vec<_>>(),
        cells.map(|(_, text)| text).iter().collect::<Vec<_>>()
    );
}

#[test]
fn hidden_digits_are_noted_once_a_column() {
    let read = read(single("id|hours|net\na|1.5@0|7.0000000000000009@0.00\nb|2.5@0|1@0"), &keyed("id"));
    assert_eq!(read.notes, ["column 2 is read as the sheet shows it: 1.5 on line 2 is 2"]);
}

#[test]
fn one_date_is_one_text_in_either_epoch_or_as_iso() {
    let books = [
        single("id|day\na|46387@d-mmm-yy"),
        Book { from_1904: true, ..Book::default() }.sheet("Data", "id|day\na|44925@d-mmm-yy").bytes(),
        single("id|day\na|<c t=\"d\"><v>2026-12-31T00:00:00Z</v></c>"),
    ];
    for book in books {
        assert_eq!(read(book, &keyed("id")).values(), [json!({"id": "a", "day": "2026-12-31"})]);
    }
}

#[test]
fn a_numeric_cell_is_never_read_by_the_spelling_of_text() {
    let book = single("id|n\na|1.234@General\nb|1.234\nc|0.19@0%");
    let mut options = typed("id", &["n:decimal"]);
    options.spelling.decimal_mark = Some(DecimalMark::Comma);
    let values: Vec<_> = read(&book, &options).values().iter().map(|record| record["n"].clone()).collect();
    assert_eq!(values, ["1.234", "1234", "0.19"]);

    options.columns.clear();
    let fields = open(&book, &options).unwrap().fields();
    let amount = |json: &str| fields.decimal("n", &RawValue::from_string(json.into()).unwrap());
    assert_eq!(amount("\"12.50\"").unwrap().unwrap().to_string(), "12.50");
    assert_says(&amount("\"1.234\"").unwrap_err().to_string(), "--column n:decimal");
}

#[test]
fn a_cell_without_a_value_is_a_reject_on_its_row() {
    let rows = "Title\n\n|id|n\n|a|<c t=\"e\"><v>#DIV/0!</v></c>\n|b|<c><f>1+1</f><v/></c>\n|c|1.2345678901234567E+19@0\n\
        |d|-5@yyyy-mm-dd\n|e|1|aside\n\n|f\n|Total|<c><f>SUM(C:C)</f><v>1</v></c>\n|Total";
    let read = read(single(rows), &keyed("id"));
    let cell = |line, key| (line, Some(key), Code::Cell);
    assert_eq!(read.faults(), [cell(4, "a"), cell(5, "b"), cell(6, "c"), cell(7, "d"), (8, Some("e"), Code::Ragged)]);
    assert_says(&read.rejects[1].cause, "never calculated");
    assert_eq!(read.keys(), [(10, "f")]);
}

#[test]
fn a_zero_that_only_holds_a_formulas_place_is_a_reject() {
    let formula = |value| format!("<c><f>X1</f><v>{value}</v></c>");
    let rows = format!("id|n\na|{}\nb|{}\nc|0@0\nTotal|{}", formula(0), formula(5), formula(0));
    let unopened =
        read(Book { awaits_calculation: true, ..Book::default() }.sheet("Data", &rows).bytes(), &keyed("id"));
    assert_eq!(unopened.faults(), [(2, Some("a"), Code::Cell)]);
    assert_eq!(unopened.keys(), [(3, "b"), (4, "c")]);
    assert_eq!(read(single(&rows), &keyed("id")).values()[0], json!({"id": "a", "n": "0"}));
}

#[test]
fn the_sheet_is_the_one_with_the_key() {
    let book = Book::default().sheet("Notes", "id\nRead me").sheet("Hidden", "id|n\nh|1").sheet("March", "id|n\nm|1");
    assert_eq!(read(book.bytes(), &keyed("id")).keys(), [(2, "m")]);
    assert_says(&refusal(book.bytes(), &keyed("key")), r#"the columns are "id", "n""#);

    let (book, mut options) = (book.sheet("April", "id|n\na|1").bytes(), keyed("id"));
    assert_eq!(refusal(&book, &options), r#"the sheets "March", "April" could each be meant; choose one with --sheet"#);
    options.sheet = Some("april".into());
    assert_eq!(read(&book, &options).keys(), [(2, "a")]);
    options.sheet = Some("May".into());
    assert_says(&refusal(&book, &options), r#"the sheets are "Notes", "Hidden", "March", "April""#);
    assert_says(&refusal("id,n\n", &options), "--sheet is for workbooks");
}

#[test]
fn a_long_sheet_arrives_whole_and_in_order() {
    let rows: String = (2..1000).map(|line| format!("{line}@0|x\n")).collect();
    let read = read(single(&format!("id|n\n{rows}")), &keyed("id"));
    assert!(read.records.iter().map(|(line, key, _)| (*line, key.parse().unwrap())).eq((2..1000).map(|n| (n, n))));
}

#[test]
fn what_is_not_a_whole_workbook_is_refused_with_a_reason() {
    let book = single("id|n\na|1");
    assert_says(&refusal(&book[..book.len() / 2], &keyed("id")), "not a whole XLSX workbook");
    assert_says(&refusal(single("id|n\na|1\nb|<c><v>1</x></c>"), &keyed("id")), "not a whole XLSX workbook");
    assert_says(&refusal(b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", &keyed("id")), "old XLS format");
    assert_says(&refusal(single(""), &keyed("id")), "empty");
}

#[test]
fn a_workbook_that_unpacks_out_of_all_proportion_is_refused() {
    let book = single(&format!("id|n\na|{}", " ".repeat(33 << 20)));
    assert_says(&refusal(book, &keyed("id")), "unpacks to over 200 times its size");
}
