"""Documents, operations and jobs that happen exactly once."""

from semel import once, outbox
from semel._effects import Done, NotDone
from semel._program import program
from semel.client import Client, Copy, NotSentError, Receipt
from semel.documents import Documents
from semel.errors import (
    AlteredError,
    AmbiguousError,
    CommandError,
    Error,
    FinalError,
    InvalidValueError,
    NotFoundError,
    RejectedError,
    RequestError,
    RetryableError,
    UnavailableError,
)
from semel.queue.broker import Broker
from semel.queue.job import Job, Signal, StepError
from semel.queue.worker import Worker
from semel.reports import Document, Overview, RejectsError, RenderReport, SendReport, UnsentError

__all__ = [
    "AlteredError",
    "AmbiguousError",
    "Broker",
    "Client",
    "CommandError",
    "Copy",
    "Document",
    "Documents",
    "Done",
    "Error",
    "FinalError",
    "InvalidValueError",
    "Job",
    "NotDone",
    "NotFoundError",
    "NotSentError",
    "Overview",
    "Receipt",
    "RejectedError",
    "RejectsError",
    "RenderReport",
    "RequestError",
    "RetryableError",
    "SendReport",
    "Signal",
    "StepError",
    "UnavailableError",
    "UnsentError",
    "Worker",
    "once",
    "outbox",
    "program",
]
