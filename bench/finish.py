#!/usr/bin/env python3
"""Benchmark signed Factur-X invoices from the shipped template, with an RSA key of 2,048 bits.

They are compared with plain PDFs of the same template, and with the PyPI `typst` binding followed by `factur-x` and
pyHanko. The peers are given each invoice's XML ready made, and draw no payment code, which stock Typst cannot.

Exits 1 if a target is missed. Needs pip to install the peers, and OpenSSL.
"""

import json
import subprocess
import sys
from pathlib import Path

from archive import seconds
from common import (
    BENCH,
    alternate,
    cargo_build,
    cores,
    hardware,
    log,
    parser,
    python_with,
    ratio_table,
    scaled,
    scratch,
)
from render import BINDING_VERSION, render_command

PEERS = f"typst=={BINDING_VERSION} factur-x==7.10 pyhanko==0.38.1"
SIGNED = "semel render, signed Factur-X, every commit synced"
PLAIN = "semel render, plain PDF, every commit synced"
PIPELINE = "PyPI typst, factur-x and pyHanko, key cached, no fsync"
LEAST_RATIOS = {PLAIN: 0.7, PIPELINE: 2.5}


def prepare(semel: Path, shop: Path, count: int) -> None:
    """Write the template, its packages, a key, and records that differ in number, customer and amounts."""
    key = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-noenc", "-subj", "/CN=Benchmark", "-days", "2"]
    commands: list[list[str | Path]] = [
        [semel, "init", shop],
        [semel, "packages", "vendor", shop / "invoice.typ"],
        [*key, "-addext", "keyUsage=nonRepudiation", "-keyout", shop / "seal.key", "-out", shop / "seal.crt"],
    ]
    for command in commands:
        subprocess.run(command, check=True, capture_output=True)
    (shop / "seal.pem").write_text((shop / "seal.key").read_text() + (shop / "seal.crt").read_text())
    model = json.loads((shop / "data.json").read_text(encoding="utf-8"))

    def record(index: int) -> str:
        quantities = [1 + (index * 7 + place * 13) % 400 for place in range(len(model["lines"]))]
        lines = [
            line | {"quantity": str(quantity), "amount": f"{quantity * float(line['unit_price']):.2f}"}
            for line, quantity in zip(model["lines"], quantities, strict=True)
        ]
        own = {"id": str(index), "invoice": f"INV-{index:06}", "customer": f"Customer {index}", "lines": lines}
        return json.dumps(model | own)

    (shop / "rows.jsonl").write_text("".join(f"{record(index)}\n" for index in range(count)))


def main() -> None:
    args = parser(__doc__).parse_args()
    semel, count = (args.semel or cargo_build("-p", "semel")).resolve(), scaled(500) * cores()
    python = python_with(PEERS)
    print(hardware(), end="\n\n")
    with scratch() as shop:
        prepare(semel, shop, count)
        signing = ["--e-invoice=factur-x", f"--sign={shop / 'seal.pem'}"]

        def issue(out: Path, flags: list[str]) -> float:
            command = render_command(semel, shop / "invoice.typ", shop / "rows.jsonl", out)
            return count / seconds([*command, *flags], rendered=count)

        def ours(flags: list[str]) -> float:
            with scratch() as out:
                return issue(out, flags)

        def theirs() -> float:
            with scratch() as out:
                return count / float(subprocess.check_output([python, BENCH / "finish_peers.py", shop, out]))

        log(f"{count:,} invoices")
        issue(shop / "issued", signing)
        subprocess.run([semel, "verify", shop / "issued"], check=True, stdout=sys.stderr)
        rates = alternate({SIGNED: lambda: ours(signing), PLAIN: lambda: ours([]), PIPELINE: theirs}, args.rounds)
    print(ratio_table("Signed Factur-X invoices a second", rates, SIGNED), end="\n\n")
    if misses := [(peer, least) for peer, least in LEAST_RATIOS.items() if rates[SIGNED] < least * rates[peer]]:
        sys.exit("\n".join(f"missed: under {least}x of {peer}" for peer, least in misses))


if __name__ == "__main__":
    main()
