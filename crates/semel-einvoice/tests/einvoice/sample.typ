// An invoice that is valid in every format. Tests change its arguments.
#import "/semel-typst/std/invoice.typ": invoice

#let seller = (
  name: "Nordlicht Werkzeuge GmbH",
  street: "Hafenstraße 12",
  postcode: 20457,
  city: "Hamburg",
  country: "de",
  vat-id: "de 123 456 789",
  legal-id: "HRB 12345",
  electronic-address: "9930:DE123456789",
  contact: "Billing",
  phone: "+49 40 123456",
  email: "billing@nordlicht.example",
)
#let buyer = (
  name: "Müller & Söhne <Bau>",
  street: "Ringweg 3",
  street-2: "",
  postcode: "50667",
  city: "Köln",
  country: "DE",
  vat-id: "DE987654321",
  electronic-address: "0204:991-12345-73",
)
#let line(price, ..more) = (name: "Item", price: price, ..more.named())
#let sample = (
  number: "RE-2026-001",
  issued: "02.03.2026",
  due: "2026-04-01",
  delivered: datetime(year: 2026, month: 2, day: 27),
  currency: "eur",
  buyer-reference: "991-12345-73",
  seller: seller,
  buyer: buyer,
  payment: (iban: "de89 3704 0044 0532 0130 00", reference: "RE-2026-001"),
  vat: 19,
  lines: (
    line("1.234,50", quantity: 3, unit: "Stk.", discounts: "10%"),
    line(0.335, quantity: "3", unit: "kg", vat: "7 %"),
    line("40", vat: 0, vat-reason: "Exempt under § 4 no. 21 UStG"),
  ),
  discounts: (amount: "10.00", reason: "Loyalty"),
  charges: (amount: "4.90", reason: "Shipping", vat: 19),
  prepaid: "1000",
  notes: ("Thank you.", "The goods remain ours until they are paid for."),
)

#let changed(..changes) = invoice(..sample, ..changes, inv => {
  set page(paper: "a5")
  [#metadata(str(inv.totals.due))<printed>]
})
