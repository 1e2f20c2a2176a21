// The European Payments Council's QR code for a SEPA credit transfer (EPC069-12), also called GiroCode.
#import "banking.typ": checked-creditor-reference, checked-iban, payable
#import "codes.typ": payment-picture
#import "values.typ": fail, is-blank, to-code, to-line

#let max-bytes = 331
#let bic-pattern = regex("^([A-Z0-9]{4}[A-Z]{2}[A-Z0-9]{2}([A-Z0-9]{3})?)?$")
#let purpose-pattern = regex("^[A-Z0-9]{0,4}$")

/// A code that fills in a transfer of euros. It carries a creditor `reference` or a `message`, never both.
#let epc-code(
  name: none,
  iban: none,
  bic: none,
  amount: none,
  currency: "EUR",
  reference: none,
  message: none,
  purpose: none,
  note: none,
  size: 25mm,
  alt: "Payment code",
) = {
  if to-code(currency, "the currency") != "EUR" { fail("an EPC code pays only euros, and not " + repr(currency)) }
  if not is-blank(reference) and not is-blank(message) {
    fail("an EPC code has a reference or a message, but not both")
  }
  let (bic, purpose) = (to-code(bic, "the BIC"), to-code(purpose, "the purpose"))
  if bic-pattern not in bic { fail(repr(bic) + " is not a BIC, which has 8 or 11 letters and digits") }
  if purpose-pattern not in purpose { fail(repr(purpose) + " is not a purpose code of up to four letters, like GDDS") }
  let fields = (
    "BCD",
    "002",
    "1",
    "SCT",
    bic,
    to-line(name, "the payee's name", 70, required: true),
    checked-iban(iban),
    if amount == none { "" } else { "EUR" + payable(amount) },
    purpose,
    if is-blank(reference) { "" } else { checked-creditor-reference(reference) },
    to-line(message, "the message", 140),
    to-line(note, "the note", 70),
  )
  let payload = fields.join("\n").trim("\n", at: end)
  if payload.len() > max-bytes {
    fail("the EPC code has " + str(payload.len()) + " bytes, and at most " + str(max-bytes) + " fit; shorten its texts")
  }
  payment-picture(payload, size, alt)
}
