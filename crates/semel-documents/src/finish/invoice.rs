//! A document's e-invoice, from what its template says of it.

use semel_einvoice::{Format, to_xml};
use semel_stream::{Document, Failure, code};

/// Gives the document the XML that stands beside it, or returns the XML that goes into its PDF.
pub(super) fn write(format: &str, document: &mut Document) -> Result<Option<String>, Failure> {
    let invalid = |error: &dyn std::error::Error| Failure::new(code::E_INVOICE_INVALID, error.to_string());
    let format: Format = format.parse().map_err(|error| invalid(&error))?;
    let xml = to_xml(&std::mem::take(&mut document.invoices), format).map_err(|error| invalid(&error))?;
    let xml = String::from_utf8(xml).map_err(|error| invalid(&error))?;
    if format.is_embedded() {
        return Ok(Some(xml));
    }
    document.xml = Some(xml);
    Ok(None)
}
