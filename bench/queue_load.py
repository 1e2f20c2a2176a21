"""Workloads for any broker that speaks wire protocol 3.

Requests are encoded before the clock starts, every reply is checked, and every job is accounted for.
"""

import os
import random
import re
import socket
import string
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import msgpack

BATCH = 1000
BATCHES_IN_FLIGHT = 2
PUSHES_IN_FLIGHT = 64
# The options of the job with a given number, in a batch.
KINDS: dict[str, Callable[[int], dict[str, object]]] = {
    "plain": lambda _: {},
    "keyed": lambda index: {"customId": f"id-{index}", "uniqueKey": f"key-{index}"},
    "grouped": lambda index: {"groupId": f"group-{index % BATCH}"},
    "keyed and grouped": lambda index: KINDS["keyed"](index) | KINDS["grouped"](index),
}

_OK = b"\xa2ok\xc3"
_ID_KEY = re.compile(rb"\xa2id(?:\xd9(.)|([\xa0-\xbf]))", re.DOTALL)
_LETTERS = random.Random(1)
# A one-key map holding 95 characters is exactly 100 bytes of MessagePack.
_PAYLOADS = [{"p": "".join(_LETTERS.choices(string.ascii_letters, k=95))} for _ in range(1024)]


def frame(**message: object) -> bytes:
    """Encode one request."""
    body: bytes = msgpack.packb(message)
    return len(body).to_bytes(4, "big") + body


def _decode(body: bytes) -> dict[str, Any]:
    reply: dict[str, Any] = msgpack.unpackb(body, ext_hook=lambda _code, _data: None)
    return reply


def _check(body: bytes) -> bytes:
    if _OK not in body and _decode(body).get("ok") is not True:
        raise RuntimeError(f"the broker refused a request: {_decode(body)}")
    return body


class Connection:
    """A blocking connection to a broker on loopback."""

    def __init__(self, port: int) -> None:
        """Connect."""
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=120)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.send = self.socket.sendall
        self._buffer = bytearray()
        self._chunk = memoryview(bytearray(1 << 20))
        self._ready: list[bytes] = []

    def replies(self) -> list[bytes]:
        """Block until at least one whole frame is here, and return all that are."""
        bodies, self._ready = self._ready, []
        buffer = self._buffer
        while not bodies:
            size = self.socket.recv_into(self._chunk)
            if not size:
                raise ConnectionError("the broker closed the connection")
            buffer += self._chunk[:size]
            at, have = 0, len(buffer)
            while have - at >= 4:
                end = at + 4 + int.from_bytes(buffer[at : at + 4], "big")
                if end > have:
                    break
                bodies.append(bytes(buffer[at + 4 : end]))
                at = end
            del buffer[:at]
        return bodies

    def reply(self) -> bytes:
        """Return the next reply, which must be a success."""
        first, *self._ready = self.replies()
        return _check(first)

    def call(self, cmd: str, **fields: object) -> dict[str, Any]:
        """Send one request and decode its reply."""
        self.send(frame(cmd=cmd, reqId="call", **fields))
        return _decode(self.reply())

    def pipeline(self, frames: Sequence[bytes], window: int) -> None:
        """Keep `window` requests in flight until all are answered."""
        sent = done = 0
        while done < len(frames):
            upto = min(len(frames), done + window)
            if upto > sent:
                self.send(b"".join(frames[sent:upto]))
                sent = upto
            for body in self.replies():
                _check(body)
                done += 1


@dataclass
class Load:
    """The workloads, on one queue of one broker. Each returns jobs a second, unless it says otherwise."""

    port: int
    durable: bool = True
    queue: str = ""
    kind: str = "plain"

    def __post_init__(self) -> None:
        """Connect, and choose a new queue unless one was named."""
        self.queue = self.queue or f"load-{os.urandom(4).hex()}"
        self.connection = Connection(self.port)

    def count(self, state: str) -> int:
        """Return how many of the queue's jobs are in `state`."""
        return int(self.connection.call("GetJobCounts", queue=self.queue)["counts"][state])

    def push(self, jobs: int) -> float:
        """Push jobs one to a request."""
        return self._timed_pushes(self._pushes(jobs), PUSHES_IN_FLIGHT, jobs)

    def push_in_turn(self, jobs: int) -> float:
        """Push jobs one to a request, each after the reply to the last."""
        return self._timed_pushes(self._pushes(jobs), 1, jobs)

    def push_batches(self, jobs: int) -> float:
        """Push jobs a thousand to a request."""
        return self._timed_pushes(self.batches(jobs), BATCHES_IN_FLIGHT, jobs)

    def fill(self, jobs: int) -> None:
        """Push any multiple of a thousand jobs, untimed."""
        self.connection.pipeline(self.batches(BATCH) * (jobs // BATCH), BATCHES_IN_FLIGHT)

    def lifecycle(self, jobs: int) -> float:
        """Push jobs in batches, then pull and acknowledge as many."""
        frames = self.batches(jobs)
        start = time.perf_counter()
        self.push_and_drain(frames, jobs)
        return jobs / (time.perf_counter() - start)

    def push_and_drain(self, frames: Sequence[bytes], jobs: int) -> None:
        """Send the pushes, then pull and acknowledge in batches, each acknowledgement together with the next pull."""
        self.connection.pipeline(frames, BATCHES_IN_FLIGHT)
        pull = frame(cmd="PULLB", reqId="pull", queue=self.queue, count=BATCH, owner="load", lockTtl=120_000)
        seen: set[str] = set()
        delivered = 0
        self.connection.send(pull)
        pending = 1
        while pending:
            body = self.connection.reply()
            pending -= 1
            if b"\xa4pull" not in body[:32] + body[-32:] and _decode(body).get("reqId") != "pull":
                continue
            ids, tokens = leases(body)
            if not ids:
                continue
            seen.update(ids)
            delivered += len(ids)
            requests = [frame(cmd="ACKB", reqId=f"a{delivered}", ids=ids, tokens=tokens)]
            if delivered < jobs:
                requests.append(pull)
            self.connection.send(b"".join(requests))
            pending += len(requests)
        if not len(seen) == delivered == jobs:
            raise RuntimeError(f"{jobs} jobs were due, but there were {delivered} deliveries of {len(seen)} jobs")

    def latency(self, samples: int) -> list[float]:
        """Return the sorted times, in milliseconds, from a push until a waiting worker has the job."""
        worker = Connection(self.port)
        pull = frame(cmd="PULL", reqId="pull", queue=self.queue, owner="load", timeout=30_000)
        warm_up, times = 100, []
        for push in self._pushes(warm_up + samples):
            worker.send(pull)
            time.sleep(0.002)  # Lets the long poll park.
            start = time.perf_counter()
            self.connection.send(push)
            body = worker.reply()
            times.append((time.perf_counter() - start) * 1000)
            self.connection.reply()
            pulled = _decode(body)
            worker.call("ACK", id=pulled["job"]["id"], token=pulled["token"])
        return sorted(times[warm_up:])

    def _timed_pushes(self, frames: Sequence[bytes], window: int, jobs: int) -> float:
        before = self.count("waiting")
        start = time.perf_counter()
        self.connection.pipeline(frames, window)
        rate = jobs / (time.perf_counter() - start)
        if (added := self.count("waiting") - before) != jobs:
            raise RuntimeError(f"{jobs} jobs were pushed, but {added} are waiting")
        return rate

    def _job(self, index: int) -> dict[str, object]:
        job: dict[str, object] = {"name": "j", "data": _PAYLOADS[index % len(_PAYLOADS)], **KINDS[self.kind](index)}
        return job | {"durable": True} if self.durable else job

    def _pushes(self, jobs: int) -> list[bytes]:
        return [frame(cmd="PUSH", reqId=str(index), queue=self.queue, **self._job(index)) for index in range(jobs)]

    def batches(self, jobs: int) -> list[bytes]:
        """Encode the `PUSHB` requests for `jobs` jobs."""
        return [
            frame(cmd="PUSHB", reqId=str(at), queue=self.queue, jobs=[self._job(at + n) for n in range(BATCH)])
            for at in range(0, jobs, BATCH)
        ]


def leases(body: bytes) -> tuple[list[str], list[str]]:
    """Return the ids and tokens of a `PULLB` reply. Building its job maps would make Python the bottleneck."""
    reader = msgpack.Unpacker(ext_hook=lambda _code, _data: None)
    reader.feed(body)
    ids, tokens = [], []
    for _ in range(reader.read_map_header()):
        key, start = reader.unpack(), reader.tell()
        if key == "tokens":
            tokens = reader.unpack()
            continue
        reader.skip()
        if key == "jobs":
            for hit in _ID_KEY.finditer(body, start, reader.tell()):
                size = hit[1][0] if hit[1] else hit[2][0] & 31
                ids.append(body[hit.end() : hit.end() + size].decode(errors="replace"))
    if len(ids) != len(tokens):
        ids = [entry["id"] for entry in _decode(body)["jobs"]]
    return ids, tokens
