"""What an idempotent operation costs, beside the same business transaction without one.

The transaction is one INSERT and one UPDATE, synced to disk: one connection on SQLite, 16 on PostgreSQL. It runs
plain, as an operation among 100,000 stored records, and as one among 1,000,000, in alternating slices of one run.

    python3 bench/operations.py
"""

import argparse
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path

import common
import postgres

FEW, MANY = common.scaled(100_000), common.scaled(1_000_000)
POSTGRES_DRIVERS = ["tokio-postgres", "sqlx-postgres"]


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


def main() -> None:
    """Measure each driver and print the table."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--postgres", metavar="URL", help="a server to create databases on (default: start one)")
    parser.add_argument("--program", type=Path, help="the load program (default: make a release build)")
    parser.add_argument("--only", choices=["sqlite", "postgres"], help="measure one database")
    parser.add_argument("--rounds", type=int, default=9, help="how many slices each contender gets (default: 9)")
    parser.add_argument("--seconds", type=float, default=1.0, help="the length of one slice (default: 1)")
    arguments = parser.parse_args()
    program = arguments.program or common.cargo_build("-p", "semel-once", "--bench", "overhead")
    if arguments.rounds == 0:
        return
    row = partial(measure, program, rounds=arguments.rounds, seconds=arguments.seconds)

    rows = []
    if arguments.only != "postgres":
        with common.scratch() as folder:
            rows.append(row("rusqlite", [f"{folder}/few.db", f"{folder}/many.db"]))
    if arguments.only != "sqlite":
        with (
            nullcontext(arguments.postgres) if arguments.postgres else postgres.server() as server,
            postgres.database(server) as few,
            postgres.database(server) as many,
        ):
            rows += [row(driver, [few, many]) for driver in POSTGRES_DRIVERS]

    print(common.hardware())
    header = ["a second", "plain", f"once, {FEW:,}", f"once, {MANY:,}", "once / plain", "many / few"]
    print(common.table(header, rows))


if __name__ == "__main__":
    main()
