//! A single record as JSON, written out as the file that it could have come in. No I/O.

use std::collections::HashMap;
use std::fmt;

use semel_rows::{DecimalMark, Format, MAX_RECORD_BYTES, Options};
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

const LINES: &str = "lines";

/// An object's fields, in their order and as they are written.
#[derive(Clone)]
struct Row<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Row<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Fields;

        impl<'de> Visitor<'de> for Fields {
            type Value = Row<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Row<'de>, A::Error> {
                std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Row)
            }
        }

        deserializer.deserialize_map(Fields)
    }
}

/// Returns the file and its number of rows, and has `options` say how to read it. It is a table if `is_table` and no
/// value is a list or an object. An error says what is wrong, and quotes no value.
pub(super) fn as_file(body: &str, is_table: bool, options: &mut Options) -> Result<(String, u64), String> {
    let rows = rows(body.trim_start_matches('\u{feff}'), options.group)?;
    let is_flat = rows.iter().flat_map(|row| &row.0).all(|(_, value)| !value.get().starts_with(['[', '{']));
    (options.sheet, options.encoding, options.header_row, options.visible_rows) = (None, None, None, false);
    let text = if is_table && is_flat {
        (options.format, options.header_row) = (Some(Format::Csv), Some(1));
        table(&rows, &mut options.spelling.decimal_mark)?
    } else {
        options.format = Some(Format::Json);
        let field = |(name, value): &(String, &RawValue)| format!("{}:{value}", serde_json::Value::from(&**name));
        let object = |row: &Row<'_>| format!("{{{}}}", row.0.iter().map(field).collect::<Vec<_>>().join(","));
        match options.group {
            true => format!("[{}]", rows.iter().map(object).collect::<Vec<_>>().join(",\n")),
            // Its names keep their spelling too, as they would in a file.
            false => format!("[{}]", body.trim_start_matches('\u{feff}')),
        }
    };
    Ok((text, rows.len() as u64))
}

fn rows(body: &str, is_grouped: bool) -> Result<Vec<Row<'_>>, String> {
    let malformed = |error: serde_json::Error| match error.is_data() {
        true if is_grouped => format!("write the record as an object with its rows as `{LINES}`, or as a list of rows"),
        true => "write the record as one object, like {\"name\": \"value\"}".into(),
        false => format!("the record is not valid JSON: {error}"),
    };
    let (mut head, mut lines) = match is_grouped && body.trim_start().starts_with('[') {
        true => (Row(Vec::new()), Some(body)),
        false => (serde_json::from_str::<Row<'_>>(body).map_err(malformed)?, None),
    };
    if let Some(place) = head.0.iter().position(|(name, _)| is_grouped && name == LINES) {
        lines = Some(head.0.remove(place).1.get());
    }
    let Some(lines) = lines else { return Ok(vec![head]) };
    let (mut rows, mut bytes) = (Vec::new(), 0);
    for line in serde_json::from_str::<Vec<Row<'_>>>(lines).map_err(malformed)? {
        let mut row = head.clone();
        let places: HashMap<_, _> = head.0.iter().enumerate().map(|(place, (name, _))| (name, place)).collect();
        for (name, value) in line.0 {
            match places.get(&name) {
                Some(&place) => row.0[place].1 = value,
                None => row.0.push((name, value)),
            }
        }
        bytes += row.0.iter().map(|(name, value)| name.len() + value.get().len() + "\"\":,".len()).sum::<usize>();
        check_size(bytes)?;
        rows.push(row);
    }
    if rows.is_empty() { Err("the record has no rows; give it at least one".into()) } else { Ok(rows) }
}

/// A number is written as the table would have it. One with a fraction settles what its point means.
fn table(rows: &[Row<'_>], mark: &mut Option<DecimalMark>) -> Result<String, String> {
    let (mut names, mut places) = (Vec::new(), HashMap::new());
    for (name, _) in rows.iter().flat_map(|row| &row.0) {
        places.entry(name).or_insert_with(|| {
            names.push(name.clone());
            names.len() - 1
        });
    }
    let line = |cells: &[String]| {
        cells.iter().map(|cell| format!("\"{}\"", cell.replace('"', "\"\""))).collect::<Vec<_>>().join(",") + "\n"
    };
    let mut text = line(&names);
    for row in rows {
        let mut cells = vec![String::new(); names.len()];
        for (name, value) in &row.0 {
            cells[places[name]] = match value.get() {
                "null" => String::new(),
                json if json.starts_with('"') => serde_json::from_str(json)
                    .map_err(|_| format!("`{name}` has half of a character; write it whole"))?,
                json if json.contains('.') && *mark.get_or_insert(DecimalMark::Point) == DecimalMark::Comma => {
                    json.replace('.', ",")
                }
                json => json.into(),
            };
        }
        text += &line(&cells);
        check_size(text.len())?;
    }
    Ok(text)
}

fn check_size(bytes: usize) -> Result<(), String> {
    match bytes {
        ..=MAX_RECORD_BYTES => Ok(()),
        _ => Err(format!("with every field in each row, the record is over {MAX_RECORD_BYTES} bytes; split it")),
    }
}
