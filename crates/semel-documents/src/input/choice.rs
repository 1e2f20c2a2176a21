//! A template that each record chooses by its fields, as `invoice-{language}.typ` does.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use semel_core::Digest;
use semel_rows::{Item, Rows};
use semel_stream::record::Pattern;
use semel_stream::{Failure, Manifest, Renderer};
use serde_json::value::RawValue;

use crate::Error;

/// More than a file's name can have.
const MAX_VALUE_CHARS: usize = 256;

pub(super) struct TemplateChoice {
    pattern: Pattern,
    /// The pattern's fields, for a message.
    fields: String,
    /// The template for each name that a record asks for.
    found: HashMap<String, String>,
}

impl TemplateChoice {
    /// Finds in `folder` each template that a record of `rows` asks for, checks it with the options of `model`, and
    /// puts its digest into `templates`. One that does not parse stops the run.
    pub(super) fn new(
        mut pattern: Pattern,
        rows: Rows,
        folder: &Path,
        model: &Manifest,
        renderer: &mut dyn Renderer,
        templates: &mut BTreeMap<String, Digest>,
    ) -> Result<Self, Error> {
        let fields: Vec<_> = pattern.fields_mut().map(|field| format!("`{field}`")).collect();
        let fields = if fields.is_empty() { "the key".into() } else { fields.join(" and ") };
        let (mut choice, mut listings) = (Self { pattern, fields, found: HashMap::new() }, Listings::default());
        for item in rows {
            if let Item::Record(record) = item?
                && let Ok(wanted) = choice.wanted(&record.key, &record.data)
                && !choice.found.contains_key(&wanted)
                && let Some(template) = listings.find(folder, &wanted)
                && renderer.source_digest(&template, &template).is_some()
            {
                let mut probe = model.clone();
                probe.template.clone_from(&template);
                templates.insert(template.clone(), renderer.check(&probe)?.digest());
                choice.found.insert(wanted, template);
            }
        }
        Ok(choice)
    }

    pub(super) fn template_for(&self, key: &str, record: &RawValue) -> Result<String, Failure> {
        let wanted = self.wanted(key, record);
        let wanted = wanted.map_err(|cause| Failure::invalid(format!("no template can be chosen: {cause}")))?;
        self.found.get(&wanted).cloned().ok_or_else(|| {
            Failure::invalid(format!(
                "there is no template {wanted:?}, which is asked for by {}; add that file, or correct the record",
                self.fields
            ))
        })
    }

    /// A value stays within one part of the path.
    fn wanted(&self, key: &str, record: &RawValue) -> Result<String, String> {
        self.pattern.fill(key, record, |value| {
            let value: String = value.trim().chars().take(MAX_VALUE_CHARS).collect();
            value.to_lowercase().replace('/', "%2F").replace('\\', "%5C")
        })
    }
}

/// The names in each folder, by their lower case. Only a listed name is ever opened, and `..` is never listed.
#[derive(Default)]
struct Listings(HashMap<PathBuf, HashMap<String, Vec<String>>>);

impl Listings {
    /// The path below `folder` that is `wanted`, or is the only one to differ from it just in case.
    fn find(&mut self, folder: &Path, wanted: &str) -> Option<String> {
        let (mut place, mut parts) = (folder.to_owned(), Vec::new());
        for part in wanted.split('/') {
            let listing = self.0.entry(place.clone()).or_insert_with(|| list(&place));
            let name = match &listing.get(&part.to_lowercase())?[..] {
                [only] => only,
                several => several.iter().find(|name| *name == part)?,
            };
            place.push(name);
            parts.push(name.clone());
        }
        Some(parts.join("/"))
    }
}

fn list(folder: &Path) -> HashMap<String, Vec<String>> {
    let mut listing = HashMap::<_, Vec<_>>::new();
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    for name in entries.filter_map(|entry| entry.file_name().into_string().ok()) {
        listing.entry(name.to_lowercase()).or_default().push(name);
    }
    listing
}
