//! How a row becomes a manifest. No I/O.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use semel_rows::Record;
use semel_stream::record::{NamePattern, PasswordPattern, Pattern};
use semel_stream::run::Item;
use semel_stream::{Failure, Manifest};
use serde_json::Value;
use serde_json::value::RawValue;

use super::choice::TemplateChoice;
use super::exports::TOO_EARLY;
use super::secrets::without_values;
use crate::Finisher;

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
    pub password: Option<PasswordPattern>,
    /// Set once the input is known to hold passwords. Whole manifests may bring their own.
    pub has_passwords: Arc<AtomicBool>,
    /// The fields of patterns that the template may also export.
    pub exports: Vec<String>,
    finisher: Finisher,
}

impl Shape {
    pub(super) fn new(model: Manifest, names: Option<NamePattern>, is_grouped: bool, finisher: Finisher) -> Self {
        let (password, has_passwords, exports) = Default::default();
        Self {
            model,
            names,
            is_grouped,
            numbers: None,
            dates: None,
            choice: None,
            password,
            has_passwords,
            exports,
            finisher,
        }
    }

    pub(super) fn item(&self, item: semel_rows::Item) -> Item {
        match item {
            semel_rows::Item::Record(record) => self.record(record),
            semel_rows::Item::Reject(row) => {
                let cause =
                    if self.has_passwords.load(Ordering::Relaxed) { without_values(&row.cause) } else { row.cause };
                Item::unreadable(row.line, row.key, Failure::new(row.code.as_str(), cause))
            }
        }
    }

    fn record(&self, Record { line, key, data, .. }: Record) -> Item {
        let Some(names) = &self.names else { return self.whole_manifest(line, &data) };
        self.document(line, &key, data, names).unwrap_or_else(|mut failure| {
            if self.exports.iter().any(|name| failure.message.contains(&format!("no field `{name}`"))) {
                failure.message += &format!("; {TOO_EARLY}");
            }
            Item::unreadable(line, Some(key), failure)
        })
    }

    fn document(&self, line: u64, key: &str, mut data: Box<RawValue>, names: &NamePattern) -> Result<Item, Failure> {
        let mut manifest = self.model.clone();
        if let Some(pattern) = &self.password {
            let (password, rest) = pattern.take(key, &data, self.is_grouped)?;
            (manifest.password, data) = (Some(password), rest);
        }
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
        if data.get().contains("\"password\"") {
            self.has_passwords.store(true, Ordering::Relaxed);
        }
        match serde_json::from_str::<Manifest>(data.get()) {
            Ok(mut manifest) => {
                manifest.date = manifest.date.or(self.model.date);
                manifest.locale = manifest.locale.or_else(|| self.model.locale.clone());
                manifest.conformance = manifest.conformance.or_else(|| self.model.conformance.clone());
                match self.add_finishing(&mut manifest) {
                    Ok(()) => Item::document(line, manifest),
                    Err(failure) => Item::unreadable(line, Some(manifest.key().into()), failure),
                }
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

    fn add_finishing(&self, manifest: &mut Manifest) -> Result<(), Failure> {
        manifest.inputs = manifest.inputs.or(self.model.inputs);
        manifest.filter = manifest.filter.or(self.model.filter);
        manifest.e_invoice = manifest.e_invoice.take().or_else(|| self.model.e_invoice.clone());
        manifest.signature = manifest.signature.take().or_else(|| self.model.signature.clone());
        match &self.password {
            Some(pattern) if manifest.password.is_some() => {
                manifest.variables = pattern.strip(&manifest.variables, false)?.into();
            }
            Some(pattern) => {
                let (password, rest) = pattern.take(manifest.key(), &manifest.variables, false)?;
                (manifest.password, manifest.variables) = (Some(password), rest.into());
            }
            None => {}
        }
        self.finisher.lack(manifest).map_or(Ok(()), |lack| Err(Failure::invalid(lack)))
    }
}
