"""What every benchmark driver shares: alternating runs, medians, ratio tables, memory, and a folder for peers."""

import argparse
import json
import math
import os
import platform
import socket
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

BENCH = Path(__file__).resolve().parent
REPOSITORY = BENCH.parent
RATIO_HEADING = "semel's ratio"
SCALE_VARIABLE = "SEMEL_BENCH_SCALE"


def parser(description: str | None) -> argparse.ArgumentParser:
    """Start the command line of a driver that runs the `semel` program."""
    flags = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    flags.add_argument("--semel", type=Path, help="the program to measure (default: make a release build)")
    flags.add_argument("--rounds", type=int, default=3, help="how often each contender runs (default: 3)")
    return flags


def run_parts(
    description: str | None, parts: Mapping[str, Callable[[Path, int], list[str]]], usual: Sequence[str]
) -> None:
    """Be a driver whose parts each take the program and the rounds, and return the targets that they missed."""
    flags = parser(description)
    flags.add_argument("parts", nargs="*", metavar="|".join(parts))
    args = flags.parse_args()
    if unknown := set(args.parts) - set(parts):
        flags.error(f"no such part: {', '.join(sorted(unknown))}")
    semel = args.semel or cargo_build("-p", "semel")
    print(hardware(), end="\n\n")
    if misses := [miss for name in args.parts or usual for miss in parts[name](semel, args.rounds)]:
        sys.exit("\n".join(f"missed: {miss}" for miss in misses))


def scaled(count: int) -> int:
    """Return a workload's size, which `SEMEL_BENCH_SCALE=0.01` shrinks to try a driver out."""
    return math.ceil(count * float(os.environ.get(SCALE_VARIABLE, 1)))


def log(message: str) -> None:
    """Report progress on stderr, which leaves stdout to the results."""
    print(message, file=sys.stderr, flush=True)


def cache(name: str) -> Path:
    """Return a folder that outlives the run, for an installed peer or generated input."""
    folder = Path(os.environ.get("SEMEL_BENCH_CACHE", REPOSITORY / "target" / "bench")) / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextmanager
def scratch() -> Iterator[Path]:
    """Yield an empty folder, with no earlier run's writes still waiting to be flushed.

    It is not in the system's temporary folder, which may be in memory, where fsync is free.
    """
    os.sync()
    with tempfile.TemporaryDirectory(dir=cache("scratch")) as folder:
        yield Path(folder)


def free_port() -> int:
    """Find a loopback port that nothing listens on."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def python_with(requirement: str) -> Path:
    """Return a Python that has packages from PyPI, with spaces between them, installing them on first use."""
    environment = cache("python") / requirement.replace("==", "-").replace(" ", "+")
    python = environment / "bin" / "python"
    if not (environment / "installed").exists():
        log(f"installing {requirement}")
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        install = ["-m", "pip", "install", "--quiet", *requirement.split()]
        subprocess.run([python, *install], check=True, stdout=sys.stderr)
        (environment / "installed").touch()
    return python


def conda_programs(package: str) -> Path:
    """Return the folder with a conda-forge package's programs, installing it on first use."""
    prefix = cache("conda") / package
    if not (prefix / "bin").exists():
        log(f"installing {package}")
        install = ["micromamba", "create", "--quiet", "--yes", "--prefix", str(prefix), "--channel", "conda-forge"]
        subprocess.run([*install, package], check=True, stdout=sys.stderr)
    return prefix / "bin"


def cargo_build(*selection: str) -> Path:
    """Build one program in release mode, for instance `cargo_build("-p", "semel")`, and return its path."""
    command = ["cargo", "build", "--release", "--message-format=json-render-diagnostics", *selection]
    messages = subprocess.run(command, cwd=REPOSITORY, check=True, stdout=subprocess.PIPE, text=True).stdout
    programs = [json.loads(line).get("executable") for line in messages.splitlines()]
    return Path([program for program in programs if program][-1])


def alternate(contenders: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """Run each contender once a round and return the median of its figures.

    Each round starts with another contender, so that neither drift nor a warm cache favours one.
    """
    names = list(contenders)
    figures: dict[str, list[float]] = {name: [] for name in names}
    for turn in range(rounds):
        first = turn % len(names)
        for name in names[first:] + names[:first]:
            figures[name].append(contenders[name]())
            log(f"  round {turn + 1}/{rounds}, {name}: {number(figures[name][-1])}")
    return {name: statistics.median(values) for name, values in figures.items()}


def number(value: float) -> str:
    """Format a figure with no more digits than a benchmark can support."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Lay out a Markdown table whose columns also line up in a terminal."""
    widths = [max(len(row[column]) for row in [header, *rows]) for column in range(len(header))]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


def ratio_table(unit: str, medians: Mapping[str, float], ours: str) -> str:
    """Tabulate rates, each with how many times faster `ours` is. `chart.py` draws these, titled by their unit."""
    rows = [
        [name, number(rate), "" if name == ours else f"{medians[ours] / rate:.2f}x"] for name, rate in medians.items()
    ]
    return table(["", unit, RATIO_HEADING], rows)


def cores() -> int:
    """Count the cores that this process may use."""
    return len(os.sched_getaffinity(0))


def hardware() -> str:
    """Describe the machine in one line."""
    model = _proc_field(Path("/proc/cpuinfo"), "model name") or platform.machine()
    memory_gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return f"{cores()} cores of {model}, {memory_gib:.0f} GiB, {platform.system()} {platform.release()}"


def peak_memory_mb(pid: int) -> float:
    """Return the most resident memory that a live process has held, or 0 once it has ended."""
    peak = _proc_field(Path(f"/proc/{pid}/status"), "VmHWM")
    return int(peak.split()[0]) * 1024 / 1e6 if peak else 0.0


def _proc_field(file: Path, name: str) -> str | None:
    try:
        lines = file.read_text().splitlines()
    except (FileNotFoundError, ProcessLookupError):
        return None
    return next((line.partition(":")[2].strip() for line in lines if line.startswith(name)), None)
