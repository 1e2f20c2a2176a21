//! What the ledger remembers of a record: enough to name what changed, and none of its values.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use semel_core::Digest;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::{LINES, Object, is_empty, lines};
use crate::{Failure, Manifest};

/// A record that uses its data as field names must not make the ledger as large as itself.
const MAX_FIELDS: usize = 256;
const OTHER_FIELDS: &str = "other fields";
/// The names under which a manifest's options stand among its record's fields. They are stored.
const OPTIONS: [&str; 10] = [
    "the template's name",
    "the file name",
    "the locale",
    "the PDF standard",
    "the document date",
    "the template's inputs",
    "the e-invoice format",
    "the filter",
    "the signature",
    PASSWORD_OPTION,
];
/// Its digest says only that there is one.
pub(crate) const PASSWORD_OPTION: &str = "the password";

/// The digest of a record, in which the order of a group's rows plays no part.
pub(crate) fn identity(record: &RawValue, is_grouped: bool) -> Digest {
    let mut rows: Vec<_> =
        if is_grouped { lines(record).iter().map(|line| line.get().as_bytes()).collect() } else { vec![] };
    // Version 0.1 gave a group the fields of its first row alone, and must not pass for having issued any others.
    if rows.first().and_then(|row| row.strip_suffix(b"}")).is_some_and(|row| !has_fields(record, row)) {
        rows.push(b"filled");
    }
    rows.sort_unstable();
    if rows.is_empty() { Digest::of(record.get()) } else { Digest::of_parts(&rows) }
}

/// Whether a group's own fields are exactly `fields`, which is an object without its closing brace.
fn has_fields(group: &RawValue, fields: &[u8]) -> bool {
    group.get().as_bytes().strip_prefix(fields).is_some_and(|rest| rest.starts_with(b",\"lines\":"))
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Outline {
    /// A short digest for each field and option. The items of a list count as one field, in any order.
    fields: BTreeMap<String, u32>,
    /// A short digest for each row of a group, in the order in which they were issued.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    rows: Vec<u32>,
}

impl Outline {
    pub(crate) fn of(manifest: &Manifest, is_grouped: bool) -> Result<Self, Failure> {
        let record: Value = serde_json::from_str(manifest.variables.get())
            .map_err(|error| Failure::invalid(format!("the record cannot be given to a template: {error}")))?;
        let mut outline = Self::default();
        match record.get(LINES).and_then(Value::as_array).filter(|_| is_grouped) {
            Some(rows) => {
                rows.iter().for_each(|row| outline.add(&mut String::new(), row));
                outline.rows = rows.iter().map(|row| short(&row.to_string())).collect();
            }
            None => outline.add(&mut String::new(), &record),
        }
        let values = [
            Some(manifest.template.clone()),
            Some(manifest.output_key.clone()),
            manifest.locale.clone(),
            manifest.conformance.clone(),
            manifest.date.map(|date| date.to_string()),
            manifest.inputs.map(|inputs| serde_json::json!(inputs).to_string()),
        ];
        let options = OPTIONS.into_iter().zip(values.into_iter().chain(manifest.finishing()));
        outline.fields.extend(options.filter_map(|(name, value)| Some((name.into(), short(&value?)))));
        Ok(outline)
    }

    fn add(&mut self, path: &mut String, value: &Value) {
        match value {
            Value::Array(items) if !items.is_empty() => items.iter().for_each(|item| self.add(path, item)),
            Value::Object(fields) if !fields.is_empty() => {
                let length = path.len();
                for (name, value) in fields {
                    path.extend([if length == 0 { "" } else { "." }, &name[..name.floor_char_boundary(100)]]);
                    self.add(path, value);
                    path.truncate(length);
                }
            }
            leaf => {
                let digest = short(&leaf.to_string());
                let name = if path.is_empty() { "the record" } else { path };
                let name =
                    if self.fields.len() < MAX_FIELDS || self.fields.contains_key(name) { name } else { OTHER_FIELDS };
                match self.fields.get_mut(name) {
                    Some(sum) => *sum = sum.wrapping_add(digest),
                    None => drop(self.fields.insert(name.into(), digest)),
                }
            }
        }
    }

    pub(crate) fn is_grouped(&self) -> bool {
        !self.rows.is_empty()
    }

    /// The fields and options that differ from an earlier outline.
    pub(crate) fn changes_since(&self, earlier: &Self) -> Vec<String> {
        if self.rows.len() != earlier.rows.len() && !self.rows.is_empty() && !earlier.rows.is_empty() {
            return vec![format!("the number of lines, from {} to {}", earlier.rows.len(), self.rows.len())];
        }
        let names: BTreeSet<_> = self.fields.keys().chain(earlier.fields.keys()).collect();
        names.into_iter().filter(|&name| self.fields.get(name) != earlier.fields.get(name)).cloned().collect()
    }

    /// Whether the record is that of an earlier outline, whatever has happened to the options.
    pub(crate) fn has_record_of(&self, earlier: &Self) -> bool {
        self.rows == earlier.rows && self.changes_since(earlier).iter().all(|name| OPTIONS.contains(&name.as_str()))
    }

    /// If `record` has the rows that were issued in another order, puts it and this outline in the issued order.
    ///
    /// Otherwise a re-sorted file would give other bytes whenever a document has to be rendered again.
    pub(crate) fn restore_order(&mut self, record: &mut Arc<RawValue>, issued: &Self) {
        if self.rows == issued.rows || self.rows.len() != issued.rows.len() {
            return;
        }
        let mut unplaced: BTreeMap<u32, Vec<&RawValue>> = BTreeMap::new();
        for (&digest, row) in self.rows.iter().zip(lines(record)).rev() {
            unplaced.entry(digest).or_default().push(row);
        }
        let rows: Option<Vec<_>> = issued.rows.iter().map(|digest| unplaced.get_mut(digest)?.pop()).collect();
        if let Some(restored) = rows.and_then(|rows| group(&rows)) {
            *record = restored.into();
            self.rows.clone_from(&issued.rows);
        }
    }
}

/// Each field's first value that is not empty, then all the rows, as the reader makes a group.
fn group(rows: &[&RawValue]) -> Option<Box<RawValue>> {
    let (first, later) = rows.split_first()?;
    let mut fields = Object::of(first).0;
    for (name, value) in later.iter().flat_map(|row| Object::of(row).0).filter(|(_, value)| !is_empty(value)) {
        match fields.iter_mut().find(|field| field.0 == name) {
            Some(field) if is_empty(field.1) => field.1 = value,
            Some(_) => {}
            None => fields.push((name, value)),
        }
    }
    let mut json = String::from("{");
    for (name, value) in fields {
        json += &format!("{}:{value},", Value::from(name));
    }
    json += &format!("\"{LINES}\":{}}}", serde_json::to_string(rows).ok()?);
    RawValue::from_string(json).ok()
}

fn short(text: &str) -> u32 {
    let &[a, b, c, d, ..] = Digest::of(text).as_bytes();
    u32::from_be_bytes([a, b, c, d])
}
