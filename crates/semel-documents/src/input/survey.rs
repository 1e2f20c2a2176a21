//! A look at the whole input before anything is issued: keys that repeat, and the figures that the caller expects.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use semel_rows::{Item, Rows, Spelling};
use semel_stream::run::{BoxError, LocalIssuer, RunError, Survey};

use super::exports::Summable;
use super::shape::Shape;
use super::source::Source;
use crate::{Error, Spec};

/// Whether a pipe must be read to its end first. A limit would hide the rival of a record that is to be reissued.
pub(super) fn needs_whole_input(spec: &Spec) -> bool {
    has_expectations(spec) || (spec.overwrite && spec.limit.is_some())
}

fn has_expectations(spec: &Spec) -> bool {
    spec.expect_documents.is_some() || !spec.expect_sum.is_empty()
}

/// The fields whose sums are expected, as they were typed.
pub(super) fn expected_fields(spec: &Spec) -> impl Iterator<Item = &str> {
    spec.expect_sum.iter().filter_map(|text| Some(text.rsplit_once('=')?.0.trim()))
}

/// Fails if the input is not what `spec` expects. `None` if there is nothing to find out.
///
/// `rows` is a reading of `source` that has not begun. Only with an `issuer` are exports added up.
pub(super) fn survey(
    spec: &Spec,
    source: &Source,
    rows: &Rows,
    shape: &Shape,
    summable: &Summable,
    issuer: Option<&LocalIssuer<'_>>,
) -> Result<Option<Survey>, Error> {
    let expected = spec.expect_sum.iter().map(|text| ExpectedSum::new(text, summable, spec.reading.spelling));
    let expected = expected.collect::<Result<Vec<_>, _>>()?;
    let read = || source.rows();
    // A manifest's key is known only once it is parsed.
    if !has_expectations(spec) && (shape.is_grouped || (shape.names.is_some() && !may_repeat_a_key(read()?)?)) {
        return Ok(None);
    }

    let mut fields: Vec<_> = expected.iter().map(|sum| sum.field.clone()).collect();
    fields.sort();
    fields.dedup();
    let mut progress = rows.progress();
    let items = || {
        let rows = read()?;
        progress = rows.progress();
        Ok::<_, BoxError>(rows.map(|item| Ok::<_, BoxError>(shape.item(item?))))
    };
    let sums = summable.sums(fields, None);
    let survey = match issuer {
        Some(issuer) => Survey::rendering(items, sums.as_ref(), issuer),
        None => Survey::of(items, sums.as_ref()),
    };
    let survey = survey.map_err(|error| match error {
        RunError::Input(error) => {
            error.downcast().map_or_else(|other| RunError::Input(other).into(), |it| Error::Rows(*it))
        }
        error => error.into(),
    })?;

    let count = spec.expect_documents.filter(|&count| count != survey.documents);
    let count = count.map(|count| format!("the number of documents is {}, not {count}", survey.documents));
    let differences: Vec<_> = count.into_iter().chain(expected.iter().filter_map(|sum| sum.check(&survey))).collect();
    if differences.is_empty() {
        return Ok(Some(survey));
    }
    let faults = survey.first_fault.as_ref().map(|(line, failure)| {
        format!(
            "{} record(s) would be rejected and are not counted; the first is line {line}: {}",
            survey.faulty, failure.message
        )
    });
    let notes = faults.into_iter().chain(note(&survey)).chain(progress.notes()).collect();
    Err(Error::Unexpected { differences, notes })
}

/// Two equal lines of one invoice look just like a row that was exported twice.
pub(super) fn note(survey: &Survey) -> Option<String> {
    let rows = match (survey.first_repeat?, survey.repeats) {
        (line, 1) => format!("line {line} repeats an earlier row exactly, and counts"),
        (line, count) => format!("{count} rows from line {line} on repeat an earlier one exactly, and count"),
    };
    Some(format!("{rows} as the same document; if rows with one key are its lines, add --group"))
}

/// Much cheaper than a survey, and nearly always false. Two keys with one hash cost only that survey.
fn may_repeat_a_key(rows: Rows) -> Result<bool, Error> {
    let (hasher, mut hashes) = (RandomState::new(), HashSet::new());
    for item in rows {
        let key = match item? {
            Item::Record(record) => Some(record.key),
            Item::Reject(reject) => reject.key,
        };
        if key.is_some_and(|key| !hashes.insert(hasher.hash_one(key))) {
            return Ok(true);
        }
    }
    Ok(false)
}

struct ExpectedSum {
    field: String,
    /// Written like `-1234.50`.
    amount: String,
}

impl ExpectedSum {
    /// The amount may be spelt in any way that can mean one thing, or else as the file's are.
    fn new(text: &str, summable: &Summable, spelling: Spelling) -> Result<Self, Error> {
        let malformed = |cause: String| Error::Expectation { text: text.into(), cause };
        let (field, amount) = text.rsplit_once('=').ok_or_else(|| malformed("write it like amount=1234.50".into()))?;
        let amount = Spelling::default().decimal(amount).or_else(|_| spelling.decimal(amount));
        let amount = amount.map_err(|error| malformed(error.to_string()))?.to_string();
        Ok(Self { field: summable.name(field.trim())?, amount })
    }

    /// The difference, if there is one.
    fn check(&self, survey: &Survey) -> Option<String> {
        let sum = survey.totals.as_ref().and_then(|totals| totals.sums.get("")?.get(&self.field).copied());
        let sum = sum.unwrap_or_default().to_string();
        (without_idle_zeros(&sum) != without_idle_zeros(&self.amount))
            .then(|| format!("the sum of {} is {sum}, not {}", self.field, self.amount))
    }
}

fn without_idle_zeros(decimal: &str) -> &str {
    if decimal.contains('.') { decimal.trim_end_matches('0').trim_end_matches('.') } else { decimal }
}
