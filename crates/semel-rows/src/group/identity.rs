//! A group's content, apart from the order of its rows and columns.

use std::borrow::Cow;

use serde_json::value::RawValue;

use crate::json::{Members, object};

type Row<'a> = Vec<(Cow<'a, str>, Cow<'a, str>)>;

/// The fields that all of the group's rows share, and its rows in sorted order. `None` if `data` is not a group.
///
/// The other fields of the first row are left out, because which row is first is an accident of sorting.
pub(crate) fn identity(data: &RawValue) -> Option<Box<RawValue>> {
    #[derive(serde::Deserialize)]
    struct Group<'a> {
        #[serde(borrow)]
        lines: Vec<Members<'a>>,
    }

    let group: Group<'_> = serde_json::from_str(data.get()).ok()?;
    let mut rows: Vec<Row<'_>> = group.lines.into_iter().map(sorted_members).collect();
    rows.sort_unstable();
    let lines: Vec<String> = rows.iter().map(|row| object(row.iter().map(|(name, value)| (name, value)))).collect();

    let (first, others) = rows.split_first()?;
    let has = |row: &Row<'_>, field: &(Cow<'_, str>, Cow<'_, str>)| {
        row.binary_search_by(|(name, _)| name.cmp(&field.0)).is_ok_and(|at| row[at].1 == field.1)
    };
    let mut shared: Row<'_> = first.iter().filter(|field| others.iter().all(|row| has(row, field))).cloned().collect();
    shared.push(("lines".into(), format!("[{}]", lines.join(",")).into()));
    shared.sort_by(|a, b| a.0.cmp(&b.0));
    RawValue::from_string(object(shared)).ok()
}

fn sorted_members(members: Members<'_>) -> Row<'_> {
    let mut row: Row<'_> = members.0.into_iter().map(|(name, value)| (name, canonical(value.get()))).collect();
    row.sort_by(|a, b| a.0.cmp(&b.0));
    row
}

/// The same value with the members of every object in order, and one way of escaping text.
fn canonical(json: &str) -> Cow<'_, str> {
    let rewritten = match json.as_bytes().first() {
        Some(b'{') => Members::parse(json).map(|members| object(sorted_members(members))),
        Some(b'[') => serde_json::from_str::<Vec<&RawValue>>(json).map(|elements| {
            format!("[{}]", elements.iter().map(|element| canonical(element.get())).collect::<Vec<_>>().join(","))
        }),
        Some(b'"') if json.contains('\\') => {
            serde_json::from_str::<serde_json::Value>(json).map(|text| text.to_string())
        }
        _ => return json.into(),
    };
    rewritten.map_or(json.into(), Cow::Owned)
}
