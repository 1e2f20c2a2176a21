#let data = json("data.json")
#let cents = str(calc.rem(data.order.cents, 100))
#let amount = str(calc.quo(data.order.cents, 100)) + "." + "0" * (2 - cents.len()) + cents

= Invoice #data.number

For #data.order.customer, order #data.order.id.

#table(columns: (1fr, auto), [*Item*], [*EUR*], data.order.item, amount)

Paid by card, reference #data.charge.
