"""Python's values as JSON, with a refusal wherever a reader could get another value back. No I/O."""

import dataclasses
import json
import math
import numbers
from collections.abc import Callable, Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any, TypeAlias
from uuid import UUID

from semel.errors import InvalidValueError

Duration: TypeAlias = timedelta | float
"""A number is seconds."""

MAX_DEPTH = 128
MAX_EXPONENT = 1000

dumps: Callable[[Any], str] = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class _UnfitError(Exception):
    def __init__(self, cause: str) -> None:
        self.cause = cause
        self.path: list[str | int] = []


def plain(value: object, what: str, number: Callable[[Any], object] | None = None) -> Any:
    """`value` in JSON's own types. `number` gets each int, float and Decimal, and may raise ValueError."""
    try:
        return _plain(value, number, 0)
    except _UnfitError as error:
        path = "".join(f"[{step!r}]" for step in error.path[:-9:-1])
        raise InvalidValueError(f"{what}{path} {error.cause}") from None


def _plain(value: Any, number: Callable[[Any], object] | None, depth: int) -> object:
    if value is None or value is True or value is False:
        return value
    if isinstance(value, Enum):
        return _plain(value.value, number, depth)
    if isinstance(value, str):
        return _text(value)
    if isinstance(value, int | float | Decimal | numbers.Integral):
        return _number(value, number)
    if isinstance(value, date | time):
        if value != value:
            raise _UnfitError(f"is {value}; use None for a date that is missing")
        return value.isoformat()
    if isinstance(value, UUID | PurePath):
        return _text(str(value))
    if depth == MAX_DEPTH:
        raise _UnfitError(f"nests more than {MAX_DEPTH} deep, or holds itself")

    members = _members(value)
    if members is None and not isinstance(value, list | tuple):
        raise _UnfitError(f"is of type {type(value).__name__}, which has no one form in JSON; convert it first")
    fields: dict[Any, object] = {}
    for name, member in enumerate(value) if members is None else members:
        if members is not None:
            if not isinstance(name, str):
                raise _UnfitError(f"has the key {name!r}, and keys must be text")
            if (name := _text(name)) in fields:
                raise _UnfitError(f"has the key {name!r} twice")
        try:
            fields[name] = _plain(member, number, depth + 1)
        except _UnfitError as error:
            error.path.append(name)
            raise
    return list(fields.values()) if members is None else fields


def _members(value: Any) -> list[tuple[Any, object]] | None:
    if isinstance(value, Mapping):
        return list(value.items())
    if dataclasses.is_dataclass(type(value)):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    # A named tuple, or a row of SQLAlchemy. Then a row of sqlite3, whose columns may share a name.
    if hasattr(value, "_fields"):
        return list(zip(value._fields, value, strict=True))
    if type(value).__module__ == "sqlite3" and hasattr(value, "keys"):
        return list(zip(value.keys(), value, strict=True))
    return None


def _text(value: str) -> str:
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            raise _UnfitError("is not Unicode; it was probably read in the wrong encoding") from None
    return str.__str__(value)


def _number(value: Any, convert: Callable[[Any], object] | None) -> object:
    if not isinstance(value, Decimal):
        value = float(value) if isinstance(value, float) else int(value)
    if not isinstance(value, int) and not (value.is_finite() if isinstance(value, Decimal) else math.isfinite(value)):
        raise _UnfitError(f"is {value}; use None for a number that is missing")
    if isinstance(value, Decimal) and abs(value.adjusted()) > MAX_EXPONENT:
        raise _UnfitError(f"has more than {MAX_EXPONENT} digits")
    try:
        value = convert(value) if convert else value
    except ValueError as error:
        raise _UnfitError(str(error)) from None
    return format(value, "f") if isinstance(value, Decimal) else value


def record(value: object, what: str, *, has_decimal_comma: bool = False) -> bytes:
    """One line of JSON, as a template should get it."""

    def number(value: float | Decimal) -> object:
        if isinstance(value, Decimal):
            if has_decimal_comma:
                raise ValueError("is a Decimal, whose point a decimal comma would turn into a separator of thousands")
            return value
        if isinstance(value, int):
            # Typst would read it as a float, and lose its last digits.
            return value if -(2**63) <= value < 2**63 else str(value)
        if abs(value) >= 2**53:
            raise ValueError(f"is the float {value}, which may have lost its last digits; use an int or a Decimal")
        return tidy(value)

    fields = plain(value, what, number)
    if not isinstance(fields, dict):
        hint = "a dict, dataclass or named tuple. Of a DataFrame, pass to_dict('records')"
        raise InvalidValueError(f"{what} is of type {type(value).__name__}, and must be {hint}")
    return dumps(fields).encode()


def tidy(value: float) -> float:
    # As for a query's rows: fifteen digits give back any decimal, and drop the noise of arithmetic.
    value = float(f"{value:.15g}") if abs(value) < 1e13 else value
    # pandas turns a column of ids into floats as soon as one is missing, and 7.0 must stay the document 7.
    return int(value) if value.is_integer() else value


def milliseconds(duration: Duration, what: str, least: int = 0) -> int:
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not least <= seconds * 1000 <= 36_500 * 86_400_000:
        raise InvalidValueError(f"{what} must be from {least} ms to 100 years, and is {duration}")
    return round(seconds * 1000)
