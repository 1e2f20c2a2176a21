"""What the program and the server say of documents, as typed values. No I/O."""

import dataclasses
import datetime
import functools
import json
import types
import typing
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal, TypeVar

from semel.errors import Error
from semel.options import DeliveryState

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Reject:
    line: int | None
    """In a file, its line. Among rows from Python, its place, counting from 1."""
    key: str
    code: str
    cause: str


@dataclass(frozen=True, kw_only=True)
class Totals:
    documents: int
    sums: dict[str, dict[str, Decimal]]
    """By the value of `by`, which is "" without it, and then by field."""


@dataclass(frozen=True, kw_only=True)
class RenderReport:
    """`documents` is `rendered` plus `reused` plus `rejected`."""

    documents: int
    rendered: int
    reused: int
    rejected: int
    reissued: int
    altered: int
    rejects: list[Reject] = field(default_factory=list)
    """The first 1,000, or all of a dry run."""
    vanished_keys: list[str]
    keys_not_found: list[str] = field(default_factory=list)
    documents_with_warnings: int
    input_totals: Totals | None = None
    totals: Totals | None = None
    dry_run: bool


@dataclass(frozen=True, kw_only=True)
class Problem:
    key: str
    outcome: DeliveryState
    to: list[str]
    cause: str


@dataclass(frozen=True, kw_only=True)
class SendReport:
    """The six counts add up to the documents that were chosen."""

    sent: int
    sent_before: int
    failed: int
    refused: int
    skipped: int
    ambiguous: int
    problems: list[Problem]
    doubts: list[str]
    message: str | None = None
    """Of a dry run, the first message."""


@dataclass(frozen=True, kw_only=True)
class Overview:
    key: str
    number: str | None
    date: datetime.date
    revision: int
    status: Literal["issued", "void"]
    delivery: DeliveryState
    file: str
    fields: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Revision:
    revision: int
    file: str
    sha256: str
    size_bytes: int
    issued_at: datetime.datetime
    changed: list[str] | None
    exports: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Attempt:
    at: datetime.datetime
    state: DeliveryState
    to: list[str] = field(default_factory=list)
    message: str | None
    note: str | None = None


@dataclass(frozen=True, kw_only=True)
class Delivery:
    revision: int
    channel: str
    state: DeliveryState
    provider_key: str | None
    history: list[Attempt]


@dataclass(frozen=True, kw_only=True)
class Document:
    key: str
    status: Literal["issued", "void", "erased"]
    number: str | None
    note: str | None
    record: Any
    """As its template got it, so a date or a Decimal is text."""
    revisions: list[Revision]
    deliveries: list[Delivery]


class RejectsError(Error):
    """The run finished, and some records have no document. The others are issued."""

    def __init__(self, report: RenderReport) -> None:
        lines = [f"{report.rejected} of {report.documents} documents were rejected"] if report.rejected else []
        lines += [f"line {it.line} ({it.key}): {it.cause} [{it.code}]" for it in report.rejects[:10]]
        lines += [f"{key} is not in the input" for key in report.keys_not_found[:10]]
        super().__init__("\n".join(lines))
        self.report = report


class UnsentError(Error):
    """Some documents need a person or another try. The others have gone out."""

    def __init__(self, report: SendReport) -> None:
        lines = [f"{it.outcome}: {it.key}: {it.cause}" for it in report.problems[:10]]
        super().__init__("\n".join(["not everything was sent", *lines, *report.doubts[:10]]))
        self.report = report


_hints = functools.cache(typing.get_type_hints)


def read(kind: type[T], text: bytes) -> T:
    """Passes over the keys that `kind` does not have, so a later server may say more."""
    return typing.cast(T, _typed(kind, json.loads(text)))


def _typed(kind: Any, value: Any) -> object:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if value is None:
        return None
    if origin in (types.UnionType, typing.Union):
        return _typed(arguments[0], value)
    if origin is list:
        return [_typed(arguments[0], item) for item in value]
    if origin is dict:
        return {name: _typed(arguments[1], item) for name, item in value.items()}
    if kind in (datetime.date, datetime.datetime):
        return kind.fromisoformat(value)
    if kind is Decimal:
        return Decimal(value)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return kind(**{name: _typed(hint, value[name]) for name, hint in _hints(kind).items() if name in value})
    return value
