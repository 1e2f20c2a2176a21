"""RFC 8785, except that an integer keeps all its digits. No I/O."""

import hashlib
from decimal import Decimal
from typing import Any

from semel._values import dumps, plain


def fingerprint(request: object) -> bytes:
    """The SHA-256 of `request` as canonical JSON, as `Fingerprint::of_json` has it. Bytes are hashed as they are."""
    return hashlib.sha256(request if isinstance(request, bytes) else canonical(request).encode()).digest()


def canonical(request: object) -> str:
    return _write(plain(request, "request"))


def _write(value: Any) -> str:
    if isinstance(value, dict):
        names = sorted(value, key=lambda name: name.encode("utf-16-be"))
        return "{" + ",".join(f"{dumps(name)}:{_write(value[name])}" for name in names) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_write, value)) + "]"
    return _float(value) if isinstance(value, float) else dumps(value)


def _float(value: float) -> str:
    """JavaScript's spelling, which has Python's digits and changes to an exponent at other sizes."""
    if value == 0:
        return "0"
    digits = repr(value).removesuffix(".0")
    return format(Decimal(digits), "f") if 1e-6 <= abs(value) < 1e21 else digits.replace("e-0", "e-")
