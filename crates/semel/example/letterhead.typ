// What the invoice and the statement share. Put your own name, colours and bank details here.
#import "@semel/std:1.0.0": address-window, format-iban

// These are the keys of a seller in `invoice(...)`.
#let company = (
  name: "Alder & Finch Ltd",
  trading-name: "Alder & Finch",
  street: "14 Tanner’s Yard",
  postcode: "D08 X0X0",
  city: "Dublin",
  country: "IE",
  vat-id: "IE0000000W",
  legal-id: "000000",
  contact: "Accounts",
  phone: "+353 20 910 0000",
  email: "accounts@alderfinch.example",
  electronic-address: "9935:IE0000000W",
)
#let bank = (iban: "IE75 TEST 0000 0000 0000 00", bic: "TESTIE2D")

#let accent = rgb("#17493f")
#let gold = rgb("#c8963e")
#let tint = rgb("#f1f5f2")
#let hairline = 0.4pt + rgb("#c9d3cd")
#let muted = rgb("#56615c")

// Hebrew or Arabic text would pull a number that follows it to its other side. A box keeps it to itself.
#let right-to-left = regex("[\u{590}-\u{8ff}\u{fb1d}-\u{fdff}\u{fe70}-\u{fefc}\\p{Bidi_Control}]")
#let isolated(words) = {
  if right-to-left not in words { return words }
  let first-letter = words.find(regex("\\p{L}"))
  box(text(dir: if first-letter != none and right-to-left in first-letter { rtl } else { ltr }, words))
}

// Typst never cuts a word, so one that is wider than its column would run into the next. This lets it break.
#let wrapping(words, longest) = {
  if words.len() <= longest { return isolated(words) }
  let cut(word) = word.clusters().chunks(longest).map(array.join).join("\u{200b}")
  isolated(words.split(" ").map(word => if word.len() > longest { cut(word) } else { word }).join(" "))
}

// A town with its postcode, in the order of its country.
#let town(party) = {
  let parts = (party.postcode, party.city).filter(part => part != none)
  if party.country in ("AU", "CA", "GB", "IE", "US") { parts.rev() } else { parts }.join(" ", default: "")
}

// Bold is kept for text that every document shares, so that its font is embedded from the cache.
#let caption(body) = text(size: 7.5pt, weight: "bold", tracking: 0.09em, fill: muted, upper(body))

// A table's head row, which every page repeats.
#let column-heads(..names) = table.header(..names.pos().map(caption), table.hline(stroke: 0.9pt + accent))

// The figure that the reader is looking for.
#let headline(name, figure) = block(width: 100%, fill: accent, inset: (x: 7pt, y: 10pt), {
  set text(fill: white, size: 13pt)
  name
  h(1fr)
  text(size: 15pt, figure)
})

#let small-print(words) = grid(
  columns: (1fr, 1fr, 52mm),
  inset: (x: 7pt, top: 7pt),
  stroke: (top: hairline),
  (company.name, company.street, town(company) + ", " + words.home).join("\n"),
  (company.email, company.phone, words.registered + " " + company.legal-id).join("\n"),
  ("IBAN " + format-iban(bank.iban), "BIC " + bank.bic, words.vat-id + " " + company.vat-id).join("\n"),
)

// The page, with the recipient's address in an envelope's window, and a list of (name, value) facts beside it.
#let letterhead(words: (:), kind: "", number: "", date: auto, recipient: (), facts: (), body) = {
  set document(title: kind + " " + number, author: company.name, date: date)
  set text(font: "Libertinus Serif", size: 10pt, fill: rgb("#1b211e"), lang: words.locale.slice(0, 2))
  set page(
    paper: "a4",
    margin: (left: 25mm - 7pt, right: 20mm - 7pt, top: 22mm, bottom: 34mm),
    background: place(top, rect(width: 100%, height: 7mm, fill: accent, stroke: (bottom: 1.5pt + gold))),
    footer-descent: 5mm,
    footer: {
      set text(size: 8pt, fill: muted)
      set par(leading: 0.5em, spacing: 5pt)
      let pages = context isolated(number) + " · " + counter(page).display("1 / 1", both: true)
      pad(x: 7pt, align(right, pages))
      small-print(words)
    },
  )
  set table(inset: (x: 7pt, y: 6.5pt), stroke: (x: none, top: none, bottom: hairline))
  show heading: set text(size: 28pt, weight: "regular", fill: accent)

  grid(
    columns: (2fr, 3fr),
    rows: 36mm,
    align: (left, right),
    inset: (x: 7pt),
    {
      text(size: 19pt, weight: "bold", fill: accent, company.trading-name)
      linebreak()
      text(fill: muted, words.trade)
    },
    heading(kind),
  )
  address-window(
    recipient.filter(line => line != none).map(line => wrapping(line, 36)),
    window: "din-5008-b",
    sender: text(fill: muted, (company.name, company.street, town(company)).join(" · ")),
  )
  // The empty column keeps what follows clear of the window.
  grid(
    columns: (84mm, 1fr),
    block(height: 33mm),
    grid(
      columns: (1fr, 42mm),
      align: right,
      inset: (right: 7pt),
      row-gutter: 7.5pt,
      ..for (name, value) in facts.filter(fact => fact.last() != none) {
        (pad(top: 1.7pt, caption(name)), wrapping(value, 19))
      },
    ),
  )
  v(2mm)
  body
}
