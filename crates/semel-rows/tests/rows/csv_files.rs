//! CSV as people save it.

use semel_rows::{Code, MAX_RECORD_BYTES, Options, Rows, column_name};
use serde_json::json;

use crate::{Read, assert_says, keyed, open, read, refusal, typed};

const CLEAN: &str = "Invoice No,Customer,Amount\nA-1,Zoë,10.50\nA-2,Bob,7\n";

fn utf16(text: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(order).collect()
}

#[test]
fn however_it_was_saved_a_table_gives_the_same_records() {
    let expected = [
        json!({"invoice_no": "A-1", "customer": "Zoë", "amount": "10.50"}),
        json!({"invoice_no": "A-2", "customer": "Bob", "amount": "7"}),
    ];
    let texts = [
        CLEAN.into(),
        CLEAN.trim_end().into(),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', "\r\r\n"),
        CLEAN.replace('\n', "\n \n,,\n"),
        CLEAN.replace('\n', ",,\n"),
        CLEAN.replacen('\n', ",\n", 1),
        CLEAN.replace(',', ";"),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', " | "),
        CLEAN.replace('ë', "e\u{308}"),
        CLEAN.replace("Invoice No", " INVOICE_NO. "),
        CLEAN.replace("Invoice No", "invoiceNo"),
        CLEAN.replace("Invoice No", "\"Invoice\nNo\""),
        CLEAN.replace("A-2", "\u{feff}INVOICE NO,Customer,Amount\nA-2"),
        CLEAN.lines().map(|line| format!("\"{}\"\n", line.replace(',', "\", \""))).collect(),
        CLEAN.lines().map(|line| format!(",{line}\n")).collect(),
        format!("\u{feff}{CLEAN}\u{1a}"),
        format!("sep=;\n{}", CLEAN.replace(',', ";")),
        format!("Invoice No\n\"Exported, by: Finance;\n\nPeriod,2026,03,a,b\n{CLEAN}"),
        format!("{CLEAN}Total,,17.50\n,,\n"),
        format!("{CLEAN},Grand total:,\"1.017,50 €\"\n"),
        CLEAN.replace("A-2", "A-1 Total,,10.50\nA-2"),
    ];
    let marked = format!("\u{feff}{}", CLEAN.replace(',', "\t"));
    let encoded = [utf16(&marked, u16::to_le_bytes), utf16(&marked, u16::to_be_bytes)];
    for bytes in texts.map(String::into_bytes).into_iter().chain(encoded) {
        assert_eq!(read(&bytes, &keyed("invoice no")).values(), expected, "{:?}", String::from_utf8_lossy(&bytes));
    }
}

#[test]
fn cells_are_text_in_the_order_of_their_columns() {
    let read = read("n,b,a\n00731,1E5,12345678901234567890\n", &keyed("N"));
    assert_eq!(read.records, [(2, "00731".into(), r#"{"n":"00731","b":"1E5","a":"12345678901234567890"}"#.into())]);
}

#[test]
fn quotes_that_are_part_of_a_text_stay() {
    let read = read("id\titem\n1\t12\" pipe\n2\t\"Big\" Ltd\n3\t\"a\\ \"\"b\"\"\r\n\tc\"\n", &keyed("id"));
    let items: Vec<_> = read.values().iter().map(|record| record["item"].clone()).collect();
    assert_eq!(items, ["12\" pipe", "\"Big\" Ltd", "a\\ \"b\"\n\tc"]);
}

#[test]
fn lines_are_numbered_as_an_editor_shows_them() {
    for end in ["\n", "\r\n", "\r"] {
        let text = "Title\n\nid,note\n1,\"two\nlines\"\n\n2,a,b\n3\n,x\n4,#DIV/0!\n5,ok\n".replace('\n', end);
        let read = read(text, &keyed("id"));
        assert_eq!(read.keys(), [(4, "1"), (11, "5")]);
        assert_eq!(read.faults()[..2], [(7, Some("2"), Code::Ragged), (8, Some("3"), Code::Ragged)]);
        assert_eq!(read.faults()[2..], [(9, None, Code::Key), (10, Some("4"), Code::Cell)]);
    }
}

#[test]
fn a_stray_quote_swallows_no_other_row() {
    for rest in ["2,b,6\n3,c,7\n", "2,\"b\",6\n3,c,7\n", "2,b,6\n3,c,7\"\n"] {
        let read = read(format!("id,item,n\n1,\"open,5\n{rest}"), &keyed("id"));
        assert_eq!(read.faults(), [(2, Some("1"), Code::Malformed)]);
        assert_eq!(read.keys(), [(3, "2"), (4, "3")]);
    }
}

#[test]
fn a_comma_that_moves_cells_into_an_empty_last_column_is_noticed() {
    assert_eq!(read("id,name,note\n1,Smith, John,\n", &keyed("id")).faults(), [(2, Some("1"), Code::Ragged)]);
    assert_eq!(read("id,name,\n1,Smith, John\n", &keyed("id")).rejects[0].code, Code::Ragged);
}

#[test]
fn a_second_table_with_other_columns_stops_the_run() {
    for header in ["Invoice No,Amount,Customer", "Customer,Invoice No,Amount", "Invoice No,Customer,Paid"] {
        let message = refusal(format!("{CLEAN}{header}\nA-3,5,Eve\n"), &keyed("invoice no"));
        assert_says(&message, "line 4: a second header has other columns");
    }
    assert_eq!(read("field,type,n\nType,text,1\n", &keyed("field")).keys(), [(2, "Type")]);
}

#[test]
fn what_is_left_out_is_noted() {
    let read = read(",id,n\n0,a,1\n1,b,2\n,Total,3\n", &keyed("id"));
    assert_eq!(read.values(), [json!({"id": "a", "n": "1"}), json!({"id": "b", "n": "2"})]);
    assert_eq!(
        read.notes,
        ["column 1 has no name, so its values were left out", "line 4 is a row of totals, and was left out"]
    );
}

#[test]
fn what_a_spreadsheet_has_damaged_is_a_reject() {
    let read = read("id;n\n1.23457E+15;1\n1,2E+11;1\na;Err:502\nb;##########\n1E5;####\n", &keyed("id"));
    let (key, cell) = (Code::Key, Code::Cell);
    assert_eq!(read.faults(), [(2, None, key), (3, None, key), (4, Some("a"), cell), (5, Some("b"), cell)]);
    assert_eq!(read.keys(), [(6, "1E5")]);
}

#[test]
fn a_misspelt_name_lists_the_columns() {
    let message = r#"there is no column "invoce no" (did you mean "Invoice No"?); the columns are "Invoice No", "Customer", "Amount""#;
    let text = format!("March, 2026\n{}A-3;a;b;c\n", CLEAN.replace(',', ";"));
    assert_eq!(refusal(text, &keyed("invoce no")), message);
    assert_says(&refusal(CLEAN, &typed("customer", &["amont:decimal"])), r#"did you mean "amount"?"#);

    let fields = open(CLEAN, &keyed("customer")).unwrap().fields();
    assert_eq!(fields.name("INVOICENO").unwrap(), "invoice_no");
    assert_says(&fields.name("vat").unwrap_err().to_string(), r#""invoice_no", "customer", "amount""#);
}

#[test]
fn names_become_lower_snake_case() {
    let names = ["Net amount (€)", "Straße", "PLZ/Ort", "#", "Ｑｔｙ", "請求書 番号", "नाम"].map(column_name);
    assert_eq!(names, ["net_amount", "straße", "plz_ort", "number", "qty", "請求書_番号", "नाम"]);
}

#[test]
fn another_encoding_must_be_named() {
    let mut options = keyed("id");
    let western = b"id,name\n1,Bob\n2,Zo\xeb \x80\n";
    assert_says(&refusal(western, &options), "line 3 is not UTF-8 text");
    assert_says(&refusal(utf16("id,name\n1,a\n", u16::to_le_bytes), &options), "--encoding");
    options.encoding = Some("latin1".into());
    assert_eq!(read(western, &options).values()[1]["name"], "Zoë €");
    assert_eq!(read("\u{feff}id,name\n1,Zoë\n", &options).values()[0]["name"], "Zoë");
    options.encoding = Some("shift_jis".into());
    assert_says(&refusal(b"id,name\n1,\x81\n", &options), "line 2 is not Shift_JIS text");
    options.encoding = Some("klingon".into());
    assert_says(&refusal(western, &options), "is not known");
}

#[test]
fn an_empty_file_is_an_error_and_a_bare_header_is_not() {
    for empty in ["", "\u{feff}", " \r\n\n"] {
        assert_says(&refusal(empty, &keyed("id")), "empty");
    }
    assert_eq!(read("id,n\n", &keyed("id")).values().len(), 0);
    assert_eq!(read("id\n7\n8\n", &keyed("id")).keys(), [(2, "7"), (3, "8")]);
    assert_eq!(read("Title\na;b\n1;2\n", &Options::default()).values(), [json!({"a": "1", "b": "2"})]);
}

#[test]
fn a_row_over_a_limit_is_a_reject() {
    let text = format!("id,text\n1,{}\n{},x\n3,x\n", "x".repeat(MAX_RECORD_BYTES), "k".repeat(1025));
    let read = read(text, &keyed("id"));
    assert_eq!(read.faults(), [(2, Some("1"), Code::TooLarge), (3, None, Code::Key)]);
    assert_eq!(read.keys(), [(4, "3")]);
}

#[test]
fn progress_follows_the_rows_handed_out() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("rows.XLSX");
    std::fs::write(&path, (1000..2000).fold("id,n\n".to_owned(), |text, id| text + &format!("{id},x\n"))).unwrap();
    for options in [keyed("id"), crate::grouped("id")] {
        let mut rows = Rows::open(&path, &options).unwrap();
        let progress = rows.progress();
        rows.nth(249).unwrap().unwrap();
        assert!((progress.fraction().unwrap() - 0.25).abs() < 0.01);
        assert_eq!(Read::of(rows).unwrap().records.len(), 750);
        assert_eq!(progress.fraction(), Some(1.0));
    }
    assert_eq!(open(CLEAN, &keyed("customer")).unwrap().progress().fraction(), None);
    assert_says(&Rows::open(folder.path(), &keyed("id")).unwrap_err().to_string(), "cannot open");
}

#[test]
fn a_guard_for_spreadsheets_is_not_part_of_the_value() {
    let cells = [
        (r#"="007""#, "007"),
        (r#""=""1,2 """"x""""""""#, r#"1,2 "x""#),
        (r#"="""#, ""),
        (r#"=T("007")"#, "007"),
        (r#""=HYPERLINK(""https://example.com"",""A-7"")""#, "A-7"),
        ("'02134", "02134"),
        ("'DE02 1203", "DE02 1203"),
        ("'+15550100", "+15550100"),
        ("'-12.50", "-12.50"),
        ("'=1+2", "=1+2"),
        ("\"\t007\"", "007"),
    ];
    let texts = ["'s-Hertogenbosch", "'69 Mustang", "'007'", "'", "=1+2", r#"="a"&B1"#, "=)"].map(|text| (text, text));
    for (cell, value) in cells.into_iter().chain(texts) {
        assert_eq!(read(format!("id,v\n=\"01\",{cell}\n"), &keyed("id")).values(), [json!({"id": "01", "v": value})]);
    }
}

#[test]
fn a_number_that_was_cut_short_is_a_reject_in_any_column() {
    let text = "id,phone\nA1,4.91712E+12\nA2,6.022E+23\n";
    let read_plainly = read(text, &keyed("id"));
    assert_eq!((read_plainly.faults(), read_plainly.keys()), (vec![(2, Some("A1"), Code::Cell)], vec![(3, "A2")]));
    assert_eq!(read(text, &typed("id", &["phone:text"])).values().len(), 2);
}

#[test]
fn a_separator_at_the_end_of_every_row_is_passed_over() {
    let text = "id,name,note\nA1,Jo,x,\nA2,\"Al\nLee\",,\nA3,Cy,y\n";
    assert_eq!(
        read(text, &keyed("id")).values()[1..],
        [json!({"id": "A2", "name": "Al\nLee", "note": ""}), json!({"id": "A3", "name": "Cy", "note": "y"})]
    );
    let long = (0..30).fold("id,name,note\n".to_owned(), |text, id| text + &format!("A{id},Jo,,\n"));
    let faults = [(32, None, Code::Ragged), (33, Some("B2"), Code::Ragged)];
    assert_eq!(read(long + "B1,Lee,Al,,\nB2,Al,\n", &keyed("id")).faults(), faults);
    assert_eq!(read("id,name,note\nA1,Lee,Al,\nA2,Jo,\n", &keyed("id")).faults(), [(2, Some("A1"), Code::Ragged)]);
}

#[test]
fn a_web_page_under_the_name_of_a_workbook_is_called_one() {
    assert_says(&refusal("<html><table><tr><td>id</td></tr></table></html>", &keyed("id")), "HTML or XML");
}
