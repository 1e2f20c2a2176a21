#!/usr/bin/env python3
"""Time and memory of reading input: grouping 200,000 and 2,000,000 CSV rows, and streaming JSON Lines.

    bench/rows.py [--rounds 3]

The five rows of each invoice lie a fifth of the file apart, which is the worst case for grouping. The peer is what
people write instead: Python's csv module and a dictionary of lists. It does less, since it checks no value.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import common

SMALL, LARGE = 200_000, 2_000_000
LINES_AN_INVOICE = 5
JSON_RECORDS = 100_000
MOST_MB, MOST_TIME_RATIO = 200, 12

PEER = """
import csv, json, sys
groups = {}
for row in csv.DictReader(open(sys.argv[1], newline=""), delimiter=";"):
    groups.setdefault(row["Invoice"], []).append(row)
print(sum(bool(json.dumps({**rows[0], "lines": rows})) for rows in groups.values()))
"""


def csv_lines(rows: int) -> Iterator[str]:
    """Spell rows as a German export does, with keys in no order."""
    yield "Invoice;Issued;Customer;Street;Description;Quantity;Amount\n"
    invoices = rows // LINES_AN_INVOICE
    for row in range(rows):
        number = row * 7919 % invoices
        yield (
            f"INV-{number:07};{number % 28 + 1:02}.12.2026;Customer {number % 9973} GmbH;{number % 240} Linden Road;"
            f'"Hex bolt M{row % 24}; galvanised";{row % 50 + 1};{row % 9 + 1}.{row % 1000:03},{row % 100:02}\n'
        )


def json_lines(records: int) -> Iterator[str]:
    """Make invoices of about a kilobyte each."""
    for number in range(records):
        lines = [
            {"description": f"Hex bolt M{line}, galvanised", "quantity": line, "amount": f"{number % 997}.50"}
            for line in range(12)
        ]
        yield json.dumps({"invoice": f"INV-{number:07}", "customer": {"name": "Müller GmbH"}, "lines": lines}) + "\n"


def generated(name: str, lines: Iterator[str]) -> Path:
    """Write an input file, unless an earlier run did."""
    path = common.cache("rows") / name
    if not path.exists():
        unfinished = path.with_suffix(".part")
        with unfinished.open("w", encoding="utf-8") as file:
            file.writelines(lines)
        unfinished.rename(path)
    return path


def run(command: list[str], expected: int, peaks_mb: list[float]) -> float:
    """Return the seconds that a command takes to count its records, and note its peak memory."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status != 0 or int(output) != expected:
        sys.exit(f"{command[0]} counted {output!r} records, not {expected}")
    peaks_mb.append(usage.ru_maxrss * 1024 / 1e6)
    return seconds


def main() -> int:
    """Print the table, and fail if memory or the growth of time is over its bound."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3, help="0 only builds and writes the input")
    rounds = parser.parse_args().rounds

    reader = str(common.cargo_build("-p", "semel-rows", "--example", "records"))
    small, large = (str(generated(f"{rows}.csv", csv_lines(rows))) for rows in (SMALL, LARGE))
    invoices = generated("invoices.jsonl", json_lines(JSON_RECORDS))
    if rounds == 0:
        return 0

    group = ["key=invoice", "column=amount:decimal", "column=issued:date", "group", "count"]
    commands = {
        f"semel, group {SMALL:,} rows": ([reader, small, *group], SMALL // LINES_AN_INVOICE),
        f"semel, group {LARGE:,} rows": ([reader, large, *group], LARGE // LINES_AN_INVOICE),
        f"Python, group {SMALL:,} rows": ([sys.executable, "-c", PEER, small], SMALL // LINES_AN_INVOICE),
        f"semel, {JSON_RECORDS:,} JSON lines": ([reader, str(invoices), "key=invoice", "count"], JSON_RECORDS),
    }
    peaks: dict[str, list[float]] = {name: [] for name in commands}
    contenders: dict[str, Callable[[], float]] = {
        name: partial(run, command, expected, peaks[name]) for name, (command, expected) in commands.items()
    }
    seconds = common.alternate(contenders, rounds)

    print(common.hardware())
    rows = [[name, common.number(seconds[name]), common.number(max(peaks[name]))] for name in commands]
    print(common.table(["", "seconds", "peak MB"], rows))
    small_run, large_run, peer_run, json_run = commands
    growth = seconds[large_run] / seconds[small_run]
    print(f"Ten times the rows take {growth:.1f}x the time (at most {MOST_TIME_RATIO}x).")
    print(f"Grouping runs at {seconds[peer_run] / seconds[small_run]:.1f}x Python's speed.")
    print(f"JSON Lines cost {seconds[json_run] * 1e9 / invoices.stat().st_size:.1f} microseconds a KB.")
    return int(growth > MOST_TIME_RATIO or max(peaks[large_run]) >= MOST_MB)


if __name__ == "__main__":
    sys.exit(main())
