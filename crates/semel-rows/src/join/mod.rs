//! Adding to each row the fields of the one row of a second file that it names.

mod index;

use std::borrow::Cow;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use semel_core::Digest;
use serde_json::value::RawValue;

use self::index::Index;
use crate::error::quoted;
use crate::item::{Draft, Fault, Items};
use crate::json::{Members, find, object};
use crate::value::tidy;
use crate::{Code, Error, Fields, InputFile, Options, Progress, Reject, Rows};

/// A second file, such as a list of customers, held in memory for [`InputFile::rows_with`]. It is cheap to clone.
#[derive(Clone)]
pub struct Join(Arc<Joined>);

struct Joined {
    /// In the input, as it was typed.
    column: String,
    digest: Digest,
    index: Index,
}

impl Join {
    /// Reads all of `path`, for an input whose `column` holds values of this file's `key`.
    ///
    /// `options` are the input's. Its spelling holds here too, and so do its typed and ignored columns where this file
    /// has them. Its encoding holds if this file is not UTF-8.
    ///
    /// # Errors
    /// [`Error::Joined`], if the file cannot be read, lacks `key`, or is too large.
    pub fn open(path: impl AsRef<Path>, column: &str, key: &str, options: &Options) -> Result<Self, Error> {
        let path = path.as_ref();
        let read = || {
            let file = InputFile::open(path)?;
            let index = match Index::read(&file, path, key, options, None) {
                Err(Error::Encoding { .. }) if options.encoding.is_some() => {
                    Index::read(&file, path, key, options, options.encoding.clone())
                }
                index => index,
            };
            Ok(Self(Arc::new(Joined { column: column.into(), digest: file.digest(), index: index? })))
        };
        read().map_err(|source| Error::Joined { path: path.into(), source: Box::new(source) })
    }

    /// The SHA-256 digest of the whole file.
    pub fn digest(&self) -> Digest {
        self.0.digest
    }

    /// The name of the field that it adds for `typed`, if it adds one.
    pub(crate) fn field(&self, typed: &str) -> Option<String> {
        let Index { fields, added, .. } = &self.0.index;
        let is_added =
            |name: &String| added.contains(name) || name.split('.').next().is_some_and(|it| added.contains(it));
        fields.name(typed).ok().filter(is_added)
    }

    pub(crate) fn fields(&self) -> &Fields {
        &self.0.index.fields
    }

    /// `row` with the fields of its match. In a group, a row may leave it to the others to name one.
    fn extend(&self, row: &str, column: &str, is_grouped: bool) -> Result<String, Fault> {
        let (index, Members(mut members)) = (&self.0.index, parse(row)?);
        let Some(value) = value_at(row, column)? else {
            return if is_grouped { Ok(row.into()) } else { Err(self.unnamed(column)) };
        };
        let (line, theirs) = index.row(column, &value)?;
        for (name, value) in parse(theirs)?.0 {
            match members.iter_mut().find(|member| member.0 == name) {
                None => members.push((name, value)),
                Some((_, own)) if text(own).is_empty() => *own = value,
                Some((_, own)) if text(value).is_empty() || text(own) == text(value) => {}
                Some((_, own)) => {
                    let cause = format!(
                        "{} is {} here and {} on line {line} of {}; correct one, rename one of the columns, or pass \
                         --ignore {}.{name}",
                        quoted(&name),
                        quoted(&text(own)),
                        quoted(&text(value)),
                        index.name,
                        index.stem,
                    );
                    return Err(Fault::new(Code::Conflict, cause));
                }
            }
        }
        Ok(object(members.into_iter().map(|(name, value)| (name, value.get()))))
    }

    fn unnamed(&self, column: &str) -> Fault {
        let cause = format!("{} is empty, so no row of {} matches; fill it in", quoted(column), self.0.index.name);
        Fault::new(Code::Join, cause)
    }
}

impl fmt::Debug for Join {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Join").field("file", &self.0.index.name).field("column", &self.0.column).finish_non_exhaustive()
    }
}

impl InputFile {
    /// Like [`rows`](Self::rows), and each row gets the fields of its match in each of `joins`, before rows are
    /// grouped. A row with no match or several is a reject, and so is one that has another value in such a field.
    ///
    /// # Errors
    /// As [`rows`](Self::rows).
    pub fn rows_with(&self, joins: &[Join], options: &Options) -> Result<Rows, Error> {
        let mut options = Options { joins: joins.into(), ..options.clone() };
        open_without(self, &mut options, |name| {
            joins.iter().any(|join| join.0.index.claimed.iter().any(|it| it == name))
        })
    }
}

/// Opens `file`, and takes out of `options` the typed and ignored columns that it lacks and `may_lack`.
fn open_without(file: &InputFile, options: &mut Options, may_lack: impl Fn(&str) -> bool) -> Result<Rows, Error> {
    loop {
        let (rows, before) = (file.rows(options), options.columns.len() + options.ignore.len());
        if let Err(Error::NoColumn { name, .. }) = &rows
            && may_lack(name)
        {
            options.columns.retain(|column| column.name != *name);
            options.ignore.retain(|ignored| ignored != name);
        }
        if options.columns.len() + options.ignore.len() == before {
            return rows;
        }
    }
}

/// The fields that the input itself must have, of those that `--same` and the joins name.
pub(crate) fn own_fields(options: &Options) -> impl Iterator<Item = &String> {
    let named = options.same.iter().chain(options.joins.iter().map(|join| &join.0.column));
    named.filter(|name| options.joins.iter().all(|join| join.field(name).as_ref() != Some(*name)))
}

/// The joins of one reading, each with the name that its column has in the records.
#[derive(Clone)]
pub(crate) struct Joins(Vec<(Join, String)>);

impl Joins {
    /// Also adds their fields to `fields`. A later join may go by a field of an earlier one.
    pub(crate) fn new(fields: &mut Fields, options: &Options, progress: &Progress) -> Result<Self, Error> {
        let mut joins = Vec::new();
        for join in &options.joins {
            joins.push((join.clone(), fields.name(&join.0.column)?));
            fields.add(join.clone());
            join.0.index.notes.iter().for_each(|note| progress.note(format!("in {}, {note}", join.0.index.name)));
        }
        Ok(Self(joins))
    }

    pub(crate) fn extend(&self, rows: Items, is_grouped: bool) -> Items {
        self.map(rows, move |joins, draft| {
            let Draft::Record { line, key, json, .. } = draft else { return draft };
            let extend = |row: String, (join, column): &(Join, String)| join.extend(&row, column, is_grouped);
            Draft::new(line, key, joins.0.iter().try_fold(json, extend))
        })
    }

    /// Rejects the groups in which no row names a match.
    pub(crate) fn check_groups(&self, groups: Items) -> Items {
        self.map(groups, |joins, draft| {
            let Draft::Record { line, key, json, rows } = &draft else { return draft };
            match joins.0.iter().find(|(_, column)| matches!(value_at(json, column), Ok(None))) {
                Some((join, column)) => {
                    Draft::Reject(Reject { rows: *rows, ..join.unnamed(column).at(*line, Some(key.clone())) })
                }
                None => draft,
            }
        })
    }

    fn map(&self, items: Items, change: impl Fn(&Self, Draft) -> Draft + Send + 'static) -> Items {
        if self.0.is_empty() {
            return items;
        }
        let joins = self.clone();
        Box::new(items.map(move |draft| Ok(change(&joins, draft?))))
    }
}

fn parse(row: &str) -> Result<Members<'_>, Fault> {
    Members::parse(row).map_err(|error| Fault::new(Code::Malformed, error.to_string()))
}

/// What a row is matched by. `None` if that is missing or empty.
fn value_at(row: &str, column: &str) -> Result<Option<String>, Fault> {
    match find(&parse(row)?, column)[..] {
        [] => Ok(None),
        [value] if !value.get().starts_with(['[', '{']) => {
            Ok(Some(tidy(&text(value)).into_owned()).filter(|text| !text.is_empty()))
        }
        _ => Err(Fault::new(Code::Join, format!("{} must be one text or number to be matched", quoted(column)))),
    }
}

/// A string's text, nothing for `null`, and any other value as it is written.
fn text(value: &RawValue) -> Cow<'_, str> {
    serde_json::from_str::<Option<String>>(value.get())
        .map_or(value.get().into(), |text| text.unwrap_or_default().into())
}
