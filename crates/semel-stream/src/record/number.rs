//! Numbers, and how one gets into a record and a file name. No I/O.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::name::tame;
use crate::key::is_unsafe;
use crate::{Failure, Manifest};

/// The field in which a record gets its number.
pub(super) const FIELD: &str = "number";
/// Stands in a file name for the number that is yet to be given. No text has a use for this character.
pub(super) const PLACEHOLDER: &str = "\u{fffc}";
pub(super) const COUNTER: &str = "{n}";

/// The numbers that differ only in their counter, such as `RE-2026-{n}`. [`Pattern::series`](super::Pattern::series)
/// gives a record's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Series {
    pub(crate) name: String,
    /// The fewest digits.
    pub(super) width: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Number {
    pub number: String,
    pub series: String,
    pub n: u64,
}

impl Series {
    pub(crate) fn number(&self, n: u64) -> Number {
        let number = self.name.replace(COUNTER, &format!("{n:0width$}", width = self.width));
        Number { number, series: self.name.clone(), n }
    }
}

pub(crate) fn awaits_number(name: &str) -> bool {
    name.contains(PLACEHOLDER)
}

impl Number {
    pub(crate) fn name(&self, name: &str) -> String {
        let part = |part: &str| match awaits_number(part) {
            true => tame(&part.replace(PLACEHOLDER, &self.number.replace(is_unsafe, "_"))),
            false => part.into(),
        };
        name.split('/').map(part).collect::<Vec<_>>().join("/")
    }

    /// Adds it as the record's last field, which is the one that a template sees, and puts it into the file name.
    pub(crate) fn apply(&self, manifest: &mut Manifest) -> Result<(), Failure> {
        let fields = manifest.variables.get().trim_end().strip_suffix('}').map(str::trim_end);
        let record = fields.and_then(|fields| {
            let comma = if fields.ends_with('{') { "" } else { "," };
            RawValue::from_string(format!("{fields}{comma}\"{FIELD}\":{}}}", Value::from(&*self.number))).ok()
        });
        manifest.variables = record.ok_or_else(|| Failure::invalid("only an object can be given a number"))?.into();
        manifest.output_key = self.name(&manifest.output_key);
        Ok(())
    }
}
