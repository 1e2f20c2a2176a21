//! XLSX workbooks.

use std::collections::BTreeMap;

use semel_rows::{Code, DecimalMark};
use serde_json::json;
use serde_json::value::RawValue;

use crate::book::{Book, single};
use crate::{assert_says, grouped, keyed, open, read, refusal, typed};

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
        ("612345678@0#\" \"##\" \"##\" \"##\" \"##", "06 12 34 56 78"),
        ("7@00#", "007"),
        ("42@#00000", "00042"),
        ("21341234@[<=99999]00000;00000\\-0000", "02134-1234"),
        ("2134@[<=99999]00000;00000\\-0000", "02134"),
        ("42@\"INV\"0", "INV42"),
        ("42@\"CHF\"0", "42"),
        ("42@0\" kg\"", "42"),
        ("1234567@#\\ ###\\ ##0", "1234567"),
        ("2.5@[>=100]0;0.00", "2.50"),
        ("0@_(* #,##0.00_);_(* (#,##0.00);_(* \"-\"??_)", "0.00"),
        ("1234.5@#,##0.00 EUR", "1234.50"),
        ("1234.5@0.00 USD", "1234.50"),
        ("1234.5@id5", "1235"),
        ("1234.5@id8", "1234.50"),
        ("1.5@h:mm", "12:00:00"),
        ("46387.75@dd/mm/yyyy", "2026-12-31"),
        ("46387@id31", "2026-12-31"),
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
    let (faults, in_doubt) = (read.faults(), |line| (line, Some("Total"), Code::Ambiguous));
    assert_eq!(faults[..5], [cell(4, "a"), cell(5, "b"), cell(6, "c"), cell(7, "d"), (8, Some("e"), Code::Ragged)]);
    assert_eq!(faults[5..], [in_doubt(11), in_doubt(12)], "no sum can be checked against such cells");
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
    assert_says(&refusal(&book[..book.len() / 2], &keyed("id")), "not a whole XLSX");
    assert_says(&refusal(single("id|n\na|1\nb|<c><v>1</x></c>"), &keyed("id")), "not a whole XLSX");
    assert_says(&refusal(b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", &keyed("id")), "not a whole XLSX, XLS or ODS workbook");
    assert_says(&refusal(single(""), &keyed("id")), "empty");
}

#[test]
fn a_workbook_that_unpacks_out_of_all_proportion_is_refused() {
    let book = single(&format!("id|n{}", format!("\na|{}", " ".repeat(1 << 20)).repeat(33)));
    assert_says(&refusal(book, &keyed("id")), "unpacks to over 200 times its size");
}

#[test]
fn one_huge_cell_is_refused_before_it_is_parsed() {
    let runs = format!("<r><t>{}</t></r>", "x".repeat(1 << 10)).repeat(33 << 10);
    let book =
        Book { is_uncompressed: true, ..Book::default() }.sheet("Data", "id|n\na|<c t=\"inlineStr\"><is>RUNS</is></c>");
    let book = Book { sheets: vec![("Data".into(), book.sheets[0].1.replace("RUNS", &runs))], ..book }.bytes();
    assert_says(&refusal(book, &keyed("id")), "over 32 MiB in one cell");
}

#[test]
fn a_number_whose_sixteenth_digit_was_lost_is_a_reject() {
    let book = single("id|n\n411111111111110@0|1@0\n4111111111111110@0|2@0\nA|4111111111111110@General");
    let read = read(&book, &keyed("id"));
    assert_eq!(read.faults(), [(3, None, Code::Cell), (4, Some("A"), Code::Cell)]);
    assert_says(&read.rejects[0].cause, r#""4111111111111110" has more digits than a spreadsheet keeps"#);
    assert_says(&refusal(&book, &grouped("id")), "none was issued");
}

#[test]
fn hidden_rows_are_noted_and_may_be_left_out() {
    let book = Book::default().sheet("Cover", "a\n~b\nc").sheet("Data", "id|n\nA1|1\n~A2|2\nA3|3\n~A4|4\n~").bytes();
    let mut options = keyed("id");
    let all = read(&book, &options);
    assert_eq!(all.records.len(), 4);
    assert_says(&all.notes[0], "2 rows from line 3 on are hidden or filtered out, and were read too; --visible-rows");
    options.visible_rows = true;
    let visible = read(&book, &options);
    assert_eq!(visible.keys(), [(2, "A1"), (4, "A3")]);
    assert_says(&visible.notes[0], "were left out");
    assert_says(&refusal("id,n\n", &options), "--visible-rows is for workbooks");
}

#[test]
fn a_merged_value_fills_its_rows() {
    let rows =
        "id|course|name|fee\n~P1|Welding|Jo|5@0.00\n|stale|Al\n\nP2||Cy|7@0\nTotal|||12@0\nmerge A2:A4 B2:B4 D2:D3";
    let (book, mut options) = (single(rows), keyed("id"));
    let second = json!({"id": "P1", "course": "Welding", "name": "Al", "fee": "5.00"});
    assert_eq!(
        read(&book, &options).values()[1..],
        [second.clone(), json!({"id": "P2", "course": "", "name": "Cy", "fee": "7"})]
    );
    options.visible_rows = true;
    assert_eq!(read(&book, &options).values()[0], second);
}

#[test]
fn a_merged_amount_is_not_added_up_once_for_each_line() {
    let book = single("id|item|due\nA1|a|-5@0\nA1|b|\nA2|c|9@0\nA2|d|\nmerge C2:C3 C4:C5");
    let rows = open(&book, &keyed("item")).unwrap();
    let fields = rows.fields();
    let due = |item| {
        let Ok(semel_rows::Item::Record(record)) = item else { panic!("{item:?}") };
        let raw: BTreeMap<String, &RawValue> = serde_json::from_str(record.data.get()).unwrap();
        (serde_json::from_str::<String>(raw["due"].get()).unwrap(), fields.decimal("due", raw["due"]).unwrap())
    };
    let expected = [("-5", Some(-5)), ("-5", None), ("9", Some(9)), ("9", None)];
    assert_eq!(rows.map(due).collect::<Vec<_>>(), expected.map(|(text, sum)| (text.into(), sum.map(Into::into))));
}
