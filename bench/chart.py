#!/usr/bin/env python3
"""Draw the comparisons in a Markdown file as a bar chart.

    bench/chart.py docs/performance.md > docs/images/performance.svg

Each table whose last column is "semel's ratio" becomes a panel, titled by its unit and with a scale of its own.
"""

import argparse
import sys
from dataclasses import dataclass
from html import escape
from itertools import groupby
from pathlib import Path

from common import RATIO_HEADING

WIDTH, MARGIN, ROW_HEIGHT = 800, 16, 22
BARS_START, LONGEST_BAR = 350, 370
INK, OURS, PEER = "#1b211e", "#17493f", "#b4bdb8"


@dataclass(frozen=True)
class Bar:
    name: str
    figure: str
    ours: bool

    @property
    def value(self) -> float:
        return float(self.figure.replace(",", ""))


def cells(line: str) -> list[str]:
    """Return the cells of a table's row, without their markup."""
    return [cell.strip(" *").replace("`", "") for cell in line.strip()[1:-1].split("|")]


def panels(markdown: str) -> list[tuple[str, list[Bar]]]:
    """Return the unit and the bars of each table of ratios."""
    found = []
    for is_table, lines in groupby(markdown.splitlines(), lambda line: line.startswith("|")):
        header, *rows = map(cells, lines)
        if is_table and header[-1] == RATIO_HEADING:
            found.append((header[-2], [Bar(row[0], row[-2], row[0].startswith("semel")) for row in rows[1:]]))
    return found


def text(x: float, y: float, content: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y + 15:.0f}"{attributes}>{escape(content)}</text>'


def draw(markdown: str) -> str:
    """Return the SVG. Its background is opaque, so that it reads on a dark page too."""
    shapes, y = [], MARGIN
    for unit, bars in panels(markdown):
        shapes.append(text(MARGIN, y, unit, ' font-weight="bold"'))
        largest = max(bar.value for bar in bars)
        for bar in sorted(bars, key=lambda bar: -bar.value):
            y += ROW_HEIGHT
            length, colour = max(1.0, LONGEST_BAR * bar.value / largest), OURS if bar.ours else PEER
            shapes.append(text(BARS_START - 8, y, bar.name, ' text-anchor="end"'))
            shapes.append(f'<rect x="{BARS_START}" y="{y + 2}" width="{length:.0f}" height="17" fill="{colour}"/>')
            shapes.append(text(BARS_START + length + 6, y, bar.figure))
        y += ROW_HEIGHT + MARGIN
    if not shapes:
        sys.exit(f'found no table whose last column is "{RATIO_HEADING}"')
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {y}" width="{WIDTH}" role="img"'
    return "\n".join(
        [
            f'{head} font-family="sans-serif" font-size="13" fill="{INK}">',
            "<title>semel beside its peers; longer is faster</title>",
            '<rect width="100%" height="100%" fill="#fff"/>',
            *shapes,
            "</svg>\n",
        ]
    )


if __name__ == "__main__":
    flags = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    flags.add_argument("markdown", type=Path)
    sys.stdout.write(draw(flags.parse_args().markdown.read_text(encoding="utf-8")))
