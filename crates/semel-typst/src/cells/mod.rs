//! Shorter ways to lay out tables and grids, with the pages and tags of Typst's own.
//!
//! Each takes only what it is sure of, and leaves the rest to Typst. The conditions come from reading `typst-layout`
//! and `typst-realize` at the pinned version. Read them again on an upgrade.

mod columns;
mod line;
mod lines;
mod pad;
mod reader;
mod rows;
#[cfg(test)]
mod samples;
mod skeleton;
#[cfg(test)]
mod tests;

use typst::Library;

pub(crate) use self::rows::spares_wrappers;
use crate::edition::Edition;

pub(crate) fn install(library: &mut Library, edition: Edition) {
    pad::install(library);
    if edition > Edition::First {
        rows::install(library);
    }
}
