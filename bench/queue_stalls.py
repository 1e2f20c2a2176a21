#!/usr/bin/env python3
"""Send the largest legal command for each limit of the manual, and report how long another client waited.

    bench/queue_stalls.py                          on SQLite
    bench/queue_stalls.py --postgres [URL]         on PostgreSQL, 2 ms away in each direction
    bench/queue_stalls.py --only flows             one case; give it again for more

The other client pushes and reads in a queue of its own, one request at a time. Every case has a new broker on new
storage, and runs once. Exits 1 if that client waits for a second. Needs the `msgpack` package.
"""

import gc
import multiprocessing
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from multiprocessing.connection import Connection as Pipe
from pathlib import Path

import postgres
import queue_servers as servers
from common import cargo_build, hardware, log, number, parser, peak_memory_mb, scratch, table
from queue_limits import CASES, Case
from queue_load import Connection

MOST_WAIT_SECONDS = 1.0


def _bystander(port: int, pipe: Pipe) -> None:
    """Work until a message comes, and answer it with the longest wait."""
    connection, longest = Connection(port), 0.0
    connection.call("PUSH", queue="bystander", data=0)
    connection.call("Count", queue="bystander")
    pipe.send(None)
    while not longest or not pipe.poll(0.005):
        for command in ("PUSH", "Count"):
            start = time.perf_counter()
            connection.call(command, queue="bystander", data=0)
            longest = max(longest, time.perf_counter() - start)
    pipe.send(longest)


def run(program: Path, db: Path | str, case: Case) -> Iterator[tuple[str, list[float]]]:
    """Yield each step's name, with the bystander's longest wait and the step's time in seconds, and the memory."""
    with servers.semel(program, db, "--allow-private-webhooks") as server:
        for step in case(Connection(server.port)):
            ours, theirs = multiprocessing.Pipe()
            bystander = multiprocessing.get_context("fork").Process(target=_bystander, args=(server.port, theirs))
            bystander.daemon = True
            bystander.start()
            theirs.close()
            ours.recv()
            start = time.perf_counter()
            step.run()
            took = time.perf_counter() - start
            ours.send(None)
            yield step.name, [ours.recv(), took, peak_memory_mb(server.process.pid)]
            bystander.join()


@contextmanager
def _file() -> Iterator[Path]:
    with scratch() as folder:
        yield folder / "q.db"


def main() -> None:
    """Run the chosen cases, and print one row for each of their steps."""
    flags = parser(__doc__)
    flags.add_argument("--postgres", nargs="?", const="", metavar="URL", help="a server to use (default: start one)")
    flags.add_argument("--only", action="append", choices=CASES)
    args = flags.parse_args()
    program = args.semel or cargo_build("-p", "semel", "--no-default-features")
    gc.disable()
    print(hardware())

    rows, misses = [], []
    with ExitStack() as stack:
        storage: Callable[[], AbstractContextManager[Path | str]] = _file
        if args.postgres is not None:
            url = stack.enter_context(nullcontext(args.postgres) if args.postgres else postgres.server())
            distant = stack.enter_context(postgres.distant(url))
            print(f"\nA round trip to PostgreSQL takes {number(postgres.round_trip_ms(distant))} ms.")
            storage = partial(postgres.database, distant)
        for name in args.only or CASES:
            with storage() as db:
                for step, (wait, took, memory) in run(program, db, CASES[name]):
                    rows.append([step, *map(number, [wait * 1000, took * 1000, memory])])
                    log(f"  {name}: {', '.join(rows[-1])}")
                    if wait >= MOST_WAIT_SECONDS:
                        misses.append(f"missed: {step} holds others up for {wait:.1f} s")
            gc.collect()
    print(f"\n{table(['Command', 'Another client waits, ms', 'It takes, ms', 'Peak memory so far, MB'], rows)}")
    if misses:
        sys.exit("\n".join(misses))


if __name__ == "__main__":
    main()
