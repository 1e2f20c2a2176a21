#!/usr/bin/env python3
"""Benchmark `semel render --broker` beside a local run on the same cores, with every commit synced.

    fleet.py           both parts
    fleet.py speed     invoices a second: locally, through a broker on SQLite, and with queue and ledger on PostgreSQL
    fleet.py costs     the CPU time that each process of a fleet on PostgreSQL and S3 spends on an invoice

Exits 1 if a run through the broker is under 85% of a local one. Needs PostgreSQL, and micromamba to install MinIO.
"""

import os
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import common
import postgres
from render import children, expect, render_command, template
from render_rows import rows_file

INVOICES_A_CORE = 1500
LEAST_SHARE = 0.85
LOCAL = "Local"
SQLITE = "Through a broker on SQLite"
POSTGRES = "Through a broker, queue and ledger on PostgreSQL"


@contextmanager
def running(command: Sequence[str | Path]) -> Iterator["subprocess.Popen[str]"]:
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def fleet(semel: Path, database: str | Path, out: str | Path) -> Iterator[tuple[str, int, int]]:
    """Yield a broker's address, and its process id and that of one worker, which uses every core."""
    with running([semel, "serve", "--db", database, "--listen", "127.0.0.1:0"]) as broker:
        assert broker.stdout
        address = broker.stdout.readline().split()[-1]
        flags: list[str | Path] = ["--broker", address, "--templates", template("invoice").parent, "--out", out]
        with running([semel, "render-worker", *flags]) as worker:
            yield address, broker.pid, worker.pid


@contextmanager
def bucket(folder: Path) -> Iterator[int]:
    """Serve the bucket `bench` on loopback, point this process's `AWS_*` at it, and yield the server's process id."""
    address = f"127.0.0.1:{common.free_port()}"
    (folder / "data" / "bench").mkdir(parents=True)
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(
        AWS_ENDPOINT_URL=f"http://{address}", AWS_ACCESS_KEY_ID="bench", AWS_SECRET_ACCESS_KEY="bench-key"
    )
    os.environ.update(MINIO_ROOT_USER="bench", MINIO_ROOT_PASSWORD="bench-key")
    os.environ.update(MINIO_UPDATE="off", MINIO_CALLHOME_ENABLE="off", MINIO_BROWSER="off")
    minio = common.conda_programs("minio-server") / "minio"
    with running([minio, "server", "--certs-dir", folder / "certs", "--address", address, folder / "data"]) as server:
        while server.poll() is None:
            with suppress(OSError), urllib.request.urlopen(f"http://{address}/minio/health/cluster"):
                break
            time.sleep(0.1)
        yield server.pid


def cpu_seconds(pid: int) -> float:
    """Return the CPU time of a process and all that it has started."""
    with suppress(FileNotFoundError, ProcessLookupError):
        ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
        return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK") + sum(map(cpu_seconds, children(pid)))
    return 0.0


def render(semel: Path, count: int, out: str | Path, flags: Sequence[str]) -> float:
    """Return invoices a second for the whole command. A worker's pool starts inside that time, as a local one does."""
    command = [*render_command(semel, template("invoice"), rows_file("invoice", count), out), *flags]
    started = time.perf_counter()
    summary = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    seconds = time.perf_counter() - started
    expect(summary, rendered=count)
    return count / seconds


def speed(semel: Path, server: str, count: int, rounds: int) -> list[str]:
    sums = set()

    def measure(name: str) -> float:
        with ExitStack() as stack:
            folder = stack.enter_context(common.scratch())
            out, flags = folder / "out", []
            database: str | Path = folder / "queue.db"
            if name == POSTGRES:
                database = stack.enter_context(postgres.database(server))
                flags += ["--state", database]
            if name != LOCAL:
                flags += ["--broker", stack.enter_context(fleet(semel, database, out))[0]]
            rate = render(semel, count, out, flags)
            sums.add((out / "SHA256SUMS").read_bytes())
            return rate

    rates = common.alternate({name: partial(measure, name) for name in (LOCAL, SQLITE, POSTGRES)}, rounds)
    if len(sums) != 1:
        sys.exit("the runs made different documents")
    rows = [[name, common.number(rate), f"{rate / rates[LOCAL]:.0%}"] for name, rate in rates.items()]
    print(common.table([f"{count:,} invoices into a folder", "A second", "Of a local run"], rows), end="\n\n")
    return [name for name, rate in rates.items() if rate < LEAST_SHARE * rates[LOCAL]]


def costs(semel: Path, server: str, count: int) -> None:
    """The ledger has a PostgreSQL server of its own here, so that its cost can be told from the queue's."""
    out = "s3://bench/invoices"
    with (
        common.scratch() as folder,
        bucket(folder) as s3,
        postgres.database(server) as queue,
        postgres.server() as ledger,
        fleet(semel, queue, out) as (address, broker, worker),
    ):
        pids = {
            "Render worker": worker,
            "Broker": broker,
            "PostgreSQL, for the queue": postmaster(queue),
            "PostgreSQL, for the ledger": postmaster(ledger),
            "MinIO": s3,
        }
        rows_file("invoice", count)
        before, ours = {name: cpu_seconds(pid) for name, pid in pids.items()}, os.times()
        render(semel, count, out, ["--broker", address, "--state", ledger])
        spent = {"Coordinator": sum(os.times()[2:4]) - sum(ours[2:4])}
        spent |= {name: cpu_seconds(pid) - before[name] for name, pid in pids.items()}
    rows = [[name, common.number(seconds * 1e6 / count)] for name, seconds in spent.items()]
    print(common.table([f"{count:,} invoices into S3", "Microseconds of CPU each"], rows), end="\n\n")


def postmaster(url: str) -> int:
    query = "SELECT pg_read_file('postmaster.pid')"
    return int(subprocess.check_output(["psql", "-XAt", url, "--command", query]).split()[0])


def main() -> None:
    flags = common.parser(__doc__)
    flags.add_argument("part", nargs="?", choices=["speed", "costs"])
    args = flags.parse_args()
    semel, count = args.semel or common.cargo_build("-p", "semel"), common.scaled(INVOICES_A_CORE) * common.cores()
    print(common.hardware(), end="\n\n")
    with postgres.server() as server:
        misses = speed(semel, server, count, args.rounds) if args.part != "costs" else []
        if args.part != "speed":
            costs(semel, server, count)
    if misses:
        sys.exit("\n".join(f"missed: {name} is under {LEAST_SHARE:.0%} of a local run" for name in misses))


if __name__ == "__main__":
    main()
