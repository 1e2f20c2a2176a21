// The receipt and payment part of a Swiss QR-bill. All measures are those of SIX's guidelines and style guide.
#import "address.typ": on-paper
#import "codes.typ": payment-picture
#import "swiss-data.typ": checked-bill
#import "values.typ": fail, groups, groups-from-end, one-of

#let languages = ("de", "fr", "it", "en")
#let headings = (
  receipt: ("Empfangsschein", "Récépissé", "Ricevuta", "Receipt"),
  payment: ("Zahlteil", "Section paiement", "Sezione pagamento", "Payment part"),
  account: ("Konto / Zahlbar an", "Compte / Payable à", "Conto / Pagabile a", "Account / Payable to"),
  reference: ("Referenz", "Référence", "Riferimento", "Reference"),
  more: (
    "Zusätzliche Informationen",
    "Informations supplémentaires",
    "Informazioni supplementari",
    "Additional information",
  ),
  debtor: ("Zahlbar durch", "Payable par", "Pagabile da", "Payable by"),
  blank: (
    "Zahlbar durch (Name/Adresse)",
    "Payable par (nom/adresse)",
    "Pagabile da (nome/indirizzo)",
    "Payable by (name/address)",
  ),
  currency: ("Währung", "Monnaie", "Valuta", "Currency"),
  amount: ("Betrag", "Montant", "Importo", "Amount"),
  acceptance: ("Annahmestelle", "Point de dépôt", "Punto di accettazione", "Acceptance point"),
)
#let allowed-fonts = regex("(?i)^(Arial|Frutiger|Helvetica|Liberation Sans)")

#let at(x, y, body) = place(top + left, dx: x, dy: y, body)

// Lines are `pitch` apart whatever their size, and the first begins at the top of its section.
#let lines(pitch, width, body) = block(width: width, {
  set text(top-edge: 0.75 * pitch, bottom-edge: -0.25 * pitch)
  body
})

#let caption(size, words) = text(size: size, weight: "bold", words)

// Typst never cuts a word, so one that is wider than its section would leave it.
#let breakable(line) = (
  line.split(" ").map(word => if word.len() > 18 { groups(word, 6, separator: "\u{200b}") } else { word }).join(" ")
)

// The corner marks of a field that the payer fills in.
#let blank-field(width, height) = box(width: width, height: height, {
  for (x, across) in ((0mm, 3mm), (width, -3mm)) {
    for (y, down) in ((0mm, 3mm), (height, -3mm)) {
      at(0mm, 0mm, curve(
        stroke: 0.75pt + black,
        fill: none,
        curve.move((x + across, y)),
        curve.line((x, y)),
        curve.line((x, y + down)),
      ))
    }
  }
})

#let address-lines(party, with-street) = (
  party.name,
  if with-street { (party.street + " " + party.building).trim() } else { "" },
  if party.country != "CH" { party.country + "-" } + party.postcode + " " + party.city,
)

// An information section. A `style` is (heading size, value size, line pitch, with streets).
#let information(bill, words, width, style, more, blank) = {
  let (heading-size, size, pitch, with-street) = style
  let reference = if bill.kind == "QRR" { groups-from-end(bill.reference, 5) } else { groups(bill.reference, 4) }
  let entry(name, values) = {
    let values = values.filter(value => value not in (none, ""))
    if values != () {
      (caption(heading-size, name) + "\n" + text(size: size, values.map(breakable).join("\n")),)
    } else { () }
  }
  let entries = (
    ..entry(words.account, (groups(bill.iban, 4), ..address-lines(bill.creditor, with-street))),
    ..entry(words.reference, (reference,)),
    ..entry(words.more, more),
    ..if bill.debtor == none { (caption(heading-size, words.blank) + v(1pt) + blank,) } else {
      entry(words.debtor, address-lines(bill.debtor, with-street))
    },
  )
  lines(pitch, width, stack(spacing: pitch, ..entries))
}

#let first-that-fits(height, styles, section) = {
  let style = styles.find(style => measure(section(style)).height <= height)
  if style == none { fail("the names and addresses are too long for the QR-bill; shorten them") }
  section(style)
}

#let amount-section(bill, words, heading-size, size, pitch, amount-x, blank) = {
  let column(name, value) = lines(pitch, auto, caption(heading-size, name) + "\n" + text(size: size, value))
  at(0mm, 0mm, column(words.currency, bill.currency))
  if bill.amount == "" {
    at(amount-x, 0mm, column(words.amount, ""))
    blank
  } else {
    let (whole, cents) = bill.amount.split(".")
    at(amount-x, 0mm, column(words.amount, groups-from-end(whole, 3) + "." + cents))
  }
}

#let receipt(bill, words) = {
  at(5mm, 5mm, lines(11pt, 52mm, caption(11pt, words.receipt)))
  // The guidelines let a receipt that is short of room leave out the streets.
  let styles = ((6pt, 8pt, 9pt, true), (6pt, 8pt, 9pt, false), (6pt, 7pt, 8pt, false))
  at(5mm, 12mm, first-that-fits(56mm, styles, style => information(bill, words, 52mm, style, (), blank-field(
    52mm,
    20mm,
  ))))
  at(5mm, 68mm, block(width: 52mm, amount-section(bill, words, 6pt, 8pt, 11pt, 12mm, at(22mm, 1mm, blank-field(
    30mm,
    10mm,
  )))))
  at(5mm, 82mm, lines(8pt, 52mm, align(right, caption(6pt, words.acceptance))))
}

// A black square of 6 mm in a white one of 7 mm, with the cross in the proportions of the flag.
#let swiss-cross = for (width, height, fill) in (
  (7, 7, white),
  (6, 6, black),
  (3.89, 1.17, white),
  (1.17, 3.89, white),
) {
  at((46 - width) * 0.5mm, (46 - height) * 0.5mm, box(width: width * 1mm, height: height * 1mm, fill: fill))
}

// One line, with the procedure's name in bold. The code holds all of it.
#let alternative(line) = {
  let name = line.find(regex("^[^/:; ]*"))
  let rest = line.slice(name.len()).clusters()
  let shown(count) = text(
    size: 7pt,
    text(weight: "bold", name) + rest.slice(0, count).join() + if count < rest.len() { "..." },
  )
  let count = range(rest.len(), 0, step: -1).find(count => measure(shown(count)).width <= 138mm)
  shown(if count == none { 0 } else { count })
}

#let payment-part(bill, words) = {
  at(67mm, 5mm, lines(11pt, 51mm, caption(11pt, words.payment)))
  at(67mm, 17mm, block(width: 46mm, height: 46mm, {
    at(0mm, 0mm, payment-picture(bill.payload, 46mm, "Swiss QR Code"))
    swiss-cross
  }))
  at(67mm, 68mm, block(width: 51mm, amount-section(bill, words, 8pt, 10pt, 13pt, 15mm, at(11mm, 5mm, blank-field(
    40mm,
    15mm,
  )))))
  let styles = ((8pt, 10pt, 11pt, true), (7pt, 9pt, 10pt, true), (6pt, 8pt, 9pt, true))
  at(118mm, 5mm, first-that-fits(85mm, styles, style => {
    information(bill, words, 87mm, style, (bill.message, bill.billing), blank-field(65mm, 25mm))
  }))
  at(67mm, 90mm, lines(8pt, 138mm, bill.alternatives.map(alternative).join("\n")))
}

// Drawn, since none of the fonts that are allowed has scissors. They point along the x axis from the origin.
#let scissors = box(width: 0mm, height: 0mm, for side in (-1, 1) {
  at(-0.6mm, side * 1mm - 0.6mm, box(width: 1.2mm, height: 1.2mm, radius: 50%, stroke: 0.6pt + black))
  at(0mm, 0mm, curve(stroke: 0.8pt + black, fill: none, curve.move((0.55mm, side * 0.75mm)), curve.line((
    4.2mm,
    side * -0.9mm,
  ))))
})

#let cutting-marks = {
  at(0mm, 0mm, box(width: 210mm, height: 0mm, stroke: (top: 0.5pt + black)))
  at(62mm, 0mm, box(width: 0mm, height: 105mm, stroke: (left: 0.5pt + black)))
  at(6mm, 0mm, scissors)
  at(62mm, 6mm, rotate(90deg, scissors))
}

#let bottom-margin(width, height) = {
  let margin = if type(page.margin) == dictionary { page.margin.at("bottom", default: auto) } else { page.margin }
  if margin == auto { return calc.min(width, height) * 2.5 / 21 }
  let margin = margin + 0% + 0pt
  margin.length.to-absolute() + margin.ratio * height
}

/// A QR-bill at the foot of this page, or of the next if this one has no room. `creditor` and `debtor` have a name,
/// street, building, postcode, city and country. Without an `amount` or a `debtor` it has a field to fill in.
#let swiss-qr-bill(
  iban: none,
  creditor: none,
  amount: none,
  currency: "CHF",
  debtor: none,
  reference: none,
  message: none,
  billing: none,
  alternatives: (),
  language: auto,
  font: "Liberation Sans",
  perforated: false,
) = {
  let bill = checked-bill(iban, creditor, amount, currency, debtor, reference, message, billing, alternatives)
  let chosen = if language != auto {
    one-of(
      if type(language) == str { lower(language).split(regex("[-_]")).first() },
      "the language of a QR-bill",
      languages,
    )
  }
  if type(font) != str or allowed-fonts not in font {
    fail("a QR-bill is set in Arial, Frutiger, Helvetica or Liberation Sans, and not in " + repr(font))
  }
  context {
    let language = if chosen != none { chosen } else if text.lang in languages { text.lang } else { "en" }
    let words = headings.pairs().map(((key, all)) => (key, all.at(languages.position(it => it == language)))).to-dict()
    let (width, height) = if page.flipped { (page.height, page.width) } else { (page.width, page.height) }
    if auto in (width, height) or width < 209.9mm or height < 104.9mm {
      fail("a QR-bill needs a page of at least 210 by 105 mm, such as A4")
    }
    set text(font: font, lang: language, dir: ltr, size: 10pt, fill: black, weight: "regular", style: "normal")
    set text(tracking: 0pt, hyphenate: false, ligatures: false, overhang: false, number-type: auto)
    set par(leading: 0pt, spacing: 0pt, justify: false, first-line-indent: 0pt, hanging-indent: 0pt)
    set block(spacing: 0pt, inset: 0pt, outset: 0pt, fill: none, stroke: none)
    set align(top + left)
    let stands-alone = height < 110mm
    let slip = block(width: 210mm, height: 105mm, fill: white, context {
      receipt(bill, words)
      payment-part(bill, words)
      if not perforated { cutting-marks }
    })
    let room = if stands-alone { 0mm } else { calc.max(0mm, 107mm - bottom-margin(width, height)) }
    place(bottom, float: true, scope: "parent", clearance: 0mm, block(width: 100%, height: room, {
      [#metadata(none)<semel-qr-bill>]
      on-paper(width - 210mm, height - 105mm, slip)
    }))
  }
}

/// For a page's footer, which must not print on the slip: `body`, except on a page that has a QR-bill.
#let unless-qr-bill(body) = context {
  if query(<semel-qr-bill>).all(bill => bill.location().page() != here().page()) { body }
}
