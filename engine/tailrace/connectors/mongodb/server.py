"""Connecting to MongoDB, and telling transient failures from permanent ones."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pymongo import MongoClient, errors

from tailrace.connectors.keyed.clients import Clients
from tailrace.connectors.keyed.logins import Login
from tailrace.connectors.protocols.sinks import Destination
from tailrace.errors import QueryError, Refused, Unavailable
from tailrace.spec.connectors.mongodb import MongoSink

Document = dict[str, Any]
Client = MongoClient[Document]

# Elections, shutdowns, timeouts, write conflicts, moved shards, a full disk and throttling.
_TRANSIENT = {6, 7, 24, 50, 63, 64, 89, 91, 112, 133, 134, 150, 175, 189, 262, 365, 462, 9001}
_TRANSIENT |= {10107, 11600, 11601, 11602, 13388, 13435, 13436, 14031, 16500}
_LOGIN_FAILED, _UNAUTHORIZED = 18, 13
LATE = "past its deadline"
"""A late command fails to convert this text to a number."""
_TIMEOUTS_MS = {"serverSelectionTimeoutMS": 5000, "socketTimeoutMS": 120_000}
_CLIENTS = Clients[Client](MongoClient.close)


def is_transient(error: Document) -> bool:
    return error.get("code") in _TRANSIENT or f"'{LATE}'" in error.get("errmsg", "")


class MongoServer:
    def __init__(self, destination: Destination) -> None:
        self._destination, self._options = destination, destination.spec.options_as(MongoSink)
        self._place = f"MongoDB at {', '.join(self._options.host_names())}"

    @contextmanager
    def connected(self) -> Iterator[Client]:
        """Also translates the driver's errors."""
        login = Login.of(self._destination)
        try:
            with _CLIENTS.using((self._options.uri, login), lambda: self._connect(login)) as client:
                yield client
        except errors.PyMongoError as error:
            raise self._translated(error) from None

    def _connect(self, login: Login) -> Client:
        uri = self._options.uri
        defaults = _TIMEOUTS_MS | {"appName": "tailrace"}
        settings: Document = {k: v for k, v in defaults.items() if k.lower() not in uri.lower()}
        if login.user:
            settings |= {"username": login.user, "password": login.password}
        if login.uses_tls and not login.verifies_host:
            settings["tlsAllowInvalidHostnames"] = True
        with login.pem_files() as (authority, identity), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # About options of Java's driver.
            files = {"tlsCAFile": authority, "tlsCertificateKeyFile": identity}
            settings |= {name: path for name, path in files.items() if path}
            try:
                return MongoClient(uri, tls=login.uses_tls, **settings)
            except (ValueError, errors.InvalidURI, FileNotFoundError) as error:
                raise Refused(f"The URI of {self._place} is not valid: {error}") from None

    def _translated(self, error: errors.PyMongoError) -> QueryError:
        attempt = f"Cannot write to {self._place}"
        if isinstance(error, errors.OperationFailure):
            said = dict(error.details or {"errmsg": str(error)})
            if error.code == _LOGIN_FAILED:
                return Refused(
                    f"{attempt}: the login was refused. Check the user and the password, and that "
                    "authSource in the URI names the database that has the user."
                )
            if error.code == _UNAUTHORIZED:
                return Refused(
                    f"{attempt}: it is not allowed. Log in as a user who has the role readWrite "
                    f"on {self._options.database}."
                )
            kind = Unavailable if is_transient(said) else QueryError
            return kind(attempt, detail=str(said.get("errmsg"))[:500])
        cause = re.split(r" \(configured timeouts|, Timeout: |, full error", str(error))[0][:300]
        if "CERTIFICATE_VERIFY_FAILED" in cause:
            return Refused(
                f"{attempt}: its certificate is not trusted, or is for another host. Give its "
                "authority in tls.caSecret, MONGODB_CA_CERT or the URI's tlsCAFile."
            )
        if isinstance(error, errors.ConnectionFailure) or "DNS" in cause:
            tls = "on" if self._options.uses_tls else "off"
            advice = f"Check that it is up, the URI, and that TLS is {tls} there too"
            return Unavailable(f"{attempt}: {cause}. {advice}.")
        return QueryError(attempt, detail=cause)
