use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Digest, JsonError, ParseDigestError, canonical_json, to_json};

/// What a request asked for, reduced to a digest: it tells a repeat from another request under the same key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Fingerprint(Digest);

impl Fingerprint {
    /// The SHA-256 of `value` as [canonical JSON](canonical_json). NaN and infinity are refused.
    pub fn of_json<T: Serialize + ?Sized>(value: &T) -> Result<Self, JsonError> {
        Self::of_json_text(&to_json(value)?)
    }

    /// The SHA-256 of the [canonical form](canonical_json) of a JSON document.
    pub fn of_json_text(text: &str) -> Result<Self, JsonError> {
        canonical_json(text).map(Self::of_bytes)
    }

    /// The SHA-256 of `bytes` as they are.
    pub fn of_bytes(bytes: impl AsRef<[u8]>) -> Self {
        Self(Digest::of(bytes))
    }

    /// The raw digest.
    pub const fn as_bytes(&self) -> &[u8; 32] {
        self.0.as_bytes()
    }
}

impl From<Digest> for Fingerprint {
    fn from(digest: Digest) -> Self {
        Self(digest)
    }
}

impl From<Fingerprint> for Digest {
    fn from(fingerprint: Fingerprint) -> Self {
        fingerprint.0
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for Fingerprint {
    type Err = ParseDigestError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde_json::json;

    use super::*;

    fn of(value: impl Serialize) -> Fingerprint {
        Fingerprint::of_json(&value).unwrap()
    }

    #[test]
    fn spelling_does_not_matter() {
        assert_eq!(of(1), of(1.0));
        assert_eq!(of(0.1_f32), of(0.1_f64));
        assert_eq!(Fingerprint::of_json_text(r#"{"b": 1.0, "\u0061": []}"#).unwrap(), of(json!({"a": [], "b": 1})));
        assert_eq!(of(json!({"a": [], "b": 1})), Fingerprint::of_bytes(r#"{"a":[],"b":1}"#));
    }

    #[test]
    fn meaning_does() {
        assert_ne!(of("1"), of(1));
        assert_ne!(of([1, 2]), of([2, 1]));
        assert_ne!(of(9_007_199_254_740_992_u64), of(9_007_199_254_740_993_u64));
        assert_ne!(of(i128::MIN), of(i128::MIN + 1));
    }

    #[test]
    fn nan_and_infinity_are_refused_at_any_depth() {
        #[derive(Serialize)]
        enum Shape {
            Newtype(f64),
            Tuple(u8, f32),
            Struct { inner: Option<BTreeMap<u8, Vec<f64>>> },
        }
        let nested = Shape::Struct { inner: Some([(1, vec![0.0, f64::NEG_INFINITY])].into()) };
        for shape in [Shape::Newtype(f64::NAN), Shape::Tuple(1, f32::INFINITY), nested] {
            assert!(matches!(Fingerprint::of_json(&shape), Err(JsonError::NotFinite)));
        }
        assert_eq!(of(Shape::Struct { inner: None }), of(json!({"Struct": {"inner": null}})));
    }
}
