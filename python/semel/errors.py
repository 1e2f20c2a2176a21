"""The errors that several parts of the package share."""

from typing import Any


class Error(Exception):
    """The base of every error that semel raises."""

    def __reduce__(self) -> tuple[Any, ...]:
        # The default calls __init__ with the message alone, which would break a pool of processes.
        return Exception.__new__, (type(self), *self.args), {**self.__dict__, "args": self.args}


class InvalidValueError(Error, ValueError):
    """A value cannot be passed on faithfully, or is past a limit."""


class CommandError(Error):
    """The program could not start or go on. After mending the cause, make the same call again."""


class NotFoundError(Error, LookupError):
    """There is no such document or job."""


class UnavailableError(Error):
    """The server was away or busy for as long as the call could wait. What was asked for may have happened."""


class RequestError(Error):
    """The server refused a request. `code` is for programs."""

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code


class RejectedError(RequestError):
    """The record cannot become a document. `code` is that of the reject."""


class AlteredError(RequestError):
    """A document was issued under this key, and the record would alter it."""


class RetryableError(Error):
    """Raise it to say that an effect certainly did not happen, and may be tried again."""


class FinalError(Error):
    """Raise it to say that an effect was refused for good, as a card is declined. A repeat raises it again."""


class AmbiguousError(Error):
    """An earlier attempt may or may not have had its effect, and nothing is repeated until that is settled."""
