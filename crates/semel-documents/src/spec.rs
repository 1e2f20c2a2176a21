//! What a run is to do, as plain data.

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::SignedDuration;
use semel_stream::Inputs;
use semel_stream::run::{Records, RunOptions, Unrecorded};
use serde::{Deserialize, Serialize};

use crate::{DocumentDate, Error};

/// A set of documents: where the records come from, what they become, and where that goes.
///
/// Serialised, its keys are the flags of `semel render`, and an unknown key is an error.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Spec {
    /// The input file, or `-` for standard input. With a query, an SQLite file or a PostgreSQL URL.
    pub rows: PathBuf,
    /// The input itself, for which `rows` is then only a name. No copy of it gets a name on any disk.
    #[serde(skip)]
    pub content: Option<Arc<[u8]>>,
    /// A file with one `SELECT`, whose result is the input.
    pub query: Option<PathBuf>,
    /// Further files whose matching row is added to each row, each written `FILE=COLUMN` or `FILE=COLUMN:KEY`.
    pub join: Vec<String>,
    /// How to read it. Unless it holds manifests, this must name the key.
    pub reading: semel_rows::Options,
    /// The template, whose path may hold fields, as `invoice-{language}.typ` does. Without one, each record is a whole [`Manifest`](semel_stream::Manifest).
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
    pub date: Option<DocumentDate>,
    /// The pattern by which each new record gets the field `number`, such as `RE-{issued:%Y}-{n:05}`.
    pub number: Option<String>,
    /// The count at which the first series goes on. The ledger heeds each value once.
    pub number_from: Option<u64>,
    /// PDF/A or PDF/UA profiles, such as `a-2a,ua-1`.
    pub pdf_standard: Option<String>,
    /// The language of text for which the template sets none.
    pub locale: Option<String>,
    /// How each record also reaches the template as `sys.inputs`.
    pub inputs: Option<Inputs>,

    /// Make each document an e-invoice: `factur-x`, `xrechnung` or `peppol`. Like all finishing, it takes an engine
    /// whose renderer is wrapped by [`Finisher::around`](crate::Finisher::around).
    pub e_invoice: Option<String>,
    /// The PKCS#12 or PEM file to sign with, whose password is in [`SIGN_PASSWORD_VARIABLE`](crate::SIGN_PASSWORD_VARIABLE).
    /// With `sign_command`, it holds only the certificates.
    pub sign: Option<PathBuf>,
    /// A shell command that prints the signature of what it reads, as `openssl dgst -sha256 -sign KEY` does.
    pub sign_command: Option<String>,
    /// The RFC 3161 server that stamps each signature.
    pub timestamp_url: Option<String>,
    /// The pattern of each document's password, such as `{pin}`. Its fields are taken out of the record.
    pub password: Option<String>,
    /// A shell command that reads each PDF and prints the one to issue. It may be run more than once for a document.
    pub finish: Option<String>,

    /// Read and render everything, and write and deliver nothing.
    pub dry_run: bool,
    /// Take only this many documents.
    pub limit: Option<NonZero<u64>>,
    /// Take only the records with these keys, if there are any.
    pub only: Vec<String>,
    /// The input adds to the output, so the keys that it lacks have not vanished.
    pub append: bool,
    /// Keep no records, templates or fonts in the ledger.
    pub no_archive: bool,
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

    /// The format that the spec gives, or else the name of its rows. Without one, the first bytes tell.
    pub fn format(&self) -> Option<semel_rows::Format> {
        // Many a file that is called a workbook is text.
        let by_name = || self.rows.extension()?.to_str()?.parse().ok().filter(|it| *it != semel_rows::Format::Xlsx);
        self.reading_options().format.or_else(by_name)
    }

    /// Those that hold for a single record too, whatever its fields.
    pub(crate) fn run_options(&self) -> RunOptions {
        let mut options = RunOptions::default();
        options.records = if self.no_archive || self.dry_run { Records::Never } else { Records::Archived };
        options.keep_dates = self.date == Some(DocumentDate::Today);
        options.number_from = self.number_from;
        options
    }

    /// Manifests are JSON Lines unless the spec says otherwise.
    pub(crate) fn reading_options(&self) -> semel_rows::Options {
        let mut options = self.reading.clone();
        options.format = options.format.or(self.template.is_none().then_some(semel_rows::Format::JsonLines));
        // Scratch copies of the input hold its passwords, so they stay in memory.
        if cfg!(target_os = "linux") && self.password.is_some() && std::env::var_os("TMPDIR").is_none() {
            options.spill_dir.get_or_insert_with(|| "/dev/shm".into());
        }
        options
    }

    /// The folders of the template's path that hold no field, and the rest, if the path is a pattern.
    pub(crate) fn template_pattern(&self) -> Option<(&Path, &str)> {
        crate::chosen_file::split_pattern(self.template.as_deref()?)
    }

    /// The templates folder, and the template's path inside it.
    pub(crate) fn locate_template(&self) -> Result<(PathBuf, Option<String>), Error> {
        let real = |path: &Path| path.canonicalize().map_err(|source| Error::Open { path: path.into(), source });
        let (template, own_folder) = match (self.template_pattern(), &self.template) {
            (Some((folder, rest)), _) => real(folder).map(|folder| (folder.join(rest), folder))?,
            (None, Some(template)) => real(template).map(|it| (it.clone(), it.parent().unwrap_or(&it).to_owned()))?,
            (None, None) => return Ok((real(self.templates.as_deref().ok_or(Error::NoTemplate)?)?, None)),
        };
        let folder = self.templates.as_deref().map_or(Ok(own_folder), real)?;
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
