//! Fields reached by a dotted path. A field whose own name has the dots is taken first.

use std::borrow::Cow;

use serde_json::value::RawValue;

use super::text::{Members, object, push_string};
use crate::{ColumnType, DecimalMark, Spelling, ValueError};

/// Every value at `path`: more than one if an object repeats a name.
pub(crate) fn find<'a>(members: &Members<'a>, path: &str) -> Vec<&'a RawValue> {
    let direct: Vec<_> = members.0.iter().filter(|(name, _)| name == path).map(|&(_, value)| value).collect();
    if !direct.is_empty() {
        return direct;
    }
    let inner = members.0.iter().filter_map(|(name, value)| Some((below(path, name)?, *value)));
    inner.filter_map(|(rest, value)| Some(find(&Members::parse(value.get()).ok()?, rest))).flatten().collect()
}

/// The field of `json` that holds a list of records with `key`, as in a web service's `{"data": [...]}`.
pub(super) fn wrapper(json: &str, key: &str) -> Option<String> {
    let has_key = |list: &RawValue| {
        let items: Vec<&RawValue> = serde_json::from_str(list.get()).unwrap_or_default();
        items.first().and_then(|item| Members::parse(item.get()).ok()).is_some_and(|item| !find(&item, key).is_empty())
    };
    Members::parse(json).ok()?.0.into_iter().find(|(_, value)| has_key(value)).map(|(name, _)| name.into())
}

fn below<'a>(path: &'a str, name: &str) -> Option<&'a str> {
    path.strip_prefix(name)?.strip_prefix('.')
}

/// The paths of a record's plain values, a few levels down.
pub(super) fn list(json: &str, levels: usize) -> Vec<String> {
    let members = Members::parse(json).map_or(Vec::new(), |members| members.0);
    let paths = members.into_iter().flat_map(|(name, value)| {
        let inner = if levels > 1 { list(value.get(), levels - 1) } else { Vec::new() };
        if inner.is_empty() { vec![name.into()] } else { inner.iter().map(|path| format!("{name}.{path}")).collect() }
    });
    paths.collect()
}

/// Gives the values at one path their one spelling, or removes them.
pub(super) struct Edit {
    /// `None` to remove.
    pub(super) kind: Option<ColumnType>,
    pub(super) spelling: Spelling,
    /// Whether the path has led anywhere yet.
    pub(super) found: bool,
}

impl Edit {
    pub(super) fn apply<'a>(&mut self, json: &'a str, path: &str) -> Result<Cow<'a, str>, ValueError> {
        if let Ok(elements) = serde_json::from_str::<Vec<&RawValue>>(json) {
            self.found |= elements.is_empty();
            let elements: Result<Vec<_>, _> = elements.iter().map(|element| self.apply(element.get(), path)).collect();
            return Ok(format!("[{}]", elements?.join(",")).into());
        }
        if let Some(kind) = self.kind.filter(|_| path.is_empty()) {
            return self.value(json, kind);
        }
        let Ok(Members(mut members)) = Members::parse(json) else { return Ok(json.into()) };
        if self.kind.is_none() {
            self.found |= members.extract_if(.., |(name, _)| name == path).count() > 0;
        }
        let members = members.into_iter().map(|(name, value)| {
            let rest = if name == path { Some("") } else { below(path, &name) };
            Ok((name, rest.map_or(Ok(value.get().into()), |rest| self.apply(value.get(), rest))?))
        });
        Ok(object(members.collect::<Result<Vec<_>, ValueError>>()?).into())
    }

    fn value<'a>(&mut self, json: &'a str, kind: ColumnType) -> Result<Cow<'a, str>, ValueError> {
        self.found = true;
        let (text, spelling) = match serde_json::from_str::<Option<String>>(json) {
            Ok(None) => return Ok(json.into()),
            Ok(Some(text)) => (text, self.spelling),
            Err(_) => (json.to_owned(), Spelling { decimal_mark: Some(DecimalMark::Point), ..self.spelling }),
        };
        let mut retyped = String::new();
        push_string(&mut retyped, &spelling.normalise(kind, &text)?);
        Ok(retyped.into())
    }
}
