"""Finds and runs the program that came in the wheel."""

import contextlib
import functools
import importlib.metadata
import logging
import os
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from semel.errors import CommandError
from semel.options import words

log = logging.getLogger("semel")

# A command line is visible to every user of the machine.
_SECRETS = {"state": "SEMEL_STATE", "smtp_password": "SEMEL_SMTP_PASSWORD", "sign_password": "SEMEL_SIGN_PASSWORD"}


def program() -> Path:
    """The `semel` of this environment, whatever PATH says, unless SEMEL_PROGRAM names another."""
    return Path(os.environ.get("SEMEL_PROGRAM") or _installed())


@functools.cache
def _installed() -> str:
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        for file in importlib.metadata.files("semel") or ():
            if file.name == "semel":
                return os.path.normpath(str(file.locate()))
    raise CommandError("the program is not installed with this package; install the wheel, or set SEMEL_PROGRAM")


@dataclass(frozen=True)
class Ended:
    code: int
    stdout: bytes
    stderr: str

    def error(self) -> CommandError:
        """Says why it stopped, without the progress that came before."""
        start = ("\n" + self.stderr).find("\nerror: ")
        cause = self.stderr[start + len("error: ") :] if start >= 0 else self.stderr[-2000:]
        if self.code < 0:
            cause = f"the program was ended by signal {-self.code}; the same call goes on from there\n{cause}"
        return CommandError(cause.split("\nUsage: ")[0].strip())


def run(
    command: Sequence[str], options: Mapping[str, object], operands: Sequence[str] = (), stdin: IO[bytes] | None = None
) -> Ended:
    flags = [flag for name, value in options.items() if name not in _SECRETS for flag in _flags(name, value)]
    secrets = {variable: words(name, options[name])[0] for name, variable in _SECRETS.items() if options.get(name)}
    try:
        process = subprocess.Popen(
            [program(), *command, *flags, "--", *operands],
            stdin=stdin or subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=os.environ | secrets,
        )
    except (OSError, ValueError) as error:
        raise CommandError(f"cannot start {program()}: {error}") from error
    with process:
        try:
            stdout, stderr = process.communicate()
        except BaseException as error:
            # A kill would leave the deliveries in hand ambiguous. Ctrl-C has reached the program too.
            if not isinstance(error, KeyboardInterrupt):
                process.terminate()
            process.communicate()
            raise
    ended = Ended(process.returncode, stdout, stderr.decode(errors="replace"))
    for line in ended.stderr.splitlines():
        log.log(logging.WARNING if line.startswith("warning: ") else logging.INFO, "%s", line)
    return ended


def _flags(name: str, value: object) -> list[str]:
    flag = "--" + {"sender": "from"}.get(name, name.replace("_", "-"))
    return [flag] if value is True else [f"{flag}={word}" for word in words(name, value)]
