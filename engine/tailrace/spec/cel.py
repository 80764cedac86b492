"""Pieces of the CRD's schema, with which a model says what the API server can check of it."""

from typing import Any

from tailrace.spec.paths import AZURE_FORM, AZURE_ROOT

Schema = dict[str, Any]

_PASSWORD = "^[a-zA-Z0-9]+://([^/]*@|[^/:]*:[^@]*@)"
PATH = {"maxLength": 1024}
OBJECT_NAME = {"maxLength": 253, "pattern": "^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$"}
CREDENTIALS = {"credentialsSecret": OBJECT_NAME}
CERTIFICATES = {"caSecret": OBJECT_NAME, "clientCertificateSecret": OBJECT_NAME}
HOST = {"host": {"maxLength": 253}}


def rule(test: str, message: str, field: str = "") -> Schema:
    return {"rule": test, "message": message, **({"fieldPath": f".{field}"} if field else {})}


def exactly_one(*tests: str, advice: str = "") -> Schema:
    names = ", ".join(test.removeprefix("has(").removeprefix("self.").rstrip(")") for test in tests)
    count = " + ".join(f"({test} ? 1 : 0)" for test in tests)
    return rule(f"{count} == 1", f"needs exactly one of {names}{advice}")


def one_field(*names: str, advice: str = "") -> Schema:
    return exactly_one(*(f"has(self.{name})" for name in names), advice=advice)


def url(field: str) -> list[Schema]:
    return [
        rule(
            f"!has(self.{field}) || !self.{field}.matches('{_PASSWORD}')",
            "must not hold a user name or password. Use credentialsSecret",
            field,
        ),
        rule(
            rf"!has(self.{field}) || self.{field}.matches(r'^https?://[^\s?]+$')",
            "must start with http:// or https://, and have no ? part",
            field,
        ),
    ]


def location(field: str) -> list[Schema]:
    in_azure = f"self.{field}.matches('{AZURE_ROOT}')"
    # On the parent, because the API server would quote a string that fails a rule of its own.
    return [
        rule(
            f"!self.{field}.matches('{_PASSWORD}') || {in_azure}",
            "must not hold a user name or password. Use a credentialsSecret in spec.storage",
            field,
        ),
        rule(
            f"self.{field}.matches('^((s3[an]?|gs|hdfs)://[^/]|/|file:/[^/]|file:///)') "
            f"|| {in_azure}",
            f"must be s3://bucket/prefix, gs://bucket/prefix, {AZURE_FORM}, hdfs://host:port/path, "
            "or an absolute path on a volume of spec.podTemplate. A pod's own disk does not "
            "outlive it",
            field,
        ),
    ]


def of_every_sink(test: str, *, unless: str, message: str) -> Schema:
    """A rule for the whole spec. In the test, {0} stands for a sink."""
    one, each = test.format("self.sink"), test.format("s")
    both = f"(!has(self.sink) || {one}) && (!has(self.sinks) || self.sinks.all(s, {each}))"
    return rule(f"{unless} || {both}", message)


HOST_ALONE = rule(
    r"self.host.matches(r'^[^\s@/]+$')", "must be a host's name or address alone", "host"
)
