//! Finds text that runs off its page or is printed over other text. Typst lays out both without a word.
//!
//! It must stay quiet on what is meant to look so. A page's background and whatever else is marked as decoration is
//! not looked at, and neither is text that is see-through. A watermark differs from the text
//! under it in angle, size or shade.

use semel_stream::{Finding, FindingKind};
use typst::foundations::{Content, StyleChain};
use typst::introspection::{Location, Tag};
use typst::layout::{Abs, Frame, FrameItem, GroupItem, Point, Transform};
use typst::math::EquationElem;
use typst::pdf::{ArtifactElem, ArtifactKind};
use typst::text::{Glyph, TextItem};
use typst::visualize::Paint;
use typst_layout::{Page, PagedDocument};

const MAX_FINDINGS: usize = 4;
/// How many of the next runs down the page each one is compared with, which keeps a heap of text from costing n².
const MAX_NEIGHBOURS: usize = 64;
/// A run's height above its baseline, in ems. It is less than any font's capitals, so tight lines do not touch.
const BODY_HEIGHT: f64 = 0.5;
/// Sideways overlap up to this many ems is kerning, as in a logo.
const KERNING: f64 = 0.5;
/// The same words again within this many ems are a shadow or an outline.
const SHADOW_OFFSET: f64 = 0.2;
const MAX_SIZE_RATIO: f64 = 1.7;
const MAX_SHADE_DIFFERENCE: f32 = 0.5;
/// Lettering of this size that is not from the record may be meant to bleed.
const DISPLAY_SIZE_PT: f64 = 40.0;
const TOLERANCE_PT: f64 = 0.5;
const QUOTED_CHARACTERS: usize = 40;

/// The first findings, and on each page one of each kind at most.
pub(crate) fn findings(document: &PagedDocument, record: &str) -> Vec<Finding> {
    let mut walk = Walk::default();
    let pages = document.pages().iter().zip(1..).flat_map(|(page, number)| {
        let mut runs = Vec::new();
        walk.frame(&page.frame, Transform::identity(), &mut runs);
        let bounds = Bounds::of_page(page);
        let lost = runs.iter().find_map(|run| run.off_page(bounds, record));
        let piled = pile(&mut runs).or(walk.inner_pile.take());
        let found = [(FindingKind::OffPage, lost), (FindingKind::Overlap, piled)];
        found.into_iter().filter_map(move |(kind, message)| Some(Finding::new(kind, number, message?)))
    });
    pages.take(MAX_FINDINGS).collect()
}

/// In points, from the page's top left corner.
#[derive(Clone, Copy)]
struct Bounds {
    left: f64,
    top: f64,
    right: f64,
    bottom: f64,
}

impl Bounds {
    /// `transform` must keep the axes as they are.
    fn new(from: Point, to: Point, transform: Transform) -> Self {
        let (from, to) = (from.transform_inf(transform), to.transform_inf(transform));
        let (min, max) = (from.min(to), from.max(to));
        Self { left: min.x.to_pt(), top: min.y.to_pt(), right: max.x.to_pt(), bottom: max.y.to_pt() }
    }

    fn of_page(Page { frame, bleed, .. }: &Page) -> Self {
        let corner = Point::new(frame.width() + bleed.right, frame.height() + bleed.bottom);
        Self::new(Point::new(-bleed.left, -bleed.top), corner, Transform::identity())
    }

    fn width(self) -> f64 {
        self.right - self.left
    }

    fn edge_passed(self, outer: Self) -> Option<&'static str> {
        let excesses = [
            ("bottom", self.bottom - outer.bottom),
            ("right", self.right - outer.right),
            ("left", outer.left - self.left),
            ("top", outer.top - self.top),
        ];
        excesses.into_iter().find(|&(_, excess)| excess > TOLERANCE_PT).map(|(edge, _)| edge)
    }
}

/// A run of text on one line, without the spaces at its ends.
struct Run<'a> {
    text: &'a TextItem,
    bounds: Bounds,
    is_formula: bool,
}

#[derive(Default)]
struct Walk {
    /// The open elements of these kinds. One may end on a later page than it began.
    decorations: Vec<Location>,
    formulas: Vec<Location>,
    inner_pile: Option<String>,
}

impl Walk {
    fn frame<'a>(&mut self, frame: &'a Frame, transform: Transform, runs: &mut Vec<Run<'a>>) {
        for (position, item) in frame.items() {
            match item {
                FrameItem::Tag(Tag::Start(element, _)) if is_decoration(element) => {
                    self.decorations.extend(element.location());
                }
                FrameItem::Tag(Tag::Start(element, _)) if element.is::<EquationElem>() => {
                    self.formulas.extend(element.location());
                }
                FrameItem::Tag(Tag::End(location, ..)) => {
                    self.decorations.retain(|open| open != location);
                    self.formulas.retain(|open| open != location);
                }
                FrameItem::Group(group) => {
                    self.group(group, transform.pre_concat(Transform::translate(position.x, position.y)), runs);
                }
                FrameItem::Text(text) if self.decorations.is_empty() => {
                    let bounds = ink(text, *position, transform);
                    runs.extend(bounds.map(|bounds| Run { text, bounds, is_formula: !self.formulas.is_empty() }));
                }
                _ => {}
            }
        }
    }

    fn group<'a>(&mut self, group: &'a GroupItem, outer: Transform, runs: &mut Vec<Run<'a>>) {
        let transform = outer.pre_concat(group.transform);
        // What is turned or cut off is compared only within its own group, as the rows of a table on its side are.
        let mut apart = Vec::new();
        if group.transform.kx.get().abs() > 1e-6 || group.transform.ky.get().abs() > 1e-6 {
            self.frame(&group.frame, Transform::identity(), &mut apart);
        } else if let Some(clip) = group.clip.as_ref().map(|curve| curve.bbox(None)) {
            self.frame(&group.frame, transform, &mut apart);
            let clip = Bounds::new(clip.min, clip.max, transform);
            runs.extend(apart.extract_if(.., |run| run.bounds.edge_passed(clip).is_none()));
        } else {
            return self.frame(&group.frame, transform, runs);
        }
        self.inner_pile = self.inner_pile.take().or_else(|| pile(&mut apart));
    }
}

fn is_decoration(element: &Content) -> bool {
    use ArtifactKind::{Footer, Header};
    let artifact = element.to_packed::<ArtifactElem>();
    artifact.is_some_and(|artifact| !matches!(artifact.kind.get(StyleChain::default()), Header | Footer))
}

/// `None` for blanks and for what is see-through.
fn ink(text: &TextItem, origin: Point, transform: Transform) -> Option<Bounds> {
    if matches!(&text.fill, Paint::Solid(color) if color.alpha().is_some_and(|alpha| alpha < 0.7)) {
        return None;
    }
    let is_inked = |glyph: &Glyph| text.text.get(glyph.range()).is_some_and(|part| !part.trim().is_empty());
    let (first, last) = (text.glyphs.iter().position(is_inked)?, text.glyphs.iter().rposition(is_inked)?);
    let advance = |glyphs: &[Glyph]| text.size * glyphs.iter().map(|glyph| glyph.x_advance.get()).sum::<f64>();
    let top_left = origin + Point::new(advance(&text.glyphs[..first]), -text.size * BODY_HEIGHT);
    Some(Bounds::new(top_left, Point::new(top_left.x + advance(&text.glyphs[first..=last]), origin.y), transform))
}

fn pile(runs: &mut Vec<Run>) -> Option<String> {
    runs.retain(|run| !run.is_formula);
    runs.sort_by(|a, b| a.bounds.top.total_cmp(&b.bounds.top).then(a.bounds.left.total_cmp(&b.bounds.left)));
    runs.iter().enumerate().find_map(|(index, run)| {
        let neighbours = runs[index + 1..].iter().take(MAX_NEIGHBOURS);
        let other =
            neighbours.take_while(|next| next.bounds.top < run.bounds.bottom).find(|next| run.obscures(next))?;
        Some(format!("text piles up: {} and {} are printed on top of each other", run.quoted(), other.quoted()))
    })
}

impl Run<'_> {
    fn size(&self) -> f64 {
        (self.bounds.bottom - self.bounds.top) / BODY_HEIGHT
    }

    fn off_page(&self, page: Bounds, record: &str) -> Option<String> {
        let (edge, words) = (self.bounds.edge_passed(page)?, self.text.text.trim());
        let is_display = self.text.size >= Abs::pt(DISPLAY_SIZE_PT) || self.size() >= DISPLAY_SIZE_PT;
        let is_lettering = is_display && (words.chars().count() < 4 || !record.contains(words));
        (self.has_words() && !is_lettering).then(|| format!("text runs off the {edge} of the page: {}", self.quoted()))
    }

    fn obscures(&self, other: &Self) -> bool {
        let (a, b) = (self.bounds, other.bounds);
        let (smaller, larger) = (self.size().min(other.size()), self.size().max(other.size()));
        let shared = a.right.min(b.right) - a.left.max(b.left);
        // A single digit is narrower than the allowance for kerning.
        if shared <= (KERNING * larger).min(0.8 * a.width().max(b.width())) && shared < 0.95 * a.width().min(b.width())
        {
            return false;
        }
        let offset = (a.left - b.left).abs().max((a.top - b.top).abs());
        let is_shadow = self.text.text == other.text.text
            && offset < SHADOW_OFFSET * larger
            && (offset > 0.01 || self.text.fill != other.text.fill || self.text.stroke != other.text.stroke);
        let is_watermark =
            larger > MAX_SIZE_RATIO * smaller || (self.shade() - other.shade()).abs() > MAX_SHADE_DIFFERENCE;
        self.has_words() && other.has_words() && !is_shadow && !is_watermark
    }

    /// An accent, a tick or a rule of dots may well be placed over text.
    fn has_words(&self) -> bool {
        self.text.text.chars().any(|c| c.is_alphanumeric() && !matches!(c, '\u{2b0}'..='\u{36f}'))
    }

    fn shade(&self) -> f32 {
        if let Paint::Solid(color) = &self.text.fill { color.to_luma().luma } else { 0.0 }
    }

    fn quoted(&self) -> String {
        let words = self.text.text.trim();
        match words.char_indices().nth(QUOTED_CHARACTERS) {
            Some((end, _)) => format!("{:?}", format!("{}…", &words[..end])),
            None => format!("{words:?}"),
        }
    }
}
