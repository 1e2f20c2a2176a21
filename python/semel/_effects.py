"""What leased operations and steps have in common. No I/O."""

import inspect
import traceback
from dataclasses import dataclass
from typing import TypeAlias

from semel.errors import Error

MAX_MESSAGE_BYTES = 8 * 1024


@dataclass(frozen=True)
class Done:
    """The effect happened, and `value` is what later calls replay. `note` says how this is known."""

    value: object
    note: str = "found by reconciling"


@dataclass(frozen=True)
class NotDone:
    """The effect did not happen, so it may run. `note` says how this is known."""

    note: str = "not found by reconciling"


Resolution: TypeAlias = Done | NotDone


def resolution(answer: object) -> Resolution:
    """A callback that forgets to return must not be taken to say that nothing happened."""
    if not isinstance(answer, Done | NotDone):
        raise TypeError(f"reconciling must return Done(value) or NotDone(), and returned {answer!r}")
    return answer


def check_is_sync(callback: object) -> None:
    if callback and (inspect.iscoroutinefunction(callback) or inspect.isgeneratorfunction(callback)):
        raise TypeError(f"{callback} would return before it has run; pass a plain function")


def message_of(error: BaseException) -> str:
    text = str(error) if isinstance(error, Error) else "".join(traceback.format_exception_only(error)).strip()
    return text.replace("\0", "\ufffd").encode(errors="replace")[:MAX_MESSAGE_BYTES].decode(errors="ignore")
