"""Three-step workflows from the Python worker, beside DBOS for Python on the same PostgreSQL.

    python3 bench/workflows.py

The time runs from the first start of a workflow until the last one's result is committed. Both sides commit each step
with an fsync, and get one Python process for each core. semel's time includes its pushes, and its broker shares those
cores. DBOS runs in each of its styles, and the target is against the fastest.
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from functools import partial
from pathlib import Path

import common
import postgres
import queue_servers

PACKAGES = "dbos==3.9.0 msgpack"
TARGET = 5
OURS = "semel, 64 threads a process"
DBOS = {
    "DBOS, called on 2 threads a process": ("threads", 2),
    "DBOS, called on 8 threads a process": ("threads", 8),
    "DBOS, called on 64 threads a process": ("threads", 64),
    "DBOS, called in 16 tasks a process": ("asyncio", 16),
    "DBOS, through its queue": ("queue", 8),
}


def rate(python: Path, mode: str, address: str, workflows: int, concurrency: int) -> float:
    """Return the workflows a second of all processes together."""
    share = -(-workflows // common.cores())
    command = [str(python), str(common.BENCH / "workflow_load.py"), mode, address, str(share), str(concurrency)]
    environment = {**os.environ, "PYTHONPATH": str(common.REPOSITORY / "python")}

    def expect(process: "subprocess.Popen[str]", word: str) -> None:
        if not process.stdout or (line := process.stdout.readline().strip()) != word:
            raise SystemExit(f"{mode}: expected {word!r}, and got {line!r}")

    def go_on(word: str) -> None:
        for process in processes:
            print(file=process.stdin, flush=True)
        for process in processes:
            expect(process, word)

    processes: list[subprocess.Popen[str]] = []
    with ExitStack() as stack:
        for _ in range(common.cores()):
            process = subprocess.Popen(
                command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
            expect(process, "warm")
        started = time.perf_counter()
        go_on("done")
        seconds = time.perf_counter() - started
        go_on("right")
    return share * len(processes) / seconds


def main() -> None:
    """Measure each contender on a new database, and print the table."""
    flags = common.parser(__doc__)
    flags.add_argument("--postgres", metavar="URL", help="a server to create databases on (default: start one)")
    args = flags.parse_args()
    python, program = common.python_with(PACKAGES), args.semel or common.cargo_build("-p", "semel")

    def ours() -> float:
        with postgres.database(server) as url, queue_servers.semel(program, url) as broker:
            return rate(python, "semel", f"127.0.0.1:{broker.port}", common.scaled(10_000), 64)

    def theirs(mode: str, concurrency: int) -> float:
        with postgres.database(server) as url:
            return rate(python, mode, url.replace("postgres:", "postgresql:", 1), common.scaled(2000), concurrency)

    contenders: dict[str, Callable[[], float]] = {OURS: ours}
    contenders |= {name: partial(theirs, *style) for name, style in DBOS.items()}
    with nullcontext(args.postgres) if args.postgres else postgres.server() as server:
        medians = common.alternate(contenders, args.rounds)
    print(common.hardware(), end="\n\n")
    print(common.ratio_table("Three-step workflows a second", medians, OURS))
    if (ratio := medians[OURS] / max(medians[name] for name in DBOS)) < TARGET:
        sys.exit(f"missed: {ratio:.2f}x the fastest DBOS, and the target is {TARGET}x")


if __name__ == "__main__":
    main()
