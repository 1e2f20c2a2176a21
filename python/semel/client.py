"""The document routes of `semel serve --documents`."""

import http.client
import json
import os
import random
import ssl
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from typing import Literal, Unpack
from urllib.parse import quote, urlencode, urlsplit

from semel import _values
from semel._values import Duration
from semel.errors import AlteredError, InvalidValueError, NotFoundError, RejectedError, RequestError, UnavailableError
from semel.options import DeliveryState, FindOptions, words
from semel.reports import Document, Overview, read

_JSON = "application/json"
_PDF = "application/pdf"
_PAGE = 1000


@dataclass(frozen=True, kw_only=True)
class Receipt:
    key: str
    number: str | None
    revision: int
    status: Literal["issued", "void"]
    file: str
    sha256: str
    size_bytes: int
    reused: bool
    """Whether an earlier request issued it, which may be an earlier try of this call."""
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Copy:
    """What became of a request to send."""

    key: str
    revision: int
    outcome: DeliveryState
    repeat: bool
    to: list[str]
    cause: str | None


class NotSentError(RequestError):
    """A copy did not reach everyone, or may not have. `code` is its outcome."""

    def __init__(self, copy: Copy) -> None:
        super().__init__(f"{copy.outcome}: {copy.key}: {copy.cause}", copy.outcome)
        self.copy = copy


@dataclass(frozen=True)
class _Page:
    documents: list[Overview]
    next: str | None


class Client:
    """One set of documents on a server. Threads may share it.

    Every request is safe to repeat, and is repeated for `patience` while the server is away or busy. `timeout` is how
    long it may be silent. `token` defaults to SEMEL_TOKEN.
    """

    def __init__(
        self,
        url: str,
        set_name: str,
        *,
        token: str | None = None,
        tls: ssl.SSLContext | None = None,
        patience: Duration = 60,
        timeout: Duration = 300,
    ) -> None:
        self._url = urlsplit(url)
        if self._url.scheme not in (("https",) if tls else ("http", "https")) or not self._url.hostname:
            raise InvalidValueError("the address must be like http://127.0.0.1:6790, and with `tls` begin with https")
        self._tls = tls or (ssl.create_default_context() if self._url.scheme == "https" else None)
        self._set = quote(set_name, safe="")
        token = (os.environ.get("SEMEL_TOKEN", "") if token is None else token).strip()
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._patience = _values.milliseconds(patience, "patience") / 1000
        self._timeout = _values.milliseconds(timeout, "timeout", 1) / 1000

    def issue(self, record: object) -> Receipt:
        """Issues a document, or finds that it is issued. Raises `RejectedError` or `AlteredError`.

        For a set that groups its rows, give a list of them, or one record with `lines`.
        """
        return read(Receipt, self._request(f"documents/{self._set}", body=_body(record)))

    def preview(self, record: object) -> bytes:
        """A PDF that is marked as a draft. Nothing is stored."""
        return self._request(f"previews/{self._set}", body=_body(record), accept=_PDF)

    def pdf(self, key: str, *, revision: int | None = None) -> bytes:
        query = {"key": key} if revision is None else {"key": key, "revision": revision}
        return self._request(f"documents/{self._set}/-?{urlencode(query)}", accept=_PDF)

    def get(self, key: str) -> Document:
        """A document's record, revisions and deliveries. Raises `NotFoundError`."""
        return read(Document, self._request(f"documents/{self._set}/-/history?{urlencode({'key': key})}"))

    def find(self, **options: Unpack[FindOptions]) -> list[Overview]:
        """The documents that match, by their file names."""
        return list(self._find(options))

    def _find(self, options: FindOptions) -> Iterator[Overview]:
        left, after = options.pop("limit", None), options.pop("after", None)
        query = [({"only": "key"}.get(name, name), it) for name, value in options.items() for it in words(name, value)]
        while left is None or left > 0:
            place = [("limit", str(min(left or _PAGE, _PAGE))), *([("after", after)] if after else [])]
            page = read(_Page, self._request(f"documents/{self._set}?{urlencode(query + place)}"))
            yield from page.documents
            if page.next is None:
                return
            left, after = left and left - len(page.documents), page.next

    def send(
        self,
        key: str,
        *,
        again: bool = True,
        idempotency_key: str | None = None,
        to: str | None = None,
        channel: str | None = None,
    ) -> Copy:
        """Sends one more copy, or the first. Raises `NotSentError` unless it reached everyone.

        Calls with the same `idempotency_key` send one copy between them. Without one, each call sends a copy.
        With `again=False` it goes only if it has not gone out, by any call or by `semel send`.
        """
        fields = {"again": again, "to": to, "channel": channel}
        body = _values.dumps({name: it for name, it in fields.items() if it is not None})
        headers = {"Idempotency-Key": str(uuid.uuid4()) if idempotency_key is None else quote(idempotency_key)}
        path = f"documents/{self._set}/-/send?{urlencode({'key': key})}"
        copy = read(Copy, self._request(path, body=body.encode(), headers=headers))
        if copy.outcome != "sent":
            raise NotSentError(copy)
        return copy

    def _request(
        self, path: str, *, body: bytes | None = None, accept: str = _JSON, headers: Mapping[str, str] | None = None
    ) -> bytes:
        headers = {**self._headers, **(headers or {}), "Accept": accept, **({"Content-Type": _JSON} if body else {})}
        address = self._url.netloc.rpartition("@")[2]
        given_up_at, pause = time.monotonic() + self._patience, 0.05
        while True:
            try:
                with closing(self._connection(address)) as connection:
                    target = f"{self._url.path.rstrip('/')}/api/v1/{path}"
                    connection.request("POST" if body else "GET", target, body, headers)
                    response = connection.getresponse()
                    content = response.read()
            except ssl.SSLCertVerificationError as error:
                raise RequestError(f"{address}: {error}", "certificate") from error
            except (OSError, http.client.HTTPException) as error:
                cause = str(error) or type(error).__name__
            else:
                if response.status in (200, 201) and response.headers.get_content_type() == accept:
                    return content
                refusal = _refusal(response, content)
                if response.status not in (502, 503, 504) and getattr(refusal, "code", "") != "in-progress":
                    raise refusal
                cause = str(refusal)
            if time.monotonic() + pause > given_up_at:
                raise UnavailableError(f"{address} is away or busy: {cause}")
            time.sleep(pause * random.uniform(0.5, 1))
            pause = min(2 * pause, 1)

    def _connection(self, address: str) -> http.client.HTTPConnection:
        if self._tls:
            return http.client.HTTPSConnection(address, timeout=self._timeout, context=self._tls)
        return http.client.HTTPConnection(address, timeout=self._timeout)


def _body(record: object) -> bytes:
    if isinstance(record, list):
        return b"[" + b",".join(_values.record(row, f"rows[{index}]") for index, row in enumerate(record)) + b"]"
    return _values.record(record, "record")


def _refusal(response: http.client.HTTPResponse, content: bytes) -> RequestError | NotFoundError:
    if response.headers.get_content_type() != "application/problem+json":
        return RequestError(f"the answer, {response.status} {response.reason}, is not one of semel; check the address")
    problem = json.loads(content)
    code, detail = problem.get("code", ""), problem.get("detail", response.reason)
    if code in ("not-found", "erased"):
        return NotFoundError(detail)
    if code == "rejected":
        return RejectedError(detail, problem.get("reject", code))
    return (AlteredError if code == "altered" else RequestError)(detail, code)
