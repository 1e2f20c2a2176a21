"""Idempotent operations, in the tables that `semel-once` and `semel once` use."""

from semel._database import DatabaseError
from semel.once.atomic import execute, migrate
from semel.once.claim import Lease
from semel.once.leased import execute_leased, reconcile
from semel.once.rules import InProgressError, MismatchError, Operation, Outcome, Record, StaleError, UnrecordedError

__all__ = [
    "DatabaseError",
    "InProgressError",
    "Lease",
    "MismatchError",
    "Operation",
    "Outcome",
    "Record",
    "StaleError",
    "UnrecordedError",
    "execute",
    "execute_leased",
    "migrate",
    "reconcile",
]
