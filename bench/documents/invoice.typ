// One-page invoice. Rows: `../render_rows.py`.
// Preview: typst compile --font-path fonts --ignore-system-fonts invoice.typ
// (with one row saved as data.json, or `--input data=path/to/row.json`).
#let data = json(sys.inputs.at("data", default: "data.json"))

#let accent = rgb("#1c4e80")
#let muted = rgb("#595959")

#set document(title: "Invoice " + data.id, author: "Northgate Supplies Ltd")
#set text(font: "Liberation Sans", size: 10pt, lang: "en")
#set page(
  paper: "a4",
  margin: (x: 20mm, top: 20mm, bottom: 25mm),
  footer: context {
    set text(size: 8pt, fill: muted)
    [Northgate Supplies Ltd · VAT IE0000000X]
    h(1fr)
    [Page #counter(page).display("1 of 1", both: true)]
  },
)
#show heading: set text(size: 20pt, fill: accent)

#grid(
  columns: (1fr, 1fr),
  align: (left, right),
  image("logo.png", width: 18mm, alt: "Northgate Supplies logo"),
  [*Northgate Supplies Ltd* \ 12 Foundry Lane \ Dublin 8, Ireland \ billing\@northgate.example],
)

#v(8mm)
= Invoice #data.id
#v(4mm)

#grid(
  columns: (1fr, 1fr),
  align: (left, right),
  [
    *#data.customer.company* \
    #data.customer.name \
    #data.customer.street \
    #data.customer.city \
    #data.customer.country
  ],
  [
    Customer: #data.customer.number \
    Issued: #data.issued \
    Due: #data.due
  ],
)

#v(8mm)
#table(
  columns: (24mm, 1fr, 14mm, 26mm, 28mm),
  align: (left, left, right, right, right),
  inset: (x: 5pt, y: 7pt),
  stroke: (x: none, y: 0.5pt + rgb("#cccccc")),
  fill: (_, row) => if row == 0 { accent },
  table.header(
    ..("Item", "Description", "Qty", "Unit price", "Amount").map(
      label => text(fill: white, weight: "bold", label),
    ),
  ),
  ..data.lines.map(l => (l.sku, l.description, l.quantity, l.price, l.amount)).flatten(),
)

#align(right, grid(
  columns: (30mm, 32mm),
  inset: 5pt,
  [Subtotal], data.subtotal,
  [VAT 20%], data.vat,
  grid.hline(stroke: 1pt + accent),
  [*Total*], [*€ #data.total*],
))

#v(8mm)
Please pay by #data.due to IBAN IE00 TEST 0000 0000 0000 00, quoting #data.id.

#text(size: 8pt, fill: muted)[
  Goods remain our property until paid in full. Late payments bear interest at
  the statutory rate. Please report any discrepancy within 14 days of delivery.
]
