#!/usr/bin/env python3
"""Benchmark sending beside Python's smtplib, and bundling beside qpdf.

    deliver.py send      2,000 invoices to a server on loopback that keeps nothing, on 1 and on 4 connections
    deliver.py bundle    10,000 invoices into one batch

Needs qpdf. Exits 1 if a target is missed.
"""

import itertools
import json
import os
import smtplib
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from email.message import EmailMessage
from functools import partial
from pathlib import Path

from common import BENCH, alternate, log, number, ratio_table, run_parts, scaled, scratch, table
from render import render_command, template
from render_rows import rows_file

LEAST_SENDING_RATIO = 2.0
MOST_BUNDLING_MB = 100
SENDER, BODY = "billing@example.com", "Please find invoice {key} attached.\n"
# Each round goes by a new channel, so that the same documents are due again.
CHANNELS = (f"round-{n}" for n in itertools.count())


def issue(semel: Path, count: int, out: Path) -> list[Path]:
    log(f"issuing {count:,} invoices")
    command = render_command(semel, template("invoice"), rows_file("invoice", count), out)
    subprocess.run(command, check=True, capture_output=True)
    return sorted(out.glob("*.pdf"))


def measure(command: Sequence[str | Path]) -> tuple[float, float, str]:
    """Return the seconds, the peak memory in MB and the output of a command."""
    os.sync()
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read() if process.stdout else ""
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command[0]} failed")
    return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6, output


def smtplib_loop(port: int, files: Sequence[Path]) -> None:
    """Send as the library's own examples do. It records nothing, and checks no digest."""
    with smtplib.SMTP("127.0.0.1", port, local_hostname="example.com") as server:
        for file in files:
            message = EmailMessage()
            message["From"], message["To"], message["Subject"] = SENDER, f"{file.stem}@example.com", file.stem
            message.set_content(BODY.format(key=file.stem))
            message.add_attachment(file.read_bytes(), maintype="application", subtype="pdf", filename=file.name)
            server.send_message(message)


def send(semel: Path, rounds: int) -> list[str]:
    misses = []
    with scratch() as folder:
        files, received = issue(semel, scaled(2000), folder / "out"), folder / "received"
        (folder / "mail.txt").write_text(BODY)
        with (
            received.open("w") as tally,
            subprocess.Popen([sys.executable, BENCH / "mail_sink.py"], stdout=tally) as sink,
        ):
            try:
                while not received.read_text().endswith("\n"):
                    time.sleep(0.01)
                port = int(received.read_text())

                def ours(connections: int) -> None:
                    flags = [f"--smtp=smtp://127.0.0.1:{port}", f"--connections={connections}", f"--from={SENDER}"]
                    flags += ["--to={key}@example.com", "--subject={key}", f"--channel={next(CHANNELS)}"]
                    measure([semel, "send", "--out", folder / "out", "--body", folder / "mail.txt", *flags])

                def theirs(connections: int) -> None:
                    with ThreadPoolExecutor(connections) as pool:
                        list(pool.map(partial(smtplib_loop, port), [files[n::connections] for n in range(connections)]))

                def rate(sender: Callable[[int], None], connections: int) -> float:
                    before, started = received.stat().st_size, time.perf_counter()
                    sender(connections)
                    elapsed = time.perf_counter() - started
                    if received.stat().st_size - before != len(files):
                        sys.exit("the server did not get each message once")
                    return len(files) / elapsed

                for connections in (1, 4):
                    name, peer = "semel send, every outcome synced", "Python smtplib, nothing recorded"
                    senders = {name: partial(rate, ours, connections), peer: partial(rate, theirs, connections)}
                    rates = alternate(senders, rounds)
                    print(ratio_table(f"Messages/s, connections: {connections}", rates, name), end="\n\n")
                    misses += [f"sending on {connections}"] * (rates[name] < LEAST_SENDING_RATIO * rates[peer])
            finally:
                sink.terminate()
    return misses


def bundle(semel: Path, rounds: int) -> list[str]:
    with scratch() as folder:
        files, memory, sizes = issue(semel, scaled(10_000), folder / "out"), {}, {}
        (folder / "arguments").write_text("\n".join(["--empty", "--pages", *map(str, files), "--"]))

        def rate(name: str) -> float:
            if name == "qpdf":
                batch = folder / "qpdf.pdf"
                seconds, memory[name], _ = measure(["qpdf", f"@{folder / 'arguments'}", batch])
            else:
                flags = ["--sort=id", f"--channel={next(CHANNELS)}", "--json"]
                command: list[str | Path] = [
                    semel,
                    "bundle",
                    "--out",
                    folder / "out",
                    "--into",
                    folder / "print",
                    *flags,
                ]
                seconds, memory[name], output = measure(command)
                (made,) = json.loads(output)["batches"]
                if made["documents"] != len(files):
                    sys.exit("the batch lacks documents")
                batch = Path(made["file"])
            sizes[name] = batch.stat().st_size / 1e6
            batch.unlink()
            return len(files) / seconds

        ours = "semel bundle, checked and synced"
        rates = alternate({name: partial(rate, name) for name in (ours, "qpdf")}, rounds)
    print(ratio_table("Invoices/s into one batch", rates, ours), end="\n\n")
    rows = [[name, number(memory[name]), number(sizes[name])] for name in rates]
    print(table([f"{len(files):,} invoices", "Peak memory, MB", "The batch, MB"], rows), end="\n\n")
    checks = {"bundling's rate": rates[ours] > rates["qpdf"], "its memory": memory[ours] < MOST_BUNDLING_MB}
    return [name for name, is_met in checks.items() if not is_met]


if __name__ == "__main__":
    run_parts(__doc__, {"send": send, "bundle": bundle}, ["bundle", "send"])
