"""Tokens from an OAuth 2.0 identity provider, or from a file."""

import base64
import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from tailrace.connectors.kafka.login.tokens import Token
from tailrace.connectors.kafka.web import Endpoint, basic_login
from tailrace.errors import QueryError, Unavailable, excerpt
from tailrace.spec.connectors.kafka_security import KafkaOAuth

_UNKNOWN_LIFE_S = 120.0
_BEARER = re.compile(r"[\w.~+/-]+=*", re.ASCII)
_FORM = {"Accept": "application/json", "Content-Type": "application/x-www-form-urlencoded"}
_JWT_ASSERTION = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"


class Issuer:
    def __init__(
        self, owner: str, options: KafkaOAuth, secrets: Mapping[str, str], folder: Path
    ) -> None:
        self._options, self._secrets, self._folder = options, secrets, folder
        if not (options.token_endpoint or options.token_file or "ACCESS_TOKEN" in secrets):
            raise QueryError(
                f"{owner} logs in with OAUTHBEARER, but has no source of tokens. Set "
                "kafka.sasl.oauth.tokenEndpoint or tokenFile."
            )
        has_assertion = options.assertion_file or "CLIENT_ASSERTION" in secrets
        has_grant = secrets.keys() & {"CLIENT_SECRET", "REFRESH_TOKEN", "OAUTH_PASSWORD"}
        if options.token_endpoint and not (has_assertion or (has_grant and "CLIENT_ID" in secrets)):
            raise QueryError(
                f"{owner} needs the variables KAFKA_CLIENT_ID and KAFKA_CLIENT_SECRET. Set them, "
                "or on Kubernetes, name a Secret that has the keys clientId and clientSecret."
            )

    def token(self) -> Token:
        if url := self._options.token_endpoint:
            return self._requested(url)
        if path := self._options.token_file:
            return _token(self._read(path), f"The file {path}")
        return _token(self._secrets["ACCESS_TOKEN"], "The given access token")

    def _requested(self, url: str) -> Token:
        server = Endpoint("the identity provider", url, self._secrets.get("OAUTH_CA_CERT"))
        form, headers = self._request()
        status, data = server.exchange("", urlencode(form), headers)
        answer = _object(data)
        if status == 200 and (value := answer.get("access_token") or answer.get("id_token")):
            return _token(str(value), f"The answer of {url}", answer.get("expires_in"))
        reason = ": ".join(str(answer[k]) for k in ("error", "error_description") if k in answer)
        for secret in (*self._secrets.values(), form.get("client_assertion")):
            reason = reason.replace(secret, "***") if secret else reason  # Some servers quote it.
        advice = "Check the client's credentials and scope" if reason else "Check its address"
        raise Unavailable(
            f"Cannot log in to Kafka: the identity provider at {url} gave no token (status "
            f"{status}{reason and ', ' + excerpt(reason, 300)}). {advice}."
        )

    def _request(self) -> tuple[dict[str, str], dict[str, str]]:
        """The form and the headers. The secrets that are set decide the grant."""
        options, secret = self._options, self._secrets.get
        form = {"grant_type": "client_credentials", "scope": options.scope}
        form |= {"audience": options.audience}
        if refresh_token := secret("REFRESH_TOKEN"):
            form |= {"grant_type": "refresh_token", "refresh_token": refresh_token}
        elif password := secret("OAUTH_PASSWORD"):
            form |= {"grant_type": "password", "password": password}
            form |= {"username": secret("OAUTH_USERNAME")}
        path, headers = options.assertion_file, dict(_FORM)
        if assertion := self._read(path) if path else secret("CLIENT_ASSERTION"):
            form |= {"client_assertion": assertion, "client_assertion_type": _JWT_ASSERTION}
        if not assertion and (client_secret := secret("CLIENT_SECRET")):
            headers |= basic_login(self._secrets["CLIENT_ID"], client_secret)
        else:
            form["client_id"] = secret("CLIENT_ID")
        return {name: value for name, value in form.items() if value}, headers

    def _read(self, path: str) -> str:
        try:
            return (self._folder / path).read_text(errors="replace").strip()
        except OSError as error:
            raise Unavailable(f"Cannot read the token in {path}: {error.strerror}.") from None


def _token(value: str, origin: str, expires_in: Any = None) -> Token:
    if not _BEARER.fullmatch(value):
        raise Unavailable(f"Cannot log in to Kafka. {origin} is not a bearer token.")
    now = time.time()
    with suppress(TypeError, ValueError):  # Unlike the claim, it does not depend on two clocks.
        if (life_s := float(expires_in)) > 0:
            return Token(value, now + life_s)
    expires_at = now + _UNKNOWN_LIFE_S
    with suppress(LookupError, TypeError, ValueError):
        expires_at = float(_object(base64.urlsafe_b64decode(value.split(".")[1] + "=="))["exp"])
    if expires_at <= now:
        raise Unavailable(f"Cannot log in to Kafka. {origin} has expired. Renew it.")
    return Token(value, expires_at)


def _object(text: bytes) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(found := json.loads(text), dict):
            return found
    return {}
