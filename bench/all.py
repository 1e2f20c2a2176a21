#!/usr/bin/env python3
"""Set up every peer, run every benchmark, and print the medians, ratios and hardware as Markdown.

    bench/all.py > report.md                       everything; give it an hour on an idle machine
    bench/all.py render queues --chart chart.svg   some benchmarks, and their chart
    bench/all.py --scale 0.01 --rounds 1           a quick trial, whose figures mean nothing

Needs Linux, cargo, npm and micromamba. Peers are installed under target/bench, and listen on loopback only.
Exits 1 if a benchmark fails or misses a target; the others still run.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import chart
import postgres
from common import BENCH, SCALE_VARIABLE, cargo_build, conda_programs, log, parser, python_with

# Each benchmark's runs, as the arguments of the script that has its name.
BENCHMARKS = {
    "render": ["--semel {semel}", "--semel {semel} memory"],
    "render_costs": ["--semel {semel}"],
    "archive": ["--semel {semel}", "--semel {semel} large"],
    "on_demand": ["--semel {semel}", "--semel {semel} load"],
    "finish": ["--semel {semel}"],
    "deliver": ["--semel {semel}"],
    "fleet": ["--semel {semel}"],
    "rows": [""],
    "operations": ["--postgres {postgres}"],
    "queues": [
        "--semel {semel} peers",
        "--semel {semel} backlog --waiting 1000000",
        "--semel {semel} backlog --waiting 10000000",
        "--semel {semel} postgres {postgres}",
        "--semel {semel} distant {postgres}",
    ],
    "queue_stalls": ["--semel {semel}", "--semel {semel} --postgres {postgres}"],
    "sleepers": ["--semel {semel}", "--semel {semel} --postgres {postgres}"],
    "worker": ["--semel {semel}"],
    "moving": ["--semel {semel} --postgres {postgres}"],
    "workflows": ["--semel {semel} --postgres {postgres}"],
}
# The conda-forge package of each program that a benchmark expects on PATH.
PACKAGES = {"pdftoppm": "poppler", "pg_config": "postgresql", "qpdf": "qpdf", "redis-server": "redis-server"}


def install_programs() -> None:
    """Add to PATH the programs that the machine lacks."""
    for program, package in PACKAGES.items():
        if not shutil.which(program):
            os.environ["PATH"] += f"{os.pathsep}{conda_programs(package)}"


def main() -> None:
    """Run the chosen benchmarks one after another. Each alternates its own contenders."""
    flags = parser(__doc__)
    flags.add_argument("names", nargs="*", metavar="|".join(BENCHMARKS))
    flags.add_argument("--scale", type=float, default=1.0, help="multiply the size of every workload")
    flags.add_argument("--chart", type=Path, metavar="FILE", help="also draw the comparisons into this SVG file")
    args = flags.parse_args()
    if unknown := set(args.names) - set(BENCHMARKS):
        flags.error(f"no such benchmark: {', '.join(sorted(unknown))}")

    os.environ[SCALE_VARIABLE] = str(args.scale)
    install_programs()
    python, semel = python_with("msgpack"), args.semel or cargo_build("-p", "semel")
    report, failures = [], []
    with postgres.server() as url:
        for name in args.names or BENCHMARKS:
            for run in BENCHMARKS[name]:
                arguments = [word.format(semel=semel.resolve(), postgres=url) for word in run.split()]
                title = f"{name}.py {run.replace('--semel {semel}', '').format(postgres='URL').strip()}".strip()
                log(title)
                command = [str(python), str(BENCH / f"{name}.py"), f"--rounds={args.rounds}", *arguments]
                done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
                report.append(f"## {title}\n\n{done.stdout.strip()}\n")
                print(report[-1], flush=True)
                if done.returncode:
                    failures.append(title)
    if args.chart:
        args.chart.write_text(chart.draw("\n".join(report)), encoding="utf-8")
    if failures:
        sys.exit(f"failed or missed a target: {', '.join(failures)}")


if __name__ == "__main__":
    main()
