//! Electronic invoices after EN 16931: Factur-X, XRechnung and Peppol BIS Billing.
//!
//! A template calls `invoice(...)` from `@semel/std`, which computes the totals and leaves them in the document as
//! metadata under [`LABEL`]. [`to_xml`] checks that metadata against the rules of a [`Format`] and writes it out. It
//! computes no figure, so the XML states what the page does. The same metadata always gives the same bytes.
//!
//! ```
//! use semel_einvoice::{Error, Format, to_xml};
//!
//! # let metadata: serde_json::Value = serde_json::from_str(include_str!("../tests/einvoice/metadata.json"))?;
//! match to_xml(&[metadata], Format::XRechnung) {
//!     Ok(xml) => assert!(xml.starts_with(b"<?xml")),
//!     Err(Error::Rules(broken)) => broken.iter().for_each(|rule| eprintln!("{}: {}", rule.field, rule.message)),
//!     Err(other) => return Err(other.into()),
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! This is an implementation of the EN 16931-1 semantic data model; © CEN, used under the 2018 CEN–EC licence
//! agreement.

mod characters;
mod error;
mod explain;
mod format;
mod metadata;
mod model;
mod national;
mod supplement;

use en16931_formats::report::Kind;
use serde_json::Value;

pub use crate::error::{Error, Violation};
pub use crate::format::{Format, UnknownFormat};
use crate::metadata::Metadata;

/// The Typst label of the metadata that `invoice(...)` places.
pub const LABEL: &str = "semel-invoice";

/// The notice that CEN's licence asks of every application of the standard.
pub const ATTRIBUTION: &str = en16931::ATTRIBUTION;

/// Writes a document's invoice as XML in UTF-8.
///
/// `found` holds the value of each metadata element with [`LABEL`]. Equal ones count as one, so a page may be repeated
/// as a copy.
///
/// # Errors
///
/// The document has no invoice or more than one, or the invoice breaks a rule of the format.
pub fn to_xml(found: &[Value], format: Format) -> Result<Vec<u8>, Error> {
    let (value, others) = found.split_first().ok_or(Error::Missing)?;
    if others.iter().any(|other| other != value) {
        return Err(Error::Several(found.len()));
    }
    let metadata = Metadata::read(value)?;
    let invoice = model::build(&metadata, format).map_err(|violation| Error::Rules(vec![violation]))?;

    let mut broken = characters::check(value);
    let report = format.profile().validate(&invoice);
    let findings = report.findings().iter().filter(|finding| supplement::is_refused(finding, &invoice));
    broken.extend(findings.map(|finding| explain::finding(finding, &metadata)));
    broken.extend(supplement::check(&invoice, &metadata, format));
    if format == Format::Peppol {
        broken.extend(national::check(&invoice, &metadata));
    }
    if !broken.is_empty() {
        return Err(Error::rules(broken));
    }

    let written = en16931_formats::write_unchecked(&invoice, format.syntax())
        .map_err(|unwritable| Error::rules(unwritable.entries.iter().map(explain::loss).collect()))?;
    let mut xml = written.xml;
    for entry in written.entries.iter().filter(|entry| entry.kind != Kind::Derived) {
        match (entry.term.as_deref(), invoice.due_date, xml.split_once(PAYMENT_MEANS_END)) {
            // UBL keeps a credit note's due date with the means of payment, where the library does not write it.
            (Some("BT-9"), Some(due), Some((before, after))) => {
                xml = format!("{before}{PAYMENT_MEANS_END}    <cbc:PaymentDueDate>{due}</cbc:PaymentDueDate>\n{after}");
            }
            _ => broken.push(explain::loss(entry)),
        }
    }
    if broken.is_empty() { Ok(xml.into_bytes()) } else { Err(Error::rules(broken)) }
}

const PAYMENT_MEANS_END: &str = "</cbc:PaymentMeansCode>\n";
