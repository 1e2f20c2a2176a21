"""What an idempotent operation costs, beside the same business transaction without one.

The transaction is one INSERT and one UPDATE, synced to disk: one connection on SQLite, 16 on PostgreSQL. It runs
plain, as an operation among 100,000 stored records, and as one among 1,000,000, in alternating slices of one run.

    python3 bench/operations.py --postgres postgres://USER@HOST/DATABASE
"""

import argparse
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import common

FEW, MANY = 100_000, 1_000_000


@contextmanager
def load(program: Path, driver: str, address: str, records: int) -> Iterator[Callable[[str, float], float]]:
    """Start the load program on a database of that many records, and yield a way to ask it for a rate."""
    command = [str(program), driver, address, str(records)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        questions, answers = process.stdin, process.stdout
        if not questions or not answers or not answers.readline():
            raise SystemExit(f"the load program did not start on {driver}")

        def rate(mode: str, seconds: float) -> float:
            print(mode, seconds, file=questions, flush=True)
            return float(answers.readline())

        yield rate


def measure(program: Path, driver: str, addresses: list[str], rounds: int, seconds: float) -> list[str]:
    """Return one driver's row of the table."""
    common.log(f"{driver}: filling")
    with load(program, driver, addresses[0], FEW) as few, load(program, driver, addresses[1], MANY) as many:
        contenders: dict[str, Callable[[], float]] = {
            "plain": partial(few, "plain", seconds),
            "few": partial(few, "once", seconds),
            "many": partial(many, "once", seconds),
        }
        for warm_up in contenders.values():
            warm_up()
        plain, among_few, among_many = common.alternate(contenders, rounds).values()
    rates = map(common.number, [plain, among_few, among_many])
    return [driver, *rates, f"{among_few / plain:.2f}x", f"{among_many / among_few:.2f}x"]


@contextmanager
def scratch_database(server: str, name: str) -> Iterator[str]:
    """Yield the URL of a new database on the server, and drop it afterwards."""
    name = f"semel_bench_{name}_{os.getpid()}"
    subprocess.run(["psql", server, "--quiet", "--command", f"CREATE DATABASE {name}"], check=True)
    try:
        yield urlsplit(server)._replace(path=name).geturl()
    finally:
        subprocess.run(["psql", server, "--quiet", "--command", f"DROP DATABASE {name} WITH (FORCE)"], check=True)


def main() -> None:
    """Measure each driver and print the table."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--postgres", metavar="URL", help="needs psql, and a role that may create databases")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=1.0, help="the length of one slice")
    arguments = parser.parse_args()
    program = common.cargo_build("-p", "semel-once", "--bench", "overhead")
    row = partial(measure, program, rounds=arguments.rounds, seconds=arguments.seconds)

    # Not the system's temporary folder, which may be memory.
    with tempfile.TemporaryDirectory(dir=common.cache("operations")) as folder:
        rows = [row("rusqlite", [f"{folder}/few.db", f"{folder}/many.db"])]
    if arguments.postgres:
        with scratch_database(arguments.postgres, "few") as few, scratch_database(arguments.postgres, "many") as many:
            rows += [row(driver, [few, many]) for driver in ["tokio-postgres", "sqlx-postgres"]]

    print(common.hardware())
    header = ["a second", "plain", f"once, {FEW:,}", f"once, {MANY:,}", "once / plain", "many / few"]
    print(common.table(header, rows))


if __name__ == "__main__":
    main()
