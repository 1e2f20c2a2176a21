//! Sets a cell's text in the lines that it has of itself. Finding other places to break is left to Typst.

use typst::foundations::Regex;
use typst::introspection::Tag;
use typst::layout::{Abs, Frame, FrameItem, Point, Size};
use typst::syntax::Span;

use super::line::{Line, SIGNS, is_plain, shape};
use super::reader::{Item, Prose};

/// Past this many texts in a run, searching each stretch of them would cost more than it saves.
const MAX_SEARCHED_TEXTS: usize = 12;

/// Shaped text, measured with the cell's inset.
#[derive(Default)]
pub(super) struct Lines {
    pub(super) size: Size,
    lines: Vec<Pieces>,
    leading: Abs,
    before: Vec<Tag>,
    after: Vec<Tag>,
}

#[derive(Default)]
struct Pieces {
    pieces: Vec<Piece>,
    width: Abs,
    ascent: Abs,
    descent: Abs,
    /// Tags that follow a break still belong to the line before it.
    has_ended: bool,
}

enum Piece {
    Text(Line),
    Tag(Tag),
}

impl Lines {
    /// `None` for text that is not plain, that has a blank line, or in which one of `patterns` is found.
    pub(super) fn shape(prose: &Prose, patterns: &[&Regex]) -> Option<Self> {
        let is_text = |item: &Item| matches!(item, Item::Text { .. });
        let tags = |items: &[Item]| {
            items.iter().filter_map(|item| if let Item::Tag(tag) = item { Some(tag.clone()) } else { None }).collect()
        };
        let inset = prose.inset.sum_by_axis();
        let Some(first) = prose.items.iter().position(is_text) else {
            return (prose.items.is_empty() && !prose.is_intricate).then(|| Self { size: inset, ..Self::default() });
        };
        let last = prose.items.iter().rposition(is_text).filter(|_| !prose.is_intricate)?;
        let (before, after) = (tags(&prose.items[..first]), tags(&prose.items[last..]));
        let mut this = Self { lines: vec![Pieces::default()], before, after, ..Self::default() };

        let mut items = prose.items[first..=last].iter().filter(|item| !matches!(item, Item::Nothing)).peekable();
        while let Some(item) = items.next() {
            match item {
                Item::Text { text, span, scope, face } => {
                    let (mut run, mut starts) = (text.clone(), vec![(0, *span)]);
                    let is_same = |next: &&Item| matches!(next, Item::Text { scope: other, .. } if other == scope);
                    while let Some(Item::Text { text, span, .. }) = items.next_if(is_same) {
                        starts.push((run.len(), *span));
                        run.push_str(text);
                    }
                    if run.is_empty() || patterns.iter().any(|pattern| may_match(pattern, &run, &starts)) {
                        return None;
                    }
                    let is_among_letters = run.contains('\n') && run.chars().any(char::is_alphabetic);
                    this.add_run(&run, &starts, |part| shape(face.as_ref()?, part, is_among_letters))?;
                }
                Item::Tag(tag) => this.lines.last_mut()?.pieces.push(Piece::Tag(tag.clone())),
                Item::Nothing => {}
            }
        }

        if this.lines.len() > 1 {
            let covers_all = |(items, _): &&(std::ops::Range<usize>, Abs)| items.start <= first && last < items.end;
            this.leading = prose.leadings.iter().find(covers_all)?.1;
        }
        let height: Abs = this.lines.iter().map(|line| line.ascent + line.descent).sum();
        let width = this.lines.iter().map(|line| line.width).max()?;
        this.size = inset + Size::new(width, height + this.leading * (this.lines.len() - 1) as f64);
        (this.leading >= Abs::zero()).then_some(this)
    }

    /// `starts` has the offset and the origin of each text that the run was joined from.
    fn add_run(&mut self, run: &str, starts: &[(usize, Span)], shape: impl Fn(&str) -> Option<Line>) -> Option<()> {
        let mut offset = 0;
        for (index, part) in run.split('\n').enumerate() {
            let line = self.lines.last_mut()?;
            if index > 0 && (std::mem::replace(&mut line.has_ended, true) || line.pieces.is_empty()) {
                return None;
            }
            if !part.is_empty() {
                let mut shaped = is_plain(part, SIGNS).then(|| shape(part))??;
                for glyph in &mut shaped.text.glyphs {
                    let at = offset + usize::from(glyph.range.start);
                    let (start, span) = starts.iter().rfind(|(start, _)| *start <= at)?;
                    glyph.span = (*span, (at - start).try_into().unwrap_or(0));
                }
                let line = if line.has_ended { self.lines.push_mut(Pieces::default()) } else { line };
                line.width += shaped.size.x;
                line.ascent.set_max(shaped.ascent);
                line.descent.set_max(shaped.size.y - shaped.ascent);
                line.pieces.push(Piece::Text(shaped));
            }
            offset += part.len() + 1;
        }
        Some(())
    }

    pub(super) fn count(&self) -> usize {
        self.lines.len()
    }

    /// Adds the text to `row`, in a cell of `size` whose left edge is at `left`.
    pub(super) fn place(self, prose: &Prose, row: &mut Frame, left: Abs, size: Size) {
        let corner = Point::new(left + prose.inset.left, prose.inset.top);
        let room = size.x - prose.inset.sum_by_axis().x;
        for (index, tag) in self.before.into_iter().enumerate() {
            row.push(if index < prose.outer_tags { Point::with_x(left) } else { corner }, FrameItem::Tag(tag));
        }
        let mut top = corner.y + prose.vertical.map_or(Abs::zero(), |align| align.position(size.y - self.size.y));
        for line in self.lines {
            let last = line.pieces.iter().rev().find_map(|it| if let Piece::Text(it) = it { Some(it) } else { None });
            let indent = last.map_or(Abs::zero(), |last| {
                let is_alone = line.pieces.len() == 1 && last.text.glyphs.len() == 1;
                last.align.x.position(room - line.width + if is_alone { Abs::zero() } else { last.overhang })
            });
            let mut at = Point::new(corner.x + indent, top + line.ascent);
            for piece in line.pieces {
                let (width, item) = match piece {
                    Piece::Text(shaped) => (shaped.size.x, FrameItem::Text(shaped.text)),
                    Piece::Tag(tag) => (Abs::zero(), FrameItem::Tag(tag)),
                };
                row.push(at, item);
                at.x += width;
            }
            top += line.ascent + line.descent + self.leading;
        }
        self.after.into_iter().for_each(|tag| row.push(Point::new(corner.x, top - self.leading), FrameItem::Tag(tag)));
    }
}

/// Typst searches without the spaces at a run's ends, and starts anew after an empty scope of styles. That matters to
/// `^` and `$`, so each stretch of the run's texts is tried.
fn may_match(pattern: &Regex, run: &str, starts: &[(usize, Span)]) -> bool {
    let bounds = || starts.iter().map(|(start, _)| *start).chain([run.len()]);
    starts.len() > MAX_SEARCHED_TEXTS
        || bounds().any(|start| bounds().any(|end| start < end && pattern.is_match(&run[start..end])))
}
