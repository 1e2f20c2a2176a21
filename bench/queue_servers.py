"""Throwaway brokers for the queue benchmarks, all on loopback."""

import os
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from common import cache, free_port, log

PEERS = ["bunqueue@2.9.5", "bun", "bullmq@6.9", "ioredis"]


@dataclass
class Server:
    """A running server."""

    port: int
    process: "subprocess.Popen[bytes]"


def peers() -> Path:
    """Return the folder that holds bunqueue and BullMQ, installing them on first use."""
    folder = cache("queue-peers")
    if not (folder / "node_modules").exists():
        log(f"installing {' '.join(PEERS)}")
        subprocess.run(["npm", "install", "--silent", "--prefix", folder, *PEERS], check=True)
    return folder


@contextmanager
def semel(program: Path, db: Path | str, *flags: str) -> Iterator[Server]:
    """Run `semel serve`, with its defaults but for `flags`, on a file or a PostgreSQL URL."""
    port = free_port()
    with _running([program, "serve", "--db", db, "--listen", f"127.0.0.1:{port}", *flags], port) as server:
        yield server


@contextmanager
def bunqueue(db: Path | str) -> Iterator[Server]:
    """Run bunqueue on a file or a PostgreSQL URL, with its request-rate cap lifted."""
    port, modules = free_port(), peers() / "node_modules"
    settings = {"HOST": "127.0.0.1", "TCP_PORT": str(port), "HTTP_PORT": str(free_port())}
    settings["RATE_LIMIT_MAX_REQUESTS"] = "1000000000"
    if isinstance(db, Path):
        settings["BUNQUEUE_DATA_PATH"] = str(db)
    else:
        settings |= {"BUNQUEUE_STORAGE_DRIVER": "postgres", "BUNQUEUE_POSTGRES_URL": db}
    with _running([modules / ".bin/bun", modules / "bunqueue/dist/main.js"], port, settings) as server:
        yield server


@contextmanager
def redis(folder: Path, appendfsync: str) -> Iterator[Server]:
    """Run Redis with an append-only file."""
    port = free_port()
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--dir", str(folder), "--save", ""]
    with _running([*command, "--appendonly", "yes", "--appendfsync", appendfsync], port) as server:
        yield server


@contextmanager
def _running(command: Sequence[str | Path], port: int, settings: Mapping[str, str] | None = None) -> Iterator[Server]:
    environment = {**os.environ, **(settings or {})}
    process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        while not _listening(port):
            if process.poll() is not None:
                raise RuntimeError(f"{command[0]} ended with status {process.returncode} before it listened")
            time.sleep(0.002)
        yield Server(port, process)
    finally:
        process.kill()
        process.wait()


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
