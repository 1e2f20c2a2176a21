"""The example in `examples/orders`, and the client that it uses."""

import os
import random
import shutil
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import pytest
from support import eventually, run

import semel

ORDERS = [f"order-{number}" for number in range(12)]
KILLS = 9


@pytest.fixture
def server(folder, mailbox, serve):
    shutil.copytree(Path(__file__).parents[1] / "examples/orders", folder, dirs_exist_ok=True)
    project = Path("semel.toml")
    project.write_text(project.read_text().replace("smtp://127.0.0.1:8025", mailbox.url))
    return serve("--db", "queue.db", "--documents", "semel.toml")


def rows(file, query):
    with closing(sqlite3.connect(file, timeout=60, isolation_level=None)) as database:
        return database.execute(query).fetchall()


def end_leases_of_deliveries():
    """Spares the test the half minute for which a mail that a killed server had in hand counts as being sent."""
    ledger = "invoices/.semel/ledger.db"
    if Path(ledger).exists() and rows(ledger, "SELECT 1 FROM sqlite_master WHERE name = 'semel_operations'"):
        rows(ledger, "UPDATE semel_operations SET lease_until_ms = updated_at_ms WHERE state = 'running'")


def test_the_client_issues_finds_and_sends(server, mailbox, monkeypatch):
    client = semel.Client(server.url, "invoices")
    record = {"order": "../ü 1?", "email": "kim@example.com", "amount": Decimal("19.90"), "charge": 7}
    key = record["order"]
    assert client.preview(record).startswith(b"%PDF") and client.find() == []
    first, repeat = client.issue(record), client.issue(record)
    assert (first.number, first.reused, repeat.reused, repeat.sha256) == ("INV-00001", False, True, first.sha256)
    assert client.pdf(key) == Path("invoices", first.file).read_bytes()
    with pytest.raises(semel.AlteredError):
        client.issue(record | {"amount": Decimal("20.00")})
    with pytest.raises(semel.RejectedError) as raised:
        client.issue({"order": "bare"})
    assert raised.value.code == "SPEC-RENDER-EXCEPTION"
    with pytest.raises(semel.NotFoundError):
        client.get("bare")

    client.issue(record | {"order": "2", "email": "nobody@example.com"})
    monkeypatch.setattr(semel.client, "_PAGE", 1)
    assert client.find(where={"charge": 7}) == semel.Documents("invoices").find()
    assert [len(client.find(**choice)) for choice in ({}, {"limit": 1}, {"only": key})] == [2, 1, 1]
    assert [client.send(key, idempotency_key="one").repeat for _ in range(2)] == [False, True]
    assert client.send(key, again=False).repeat
    assert (len(mailbox.mails), client.get(key).deliveries[0].state) == (1, "sent")
    with pytest.raises(semel.NotSentError, match="no such user"):
        client.send("2")
    server.close()
    with pytest.raises(semel.UnavailableError):
        semel.Client(server.url, "invoices", patience=0.1).find()


def test_each_order_has_one_charge_one_number_and_one_mail_through_kills(server, mailbox):
    seed = int(os.environ.get("SEMEL_SEED", 1))
    dice, paid = random.Random(seed), ORDERS[::2]
    settings = {"SEMEL_BROKER": server.address, "SHOP_DOCUMENTS": server.url, "SHOP_SECONDS_TO_PAY": "0.5"}

    def shop(*arguments):
        return subprocess.Popen([sys.executable, "shop.py", *arguments], env=os.environ | settings)

    for order in [*ORDERS, ORDERS[0]]:
        assert shop("order", order, f"{order}@example.com", "19.90").wait() == 0
    run("relay", "--db", "shop.db", "--broker", server.address, "--until-empty")
    with semel.Broker(server.address) as broker:
        for order in paid:
            broker.signal(order, "paid")

        def effects():
            has_books = Path("provider.db").exists() and rows("provider.db", "SELECT 1 FROM sqlite_master")
            return len(mailbox.mails) + len(rows("provider.db", "SELECT id FROM charges") if has_books else [])

        workers = [shop("work"), shop("work")]
        try:
            # Kills follow effects, so they fall amid the work on a machine of any speed.
            for kill in range(KILLS):
                eventually(lambda kill=kill: effects() > 2 * kill)
                time.sleep(dice.uniform(0, 0.1))
                if kill % 3 == 2:
                    server.close()
                    end_leases_of_deliveries()
                    server.start()
                else:
                    victim = workers.pop(dice.randrange(2))
                    victim.kill()
                    victim.wait()
                    workers.append(shop("work"))
            results = {order: broker.result(order, timeout=180) for order in ORDERS}
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()

    assert sorted(rows("shop.db", "SELECT id FROM orders")) == sorted((order,) for order in ORDERS)
    assert sorted(rows("provider.db", "SELECT order_id, refunded FROM charges")) == sorted((it, 0) for it in ORDERS)
    invoices = semel.Documents("invoices")
    numbers = {found.key: found.number for found in invoices.find()}
    assert sorted(numbers.values()) == [f"INV-{number + 1:05}" for number in range(len(ORDERS))]
    assert results == {order: f"{numbers[order]} is {'paid' if order in paid else 'overdue'}" for order in ORDERS}

    mails = Counter(mail["Subject"] for mail in mailbox.mails)
    for channel, subject in ("default", "Invoice"), ("reminder", "Reminder of"):
        states = {found.key: found.delivery for found in invoices.find(channel=channel)}
        assert "sent" in states.values()
        for order in ORDERS:
            fate = states[order], mails.pop(f"{subject} {numbers[order]} for order {order}", 0)
            is_owed = channel == "default" or order not in paid
            assert fate in ([("sent", 1), ("ambiguous", 0), ("ambiguous", 1)] if is_owed else [("unsent", 0)]), order
    assert not mails
    run("verify", "invoices")
