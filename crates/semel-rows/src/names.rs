//! From a heading as someone typed it to the name that a template sees.

use std::collections::{HashMap, HashSet};

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use crate::Error;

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

/// A table's columns: the names that records use, and the names by which a person may ask for them.
#[derive(Clone, Debug)]
pub(crate) struct Columns {
    /// The name is empty for a column that is left out.
    pub(crate) names: Vec<String>,
    headings: Vec<String>,
    /// The line of the header.
    line: u64,
}

impl Columns {
    /// A heading that comes again gets a number: `amount`, `amount_2`.
    pub(crate) fn new(headings: Vec<String>, line: u64) -> Self {
        let mut names: Vec<String> = headings.iter().map(|heading| column_name(heading)).collect();
        let mut taken: HashSet<String> = names.iter().cloned().collect();
        let mut counts = HashMap::new();
        for name in names.iter_mut().filter(|name| !name.is_empty()) {
            let count = counts.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1);
            if *count > 1 {
                while !taken.insert(format!("{name}_{count}")) {
                    *count += 1;
                }
                *name = format!("{name}_{count}");
            }
        }
        Self { names, headings, line }
    }

    /// Without the names of any columns but `kept`.
    pub(crate) fn only(&self, kept: &[usize]) -> Self {
        let mut names = vec![String::new(); self.names.len()];
        kept.iter().for_each(|&index| names[index].clone_from(&self.names[index]));
        Self { names, ..self.clone() }
    }

    /// The columns that got a number, each with its heading and name.
    pub(crate) fn numbered(&self) -> impl Iterator<Item = (usize, &str, &str)> {
        let columns = self.named().map(|index| (index, &*self.headings[index], &*self.names[index]));
        columns.filter(|(_, heading, name)| column_name(heading) != *name)
    }

    pub(crate) fn named(&self) -> impl Iterator<Item = usize> {
        (0..self.names.len()).filter(|&index| !self.names[index].is_empty())
    }

    /// The column that is meant by `wanted`. Of several with one heading, `amount_1` means the first.
    pub(crate) fn position(&self, wanted: &str) -> Result<usize, Error> {
        let with_form = |texts: &[String], form: &str| -> Vec<usize> {
            self.named().filter(|&index| matching_form(&texts[index]) == form).collect()
        };
        let form = matching_form(wanted);
        let found = match with_form(&self.headings, &form)[..] {
            [] => with_form(&self.names, &form).first().copied().or_else(|| {
                let namesakes = with_form(&self.headings, form.strip_suffix('1')?);
                (namesakes.len() > 1).then(|| namesakes[0])
            }),
            [index] => Some(index),
            ref namesakes @ [first, second, ..] => {
                // `Amount (€)` is clear beside `Amount ($)`, but not beside `Amount (€)`, nor `Amount` beside either.
                let is_exact = |&&index: &&usize| self.headings[index] == wanted.trim() && !wanted.ends_with(in_word);
                let mut exact = namesakes.iter().filter(is_exact);
                let (Some(&index), None) = (exact.next(), exact.next()) else {
                    let [first, second] = [first, second].map(|index| self.headings[index].clone());
                    return Err(Error::SameName { line: self.line, first, second });
                };
                Some(index)
            }
        };
        found.ok_or_else(|| Error::NoColumn {
            name: wanted.to_owned(),
            columns: self.named().map(|index| self.names[index].clone()).collect(),
        })
    }
}
