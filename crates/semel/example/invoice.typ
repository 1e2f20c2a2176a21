// An invoice, made from the rows of invoices.csv that share an invoice number.
// Preview: typst watch invoice.typ
#import "letterhead.typ": *

// The first row's cells, and every row under `lines`. Cells are text, and `decimal` keeps money exact.
#let data = json("data.json")
#let net = data.lines.map(line => decimal(line.amount)).sum()
#let vat = calc.round(net * decimal(data.vat_percent) / 100, digits: 2)

#show: letterhead.with(
  kind: "Invoice",
  number: data.invoice,
  recipient: (data.customer, data.street, data.city, data.country),
  facts: (("Number", data.invoice), ("Issued", long-date(data.issued)), ("Due", long-date(data.due))),
)

#table(
  columns: (1fr, 24mm, 30mm, 34mm),
  align: (left, right, right, right),
  column-heads("Description", "Quantity", "Unit price", "Amount"),
  ..for line in data.lines {
    (wrapping(line.description, 32), line.quantity, money(decimal(line.unit_price)), money(decimal(line.amount)))
  },
)

#block(breakable: false, above: 6pt, grid(
  columns: (1fr, 54mm, 34mm),
  align: (left, left, right),
  inset: (x: 7pt, y: 6pt),
  none, "Subtotal", money(net),
  none, "VAT at " + data.vat_percent + "%", money(vat),
  none, grid.cell(colspan: 2, inset: (x: 0pt), headline("Total due", data.currency + " " + money(net + vat))),
))

#v(10mm)
#block(breakable: false, width: 100%, fill: tint, inset: 12pt, {
  caption("How to pay")
  linebreak()
  "Please transfer the total by " + long-date(data.due) + " to " + company.iban + ",\n"
  "with " + data.invoice + " as the reference. Questions are welcome at " + company.email + "."
})
