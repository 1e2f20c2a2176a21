//! LibreOffice as the judge of what a sheet shows, and as the writer of XLS and ODS.

use std::fs;
use std::process::Command;

use crate::book::{Book, single};
use crate::{keyed, read};

/// Of each, the digits must be those shown.
const AMOUNTS: &str = r##"General ¦ 0 ¦ 0.0 ¦ 0.00 ¦ 0.000 ¦ 0.0000 ¦ 0.## ¦ 0.0## ¦ #,##0 ¦ #,##0.00 ¦ #,###.00 ¦ 000.00 ¦ 00.0%
    ¦ 0% ¦ 0.00% ¦ 0.00\ % ¦ #,##0.00 "EUR" ¦ "CHF "#,##0.00 ¦ [$€-407]\ #,##0.00 ¦ #,##0.00\ [$zł-415] ¦ [$$-409]#,##0
    ¦ "$"#,##0.00_);[Red]\("$"#,##0.00\) ¦ #,##0.00;\-#,##0.0 ¦ 0.00;(0);0.0 ¦ [>=100]0;0.00 ¦ [<1]0.000;[<100]0.0;0
    ¦ [Blue]0.0;[Red]\-0.00 ¦ [<0]\-0.0;0.000 ¦ _(* #,##0.00_);_(* \(#,##0.00\) ¦ 0" kg" ¦ 0.0" h" ¦ #\ ###\ ##0.00
    ¦ #'##0.00 ¦ +0.0;\-0.0 ¦ 0.00\- ¦ ??0.00 ¦ 0.0? ¦ "Fr. "0.00 ¦ id1 ¦ id2 ¦ id3 ¦ id4 ¦ id5 ¦ id6 ¦ id7 ¦ id8 ¦ id9
    ¦ id10 ¦ id37 ¦ id38 ¦ id39 ¦ id40"##;
const VALUES: [&str; 11] =
    ["0", "7", "2.5", "-2.5", "0.125", "0.0449", "99.995", "100", "1234.5", "-1234.567", "1234567.891"];
/// Of each, the whole text must be that shown.
const CODES: &str = r###"00000 ¦ #00000 ¦ 00# ¦ 0000000000 ¦ 00000\-0000 ¦ [<=99999]00000;00000\-0000 ¦ 000\-00\-0000
    ¦ 0#" "##" "##" "##" "## ¦ 000\.000\.000\-00 ¦ "INV-"0000 ¦ "INV-"0 ¦ "INV"0 ¦ "RE/"000 ¦ 0000"/2026" ¦ 00\/00
    ¦ 000"/"00 ¦ "No. "00000 ¦ \+00\ 000\ 0000000 ¦ \(000\)\ 000\-0000 ¦ "A"00"B"00 ¦ "49"0"###;
const NUMBERS: [&str; 4] = ["7", "2134", "21341234", "612345678"];

/// Saves `book` as LibreOffice does under `filter`.
fn converted(book: &[u8], filter: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("book.xlsx"), book).unwrap();
    let output = Command::new("soffice")
        .arg(format!("-env:UserInstallation=file://{}/profile", folder.path().display()))
        .args(["--headless", "--convert-to", filter, "--outdir", "out", "book.xlsx"])
        .env("LC_ALL", "C.UTF-8")
        .current_dir(&folder)
        .output()
        .expect("soffice is installed");
    let extension = filter.split(':').next().unwrap();
    fs::read(folder.path().join("out/book").with_extension(extension)).unwrap_or_else(|_| panic!("{output:?}"))
}

/// The digits on each side of the point.
fn digits(text: &str) -> String {
    let start = text.find(|letter: char| letter.is_ascii_digit()).unwrap();
    let start = if text[..start].ends_with('.') { start - 1 } else { start };
    let digits: String = text[start..].chars().filter(|letter| matches!(letter, '0'..='9' | '.')).collect();
    format!("{}{}", if digits.starts_with('.') { "0" } else { "" }, digits.trim_end_matches('.'))
}

#[test]
#[ignore = "needs LibreOffice"]
fn numbers_have_the_digits_that_libreoffice_shows() {
    let cells = |formats: &'static str, values: &'static [&str], is_code: bool| {
        let formats = formats.split('¦').map(str::trim);
        formats.flat_map(move |format| values.iter().map(move |value| (format!("{value}@{format}"), is_code)))
    };
    let cells: Vec<_> = cells(AMOUNTS, &VALUES, false).chain(cells(CODES, &NUMBERS, true)).collect();
    let rows: String = cells.iter().enumerate().map(|(id, (cell, _))| format!("\nA{id}|{cell}")).collect();
    let book = single(&format!("id|v{rows}"));
    let shown = read(converted(&book, "csv:Text - txt - csv (StarCalc):44,34,76"), &keyed("id")).values();
    assert_eq!(shown.len(), cells.len());

    let mut wrong = Vec::new();
    for (kind, bytes) in [("xlsx", book.clone()), ("xls", converted(&book, "xls")), ("ods", converted(&book, "ods"))] {
        let values = read(bytes, &keyed("id")).values();
        assert_eq!(values.len(), cells.len());
        for (((cell, is_code), ours), theirs) in cells.iter().zip(&values).zip(&shown) {
            let [ours, theirs] = [ours, theirs].map(|record| record["v"].as_str().unwrap());
            // ODS is read by its saved text, in which a code that needs no padding may look like an amount.
            let is_whole = *is_code && (kind != "ods" || !ours.bytes().all(|byte| byte.is_ascii_digit()));
            let is_shown = if is_whole { ours == theirs } else { digits(ours) == digits(theirs) };
            // A format may hide the sign or show it as a colour. A record must have it.
            if !is_shown || ours.starts_with('-') != cell.starts_with('-') {
                wrong.push(format!("{kind}: {cell} gives {ours} and shows {theirs}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
#[ignore = "needs LibreOffice"]
fn a_sheet_gives_the_same_records_as_xls_and_as_ods() {
    let rows = "März\n\nid|Amount||course|day|time\n|Net|Gross\n\
        731@00000|100@0.00|119@#,##0.00|Schweißen 溶接|46387@dd/mm/yyyy|1.5@h:mm\n\
        ~732@00000|1@0|2@0||46387.75@yyyy-mm-dd hh:mm|1.5@[h]:mm\n\
        733@00000|<c><f>1+2</f></c>|0.19@0%||46387.75@d-mmm-yy|<c t=\"b\"><v>1</v></c>\n\
        734@00000|<c><f>1/0</f></c>|4@0\nmerge A3:A4 B3:C3 D5:D7";
    let book = Book::default().sheet("Data", rows).sheet("Hidden", "id|n\nh|1").bytes();
    let books = ["xlsx", "xls", "ods"].map(|kind| converted(&book, kind));
    for visible_rows in [false, true] {
        let mut options = keyed("id");
        options.visible_rows = visible_rows;
        let [xlsx, xls, ods] = books.each_ref().map(|book| read(book, &options));
        assert_eq!((xlsx.records.len(), xlsx.rejects.len()), (3 - usize::from(visible_rows), 1));
        let last =
            r#"{"id":"00733","amount_net":"3","amount_gross":"19%","course":"Schweißen 溶接","day":"2026-12-31""#;
        assert!(xlsx.records.last().unwrap().2.starts_with(last), "{xlsx:?}");
        assert_eq!(format!("{xls:#?}"), format!("{xlsx:#?}"));
        assert_eq!(format!("{ods:#?}"), format!("{xlsx:#?}"));
    }
}
