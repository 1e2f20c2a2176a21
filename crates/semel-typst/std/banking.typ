// Accounts, references and amounts, with their check digits.
#import "values.typ": fail, groups, plain, split-digits, to-code, to-decimal

// ISO 7064, MOD 97-10: the first four characters go last, and a letter counts as 10 to 35.
#let remainder-97(code) = array(bytes(code.slice(4) + code.slice(0, 4))).fold(0, (rest, byte) => {
  calc.rem(if byte < 65 { rest * 10 + byte - 48 } else { rest * 100 + byte - 55 }, 97)
})

// The Swiss "modulo 10, recursive".
#let check-digit-10(digits) = {
  let carry = digits
    .clusters()
    .fold(0, (carry, digit) => (0, 9, 4, 6, 8, 2, 7, 1, 3, 5).at(calc.rem(carry + int(digit), 10)))
  str(calc.rem(10 - carry, 10))
}

#let iban-pattern = regex("^[A-Z]{2}[0-9]{2}[A-Z0-9]{11,30}$")
#let checked-iban(value) = {
  let iban = to-code(value, "the IBAN").trim("IBAN", at: start).trim(":", at: start).replace("-", "")
  if iban == "" { fail("the IBAN is blank") }
  if iban-pattern not in iban {
    fail(repr(value) + " is not an IBAN, which has two letters, two digits, and 11 to 30 more of either")
  }
  if remainder-97(iban) != 1 {
    fail("the check digits of the IBAN " + repr(value) + " do not match; it has a typing error")
  }
  iban
}

/// Checks an IBAN, and writes it in groups of four.
#let format-iban(iban) = groups(checked-iban(iban), 4)

#let creditor-pattern = regex("^RF[0-9]{2}[A-Z0-9]{1,21}$")
#let checked-creditor-reference(value) = {
  let reference = to-code(value, "the reference")
  if creditor-pattern not in reference {
    fail(
      repr(value)
        + " is not a creditor reference, which begins with RF; "
        + "make one with creditor-reference(), or give the text as the message",
    )
  }
  if remainder-97(reference) != 1 { fail("the check digits of the reference " + repr(value) + " do not match") }
  reference
}

/// Makes an ISO 11649 reference from up to 21 letters and digits, such as an invoice's number without its punctuation.
#let creditor-reference(value) = {
  let body = to-code(value, "the reference").replace(regex("[-/._]"), "")
  if regex("^[A-Z0-9]{1,21}$") not in body {
    fail("a creditor reference is made from 1 to 21 of A to Z and 0 to 9, and not from " + repr(value))
  }
  groups("RF" + str(198 - remainder-97("RF00" + body)).slice(1) + body, 4)
}

#let checked-qr-reference(value) = {
  let reference = to-code(value, "the reference")
  if regex("^[0-9]{27}$") not in reference or reference.trim("0") == "" {
    fail(repr(value) + " is not a QR reference of 27 digits, which a QR-IBAN needs; make one with qr-reference()")
  }
  if check-digit-10(reference.slice(0, 26)) != reference.last() {
    fail("the check digit of the reference " + repr(value) + " does not match")
  }
  reference
}

/// Makes a Swiss QR reference from up to 26 digits.
#let qr-reference(value) = {
  let digits = to-code(value, "the reference")
  if regex("^[0-9]{1,26}$") not in digits or digits.trim("0") == "" {
    fail("a QR reference is made from 1 to 26 digits that are not all zero, and not from " + repr(value))
  }
  digits = "0" * (26 - digits.len()) + digits
  digits.slice(0, 2) + " " + groups(digits.slice(2) + check-digit-10(digits), 5)
}

// An amount as a payment code holds it. It is never rounded, or the code would ask for another sum than the page.
#let payable(value) = {
  let amount = to-decimal(value, "the amount")
  let (whole, cents) = split-digits(amount, 2)
  if amount <= 0 or whole.len() > 9 {
    fail("the amount is " + plain(amount) + ", but a payment code takes 0.01 to 999999999.99")
  }
  if cents.len() > 2 { fail("the amount " + plain(amount) + " has more than two decimal places; round it first") }
  whole + "." + cents
}
