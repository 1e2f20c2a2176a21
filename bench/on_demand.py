#!/usr/bin/env python3
"""Benchmark `semel serve --documents`: how long one invoice takes, from the request to the last byte of its PDF.

    on_demand.py          beside a batch's time for one, in an empty output and one of 100,000, and beside the PyPI
                          `typst` binding behind a small web server
    on_demand.py load     the rate with many clients, and the latency while a run issues into the same output

Exits 1 if a target is missed. Needs pip to install the peer.
"""

import json
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from itertools import count as counter
from pathlib import Path

from common import BENCH, alternate, cores, log, number, python_with, run_parts, scaled, scratch, table
from render import BINDING_VERSION, expect, render_command, run_semel, template
from render_rows import rows_file

MOST_TIMES_A_BATCH = 3
WARM_UP = 10
CLIENTS = 16
HEADERS = {"Content-Type": "application/json", "Accept": "application/pdf"}
BATCH = "semel render, its time for each"
SERIALS = counter()


@contextmanager
def server(command: Sequence[str | Path]) -> Iterator[str]:
    """Yield the address that it prints."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield next(line for line in process.stdout or [] if line.startswith("http on ")).split()[-1]
        finally:
            process.terminate()


@contextmanager
def semel_server(semel: Path, out: Path, *keys: str) -> Iterator[str]:
    """Afterwards the output must pass its check."""
    project = out.with_suffix(".toml")
    lines = ["[invoices]", f"template = '{template('invoice')}'", "key = 'id'", "date = 2026-01-01", f"out = '{out}'"]
    project.write_text("\n".join([*lines, *keys]))
    ports = ["--listen=127.0.0.1:0", "--http=127.0.0.1:0", "--log=warn"]
    with server([semel, "serve", "--documents", project, "--db", out.with_suffix(".db"), *ports]) as address:
        yield address
    subprocess.run([semel, "verify", out], check=True, stdout=subprocess.DEVNULL)


def bodies(count: int) -> list[bytes]:
    """The batch's own invoices, under keys that are new each time."""
    records = map(json.loads, rows_file("invoice", count).read_text(encoding="utf-8").splitlines())
    return [json.dumps(record | {"id": f"ONE-{next(SERIALS):06}"}).encode() for record in records]


def ask(address: str, requests: Sequence[bytes]) -> list[float]:
    """Post each in turn on one connection, again while the server is busy, and return their milliseconds."""
    times = []
    with closing(HTTPConnection(address)) as connection:
        for body in requests:
            started, expected = time.perf_counter(), {201}
            while True:
                connection.request("POST", "/api/v1/documents/invoices", body, HEADERS)
                response = connection.getresponse()
                pdf = response.read()
                if response.status != 503 or json.loads(pdf)["code"] != "busy":
                    break
                expected.add(200)
            times.append(1000 * (time.perf_counter() - started))
            if response.status not in expected or not pdf.startswith(b"%PDF"):
                sys.exit(f"expected a PDF, and got {response.status}: {pdf[:500]!r}")
    return times


def slowest(times: Sequence[float]) -> float:
    """The 99th percentile."""
    return sorted(times)[len(times) * 99 // 100]


def latency(semel: Path, rounds: int) -> list[str]:
    count, old = scaled(300), scaled(100_000)
    tails: dict[str, list[float]] = {}

    def median(name: str, address: str) -> float:
        times = ask(address, bodies(WARM_UP + count))[WARM_UP:]
        tails.setdefault(name, []).extend(times)
        return statistics.median(times)

    def ours(name: str, out: Path | None = None, *keys: str) -> float:
        with scratch() as folder, semel_server(semel, out or folder / "out", *keys) as address:
            return median(name, address)

    def peer(name: str) -> float:
        with scratch() as folder:
            shutil.copytree(template("invoice").parent, folder, dirs_exist_ok=True)
            python = python_with(f"typst=={BINDING_VERSION}")
            with server([python, BENCH / "on_demand_peer.py", folder / "invoice.typ"]) as address:
                return median(name, address)

    def batch() -> float:
        with scratch() as out:
            return 1000 / run_semel(semel, "invoice", scaled(1000) * cores(), out)

    with scratch() as folder:
        # Only their count matters, so the earlier documents are blank pages.
        (folder / "blank.typ").write_text('#set page(width: 1cm, height: 1cm)\n#let _ = json("data.json")')
        (folder / "old.csv").write_text("id\n" + "".join(f"K{n:07}\n" for n in range(old)))
        log(f"issuing {old:,} documents")
        command = render_command(semel, folder / "blank.typ", folder / "old.csv", folder / "full")
        expect(subprocess.run(command, stdout=subprocess.PIPE).stdout, rendered=old)
        empty, full, numbered = (f"semel serve, synced, {it}" for it in ["empty", f"{old:,} issued", "with numbers"])
        binding = "PyPI typst behind http.server, nothing stored"
        contenders = {
            empty: partial(ours, empty),
            full: partial(ours, full, folder / "full"),
            numbered: partial(ours, numbered, None, "number = 'RE-{n}'"),
            binding: partial(peer, binding),
        }
        times = alternate({BATCH: batch, **contenders}, rounds)
    rows = [
        [name, number(ms), number(slowest(tails[name])) if name in tails else "", f"{ms / times[BATCH]:.2f}x"]
        for name, ms in times.items()
    ]
    print(table(["One invoice", "Median, ms", "99th percentile", "Times a batch's"], rows), end="\n\n")
    return [name for name in (empty, full, numbered) if times[name] > MOST_TIMES_A_BATCH * times[BATCH]]


def load(semel: Path, rounds: int) -> list[str]:
    def crowd(*keys: str) -> float:
        shares = [bodies(scaled(100)) for _ in range(CLIENTS)]
        with scratch() as folder, semel_server(semel, folder / "out", *keys) as address:
            started = time.perf_counter()
            with ThreadPoolExecutor(CLIENTS) as clients:
                answered = sum(map(len, clients.map(partial(ask, address), shares)))
            return answered / (time.perf_counter() - started)

    rates = alternate({"without numbers": crowd, "with numbers": partial(crowd, "number = 'RE-{n}'")}, rounds)
    print(table([f"{CLIENTS} clients", "Invoices a second"], [[name, number(it)] for name, it in rates.items()]))

    count, times = scaled(2000) * cores(), list[float]()
    with scratch() as folder, semel_server(semel, folder / "out") as address:
        ask(address, bodies(WARM_UP))
        command = render_command(semel, template("invoice"), rows_file("invoice", count), folder / "out")
        started = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE) as run:
            while run.poll() is None:
                times += ask(address, bodies(1))
            expect(run.communicate()[0], rendered=count)
        rate = count / (time.perf_counter() - started)
    print(
        f"\nBeside one client that never pauses, a run issues {number(rate)} invoices a second. The client waits "
        f"{number(statistics.median(times))} ms at the median, and {number(max(times))} ms at most."
    )
    return []


if __name__ == "__main__":
    run_parts(__doc__, {"latency": latency, "load": load}, ["latency"])
