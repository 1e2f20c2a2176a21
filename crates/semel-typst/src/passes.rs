//! Keeps a document's top level from one pass of layout to the next.
//!
//! A page number makes Typst lay a document out twice. Pages and paragraphs are remembered between the passes, but show
//! rules at the top level are applied again, and with them every cell of a table is resolved twice more.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, OnceLock};

use comemo::{Tracked, TrackedMut};
use typst::diag::SourceResult;
use typst::engine::{Engine, Route, Sink, Traced};
use typst::foundations::{Content, StyleChain, Styles};
use typst::introspection::{Introspector, Locator, SplitLocator};
use typst::model::DocumentInfo;
use typst::routines::{Arenas, Pair, RealizationKind, Routines};
use typst::utils::{LazyHash, Protected};
use typst::{Library, LibraryExt, World};

static STOCK: OnceLock<&'static Routines> = OnceLock::new();

fn stock() -> &'static Routines {
    STOCK.get_or_init(|| Library::default().routines)
}

pub(crate) fn install(library: &mut Library) {
    static OURS: LazyLock<Routines> = LazyLock::new(|| Routines { realize, ..*stock() });
    STOCK.get_or_init(|| library.routines);
    library.routines = &OURS;
}

/// Typst's own result borrows from its pass.
struct TopLevel {
    info: DocumentInfo,
    /// Each with the earlier one that it lies within.
    scopes: Vec<(Styles, Option<usize>)>,
    children: Vec<(Content, Option<usize>)>,
}

fn realize<'a>(
    kind: RealizationKind,
    engine: &mut Engine,
    locator: &mut SplitLocator,
    arenas: &'a Arenas,
    content: &'a Content,
    styles: StyleChain<'a>,
) -> SourceResult<Vec<Pair<'a>>> {
    let RealizationKind::Document { info } = kind else {
        return (stock().realize)(kind, engine, locator, arenas, content, styles);
    };
    let Engine { world, library, introspector, traced, sink, route } = engine;
    let sink = TrackedMut::reborrow_mut(sink);
    let top = top_level(*world, library, introspector.into_raw(), *traced, sink, route.track(), content, styles, info)?;
    info.clone_from(&top.info);

    let mut chains: Vec<&StyleChain> = Vec::new();
    for (styles, outer) in &top.scopes {
        let styles = &*arenas.styles.alloc(styles.clone());
        chains.push(arenas.bump.alloc(outer.map_or(StyleChain::new(styles), |outer| chains[outer].chain(styles))));
    }
    let chain = |scope: Option<usize>| scope.map(|scope| *chains[scope]).unwrap_or_default();
    Ok(top.children.iter().map(|(child, scope)| (&*arenas.content.alloc(child.clone()), chain(*scope))).collect())
}

#[comemo::memoize]
#[allow(clippy::too_many_arguments, reason = "each part of an engine is tracked by itself")]
fn top_level(
    world: Tracked<dyn World + '_>,
    library: &LazyHash<Library>,
    introspector: Tracked<dyn Introspector + '_>,
    traced: Tracked<Traced>,
    sink: TrackedMut<Sink>,
    route: Tracked<Route>,
    content: &Content,
    styles: StyleChain,
    info: &DocumentInfo,
) -> SourceResult<Arc<TopLevel>> {
    let (introspector, route) = (Protected::from_raw(introspector), Route::extend(route).unnested());
    let mut engine = Engine { world, library, introspector, traced, sink, route };
    let (mut info, mut locator, arenas) = (info.clone(), Locator::root().split(), Arenas::default());
    let kind = RealizationKind::Document { info: &mut info };
    let pairs = (stock().realize)(kind, &mut engine, &mut locator, &arenas, content, styles)?;

    // Children that share a scope must do so again, since that decides what a page's margins inherit.
    let (mut scopes, mut known, mut children) = (Vec::new(), HashMap::new(), Vec::new());
    for (child, chain) in pairs {
        let scope = chain.links().collect::<Vec<_>>().into_iter().rfold(None, |outer, link| {
            Some(*known.entry((link.as_ptr_range(), outer)).or_insert_with(|| {
                scopes.push((link.iter().cloned().collect(), outer));
                scopes.len() - 1
            }))
        });
        children.push((child.clone(), scope));
    }
    Ok(Arc::new(TopLevel { info, scopes, children }))
}
