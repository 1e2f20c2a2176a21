#!/usr/bin/env python3
"""Drain a full queue of 100-byte jobs with a handler that does nothing.

Compares semel-client's `Worker` with a BullMQ worker at the same concurrency, and with the raw protocol in batches of
1,000. Both `semel serve` and Redis fsync before they reply. Every run starts a new server on new storage, and filling
the queue is not timed. Needs the `msgpack` package, npm and redis-server.
"""

import gc
import json
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import queue_servers as servers
from common import BENCH, alternate, cargo_build, hardware, parser, ratio_table, scaled, scratch
from queue_load import BATCH, Load

OURS = "semel `Worker` (fsync)"
# The jobs of a run, by concurrency: for semel, and for BullMQ.
JOBS = {BATCH: (100_000, 20_000), 100: (50_000, 20_000), 1: (3000, 3000)}


@contextmanager
def filled(program: Path, jobs: int) -> Iterator[Load]:
    """Yield a queue with `jobs` waiting, and check afterwards that all have completed."""
    with scratch() as folder, servers.semel(program, folder / "q.db") as server:
        load = Load(server.port)
        load.fill(jobs)
        yield load
        if (completed := load.count("completed")) != jobs:
            raise RuntimeError(f"{jobs} jobs were pushed, but {completed} completed")


def worker(program: Path, drainer: Path, jobs: int, concurrency: int) -> float:
    """Return the rate of a `Worker`, from before it connects until it has shut down."""
    with filled(program, jobs) as load:
        command = [str(drainer), f"127.0.0.1:{load.port}", load.queue, str(concurrency)]
        completed, seconds = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.split()
        return int(completed) / float(seconds)


def raw(program: Path, jobs: int) -> float:
    """Return the rate of a client that decodes no job and runs no handler."""
    with filled(program, jobs) as load:
        start = time.perf_counter()
        load.push_and_drain([], jobs)
        return jobs / (time.perf_counter() - start)


def bullmq(appendfsync: str, jobs: int, concurrency: int) -> float:
    """Return the rate of a BullMQ worker, from before it connects until its last job has completed."""
    with scratch() as folder, servers.redis(folder, appendfsync) as server:
        command = ["node", str(BENCH / "bullmq_load.cjs"), str(server.port), "drain", str(jobs), str(concurrency)]
        return float(
            json.loads(subprocess.run(command, cwd=servers.peers(), check=True, stdout=subprocess.PIPE).stdout)
        )


def main() -> None:
    """Print a table for each concurrency."""
    flags = parser(__doc__)
    flags.add_argument("--worker", type=Path, help="the program in bench/worker (default: make a release build)")
    flags.add_argument("--concurrency", type=int, action="append", choices=JOBS, help="only this one; repeatable")
    args = flags.parse_args()
    program = args.semel or cargo_build("-p", "semel", "--no-default-features")
    drainer = args.worker or cargo_build("-p", "semel-bench-worker")
    servers.peers()
    if not args.rounds:
        return

    gc.disable()
    print(hardware())
    for concurrency in args.concurrency or JOBS:
        ours, theirs = (BATCH * scaled(jobs // BATCH) for jobs in JOBS[concurrency])
        runs: dict[str, Callable[[], float]] = {
            OURS: partial(worker, program, drainer, ours, concurrency),
            "BullMQ, appendfsync always (fsync)": partial(bullmq, "always", theirs, concurrency),
            "BullMQ, appendfsync everysec (no fsync)": partial(bullmq, "everysec", theirs, concurrency),
        }
        if concurrency == BATCH:
            runs["semel, raw protocol (fsync)"] = partial(raw, program, ours)
        unit = f"Jobs drained a second, concurrency {concurrency:,}"
        print(f"\n{ratio_table(unit, alternate(runs, args.rounds), OURS)}")


if __name__ == "__main__":
    main()
