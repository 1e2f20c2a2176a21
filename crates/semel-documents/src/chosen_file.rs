//! A file that each record chooses by its fields, as `invoice-{language}.typ` does.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use semel_stream::record::Pattern;
use serde_json::value::RawValue;

/// More than a file's name can have.
const MAX_VALUE_CHARS: usize = 256;

/// The folders of `path` that hold no field, and the rest, if the path is a pattern.
pub(crate) fn split_pattern(path: &Path) -> Option<(&Path, &str)> {
    let path = path.to_str().filter(|_| !path.exists())?;
    let hole = path
        .match_indices('{')
        .map(|(at, _)| at)
        .find(|&at| !Path::new(&path[..path[at..].find('/').map_or(path.len(), |end| at + end)]).exists())?;
    let (folder, rest) = path.split_at(path[..hole].rfind('/').map_or(0, |slash| slash + 1));
    Some((Path::new(if folder.is_empty() { "." } else { folder }), rest))
}

/// The path that a record asks for. A value stays within one part of it.
pub(crate) fn wanted(pattern: &Pattern, key: &str, record: &RawValue) -> Result<String, String> {
    pattern.fill(key, record, |value| {
        let value: String = value.trim().chars().take(MAX_VALUE_CHARS).collect();
        value.to_lowercase().replace('/', "%2F").replace('\\', "%5C")
    })
}

/// The names in each folder, by their lower case. Only a listed name is ever opened, and `..` is never listed.
#[derive(Default)]
pub(crate) struct Listings(HashMap<PathBuf, HashMap<String, Vec<String>>>);

impl Listings {
    /// The path below `folder` that is `wanted`, or is the only one to differ from it just in case.
    pub(crate) fn find(&mut self, folder: &Path, wanted: &str) -> Option<String> {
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
