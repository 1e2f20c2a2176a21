// A payslip, made from the rows of payslips.csv that share a payslip number. It prints what payroll has worked out,
// and adds it up. The column `pin` is the PDF's password, and never reaches this template.
// Preview: semel packages vendor payslip.typ && typst watch payslip.typ --package-path packages
#import "@semel/std:1.0.0": address-window, date, export, money, number

#let company = (
  name: "Alder & Finch",
  address: "Alder & Finch Ltd · 14 Tanner’s Yard · Dublin D08 X0X0",
  email: "payroll@alderfinch.example",
)
#let accent = rgb("#17493f")
#let gold = rgb("#c8963e")
#let tint = rgb("#f1f5f2")
#let hairline = 0.4pt + rgb("#c9d3cd")
#let muted = rgb("#56615c")

#let languages = (
  en: (
    locale: "en-IE",
    payslip: "Payslip",
    private: "Private and confidential",
    number: "Number",
    employee-id: "Employee no.",
    position: "Position",
    tax-id: "Tax no.",
    paid: "Pay date",
    earning: "Earnings",
    deduction: "Deductions",
    hours: "Hours",
    rate: "Rate",
    amount: "This period",
    year: "Year to date",
    gross: "Gross pay",
    deducted: "Total deductions",
    net: "Net pay",
    account: "Paid to the account ending in",
    questions: "Please keep this payslip. Questions go to",
  ),
  de: (
    locale: "de-DE",
    payslip: "Entgeltabrechnung",
    private: "Persönlich und vertraulich",
    number: "Nummer",
    employee-id: "Personalnr.",
    position: "Tätigkeit",
    tax-id: "Steuernr.",
    paid: "Zahltag",
    earning: "Bezüge",
    deduction: "Abzüge",
    hours: "Stunden",
    rate: "Satz",
    amount: "Betrag",
    year: "Jahressumme",
    gross: "Bruttoentgelt",
    deducted: "Summe der Abzüge",
    net: "Auszahlung",
    account: "Überwiesen auf das Konto mit der Endung",
    questions: "Bitte bewahren Sie diese Abrechnung auf. Fragen beantwortet",
  ),
  fr: (
    locale: "fr-FR",
    payslip: "Bulletin de paie",
    private: "Personnel et confidentiel",
    number: "Numéro",
    employee-id: "Matricule",
    position: "Emploi",
    tax-id: "N° fiscal",
    paid: "Paiement",
    earning: "Rémunération",
    deduction: "Retenues",
    hours: "Heures",
    rate: "Taux",
    amount: "Montant",
    year: "Cumul annuel",
    gross: "Salaire brut",
    deducted: "Total des retenues",
    net: "Net à payer",
    account: "Viré sur le compte se terminant par",
    questions: "Conservez ce bulletin. Pour toute question, écrivez à",
  ),
)

#let data = json("data.json")
#let optional(row, column) = if row.at(column, default: "") != "" { row.at(column) }

// Rows of two people under one number would show each the other's pay.
#for column in "employee employee_id email period paid currency street city tax_id account".split() {
  let values = (data, ..data.lines).map(row => optional(row, column)).filter(it => it != none).dedup()
  if values.len() > 1 { panic("the lines of this payslip differ in " + column, ..values) }
}

#let language = if optional(data, "language") == none { "en" } else {
  lower(data.language).trim().split(regex("[-_]")).first()
}
#assert(language in languages, message: "the language " + language + " is not one of " + languages.keys().join(", "))
#let words = languages.at(language)
#let figure-of = money.with(currency: data.currency, unit: none, locale: words.locale)

#let kind-of(line) = lower(line.kind).trim()
#for line in data.lines {
  assert(
    kind-of(line) in ("earning", "deduction"),
    message: "the kind " + repr(line.kind) + " is neither earning nor deduction",
  )
}
#let lines-of(kind) = data.lines.filter(line => kind-of(line) == kind)
// A sum is left blank if one of its parts is.
#let total(kind, column) = if lines-of(kind).all(line => optional(line, column) != none) {
  lines-of(kind).map(line => decimal(line.at(column))).sum(default: decimal(0))
}
#assert(data.lines.all(line => optional(line, "amount") != none), message: "a line has no amount")
#let (gross, deducted) = (total("earning", "amount"), total("deduction", "amount"))
// Some payrolls export every deduction with a minus, which would raise the pay. One refund among others is fine.
#assert(
  deducted >= 0,
  message: "the deductions add up to less than zero; write them without a minus, and a larger refund as an earning",
)
#export(gross: gross, deductions: deducted, net: gross - deducted)

#let caption(body) = text(size: 7.5pt, weight: "bold", tracking: 0.09em, fill: muted, upper(body))
// Typst never cuts a word, so one that is wider than its column would run into the next. This lets it break.
#let wrapping(words, longest) = (
  words
    .split(" ")
    .map(word => {
      if word.len() > longest { word.clusters().chunks(longest).map(array.join).join("\u{200b}") } else { word }
    })
    .join(" ")
)

#let period = date(data.period, length: "month", locale: words.locale)
#set document(title: words.payslip + " " + period, author: company.name)
#set text(font: "Libertinus Serif", size: 10pt, fill: rgb("#1b211e"), lang: language)
#set page(
  paper: "a4",
  margin: (left: 25mm - 7pt, right: 20mm - 7pt, top: 22mm, bottom: 28mm),
  background: place(top, rect(width: 100%, height: 7mm, fill: accent, stroke: (bottom: 1.5pt + gold))),
  footer: block(width: 100%, inset: (x: 7pt, top: 7pt), stroke: (top: hairline), {
    set text(size: 8pt, fill: muted)
    words.questions + " " + company.email + "."
    h(1fr)
    context data.payslip + " · " + counter(page).display("1 / 1", both: true)
  }),
)
#show heading: set text(size: 28pt, weight: "regular", fill: accent)

#grid(
  columns: (1fr, 2fr),
  rows: 36mm,
  align: (left, right),
  inset: (x: 7pt),
  text(size: 19pt, weight: "bold", fill: accent, company.name) + linebreak() + text(fill: muted, words.private),
  heading(words.payslip) + text(size: 13pt, fill: muted, period),
)
#address-window(
  (data.employee, data.street, data.city).map(line => wrapping(line, 36)),
  sender: text(fill: muted, company.address),
)
// The empty column keeps what follows clear of the window. No figure shows through it.
#grid(
  columns: (84mm, 1fr),
  block(height: 33mm),
  grid(
    columns: (1fr, 42mm),
    align: right,
    inset: (right: 7pt),
    row-gutter: 7.5pt,
    ..for (name, value) in (
      (words.number, data.payslip),
      (words.paid, date(data.paid, locale: words.locale)),
      (words.employee-id, data.employee_id),
      (words.position, optional(data, "position")),
      (words.tax-id, optional(data, "tax_id")),
    ) { if value != none { (pad(top: 1.7pt, caption(name)), wrapping(value, 19)) } },
  ),
)

#let section(kind, sum-name) = if lines-of(kind) != () {
  let shown(write, value) = if value != none { write(value) }
  let has-hours = lines-of(kind).any(line => optional(line, "hours") != none or optional(line, "rate") != none)
  let heads = (words.at(kind), ..if has-hours { (words.hours, words.rate) } else { ("", "") }, words.amount, words.year)
  block(above: 8mm, table(
    columns: (1fr, 20mm, 22mm, 29mm, 31mm),
    align: (left, right, right, right, right),
    inset: (x: 7pt, y: 6.5pt),
    stroke: (x: none, top: none, bottom: hairline),
    table.header(..heads.map(caption), table.hline(stroke: 0.9pt + accent)),
    ..for line in lines-of(kind) {
      (
        wrapping(line.description, 28),
        shown(number.with(locale: words.locale), optional(line, "hours")),
        shown(figure-of, optional(line, "rate")),
        figure-of(line.amount),
        text(fill: muted, shown(figure-of, optional(line, "year_to_date"))),
      )
    },
    table.footer(
      repeat: false,
      ..(
        text(weight: "bold", sum-name),
        none,
        none,
        text(weight: "bold", figure-of(total(kind, "amount"))),
        text(fill: muted, shown(figure-of, total(kind, "year_to_date"))),
      ).map(table.cell.with(fill: tint, stroke: none)),
    ),
  ))
}
#section("earning", words.gross)
#section("deduction", words.deducted)

#block(breakable: false, above: 8mm, grid(
  columns: (1fr, 96mm),
  align: horizon,
  inset: (x: 7pt, y: 10pt),
  if optional(data, "account") != none {
    let characters = data.account.replace(" ", "").clusters()
    text(size: 9pt, fill: muted, words.account + " " + characters.slice(-calc.min(4, characters.len())).join())
  },
  grid.cell(fill: accent, {
    set text(fill: white, size: 13pt)
    words.net
    h(1fr)
    text(size: 15pt, figure-of(gross - deducted, unit: "code"))
  }),
))
