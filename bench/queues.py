#!/usr/bin/env python3
"""Compare `semel serve` with bunqueue and BullMQ, on 100-byte jobs.

    bench/queues.py peers                  every workload, every peer in each of its modes
    bench/queues.py backlog --waiting N    memory, restart time and rate with N jobs waiting
    bench/queues.py postgres               one and two brokers beside bunqueue on one PostgreSQL server
    bench/queues.py distant                plain, keyed and grouped jobs beside bunqueue, with PostgreSQL 2 ms away
    bench/queues.py earlier PROGRAM        the lifecycle beside that of another build of semel

Exits 1 if a target is missed. Needs the `msgpack` package, npm and redis-server; `postgres` and `distant` need
PostgreSQL.
Every run starts a new server on new storage, except that a backlog is filled once and kept under target/bench.
"""

import gc
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, nullcontext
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
from queue_load import BATCH, KINDS, Load


def whole_batches(jobs: int) -> int:
    """Scale a workload's size, keeping it a multiple of a batch."""
    return scaled(jobs // BATCH) * BATCH


OURS = "semel (fsync)"
SYNCING_PEER = "BullMQ, appendfsync always (fsync)"
# Jobs a run, and what the result counts.
RATES = {
    "lifecycle": (whole_batches(30_000), "Jobs pushed, pulled and acknowledged a second"),
    "push_batches": (whole_batches(30_000), "Jobs pushed a second, in batches of 1,000"),
    "push": (scaled(10_000), "Single pushes a second, 64 in flight"),
    "push_in_turn": (scaled(2_000), "Single pushes a second, one at a time"),
}
LATENCY_SAMPLES = scaled(500)
BACKLOG_JOBS = whole_batches(100_000)

# The least ratio for a workload, and to which peer. `None` is the fastest one, in any of its modes.
LEAST_RATIOS = {"lifecycle": (5.0, None), "push_batches": (3.0, None), "push": (1.5, SYNCING_PEER)}
MOST_MEMORY_MB, MOST_RESTART_SECONDS, LEAST_SHARE_WITH_BACKLOG = 150, 1.0, 0.7
LEAST_RATIO_ON_POSTGRES, LEAST_SHARE_WITH_TWO_BROKERS = 5.0, 0.8
LEAST_RATIO_AT_A_DISTANCE, LEAST_SHARE_OF_EARLIER = 10.0, 0.95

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
        SYNCING_PEER: partial(bullmq, appendfsync="always"),
        "BullMQ, appendfsync everysec (no fsync)": partial(bullmq, appendfsync="everysec"),
        "bunqueue (no fsync)": partial(bunqueue, durable=False),
        "bunqueue, durable (no fsync)": partial(bunqueue, durable=True),
    }


def compare_peers(program: Path, workloads: list[str], rounds: int) -> Iterator[str]:
    """Print a table for each workload, and yield the targets that were missed."""
    everyone = contenders(program)
    for workload in workloads:
        log(workload)
        if workload == "latency":
            yield from compare_latency(everyone, rounds)
            continue
        jobs, unit = RATES[workload]
        medians = alternate({name: partial(run, workload, jobs) for name, run in everyone.items()}, rounds)
        print(f"\n{ratio_table(unit, medians, OURS)}")
        if workload in LEAST_RATIOS:
            least, peer = LEAST_RATIOS[workload]
            peer = peer or max(medians.keys() - {OURS}, key=medians.__getitem__)
            if medians[OURS] < least * medians[peer]:
                yield f"{workload} is under {least:g} times {peer}"


def compare_latency(everyone: dict[str, Contender], rounds: int) -> Iterator[str]:
    """Print the median, over the rounds, of each round's p50 and p99."""
    p50s: dict[str, list[float]] = {name: [] for name in everyone}

    def p99(name: str) -> float:
        times: list[float] = everyone[name]("latency", LATENCY_SAMPLES)
        p50s[name].append(statistics.median(times))
        return times[len(times) * 99 // 100]

    p99s = alternate({name: partial(p99, name) for name in everyone}, rounds)
    rows = [[name, number(statistics.median(p50s[name])), number(p99s[name])] for name in everyone]
    print(f"\nFrom a push until a waiting worker has the job\n\n{table(['', 'p50, ms', 'p99, ms'], rows)}")
    if p99s[OURS] >= p99s[SYNCING_PEER]:
        yield f"the p99 is no lower than that of {SYNCING_PEER}"


def measure_backlog(program: Path, waiting: int, rounds: int) -> Iterator[str]:
    """Run the lifecycle on a queue of `waiting` jobs, after a kill -9 each round, and on an empty one."""
    db = cache("backlog") / f"{waiting}.db"
    with servers.semel(program, db) as server:
        load = Load(server.port, queue="backlog")
        load.fill(waiting - load.count("waiting"))
        memory = [peak_memory_mb(server.process.pid)]
    if not rounds:
        log(f"filled, in {number(memory[0])} MB of memory")
        return
    restarts = []

    def full() -> float:
        os.sync()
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
    share = rates["full"] / rates["empty"]
    header = ["Waiting", "File, MB", "Peak memory, MB", "Restart to first job, ms", "Jobs/s", "Of an empty queue"]
    figures = [waiting, db.stat().st_size / 1e6, max(memory), max(restarts) * 1000, rates["full"]]
    print(f"\n{table(header, [[*map(number, figures), f'{share:.0%}']])}")
    if max(memory) >= MOST_MEMORY_MB:
        yield f"{waiting:,} waiting jobs take {MOST_MEMORY_MB} MB or more"
    if max(restarts) > MOST_RESTART_SECONDS:
        yield f"a restart with {waiting:,} waiting jobs takes over {MOST_RESTART_SECONDS:g} s"
    if share < LEAST_SHARE_WITH_BACKLOG:
        yield f"the rate with {waiting:,} waiting jobs is under {LEAST_SHARE_WITH_BACKLOG:.0%} of an empty queue's"


def _lifecycle_at(port: int, jobs: int, start: float) -> float:
    """Run the lifecycle from the moment `start`, and return the moment it ended."""
    gc.disable()
    load = Load(port)
    frames = load.batches(jobs)
    time.sleep(start - time.time())
    load.push_and_drain(frames, jobs)
    return time.time()


def compare_on_postgres(program: Path, url: str, rounds: int) -> Iterator[str]:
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

    peer, shared, spread = "bunqueue (fsync)", "semel, two clients of one broker", "semel, two clients of two brokers"
    runs: dict[str, Callable[[], float]] = {
        OURS: partial(semel, 1, 1),
        peer: bunqueue,
        shared: partial(semel, 1, 2),
        spread: partial(semel, 2, 2),
    }
    rates = alternate(runs, rounds)
    unit = "Jobs pushed, pulled and acknowledged a second, on PostgreSQL"
    print(f"\n{ratio_table(unit, {name: rates[name] for name in (OURS, peer)}, OURS)}")
    rows = [[name, number(rates[name]), f"{rates[name] / rates[shared]:.0%}"] for name in (shared, spread)]
    print(f"\n{table(['', 'Jobs/s', 'Of one broker'], rows)}")
    if rates[OURS] < LEAST_RATIO_ON_POSTGRES * rates[peer]:
        yield f"the lifecycle on PostgreSQL is under {LEAST_RATIO_ON_POSTGRES:g} times {peer}"
    if rates[spread] < LEAST_SHARE_WITH_TWO_BROKERS * rates[shared]:
        yield f"two brokers do under {LEAST_SHARE_WITH_TWO_BROKERS:.0%} of what one does"


def compare_at_a_distance(program: Path, url: str, rounds: int) -> Iterator[str]:
    """Run the lifecycle with each kind of job, both brokers reaching PostgreSQL through the same slow link."""

    def semel(kind: str) -> float:
        with postgres.database(link) as db, servers.semel(program, db) as server:
            return Load(server.port, kind=kind).lifecycle(RATES["lifecycle"][0])

    def bunqueue(kind: str) -> float:
        with postgres.database(link) as db, servers.bunqueue(db) as server:
            return Load(server.port, durable=False, kind=kind).lifecycle(whole_batches(3_000))

    peer = "bunqueue (fsync)"
    with postgres.distant(url) as link:
        slow, direct = (number(postgres.round_trip_ms(way)) for way in (link, url))
        print(f"\nA round trip to PostgreSQL takes {slow} ms through the link, and {direct} ms without it.")
        for kind in KINDS:
            log(kind)
            rates = alternate({OURS: partial(semel, kind), peer: partial(bunqueue, kind)}, rounds)
            unit = f"{kind.capitalize()} jobs a second, with PostgreSQL {postgres.DISTANCE_MS} ms away"
            print(f"\n{ratio_table(unit, rates, OURS)}")
            if rates[OURS] < LEAST_RATIO_AT_A_DISTANCE * rates[peer]:
                yield f"{kind} jobs at a distance are under {LEAST_RATIO_AT_A_DISTANCE:g} times {peer}"


def compare_with_earlier(program: Path, earlier: Path, rounds: int) -> Iterator[str]:
    """Run the lifecycle on two builds of semel in turn."""
    builds = {"This build": program, "The earlier build": earlier}
    runs = {name: partial(contenders(build)[OURS], "lifecycle", BACKLOG_JOBS) for name, build in builds.items()}
    rates = alternate(runs, rounds)
    now, before = rates.values()
    rows = [[name, number(rate), f"{rate / before:.1%}"] for name, rate in rates.items()]
    print(f"\n{table(['', RATES['lifecycle'][1], 'Of the earlier'], rows)}")
    if now < LEAST_SHARE_OF_EARLIER * before:
        yield f"the lifecycle is under {LEAST_SHARE_OF_EARLIER:.0%} of its earlier rate"


def main() -> None:
    """Run the comparison that the command line names."""
    flags = parser(__doc__)
    commands = flags.add_subparsers(dest="command", required=True)
    commands.add_parser("peers").add_argument("--workload", action="append", choices=[*RATES, "latency"])
    commands.add_parser("backlog").add_argument("--waiting", type=int, default=1_000_000, help="--rounds 0 only fills")
    commands.add_parser("earlier").add_argument("program", type=Path, help="the build to compare with")
    on_postgres = {"postgres": compare_on_postgres, "distant": compare_at_a_distance}
    for name in on_postgres:
        commands.add_parser(name).add_argument("url", nargs="?", help="a server to use (default: start one)")
    args = flags.parse_args()

    program = args.semel or cargo_build("-p", "semel", "--no-default-features")
    gc.disable()
    print(hardware())
    if args.command == "peers":
        misses = list(compare_peers(program, args.workload or [*RATES, "latency"], args.rounds))
    elif args.command == "backlog":
        misses = list(measure_backlog(program, whole_batches(args.waiting), args.rounds))
    elif args.command == "earlier":
        misses = list(compare_with_earlier(program, args.program, args.rounds))
    else:
        with nullcontext(args.url) if args.url else postgres.server() as url:
            misses = list(on_postgres[args.command](program, url, args.rounds))
    if misses:
        sys.exit("\n".join(f"missed: {miss}" for miss in misses))


if __name__ == "__main__":
    main()
