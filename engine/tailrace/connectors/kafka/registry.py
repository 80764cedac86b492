"""A schema registry with Confluent's API."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote

from tailrace.checkpoint.records import Json
from tailrace.connectors.kafka.web import Endpoint, basic_login
from tailrace.errors import QueryError, Unavailable, excerpt

_MOST_REFERENCES = 1_000
_MOST_VERSIONS = 100
_NO_SUCH = (40401, 40402, 40403)  # Subject, version and schema.
_MEDIA_TYPE = "application/vnd.schemaregistry.v1+json"


class _Denied(Unavailable):
    """The user is known, but lacks a right."""


class RegisteredSchema(NamedTuple):
    id: int
    kind: str
    texts: list[str]
    """The schemas that it refers to, in the order of their need, and then itself."""
    names: tuple[str, ...] = ()
    """By which it refers to those."""

    @property
    def imports(self) -> tuple[tuple[str, str], ...]:
        return tuple(zip(self.names, self.texts, strict=False))


class Registry:
    def __init__(self, url: str, secrets: Mapping[str, str]) -> None:
        names = ("REGISTRY_CA_CERT", "REGISTRY_CLIENT_CERT", "REGISTRY_CLIENT_KEY")
        self.url = url
        self._server = Endpoint("the schema registry", url.rstrip("/"), *map(secrets.get, names))
        self._headers = {"Accept": f"{_MEDIA_TYPE}, application/json", "Content-Type": _MEDIA_TYPE}
        if user := secrets.get("REGISTRY_USERNAME"):
            self._headers |= basic_login(user, secrets.get("REGISTRY_PASSWORD", ""))

    def check(self) -> None:
        self._ask("/schemas/types")

    def by_id(self, number: int, subject: str) -> RegisteredSchema | None:
        """Each context numbers its own schemas, and the subject says which context is meant."""
        path = f"/schemas/ids/{number}"
        try:
            found = self._ask(f"{path}?subject={quote(subject, safe='')}")
        except QueryError:
            # Some registries have no contexts and take no subject, or guard the subject itself.
            if _context(subject) or _context((self._find(subject) or {}).get("subject", "")):
                raise
            found = None
        if not found:  # The topic's schemas may be kept under other subjects.
            context = _context(subject)
            found = self._ask(f"{path}?subject={quote(context, safe='')}" if context else path)
        return self._whole(found | {"id": number}, subject) if found else None

    def latest(self, subject: str) -> RegisteredSchema:
        return self._whole(self._version(subject, "latest"), subject)

    def versions(self, subject: str) -> Iterator[RegisteredSchema]:
        """The newest first. None if the subject does not exist, or this user may not see it."""
        if latest := self._find(subject):
            yield self._whole(latest, subject)
            for number in range(int(latest.get("version", 1)) - 1, 0, -1)[:_MOST_VERSIONS]:
                if found := self._find(subject, number):
                    yield self._whole(found, subject)

    def register(self, subject: str, text: str, kind: str) -> int:
        """Looking first needs no right to write."""
        path, body = f"/subjects/{quote(subject, safe='')}", {"schema": text}
        body |= {} if kind == "AVRO" else {"schemaType": kind}
        return int((self._ask(path, body) or self._ask(f"{path}/versions", body))["id"])

    def _find(self, subject: str, version: int | str = "latest") -> Json | None:
        try:
            return self._ask(_version_path(subject, version))  # type: ignore[no-any-return]
        except _Denied:
            return None

    def _version(self, subject: str, version: int | str) -> Json:
        if not (found := self._ask(_version_path(subject, version))):
            raise QueryError(
                f"The schema registry at {self.url} has no version {version} of the subject "
                f"{subject}. Register it, or correct kafka.schemaRegistry.subject or keySubject."
            )
        return dict(found)

    def _whole(self, found: Json, subject: str) -> RegisteredSchema:
        texts: list[str] = []
        names, seen = [], set()

        def add(schema: Json, context: str) -> None:
            """A reference that names no context is in that of the schema which has it."""
            context = _context(schema.get("subject") or "") or context
            for each in schema.get("references") or ():
                name = each["subject"] if _context(each["subject"]) else context + each["subject"]
                if (key := (name, each["version"])) not in seen:
                    seen.add(key)
                    if len(seen) <= _MOST_REFERENCES:
                        add(self._version(*key), _context(name))
                        names.append(each.get("name", ""))
            texts.append(schema["schema"])

        add(found, _context(subject))
        return RegisteredSchema(found["id"], found.get("schemaType") or "AVRO", texts, tuple(names))

    def _ask(self, path: str, body: Json | None = None) -> Any:
        """None if the registry says that it has no such thing."""
        status, data = self._server.exchange(
            path, json.dumps(body) if body else None, self._headers
        )
        if status in (401, 403):
            raise (_Denied if status == 403 else Unavailable)(
                f"The schema registry at {self.url} did not allow {path} (status {status}). Check "
                "its credentials, and their rights."
            )
        if status >= 500 or status in (408, 429):
            raise Unavailable(f"The schema registry at {self.url} answered with status {status}.")
        try:
            answer = json.loads(data)
        except ValueError:
            answer = None
        details = answer if isinstance(answer, dict) else {}
        if status == 200 and answer is not None:
            return answer
        if details.get("error_code") in _NO_SUCH:
            return None
        if status in (409, 422):
            raise QueryError(
                f"The schema registry at {self.url} refused the schema for {path}: "
                f"{excerpt(str(details.get('message')), 500)}. Change the columns, or set "
                "kafka.schemaRegistry.useLatestVersion to write with the subject's own schema."
            )
        raise QueryError(
            f"{self.url} does not answer {path} as a schema registry would (status {status}). "
            "Correct kafka.schemaRegistry.url."
        )


def _context(subject: str) -> str:
    """`:.prod:` of `:.prod:orders-value`."""
    return found[0] if (found := re.match(r":\.[^:]*:", subject)) else ""


def _version_path(subject: str, version: int | str) -> str:
    return f"/subjects/{quote(subject, safe='')}/versions/{quote(str(version), safe='')}"
