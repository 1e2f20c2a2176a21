#!/usr/bin/env python3
"""Put a million workflows to sleep, and report the broker's memory as they gather.

    bench/sleepers.py                     on SQLite
    bench/sleepers.py --postgres URL      on PostgreSQL

Each job finishes one step, and then sleeps for a day or waits for a signal. After a tenth of them the broker's caches
are full, so any further growth belongs to the jobs. Exits 1 if that is more than 16 bytes a job. In the end the broker
is killed and started again, and two jobs are woken and must replay their step. Needs the `msgpack` package.
"""

import sys
import time
from contextlib import ExitStack

import postgres
import queue_servers as servers
from common import cargo_build, hardware, log, number, parser, peak_memory_mb, scaled, scratch, table
from queue_load import BATCH, Connection, Load, frame, leases

JOBS = 1_000_000
MOST_BYTES_A_JOB = 16
DAY_MS = 86_400_000


def put_to_sleep(load: Load) -> list[str]:
    """Push a batch of jobs and take each to its sleep or, every other one, to its wait. Return their ids."""
    load.fill(BATCH)
    load.connection.send(frame(cmd="PULLB", queue=load.queue, count=BATCH, owner="w", lockTtl=600_000))
    ids, tokens = leases(load.connection.reply())
    frames = []
    for index, (job, token) in enumerate(zip(ids, tokens, strict=True)):
        lease = {"id": job, "token": token}
        wait: dict[str, object] = {"signal": "paid", "timeout": DAY_MS} if index % 2 else {"sleep": DAY_MS}
        frames += [
            frame(cmd="BeginStep", **lease, name="charge", call=1, undo=True),
            frame(cmd="EndStep", **lease, name="charge", call=1, outcome="done", result=job),
            frame(cmd="BeginStep", **lease, name="rest", call=2, **wait),
            frame(cmd="MoveToDelayed", **lease, delay=0),
        ]
    load.connection.pipeline(frames, BATCH)
    return ids


def wake(broker: Connection, queue: str, sleeper: str, waiter: str) -> None:
    """Wake a job of each kind, and check that its step replays."""
    broker.call("Promote", id=sleeper)
    broker.call("SignalJob", id=waiter, name="paid")
    for job in (sleeper, waiter):
        token = broker.call("PULL", queue=queue, owner="w")["token"]
        if broker.call("BeginStep", id=job, token=token, name="charge", call=1, undo=True)["result"] != job:
            raise RuntimeError(f"the step of {job} did not replay")


def main() -> None:
    """Print the peak memory after each tenth of the jobs, and after a restart."""
    flags = parser(__doc__)
    flags.add_argument("--postgres", metavar="URL", help="a server to use in place of SQLite")
    args = flags.parse_args()
    program = args.semel or cargo_build("-p", "semel", "--no-default-features")
    batches = -(-scaled(JOBS) // (10 * BATCH))
    print(hardware(), end="\n\n")

    peaks: dict[int, float] = {}
    with ExitStack() as stack:
        folder = stack.enter_context(scratch())
        db = stack.enter_context(postgres.database(args.postgres)) if args.postgres else folder / "q.db"
        with servers.semel(program, db) as server:
            load = Load(server.port)
            for tenth in range(1, 11):
                for _ in range(batches):
                    ids = put_to_sleep(load)
                asleep = tenth * batches * BATCH
                if (found := load.count("delayed")) != asleep:
                    raise RuntimeError(f"{found} jobs are asleep, not {asleep}")
                peaks[asleep] = peak_memory_mb(server.process.pid)
                log(f"  {asleep:,} asleep: {number(peaks[asleep])} MB")
        start = time.perf_counter()
        with servers.semel(program, db) as server:
            wake(Connection(server.port), load.queue, ids[0], ids[1])
            took, restarted = time.perf_counter() - start, peak_memory_mb(server.process.pid)

    few, half, many = (tenths * batches * BATCH for tenths in (1, 5, 10))
    rows = [[f"{jobs:,}", number(peaks[jobs])] for jobs in (few, half, many)]
    rows.append([f"{many:,}, after a restart", number(restarted)])
    growth = (peaks[many] - peaks[few]) * 1e6 / (many - few)
    print(table(["Sleeping jobs", "Peak memory, MB"], rows))
    print(f"\nThat is {growth:.1f} bytes for each further job. Restart to first replay: {number(took * 1000)} ms.")
    if many >= JOBS and growth > MOST_BYTES_A_JOB:
        sys.exit(f"missed: a sleeping job costs {growth:.0f} bytes of memory")


if __name__ == "__main__":
    main()
