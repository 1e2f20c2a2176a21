//! Keeps `set document(..)` from what follows it.
//!
//! Typst finds what it has laid out before by the styles in force, and a title is one of them. So with a title for each
//! record, it would set every paragraph that never changes anew.

use typst::diag::SourceResult;
use typst::engine::Engine;
use typst::foundations::{
    Content, NativeElement, Output, RecipeIndex, SequenceElem, Style, StyleChain, StyledElem, Styles, Target,
};
use typst::introspection::Introspector;
use typst::model::DocumentElem;
use typst::syntax::{LinkedNode, Source, SyntaxKind};
use typst_layout::PagedDocument;

use crate::cells::spares_wrappers;

/// Each set rule at the top of a template may nest the rest once more.
const MAX_DEPTH: usize = 200;

/// The same pages, unless the template [reads the properties](may_read). `title()` then fails for want of a title.
pub(crate) struct Apart(pub(crate) PagedDocument);

impl Output for Apart {
    fn target() -> Target {
        Target::Paged
    }

    fn create(engine: &mut Engine, content: &Content, styles: StyleChain) -> SourceResult<Self> {
        PagedDocument::create(engine, &apart(content, 0), styles).map(Self)
    }

    fn introspector(&self) -> &dyn Introspector {
        Output::introspector(&self.0)
    }
}

/// Gives the rules that reach to the end of the document an empty scope of their own, where Typst still takes note.
fn apart(content: &Content, depth: usize) -> Content {
    let mut content = content.clone();
    if depth > MAX_DEPTH || content.label().is_some() {
        return content;
    }
    if let Some(last) = content.to_packed_mut::<SequenceElem>().and_then(|it| it.children.last_mut()) {
        *last = apart(last, depth + 1);
    } else if let Some(styled) = content.to_packed_mut::<StyledElem>()
        && styled.styles.iter().filter_map(|style| style.recipe()?.selector()).all(spares_wrappers)
    {
        let is_own = |style: &Style| style.property().is_some_and(|it| it.is_of(DocumentElem::ELEM));
        let part = |wanted| styled.styles.as_slice().iter().filter(|it| is_own(it) == wanted).cloned().collect();
        let (own, mut others): (Styles, Styles) = (part(true), part(false));
        styled.child = apart(&styled.child, depth + 1);
        if !own.is_empty() {
            // No rule has this number. It keeps the scope, across whose start no text is shaped together.
            others.push(Style::Revocation(RecipeIndex(0)));
            styled.child = Content::sequence([Content::empty().styled_with_map(own), styled.child.clone()]);
            styled.styles = others;
        }
    }
    content
}

/// Whether this code could get hold of the function `document`, through which alone its properties can be asked for.
#[comemo::memoize]
pub(crate) fn may_read(source: &Source) -> bool {
    let mut nodes = vec![LinkedNode::new(source.root())];
    while let Some(node) = nodes.pop() {
        if matches!(node.kind(), SyntaxKind::Ident | SyntaxKind::MathIdent) {
            let is_harmless = match &source.text()[node.range()] {
                "document" => node.parent_kind() == Some(SyntaxKind::SetRule),
                "std" => node.parent_kind() == Some(SyntaxKind::FieldAccess) && node.index() == 0,
                name => name != "eval",
            };
            if !is_harmless {
                return true;
            }
        }
        nodes.extend(node.children());
    }
    false
}
