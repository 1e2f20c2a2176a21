"""One run of a job. The broker has every rule of steps, and this only obeys its replies."""

import inspect
import itertools
import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

from semel._effects import Done, Resolution, check_is_sync, message_of, resolution
from semel._values import Duration, milliseconds
from semel.errors import Error, FinalError, NotFoundError, RequestError, RetryableError
from semel.queue import jobs
from semel.queue.broker import Broker
from semel.queue.link import Call, Message


class StepError(Error):
    """A step has failed. A replay raises it again, with the same text and without its `__cause__`."""

    def __init__(self, message: str, *, is_final: bool = False) -> None:
        super().__init__(message)
        # Private, because a replay does not know it, and a handler must not decide by it.
        self._is_final = is_final


@dataclass(frozen=True)
class Signal:
    data: Any


class Stop(BaseException):
    """Unwinds a handler that must not go on. `except Exception` lets it pass."""


class Job:
    """What a handler gets. The handler runs from the top each time, so whatever must not repeat belongs in a step."""

    def __init__(self, broker: Broker, job: Message, token: str) -> None:
        self.id: str = job["id"]
        self.name: str = job.get("name") or "default"
        self.data: Any = jobs.received(job.get("data"))
        self.attempt: int = job.get("attempts", 0) + 1
        self._broker = broker
        self._lease = {"id": self.id, "token": token}
        self._calls = itertools.count()
        self._lock = threading.Lock()
        self._unconfirmed: list[Call] = []
        self._threads_in_steps: set[int] = set()
        # How the run must end, whatever the handler makes of the exception that said so.
        self._verdict: Message | None = None

    def step(
        self,
        name: str,
        effect: Callable[[str], object],
        *,
        input: object = None,
        repeatable: bool = False,
        reconcile: Callable[[str], Resolution] | None = None,
        undo: Callable[[Any, str], object] | None = None,
    ) -> Any:
        """Runs `effect(provider_key)` once, and from then on returns its result, as JSON gives it back.

        The effect may raise `RetryableError` or `FinalError`. After any other exception, or a crash, it runs again if
        it is `repeatable`. Otherwise `reconcile(provider_key)` is asked, or the job waits for a person.
        If the job fails for good or is cancelled, `undo(result, provider_key)` runs.
        """
        for callback in effect, reconcile, undo:
            check_is_sync(callback)
        terms = {"repeatable": repeatable, "reconcile": reconcile is not None, "undo": undo is not None}
        step, reply = self._begin(name, {"input": jobs.payload(input, "input"), **terms})
        match reply["state"]:
            case "run":
                return self._perform(step, lambda: effect(reply["key"]))
            case "undo" if undo:
                self._perform(step, lambda: _check_has_run(undo(jobs.received(reply.get("result")), reply["key"])))
                self._stop(f"step {name} is undone")
            case "unknown" if reconcile:
                answer = resolution(self._inside_step(lambda: reconcile(reply["key"])))
                settled: Message = {"outcome": "not-done"}
                if isinstance(answer, Done):
                    settled = {"outcome": "done", "result": _result(answer.value)}
                self._obey(self._broker._send({"cmd": "SettleStep", **self._lease, "name": name, **settled}))
                self._stop(f"step {name} is reconciled")
        return self._replay(reply)

    def sleep(self, name: str, duration: Duration) -> None:
        """Goes on after `duration`, without holding a worker or spending an attempt."""
        self._replay(self._begin(name, {"sleep": milliseconds(duration, "a sleep")})[1])

    def wait(self, name: str, *, signal: str | None = None, timeout: Duration | None = None) -> Signal | None:
        """Goes on when the signal comes, which is called `name` by default. Returns None if the time ran out."""
        terms: Message = {"signal": name if signal is None else signal}
        if timeout is not None:
            terms["timeout"] = milliseconds(timeout, "timeout")
        reply = self._begin(name, terms)[1]
        data = self._replay(reply)
        return None if reply.get("timedOut") else Signal(data)

    def _begin(self, name: str, terms: Message) -> tuple[Message, Message]:
        if self._verdict:
            raise Stop
        if threading.get_ident() in self._threads_in_steps:
            raise Error(f"step {name!r} is inside another step, so it cannot replay")
        step = {**self._lease, "name": jobs.check_name("a step's name", name), "call": next(self._calls)}
        call = self._broker._send({"cmd": "BeginStep", **step, **terms})
        reply = None
        try:
            self._confirm()
            reply = self._obey(call)
        finally:
            # The step may have begun for all that the broker knows, and would then be in doubt for nothing.
            if reply is None:
                self._broker._send({"cmd": "EndStep", **step, "outcome": "failed", "error": "it was not started"})
        return step, reply

    def _inside_step(self, callback: Callable[[], object]) -> object:
        self._threads_in_steps.add(threading.get_ident())
        try:
            return callback()
        finally:
            self._threads_in_steps.remove(threading.get_ident())

    def _perform(self, step: Message, effect: Callable[[], object]) -> Any:
        try:
            result = _result(self._inside_step(effect))
        except BaseException as error:
            outcome = "failed" if isinstance(error, RetryableError | FinalError) else "unknown"
            message = message_of(error)
            self._obey(self._broker._send({"cmd": "EndStep", **step, "outcome": outcome, "error": message}))
            raise StepError(message, is_final=isinstance(error, FinalError)) from error
        # The reply is read when the next command is on its way, so the two share a round trip and a commit.
        call = self._broker._send({"cmd": "EndStep", **step, "outcome": "done", "result": result})
        with self._lock:
            self._unconfirmed.append(call)
        return jobs.received(result)

    def _confirm(self) -> None:
        with self._lock:
            while self._unconfirmed:
                self._obey(self._unconfirmed.pop(0))

    def _replay(self, reply: Message) -> Any:
        if reply["state"] == "failed":
            raise StepError(reply.get("error") or "")
        if reply["state"] != "done":
            self._stop(f"the broker said {reply['state']}")
        return jobs.received(reply.get("result"))

    def _obey(self, call: Call) -> Message:
        try:
            reply = self._broker._answer(call, math.inf)
        except (RequestError, NotFoundError) as error:
            if not str(error).startswith("Invalid or expired lock token"):
                is_misuse = str(error).startswith(("Step ", "Invalid step"))
                self._verdict = self._verdict or {"cmd": "FAIL", "error": str(error), "unrecoverable": is_misuse}
            self._stop(str(error))
        if reply.get("state") == "wait":
            self._stop(reply.get("reason") or "it waits")
        return reply

    def _stop(self, reason: str) -> NoReturn:
        self._verdict = self._verdict or {"cmd": "MoveToDelayed", "delay": 0, "reason": reason}
        raise Stop


def _check_has_run(answer: object) -> None:
    """What an undo returns is dropped, so a lambda around an `async def` would otherwise count as done."""
    if inspect.isawaitable(answer) or inspect.isgenerator(answer) or inspect.isasyncgen(answer):
        raise TypeError(f"the undo returned {answer!r} before it had run; pass a plain function")


def _result(value: object) -> Any:
    return jobs.sized(value, "result", jobs.MAX_STEP_BYTES)
