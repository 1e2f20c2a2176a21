// Each function returns a string. Without a `locale` it returns content that follows the text's language and region.
#import "values.typ": fail, groups-from-end, is-blank, iso, native, one-of, split-digits, to-date, to-decimal

#let localized(locale, write) = {
  if locale == auto { return context write(text.lang + if text.region != none { "-" + text.region }) }
  if type(locale) != str { fail("the locale must be text like \"de-CH\", but is " + repr(locale)) }
  write(locale)
}

#let rounded(value, name, digits) = {
  if digits == auto { return to-decimal(value, name) }
  if type(digits) != int or digits < 0 or digits > 28 { fail("digits must be a whole number from 0 to 28") }
  calc.round(to-decimal(value, name), digits: digits)
}

#let plain-number(value, places) = {
  let (whole, fraction) = split-digits(value, places)
  if value < 0 { "\u{2212}" }
  groups-from-end(whole, 3, separator: ",")
  if fraction != "" { "." + fraction }
}

/// Writes a number with all its decimal places, or rounded to `digits`.
#let number(value, locale: auto, digits: auto) = {
  let (value, places) = (rounded(value, "the number", digits), if digits == auto { 0 } else { digits })
  localized(locale, locale => if native == none { plain-number(value, places) } else {
    native.number(value, places, locale)
  })
}

/// Writes 19 as 19%.
#let percent(value, locale: auto, digits: auto) = {
  let (value, places) = (rounded(value, "the percentage", digits), if digits == auto { 0 } else { digits })
  localized(locale, locale => if native == none { plain-number(value, places) + "%" } else {
    native.percent(value, places, locale)
  })
}

#let currency-pattern = regex("^[A-Z]{3}$")

/// Writes an amount with its currency's decimal places, and more where it has them. Only `digits` rounds.
/// The `unit` is "symbol", "code" or `none`.
#let money(amount, currency: none, locale: auto, unit: "symbol", digits: auto) = {
  let (amount, places) = (rounded(amount, "the amount", digits), if digits != auto { digits })
  let unit = one-of(unit, "the unit", ("symbol", "code", none))
  let code = if currency == none { "XXX" } else if type(currency) == str { upper(currency.trim()) } else { "" }
  if currency-pattern not in code {
    fail("the currency is " + if is-blank(currency) { "blank" } else { repr(currency) } + "; give a code like EUR")
  }
  if currency == none or unit == none { unit = "none" }
  localized(locale, locale => if native != none { native.money(amount, places, code, unit, locale) } else {
    if unit != "none" { code + "\u{a0}" }
    plain-number(amount, if places == none { 2 } else { places })
  })
}

/// Writes a day. The `length` is "full", "long", "medium", "short", or "month" for its month and year.
#let date(value, locale: auto, length: "long") = {
  let length = one-of(length, "the length", ("full", "long", "medium", "short", "month"))
  let is-month = length == "month" and type(value) == str and regex("^[0-9]{4}-[0-9]{2}$") in value.trim()
  let day = to-date(if is-month { value.trim() + "-01" } else { value }, "the date")
  localized(locale, locale => if native != none {
    native.date(day.year(), day.month(), day.day(), length, locale)
  } else {
    if length == "month" { day.display("[year]-[month]") } else { iso(day) }
  })
}
