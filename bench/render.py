#!/usr/bin/env python3
"""Benchmark `semel render`, with durable commits, on the templates in `documents/`.

    render.py           speed and size beside the PyPI `typst` binding, the `typst` program and ReportLab, and the
                        speed of a repeated run
    render.py memory    peak memory over 10,000 and 100,000 invoices (writes 4 GB), and with half the rows failing
    render.py --earlier PROGRAM    speed beside that of another build of semel

Exits 1 if a target is missed. Needs pip and micromamba to install the peers, and Poppler to compare their pages.
"""

import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from common import (
    BENCH,
    alternate,
    cache,
    cargo_build,
    conda_programs,
    cores,
    hardware,
    log,
    number,
    parser,
    peak_memory_mb,
    python_with,
    ratio_table,
    scaled,
    scratch,
    table,
)
from render_rows import rows_file

TYPST_VERSION = "0.15.1"
BINDING_VERSION = "0.15.2"
SEMEL = "semel render, every commit synced"
BINDING = "PyPI typst, a warm compiler a core, no fsync"
PROGRAM = "typst program, a process a document, no fsync"
REPORTLAB = "ReportLab, a process a core, no tags, no fsync"
REPORTLAB_PACKAGES = "reportlab==5.2.0 rl_accel pillow"
# The rows of each template that is not named after them.
ROWS = {"order": "invoice", "reminder": "invoice", "activity": "statement"}
# The program keeps nothing between documents, so a share of them gives the same rate.
PROGRAM_SHARE = 0.2


@dataclass(frozen=True)
class Workload:
    kind: str
    plural: str
    documents_a_core: int
    # It is run beside each peer that is named here.
    least_ratios: dict[str, float]
    most_kb: float = math.inf


WORKLOADS = [
    Workload("invoice", "invoices", 1000, {BINDING: 2.3, PROGRAM: 2.5, REPORTLAB: 2.3}, most_kb=40),
    Workload("statement", "statements", 40, {BINDING: 2.6, PROGRAM: 2.6}, most_kb=160),
    Workload("order", "order confirmations", 500, {BINDING: 1.8}),
    Workload("reminder", "reminders", 500, {BINDING: 1.8}),
    Workload("activity", "activity reports", 60, {BINDING: 1.8}),
]
LEAST_SKIPS_A_SECOND = 20_000
LEAST_SHARE_OF_EARLIER = 0.97
MOST_WORKER_MB = 200
MOST_GROWTH = 1.1


def typst_program() -> Path:
    return conda_programs(f"typst={TYPST_VERSION}") / "typst"


def template(kind: str) -> Path:
    return BENCH / "documents" / f"{kind}.typ"


def rows_for(kind: str, count: int) -> Path:
    return rows_file(ROWS.get(kind, kind), count)


def render_command(semel: Path, main: Path, rows: Path, out: str | Path) -> list[str | Path]:
    options = ["--key", "id", "--date", "2026-01-01", "--json"]
    return [semel, "render", rows, "--template", main, "--out", out, *options]


def expect(summary: bytes, **counts: int) -> None:
    if not summary or any(json.loads(summary)[name] != count for name, count in counts.items()):
        sys.exit(f"expected {counts} from semel render, which printed {summary!r}")


def run_semel(
    semel: Path, kind: str, count: int, out: Path, outcome: str = "rendered", main: Path | None = None
) -> float:
    """Return documents a second for the whole command, start-up included."""
    command = render_command(semel, main or template(kind), rows_for(kind, count), out)
    started = time.perf_counter()
    done = subprocess.run(command, capture_output=True)
    seconds = time.perf_counter() - started
    if done.returncode:
        sys.exit(done.stderr.decode())
    expect(done.stdout, **{outcome: count})
    return count / seconds


def run_peer(program: Path | None, kind: str, count: int, out: Path) -> float:
    python = python_with(f"typst=={BINDING_VERSION}")
    command = [python, BENCH / "render_peers.py", template(kind), rows_for(kind, count), out]
    return count / float(subprocess.check_output([*command, *([f"--program={program}"] if program else [])]))


def run_reportlab(count: int, out: Path) -> float:
    command = [python_with(REPORTLAB_PACKAGES), BENCH / "render_reportlab.py", rows_file("invoice", count), out]
    return count / float(subprocess.check_output(command))


def pages(folder: Path) -> list[bytes]:
    return sorted(subprocess.check_output(["pdftoppm", "-r", "100", pdf]) for pdf in folder.glob("*.pdf"))


def require_same_pages(semel: Path, kind: str) -> None:
    """A ratio means nothing unless both sides make the same documents."""
    with scratch() as ours, scratch() as theirs:
        run_semel(semel, kind, 2, ours)
        run_peer(typst_program(), kind, 2, theirs)
        if pages(ours) != pages(theirs):
            sys.exit(f"semel and the typst program made different pages of {template(kind)}")


def compare(semel: Path, workload: Workload, rounds: int) -> list[str]:
    kind, count = workload.kind, scaled(workload.documents_a_core) * cores()
    runs = {
        SEMEL: partial(run_semel, semel, kind, count),
        BINDING: partial(run_peer, None, kind, count),
        PROGRAM: partial(run_peer, typst_program(), kind, math.ceil(count * PROGRAM_SHARE)),
        REPORTLAB: partial(run_reportlab, count),
    }
    sizes_kb: dict[str, float] = {}

    def measure(name: str) -> float:
        with scratch() as out:
            rate = runs[name](out)
            sizes_kb[name] = statistics.mean(pdf.stat().st_size for pdf in out.glob("*.pdf")) / 1000
            return rate

    require_same_pages(semel, kind)
    log(f"{count:,} {workload.plural}")
    rates = alternate({name: partial(measure, name) for name in [SEMEL, *workload.least_ratios]}, rounds)
    print(ratio_table(f"{workload.plural.capitalize()} a second", rates, SEMEL), end="\n\n")
    sizes = [[name.partition(",")[0], number(sizes_kb[name])] for name in rates]
    print(table([workload.plural.capitalize(), "Mean size, KB"], sizes), end="\n\n")
    misses = [
        f"under {least}x of {peer}"
        for peer, least in workload.least_ratios.items()
        if rates[SEMEL] < least * rates[peer]
    ]
    if sizes_kb[SEMEL] > workload.most_kb:
        misses.append(f"over {workload.most_kb} KB")
    return [f"{workload.plural}: {miss}" for miss in misses]


def repeat(semel: Path, rounds: int) -> list[str]:
    count = scaled(10_000)
    log(f"a repeat of {count:,} finished invoices")
    with scratch() as out:
        run_semel(semel, "invoice", count, out)
        rate = alternate({SEMEL: partial(run_semel, semel, "invoice", count, out, "reused")}, rounds)[SEMEL]
    print(f"A repeat of a finished run skips {number(rate)} invoices a second.", end="\n\n")
    return [f"repeat: under {LEAST_SKIPS_A_SECOND:,} a second"] if rate < LEAST_SKIPS_A_SECOND else []


def children(pid: int) -> list[int]:
    with suppress(FileNotFoundError, ProcessLookupError):
        return [
            int(child) for file in Path(f"/proc/{pid}/task").glob("*/children") for child in file.read_text().split()
        ]
    return []


def peak_memory(semel: Path, rows: Path, rendered: int) -> tuple[float, float]:
    """Return the peak of the largest worker, and of the parent, in MB."""
    worker = parent = 0.0
    with scratch() as out, tempfile.TemporaryFile() as summary:
        command = render_command(semel, template("invoice"), rows, out)
        process = subprocess.Popen(command, stdout=summary, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            worker = max([worker, *map(peak_memory_mb, children(process.pid))])
            parent = max(parent, peak_memory_mb(process.pid))
            time.sleep(0.2)
        summary.seek(0)
        expect(summary.read(), rendered=rendered)
    if not worker:
        sys.exit("found no worker process to measure")
    return worker, parent


def half_failing(count: int) -> Path:
    """Every other invoice lacks the last field that the template reads."""
    rows = rows_file("invoice", count).read_text(encoding="utf-8").splitlines(keepends=True)
    rows[::2] = [row.replace('"total":', '"sum":') for row in rows[::2]]
    file = cache("rows") / f"half-failing-{count}.jsonl"
    file.write_text("".join(rows), encoding="utf-8")
    return file


def memory(semel: Path) -> list[str]:
    lines, misses = [], []
    inputs: list[tuple[str, Callable[[int], Path], int, tuple[int, int]]] = [
        ("", partial(rows_file, "invoice"), 1, (10_000, 100_000)),
        (", half failing", half_failing, 2, (10_000, 40_000)),
    ]
    for label, rows, share, counts in inputs:
        workers = []
        for count in map(scaled, counts):
            log(f"{count:,} invoices{label}")
            worker, parent = peak_memory(semel, rows(count), count // share)
            lines.append([f"{count:,}{label}", number(worker), number(parent)])
            workers.append(worker)
        if workers[1] > min(MOST_WORKER_MB, MOST_GROWTH * workers[0]):
            misses.append(f"memory{label}: a worker grew, or passed {MOST_WORKER_MB} MB")
    print(table(["Invoices", "Largest worker, peak MB", "Parent, peak MB"], lines), end="\n\n")
    return misses


def compare_with_earlier(semel: Path, earlier: Path, rounds: int) -> list[str]:
    """Render each workload with two builds of semel in turn."""

    def measure(build: Path, workload: Workload) -> float:
        with scratch() as out:
            return run_semel(build, workload.kind, scaled(workload.documents_a_core) * cores(), out)

    misses = []
    for workload in WORKLOADS:
        builds = {"This build": semel, "The earlier build": earlier}
        rates = alternate({name: partial(measure, build, workload) for name, build in builds.items()}, rounds)
        print(ratio_table(f"{workload.plural.capitalize()} a second", rates, "This build"), end="\n\n")
        now, before = rates.values()
        if now < LEAST_SHARE_OF_EARLIER * before:
            misses.append(f"{workload.plural}: under {LEAST_SHARE_OF_EARLIER:.0%} of the earlier rate")
    return misses


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("--earlier", type=Path, metavar="PROGRAM", help="only compare with this build of semel")
    flags.add_argument("parts", nargs="*", metavar="invoice|statement|order|reminder|activity|repeat|memory")
    args = flags.parse_args()
    parts: dict[str, Callable[[Path], list[str]]] = {
        workload.kind: partial(compare, workload=workload, rounds=args.rounds) for workload in WORKLOADS
    }
    parts["repeat"] = partial(repeat, rounds=args.rounds)
    chosen = args.parts or list(parts)
    parts["memory"] = memory
    if args.earlier:
        parts, chosen = (
            {"earlier": partial(compare_with_earlier, earlier=args.earlier, rounds=args.rounds)},
            ["earlier"],
        )
    if unknown := set(chosen) - set(parts):
        flags.error(f"no such part: {', '.join(sorted(unknown))}")

    semel = args.semel or cargo_build("-p", "semel")
    print(hardware(), end="\n\n")
    if misses := [miss for name in chosen for miss in parts[name](semel)]:
        sys.exit("\n".join(f"missed: {miss}" for miss in misses))


if __name__ == "__main__":
    main()
