//! Follows a cell through its show rules, and finds whether it holds nothing but running text.

use std::ops::Range;
use std::sync::Arc;

use comemo::Track;
use typst::ecow::EcoString;
use typst::engine::Engine;
use typst::foundations::{
    Content, Context, Element, NativeElement, Recipe, RecipeIndex, Resolve, SequenceElem, Smart, Style, StyleChain,
    StyledElem, Styles, SymbolElem, Transformation, Value,
};
use typst::introspection::{Location, Tag, TagFlags};
use typst::layout::{Abs, AlignElem, Alignment, FixedAlignment, GridCell, HElem, Length, Rel, Sides};
use typst::model::{EmphElem, LinkElem, ParElem, StrongElem, TableCell};
use typst::syntax::Span;
use typst::text::{
    HighlightElem, ItalicToggle, LinebreakElem, SmallcapsElem, SmartQuoteElem, SpaceElem, StrikeElem, SubElem,
    SuperElem, TextElem, UnderlineElem, WeightDelta,
};
use typst::utils::hash128;

use super::line::{Typeface, typeface};

/// Far below the depth at which Typst suspects a show rule of matching its own output.
const MAX_DEPTH: usize = 24;
/// These only dress the text in their bodies.
const DRESSINGS: [Element; 7] = [
    HighlightElem::ELEM,
    LinkElem::ELEM,
    SmallcapsElem::ELEM,
    StrikeElem::ELEM,
    SubElem::ELEM,
    SuperElem::ELEM,
    UnderlineElem::ELEM,
];

/// A cell whose lines do not depend on the height of its row.
#[derive(Default)]
pub(super) struct Prose {
    pub(super) items: Vec<Item>,
    pub(super) inset: Sides<Abs>,
    /// How many of the first items are tags that stand outside the inset.
    pub(super) outer_tags: usize,
    pub(super) vertical: Option<FixedAlignment>,
    /// The leading of each scope of styles that has a line break, from the innermost on, with its items.
    pub(super) leadings: Vec<(Range<usize>, Abs)>,
    /// Whether it has something that only Typst can set.
    pub(super) is_intricate: bool,
}

pub(super) enum Item {
    /// `face` is `None` for styles that are not plain. Text of one `scope` is shaped together.
    Text {
        text: EcoString,
        span: Span,
        scope: usize,
        face: Option<Arc<Typeface>>,
    },
    Tag(Tag),
    /// Where a space was that touched another, a line break or an end.
    Nothing,
}

/// Styles that apply to a part of the cell.
struct Scope<'a> {
    styles: StyleChain<'a>,
    number: usize,
    depth: usize,
    /// Looked up for its first text.
    face: Option<Option<Arc<Typeface>>>,
}

struct Reader<'a, 'e> {
    engine: &'a mut Engine<'e>,
    recipes: &'a [&'a Recipe],
    location: Location,
    prose: Prose,
    scopes: usize,
    /// The item of a space that no word has followed yet.
    space: Option<usize>,
    follows_word: bool,
    has_text: bool,
    has_cell: bool,
    /// Something has ended that must hold all of the text. More would make paragraphs.
    is_closed: bool,
}

impl Prose {
    /// `recipes` are those of `styles`. The tags get variants of `location`.
    pub(super) fn read(
        engine: &mut Engine,
        cell: &Content,
        styles: StyleChain,
        recipes: &[&Recipe],
        location: Location,
    ) -> Option<Self> {
        let (prose, scopes, space, follows_word, has_text, has_cell, is_closed) = Default::default();
        let mut reader =
            Reader { engine, recipes, location, prose, scopes, space, follows_word, has_text, has_cell, is_closed };
        reader.within(styles, 0, |reader, scope| reader.visit(cell, scope))?;
        reader.drop_space();
        Some(reader.prose)
    }
}

impl Reader<'_, '_> {
    fn within(
        &mut self,
        styles: StyleChain,
        depth: usize,
        read: impl FnOnce(&mut Self, &mut Scope) -> Option<()>,
    ) -> Option<()> {
        let first = self.prose.items.len();
        self.scopes += 1;
        let mut scope = Scope { styles, number: self.scopes, depth, face: None };
        (depth < MAX_DEPTH).then(|| read(self, &mut scope))??;
        // Lines that run upwards break over pages in ways of their own.
        if matches!(scope.face, Some(None)) && styles.resolve(TextElem::size) <= Abs::zero() {
            return None;
        }
        let items = &self.prose.items;
        if items[first..].iter().any(|item| matches!(item, Item::Text { text, .. } if text.contains('\n'))) {
            self.prose.leadings.push((first..items.len(), styles.resolve(ParElem::leading)));
        }
        Some(())
    }

    fn styled(&mut self, content: &Content, local: &Styles, scope: &mut Scope) -> Option<()> {
        let mut is_for_all = false;
        for style in local.iter() {
            let element = style.element()?;
            is_for_all |= element != TextElem::ELEM;
            (style.property().is_some() && [TextElem::ELEM, ParElem::ELEM, AlignElem::ELEM].contains(&element))
                .then_some(())?;
        }
        if local.is_empty() || (is_for_all && self.has_text) || StyleChain::new(local).has(TextElem::costs) {
            return None;
        }
        self.within(scope.styles.chain(local), scope.depth + 1, |reader, scope| reader.visit(content, scope))?;
        self.is_closed |= is_for_all;
        Some(())
    }

    fn visit(&mut self, content: &Content, scope: &mut Scope) -> Option<()> {
        let styles = scope.styles;
        if content.label().is_some() || content.location().is_some() || self.is_closed {
            return None;
        } else if content.is::<TableCell>() || content.is::<GridCell>() {
            return self.cell(content, scope);
        } else if content.is_prepared() {
            return None;
        }
        let mut set = self.set_by_rules(content, styles)?;

        if let Some(text) = content.to_packed::<TextElem>() {
            self.word(text.text.clone(), content.span(), scope);
        } else if let Some(sequence) = content.to_packed::<SequenceElem>() {
            scope.depth += 1;
            (scope.depth < MAX_DEPTH).then(|| sequence.children.iter().try_for_each(|it| self.visit(it, scope)))??;
            scope.depth -= 1;
        } else if let Some(styled) = content.to_packed::<StyledElem>() {
            self.styled(&styled.child, &styled.styles, scope)?;
        } else if content.is::<SpaceElem>() {
            if std::mem::take(&mut self.follows_word) {
                self.space = Some(self.prose.items.len());
                self.text(" ".into(), content.span(), scope);
            }
        } else if let Some(linebreak) = content.to_packed::<LinebreakElem>() {
            self.prose.is_intricate |= linebreak.justify.get(styles);
            self.drop_space();
            self.text("\n".into(), content.span(), scope);
        } else if let Some(strong) = content.to_packed::<StrongElem>() {
            set.push(TextElem::delta.set(WeightDelta(strong.delta.get(styles))));
            self.tagged(content, &strong.body, &set, scope)?;
        } else if let Some(emph) = content.to_packed::<EmphElem>() {
            set.push(TextElem::emph.set(ItalicToggle(true)));
            self.tagged(content, &emph.body, &set, scope)?;
        } else if let Some(symbol) = content.to_packed::<SymbolElem>() {
            self.visit(&TextElem::packed(symbol.text.clone()).spanned(content.span()), scope)?;
        } else if let Some(align) = content.to_packed::<AlignElem>() {
            self.styled(&align.body, &aligned(align.alignment.get(styles)), scope)?;
        } else {
            self.prose.is_intricate = true;
            if content.is::<SmartQuoteElem>() {
                self.word("'".into(), content.span(), scope);
            } else if content.is::<HElem>() {
                // It may fill a line, which is then blank.
                self.word("\n\n".into(), content.span(), scope);
            } else if DRESSINGS.contains(&content.elem())
                && let Ok(Value::Content(body)) = content.get_by_name("body")
            {
                let had_cell = self.has_cell;
                self.within(styles, scope.depth + 1, |reader, scope| reader.visit(&body, scope))?;
                // Around the cell itself, it changes how the text is aligned and when the row moves on.
                (self.has_cell == had_cell).then_some(())?;
            } else {
                return None;
            }
        }
        Some(())
    }

    /// `None` if a show rule does more to `content` than style the text of a bold or emphasised part.
    fn set_by_rules(&self, content: &Content, styles: StyleChain) -> Option<Styles> {
        let is_of_text = |style: &Style| style.property().is_some_and(|property| property.is_of(TextElem::ELEM));
        let mut set = Styles::new();
        for recipe in self.recipes.iter().filter(|recipe| selects(recipe, content, styles)) {
            let Transformation::Style(local) = recipe.transform() else { return None };
            ((content.is::<StrongElem>() || content.is::<EmphElem>()) && local.iter().all(is_of_text)).then_some(())?;
            set.apply(local.clone());
        }
        Some(set)
    }

    /// Applies the cell's show rules, each once and the latest first, and then reads its body.
    fn cell(&mut self, cell: &Content, scope: &mut Scope) -> Option<()> {
        let (mut set, mut show) = (Styles::new(), None);
        for (place, recipe) in self.recipes.iter().enumerate().filter(|(_, it)| selects(it, cell, scope.styles)) {
            let index = RecipeIndex(self.recipes.len() - place);
            match recipe.transform() {
                Transformation::Style(styles) if !cell.is_prepared() => set.apply(styles.clone()),
                Transformation::Style(_) => {}
                _ => show = show.or((!cell.is_guarded(index)).then_some((recipe, index))),
            }
        }
        if !set.is_empty() || (show.is_some() && !cell.is_prepared()) {
            let mut cell = cell.clone();
            cell.materialize(scope.styles.chain(&set));
            cell.mark_prepared();
            return if set.is_empty() { self.cell(&cell, scope) } else { self.styled(&cell, &set, scope) };
        }
        if let Some((recipe, index)) = show {
            let context = Context::new(None, Some(scope.styles));
            let shown = recipe.apply(self.engine, context.track(), cell.clone().guarded(index)).ok()?;
            return self.within(scope.styles, scope.depth + 1, |reader, scope| reader.visit(&shown, scope));
        }

        let styles = scope.styles;
        let (body, inset, align) = match (cell.to_packed::<TableCell>(), cell.to_packed::<GridCell>()) {
            (Some(cell), _) => (&cell.body, cell.inset.get(styles), cell.align.get(styles)),
            (_, cell) => (&cell?.body, cell?.inset.get(styles), cell?.align.get(styles)),
        };
        let inset: Sides<Rel<Length>> = inset.unwrap_or_default().map(Option::unwrap_or_default);
        self.prose.inset = inset.map(|side| side.abs.resolve(styles));
        let is_fixed = inset.iter().all(|side| side.rel.get() == 0.0);
        let is_sound = self.prose.inset.iter().all(|side| (0.0..f64::INFINITY).contains(&side.to_raw()));
        if !is_fixed || !is_sound || self.has_text || std::mem::replace(&mut self.has_cell, true) {
            return None;
        }
        self.prose.outer_tags = self.prose.items.len();
        match align {
            Smart::Custom(alignment) => self.styled(body, &aligned(alignment), scope)?,
            Smart::Auto => self.visit(body, scope)?,
        }
        // The padded block is aligned in its row by the cell, and only the text in it by anything that the body sets.
        let own = align.custom().and_then(Alignment::y).map(|y| y.resolve(styles));
        let vertical = own.unwrap_or_else(|| styles.resolve(AlignElem::alignment).y);
        self.is_closed = true;
        (self.prose.outer_tags == 0 || self.prose.vertical.is_none_or(|inner| inner == vertical)).then_some(())
    }

    fn tagged(&mut self, element: &Content, body: &Content, local: &Styles, scope: &mut Scope) -> Option<()> {
        let (key, location) = (hash128(element), self.location.variant(self.prose.items.len()));
        let flags = TagFlags { introspectable: true, tagged: true };
        let mut element = element.clone().located(location);
        element.materialize(scope.styles);
        self.prose.items.push(Item::Tag(Tag::Start(element, flags)));
        self.styled(body, local, scope)?;
        self.prose.items.push(Item::Tag(Tag::End(location, key, flags)));
        Some(())
    }

    fn word(&mut self, text: EcoString, span: Span, scope: &mut Scope) {
        self.text(text, span, scope);
        (self.space, self.follows_word) = (None, true);
    }

    fn text(&mut self, text: EcoString, span: Span, scope: &mut Scope) {
        if !std::mem::replace(&mut self.has_text, true) {
            self.prose.vertical = Some(scope.styles.resolve(AlignElem::alignment).y);
        }
        let face = scope.face.get_or_insert_with(|| typeface(self.engine.world, scope.styles)).clone();
        self.prose.items.push(Item::Text { text, span, scope: scope.number, face });
    }

    fn drop_space(&mut self) {
        if let Some(index) = self.space.take() {
            self.prose.items[index] = Item::Nothing;
        }
        self.follows_word = false;
    }
}

fn selects(recipe: &Recipe, content: &Content, styles: StyleChain) -> bool {
    recipe.selector().is_some_and(|selector| selector.matches(content, Some(styles)))
}

fn aligned(alignment: Alignment) -> Styles {
    let mut styles = Styles::new();
    styles.push(AlignElem::alignment.set(alignment));
    styles
}
