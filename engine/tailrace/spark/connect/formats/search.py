"""Elasticsearch and OpenSearch, by the options of their Spark connectors, which differ only in
their prefix."""

import base64
import re
from fnmatch import fnmatchcase
from functools import partial

from tailrace.errors import QueryError, requires_extra
from tailrace.spark.connect.formats import FORMATS, Fields, Format, Write
from tailrace.spark.connect.options import Options, warn_once

_NODE = re.compile(r"(?:(https?)://)?([^/:@\[]+|\[[^/@]+\])(?::(\d+))?(/[^@?]*)?", re.I)
_WITHOUT_PREFIX = (
    *("resource", "nodes", "port", "nodes.wan.only", "mapping.id", "write.operation", "net.ssl"),
    *("index.auto.create", "net.http.auth.user", "net.http.auth.pass", "mapping.exclude"),
)
_TUNING = (
    *("batch.size.", "batch.write.retry.", "batch.flush.", "http.", "nodes.", "scroll.", "read."),
    *("field.read.", "index.read.", "query", "action.", "update.retry.", "net.transport."),
    *("resource.read", "mapping.date.rich", "net.ssl.protocol", "net.ssl.keystore.type", "input."),
)
_UNSUPPORTED = (
    *("mapping.", "update.script", "ser.writer.", "net.proxy.", "net.spnego.", "net.http.header."),
    *("keystore.", "write.", "aws.", "serverless"),
)
_TRUE = ("true", "yes", "on", "1")


class _Given:
    """The writer's options, and behind them the session's settings."""

    def __init__(self, write: Write, prefix: str) -> None:
        options, self.prefix = write.options, f"{prefix}."
        settings = {n.removeprefix("spark."): v for n, v in write.session.settings.changed.items()}
        found = {name: value for name, value in settings.items() if name.startswith(self.prefix)}
        own = {name: value for name in _WITHOUT_PREFIX if (value := options.take(name))}
        for start in (f"{prefix}_", self.prefix):
            own |= {n.replace("_", "."): v for n, v in options.take_prefixed(start).items()}
        if path := options.take("path"):
            own.setdefault("resource", path)
        merged = found | {self.prefix + name: value for name, value in own.items()}
        self.left = Options(options.format_name, merged)

    def take(self, *names: str) -> str:
        return (self.left.take(*(self.prefix + name for name in names)) or "").strip()

    def flag(self, name: str, default: bool = False) -> bool:
        return value.lower() in _TRUE if (value := self.take(name)) else default

    def column(self, name: str) -> str | None:
        if (value := self.take(name)).startswith("<"):
            raise QueryError(f"{self.prefix}{name} must name a column. Add one with lit.")
        return value or None


def _write(kind: str, prefix: str, write: Write) -> Fields:
    given = _Given(write, prefix)
    fields = _connection(write, given) | _operation(write, given) | _document(write, given)
    given.left.only(**{f"{prefix}.security.authentication": ("simple", "basic", "pki")})
    for name in ("aws.sigv4.enabled", "serverless", "net.proxy.http.use.system.props"):
        given.left.only(**{f"{prefix}.{name}": "false"})
    for start in _TUNING:
        given.left.take_prefixed(given.prefix + start)
    given.left.refuse_prefixed(*(given.prefix + start for start in _UNSUPPORTED))
    given.left.finish(write.session.warned)
    return {kind: fields}


def _connection(write: Write, given: _Given) -> Fields:
    """No error quotes the nodes, which may hold a password."""
    texts = filter(None, map(str.strip, (given.take("nodes") or "localhost").split(",")))
    nodes, port = list(map(_NODE.fullmatch, texts)), given.take("port") or "9200"
    if not (found := list(filter(None, nodes))) or len(found) < len(nodes):
        raise QueryError(
            f"{given.prefix}nodes must list hosts, or URLs with no login. Give that in "
            f"{given.prefix}net.http.auth.user and .pass."
        )
    uses_tls = given.flag("net.ssl") or any((n[1] or "").lower() == "https" for n in found)
    path = (given.take("nodes.path.prefix") or found[0][4] or "").strip("/")
    secrets = _login(given) | _stores(write, given, uses_tls)
    write.secrets.update({name: value for name, value in secrets.items() if value})
    return {
        "hosts": [f"{node[2]}:{node[3] or port}" for node in found],
        "pathPrefix": path and f"/{path}",
        "tls": {"enabled": uses_tls},
        "verifyCertificate": not given.flag("net.ssl.cert.allow.self.signed"),
    }


def _login(given: _Given) -> dict[str, str]:
    user = given.take("net.http.auth.user")
    password = given.left.take(f"{given.prefix}net.http.auth.pass") or ""
    scheme, _, token = given.take("net.http.header.authorization").partition(" ")
    match scheme.lower():
        case "apikey" if given.prefix == "es.":
            return {"API_KEY": token}
        case "basic" if re.fullmatch(r"(?:[\w+/=]{4})+", token, re.ASCII):
            user, _, password = base64.b64decode(token).decode(errors="replace").partition(":")
        case other if other:
            raise QueryError("this kind of Authorization header is not supported. Give a user.")
    return {"USER": user, "PASSWORD": password}


def _stores(write: Write, given: _Given, uses_tls: bool) -> dict[str, str]:
    secrets = {}
    for name in ("truststore", "keystore"):
        location, password = (given.take(f"net.ssl.{name}.{each}") for each in ("location", "pass"))
        if not (location and uses_tls):
            continue
        with requires_extra("crypto"):
            from tailrace.connectors.kafka.login import key_stores
        path = write.session.host.folder / re.sub("^file:(//)?", "", location)
        if name == "truststore":
            secrets["CA_CERT"] = key_stores.authorities_in(path, password or None)
        else:
            secrets |= key_stores.identity_in(path, password or None, None)
    return secrets


def _operation(write: Write, given: _Given) -> Fields:
    if not (resource := given.take("resource.write", "resource")):
        raise QueryError(f"{write.options.format_name} needs the option {given.prefix}resource.")
    index, _, type_name = resource.strip("/").partition("/")
    if type_name not in ("", "_doc"):
        warn_once(write.session.warned, f"An index has no types. The rows go to {index}.")
    key = given.column("mapping.id")
    if write.mode == "update" and not key:
        raise QueryError(f"outputMode update needs the option {given.prefix}mapping.id.")
    given.left.only(**{f"{given.prefix}mapping.version.type": ("external", "external_gte")})
    handlers = given.take("write.rest.error.handlers")
    if handlers not in ("", "log", "fail"):
        raise QueryError(f"{given.prefix}write.rest.error.handlers may only be log, to skip rows.")
    given.left.take_prefixed(f"{given.prefix}write.rest.error.handler.log.")
    return {
        "index": index,
        "createIndex": given.flag("index.auto.create", True),
        "key": [key] if key else [],
        "operation": given.take("write.operation").lower()
        or ("upsert" if write.mode == "update" else "index"),
        "routing": given.column("mapping.routing"),
        "version": given.column("mapping.version"),
        "pipeline": given.take("ingest.pipeline") or None,
        "refresh": given.flag("batch.write.refresh", True),
        "onRejected": "skip" if handlers == "log" else "fail",
    }


def _document(write: Write, given: _Given) -> Fields:
    columns = write.frame.shown()
    names, nested = [c.name for c in columns], [c.name for c in columns if c.type.is_nested]
    is_json = given.flag("input.json")

    def matching(option: str) -> list[str] | None:
        patterns = [each.strip() for each in given.take(option).split(",") if each.strip()]
        if patterns and is_json:
            raise QueryError(f"{given.prefix}{option} is only for columns. Remove it.")
        for pattern in patterns:
            outer, dot, _ = pattern.partition(".")
            if (dot or outer.startswith("*")) and any(fnmatchcase(n, outer) for n in nested):
                raise QueryError(f"{given.prefix}{option} takes whole columns. Use dropFields.")
        return [n for n in names if any(fnmatchcase(n, p) for p in patterns)] if patterns else None

    included, excluded = matching("mapping.include"), matching("mapping.exclude") or []
    if is_json and len(names) != 1:
        raise QueryError(f"with {given.prefix}input.json, the frame must have one column.")
    return {
        "exclude": [
            n for n in names if n in excluded or (included is not None and n not in included)
        ],
        "document": names[0] if is_json else None,
        "writeNulls": given.flag("spark.dataframe.write.null"),
        "times": "epochMillis",
        "timeZone": write.session.settings.local_zone,
    }


for _kind, _prefix in [("elasticsearch", "es"), ("opensearch", "opensearch")]:
    for _name in (_kind, _prefix, f"org.{_kind}.spark.sql"):
        FORMATS[_name] = Format(write=partial(_write, _kind, _prefix))
