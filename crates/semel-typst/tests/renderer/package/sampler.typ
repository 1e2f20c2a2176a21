#import "@semel/std:1.0.0": *
#set page(footer: unless-qr-bill[Footer])
#let firm = (name: "Alder & Finch AG", street: "Gerbergasse", building: 14, postcode: 4001, city: "Basel", country: "CH")

#address-window(("Zoë Exemple", "Rue du Lac 3", "74000 Annecy"), sender: "Alder & Finch AG · Basel")
#invoice(
  number: "1",
  issued: "2026-03-02",
  currency: "EUR",
  seller: (name: "Seller"),
  buyer: (name: "Buyer"),
  lines: ((name: "A", quantity: 3, price: "0.125", vat: 19), (name: "B", price: "1234.50", vat: 7, discounts: "10%")),
  discounts: "5.00",
  inv => [
    #export(total: inv.totals.gross)
    #money(inv.totals.gross, currency: inv.currency, locale: "fr") #number(inv.totals.net) #percent(19) #date(inv.issued)
    #format-iban("DE89370400440532013000")
  ],
)

#qr("INV-2026-0001", level: "H") #qr("Zoë €") #data-matrix("INV-2026-0001") #data-matrix("Zoë €")
#epc-code(name: "Payee", iban: "DE89370400440532013000", amount: 1, reference: creditor-reference(1))
#swiss-qr-bill(iban: "CH4431999123000889012", creditor: firm, debtor: firm, amount: 1234.5, reference: qr-reference(1))
#pagebreak()
#pagebreak()
#swiss-qr-bill(iban: "CH5800791123000889012", creditor: firm, message: "Gift", alternatives: ("A/1",), language: "it")
