//! Exact totals over documents. No amount passes through a float.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Exports, LINES, Object, is_empty, items, text, with_exports};
use crate::Failure;
use crate::finish::Terms;

/// On each side of the point. An `i128` then holds the sum of 100,000,000 of the largest amounts.
const MAX_DIGITS: usize = 15;

/// An exact decimal, shown with as many places as the most precise amount added into it. In JSON it is a string.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Amount {
    /// In units of 10^-15.
    units: i128,
    places: usize,
}

impl Amount {
    /// Reads `-1234.50`, with at most `whole_digits` before the point.
    fn parse(decimal: &str, whole_digits: usize) -> Option<Self> {
        let (whole, fraction) = decimal.split_once('.').unwrap_or((decimal, ""));
        let fraction = if fraction.len() > MAX_DIGITS { fraction.trim_end_matches('0') } else { fraction };
        let digits = whole.trim_start_matches('-').len();
        let units = format!("{whole}{fraction:0<MAX_DIGITS$}").parse().ok()?;
        ((1..=whole_digits).contains(&digits) && fraction.len() <= MAX_DIGITS)
            .then_some(Self { units, places: fraction.len() })
    }

    fn add(&mut self, other: Self) -> Option<()> {
        *self = Self { units: self.units.checked_add(other.units)?, places: self.places.max(other.places) };
        Some(())
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = format!("{:0>width$}", self.units.unsigned_abs(), width = MAX_DIGITS + 1);
        let (whole, fraction) = digits.split_at(digits.len() - MAX_DIGITS);
        let (sign, point) = (if self.units < 0 { "-" } else { "" }, if self.places > 0 { "." } else { "" });
        f.pad(&format!("{sign}{whole}{point}{}", &fraction[..self.places]))
    }
}

impl TryFrom<String> for Amount {
    type Error = String;

    fn try_from(decimal: String) -> Result<Self, String> {
        Self::parse(&decimal, usize::MAX).ok_or_else(|| format!("{decimal:?} is not a decimal"))
    }
}

impl From<Amount> for String {
    fn from(amount: Amount) -> Self {
        amount.to_string()
    }
}

type ReadDecimal = dyn Fn(&str, &RawValue) -> Result<Option<String>, String> + Send + Sync;

/// Which fields a run adds up, and by which field it keeps them apart.
///
/// A field is a name or a dotted path, and a path through a list, such as `lines.amount`, adds every item. In a
/// grouped record the fields are those of its rows. An empty value adds nothing; a missing or unreadable one rejects
/// the record.
pub struct Sums {
    fields: Vec<String>,
    by: Option<String>,
    read: Box<ReadDecimal>,
    exportable: Vec<String>,
}

impl Sums {
    /// Sums of `fields`, whose values are numbers or strings written like `-1234.50`.
    pub fn new(fields: Vec<String>, by: Option<String>) -> Self {
        Self { fields, by, read: Box::new(read_plain), exportable: Vec::new() }
    }

    /// Takes each of these from what a document's template [exports](Exports), where its record has no such field.
    #[must_use]
    pub fn with_exports(self, exportable: Vec<String>) -> Self {
        Self { exportable, ..self }
    }

    /// The amounts, and the field to keep them apart by, that only a render of this record can give.
    pub(crate) fn awaited(&self, record: &RawValue) -> (Vec<String>, Option<String>) {
        if self.exportable.is_empty() {
            return Default::default();
        }
        let record = Object::of(record);
        let is_awaited = |name: &&String| self.exportable.contains(name) && !record.has_root_of(name);
        (self.fields.iter().filter(is_awaited).cloned().collect(), self.by.as_ref().filter(is_awaited).cloned())
    }

    /// Reads other spellings: `read` gets a field's name and value, and returns it written like `-1234.50`.
    pub fn with_reader(
        self,
        read: impl Fn(&str, &RawValue) -> Result<Option<String>, String> + Send + Sync + 'static,
    ) -> Self {
        Self { read: Box::new(read), ..self }
    }

    /// Totals of no documents.
    pub(crate) fn zero(&self) -> Totals {
        Totals { fields: self.fields.clone(), by: self.by.clone(), documents: 0, sums: BTreeMap::new() }
    }

    /// Without `exports`, it finds the faults of the record's own fields, and awaited ones add nothing.
    pub(crate) fn of(
        &self,
        record: &Arc<RawValue>,
        exports: Option<&Exports>,
        is_grouped: bool,
    ) -> Result<Amounts, Failure> {
        let mut totals = Totals { documents: 1, ..self.zero() };
        let (summed, by) = self.awaited(record);
        let export = |name: &String| {
            let text = exports.map_or(Ok(""), |exports| exported(exports, name))?;
            Ok((name.clone(), text.to_owned()))
        };
        let record = with_exports(record, &summed.iter().chain(&by).map(export).collect::<Result<_, Failure>>()?);
        let record = Object::of(&record);
        for field in &self.fields {
            let is_export = summed.contains(field);
            let path = if is_grouped && !is_export { format!("{LINES}.{field}") } else { field.clone() };
            let read: &ReadDecimal = if is_export { &read_plain } else { &self.read };
            self.collect(&mut totals, (field, read), &record, &path, None)
                .map_err(|cause| Failure::invalid(format!("`{field}` cannot be added up: {cause}")))?;
        }
        Ok(Amounts(totals))
    }

    /// The field to keep sums apart by is taken from the innermost object on the path that has a value for it.
    fn collect(
        &self,
        totals: &mut Totals,
        (field, read): (&str, &ReadDecimal),
        at: &Object<'_>,
        path: &str,
        by: Option<&RawValue>,
    ) -> Result<(), String> {
        let own = self.by.as_ref().and_then(|name| at.find(name).or_else(|| at.get(name.rsplit('.').next()?)));
        let by = own.filter(|own| !is_empty(own)).or(by).or(own);
        let Some(value) = at.get(path) else {
            let (inner, rest) = path
                .split_once('.')
                .and_then(|(first, rest)| Some((at.get(first)?, rest)))
                .ok_or_else(|| at.lacks(path))?;
            let objects = items(inner).unwrap_or_else(|| vec![inner]);
            return objects
                .into_iter()
                .try_for_each(|object| self.collect(totals, (field, read), &Object::of(object), rest, by));
        };
        let Some(decimal) = read(field, value)? else { return Ok(()) };
        let amount = Amount::parse(&decimal, MAX_DIGITS).ok_or_else(|| {
            format!("{value} is not a decimal with at most {MAX_DIGITS} digits on each side of the point")
        })?;
        let class = match &self.by {
            Some(name) => by.and_then(text).ok_or_else(|| at.lacks(name))?,
            None => "".into(),
        };
        totals.add_amount(&class, field, amount).ok_or_else(|| "the sum is too large".into())
    }
}

fn read_plain(_: &str, value: &RawValue) -> Result<Option<String>, String> {
    match text(value) {
        Some(text) => Ok((!text.is_empty()).then(|| text.into_owned())),
        None => Err("it is a list or object".to_owned()),
    }
}

fn exported<'a>(exports: &'a Exports, name: &str) -> Result<&'a str, Failure> {
    exports.get(name).map(String::as_str).ok_or_else(|| {
        let names =
            if exports.is_empty() { "nothing".into() } else { Vec::from_iter(exports.keys().cloned()).join(", ") };
        Failure::invalid(format!("the sums need `{name}`, which is no field, and the template exports {names}"))
    })
}

/// Finds, before a document is committed, what would keep it out of the sums.
pub(crate) fn check_exports(terms: &Terms, exports: &Exports) -> Result<(), Failure> {
    terms.by.iter().try_for_each(|name| exported(exports, name).map(drop))?;
    terms.summed.iter().try_for_each(|name| match exported(exports, name)? {
        text if text.is_empty() || Amount::parse(text, MAX_DIGITS).is_some() => Ok(()),
        text => Err(Failure::invalid(format!(
            "`{name}` cannot be added up: the template exports {text:?}, and not a decimal like -1234.50"
        ))),
    })
}

/// Sums over some documents.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Totals {
    /// The fields added up.
    pub fields: Vec<String>,
    /// The field that keeps sums apart.
    pub by: Option<String>,
    /// How many documents are counted.
    pub documents: u64,
    /// For each value of `by` (or for `""` without it), each field's sum.
    pub sums: BTreeMap<String, BTreeMap<String, Amount>>,
}

/// One document's share of the totals, as kept in keyed state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Amounts(Totals);

impl Amounts {
    pub(crate) const STATE_PREFIX: &str = "totals:";

    pub(crate) fn state_key(key: &str) -> String {
        format!("{}{key}", Self::STATE_PREFIX)
    }
}

impl Totals {
    /// The totals of no documents, over the same fields.
    pub(crate) fn zero(&self) -> Self {
        Self { documents: 0, sums: BTreeMap::new(), ..self.clone() }
    }

    /// Leaves out a document that was added up by other fields. `None` if a sum overflows.
    pub(crate) fn add(&mut self, Amounts(document): &Amounts) -> Option<()> {
        if (&self.fields, &self.by) == (&document.fields, &document.by) {
            self.documents += 1;
            for (class, sums) in &document.sums {
                sums.iter().try_for_each(|(field, &amount)| self.add_amount(class, field, amount))?;
            }
        }
        Some(())
    }

    fn add_amount(&mut self, class: &str, field: &str, amount: Amount) -> Option<()> {
        self.sums.entry(class.into()).or_default().entry(field.into()).or_default().add(amount)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn sums(field: &str, by: Option<&str>, record: &str, is_grouped: bool) -> Result<serde_json::Value, String> {
        let amounts = Sums::new(vec![field.into()], by.map(String::from)).of(
            &RawValue::from_string(record.into()).unwrap().into(),
            None,
            is_grouped,
        );
        amounts.map(|Amounts(totals)| json!(totals.sums)).map_err(|failure| failure.message)
    }

    #[test]
    fn sums_are_exact_and_keep_their_places() {
        let record = r#"{"lines":[{"a":0.1},{"a":"0.20"},{"a":""},{"a":null},{"a":999999999999999},{"a":"-999999999999999.35"}]}"#;
        assert_eq!(sums("a", None, record, true).unwrap(), json!({"": {"a": "-0.05"}}));
    }

    #[test]
    fn sums_are_kept_apart_by_the_nearest_field() {
        let record = r#"{"cur":"EUR","lines":[{"a":1},{"a":2,"cur":"CHF"},{"a":4,"cur":""}]}"#;
        let expected = json!({"CHF": {"lines.a": "2"}, "EUR": {"lines.a": "5"}});
        assert_eq!(sums("lines.a", Some("cur"), record, false).unwrap(), expected);
    }

    #[test]
    fn what_cannot_be_added_is_a_failure() {
        for value in ["\"abc\"", "\"-\"", "\"1.2.3\"", "1000000000000000", "0.0000000000000001", "[1]", "true"] {
            assert!(sums("a", None, &format!(r#"{{"a":{value}}}"#), false).is_err(), "{value}");
        }
        assert!(sums("b", None, r#"{"a":1}"#, false).unwrap_err().ends_with("the fields are: a"));
        assert!(sums("a", Some("cur"), r#"{"a":1}"#, false).unwrap_err().contains("no field `cur`"));
    }
}
