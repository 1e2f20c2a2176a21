//! Exports as people save them, from the file to what is delivered. The reader's own tests have the many variations.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Desk, Ran};

/// Issues `export`. Gives what the run said, and the `fields` of each delivered record after its file's name.
fn delivered(export: &str, flags: &str, fields: &str) -> (Ran, Vec<String>) {
    let desk = Desk::empty();
    desk.write("t.typ", "#json(\"data.json\").len()");
    desk.write("rows.csv", export);
    desk.write("sent", "");
    let mut command = desk.command(&format!("render rows.csv --template t.typ --out out --json {flags}"));
    let ran = Ran::of(command.args(["--then", "cat >> sent"]));
    let describe = |line: &str| {
        let envelope: Value = serde_json::from_str(line).unwrap();
        let name = envelope["path"].as_str().unwrap().rsplit('/').next().unwrap();
        let values = fields.split(' ').map(|field| envelope["record"][field].as_str().unwrap_or("?"));
        format!("{name} {}", values.collect::<Vec<_>>().join("|"))
    };
    (ran, desk.read("sent").lines().map(describe).collect())
}

#[test]
fn totals_and_footers_are_neither_issued_nor_added_up() {
    let exports = [
        "Bill,Due\nB-7,40\nB-8,2\nTOTAL,42\n\nPrinted on 2 May 2026,\n",
        "Bill,Client,Due\nB-7,Kim,40\nB-8,Noa,2\nEndbetrag,,42\n",
        "Bill,Client,Due\nB-7,Kim,40\nTotal,Kim,40\nB-8,Noa,2\nTotal,Noa,2\n",
    ];
    for export in exports {
        let (ran, sent) = delivered(export, "--key bill --sum due", "due");
        assert_eq!(ran.assert(0, &["is a row of totals"]).json()["totals"]["sums"], json!({"": {"due": "42"}}));
        assert_eq!(sent, ["B-7.pdf 40", "B-8.pdf 2"]);
    }
}

#[test]
fn a_person_is_no_total_and_a_row_in_doubt_names_the_way_out() {
    let (ran, sent) = delivered("Name,Mark,Note\nKim,70,\nSuma,82,\nNoa,64,fair\n", "--key name", "mark");
    assert_eq!((ran.code, sent.len()), (Some(0), 3));
    let export = "Name,Mark,Note\nKim,31,good\nNoa,51,fair\nSuma,82,\n";
    assert_eq!(delivered(export, "--key name", "mark").0.assert(1, &["--keep \"Suma\""]).tally(), [2, 0, 1]);
    assert_eq!(delivered(export, "--key name --keep Suma", "mark").1[2], "Suma.pdf 82");
}

#[test]
fn a_group_has_the_fields_of_whichever_line_has_them() {
    let export = "Order,Currency,Buyer,Price\nO1,,,4.00\nO1,NZD,Kim,6.00\n";
    let (ran, sent) = delivered(export, "--key order --group --same buyer --sum price --by currency", "buyer currency");
    assert_eq!(ran.assert(0, &[]).json()["totals"]["sums"], json!({"NZD": {"price": "10.00"}}));
    assert_eq!(sent, ["O1.pdf Kim|NZD"]);

    let (ran, sent) = delivered(&export.replace(",,,", ",,Noa,"), "--key order --group --same buyer", "buyer");
    ran.assert(1, &["ROW-CONFLICT", "\"Kim\" here and \"Noa\" on line 2"]);
    assert!(sent.is_empty());
}

#[test]
fn such_a_group_keeps_its_issued_bytes_in_any_order() {
    let desk = Desk::empty();
    desk.write("t.typ", "#let data = json(\"data.json\")\n#data.buyer #data.lines.map(line => line.item).join()");
    let render = "render rows.csv --template t.typ --key order --group --out out";
    desk.write("rows.csv", "Order,Buyer,Item\nO1,,cup\nO1,Kim,pot\n");
    desk.render(render);
    let issued = desk.files("out")["O1.pdf"];
    desk.write("rows.csv", "Order,Buyer,Item\nO1,Kim,pot\nO1,,cup\n");
    assert_eq!(desk.render(render), [0, 1, 0]);
    fs::remove_file(desk.path("out/O1.pdf")).unwrap();
    assert_eq!((desk.render(render), desk.files("out")["O1.pdf"]), ([1, 0, 0], issued));
}

#[test]
fn the_header_is_found_below_a_label_or_named_by_its_line() {
    let table = "Bill;Client;Due\nB-7;Kim;4,00\n";
    assert_eq!(delivered(&format!("Bill;May 2026\nBy;Noa\n\n{table}"), "--key bill", "client").1, ["B-7.pdf Kim"]);
    let two_tables = format!("Bill;Overdue\nB-1;9\n\n{table}");
    let (ran, sent) = delivered(&two_tables, "--key bill", "client");
    ran.assert(2, &["--header-row 4"]);
    assert!(sent.is_empty());
    assert_eq!(delivered(&two_tables, "--key bill --header-row 4", "client").1, ["B-7.pdf Kim"]);
}

#[test]
fn guards_against_spreadsheets_reach_neither_page_nor_name() {
    let (_, sent) = delivered("id,zip\n=\"0042\",=\"01067\"\nA2,'04109\n", "--key id", "zip");
    assert_eq!(sent, ["0042.pdf 01067", "A2.pdf 04109"]);
}

#[test]
fn a_list_without_an_id_and_with_untidy_columns_has_a_way_in() {
    let export = "First;Last;Unit;Lookup;Unit\nKim;Lee;kg;#N/A;EUR;\nKim;Ray;t;3;CHF;\n";
    delivered(export, "--key first --key last", "unit").0.assert(1, &["--ignore lookup"]);
    let (ran, sent) = delivered(export, "--key first --key last --ignore lookup", "unit unit_2 lookup");
    ran.assert(0, &["it is called unit_2"]);
    assert_eq!(sent, ["Kim+Lee.pdf kg|EUR|?", "Kim+Ray.pdf t|CHF|?"]);
    delivered(export, "--key first --sum unit", "unit").0.assert(2, &["could each be meant"]);
    delivered(export, "--key first --visible-rows", "unit").0.assert(2, &["--visible-rows is for workbooks"]);
}
