"""One socket to a broker, on which any number of threads have commands in flight."""

import asyncio
import contextlib
import itertools
import os
import ssl
import threading
from typing import Any, TypeAlias

import msgpack

from semel.errors import InvalidValueError

Message: TypeAlias = dict[str, Any]

_MAX_FRAME_BYTES = 64 * 1024 * 1024
_MAX_COMMAND_BYTES = 11 * 1024 * 1024
_CONNECT_SECONDS = 10


class Call:
    """A command that is on its way. It has no `reply` if its socket was lost."""

    __slots__ = ("command", "ended", "link", "reply")

    def __init__(self, link: "Link", command: Message) -> None:
        self.link, self.command = link, command
        self.reply: Message | None = None
        self.ended = threading.Lock()
        self.ended.acquire()


class Link:
    """A thread of its own does all reading and writing, as TLS needs. Whatever was sent while that thread was busy
    leaves in one write, and so shares one of the broker's commits."""

    def __init__(self, host: str, port: int, tls: ssl.SSLContext | None) -> None:
        self.pid = os.getpid()
        self.failure: Exception | None = None
        self._lock = threading.Lock()
        self._numbers = itertools.count()
        self._calls: dict[str, Call] = {}
        self._unsent: list[bytes] = []
        self._writer: asyncio.StreamWriter | None = None
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._run, args=(host, port, tls), name="semel-link", daemon=True).start()

    def send(self, command: Message) -> Call:
        call, number = Call(self, command), str(next(self._numbers))
        frame = msgpack.packb({**command, "reqId": number})
        if len(frame) > _MAX_COMMAND_BYTES:
            raise InvalidValueError(f"the value has about {len(frame)} bytes, and the limit is 10 MiB")
        with self._lock:
            if self.failure:
                call.ended.release()
                return call
            self._calls[number] = call
            self._unsent.append(len(frame).to_bytes(4) + frame)
            is_first = len(self._unsent) == 1
        if is_first:
            self._soon(self._flush)
        return call

    def close(self, cause: Exception) -> None:
        with self._lock:
            self.failure = self.failure or cause
            calls, self._calls = self._calls, {}
        for call in calls.values():
            call.ended.release()
        self._soon(self._flush)

    def _soon(self, callback: Any) -> None:
        # The loop is closed only after every call has been ended.
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(callback)

    def _flush(self) -> None:
        if self._writer and self.failure:
            self._writer.transport.abort()
        elif self._writer:
            with self._lock:
                frames, self._unsent = self._unsent, []
            self._writer.write(b"".join(frames))

    def _run(self, host: str, port: int, tls: ssl.SSLContext | None) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve(host, port, tls))

    async def _serve(self, host: str, port: int, tls: ssl.SSLContext | None) -> None:
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                reader, self._writer = await asyncio.open_connection(host, port, ssl=tls, limit=1 << 20)
            self._flush()
            while True:
                size = int.from_bytes(await reader.readexactly(4))
                if size > _MAX_FRAME_BYTES:
                    raise ConnectionError("the answer is not a broker's; check the port, and whether it has TLS")
                self._deliver(await reader.readexactly(size))
        except Exception as error:
            self.close(ConnectionError("it closed the connection") if isinstance(error, EOFError) else error)
            self._flush()

    def _deliver(self, frame: bytes) -> None:
        reply = msgpack.unpackb(frame, ext_hook=_extension, strict_map_key=False, unicode_errors="surrogateescape")
        with self._lock:
            call = self._calls.pop(reply.get("reqId"), None)
        if call:
            call.reply = reply
            call.ended.release()


def _extension(code: int, data: bytes) -> object:
    """Type 0 is JavaScript's `undefined`."""
    return None if code == 0 else msgpack.ExtType(code, data)
