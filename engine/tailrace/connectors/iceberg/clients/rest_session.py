"""Requests to a REST catalog, with its login."""

import json
import re
import ssl
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

import urllib3
from pydantic_core import from_json, to_json

from tailrace.checkpoint.records import Json
from tailrace.connectors.iceberg.address import Address
from tailrace.errors import Refused, Unavailable, excerpt

_TIMEOUT = urllib3.Timeout(connect=5, read=60)
_EXPIRED = (401, 419)
_PASSING = (408, 429)
_LOGINS = ("none", "oauth2", "basic", "sigv4")
_HEADER_VALUE = re.compile(r"[ -~]*")


class RestSession:
    """It follows no redirect, so a login goes nowhere else. It repeats no request that may have
    been carried out."""

    def __init__(self, address: Address) -> None:
        self._address, self._secrets = address, address.secrets()
        self._given = given = address.catalog.properties
        self.uri = (address.catalog.uri or "").rstrip("/")
        self._place = f"Iceberg catalog at {self.uri}"
        is_signed = given.get("rest.sigv4-enabled", "").lower() == "true"
        self._login = "sigv4" if is_signed else given.get("rest.auth.type", "oauth2").lower()
        if self._login not in _LOGINS:
            raise Refused(
                f"The {self._place} has rest.auth.type {excerpt(self._login)}, which is not "
                f"supported. Use one of: {', '.join(_LOGINS)}."
            )
        self._pool = urllib3.PoolManager(retries=False, timeout=_TIMEOUT, **self._tls())
        self._headers = self._fixed_headers()
        self._token, self._token_until = self._secrets.get("TOKEN"), float("inf")
        self._aws: Any = None

    def request(
        self, method: str, path: str, body: Json | None = None, headers: Mapping[str, str] = {}
    ) -> urllib3.BaseHTTPResponse:
        url, data = f"{self.uri}/v1/{path}", None if body is None else to_json(body)
        response = self._send(method, url, data, self._logged_in(method, url, data, headers))
        if response.status in _EXPIRED and "CREDENTIAL" in self._secrets:
            self._token = None
            response = self._send(method, url, data, self._logged_in(method, url, data, headers))
        return response

    def answer(self, response: urllib3.BaseHTTPResponse) -> Json:
        """The content of a success. Anything else is raised."""
        found: Any = None
        with suppress(ValueError):
            found = from_json(response.data or b"{}")
        if response.status < 300 and isinstance(found, dict):
            return found
        error = found.get("error") if isinstance(found, dict) else None
        said = str(error.get("message") if isinstance(error, dict) else error or "")
        client_secret = self._secrets.get("CREDENTIAL", "").partition(":")[2]
        for secret in filter(None, [*self._secrets.values(), client_secret, self._token]):
            said = said.replace(secret, "***")
        text = f"The {self._place} answered {response.status}{said and ', ' + excerpt(said, 400)}."
        if response.status >= 500 or response.status in _PASSING:
            raise Unavailable(text)
        if response.status in (*_EXPIRED, 403):
            raise Refused(f"{text} Check its token or credential, and that user's rights.")
        raise Refused(text if said else f"{text} Check that its uri is that of a REST catalog.")

    def close(self) -> None:
        self._pool.clear()

    def _tls(self) -> dict[str, Any]:
        if not (authority := self._secrets.get("CA_CERT")):
            return {}
        try:
            return {"ssl_context": ssl.create_default_context(cadata=authority)}
        except (ssl.SSLError, TypeError):
            raise Refused(f"The ca.crt for the {self._place} is not a PEM certificate.") from None

    def _fixed_headers(self) -> dict[str, str]:
        headers = {"Content-Type": "application/json", "User-Agent": "Tailrace"}
        headers["X-Iceberg-Access-Delegation"] = "vended-credentials"
        headers |= {k[7:]: v for k, v in self._given.items() if k.startswith("header.")}
        try:
            headers |= json.loads(self._secrets.get("HEADERS", "{}"))
            texts = [*headers, *headers.values(), self._secrets.get("TOKEN", "")]
            if not all(map(_HEADER_VALUE.fullmatch, texts)):
                raise ValueError
        except (ValueError, TypeError):
            raise Refused(
                f"The token or a header for the {self._place} is not valid. Each is one line of "
                "ASCII, and the secret `headers` is a JSON object of names and values."
            ) from None
        if self._login == "basic":
            login = f"{self._secrets.get('USER', '')}:{self._secrets.get('PASSWORD', '')}"
            headers |= urllib3.make_headers(basic_auth=login, basic_auth_encoding="utf-8")
        return headers

    def _logged_in(
        self, method: str, url: str, data: bytes | None, more: Mapping[str, str]
    ) -> dict[str, str]:
        headers = {**self._headers, **more}
        if self._login == "sigv4":
            return self._signed(method, url, data, headers)
        if self._login != "oauth2":
            return headers
        if "CREDENTIAL" in self._secrets and not (self._token and time.time() < self._token_until):
            self._fetch_token()
        return headers | ({"Authorization": f"Bearer {self._token}"} if self._token else {})

    def _fetch_token(self) -> None:
        client, colon, secret = self._secrets["CREDENTIAL"].partition(":")
        form = {"grant_type": "client_credentials", "scope": self._given.get("scope", "catalog")}
        form |= (
            {"client_id": client, "client_secret": secret} if colon else {"client_secret": client}
        )
        form |= {
            name: self._given[name] for name in ("audience", "resource") if name in self._given
        }
        url = self._given.get("oauth2-server-uri") or f"{self.uri}/v1/oauth/tokens"
        headers = self._headers if url.startswith(f"{self.uri}/") else {}
        headers = headers | {"Content-Type": "application/x-www-form-urlencoded"}
        answer = self.answer(self._send("POST", url, urlencode(form).encode(), headers))
        if not _HEADER_VALUE.fullmatch(token := str(answer.get("access_token") or "\n")):
            raise Refused(f"{url} gave no token for the {self._place}. Check oauth2-server-uri.")
        life_s = float(answer.get("expires_in") or "inf")
        self._token, self._token_until = token, time.time() + life_s * 0.9

    def _signed(
        self, method: str, url: str, data: bytes | None, headers: Mapping[str, str]
    ) -> dict[str, str]:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        from tailrace.connectors.iceberg.clients.aws import session_for

        self._aws = self._aws or session_for(self._address, self._given.get("rest.signing-region"))
        keys = self._aws.get_credentials().get_frozen_credentials()
        service = self._given.get("rest.signing-name", "execute-api")
        signer = SigV4Auth(keys, service, self._aws.get_config_variable("region"))
        request = AWSRequest(method, url, dict(headers), data)
        request.headers["x-amz-content-sha256"] = signer.payload(request)
        signer.add_auth(request)
        return dict(request.headers.items())

    def _send(
        self, method: str, url: str, data: bytes | None, headers: Mapping[str, str]
    ) -> urllib3.BaseHTTPResponse:
        try:
            return self._pool.request(method, url, body=data, headers=headers, redirect=False)
        except urllib3.exceptions.SSLError as error:
            raise Refused(
                f"Cannot trust the {self._place}: {error}. Give its authority as ca.crt in "
                "credentialsSecret, or in ICEBERG_CA_CERT."
            ) from None
        except urllib3.exceptions.HTTPError as error:
            cause = re.sub(r"^\w+\(.*?\): ", "", str(error))
            raise Unavailable(f"Cannot reach the {self._place}: {cause}.") from None
