"""A connection to a broker that outlasts its sockets, and what a producer asks of it."""

import math
import os
import random
import ssl
import threading
import time
import uuid
from typing import Any, Self, Unpack

from semel._values import Duration, milliseconds
from semel.errors import FinalError, InvalidValueError, NotFoundError, RequestError, UnavailableError
from semel.queue import jobs
from semel.queue.jobs import JobOptions
from semel.queue.link import Call, Link, Message

_SILENCE_SECONDS = 60
_PARK_MS = 10_000
_PASSING = (
    "Internal server error",
    "Rate limit exceeded",
    "Storage is",
    "The broker is shutting down",
    "Too many requests",
)


class Broker:
    """A broker at `HOST:PORT`, by default that of SEMEL_BROKER. Threads may share it, and their commands share commits.

    Every command is safe to repeat, and is repeated for `patience` while the broker is away. `token` defaults to
    SEMEL_TOKEN, and TLS to what SEMEL_TLS and SEMEL_TLS_CA say.
    """

    def __init__(
        self,
        address: str | None = None,
        *,
        token: str | None = None,
        tls: ssl.SSLContext | None = None,
        patience: Duration = 30,
    ) -> None:
        self.address = os.environ.get("SEMEL_BROKER", "127.0.0.1:6789") if address is None else address
        host, _, port = self.address.rpartition(":")
        if not host or "/" in host or not port.isdecimal() or int(port) > 65535:
            raise InvalidValueError(f"a broker's address is HOST:PORT, such as 127.0.0.1:6789, not {self.address!r}")
        self._place = host.strip("[]"), int(port), tls or _tls_of_environment()
        self._token = os.environ.get("SEMEL_TOKEN") if token is None else token
        self._patience = milliseconds(patience, "patience") / 1000
        self._lock = threading.Lock()
        self._link: Link | None = None
        self._login: Call | None = None
        # What a new socket must say again.
        self._registrations: dict[str, Message] = {}

    def push(
        self, queue: str, data: object, *, name: str = "default", key: str | None = None, **options: Unpack[JobOptions]
    ) -> str:
        """Adds a job, and returns its id once it is on disk. Pushes with the same `key` within a day are one job."""
        fields = {{"attempts": "maxAttempts"}.get(option, option): it for option, it in jobs.fields(options).items()}
        fields["opKey"] = uuid.uuid4().hex if key is None else jobs.check_name("the key", key)
        command = {"cmd": "PUSH", "queue": jobs.check_queue(queue), "name": name, "data": jobs.payload(data, "data")}
        return str(self._ask(command | fields)["id"])

    def signal(self, job_id: str, name: str, data: object = None) -> None:
        """Ends a job's wait for `name`, or is kept until it waits. Raises `NotFoundError` if the job is gone."""
        self._ask({"cmd": "SignalJob", "id": job_id, "name": name, "data": jobs.payload(data, "data")})

    def result(self, job_id: str, timeout: Duration | None = None) -> Any:
        """Waits for what a job returns. Raises `FinalError` if it has failed for good, and `TimeoutError`."""
        ends_at = math.inf if timeout is None else time.monotonic() + milliseconds(timeout, "timeout") / 1000
        while True:
            park = int(min(max(ends_at - time.monotonic(), 0) * 1000, _PARK_MS))
            reply = self._ask({"cmd": "WaitJob", "id": job_id, "timeout": park})
            if reply.get("completed"):
                return jobs.received(reply.get("result"))
            if reply.get("failed"):
                cause = self._ask({"cmd": "GetJob", "id": job_id})["job"].get("failedReason")
                raise FinalError(f"job {job_id} has failed: {cause}")
            if time.monotonic() >= ends_at:
                raise TimeoutError(f"job {job_id} has not ended; `semel job why` says what holds it")

    def close(self) -> None:
        """Closes the socket. Another command opens a new one."""
        if self._link and self._link.pid == os.getpid():
            self._link.close(ConnectionError("the connection was closed"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _ask(self, command: Message, patience: float | None = None) -> Message:
        return self._answer(self._send(command), patience)

    def _send(self, command: Message) -> Call:
        with self._lock:
            # After a fork, the socket and its thread are the parent's.
            if self._link is None or self._link.failure or self._link.pid != os.getpid():
                self._link = Link(*self._place)
                self._login = self._link.send({"cmd": "Auth", "token": self._token}) if self._token else None
                for registration in list(self._registrations.values()):
                    self._link.send(registration)
            link = self._link
        return link.send(command)

    def _answer(self, call: Call, patience: float | None = None) -> Message:
        """Waits for the reply, and sends the command again for as long as the broker is away."""
        given_up_at, pause = None, 0.02
        while True:
            if not call.ended.acquire(timeout=_SILENCE_SECONDS):
                call.link.close(TimeoutError(f"it was silent for {_SILENCE_SECONDS} s"))
            if call.reply and call.reply.get("ok"):
                return call.reply
            cause = self._passing_cause(call)
            given_up_at = given_up_at or time.monotonic() + (self._patience if patience is None else patience)
            if time.monotonic() + pause > given_up_at:
                raise UnavailableError(f"the broker at {self.address} is away: {cause}")
            time.sleep(pause * random.uniform(0.5, 1))
            call, pause = self._send(call.command), min(2 * pause, 1)

    def _passing_cause(self, call: Call) -> str:
        """Raises what waiting cannot mend."""
        failure = call.link.failure
        if isinstance(failure, ssl.SSLCertVerificationError):
            raise RequestError(f"{self.address}: {failure}", "certificate")
        cause = str(call.reply.get("error")) if call.reply else str(failure) or type(failure).__name__
        if cause == "Not authenticated" or (self._login and (self._login.reply or {}).get("error") == "Invalid token"):
            self.close()
            raise RequestError(f"the broker at {self.address} wants a valid token", "unauthorized")
        if cause.startswith("Not permitted"):
            raise RequestError(cause, "forbidden")
        if call.reply and not cause.startswith(_PASSING):
            raise (NotFoundError(cause) if cause.startswith("Job not found") else RequestError(cause))
        return cause


def _tls_of_environment() -> ssl.SSLContext | None:
    """Where the program would encrypt, the token must not go out in the clear."""
    is_on = any(
        os.environ.get(name, "").lower() not in ("", "0", "false", "f", "no", "n", "off")
        for name in ("SEMEL_TLS", "SEMEL_TLS_CA", "SEMEL_TLS_INSECURE")
    )
    return ssl.create_default_context(cafile=os.environ.get("SEMEL_TLS_CA") or None) if is_on else None
