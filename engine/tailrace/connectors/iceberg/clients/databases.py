"""The connection to a JDBC catalog's database, through Python's own driver for it."""

import re
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from importlib import import_module
from pathlib import Path
from threading import RLock
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from tailrace.checkpoint.records import Json
from tailrace.connectors.iceberg.address import Address
from tailrace.errors import QueryError, Refused, Unavailable, requires_extra
from tailrace.spec.connectors.iceberg import IcebergOptions
from tailrace.spec.connectors.mysql import MysqlConnection
from tailrace.spec.connectors.postgres import PostgresConnection
from tailrace.spec.loader import validated_as

_DRIVERS = {
    "sqlite": ("iceberg", "sqlite3", "SELECT 1 FROM sqlite_master WHERE name = ?"),
    "postgresql": ("postgres", "psycopg", "SELECT 1 WHERE to_regclass(?) IS NOT NULL"),
    "mysql": (
        "mysql",
        "pymysql",
        "SELECT 1 FROM information_schema.tables WHERE table_schema = SCHEMA() AND table_name = ?",
    ),
}
_LASTING = re.compile("(?i)denied|(unknown|no such) column|readonly|not a database|unable to open")
_MYSQL_MODES = {"disabled": "disable", "preferred": "prefer", "required": "require"}
_MYSQL_MODES["verify-identity"] = "verify-full"
_TIMEOUT_S = 10


class _Postgres(PostgresConnection):
    variable_prefix = IcebergOptions.variable_prefix


class _Mysql(MysqlConnection):
    variable_prefix = IcebergOptions.variable_prefix


class Rejected(QueryError):
    """The database would answer the same again."""

    is_about_records = False


class Database:
    """Each statement commits by itself. Parameters are marked with `?`."""

    def __init__(self, address: Address) -> None:
        self._address, self._url = address, (address.catalog.uri or "").removeprefix("jdbc:")
        self._kind = self._url.partition(":")[0].replace("mariadb", "mysql")
        extra, module, self._table_query = _DRIVERS[self._kind]
        with requires_extra(extra):
            self._driver = import_module(module)
        self._connection: Any = None
        self._lock = RLock()

    def has_table(self, name: str) -> bool:
        is_absent = self._kind == "sqlite" and not self._file.exists()  # A look creates nothing.
        return not is_absent and bool(self.rows(self._table_query, name))

    def rows(self, query: str, *values: str) -> list[Any]:
        with self._running(query, values) as cursor:
            return list(cursor.fetchall())

    def change(self, statement: str, *values: str) -> bool:
        """Whether it changed a row. An insert of a key that is taken does not."""
        with suppress(self._driver.IntegrityError), self._running(statement, values) as cursor:
            return bool(cursor.rowcount > 0)
        return False

    def close(self) -> None:
        with self._lock, suppress(self._driver.Error):
            connection, self._connection = self._connection, None
            if connection:
                connection.close()

    @contextmanager
    def _running(self, statement: str, values: tuple[str, ...]) -> Iterator[Any]:
        marked = statement if self._kind == "sqlite" else statement.replace("?", "%s")
        with self._lock:
            try:
                self._connection = self._connection or self._connect()
                with closing(self._connection.cursor()) as cursor:
                    cursor.execute(marked, values)
                    yield cursor
            except self._driver.IntegrityError:
                raise
            except self._driver.Error as error:
                self.close()
                said = " ".join(str(error).split())[:300].rstrip(".")
                text = f"Cannot use the Iceberg catalog at {self._url.partition('?')[0]}: {said}."
                passing = (self._driver.OperationalError, self._driver.InterfaceError)
                if isinstance(error, passing) and not _LASTING.search(said):
                    raise Unavailable(text) from None
                raise Rejected(f"{text} Check its uri, and the user's rights.") from None

    @property
    def _file(self) -> Path:
        path = self._url.removeprefix("sqlite:").removeprefix("file:").partition("?")[0]
        if ":memory:" in path or "mode=memory" in self._url:
            raise Refused(
                "An Iceberg catalog in memory cannot be shared by processes. Name a file."
            )
        return Path(self._address.storage.resolve(path))

    def _connect(self) -> Any:
        if self._kind == "sqlite":
            self._file.parent.mkdir(parents=True, exist_ok=True)
            return self._driver.connect(
                self._file, _TIMEOUT_S, isolation_level=None, check_same_thread=False
            )
        try:
            return self._server().connect()
        except QueryError as error:
            raise type(error)(re.sub("(POSTGRES|MYSQL)_", "ICEBERG_", str(error))) from None

    def _server(self) -> Any:
        url, address = urlsplit(self._url), self._address
        given = [*parse_qsl(url.query), *address.catalog.properties.items()]
        terms = {name.lower().removeprefix("jdbc."): value for name, value in given}
        fields: Json = {"host": url.hostname, "database": unquote(url.path[1:]), "tls": _tls(terms)}
        fields |= {"port": url.port} if url.port else {}
        if self._kind == "mysql":
            from tailrace.connectors.mysql.server import MysqlServer

            return MysqlServer(address.owner, validated_as(_Mysql, fields, "uri"), address.storage)
        from tailrace.connectors.postgres.server import PostgresServer

        if schema := terms.get("currentschema"):
            fields["settings"] = {"search_path": schema}
        return PostgresServer(
            address.owner, validated_as(_Postgres, fields, "uri"), address.storage
        )


def _tls(terms: Mapping[str, str]) -> Json | None:
    """None leaves it to the default, which verifies any server that is not on this machine."""
    by_flag = {"true": "verify-full", "false": "disable"}
    flag = (terms.get("ssl") or terms.get("usessl") or "").lower()
    if not (mode := terms.get("sslmode", "").lower().replace("_", "-") or by_flag.get(flag)):
        return None
    mode = _MYSQL_MODES.get(mode, mode)
    return {"enabled": False} if mode == "disable" else {"mode": mode}
