//! The file that a message's text comes from, which a field may choose. Each is read once in a run.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use semel_rows::Spelling;
use semel_stream::record::{Pattern, PatternError};
use serde_json::value::RawValue;

use crate::Error;
use crate::chosen_file::{Listings, split_pattern, wanted};

const MAX_BODY_BYTES: u64 = 1 << 20;

pub(super) struct Body {
    /// From a first line `Subject: ...`.
    pub subject: Option<Pattern>,
    pub text: Pattern,
}

pub(super) enum Bodies {
    One(Arc<Body>),
    Chosen { folder: PathBuf, name: Pattern, spelling: Spelling, shelf: Mutex<Shelf> },
}

#[derive(Default)]
pub(super) struct Shelf {
    listings: Listings,
    read: HashMap<String, Result<Arc<Body>, String>>,
}

impl Bodies {
    pub(super) fn new(path: &Path, spelling: Spelling) -> Result<Self, Error> {
        let Some((folder, name)) = split_pattern(path) else {
            return Body::read(path, spelling).map(Self::One).map_err(Error::Mail);
        };
        Ok(Self::Chosen { folder: folder.into(), name: Pattern::prose(name)?, spelling, shelf: Mutex::default() })
    }

    pub(super) fn of(&self, key: &str, record: &RawValue) -> Result<Arc<Body>, String> {
        let (folder, name, spelling, shelf) = match self {
            Self::One(body) => return Ok(Arc::clone(body)),
            Self::Chosen { folder, name, spelling, shelf } => (folder, name, spelling, shelf),
        };
        let wanted = wanted(name, key, record).map_err(|cause| format!("no body can be chosen: {cause}"))?;
        let Shelf { listings, read } = &mut *shelf.lock().unwrap_or_else(PoisonError::into_inner);
        let found = listings.find(folder, &wanted).ok_or_else(|| {
            format!("there is no file {wanted:?}, which {name} asks for; add it, or correct the record")
        })?;
        read.entry(found).or_insert_with_key(|found| Body::read(&folder.join(found), *spelling)).clone()
    }
}

impl Body {
    fn read(path: &Path, spelling: Spelling) -> Result<Arc<Self>, String> {
        let bytes = read_at_most(path, MAX_BODY_BYTES)?;
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        if is_malformed {
            return Err(format!("{} is not UTF-8; save it as that", path.display()));
        }
        let (first, rest) = text.split_once('\n').unwrap_or((&text, ""));
        let subject = first.split_once(':').filter(|(name, _)| name.trim().eq_ignore_ascii_case("subject"));
        let text = if subject.is_some() { rest.trim_start_matches(['\r', '\n']) } else { &text };
        let prose = |text| prose(text, spelling).map_err(|error| format!("in {}, {error}", path.display()));
        Ok(Self { subject: subject.map(|(_, it)| prose(it.trim())).transpose()?, text: prose(text)? }.into())
    }
}

pub(super) fn prose(text: &str, spelling: Spelling) -> Result<Pattern, PatternError> {
    Ok(Pattern::prose(text)?.with_date_reader(move |_, text| spelling.date(text).map_err(|error| error.to_string())))
}

pub(super) fn read_at_most(path: &Path, limit: u64) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(limit + 1).read_to_end(&mut bytes)) {
        Ok(size) if size as u64 > limit => Err(format!("{} is over {} MiB", path.display(), limit >> 20)),
        Ok(_) => Ok(bytes),
        Err(error) => Err(format!("cannot read {}: {error}", path.display())),
    }
}
