//! A document's own fields, drawn from its rows.

use std::io;

use memchr::memmem;
use serde_json::Value;

use crate::Code;
use crate::error::quoted;
use crate::item::Fault;
use crate::json::{Members, find, object};

pub(super) struct HeadRules {
    /// The fields that must not have two values.
    pub(super) same: Vec<String>,
    /// Whether all rows have the same fields, and only strings in them.
    pub(super) is_table: bool,
}

/// Each field's first value that is not empty. Shops write an order's fields on one of its lines, and sorting the
/// export may move that line anywhere.
#[derive(Default)]
pub(super) struct Head {
    json: Vec<u8>,
    /// For a table, each field that is still empty, written `"name":""`. A row that has them all needs no parsing.
    gaps: Vec<String>,
    /// For each of [`HeadRules::same`], its value and the line that first had it.
    agreed: Vec<Option<(String, u64)>>,
}

impl Head {
    /// Takes in a row, and gives the fault if it contradicts an earlier one.
    pub(super) fn add(&mut self, line: u64, row: &[u8], rules: &HeadRules) -> io::Result<Option<Fault>> {
        let has = |part: &[u8]| memmem::find(row, part).is_some();
        if self.json.is_empty() {
            self.json = row.to_vec();
            if rules.is_table && has(b"\":\"\"") {
                self.find_gaps()?;
            }
        } else if !rules.is_table || !self.gaps.iter().all(|gap| has(gap.as_bytes())) {
            self.fill_from(row)?;
            if rules.is_table {
                self.find_gaps()?;
            }
        }
        if rules.same.is_empty() { Ok(None) } else { Ok(self.compare(line, &members(row)?, &rules.same)) }
    }

    /// The fields as a JSON object that lacks its closing brace.
    pub(super) fn unclosed(&self) -> &[u8] {
        self.json.split_last().map_or(&[], |(_, unclosed)| unclosed)
    }

    fn find_gaps(&mut self) -> io::Result<()> {
        let empty = members(&self.json)?.0.into_iter().filter(|(_, value)| is_empty(value.get()));
        self.gaps = empty.map(|(name, _)| format!("\"{name}\":\"\"")).collect();
        Ok(())
    }

    fn fill_from(&mut self, row: &[u8]) -> io::Result<()> {
        let (Members(mut fields), mut is_changed) = (members(&self.json)?, false);
        for (index, (name, value)) in members(row)?.0.into_iter().enumerate() {
            let in_place = fields.get(index).is_some_and(|field| field.0 == name).then_some(index);
            match in_place.or_else(|| fields.iter().position(|field| field.0 == name)) {
                _ if is_empty(value.get()) => continue,
                Some(index) if is_empty(fields[index].1.get()) => fields[index].1 = value,
                Some(_) => continue,
                None => fields.push((name, value)),
            }
            is_changed = true;
        }
        if is_changed {
            self.json = object(fields.into_iter().map(|(name, value)| (name, value.get()))).into();
        }
        Ok(())
    }

    fn compare(&mut self, line: u64, row: &Members<'_>, same: &[String]) -> Option<Fault> {
        self.agreed.resize(same.len(), None);
        for (name, agreed) in same.iter().zip(&mut self.agreed) {
            for value in find(row, name).into_iter().map(|value| value.get()).filter(|value| !is_empty(value)) {
                let (first, first_line) = agreed.get_or_insert_with(|| (value.to_owned(), line));
                if first != value && shown(first) != shown(value) {
                    let [name, first, value] = [name, &shown(first), &shown(value)].map(|text| quoted(text));
                    let cause = format!(
                        "{name} is {value} here and {first} on line {first_line} of the same document; correct one, \
                         or give the rows different keys"
                    );
                    return Some(Fault::new(Code::Conflict, cause));
                }
            }
        }
        None
    }
}

fn members(json: &[u8]) -> io::Result<Members<'_>> {
    Ok(serde_json::from_slice(json)?)
}

fn is_empty(json: &str) -> bool {
    matches!(json, "\"\"" | "null")
}

/// A value without what differs only in JSON: quotes, escapes and the order of an object's fields.
fn shown(json: &str) -> String {
    match serde_json::from_str(json) {
        Ok(Value::String(text)) => text,
        Ok(mut value @ (Value::Object(_) | Value::Array(_))) => {
            value.sort_all_objects();
            value.to_string()
        }
        _ => json.to_owned(),
    }
}
