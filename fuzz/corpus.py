#!/usr/bin/env python3
"""Write the broker's test scripts as a first corpus for the `commands` target. Needs the `msgpack` package."""

import json
import re
from pathlib import Path

import msgpack

FUZZ = Path(__file__).resolve().parent
SCRIPTS = FUZZ.parent / "crates/semel/tests/cli/serve/scripts"
SEPARATOR = b"\xc1"
REQUESTS_AN_INPUT = 8

corpus = FUZZ / "corpus/commands"
corpus.mkdir(parents=True, exist_ok=True)
for script in SCRIPTS.glob("*.txt"):
    commands = re.findall(r"(\w+) (\{.*\})", script.read_text(encoding="utf-8"))
    requests = [msgpack.packb({"cmd": name, **json.loads(fields)}) for name, fields in commands]
    for first in range(len(requests)):
        (corpus / f"{script.stem}-{first}").write_bytes(SEPARATOR.join(requests[first : first + REQUESTS_AN_INPUT]))
