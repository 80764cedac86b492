"""A real PostgreSQL on loopback, with a password and TLS."""

import shutil
import signal
import uuid
from contextlib import suppress
from pathlib import Path

import psycopg

from tests.support.servers import (
    AS_USER,
    CACHE,
    NOBODY,
    Server,
    conda_packages,
    run_tool,
    write_certificate,
)


def install():
    """The folder of the server's programs: Debian's if they are there, or else conda-forge's."""
    if debian := sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")):
        return debian[-1].parent
    if not (CACHE / "postgres/bin/initdb").exists():
        conda_packages(CACHE / "postgres", "postgresql")
    return CACHE / "postgres/bin"


class Postgres(Server):
    user, password = "tailrace", "postgres-test-secret"
    variables = {"POSTGRES_USER": user, "POSTGRES_PASSWORD": password}  # noqa: RUF012

    def __init__(self, folder):
        super().__init__(folder)
        self._programs, self._data = install(), self.folder / "data"
        self._as_user = AS_USER
        write_certificate(self.folder, "127.0.0.1")
        (self.folder / "password").write_text(self.password)
        if self._as_user:
            shutil.chown(self.folder / "tls.key", NOBODY)
        login = ["-U", self.user, "-A", "scram-sha-256", f"--pwfile={self.folder}/password"]
        options = ["--no-sync", "-E", "UTF8", "--locale=C", str(self._data)]
        run_tool(*self._as_user, f"{self._programs}/initdb", *login, *options, cwd=self.folder)

    def command(self):
        settings = {
            "port": self.port,
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
            "fsync": "off",
            "wal_level": "logical",
            "max_replication_slots": 50,
            "ssl": "on",
            "ssl_cert_file": self.folder / "tls.crt",
            "ssl_key_file": self.folder / "tls.key",
        }
        options = [f"--{name}={value}" for name, value in settings.items()]
        return [*self._as_user, f"{self._programs}/postgres", "-D", str(self._data), *options]

    def ready(self):
        with suppress(psycopg.OperationalError), self.connect():
            return True
        return False

    def stop(self):
        """As a crash, except that no backend is left behind."""
        if self.process:
            self.process.send_signal(signal.SIGQUIT)
            self.process.wait()

    def connect(self, database="postgres"):
        login = {"user": self.user, "password": self.password, "sslmode": "disable"}
        return psycopg.connect(
            host="127.0.0.1", port=self.port, dbname=database, autocommit=True, **login
        )

    def make_database(self):
        name = f"test_{uuid.uuid4().hex[:12]}"
        with self.connect() as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return name

    def options(self, database="postgres", **more):
        """For a manifest's `postgres`. The query also needs `variables` in its environment."""
        return {"host": "127.0.0.1", "port": self.port, "database": database, **more}
