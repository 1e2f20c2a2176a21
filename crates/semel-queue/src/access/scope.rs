//! Patterns of names.

use std::fmt;
use std::sync::Arc;

/// The names that match any of some patterns, in which `*` stands for any text. The default is every name.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Scope(Option<Arc<[String]>>);

impl Scope {
    /// With no pattern, it covers nothing.
    pub fn of(patterns: &[impl AsRef<str>]) -> Self {
        let patterns = patterns.iter().map(AsRef::as_ref);
        let is_everything = patterns.clone().any(|it| !it.is_empty() && it.bytes().all(|byte| byte == b'*'));
        Self((!is_everything).then(|| patterns.map(str::to_owned).collect()))
    }

    /// Whether it covers every name that there could be.
    #[inline]
    pub fn is_everything(&self) -> bool {
        self.0.is_none()
    }

    /// Whether a pattern matches the whole of `name`.
    #[inline]
    pub fn covers(&self, name: &str) -> bool {
        self.0.as_ref().is_none_or(|patterns| patterns.iter().any(|pattern| matches(pattern, name)))
    }

    /// Its patterns.
    pub fn patterns(&self) -> Vec<&str> {
        self.0.as_ref().map_or(vec!["*"], |patterns| patterns.iter().map(String::as_str).collect())
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let patterns = self.patterns();
        if patterns.is_empty() { f.pad("none") } else { f.pad(&patterns.join(", ")) }
    }
}

/// Taking each middle part at its first place loses no match, so nothing is tried twice.
fn matches(pattern: &str, name: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = name.strip_prefix(first).and_then(|name| name.strip_suffix(last));
    between
        .and_then(|between| middle.split('*').try_fold(between, |left, part| Some(left.split_once(part)?.1)))
        .is_some()
}
