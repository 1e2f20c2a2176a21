import hashlib
import json
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, nullcontext
from decimal import Decimal
from pathlib import Path

import psycopg
import pytest
from support import ask, eventually, run

import semel
from semel import once, outbox
from semel.once import Operation
from semel.once.fingerprint import canonical, fingerprint

VECTORS = json.loads((Path(__file__).parents[2] / "crates/semel-once/tests/once/vectors.json").read_text())
ORDER = Operation("orders", "1", {"sku": "book"})


@pytest.fixture
def watcher(database):
    """Another session, which sees what is committed."""
    connection = database.open(autocommit=True)
    once.migrate(connection)
    outbox.migrate(connection)
    connection.execute("CREATE TABLE orders (sku text)")
    return connection


def count(connection, table):
    return connection.execute(f"SELECT count(*) FROM {table}").fetchall()[0][0]


def never(*_):
    pytest.fail("the callback ran")


def raising(error):
    def callback(*_):
        raise error

    return callback


def insert(connection):
    connection.execute("INSERT INTO orders VALUES ('book')")
    return {"total": Decimal("19.90")}


def test_fingerprints_are_the_shared_ones():
    for vector in VECTORS["fingerprints"]:
        request = json.loads(vector["json"])
        assert (canonical(request), fingerprint(request).hex()) == (vector["canonical"], vector["sha256"])
    for text in VECTORS["refused"]:
        with pytest.raises(semel.InvalidValueError):
            fingerprint(json.loads(text))
    assert fingerprint(b"1.0") == hashlib.sha256(b"1.0").digest()


def test_decisions_are_the_shared_ones(database, watcher):
    errors = {
        once.InProgressError: "in-progress",
        once.MismatchError: "mismatch",
        semel.FinalError: "failed",
        semel.AmbiguousError: "ambiguous",
    }
    for key, vector in enumerate(VECTORS["decisions"]):
        once.execute(watcher, Operation("s", str(key), "request"), lambda: "replay")
        lease_end, expiry = (1 if vector[field] else 99 * 10**12 for field in ("lapsed", "expired"))
        changes = f"state = '{vector['state']}', lease_until_ms = {lease_end}, expires_at_ms = {expiry}"
        watcher.execute(f"UPDATE semel_operations SET {changes}, provider_key = 'p'")
        repeat = Operation("s", str(key), "request" if vector["same"] else "another", takeover=vector["takeover"])
        try:
            outcome = once.execute_leased(database.connect, repeat, lambda it: it.provider_key)
            decision = {"p": "again", "replay": "replay"}.get(outcome.value, "anew")
        except semel.Error as error:
            decision = errors[type(error)]
        assert decision == vector["decision"], vector


def test_an_operation_commits_and_rolls_back_with_its_caller(database, watcher):
    connection = database.open()
    once.execute(connection, ORDER, lambda: insert(connection))
    with pytest.raises(once.InProgressError):
        once.execute(watcher, ORDER, never)
    connection.rollback()
    assert count(watcher, "orders") == count(watcher, "semel_operations") == 0

    first = once.execute(connection, ORDER, lambda: insert(connection))
    connection.commit()
    repeat = once.execute(watcher, ORDER, never)
    assert (first.replayed, repeat.replayed, count(watcher, "orders")) == (False, True, 1)
    assert first.value == repeat.value == {"total": "19.90"}


@pytest.mark.parametrize("autocommit", [False, True])
def test_a_failure_undoes_only_its_operation(database, watcher, autocommit):
    connection = database.open(autocommit)
    insert(connection)
    with pytest.raises((sqlite3.Error, psycopg.Error)):
        once.execute(connection, ORDER, lambda: (insert(connection), connection.execute("SELECT nothing")))
    with pytest.raises(semel.InvalidValueError):
        once.execute(connection, ORDER, lambda: (insert(connection), object()))
    connection.commit()
    assert (count(watcher, "orders"), count(watcher, "semel_operations")) == (1, 0)


def test_a_callback_that_commits_is_an_error(database, watcher):
    connection = database.open()
    with pytest.raises((once.DatabaseError, psycopg.ProgrammingError), match=r"(?i)commit"):
        once.execute(connection, ORDER, connection.commit)


def test_a_callback_that_rolls_back_is_an_error(database, watcher):
    connection = database.open()
    callback = connection.rollback if database.kind == "sqlite" else raising(psycopg.Rollback())
    with pytest.raises(once.DatabaseError, match=r"(?i)roll"):
        once.execute(connection, ORDER, callback)
    connection.commit()
    assert count(watcher, "semel_operations") == 0


def test_the_callers_row_factory_does_not_matter(database, watcher):
    connection = database.open()
    connection.row_factory = (lambda *_: None) if database.kind == "sqlite" else psycopg.rows.dict_row
    once.migrate(connection)
    forever = Operation("orders", "2", None, retention=None)
    assert [once.execute(connection, forever, lambda n=n: n).value for n in (1, 2)] == [1, 1]


def test_missing_and_later_tables_are_refused(database):
    connection = database.open(autocommit=True)
    with pytest.raises(once.DatabaseError, match="call migrate"):
        once.execute(connection, ORDER, never)
    once.migrate(connection)
    connection.execute("INSERT INTO semel_operations_version VALUES (2)")
    with pytest.raises(once.DatabaseError, match="upgrade semel"):
        once.migrate(connection)


def test_each_failure_of_a_lease_has_its_state_which_the_program_shows_and_settles(database, watcher):
    charge = Operation("charges", "1", 1990, metadata={"order": "7"})
    named = ["--db", database.address, "--scope", "charges", "--key", "1"]
    seen = []
    for error, state in (semel.RetryableError("down"), "retryable"), (TimeoutError("slow"), "ambiguous"):
        with pytest.raises(type(error)):
            once.execute_leased(database.connect, charge, raising(error))
        seen.append(ask("once", "show", *named))
        assert (seen[-1]["state"], seen[-1]["metadata"]) == (state, {"order": "7"})
    assert seen[0]["provider_key"] == seen[1]["provider_key"]

    with pytest.raises(TypeError):
        once.reconcile(database.connect, charge, lambda record: None)
    assert once.reconcile(database.connect, charge, lambda record: semel.NotDone())
    for callback in raising(semel.FinalError("declined")), never:
        with pytest.raises(semel.FinalError, match=r"^declined$"):
            once.execute_leased(database.connect, charge, callback)
    run("once", "resolve", *named, "--as", "done", "--result", '"ch_1"')
    assert once.execute_leased(database.connect, charge, never).value == "ch_1"


KILLED = """
import os, pathlib, sqlite3, sys, psycopg
from semel import once
connect = lambda: (psycopg if "://" in sys.argv[1] else sqlite3).connect(sys.argv[1])
charge = lambda lease: (pathlib.Path("charged").write_text(lease.provider_key), os._exit(9))
once.execute_leased(connect, once.Operation("charges", "1", 1990, lease=0.3), charge)
"""


def test_an_owner_that_died_is_reconciled(database, watcher):
    assert subprocess.run([sys.executable, "-c", KILLED, database.address]).returncode == 9
    charge = Operation("charges", "1", 1990)
    eventually(lambda: once.reconcile(database.connect, charge, lambda record: semel.Done(record.provider_key)))
    assert once.execute_leased(database.connect, charge, never).value == Path("charged").read_text()


def test_heartbeats_keep_a_lease_and_a_takeover_fences_its_owner(database, watcher):
    def lease_end():
        return watcher.execute("SELECT lease_until_ms FROM semel_operations").fetchall()[0][0]

    def outlast(lease):
        first = lease_end()
        eventually(lambda: lease_end() > first)
        watcher.execute("UPDATE semel_operations SET state = 'ambiguous'")
        once.execute_leased(database.connect, Operation("s", "k", 1, takeover=True), lambda _: "second")

    with pytest.raises(once.StaleError):
        once.execute_leased(database.connect, Operation("s", "k", 1, lease=1), outlast)
    assert once.execute(watcher, Operation("s", "k", 1), never).value == "second"


def test_an_outcome_outlasts_an_outage_of_up_to_a_lease(database, watcher):
    back_at = 0

    def connect():
        if time.monotonic() < back_at:
            raise ConnectionError
        return database.connect()

    def cut_off(seconds):
        nonlocal back_at
        back_at = time.monotonic() + seconds

    assert not once.execute_leased(connect, Operation("s", "short", 1, lease=5), lambda _: cut_off(0.1)).replayed
    with pytest.raises(once.UnrecordedError):
        once.execute_leased(connect, Operation("s", "long", 1, lease=0.1), lambda _: cut_off(1000))


def test_a_lease_refuses_an_open_transaction(database, watcher):
    connection = database.open()
    insert(connection)
    for opened in connection, nullcontext(connection):
        with pytest.raises(once.DatabaseError, match="inside a transaction"):
            once.execute_leased(lambda opened=opened: opened, ORDER, never)
    assert (count(watcher, "orders"), count(connection, "orders")) == (0, 1)


def test_a_lease_commits_on_a_connection_that_is_only_closed(database, watcher):
    def connect():
        connection = database.connect()
        if hasattr(connection, "autocommit"):
            connection.autocommit = False
        return closing(connection)

    assert once.execute_leased(connect, ORDER, lambda _: count(watcher, "semel_operations")).value == 1
    assert once.execute_leased(connect, ORDER, never).replayed


def test_the_relay_pushes_what_was_committed(database, watcher, serve):
    connection, server = database.open(), serve("--db", "queue.db")
    outbox.enqueue(connection, "mail", "rolled back")
    connection.rollback()
    for wrong in {"attempts": 0}, {"delay": -1}, {"id": ""}, {"group": "g", "priority": -1}:
        with pytest.raises(semel.InvalidValueError):
            outbox.enqueue(connection, "mail", None, **wrong)
    options = {"priority": 2, "attempts": 5, "backoff": 1.5, "timeout": 9, "group": "g", "remove_on_complete": True}
    outbox.enqueue(connection, "mail", {"to": "zoë", "sum": Decimal("1.50")}, name="receipt", id="a", **options)
    outbox.enqueue(connection, "mail", None, depends_on=["a"], delay=60)
    connection.commit()

    run("relay", "--db", database.address, "--broker", server.address, "--until-empty")
    job = server.ask("job", "show", "a")
    assert (job["name"], job["data"], job["maxAttempts"]) == ("receipt", {"to": "zoë", "sum": "1.50"}, 5)
    assert (count(watcher, "semel_outbox"), len(server.ask("job", "list", "mail"))) == (0, 2)
