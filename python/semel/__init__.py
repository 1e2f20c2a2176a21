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
from semel.reports import Document, Overview, RejectsError, RenderReport, SendReport, UnsentError

__all__ = [
    "AlteredError",
    "AmbiguousError",
    "Client",
    "CommandError",
    "Copy",
    "Document",
    "Documents",
    "Done",
    "Error",
    "FinalError",
    "InvalidValueError",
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
    "UnavailableError",
    "UnsentError",
    "once",
    "outbox",
    "program",
]
