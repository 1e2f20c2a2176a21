// A letter in Typst's own font, written with no thought for speed. Rows: the invoices of `../render_rows.py`.
#let data = json("data.json")
#let customer = data.customer

#set document(title: [Reminder for #data.id], author: "Northgate Supplies Ltd")
#set page(paper: "a4", header: align(right, smallcaps[Northgate Supplies Ltd]))
#set par(justify: true)
#show heading: set block(below: 1em)

#customer.company \
#customer.name \
#customer.street \
#customer.city, #customer.country

#align(right)[Dublin, #data.due]

== Our invoice #data.id is overdue

Dear #customer.name,

Our books show that the invoice of #data.issued, for *€ #data.total*, has not been paid. It was due on #data.due, and
covers the following deliveries to #customer.company:

#table(
  columns: 3,
  stroke: none,
  align: (left, left, right),
  table.header([_Article_], [_Delivered_], [_Amount_]),
  table.hline(),
  ..data.lines.map(line => (line.sku, [#line.quantity × #line.description], line.amount)).flatten(),
  table.hline(),
  [], [*Outstanding, with VAT*], [*#data.total*],
)

Perhaps the invoice has simply been overlooked, or your payment has crossed with this letter. If neither is the case, we
would ask you to do one of these things within the next ten days:

- transfer the amount, quoting your customer number #customer.number;
- tell us what is wrong with the invoice, so that we can put it right;
- call our accounts office, and agree on payment in instalments.

After that time we shall have to charge interest at the statutory rate, and may hold back further deliveries until the
account is settled. We would much prefer to do neither, and thank you for your attention.

Yours sincerely, \
_Accounts receivable_
