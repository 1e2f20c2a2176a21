"""The two fastest ways to do a bulk Typst run without semel. `render.py` runs this in the binding's environment.

Both use every core, and write each PDF with a plain write and no fsync. Prints the seconds taken.
"""

import argparse
import multiprocessing
import os
import shutil
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

from common import cores

CREATED = 1767225600  # 2026-01-01T00:00:00Z
Row = TypeVar("Row")


def seconds_on_every_core(work: Callable[[list[Row]], None], rows: list[Row]) -> float:
    """Give each of as many processes as there are cores its share of the rows."""
    shares = [rows[n :: cores()] for n in range(min(cores(), len(rows)))]
    started = time.perf_counter()
    with multiprocessing.Pool(len(shares)) as pool:
        pool.map(work, shares, chunksize=1)
    return time.perf_counter() - started


def render(program: Path | None, template: Path, rows: list[tuple[int, str]], out: Path) -> None:
    """Render a share of the rows, each through `data.json` in this process's own copy of the templates."""
    root = out / f"templates-{rows[0][0]}"
    shutil.copytree(template.parent, root)
    main, fonts = str(root / template.name), str(root / "fonts")
    if program is None:
        import typst

        compiler = typst.Compiler(main, root=str(root), font_paths=[fonts], ignore_system_fonts=True)
    record = os.open(root / "data.json", os.O_WRONLY | os.O_CREAT)
    for index, row in rows:
        os.ftruncate(record, os.pwrite(record, row.encode(), 0))
        pdf = out / f"{index}.pdf"
        if program is None:
            document = compiler.compile(timestamp=CREATED)
            assert isinstance(document, bytes)
            pdf.write_bytes(document)
        else:
            flags = ["--font-path", fonts, "--ignore-system-fonts", "--creation-timestamp", str(CREATED), "-j1"]
            subprocess.run([program, "compile", *flags, main, pdf], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("template", type=Path)
    parser.add_argument("rows", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--program", type=Path, help="start this `typst` for each document, in place of the binding")
    args = parser.parse_args()
    rows = list(enumerate(args.rows.read_text(encoding="utf-8").splitlines()))
    print(seconds_on_every_core(partial(render, args.program, args.template, out=args.out), rows))


if __name__ == "__main__":
    main()
