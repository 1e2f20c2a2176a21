"""What an operation is, and what its record means for the next caller. No I/O."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal, NamedTuple, TypeAlias

from semel._values import Duration, dumps, milliseconds, plain
from semel.errors import Error, InvalidValueError
from semel.once.fingerprint import fingerprint

State: TypeAlias = Literal["running", "done", "retryable", "failed", "ambiguous"]
Decision: TypeAlias = Literal["anew", "again", "replay", "in-progress", "mismatch", "failed", "ambiguous"]

CODEC = "json"
MAX_RESULT_BYTES = 16 * 1024 * 1024
MAX_METADATA_BYTES = 64 * 1024


class Operation:
    """Something that must happen once. `request` is what it asks for, and tells a repeat from a reused key.

    `retention` is how long the outcome is remembered, or None for ever. `lease` is how long an owner may be silent.
    `takeover` runs an ambiguous operation again, so it is only for an effect that is safe to repeat.
    """

    def __init__(
        self,
        scope: str,
        key: str,
        request: object,
        *,
        retention: Duration | None = timedelta(days=7),
        lease: Duration = 30,
        takeover: bool = False,
        metadata: Mapping[str, str] | None = None,
    ) -> None:
        self.scope = checked("scope", scope, 512)
        self.key = checked("key", key, 2048)
        self.fingerprint = fingerprint(request)
        self.retention_ms = None if retention is None else milliseconds(retention, "retention", 1)
        self.lease_ms = milliseconds(lease, "lease", 1)
        self.takeover = takeover
        labels = plain(metadata or {}, "metadata")
        if not all(isinstance(value, str) for value in labels.values()):
            raise InvalidValueError("the values of metadata must be text")
        if sum(len((name + value).encode()) for name, value in labels.items()) > MAX_METADATA_BYTES:
            raise InvalidValueError(f"the metadata has more than {MAX_METADATA_BYTES} bytes")
        self.metadata = dumps(labels) if labels else None

    def __str__(self) -> str:
        return f"operation {dumps(self.key)} in scope {dumps(self.scope)}"


def checked(what: str, text: object, limit: int) -> str:
    if not isinstance(text, str):
        raise InvalidValueError(f"the {what} must be text, and is {text!r}")
    size = len(plain(text, what).encode())
    if not text.strip() or "\0" in text or size > limit:
        raise InvalidValueError(f"the {what} must have 1 to {limit} bytes, not all blank and without NUL")
    return str.__str__(text)


@dataclass(frozen=True)
class Outcome:
    value: Any
    """The result as JSON gives it back, the first time too, so that a replay never differs."""
    attempt: int
    replayed: bool


class Record(NamedTuple):
    """A row of `semel_operations`, and the database's time when it was read."""

    now_ms: int
    scope: str
    key: str
    stored_state: State
    attempt: int
    owner: int
    fingerprint: bytes
    provider_key: str | None
    codec: str
    result: bytes | None
    failure: str | None
    note: str | None
    metadata: str | None
    started_at_ms: int
    updated_at_ms: int
    lease_until_ms: int
    expires_at_ms: int | None

    @property
    def state(self) -> State:
        has_lapsed = self.stored_state == "running" and self.lease_until_ms <= self.now_ms
        return "ambiguous" if has_lapsed else self.stored_state

    @property
    def fence(self) -> tuple[object, ...]:
        return self.owner, self.attempt, self.stored_state, self.lease_until_ms


def decide(operation: Operation, record: Record) -> Decision:
    # Forgetting an open question would answer it with a blind retry.
    is_open = record.state in ("running", "ambiguous")
    if not is_open and record.expires_at_ms is not None and record.expires_at_ms <= record.now_ms:
        return "anew"
    if record.fingerprint != operation.fingerprint:
        return "mismatch"
    decisions: dict[State, Decision] = {
        "running": "in-progress",
        "done": "replay",
        "retryable": "again",
        "failed": "failed",
        "ambiguous": "again" if operation.takeover else "ambiguous",
    }
    return decisions[record.state]


def encode(value: object) -> bytes:
    result = dumps(plain(value, "result")).encode()
    if len(result) > MAX_RESULT_BYTES:
        raise InvalidValueError(f"the result has {len(result)} bytes, and the limit is 16 MiB; return a reference")
    return result


def replay(operation: Operation, record: Record) -> Outcome:
    check_codec(operation, record)
    return Outcome(json.loads(record.result or b""), record.attempt, replayed=True)


def check_codec(operation: Operation, record: Record) -> None:
    if record.codec != CODEC:
        raise MismatchError(f"{operation} stores its result with the codec {record.codec!r}, and Python has only JSON")


class InProgressError(Error):
    """Someone else is running the operation. Try again shortly."""


class MismatchError(Error):
    """The key was first used for another request."""


class StaleError(Error):
    """The attempt was resolved or taken over meanwhile, so its outcome was not stored."""


class UnrecordedError(Error):
    """The callback ended, and the database stayed away for a whole lease. The operation will be ambiguous."""
