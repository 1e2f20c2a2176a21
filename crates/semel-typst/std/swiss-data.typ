// The data of a Swiss QR-bill, by version 2.3 of SIX's implementation guidelines.
#import "banking.typ": checked-creditor-reference, checked-iban, checked-qr-reference, payable
#import "values.typ": check-keys, fail, is-blank, one-of, to-code, to-decimal, to-line

// What version 25 of the QR code holds at level M.
#let max-bytes = 997
#let foreign-character = regex("[^\u{20}-\u{7e}\u{a0}-\u{17f}\u{218}-\u{21b}€]")
#let typographic = ("‘": "'", "’": "'", "‚": "'", "“": "\"", "”": "\"", "„": "\"", "–": "-", "—": "-", "−": "-")

#let field(value, name, longest, required: false) = to-line(value, name, longest, required: required).replace(
  foreign-character,
  found => if found.text in typographic { typographic.at(found.text) } else {
    fail(name + " has the character " + repr(found.text) + ", and a QR-bill takes only Latin letters")
  },
)

#let address-keys = ("name", "street", "building", "postcode", "city", "country")
#let checked-address(given, whose) = {
  check-keys(given, "the " + whose, address-keys)
  let part(key, longest, required) = {
    field(given.at(key, default: none), "the " + whose + "'s " + key, longest, required: required)
  }
  let country = upper(part("country", 70, true))
  if regex("^[A-Z]{2}$") not in country {
    fail("the " + whose + "'s country is " + repr(given.country) + "; give two letters, like CH")
  }
  (
    name: part("name", 70, true),
    street: part("street", 70, false),
    building: part("building", 16, false),
    postcode: part("postcode", 16, true).trim(country + "-", at: start),
    city: part("city", 35, true),
    country: country,
  )
}

// A bill for nothing is a notification, and says so in exactly these words.
#let not-for-payment = (
  de: "NICHT ZUR ZAHLUNG VERWENDEN",
  en: "DO NOT USE FOR PAYMENT",
  fr: "NE PAS UTILISER POUR LE PAIEMENT",
  it: "NON UTILIZZARE PER IL PAGAMENTO",
)

#let typed-reference(iban, reference) = {
  let bank = iban.slice(4, 9)
  if bank >= "30000" and bank <= "31999" {
    if is-blank(reference) { fail(iban + " is a QR-IBAN, which needs a reference; make one with qr-reference()") }
    return ("QRR", checked-qr-reference(reference))
  }
  if is-blank(reference) { return ("NON", "") }
  if regex("^[0-9]{27}$") in to-code(reference, "the reference") {
    fail("a QR reference needs a QR-IBAN, and " + iban + " is an ordinary IBAN")
  }
  ("SCOR", checked-creditor-reference(reference))
}

// Checks everything, and adds the `payload` of the code.
#let checked-bill(iban, creditor, amount, currency, debtor, reference, message, billing, alternatives) = {
  let iban = checked-iban(iban)
  if regex("^(CH|LI)[0-9]{7}.{12}$") not in iban {
    fail("a QR-bill needs an IBAN of Switzerland or Liechtenstein, and " + iban + " is not one")
  }
  let (kind, reference) = typed-reference(iban, reference)
  let (message, billing) = (field(message, "the message", 140), field(billing, "the billing information", 140))
  if (message + billing).codepoints().len() > 140 {
    fail("the message and the billing information together have more than 140 characters")
  }
  if billing != "" and not billing.starts-with("//") { fail("the billing information must begin like //S1/") }
  if type(alternatives) != array or alternatives.len() > 2 {
    fail("the alternatives must be an array of one or two texts")
  }
  let is-notification = amount != none and message in not-for-payment.values() and to-decimal(amount, "the amount") == 0
  let bill = (
    iban: iban,
    creditor: checked-address(creditor, "creditor"),
    amount: if amount == none { "" } else if is-notification { "0.00" } else { payable(amount) },
    currency: one-of(to-code(currency, "the currency"), "the currency of a QR-bill", ("CHF", "EUR")),
    debtor: if debtor != none { checked-address(debtor, "debtor") },
    kind: kind,
    reference: reference,
    message: message,
    billing: billing,
    alternatives: alternatives.map(line => field(line, "an alternative procedure", 100, required: true)),
  )
  let address(party) = if party == none { ("",) * 7 } else { ("S", ..address-keys.map(key => party.at(key))) }
  let fields = (
    ("SPC", "0200", "1", iban, address(bill.creditor), address(none), bill.amount, bill.currency, address(bill.debtor)),
    (kind, reference, message, "EPD", billing, bill.alternatives),
  )
  let payload = fields.flatten().join("\n").trim("\n", at: end)
  if payload.len() > max-bytes {
    fail("the QR-bill has " + str(payload.len()) + " bytes, and at most " + str(max-bytes) + " fit; shorten its texts")
  }
  (..bill, payload: payload)
}
