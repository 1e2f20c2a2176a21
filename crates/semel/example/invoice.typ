// An invoice, made from the rows of invoices.csv that share an invoice number.
// Preview: typst watch invoice.typ
#import "letterhead.typ": *

// The cells that the rows share, and every row under `lines`. Cells are text, and `decimal` keeps money exact.
#let data = json("data.json")
#let net-of(lines) = lines.map(line => decimal(line.amount)).sum(default: decimal(0))
#let net = net-of(data.lines)

// An invoice goes to one customer, in one currency, whatever rows share its number.
#for field in ("customer", "currency") {
  let other = data.lines.find(line => line.at(field, default: none) not in (none, "", data.at(field)))
  if other != none { panic("the lines of this invoice differ in " + field, data.at(field), other.at(field)) }
}

// VAT is rounded once for each rate. A line may leave its rate out only if the invoice has no other.
#let stated-rate(row) = {
  let rate = row.at("vat_percent", default: none)
  if rate not in (none, "") { decimal(rate) }
}
#let rates = (data, ..data.lines).map(stated-rate).filter(rate => rate != none).dedup().sorted()
#let is-mixed = rates.len() > 1
#assert(rates != (), message: "vat_percent is blank; write 0 for an invoice without VAT")
#assert(
  not is-mixed or data.lines.all(line => stated-rate(line) != none),
  message: "the lines have different VAT rates, and one has none; fill in its vat_percent",
)
#let taxes = rates.map(rate => {
  let base = if is-mixed { net-of(data.lines.filter(line => stated-rate(line) == rate)) } else { net }
  (rate: rate, base: base, amount: calc.round(base * rate / 100, digits: 2))
})
#let total = net + taxes.map(tax => tax.amount).sum()

#show: letterhead.with(
  kind: "Invoice",
  number: data.invoice,
  recipient: (data.customer, data.street, data.city, data.country),
  facts: (("Number", data.invoice), ("Issued", long-date(data.issued)), ("Due", long-date(data.due))),
)

#let if-mixed(cell) = if is-mixed { (cell,) } else { () }
#table(
  columns: (1fr, 24mm, 30mm, ..if-mixed(18mm), 34mm),
  align: (left, right, right, ..if-mixed(right), right),
  column-heads("Description", "Quantity", "Unit price", ..if-mixed("VAT"), "Amount"),
  ..for line in data.lines {
    (wrapping(line.description, if is-mixed { 22 } else { 32 }), line.quantity, money(decimal(line.unit_price)))
    if is-mixed { (str(stated-rate(line)) + "%",) }
    (money(decimal(line.amount)),)
  },
)

#block(breakable: false, above: 6pt, grid(
  columns: (1fr, 54mm, 34mm),
  align: (left, left, right),
  inset: (x: 7pt, y: 6pt),
  none, "Subtotal", money(net),
  ..for tax in taxes {
    (none, "VAT at " + str(tax.rate) + "%" + if is-mixed { " on " + money(tax.base) }, money(tax.amount))
  },
  none, grid.cell(colspan: 2, inset: (x: 0pt), headline("Total due", isolated(data.currency) + " " + money(total))),
))

#v(10mm)
#block(breakable: false, width: 100%, fill: tint, inset: 12pt, {
  caption("How to pay")
  linebreak()
  "Please transfer the total by " + long-date(data.due) + " to " + company.iban + ",\n"
  "with " + isolated(data.invoice) + " as the reference. Questions are welcome at " + company.email + "."
})
