// An invoice, made from the rows of invoices.csv that share an invoice number. A total that is below zero with its VAT
// makes a credit note. `invoice` computes the totals once, for both the page and the XML of `--e-invoice`.
// Preview: semel packages vendor invoice.typ && typst watch invoice.typ --package-path packages
#import "@semel/std:1.0.0": date, epc-code, export, format-iban, invoice, money, number, percent
#import "letterhead.typ": *
#import "words.typ": languages

// The cells that the rows share, and every row under `lines`. `optional` is for a column that may be blank or missing.
#let data = json("data.json")
#let optional(row, column) = {
  let cell = row.at(column, default: none)
  if type(cell) != str or cell.trim() != "" { cell }
}

// An invoice has one of each of these, whatever rows share its number.
#let shared = "customer currency language postcode country_code vat_id electronic_address buyer_reference"
#for column in shared.split() + "issued due delivered corrects street city country email".split() {
  let allowed = (none, "", optional(data, column))
  for line in data.lines {
    if line.at(column, default: none) not in allowed and optional(line, column) != none {
      panic("the lines of this invoice differ in " + column, allowed.last(), line.at(column))
    }
  }
}

// `--number` gives the record a `number`. A column of that name does too, unless it counts the lines.
#let invoice-number = if optional(data, "number") == none { data.invoice } else {
  let numbers = data.lines.map(line => optional(line, "number")).filter(it => it != none).dedup()
  assert(numbers.len() < 2 or data.number not in numbers, message: "the lines of this invoice differ in number")
  data.number
}

#let language = if optional(data, "language") == none { "en" } else {
  lower(data.language).trim().split(regex("[-_]")).first()
}
#assert(
  language in languages,
  message: "the language " + language + " is not in words.typ, which has " + languages.keys().join(", "),
)
#let words = languages.at(language)
#let day(value) = if value != none { date(value, locale: words.locale) }
#let figure-of = money.with(currency: data.currency, unit: none, locale: words.locale)

// A line may leave its rate out only if the invoice has no other.
#let rates = (data, ..data.lines).map(row => optional(row, "vat_percent")).filter(rate => rate != none).dedup()
#assert(rates != (), message: "vat_percent is blank; write 0 for an invoice without VAT")
#assert(
  rates.map(rate => percent(str(rate).trim("%"), locale: "en")).dedup().len() == 1
    or data.lines.all(line => optional(line, "vat_percent") != none),
  message: "the lines have different VAT rates, and one has none; fill in its vat_percent",
)

#let rate-of(line) = if optional(line, "vat_percent") == none { rates.first() } else { line.vat_percent }

// A category may be given by its code, and words.typ has its wording under its name.
#let category-names = (
  s: "standard",
  z: "zero",
  e: "exempt",
  ae: "reverse-charge",
  k: "intra-community",
  g: "export",
  o: "outside-scope",
)
#let category-of(row) = if optional(row, "vat_category") != none {
  let name = lower(row.vat_category).trim().replace(" ", "-").replace("_", "-")
  category-names.at(name, default: name)
}

// A line with neither a rate nor a category has the VAT of the others, which must then be of one kind.
#let states-vat(line) = optional(line, "vat_percent") != none or category-of(line) != none
#let shared-vat = if not data.lines.all(states-vat) {
  let rows = if data.lines.any(states-vat) { data.lines.filter(states-vat) } else { (data,) }
  let kind-of(row) = if category-of(row) in (none, "standard") { optional(row, "vat_reason") != none } else {
    category-of(row)
  }
  assert(
    rows.map(kind-of).dedup().len() == 1,
    message: "the lines have different VAT categories, and one has none; fill in its vat_percent or vat_category",
  )
  (category: category-of(rows.first()), reason: rows.map(row => optional(row, "vat_reason")).find(it => it != none))
}

// A credit note states what it gives back without a minus. Where the lines differ in sign, their VAT may tip the total.
// `str` gives a float the digits that it was written with.
#let amounts = data.lines.map(line => decimal(str(line.amount)))
#let is-credit = amounts.any(amount => amount < 0) and {
  let rate(line) = decimal(str(rate-of(line)).replace(regex("[%\\s]"), "").replace(",", "."))
  data.lines.zip(amounts).map(((line, amount)) => amount * (100 + rate(line))).sum() < 0
}
#assert(is-credit or optional(data, "due") != none, message: "due is blank")
#let sign = if is-credit { -1 } else { 1 }
#let lines = data.lines.map(line => {
  let (category, reason) = (category-of(line), optional(line, "vat_reason"))
  if shared-vat != none and not states-vat(line) {
    category = shared-vat.category
    if reason == none { reason = shared-vat.reason }
  }
  if reason == none and category != none { reason = words.reasons.at(category, default: none) }
  (
    name: line.description,
    quantity: line.quantity,
    unit: optional(line, "unit"),
    price: sign * decimal(str(line.unit_price)),
    discounts: optional(line, "discount"),
    amount: sign * decimal(str(line.amount)),
    vat: rate-of(line),
    vat-category: category,
    vat-reason: reason,
  )
})
#let address = (
  name: data.customer,
  street: data.street,
  postcode: optional(data, "postcode"),
  city: data.city,
  country: optional(data, "country_code"),
)

#let items(inv) = {
  let if-mixed(cell) = if inv.taxes.len() > 1 { (cell,) } else { () }
  table(
    columns: (1fr, 21mm, 28mm, ..if-mixed(15mm), 29mm),
    align: (left, right, right, ..if-mixed(right), right),
    column-heads(words.description, words.quantity, words.price, ..if-mixed(words.vat), words.amount),
    ..for line in inv.lines {
      let name = wrapping(line.name, if inv.taxes.len() > 1 { 26 } else { 32 })
      for discount in line.discounts {
        name += linebreak() + text(size: 9pt, fill: muted, (words.discount)(figure-of(discount.amount)))
      }
      (name, number(line.quantity, locale: words.locale) + if line.unit-name != none { " " + line.unit-name })
      (figure-of(line.price),)
      if-mixed(if line.vat != none { percent(line.vat, locale: words.locale) })
      (figure-of(line.amount),)
    },
  )
}

#let totals(inv) = block(breakable: false, above: 6pt, grid(
  columns: (1fr, 96mm),
  pad(x: 7pt, top: 5pt, {
    set text(size: 9pt, fill: muted)
    for tax in inv.taxes { if tax.reason != none { block(below: 7pt, wrapping(tax.reason, 32)) } }
  }),
  grid(
    columns: (1fr, 34mm),
    align: (left, right),
    inset: (x: 7pt, y: 5pt),
    words.subtotal, figure-of(inv.totals.net),
    ..for tax in inv.taxes {
      let name = if tax.reason == none and tax.rate != none {
        (words.vat-at)(percent(tax.rate, locale: words.locale))
      } else { words.no-vat }
      (name + if inv.taxes.len() > 1 { words.on + figure-of(tax.base) }, figure-of(tax.amount))
    },
    grid.cell(colspan: 2, inset: (x: 0pt, bottom: 0pt), headline(
      if is-credit { words.total-credited } else { words.total-due },
      figure-of(inv.totals.due, unit: "code"),
    )),
  ),
))

#let how-to-pay(inv) = grid(
  columns: (1fr, 31mm),
  {
    block(below: 7pt, caption(words.how-to-pay))
    block(below: 9pt, inv.payment.terms)
    set text(size: 9pt)
    grid(
      columns: (31mm, 1fr),
      row-gutter: 5.5pt,
      text(fill: muted, words.payee), inv.seller.name,
      text(fill: muted, "IBAN"), format-iban(inv.payment.iban),
      text(fill: muted, "BIC"), inv.payment.bic,
      text(fill: muted, words.reference), wrapping(inv.payment.reference, 40),
    )
  },
  // A banking app reads this code only for euros, and for less than a billion.
  if inv.currency == "EUR" and inv.totals.due > 0 and inv.totals.due < 1000000000 {
    let (iban, bic, reference) = inv.payment
    let code = epc-code(
      name: inv.seller.name,
      iban: iban,
      bic: bic,
      amount: inv.totals.due,
      message: reference,
      size: 23mm,
      alt: words.scan,
    )
    align(center, stack(spacing: 2.5mm, code, text(size: 8pt, fill: muted, words.scan)))
  },
)

#invoice(
  kind: if is-credit { "credit-note" } else { "invoice" },
  number: invoice-number,
  issued: data.issued,
  due: if not is-credit { data.due },
  delivered: optional(data, "delivered"),
  preceding: optional(data, "corrects"),
  buyer-reference: optional(data, "buyer_reference"),
  currency: data.currency,
  seller: company,
  buyer: (
    ..address,
    vat-id: optional(data, "vat_id"),
    email: optional(data, "email"),
    electronic-address: optional(data, "electronic_address"),
  ),
  deliver-to: if optional(data, "delivered") != none { address },
  // The means 97 is "clearing between partners".
  payment: if is-credit { (means: "97", terms: words.credited) } else {
    (..bank, account-name: company.name, reference: invoice-number, terms: (words.pay-by)(day(data.due)))
  },
  lines: lines,
  inv => {
    assert(inv.totals.gross >= 0, message: "only the rounding of VAT makes the total negative; split the invoice")
    for tax in inv.taxes {
      assert(tax.category != "exempt" or tax.reason != none, message: "an exempt line needs a vat_reason for the page")
    }
    show: letterhead.with(
      words: words,
      kind: words.at(inv.kind),
      number: inv.number,
      date: inv.issued,
      recipient: (inv.buyer.name, inv.buyer.street, town(inv.buyer), data.country),
      facts: (
        (words.number, inv.number),
        (words.issued, day(inv.issued)),
        (words.corrects, inv.preceding.map(earlier => earlier.number).join()),
        (words.delivered, day(inv.delivered)),
        (words.due, day(inv.due)),
        (words.your-reference, inv.buyer-reference),
        (words.your-vat-id, inv.buyer.vat-id),
      ),
    )
    // For `--sum total`, patterns and `semel doc list`.
    export(net: sign * inv.totals.net, vat: sign * inv.totals.vat, total: sign * inv.totals.gross)
    items(inv)
    totals(inv)
    block(breakable: false, width: 100%, above: 8mm, fill: tint, inset: (x: 7pt, y: 10pt), {
      if is-credit { inv.payment.terms } else { how-to-pay(inv) }
    })
  },
)
