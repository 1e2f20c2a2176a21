"""The main job, from an installed wheel, in the folder that `semel init` has made. `.ci/wheel-check` runs it."""

import csv
import sqlite3
import sys
from contextlib import closing
from datetime import date
from decimal import Decimal
from importlib import metadata, resources
from pathlib import Path

import semel

assert Path(semel.__file__).is_relative_to(sys.prefix) and semel.program().is_relative_to(sys.prefix)
assert (resources.files("semel") / "py.typed").is_file()

with Path("invoices.csv").open(encoding="utf-8") as file:
    rows = [
        row | {"issued": date.fromisoformat(row["issued"]), "amount": Decimal(row["amount"])}
        for row in csv.DictReader(file)
    ]
invoices = semel.Documents("from-python")
assert invoices.render(rows, template="invoice.typ", key="invoice", group=True).rendered == 12
assert invoices.render(rows, template="invoice.typ", key="invoice", group=True).reused == 12
[found] = invoices.find(only="INV-2026-0001")
assert invoices.pdf(found.key) == Path("from-python", found.file).read_bytes()
assert [invoices.send(then='echo "$SEMEL_DOCUMENT_KEY" >>sent.txt').sent for _ in range(2)] == [12, 0]
assert len(Path("sent.txt").read_text().split()) == 12

# The SQL files are links in the checkout, and must be files in the wheel.
with closing(sqlite3.connect(":memory:")) as connection:
    semel.once.migrate(connection)
    semel.outbox.migrate(connection)
    operation = semel.once.Operation("check", "1", None)
    assert [semel.once.execute(connection, operation, lambda n=n: n).value for n in (1, 2)] == [1, 1]
for name in "operations", "outbox":
    assert "CREATE TABLE" in (resources.files("semel") / "sql" / f"{name}.postgres.sql").read_text()

print(f"semel {metadata.version('semel')} issued, found and sent 12 invoices")
