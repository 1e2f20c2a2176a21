//! File names made from a record's fields.

use std::fmt;

use serde_json::value::RawValue;

use super::{Object, text};
use crate::key::{is_device, is_unsafe};
use crate::{Failure, KeyError, OutputKey};

/// A pattern such as `{customer}/{key}.pdf`: `{key}` is the business key, and any other name is a field.
///
/// A value is always text within one part of the path: whatever is unsafe in it becomes `_`. The extension `.pdf` is
/// added unless the pattern ends with it.
#[derive(Clone, Debug)]
pub struct NamePattern(Vec<Piece>);

#[derive(Clone, Debug)]
enum Piece {
    Text(String),
    Key,
    Field(String),
}

/// Why a text is not a [`NamePattern`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PatternError {
    /// A brace has no partner, or a pair holds nothing.
    #[error("the name pattern {0:?} has a stray or empty brace; write fields like {{customer}}/{{key}}.pdf")]
    Braces(String),
    /// It names no field, so every document would get the same name.
    #[error("the name pattern {0:?} gives every document the same name; put {{key}} or a {{field}} in it")]
    Constant(String),
    /// No value could make it a safe path.
    #[error("the name pattern gives no usable names: {0}")]
    Unsafe(#[from] KeyError),
}

impl NamePattern {
    /// Reads a pattern.
    pub fn new(pattern: &str) -> Result<Self, PatternError> {
        let mut pieces = Vec::new();
        let mut sample = String::new();
        for (index, part) in pattern.split('{').enumerate() {
            let literal = match part.split_once('}') {
                None if index == 0 => part,
                Some((field, literal)) if index > 0 && !field.trim().is_empty() && !literal.contains('}') => {
                    pieces.push(if field.trim() == "key" { Piece::Key } else { Piece::Field(field.trim().into()) });
                    sample.push('x');
                    literal
                }
                _ => return Err(PatternError::Braces(pattern.into())),
            };
            pieces.push(Piece::Text(literal.into()));
            sample.push_str(literal);
        }
        if pieces.len() == 1 {
            return Err(PatternError::Constant(pattern.into()));
        }
        let extension = if sample.to_ascii_lowercase().ends_with(".pdf") { "" } else { ".pdf" };
        pieces.push(Piece::Text(extension.into()));
        OutputKey::new(sample + extension)?;
        Ok(Self(pieces))
    }

    /// The names of its fields, for a caller that spells them as the records do.
    pub fn fields_mut(&mut self) -> impl Iterator<Item = &mut String> {
        self.0.iter_mut().filter_map(|piece| if let Piece::Field(name) = piece { Some(name) } else { None })
    }

    /// The name for one record.
    pub fn name_for(&self, key: &str, record: &RawValue) -> Result<String, Failure> {
        let mut fields = None;
        let mut name = String::new();
        for piece in &self.0 {
            let value = match piece {
                Piece::Text(literal) => {
                    name.push_str(literal);
                    continue;
                }
                Piece::Key => key.into(),
                Piece::Field(path) => {
                    let fields = fields.get_or_insert_with(|| Object::of(record));
                    let fault = |cause| Failure::invalid(format!("no file name can be made: {cause}"));
                    let value = fields.find(path).ok_or_else(|| fault(fields.lacks(path)))?;
                    let value = text(value).filter(|text| !text.trim().is_empty());
                    value.ok_or_else(|| fault(format!("`{path}` is empty, or is a list or object")))?
                }
            };
            name.extend(value.chars().map(|character| if is_unsafe(character) { '_' } else { character }));
        }
        Ok(name.split('/').map(tame).collect::<Vec<_>>().join("/"))
    }
}

impl fmt::Display for NamePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|piece| match piece {
            Piece::Text(literal) => f.write_str(literal),
            Piece::Key => f.write_str("{key}"),
            Piece::Field(path) => write!(f, "{{{path}}}"),
        })
    }
}

/// Keeps a part from being hidden, taken for a command's option, shortened by Windows, or opened as a device.
fn tame(part: &str) -> String {
    let mut part = part.to_owned();
    if part.starts_with(['.', '-', ' ']) {
        part.replace_range(..1, "_");
    }
    if part.ends_with(['.', ' ']) {
        part.replace_range(part.len() - 1.., "_");
    }
    if is_device(&part) {
        part.insert(0, '_');
    }
    part
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(pattern: &str, key: &str, record: &str) -> Result<String, Failure> {
        NamePattern::new(pattern).unwrap().name_for(key, serde_json::from_str(record).unwrap())
    }

    #[test]
    fn values_stay_inside_one_part_of_the_path() {
        let cases = [
            ("INV/2026/7", "INV_2026_7.pdf"),
            ("../../etc", "_._.._etc.pdf"),
            ("a:b\n", "a_b_.pdf"),
            ("-rf", "_rf.pdf"),
            ("CON", "_CON.pdf"),
            ("00731", "00731.pdf"),
            ("1E5", "1E5.pdf"),
            ("请求书", "请求书.pdf"),
        ];
        for (key, expected) in cases {
            assert_eq!(name("{key}", key, "{}").unwrap(), expected);
        }
        assert_eq!(name("{a}/{key}.PDF", "1", r#"{"a":".."}"#).unwrap(), "__/1.PDF");
        assert_eq!(name("{a}/{key}", "1", r#"{"a":"Acme Ltd."}"#).unwrap(), "Acme Ltd_/1.pdf");
    }

    #[test]
    fn fields_are_found_by_path_and_keep_their_spelling() {
        let record = r#"{"c":{"n":12345678901234567890},"e":"","l":[1]}"#;
        assert_eq!(name("{c.n}", "1", record).unwrap(), "12345678901234567890.pdf");
        assert!(name("{nope}", "1", record).unwrap_err().message.ends_with("the fields are: c, e, l"));
        assert!(name("{e}", "1", record).is_err());
        assert!(name("{l}", "1", record).is_err());
    }

    #[test]
    fn patterns_that_cannot_work_are_refused() {
        for pattern in ["{key", "key}", "{}", "{a}}", "same.pdf", "../{key}", "/{key}", "semel-{key}", "a:{key}"] {
            assert!(NamePattern::new(pattern).is_err(), "{pattern}");
        }
    }
}
