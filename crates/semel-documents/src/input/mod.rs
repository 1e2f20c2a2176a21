//! Opens the input, checks its templates, and makes a run's items of its rows.

mod ahead;
mod body;
mod choice;
mod exports;
mod form;
mod query;
mod reading;
mod secrets;
mod shape;
mod source;
mod survey;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use semel_core::Digest;
use semel_rows::{Fields, Rows};
use semel_stream::audit::Provenance;
use semel_stream::finish::Password;
use semel_stream::ledger::RunId;
use semel_stream::record::{NamePattern, PasswordPattern, Pattern, PatternError, Sums};
use semel_stream::run::{BoxError, Item, LocalIssuer, Survey};
use semel_stream::{Failure, Manifest, Renderer, code};
use serde_json::json;
use serde_json::value::RawValue;

use self::ahead::{read_ahead, with_pauses};
use self::choice::TemplateChoice;
use self::exports::Summable;
pub(crate) use self::exports::TOO_EARLY;
pub(crate) use self::form::Form;
pub(crate) use self::reading::Reading;
use self::reading::{Hashing, LateDigest};
use self::shape::Shape;
use self::source::Source;
use crate::{DocumentDate, Error, Finisher, Spec};

/// The input, with all that is known of it before the first document.
pub(crate) struct Input {
    rows: Rows,
    shape: Shape,
    pub reading: Reading,
    /// Each template's digest, with its files and fonts.
    pub templates: BTreeMap<String, Digest>,
    pub survey: Option<Survey>,
    /// What the user should hear before the first document.
    pub warnings: Vec<String>,
    summable: Summable,
    /// `None` for a pipe whose records are taken as they come.
    source: Option<Source>,
    /// Whether the survey waits for an engine, because an export's sum is expected.
    pub is_unsurveyed: bool,
    /// The fields that hold the passwords of earlier runs, if the input could not be searched for them beforehand.
    forgotten: Vec<String>,
}

impl Input {
    pub(crate) fn open(spec: &Spec, renderer: &mut dyn Renderer) -> Result<Self, Error> {
        let input = Self::read(spec, renderer).map_err(|error| match (error, spec.locate_template()) {
            (Error::Rows(error), Ok((_, Some(template)))) => match &error {
                semel_rows::Error::NoColumn { name, .. } if renderer.may_export(&template, name) => {
                    Error::ExportTooEarly(error)
                }
                _ => error.into(),
            },
            (error, _) => error,
        });
        input.map_err(|error| secrets::discreet(error, spec))
    }

    fn read(spec: &Spec, renderer: &mut dyn Renderer) -> Result<Self, Error> {
        let (folder, template) = spec.locate_template()?;
        let (model, options) = (model_of(spec, template.as_deref()), spec.reading_options());
        let mut templates = BTreeMap::new();
        check_finishing(spec, &model)?;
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

        let mut used = Vec::new();
        let mut shape = shape_of(spec, model, &rows.fields(), &mut used)?;
        if let (Some(_), Some(pattern), Some(source)) = (spec.template_pattern(), &template, &source) {
            let mut pattern = Pattern::new(pattern)?;
            used.extend(pattern.fields_mut().map(|field| field.clone()));
            let pattern = fitted(pattern, spec, &rows.fields())?;
            shape.choice =
                Some(TemplateChoice::new(pattern, source.rows()?, &folder, &shape.model, renderer, &mut templates)?);
        }

        let names: Vec<_> = templates.keys().map(String::as_str).collect();
        used.retain(|field| names.iter().any(|template| renderer.may_export(template, field)));
        shape.exports = used;
        let warnings = shape.password.as_ref().map_or(Vec::new(), |it| secrets::warnings(it, &names, renderer));
        if let Some(warning) = warnings.first().filter(|_| spec.deny_warnings) {
            return Err(Failure::new(code::RENDER_WARNING, warning).into());
        }
        let summed = spec.sum.iter().chain(&spec.by).cloned().chain(survey::expected_fields(spec).map(String::from));
        let summable = Summable::new(rows.fields(), summed.collect(), &names, renderer);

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
            ("inputs", json!(shape.model.inputs)),
            ("e_invoice", json!(shape.model.e_invoice)),
            ("filter", json!(shape.model.filter)),
            ("signature", json!(shape.model.signature)),
            ("password_fields", json!(shape.password.as_ref().map(PasswordPattern::fields))),
        ];
        provenance.options.extend(
            shaping.into_iter().filter(|(_, value)| !value.is_null()).map(|(name, value)| (name.into(), value)),
        );
        let is_unsurveyed = survey::expected_fields(spec).any(|name| summable.is_export(name));
        let ready = source.as_ref().filter(|_| !is_unsurveyed);
        let survey = ready.map(|it| survey::survey(spec, it, &rows, &shape, &summable, None)).transpose()?.flatten();
        provenance.notes.extend(survey.as_ref().and_then(survey::note));
        let reading = Reading::new(rows.progress(), digest, provenance, Arc::clone(&shape.has_passwords));
        Ok(Self {
            rows,
            shape,
            reading,
            templates,
            survey,
            warnings,
            summable,
            source,
            is_unsurveyed,
            forgotten: Vec::new(),
        })
    }

    pub(crate) fn password_fields(&self) -> &[String] {
        self.shape.password.as_ref().map_or(&[], PasswordPattern::fields)
    }

    /// Fails if a record has one of the fields that `earlier` runs took passwords from, and this run would keep it. A
    /// pipe fails at the first such record.
    pub(crate) fn guard_passwords(&mut self, spec: &Spec, earlier: &BTreeSet<String>) -> Result<(), Error> {
        let within = if self.shape.names.is_some() { "" } else { "variables." };
        let forgotten = earlier.iter().filter(|field| !self.password_fields().contains(field));
        let forgotten: Vec<_> = forgotten.map(|field| format!("{within}{field}")).collect();
        match &self.source {
            Some(source) if !forgotten.is_empty() => {
                let search = || source.rows()?.try_for_each(|item| secrets::check_forgotten(&item?, &forgotten));
                search().map_err(|error| secrets::discreet(error, spec))?;
            }
            _ => self.forgotten = forgotten,
        }
        Ok(())
    }

    /// The survey that had to wait, because it renders every record.
    pub(crate) fn survey_exports(&mut self, spec: &Spec, issuer: &LocalIssuer<'_>) -> Result<Option<Survey>, Error> {
        let Some(source) = self.source.as_ref().filter(|_| self.is_unsurveyed) else { return Ok(None) };
        let survey = survey::survey(spec, source, &self.rows, &self.shape, &self.summable, Some(issuer));
        let survey = survey.map_err(|error| secrets::discreet(error, spec))?;
        self.reading.add_notes(survey.as_ref().and_then(survey::note));
        Ok(survey)
    }

    pub(crate) fn sums(&self, spec: &Spec) -> Result<Option<Sums>, Error> {
        self.summable.sums_of(spec)
    }

    /// Covers all that decides which records are rejected. `None` for an input without a digest, such as a pipe.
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
            let size_bytes = |item: &Result<semel_rows::Item, semel_rows::Error>| match item {
                Ok(semel_rows::Item::Record(record)) => record.data.get().len(),
                _ => 0,
            };
            Box::new(read_ahead(rows, size_bytes)?.map(Some))
        } else {
            Box::new(with_pauses(rows)?)
        };
        Ok(rows.map(move |item| {
            let Some(item) = item else { return Ok(Item::pause()) };
            let has_passwords = self.shape.has_passwords.load(Ordering::Relaxed);
            let item = item.map_err(|error| if has_passwords { secrets::discreet_rows(error) } else { error })?;
            secrets::check_forgotten(&item, &self.forgotten)?;
            self.reading.count_rows(match &item {
                semel_rows::Item::Record(record) => record.rows,
                semel_rows::Item::Reject(reject) => reject.rows,
            });
            Ok(self.shape.item(item))
        }))
    }
}

/// All of a shape but its choice of template. `used` gets the fields that its patterns name.
fn shape_of(spec: &Spec, model: Manifest, fields: &Fields, used: &mut Vec<String>) -> Result<Shape, Error> {
    let mut fit = |mut pattern: Pattern| {
        used.extend(pattern.fields_mut().map(|field| field.clone()));
        fitted(pattern, spec, fields)
    };
    let name = Pattern::new(spec.name.as_deref().unwrap_or("{key}"))?;
    let names = NamePattern::try_from(fit(if spec.number.is_some() { name.with_number() } else { name })?)?;
    let mut shape = Shape::new(model, spec.template.as_ref().map(|_| names), spec.reading.group, Finisher::of(spec));
    if let Some(text) = &spec.password {
        // An error would quote the pattern, which may be a password by mistake.
        let pattern = Pattern::new(text).map_err(|_| PatternError::PublicPassword)?;
        secrets::check_uses(shape.password.insert(PasswordPattern::try_from(fit(pattern)?)?), spec, fields)?;
        shape.has_passwords = Arc::new(true.into());
    }
    shape.numbers = spec.number.as_ref().map(|text| fit(Pattern::new(text)?.with_counter()?)).transpose()?;
    if let Some(DocumentDate::Field(field)) = &spec.date {
        shape.dates = Some(fit(Pattern::new(&format!("{{{field}:%F}}"))?)?);
    }
    Ok(shape)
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
    model.inputs = spec.inputs;
    model.e_invoice = spec.e_invoice.as_ref().map(|format| format.to_lowercase());
    let finisher = Finisher::of(spec);
    (model.filter, model.signature) = (finisher.filter_digest(), finisher.signature_policy().map(String::from));
    model
}

/// Refuses options that contradict each other, or that this build lacks.
fn check_finishing(spec: &Spec, model: &Manifest) -> Result<(), Error> {
    if spec.e_invoice.is_some() && !cfg!(feature = "e-invoice") {
        return Err(Error::Feature("e-invoice"));
    }
    let mut sample = Manifest::new("check", "check", RawValue::NULL.to_owned(), "check.pdf");
    (sample.e_invoice, sample.conformance) = (model.e_invoice.clone(), model.conformance.clone());
    sample.password = spec.password.as_ref().map(|_| Password::new("check"));
    if sample.needs_finishing() {
        sample.validate()?;
    }
    Ok(())
}

/// Has `pattern` spell its fields and read its dates as the input does.
fn fitted(mut pattern: Pattern, spec: &Spec, fields: &Fields) -> Result<Pattern, Error> {
    for field in pattern.fields_mut() {
        *field = fields.name(field)?;
    }
    let spelling = spec.reading.spelling;
    Ok(pattern.with_date_reader(move |_, text| spelling.date(text).map_err(|error| error.to_string())))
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
