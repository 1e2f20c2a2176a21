//! File names made from a record's fields.

use std::fmt;

use serde_json::value::RawValue;

use super::{Pattern, PatternError};
use crate::key::{is_device, is_unsafe};
use crate::{Failure, OutputKey};

/// A [`Pattern`] for file names, such as `{issued:%Y/%m}/{key}.pdf`.
///
/// A value is always text within one part of the path: whatever is unsafe in it becomes `_`. The extension `.pdf` is
/// added unless the pattern ends with it.
#[derive(Clone, Debug)]
pub struct NamePattern {
    pattern: Pattern,
    extension: &'static str,
}

impl NamePattern {
    /// Reads a pattern.
    pub fn new(pattern: &str) -> Result<Self, PatternError> {
        Pattern::new(pattern)?.try_into()
    }

    /// The names of its fields, for a caller that spells them as the records do.
    pub fn fields_mut(&mut self) -> impl Iterator<Item = &mut String> {
        self.pattern.fields_mut()
    }

    /// The name for one record.
    pub fn name_for(&self, key: &str, record: &RawValue) -> Result<String, Failure> {
        let name = self.pattern.fill(key, record, |value| value.replace(is_unsafe, "_"));
        let name = name.map_err(|cause| Failure::invalid(format!("no file name can be made: {cause}")))?;
        Ok((name + self.extension).split('/').map(tame).collect::<Vec<_>>().join("/"))
    }
}

impl TryFrom<Pattern> for NamePattern {
    type Error = PatternError;

    fn try_from(pattern: Pattern) -> Result<Self, PatternError> {
        if pattern.is_constant() {
            return Err(PatternError::Constant(pattern.to_string()));
        }
        let sample = pattern.sample();
        let extension = if sample.to_ascii_lowercase().ends_with(".pdf") { "" } else { ".pdf" };
        OutputKey::new(sample + extension)?;
        Ok(Self { pattern, extension })
    }
}

impl fmt::Display for NamePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.pattern, self.extension)
    }
}

/// Keeps a part from being hidden, taken for a command's option, shortened by Windows, or opened as a device.
pub(super) fn tame(part: &str) -> String {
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
    fn a_date_is_formatted_and_may_make_folders() {
        let record = r#"{"issued":"2026-03-02","a:b":"c","due":"soon"}"#;
        assert_eq!(name("{issued:%Y/%m}/{a:b}", "1", record).unwrap(), "2026/03/c.pdf");
        assert!(name("{due:%Y}", "1", record).unwrap_err().message.contains("`due`, \"soon\" is not a date"));
        assert_eq!(NamePattern::new("{issued:%H}").unwrap_err(), PatternError::Format("%H".into()));
    }

    #[test]
    fn patterns_that_cannot_work_are_refused() {
        for pattern in ["{key", "key}", "{}", "{a}}", "same.pdf", "../{key}", "/{key}", "semel-{key}", "a:{key}"] {
            assert!(NamePattern::new(pattern).is_err(), "{pattern}");
        }
    }
}
