use en16931::invoice::{
    Code, DocumentAllowanceCharge, DocumentTotals, Item, LineAllowanceCharge, LineVat, PriceDetails, VatBreakdown,
};
use en16931::validation::rules::peppol::SLACK;
use en16931::{Identifier, Invoice, InvoiceAmount, InvoiceLine, Percentage, Quantity, UnitPriceAmount};
use rust_decimal::Decimal;

use super::{code, period, reference};
use crate::metadata::{Adjustment, Category, InvoiceAdjustment, Line, Metadata, Number, Tax};
use crate::{Format, Violation};

/// The code of UNTDID 5189 for a plain discount, which is reason enough. A charge has no such code.
const DISCOUNT: Option<&str> = Some("95");
/// The scheme of ISO 6523 for a GTIN.
const GTIN: &str = "0160";

pub(super) fn fill(invoice: &mut Invoice, metadata: &Metadata, format: Format) -> Result<(), Violation> {
    invoice.lines = each(&metadata.lines, line)?;
    invoice.allowances = each(&metadata.discounts, |discount| invoice_adjustment(discount, DISCOUNT))?;
    invoice.charges = each(&metadata.charges, |charge| invoice_adjustment(charge, None))?;
    invoice.vat_breakdown = each(&metadata.taxes, |tax| breakdown(tax, format))?;
    invoice.vat_accounting_currency = metadata.vat_currency.as_ref().map(|vat| Code::new(&vat.currency));

    let totals = &metadata.totals;
    let stated = |number: Number, is_stated: bool, rule| is_stated.then(|| amount(number, rule)).transpose();
    invoice.totals = DocumentTotals {
        line_total: amount(totals.lines, "BR-DEC-09")?,
        allowance_total: stated(totals.discounts, !metadata.discounts.is_empty(), "BR-DEC-10")?,
        charge_total: stated(totals.charges, !metadata.charges.is_empty(), "BR-DEC-11")?,
        taxable_total: amount(totals.net, "BR-DEC-12")?,
        vat_total: Some(amount(totals.vat, "BR-DEC-13")?),
        vat_total_accounting: metadata.vat_currency.as_ref().map(|vat| amount(vat.amount, "BR-DEC-15")).transpose()?,
        gross_total: amount(totals.gross, "BR-DEC-14")?,
        paid: stated(totals.prepaid, !totals.prepaid.0.is_zero(), "BR-DEC-16")?,
        rounding: stated(totals.rounding, !totals.rounding.0.is_zero(), "BR-DEC-17")?,
        due: amount(totals.due, "BR-DEC-18")?,
    };
    Ok(())
}

fn each<T, U>(items: &[T], convert: impl Fn(&T) -> Result<U, Violation>) -> Result<Vec<U>, Violation> {
    items.iter().map(convert).collect()
}

/// EN 16931 has two decimals whatever the currency, and rounding here would part the XML from the page.
fn amount(number: Number, rule: &str) -> Result<InvoiceAmount, Violation> {
    let number = number.0.normalize();
    InvoiceAmount::from_decimal_exact(number).map_err(|_| match number.scale() {
        0..=2 => Violation::new("XML", "lines", format!("come to {number}, which is too large")),
        _ => Violation::new(rule, "digits", format!("must be 2, as an e-invoice cannot state the amount {number}")),
    })
}

fn line(line: &Line) -> Result<InvoiceLine, Violation> {
    let per = (line.per.0 != Decimal::ONE).then_some(line.per.0);
    Ok(InvoiceLine {
        id: line.id.clone(),
        note: line.note.clone(),
        order_line_reference: reference(&line.order_line),
        accounting_reference: line.accounting.clone(),
        object_identifier: None,
        quantity: Quantity::new(line.quantity.0),
        unit_code: Code::new(&line.unit),
        net_amount: amount(line.amount, "BR-DEC-23")?,
        period: line.period.as_ref().map(period),
        allowances: each(&line.discounts, |discount| adjustment(discount, DISCOUNT, "BR-DEC-24"))?,
        charges: each(&line.charges, |charge| adjustment(charge, None, "BR-DEC-27"))?,
        price: PriceDetails {
            net_price: UnitPriceAmount::new(line.price.0),
            base_quantity: per.map(Quantity::new),
            base_quantity_code: per.map(|_| Code::new(&line.unit)),
            ..PriceDetails::default()
        },
        vat: vat(line.vat_category, line.vat),
        item: Item {
            name: Some(line.name.clone()),
            description: line.description.clone(),
            seller_identifier: line.item_id.clone(),
            buyer_identifier: line.buyer_item_id.clone(),
            standard_identifier: line.gtin.as_ref().map(|gtin| Identifier::schemed(gtin, GTIN)),
            ..Item::default()
        },
    })
}

fn adjustment(given: &Adjustment, default_code: Option<&str>, rule: &str) -> Result<LineAllowanceCharge, Violation> {
    // A percentage only explains the amount. Rounded to whole yen it may miss it by more than receivers allow.
    let explains = |(percent, base): &(Number, Number)| {
        let exact = base.0.checked_mul(percent.0).map(|product| product / Decimal::ONE_HUNDRED);
        exact.and_then(|exact| exact.checked_sub(given.amount.0)).is_some_and(|miss| miss.abs() <= SLACK)
    };
    let share = given.percent.zip(given.base).filter(explains);
    Ok(LineAllowanceCharge {
        amount: amount(given.amount, rule)?,
        base_amount: share.map(|(_, base)| amount(base, rule)).transpose()?,
        percentage: share.map(|(percent, _)| Percentage::new(percent.0)),
        reason: given.reason.clone(),
        reason_code: code(&given.reason_code)
            .or_else(|| default_code.filter(|_| given.reason.is_none()).map(Code::new)),
    })
}

fn invoice_adjustment(
    given: &InvoiceAdjustment,
    default_code: Option<&str>,
) -> Result<DocumentAllowanceCharge, Violation> {
    let rule = if default_code == DISCOUNT { "BR-DEC-01" } else { "BR-DEC-05" };
    let LineAllowanceCharge { amount, base_amount, percentage, reason, reason_code } =
        adjustment(&given.adjustment, default_code, rule)?;
    let vat = vat(given.vat_category, given.vat);
    Ok(DocumentAllowanceCharge { amount, base_amount, percentage, vat, reason, reason_code })
}

fn breakdown(tax: &Tax, format: Format) -> Result<VatBreakdown, Violation> {
    let LineVat { category, rate } = vat(tax.category, tax.rate);
    let implied_reason = match tax.category {
        Category::ReverseCharge => Some("VATEX-EU-AE"),
        Category::IntraCommunity => Some("VATEX-EU-IC"),
        Category::Export => Some("VATEX-EU-G"),
        Category::OutsideScope => Some("VATEX-EU-O"),
        _ => None,
    };
    Ok(VatBreakdown {
        taxable_amount: amount(tax.base, "BR-DEC-19")?,
        tax_amount: amount(tax.amount, "BR-DEC-20")?,
        category,
        // The German rules, which Peppol has too, want a rate even outside the scope of VAT.
        rate: rate.or((format != Format::FacturX).then_some(Percentage::ZERO)),
        exemption_reason: tax.reason.clone(),
        exemption_reason_code: code(&tax.reason_code).or_else(|| implied_reason.map(Code::new)),
    })
}

fn vat(category: Category, rate: Option<Number>) -> LineVat {
    // From UNTDID 5305.
    let code = match category {
        Category::Standard => "S",
        Category::Zero => "Z",
        Category::Exempt => "E",
        Category::ReverseCharge => "AE",
        Category::IntraCommunity => "K",
        Category::Export => "G",
        Category::OutsideScope => "O",
        Category::Igic => "L",
        Category::Ipsi => "M",
    };
    LineVat { category: Code::new(code), rate: rate.map(|rate| Percentage::new(rate.0)) }
}
