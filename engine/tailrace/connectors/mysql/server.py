"""Connecting to MySQL, and telling transient failures from permanent ones."""

import re
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pymysql
from pymysql.constants import CLIENT, CR, ER

from tailrace.connectors.keyed.logins import Login
from tailrace.connectors.relational import refusals
from tailrace.errors import QueryError, Unavailable
from tailrace.spec.connectors.mysql import MysqlConnection
from tailrace.storage import Storage

_CONNECT_S = 10
_SOCKET_OPTIONS = {
    "TCP_NODELAY": 1,
    "TCP_KEEPIDLE": 10,
    "TCP_KEEPINTVL": 5,
    "TCP_KEEPCNT": 4,
}
_NEEDS_TLS, _NO_PASSWORD, _KILLED, _IDLE, _LOCKED_OUT = 3159, 1698, 1927, 4031, (3118, 4151)
_PASSING = (
    *(0, CR.CR_CONN_HOST_ERROR, CR.CR_SERVER_GONE_ERROR, CR.CR_SERVER_LOST, _KILLED, _IDLE),
    *(ER.CON_COUNT_ERROR, ER.TOO_MANY_USER_CONNECTIONS, ER.USER_LIMIT_REACHED),
    *(ER.SERVER_SHUTDOWN, ER.QUERY_INTERRUPTED, ER.UNKNOWN_COM_ERROR, ER.ERROR_DURING_COMMIT),
    *(ER.LOCK_WAIT_TIMEOUT, ER.LOCK_DEADLOCK, ER.DISK_FULL, ER.RECORD_FILE_FULL),
    *(ER.NET_READ_ERROR, ER.NET_READ_INTERRUPTED, ER.NET_ERROR_ON_WRITE, ER.NET_WRITE_INTERRUPTED),
)
_READ_ONLY = (ER.OPTION_PREVENTS_STATEMENT, 1792, 1836)
DENIED = (ER.TABLEACCESS_DENIED_ERROR, ER.COLUMNACCESS_DENIED_ERROR, ER.DBACCESS_DENIED_ERROR)
_REFUSALS = {
    **dict.fromkeys(
        [ER.ACCESS_DENIED_ERROR, _NO_PASSWORD, *_LOCKED_OUT],
        "the login was refused. Check MYSQL_USER and MYSQL_PASSWORD, or credentialsSecret",
    ),
    ER.BAD_DB_ERROR: refusals.NO_DATABASE,
    ER.DBACCESS_DENIED_ERROR: "the user has no rights in that database. Check its name",
    ER.HOST_NOT_PRIVILEGED: "it has no account for this client's host. Create one",
    CR.CR_SSL_CONNECTION_ERROR: refusals.NO_TLS,
    _NEEDS_TLS: "it requires TLS. Check the tls setting",
}
_TLS_REFUSALS = {
    "(Hostname|IP address) mismatch": refusals.OTHER_HOST,
    "CERTIFICATE_VERIFY_FAILED": (
        "its certificate is not trusted. Give its authority in tls.caSecret or MYSQL_CA_CERT"
    ),
    "ALERT_(UNKNOWN_CA|.*CERTIFICATE)": refusals.BAD_CLIENT,
}
# For a mode that tries both ways: whether it starts with TLS, and the errors that end that try.
_FIRST_TRIES = {
    "allow": (False, (_NEEDS_TLS, ER.ACCESS_DENIED_ERROR)),
    "prefer": (True, (CR.CR_SSL_CONNECTION_ERROR,)),
}


def quoted(*names: str) -> str:
    return ".".join("`" + name.replace("`", "``") + "`" for name in names)


def code_of(error: pymysql.Error) -> int:
    return error.args[0] if error.args and isinstance(error.args[0], int) else 0


class Connection(pymysql.Connection):
    def rows(self, statement: str, *values: object) -> list[tuple[Any, ...]]:
        """With values, a % in the statement must be doubled."""
        with self.cursor() as cursor:
            cursor.execute(statement, values or None)
            return list(cursor.fetchall())

    @property
    def is_mariadb(self) -> bool:
        return "MariaDB" in self.get_server_info()


class MysqlServer:
    def __init__(self, owner: str, options: MysqlConnection, storage: Storage) -> None:
        self._owner, self._options, self._storage = owner, options, storage
        database = f"/{options.database}" if options.database else ""
        self._place = f"MySQL at {options.host}:{options.port}{database}"

    def connect(self) -> Connection:
        login, mode = Login.named(self._owner, self._options, self._storage), self._options.ssl_mode
        uses_tls, try_again = _FIRST_TRIES.get(mode, (mode != "disable", ()))
        try:
            try:
                connection = self._connect(login, uses_tls)
            except pymysql.Error as error:
                if code_of(error) not in try_again:
                    raise
                try:
                    connection = self._connect(login, not uses_tls)
                except pymysql.Error as second:
                    lacks_tls = code_of(second) == CR.CR_SSL_CONNECTION_ERROR
                    raise (error if lacks_tls else second) from None
        except (pymysql.Error, OSError) as error:
            raise self._cannot_connect(error) from None
        with self.errors("change a setting", "Correct it, and run again."):
            for name, value in self._options.settings.items():
                number = int(value) if re.fullmatch("-?[0-9]+", value) else None
                text = connection.escape(value if number is None else number)
                connection.rows(f"SET SESSION {quoted(name)} = {text}")
        return connection

    @contextmanager
    def errors(self, attempt: str, advice: str, *, writes: bool = False) -> Iterator[None]:
        """Translates PyMySQL's errors. A read-only server is transient for a writer, as in a
        failover."""
        try:
            yield
        except (pymysql.Error, OSError) as error:
            failed, said = f"Cannot {attempt} in {self._place}", _said(error)
            code = code_of(error) if isinstance(error, pymysql.Error) else 0
            if code in _PASSING or (writes and code in _READ_ONLY):
                raise Unavailable(f"{failed}: {said}.") from None
            raise QueryError(failed, detail=f"{said}. {advice}") from None

    def _connect(self, login: Login, uses_tls: bool) -> Connection:
        options = self._options
        connection = Connection(
            host=options.host,
            port=options.port,
            database=options.database,
            user=login.user,
            password=(login.password or "").encode(),
            charset="utf8mb4",
            ssl=self._tls(login) if uses_tls else None,
            ssl_disabled=not uses_tls,
            client_flag=CLIENT.FOUND_ROWS,  # An UPDATE counts the rows that it leaves as they were.
            program_name="tailrace",
            autocommit=True,
            read_timeout=_CONNECT_S,
            defer_connect=True,
        )
        link = socket.create_connection((options.host, options.port), _CONNECT_S)
        link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _SOCKET_OPTIONS.items():
            if hasattr(socket, name):
                link.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        connection.connect(link)
        connection._read_timeout = None  # type: ignore[attr-defined]
        return connection

    def _tls(self, login: Login) -> ssl.SSLContext:
        context, mode = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), self._options.ssl_mode
        context.check_hostname = mode == "verify-full"
        with login.pem_files() as (authority, identity):
            if not mode.startswith("verify"):
                context.verify_mode = ssl.CERT_NONE
            elif authority:
                context.load_verify_locations(authority)
            else:
                context.load_default_certs()
            if identity:
                context.load_cert_chain(identity, password="")
        return context

    def _cannot_connect(self, error: pymysql.Error | OSError) -> QueryError:
        attempt, said = f"Cannot connect to {self._place}", _said(error)
        code = code_of(error) if isinstance(error, pymysql.Error) else 0
        about_tls = (advice for sign, advice in _TLS_REFUSALS.items() if re.search(sign, said))
        if advice := _REFUSALS.get(code) or next(about_tls, None):
            return QueryError(f"{attempt}: {advice}.")
        if code not in _PASSING:
            return QueryError(f"{attempt}: {said}.")
        return Unavailable(f"{attempt}: {said}. Check that it is up, and the host and port.")


def _said(error: Exception) -> str:
    return str(error.args[-1] if error.args else "")[:300].rstrip(".") or "the connection is lost"
