//! The ways in which this crate has written a document. None ever changes, so that what it made can be made again.

use semel_stream::{Failure, Manifest};
use typst::Library;

use crate::{cells, passes};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Edition {
    /// Typst's own export, as in version 0.1.
    First = 1,
    /// The same pages and tags, with fonts that have no hints and with objects that are compressed.
    Second = 2,
}

impl Edition {
    pub(crate) fn of(manifest: &Manifest) -> Result<Self, Failure> {
        match manifest.edition() {
            Some(1) => Ok(Self::First),
            None | Some(2) => Ok(Self::Second),
            Some(other) => Err(Failure::render(format!(
                "it was issued in edition {other} of the renderer, which this version lacks; use a later version"
            ))),
        }
    }

    /// Gives a library this edition's shorter ways.
    pub(crate) fn install(self, library: &mut Library) {
        cells::install(library, self);
        if self > Self::First {
            passes::install(library);
        }
    }
}
