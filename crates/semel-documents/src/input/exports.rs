//! Telling a field of the input from a value that its template exports.

use semel_rows::Fields;
use semel_stream::Renderer;
use semel_stream::record::Sums;
use serde_json::value::RawValue;

use crate::{Error, Spec};

/// The names that a run's sums may use.
#[derive(Clone)]
pub(super) struct Summable {
    fields: Fields,
    /// Those of the spec's that a template may export.
    exports: Vec<String>,
}

impl Summable {
    pub(super) fn new(fields: Fields, mut names: Vec<String>, templates: &[&str], renderer: &mut dyn Renderer) -> Self {
        // The templates of manifests in a pipe are not known yet.
        names.retain(|name| templates.is_empty() || templates.iter().any(|it| renderer.may_export(it, name)));
        Self::with_exports(fields, names)
    }

    /// Takes each of `names` for an export wherever a record lacks it.
    pub(super) fn with_exports(fields: Fields, mut names: Vec<String>) -> Self {
        // A table's column hides an export in every record. Of JSON, that shows only in each.
        names.retain(|name| !fields.has_column(name));
        Self { fields, exports: names }
    }

    pub(super) fn is_export(&self, typed: &str) -> bool {
        self.exports.iter().any(|name| name == typed)
    }

    /// The name that records use for what a person typed.
    pub(super) fn name(&self, typed: &str) -> Result<String, Error> {
        if self.is_export(typed) { Ok(typed.into()) } else { Ok(self.fields.name(typed)?) }
    }

    pub(super) fn sums_of(&self, spec: &Spec) -> Result<Option<Sums>, Error> {
        let summed = spec.sum.iter().map(|name| self.name(name)).collect::<Result<_, _>>()?;
        Ok(self.sums(summed, spec.by.as_ref().map(|name| self.name(name)).transpose()?))
    }

    pub(super) fn sums(&self, summed: Vec<String>, by: Option<String>) -> Option<Sums> {
        let fields = self.fields.clone();
        let read = move |name: &str, value: &RawValue| match fields.decimal(name, value) {
            Ok(decimal) => Ok(decimal.map(|decimal| decimal.to_string())),
            Err(error) => Err(error.to_string()),
        };
        (!summed.is_empty()).then(|| Sums::new(summed, by).with_reader(read).with_exports(self.exports.clone()))
    }
}

/// Why a field that is missing cannot be the export of that name.
pub(crate) const TOO_EARLY: &str = "an export of the template cannot stand in for it, because the key, the file name, \
    the number, the date, the password and the choice of the template are needed before rendering";
