//! Opens the input, checks its templates, and makes a run's items of its rows.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use semel_core::Digest;
use semel_rows::{Fields, Format, Progress, Record, Rows};
use semel_stream::audit::Provenance;
use semel_stream::ledger::RunId;
use semel_stream::record::{NamePattern, Sums};
use semel_stream::run::{BoxError, Item};
use semel_stream::{Failure, Manifest, Renderer};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};

use super::ahead::read_ahead;
use super::args::Args;

/// The templates folder, and the template's path inside it.
pub(super) fn locate_template(args: &Args) -> Result<(PathBuf, String), BoxError> {
    let real = |path: &Path| path.canonicalize().map_err(|error| format!("cannot open {}: {error}", path.display()));
    let (folder, name) = match (&args.templates, &args.template) {
        (Some(folder), None) => (real(folder)?, PathBuf::new()),
        (Some(folder), Some(template)) => {
            let (folder, template) = (real(folder)?, real(template)?);
            let name = template.strip_prefix(&folder).map_err(|_| "--template must be inside --templates")?.into();
            (folder, name)
        }
        (None, template) => {
            let template = real(template.as_deref().ok_or("give --template FILE")?)?;
            (template.parent().unwrap_or(&template).into(), template.file_name().unwrap_or_default().into())
        }
    };
    Ok((folder, name.to_str().ok_or("the template's name is not UTF-8; rename it")?.into()))
}

/// The input, with all that is known of it before the first document.
pub(super) struct Source {
    rows: Rows,
    shape: Shape,
    pub reading: Reading,
    /// Each template's digest, with its files and fonts.
    pub templates: BTreeMap<String, Digest>,
}

/// How a row becomes a manifest.
struct Shape {
    /// The options of the command line; for `--manifests`, the defaults.
    model: Manifest,
    /// `None` for `--manifests`.
    names: Option<NamePattern>,
    is_grouped: bool,
}

/// What stays of the input while a run takes its items.
#[derive(Clone)]
pub(super) struct Reading {
    progress: Progress,
    items: Arc<AtomicU64>,
    rows: Arc<AtomicU64>,
    /// A file's digest is known beforehand, and a pipe's once it has ended.
    digest: Arc<Mutex<Option<Digest>>>,
    provenance: Provenance,
}

impl Source {
    pub(super) fn open(args: &Args, template: &str, renderer: &mut dyn Renderer) -> Result<Self, BoxError> {
        let mut model = Manifest::new("check", template, RawValue::NULL.to_owned(), "check.pdf");
        model.date = args.date;
        model.locale.clone_from(&args.locale);
        model.conformance = args.pdf_standard.as_ref().map(|profiles| profiles.to_lowercase().replace("pdf/", ""));
        let mut templates = BTreeMap::new();
        let mut options = args.input.options();
        if args.manifests {
            options.format = options.format.or(Some(Format::JsonLines));
        } else {
            model.validate()?;
            templates.insert(template.into(), renderer.check(&model)?.digest());
        }

        let path = &args.input.rows;
        let open = || File::open(path).map_err(|error| format!("cannot open {}: {error}", path.display()));
        let digest = Arc::<Mutex<Option<Digest>>>::default();
        let rows = if args.input.is_stdin() {
            Rows::from_reader(Hashing::new(io::stdin(), &digest), &options)?
        } else if path.is_file() {
            *digest.lock().unwrap_or_else(PoisonError::into_inner) = Some(Digest::of_reader(open()?)?);
            if args.manifests {
                templates = check_templates(Rows::open(path, &options)?, renderer)?;
            }
            Rows::open(path, &options)?
        } else {
            Rows::from_reader(Hashing::new(open()?, &digest), &options)?
        };

        let mut names = args.name.clone().map_or_else(|| NamePattern::new("{key}"), Ok)?;
        for field in names.fields_mut() {
            *field = rows.fields().name(field)?;
        }
        let mut provenance = Provenance::default();
        provenance.name = path.file_name().unwrap_or_default().to_string_lossy().into();
        let shaping = [
            ("reading", json!(options)),
            ("template", json!((!args.manifests).then_some(template))),
            ("name", json!((!args.manifests).then(|| names.to_string()))),
            ("date", json!(model.date)),
            ("pdf_standard", json!(model.conformance)),
            ("locale", json!(model.locale)),
        ];
        provenance.options.extend(
            shaping.into_iter().filter(|(_, value)| !value.is_null()).map(|(name, value)| (name.into(), value)),
        );
        let reading =
            Reading { progress: rows.progress(), items: Arc::default(), rows: Arc::default(), digest, provenance };
        let shape = Shape { model, names: (!args.manifests).then_some(names), is_grouped: options.group };
        Ok(Self { rows, shape, reading, templates })
    }

    pub(super) fn sums(&self, args: &Args) -> Result<Option<Sums>, BoxError> {
        let fields: Fields = self.rows.fields();
        let summed: Vec<_> = args.sum.iter().map(|name| fields.name(name)).collect::<Result<_, _>>()?;
        let by = args.by.as_ref().map(|name| fields.name(name)).transpose()?;
        let read = move |name: &str, value: &RawValue| match fields.decimal(name, value) {
            Ok(decimal) => Ok(decimal.map(|decimal| decimal.to_string())),
            Err(error) => Err(error.to_string()),
        };
        Ok((!summed.is_empty()).then(|| Sums::new(summed, by).with_reader(read)))
    }

    /// `None` for a pipe, whose content cannot be known in advance.
    pub(super) fn run_id(&self, args: &Args) -> Option<RunId> {
        let input = self.reading.provenance();
        let identity: Value = json!([
            input.sha256?,
            input.options,
            self.templates,
            args.overwrite,
            args.sum,
            args.by,
            args.pool.limits()
        ]);
        Some(RunId::of(Digest::of(identity.to_string())))
    }

    pub(super) fn into_items(self) -> io::Result<impl Iterator<Item = Result<Item, BoxError>>> {
        let counter = self.reading.items.clone();
        let rows = self.rows.inspect(move |_| _ = counter.fetch_add(1, Ordering::Relaxed));
        // What a pipe has given must not wait for more.
        let rows: Box<dyn Iterator<Item = _>> = if self.reading.has_known_length() {
            Box::new(read_ahead(rows, |item| match item {
                Ok(semel_rows::Item::Record(record)) => record.data.get().len(),
                _ => 0,
            })?)
        } else {
            Box::new(rows)
        };
        Ok(rows.map(move |item| {
            let (rows, item) = match item? {
                semel_rows::Item::Record(record) => (record.rows, self.shape.item(record)),
                semel_rows::Item::Reject(row) => {
                    (row.rows, Item::unreadable(row.line, row.key, Failure::new(row.code.as_str(), row.cause)))
                }
            };
            self.reading.rows.fetch_add(rows, Ordering::Relaxed);
            Ok(item)
        }))
    }
}

/// A template that is there and does not parse stops the run. One that is not there is a fault of its rows.
fn check_templates(rows: Rows, renderer: &mut dyn Renderer) -> Result<BTreeMap<String, Digest>, BoxError> {
    let mut templates = BTreeMap::new();
    for item in rows {
        if let semel_rows::Item::Record(record) = item?
            && let Ok(manifest) = serde_json::from_str::<Manifest>(record.data.get())
            && !templates.contains_key(&manifest.template)
            && manifest.validate().is_ok()
            && renderer.source_digest(&manifest.template, &manifest.template).is_some()
        {
            templates.insert(manifest.template.clone(), renderer.check(&manifest.probe())?.digest());
        }
    }
    Ok(templates)
}

impl Shape {
    fn item(&self, Record { line, key, data, .. }: Record) -> Item {
        let Some(names) = &self.names else { return self.whole_manifest(line, &data) };
        match names.name_for(&key, &data) {
            Err(failure) => Item::unreadable(line, Some(key), failure),
            Ok(name) => {
                let mut manifest = self.model.clone();
                (manifest.job_id, manifest.idempotency_key) = (key.clone(), Some(key));
                (manifest.variables, manifest.output_key) = (data.into(), name);
                if self.is_grouped { Item::group(line, manifest) } else { Item::document(line, manifest) }
            }
        }
    }

    fn whole_manifest(&self, line: u64, data: &RawValue) -> Item {
        match serde_json::from_str::<Manifest>(data.get()) {
            Ok(mut manifest) => {
                manifest.date = manifest.date.or(self.model.date);
                manifest.locale = manifest.locale.or_else(|| self.model.locale.clone());
                manifest.conformance = manifest.conformance.or_else(|| self.model.conformance.clone());
                Item::document(line, manifest)
            }
            Err(error) => {
                let fields: Value = serde_json::from_str(data.get()).unwrap_or_default();
                let key = ["idempotency_key", "output_key"].into_iter().find_map(|name| fields[name].as_str());
                Item::unreadable(
                    line,
                    key.map(String::from),
                    Failure::invalid(format!("it is not a manifest: {error}")),
                )
            }
        }
    }
}

impl Reading {
    pub(super) fn has_known_length(&self) -> bool {
        self.progress.fraction().is_some()
    }

    /// About how many items there are in all.
    pub(super) fn estimate(&self) -> Option<u64> {
        let fraction = self.progress.fraction().filter(|&fraction| fraction > 0.0)?;
        Some((self.items.load(Ordering::Relaxed) as f64 / fraction).round() as u64)
    }

    pub(super) fn provenance(&self) -> Provenance {
        let mut provenance = self.provenance.clone();
        provenance.sha256 = *self.digest.lock().unwrap_or_else(PoisonError::into_inner);
        provenance.rows = self.rows.load(Ordering::Relaxed);
        provenance.notes = self.progress.notes();
        provenance
    }
}

/// A reader that leaves its digest behind when it ends.
struct Hashing<R> {
    reader: R,
    hasher: Sha256,
    digest: Arc<Mutex<Option<Digest>>>,
}

impl<R> Hashing<R> {
    fn new(reader: R, digest: &Arc<Mutex<Option<Digest>>>) -> Self {
        Self { reader, hasher: Sha256::new(), digest: Arc::clone(digest) }
    }
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.reader.read(buffer)?;
        self.hasher.update(&buffer[..length]);
        if length == 0 && !buffer.is_empty() {
            *self.digest.lock().unwrap_or_else(PoisonError::into_inner) =
                Some(Digest::from_bytes(self.hasher.clone().finalize().into()));
        }
        Ok(length)
    }
}
