// An order confirmation, written with no thought for speed. Rows: the invoices of `../render_rows.py`.
#let data = json("data.json")

#set document(title: "Order confirmation " + data.id)
#set page(paper: "a4", margin: 2cm, numbering: "1 / 1")
#set text(font: "Liberation Sans", size: 10pt)
#set par(justify: true)
#show table.cell.where(y: 0): strong

#grid(
  columns: (1fr, auto),
  [
    #text(16pt)[*Northgate Supplies Ltd*] \
    12 Foundry Lane, Dublin 8
  ],
  image("logo.png", width: 15mm),
)

#v(1cm)
*#data.customer.company* \
#data.customer.name \
#data.customer.street \
#data.customer.city

= Order confirmation #data.id

Dear #data.customer.name, thank you for your order of #data.issued. We confirm the items below, and will send them to
your address in #data.customer.country as soon as all of them have reached our warehouse.

#table(
  columns: (auto, auto, auto, auto, auto),
  align: (right, left, right, right, right),
  table.header[No.][Item][Quantity][Price][Amount],
  ..for (index, line) in data.lines.enumerate() {
    ([#(index + 1)], [*#line.sku* \ #line.description], [#line.quantity], [€ #line.price], [€ #line.amount])
  },
  table.cell(colspan: 4)[VAT], [€ #data.vat],
  table.cell(colspan: 4)[*Total*], [*€ #data.total*],
)

You may cancel any item until it leaves us. Goods that were cut or made to your measurements cannot be taken back,
unless they are faulty. Please check each delivery on its arrival, and tell the driver of any damage to the packaging.
