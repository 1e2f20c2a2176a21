// Arguments, from the forms in which records hold them. Each `name` is what a message calls the value.
#import "invoice.typ": plain, read-date, read-number

// semel's native functions. Any other Typst has none.
#let native = dictionary(sys).at("semel", default: none)

#let fail(message) = panic(message)

#let is-blank(value) = value == none or (type(value) == str and value.trim() == "")

#let iso(day) = day.display("[year]-[month]-[day]")

#let to-decimal(value, name) = {
  if type(value) == decimal { return value }
  if is-blank(value) { fail(name + " is blank") }
  let number = read-number(if type(value) == str { value.trim() } else { value })
  if number == none {
    fail(name + " is " + repr(value) + "; write a number like 1234.50, of up to 15 digits and 12 decimals")
  }
  number
}

#let to-date(value, name) = {
  if type(value) == datetime and value.year() != none { return value }
  if is-blank(value) { fail(name + " is blank") }
  let day = read-date(if type(value) == str { value.trim() } else { value })
  if day == none { fail(name + " is " + repr(value) + "; write a day that exists, like 2026-12-31") }
  day
}

// One line of text. A line break would move every later field of a payment code.
#let spaces = regex("[\\s\\p{Cc}]+")
#let to-line(value, name, longest, required: false) = {
  if value != none and type(value) not in (str, int) { fail(name + " must be text, but is " + repr(value)) }
  let line = if value == none { "" } else { str(value).replace(spaces, " ").trim().normalize() }
  if required and line == "" { fail(name + " is blank") }
  let length = line.codepoints().len()
  if length > longest { fail(name + " has " + str(length) + " characters, and at most " + str(longest) + " fit") }
  line
}

// Capitals without spaces, as accounts, references and codes are compared.
#let to-code(value, name) = upper(to-line(value, name, 100).replace(" ", ""))

#let one-of(value, name, choices) = {
  if value not in choices {
    fail(name + " is " + repr(value) + "; choose " + choices.map(repr).join(", ", last: " or "))
  }
  value
}

#let check-keys(given, name, known) = {
  if type(given) != dictionary { fail(name + " must be a dictionary with " + known.join(", ")) }
  let other = given.keys().find(key => key not in known)
  if other != none { fail(name + " has no key " + repr(other) + "; its keys are " + known.join(", ")) }
}

// The whole digits and the fraction of a number without its sign, which has `places` digits or all that matter.
#let split-digits(number, places) = {
  let (whole, fraction, ..) = (str(calc.abs(number)) + ".").split(".")
  fraction = fraction.trim("0", at: end)
  (whole, fraction + "0" * calc.max(0, places - fraction.len()))
}

#let groups(characters, size, separator: " ") = characters.clusters().chunks(size).map(array.join).join(separator)

#let groups-from-end(characters, size, separator: " ") = groups(characters.rev(), size, separator: separator).rev()
