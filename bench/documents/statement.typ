// Account statement: 400 table rows, ten pages. Rows: `../render_rows.py`.
// Preview: typst compile --font-path fonts --ignore-system-fonts statement.typ
// (with one row saved as data.json, or `--input data=path/to/row.json`).
#let data = json(sys.inputs.at("data", default: "data.json"))

#let accent = rgb("#1c4e80")
#let muted = rgb("#595959")

#set document(title: "Statement " + data.id, author: "Northgate Supplies Ltd")
#set text(font: "Liberation Sans", size: 9pt, lang: "en")
#set page(
  paper: "a4",
  margin: (x: 20mm, top: 20mm, bottom: 25mm),
  footer: context {
    set text(size: 8pt, fill: muted)
    [Northgate Supplies Ltd · #data.id]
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
= Statement #data.id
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
    Period: #data.period \
    Opening balance: € #data.opening
  ],
)

#v(8mm)
#table(
  columns: (21mm, 24mm, 1fr, 20mm, 22mm),
  align: (left, left, left, right, right),
  inset: 5pt,
  stroke: none,
  fill: (_, row) => if row == 0 { accent } else if calc.even(row) { rgb("#f0f4f8") },
  table.header(
    ..("Date", "Reference", "Description", "Amount", "Balance").map(
      label => text(fill: white, weight: "bold", label),
    ),
  ),
  ..data.lines.map(l => (l.date, l.reference, l.description, l.amount, l.balance)).flatten(),
)

#align(right)[*Closing balance: € #data.closing*]
