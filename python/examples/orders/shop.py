"""An order is debited, invoiced, mailed, and reminded if the money does not come. Kill anything at any time.

python shop.py order ID EMAIL AMOUNT    takes an order
python shop.py work                     fulfils orders
python shop.py paid ID                  says that an order's money has come
"""

import os
import sqlite3
import sys
from contextlib import closing
from decimal import Decimal

import provider

import semel
from semel import once, outbox

SECONDS_TO_PAY = float(os.environ.get("SHOP_SECONDS_TO_PAY", 60))
invoices = semel.Client(os.environ.get("SHOP_DOCUMENTS", "http://127.0.0.1:6790"), "invoices")


def take_order(order_id: str, email: str, amount: Decimal) -> None:
    """The order, the record of its request and its job are one commit."""
    order = {"order": order_id, "email": email, "amount": amount}

    def store() -> None:
        shop.execute("INSERT INTO orders VALUES (?, ?, ?)", [order_id, email, str(amount)])
        outbox.enqueue(shop, "orders", order, id=order_id, attempts=100, backoff=0.1)

    with closing(sqlite3.connect("shop.db")) as shop, shop:
        once.migrate(shop)
        outbox.migrate(shop)
        shop.execute("CREATE TABLE IF NOT EXISTS orders (id, email, amount)")
        once.execute(shop, once.Operation("orders.create", order_id, order), store)


def fulfil(job: semel.Job) -> str:
    order = job.data
    charge = job.step(
        "charge",
        lambda key: provider.charge(key, job.id, order["amount"]),
        input=order["amount"],
        reconcile=lambda key: semel.Done(found) if (found := provider.find(key)) else semel.NotDone(),
        undo=lambda charge, _: provider.refund(charge),
    )
    # The ledger gives an order one number, and sends one copy for a key, however often it is asked.
    number = job.step("invoice", lambda _: invoices.issue(order | {"charge": charge}).number, repeatable=True)
    job.step("mail", lambda key: mail(job.id, key, "default"), repeatable=True)
    if job.wait("paid", timeout=SECONDS_TO_PAY):
        return f"{number} is paid"
    job.step("remind", lambda key: mail(job.id, key, "reminder"), repeatable=True)
    return f"{number} is overdue"


def mail(order_id: str, key: str, channel: str) -> str:
    try:
        return invoices.send(order_id, idempotency_key=key, channel=channel).outcome
    except semel.NotSentError as error:
        if error.code == "failed":
            raise semel.RetryableError(str(error)) from error
        # No reason to refund the order. `semel doc list --delivery ambiguous` has it for a person.
        return error.code


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["order", order_id, email, amount]:
            take_order(order_id, email, Decimal(amount))
        case ["work"]:
            semel.Worker(semel.Broker(), "orders", fulfil, concurrency=2, lease=5).run()
        case ["paid", order_id]:
            semel.Broker().signal(order_id, "paid")
        case _:
            sys.exit(__doc__)
