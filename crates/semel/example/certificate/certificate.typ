// A certificate, made from one row of certificates.csv.
// Preview: semel packages vendor certificate.typ && typst watch certificate.typ --package-path packages
#import "@semel/std:1.0.0": date, number, qr

#let school = (
  name: "Alder & Finch",
  initials: "A&F",
  // The code leads here, followed by the certificate's number.
  register: "https://alderfinch.example/certificates/",
)
#let accent = rgb("#17493f")
#let gold = rgb("#c8963e")
#let paper = rgb("#fdfbf5")
#let muted = rgb("#56615c")

#let languages = (
  en: (
    locale: "en-IE",
    school: "School of Printing and Bookbinding",
    title: "Certificate",
    before: "This is to certify that",
    after: "has successfully completed the course",
    hours: hours => hours + " hours of instruction",
    signer: "Head of the school",
    verify: "Scan to verify",
  ),
  de: (
    locale: "de-DE",
    school: "Schule für Druck und Buchbinderei",
    title: "Zertifikat",
    before: "Hiermit bestätigen wir, dass",
    after: "den folgenden Kurs erfolgreich abgeschlossen hat",
    hours: hours => hours + " Unterrichtsstunden",
    signer: "Schulleitung",
    verify: "Echtheit prüfen",
  ),
  fr: (
    locale: "fr-FR",
    school: "École d’imprimerie et de reliure",
    title: "Certificat",
    before: "Le présent certificat atteste que",
    after: "a suivi avec succès la formation",
    hours: hours => hours + " heures de formation",
    signer: "La direction de l’école",
    verify: "Scanner pour vérifier",
  ),
)

#let data = json("data.json")
#let optional(column) = if data.at(column, default: "") != "" { data.at(column) }
#for column in ("name", "course") { assert(optional(column) != none, message: column + " is blank") }

#let language = if optional("language") == none { "en" } else {
  lower(data.language).trim().split(regex("[-_]")).first()
}
#assert(language in languages, message: "the language " + language + " is not one of " + languages.keys().join(", "))
#let words = languages.at(language)

// Text at the largest size at which it fits a field of this height, so that the page never grows.
#let fitted(height, size, column, ..style) = block(height: height, width: 210mm, layout(field => {
  let set-in(size, words) = text(size: size, hyphenate: false, ..style, words)
  let fits(size) = (
    measure(set-in(size, data.at(column)), width: field.width).height <= field.height - 8mm
      and data.at(column).split().all(word => measure(set-in(size, word)).width <= field.width)
  )
  let fitting = range(20, 6, step: -1).map(step => size * step / 20).find(fits)
  assert(fitting != none, message: "the " + column + " is too long for the certificate")
  block(height: field.height, align(center + horizon, set-in(fitting, data.at(column))))
}))

#let diamond(size, fill) = polygon(fill: fill, (size / 2, 0mm), (size, size / 2), (size / 2, size), (0mm, size / 2))
#let border = {
  place(center + horizon, rect(width: 100% - 18mm, height: 100% - 18mm, stroke: 2.2mm + accent))
  place(center + horizon, rect(width: 100% - 26mm, height: 100% - 26mm, stroke: 0.7pt + gold))
  for x in (13mm, 100% - 13mm) {
    for y in (13mm, 100% - 13mm) { place(top + left, dx: x - 2mm, dy: y - 2mm, diamond(4mm, gold)) }
  }
}
#let seal = pdf.artifact(box(width: 30mm, height: 30mm, {
  let point(n) = {
    let radius = if calc.even(n) { 15mm } else { 13.8mm }
    (15mm + radius * calc.sin(n * 5deg), 15mm + radius * calc.cos(n * 5deg))
  }
  place(top + left, polygon(fill: gold, ..range(72).map(point)))
  place(center + horizon, circle(radius: 12mm, fill: accent))
  place(center + horizon, circle(radius: 10.8mm, stroke: 0.5pt + gold))
  place(center + horizon, text(size: 20pt, style: "italic", fill: paper, school.initials))
}))

#set document(title: words.title + " " + data.certificate, author: school.name)
#set text(font: "Libertinus Serif", size: 13pt, fill: rgb("#1b211e"), lang: language)
#set page(paper: "a4", flipped: true, margin: (x: 32mm, top: 29mm, bottom: 24mm), fill: paper, background: border)
#set par(leading: 0.4em, spacing: 0pt)
#set block(spacing: 0pt)
#set align(center)
#show heading: set text(size: 50pt, weight: "regular", tracking: 0.02em, fill: accent)
#show heading: set block(above: 13mm, below: 7mm)

#block(text(size: 15pt, weight: "bold", tracking: 0.16em, fill: accent, upper(school.name)))
#block(above: 3mm, text(size: 11pt, fill: muted, words.school))
#heading(words.title)
#pdf.artifact(grid(
  columns: 3,
  align: horizon,
  gutter: 3mm,
  line(length: 32mm, stroke: 0.6pt + gold), diamond(2.6mm, gold), line(length: 32mm, stroke: 0.6pt + gold),
))
#block(above: 9mm, below: 2mm, text(fill: muted, words.before))
#fitted(24mm, 40pt, "name", style: "italic", fill: accent)
#block(above: 2mm, below: 1mm, text(fill: muted, words.after))
#fitted(18mm, 21pt, "course")
#block(text(size: 11pt, fill: muted, {
  if optional("hours") != none { (words.hours)(number(data.hours, locale: words.locale)) + "  ·  " }
  date(data.completed, locale: words.locale)
}))

#v(1fr)
#set text(size: 9pt, fill: muted)
#let escaped(word) = word.replace(regex("[^A-Za-z0-9._~-]"), found => {
  array(bytes(found.text)).map(byte => "%" + str(256 + byte, base: 16).slice(1)).join()
})
#grid(
  columns: (70mm, 1fr, 70mm),
  align: center + bottom,
  stack(spacing: 2.5mm, line(length: 60mm, stroke: 0.5pt + muted), words.signer),
  seal,
  stack(
    spacing: 2.5mm,
    qr(school.register + escaped(data.certificate), size: 19mm, alt: words.verify),
    words.verify + " · " + data.certificate,
  ),
)
