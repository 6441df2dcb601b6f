"""A throw-away PostgreSQL server on loopback, and the fixtures that give a test a database."""

import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

PASSWORD = "open-sesame"


def programs():
    """The folder of the server's programs, or None. Debian keeps them off the path."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True)
    initdb = shutil.which("initdb") or next(iter(debian), None)
    return Path(initdb).resolve().parent if initdb else None


class PostgresServer:
    """It asks for a password. As a context manager, it runs and then leaves nothing behind."""

    def __init__(self, *, durable=False):
        self._programs, self._durable = programs(), durable
        self._numbers = itertools.count()
        # PostgreSQL refuses to run as root.
        self._user = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="owca-postgres-"))
        (self._folder / "password").write_text(PASSWORD)
        if self._user:
            for path in (self._folder, self._folder / "password"):
                os.chown(path, self._user.pw_uid, self._user.pw_gid)
        options = "-U owca -A scram-sha-256 --pwfile password -E UTF8 --no-locale --no-sync"
        assert self._spawn("initdb", *options.split()).wait() == 0, self._log()
        self.start()
        return self

    def __exit__(self, *error):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        """Start it unless it is running, and wait until it answers."""
        if getattr(self, "_process", None) and self._process.poll() is None:
            return
        options = (
            f"-h 127.0.0.1 -p {self.port} -c unix_socket_directories= -c fsync={self._durable}"
        )
        self._process = self._spawn("postgres", *options.split())
        while self._spawn(
            "pg_isready", "-h", "127.0.0.1", "-p", str(self.port), "-U", "owca"
        ).wait():
            assert self._process.poll() is None, self._log()

    def stop(self):
        """End every session, as a restart does."""
        self._process.send_signal(signal.SIGINT)
        self._process.wait()

    def address(self, name="postgres"):
        return f"postgresql://owca:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def new_database(self):
        """The address of an empty database."""
        name = f"test{next(self._numbers)}"
        self.query(f"CREATE DATABASE {name}")
        return self.address(name)

    def query(self, statement, address=None):
        import psycopg

        with psycopg.connect(address or self.address(), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def connections(self, address):
        """How many connections owca has to this database."""
        mine = "application_name = 'owca' AND datname = current_database()"
        return self.query(f"SELECT count(*) FROM pg_stat_activity WHERE {mine}", address)[0][0]

    def _spawn(self, program, *arguments):
        user = self._user
        identity = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []} if user else {}
        with (self._folder / "log").open("a") as log:
            return subprocess.Popen(
                [self._programs / program, *arguments],
                cwd=self._folder,
                env={"PGDATA": str(self._folder / "data"), "LC_ALL": "C"},
                stdout=log,
                stderr=log,
                **identity,
            )

    def _log(self):
        return (self._folder / "log").read_text()


@pytest.fixture(scope="session")
def postgres_server():
    """One server for the session. A test may stop and start it."""
    pytest.importorskip("psycopg")
    if not programs():
        pytest.skip("needs PostgreSQL's server programs")
    with PostgresServer() as server:
        yield server


@pytest.fixture
def postgres(postgres_server):
    """The address of an empty database. Afterwards, it and its connections are gone."""
    from owca_plugin.postgres import Database

    address = postgres_server.new_database()
    yield address
    Database(address).close()
    postgres_server.start()
    postgres_server.query(f"DROP DATABASE {address.rpartition('/')[2]} WITH (FORCE)")
