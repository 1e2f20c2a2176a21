"""Adding a job in your own transaction: it exists if, and only if, that commits. `semel relay` pushes it."""

import uuid
from typing import Unpack

from semel._database import Connection, wrap
from semel._values import dumps
from semel.errors import InvalidValueError
from semel.queue import jobs
from semel.queue.jobs import JobOptions

__all__ = ["enqueue", "migrate"]


def migrate(connection: Connection) -> None:
    """Creates the table unless it is there, and commits that unless a transaction is open."""
    wrap(connection).migrate("outbox")


def enqueue(
    connection: Connection,
    queue: str,
    data: object,
    *,
    name: str = "default",
    key: str | None = None,
    **options: Unpack[JobOptions],
) -> None:
    """One INSERT on `connection`. Rows with the same `key` within 24 hours are one job."""
    texts = dumps(jobs.received(jobs.payload(data, "data"))), dumps(jobs.fields(options))
    if (size := sum(len(text.encode()) for text in texts)) > jobs.MAX_JOB_BYTES:
        raise InvalidValueError(f"the job has {size} bytes as JSON, and the limit is 10 MiB; enqueue a reference")
    wrap(connection).run(
        "INSERT INTO semel_outbox (queue, name, key, data, options) VALUES ($1, $2, $3, $4, $5)",
        jobs.check_queue(queue),
        jobs.check_name("the name", name),
        uuid.uuid4().hex if key is None else jobs.check_name("the key", key),
        *texts,
    )
