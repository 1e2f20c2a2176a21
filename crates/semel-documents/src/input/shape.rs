//! How a row becomes a manifest. No I/O.

use semel_rows::Record;
use semel_stream::record::{NamePattern, Pattern};
use semel_stream::run::Item;
use semel_stream::{Failure, Manifest};
use serde_json::Value;
use serde_json::value::RawValue;

use super::choice::TemplateChoice;

pub(super) struct Shape {
    /// The options of the spec. For whole manifests they are the defaults.
    pub model: Manifest,
    /// `None` for whole manifests.
    pub names: Option<NamePattern>,
    pub is_grouped: bool,
    pub numbers: Option<Pattern>,
    /// It gives a date like `2026-12-31`.
    pub dates: Option<Pattern>,
    pub choice: Option<TemplateChoice>,
}

impl Shape {
    pub(super) fn new(model: Manifest, names: Option<NamePattern>, is_grouped: bool) -> Self {
        Self { model, names, is_grouped, numbers: None, dates: None, choice: None }
    }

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
        self.document(line, &key, data, names).unwrap_or_else(|failure| Item::unreadable(line, Some(key), failure))
    }

    fn document(&self, line: u64, key: &str, data: Box<RawValue>, names: &NamePattern) -> Result<Item, Failure> {
        let mut manifest = self.model.clone();
        manifest.output_key = names.name_for(key, &data)?;
        if let Some(choice) = &self.choice {
            manifest.template = choice.template_for(key, &data)?;
        }
        if let Some(dates) = &self.dates {
            let date = dates.fill(key, &data, str::to_owned).and_then(|text| text.parse().map_err(|_| text));
            manifest.date = Some(date.map_err(|cause| Failure::invalid(format!("it has no date: {cause}")))?);
        }
        let series = self.numbers.as_ref().map(|numbers| numbers.series(key, &data)).transpose()?;
        (manifest.job_id, manifest.idempotency_key, manifest.variables) = (key.into(), Some(key.into()), data.into());
        let item = if self.is_grouped { Item::group(line, manifest) } else { Item::document(line, manifest) };
        Ok(if let Some(series) = series { item.in_series(series) } else { item })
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
