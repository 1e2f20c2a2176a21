#import "values.typ": check-keys, fail, is-blank, one-of

// Where the address goes, measured from the top left of the sheet, with room for the sheet to slip in its envelope.
#let windows = (
  "din-5008-a": (x: 25mm, y: 44.7mm, width: 80mm, height: 27.3mm),
  "din-5008-b": (x: 25mm, y: 62.7mm, width: 80mm, height: 27.3mm),
  "ch-left": (x: 22mm, y: 50mm, width: 80mm, height: 30mm),
  "ch-right": (x: 118mm, y: 55mm, width: 80mm, height: 30mm),
  "fr": (x: 110mm, y: 48mm, width: 85mm, height: 30mm),
  "uk": (x: 22mm, y: 50mm, width: 80mm, height: 28mm),
  "us": (x: 0.875in, y: 2.25in, width: 4in, height: 1in),
)
// Sorting machines read nothing smaller.
#let smallest = 8pt
#let break-points = regex("[ \u{200b}-]")

// Puts `body` at a place on the current sheet, whatever the margins and containers. It takes no room.
#let on-paper(x, y, body) = place(top + left, context {
  let origin = here().position()
  place(top + left, dx: x - origin.x, dy: y - origin.y, body)
})

/// Puts an address where an envelope's window shows it, with a small line for the `sender` above. It takes no room.
/// Blank lines are left out, and the text is set smaller if it has to be.
#let address-window(lines, window: "din-5008-b", sender: none) = {
  let area = if type(window) == dictionary { window } else { windows.at(one-of(window, "the window", windows.keys())) }
  check-keys(area, "the window", ("x", "y", "width", "height"))
  if area.len() < 4 or area.values().any(value => type(value) != length) {
    fail("a window of your own needs the lengths x, y, width and height")
  }
  if type(lines) != array { fail("the address must be an array of lines, but is " + repr(lines)) }
  let lines = lines.filter(line => not is-blank(line)).map(line => if type(line) == int { str(line) } else { line })
  if lines == () { fail("the address is blank") }

  on-paper(area.x, area.y, context {
    set align(top + left)
    set par(justify: false, first-line-indent: 0pt, leading: 0.2em)
    set text(top-edge: 0.75em, bottom-edge: -0.25em, hyphenate: false)
    if not is-blank(sender) {
      let line = text(size: 7pt, sender)
      if measure(line).width > area.width { fail("the sender's line is wider than the window; shorten it") }
      place(top + left, dy: -5mm, block(width: area.width, line))
    }
    // A word is never cut, so the longest may decide the size.
    let words = lines
      .filter(line => type(line) == str)
      .map(line => line.split(break-points))
      .flatten()
      .filter(word => word.len() > 20)
    let address(size) = block(width: area.width, text(size: size, lines.join(linebreak())))
    let fits(size) = (
      measure(address(size)).height <= area.height
        and words.all(word => measure(text(size: size, word)).width <= area.width)
    )
    let size = text.size
    while not fits(size) {
      if size <= smallest { fail("the address does not fit the envelope's window, even at 8 pt; shorten it") }
      size = calc.max(smallest, size - 0.5pt)
    }
    address(size)
  })
}
