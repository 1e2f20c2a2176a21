//! RFC 8785, worked from text so that no integer has to fit a machine word.

use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use crate::finite;

const MAX_DEPTH: usize = 128;

/// A value has no faithful form as JSON.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum JsonError {
    /// The text is not JSON, or the value's `Serialize` failed.
    #[error("not JSON: {0}")]
    Invalid(#[from] serde_json::Error),
    /// A number is NaN or infinite, or too large for a double.
    #[error("JSON cannot hold NaN or an infinite number")]
    NotFinite,
    /// An object names a key twice, and readers disagree on which one counts.
    #[error("the key {0:?} appears twice in one object")]
    DuplicateKey(String),
    /// Lists and objects nest more than 128 deep.
    #[error("JSON nests more than {MAX_DEPTH} deep")]
    TooDeep,
}

/// Serialises `value`, refusing the NaN and infinity that `serde_json` would turn into `null`.
pub fn to_json<T: Serialize + ?Sized>(value: &T) -> Result<String, JsonError> {
    let text = serde_json::to_string(value)?;
    if text.contains("null") && !finite::all_finite(value) {
        return Err(JsonError::NotFinite);
    }
    Ok(text)
}

/// The canonical form of a JSON document, after RFC 8785: no white space, sorted keys, one spelling for each string
/// and number.
///
/// It departs from the RFC in one point. An integer written without a point or an exponent keeps all its digits,
/// where the RFC would round it to a double and so give two large ids the same form.
pub fn canonical_json(text: &str) -> Result<String, JsonError> {
    let mut out = String::with_capacity(text.len());
    write_value(serde_json::from_str(text)?, 0, &mut out)?;
    Ok(out)
}

fn write_value(value: &RawValue, depth: usize, out: &mut String) -> Result<(), JsonError> {
    let text = value.get();
    match text.as_bytes().first() {
        Some(b'[' | b'{') if depth == MAX_DEPTH => return Err(JsonError::TooDeep),
        Some(b'[') => write_list(serde_json::from_str(text)?, depth + 1, out)?,
        Some(b'{') => write_object(serde_json::from_str(text)?, depth + 1, out)?,
        Some(b'"') if text.contains('\\') => write_string(&serde_json::from_str::<String>(text)?, out)?,
        Some(b'-' | b'0'..=b'9') if text.contains(['.', 'e', 'E']) || text == "-0" => {
            let number = text.parse().ok().filter(|number: &f64| number.is_finite()).ok_or(JsonError::NotFinite)?;
            out.push_str(ryu_js::Buffer::new().format_finite(number));
        }
        _ => out.push_str(text),
    }
    Ok(())
}

fn write_string(text: &str, out: &mut String) -> Result<(), JsonError> {
    // serde_json escapes exactly the characters that the RFC does, in the same way.
    out.push_str(&serde_json::to_string(text)?);
    Ok(())
}

fn write_list(items: Vec<&RawValue>, depth: usize, out: &mut String) -> Result<(), JsonError> {
    out.push('[');
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(',');
        }
        write_value(item, depth, out)?;
    }
    out.push(']');
    Ok(())
}

fn write_object(Members(mut members): Members<'_>, depth: usize, out: &mut String) -> Result<(), JsonError> {
    members.sort_unstable_by(|(left, _), (right, _)| left.encode_utf16().cmp(right.encode_utf16()));
    out.push('{');
    for (index, (key, value)) in members.iter().enumerate() {
        if index > 0 {
            if members[index - 1].0 == *key {
                return Err(JsonError::DuplicateKey(key.clone()));
            }
            out.push(',');
        }
        write_string(key, out)?;
        out.push(':');
        write_value(value, depth, out)?;
    }
    out.push('}');
    Ok(())
}

/// An object's members, repeated keys included.
struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use std::{env, fs, path::Path};

    use super::*;

    #[test]
    fn each_value_has_one_spelling() {
        for (text, canonical) in [
            (" [ 1.50 , -0, -0.0, 1E2, 1e21, 1e-7, true, null ] ", "[1.5,0,0,100,1e+21,1e-7,true,null]"),
            ("123456789012345678901234567890", "123456789012345678901234567890"),
            (r#""\u00e9\/\u000A\u001F\u007f""#, "\"é/\\n\\u001f\u{7f}\""),
            // By UTF-16 units, an emoji sorts before the end of the basic plane.
            (r#"{"\uff21":1,"😀":2,"a":{"z":0,"":0}}"#, r#"{"a":{"":0,"z":0},"😀":2,"Ａ":1}"#),
        ] {
            assert_eq!(canonical_json(text).unwrap(), canonical);
        }
    }

    #[test]
    fn doubtful_documents_are_refused() {
        assert!(matches!(canonical_json(r#"{"a":1,"\u0061":2}"#), Err(JsonError::DuplicateKey(key)) if key == "a"));
        assert!(matches!(canonical_json("[1e999]"), Err(JsonError::NotFinite)));
        for text in ["", "{", "1 2", "NaN", r#""\ud800""#] {
            assert!(matches!(canonical_json(text), Err(JsonError::Invalid(_))), "{text}");
        }
    }

    #[test]
    fn depth_is_bounded() {
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        assert_eq!(canonical_json(&nested(MAX_DEPTH)).unwrap(), nested(MAX_DEPTH));
        assert!(matches!(canonical_json(&nested(MAX_DEPTH + 1)), Err(JsonError::TooDeep)));
    }

    #[test]
    #[ignore = "needs SEMEL_TEST_SHARED"]
    fn the_published_vectors_pass() {
        let vectors = Path::new(&env::var("SEMEL_TEST_SHARED").unwrap()).join("vectors/rfc8785");
        for name in ["arrays", "french", "structures", "unicode", "values", "weird"] {
            let read = |side| fs::read_to_string(vectors.join(format!("{side}/{name}.json"))).unwrap();
            assert_eq!(canonical_json(&read("input")).unwrap(), read("output"), "{name}");
        }
    }
}
