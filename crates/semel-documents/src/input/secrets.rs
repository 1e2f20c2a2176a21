//! Keeping passwords out of names, sums and messages. No I/O.

use semel_rows::Fields;
use semel_stream::Renderer;
use semel_stream::record::{PasswordPattern, Pattern, has_value};

use crate::{DocumentDate, Error, Spec};

/// Fails if a field of the password is also needed where it would show.
pub(super) fn check_uses(password: &PasswordPattern, spec: &Spec, fields: &Fields) -> Result<(), Error> {
    let of_pattern = |text: Option<&str>| -> Vec<String> {
        let mut pattern = text.and_then(|text| Pattern::new(text).ok());
        pattern.iter_mut().flat_map(Pattern::fields_mut).map(|field| field.clone()).collect()
    };
    let expected = super::survey::expected_fields(spec).map(String::from);
    let date = if let Some(DocumentDate::Field(field)) = &spec.date { Some(field.clone()) } else { None };
    let uses = [
        ("the key", spec.reading.key.iter().chain(&spec.reading.further_keys).cloned().collect()),
        ("the file name", of_pattern(spec.name.as_deref())),
        ("the number", of_pattern(spec.number.as_deref())),
        ("the template's name", of_pattern(spec.template_pattern().map(|(_, pattern)| pattern))),
        ("the date", Vec::from_iter(date)),
        ("the sums", spec.sum.iter().chain(&spec.by).cloned().chain(expected).collect()),
    ];
    for (place, names) in uses {
        let mut names = names.into_iter().filter_map(|name| fields.name(&name).ok());
        if let Some(field) = names.find(|name| password.fields().contains(name)) {
            return Err(Error::PasswordShows { field, place });
        }
    }
    Ok(())
}

/// A warning for each field of the password that a template seems to want, and would take to be absent.
pub(super) fn warnings(password: &PasswordPattern, templates: &[&str], renderer: &mut dyn Renderer) -> Vec<String> {
    let warning = |field: &String| {
        let template = templates.iter().find(|template| renderer.may_read(template, field))?;
        Some(format!(
            "{template} names `{field}`, which is part of the password and so is taken out of the record; if the page \
             needs that value, give the password a column of its own"
        ))
    };
    password.fields().iter().filter_map(warning).collect()
}

/// A fault of the input without the values that it quotes, if the input has passwords.
pub(super) fn discreet(error: Error, spec: &Spec) -> Error {
    match error {
        _ if spec.password.is_none() => error,
        Error::Rows(error) => Error::Rows(discreet_rows(error)),
        Error::ExportTooEarly(error) => Error::ExportTooEarly(discreet_rows(error)),
        Error::Unexpected { differences, notes } => {
            Error::Unexpected { differences, notes: notes.iter().map(|note| without_values(note)).collect() }
        }
        _ => error,
    }
}

/// The row that was taken for the header may be a record, so not even the columns are named.
pub(super) fn discreet_rows(error: semel_rows::Error) -> semel_rows::Error {
    let message = error.to_string();
    let list = [" (did you mean ", "; the columns are "].into_iter().find_map(|start| message.find(start));
    let kept = match list {
        Some(at) => format!(
            "{}; check its spelling, and which row is the header. The columns are not listed, because a row that is \
             no header would show its password",
            &message[..at]
        ),
        None => without_values(&message),
    };
    if kept == message { error } else { semel_rows::Error::Options(kept) }
}

/// Fails if the record has a value in one of `fields`, from which earlier runs took their passwords.
pub(super) fn check_forgotten(item: &semel_rows::Item, fields: &[String]) -> Result<(), Error> {
    let semel_rows::Item::Record(record) = item else { return Ok(()) };
    let field = fields.iter().find(|field| has_value(&record.data, field));
    field.map_or(Ok(()), |field| Err(Error::PasswordForgotten { field: field.clone() }))
}

/// A reader's message without the values that it quotes. In a row whose cells have slipped, any may be a password.
pub(super) fn without_values(message: &str) -> String {
    let (mut kept, mut rest) = (String::new(), message);
    while let Some((before, quoted)) = rest.split_once('"') {
        let mut is_escaped = false;
        let is_end = |character| {
            let is_end = character == '"' && !is_escaped;
            is_escaped = character == '\\' && !is_escaped;
            is_end
        };
        let (text, after) = quoted.split_once(is_end).unwrap_or((quoted, ""));
        let is_name = before == "in " || before.ends_with(" in ") || before == "the key ";
        kept.extend([before, "\"", if is_name { text } else { "…" }, "\""]);
        rest = after;
    }
    kept + rest
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_names_of_columns_stay_in_quotes() {
        let message = r#"in "pin", "47\"1\\" is not a number, and "4711" stands past the last column"#;
        assert_eq!(
            super::without_values(message),
            r#"in "pin", "…" is not a number, and "…" stands past the last column"#
        );
    }
}
