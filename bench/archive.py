#!/usr/bin/env python3
"""Benchmark what the archive and numbers cost, each beside a run without them.

    archive.py          the rate and the ledger's size with the archive, and the rate with numbers
    archive.py large    lookups in 1,000,000 documents, and appending to them (writes 6 GB)

Exits 1 if a target is missed.
"""

import json
import shutil
import subprocess
import sys
import time
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from common import alternate, cores, log, number, run_parts, scaled, scratch, table
from render import expect, render_command, template
from render_rows import rows_file

LEAST_SHARE_WITH_ARCHIVE = 0.97
MOST_BYTES_AN_INVOICE = 2000
# By how many records there are to one that is rejected.
LEAST_SHARES_WITH_NUMBERS = {0: 0.95, 100: 0.70}
MOST_LOOKUP_MS = 100
MOST_APPEND_RATIO = 1.5
APPENDED = 100


def seconds(command: Iterable[str | Path], **counts: int) -> float:
    started = time.perf_counter()
    done = subprocess.run(list(command), capture_output=True)
    elapsed = time.perf_counter() - started
    if done.returncode != bool(counts.get("rejected")):
        sys.exit(done.stderr.decode())
    expect(done.stdout, **counts)
    return elapsed


def archive(semel: Path, rounds: int) -> list[str]:
    count, sizes = scaled(1000) * cores(), {}

    def rate(*flags: str) -> float:
        with scratch() as out:
            command = render_command(semel, template("invoice"), rows_file("invoice", count), out)
            elapsed = seconds([*command, *flags], rendered=count)
            sizes[flags] = sum(file.stat().st_size for file in out.glob(".semel/ledger.db*")) / count
            return count / elapsed

    rates = alternate({"with": rate, "without": partial(rate, "--no-archive")}, rounds)
    share, added = rates["with"] / rates["without"], sizes[()] - sizes["--no-archive",]
    row = [number(rates["with"]), number(rates["without"]), f"{share:.2f}x", number(added), number(sizes[()])]
    print(table(["Invoices/s, archived", "Not archived", "Ratio", "Bytes added to each", "In all"], [row]), end="\n\n")
    checks = {"the archive's rate": share >= LEAST_SHARE_WITH_ARCHIVE, "its size": added < MOST_BYTES_AN_INVOICE}
    return [name for name, is_met in checks.items() if not is_met]


def numbers(semel: Path, rounds: int) -> list[str]:
    count, rows = scaled(1000) * cores(), []

    def rate(every: int, *flags: str) -> float:
        """A reject fails at the template's end, so that it has cost as much as it can."""
        with scratch() as folder:
            shutil.copytree(template("invoice").parent, folder, dirs_exist_ok=True)
            with (folder / "invoice.typ").open("a") as main:
                main.write('\n#json("data.json").at("number", default: "INV-000000")')
                main.write('\n#context assert(not json("data.json").is_faulty)')
            records = [json.loads(line) for line in rows_file("invoice", count).read_text().splitlines()]
            faults = [bool(every) and index % every == every // 2 for index in range(count)]
            lines = (json.dumps(record | {"is_faulty": fault}) for record, fault in zip(records, faults, strict=True))
            (folder / "rows.jsonl").write_text("\n".join(lines))
            command = render_command(semel, folder / "invoice.typ", folder / "rows.jsonl", folder / "out")
            return count / seconds([*command, *flags], rendered=count - sum(faults), rejected=sum(faults))

    misses = []
    for every, least in LEAST_SHARES_WITH_NUMBERS.items():
        rates = alternate({"with": partial(rate, every, "--number=RE-{n:06}"), "without": partial(rate, every)}, rounds)
        share, name = rates["with"] / rates["without"], f"1 in {every}" if every else "none"
        rows.append([name, number(rates["with"]), number(rates["without"]), f"{share:.2f}x"])
        misses += [f"numbers, with {name} rejected"] * (share < least)
    print(table(["Rejects", "Invoices/s, numbered", "Not numbered", "Ratio"], rows), end="\n\n")
    return misses


def large(semel: Path, rounds: int) -> list[str]:
    count, months = scaled(1_000_000), iter(range(1000))
    with scratch() as folder:
        # Only their count matters, so the first documents are blank pages.
        (folder / "blank.typ").write_text("#set page(width: 1cm, height: 1cm)")
        (folder / "old.csv").write_text("id,month\n" + "".join(f"K{n:07},{n // 10_000}\n" for n in range(count)))
        flags = ["--append", "--name={month}/{key}.pdf", "--number=RE-{n}"]
        log(f"issuing {count:,} documents")
        command = render_command(semel, folder / "blank.typ", folder / "old.csv", folder / "full")
        seconds([*command, *flags], rendered=count)
        records = [json.loads(line) for line in rows_file("invoice", APPENDED).read_text().splitlines()]

        def append(is_full: bool) -> float:
            month = f"new-{next(months)}"
            lines = (json.dumps(record | {"id": f"{month}-{record['id']}", "month": month}) for record in records)
            (folder / "new.jsonl").write_text("\n".join(lines))
            out = folder / ("full" if is_full else month)
            command = render_command(semel, template("invoice"), folder / "new.jsonl", out)
            return 1000 * seconds([*command, *flags], rendered=APPENDED)

        def look(*words: str) -> float:
            return 1000 * seconds([semel, "doc", *words, "--out", folder / "full"])

        lookups = {"doc show": partial(look, "show", f"K{count // 2:07}"), "doc list": partial(look, "list")}
        times = alternate(
            {**lookups, "append 100": partial(append, True), "the same, empty output": partial(append, False)}, rounds
        )
    print(table([f"With {count:,} documents", "ms"], [[name, number(ms)] for name, ms in times.items()]), end="\n\n")
    is_append_slow = times["append 100"] > MOST_APPEND_RATIO * times["the same, empty output"]
    return [name for name in lookups if times[name] >= MOST_LOOKUP_MS] + ["append"] * is_append_slow


if __name__ == "__main__":
    run_parts(__doc__, {"archive": archive, "numbers": numbers, "large": large}, ["archive", "numbers"])
