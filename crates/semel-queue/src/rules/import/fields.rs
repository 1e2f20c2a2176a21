//! Reading a row, in which a value may be missing or of a looser type than a client could send.

use foldhash::{HashMap, HashMapExt};
use semel_wire::command::{Command, Request, Write};
use semel_wire::limits::{LAST_TIME_MS, TEXT_BYTES};
use semel_wire::msgpack::{MapWriter, Value};

use crate::rules::Ruled;

pub(super) struct Fields<'a>(HashMap<&'a str, Value<'a>>);

impl<'a> Fields<'a> {
    /// A row's own entries come before those under `more`, and those before the job in a dead letter's `entry`.
    pub(super) fn of(row: &'a [u8]) -> Self {
        let mut fields = Self(HashMap::with_capacity(56));
        fields.add(Value::parse(row).ok());
        fields.add(fields.get("more").or_else(|| fields.get("entry")?.get("job")));
        fields
    }

    fn add(&mut self, map: Option<Value<'a>>) {
        for (key, value) in map.and_then(Value::as_map).unwrap_or_default().named() {
            // Nil is a payload like any other.
            if !value.is_nil() || key == "data" || key == "result" {
                self.0.entry(key).or_insert(value);
            }
        }
    }

    pub(super) fn get(&self, key: &str) -> Option<Value<'a>> {
        self.0.get(key).copied()
    }

    pub(super) fn number(&self, key: &str) -> Option<f64> {
        self.get(key)?.as_f64().filter(|number| !number.is_nan())
    }

    pub(super) fn count(&self, key: &str) -> u64 {
        self.number(key).unwrap_or(0.0) as u64
    }

    pub(super) fn time(&self, key: &str) -> Option<i64> {
        time(self.get(key)?)
    }

    pub(super) fn flag(&self, key: &str) -> bool {
        self.get(key).and_then(Value::as_bool).unwrap_or_else(|| self.count(key) > 0)
    }

    pub(super) fn text(&self, key: &str) -> Option<String> {
        text(self.get(key)?)
    }

    pub(super) fn id(&self, key: &str) -> String {
        self.get(key).and_then(id).unwrap_or_default()
    }

    /// What to call the row in a note.
    pub(super) fn label(&self) -> String {
        let own = ["id", "groupId", "name"].into_iter().find_map(|key| self.text(key));
        match (own, self.text("queue")) {
            (Some(own), Some(queue)) => format!("{own} in {queue}"),
            (own, queue) => own.or(queue).unwrap_or_default(),
        }
    }

    /// Adds those of `keys` that the row has to a command.
    pub(super) fn copy(&self, keys: &[&str], command: &mut MapWriter<'_>) {
        keys.iter().for_each(|key| _ = command.put_some(key, self.get(key)));
    }
}

pub(super) fn time(value: Value<'_>) -> Option<i64> {
    Some((value.as_f64()?.round() as i64).clamp(0, LAST_TIME_MS))
}

pub(super) fn text(value: Value<'_>) -> Option<String> {
    value.as_text().map(|text| text[..text.floor_char_boundary(TEXT_BYTES)].to_owned())
}

/// A number stands for its digits.
pub(super) fn id(value: Value<'_>) -> Option<String> {
    value.as_str().map(str::to_owned).or_else(|| Some(value.as_i64()?.to_string()))
}

pub(super) fn items(list: Option<Value<'_>>) -> impl Iterator<Item = Value<'_>> {
    list.and_then(Value::as_array).unwrap_or_default()
}

/// Parses a command as if a client had sent it.
pub(super) fn command(name: &str, fields: impl FnOnce(&mut MapWriter<'_>)) -> Ruled<Write> {
    let mut body = Vec::with_capacity(512);
    fields(MapWriter::new(&mut body).put("cmd", name));
    match Request::parse(&body).command? {
        Command::Write(write) => Ok(write),
        _ => refuse!("{name} changes nothing"),
    }
}
