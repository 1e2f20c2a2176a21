"""`.ci/service-tests test --test documents -- --ignored python` runs these, with the variables that they need."""

import os
import sqlite3
import uuid
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace

import psycopg
import pytest
from aiosmtpd.controller import Controller
from support import Mailbox, Server, free_port


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
    return tmp_path


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, folder):
    """`connect` makes a connection that is the caller's to close, and `open` one that is closed after the test."""
    with ExitStack() as stack:
        if request.param == "sqlite":
            address = str(folder / "shop.db")

            def connect(autocommit=False):
                return sqlite3.connect(address, timeout=0.2, isolation_level=None if autocommit else "")
        else:
            server, schema = os.environ["SEMEL_TEST_POSTGRES"], f"python_{uuid.uuid4().hex}"
            admin = stack.enter_context(psycopg.connect(server, autocommit=True))
            admin.execute(f"CREATE SCHEMA {schema}")
            stack.callback(admin.execute, f"DROP SCHEMA {schema} CASCADE")
            address = f"{server}?options=-csearch_path%3D{schema}"

            def connect(autocommit=False):
                return psycopg.connect(address, autocommit=autocommit)

        def opened(autocommit=False):
            return stack.enter_context(closing(connect(autocommit)))

        yield SimpleNamespace(kind=request.param, address=address, connect=connect, open=opened)


@pytest.fixture
def mailbox():
    box = Mailbox(free_port())
    controller = Controller(box, hostname="127.0.0.1", port=box.port, server_hostname="localhost", ready_timeout=60)
    controller.start()
    yield box
    controller.stop()


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda *flags: stack.enter_context(closing(Server(*flags)))
