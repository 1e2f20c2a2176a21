#!/usr/bin/env python3
"""Show what a template's choices cost: render the benchmark invoice with one change at a time."""

import shutil
from functools import partial
from pathlib import Path

from common import alternate, cache, cargo_build, cores, hardware, number, parser, scaled, scratch, table
from render import run_semel, template

CELLS = "(l.sku, l.description, l.quantity, l.price, l.amount)"
COLUMNS = "columns: (24mm, 1fr, 14mm, 26mm, 28mm),"
HEADING_RULE = "#show heading:"
UNCHANGED = "The invoice as it is"
CHANGES = {
    UNCHANGED: ("", ""),
    "Fixed row heights": (COLUMNS, f"{COLUMNS} rows: 21pt,"),
    "No page total in the footer": ('"1 of 1", both: true', '"1"'),
    "`auto` columns": (COLUMNS, "columns: (auto, 1fr, auto, auto, auto),"),
    "Each cell styled by itself": (CELLS, f"{CELLS}.map(text.with(fill: muted))"),
    "A `show regex` rule": (HEADING_RULE, f'#show regex("[0-9]+ mm"): box\n{HEADING_RULE}'),
    "Justified text": (HEADING_RULE, f"#set par(justify: true)\n{HEADING_RULE}"),
    "Two more faces for record text": (
        "#data.customer.name \\\n    #data.customer.street",
        '#text(font: "Libertinus Serif")[#data.customer.name \\ _#data.customer.street;_]',
    ),
}


def changed_invoice(index: int, old: str, new: str) -> Path:
    original = template("invoice")
    text = original.read_text(encoding="utf-8")
    if old not in text:
        raise ValueError(f"{original} no longer holds {old!r}")
    folder = shutil.copytree(original.parent, cache(f"invoice-change-{index}"), dirs_exist_ok=True)
    (folder / original.name).write_text(text.replace(old, new), encoding="utf-8")
    return folder / original.name


def measure(semel: Path, main: Path) -> float:
    with scratch() as out:
        return run_semel(semel, "invoice", scaled(300) * cores(), out, main=main)


def main() -> None:
    args = parser(__doc__).parse_args()
    semel = args.semel or cargo_build("-p", "semel")
    templates = {name: changed_invoice(index, *change) for index, (name, change) in enumerate(CHANGES.items())}
    rates = alternate({name: partial(measure, semel, main) for name, main in templates.items()}, args.rounds)
    rows = [[name, number(rate), f"{rate / rates[UNCHANGED]:.2f}x"] for name, rate in rates.items()]
    print(hardware(), table(["", "Invoices a second", "Speed"], rows), sep="\n\n")


if __name__ == "__main__":
    main()
