//! Values that a template has computed, which stand beside its record's fields. No I/O.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;
use serde_json::value::RawValue;

use super::Object;

/// What a template has exported, by name. A field of the record hides an export of the same name.
pub type Exports = BTreeMap<String, String>;

/// The record with the exports as further fields.
pub(crate) fn with_exports(record: &Arc<RawValue>, exports: &Exports) -> Arc<RawValue> {
    if exports.is_empty() {
        return Arc::clone(record);
    }
    let fields = Object::of(record);
    let added = exports.iter().filter(|(name, _)| !fields.has_root_of(name));
    let added = added.map(|(name, text)| format!("{}:{}", Value::from(&**name), Value::from(&**text)));
    let Some(own) = record.get().trim().strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) else {
        return Arc::clone(record);
    };
    let all: Vec<_> = Some(own.to_owned()).filter(|_| !fields.0.is_empty()).into_iter().chain(added).collect();
    RawValue::from_string(format!("{{{}}}", all.join(","))).map_or_else(|_| Arc::clone(record), Arc::from)
}

impl Object<'_> {
    /// Whether a name or a dotted path starts at one of these fields.
    pub(super) fn has_root_of(&self, path: &str) -> bool {
        self.get(path).or_else(|| self.get(path.split_once('.')?.0)).is_some()
    }
}
