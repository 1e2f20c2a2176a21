"""`semel render`, `doc` and `send` as methods."""

import json
import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from typing import IO, Unpack

from semel import _program, _values
from semel.errors import InvalidValueError, NotFoundError
from semel.options import File, FindOptions, RenderOptions, SendOptions, Texts
from semel.reports import Document, Overview, RejectsError, RenderReport, SendReport, UnsentError, read

_FINDINGS = 1


class Documents:
    """The documents of one output, which is a folder or `s3://BUCKET/PREFIX`.

    `state` is its ledger, if that is not inside it. Each call runs the program once. Whatever ends a call, make it
    again: nothing is issued or sent twice.
    """

    def __init__(self, out: File, *, state: File | None = None) -> None:
        self.out = out
        self.state = state

    def render(
        self,
        rows: File | Iterable[object],
        *,
        template: File,
        key: Texts,
        check: bool = True,
        **options: Unpack[RenderOptions],
    ) -> RenderReport:
        """Issues a document for each row of a file, or for each dict, dataclass or named tuple.

        Raises `RejectsError` if a record is rejected, unless `check` is false.
        """
        flags = {"template": template, "key": key, "json": True, **options}
        if "then" in flags:
            raise InvalidValueError("`then` is an option of send")
        if isinstance(rows, str | os.PathLike):
            ended = self._run(["render"], flags, [os.fspath(rows)])
        else:
            # All rows come first: behind a pipe, an iterator that fails would look like the end of the input, and a
            # document could be issued some lines short. The file has no name, as rows may hold passwords.
            with tempfile.TemporaryFile() as file:
                has_comma = options.get("decimal_mark") == "comma"
                for index, row in enumerate([rows] if isinstance(rows, Mapping) else rows):
                    file.write(_values.record(row, f"rows[{index}]", has_decimal_comma=has_comma) + b"\n")
                file.seek(0)
                ended = self._run(["render"], flags | {"format": "jsonl"}, ["-"], file)
        report = read(RenderReport, ended.stdout)
        if check and ended.code == _FINDINGS:
            raise RejectsError(report)
        return report

    def send(self, *, check: bool = True, **options: Unpack[SendOptions]) -> SendReport:
        """Mails each document that has not gone out. `sender` is `--from`.

        Raises `UnsentError` if one needs a person or another try, unless `check` is false.
        """
        ended = self._run(["send"], {"json": True, **options})
        report = read(SendReport, ended.stdout)
        if check and ended.code == _FINDINGS:
            raise UnsentError(report)
        return report

    def find(self, **options: Unpack[FindOptions]) -> list[Overview]:
        """The documents that match, by their file names."""
        ended = self._run(["doc", "list"], {"json": True, **options})
        # Some could not be searched, and a short list must not pass for the whole.
        if ended.code == _FINDINGS:
            raise ended.error()
        return read(list[Overview], ended.stdout)

    def get(self, key: str) -> Document:
        """A document's record, revisions and deliveries. Raises `NotFoundError`."""
        return read(Document, self._run(["doc", "show"], {"json": True}, [str(key)]).stdout)

    def pdf(self, key: str, *, revision: int | None = None) -> bytes:
        """A document's bytes, made again if its file is gone. Raises `NotFoundError`."""
        return self._run(["doc", "get"], {"revision": revision}, [str(key)]).stdout

    def resolve(self, key: str, *, sent: bool, note: str, channel: str | None = None) -> bool:
        """Says whether an ambiguous delivery happened. Returns whether there was anything to settle."""
        flags = {"as": "sent" if sent else "unsent", "note": note, "channel": channel, "json": True}
        return bool(json.loads(self._run(["doc", "resolve"], flags, [str(key)]).stdout)["resolved"])

    def _run(
        self,
        command: Sequence[str],
        flags: Mapping[str, object],
        operands: Sequence[str] = (),
        stdin: IO[bytes] | None = None,
    ) -> _program.Ended:
        ended = _program.run(command, {"out": self.out, "state": self.state, **flags}, operands, stdin)
        if ended.code in (0, _FINDINGS):
            return ended
        error = ended.error()
        raise NotFoundError(str(error)) if str(error).startswith("no document has the key") else error
