#let data = json("data.json")
#set document(title: "Invoice " + data.number)

= Invoice #data.number

Order #data.order comes to EUR #data.amount, which we debit under the reference #data.charge.
