// A report of 120 payments, written with no thought for speed. Rows: the statements of `../render_rows.py`.
#let data = json("data.json")
#let payments = data.lines.slice(0, 120)
#let is-debit(line) = line.amount.starts-with("-")

#set page(
  paper: "a4",
  margin: 18mm,
  header: [#data.customer.company #h(1fr) #data.period],
  footer: context align(center, counter(page).display("1 of 1", both: true)),
)
#set text(font: "Liberation Sans", size: 9pt)
#set par(justify: true)
#show table.cell: it => if it.y == 0 { text(white, strong(it)) } else { it }

= Account activity #data.id

This report lists the first #payments.len() payments of the period, of which #payments.filter(is-debit).len() left the
account of #data.customer.name. Its balance was € #data.opening at the start.

#table(
  columns: (auto, 1fr, auto, auto, auto),
  align: (x, _) => if x < 2 { left } else { right + horizon },
  fill: (_, y) => if y == 0 { navy } else if calc.even(y) { luma(245) },
  stroke: 0.5pt + gray,
  table.header[Date][Payment][Out][In][Balance],
  ..for line in payments {
    (
      [#line.date],
      [*#line.description* \ #text(8pt, gray)[Reference #line.reference]],
      if is-debit(line) { text(red, line.amount) } else [],
      if is-debit(line) [] else [#line.amount],
      [#line.balance],
    )
  },
)
