#!/usr/bin/env python3
"""Measure `semel import`: its time and memory for a tenth of a million jobs, and for a million.

    bench/moving.py                  from bunqueue's SQLite file
    bench/moving.py --postgres URL   also from its PostgreSQL tables, and between semel's own stores

A real bunqueue takes 1,000 jobs and runs a third of them, and SQL then multiplies its rows under new ids.
Exits 1 if an import takes over a minute, or if ten times the jobs take over half as much memory again.
"""

import json
import os
import sqlite3
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path

import postgres
import queue_servers
from common import cargo_build, hardware, log, number, parser, peak_memory_mb, scaled, scratch, table
from queue_load import Connection

SEEDS = 1000
MOST_SECONDS = 60
MOST_GROWTH = 1.5


def seed(db: Path | str) -> None:
    """Leave in a stopped bunqueue jobs that wait, are delayed, have completed with a result, or are dead."""
    with queue_servers.bunqueue(db) as server:
        connection = Connection(server.port)
        data = {"to": "ada@example.com", "subject": "Your invoice", "lines": list(range(20))}
        for turn in range(10):
            job = {"name": "send", "data": data, "maxAttempts": 1, "delay": 86_400_000 if turn == 9 else 0}
            connection.call("PUSHB", queue=f"queue-{turn % 4}", jobs=[job] * (SEEDS // 10))
        for turn in range(SEEDS // 3):
            pulled = connection.call("PULL", queue=f"queue-{turn % 4}", owner="bench", timeout=5000)
            verdict = "ACK" if turn % 30 else "FAIL"
            connection.call(verdict, id=pulled["job"]["id"], token=pulled["token"], result={"sent": True}, error="no")
        connection.socket.close()
        server.process.terminate()
        server.process.wait()


def bunqueue_file(file: Path, copies: int) -> None:
    """Make a file with `copies` times the seeds. Each copy's ids sort after the last's, as later jobs' do."""
    seed(file)
    with closing(sqlite3.connect(file)) as db:
        for name, key in [("jobs", "id"), ("job_results", "job_id"), ("dlq", "job_id")]:
            columns = [row[1] for row in db.execute(f"PRAGMA table_info({name})") if (name, row[1]) != ("dlq", "id")]
            values = ", ".join(f"printf('%08x', ?1) || substr({key}, 9)" if it == key else it for it in columns)
            db.execute(f"CREATE TEMP TABLE seeds AS SELECT * FROM {name}")
            insert = f"INSERT INTO {name} ({', '.join(columns)}) SELECT {values} FROM seeds"
            db.executemany(insert, [(0x1000_0000 + copy,) for copy in range(1, copies)])
            db.execute("DROP TABLE seeds")
        db.commit()


def bunqueue_tables(url: str, copies: int) -> None:
    """Do the same in a database."""
    seed(url)
    script = ""
    for name, key in [("bunqueue_jobs", "id"), ("bunqueue_completions", "job_id")]:
        script += f"""
            CREATE TEMP TABLE seeds AS SELECT * FROM {name};
            DO $$ BEGIN FOR copy IN 1..{copies - 1} LOOP
                CREATE TEMP TABLE IF NOT EXISTS next (LIKE {name}); TRUNCATE next; INSERT INTO next TABLE seeds;
                UPDATE next SET {key} = to_hex({0x1000_0000} + copy) || substr({key}, 9);
                INSERT INTO {name} TABLE next; COMMIT;
            END LOOP; END $$;
            DROP TABLE IF EXISTS seeds, next; VACUUM ANALYZE {name};"""
    psql = ["psql", "-Xq", "-v", "ON_ERROR_STOP=1", url]
    subprocess.run(psql, input=f"SET client_min_messages = warning; {script}", text=True, check=True)


def run_import(semel: Path, source: Path | str, target: Path | str, jobs: int) -> tuple[float, float, float]:
    """Return the seconds, the CPU seconds and the peak memory in MB of an import that must bring `jobs` jobs."""
    start, peak = time.perf_counter(), 0.0
    with subprocess.Popen([semel, "import", source, "--db", target, "--json"], stdout=subprocess.PIPE) as process:
        # The peak that `wait4` gives would be at least this program's own.
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            peak = max(peak, peak_memory_mb(process.pid))
            time.sleep(0.01)
        seconds, (_, status, usage), (report, _) = time.perf_counter() - start, ended, process.communicate()
    states = ["waiting", "delayed", "waiting_children", "completed", "failed"]
    if status or sum(json.loads(report)["target"][state] for state in states) != jobs:
        raise RuntimeError(f"the import did not bring {jobs} jobs: {report!r}")
    return seconds, usage.ru_utime + usage.ru_stime, peak


def measure(semel: Path, server: str | None, copies: int, rounds: int) -> dict[str, list[float]]:
    """Return the medians of each kind of import, at one size."""
    figures: dict[str, list[tuple[float, float, float]]] = {}
    with scratch() as folder, ExitStack() as sources:
        log(f"making {copies * SEEDS:,} jobs")
        bunqueue_file(folder / "bunqueue.db", copies)
        if server:
            tables = sources.enter_context(postgres.database(server))
            bunqueue_tables(tables, copies)
        for _ in range(rounds):
            with scratch() as new, ExitStack() as targets:
                moves: list[tuple[str, Path | str, Path | str]]
                moves = [("bunqueue's file to a file", folder / "bunqueue.db", new / "first.db")]
                if server:
                    first, second = (targets.enter_context(postgres.database(server)) for _ in range(2))
                    moves += [
                        ("bunqueue's tables to PostgreSQL", tables, first),
                        ("semel's file to PostgreSQL", new / "first.db", second),
                        ("semel on PostgreSQL to a file", second, new / "second.db"),
                    ]
                for name, source, target in moves:
                    figures.setdefault(name, []).append(run_import(semel, source, target, copies * SEEDS))
                    log(f"  {name}: {number(figures[name][-1][0])} s")
    return {name: [statistics.median(column) for column in zip(*runs, strict=True)] for name, runs in figures.items()}


def main() -> None:
    """Print a row for each kind of import and size."""
    flags = parser(__doc__)
    flags.add_argument("--postgres", metavar="URL", help="a server on which databases may be created")
    args = flags.parse_args()
    semel, sizes = args.semel or cargo_build("-p", "semel"), [scaled(100), scaled(1000)]
    small, large = (measure(semel, args.postgres, copies, args.rounds) for copies in sizes)
    rows = [
        [name, f"{copies * SEEDS:,}", *map(number, figures[name])]
        for name in large
        for copies, figures in zip(sizes, [small, large], strict=True)
    ]
    print(hardware(), table(["", "Jobs", "Seconds", "CPU seconds", "Peak MB"], rows), sep="\n\n")
    misses = [f"{name} took over {MOST_SECONDS} s" for name in large if large[name][0] > MOST_SECONDS]
    misses += [f"the memory of {name} grew" for name in large if large[name][2] > MOST_GROWTH * small[name][2]]
    if misses:
        sys.exit("\n".join(f"missed: {miss}" for miss in misses))


if __name__ == "__main__":
    main()
