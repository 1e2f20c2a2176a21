//! The metadata in the terms of EN 16931. Every figure is copied, and none is computed.

mod figures;
mod parties;
mod payment;

use en16931::invoice::{Code, Period, PrecedingInvoice};
use en16931::{DocumentKind, DocumentReference, Invoice, InvoiceNote};

use crate::metadata::{self, Kind, Metadata};
use crate::{Format, Violation};

const PEPPOL_BILLING: &str = "urn:fdc:peppol.eu:2017:poacc:billing:01:1.0";
/// From UNTDID 4451.
const GENERAL_NOTE: &str = "AAI";

pub(crate) fn build(metadata: &Metadata, format: Format) -> Result<Invoice, Violation> {
    let mut invoice = Invoice::default();
    invoice.specification_id = Some(format.profile().specification_id.to_owned());
    invoice.business_process = (format != Format::FacturX).then(|| PEPPOL_BILLING.to_owned());
    if metadata.kind == Kind::CreditNote {
        invoice.kind = DocumentKind::CreditNote;
    }
    invoice.type_code = Some(Code::new(type_code(metadata.kind)));
    invoice.number = Some(metadata.number.clone());
    invoice.issue_date = Some(metadata.issued.0);
    invoice.due_date = metadata.due.map(|day| day.0);
    invoice.invoicing_period = metadata.period.as_ref().map(period);
    invoice.currency = Some(Code::new(&metadata.currency));
    invoice.buyer_reference = metadata.buyer_reference.clone();
    invoice.purchase_order_reference = reference(&metadata.order);
    invoice.contract_reference = reference(&metadata.contract);
    invoice.project_reference = reference(&metadata.project);
    invoice.accounting_reference = metadata.accounting.clone();
    invoice.preceding_invoices = metadata.preceding.iter().map(preceding).collect();
    invoice.notes = notes(metadata, format);
    parties::fill(&mut invoice, metadata, format);
    payment::fill(&mut invoice, metadata, format);
    figures::fill(&mut invoice, metadata, format)?;
    Ok(invoice)
}

/// From UNTDID 1001.
fn type_code(kind: Kind) -> &'static str {
    match kind {
        Kind::Invoice => "380",
        Kind::CreditNote => "381",
        Kind::Corrected => "384",
        Kind::Partial => "326",
        Kind::Prepayment => "386",
        Kind::SelfBilled => "389",
    }
}

fn notes(metadata: &Metadata, format: Format) -> Vec<InvoiceNote> {
    let note = |text: String, subject: Option<Code>| {
        // UBL writes a subject as `#AAI#` before the text, so a note with such marks of its own needs one first.
        let needs_subject = format != Format::FacturX && text.matches('#').count() > 1;
        InvoiceNote {
            subject_code: subject.or_else(|| needs_subject.then(|| Code::new(GENERAL_NOTE))),
            note: Some(text),
        }
    };
    // Peppol carries a single note, except within Germany.
    if format == Format::Peppol && metadata.notes.len() > 1 && !metadata.is_within("DE") {
        let texts: Vec<_> = metadata.notes.iter().map(|note| note.text.as_str()).collect();
        return vec![note(texts.join("\n"), None)];
    }
    metadata.notes.iter().map(|given| note(given.text.clone(), code(&given.subject))).collect()
}

fn preceding(invoice: &metadata::Preceding) -> PrecedingInvoice {
    PrecedingInvoice { reference: DocumentReference::new(&invoice.number), issue_date: invoice.issued.map(|day| day.0) }
}

fn period(period: &metadata::Period) -> Period {
    Period { start: period.start.map(|day| day.0), end: period.end.map(|day| day.0) }
}

fn reference(text: &Option<String>) -> Option<DocumentReference> {
    text.as_ref().map(DocumentReference::new)
}

fn code(text: &Option<String>) -> Option<Code> {
    text.as_ref().map(Code::new)
}
