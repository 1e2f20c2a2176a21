//! Finding the header, and naming its columns.

use semel_rows::{Code, Options};
use serde_json::json;

use crate::book::single;
use crate::{assert_says, keyed, open, read, refusal, typed};

const TABLE: &str = "Invoice;Customer;Amount\nINV-1;Jo;1,00\nINV-2;Al;2,00\n";

fn with_header_row(key: &str, line: u64) -> Options {
    let mut options = keyed(key);
    options.header_row = Some(line);
    options
}

#[test]
fn a_label_above_the_table_is_not_its_header() {
    let preambles = [
        "Invoice;March 2026\nPrinted;01.04.2026\n\n",
        "Invoice;All\n\n",
        "Invoice;All;\n",
        "Invoice:;All;Period:;March 2026\nPage 1;of 3\n\n",
        "Report;Invoice\n",
        "Invoice,1001 to 1002\nCustomer,All\n",
    ];
    for preamble in preambles {
        assert_eq!(
            read(format!("{preamble}{TABLE}"), &keyed("invoice")).values(),
            read(TABLE, &keyed("invoice")).values()
        );
    }
    let sheet = single("Customer:|All|Period:|March 2026\n\nCustomer|Item|Amount\nC-1|Bolts|1@0");
    assert_eq!(read(sheet, &keyed("customer")).values(), [json!({"customer": "C-1", "item": "Bolts", "amount": "1"})]);
}

#[test]
fn header_row_settles_what_could_be_a_label_or_a_first_table() {
    for first in ["Invoice;All\nPeriod;March\n", "Invoice;Due 2025\nINV-0;5\n", "Invoice;All;Period;March\nBy;Jo;;\n"] {
        let text = format!("{first}\n{TABLE}");
        assert_says(&refusal(&text, &keyed("invoice")), "--header-row 4");
        assert_eq!(read(&text, &with_header_row("invoice", 4)).keys(), [(5, "INV-1"), (6, "INV-2")]);
    }
    assert_eq!(read(single("id|a\nx|1\nid|b|c\ny|2|3"), &with_header_row("id", 3)).keys(), [(4, "y")]);
    assert_says(&refusal(TABLE, &with_header_row("invoice", 2)), r#"the columns are "INV-1""#);
    assert_says(&refusal(TABLE, &with_header_row("invoice", 9)), "that row is empty");
    assert_says(&refusal(r#"{"id":1}"#, &with_header_row("id", 1)), "the input is JSON");
}

#[test]
fn a_value_that_is_spelt_like_the_key_is_a_value() {
    assert_eq!(read("invoice,kind\n\n1,Invoice\n\n2,Invoice\n", &keyed("invoice")).keys(), [(3, "1"), (5, "2")]);
    assert_eq!(read("name,role\nBob,x\nName,y\n", &keyed("name")).keys(), [(2, "Bob"), (3, "Name")]);
}

#[test]
fn a_header_of_several_rows_gives_joined_names() {
    let expected = [json!({"invoice": "INV-1", "amount_net": "100", "amount_gross": "119", "customer": "Jo"})];
    let sheet = single("Invoice|Amount||Customer\n|Net|Gross\nINV-1|100@0|119@0|Jo\nmerge B1:C1 D1:D2 A1:A2");
    assert_eq!(read(sheet, &keyed("invoice")).values(), expected);
    let text = "Invoice,Customer,Amount,\n,,Net,Gross\nINV-1,Jo,100,119\nInvoice,Customer,Amount,\n,,Net,Gross\n";
    assert_eq!(read(text, &keyed("invoice")).values(), expected);
    let three = read("id,Sales,,,\n,2025,,2026,\n,Q1,Q2,Q1,Q2\na,1,2,3,4\n", &keyed("id")).values();
    assert_eq!((&three[0]["sales_2025_q2"], &three[0]["sales_2026_q1"]), (&json!("2"), &json!("3")));
    assert_eq!(read("id,n,,x\n,1,2,3\n", &keyed("id")).faults(), [(2, None, Code::Key)]);
}

#[test]
fn a_repeated_heading_is_an_error_only_where_an_option_names_it() {
    let text = "Referenz;Saldo;Währung;Betrag;Währung\nR1;100,00;EUR;-5,00;CHF\n";
    let all = read(text, &keyed("referenz"));
    assert_eq!((&all.values()[0]["währung"], &all.values()[0]["währung_2"]), (&json!("EUR"), &json!("CHF")));
    assert_eq!(all.notes, [r#"column 5 repeats the name of "Währung", so it is called währung_2"#]);
    assert_says(&refusal(text, &keyed("Währung")), "call the first währung_1 and the second währung_2");
    assert_eq!(read(text, &keyed("währung_1")).keys(), [(2, "EUR")]);
    assert_eq!(read(text, &keyed("währung 2")).keys(), [(2, "CHF")]);

    let text = "id,Amount ($),Amount (€),Amount 2\nA1,1,2,3\n";
    assert_eq!(read(text, &keyed("id")).records[0].2, r#"{"id":"A1","amount":"1","amount_3":"2","amount_2":"3"}"#);
    assert!(open(text, &typed("id", &["amount:decimal"])).is_err());
    let fields = open(text, &keyed("id")).unwrap().fields();
    assert_eq!(fields.name("Amount (€)").unwrap(), "amount_3");
    assert_says(&fields.name("amount").unwrap_err().to_string(), "could each be meant");
}

#[test]
fn an_ignored_column_is_neither_checked_nor_kept() {
    let (text, mut options) = ("id,Lookup,n\nA1,#N/A,1\n", keyed("id"));
    assert_says(&read(text, &options).rejects[0].cause, "or pass --ignore lookup");
    options.ignore.push("LOOKUP".into());
    assert_eq!(read(text, &options).values(), [json!({"id": "A1", "n": "1"})]);
    assert!(open(text, &options).unwrap().fields().name("lookup").is_err());
    assert_says(&refusal("id,n\n", &options), "there is no column");
    options.ignore = vec!["id".into()];
    assert_says(&refusal(text, &options), "another flag needs");

    options.ignore = vec!["at".into(), "items.cost".into()];
    let json = r#"{"id":1,"at":"now","items":[{"n":1.50,"cost":1}]}"#;
    assert_eq!(read(json, &options).records[0].2, r#"{"id":1,"items":[{"n":1.50}]}"#);
    assert_says(&refusal(r#"{"id":1}"#, &options), r#"there is no column "at""#);
}
