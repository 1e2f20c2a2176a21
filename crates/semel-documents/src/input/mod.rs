//! Opens the input, checks its templates, and makes a run's items of its rows.

mod ahead;
mod choice;
mod query;
mod reading;
mod shape;
mod source;
mod survey;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};

use semel_core::Digest;
use semel_rows::{Fields, Rows};
use semel_stream::audit::Provenance;
use semel_stream::ledger::RunId;
use semel_stream::record::{NamePattern, Pattern, Sums};
use semel_stream::run::{BoxError, Item, Survey};
use semel_stream::{Manifest, Renderer};
use serde_json::json;
use serde_json::value::RawValue;

use self::ahead::read_ahead;
use self::choice::TemplateChoice;
pub(crate) use self::reading::Reading;
use self::reading::{Hashing, LateDigest};
use self::shape::Shape;
use self::source::Source;
use crate::{DocumentDate, Error, Spec};

/// The input, with all that is known of it before the first document.
pub(crate) struct Input {
    rows: Rows,
    shape: Shape,
    pub reading: Reading,
    /// Each template's digest, with its files and fonts.
    pub templates: BTreeMap<String, Digest>,
    pub survey: Option<Survey>,
}

impl Input {
    pub(crate) fn open(spec: &Spec, renderer: &mut dyn Renderer) -> Result<Self, Error> {
        let (folder, template) = spec.locate_template()?;
        let (model, options) = (model_of(spec, template.as_deref()), spec.reading_options());
        let mut templates = BTreeMap::new();
        match &template {
            None if spec.number.is_some() => return Err(Error::NotForManifests("a pattern for numbers")),
            None if matches!(spec.date, Some(DocumentDate::Field(_))) => {
                return Err(Error::NotForManifests("a date from a field"));
            }
            None => {}
            Some(_) if options.key.is_none() => return Err(Error::NoKey),
            Some(template) => {
                model.validate()?;
                if spec.template_pattern().is_none() {
                    templates.insert(template.clone(), renderer.check(&model)?.digest());
                }
            }
        }

        let (source, digest) = (Source::open(spec)?, LateDigest::default());
        let rows = if let Some(source) = &source {
            digest.get_or_init(|| source.digest());
            if template.is_none() {
                templates = check_templates(source.rows()?, renderer)?;
            }
            source.rows()?
        } else {
            Rows::from_reader(Hashing::new(open_stream(spec)?, &digest), &options)?
        };

        let fit = |pattern| fitted(pattern, spec, &rows.fields());
        let name = Pattern::new(spec.name.as_deref().unwrap_or("{key}"))?;
        let names = NamePattern::try_from(fit(if spec.number.is_some() { name.with_number() } else { name })?)?;
        let mut shape = Shape::new(model, template.as_ref().map(|_| names), options.group);
        shape.numbers = spec.number.as_ref().map(|text| fit(Pattern::new(text)?.with_counter()?)).transpose()?;
        if let Some(DocumentDate::Field(field)) = &spec.date {
            shape.dates = Some(fit(Pattern::new(&format!("{{{field}:%F}}"))?)?);
        }
        if let (Some(_), Some(pattern), Some(source)) = (spec.template_pattern(), &template, &source) {
            let pattern = fit(Pattern::new(pattern)?)?;
            shape.choice =
                Some(TemplateChoice::new(pattern, source.rows()?, &folder, &shape.model, renderer, &mut templates)?);
        }

        let mut provenance = Provenance::default();
        Source::describe(source.as_ref(), spec, &mut provenance);
        let shaping = [
            ("reading", json!(options)),
            ("template", json!(template)),
            ("name", json!(shape.names.as_ref().map(NamePattern::to_string))),
            ("number", json!(spec.number)),
            ("date", json!(spec.date)),
            ("pdf_standard", json!(shape.model.conformance)),
            ("locale", json!(shape.model.locale)),
        ];
        provenance.options.extend(
            shaping.into_iter().filter(|(_, value)| !value.is_null()).map(|(name, value)| (name.into(), value)),
        );
        let survey = source.map(|source| survey::survey(spec, &source, &rows, &shape)).transpose()?.flatten();
        provenance.notes.extend(survey.as_ref().and_then(survey::note));
        let reading = Reading::new(rows.progress(), digest, provenance);
        Ok(Self { rows, shape, reading, templates, survey })
    }

    pub(crate) fn sums(&self, spec: &Spec) -> Result<Option<Sums>, Error> {
        let fields: Fields = self.rows.fields();
        let summed: Vec<_> = spec.sum.iter().map(|name| fields.name(name)).collect::<Result<_, _>>()?;
        let by = spec.by.as_ref().map(|name| fields.name(name)).transpose()?;
        Ok(sums_of(summed, by, fields))
    }

    /// Covers all that decides which records are rejected. `None` for a pipe, whose content is not known in advance.
    pub(crate) fn run_id(&self, spec: &Spec, engine_limits: &str) -> Option<RunId> {
        let input = self.reading.provenance();
        let identity =
            json!([input.sha256?, input.options, self.templates, spec.overwrite, spec.sum, spec.by, engine_limits]);
        // Only the records that a run takes count towards its offsets.
        let identity = if spec.only.is_empty() { identity } else { json!([identity, spec.only]) };
        Some(RunId::of(Digest::of(identity.to_string())))
    }

    pub(crate) fn into_items(self) -> io::Result<impl Iterator<Item = Result<Item, BoxError>>> {
        let counter = self.reading.clone();
        let rows = self.rows.inspect(move |_| counter.count_item());
        // What a pipe has given must not wait for more.
        let rows: Box<dyn Iterator<Item = _>> = if self.reading.has_known_length() {
            Box::new(read_ahead(rows, |item| match item {
                Ok(semel_rows::Item::Record(record)) => record.data.get().len(),
                _ => 0,
            })?)
        } else {
            Box::new(rows)
        };
        Ok(rows.map(move |item| {
            let item = item?;
            self.reading.count_rows(match &item {
                semel_rows::Item::Record(record) => record.rows,
                semel_rows::Item::Reject(reject) => reject.rows,
            });
            Ok(self.shape.item(item))
        }))
    }
}

/// The manifest whose options every document gets. A date that comes from a field has a stand-in.
fn model_of(spec: &Spec, template: Option<&str>) -> Manifest {
    let mut model = Manifest::new("check", template.unwrap_or_default(), RawValue::NULL.to_owned(), "check.pdf");
    model.date = spec.date.as_ref().map(|date| match date {
        DocumentDate::Fixed(date) => *date,
        DocumentDate::Today | DocumentDate::Field(_) => {
            jiff::tz::TimeZone::system().to_datetime(jiff::Timestamp::now()).date()
        }
    });
    model.locale.clone_from(&spec.locale);
    model.conformance = spec.pdf_standard.as_ref().map(|profiles| profiles.to_lowercase().replace("pdf/", ""));
    model
}

/// Has `pattern` spell its fields and read its dates as the input does.
fn fitted(mut pattern: Pattern, spec: &Spec, fields: &Fields) -> Result<Pattern, Error> {
    for field in pattern.fields_mut() {
        *field = fields.name(field)?;
    }
    let spelling = spec.reading.spelling;
    Ok(pattern.with_date_reader(move |_, text| spelling.date(text).map_err(|error| error.to_string())))
}

fn sums_of(summed: Vec<String>, by: Option<String>, fields: Fields) -> Option<Sums> {
    let read = move |name: &str, value: &RawValue| match fields.decimal(name, value) {
        Ok(decimal) => Ok(decimal.map(|decimal| decimal.to_string())),
        Err(error) => Err(error.to_string()),
    };
    (!summed.is_empty()).then(|| Sums::new(summed, by).with_reader(read))
}

fn open_stream(spec: &Spec) -> Result<Box<dyn Read + Send>, Error> {
    if spec.rows.as_os_str() == "-" {
        return Ok(Box::new(io::stdin()));
    }
    Ok(Box::new(File::open(&spec.rows).map_err(|source| Error::Open { path: spec.rows.clone(), source })?))
}

/// A template that is there and does not parse stops the run. One that is not there is a fault of its rows.
fn check_templates(rows: Rows, renderer: &mut dyn Renderer) -> Result<BTreeMap<String, Digest>, Error> {
    let mut templates = BTreeMap::new();
    for item in rows {
        if let semel_rows::Item::Record(record) = item?
            && let Ok(manifest) = serde_json::from_str::<Manifest>(record.data.get())
            && !templates.contains_key(&manifest.template)
            && manifest.validate().is_ok()
            && renderer.source_digest(&manifest.template, &manifest.template).is_some()
        {
            templates.insert(manifest.template.clone(), renderer.check(&manifest.probe())?.digest());
        }
    }
    Ok(templates)
}
