"""Becoming an operation's owner, in either mode."""

import secrets
import uuid
from dataclasses import dataclass
from typing import Any

from semel._database import Database, statement
from semel.errors import AmbiguousError, FinalError
from semel.once.rules import CODEC, InProgressError, MismatchError, Operation, Outcome, Record, decide, replay


@dataclass(frozen=True)
class Lease:
    """One attempt's ownership of an operation."""

    provider_key: str
    """The idempotency key for the provider: a UUID that stays the same across retries, restarts and takeovers."""
    attempt: int
    owner: int

    @property
    def fence(self) -> tuple[object, ...]:
        return self.owner, self.attempt, "running", None


def run(database: Database, name: str, operation: Operation, *parameters: object) -> Any:
    return database.run(statement(database.dialect, name), operation.scope, operation.key, *parameters)


def read(database: Database, operation: Operation) -> Record | None:
    return next(map(Record._make, run(database, "read", operation).fetchall()), None)


def in_progress(operation: Operation) -> InProgressError:
    return InProgressError(f"{operation} is in progress; try again shortly")


def mismatch(operation: Operation) -> MismatchError:
    return MismatchError(f"{operation} was first used for another request")


def claim(database: Database, operation: Operation, *, is_leased: bool) -> Lease | Outcome:
    def entry(lease: Lease, note: str | None = None) -> tuple[object, ...]:
        claimed = ("running", lease.attempt, lease.owner, operation.fingerprint, lease.provider_key or None)
        return *claimed, CODEC, None, note, operation.metadata, operation.retention_ms, operation.lease_ms

    lease = Lease(str(uuid.uuid4()) if is_leased else "", 1, secrets.randbits(64) - 2**63)
    if run(database, "insert", operation, *entry(lease)).rowcount:
        return lease
    # A rival's claim is invisible until it commits.
    record = read(database, operation)
    if record is None:
        raise in_progress(operation)
    match decide(operation, record):
        case "anew":
            provider_key, note = lease.provider_key, None
        case "again":
            provider_key, note = record.provider_key or lease.provider_key, record.note
        case "replay":
            return replay(operation, record)
        case "in-progress":
            raise in_progress(operation)
        case "mismatch":
            raise mismatch(operation)
        case "failed":
            raise FinalError(record.failure or "")
        case "ambiguous":
            raise AmbiguousError(f"{operation} may or may not have had its effect; reconcile or resolve it")
    lease = Lease(provider_key, record.attempt + 1, lease.owner)
    if not run(database, "replace", operation, *entry(lease, note), *record.fence).rowcount:
        raise in_progress(operation)
    return lease
