//! How a row becomes a manifest. No I/O.

use semel_rows::Record;
use semel_stream::record::NamePattern;
use semel_stream::run::Item;
use semel_stream::{Failure, Manifest};
use serde_json::Value;
use serde_json::value::RawValue;

pub(super) struct Shape {
    /// The options of the spec. For whole manifests they are the defaults.
    pub model: Manifest,
    /// `None` for whole manifests.
    pub names: Option<NamePattern>,
    pub is_grouped: bool,
}

impl Shape {
    pub(super) fn item(&self, item: semel_rows::Item) -> Item {
        match item {
            semel_rows::Item::Record(record) => self.record(record),
            semel_rows::Item::Reject(row) => {
                Item::unreadable(row.line, row.key, Failure::new(row.code.as_str(), row.cause))
            }
        }
    }

    fn record(&self, Record { line, key, data, .. }: Record) -> Item {
        let Some(names) = &self.names else { return self.whole_manifest(line, &data) };
        match names.name_for(&key, &data) {
            Err(failure) => Item::unreadable(line, Some(key), failure),
            Ok(name) => {
                let mut manifest = self.model.clone();
                (manifest.job_id, manifest.idempotency_key) = (key.clone(), Some(key));
                (manifest.variables, manifest.output_key) = (data.into(), name);
                if self.is_grouped { Item::group(line, manifest) } else { Item::document(line, manifest) }
            }
        }
    }

    fn whole_manifest(&self, line: u64, data: &RawValue) -> Item {
        match serde_json::from_str::<Manifest>(data.get()) {
            Ok(mut manifest) => {
                manifest.date = manifest.date.or(self.model.date);
                manifest.locale = manifest.locale.or_else(|| self.model.locale.clone());
                manifest.conformance = manifest.conformance.or_else(|| self.model.conformance.clone());
                Item::document(line, manifest)
            }
            Err(error) => {
                let fields: Value = serde_json::from_str(data.get()).unwrap_or_default();
                let key = ["idempotency_key", "output_key"].into_iter().find_map(|name| fields[name].as_str());
                Item::unreadable(
                    line,
                    key.map(String::from),
                    Failure::invalid(format!("it is not a manifest: {error}")),
                )
            }
        }
    }
}
