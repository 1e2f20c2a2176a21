//! JSON Lines and JSON arrays, made into records.

mod path;
mod text;
mod values;

use serde_json::value::RawValue;

use self::path::Edit;
pub(crate) use self::path::find;
pub(crate) use self::text::{Members, object, push_string};
use self::values::Values;
use crate::error::{not_text, quoted};
use crate::fields::Layout;
use crate::item::{Draft, Fault, Items, checked_key, joined_key};
use crate::limits::{HEAD_ROWS, MAX_JSON_DEPTH, MAX_ROW_BYTES};
use crate::lines::{Line, Lines, Text, Unreadable};
use crate::value::{is_padding, tidy};
use crate::{Code, ColumnType, Error, Fields, Format, Options};

const LISTED_LEVELS: usize = 3;

pub(crate) fn read(mut text: Text, format: Format, options: &Options) -> Result<(Fields, Items), Error> {
    if text.skip_space()?.is_none() {
        return Err(Error::Empty);
    }
    if text.peek()?.iter().take(2).any(|&byte| byte == 0) {
        return Err(Error::Encoding { line: 1, encoding: text.encoding() });
    }
    let mut parser = Parser::new(options, text.encoding());
    let mut texts: Box<dyn Iterator<Item = Result<Line, Error>> + Send> = if is_one_a_line(text.peek()?, format) {
        let mut lines = Lines::new(text);
        Box::new(std::iter::from_fn(move || lines.read().transpose()))
    } else {
        let mut values = Values::new(text);
        Box::new(std::iter::from_fn(move || values.read().transpose()))
    };
    let head = parser.check_names(&mut texts)?;

    let decimals = options.columns.iter().filter(|column| column.kind == ColumnType::Decimal);
    let decimals = decimals.map(|column| column.name.clone()).collect();
    let layout = Layout { columns: None, decimals, spelling: options.spelling, from_workbook: false };
    let rest = texts.filter_map(move |line| line.map(|line| parser.item(&line)).transpose());
    Ok((Fields::new(layout), Box::new(head.into_iter().map(Ok).chain(rest))))
}

/// Whether a line is a record. People give either extension to either layout, so the start of the file decides.
fn is_one_a_line(start: &[u8], format: Format) -> bool {
    let first_line = start.split(|byte| matches!(byte, b'\r' | b'\n')).next().unwrap_or_default().trim_ascii_end();
    match (start, format) {
        ([b'[', rest @ ..], Format::JsonLines) => !matches!(rest.trim_ascii_start(), [] | [b'{', ..] | [b']']),
        (_, Format::JsonLines) => first_line != b"{",
        _ => false,
    }
}

/// A field that an option names.
struct Sought {
    path: String,
    /// Whether any record has had it.
    found: bool,
}

impl Sought {
    fn new(path: impl Into<String>) -> Self {
        Self { path: path.into(), found: false }
    }

    fn find<'a>(&mut self, members: &Members<'a>) -> Vec<&'a RawValue> {
        let values = path::find(members, &self.path);
        self.found |= !values.is_empty();
        values
    }

    fn key(&mut self, members: &Members<'_>) -> Result<String, Fault> {
        let values = self.find(members);
        let name = &self.path;
        let problem = match values[..] {
            [] => "is missing; add it to the record",
            [value] => match serde_json::from_str::<Option<String>>(value.get()) {
                Ok(text) => return checked_key(name, &tidy(&text.unwrap_or_default())),
                Err(_) if value.get().starts_with(|first: char| first == '-' || first.is_ascii_digit()) => {
                    return checked_key(name, value.get());
                }
                Err(_) => "must be text or a number",
            },
            _ => "is given twice; keep one",
        };
        Err(Fault::new(Code::Key, format!("the key {} {problem}", quoted(name))))
    }
}

struct Parser {
    keys: Vec<Sought>,
    same: Vec<Sought>,
    columns: Vec<(String, Edit)>,
    grouped: bool,
    encoding: &'static str,
}

impl Parser {
    fn new(options: &Options, encoding: &'static str) -> Self {
        let edit = |path: &String, kind| (path.clone(), Edit { kind, spelling: options.spelling, found: false });
        let typed = options.columns.iter().map(|column| edit(&column.name, Some(column.kind)));
        Self {
            keys: options.keys().map(Sought::new).collect(),
            same: crate::join::own_fields(options).map(Sought::new).collect(),
            columns: options.ignore.iter().map(|path| edit(path, None)).chain(typed).collect(),
            grouped: options.group,
            encoding,
        }
    }

    /// Reads until every name in the options has been met, so that a misspelt one is one error, not a reject a row.
    fn check_names(&mut self, texts: &mut dyn Iterator<Item = Result<Line, Error>>) -> Result<Vec<Draft>, Error> {
        let (mut head, mut bytes, mut columns) = (Vec::new(), 0, Vec::new());
        let mut wrapper = None;
        while self.unmet_name().is_some() && head.len() < HEAD_ROWS && bytes < MAX_ROW_BYTES {
            let Some(line) = texts.next().transpose()? else { break };
            let text = line.text.as_deref().unwrap_or_default();
            bytes += text.len();
            let item = self.item(&line);
            // A record that was rejected before its typed fields were reached says nothing about their names.
            if columns.is_empty() && (self.unmet_key().is_some() || matches!(item, Some(Draft::Record { .. }))) {
                columns = path::list(text, LISTED_LEVELS);
            }
            if head.is_empty() {
                wrapper = self.unmet_key().and_then(|key| path::wrapper(text, key)).map(|name| (line.number, name));
            }
            head.extend(item);
        }
        if let Some((line, name)) = wrapper.filter(|_| self.unmet_key().is_some()) {
            let cause = format!("the records seem to be inside the field {}; give that array alone", quoted(&name));
            return Err(Error::Structure { line, cause });
        }
        match self.unmet_name() {
            Some(name) if !columns.is_empty() => Err(Error::NoColumn { name: name.clone(), columns }),
            _ => Ok(head),
        }
    }

    fn unmet_key(&self) -> Option<&String> {
        self.keys.iter().find(|key| !key.found).map(|key| &key.path)
    }

    fn unmet_name(&self) -> Option<&String> {
        let same = self.same.iter().find(|field| !field.found).map(|field| &field.path);
        let column = self.columns.iter().find(|(_, edit)| !edit.found).map(|(name, _)| name);
        self.unmet_key().or(same).or(column)
    }

    /// `None` for an empty line.
    fn item(&mut self, line: &Line) -> Option<Draft> {
        let parsed = match &line.text {
            Ok(text) if text.trim_start_matches(is_padding).is_empty() => return None,
            // A comma after each line is what remains of an array whose brackets were removed.
            Ok(text) => self.parse(text.trim_matches(is_padding).trim_end_matches(','), line.number),
            Err(Unreadable::TooLong) => Err(Fault::too_large()),
            Err(Unreadable::Encoding) => {
                Err(Fault::new(Code::Malformed, format!("the record {}", not_text(self.encoding))))
            }
        };
        Some(parsed.unwrap_or_else(|fault| Draft::Reject(fault.at(line.number, None))))
    }

    fn parse(&mut self, text: &str, line: u64) -> Result<Draft, Fault> {
        let members = Members::parse(text).map_err(|error| malformed(&error, line))?;
        self.same.iter_mut().filter(|field| !field.found).for_each(|field| _ = field.find(&members));
        let key = joined_key(self.keys.iter_mut().map(|key| key.key(&members)))?;
        Ok(Draft::new(line, key, self.json(text, &members)))
    }

    fn json(&mut self, text: &str, members: &Members<'_>) -> Result<String, Fault> {
        let is_ignored = |name: &str| self.columns.iter().any(|(path, edit)| path == name && edit.kind.is_none());
        if self.grouped && members.0.iter().any(|(name, _)| name == "lines" && !is_ignored(name)) {
            let cause = "the record has a field \"lines\" already; rename it, or leave out --group";
            return Err(Fault::new(Code::Malformed, cause));
        }
        let (mut json, depth) = text::compact(text);
        if depth > MAX_JSON_DEPTH {
            return Err(Fault::new(Code::TooLarge, format!("the record nests over {MAX_JSON_DEPTH} deep; flatten it")));
        }
        for (name, edit) in &mut self.columns {
            json = edit.apply(&json, name).map_err(|error| error.in_column(name))?.into_owned();
        }
        Ok(json)
    }
}

fn malformed(error: &serde_json::Error, first_line: u64) -> Fault {
    if error.is_data() {
        return Fault::new(Code::Malformed, "the record is not a JSON object; write it like {\"name\": \"value\"}");
    }
    let message = error.to_string();
    let problem = message.split(" at line ").next().unwrap_or_default();
    let place = match error.line() {
        0 | 1 => format!("column {}", error.column()),
        line => format!("line {}, column {}", first_line + line as u64 - 1, error.column()),
    };
    Fault::new(Code::Malformed, format!("the record is not valid JSON: {problem} at {place}; correct it there"))
}
