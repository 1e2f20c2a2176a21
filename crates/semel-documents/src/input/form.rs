//! How a single record becomes an item: through the same reader and the same shape as a row of the spec's input.

use std::fs;
use std::io::Cursor;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use semel_rows::{Format, InputFile, Join, Options, Rows};
use semel_stream::record::Pattern;
use semel_stream::run::{Item, RunOptions};
use semel_stream::{Failure, Renderer};

use super::choice::TemplateChoice;
use super::exports::Summable;
use super::{body, check_finishing, fitted, model_of, secrets, shape_of, source};
use crate::{Error, Spec};

/// The size and the time of each joined file.
type Stamps = Vec<Option<(u64, SystemTime)>>;

pub(crate) struct Form {
    spec: Spec,
    folder: PathBuf,
    /// `None` for whole manifests.
    template: Option<String>,
    is_table: bool,
    joins: Mutex<(Stamps, Vec<Join>)>,
}

impl Form {
    /// Finds what is wrong with the spec whatever the record.
    pub(crate) fn new(spec: &Spec, renderer: &mut dyn Renderer) -> Result<Self, Error> {
        let (folder, template) = spec.locate_template()?;
        let model = model_of(spec, template.as_deref());
        check_finishing(spec, &model)?;
        if template.is_some() {
            spec.reading.key.as_ref().ok_or(Error::NoKey)?;
            model.validate()?;
            if spec.template_pattern().is_none() {
                renderer.check(&model)?;
            }
            let fields = Rows::from_reader(&b"{}"[..], &Options::default())?.fields();
            let shape = shape_of(spec, model, &fields, &mut Vec::new())?;
            let names = Vec::from_iter(template.as_deref().filter(|_| spec.deny_warnings));
            if let Some(warning) = shape.password.and_then(|it| secrets::warnings(&it, &names, renderer).pop()) {
                return Err(Failure::new(semel_stream::code::RENDER_WARNING, warning).into());
            }
        }
        let format = spec.reading.format.or_else(|| spec.rows.extension()?.to_str()?.parse().ok());
        let is_table = spec.query.is_none() && matches!(format, Some(Format::Csv | Format::Xlsx));
        Ok(Self { spec: spec.clone(), folder, template, is_table, joins: Mutex::default() })
    }

    /// A fault of the record is in the item.
    pub(crate) fn read(&self, record: &str) -> Result<(Item, RunOptions), Error> {
        let Some(template) = &self.template else {
            return Err(Error::NotOnDemand("its records are manifests, which name their own templates and files"));
        };
        if self.spec.dry_run {
            return Err(Error::NotOnDemand("it is a dry run"));
        }
        let (mut options, joins) = (self.spec.run_options(), self.joins()?);
        let item =
            match self.item(record, template, &joins, &mut options).map_err(|it| secrets::discreet(it, &self.spec)) {
                Err(error @ Error::Rows(semel_rows::Error::Spill { .. })) => return Err(error),
                Err(error) => Item::unreadable(1, None, Failure::invalid(error.to_string())),
                Ok(item) => item,
            };
        Ok((item, options))
    }

    fn item(&self, record: &str, template: &str, joins: &[Join], options: &mut RunOptions) -> Result<Item, Error> {
        let (spec, mut reading) = (&self.spec, self.spec.reading_options());
        let (text, count) = body::as_file(record, self.is_table, &mut reading).map_err(Failure::invalid)?;
        let mut rows = open(&text, joins, reading)?;
        let fields = rows.fields();
        let row = match (rows.next().transpose()?, rows.next().transpose()?) {
            (Some(row @ semel_rows::Item::Reject(_)), _) | (_, Some(row @ semel_rows::Item::Reject(_))) => row,
            (Some(semel_rows::Item::Record(record)), None) if record.rows == count => semel_rows::Item::Record(record),
            (Some(_), Some(_)) => return Err(Failure::invalid("its rows have several keys; send one document").into()),
            _ => {
                return Err(Failure::invalid("a row is empty, or looks like a heading or a total; leave it out").into());
            }
        };
        let mut shape = shape_of(spec, model_of(spec, Some(template)), &fields, &mut Vec::new())?;
        if let (Some(_), semel_rows::Item::Record(record)) = (spec.template_pattern(), &row) {
            let pattern = fitted(Pattern::new(template)?, spec, &fields)?;
            shape.choice = Some(TemplateChoice::for_record(pattern, record, &self.folder));
        }
        options.password_fields = shape.password.as_ref().map(|it| it.fields().to_vec()).unwrap_or_default();
        options.sums =
            Summable::with_exports(fields, spec.sum.iter().chain(&spec.by).cloned().collect()).sums_of(spec)?;
        Ok(shape.item(row))
    }

    /// They are read again when one has changed.
    fn joins(&self) -> Result<Vec<Join>, Error> {
        let stamp = |text: &String| {
            let metadata = fs::metadata(text.rsplit_once('=')?.0).ok()?;
            Some((metadata.len(), metadata.modified().ok()?))
        };
        let stamps: Stamps = self.spec.join.iter().map(stamp).collect();
        let mut known = self.joins.lock().unwrap_or_else(PoisonError::into_inner);
        if known.0 != stamps {
            let join = |text: &String| source::join(text, &self.spec.reading_options(), true).map(|(join, _)| join);
            *known = (stamps, self.spec.join.iter().map(join).collect::<Result<_, _>>()?);
        }
        Ok(known.1.clone())
    }
}

/// One record need not have every field that is typed, compared or ignored.
fn open(text: &str, joins: &[Join], mut options: Options) -> Result<Rows, semel_rows::Error> {
    loop {
        let rows = match joins {
            [] => Rows::from_reader(Cursor::new(text.to_owned()), &options),
            _ => InputFile::copy_of(text.as_bytes(), &options)?.rows_with(joins, &options),
        };
        let named = |options: &Options| options.columns.len() + options.same.len() + options.ignore.len();
        let before = named(&options);
        if let Err(semel_rows::Error::NoColumn { name, .. }) = &rows {
            options.columns.retain(|column| column.name != *name);
            options.same.retain(|field| field != name);
            options.ignore.retain(|field| field != name);
        }
        if named(&options) == before {
            return rows;
        }
    }
}
