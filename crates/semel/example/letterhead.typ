// What the invoice and the statement share. Put your own name, colours and bank details here.

#let company = (
  name: "Alder & Finch",
  trade: "Printers and bookbinders",
  address: "14 Tanner’s Yard, Dublin 8, Ireland",
  email: "accounts@alderfinch.example",
  vat: "IE 0000000X",
  iban: "IE00 TEST 0000 0000 0000 00",
)

#let accent = rgb("#17493f")
#let gold = rgb("#c8963e")
#let tint = rgb("#f1f5f2")
#let hairline = 0.4pt + rgb("#c9d3cd")
#let muted = rgb("#56615c")

// Writes a `decimal` as 1,234.50. It never rounds, so a unit price of 0.125 keeps its third place.
#let money(amount) = {
  let (whole, fraction, ..) = (str(calc.abs(amount)) + ".").split(".")
  let rest = "." + fraction + "0" * calc.max(0, 2 - fraction.len())
  while whole.len() > 3 {
    rest = "," + whole.slice(-3) + rest
    whole = whole.slice(0, -3)
  }
  if amount < 0 { "−" } + whole + rest
}

// Writes 2026-03-01 as 1 March 2026.
#let long-date(iso) = {
  let (year, month, day) = iso.split("-").map(int)
  datetime(year: year, month: month, day: day).display("[day padding:none] [month repr:long] [year]")
}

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

// The page, with the sender, the recipient's address and a list of (name, value) facts.
#let letterhead(kind: "", number: "", recipient: (), facts: (), body) = {
  set document(title: kind + " " + number, author: company.name)
  set text(font: "Libertinus Serif", size: 10.5pt, fill: rgb("#1b211e"))
  set page(
    paper: "a4",
    margin: (x: 22mm, top: 26mm, bottom: 28mm),
    background: place(top, rect(width: 100%, height: 7mm, fill: accent, stroke: (bottom: 1.5pt + gold))),
    footer: pad(x: 7pt, {
      set text(size: 8.5pt, fill: muted)
      company.name + " · " + company.address + " · VAT " + company.vat
      h(1fr)
      context isolated(number) + " · " + counter(page).display("1 / 1", both: true)
    }),
  )
  set table(inset: (x: 7pt, y: 7.5pt), stroke: (x: none, top: none, bottom: hairline))
  show heading: set text(size: 30pt, weight: "regular", fill: accent)

  grid(
    columns: (1fr, 1fr),
    align: (left + bottom, right + bottom),
    inset: (x: 7pt),
    heading(kind),
    {
      text(size: 16pt, weight: "bold", fill: accent, company.name)
      linebreak()
      text(fill: muted, company.trade)
    },
  )
  v(14mm)
  grid(
    columns: (1fr, 1fr),
    inset: (x: 7pt),
    {
      caption("To")
      linebreak()
      text(size: 13pt, fill: accent, isolated(recipient.first()))
      linebreak()
      recipient.slice(1).filter(line => line != "").map(isolated).join("\n")
    },
    grid(
      columns: (1fr, 42mm),
      align: right + bottom,
      row-gutter: 8pt,
      ..for (name, value) in facts { (caption(name), isolated(value)) },
    ),
  )
  v(12mm)
  body
}
