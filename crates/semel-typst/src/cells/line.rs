//! Shapes one line of plain Latin text as Typst would, or declines.
//!
//! The conditions here come from reading `typst-layout` at the pinned version. Read it again on an upgrade.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use comemo::Tracked;
use rustybuzz::{BufferFlags, Direction, Feature, Language, ShapePlan, UnicodeBuffer};
use typst::World;
use typst::foundations::{Content, NativeElement, Selector, Smart, StyleChain, StyledElem};
use typst::layout::{Abs, AlignElem, Axes, Dir, Em, FixedAlignment, HideElem, Rel, Size};
use typst::model::{Linebreaks, ParElem, ParLine};
use typst::syntax::Span;
use typst::text::{self, BottomEdge, FontInstance, Glyph, TextEdgeBounds, TextElem, TextItem, TopEdge};
use typst::utils::Numeric;

/// No cell holds more on one line, and a glyph's place in its text is a `u16`.
const MAX_BYTES: usize = 256;
const NO_BREAK_SPACE: char = '\u{a0}';
/// What amounts, dates and units bring, which [`shape`] can set too.
pub(super) const SIGNS: &[char] = &[NO_BREAK_SPACE, '\u{202f}', '–', '—', '§', '°', '²', '³', '¥'];

#[derive(Clone)]
pub(super) struct Line {
    pub(super) text: TextItem,
    pub(super) size: Size,
    pub(super) ascent: Abs,
    /// How far the last character may hang into the margin, unless it is alone on its line.
    pub(super) overhang: Abs,
    pub(super) align: Axes<FixedAlignment>,
}

impl Line {
    pub(super) fn shape(world: Tracked<dyn World + '_>, body: &Content, styles: StyleChain) -> Option<Self> {
        if body.label().is_some() {
            return None;
        }
        if let Some(styled) = body.to_packed::<StyledElem>() {
            let only_text = styled.styles.iter().all(|style| style.property().is_some_and(|p| p.is_of(TextElem::ELEM)));
            return only_text.then(|| Self::shape(world, &styled.child, styles.chain(&styled.styles)))?;
        }
        let text = body.to_packed::<TextElem>()?.text.as_str();
        if !is_plain(text, &[]) || !styles.recipes().all(|recipe| spares_text(recipe.selector())) {
            return None;
        }
        let mut line = shape(&typeface(world, styles).filter(|face| !face.is_optimized)?, text, false)?;
        line.text.glyphs.iter_mut().for_each(|glyph| glyph.span.0 = body.span());
        Some(line)
    }
}

/// Left-to-right, of the Latin script or of none, and with no rule of its own for spacing or breaking.
pub(super) fn is_plain(text: &str, also: &[char]) -> bool {
    let is_plain = |c| matches!(c, ' '..='~' | 'À'..='ɏ' | '£' | '€' | '−') || also.contains(&c);
    (1..=MAX_BYTES).contains(&text.len()) && text.chars().all(is_plain)
}

fn spares_text(selector: Option<&Selector>) -> bool {
    match selector {
        Some(Selector::Elem(element, _)) => ![TextElem::ELEM, StyledElem::ELEM].contains(element),
        Some(Selector::Label(_)) => true,
        _ => false,
    }
}

/// All that the styles decide about a plain line.
pub(super) struct Typeface {
    styles_hash: u128,
    /// Without text or glyphs.
    blank: TextItem,
    language: Language,
    features: Vec<Feature>,
    top_edge: TopEdge,
    bottom_edge: BottomEdge,
    overhang: bool,
    /// Whether Typst weighs all ways to break its lines. It then keeps a line that fits, unless breaks are rewarded.
    is_optimized: bool,
    align: Axes<FixedAlignment>,
    /// For text without letters, and with.
    plans: [OnceLock<ShapePlan>; 2],
}

impl Hash for Typeface {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.styles_hash.hash(state);
    }
}

#[comemo::memoize]
pub(super) fn typeface(world: Tracked<dyn World + '_>, styles: StyleChain) -> Option<Arc<Typeface>> {
    let is_justified = styles.get(ParElem::justify);
    let is_optimized = styles.get(ParElem::linebreaks).map_or(is_justified, |breaks| breaks == Linebreaks::Optimized);
    // Breaking line by line, Typst would take a syllable with its hyphen for too wide although the word fits.
    let may_hyphenate = !is_optimized && (is_justified || styles.get(TextElem::hyphenate) == Smart::Custom(true));
    if may_hyphenate || !leaves_text_plain(styles) {
        return None;
    }
    let (variant, size) = (text::variant(styles), styles.resolve(TextElem::size));
    let (family, index) =
        text::families(styles).find_map(|family| Some((family, world.book().select(family.as_str(), variant)?)))?;
    if family.covers().is_some() {
        return None;
    }
    let font: FontInstance = world.font(index)?.instantiate(variant, size, &styles.get_cloned(TextElem::variations));
    Some(Arc::new(Typeface {
        styles_hash: typst::utils::hash128(&(styles, &font)),
        blank: TextItem {
            font,
            size,
            fill: styles.get_cloned(TextElem::fill),
            stroke: None,
            lang: styles.get(TextElem::lang),
            region: styles.get(TextElem::region),
            text: Default::default(),
            glyphs: Vec::new(),
        },
        language: text::language(styles),
        features: text::features(styles),
        top_edge: styles.get(TextElem::top_edge),
        bottom_edge: styles.get(TextElem::bottom_edge),
        overhang: styles.get(TextElem::overhang),
        is_optimized,
        align: styles.resolve(AlignElem::alignment),
        plans: Default::default(),
    }))
}

/// A link needs no check: the block around the padding takes it over.
fn leaves_text_plain(styles: StyleChain) -> bool {
    styles.resolve(TextElem::dir) == Dir::LTR
        && styles.resolve(TextElem::size) > Abs::zero()
        && styles.get(TextElem::script).is_auto()
        && styles.get(TextElem::case).is_none()
        && styles.get(TextElem::shift_settings).is_none()
        && styles.get(TextElem::baseline).is_zero()
        && styles.get(TextElem::tracking).is_zero()
        && styles.get(TextElem::spacing) == Rel::one()
        && styles.get(TextElem::span_offset) == 0
        && styles.get_cloned(TextElem::deco).is_empty()
        && styles.resolve(TextElem::stroke).is_none()
        && styles.get_ref(ParLine::numbering).is_none()
        && !styles.get(HideElem::hidden)
}

/// `is_among_letters` tells of Latin letters on other lines of the same run, which Typst shapes as one.
#[comemo::memoize]
pub(super) fn shape(face: &Arc<Typeface>, text: &str, is_among_letters: bool) -> Option<Line> {
    let (font, size) = (&face.blank.font, face.blank.size);
    let mut buffer = UnicodeBuffer::new();
    buffer.push_str(text);
    buffer.set_language(face.language.clone());
    buffer.set_direction(Direction::LeftToRight);
    if is_among_letters {
        buffer.set_script(rustybuzz::script::LATIN);
    }
    buffer.guess_segment_properties();
    buffer.set_flags(BufferFlags::REMOVE_DEFAULT_IGNORABLES);
    let script = buffer.script();
    let plan = face.plans[usize::from(script == rustybuzz::script::LATIN)].get_or_init(|| {
        ShapePlan::new(font.rusty(), Direction::LeftToRight, Some(script), Some(&face.language), &face.features)
    });
    let shaped = rustybuzz::shape_with_plan(font.rusty(), plan, buffer);

    let infos = shaped.glyph_infos();
    let mut glyphs = Vec::with_capacity(infos.len());
    let (mut ascent, mut descent) = (Abs::zero(), Abs::zero());
    for (index, (info, position)) in infos.iter().zip(shaped.glyph_positions()).enumerate() {
        let range = info.cluster as usize..infos.get(index + 1).map_or(text.len(), |next| next.cluster as usize);
        let cluster = text.get(range.clone())?;
        // Typst tries a break after each blank or dash, and a ligature across one might be narrower than its parts.
        let unbreakable =
            cluster.chars().count() == 1 || (!cluster.is_empty() && cluster.chars().all(char::is_alphabetic));
        let mut x_advance = font.to_em(position.x_advance);
        if cluster.starts_with(NO_BREAK_SPACE) {
            x_advance -= excess_of_no_break_space(font).unwrap_or_default();
        }
        if info.glyph_id == 0 || position.y_offset != 0 || x_advance < Em::zero() || !unbreakable {
            return None;
        }
        let id = info.glyph_id as u16;
        let (top, bottom) = font.edges(face.top_edge, face.bottom_edge, size, TextEdgeBounds::Glyph(id));
        ascent.set_max(top);
        descent.set_max(bottom);
        glyphs.push(Glyph {
            id,
            x_advance,
            x_offset: font.to_em(position.x_offset),
            y_advance: Em::zero(),
            y_offset: Em::zero(),
            range: range.start as u16..range.end as u16,
            span: (Span::detached(), range.start as u16),
        });
    }

    let last = glyphs.last()?;
    let hanging_share = match &text[last.range()] {
        _ if !face.overhang => 0.0,
        "." | "," => 0.8,
        "-" => 0.55,
        ":" | ";" => 0.3,
        "–" | "—" => 0.2,
        _ => 0.0,
    };
    Some(Line {
        size: Size::new(glyphs.iter().map(|glyph| glyph.x_advance.at(size)).sum(), ascent + descent),
        ascent,
        overhang: hanging_share * last.x_advance.at(size),
        align: face.align,
        text: TextItem { text: text.into(), glyphs, ..face.blank.clone() },
    })
}

/// Typst makes it as wide as any other space.
fn excess_of_no_break_space(font: &FontInstance) -> Option<Em> {
    let width = |c| font.x_advance(font.ttf().glyph_index(c)?.0);
    Some(width(NO_BREAK_SPACE)? - width(' ')?)
}
