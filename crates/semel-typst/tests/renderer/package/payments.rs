//! Check digits, and what the codes refuse. The tests in `tools` scan the codes.

use serde_json::json;

use super::{assert_refusals, assert_strings, project};
use crate::assert_mentions;

const BILL: &str = r#"#let firm = (name: "Alder & Finch AG", postcode: 4001, city: "Basel", country: "ch")
#let bill = swiss-qr-bill.with(iban: "CH58 0079 1123 0008 8901 2", creditor: firm)
#let qr-iban = "CH44 3199 9123 0008 8901 2""#;

#[test]
fn references_get_their_check_digits() {
    assert_strings(&[
        (r#"creditor-reference("5390-0754-7034")"#, "RF18 5390 0754 7034"),
        (r#"creditor-reference("0191230100405jsh0438")"#, "RF24 0191 2301 0040 5JSH 0438"),
        (r#"qr-reference("21000000000313947143000901")"#, "21 00000 00003 13947 14300 09017"),
        (r#"qr-reference("820779122585742128669")"#, "00 00082 07791 22585 74212 86694"),
        (r#"format-iban(" iban: de89370400440532013000")"#, "DE89 3704 0044 0532 0130 00"),
    ]);
}

#[test]
fn a_code_refuses_what_it_cannot_hold() {
    let cases = [
        (r#"qr("")"#, "is blank"),
        (r#"qr([content])"#, "a code holds text"),
        (r#"qr("a" * 2332)"#, "a text of 2332 bytes is too long for a QR code of level M"),
        (r#"qr("a", level: "X")"#, "choose \"L\", \"M\", \"Q\" or \"H\""),
        (r#"data-matrix("1" * 3200)"#, "too long for a Data Matrix"),
    ];
    assert_refusals("", &cases);
}

#[test]
fn an_epc_code_that_a_bank_would_refuse_is_an_error() {
    let cases = [
        (r#"code(iban: "DE89 3704 0044 0532 0130 01")"#, "check digits of the IBAN"),
        (r#"code(iban: "532013000")"#, "is not an IBAN"),
        (r#"code(name: " ")"#, "the payee's name is blank"),
        (r#"code(name: "n" * 71)"#, "has 71 characters, and at most 70 fit"),
        (r#"code(bic: "COBADEF")"#, "is not a BIC"),
        (r#"code(amount: 0)"#, "takes 0.01 to 999999999.99"),
        (r#"code(amount: "-5.00")"#, "takes 0.01 to 999999999.99"),
        (r#"code(amount: 1000000000)"#, "takes 0.01 to 999999999.99"),
        (r#"code(amount: "1.005")"#, "more than two decimal places"),
        (r#"code(amount: "")"#, "the amount is blank"),
        (r#"code(currency: "GBP")"#, "only euros"),
        (r#"code(reference: "INV-1")"#, "is not a creditor reference"),
        (r#"code(reference: "RF19 5390 0754 7034")"#, "check digits of the reference"),
        (r#"code(reference: "RF18 5390 0754 7034", message: "Thanks")"#, "not both"),
        (r#"code(name: "é" * 70, message: "é" * 140)"#, "at most 331 fit"),
    ];
    assert_refusals(r#"#let code = epc-code.with(name: "Payee", iban: "DE89 3704 0044 0532 0130 00")"#, &cases);
}

#[test]
fn a_qr_bill_that_a_bank_would_refuse_is_an_error() {
    let cases = [
        (r#"bill(iban: "DE89 3704 0044 0532 0130 00")"#, "an IBAN of Switzerland or Liechtenstein"),
        (r#"bill(iban: qr-iban)"#, "is a QR-IBAN, which needs a reference"),
        (r#"bill(iban: qr-iban, reference: creditor-reference(1))"#, "is not a QR reference of 27 digits"),
        (r#"bill(iban: qr-iban, reference: "0" * 27)"#, "is not a QR reference of 27 digits"),
        (r#"bill(iban: qr-iban, reference: "210000000003139471430009018")"#, "check digit of the reference"),
        (r#"bill(reference: qr-reference(1))"#, "a QR reference needs a QR-IBAN"),
        (r#"bill(currency: "USD")"#, "choose \"CHF\" or \"EUR\""),
        (r#"bill(amount: 0)"#, "takes 0.01 to 999999999.99"),
        (r#"bill(creditor: firm + (postcode: none))"#, "the creditor's postcode is blank"),
        (r#"bill(debtor: firm + (country: "Schweiz"))"#, "the debtor's country is \"Schweiz\"; give two letters"),
        (r#"bill(debtor: firm + (city: "c" * 36))"#, "the debtor's city has 36 characters"),
        (r#"bill(debtor: firm + (name: "Иван"))"#, "takes only Latin letters"),
        (r#"bill(debtor: firm + (zip: 1))"#, "has no key \"zip\""),
        (r#"bill(message: "m" * 100, billing: "//S1/" + "1" * 36)"#, "together have more than 140"),
        (r#"bill(billing: "S1/10/1")"#, "must begin like //S1/"),
        (r#"bill(alternatives: ("a", "b", "c"))"#, "one or two texts"),
        (r#"bill(language: "es")"#, "choose \"de\", \"fr\", \"it\" or \"en\""),
        (r#"bill(font: "Libertinus Serif")"#, "is set in Arial, Frutiger, Helvetica or Liberation Sans"),
        (r#"page(paper: "a5", bill())"#, "needs a page of at least 210 by 105 mm"),
    ];
    assert_refusals(BILL, &cases);
}

#[test]
fn a_qr_bill_moves_to_a_new_page_rather_than_cover_text() {
    let page = "#set page(footer: unless-qr-bill(box(width: 100%, repeat[Footer])))";
    let mut project = project(&format!("{BILL}\n{page}\n#block(height: data * 1mm)[Text]\n#bill(debtor: firm)"));
    // Under a top margin of 25 mm, the slip begins at 192 mm.
    for (height, pages) in [(160, 1), (170, 2)] {
        let document = project.render(json!(height));
        assert_eq!((document.page_count, document.findings), (pages, vec![]));
        assert_mentions(&document.warnings.concat(), &["\"liberation sans\" was not found"]);
    }
    let alone = "#set page(width: 210mm, height: 105mm)\n#bill(amount: 0, message: \"DO NOT USE FOR PAYMENT\")";
    assert_eq!(super::project(&format!("{BILL}\n{alone}")).render(json!({})).page_count, 1);
}
