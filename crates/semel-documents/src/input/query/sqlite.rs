//! A query's rows from an SQLite file. Its values have few types, so a column's declared type says what they mean.

use std::path::Path;

use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags};
use semel_stream::run::BoxError;
use serde_json::Value;
use serde_json::value::RawValue;

use super::{ONE_SELECT, Sink};

#[derive(Clone, Copy, PartialEq)]
enum Meaning {
    Plain,
    Decimal,
    Boolean,
    /// Declared as JSON, or computed, as by `json_group_array`.
    MaybeJson,
}

/// Returns the columns of exact numbers. One statement is one snapshot.
pub(super) fn copy(path: &Path, sql: &str, sink: &mut Sink) -> Result<Vec<String>, BoxError> {
    // As a relative path, `file:a` or `:memory:` would be more than a name.
    let file = path.canonicalize().map_err(|error| format!("cannot open {}: {error}", path.display()))?;
    let database = Connection::open_with_flags(file, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    let mut statement = database.prepare(sql).map_err(|error| match error {
        rusqlite::Error::MultipleStatement | rusqlite::Error::Empty => ONE_SELECT.into(),
        rusqlite::Error::SqlInputError { msg, .. } => msg,
        error => format!("{}: {error}", path.display()),
    })?;
    if !statement.readonly() || statement.parameter_count() > 0 {
        return Err(ONE_SELECT.into());
    }
    let names: Vec<String> = statement.column_names().map(String::from).collect();
    sink.start(&names)?;
    let meanings = meanings(&database, sql).ok().filter(|all| all.len() == names.len()).ok_or(ONE_SELECT)?;

    let mut rows = statement.query([])?;
    while let Some(row) = rows.next()? {
        sink.row(|index| {
            json(row.get_ref(index)?, meanings[index]).ok_or_else(|| {
                format!("{:?} holds bytes that are not text; leave it out, or select its hex()", names[index]).into()
            })
        })?;
    }
    Ok(names.into_iter().zip(meanings).filter(|(_, meaning)| *meaning == Meaning::Decimal).map(|it| it.0).collect())
}

/// A view's columns have the types of those that they come from. A temporary one is not in the user's file.
fn meanings(database: &Connection, sql: &str) -> rusqlite::Result<Vec<Meaning>> {
    database.execute(&format!("CREATE TEMP VIEW semel_query AS {sql}"), [])?;
    let meaning = |declared: String| match declared.to_ascii_uppercase() {
        name if ["DEC", "NUMERIC", "MONEY", "REAL", "DOUB", "FLOA"].iter().any(|it| name.starts_with(it)) => {
            Meaning::Decimal
        }
        name if name.starts_with("BOOL") => Meaning::Boolean,
        name if ["", "BLOB", "JSON"].contains(&name.as_str()) => Meaning::MaybeJson,
        _ => Meaning::Plain,
    };
    let mut types = database.prepare("SELECT type FROM pragma_table_info('semel_query', 'temp') ORDER BY cid")?;
    types.query_map([], |row| row.get(0).map(meaning))?.collect()
}

fn json(value: ValueRef<'_>, meaning: Meaning) -> Option<String> {
    Some(match value {
        ValueRef::Null => "null".into(),
        ValueRef::Integer(number @ (0 | 1)) if meaning == Meaning::Boolean => (number == 1).to_string(),
        ValueRef::Integer(number) => number.to_string(),
        // Fifteen digits give back any decimal that was stored, and drop the noise of arithmetic: 0.1 + 0.2 is 0.3.
        ValueRef::Real(number) if number.abs() < 1e13 => format!("{number:.14e}").parse::<f64>().ok()?.to_string(),
        ValueRef::Real(number) if number.is_finite() => number.to_string(),
        ValueRef::Real(number) => format!("\"{number}\""),
        ValueRef::Text(bytes) => match str::from_utf8(bytes).ok()? {
            text if meaning == Meaning::MaybeJson && is_list_or_object(text) => text.into(),
            text => Value::from(text).to_string(),
        },
        ValueRef::Blob(_) => return None,
    })
}

fn is_list_or_object(text: &str) -> bool {
    serde_json::from_str::<&RawValue>(text).is_ok_and(|json| json.get().starts_with(['[', '{']))
}
