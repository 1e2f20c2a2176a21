#import "values.typ": fail, iso, plain

#let as-text(name, value) = {
  if value == none { return "" }
  if type(value) == str { return value }
  if type(value) in (int, decimal) { return plain(value) }
  if type(value) == bool { return repr(value) }
  if type(value) == datetime and value.year() != none {
    return iso(value) + if value.hour() != none { value.display("T[hour]:[minute]:[second]") }
  }
  let advice = if type(value) == float { "compute it with `decimal`, which is exact" } else {
    "give text, an integer, a decimal or a date"
  }
  fail("the export " + repr(name) + " is of the type " + str(type(value)) + "; " + advice)
}

/// Hands computed values to semel, as in `export(total: total)`. It shows nothing.
#let export(..values) = {
  if values.pos() != () { fail("every export needs a name, as in export(total: total)") }
  let texts = values.named().pairs().map(((name, value)) => (name, as-text(name, value))).to-dict()
  [#metadata(texts)<semel-export>]
}
