"""The keywords of `Documents`. Each is the flag of the same name, and a list repeats it."""

import datetime
import os
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Literal, TypeAlias, TypedDict

from semel._values import Duration, milliseconds, tidy
from semel.errors import InvalidValueError

File: TypeAlias = str | os.PathLike[str]
Texts: TypeAlias = str | Sequence[str]
Day: TypeAlias = datetime.date | str
DeliveryState: TypeAlias = Literal[
    "unsent", "sending", "sent", "partial", "failed", "refused", "skipped", "ambiguous", "unrecorded"
]


class RenderOptions(TypedDict, total=False):
    name: str
    templates: File
    append: bool
    no_archive: bool

    group: bool
    same: Texts
    column: Mapping[str, Literal["decimal", "date", "text"]]
    decimal_mark: Literal["point", "comma"]
    date_order: Literal["dmy", "mdy", "ymd"]
    ignore: Texts
    keep: Texts
    join: Texts
    query: File
    header_row: int
    visible_rows: bool
    sheet: str
    encoding: str
    format: str

    date: Day
    number: str
    number_from: int
    pdf_standard: str
    locale: str
    inputs: Literal["fields", "json"]
    e_invoice: Literal["factur-x", "xrechnung", "peppol"]
    password: str
    sign: File
    sign_password: str
    sign_command: str
    timestamp_url: str
    finish: str

    dry_run: bool
    limit: int
    overwrite: bool
    only: Texts
    deny_warnings: bool
    keep_going: bool
    dismiss_old_rejects: bool
    sum: Texts
    by: str
    expect_sum: Mapping[str, Decimal | int | str]
    expect_documents: int

    jobs: int
    timeout: Duration
    max_memory: int
    font_path: File | Sequence[File]


class Choice(TypedDict, total=False):
    only: Texts
    where: Mapping[str, object] | Texts
    since: Day
    until: Day
    limit: int
    channel: str


class FindOptions(Choice, total=False):
    number: str
    status: Literal["issued", "void"]
    delivery: DeliveryState
    field: Texts
    after: str


class SendOptions(Choice, total=False):
    again: bool
    unrecorded: Literal["sent", "unsent"]
    dry_run: bool
    rate: str
    keep_going: bool

    sender: str
    to: Texts
    cc: Texts
    bcc: Texts
    reply_to: Texts
    subject: str
    body: File
    html: File
    attach: File | Sequence[File]
    date_order: Literal["dmy", "mdy", "ymd"]
    test_to: str

    smtp: str
    smtp_password: str
    smtp_password_file: File
    xoauth2: bool
    smtp_ca: File
    no_tls: bool
    connections: int
    smtp_timeout: Duration

    then: str
    then_jobs: int
    then_timeout: Duration


def words(name: str, value: object) -> list[str]:
    """The values that an option's flag or parameter gets."""
    if name == "only" and not isinstance(value, str | int) and not value:
        raise InvalidValueError("`only` names no document; leave it out if you mean them all")
    if isinstance(value, Mapping):
        mark = ":" if name == "column" else "="
        return [f"{field}{mark}{'' if wanted is None else _word(name, wanted)}" for field, wanted in value.items()]
    if isinstance(value, list | tuple | set | frozenset):
        return [_word(name, item) for item in value]
    return [] if value is None or value is False else [_word(name, value)]


def _word(name: str, value: object) -> str:
    if name.endswith("timeout") and isinstance(value, int | float | datetime.timedelta):
        return f"{milliseconds(value, name)}ms"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, Decimal):
        return format(value, "f")
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, str | os.PathLike):
        return str.__str__(os.fspath(value))
    if isinstance(value, int | float):
        return str(tidy(value) if isinstance(value, float) else value)
    raise InvalidValueError(f"`{name}` cannot be of type {type(value).__name__}")
