import csv
import enum
import pickle
import re
import sqlite3
import subprocess
from collections import namedtuple
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pytest
from support import run

import semel
from semel import _values, options

ROWS = [
    {"id": "A", "email": "ann@example.com", "amount": Decimal("19.90"), "due": date(2026, 3, 2)},
    {"id": "-B/1", "email": "nobody@example.com", "amount": Decimal("1E+3"), "due": date(2026, 3, 3)},
]


@pytest.fixture
def render():
    Path("t.typ").write_text('#let data = json("data.json")\n#data.id #decimal(data.amount)')
    return lambda rows, **more: semel.Documents("out").render(rows, template="t.typ", key="id", jobs=1, **more)


def test_rows_are_issued_once_and_found(render):
    out = semel.Documents(Path("out"))
    report = render(iter(ROWS), number="N{n}", sum="amount", timeout=timedelta(minutes=2), date="{due}")
    assert (report.rendered, report.totals.sums) == (2, {"": {"amount": Decimal("1019.90")}})
    assert render(ROWS, number="N{n}", date="{due}", expect_sum={"amount": Decimal("1019.9")}).reused == 2

    [found] = out.find(where={"due": date(2026, 3, 3)}, field="amount")
    assert (found.key, found.number, found.date, found.fields) == ("-B/1", "N2", date(2026, 3, 3), {"amount": "1000"})
    assert out.pdf("-B/1") == Path("out", found.file).read_bytes()
    document = out.get("A")
    assert (document.record["amount"], document.record["due"]) == ("19.90", "2026-03-02")
    assert datetime.now(UTC) - document.revisions[0].issued_at < timedelta(hours=1)
    for look in out.get, out.pdf:
        with pytest.raises(semel.NotFoundError):
            look("C")


def test_rejects_are_raised_and_the_rest_is_issued(render):
    with pytest.raises(semel.RejectsError, match=r"line 2 \(X\)") as raised:
        render([ROWS[0], {"id": "X", "amount": "soon"}])
    report = pickle.loads(pickle.dumps(raised.value)).report
    assert (report.rendered, [it.code for it in report.rejects]) == (1, ["SPEC-RENDER-EXCEPTION"])
    assert render([ROWS[0] | {"amount": 5}], check=False).altered == 1
    with pytest.raises(semel.CommandError, match="unexpected argument '--grup'"):
        render(ROWS, grup=True)


def test_an_iterator_that_fails_issues_nothing(render):
    def rows():
        yield ROWS[0]
        raise ConnectionError

    with pytest.raises(ConnectionError):
        render(rows(), group=True)
    assert not Path("out").exists()


def test_each_document_is_mailed_once(render, mailbox):
    render(ROWS)
    Path("mail.txt").write_text("Subject: {id}\n\nDue on {due:%d.%m.%Y}")
    out, mail = semel.Documents("out"), {"smtp": mailbox.url, "sender": "a@example.com", "to": "{email}"}
    for nothing in [], None:
        with pytest.raises(semel.InvalidValueError):
            out.send(**mail, body="mail.txt", only=nothing)
    with pytest.raises(semel.UnsentError, match=r"refused: -B/1: .*no such user"):
        out.send(**mail, body="mail.txt")
    assert out.resolve("-B/1", sent=True, note="by post")
    assert out.send(**mail, body="mail.txt").sent_before == 2
    [message] = mailbox.mails
    assert "02.03.2026" in message.get_body().get_content()
    assert out.get("A").deliveries[0].history[0].to == ["ann@example.com"]


def test_floats_and_decimals_print_as_the_text_of_a_file_does():
    run("init")
    with Path("example/invoices.csv").open(encoding="utf-8") as file:
        row = next(csv.DictReader(file)) | {"quantity": "3", "unit_price": "98765.43", "amount": "296296.29"}
    exact = {"issued": date.fromisoformat(row["issued"]), "unit_price": Decimal("98765.43")}
    floats = {"quantity": 3.0, "unit_price": 98765.43, "amount": 98765.43 * 3, "issued": datetime(2026, 3, 2)}
    texts = set()
    for name, change in {"text": {}, "exact": exact, "floats": floats}.items():
        semel.Documents(name).render(row | change, template="example/invoice.typ", key="invoice", group=True, jobs=1)
        texts.add(subprocess.check_output(["pdftotext", f"{name}/{row['invoice']}.pdf", "-"], text=True))
    [text] = texts
    assert "296,296.29" in text


class Kind(str, enum.Enum):  # noqa: UP042 - its str() is "Kind.BOOK"
    BOOK = "book"


@dataclass
class Line:
    kind: Kind


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (Decimal("12345678901234567890.10"), '"12345678901234567890.10"'),
        (Decimal("1E-7"), '"0.0000001"'),
        (0.1 + 0.2, "0.3"),
        (1001.0, "1001"),
        (2**63, '"9223372036854775808"'),
        (True, "true"),
        (datetime(2026, 3, 2, 23, 30, tzinfo=UTC), '"2026-03-02T23:30:00+00:00"'),
        ((Line(Kind.BOOK), namedtuple("Row", "a")(None)), '[{"kind":"book"},{"a":null}]'),
    ],
)
def test_a_value_arrives_as_it_was_meant(value, text):
    assert _values.record({"v": value}, "row").decode() == f'{{"v":{text}}}'


@pytest.mark.parametrize("value", [float("nan"), Decimal("NaN"), Decimal("1E9999"), 1e17, b"x", {1}, {1: 2}, "\udc80"])
def test_a_value_that_could_arrive_wrong_is_refused_with_its_place(render, value):
    with pytest.raises(semel.InvalidValueError, match=re.escape("rows[1]['lines'][0]['v'] ")):
        render([ROWS[0], {"lines": [{"v": value}]}])


def test_what_would_be_misread_is_refused(render):
    with pytest.raises(semel.InvalidValueError, match="decimal comma"):
        render([{"id": 1, "amount": Decimal("1.234")}], column={"amount": "decimal"}, decimal_mark="comma")
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.row_factory = sqlite3.Row
        with pytest.raises(semel.InvalidValueError, match="'id' twice"):
            render(connection.execute("SELECT 1 AS id, 2 AS id"))


@pytest.mark.parametrize(
    ("command", "kind"),
    [("render", options.RenderOptions), ("send", options.SendOptions), ("doc list", options.FindOptions)],
)
def test_each_option_is_a_flag(command, kind):
    flags = set(re.findall(r"--([\w-]+)", run(*command.split(), "--help")))
    assert {name.replace("_", "-") for name in kind.__annotations__} - flags <= {
        "sender",
        "smtp-password",
        "sign-password",
    }
