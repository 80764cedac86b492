"""A real MariaDB or MySQL on loopback, with a password and TLS."""

import shutil
import subprocess
import uuid
from contextlib import closing, suppress
from pathlib import Path

import pymysql

from tests.support.servers import (
    CACHE,
    CannotSetUp,
    Server,
    conda_packages,
    run_tool,
    write_certificate,
)


class MariaDb(Server):
    user, password = "tailrace", "mysql-test-sécret"
    variables = {"MYSQL_USER": user, "MYSQL_PASSWORD": password}  # noqa: RUF012
    own_settings = ("--character-set-server=utf8mb4", "--innodb-log-file-size=32M")

    def __init__(self, folder):
        super().__init__(folder)
        write_certificate(self.folder, "127.0.0.1")
        login = f"{self.user}@'%'"
        (self.folder / "login.sql").write_text(
            f"SET NAMES utf8mb4;\nCREATE USER IF NOT EXISTS {login} IDENTIFIED BY "
            f"'{self.password}';\nGRANT ALL ON *.* TO {login} WITH GRANT OPTION;\n"
        )
        self._server = [self.program(), "--no-defaults", "--user=root", *self.own_settings]
        self._server.append(f"--datadir={self.folder}/data")
        self.initialize()

    def program(self):
        if not (found := shutil.which("mariadbd") or shutil.which("/usr/sbin/mariadbd")):
            raise CannotSetUp("mariadbd is not installed. Debian has it in mariadb-server-core")
        return found

    def initialize(self):
        """Only the tables of users, without the slow rest that mariadb-install-db adds."""
        (self.folder / "data").mkdir()
        [tables] = Path(self.program()).parents[1].glob("share/m*/m*_system_tables.sql")
        script = f"CREATE DATABASE mysql;\nUSE mysql;\n{tables.read_text()}"
        command = [*self._server, "--bootstrap"]
        subprocess.run(command, input=script.encode(), capture_output=True, check=True)

    def command(self):
        settings = {
            "port": self.port,
            "bind-address": "127.0.0.1",
            "socket": "socket",
            "pid-file": self.folder / "pid",
            "init-file": self.folder / "login.sql",
            "ssl-cert": self.folder / "tls.crt",
            "ssl-key": self.folder / "tls.key",
            "innodb-flush-log-at-trx-commit": 2,  # A killed process still loses nothing.
            "skip-name-resolve": "ON",
        }
        return [*self._server, *(f"--{name}={value}" for name, value in settings.items())]

    def ready(self):
        with suppress(pymysql.Error), closing(self.connect()):
            return True
        return False

    def connect(self, database=None):
        login = {"user": self.user, "password": self.password.encode(), "ssl_disabled": True}
        return pymysql.connect(
            host="127.0.0.1", port=self.port, database=database, autocommit=True, **login
        )

    def run(self, database, statement):
        with self.connect(database) as connection, connection.cursor() as cursor:
            cursor.execute(statement)
            return list(cursor.fetchall())

    def make_database(self):
        name = f"test_{uuid.uuid4().hex[:12]}"
        self.run(None, f"CREATE DATABASE {name}")
        return name

    def options(self, database, **more):
        """For a manifest's `mysql`. The query also needs `variables` in its environment."""
        return {"host": "127.0.0.1", "port": self.port, "database": database, **more}


class MySql(MariaDb):
    own_settings = ("--mysqlx=OFF", "--performance-schema=OFF", "--skip-log-bin")

    def program(self):
        if not (CACHE / "mysql/bin/mysqld").exists():
            conda_packages(CACHE / "mysql", "mysql-server=8.4")
        return str(CACHE / "mysql/bin/mysqld")

    def initialize(self):
        run_tool(*self._server, "--initialize-insecure")
