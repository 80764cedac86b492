"""The connection to a JDBC catalog's database, through Python's own driver for it."""

import re
import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from importlib import import_module
from pathlib import Path
from threading import RLock
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from tailrace import temporary
from tailrace.connectors.iceberg.address import Address
from tailrace.errors import QueryError, Refused, Unavailable, requires_extra

_DRIVERS = {
    "sqlite": ("iceberg", "sqlite3", "SELECT 1 FROM sqlite_master WHERE name = ?"),
    "postgresql": ("postgres", "psycopg", "SELECT 1 WHERE to_regclass(?) IS NOT NULL"),
    "mysql": (
        "mysql",
        "pymysql",
        "SELECT 1 FROM information_schema.tables WHERE table_schema = SCHEMA() AND table_name = ?",
    ),
}
_LASTING = re.compile(
    r"(?i)authentication|password|denied|does not exist|unknown (column|database)|no such column|"
    r"certificate|readonly|not a database|unable to open|support SSL"
)
_TIMEOUT_S = 10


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
                raise Rejected(f"{text} Check its uri, and the user and password.") from None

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
        url, secrets = urlsplit(self._url), self._address.secrets()
        given = {name.lower(): value for name, value in parse_qsl(url.query)}
        given |= {
            name.lower().removeprefix("jdbc."): value
            for name, value in self._address.catalog.properties.items()
        }
        login: dict[str, Any] = {
            "host": url.hostname,
            "user": secrets.get("USER") or given.get("user"),
            "password": secrets.get("PASSWORD", ""),
            "autocommit": True,
            "connect_timeout": _TIMEOUT_S,
        }
        database, authority = unquote(url.path[1:]), secrets.get("CA_CERT")
        mode = _tls_mode(given, url.hostname or "")
        if self._kind == "mysql":
            context = ssl.create_default_context(cadata=authority)
            context.check_hostname = mode == "verify-full"
            context.verify_mode = ssl.CERT_REQUIRED if "verify" in mode else ssl.CERT_NONE
            login["password"] = secrets.get("PASSWORD", "").encode()  # Or it is sent as Latin-1.
            tls = {"ssl_disabled": True} if mode == "disable" else {"ssl": context}
            return self._driver.connect(
                port=url.port or 3306, database=database, read_timeout=60, **login, **tls
            )
        with temporary.file_of((authority or "").encode()) as own:
            system = given.get("sslrootcert") or ssl.get_default_verify_paths().cafile
            connection = self._driver.connect(
                port=url.port,
                dbname=database,
                sslmode=mode,
                sslrootcert=(str(own) if authority else system) if "verify" in mode else None,
                gssencmode="disable",
                tcp_user_timeout=60_000,
                prepare_threshold=None,
                **login,
            )
        if schema := given.get("currentschema"):
            connection.execute("SELECT set_config('search_path', %s, false)", [schema])
        return connection


def _tls_mode(given: dict[str, str], host: str) -> str:
    """In libpq's words. By default the server is verified, unless it is on this machine."""
    if mode := given.get("sslmode", "").lower().replace("_", "-"):
        mysql = {"disabled": "disable", "preferred": "prefer", "required": "require"}
        return (mysql | {"verify-identity": "verify-full"}).get(mode, mode)
    is_loopback = re.fullmatch(r"localhost|127(\.[0-9]{1,3}){3}|::1", host)
    wanted = given.get("ssl") or given.get("usessl") or str(not is_loopback)
    return "verify-full" if wanted.lower() == "true" else "disable"
