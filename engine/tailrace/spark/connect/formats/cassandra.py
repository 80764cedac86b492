"""Cassandra, by the options of its Spark connector."""

import re
from pathlib import Path

from tailrace.connectors.kafka.login.key_stores import authorities_in, identity_in
from tailrace.errors import QueryError
from tailrace.spark.connect.formats import FORMATS, Fields, Format, Write
from tailrace.spark.connect.options import Options

_PREFIX = "spark.cassandra."
_OWN = ("ttl", "writetime", "confirm.truncate")
_HOST = re.compile(r"\[?(?P<name>[^:]*|.*:.*:.*?)\]?(?::(?P<port>\d+))?")


def _write(write: Write) -> Fields:
    place = {name: write.options.need(name) for name in ("keyspace", "table")}
    options = _gathered(write, place["keyspace"])
    fields = place | _connection(write, options) | _ttl_and_time(options)
    fields |= {
        "consistency": (options.take("output.consistency.level") or "LOCAL_QUORUM").upper(),
        "ignoreNulls": options.flag("output.ignoreNulls"),
        "ifNotExists": options.flag("output.ifNotExists"),
        "confirmTruncate": options.flag("confirm.truncate"),
        "timeZone": write.session.settings.local_zone,
    }
    if write.mode in ("overwrite", "complete") and not fields["confirmTruncate"]:
        instead = "outputMode update" if write.is_stream else "mode append"
        raise QueryError(
            f"{write.mode} would truncate the Cassandra table. Use {instead}, which replaces rows "
            "by key, or set the option confirm.truncate to true."
        )
    options.refuse("connection.config.cloud.path", "connection.config.profile.path")
    options.refuse("connection.factory", "auth.conf.factory")
    write.options.take("pushdown")
    return {"cassandra": fields}  # The other settings only tune the connector, or are for reading.


def _gathered(write: Write, keyspace: str) -> Options:
    """The writer's options override the settings for its keyspace, its cluster, and all."""
    cluster, merged = write.options.take("cluster") or "default", {}
    for scope in ("", "default/", f"{cluster}/", f"{cluster}:{keyspace}/"):
        for name, value in write.session.settings.changed.items():
            if name.startswith(scope + _PREFIX) or name in (scope + each for each in _OWN):
                merged[name.removeprefix(scope).removeprefix(_PREFIX).lower()] = value
    merged |= write.options.take_prefixed(_PREFIX) | write.options.same(*_OWN)
    write.options.refuse_prefixed("ttl.", "writetime.")
    return Options(write.options.format_name, merged)


def _connection(write: Write, options: Options) -> Fields:
    listed = (options.take("connection.host") or "localhost").split(",")
    hosts = [found for each in listed if (found := _HOST.fullmatch(each.strip()))]
    usual = options.take("connection.port") or "9042"
    if len(hosts) < len(listed) or len(ports := {each["port"] or usual for each in hosts}) > 1:
        raise QueryError(f"{_PREFIX}connection.host must list hosts that all use one port.")
    write.secrets |= options.same(USER="auth.username", PASSWORD="auth.password")
    # Spark's connector checks a node's certificate, but not the name in it.
    tls = {"enabled": options.flag("connection.ssl.enabled"), "verifyHost": False}
    if tls["enabled"]:
        _add_certificates(write, options)
    return {
        "hosts": [each["name"] for each in hosts],
        "port": ports.pop(),
        "datacenter": options.take("connection.localDC", "connection.local_dc"),
        "tls": tls,
    }


def _add_certificates(write: Write, options: Options) -> None:
    def store(name: str) -> tuple[Path, str | None] | None:
        path, password = (options.take(f"connection.ssl.{name}.{x}") for x in ("path", "password"))
        return (Path(write.session.host.folder, path), password) if path else None

    if trusted := store("trustStore"):
        write.secrets["CA_CERT"] = authorities_in(*trusted)
    if options.flag("connection.ssl.clientAuth.enabled") and (own := store("keyStore")):
        write.secrets |= identity_in(*own, None)


def _ttl_and_time(options: Options) -> Fields:
    """Each is a number or a column's name. The connector's own 0 means none."""
    fields = {}
    for field, names in {
        "ttl": ("ttl", "output.ttl"),
        "writeTime": ("writetime", "output.timestamp"),
    }.items():
        if (value := options.take(*names) or "0") != "0":
            fields[field if value.lstrip("-").isdecimal() else f"{field}Column"] = value
    return fields


FORMATS |= dict.fromkeys(
    ("cassandra", "org.apache.spark.sql.cassandra", "org.apache.spark.sql.cassandra.defaultsource"),
    Format(write=_write),
)
