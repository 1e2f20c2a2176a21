//! The files and fonts of an archived document, in place of those on this machine.

use std::collections::{BTreeMap, HashMap};
use std::{fmt, io};

use semel_core::Digest;
use semel_stream::SharedFiles;

use crate::fonts::FontFile;
use crate::snapshot::{FONT_COPY, FONT_LIST};

/// By the names that a snapshot has for them.
pub(crate) struct Revived(HashMap<String, Vec<u8>>);

impl Revived {
    pub(crate) fn new(mut sources: BTreeMap<String, Vec<Vec<u8>>>, fonts_source: &str) -> serde_json::Result<Self> {
        let (mut files, mut fonts) = (HashMap::new(), Vec::<FontFile>::new());
        for font in sources.remove(fonts_source).unwrap_or_default() {
            let digest = Digest::of(&font);
            fonts.push(("".into(), digest));
            files.insert(format!("{FONT_COPY}{digest}"), font);
        }
        files.insert(FONT_LIST.into(), serde_json::to_vec(&fonts)?);
        files.extend(sources.into_iter().filter_map(|(name, mut file)| Some((name, file.pop()?))));
        Ok(Self(files))
    }
}

impl SharedFiles for Revived {
    fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        let name = if name.starts_with(FONT_LIST) { FONT_LIST } else { name };
        Ok(self.0.get(name).cloned().ok_or(io::ErrorKind::NotFound)?)
    }

    fn generation(&self) -> u64 {
        0
    }
}

impl fmt::Debug for Revived {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.keys()).finish()
    }
}
