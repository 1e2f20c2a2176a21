//! Taking a password out of its record, before anything else sees that. No I/O, and no message quotes a value.

use serde_json::Value;
use serde_json::value::RawValue;

use super::{LINES, Object, Pattern, PatternError, is_empty, items, lines, text};
use crate::Failure;
use crate::finish::Password;

/// A [`Pattern`] for passwords, such as `{pin}`. Spaces around a value do not count.
#[derive(Clone, Debug)]
pub struct PasswordPattern {
    pattern: Pattern,
    fields: Vec<String>,
}

impl TryFrom<Pattern> for PasswordPattern {
    type Error = PatternError;

    fn try_from(mut pattern: Pattern) -> Result<Self, PatternError> {
        let fields: Vec<_> = pattern.fields_mut().map(|field| field.clone()).collect();
        if fields.is_empty() { Err(PatternError::PublicPassword) } else { Ok(Self { pattern, fields }) }
    }
}

impl PasswordPattern {
    /// The fields that it takes out of a record.
    pub fn fields(&self) -> &[String] {
        &self.fields
    }

    /// The record's password, and the record without the fields that it is made from, in a group's rows too.
    pub fn take(&self, key: &str, record: &RawValue, is_grouped: bool) -> Result<(Password, Box<RawValue>), Failure> {
        let fault = |cause: String| Failure::invalid(format!("it has no password: {cause}"));
        let (own, rows) = (Object::of(record), if is_grouped { lines(record) } else { Vec::new() });
        for field in &self.fields {
            let json = own.find(field).ok_or_else(|| fault(own.lacks(field)))?;
            let value = text(json).unwrap_or_default();
            let mut others = rows.iter().filter_map(|row| Object::of(row).find(field)).filter(|it| !is_empty(it));
            if value.trim().is_empty() {
                return Err(fault(format!("`{field}` is empty, or is a list or object")));
            } else if matches!(json.get(), "true" | "false") {
                return Err(fault(format!("`{field}` is a truth value, and neither text nor a number")));
            } else if others.any(|other| text(other).is_none_or(|other| other.trim() != value.trim())) {
                return Err(fault(format!("its rows differ in `{field}`")));
            }
        }
        let password = self.pattern.fill(key, record, |value| value.trim().into());
        let password = password.map_err(|_| fault("a field that should be a date is none, or could be two".into()))?;
        Ok((Password::new(&password), self.strip(record, is_grouped)?))
    }

    /// The record without the password's fields, in a group's rows too.
    pub fn strip(&self, record: &RawValue, is_grouped: bool) -> Result<Box<RawValue>, Failure> {
        let paths: Vec<_> = self.fields.iter().map(String::as_str).collect();
        RawValue::from_string(without(record, &paths, is_grouped)).map_err(|it| Failure::invalid(it.to_string()))
    }
}

/// A path is taken both as one name and as a way through objects.
fn without(value: &RawValue, paths: &[&str], has_rows: bool) -> String {
    if !value.get().starts_with('{') || paths.is_empty() {
        return value.get().into();
    }
    let field = |(name, value): &(std::borrow::Cow<'_, str>, &RawValue)| {
        let inner: Vec<_> = paths.iter().filter_map(|path| path.strip_prefix(&**name)?.strip_prefix('.')).collect();
        let json = match items(value).filter(|_| has_rows && name == LINES) {
            Some(rows) => {
                format!("[{}]", rows.iter().map(|row| without(row, paths, false)).collect::<Vec<_>>().join(","))
            }
            None => without(value, &inner, false),
        };
        format!("{}:{json}", Value::from(&**name))
    };
    let fields = Object::of(value).0;
    let kept: Vec<_> = fields.iter().filter(|(name, _)| !paths.contains(&&**name)).map(field).collect();
    format!("{{{}}}", kept.join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take(pattern: &str, record: &str, is_grouped: bool) -> Result<[String; 2], String> {
        let pattern = PasswordPattern::try_from(Pattern::new(pattern).unwrap()).unwrap();
        let taken = pattern.take("K", serde_json::from_str(record).unwrap(), is_grouped).map_err(|it| it.message)?;
        Ok([taken.0.text().unwrap().into(), taken.1.get().into()])
    }

    #[test]
    fn no_copy_of_a_field_stays_in_the_record() {
        let record = r#"{"pin":"old","a":7.00,"pin":" 0042 ","p":{"born":"1980-02-01","n":1}}"#;
        assert_eq!(take("{pin}-{p.born:%d%m}", record, false).unwrap(), ["0042-0102", r#"{"a":7.00,"p":{"n":1}}"#]);
        let group = r#"{"pin":"1","a":1,"lines":[{"pin":"","a":1},{"pin":"1","a":2}]}"#;
        assert_eq!(take("{pin}", group, true).unwrap(), ["1", r#"{"a":1,"lines":[{"a":1},{"a":2}]}"#]);
    }

    #[test]
    fn a_fault_is_told_without_the_value() {
        for (pattern, record, cause) in [
            ("x{pin}", r#"{"pin":"  "}"#, "`pin` is empty"),
            ("{pin}", r#"{"pin":["4711"]}"#, "a list"),
            ("{pin}", r#"{"pin":false}"#, "a truth value"),
            ("{pin:%Y}", r#"{"pin":"4711"}"#, "should be a date"),
            ("{pin}", r#"{"pin":"4711","lines":[{"pin":"4711"},{"pin":"47110"}]}"#, "its rows differ"),
        ] {
            let message = take(pattern, record, true).unwrap_err();
            assert!(message.contains(cause) && !message.contains("4711"), "{message}");
        }
    }
}
