//! Has Typst lay out a table in which some rows are only stand-ins of a fixed height, and then puts those rows in.
//!
//! So headers, footers, page breaks, fills and lines all stay Typst's work.

use std::sync::{Arc, LazyLock};

use typst::diag::{SourceResult, bail};
use typst::engine::Engine;
use typst::foundations::{Content, NativeElement, NativeRuleMap, Packed, StyleChain, Target};
use typst::introspection::{Location, Locator, Tag, TagElem, TagFlags};
use typst::layout::resolve::{Cell, CellGrid, Entry, Footer, Header, Line, table_to_cellgrid};
use typst::layout::{Abs, BlockBody, BlockElem, Fragment, Frame, FrameItem, GroupItem, Regions, Sizing};
use typst::model::{TableChild, TableElem, TableFooter, TableHeader};
use typst::syntax::Span;

/// The location in the tag that stands for a row. Any other is a digest.
const STAND_IN: u128 = 0;

/// Typst's own layout, which is the same for a table and a grid.
pub(super) fn lay_out(
    grid: Arc<CellGrid>,
    span: Span,
    engine: &mut Engine,
    locator: Locator,
    styles: StyleChain,
    regions: Regions,
) -> SourceResult<Fragment> {
    static RULES: LazyLock<NativeRuleMap> = LazyLock::new(|| {
        let mut rules = NativeRuleMap::new();
        typst_layout::register(&mut rules);
        rules
    });
    let mut table = TableElem::new(Vec::new());
    table.grid = Some(grid);
    let table = table.pack().spanned(span);
    let shown = RULES.get(Target::Paged, &table).map(|rule| rule.apply(&table, engine, styles)).transpose()?;
    match shown.as_ref().and_then(Content::to_packed::<BlockElem>).map(|block| block.body.get_ref(styles)) {
        Some(Some(BlockBody::MultiLayouter(layouter))) => layouter.call(engine, locator, styles, regions),
        _ => bail!(span, "this version of Typst lays out tables in an unknown way"),
    }
}

/// `grid` with columns of these widths, and a stand-in for each row that is given.
pub(super) fn of(
    grid: &CellGrid,
    widths: &[Abs],
    rows: &[Option<Frame>],
    engine: &mut Engine,
) -> SourceResult<CellGrid> {
    let mut skeleton = with_repeats_of(grid, engine)?;
    skeleton.cols = widths.iter().map(|&width| Sizing::Rel(width.into())).collect();
    let height =
        |(row, &sizing): (&Option<Frame>, _)| row.as_ref().map_or(sizing, |it| Sizing::Rel(it.height().into()));
    skeleton.rows = rows.iter().zip(&grid.rows).map(height).collect();
    skeleton.has_gutter = grid.has_gutter;
    [skeleton.hlines, skeleton.vlines] = [&grid.hlines, &grid.vlines].map(|tracks| {
        let copy = |line: &Line| Line { stroke: line.stroke.clone(), ..*line };
        tracks.iter().map(|lines| lines.iter().map(copy).collect()).collect()
    });

    let flags = TagFlags { introspectable: false, tagged: false };
    let stand_in = TagElem::packed(Tag::End(Location::new(STAND_IN), 0, flags));
    let (columns, step) = (grid.non_gutter_column_count(), if grid.has_gutter { 2 } else { 1 });
    let entry = |(index, entry): (usize, &Entry)| match entry {
        Entry::Merged { parent } => Entry::Merged { parent: *parent },
        Entry::Cell(cell) => {
            // With the same spans, the cells that Typst lays out get the locations that they would have had.
            let body = match rows[index / columns * step] {
                None => cell.body.clone(),
                Some(_) if index.is_multiple_of(columns) => stand_in.clone().spanned(cell.body.span()),
                Some(_) => Content::empty().spanned(cell.body.span()),
            };
            Entry::Cell(Cell { body, fill: cell.fill.clone(), stroke: cell.stroke.clone(), ..*cell })
        }
    };
    skeleton.entries = grid.entries.iter().enumerate().map(entry).collect();
    Ok(skeleton)
}

/// Only Typst can make headers and footers, so they come from an empty table that has as many.
fn with_repeats_of(grid: &CellGrid, engine: &mut Engine) -> SourceResult<CellGrid> {
    let headers = grid.headers.iter().map(|_| TableChild::Header(Packed::new(TableHeader::new(Vec::new()))));
    let footer = grid.footer.iter().map(|_| TableChild::Footer(Packed::new(TableFooter::new(Vec::new()))));
    let table = Packed::new(TableElem::new(headers.chain(footer).collect()));
    let mut empty = table_to_cellgrid(&table, engine, StyleChain::default())?;
    for (to, from) in empty.headers.iter_mut().zip(&grid.headers) {
        **to = Header { range: from.range.clone(), ..**from };
        to.repeated = from.repeated;
    }
    if let Some((to, from)) = empty.footer.as_mut().zip(grid.footer.as_ref()) {
        **to = Footer { ..**from };
        to.repeated = from.repeated;
    }
    Ok(empty)
}

/// `None` if a row overflows its region. Typst would have cut an automatic row short.
pub(super) fn filled(
    mut fragment: Fragment,
    mut rows: impl Iterator<Item = Frame>,
    regions: Regions,
    repeats_footer: bool,
) -> Option<Fragment> {
    let is_stand_in = |item: &FrameItem| matches!(item, FrameItem::Tag(Tag::End(at, ..)) if at.hash() == STAND_IN);
    for (frame, region) in fragment.iter_mut().zip(regions.iter()) {
        let mut own = Vec::new();
        for (at, _) in frame.items().filter(|(_, item)| is_stand_in(item)) {
            own.push(rows.next().filter(|row| frame.height().fits(at.y + row.height()))?);
        }
        if repeats_footer && frame.height().fits(region.y) {
            return None;
        }
        let mut own = own.into_iter();
        frame.retain(|item| {
            if let Some(row) = is_stand_in(item).then(|| own.next()).flatten() {
                *item = FrameItem::Group(GroupItem::new(row));
            }
            true
        });
    }
    rows.next().is_none().then_some(fragment)
}
