//! The rows of a joined file, by their keys.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::{open_without, parse, value_at};
use crate::error::quoted;
use crate::item::Fault;
use crate::json::object;
use crate::limits::MAX_JOINED_BYTES;
use crate::{Code, Error, Fields, InputFile, Item, Options, Reject};

/// About what the tables and the allocator add to a row's text.
const BYTES_PER_ROW: usize = 200;

pub(super) struct Index {
    /// The file's name, without its folder.
    pub(super) name: String,
    /// The same without its extension.
    pub(super) stem: String,
    pub(super) fields: Fields,
    /// The fields that a match may bring.
    pub(super) added: HashSet<String>,
    /// The input's typed and ignored columns that were found here, as they were typed.
    pub(super) claimed: Vec<String>,
    pub(super) notes: Vec<String>,
    rows: HashMap<String, Entry>,
    /// The keys that differ from their [`loose`] forms, by those.
    spellings: HashMap<String, String>,
}

struct Entry {
    line: u64,
    /// The row without its key, or why it cannot be read.
    row: Result<String, String>,
    /// The next line with the same key.
    rival: Option<u64>,
}

impl Index {
    pub(super) fn read(
        file: &InputFile,
        path: &Path,
        key: &str,
        input: &Options,
        encoding: Option<String>,
    ) -> Result<Self, Error> {
        let [name, stem] = [path.file_name(), path.file_stem()].map(|it| it.unwrap_or_default().to_string_lossy());
        let prefix = format!("{stem}.");
        let unqualified = |name: &String| name.strip_prefix(&prefix).unwrap_or(name).to_owned();
        let mut options = Options {
            key: Some(key.into()),
            encoding,
            columns: input.columns.clone(),
            ignore: input.ignore.iter().map(unqualified).collect(),
            keep: input.keep.clone(),
            spelling: input.spelling,
            spill_dir: input.spill_dir.clone(),
            ..Options::default()
        };
        let rows = open_without(file, &mut options, |_| true)?;
        let (fields, progress) = (rows.fields(), rows.progress());
        let ignored = input.ignore.iter().filter(|name| options.ignore.contains(&unqualified(name)));
        let key = fields.name(key)?;
        let mut index = Self {
            name: name.into(),
            stem: stem.into(),
            added: fields.columns().filter(|name| **name != key).cloned().collect(),
            fields,
            claimed: options.columns.iter().map(|column| &column.name).chain(ignored).cloned().collect(),
            notes: Vec::new(),
            rows: HashMap::new(),
            spellings: HashMap::new(),
        };

        let (mut bytes, mut keyless) = (0, None);
        for item in rows {
            let (line, value, row) = match item? {
                Item::Record(record) => {
                    // A typed key is matched in its one spelling.
                    let value = value_at(record.data.get(), &key).ok().flatten().unwrap_or(record.key);
                    (record.line, value, index.without(&key, record.data.get(), input.group))
                }
                Item::Reject(Reject { line, key, doubtful_key, cause, .. }) => match key.or(doubtful_key) {
                    Some(value) => (line, value, Err(cause)),
                    None => {
                        keyless.get_or_insert((0, line, cause)).0 += 1;
                        continue;
                    }
                },
            };
            bytes += BYTES_PER_ROW + value.len() + row.as_ref().map_or_else(String::len, String::len);
            if bytes > MAX_JOINED_BYTES {
                let limit = MAX_JOINED_BYTES >> 30;
                let cause = format!("the rows so far take over {limit} GiB of memory; join them in a database instead");
                return Err(Error::Structure { line, cause });
            }
            index.insert(value, Entry { line, row, rival: None });
        }
        index.notes = progress.notes();
        index.notes.extend(keyless.map(|(count, line, cause): (u64, _, _)| {
            format!("{count} row(s) without a key were left out; the first is line {line}: {cause}")
        }));
        Ok(index)
    }

    /// The key is in the input already, perhaps under another name. Its own, often `id`, would clash.
    fn without(&mut self, key: &str, row: &str, is_grouped: bool) -> Result<String, String> {
        let mut members = parse(row).map_err(|fault| fault.cause)?.0;
        members.retain(|(name, _)| name != key);
        for (name, _) in &members {
            if is_grouped && name == "lines" {
                return Err("a group has its rows under \"lines\", and this has a field of that name; rename it".into());
            } else if !self.added.contains(name.as_ref()) {
                self.added.insert(name.to_string());
            }
        }
        Ok(object(members.into_iter().map(|(name, value)| (name, value.get()))))
    }

    fn insert(&mut self, key: String, entry: Entry) {
        if let Some(first) = self.rows.get_mut(&key) {
            first.rival.get_or_insert(entry.line);
            return;
        }
        let form = loose(&key);
        if form != key {
            self.spellings.entry(form).or_insert_with(|| key.clone());
        }
        self.rows.insert(key, entry);
    }

    /// The line and the fields of the one row that has the key `value`, which the input has in `column`.
    pub(super) fn row(&self, column: &str, value: &str) -> Result<(u64, &str), Fault> {
        let entry = self.rows.get(value);
        let (file, wanted) = (&self.name, || format!("{} {}", quoted(column), quoted(value)));
        let cause = match entry {
            Some(Entry { line, rival: Some(rival), .. }) => {
                format!("several rows of {file} match {}, the first on lines {line} and {rival}; keep one", wanted())
            }
            Some(Entry { line, row: Ok(row), .. }) => return Ok((*line, row)),
            Some(Entry { line, row: Err(cause), .. }) => {
                format!("line {line} of {file} matches {}, and cannot be read: {cause}", wanted())
            }
            None => {
                let form = loose(value);
                let advice = match self.rows.get_key_value(self.spellings.get(&form).unwrap_or(&form)) {
                    Some((key, near)) => format!("if {} on line {} is meant, spell both alike", quoted(key), near.line),
                    None => "add one, or correct the value".into(),
                };
                format!("no row of {file} matches {}; {advice}", wanted())
            }
        };
        Err(Fault::new(Code::Join, cause))
    }
}

/// A key without what a spreadsheet or a typist may change. It only gives hints: `007` and `7` can be two customers.
fn loose(key: &str) -> String {
    let key = key.strip_suffix(".0").unwrap_or(key).trim_start_matches('0');
    key.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}
