"""One seam over sqlite3 and psycopg 3. The files in `sql/` are links to those that the Rust crates compile in."""

import contextlib
import functools
import re
import sqlite3
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager
from importlib import resources
from typing import TYPE_CHECKING, Any, TypeAlias

from semel.errors import Error

if TYPE_CHECKING:
    import psycopg

Connection: TypeAlias = "sqlite3.Connection | psycopg.Connection[Any]"

SCHEMA_VERSION = 1


class DatabaseError(Error):
    """semel's tables are missing or of a later release, or the connection cannot be used in this way."""


class Database(ABC):
    """The caller's connection, whatever its row and cursor factories. Parameters are written `$1`, `$2` and so on."""

    dialect: str

    @property
    @abstractmethod
    def in_transaction(self) -> bool: ...

    @abstractmethod
    def atomically(self) -> AbstractContextManager[None]:
        """Makes the block act as one INSERT does: whole or not at all, and committed by whoever would commit that."""

    @abstractmethod
    def committed(self) -> AbstractContextManager[object]:
        """Commits the block, unless it joins a transaction that is open."""

    @abstractmethod
    def is_contended(self, error: Exception) -> bool: ...

    @abstractmethod
    def _execute(self, sql: str, parameters: dict[str, object]) -> Any: ...

    @abstractmethod
    def _has_table(self, name: str) -> bool: ...

    @abstractmethod
    def _run_script(self, script: str) -> None: ...

    def run(self, sql: str, *parameters: object) -> Any:
        """Returns the cursor."""
        try:
            return self._execute(sql, {f"p{number}": value for number, value in enumerate(parameters, 1)})
        except Exception as error:
            if getattr(error, "sqlstate", None) == "42P01" or "no such table: semel_" in str(error):
                raise DatabaseError("semel's tables are missing; call migrate, or apply the printed schema") from error
            raise

    def migrate(self, name: str) -> None:
        table = f"semel_{name}_version"
        with self.committed():
            found = self._has_table(table) and self.run(f"SELECT max(version) FROM {table}").fetchall()[0][0]
            if not found:
                self._run_script(_file(f"{name}.{self.dialect}.sql"))
            elif found > SCHEMA_VERSION:
                known = f"this release knows only up to {SCHEMA_VERSION}"
                raise DatabaseError(f"{table} has schema version {found}, and {known}; upgrade semel")


def wrap(connection: Connection) -> Database:
    if isinstance(connection, sqlite3.Connection):
        return _Sqlite(connection)
    if "psycopg" in sys.modules and isinstance(connection, sys.modules["psycopg"].Connection):
        return _Postgres(connection)
    kind = f"{type(connection).__module__}.{type(connection).__name__}"
    raise DatabaseError(f"the connection must be one of sqlite3 or of psycopg 3, and is a {kind}")


class _Sqlite(Database):
    dialect = "sqlite"

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection

    @property
    def in_transaction(self) -> bool:
        return self.connection.in_transaction

    @contextlib.contextmanager
    def atomically(self) -> Iterator[None]:
        is_autocommit = getattr(self.connection, "autocommit", None) is True or self.connection.isolation_level is None
        with self._transaction(commits=is_autocommit):
            self.run("SAVEPOINT semel_once")
            try:
                yield
            except BaseException:
                # This fails when SQLite has rolled the whole transaction back, as it may on a full disk.
                with contextlib.suppress(sqlite3.OperationalError):
                    self.run("ROLLBACK TO semel_once")
                    self.run("RELEASE semel_once")
                raise
            try:
                self.run("RELEASE semel_once")
            except sqlite3.OperationalError as error:
                if "no such savepoint" not in str(error):
                    raise
                how = "commit(), executescript() and `with connection:` do"
                raise DatabaseError(f"the callback ended its transaction, as {how}, so it was not atomic") from error

    def committed(self) -> AbstractContextManager[object]:
        return self._transaction(commits=True)

    @contextlib.contextmanager
    def _transaction(self, *, commits: bool) -> Iterator[None]:
        if self.in_transaction:
            yield
            return
        self.run("BEGIN IMMEDIATE")
        try:
            yield
            if commits:
                self.run("COMMIT")
        except BaseException:
            if self.in_transaction:
                self.run("ROLLBACK")
            raise

    def is_contended(self, error: Exception) -> bool:
        return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)

    def _execute(self, sql: str, parameters: dict[str, object]) -> Any:
        cursor = self.connection.cursor()
        cursor.row_factory = None
        return cursor.execute(_spelt(sql, r":p\1"), parameters)

    def _has_table(self, name: str) -> bool:
        return bool(self.run("SELECT 1 FROM sqlite_master WHERE name = $1", name).fetchall())

    def _run_script(self, script: str) -> None:
        # executescript would commit the caller's transaction.
        for statement in script.split(";\n"):
            self.connection.execute(statement)


class _Postgres(Database):
    dialect = "postgres"

    def __init__(self, connection: "psycopg.Connection[Any]") -> None:
        self.connection = connection

    @property
    def in_transaction(self) -> bool:
        return self.connection.info.transaction_status.name != "IDLE"

    @contextlib.contextmanager
    def atomically(self) -> Iterator[None]:
        if not self.connection.autocommit and not self.in_transaction:
            # Makes psycopg begin the transaction that is the caller's to end, so that the block is a savepoint.
            self.run("SELECT 1")
        with self.connection.transaction():
            yield
            return
        raise DatabaseError("the callback raised psycopg.Rollback, so the operation is undone and has no result")

    def committed(self) -> AbstractContextManager[object]:
        return self.connection.transaction()

    def is_contended(self, error: Exception) -> bool:
        # serialization_failure, deadlock_detected, lock_not_available
        return getattr(error, "sqlstate", None) in ("40001", "40P01", "55P03")

    def _execute(self, sql: str, parameters: dict[str, object]) -> Any:
        import psycopg

        cursor = psycopg.Cursor(self.connection, row_factory=psycopg.rows.tuple_row)
        return cursor.execute(_spelt(sql, r"%(p\1)s"), parameters or None)

    def _has_table(self, name: str) -> bool:
        return bool(self.run("SELECT to_regclass($1) IS NOT NULL", name).fetchone()[0])

    def _run_script(self, script: str) -> None:
        self.connection.execute(script, prepare=False)


@functools.cache
def _spelt(sql: str, parameter: str) -> str:
    return re.sub(r"\$(\d+)", parameter, sql)


def _file(name: str) -> str:
    return (resources.files("semel") / "sql" / name).read_text(encoding="utf-8")


@functools.cache
def statement(dialect: str, name: str) -> str:
    """A text of `statements.sql`, with those that it names put in."""
    [body] = re.findall(rf"^-- name: (?:{dialect}\.)?{name}\n((?:(?!--).+\n)+)", _file("statements.sql"), re.MULTILINE)
    return re.sub(r"\{(\w+)\}", lambda match: statement(dialect, match[1]), body.strip())
