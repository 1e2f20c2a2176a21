"""Effects that no rollback can undo."""

import contextlib
import json
import logging
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import TypeAlias

from semel._database import Connection, Database, DatabaseError, wrap
from semel._effects import MAX_MESSAGE_BYTES, Done, Resolution, check_is_sync, message_of, resolution
from semel.errors import FinalError, RetryableError
from semel.once import rules
from semel.once.claim import Lease, claim, in_progress, mismatch, read, run
from semel.once.rules import Operation, Outcome, Record, StaleError, State, UnrecordedError

Connect: TypeAlias = Callable[[], AbstractContextManager[Connection]]
"""Opens a connection that nobody else uses, as `lambda: sqlite3.connect(path)` and a pool's `connection` do."""

log = logging.getLogger("semel")


def execute_leased(connect: Connect, operation: Operation, callback: Callable[[Lease], object]) -> Outcome:
    """Performs an effect such as a charge, and never repeats it blindly.

    The claim is committed first, and a thread renews its lease while `callback` runs. The callback may raise
    `RetryableError` or `FinalError`. After any other exception, or a crash, the operation is ambiguous.
    """
    check_is_sync(callback)
    claimed_at = time.monotonic()
    with _transaction(connect, operation) as database:
        lease = claim(database, operation, is_leased=True)
    if isinstance(lease, Outcome):
        return lease
    # A claim that was slow to return may have been resolved or taken over already.
    if time.monotonic() - claimed_at > operation.lease_ms / 3000 and not _renew(connect, operation, lease):
        raise _stale(operation)
    try:
        with _heartbeats(connect, operation, lease):
            result = rules.encode(callback(lease))
    except BaseException as error:
        _settle(connect, operation, lease, _state_after(error), None, message_of(error))
        raise
    _settle(connect, operation, lease, "done", result, None)
    return Outcome(json.loads(result), lease.attempt, replayed=False)


def reconcile(connect: Connect, operation: Operation, find_out: Callable[[Record], Resolution]) -> bool:
    """If the operation is ambiguous, asks `find_out` what happened and stores the answer. Returns whether it was.

    `find_out` typically looks `record.provider_key` up at the provider. If it raises, the operation stays ambiguous.
    """
    with _transaction(connect, operation) as database:
        record = read(database, operation)
    if record is None or record.state != "ambiguous":
        return False
    if record.fingerprint != operation.fingerprint:
        raise mismatch(operation)
    rules.check_codec(operation, record)
    answer = resolution(find_out(record))
    note = rules.checked("note", answer.note, MAX_MESSAGE_BYTES)
    state, result = ("done", rules.encode(answer.value)) if isinstance(answer, Done) else ("retryable", None)
    with _transaction(connect, operation) as database:
        if not run(database, "settle", operation, *record.fence, state, result, None, note, None).rowcount:
            raise _stale(operation)
    return True


def _state_after(error: BaseException) -> State:
    if isinstance(error, RetryableError):
        return "retryable"
    return "failed" if isinstance(error, FinalError) else "ambiguous"


def _stale(operation: Operation) -> StaleError:
    return StaleError(f"{operation} was resolved or taken over meanwhile")


@contextlib.contextmanager
def _transaction(connect: Connect, operation: Operation) -> Iterator[Database]:
    """A connection for each use, so none is shared between threads, and one that was lost does not matter."""
    opened = connect()
    if hasattr(opened, "cursor"):
        # Before `with`, which would roll the caller's transaction back.
        _idle(opened)  # type: ignore[arg-type]
    database = None
    try:
        with opened as connection:
            with (database := _idle(connection)).committed():
                yield database
            if _is_always_open(connection):
                connection.commit()
    except Exception as error:
        if database and database.is_contended(error):
            raise in_progress(operation) from error
        raise
    finally:
        if isinstance(opened, sqlite3.Connection):
            opened.close()


def _is_always_open(connection: Connection) -> bool:
    """With `autocommit=False`, sqlite3 is never outside a transaction."""
    return isinstance(connection, sqlite3.Connection) and getattr(connection, "autocommit", None) is False


def _idle(connection: Connection) -> Database:
    database = wrap(connection)
    if database.in_transaction and not _is_always_open(connection):
        raise DatabaseError("a lease must commit by itself, and `connect` gave a connection inside a transaction")
    return database


def _renew(connect: Connect, operation: Operation, lease: Lease) -> bool:
    with _transaction(connect, operation) as database:
        return bool(run(database, "renew", operation, *lease.fence, operation.lease_ms).rowcount)


@contextlib.contextmanager
def _heartbeats(connect: Connect, operation: Operation, lease: Lease) -> Iterator[None]:
    ended = threading.Event()

    def beat() -> None:
        pause = interval = operation.lease_ms / 3000
        while not ended.wait(pause):
            try:
                if not _renew(connect, operation, lease):
                    return
                pause = interval
            except Exception as error:
                log.warning("a heartbeat failed for %s: %s", operation, error)
                pause = interval / 10

    threading.Thread(target=beat, name="semel-heartbeat", daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def _settle(
    connect: Connect, operation: Operation, lease: Lease, state: State, result: bytes | None, failure: str | None
) -> None:
    given_up_at = time.monotonic() + operation.lease_ms / 1000
    while True:
        try:
            with _transaction(connect, operation) as database:
                if run(database, "settle", operation, *lease.fence, state, result, failure, None, None).rowcount:
                    return
                record = read(database, operation)
            break
        except Exception as error:
            if time.monotonic() >= given_up_at:
                raise UnrecordedError(f"the outcome of {operation} could not be stored: {error}") from error
            time.sleep(operation.lease_ms / 30_000)
    # An earlier try may have been stored though its answer was lost.
    if record is None or (record.owner, record.stored_state, record.result) != (lease.owner, state, result):
        raise _stale(operation)
