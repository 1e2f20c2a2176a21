//! Where rows come from: a file, a pipe or a query, and the files that are joined to it.

use std::path::Path;

use semel_core::Digest;
use semel_rows::{Column, ColumnType, Format, InputFile, Join, Options, Rows};
use semel_stream::audit::Provenance;
use serde_json::{Value, json};

use super::{open_stream, query, survey};
use crate::{Error, Spec};

/// An input that gives the same rows however often it is read.
pub(super) struct Source {
    file: InputFile,
    options: Options,
    joins: Vec<Join>,
    /// What else the rows depend on, for the report and the run's id.
    origins: Vec<(&'static str, Value)>,
    /// Of the database server, without its user and password.
    address: Option<String>,
}

impl Source {
    /// `None` for a pipe whose records are taken as they come.
    pub(super) fn open(spec: &Spec) -> Result<Option<Self>, Error> {
        let (mut options, mut origins) = (spec.reading_options(), Vec::new());
        let address = query::address(&spec.rows).map(semel_once::postgres::redact);
        let (joins, joined): (Vec<_>, Vec<_>) =
            spec.join.iter().map(|text| join(text, &options, spec.password.is_some())).collect::<Result<_, _>>()?;
        origins.extend((!joins.is_empty()).then(|| ("join", json!(joined))));

        let is_stdin = spec.rows.as_os_str() == "-";
        let must_be_whole = survey::needs_whole_input(spec) || !joins.is_empty() || spec.template_pattern().is_some();
        let file = if let Some(content) = &spec.content {
            options.format = spec.format();
            InputFile::copy_of(&content[..], &options)?
        } else if let Some(path) = &spec.query {
            let snapshot = query::snapshot(&spec.rows, path, &options)?;
            origins.push(("query", json!({"name": name_of(path), "sha256": snapshot.digest})));
            (options.format, options.encoding) = (Some(Format::JsonLines), None);
            for name in snapshot.decimals {
                if !options.ignore.contains(&name) && options.columns.iter().all(|column| column.name != name) {
                    options.columns.push(Column::new(name, ColumnType::Decimal));
                }
            }
            snapshot.file
        } else if let Some(address) = address {
            return Err(Error::NoQuery(address));
        } else if !is_stdin && spec.rows.is_file() {
            InputFile::open(&spec.rows)?
        } else if must_be_whole || (is_stdin && Path::new("/dev/stdin").is_file()) {
            InputFile::copy_of(open_stream(spec)?, &options)?
        } else {
            return Ok(None);
        };
        Ok(Some(Self { file, options, joins, origins, address }))
    }

    pub(super) fn rows(&self) -> Result<Rows, semel_rows::Error> {
        self.file.rows_with(&self.joins, &self.options)
    }

    pub(super) fn digest(&self) -> Digest {
        self.file.digest()
    }

    /// Names the input, and adds what was read with it.
    pub(super) fn describe(source: Option<&Self>, spec: &Spec, provenance: &mut Provenance) {
        provenance.name = source.and_then(|source| source.address.clone()).unwrap_or_else(|| name_of(&spec.rows));
        let origins = source.into_iter().flat_map(|source| &source.origins);
        provenance.options.extend(origins.map(|(name, value)| (name.to_string(), value.clone())));
    }
}

/// Opens `FILE=COLUMN` or `FILE=COLUMN:KEY`, and describes it. A digest of passwords could be guessed.
pub(super) fn join(text: &str, options: &Options, may_hold_passwords: bool) -> Result<(Join, Value), Error> {
    let (path, columns) = text.rsplit_once('=').unwrap_or_default();
    let (column, key) = columns.split_once(':').unwrap_or((columns, columns));
    if [path, column, key].iter().any(|part| part.trim().is_empty()) {
        return Err(Error::Join(text.into()));
    }
    let join = Join::open(path, column.trim(), key.trim(), options)?;
    let sha256 = (!may_hold_passwords).then(|| join.digest());
    let description = json!({"name": name_of(Path::new(path)), "column": columns, "sha256": sha256});
    Ok((join, description))
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}
