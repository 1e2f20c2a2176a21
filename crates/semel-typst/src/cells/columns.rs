//! The widths that Typst gives a table's columns.

use typst::diag::SourceResult;
use typst::foundations::{Resolve, StyleChain};
use typst::layout::resolve::CellGrid;
use typst::layout::{Abs, Fr, Regions, Sizing};

/// `measure` gives the width that the cell in a column and a row takes of the room offered. No cell may span rows.
pub(super) fn widths(
    grid: &CellGrid,
    styles: StyleChain,
    regions: Regions,
    mut measure: impl FnMut(usize, usize, Abs) -> SourceResult<Abs>,
) -> SourceResult<Vec<Abs>> {
    let fixed = |sizing: &Sizing| match sizing {
        Sizing::Rel(length) => length.resolve(styles).relative_to(regions.size.x),
        _ => Abs::zero(),
    };
    let mut widths: Vec<_> = grid.cols.iter().map(fixed).collect();
    let room = regions.size.x - widths.iter().sum::<Abs>();
    if room < Abs::zero() {
        return Ok(widths);
    }
    let those = |is: fn(&Sizing) -> bool| (0..grid.cols.len()).filter(|&x| is(&grid.cols[x])).collect::<Vec<_>>();
    let (automatic, fractional) = (those(|it| *it == Sizing::Auto), those(|it| it.is_fractional()));

    for &x in &automatic {
        let mut widest = Abs::zero();
        for y in 0..grid.rows.len() {
            let Some(start) = grid.parent_cell_position(x, y).map(|parent| parent.x) else { continue };
            let Some(span) = grid.cell(start, y).map(|it| start..start + grid.effective_colspan_of_cell(it)) else {
                continue;
            };
            // A wide cell widens its last automatic column, and none if it reaches over all that share the rest.
            let has_the_rest = room.to_raw().is_finite()
                && !fractional.is_empty()
                && fractional.iter().all(|other| span.contains(other));
            if !has_the_rest && !automatic.iter().any(|&other| other > x && span.contains(&other)) {
                widest.set_max(measure(start, y, room)? - widths[span].iter().sum::<Abs>());
            }
        }
        widths[x] = widest;
    }

    let rest = room - automatic.iter().map(|&x| widths[x]).sum::<Abs>();
    if rest < Abs::zero() {
        share_fairly(&mut widths, automatic, room);
        return Ok(widths);
    }
    let fraction = |x: usize| if let Sizing::Fr(fraction) = grid.cols[x] { fraction } else { Fr::zero() };
    let whole: Fr = fractional.iter().map(|&x| fraction(x)).sum();
    fractional.iter().for_each(|&x| widths[x] = fraction(x).share(whole, rest));
    Ok(widths)
}

/// Columns that need less than an equal share keep their widths, and the others share what is left.
fn share_fairly(widths: &mut [Abs], mut columns: Vec<usize>, mut room: Abs) {
    while !columns.is_empty() {
        let (share, count) = (room / columns.len() as f64, columns.len());
        columns.extract_if(.., |x| widths[*x] <= share).for_each(|x| room -= widths[x]);
        if columns.len() == count {
            return columns.into_iter().for_each(|x| widths[x] = share);
        }
    }
}
