//! The package's codes as a scanner reads them, and its slip and windows as a ruler measures them.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use super::{Sample, Word, output, word_boxes};
use crate::assert_mentions;
use crate::package::project;

const PARTIES: &str = r#"
#let firm = (name: "Alder & Finch AG", street: "Gerbergasse", building: 14,
  postcode: "CH-4001", city: "Basel", country: "ch")
#let payer = (name: "Zoë D’Exemple\n", street: "Rue du Lac 3", postcode: "74000", city: "Annecy", country: "FR")
#let (iban, qr-iban) = ("CH58 0079 1123 0008 8901 2", "ch4431999123000889012")
"#;
const FULL_BILL: &str = r#"#swiss-qr-bill(iban: qr-iban, creditor: firm, debtor: payer, amount: "1949.75",
  language: "de-CH", reference: qr-reference("21000000000313947143000901"), message: "Auftrag 7",
  billing: "//S1/10/7", alternatives: ("eBill/B/a@example.com",))"#;
const MM: f64 = 72.0 / 25.4;

fn python() -> Command {
    Command::new(env::var("SEMEL_TEST_JUDGES_PYTHON").expect("SEMEL_TEST_JUDGES_PYTHON, from .ci/service-tests"))
}

fn sample(code: &str) -> Sample {
    let project = project(&format!("{PARTIES}{code}"));
    for face in ["Regular", "Bold"] {
        let folder = env::var("SEMEL_TEST_LIBERATION").expect("SEMEL_TEST_LIBERATION, from .ci/service-tests");
        let name = format!("LiberationSans-{face}.ttf");
        project.write(&format!("fonts/{name}"), std::fs::read(Path::new(&folder).join(&name)).unwrap());
    }
    Sample { project, template: "main.typ", record: json!({}) }
}

pub(super) fn qr_bills() -> Sample {
    sample(&format!(
        "#set document(title: \"Bills\")\n#set page(footer: unless-qr-bill[Footer])\n{FULL_BILL}\n#pagebreak()\n\
         #data-matrix(\"1\") #swiss-qr-bill(iban: iban, creditor: firm)"
    ))
}

fn rendered(sample: &mut Sample) -> PathBuf {
    let pdf = sample.project.path("../out.pdf");
    sample.render_to(&pdf, None);
    pdf
}

/// The format and text of each code, from left to right and page by page.
fn scanned(mut sample: Sample) -> Value {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/renderer/tools/scan.py");
    serde_json::from_slice(&output(python().arg(script).arg(rendered(&mut sample)))).unwrap()
}

/// What the outside judge says, after "ok" or "FAIL".
fn verdict(mut sample: Sample, amount: &str) -> String {
    let judge = Path::new(&env::var("SEMEL_TEST_SHARED").unwrap()).join("tools/checkers/payment_qr.py");
    let done = python().arg(judge).arg(rendered(&mut sample)).args(["--amount", amount]).output().unwrap();
    let said = String::from_utf8([done.stdout, done.stderr].concat()).unwrap();
    assert_eq!(done.status.success(), said.starts_with("ok"), "{said}");
    said.trim().into()
}

#[test]
#[ignore = "needs the judges, Poppler and Liberation Sans"]
fn the_judge_accepts_our_payment_codes_and_no_spoiled_one() {
    assert_eq!(verdict(Sample::example_invoice(), "5871.86"), "ok: BCD");
    assert_eq!(verdict(sample(FULL_BILL), "1949.75"), "ok: SPC");
    let longest = r#"#let party = (name: "Né " * 23, street: "Wé " * 23, building: "1" * 16,
          postcode: "2" * 16, city: "Cé " * 11, country: "LI")
        #swiss-qr-bill(iban: iban, creditor: party, debtor: party, amount: "999999999.99", currency: "eur",
          language: "it", reference: creditor-reference("A" * 21), message: "Me " * 46,
          alternatives: ("A/" + "W" * 98,) * 2)"#;
    assert_eq!(verdict(sample(longest), "999999999.99"), "ok: SPC");
    assert_eq!(verdict(sample("#swiss-qr-bill(iban: iban, creditor: firm, language: \"fr\")"), "0"), "ok: SPC");

    assert_mentions(&verdict(Sample::example_invoice(), "5871.87"), &["FAIL: BCD: amount"]);
    let mistyped = r#"#qr("BCD\n002\n1\nSCT\n\nPayee\nDE89370400440532013001\nEUR1.00")"#;
    assert_mentions(&verdict(sample(mistyped), "1"), &["FAIL: BCD: IBAN"]);
    let shrunk = format!("#show image: scale.with(95%)\n{FULL_BILL}");
    assert_mentions(&verdict(sample(&shrunk), "1949.75"), &["FAIL: SPC", "mm wide, not 46"]);
    let stained = format!(
        "#set page(foreground: place(top + left, dx: 60mm, dy: 205mm, square(size: 25mm, fill: white)))\n{FULL_BILL}"
    );
    assert_eq!(verdict(sample(&stained), "1949.75"), "FAIL: no payment code could be read");
}

#[test]
#[ignore = "needs the judges, Poppler and Liberation Sans"]
fn payment_codes_hold_each_field_in_its_place() {
    let epc = r#"#epc-code(name: "Grünwald\n& Söhne", iban: "de89 3704 0044 0532 0130 00", bic: "cobadeff",
        amount: 12.3, purpose: "gdds", reference: "rf18 5390 0754 7034")"#;
    let expected = [
        "BCD|002|1|SCT|COBADEFF|Grünwald & Söhne|DE89370400440532013000|EUR12.30|GDDS|RF18539007547034",
        "SPC|0200|1|CH4431999123000889012|S|Alder & Finch AG|Gerbergasse|14|4001|Basel|CH||||||||1949.75|CHF|\
         S|Zoë D'Exemple|Rue du Lac 3||74000|Annecy|FR|QRR|210000000003139471430009017|Auftrag 7|EPD|//S1/10/7|\
         eBill/B/a@example.com",
    ];
    let expected = expected.map(|fields| json!(["QRCode", fields.replace('|', "\n")]));
    assert_eq!(scanned(sample(&format!("{epc}\n{FULL_BILL}"))), json!(expected));
}

#[test]
#[ignore = "needs the judges, Poppler and Liberation Sans"]
fn any_text_comes_back_from_both_kinds_of_code() {
    let texts = [
        "0",
        "INV-2026-0001",
        "https://example.com/?a=1&b=Z",
        "Zoë",
        "€ 5, 請求書 — Счёт",
        &"long text 1234 ".repeat(40),
    ];
    let mut sample = sample(
        "#set page(width: 110mm, height: 60mm, margin: 8mm)\n\
         #data.map(text => qr(text, size: 40mm, level: \"Q\") + h(1fr) + data-matrix(text, size: 40mm))\
         .join(pagebreak())",
    );
    sample.record = json!(texts);
    let expected: Vec<_> =
        texts.iter().flat_map(|text| [json!(["QRCode", text]), json!(["DataMatrix", text])]).collect();
    assert_eq!(scanned(sample), json!(expected));
    let link = "https://alderfinch.example/certificates/CERT-2026-001";
    assert_eq!(scanned(Sample::example_certificate()), json!([["QRCode", link]]));
}

/// Checks that a word begins at `x`, and that its middle lies in the 5 mm below `y`.
#[track_caller]
fn assert_places(mut sample: Sample, places: &[(&str, f64, f64)]) {
    let words: Vec<_> = word_boxes(&rendered(&mut sample)).lines().filter_map(Word::parse).collect();
    for &(text, x, y) in places {
        let found: Vec<_> =
            words.iter().filter(|word| word.text == text).map(|word| word.edges.map(|edge| edge / MM)).collect();
        let is_there =
            |edges: &[f64; 4]| (edges[0] - x).abs() < 0.05 && (y..y + 5.0).contains(&edges[1].midpoint(edges[3]));
        assert!(found.iter().any(is_there), "{text} is at {found:?}, and not at {x}, {y}");
    }
}

#[test]
#[ignore = "needs Poppler and Liberation Sans"]
fn the_slip_and_the_window_keep_their_places_whatever_the_margins() {
    let slip = [
        ("Empfangsschein", 5.0, 197.0),
        ("Konto", 5.0, 204.0),
        ("Währung", 5.0, 260.0),
        ("Zahlteil", 67.0, 197.0),
        ("Konto", 118.0, 197.0),
        ("Währung", 67.0, 260.0),
        ("eBill/B/a@example.com", 67.0, 282.0),
    ];
    for page in ["margin: 0mm", "margin: (inside: 40mm, outside: 9mm, y: 15%), columns: 2"] {
        let windows = r#"#address-window(("German",)) #pad(9mm, address-window(("Swiss",), window: "ch-right"))"#;
        let sample = sample(&format!("#set page({page})\n#set text(20pt)\n#set align(right)\n{windows}\n{FULL_BILL}"));
        assert_places(sample, &[&slip[..], &[("German", 25.0, 62.7), ("Swiss", 118.0, 55.0)]].concat());
    }
}
