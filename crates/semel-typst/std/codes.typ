#import "values.typ": fail, native, one-of

#let to-payload(value) = {
  if type(value) not in (str, int) { fail("a code holds text, but was given " + repr(value)) }
  if value == "" { fail("the text of the code is blank") }
  str(value)
}

// A square picture that `draw` makes with semel's native functions, or else a frame of its size.
#let picture(size, alt, draw) = if native == none {
  box(width: size, height: size, stroke: 0.5pt + black)
} else {
  box(image(draw(), format: "svg", width: size, height: size, alt: alt))
}

/// A QR code. Leave a margin of four modules around it. The `level` of error correction is "L", "M", "Q" or "H".
#let qr(data, size: 25mm, level: "M", alt: "QR code") = {
  let (data, level) = (to-payload(data), one-of(level, "the level", ("L", "M", "Q", "H")))
  picture(size, alt, () => native.qr(data, level, false))
}

/// A square Data Matrix (ECC 200). Leave a margin of one module around it.
#let data-matrix(data, size: 12mm, alt: "Data Matrix code") = {
  let data = to-payload(data)
  picture(size, alt, () => native.data-matrix(data))
}

// Both kinds of payment code ask for level M, and state their encoding in their own header.
#let payment-picture(payload, size, alt) = picture(size, alt, () => native.qr(payload, "M", true))
