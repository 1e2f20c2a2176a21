"""Claim, callback and result as one part of the caller's transaction."""

import json
from collections.abc import Callable

from semel._database import Connection, DatabaseError, wrap
from semel.once.claim import claim, in_progress, run
from semel.once.rules import Operation, Outcome, encode


def migrate(connection: Connection) -> None:
    """Creates the tables unless they are there, and commits that unless a transaction is open."""
    wrap(connection).migrate("operations")


def execute(connection: Connection, operation: Operation, callback: Callable[[], object]) -> Outcome:
    """Runs `callback` and stores its result, or replays the result that is stored.

    The whole acts as one INSERT on `connection`: your commit keeps it, or autocommit does. If the callback raises, its
    writes and the record are undone, and the rest of your transaction stays. It must write through `connection`
    alone, must not commit, and must do nothing that a rollback cannot undo.
    """
    database, has_begun = wrap(connection), False
    try:
        with database.atomically():
            lease = claim(database, operation, is_leased=False)
            if isinstance(lease, Outcome):
                return lease
            has_begun = True
            result = encode(callback())
            if not run(database, "complete", operation, lease.owner, lease.attempt, result).rowcount:
                raise DatabaseError(f"the callback of {operation} rolled its transaction back")
    except Exception as error:
        if not has_begun and database.is_contended(error):
            raise in_progress(operation) from error
        raise
    return Outcome(json.loads(result), lease.attempt, replayed=False)
