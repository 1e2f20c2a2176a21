"""Pulls jobs, runs a handler for each on a thread, and keeps their leases."""

import contextlib
import logging
import math
import os
import signal
import socket
import threading
import time
import traceback
import uuid
from collections.abc import Callable, Iterator
from queue import SimpleQueue

from semel._effects import check_is_sync, message_of
from semel._values import Duration, milliseconds
from semel.errors import Error, FinalError, InvalidValueError, UnavailableError
from semel.queue import jobs
from semel.queue.broker import Broker
from semel.queue.job import Job, StepError, Stop
from semel.queue.link import Message

log = logging.getLogger("semel")

# A pull is always awaited, as its jobs would be stranded otherwise, so this is how long a stop may take.
_POLL_MS = 1000
_PRESENCE_SECONDS = 10
MAX_CONCURRENCY = 1000


class Worker:
    """Runs `handler(job)` for the jobs of a queue, on `concurrency` threads. What it returns is the job's result.

    An exception fails the attempt, and `FinalError` the job. `lease` is how long a dead worker keeps its jobs.
    """

    def __init__(
        self,
        broker: Broker,
        queue: str,
        handler: Callable[[Job], object],
        *,
        concurrency: int = 1,
        lease: Duration = 30,
    ) -> None:
        check_is_sync(handler)
        if not 1 <= concurrency <= MAX_CONCURRENCY:
            raise InvalidValueError(f"concurrency must be from 1 to {MAX_CONCURRENCY}")
        self._broker, self._queue, self._handler = broker, jobs.check_queue(queue), handler
        self._concurrency, self._lease_ms = concurrency, milliseconds(lease, "lease", 100)
        self._held: set[Job] = set()
        self._changed = threading.Condition()
        self._is_stopping = False

    def stop(self) -> None:
        """Has `run` return once the jobs in hand are done. Any thread may call it."""
        self._is_stopping = True

    def run(self, *, until_empty: bool = False) -> None:
        """Works through any outage of the broker, until `stop`, or with `until_empty` until no job can be pulled.

        On the main thread, SIGINT and SIGTERM stop it, and a second signal has its usual effect.
        """
        name = f"python-{os.getpid()}-{uuid.uuid4().hex[:8]}"
        registration: Message = {"cmd": "RegisterWorker", "workerId": name, "name": name, "queues": [self._queue]}
        registration |= {"concurrency": self._concurrency, "pid": os.getpid(), "hostname": socket.gethostname()}
        arrived: SimpleQueue[Job | None] = SimpleQueue()
        threads = [threading.Thread(target=self._work, args=[arrived], daemon=True) for _ in range(self._concurrency)]
        ended = threading.Event()
        self._broker._registrations[name] = registration
        self._broker._send(registration)
        try:
            for thread in *threads, threading.Thread(target=self._beat, args=[name, ended], daemon=True):
                thread.start()
            with self._stopping_on_signals():
                try:
                    self._pull(name, arrived, until_empty)
                except Error:
                    self._drain()
                    raise
                self._drain()
        finally:
            ended.set()
            for _ in threads:
                arrived.put(None)
            del self._broker._registrations[name]
        with contextlib.suppress(Error):
            self._broker._ask({"cmd": "UnregisterWorker", "workerId": name}, patience=0)

    def _drain(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._held)

    def _pull(self, name: str, arrived: SimpleQueue[Job | None], until_empty: bool) -> None:
        command = {"cmd": "PULLB", "queue": self._queue, "owner": name, "lockTtl": self._lease_ms}
        was_away = False
        while True:
            with self._changed:
                self._changed.wait_for(lambda: len(self._held) < self._concurrency)
                held = len(self._held)
            if self._is_stopping:
                return
            wanted = {"count": self._concurrency - held, "timeout": 0 if until_empty else _POLL_MS}
            try:
                # Only a worker that is to end by itself gives up.
                reply = self._broker._ask(command | wanted, patience=None if until_empty else 1)
            except UnavailableError as error:
                if until_empty:
                    raise
                log.log(logging.DEBUG if was_away else logging.WARNING, "%s; trying on", error)
                was_away = True
                continue
            was_away = False
            pulled = [Job(self._broker, *it) for it in zip(reply["jobs"], reply.get("tokens") or [], strict=True)]
            with self._changed:
                self._held.update(pulled)
                if until_empty and not pulled:
                    if not held:
                        return
                    if len(self._held) == held:
                        self._changed.wait(_POLL_MS / 1000)
            for job in pulled:
                arrived.put(job)

    def _work(self, arrived: SimpleQueue[Job | None]) -> None:
        while job := arrived.get():
            try:
                self._settle(job, self._outcome(job))
            except Error as error:
                log.warning("the broker did not take the outcome of job %s: %s", job.id, error)
            finally:
                with self._changed:
                    self._held.remove(job)
                    self._changed.notify()

    def _outcome(self, job: Job) -> Message:
        try:
            return {"cmd": "ACK", "result": jobs.sized(self._handler(job), "result", jobs.MAX_JOB_BYTES)}
        except Stop:
            return {"cmd": "MoveToDelayed", "delay": 0}
        except BaseException as error:
            log.warning("attempt %d of job %s failed", job.attempt, job.id, exc_info=True)
            is_final = isinstance(error, FinalError) or (isinstance(error, StepError) and error._is_final)
            stack = "".join(traceback.format_exception(error))[-60_000:].encode(errors="replace").decode()
            return {"cmd": "FAIL", "error": message_of(error), "stack": stack.splitlines(), "unrecoverable": is_final}

    def _settle(self, job: Job, outcome: Message) -> None:
        """An outcome that is dropped would get its job charged as stalled, so this outlasts any outage."""
        call = self._broker._send((job._verdict or outcome) | job._lease)
        while job._unconfirmed:
            with contextlib.suppress(Stop):
                job._confirm()
        self._broker._answer(call, math.inf)

    def _beat(self, name: str, ended: threading.Event) -> None:
        interval, shown_at = min(self._lease_ms / 3000, _PRESENCE_SECONDS / 2), time.monotonic()
        while not ended.wait(interval):
            with self._changed:
                leases = [job._lease for job in self._held]
            try:
                if leases:
                    ids, tokens = ([lease[field] for lease in leases] for field in ("id", "token"))
                    self._broker._ask({"cmd": "JobHeartbeatB", "ids": ids, "tokens": tokens}, patience=interval)
                if time.monotonic() - shown_at >= _PRESENCE_SECONDS:
                    shown_at = time.monotonic()
                    self._broker._ask({"cmd": "Heartbeat", "id": name, "activeJobs": len(leases)}, patience=0)
            except Error as error:
                log.debug("a heartbeat failed: %s", error)
                # After a long silence the broker has forgotten the worker, and schedules may need one.
                if not isinstance(error, UnavailableError) and (again := self._broker._registrations.get(name)):
                    self._broker._send(again)

    @contextlib.contextmanager
    def _stopping_on_signals(self) -> Iterator[None]:
        is_main = threading.current_thread() is threading.main_thread()
        earlier = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if is_main}

        def restore() -> None:
            for number, handler in earlier.items():
                signal.signal(number, handler)

        def on_signal(*_: object) -> None:
            self.stop()
            restore()

        for number in earlier:
            signal.signal(number, on_signal)
        try:
            yield
        finally:
            restore()
