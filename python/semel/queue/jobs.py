"""A job's options and data, for a push and for the outbox alike. No I/O."""

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, TypedDict

import msgpack

from semel._values import Duration, milliseconds, plain
from semel.errors import InvalidValueError

MAX_STEP_BYTES = 1024 * 1024
MAX_JOB_BYTES = 10 * 1024 * 1024
_DAY_MS = 86_400_000


class JobOptions(TypedDict, total=False):
    id: str
    """While a job with this id is kept, another adds nothing."""
    priority: int
    attempts: int
    delay: Duration
    backoff: Duration
    timeout: Duration
    group: str
    depends_on: Sequence[str]
    remove_on_complete: bool


def check_queue(queue: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_.:-]{1,256}", queue):
        raise InvalidValueError(f"a queue's name must be 1 to 256 of A-Z a-z 0-9 _ - . : and is {queue!r}")
    return queue


def check_name(what: str, name: object) -> str:
    if not isinstance(name, str) or not 1 <= len(plain(name, what).encode("utf-16-be")) // 2 <= 256 or "\0" in name:
        raise InvalidValueError(f"{what} must be text of 1 to 256 characters, and is {name!r:.100}")
    return str.__str__(name)


def payload(value: object, what: str) -> Any:
    """`value` for the wire, where an integer beyond 32 bits is a float for the sake of JavaScript."""
    return plain(value, what, _portable)


def sized(value: object, what: str, limit: int) -> Any:
    """The same, unless the broker would refuse it."""
    checked = payload(value, what)
    if isinstance(checked, str | list | dict) and (size := len(msgpack.packb(checked))) > limit:
        raise InvalidValueError(f"the {what} has {size} bytes, and the limit is {limit >> 20} MiB; give a reference")
    return checked


def _portable(number: float | Decimal) -> object:
    if not isinstance(number, int) or -(2**31) <= number < 2**31:
        return number
    if abs(number) > 2**53:
        raise ValueError("is an integer beyond 2**53, which other workers would round; pass it as text")
    return float(number)


def received(value: Any) -> Any:
    """The wire does not tell 2.0 from 2, so a whole float reads as an integer, as it does in Rust."""
    if isinstance(value, dict):
        return {name: received(member) for name, member in value.items()}
    if isinstance(value, list):
        return [received(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) <= 2**53 else value


def fields(options: JobOptions) -> dict[str, object]:
    """Under the names of the outbox. What a broker would refuse is refused here, where the caller can roll back."""
    checked = dict(_field(name, value) for name, value in options.items() if value is not None)
    if "groupId" in checked:
        _within("priority in a group", checked.get("priority", 0), 0, 1_000_000)
    return checked


def _field(name: str, value: Any) -> tuple[str, object]:
    match name:
        case "id":
            return "jobId", check_name(name, value)
        case "group":
            return "groupId", check_name(name, value)
        case "depends_on":
            return "dependsOn", [check_name(name, it) for it in ([value] if isinstance(value, str) else value)]
        case "remove_on_complete":
            return "removeOnComplete", bool(value)
        case "priority":
            return name, _within(name, value, -1_000_000, 1_000_000)
        case "attempts":
            return name, _within(name, value, 1, 1000)
        case "delay" | "backoff" | "timeout":
            most = _DAY_MS * (365 if name == "delay" else 1)
            return name, _within(f"{name}, in milliseconds,", milliseconds(value, name), 0, most)
    raise TypeError(f"a job has no option {name!r}; it has {', '.join(JobOptions.__annotations__)}")


def _within(what: str, value: object, least: int, most: int) -> int:
    if not isinstance(value, int) or not least <= value <= most:
        raise InvalidValueError(f"{what} must be a whole number from {least} to {most}, and is {value!r}")
    return int(value)
