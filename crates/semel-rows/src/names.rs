//! From a heading as someone typed it to the name that a template sees.

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

/// The name under which a table's column reaches the template: lower snake case.
///
/// ```
/// use semel_rows::column_name;
///
/// assert_eq!(column_name(" Invoice No. "), "invoice_no");
/// assert_eq!(column_name("unitPrice"), "unit_price");
/// assert_eq!(column_name("VAT %"), "vat_percent");
/// ```
pub fn column_name(heading: &str) -> String {
    if heading.trim() == "#" {
        return "number".into();
    }
    let mut name = String::with_capacity(heading.len());
    let mut previous = ' ';
    for letter in heading.replace('%', " percent ").nfkc() {
        if in_word(letter) {
            let starts_word = !in_word(previous) || (previous.is_lowercase() && letter.is_uppercase());
            if starts_word && !name.is_empty() {
                name.push('_');
            }
            name.extend(letter.to_lowercase());
        }
        previous = letter;
    }
    name
}

fn in_word(letter: char) -> bool {
    letter.is_alphanumeric() || is_combining_mark(letter)
}

/// Equal for two headings that differ only in case, spacing or punctuation.
pub(crate) fn matching_form(heading: &str) -> String {
    // Capitals, because `ß` and a final sigma have two lower cases.
    column_name(heading).replace('_', "").to_uppercase()
}

/// Which of `names` is meant by `wanted`.
pub(crate) fn position(names: &[String], wanted: &str) -> Result<usize, crate::Error> {
    let form = matching_form(wanted);
    names.iter().position(|name| !name.is_empty() && matching_form(name) == form).ok_or_else(|| {
        let columns = names.iter().filter(|name| !name.is_empty()).cloned().collect();
        crate::Error::NoColumn { name: wanted.to_owned(), columns }
    })
}
