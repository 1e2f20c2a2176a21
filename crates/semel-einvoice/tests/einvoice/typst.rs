//! `invoice(...)` in stock Typst. Each expected figure was worked out apart from it.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

/// The metadata of the sample invoice with other arguments, or the first line of Typst's error.
fn evaluate(changes: &str) -> Result<Value, String> {
    let mut typst = Command::new("typst")
        .args(["eval", "--ignore-system-fonts", "--in", "-", "--root", concat!(env!("CARGO_MANIFEST_DIR"), "/..")])
        .arg("(query(<semel-invoice>) + query(<printed>)).map(found => found.value)")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let source = format!("#import \"/semel-einvoice/tests/einvoice/sample.typ\": *\n#changed({changes})");
    typst.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    let done = typst.wait_with_output().unwrap();
    if !done.status.success() {
        return Err(String::from_utf8_lossy(&done.stderr).lines().next().unwrap().to_owned());
    }
    let [metadata, printed]: [Value; 2] = serde_json::from_slice(&done.stdout).unwrap();
    assert_eq!(printed.as_str().unwrap().replace('\u{2212}', "-"), metadata["totals"]["due"]);
    Ok(metadata)
}

#[track_caller]
pub(crate) fn metadata(changes: &str) -> Value {
    evaluate(changes).unwrap()
}

/// Without the sample's discount, charge and prepayment.
pub(crate) const BARE: &str = "discounts: none, charges: none, prepaid: none";

/// Numbers without the zeros at the end of their decimals.
fn figures(items: &Value, key: &str) -> Vec<String> {
    let figure = |item: &Value| item[key].as_str().unwrap().parse::<rust_decimal::Decimal>().unwrap().normalize();
    items.as_array().unwrap().iter().map(|item| figure(item).to_string()).collect()
}

fn total(metadata: &Value, key: &str) -> String {
    figures(&json!([metadata["totals"]]), key).remove(0)
}

#[test]
#[ignore = "needs typst"]
fn the_fixture_is_what_the_sample_gives() {
    let sample = metadata("");
    assert_eq!(sample, crate::xml::sample());
    assert_eq!(figures(&sample["lines"], "amount"), ["3333.15", "1.01", "40"]);
    assert_eq!(figures(&sample["taxes"], "base"), ["39.88", "1.01", "3328.17"]);
    assert_eq!(figures(&sample["taxes"], "amount"), ["0", "0.07", "632.35"]);
    assert_eq!(total(&sample, "due"), "3001.48");
}

#[test]
#[ignore = "needs typst"]
fn rounding_is_half_away_from_zero_once_for_each_line_and_rate() {
    for (changes, vat, due) in [
        // As floats, these prices lie just below the half.
        ("lines: (line(1.005), line(2.675)), vat: 0", "0", "3.69"),
        (r#"lines: (line("0.50"),)"#, "0.1", "0.6"),
        (r#"lines: (line("-0.50"),)"#, "-0.1", "-0.6"),
        (r#"lines: (line("0.02"),) * 10"#, "0.04", "0.24"),
        (r#"lines: (line("0.02", vat: "19.0"), line("0.02", vat: "19%"))"#, "0.01", "0.05"),
        (r#"lines: (line("12.3456", quantity: 250, per: 100),)"#, "5.86", "36.72"),
        (r#"lines: (line(0.1 + 0.2, quantity: "1 000"),)"#, "57", "357"),
        (r#"lines: (line("105"),), currency: "JPY", vat: 10"#, "11", "116"),
        (r#"lines: (line("1.2345"),), currency: "BHD", vat: 10"#, "0.124", "1.359"),
        (r#"lines: (line("10.02"),), currency: "CHF", vat: "8,1", round-to: "0.05""#, "0.81", "10.85"),
    ] {
        let invoice = metadata(&format!("{BARE}, {changes}"));
        assert_eq!([total(&invoice, "vat"), total(&invoice, "due")], [vat, due], "{changes}");
    }
}

#[test]
#[ignore = "needs typst"]
fn a_discount_is_split_over_the_rates_and_loses_no_cent() {
    let lines = "lines: (line(10), line(10, vat: 7), line(10, vat: 0))";
    let invoice = metadata(&format!(r#"{lines}, discounts: ("1.00", "", (percent: 5, vat: 7))"#));
    assert_eq!(figures(&invoice["discounts"], "amount"), ["0.33", "0.34", "0.33", "0.5"]);
    assert_eq!(figures(&invoice["discounts"], "vat"), ["0", "7", "19", "7"]);
}

#[test]
#[ignore = "needs typst"]
fn what_cannot_be_read_is_named() {
    for (changes, message) in [
        ("dew: 1", "dew is unknown; the keys are accounting, buyer,"),
        (r#"seller: seller + (zip: "")"#, "seller.zip is unknown"),
        (r#"buyer: "Kim""#, "buyer must be a dictionary"),
        (r#"number: " ""#, "number is missing"),
        (r#"issued: "03/04/2026""#, r#"issued is "03/04/2026", but must be a date"#),
        (r#"due: "2026-02-29""#, r#"due is "2026-02-29", but must be a date"#),
        (r#"payment: (iban: "DE89370400440532013001")"#, "must be an IBAN with the right check digits"),
        (r#"lines: (line(1), line("1,234"))"#, r#"price of line 2 is "1,234", but must be a number"#),
        (r#"lines: (line(1, quantity: ""),)"#, "quantity of line 1 is empty"),
        (r#"lines: (line(2, amount: "2.01"),)"#, "amount of line 1 is 2.01, but its quantity and price give 2"),
        ("lines: (line(1e14, quantity: 1e14),)", "price of line 1 times the quantity has more than 15 digits"),
        ("lines: ()", "lines must be an array of at least one line"),
        ("vat: none", "vat of line 1 is missing"),
        ("vat: 0.19", "vat is 0.19, but must be a VAT rate in percent"),
        (r#"vat-category: "AE""#, "vat of line 1 is 19%, but the vat-category reverse-charge has no VAT"),
        (r#"discounts: "-5""#, "amount of discount 1 is negative"),
        ("discounts: (amount: 1, vat: 16)", "vat of discount 1 is that of no line"),
        (r#"prepaid: "0.001""#, "prepaid is 0.001, but amounts on this invoice have 2 decimals"),
        (r#"total: "4001.47""#, "total is 4001.47, but the lines and their VAT come to 4001.48"),
        (r#"kind: "Credit note", lines: (line(-50),)"#, "a credit note states what it gives back without a minus"),
    ] {
        let error = evaluate(changes).unwrap_err();
        assert!(error.contains(message), "{changes}: {error}");
    }
}
