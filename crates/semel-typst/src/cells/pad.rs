//! A shorter way to lay out a table cell that holds one line of plain text, to the bit as Typst's own. The bytes of the
//! first edition depend on that.
//!
//! Typst wraps a cell's body in `pad`, and takes it through realisation, bidi analysis, shaping, line breaking and
//! flow layout twice: to measure the row, then to fill it. This replaces the rule for `pad`. Plain text is shaped once
//! and placed directly, with Typst's arithmetic in Typst's order so that not even a rounding differs. Anything else
//! takes the usual way.

use typst::Library;
use typst::diag::SourceResult;
use typst::engine::Engine;
use typst::foundations::{NativeElement, Packed, ShowFn, StyleChain, Target};
use typst::introspection::Locator;
use typst::layout::{Abs, BlockElem, Fragment, Frame, FrameItem, PadElem, Point, Regions, Sides};
use typst::utils::Numeric;

use super::line::Line;

pub(super) fn install(library: &mut Library) {
    let rule: ShowFn<PadElem> = |pad, _, _| Ok(BlockElem::multi_layouter(pad.clone(), layout_padded).pack());
    library.rules.replace(Target::Paged, rule);
}

fn layout_padded(
    pad: &Packed<PadElem>,
    engine: &mut Engine,
    locator: Locator,
    styles: StyleChain,
    regions: Regions,
) -> SourceResult<Fragment> {
    let padding = Sides::new(
        pad.left.resolve(styles),
        pad.top.resolve(styles),
        pad.right.resolve(styles),
        pad.bottom.resolve(styles),
    );
    let total = padding.sum_by_axis();
    let mut backlog = Vec::new();
    let inner = regions.map(&mut backlog, |size| size - total.relative_to(size));

    let line = Line::shape(engine.world, &pad.body, styles);
    let mut fragment = match line.and_then(|line| place(line, inner)) {
        Some(frame) => Fragment::frame(frame),
        None => typst_layout::layout_fragment(engine, &pad.body, locator, styles, inner)?,
    };

    for frame in &mut fragment {
        // Relative padding is a share of the outer size.
        let outer = frame.size().zip_map(total, |size, total| (size + total.abs) / (1.0 - total.rel.get()));
        let padding = padding.relative_to(outer);
        frame.set_size(outer);
        frame.translate(Point::new(padding.left, padding.top));
    }
    Ok(fragment)
}

/// Aligns the line in the first region, or returns `None` if it would wrap, move on, or need further frames.
fn place(line: Line, regions: Regions) -> Option<Frame> {
    let room = regions.size;
    let unbounded = (regions.expand.x && !room.x.is_finite()) || (regions.expand.y && !room.y.is_finite());
    if line.size.x > room.x
        || !room.y.fits(line.size.y)
        || unbounded
        || (regions.expand.y && !regions.backlog.is_empty())
    {
        return None;
    }
    let size = regions.expand.select(room, line.size.min(room));
    let overhang = if line.text.glyphs.len() > 1 { line.overhang } else { Abs::zero() };
    let x = line.align.x.position(size.x - line.size.x + overhang);
    let baseline = line.ascent + line.align.y.position(size.y - line.size.y);

    #[cfg(test)]
    super::tests::LINES_PLACED.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
    let mut frame = Frame::soft(size);
    frame.set_baseline(baseline);
    frame.push(Point::new(x, baseline), FrameItem::Text(line.text));
    Some(frame)
}
