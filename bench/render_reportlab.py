"""The benchmark's invoice in ReportLab: its text, fonts and logo, with no tags. `render.py` runs this.

It uses every core, and writes each PDF with no fsync. Prints the seconds taken.
"""

import argparse
import json
from functools import partial
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

from reportlab import rl_config
from reportlab.lib.enums import TA_RIGHT
from reportlab.lib.pagesizes import A4
from reportlab.lib.styles import ParagraphStyle
from reportlab.lib.units import mm
from reportlab.pdfbase.pdfmetrics import registerFont, registerFontFamily
from reportlab.pdfbase.ttfonts import TTFont
from reportlab.platypus import Image, Paragraph, SimpleDocTemplate, Table

from common import BENCH
from render_peers import seconds_on_every_core

FOLDER = BENCH / "documents"
LEFT = ParagraphStyle("left", fontName="Regular", fontSize=10)
RIGHT = ParagraphStyle("right", LEFT, alignment=TA_RIGHT)
HEADING = ParagraphStyle("heading", fontName="Bold", fontSize=20, leading=24)
# Each column's heading, field and width.
COLUMNS = [
    ("Item", "sku", 24),
    ("Description", "description", 78),
    ("Qty", "quantity", 14),
    ("Unit price", "price", 26),
    ("Amount", "amount", 28),
]
ALL_CELLS = ((0, 0), (-1, -1))


def lines(style: ParagraphStyle, *texts: str, first_is_bold: bool = False) -> Paragraph:
    first, *rest = map(escape, texts)
    return Paragraph("<br/>".join([f"<b>{first}</b>" if first_is_bold else first, *rest]), style)


def story(invoice: dict[str, Any]) -> list[object]:
    customer = invoice["customer"]
    sender = ["Northgate Supplies Ltd", "12 Foundry Lane", "Dublin 8, Ireland", "billing@northgate.example"]
    address = [customer[field] for field in ("company", "name", "street", "city", "country")]
    facts = [f"Customer: {customer['number']}", f"Issued: {invoice['issued']}", f"Due: {invoice['due']}"]
    items = [[heading for heading, _, _ in COLUMNS]]
    items += [[line[field] for _, field, _ in COLUMNS] for line in invoice["lines"]]
    regular = ("FONT", *ALL_CELLS, "Regular", 10)
    ruled = [
        regular,
        ("FONT", (0, 0), (-1, 0), "Bold", 10),
        ("ALIGN", (2, 0), (-1, -1), "RIGHT"),
        ("LINEBELOW", *ALL_CELLS, 0.5, "grey"),
    ]
    totals = [["Subtotal", invoice["subtotal"]], ["VAT 20%", invoice["vat"]], ["Total", f"€ {invoice['total']}"]]
    return [
        Table([[Image(str(FOLDER / "logo.png"), 18 * mm, 18 * mm), lines(RIGHT, *sender, first_is_bold=True)]]),
        lines(HEADING, f"Invoice {invoice['id']}"),
        Table([[lines(LEFT, *address, first_is_bold=True), lines(RIGHT, *facts)]]),
        Table(items, [width * mm for _, _, width in COLUMNS], style=ruled),
        Table(totals, style=[regular]),
        lines(LEFT, f"Please pay by {invoice['due']} to IBAN IE00 TEST 0000 0000 0000 00, quoting {invoice['id']}."),
        lines(
            LEFT,
            "Goods remain our property until paid in full. Late payments bear interest at the statutory rate. "
            "Please report any discrepancy within 14 days of delivery.",
        ),
    ]


def render(rows: list[str], out: Path) -> None:
    # ReportLab's default spells compressed streams in ASCII, which is slower and larger.
    rl_config.useA85 = 0
    for face in ("Regular", "Bold"):
        registerFont(TTFont(face, FOLDER / "fonts" / f"LiberationSans-{face}.ttf"))
    registerFontFamily("Regular", normal="Regular", bold="Bold")
    for row in rows:
        invoice = json.loads(row)
        SimpleDocTemplate(str(out / f"{invoice['id']}.pdf"), pagesize=A4).build(story(invoice))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=Path)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    rows = args.rows.read_text(encoding="utf-8").splitlines()
    print(seconds_on_every_core(partial(render, out=args.out), rows))


if __name__ == "__main__":
    main()
