"""A throwaway PostgreSQL server on loopback, and throwaway databases on any server."""

import os
import re
import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import slow_link
from common import free_port

DISTANCE_MS = 2


@contextmanager
def server() -> Iterator[str]:
    """Yield the URL of a new server with default settings, so every commit is synced. Needs `pg_config`."""
    programs = Path(subprocess.check_output(["pg_config", "--bindir"], text=True).strip())
    # PostgreSQL refuses to run as root. /var/tmp is on a disk, and every user can reach it.
    user = "nobody" if os.geteuid() == 0 else None
    run = partial(subprocess.run, check=True, user=user, cwd="/", stdout=subprocess.DEVNULL)
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        if user:
            shutil.chown(folder, user)
        data, port = f"--pgdata={folder}/data", free_port()
        run([programs / "initdb", data, "--auth=trust", "--username=postgres", "--encoding=UTF8", "--no-locale"])
        options = f"-p {port} -c listen_addresses=127.0.0.1 -c unix_socket_directories="
        run([programs / "pg_ctl", "start", data, "--wait", f"--log={folder}/log", "--options", options])
        try:
            yield f"postgres://postgres@127.0.0.1:{port}/postgres"
        finally:
            run([programs / "pg_ctl", "stop", data, "--mode=immediate"])


@contextmanager
def database(server_url: str) -> Iterator[str]:
    """Yield the URL of a new, empty database on a server, and drop it afterwards. Needs `psql`."""
    name = f"semel_bench_{os.urandom(4).hex()}"
    psql = ["psql", "--quiet", server_url, "--command"]
    subprocess.run([*psql, f"CREATE DATABASE {name}"], check=True)
    try:
        yield urlsplit(server_url)._replace(path=name).geturl()
    finally:
        subprocess.run([*psql, f"DROP DATABASE {name} WITH (FORCE)"], check=True)


@contextmanager
def distant(server_url: str) -> Iterator[str]:
    """Yield a URL that reaches the same server `DISTANCE_MS` later in each direction."""
    url = urlsplit(server_url)
    with slow_link.proxy((url.hostname or "127.0.0.1", url.port or 5432), DISTANCE_MS) as port:
        user, at, _ = url.netloc.rpartition("@")
        yield url._replace(netloc=f"{user}{at}127.0.0.1:{port}").geturl()


def round_trip_ms(url: str) -> float:
    """Return the median time of an empty query, as `psql` measures it."""
    script, environment = "\\timing on\n" + "SELECT;\n" * 100, {**os.environ, "LC_ALL": "C"}
    timings = subprocess.check_output(["psql", "--no-psqlrc", url], input=script, env=environment, text=True)
    return statistics.median(map(float, re.findall(r"Time: ([\d.]+) ms", timings)))
