// An account statement, made from one line of statements.jsonl.
// Preview: semel packages vendor statement.typ
//          typst watch statement.typ --package-path packages --input preview=statement.json
#import "@semel/std:1.0.0": date, money
#import "letterhead.typ": *
#import "words.typ": languages

#let words = languages.en
#let (date, money) = (date.with(locale: words.locale), money.with(locale: words.locale))

// Amounts are written as text in the file, and `decimal` keeps them exact.
#let data = json(sys.inputs.at("preview", default: "data.json"))
#let balance = decimal(data.opening_balance)

#show: letterhead.with(
  words: words,
  kind: "Statement",
  number: data.statement,
  recipient: (data.customer, ..data.address),
  facts: (("Number", data.statement), ("From", date(data.from)), ("To", date(data.to))),
)

#table(
  columns: (24mm, 31mm, 1fr, 27mm, 28mm),
  align: (left, left, left, right, right),
  inset: (x: 7pt, y: 6pt),
  stroke: none,
  fill: (_, row) => if calc.odd(row) { tint },
  column-heads("Date", "Reference", "Description", "Amount", "Balance"),
  data.from, "", "Opening balance", "", money(balance),
  ..for line in data.lines {
    let amount = decimal(line.amount)
    balance += amount
    (line.date, wrapping(line.reference, 13), wrapping(line.description, 24), money(amount), money(balance))
  },
)

#align(right, block(breakable: false, width: 88mm, headline(
  "Closing balance",
  isolated(data.currency) + " " + money(balance),
)))
