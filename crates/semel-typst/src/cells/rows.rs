//! Lays out each row of running text once, where Typst would do so to measure its columns, its height, and to fill it.
//!
//! A row of a fixed height is never split, and an automatic one may be. So a table that goes on over pages gives up
//! only the rows that Typst would not split either.

use std::sync::Arc;

use typst::Library;
use typst::diag::SourceResult;
use typst::engine::Engine;
use typst::foundations::{
    NativeElement, Packed, Recipe, Regex, Resolve, Selector, SequenceElem, ShowFn, StyleChain, StyledElem, Target,
};
use typst::introspection::{Location, Locator, Tag, TagFlags};
use typst::layout::resolve::{Cell, CellGrid, Entry};
use typst::layout::{
    Abs, Axes, BlockElem, Dir, FixedAlignment, Fragment, Frame, FrameItem, GridCell, GridElem, PadElem, Point, Ratio,
    Region, Regions, Size, Sizing,
};
use typst::model::{TableCell, TableElem};
use typst::syntax::Span;
use typst::text::TextElem;
use typst::utils::Numeric;

use super::lines::Lines;
use super::reader::{Item, Prose};
use super::{columns, skeleton};

/// Typst leaves neither the first nor the last line of a text alone on a page, so it keeps this many together.
const MAX_UNSPLIT_LINES: usize = 3;

pub(super) fn install(library: &mut Library) {
    let table: ShowFn<TableElem> =
        |table, _, _| Ok(BlockElem::multi_layouter(table.clone(), layout::<TableElem>).pack());
    let grid: ShowFn<GridElem> = |grid, _, _| Ok(BlockElem::multi_layouter(grid.clone(), layout::<GridElem>).pack());
    library.rules.replace(Target::Paged, table);
    library.rules.replace(Target::Paged, grid);
}

fn layout<T: NativeElement>(
    element: &Packed<T>,
    engine: &mut Engine,
    locator: Locator,
    styles: StyleChain,
    regions: Regions,
) -> SourceResult<Fragment> {
    let (content, span) = (element.pack_ref(), element.span());
    let of_table = content.to_packed::<TableElem>().and_then(|table| table.grid.clone());
    let Some(grid) = of_table.or_else(|| content.to_packed::<GridElem>()?.grid.clone()) else {
        typst::diag::bail!(span, "the cells of this table were never resolved");
    };
    if is_ordinary(&grid, styles)
        && let Some(fragment) = Table::read(&grid, span, engine, &locator, styles).lay_out(engine, &locator, regions)?
    {
        return Ok(fragment);
    }
    skeleton::lay_out(grid, span, engine, locator, styles, regions)
}

/// Whether all rows have heights of their own, and no rule touches what Typst wraps a cell's text in.
fn is_ordinary(grid: &CellGrid, styles: StyleChain) -> bool {
    let is_usual = |(y, row): (usize, &Sizing)| match row {
        Sizing::Auto => !grid.is_gutter_track(y),
        Sizing::Rel(height) => height.rel.is_zero(),
        Sizing::Fr(_) => false,
    };
    let costs = styles.get(TextElem::costs);
    grid.rows.iter().enumerate().all(is_usual)
        && grid.entries.iter().filter_map(Entry::as_cell).all(|cell| cell.rowspan.get() == 1)
        && styles.recipes().filter_map(Recipe::selector).all(spares_wrappers)
        && styles.resolve(TextElem::dir) == Dir::LTR
        && [costs.hyphenation(), costs.runt()].iter().all(|&cost| cost >= Ratio::zero())
        && [costs.orphan(), costs.widow()].iter().all(|&cost| cost > Ratio::zero())
        && styles.get(BlockElem::width).is_auto()
        && styles.get(BlockElem::height) == Sizing::Auto
        && styles.get_ref(BlockElem::fill).is_none()
        && styles.resolve(BlockElem::stroke).unwrap_or_default().iter().all(Option::is_none)
        && styles.resolve(BlockElem::inset).unwrap_or_default().iter().all(|side| side.is_zero())
        && !styles.get(BlockElem::clip)
}

/// Whether a show rule leaves alone what Typst itself puts around content.
pub(crate) fn spares_wrappers(selector: &Selector) -> bool {
    match selector {
        Selector::Elem(it, _) => ![BlockElem::ELEM, PadElem::ELEM, SequenceElem::ELEM, StyledElem::ELEM].contains(it),
        Selector::Or(selectors) | Selector::And(selectors) => selectors.iter().all(spares_wrappers),
        Selector::Label(_) | Selector::Regex(_) => true,
        _ => false,
    }
}

struct Table<'a> {
    grid: &'a CellGrid,
    span: Span,
    styles: StyleChain<'a>,
    /// One for each entry of the grid, `None` where cells are merged.
    cells: Vec<Option<ReadCell<'a>>>,
}

struct ReadCell<'a> {
    cell: &'a Cell,
    /// The one that Typst would give it, so that what depends on its place comes out the same.
    locator: Locator<'a>,
    location: Location,
    prose: Option<Prose>,
    lines: Option<Lines>,
}

/// A cell at the width of its column.
enum Set {
    Own(Lines),
    ByTypst(Frame),
}

impl<'a> Table<'a> {
    fn read(
        grid: &'a CellGrid,
        span: Span,
        engine: &mut Engine,
        locator: &Locator<'a>,
        styles: StyleChain<'a>,
    ) -> Self {
        let recipes: Vec<_> = styles.recipes().collect();
        let pattern = |recipe: &&'a Recipe| if let Selector::Regex(it) = recipe.selector()? { Some(it) } else { None };
        let patterns: Vec<&Regex> = recipes.iter().filter_map(pattern).collect();
        // An unbreakable block takes the height of the page to align its text in.
        let aligns_in_row = styles.get(BlockElem::breakable);
        let base = locator.relayout().split().next_location(engine, 0, span);
        let mut locators = locator.relayout().split();
        let read = |(index, entry): (usize, &'a Entry)| {
            let (cell, location) = (entry.as_cell()?, base.variant(index));
            let prose = Prose::read(engine, &cell.body, styles, &recipes, location)
                .filter(|prose| aligns_in_row || prose.vertical.is_none_or(|it| it == FixedAlignment::Start));
            let lines = prose.as_ref().and_then(|prose| Lines::shape(prose, &patterns));
            // A rule for a pattern may put anything in its place.
            let prose = prose.filter(|_| lines.is_some() || patterns.is_empty());
            Some(ReadCell { cell, locator: locators.next(&cell.body.span()), location, prose, lines })
        };
        Self { grid, span, styles, cells: grid.entries.iter().enumerate().map(read).collect() }
    }

    /// `None` if only Typst's own way is sure to be right.
    fn lay_out(mut self, engine: &mut Engine, locator: &Locator, regions: Regions) -> SourceResult<Option<Fragment>> {
        let (grid, styles) = (self.grid, self.styles);
        let (count, step) = (grid.non_gutter_column_count(), if grid.has_gutter { 2 } else { 1 });
        let repeats = |y: usize| {
            grid.headers.iter().any(|header| header.range.contains(&y))
                || grid.footer.as_ref().is_some_and(|footer| footer.range().contains(&y))
        };
        let is_prose = |cells: &[Option<ReadCell>]| cells.iter().flatten().all(|cell| cell.prose.is_some());
        let rows = self.cells.chunks(count).zip((0..).step_by(step));
        let is_ours: Vec<_> = rows.map(|(cells, y)| !repeats(y) && is_prose(cells)).collect();
        if !is_ours.contains(&true) {
            return Ok(None);
        }

        let fixed =
            |y: usize| if let Sizing::Rel(height) = grid.rows[y] { Some(height.abs.resolve(styles)) } else { None };
        let widths = columns::widths(grid, styles, regions, |x, y, room| {
            let Some(cell) = &self.cells[y / step * count + x / step] else { return Ok(Abs::zero()) };
            match cell.lines.as_ref().filter(|lines| lines.size.x <= room) {
                Some(lines) => Ok(lines.size.x),
                None => {
                    let room = Size::new(room, fixed(y).unwrap_or(regions.full));
                    Ok(cell.by_typst(engine, styles, room, false)?.width())
                }
            }
        })?;
        if !widths.iter().all(|width| width.is_finite()) {
            return Ok(None);
        }

        let (mut rows, mut splittable) = (vec![None; grid.rows.len()], Vec::new());
        for (index, cells) in self.cells.chunks_mut(count).enumerate().filter(|(index, _)| is_ours[*index]) {
            if let Some((frame, is_kept_whole)) = row(grid, cells, &widths, fixed(index * step), engine, styles)? {
                rows[index * step] = Some(frame);
                splittable.extend((!is_kept_whole).then_some(index * step));
            }
        }
        if !regions.size.y.fits(rows.iter().flatten().map(Frame::height).sum()) {
            splittable.drain(..).for_each(|y| rows[y] = None);
        }

        let skeleton = Arc::new(skeleton::of(grid, &widths, &rows, engine)?);
        let fragment = skeleton::lay_out(skeleton, self.span, engine, locator.relayout(), styles, regions)?;
        // An automatic row moves on only once, however little room it finds there.
        let has_even_pages = regions.backlog.iter().all(|&height| Some(height) == regions.last);
        if fragment.len() > 1 && !(splittable.is_empty() && has_even_pages) {
            return Ok(None);
        }
        #[cfg(test)]
        let placed = rows.iter().flatten().count();
        let repeats_footer = grid.footer.as_ref().is_some_and(|footer| footer.repeated);
        let fragment = skeleton::filled(fragment, rows.into_iter().flatten(), regions, repeats_footer);
        #[cfg(test)]
        super::tests::ROWS_PLACED
            .fetch_add(fragment.as_ref().map_or(0, |_| placed), std::sync::atomic::Ordering::Relaxed);
        Ok(fragment)
    }
}

/// A finished row, and whether Typst would move it to the next page as a whole.
fn row(
    grid: &CellGrid,
    cells: &mut [Option<ReadCell>],
    widths: &[Abs],
    fixed_height: Option<Abs>,
    engine: &mut Engine,
    styles: StyleChain,
) -> SourceResult<Option<(Frame, bool)>> {
    let (mut placed, mut height, mut inked_height, mut is_short) = (Vec::new(), Abs::zero(), None, true);
    let step = if grid.has_gutter { 2 } else { 1 };
    for (x, cell) in (0..).step_by(step).zip(cells).filter_map(|(x, cell)| Some((x, cell.as_mut()?))) {
        let width: Abs = widths[x..x + grid.effective_colspan_of_cell(cell.cell)].iter().sum();
        let Some(prose) = cell.prose.take().filter(|prose| width.fits(prose.inset.sum_by_axis().x)) else {
            return Ok(None);
        };
        let (cell_height, lines, set) = match cell.lines.take().filter(|lines| width.fits(lines.size.x)) {
            Some(lines) => (lines.size.y, lines.count(), Set::Own(lines)),
            None => {
                let frame = cell.by_typst(engine, styles, Size::new(width, Abs::inf()), true)?;
                is_short &= !has_blank_line(&prose);
                (frame.height(), baselines(&frame, Abs::zero(), &mut Vec::new()), Set::ByTypst(frame))
            }
        };
        if cell_height < Abs::zero() {
            return Ok(None);
        }
        height.set_max(cell_height);
        inked_height = inked_height.max((lines > 0).then_some(cell_height));
        is_short &= lines <= MAX_UNSPLIT_LINES;
        placed.push((&*cell, widths[..x].iter().sum::<Abs>(), width, prose, set));
    }
    // A list asks whether a page has nothing but tags, and would take a group of them for something.
    if inked_height.is_none() {
        return Ok(None);
    }
    // Only a cell with text that does not fit moves an automatic row on.
    let is_kept_whole = fixed_height.is_some() || (is_short && inked_height == Some(height));
    let Some(height) = Some(fixed_height.unwrap_or(height)).filter(|&room| room >= height && room.is_finite()) else {
        return Ok(None);
    };

    let mut frame = Frame::soft(Size::new(widths.iter().sum(), height));
    // No query can ask for cells.
    let flags = TagFlags { introspectable: false, tagged: true };
    for (cell, left, width, prose, set) in placed {
        let mut element = cell.cell.body.clone().located(cell.location);
        element.to_packed_mut::<TableCell>().into_iter().for_each(|cell| cell.is_repeated.set(false));
        element.to_packed_mut::<GridCell>().into_iter().for_each(|cell| cell.is_repeated.set(false));
        frame.push(Point::with_x(left), FrameItem::Tag(Tag::Start(element, flags)));
        match set {
            Set::Own(lines) => lines.place(&prose, &mut frame, left, Size::new(width, height)),
            Set::ByTypst(inner) => {
                let top = prose.vertical.map_or(Abs::zero(), |align| align.position(height - inner.height()));
                frame.push_frame(Point::new(left, top), inner);
            }
        }
        frame.push(Point::with_x(left), FrameItem::Tag(Tag::End(cell.location, cell.location.hash(), flags)));
    }
    Ok(Some((frame, is_kept_whole)))
}

impl ReadCell<'_> {
    fn by_typst(&self, engine: &mut Engine, styles: StyleChain, room: Size, fills_width: bool) -> SourceResult<Frame> {
        let locator = self.locator.relayout().split().next(&self.cell.body.span());
        let region = Region::new(room, Axes::new(fills_width, false));
        typst_layout::layout_frame(engine, &self.cell.body, locator, styles, region)
    }
}

fn has_blank_line(prose: &Prose) -> bool {
    let texts =
        prose.items.iter().filter_map(|item| if let Item::Text { text, .. } = item { Some(&**text) } else { None });
    let text: String = texts.collect();
    let is_break = |c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}');
    text.contains(is_break) && text.split(is_break).any(|line| !line.contains(char::is_alphanumeric))
}

/// Counts no fewer than the lines that have text.
fn baselines(frame: &Frame, top: Abs, found: &mut Vec<Abs>) -> usize {
    for (at, item) in frame.items() {
        match item {
            FrameItem::Group(group) => _ = baselines(&group.frame, top + at.y, found),
            FrameItem::Text(_) if found.last().is_none_or(|last| !last.approx_eq(top + at.y)) => found.push(top + at.y),
            _ => {}
        }
    }
    found.len()
}
