use en16931::Invoice;
use en16931::invoice::{Code, CreditTransfer, DirectDebit, PaymentCard, PaymentInstructions, PaymentMeans};

use crate::Format;
use crate::metadata::{Kind, Metadata, Payment};

/// The code of UNTDID 4461 for a means of payment that is not stated.
const UNSTATED: &str = "1";

pub(super) fn fill(invoice: &mut Invoice, metadata: &Metadata, format: Format) {
    let payment = &metadata.payment;
    // XRechnung's lines for an early-payment discount, `#SKONTO#...#`, must each end in a line break.
    invoice.payment_terms =
        payment.terms.as_ref().map(|terms| if terms.ends_with('#') { format!("{terms}\n") } else { terms.clone() });

    // A reference has no place without a means of payment, nor in UBL has a credit note's due date.
    let needs_means = payment.reference.is_some()
        || (metadata.kind == Kind::CreditNote && metadata.due.is_some() && format != Format::FacturX);
    let is_euro = metadata.currency == "EUR";
    let code = match payment.means.as_deref() {
        Some("transfer") if is_euro && payment.iban.is_some() => "58",
        Some("transfer") => "30",
        Some("direct-debit") if is_euro => "59",
        Some("direct-debit") => "49",
        Some("card") => "48",
        Some("cash") => "10",
        Some(code) => code,
        None if needs_means => UNSTATED,
        None => return,
    };
    invoice.payment = Some(PaymentInstructions {
        means_code: Some(Code::new(code)),
        means_text: None,
        remittance_information: payment.reference.clone(),
        means: details(payment, code),
    });
}

/// An invoice has the details of one means. A letterhead's IBAN must not ask for a transfer of what will be debited.
fn details(payment: &Payment, code: &str) -> Option<PaymentMeans> {
    match code {
        "10" => None,
        "48" | "54" | "55" => {
            let card = PaymentCard { primary_account_number: Some(payment.card.clone()?), holder_name: None };
            Some(PaymentMeans::Card(card))
        }
        "49" | "59" => {
            let debit = DirectDebit {
                mandate_reference: payment.mandate.clone(),
                creditor_identifier: payment.creditor_id.clone(),
                debited_account: payment.debtor_iban.clone(),
            };
            (debit != DirectDebit::default()).then_some(PaymentMeans::DirectDebit(debit))
        }
        _ => Some(PaymentMeans::CreditTransfer(vec![CreditTransfer {
            account_identifier: Some(payment.iban.clone().or_else(|| payment.account.clone())?),
            account_name: payment.account_name.clone(),
            provider_identifier: payment.bic.clone(),
        }])),
    }
}
