//! Needs only Rust: `metadata.json` is what `sample.typ` gives.

use semel_einvoice::{Error, Format, to_xml};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

pub(crate) fn sample() -> Value {
    serde_json::from_str(include_str!("metadata.json")).unwrap()
}

/// The sample with other values at the JSON pointers that are the keys of `changes`.
fn changed(changes: &Value) -> Value {
    let mut metadata = sample();
    for (pointer, value) in changes.as_object().unwrap() {
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        metadata.pointer_mut(parent).unwrap()[key] = value.clone();
    }
    metadata
}

#[track_caller]
fn xml(changes: Value, format: Format) -> String {
    String::from_utf8(to_xml(&[changed(&changes)], format).unwrap()).unwrap()
}

/// A lost file is made again from its record, so these bytes are part of what was issued.
#[test]
fn the_bytes_stay_the_same() {
    let digest = |format| hex::encode(&Sha256::digest(xml(json!({}), format))[..8]);
    let digests = [Format::FacturX, Format::XRechnung, Format::Peppol].map(digest);
    assert_eq!(digests, ["326c6bb69942b09f", "4609178fce11a348", "0947d46bc55744bc"]);
}

#[test]
fn markup_stays_text() {
    for &format in Format::ALL {
        let xml = xml(json!({"/lines/0/name": "]]><a b='c'/>&amp;"}), format);
        assert!(xml.contains("Name>]]&gt;&lt;a b=&apos;c&apos;/&gt;&amp;amp;</"), "{xml}");
    }
}

#[test]
fn a_note_with_number_signs_is_not_taken_for_a_subject() {
    let xml = xml(json!({"/notes/0/text": "Orders #123#456"}), Format::XRechnung);
    assert!(xml.contains(">#AAI#Orders #123#456<"), "{xml}");
}

#[test]
fn a_credit_note_keeps_its_due_date_in_ubl() {
    let xml = xml(json!({"/kind": "credit-note", "/payment": {}}), Format::XRechnung);
    assert!(xml.contains("<CreditNote ") && xml.contains("<cbc:PaymentDueDate>2026-04-01<"), "{xml}");
}

#[test]
fn peppol_gets_one_note_outside_germany_and_identifiers_as_they_are_registered() {
    let xml = xml(json!({"/buyer/country": "BE", "/buyer/electronic-address": "0208: 0123.456.749"}), Format::Peppol);
    assert!(xml.contains("<cbc:Note>Thank you.\nThe goods remain"), "{xml}");
    assert!(xml.contains(r#"schemeID="0208">0123456749<"#), "{xml}");
}

#[test]
fn a_tax_representative_stands_in_for_the_sellers_vat_number() {
    let representative = json!({"name": "Vertreter", "vat-id": "DE111111111", "country": "DE"});
    for &format in Format::ALL {
        let xml = xml(json!({"/seller/vat-id": null, "/tax-representative": representative}), format);
        assert!(xml.contains(">DE111111111<"), "{xml}");
    }
}

#[test]
fn a_direct_debit_asks_for_no_transfer() {
    let debit = json!({"/payment/means": "direct-debit", "/payment/mandate": "M-7"});
    let xml = xml(debit, Format::FacturX);
    assert!(xml.contains(">M-7<") && !xml.contains("DE89370400440532013000"), "{xml}");
}

#[test]
fn a_broken_rule_is_named_with_its_field() {
    use Format::{FacturX, Peppol, XRechnung};
    let two_invoices = json!([{"number": "1"}, {"number": "2"}]);
    for (format, changes, rule, field) in [
        (FacturX, json!({"/buyer/country": null}), "BR-11", "buyer.country"),
        (FacturX, json!({"/buyer/country": "UK"}), "BR-CL-14", "buyer.country"),
        (FacturX, json!({"/seller/vat-id": null}), "BR-E-02", "seller.vat-id"),
        (FacturX, json!({"/deliver-to": {"country": "UK"}}), "BR-CL-14", "deliver-to.country"),
        (FacturX, json!({"/payee": {"name": "Nordlicht Werkzeuge GmbH"}}), "BR-17", "payee"),
        (FacturX, json!({"/lines/0/discounts/0/reason-code": "1"}), "BR-CL-19", "reason-code of a discount of line 1"),
        (FacturX, json!({"/taxes/0/category": "igic"}), "BR-AF-05", "vat"),
        (FacturX, json!({"/totals/lines": "10000000000000"}), "BR-CO-10", "lines"),
        (FacturX, json!({"/due": null}), "BR-CO-25", "due"),
        (FacturX, json!({"/taxes/0/reason": null}), "BR-E-10", "vat-reason"),
        (FacturX, json!({"/charges/0/reason": null}), "BR-38", "reason of charge 1"),
        (FacturX, json!({"/totals/gross": "4001.49"}), "BR-CO-15", "totals"),
        (FacturX, json!({"/lines/1/amount": "1.005"}), "BR-DEC-23", "digits"),
        (FacturX, json!({"/lines/1/name": "a\u{1}b"}), "XML", "name of line 2"),
        (FacturX, json!({"/seller/city": "\u{FFFF}"}), "XML", "seller.city"),
        (FacturX, json!({"/preceding": two_invoices}), "XML", "preceding"),
        (XRechnung, json!({"/lines/2/unit": "QQQ"}), "BR-CL-23", "unit of line 3"),
        (XRechnung, json!({"/buyer-reference": null}), "BR-DE-15", "buyer-reference"),
        (XRechnung, json!({"/buyer/electronic-address": null}), "PEPPOL-EN16931-R010", "buyer.electronic-address"),
        (
            Peppol,
            json!({"/buyer/electronic-address": "0208:0123456748"}),
            "PEPPOL-COMMON-R043",
            "buyer.electronic-address",
        ),
        (Peppol, json!({"/seller/phone": null}), "DE-R-006", "seller.phone"),
        (Peppol, json!({"/payment": {"means": "card"}}), "DE-R-024-1", "payment.card"),
        (Peppol, json!({"/seller/country": "DK"}), "DK-R-014", "seller.legal-id"),
        (Peppol, json!({"/seller/country": "IS"}), "IS-R-002", "seller.legal-id"),
        (Peppol, json!({"/seller/country": "NL", "/kind": "credit-note"}), "NL-R-001", "preceding"),
        (Peppol, json!({"/seller/country": "SE", "/seller/vat-id": "SE556036079301"}), "SE-R-006", "vat"),
        (Peppol, json!({"/seller/vat-id": "NO123456789MVA"}), "NO-R-001", "seller.vat-id"),
        (Peppol, json!({"/seller/vat-id": "IT00743110157", "/seller/street": null}), "IT-R-002", "seller.street"),
        (Peppol, json!({"/seller/vat-id": "EL094259216"}), "GR-R-004-1", "seller"),
    ] {
        let Err(Error::Rules(broken)) = to_xml(&[changed(&changes)], format) else { panic!("{changes} passed") };
        assert!(broken.iter().any(|found| found.rule == rule && found.field == field), "{changes}: {broken:?}");
    }
}

#[test]
fn the_error_is_one_line_of_plain_words() {
    let error =
        to_xml(&[changed(&json!({"/seller/phone": null, "/buyer/city": null}))], Format::XRechnung).unwrap_err();
    let text = "not a valid e-invoice: seller.phone is missing (BR-DE-6); buyer.city is missing (BR-DE-8)";
    assert_eq!(error.to_string(), text);
}

#[test]
fn a_document_has_exactly_one_invoice_of_a_known_version() {
    let write = |found: &[Value]| to_xml(found, Format::FacturX);
    assert_eq!(write(&[]), Err(Error::Missing));
    assert_eq!(write(&[sample(), changed(&json!({"/number": "2"}))]), Err(Error::Several(2)));
    assert_eq!(write(&[sample(), sample()]).unwrap(), write(&[sample()]).unwrap());
    for other in [json!("text"), changed(&json!({"/version": 2})), changed(&json!({"/totals/due": 3001.48}))] {
        assert!(matches!(write(&[other]), Err(Error::Unreadable(_))));
    }
}

#[test]
fn formats_are_stored_under_their_names() {
    assert_eq!(json!(Format::ALL), json!(["factur-x", "xrechnung", "peppol"]));
    assert_eq!(serde_json::from_value::<Format>(json!("ZUGFeRD")).unwrap(), Format::FacturX);
    assert!("ubl".parse::<Format>().is_err());
}
