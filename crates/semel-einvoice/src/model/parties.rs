use en16931::invoice::{Contact, Delivery, Party, Payee, PostalAddress, TaxRepresentative};
use en16931::{Identifier, Invoice};

use super::code;
use crate::Format;
use crate::metadata::{self, Category, Metadata};

/// The schemes of ISO 6523 whose identifiers people write in groups, and registers without them: the company numbers
/// of France, Sweden, the Netherlands, Australia, Denmark, Norway, Iceland and Belgium, and the GLN.
const UNGROUPED_SCHEMES: &[&str] =
    &["0002", "0007", "0009", "0088", "0106", "0151", "0184", "0190", "0192", "0196", "0208"];

pub(super) fn fill(invoice: &mut Invoice, metadata: &Metadata, format: Format) {
    invoice.seller = Party {
        tax_registration: metadata.seller.tax_id.clone(),
        additional_legal_information: metadata.seller.legal_info.clone(),
        ..party(&metadata.seller, format)
    };
    invoice.buyer = party(&metadata.buyer, format);
    invoice.payee = metadata.payee.as_ref().map(|payee| Payee {
        name: payee.name.clone(),
        identifier: identifier(&payee.id, &payee.id_scheme),
        legal_registration: identifier(&payee.legal_id, &payee.legal_id_scheme),
    });
    invoice.tax_representative = metadata.tax_representative.as_ref().map(|representative| TaxRepresentative {
        name: representative.name.clone(),
        vat_identifier: representative.vat_id.clone(),
        address: address(representative),
    });
    let destination = metadata.deliver_to.as_ref();
    invoice.delivery = (destination.is_some() || metadata.delivered.is_some()).then(|| Delivery {
        party_name: destination.and_then(|party| party.name.clone()),
        location: None,
        date: metadata.delivered.map(|day| day.0),
        address: destination.map(address).filter(|address| *address != PostalAddress::default()),
    });

    // BR-O-02 forbids these on a supply outside the scope of VAT, and a letterhead has the seller's all the same.
    if metadata.taxes.iter().all(|tax| tax.category == Category::OutsideScope) {
        invoice.seller.vat_identifier = None;
        invoice.buyer.vat_identifier = None;
    }
}

fn party(party: &metadata::Party, format: Format) -> Party {
    // XRechnung wants an electronic address and takes an email address for one. Peppol routes by it, and does not.
    let fallback = party.email.as_ref().filter(|_| format == Format::XRechnung);
    Party {
        name: party.name.clone(),
        trading_name: party.trading_name.clone(),
        identifiers: identifier(&party.id, &party.id_scheme).into_iter().collect(),
        legal_registration: identifier(&party.legal_id, &party.legal_id_scheme),
        vat_identifier: party.vat_id.clone(),
        electronic_address: party.electronic_address.as_ref().or(fallback).map(|text| electronic_address(text)),
        address: address(party),
        contact: Contact { name: party.contact.clone(), phone: party.phone.clone(), email: party.email.clone() },
        ..Party::default()
    }
}

fn address(party: &metadata::Party) -> PostalAddress {
    PostalAddress {
        line1: party.street.clone(),
        line2: party.street_2.clone(),
        line3: None,
        city: party.city.clone(),
        post_code: party.postcode.clone(),
        subdivision: party.region.clone(),
        country: code(&party.country),
    }
}

fn identifier(id: &Option<String>, scheme: &Option<String>) -> Option<Identifier> {
    id.as_ref().map(|id| match scheme {
        Some(scheme) => schemed(id, scheme),
        None => Identifier::new(id),
    })
}

fn schemed(id: &str, scheme: &str) -> Identifier {
    let is_vat_number = matches!(scheme.parse(), Ok(9920..=9957));
    if is_vat_number || UNGROUPED_SCHEMES.contains(&scheme) {
        Identifier::schemed(id.replace(|c: char| c.is_whitespace() || c == '.' || c == '-', "").to_uppercase(), scheme)
    } else {
        Identifier::schemed(id, scheme)
    }
}

fn electronic_address(text: &str) -> Identifier {
    let text = text.trim_start_matches("iso6523-actorid-upis::").trim_start_matches("mailto:");
    match text.split_once(':') {
        Some((scheme, id)) => schemed(id.trim(), &scheme.trim().to_uppercase()),
        None if text.contains('@') => Identifier::schemed(text, "EM"),
        None => Identifier::new(text),
    }
}
