//! Walks the page tree, name trees and the tree of form fields.

use std::borrow::Cow;
use std::collections::HashSet;

use super::{Dict, Id, Reader, Value};
use crate::error::{Result, malformed};

const INHERITED: [&str; 4] = ["Resources", "MediaBox", "CropBox", "Rotate"];

pub(crate) struct Page<'a> {
    pub(crate) id: Id,
    /// With what the page inherits.
    pub(crate) dict: Dict<'a>,
}

impl Reader<'_> {
    /// The first `limit` pages, and at least one.
    pub(crate) fn pages(&self, limit: usize) -> Result<Vec<Page<'_>>> {
        let (mut pages, mut seen) = (Vec::new(), HashSet::new());
        let mut waiting = vec![(self.catalog()?.get("Pages").clone(), Dict::default())];
        while pages.len() < limit
            && let Some((node, inherited)) = waiting.pop()
        {
            let (&Value::Ref(id), Some(mut dict)) = (&node, self.dict(&node)?) else {
                return Err(malformed("a page is missing"));
            };
            if !seen.insert(id) {
                return Err(malformed(format!("object {} is in the page tree twice", id.number)));
            }
            for key in INHERITED {
                if !dict.has(key) {
                    dict.set(key, inherited.get(key).clone());
                }
            }
            if dict.has("Kids") || dict.get("Type").is_name("Pages") {
                waiting.extend(self.array(dict.get("Kids"))?.into_iter().rev().map(|kid| (kid, dict.only(&INHERITED))));
            } else {
                pages.push(Page { id, dict });
            }
        }
        if pages.is_empty() { Err(malformed("it has no pages")) } else { Ok(pages) }
    }

    /// The entries of the catalog's name tree `kind`, such as `Dests`.
    pub(crate) fn names(&self, kind: &str) -> Result<Dict<'_>> {
        let trees = self.dict(self.catalog()?.get("Names"))?.unwrap_or_default();
        let (mut entries, mut seen): (Vec<(Cow<[u8]>, _)>, _) = (Vec::new(), HashSet::new());
        let mut waiting = vec![trees.get(kind).clone()];
        while let Some(node) = waiting.pop() {
            let Some(dict) = self.dict(&node)? else { continue };
            if [&node, dict.get("Kids")].into_iter().any(|link| matches!(link, Value::Ref(id) if !seen.insert(*id))) {
                return Err(malformed(format!("its tree of {kind} has a loop")));
            }
            waiting.extend(self.array(dict.get("Kids"))?.into_iter().rev());
            for [name, value] in self.array(dict.get("Names"))?.as_chunks().0 {
                if let Value::String(name) = self.resolve(name)? {
                    entries.push((name, value.clone()));
                }
            }
        }
        Ok(Dict(entries))
    }

    /// The value of each signature field that is signed.
    pub(crate) fn signatures(&self) -> Result<Vec<Dict<'_>>> {
        let form = self.dict(self.catalog()?.get("AcroForm"))?.unwrap_or_default();
        let (mut signatures, mut seen) = (Vec::new(), HashSet::new());
        let mut waiting = vec![(form.get("Fields").clone(), false)];
        while let Some((fields, parent_signs)) = waiting.pop() {
            for field in self.array(&fields)? {
                let is_new = matches!(field, Value::Ref(id) if seen.insert(id));
                let Some(field) = self.dict(&field)?.filter(|_| is_new) else { continue };
                let signs = parent_signs || field.get("FT").is_name("Sig");
                signatures.extend(self.dict(field.get("V"))?.filter(|_| signs));
                waiting.push((field.get("Kids").clone(), signs));
            }
        }
        Ok(signatures)
    }
}
