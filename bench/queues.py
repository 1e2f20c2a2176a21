#!/usr/bin/env python3
"""Compare `semel serve` with bunqueue and BullMQ, on 100-byte jobs.

    bench/queues.py peers                  every workload, every peer in each of its modes
    bench/queues.py backlog --waiting N    memory, restart time and rate with N jobs waiting
    bench/queues.py postgres               one and two brokers beside bunqueue on one PostgreSQL server

Needs the `msgpack` package, npm and redis-server; `postgres` needs PostgreSQL installed.
Every run starts a new server on new storage.
"""

import gc
import json
import statistics
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import postgres
import queue_servers as servers
from common import (
    BENCH,
    alternate,
    cache,
    cargo_build,
    hardware,
    log,
    number,
    parser,
    peak_memory_mb,
    ratio_table,
    scaled,
    scratch,
    table,
)
from queue_load import BATCH, Load


def whole_batches(jobs: int) -> int:
    """Scale a workload's size, keeping it a multiple of a batch."""
    return scaled(jobs // BATCH) * BATCH


OURS = "semel (fsync)"
# Jobs a run, and what the result counts.
RATES = {
    "lifecycle": (whole_batches(30_000), "Jobs pushed, pulled and acknowledged a second"),
    "push_batches": (whole_batches(30_000), "Jobs pushed a second, in batches of 1,000"),
    "push": (scaled(10_000), "Single pushes a second, 64 in flight"),
    "push_in_turn": (scaled(2_000), "Single pushes a second, one at a time"),
}
LATENCY_SAMPLES = scaled(500)
BACKLOG_JOBS = whole_batches(100_000)

# Runs a workload of some size on a new server. The result is a rate, or for `latency` a list of times.
Contender = Callable[[str, int], Any]


def contenders(program: Path) -> dict[str, Contender]:
    """Name every broker and mode by what it does before it replies."""

    def semel(workload: str, jobs: int) -> object:
        with scratch() as folder, servers.semel(program, folder / "q.db") as server:
            return getattr(Load(server.port), workload)(jobs)

    def bunqueue(workload: str, jobs: int, *, durable: bool) -> object:
        with scratch() as folder, servers.bunqueue(folder / "q.db") as server:
            return getattr(Load(server.port, durable), workload)(jobs)

    def bullmq(workload: str, jobs: int, *, appendfsync: str) -> object:
        with scratch() as folder, servers.redis(folder, appendfsync) as server:
            command = ["node", str(BENCH / "bullmq_load.cjs"), str(server.port), workload, str(jobs)]
            return json.loads(subprocess.run(command, cwd=servers.peers(), check=True, stdout=subprocess.PIPE).stdout)

    return {
        OURS: semel,
        "BullMQ, appendfsync always (fsync)": partial(bullmq, appendfsync="always"),
        "BullMQ, appendfsync everysec (no fsync)": partial(bullmq, appendfsync="everysec"),
        "bunqueue (no fsync)": partial(bunqueue, durable=False),
        "bunqueue, durable (no fsync)": partial(bunqueue, durable=True),
    }


def compare_peers(program: Path, workloads: list[str], rounds: int) -> None:
    """Print a table for each workload."""
    everyone = contenders(program)
    for workload in workloads:
        log(workload)
        if workload == "latency":
            compare_latency(everyone, rounds)
            continue
        jobs, unit = RATES[workload]
        medians = alternate({name: partial(run, workload, jobs) for name, run in everyone.items()}, rounds)
        print(f"\n{ratio_table(unit, medians, OURS)}")


def compare_latency(everyone: dict[str, Contender], rounds: int) -> None:
    """Print the median, over the rounds, of each round's p50 and p99."""
    p50s: dict[str, list[float]] = {name: [] for name in everyone}

    def p99(name: str) -> float:
        times: list[float] = everyone[name]("latency", LATENCY_SAMPLES)
        p50s[name].append(statistics.median(times))
        return times[len(times) * 99 // 100]

    p99s = alternate({name: partial(p99, name) for name in everyone}, rounds)
    rows = [[name, number(statistics.median(p50s[name])), number(p99s[name])] for name in everyone]
    print(f"\nFrom a push until a waiting worker has the job\n\n{table(['', 'p50, ms', 'p99, ms'], rows)}")


def measure_backlog(program: Path, waiting: int, rounds: int) -> None:
    """Run the lifecycle on a queue that holds `waiting` jobs, restarting with kill -9 each round, and on an empty one."""
    db = cache("backlog") / f"{waiting}.db"
    with servers.semel(program, db) as server:
        load = Load(server.port, queue="backlog")
        load.fill(waiting - load.count("waiting"))
        memory = [peak_memory_mb(server.process.pid)]
    restarts = []

    def full() -> float:
        start = time.perf_counter()
        with servers.semel(program, db) as server:
            load = Load(server.port, queue="backlog")
            pulled = load.connection.call("PULL", queue="backlog", owner="load")
            restarts.append(time.perf_counter() - start)
            load.connection.call("MoveToWait", id=pulled["job"]["id"], token=pulled["token"])
            rate = load.lifecycle(BACKLOG_JOBS)
            memory.append(peak_memory_mb(server.process.pid))
            return rate

    rates = alternate({"full": full, "empty": partial(contenders(program)[OURS], "lifecycle", BACKLOG_JOBS)}, rounds)
    if rounds:
        header = ["Waiting", "File, MB", "Peak memory, MB", "Restart to first job, ms", "Jobs/s", "Of an empty queue"]
        figures = [waiting, db.stat().st_size / 1e6, max(memory), max(restarts) * 1000, rates["full"]]
        print(f"\n{table(header, [[*map(number, figures), format(rates['full'] / rates['empty'], '.0%')]])}")


def _lifecycle_at(port: int, jobs: int, start: float) -> float:
    """Run the lifecycle from the moment `start`, and return the moment it ended."""
    gc.disable()
    load = Load(port)
    frames = load.batches(jobs)
    time.sleep(start - time.time())
    load.push_and_drain(frames, jobs)
    return time.time()


def compare_on_postgres(program: Path, url: str, rounds: int) -> None:
    """Run the lifecycle from one client, as for the other tables, and from two clients on one broker and on two."""

    def semel(brokers: int, clients: int, jobs: int = RATES["lifecycle"][0]) -> float:
        with ExitStack() as stack:
            db = stack.enter_context(postgres.database(url))
            ports = [stack.enter_context(servers.semel(program, db)).port for _ in range(brokers)]
            pool, start = stack.enter_context(ProcessPoolExecutor(clients)), time.time() + 0.5
            ends = [pool.submit(_lifecycle_at, ports[n % brokers], jobs, start) for n in range(clients)]
            return clients * jobs / (max(end.result() for end in ends) - start)

    def bunqueue() -> float:
        with postgres.database(url) as db, servers.bunqueue(db) as server:
            return Load(server.port, durable=False).lifecycle(whole_batches(10_000))

    runs: dict[str, Callable[[], float]] = {
        OURS: partial(semel, 1, 1),
        "bunqueue (fsync)": bunqueue,
        "semel, two clients of one broker": partial(semel, 1, 2),
        "semel, two clients of two brokers": partial(semel, 2, 2),
    }
    unit = "Jobs pushed, pulled and acknowledged a second, on PostgreSQL"
    print(f"\n{ratio_table(unit, alternate(runs, rounds), OURS)}")


def main() -> None:
    """Run the comparison that the command line names."""
    flags = parser(__doc__)
    commands = flags.add_subparsers(dest="command", required=True)
    commands.add_parser("peers").add_argument("--workload", action="append", choices=[*RATES, "latency"])
    commands.add_parser("backlog").add_argument("--waiting", type=int, default=whole_batches(1_000_000))
    commands.add_parser("postgres")
    args = flags.parse_args()

    program = args.semel or cargo_build("-p", "semel", "--no-default-features")
    gc.disable()
    print(hardware())
    if args.command == "peers":
        compare_peers(program, args.workload or [*RATES, "latency"], args.rounds)
    elif args.command == "backlog":
        measure_backlog(program, args.waiting, args.rounds)
    else:
        with postgres.server() as url:
            compare_on_postgres(program, url, args.rounds)


if __name__ == "__main__":
    main()
