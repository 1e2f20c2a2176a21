//! Cuts a page loose from its document: from the tags, the form and the named destinations, which a batch lacks.

use std::borrow::Cow;
use std::collections::HashMap;

use crate::error::{Error, Result, malformed};
use crate::file::{Dict, Reader, Value};

pub(super) type Destinations<'a> = HashMap<Cow<'a, [u8]>, Value<'a>>;

/// Without the catalog's list of layers, a printer would show them all.
pub(super) fn refuse_hidden_layers(reader: &Reader) -> Result<()> {
    let layers = reader.dict(reader.catalog()?.get("OCProperties"))?.unwrap_or_default();
    let shown = reader.dict(layers.get("D"))?.unwrap_or_default();
    if shown.get("BaseState").is_name("OFF") || !reader.array(shown.get("OFF"))?.is_empty() {
        return Err(Error::Unsupported("it has hidden layers, which a batch would print".into()));
    }
    Ok(())
}

pub(super) fn destinations<'a>(reader: &'a Reader) -> Result<Destinations<'a>> {
    let older = reader.dict(reader.catalog()?.get("Dests"))?.unwrap_or_default();
    Ok(older.0.into_iter().chain(reader.names("Dests")?.0).collect())
}

pub(super) fn page<'a>(reader: &'a Reader, mut page: Dict<'a>) -> Result<Dict<'a>> {
    if page.has("Contents") && reader.resolve(page.get("Contents"))? == Value::Null {
        return Err(malformed("the contents of a page are missing"));
    }
    for key in ["Parent", "Annots", "Tabs", "B", "DPart"] {
        page.remove(key);
    }
    Ok(page)
}

/// The back of the sheet that `page` is on.
pub(super) fn blank_after<'a>(page: &Dict<'a>) -> Dict<'a> {
    page.only(&["Type", "MediaBox", "CropBox", "BleedBox", "TrimBox", "ArtBox", "Rotate", "UserUnit"])
        .with("Resources", Dict::default())
}

/// A field or a signature means nothing in a batch, so only what it shows is kept.
pub(super) fn annotation<'a>(reader: &'a Reader, annotation: Dict<'a>) -> Result<Option<Dict<'a>>> {
    if !annotation.get("Subtype").is_name("Widget") {
        return Ok(Some(annotation));
    }
    let corners: Vec<_> = reader.array(annotation.get("Rect"))?.iter().map(Value::number::<f64>).collect();
    let has_area = matches!(corners[..], [left, bottom, right, top] if left != right && bottom != top);
    Ok((has_area && annotation.has("AP"))
        .then(|| annotation.only(&["Type", "Rect", "AP", "AS", "F"]).with("Subtype", Value::name("Stamp"))))
}

/// Applies to every dictionary that a page leads to.
pub(super) fn detach<'a>(reader: &'a Reader, destinations: &Destinations<'a>, dict: &mut Dict<'a>) -> Result<()> {
    dict.remove("StructParent");
    dict.remove("StructParents");
    let key = if dict.get("S").is_name("GoTo") {
        dict.remove("SD");
        "D"
    } else if dict.get("Subtype").is_name("Link") {
        "Dest"
    } else {
        return Ok(());
    };
    // Every invoice has the same names, so a link gets the place itself.
    if let Value::Name(name) | Value::String(name) = reader.resolve(dict.get(key))?
        && let Some(destination) = destinations.get(&name)
    {
        dict.set(key, reader.dict(destination)?.map_or_else(|| destination.clone(), |outer| outer.get("D").clone()));
    }
    Ok(())
}
