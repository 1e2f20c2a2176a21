//! Text made from a record's fields. Whatever is named by fields has this one syntax.

use std::borrow::Cow;
use std::fmt;
use std::panic::RefUnwindSafe;
use std::sync::Arc;

use jiff::civil::Date;
use jiff::fmt::strtime;
use serde_json::value::RawValue;

use super::number::{COUNTER, FIELD, PLACEHOLDER};
use super::{Object, Series, is_empty, items, text};
use crate::{Failure, KeyError};

const MAX_WIDTH: usize = 20;
const MAX_SERIES_BYTES: usize = 200;

type ReadDate = dyn Fn(&str, &str) -> Result<Date, String> + Send + Sync + RefUnwindSafe;

/// Text with holes: `{key}` is the business key, `{a}` or `{a.b}` a field, and `{issued:%Y}` a date field in a
/// `strftime` format.
#[derive(Clone)]
pub struct Pattern {
    pieces: Vec<Piece>,
    is_prose: bool,
    allows_empty: bool,
    read_date: Arc<ReadDate>,
}

#[derive(Clone)]
enum Piece {
    Text(String),
    Key,
    Number,
    /// With its fewest digits.
    Counter(usize),
    Field {
        path: String,
        format: Option<String>,
    },
}

/// Why a text is not a pattern.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PatternError {
    /// A brace has no partner, or a pair holds nothing.
    #[error("the pattern {0:?} has a stray or empty brace; write fields like {{customer}}/{{key}}")]
    Braces(String),
    /// It names no field, so every document would get the same name.
    #[error("the name pattern {0:?} gives every document the same name; put {{key}} or a {{field}} in it")]
    Constant(String),
    /// No value could make it a safe path.
    #[error("the name pattern gives no usable names: {0}")]
    Unsafe(#[from] KeyError),
    /// This is no format for a date.
    #[error("{0:?} is not a format for a date; use %Y for the year, %m for the month and %d for the day")]
    Format(String),
    /// A field is written as some other programs want it.
    #[error("write the field {0:?} in single braces")]
    Doubled(String),
    /// A pattern for numbers lacks its counter, or has two.
    #[error("the number pattern {0:?} needs one counter, written {{n}}, or {{n:05}} for five digits")]
    Counter(String),
    /// A pattern for passwords names no field. It is not quoted, since it may be a password itself.
    #[error("the password must come from a field, written in braces like {{pin}}")]
    PublicPassword,
}

impl Pattern {
    /// Reads a pattern. Its date fields must be written like `2026-12-31`.
    pub fn new(pattern: &str) -> Result<Self, PatternError> {
        let mut pieces = Vec::new();
        for (index, part) in pattern.split('{').enumerate() {
            let literal = match part.split_once('}') {
                None if index == 0 => part,
                Some((hole, literal)) if index > 0 && !hole.trim().is_empty() && !literal.contains('}') => {
                    pieces.push(Piece::of(hole.trim())?);
                    literal
                }
                _ => return Err(PatternError::Braces(pattern.into())),
            };
            pieces.push(Piece::Text(literal.into()));
        }
        Ok(Self::of(pieces, false))
    }

    /// Reads a message, in which the rules of a style sheet are text, and so are braces around no name.
    ///
    /// A field may be named as its column was headed, and one written `{field?}` may be empty or missing. A list gives
    /// its items with commas between them.
    pub fn prose(text: &str) -> Result<Self, PatternError> {
        let (mut pieces, mut literal, mut is_in_style) = (Vec::new(), String::new(), false);
        for (index, part) in text.split('{').enumerate() {
            match part.split_once('}').filter(|(hole, _)| index > 0 && names_a_field(hole, is_in_style)) {
                Some((hole, rest)) if literal.ends_with('{') && rest.starts_with('}') => {
                    return Err(PatternError::Doubled(hole.trim().into()));
                }
                Some((hole, rest)) => {
                    pieces.extend([Piece::Text(std::mem::replace(&mut literal, rest.into())), Piece::in_prose(hole)?]);
                }
                None => literal.extend([if index > 0 { "{" } else { "" }, part]),
            }
            let [opened, closed] = ["<style", "</style"].map(|tag| part.to_ascii_lowercase().rfind(tag));
            is_in_style = if opened == closed { is_in_style } else { opened > closed };
        }
        pieces.push(Piece::Text(literal));
        Ok(Self::of(pieces, true))
    }

    fn of(pieces: Vec<Piece>, is_prose: bool) -> Self {
        let read = |_: &str, text: &str| text.parse().map_err(|_| format!("{text:?} is not a date like 2026-12-31"));
        Self { pieces, is_prose, allows_empty: false, read_date: Arc::new(read) }
    }

    /// Has a field of [prose](Self::prose) that is there and empty be no fault.
    #[must_use]
    pub fn with_empty_fields(self) -> Self {
        Self { allows_empty: true, ..self }
    }

    /// Reads dates in other spellings: `read` gets a field's name and its text.
    #[must_use]
    pub fn with_date_reader(
        self,
        read: impl Fn(&str, &str) -> Result<Date, String> + Send + Sync + RefUnwindSafe + 'static,
    ) -> Self {
        Self { read_date: Arc::new(read), ..self }
    }

    /// Has `{number}` stand for the number that a run gives, and not for a field of the input.
    #[must_use]
    pub fn with_number(mut self) -> Self {
        let is_number = |piece: &&mut Piece| matches!(piece, Piece::Field { path, format: None } if path == FIELD);
        self.pieces.iter_mut().filter(is_number).for_each(|piece| *piece = Piece::Number);
        self
    }

    /// Has `{n}`, or `{n:05}` for at least five digits, stand for a counter. There must be exactly one.
    pub fn with_counter(mut self) -> Result<Self, PatternError> {
        let (error, mut counters) = (PatternError::Counter(self.to_string()), 0);
        for piece in &mut self.pieces {
            let Piece::Field { path, format: None } = piece else { continue };
            let Some(width) = path.strip_prefix("n:").or((path == "n").then_some("1")) else { continue };
            *piece = Piece::Counter(width.parse().ok().filter(|&width| width <= MAX_WIDTH).ok_or(error.clone())?);
            counters += 1;
        }
        if counters == 1 { Ok(self) } else { Err(error) }
    }

    /// The series in which a record is numbered, by a pattern [with a counter](Self::with_counter).
    pub fn series(&self, key: &str, record: &RawValue) -> Result<Series, Failure> {
        let fault = |cause: &str| Failure::invalid(format!("it cannot be given a number: {cause}"));
        let width =
            self.pieces.iter().find_map(|piece| if let Piece::Counter(width) = piece { Some(*width) } else { None });
        let name = self.fill(key, record, |value| value.replace(['{', '\0'], "_")).map_err(|cause| fault(&cause))?;
        if Object::of(record).get(FIELD).is_some_and(|own| !is_empty(own)) {
            return Err(fault("it has a field `number` already; rename or ignore that"));
        } else if name.len() > MAX_SERIES_BYTES {
            return Err(fault(&format!("the number would be over {MAX_SERIES_BYTES} bytes long")));
        }
        Ok(Series { name, width: width.ok_or_else(|| fault("the pattern has no counter"))? })
    }

    /// The names of its fields, for a caller that spells them as the records do.
    pub fn fields_mut(&mut self) -> impl Iterator<Item = &mut String> {
        self.pieces.iter_mut().filter_map(|piece| if let Piece::Field { path, .. } = piece { Some(path) } else { None })
    }

    /// Whether it gives the same text for every record.
    pub fn is_constant(&self) -> bool {
        self.pieces.len() == 1
    }

    /// The text for one record, with each value passed through `escape`, or what is wrong with the record.
    ///
    /// A field that is empty, a list or an object is a fault.
    pub fn fill(&self, key: &str, record: &RawValue, escape: impl Fn(&str) -> String) -> Result<String, String> {
        let (mut fields, mut filled) = (None, String::new());
        for piece in &self.pieces {
            let (path, format) = match piece {
                Piece::Text(literal) => {
                    filled += literal;
                    continue;
                }
                Piece::Number | Piece::Counter(_) => {
                    filled += if matches!(piece, Piece::Number) { PLACEHOLDER } else { COUNTER };
                    continue;
                }
                Piece::Key => {
                    filled += &escape(key);
                    continue;
                }
                Piece::Field { path, format } => (path, format),
            };
            let fields = fields.get_or_insert_with(|| Object::of(record));
            let Some(value) = self.value(fields, path)? else { continue };
            filled += &match format {
                None => escape(&value),
                Some(format) => {
                    let date = (self.read_date)(path, &value).map_err(|cause| format!("in `{path}`, {cause}"))?;
                    strtime::format(format, date).map_err(|error| error.to_string())?
                }
            };
        }
        Ok(filled)
    }

    /// `None` for a field that is empty, and may be.
    fn value<'a>(&self, fields: &Object<'a>, path: &str) -> Result<Option<Cow<'a, str>>, String> {
        let is_filled = |text: &Cow<'_, str>| !text.trim().is_empty();
        if !self.is_prose {
            let value = text(fields.find(path).ok_or_else(|| fields.lacks(path))?).filter(is_filled);
            return value.map(Some).ok_or_else(|| format!("`{path}` is empty, or is a list or object"));
        }
        let (name, is_optional) = path.strip_suffix('?').map_or((path, false), |name| (name, true));
        let Some(value) = fields.find_as_typed(name) else {
            return if is_optional { Ok(None) } else { Err(fields.lacks(name)) };
        };
        let texts: Option<Vec<_>> = items(value).unwrap_or(vec![value]).into_iter().map(text).collect();
        let value = texts.ok_or_else(|| format!("`{name}` holds an object, which has no text"))?.join(", ");
        match Some(value.into()).filter(is_filled) {
            None if !is_optional && !self.allows_empty => {
                Err(format!("`{name}` is empty; write {{{name}?}} if it may be"))
            }
            value => Ok(value),
        }
    }

    /// What it gives for some harmless record.
    pub(super) fn sample(&self) -> String {
        let piece = |piece: &Piece| match piece {
            Piece::Text(literal) => literal.clone(),
            Piece::Field { format: Some(format), .. } => strtime::format(format, Date::default()).unwrap_or_default(),
            _ => "x".into(),
        };
        self.pieces.iter().map(piece).collect()
    }
}

/// A rule of a style sheet has a colon, and JSON has quotes.
fn names_a_field(hole: &str, is_in_style: bool) -> bool {
    let name = hole.split(':').next().unwrap_or(hole);
    name.contains(char::is_alphanumeric) && !name.contains(['"', ';', '\n']) && !(is_in_style && name != hole)
}

impl Piece {
    /// A format that is none must not reach a reader as it stands.
    fn in_prose(hole: &str) -> Result<Self, PatternError> {
        match hole.split_once(':').map(|(name, format)| (name.trim(), format.trim())) {
            Some((_, format)) if !format.starts_with('%') => Err(PatternError::Format(format.into())),
            Some((name, format)) => Self::of(&format!("{name}:{format}")),
            None => Self::of(hole.trim()),
        }
    }

    /// A colon starts a format only before a `%`, since a field's name may hold one.
    fn of(hole: &str) -> Result<Self, PatternError> {
        let Some((path, format)) = hole.find(":%").map(|at| (&hole[..at], &hole[at + 1..])) else {
            return Ok(if hole == "key" { Self::Key } else { Self::Field { path: hole.into(), format: None } });
        };
        strtime::format(format, Date::default()).map_err(|_| PatternError::Format(format.into()))?;
        Ok(Self::Field { path: path.trim().into(), format: Some(format.into()) })
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.pieces.iter().try_for_each(|piece| match piece {
            Piece::Text(literal) => f.write_str(literal),
            Piece::Key => f.write_str("{key}"),
            Piece::Number => write!(f, "{{{FIELD}}}"),
            Piece::Counter(width) => write!(f, "{{n:0{width}}}"),
            Piece::Field { path, format: None } => write!(f, "{{{path}}}"),
            Piece::Field { path, format: Some(format) } => write!(f, "{{{path}:{format}}}"),
        })
    }
}

impl fmt::Debug for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pattern").field(&self.to_string()).finish()
    }
}
