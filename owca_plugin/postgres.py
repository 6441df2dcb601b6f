"""One process's connections to a PostgreSQL server, which its caches and galleries all share.

Import this module only when an address calls for it, since it needs the `postgres` extra.
"""

from __future__ import annotations

import atexit
import math
import os
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any, TypeAlias, TypeVar

from owca_plugin.errors import StoreError, UsageError, missing_extra
from owca_plugin.forks import PerProcess
from owca_plugin.locks import SharedLocks, lock_number

try:
    import psycopg
    from psycopg import Rollback as Rollback
    from psycopg.conninfo import conninfo_to_dict, make_conninfo
except ImportError:
    raise missing_extra("a postgresql:// address", "postgres") from None

T = TypeVar("T")
Connection: TypeAlias = psycopg.Connection[tuple[Any, ...]]

PATIENCE = 15.0
"""Seconds for which work waits for a server that has gone away, as it does in a restart."""
MOST_CONNECTIONS = 4
"""For each process, besides one for its locks. None is held while a provider is asked."""

# Unless the address says otherwise, a server that vanishes is noticed in about half a minute.
_DEFAULTS = {
    "application_name": "owca",
    "client_encoding": "utf8",
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "25000",
}
# The server notices a machine that vanishes just as soon. An open transaction keeps a pooler from
# giving the session, and so its locks, to somebody else.
_BEGIN_LOCKING = """BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL tcp_keepalives_idle = 10;
    SET LOCAL tcp_keepalives_interval = 5; SET LOCAL tcp_keepalives_count = 3"""
_TAKE = "SELECT n FROM unnest(%s::bigint[]) AS n WHERE pg_try_advisory_lock(n)"
_RELEASE = "SELECT pg_advisory_unlock(n) FROM unnest(%s::bigint[]) AS n"
_FORMATS = "CREATE TABLE IF NOT EXISTS owca_formats (part text PRIMARY KEY, format int NOT NULL)"
_RETRY_PAUSE = 0.1


class Database:
    """The database at an address. Making one connects to nothing, and it can be pickled.

    Its methods raise `StoreError`, and no message has the password.
    """

    __slots__ = ("_address", "location")  # or an encoder that reads `vars` would find the password

    def __init__(self, address: str) -> None:
        self._address = address
        parts = _parse(address)
        port = f":{parts['port']}" if "port" in parts else ""
        self.location = f"postgresql://{parts.get('host', '')}{port}/{parts.get('dbname', '')}"
        """The address without its user, password and options."""

    def run(self, work: Callable[[Connection], T], patience: float = PATIENCE) -> T:
        """Lend `work` a connection that commits each statement, unless it opens a transaction.

        If the connection is lost, `work` is run again on a new one, so it must be safe to repeat.
        It must not call this database's methods, which could wait for its own connection.
        """
        pool = self._pool()
        return pool.persist(lambda: pool.lend(work), patience)

    def query(
        self, statement: str, values: Sequence[Any] | None = None, patience: float = PATIENCE
    ) -> list[tuple[Any, ...]]:
        """Run one statement that is safe to repeat, and give its rows if it has any."""

        def fetch(connection: Connection) -> list[tuple[Any, ...]]:
            cursor = connection.execute(statement, values)
            return cursor.fetchall() if cursor.rownumber is not None else []

        return self.run(fetch, patience)

    def create_tables(
        self, part: str, format: int, statements: str, patience: float = PATIENCE
    ) -> None:
        """Run `statements` unless `part` is noted as made, and refuse a part of another format.

        Any number of processes may call it at once. After the first time, it costs nothing.
        """

        def create(connection: Connection) -> int:
            if (found := _format_of(connection, part)) is None:
                with connection.transaction():
                    connection.execute("SELECT pg_advisory_xact_lock(%s)", [lock_number("tables")])
                    connection.execute(_FORMATS)
                    if (found := _format_of(connection, part)) is None:
                        connection.execute(statements)
                        connection.execute("INSERT INTO owca_formats VALUES (%s, %s)", noted)
            return format if found is None else found

        noted, ready = (part, format), self._pool().ready
        if noted not in ready and (found := self.run(create, patience)) != format:
            raise StoreError(
                f"the {part} in {self.location} has format {found}, from a newer owca than this "
                f"one (format {format}): upgrade owca, or name another database"
            )
        ready.add(noted)

    def lock(self, keys: Iterable[str]) -> AbstractContextManager[bool]:
        """Hold `keys` against every thread and machine. They end with this process's connection.

        It gives False if another holder outlasted a minute.
        """
        return self._pool().locks.hold(keys)

    def close(self) -> None:
        """Close this process's connections to it. Call it only when no thread is using them."""
        if pool := _pools.get().pop(self._address, None):
            pool.close()
            pool.locks.close()

    def _pool(self) -> _Pool:
        pools = _pools.get()
        if self._address not in pools:
            pools.setdefault(self._address, _Pool(_parse(self._address), self.location))
        return pools[self._address]


class _Pool:
    """psycopg's own pool connects in the background, so it can't say why it has no connection."""

    def __init__(self, parts: dict[str, str], location: str) -> None:
        self.ready: set[tuple[str, int]] = set()
        self.locks = _AdvisoryLocks(self)
        self._parts, self._location = _DEFAULTS | parts, location
        self._idle: list[Connection] = []
        self._slots = threading.Semaphore(MOST_CONNECTIONS)
        self._down_since = -math.inf
        """A server that has never answered isn't waited for: the address is more likely wrong."""
        self._refusal, self._next_try = "", 0.0

    def lend(self, work: Callable[[Connection], T]) -> T:
        with self._slots:
            try:
                connection = self._idle.pop()
            except IndexError:
                connection = self.connect()
            try:
                return work(connection)
            finally:
                if connection.info.transaction_status == psycopg.pq.TransactionStatus.IDLE:
                    self._idle.append(connection)
                else:
                    is_lost = connection.broken
                    connection.close()
                    if is_lost:  # then so are the others
                        self.close()

    def connect(self) -> Connection:
        if (started := time.monotonic()) < self._next_try:
            raise psycopg.OperationalError(self._refusal)
        try:
            # A pooler may not keep prepared statements.
            connection = psycopg.connect(
                make_conninfo(**self._parts),
                autocommit=True,
                prepare_threshold=None,
            )
        except psycopg.OperationalError as error:
            # A server that keeps silent must not cost every request a whole time-out.
            if (waited := time.monotonic() - started) > 1:
                self._refusal, self._next_try = str(error), time.monotonic() + 2 * waited
            raise
        connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
        _connections[connection.fileno()] = connection
        return connection

    def persist(self, attempt: Callable[[], T], patience: float) -> T:
        """Repeat `attempt` while the server is away, until it has been so for `patience`."""
        is_first = True
        while True:
            try:
                result = attempt()
            except psycopg.Error as error:
                if isinstance(error, psycopg.errors.UndefinedTable):
                    self.ready.clear()  # somebody has dropped the tables, so make them again
                if not _is_lost_connection(error):
                    raise self._fault(error) from None
                self._down_since = min(self._down_since, time.monotonic())
                if not is_first and time.monotonic() > self._down_since + patience:
                    raise self._fault(error) from None
                time.sleep(0 if is_first else _RETRY_PAUSE)
                is_first = False
            else:
                self._down_since = math.inf
                return result

    def close(self) -> None:
        idle, self._idle = self._idle, []
        with suppress(IndexError):
            while True:
                idle.pop().close()

    def _fault(self, error: psycopg.Error) -> StoreError:
        # The server's details may quote the values of a row.
        reason = error.diag.message_primary or str(error).partition("\n")[0]
        return StoreError(f"can't use the database {self._location}: {' '.join(reason.split())}")


class _AdvisoryLocks(SharedLocks):
    """All of a process's locks, on one connection."""

    def __init__(self, pool: _Pool) -> None:
        super().__init__()
        self._pool, self._is_locking = pool, False
        self._connection: Connection | None = None

    def close(self) -> None:
        with self._guard:
            if self._connection:
                self._connection.close()
            self._connection, self._is_locking = None, False

    def _take(self, numbers: list[int]) -> int:
        def take() -> int:
            if not self._is_locking:
                self._connection = self._connection or self._pool.connect()
                self._execute(_BEGIN_LOCKING)
                self._is_locking = True
                if self._owners:  # they ended with the connection before this one
                    self._execute(_TAKE, list(self._owners))
            taken = {number for (number,) in self._execute(_TAKE, numbers)}
            count = next((i for i, n in enumerate(numbers) if n not in taken), len(numbers))
            if out_of_order := taken.difference(numbers[:count]):
                self._execute(_RELEASE, list(out_of_order))
            return count

        return self._pool.persist(take, PATIENCE)

    def _release(self, numbers: list[int], *, is_last: bool) -> None:
        with suppress(psycopg.Error):  # the locks have then ended with the connection
            if self._is_locking and numbers:
                self._execute(_RELEASE, numbers)
            if self._is_locking and is_last:
                self._execute("COMMIT")
                self._is_locking = False

    def _execute(self, statement: str, *values: list[int]) -> psycopg.Cursor[tuple[Any, ...]]:
        assert self._connection
        try:
            return self._connection.execute(statement, values or None)
        except BaseException:
            self.close()  # nobody knows which locks it holds now
            raise


def _parse(address: str) -> dict[str, str]:
    """An @ or / in a password ends it early, and would bring its rest into messages."""
    with suppress(psycopg.Error, ValueError):
        parts = {name: str(value) for name, value in conninfo_to_dict(address).items()}
        named = "".join(parts.get(name, "") for name in ("host", "port", "dbname"))
        if "@" not in named and not parts.get("port", "").strip("0123456789,"):
            return parts
    raise UsageError(
        "the database's address must look like postgresql://USER:PASSWORD@HOST:PORT/NAME, with "
        "any @, / or % in the password percent-encoded"
    )


def _format_of(connection: Connection, part: str) -> int | None:
    if connection.execute("SELECT to_regclass('owca_formats')").fetchone() == (None,):
        return None
    row = connection.execute("SELECT format FROM owca_formats WHERE part = %s", [part]).fetchone()
    return row[0] if row else None


def _is_lost_connection(error: psycopg.Error) -> bool:
    """The client's own errors have no code. 08 is a failed connection, and 57P a shutdown."""
    if code := error.sqlstate:
        return code.startswith(("08", "57P", "25P03"))
    return isinstance(error, psycopg.OperationalError)


_pools: PerProcess[dict[str, _Pool]] = PerProcess(dict)
_connections: dict[int, Connection] = {}
"""Every connection of this process that may be open, by its socket."""


def _let_go_of_sockets() -> None:
    """A child that kept its parent's sockets would keep its locks alive after its death."""
    nothing = os.open(os.devnull, os.O_RDONLY)
    for socket, connection in _connections.items():
        if not connection.closed:
            os.dup2(nothing, socket, inheritable=False)
    os.close(nothing)
    _connections.clear()


@atexit.register
def _close_connections() -> None:
    for address in list(_pools.get()):
        Database(address).close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_let_go_of_sockets)
