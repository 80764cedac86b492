"""Requests to the HTTP servers beside a cluster: its schema registry and its identity provider."""

import base64
import ssl
from collections.abc import Mapping
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from urllib.parse import urlsplit

from tailrace import temporary
from tailrace.errors import QueryError, Unavailable

TIMEOUT_S = 10.0
_MOST_BYTES = 16 << 20


def tls_context(
    authority: str | None = None, certificate: str | None = None, key: str | None = None
) -> ssl.SSLContext:
    """From PEM text."""
    # Python takes only ASCII, and bundles name their authorities in comments, in any language.
    trusted = authority and authority.encode("ascii", "ignore").decode()
    context = ssl.create_default_context(cadata=trusted)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if certificate:
        pem = f"{certificate}\n{key or ''}\n"
        with temporary.file_of(pem.encode()) as path:  # `ssl` takes a key in no other way.
            context.load_cert_chain(path, password="")
    return context


def basic_login(user: str, password: str) -> dict[str, str]:
    return {"Authorization": f"Basic {base64.b64encode(f'{user}:{password}'.encode()).decode()}"}


class Endpoint:
    """It follows no redirect, so a login goes nowhere else."""

    def __init__(self, role: str, url: str, *pem: str | None) -> None:
        """`pem` is as for `tls_context`."""
        self._name, self._parts = f"{role} at {url}", urlsplit(url)
        try:
            self._tls = tls_context(*pem) if self._parts.scheme == "https" else None
        except (ssl.SSLError, ValueError):
            raise QueryError(
                f"The TLS settings for {self._name} cannot be used. Give certificates "
                "and the key as PEM text, the key without a passphrase."
            ) from None

    def exchange(
        self, path: str, body: str | None, headers: Mapping[str, str]
    ) -> tuple[int, bytes]:
        """The status and the answer. With a body, the request is a POST."""
        place = self._parts.netloc
        connection = (
            HTTPSConnection(place, timeout=TIMEOUT_S, context=self._tls)
            if self._tls
            else HTTPConnection(place, timeout=TIMEOUT_S)
        )
        try:
            with closing(connection):
                connection.request(
                    "POST" if body else "GET", self._parts.path + path, body, headers
                )
                response = connection.getresponse()
                if len(answer := response.read(_MOST_BYTES)) < _MOST_BYTES and response.length:
                    raise HTTPException("the answer was cut short")
                return response.status, answer
        except (OSError, HTTPException, OverflowError) as error:
            raise Unavailable(f"Cannot reach {self._name}: {error}.") from None
