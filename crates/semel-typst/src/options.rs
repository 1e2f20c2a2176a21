//! A manifest's locale, date and PDF standards, in Typst's terms.

use std::collections::HashMap;

use language_tags::LanguageTag;
use semel_stream::{Failure, Manifest};
use typst::foundations::{Datetime, Recipe, Selector, Transformation};
use typst::syntax::Span;
use typst::text::{Lang, Region, TextElem};
use typst::utils::LazyHash;
use typst::{Library, LibraryExt};
use typst_pdf::{PdfOptions, PdfStandard, PdfStandards, Timestamp};

use crate::edition::Edition;

pub(crate) const DATE_HINT: &str =
    "rendering reads no clock; give the date with `--date 2026-12-31`, or as `date` in a manifest";
const MAX_CACHED_LOCALES: usize = 64;

/// The language and region that text has unless the template sets others.
pub(crate) type Locale = (Lang, Option<Region>);

pub(crate) fn locale(manifest: &Manifest) -> Result<Option<Locale>, Failure> {
    let Some(text) = &manifest.locale else { return Ok(None) };
    let parsed = LanguageTag::parse(text).ok().and_then(|tag| {
        // Typst has no numeric regions, such as the 419 of `es-419`.
        Some((tag.primary_language().parse().ok()?, tag.region().and_then(|region| region.parse().ok())))
    });
    let refusal = || Failure::invalid(format!("the locale {text:?} must begin with a language of 2 or 3 letters"));
    parsed.map(Some).ok_or_else(refusal)
}

/// The options that the `typst` program would use. Tags are always on, as PDF/UA needs.
pub(crate) fn pdf_options(manifest: &Manifest) -> Result<PdfOptions, Failure> {
    let mut standards = Vec::new();
    for profile in manifest.profiles() {
        let standard: PdfStandard = serde_json::from_value(profile.into())
            .map_err(|_| Failure::invalid(format!("Typst cannot export the PDF standard {profile:?}")))?;
        if !standards.contains(&standard) {
            standards.push(standard);
        }
    }
    let standards = PdfStandards::new(&standards).map_err(|error| {
        let hints: String = error.hints().iter().map(|hint| format!("\n  hint: {hint}")).collect();
        Failure::invalid(format!("the PDF standards do not combine: {}{hints}", error.message()))
    })?;
    let midnight = manifest
        .date
        .and_then(|date| Datetime::from_ymd_hms(date.year().into(), date.month() as u8, date.day() as u8, 0, 0, 0));
    Ok(PdfOptions { standards, timestamp: midnight.map(Timestamp::new_utc), tagged: true, ..PdfOptions::default() })
}

/// Typst's standard library for each recent locale.
#[derive(Default)]
pub(crate) struct Libraries(HashMap<(Option<Locale>, bool, Edition), LazyHash<Library>>);

impl Libraries {
    /// The rule for tabs searches all text, so it is only for a record that has one.
    pub(crate) fn get(&mut self, locale: Option<Locale>, spaces_tabs: bool, edition: Edition) -> &LazyHash<Library> {
        if self.0.len() > MAX_CACHED_LOCALES {
            self.0.clear();
        }
        self.0.entry((locale, spaces_tabs, edition)).or_insert_with(|| {
            let mut library = Library::default();
            crate::builtin::install(&mut library);
            edition.install(&mut library);
            if let Some((lang, region)) = locale {
                library.styles.set(TextElem::lang, lang);
                library.styles.set(TextElem::region, region);
            }
            if spaces_tabs && let Ok(tab) = Selector::text("\t") {
                let space = Transformation::Content(TextElem::packed(" "));
                library.styles.push(Recipe::new(Some(tab), space, Span::detached()));
            }
            LazyHash::new(library)
        })
    }
}
