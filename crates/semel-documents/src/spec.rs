//! What a run is to do, as plain data.

use std::num::NonZero;
use std::path::{Path, PathBuf};

use jiff::SignedDuration;
use jiff::civil::Date;
use semel_stream::run::Unrecorded;
use serde::{Deserialize, Serialize};

use crate::Error;

/// A set of documents: where the records come from, what they become, and where that goes.
///
/// Serialised, its keys are the flags of `semel render`, and an unknown key is an error.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Spec {
    /// The input file, or `-` for standard input.
    pub rows: PathBuf,
    /// How to read it. Unless it holds manifests, this must name the key.
    pub reading: semel_rows::Options,
    /// The template. Without one, each record is a whole [`Manifest`](semel_stream::Manifest).
    pub template: Option<PathBuf>,
    /// The folder that templates are in and may read. The default is the template's own.
    pub templates: Option<PathBuf>,
    /// The folder, or `s3://BUCKET/PREFIX`, that gets the documents.
    pub out: String,
    /// The ledger: a file or a PostgreSQL URL. The default is inside the output folder.
    pub state: Option<String>,
    /// The pattern of file names. The default is `{key}.pdf`.
    pub name: Option<String>,

    /// The day that the template sees as today.
    pub date: Option<Date>,
    /// PDF/A or PDF/UA profiles, such as `a-2a,ua-1`.
    pub pdf_standard: Option<String>,
    /// The language of text for which the template sets none.
    pub locale: Option<String>,

    /// Read and render everything, and write and deliver nothing.
    pub dry_run: bool,
    /// Take only this many documents.
    pub limit: Option<NonZero<u64>>,
    /// Reissue the documents whose records have changed, instead of rejecting them.
    pub overwrite: bool,
    /// Reject a document that has a warning, instead of issuing it.
    pub deny_warnings: bool,
    /// Go on even when nearly every record or delivery fails.
    pub keep_going: bool,
    /// Close earlier rejects whose keys this input does not have.
    pub dismiss_old_rejects: bool,
    /// The fields to add up.
    pub sum: Vec<String>,
    /// The field by which the sums are kept apart.
    pub by: Option<String>,
    /// Sums that the whole input must have, each written `FIELD=AMOUNT`. If it has others, nothing is issued.
    pub expect_sum: Vec<String>,
    /// How many documents the whole input must make. If it makes more or fewer, nothing is issued.
    pub expect_documents: Option<u64>,

    /// A shell command that delivers one document.
    pub then: Option<String>,
    /// How many deliveries run at once. The default is one.
    pub then_jobs: Option<NonZero<u16>>,
    /// How long the command may take before it is ended, and its delivery is ambiguous. The default is an hour.
    pub then_timeout: Option<SignedDuration>,
    /// Read the command's exit code as 75 for "try again", 65 for "refused", 66 for "no address", and any other
    /// failure as ambiguous. Otherwise every exit code but 0 means "try again".
    pub strict: bool,
    /// What to assume of documents of which the ledger cannot say whether they were delivered. By default, nothing.
    pub unrecorded: Option<Unrecorded>,
}

impl Spec {
    /// The records of `rows`, through `template`, into `out`.
    pub fn new(rows: impl Into<PathBuf>, template: impl Into<PathBuf>, out: impl Into<String>) -> Self {
        Self { rows: rows.into(), template: Some(template.into()), out: out.into(), ..Self::default() }
    }

    /// The folder for which a renderer must be made.
    pub fn templates_folder(&self) -> Result<PathBuf, Error> {
        self.locate_template().map(|(folder, _)| folder)
    }

    /// Manifests are JSON Lines unless the spec says otherwise.
    pub(crate) fn reading_options(&self) -> semel_rows::Options {
        let mut options = self.reading.clone();
        options.format = options.format.or(self.template.is_none().then_some(semel_rows::Format::JsonLines));
        options
    }

    /// The templates folder, and the template's path inside it.
    pub(crate) fn locate_template(&self) -> Result<(PathBuf, Option<String>), Error> {
        let real = |path: &Path| path.canonicalize().map_err(|source| Error::Open { path: path.into(), source });
        let Some(template) = self.template.as_deref().map(real).transpose()? else {
            return Ok((real(self.templates.as_deref().ok_or(Error::NoTemplate)?)?, None));
        };
        let folder =
            self.templates.as_deref().map_or_else(|| Ok(template.parent().unwrap_or(&template).into()), real)?;
        let name = template.strip_prefix(&folder).map_err(|_| Error::TemplateOutside(folder.clone()))?;
        let name = name.to_str().ok_or_else(|| Error::NotUtf8(template.clone()))?.to_owned();
        Ok((folder, Some(name)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::Spec;

    #[test]
    fn a_spec_is_plain_data_and_refuses_an_unknown_key() {
        let data = json!({"rows": "a.csv", "reading": {"key": "id"}, "out": "out", "then-timeout": "5m"});
        let spec: Spec = from_value(data).unwrap();
        assert_eq!((spec.reading.key.as_deref(), spec.then_timeout.unwrap().as_secs()), (Some("id"), 300));
        assert_eq!(json!(from_value::<Spec>(json!(spec)).unwrap()), json!(spec));
        assert!(from_value::<Spec>(json!({"overwirte": true})).unwrap_err().to_string().contains("overwirte"));
    }
}
