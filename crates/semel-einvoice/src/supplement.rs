//! Where the library and the makers' own validators differ.

use en16931::codes::contains;
use en16931::codes::generated::{ALLOWANCE_REASON_CODES, CHARGE_REASON_CODES, COUNTRY_CODES};
use en16931::{Finding, Group, Identifier, Invoice, InvoiceAmount, Path, Severity};

use crate::metadata::{Category, Metadata};
use crate::{Format, Violation, explain};

/// In cents. The rules for CII add the lines up as floats, which lose cents beyond this.
const LARGEST_CII_AMOUNT: i64 = 1_000_000_000_000_000;

/// Whether one of the library's findings stops the invoice.
pub(crate) fn is_refused(finding: &Finding, invoice: &Invoice) -> bool {
    match finding.rule.as_str() {
        // XRechnung only warns of an unknown unit, but it is always a mistake.
        "BR-CL-23" => true,
        // The rule takes a tax representative in place of the seller's numbers, which the library overlooks.
        "BR-DE-16" => invoice.tax_representative.is_none(),
        _ => finding.severity == Severity::Fatal,
    }
}

/// Finds what CEN's validators refuse and the library lets pass.
pub(crate) fn check(invoice: &Invoice, metadata: &Metadata, format: Format) -> Vec<Violation> {
    let mut broken = Vec::new();
    let mut refuse = |rule, path| broken.push(explain::rule(rule, path, metadata, ""));

    for (party, group) in
        [(&metadata.deliver_to, Group::Delivery), (&metadata.tax_representative, Group::TaxRepresentative)]
    {
        let country = party.as_ref().and_then(|party| party.country.as_deref());
        if country.is_some_and(|country| !contains(COUNTRY_CODES, country)) {
            refuse("BR-CL-14", Path::group(group));
        }
    }

    for (index, line) in invoice.lines.iter().enumerate() {
        for (items, codes, rule) in
            [(&line.allowances, ALLOWANCE_REASON_CODES, "BR-CL-19"), (&line.charges, CHARGE_REASON_CODES, "BR-CL-20")]
        {
            if items.iter().filter_map(|item| item.reason_code.as_ref()).any(|code| !code.is_in(codes)) {
                refuse(rule, Path::at(Group::Line, index));
            }
        }
    }

    if let Some(payee) = &invoice.payee {
        let seller = &invoice.seller;
        let same = |ours: Option<&Identifier>, theirs: Option<&Identifier>| {
            ours.zip(theirs).is_some_and(|(ours, theirs)| ours.content() == theirs.content())
        };
        if [&seller.name, &seller.trading_name].contains(&&payee.name)
            || same(payee.identifier.as_ref(), seller.identifiers.first())
            || same(payee.legal_registration.as_ref(), seller.legal_registration.as_ref())
        {
            refuse("BR-17", Path::group(Group::Payee));
        }
    }

    if format == Format::FacturX {
        if metadata
            .taxes
            .iter()
            .any(|tax| tax.category == Category::Igic && tax.rate.is_none_or(|rate| rate.0.is_zero()))
        {
            refuse("BR-AF-05", Path::document());
        }
        let is_too_large = |amount: InvoiceAmount| amount.to_minor_units().saturating_abs() >= LARGEST_CII_AMOUNT;
        if is_too_large(invoice.totals.line_total) || invoice.lines.iter().any(|line| is_too_large(line.net_amount)) {
            broken.push(Violation::new(
                "BR-CO-10",
                "lines",
                "come to more than the 13 digits that Factur-X can add up",
            ));
        }
    }
    broken
}
