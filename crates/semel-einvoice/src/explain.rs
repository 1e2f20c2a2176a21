//! A broken rule in the words of `invoice(...)`. The rules' own texts speak of business terms, and some in German.

use en16931::{Finding, Group, Path};
use en16931_formats::report::Entry;

use crate::Violation;
use crate::metadata::{InvoiceAdjustment, Metadata};

const MISSING: &str = "is missing";
const NEEDS_SCHEME: &str = "must be an email address or begin with its scheme, as in 0204:991-12345-73";
const NEEDS_REASON: &str = "is missing, and so is a reason-code";

pub(crate) fn finding(finding: &Finding, metadata: &Metadata) -> Violation {
    rule(&finding.rule, finding.path, metadata, &finding.message)
}

/// `text` is the rule's own, which serves where we have no words for it.
pub(crate) fn rule(rule: &str, path: Path, metadata: &Metadata, text: &str) -> Violation {
    let (key, message) = match words(rule, path, metadata) {
        Some((key, message)) => (key, message.to_owned()),
        None => ("", format!("must keep this rule: {}", text.trim_end_matches('.'))),
    };
    let key = if key.is_empty() { key_of(path) } else { key };
    Violation::new(rule, field(key, path, metadata), message)
}

/// Something that the invoice states and the syntax has no place for.
pub(crate) fn loss(entry: &Entry) -> Violation {
    let rule = entry.rule.as_deref().unwrap_or("XML");
    match entry.term.as_deref() {
        Some(term) if term.starts_with("BG-3[") => {
            Violation::new(rule, "preceding", "can name only one invoice in CII")
        }
        Some("BT-11") => Violation::new(rule, "project", "has no place on a credit note in UBL; put it in the notes"),
        term => Violation::new(rule, term.unwrap_or(&entry.path), format!("cannot be written: {}", entry.message)),
    }
}

/// The key and the complaint for each rule that the arguments of `invoice(...)` can break. A key that begins with a dot
/// belongs to the party, line, discount or charge of the finding, and an empty one is that of its business term.
fn words(rule: &str, path: Path, metadata: &Metadata) -> Option<(&'static str, &'static str)> {
    let seller_has_vat_id = metadata.seller.vat_id.is_some() || metadata.tax_representative.is_some();
    let seller_has_tax_number = seller_has_vat_id || metadata.seller.tax_id.is_some();
    let no_tax_number = ("seller.vat-id", "is missing, and so is a seller.tax-id");

    // Each VAT category has three rules on the parties' numbers: for lines, for discounts and for charges.
    if let Some((family, "02" | "03" | "04")) = rule.rsplit_once('-') {
        match family {
            "BR-S" | "BR-Z" | "BR-E" | "BR-AF" | "BR-AG" => return Some(no_tax_number),
            "BR-AE" if !seller_has_tax_number => return Some(no_tax_number),
            "BR-AE" => return Some(("buyer.vat-id", "is needed for reverse charge, or else a buyer.legal-id")),
            "BR-IC" if seller_has_vat_id => return Some(("buyer.vat-id", "is needed for an intra-community supply")),
            "BR-IC" => return Some(("seller.vat-id", "is needed for an intra-community supply")),
            "BR-G" => return Some(("seller.vat-id", "is needed for an export")),
            "BR-O" if metadata.taxes.len() == 1 => {
                return Some(("tax-representative", "cannot be given on a supply outside the scope of VAT"));
            }
            "BR-O" => return words("BR-O-11", path, metadata),
            _ => {}
        }
    }
    Some(match rule {
        "BR-08" | "BR-09" => ("seller.country", MISSING),
        "BR-10" | "BR-11" => ("buyer.country", MISSING),
        "BR-19" | "BR-20" => ("tax-representative.country", MISSING),
        "BR-56" => ("tax-representative.vat-id", MISSING),
        "BR-57" => ("deliver-to.country", MISSING),
        "BR-17" => ("payee", "must differ from the seller in its name and its ids; leave it out if they are one"),
        "BR-38" | "BR-CO-22" => (".reason", NEEDS_REASON),
        "BR-44" | "BR-CO-24" => (".reason of a charge", NEEDS_REASON),
        "BR-50" | "BR-61" | "BR-DE-23-a" => ("payment.iban", "is needed for a transfer, or else a payment.account"),
        "BR-62" => ("seller.electronic-address", NEEDS_SCHEME),
        "BR-63" => ("buyer.electronic-address", NEEDS_SCHEME),
        "BR-CO-09" => (".vat-id", "must begin with its country's two letters"),
        "BR-CO-25" => ("due", "is missing, and so are the payment.terms"),
        "BR-CO-26" if metadata.seller.vat_id.is_some() => {
            ("seller.legal-id", "or a seller.id is needed, as an invoice outside the scope of VAT states no vat-id")
        }
        "BR-CO-26" => ("seller.vat-id", "is missing, and so are a seller.legal-id and a seller.id"),
        "BR-AF-05" => ("vat", "must be above 0 for the vat-category igic in Factur-X"),
        "BR-E-10" => ("vat-reason", "must say why the supply is exempt, or else a vat-reason-code"),
        "BR-IC-11" => ("delivered", "is needed for an intra-community supply, or else a period"),
        "BR-IC-12" => ("deliver-to.country", "is needed for an intra-community supply"),
        "BR-O-11" | "BR-O-12" | "BR-O-13" | "BR-O-14" => {
            ("vat-category", "outside-scope cannot share an invoice with another category")
        }

        "BR-CL-03" | "BR-CL-04" | "EN-CURRENCY-01" => ("currency", "is not a currency of ISO 4217"),
        "BR-CL-05" => ("vat-currency.currency", "is not a currency of ISO 4217"),
        "PEPPOL-EN16931-CL007" => ("", "is not a currency of ISO 4217"),
        "BR-CL-08" => ("notes.subject", "is not a code of UNTDID 4451, such as AAI"),
        "BR-CL-10" => (".id", "begins with a scheme that ISO 6523 does not have"),
        "BR-CL-11" => (".legal-id", "begins with a scheme that ISO 6523 does not have"),
        "BR-CL-14" => (".country", "is not a country of ISO 3166; the United Kingdom is GB, and Greece GR"),
        "BR-CL-16" => ("payment.means", "is not a code of UNTDID 4461"),
        "BR-CL-19" | "PEPPOL-EN16931-CL002" if path.group == Group::Line => {
            (".reason-code of a discount", "is not a code of UNTDID 5189, such as 95")
        }
        "BR-CL-19" | "PEPPOL-EN16931-CL002" => (".reason-code", "is not a code of UNTDID 5189, such as 95"),
        "BR-CL-20" | "PEPPOL-EN16931-CL003" if path.group == Group::Line => {
            (".reason-code of a charge", "is not a code of UNTDID 7161, such as FC")
        }
        "BR-CL-20" | "PEPPOL-EN16931-CL003" => (".reason-code", "is not a code of UNTDID 7161, such as FC"),
        "BR-CL-22" => ("vat-reason-code", "is not a code of the VATEX list, such as VATEX-EU-132"),
        "BR-CL-23" => (".unit", "is not a code of UN/ECE Recommendation 20 or 21; any other word goes in unit-name"),
        "BR-CL-25" => (".electronic-address", "begins with a scheme that is not on the EAS list"),

        "BR-DE-1" => ("payment", "needs an iban, a mandate or another means"),
        "BR-DE-3" => ("seller.city", MISSING),
        "BR-DE-4" => ("seller.postcode", MISSING),
        "BR-DE-2" | "BR-DE-5" => ("seller.contact", MISSING),
        "BR-DE-6" => ("seller.phone", MISSING),
        "BR-DE-7" => ("seller.email", MISSING),
        "BR-DE-8" => ("buyer.city", MISSING),
        "BR-DE-9" => ("buyer.postcode", MISSING),
        "BR-DE-10" => ("deliver-to.city", MISSING),
        "BR-DE-11" => ("deliver-to.postcode", MISSING),
        "BR-DE-15" => ("buyer-reference", "is missing; a public buyer's is its Leitweg-ID"),
        "BR-DE-16" => no_tax_number,
        "BR-DE-18" => ("payment.terms", "has a line that begins with # but is not like #SKONTO#TAGE=14#PROZENT=2.00#"),
        "BR-DE-24-a" => ("payment.card", "is needed for a payment by card"),
        "BR-DE-25-a" | "PEPPOL-EN16931-R061" => ("payment.mandate", "is needed for a direct debit"),
        "BR-DE-30" => ("payment.creditor-id", "is needed for a direct debit"),
        "BR-DE-31" => ("payment.debtor-iban", "is needed for a direct debit"),

        "PEPPOL-EN16931-R003" => ("buyer-reference", "is missing, and so is an order"),
        "PEPPOL-EN16931-R010" => ("buyer.electronic-address", MISSING),
        "PEPPOL-EN16931-R020" => ("seller.electronic-address", MISSING),
        "PEPPOL-EN16931-R110" => (".period.start", "is before the invoice's period"),
        "PEPPOL-EN16931-R111" => (".period.end", "is after the invoice's period"),
        "PEPPOL-EN16931-R120" => (".amount", "is rounded by more than 0.02; set digits to 2"),
        "PEPPOL-EN16931-CL008" => (".electronic-address", "must begin with a scheme of Peppol, as in 0208:0123456749"),
        "PEPPOL-EN16931-P0100" => ("kind", "is not one that Peppol's billing carries"),
        "PEPPOL-EN16931-P0112" => ("kind", "can be corrected or partial in Peppol only within Germany"),
        _ if rule.starts_with("PEPPOL-EN16931-P01") => ("vat-reason-code", "belongs to another vat-category"),
        _ if rule.starts_with("PEPPOL-COMMON-") => ("", "does not have the form or the check digits of its scheme"),
        _ => return None,
    })
}

fn key_of(path: Path) -> &'static str {
    match path.term.map_or(0, |term| term.0) {
        5 => "currency",
        6 | 111 => "vat-currency",
        29 | 46 | 60 => ".id",
        30 | 47 | 61 => ".legal-id",
        31 | 48 | 63 => ".vat-id",
        34 | 49 => ".electronic-address",
        _ => ".",
    }
}

/// Names a key as `invoice(...)` does in its own messages.
fn field(key: &str, path: Path, metadata: &Metadata) -> String {
    let Some(key) = key.strip_prefix('.') else { return key.to_owned() };
    let index = path.index.unwrap_or(0);
    let argument = |parts: &[InvoiceAdjustment]| parts.get(index).map_or(1, |part| part.number);
    let owner = match path.group {
        Group::Line => format!("line {}", index + 1),
        Group::DocumentAllowance => format!("discount {}", argument(&metadata.discounts)),
        Group::DocumentCharge => format!("charge {}", argument(&metadata.charges)),
        Group::Seller => "seller".to_owned(),
        Group::Buyer => "buyer".to_owned(),
        Group::Payee => "payee".to_owned(),
        Group::TaxRepresentative => "tax-representative".to_owned(),
        Group::Delivery => "deliver-to".to_owned(),
        Group::Payment => "payment".to_owned(),
        Group::Totals => "totals".to_owned(),
        Group::VatBreakdown => "taxes".to_owned(),
        _ => "invoice".to_owned(),
    };
    match (key, path.group.repeats()) {
        ("", _) => owner,
        (_, true) => format!("{key} of {owner}"),
        (_, false) => format!("{owner}.{key}"),
    }
}
