"""A mock of the worst payment provider: it charges as often as it is asked, and loses every third answer."""

import sqlite3
import time
from contextlib import closing

LATENCY_SECONDS = 0.2


def _run(sql: str, *parameters: object) -> int | None:
    with closing(sqlite3.connect("provider.db", timeout=60, isolation_level=None)) as books:
        books.execute("CREATE TABLE IF NOT EXISTS charges (id INTEGER PRIMARY KEY, key, order_id, amount, refunded)")
        rows = books.execute(sql, parameters).fetchall()
    time.sleep(LATENCY_SECONDS)
    return rows[0][0] if rows else None


def charge(key: str, order: str, amount: str) -> int | None:
    number = _run("INSERT INTO charges VALUES (NULL, ?, ?, ?, 0) RETURNING id", key, order, amount)
    if number and number % 3 == 0:
        raise TimeoutError("the provider did not answer")
    return number


def find(key: str) -> int | None:
    return _run("SELECT id FROM charges WHERE key = ?", key)


def refund(number: int) -> None:
    _run("UPDATE charges SET refunded = refunded + 1 WHERE id = ?", number)
