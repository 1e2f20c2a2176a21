// `invoice` reads an invoice's facts, computes its totals once, and hands the same figures to the page and to semel.
//
// A `place` names an argument in messages, with `{}` for the key: "seller.{}", "{} of line 3".

#let zero = decimal(0)
#let one = decimal(1)
#let hundred = decimal(100)

#let fail(place, key, problem) = panic("invoice: " + place.replace("{}", key) + " " + problem)

// Typst writes a minus as U+2212, which no other program reads as one.
#let plain(number) = str(number).replace("\u{2212}", "-")

// Single values. Each reader answers `none` for what it cannot read, and sees no place, so that Typst can reuse its
// answer for a value that comes again.

#let simple-number = regex("^-?[0-9]{1,15}(?:\\.[0-9]{1,12})?$")
#let spaces = regex("\\s")
#let number-spellings = (
  // (spelling, group separators, decimal separator)
  (regex("^-?[0-9]{1,3}(?:[ '’][0-9]{3})+(?:[.,][0-9]+)?$"), regex("[ '’]"), ","),
  (regex("^-?[1-9][0-9]{0,2}(?:,[0-9]{2,3})*,[0-9]{3}\\.[0-9]+$|^-?[1-9][0-9]{0,2}(?:,[0-9]{3}){2,}$"), ",", "."),
  (regex("^-?[1-9][0-9]{0,2}(?:\\.[0-9]{3})+,[0-9]+$|^-?[1-9][0-9]{0,2}(?:\\.[0-9]{3}){2,}$"), ".", ","),
  (regex("^-?[0-9]*[.,]?[0-9]+$"), " ", ","),
)
#let thousands-or-decimals = regex("^-?[1-9][0-9]{0,2},[0-9]{3}$")

// The digits of a number in any common spelling. "1,234" has two readings, so it has none.
#let respell(text) = {
  let text = text.replace("\u{2212}", "-").replace(spaces, " ").trim("+", at: start, repeat: false)
  if thousands-or-decimals in text { return none }
  for (spelling, group, point) in number-spellings {
    if spelling not in text { continue }
    let (whole, ..fraction) = text.replace(group, "").replace(point, ".").split(".")
    if whole in ("", "-") { whole += "0" }
    let fraction = fraction.at(0, default: "").trim("0", at: end)
    let digits = if fraction == "" { whole } else { whole + "." + fraction }
    return if simple-number in digits { digits }
  }
}

#let read-number(value) = {
  if type(value) == float {
    if value.is-nan() or calc.abs(value) >= 1e15 { return none }
    // A float holds 15 digits. What follows them is the noise of someone's arithmetic, as in 0.30000000000000004.
    let digits = calc.min(12, 15 - str(int(calc.abs(value))).len())
    value = if calc.abs(value) < 1e-12 { zero } else { calc.round(decimal(plain(value)), digits: digits) }
  } else if type(value) == decimal {
    value = calc.round(value, digits: 12)
  }
  if type(value) in (int, decimal) { value = plain(value) } else if type(value) != str { return none }
  if simple-number not in value { value = respell(value) }
  if value == none { return none }
  decimal(if "." in value { value.trim("0", at: end).trim(".", at: end) } else { value })
}

#let read-percent(value) = {
  let percent = read-number(if type(value) == str { value.trim("%", at: end, repeat: false).trim() } else { value })
  if percent != none and percent >= zero and percent <= hundred { percent }
}

// A spreadsheet stores 19% as 0.19, which would pass for a rate of 0.19%.
#let read-rate(value) = {
  let rate = read-percent(value)
  if rate != none and (rate == zero or rate >= one or type(value) == str and value.ends-with("%")) { rate }
}

#let year-first = regex("^([0-9]{4})[-/.]([0-9]{1,2})[-/.]([0-9]{1,2})(?:[T ][0-9]{1,2}:[0-9]{2}.*)?$")
#let day-first = regex("^([0-9]{1,2})\\. ?([0-9]{1,2})\\. ?([0-9]{4})(?: [0-9]{1,2}:[0-9]{2}.*)?$")
#let unseparated = regex("^([0-9]{4})([0-9]{2})([0-9]{2})$")

#let read-date(value) = {
  let (year, month, day) = if type(value) == datetime and value.year() != none {
    (value.year(), value.month(), value.day())
  } else if type(value) in (str, int) {
    let text = str(value)
    let found = text.match(year-first)
    if found == none { found = text.match(unseparated) }
    if found != none { found.captures.map(int) } else {
      found = text.match(day-first)
      if found == none { return none }
      found.captures.rev().map(int)
    }
  } else { return none }
  if year < 1900 or month < 1 or month > 12 or day < 1 { return none }
  let is-leap = calc.rem(year, 4) == 0 and (calc.rem(year, 100) != 0 or calc.rem(year, 400) == 0)
  let days = (31, if is-leap { 29 } else { 28 }, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31).at(month - 1)
  if day <= days { datetime(year: year, month: month, day: day) }
}

#let read-text(value) = {
  if type(value) == str { value } else if type(value) in (int, decimal) { plain(value) } else if type(value) == float {
    let number = read-number(value)
    if number != none { plain(number) }
  }
}

#let punctuation = regex("[\\s.-]")

// Reads a code of the given shape, whatever its letter case and its spaces.
#let code-reader(shape) = {
  let shape = regex("^(?:" + shape + ")$")
  value => if type(value) in (str, int) {
    let code = upper(str(value)).replace(spaces, "")
    if shape in code { code }
  }
}

#let iban-shape = regex("^[A-Z]{2}[0-9]{2}[A-Z0-9]{11,30}$")

#let read-iban(value) = {
  if type(value) != str { return none }
  let iban = upper(value).replace(punctuation, "")
  if iban-shape not in iban { return none }
  let rest = 0
  for byte in bytes(iban.slice(4) + iban.slice(0, 4)) {
    rest = calc.rem(if byte < 65 { rest * 10 + byte - 48 } else { rest * 100 + byte - 55 }, 97)
  }
  if rest == 1 { iban }
}

// Switzerland's is the one VAT number whose punctuation belongs to it.
#let read-vat-id(value) = if type(value) in (str, int) {
  let id = upper(str(value))
  if id.starts-with("CHE") { id } else { id.replace(punctuation, "") }
}

// Reads one of the keys of `words` as its value.
#let word-reader(words) = value => if type(value) in (str, int) {
  words.at(lower(str(value)).replace(" ", "-").replace("_", "-"), default: none)
}

// From (meaning: "its other spellings") to (spelling: meaning).
#let spellings(meanings) = {
  let words = (:)
  for (meaning, others) in meanings {
    for word in (lower(meaning), ..others.split()) { words.insert(word, meaning) }
  }
  words
}

#let categories = (
  standard: "s",
  zero: "z zero-rated",
  exempt: "e",
  reverse-charge: "ae",
  intra-community: "k",
  export: "g",
  outside-scope: "o",
  igic: "l",
  ipsi: "m",
)
#let taxed-categories = ("standard", "igic", "ipsi")
#let reasonless-categories = ("zero", ..taxed-categories)

#let kinds = (
  invoice: "380",
  credit-note: "381 creditnote",
  corrected: "384",
  partial: "326",
  prepayment: "386",
  self-billed: "389",
)

// Words come before codes: "Stk" is German for a piece, while the code STK is a cigarette.
#let read-unit-word = word-reader(spellings((
  C62: "unit units each ea x einheit unité unités",
  H87: "piece pieces pc pcs stück stk st pièce pièces pce",
  MIN: "minute minutes minuten",
  HUR: "hour hours h hr hrs stunde stunden std heure heures",
  DAY: "days d tag tage jour jours j",
  WEE: "week weeks woche wochen semaine semaines",
  MON: "month months monat monate mois",
  ANN: "year years jahr jahre an ans année années",
  GRM: "g",
  KGM: "kg",
  TNE: "t",
  MTR: "m",
  KMT: "km",
  MTK: "m2 m² qm",
  MTQ: "m3 m³",
  MLT: "ml",
  LTR: "l litre litres liter liters",
  KWH: "",
  MWH: "",
  SET: "sets satz",
  PR: "pair pairs paar paire paires",
  XBX: "box boxes karton carton",
  XPK: "pack packs package paket packung paquet",
  XPX: "pallet pallets palette paletten palettes",
  XRO: "roll rolls rolle rollen rouleau",
  XBO: "bottle bottles flasche flaschen bouteille bouteilles",
  LS: "flat lump-sum pauschal pauschale psch forfait",
)))
#let read-unit-code = code-reader("[A-Z0-9]{2,3}")
#let read-unit(value) = {
  let unit = read-unit-word(if type(value) == str { value.trim(".", at: end) } else { value })
  if unit != none { unit } else { read-unit-code(value) }
}

#let read-means-word = word-reader(spellings((transfer: "credit-transfer", direct-debit: "", card: "", cash: "")))
#let read-means-code = code-reader("[0-9]{1,2}|ZZZ")
#let read-means(value) = {
  let means = read-means-word(value)
  if means != none { means } else { read-means-code(value) }
}

// What a key takes: its reader, and the words for what that wants. `nested` values are read by their own functions.
#let takes = (
  text: (read-text, "text"),
  number: (
    read-number,
    "a number such as 1234.50, of up to 15 digits and 12 decimals; 1,234 could be 1234 or 1.234, so write one of these",
  ),
  percent: (read-percent, "a percentage from 0 to 100"),
  rate: (read-rate, "a VAT rate in percent, such as 19 or 5.5; one below 1 needs its sign, as in 0.9%"),
  date: (read-date, "a date such as 2026-03-31 or 31.03.2026"),
  country: (code-reader("[A-Z]{2}|1A"), "a country's code of two letters, such as DE"),
  currency: (code-reader("[A-Z]{3}"), "a currency's code of three letters, such as EUR"),
  code: (code-reader("[A-Z0-9-]+"), "a code of letters and digits"),
  iban: (read-iban, "an IBAN with the right check digits"),
  bic: (code-reader("[A-Z0-9]{8}|[A-Z0-9]{11}"), "a BIC of 8 or 11 characters"),
  card: (code-reader("[0-9]{4,6}"), "the last four to six digits of a card's number"),
  gtin: (code-reader("[0-9]{8}|[0-9]{12,14}"), "a GTIN of 8, 12, 13 or 14 digits"),
  digits: (word-reader(("0": 0, "1": 1, "2": 2, "3": 3, "4": 4)), "a number of decimals from 0 to 4"),
  vat-id: (read-vat-id, "a VAT number"),
  unit: (read-unit, "a unit such as piece, hour or kg, or a code such as C62; any other word goes in unit-name"),
  means: (read-means, "transfer, direct-debit, card, cash or a code of UNTDID 4461"),
  kind: (word-reader(spellings(kinds)), "one of " + kinds.keys().join(", ")),
  category: (word-reader(spellings(categories)), "one of " + categories.keys().join(", ")),
  nested: (none, none),
)

// Dictionaries

// The keys of one kind of dictionary, from (what they take: "their names").
#let form(required: (), ..keys) = {
  let (readers, blank) = ((:), (:))
  for (taken, names) in keys.named() {
    for name in names.split() {
      readers.insert(name, takes.at(taken))
      blank.insert(name, none)
    }
  }
  (readers: readers, blank: blank, required: required)
}

// Reads a dictionary into one that has every key of its form. A form is too large to be hashed for each call, as an
// argument would be, so it is captured.
#let reader(form) = (given, place) => {
  if type(given) != dictionary {
    let name = place.replace(".{}", "").replace("{} of ", "")
    fail("{}", name, "must be a dictionary with keys from " + form.readers.keys().join(", "))
  }
  let values = form.blank
  for (key, value) in given {
    if key not in values { fail(place, key, "is unknown; the keys are " + values.keys().sorted().join(", ")) }
    if type(value) == str { value = value.trim() }
    if value == none or value == "" { continue }
    let (read, wanted) = form.readers.at(key)
    let result = if read == none or wanted == "text" and type(value) == str { value } else { read(value) }
    if result == none {
      let shown = if key == "card" { "" } else if type(value) == content { "is content, but " } else {
        "is " + repr(value) + ", but "
      }
      fail(place, key, shown + "must be " + wanted)
    }
    values.at(key) = result
  }
  for key in form.required {
    if values.at(key) == none { fail(place, key, "is missing") }
  }
  values
}

#let is-absent(value) = value == none or type(value) == str and value.trim() == ""

// A dictionary of empty cells is as absent as one empty cell.
#let is-blank(given) = is-absent(given) or type(given) == dictionary and given.values().all(is-absent)

#let listed(given) = (if type(given) == array { given } else { (given,) }).filter(item => not is-blank(item))

#let address = "street street-2 postcode city region"
#let vat-keys = (rate: "vat", category: "vat-category", code: "vat-reason-code")

#let read-arguments = reader(form(
  required: ("number", "issued", "currency", "seller", "buyer", "lines"),
  text: "number buyer-reference order contract project accounting vat-reason",
  date: "issued due delivered",
  currency: "currency",
  kind: "kind",
  digits: "digits",
  number: "prepaid round-to total",
  nested: "seller buyer payee tax-representative deliver-to period preceding payment notes lines discounts charges "
    + "vat-currency",
  ..vat-keys,
))
#let read-party = reader(form(
  required: ("name",),
  text: "name trading-name tax-id legal-id legal-info id electronic-address contact phone email " + address,
  country: "country",
  vat-id: "vat-id",
))
#let read-payee = reader(form(required: ("name",), text: "name id legal-id"))
#let read-representative = reader(form(
  required: ("name",),
  text: "name " + address,
  country: "country",
  vat-id: "vat-id",
))
#let read-destination = reader(form(text: "name " + address, country: "country"))
#let read-dates = reader(form(date: "start end"))
#let read-preceding = reader(form(required: ("number",), text: "number", date: "issued"))
#let read-note = reader(form(text: "text", code: "subject"))
#let read-exchange = reader(form(required: ("currency",), currency: "currency", number: "rate"))
#let read-payment = reader(form(
  means: "means",
  iban: "iban debtor-iban",
  bic: "bic",
  card: "card",
  code: "creditor-id",
  text: "account account-name reference terms mandate",
))
#let read-line = reader(form(
  required: ("name", "price"),
  text: "id name description unit-name vat-reason item-id buyer-item-id order-line accounting note",
  number: "quantity price per amount",
  unit: "unit",
  gtin: "gtin",
  nested: "discounts charges period",
  ..vat-keys,
))
#let read-line-adjustment = reader(form(number: "amount", percent: "percent", text: "reason", code: "reason-code"))
#let read-adjustment = reader(form(
  number: "amount",
  percent: "percent",
  text: "reason vat-reason",
  ..vat-keys,
  code: "reason-code vat-reason-code",
))

#let scheme-prefix = regex("^([0-9]{4}): *(.+)$")

// "0208:0123456749" becomes the identifier, which a page prints, and its scheme.
#let with-schemes(party) = {
  for key in ("id", "legal-id") {
    let found = if party.at(key) != none { party.at(key).match(scheme-prefix) }
    party.insert(key + "-scheme", if found != none { found.captures.first() })
    if found != none { party.at(key) = found.captures.last() }
  }
  party
}

#let period-of(given, place) = if not is-blank(given) {
  let period = read-dates(given, place)
  if period.start != none and period.end != none and period.end < period.start {
    fail(place, "end", "is before the period's start")
  }
  period
}

#let payment-of(given) = {
  let payment = read-payment(if given == none { (:) } else { given }, "payment.{}")
  if payment.iban != none and payment.account != none { fail("payment.{}", "account", "cannot be given with an iban") }
  if payment.means == none {
    payment.means = if payment.mandate != none { "direct-debit" } else if payment.card != none { "card" } else if (
      payment.iban != none or payment.account != none
    ) { "transfer" }
  }
  payment
}

// Arithmetic. Every rounding is half away from zero, so that a credit note mirrors its invoice.

// The currencies of ISO 4217 that do not have two decimals.
#let unusual-digits = spellings((
  "0": "bif clp djf gnf isk jpy kmf krw pyg rwf ugx uyi vnd vuv xaf xof xpf",
  "3": "bhd iqd jod kwd lyd omr tnd",
  "4": "clf uyw",
))
#let digits-of(currency) = int(unusual-digits.at(lower(currency), default: "2"))

#let check-digits(amount, digits, place, key) = if calc.round(amount, digits: digits) != amount {
  fail(place, key, "is " + plain(amount) + ", but amounts on this invoice have " + str(digits) + " decimals")
}

// The VAT of a line, a discount or a charge, from its own keys and the invoice's.
#let vat-of(own, default, place) = {
  let (rate, category, reason, code) = own
  let (default-rate, default-category, default-reason, default-code) = default
  let is-own-category = category != none and category != default-category
  if rate == none and (category == none or category in taxed-categories or not is-own-category) { rate = default-rate }
  if category == none { category = default-category }
  let is-taxed = if category == none { rate != none and rate > zero } else { category in taxed-categories }
  if reason == none and code == none and not is-taxed and category != "zero" {
    if default-category == none or not is-own-category { (reason, code) = (default-reason, default-code) }
  }
  let has-reason = reason != none or code != none
  if category == none { category = if is-taxed { "standard" } else if has-reason { "exempt" } else { "zero" } }

  if rate == none and (is-taxed or category == "zero" and "zero" not in (own.at(1), default-category)) {
    fail(place, "vat", "is missing; give the rate in percent, or 0")
  }
  if not is-taxed and rate != none and rate > zero {
    fail(place, "vat", "is " + plain(rate) + "%, but the vat-category " + category + " has no VAT")
  }
  if category == "standard" and rate == zero {
    fail(place, "vat", "is 0, but the vat-category standard has a rate; use zero or exempt")
  }
  if has-reason and category in reasonless-categories {
    fail(place, "vat-reason", "explains why there is no VAT, which does not fit the vat-category " + category)
  }
  if not is-taxed { rate = if category != "outside-scope" { zero } }
  (key: category + " " + repr(rate), category: category, rate: rate, reason: reason, reason-code: code)
}

#let vat-keys-of(values) = (values.vat, values.vat-category, values.vat-reason, values.vat-reason-code)

// Discounts or charges as they were given, each with its place. Those of nothing are left out.
#let adjustments-of(given, read, noun, suffix, digits) = {
  let found = ()
  for (index, item) in listed(given).enumerate(start: 1) {
    let place = "{} of " + noun + " " + str(index) + suffix
    if type(item) != dictionary {
      item = if type(item) == str and item.trim().ends-with("%") { (percent: item) } else { (amount: item) }
    }
    let item = read(item, place)
    if item.amount == zero { item.amount = none }
    if item.percent == zero { item.percent = none }
    if item.amount != none {
      if item.percent != none { fail(place, "amount", "cannot be given with a percent") }
      if item.amount < zero { fail(place, "amount", "is negative; write a " + noun + " without a sign") }
      check-digits(item.amount, digits, place, "amount")
    } else if item.percent == none { continue }
    found.push((item, index, place))
  }
  found
}

#let priced(item, base, digits) = (
  amount: if item.percent == none { item.amount } else { calc.round(base * item.percent / hundred, digits: digits) },
  percent: item.percent,
  base: if item.percent != none { base },
  reason: item.reason,
  reason-code: item.reason-code,
)

#let sum-of(items) = items.map(item => item.amount).sum(default: zero)

// A line with its net amount, and its VAT.
#let line-of(given, number, default-vat, digits) = {
  let suffix = " of line " + str(number)
  let place = "{}" + suffix
  let line = read-line(given, place)
  if line.id == none { line.id = str(number) }
  if line.quantity == none {
    // A line that has the key but no value has lost its quantity, and 1 would be a guess.
    if "quantity" in given and line.amount == none { fail(place, "quantity", "is empty") }
    line.quantity = one
  }
  if line.per == none { line.per = one } else if line.per <= zero { fail(place, "per", "must be above 0") }
  if line.unit == none { line.unit = "C62" } else if line.unit-name == none { line.unit-name = str(given.unit).trim() }
  if line.period != none { line.period = period-of(line.period, "period.{}" + suffix) }
  // EN 16931 has no negative prices, only negative quantities.
  if line.price < zero { (line.price, line.quantity) = (-line.price, -line.quantity) }

  // The float only tells whether the exact product would overflow.
  if calc.abs(float(line.quantity) * float(line.price)) / calc.min(1, float(line.per)) >= 1e15 {
    fail(place, "price", "times the quantity has more than 15 digits")
  }
  let base = calc.round(line.quantity * line.price / line.per, digits: digits)
  let amount = base
  for (key, noun, sign) in (("discounts", "discount", -1), ("charges", "charge", 1)) {
    let items = ()
    if line.at(key) != none {
      for (item, ..) in adjustments-of(line.at(key), read-line-adjustment, noun, suffix, digits) {
        items.push(priced(item, base, digits))
        amount += sign * items.last().amount
      }
    }
    line.at(key) = items
  }
  if line.amount != none and line.amount != amount {
    fail(place, "amount", "is " + plain(line.amount) + ", but its quantity and price give " + plain(amount))
  }
  line.amount = amount

  let own-vat = (line.vat, line.vat-category, line.remove("vat-reason"), line.remove("vat-reason-code"))
  let vat = vat-of(own-vat, default-vat, place)
  (line.vat, line.vat-category) = (vat.rate, vat.category)
  (line, vat)
}

// One of the invoice's own discounts or charges as pairs of a part and its VAT. `groups` are the lines' sums by VAT.
#let parts-of(item, is-discount, place, groups, default-vat, digits) = {
  let whole = groups.map(group => group.base).sum()
  if vat-keys-of(item).any(value => value != none) {
    let vat = vat-of(vat-keys-of(item), default-vat, place)
    if not is-discount { return ((priced(item, whole, digits), vat),) }
    let group = groups.find(group => group.key == vat.key)
    if group == none { fail(place, "vat", "is that of no line") }
    return ((priced(item, group.base, digits), vat),)
  }
  if groups.len() == 1 { return ((priced(item, whole, digits), groups.first()),) }
  let groups = groups.filter(group => group.base != zero)
  if item.percent != none { return groups.map(group => (priced(item, group.base, digits), group)) }

  if whole == zero or groups.any(group => (group.base < zero) != (whole < zero)) {
    fail(place, "vat", "is needed, because the lines' VAT rates have no shares by which to split the amount")
  }
  // Rounding the running sum, and not each share, makes the shares add up.
  let (parts, covered, given) = ((), zero, zero)
  for group in groups {
    covered += group.base
    let share = calc.round(item.amount * covered / whole, digits: digits) - given
    given += share
    if share != zero { parts.push((priced(item + (amount: share), none, digits), group)) }
  }
  parts
}

// EN 16931 has one entry for each category and rate, so that entry gathers the reasons.
#let with-reasons(group, vat) = {
  if vat.reason != none and vat.reason not in group.reasons { group.reasons.push(vat.reason) }
  if vat.reason-code != none {
    if group.reason-code not in (none, vat.reason-code) {
      let both = group.reason-code + " and " + vat.reason-code
      fail("{}", "vat-reason-code", "is both " + both + ", but an invoice has only one for each vat-category")
    }
    group.reason-code = vat.reason-code
  }
  group
}

#let new-group(vat) = vat + (base: zero, reason: none, reasons: ())

// The lines, discounts, charges and taxes.
#let figures-of(arguments, digits) = {
  if type(arguments.lines) != array or arguments.lines == () {
    fail("{}", "lines", "must be an array of at least one line; a single line needs a comma after it")
  }
  let default-vat = vat-keys-of(arguments)
  let (lines, groups) = ((), (:))
  for (number, given) in arguments.lines.enumerate(start: 1) {
    let (line, vat) = line-of(given, number, default-vat, digits)
    lines.push(line)
    if vat.key not in groups { groups.insert(vat.key, new-group(vat)) }
    groups.at(vat.key).base += line.amount
    if vat.reason != none or vat.reason-code != none { groups.at(vat.key) = with-reasons(groups.at(vat.key), vat) }
  }

  let by-rate(groups) = groups.values().sorted(key: group => if group.rate == none { zero } else { group.rate })
  let line-groups = by-rate(groups)
  let figures = (lines: lines, discounts: (), charges: ())
  for (key, noun, sign) in (("discounts", "discount", -1), ("charges", "charge", 1)) {
    for (item, number, place) in adjustments-of(arguments.at(key), read-adjustment, noun, "", digits) {
      for (part, vat) in parts-of(item, sign < 0, place, line-groups, default-vat, digits) {
        figures.at(key).push(part + (number: number, vat: vat.rate, vat-category: vat.category))
        groups.insert(vat.key, with-reasons(groups.at(vat.key, default: new-group(vat)), vat))
        groups.at(vat.key).base += sign * part.amount
      }
    }
  }

  figures.taxes = by-rate(groups).map(group => (
    category: group.category,
    rate: group.rate,
    base: group.base,
    amount: if group.rate == none { zero } else { calc.round(group.base * group.rate / hundred, digits: digits) },
    reason: if group.reasons != () { group.reasons.join("; ") },
    reason-code: group.reason-code,
  ))
  figures
}

#let totals-of(arguments, figures, digits) = {
  let (lines, discounts, charges) = (zero, sum-of(figures.discounts), sum-of(figures.charges))
  for line in figures.lines { lines += line.amount }
  let (net, vat) = (lines - discounts + charges, sum-of(figures.taxes))
  let gross = net + vat
  if arguments.total != none and arguments.total != gross {
    fail("{}", "total", "is " + plain(arguments.total) + ", but the lines and their VAT come to " + plain(gross))
  }
  if arguments.kind == "credit-note" and gross < zero {
    fail("{}", "lines", "come to " + plain(gross) + ", but a credit note states what it gives back without a minus")
  }
  let prepaid = if arguments.prepaid == none { zero } else { arguments.prepaid }
  check-digits(prepaid, digits, "{}", "prepaid")
  if prepaid < zero and gross >= zero { fail("{}", "prepaid", "is negative; write what was paid without a sign") }
  let due = gross - prepaid
  if arguments.round-to != none {
    if arguments.round-to <= zero { fail("{}", "round-to", "must be above 0") }
    check-digits(arguments.round-to, digits, "{}", "round-to")
    due = calc.round(due / arguments.round-to) * arguments.round-to
  }
  (
    lines: lines,
    discounts: discounts,
    charges: charges,
    net: net,
    vat: vat,
    gross: gross,
    prepaid: prepaid,
    rounding: due - (gross - prepaid),
    due: due,
  )
}

#let exchange-of(given, currency, vat) = if not is-blank(given) {
  let exchange = read-exchange(given, "vat-currency.{}")
  if exchange.currency == currency { return none }
  if exchange.rate == none or exchange.rate <= zero { fail("vat-currency.{}", "rate", "must be a number above 0") }
  // No amount of an electronic invoice has more than two decimals.
  exchange + (amount: calc.round(vat * exchange.rate, digits: calc.min(2, digits-of(exchange.currency))))
}

// A dictionary as semel reads it: numbers and dates as text, and nothing for what is absent.
#let encoded(values) = {
  let result = (:)
  for (key, value) in values {
    if value == none or value == () { continue }
    let kind = type(value)
    result.insert(key, if kind == str { value } else if kind == decimal {
      str(value).replace("\u{2212}", "-")
    } else if kind == datetime { value.display() } else if kind == dictionary { encoded(value) } else if kind == array {
      value.map(encoded)
    } else { value })
  }
  result
}

/// Computes an invoice from its named arguments, and calls the last argument with the result to lay out the page.
/// Returns that page with the result as metadata, from which semel writes the electronic invoice.
#let invoice(..given) = {
  if given.pos().map(type) != (function,) {
    panic("invoice: every argument has a name but the last, a function that lays out the page: inv => [...]")
  }
  let arguments = read-arguments(given.named(), "{}")
  let digits = if arguments.digits == none { digits-of(arguments.currency) } else { arguments.digits }
  let figures = figures-of(arguments, digits)
  let totals = totals-of(arguments, figures, digits)
  let optional(key, read) = if not is-blank(arguments.at(key)) { read(arguments.at(key), key + ".{}") }
  let each(key, main, read) = listed(arguments.at(key)).map(item => {
    read(if type(item) == dictionary { item } else { ((main): item) }, key + ".{}")
  })
  let payee = optional("payee", read-payee)

  let result = (
    kind: if arguments.kind == none { "invoice" } else { arguments.kind },
    digits: digits,
    seller: with-schemes(read-party(arguments.seller, "seller.{}")),
    buyer: with-schemes(read-party(arguments.buyer, "buyer.{}")),
    payee: if payee != none { with-schemes(payee) },
    tax-representative: optional("tax-representative", read-representative),
    deliver-to: optional("deliver-to", read-destination),
    period: period-of(arguments.period, "period.{}"),
    preceding: each("preceding", "number", read-preceding),
    notes: each("notes", "text", read-note).filter(note => note.text != none),
    payment: payment-of(arguments.payment),
    ..figures,
    totals: totals,
    vat-currency: exchange-of(arguments.vat-currency, arguments.currency, totals.vat),
  )
  for key in "number issued due delivered currency buyer-reference order contract project accounting".split() {
    result.insert(key, arguments.at(key))
  }

  [#metadata((version: 1) + encoded(result))<semel-invoice>]
  given.pos().first()(result)
}
