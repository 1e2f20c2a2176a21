//! The templates that a run's records choose by their fields.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use semel_core::Digest;
use semel_rows::{Item, Record, Rows};
use semel_stream::record::Pattern;
use semel_stream::{Failure, Manifest, Renderer};
use serde_json::value::RawValue;

use crate::Error;
use crate::chosen_file::{Listings, wanted};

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
        pattern: Pattern,
        rows: Rows,
        folder: &Path,
        model: &Manifest,
        renderer: &mut dyn Renderer,
        templates: &mut BTreeMap<String, Digest>,
    ) -> Result<Self, Error> {
        let (mut choice, mut listings) = (Self::empty(pattern), Listings::default());
        for item in rows {
            if let Item::Record(record) = item?
                && let Ok(wanted) = wanted(&choice.pattern, &record.key, &record.data)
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

    /// For one record, whose render finds any fault of its template.
    pub(super) fn for_record(pattern: Pattern, record: &Record, folder: &Path) -> Self {
        let mut choice = Self::empty(pattern);
        if let Ok(wanted) = wanted(&choice.pattern, &record.key, &record.data)
            && let Some(template) = Listings::default().find(folder, &wanted)
        {
            choice.found.insert(wanted, template);
        }
        choice
    }

    fn empty(mut pattern: Pattern) -> Self {
        let fields: Vec<_> = pattern.fields_mut().map(|field| format!("`{field}`")).collect();
        let fields = if fields.is_empty() { "the key".into() } else { fields.join(" and ") };
        Self { pattern, fields, found: HashMap::new() }
    }

    pub(super) fn template_for(&self, key: &str, record: &RawValue) -> Result<String, Failure> {
        let wanted = wanted(&self.pattern, key, record);
        let wanted = wanted.map_err(|cause| Failure::invalid(format!("no template can be chosen: {cause}")))?;
        self.found.get(&wanted).cloned().ok_or_else(|| {
            Failure::invalid(format!(
                "there is no template {wanted:?}, which is asked for by {}; add that file, or correct the record",
                self.fields
            ))
        })
    }
}
