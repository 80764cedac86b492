"""MongoDB, by the options of its Spark connector: `mongodb` from version 10 on, `mongo` before."""

import re
from functools import partial
from urllib.parse import unquote, urlencode

from tailrace.datatypes import Type
from tailrace.errors import QueryError, excerpt
from tailrace.spark.connect.formats import FORMATS, Fields, Format, Write
from tailrace.spark.connect.options import Options
from tailrace.spec.connectors.mongodb import URI, tls_in

_PREFIX = re.compile(r"(spark\.mongodb\.(?P<use>write\.|output\.|read\.|input\.)?)?(?P<name>.*)")
_URI = ("connection.uri", "uri")
_CONCERN = {
    "w": "writeConcern.w",
    "journal": "writeConcern.journal",
    "wTimeoutMS": "writeConcern.wTimeoutMS",
}
_TUNING = (
    *("maxBatchSize", "comment", "localThreshold", "keep_alive_ms", "registerSQLHelperFunctions"),
    "forceDeleteTempCheckpointLocation",
)
_CONVERSIONS = {"false": "none", "true": "any", "objectorarrayonly": "objectOrArrayOnly"}
_EXTENDED_TYPES = re.compile(
    "struct<(oid:string|(min|max)Key:int|time:int,inc:int|code:string(,scope:string)?|symbol:string"
    "|regex:string,options:string|undefined:boolean|subType:tinyint,data:binary"
    "|ref:string,oid:string)>"
)
"""Structs that the old connector writes as BSON's own types."""


def _write(write: Write, *, is_old: bool) -> Fields:
    options = _gathered(write, "output." if is_old else "write.")
    fields = _connection(write, options) | (_old(write, options) if is_old else _new(options))
    mode = (options.take("truncateMode") or "drop").lower()
    fields["clearBy"] = "delete" if write.is_stream or mode == "truncate" else mode
    # As in Spark, rows that lack a field of the key are inserted.
    names = {column.name for column in write.frame.shown()}
    fields["key"] = fields["key"] if names.issuperset(fields["key"]) else []
    if not fields["key"] and write.mode != "changes":
        fields["operation"] = "insert"
    options.take(*_TUNING, "ordered")
    options.refuse("mongoClientFactory")
    options.finish(write.session.warned)
    return {"mongodb": fields | {"timeZone": write.session.settings.local_zone}}


def _gathered(write: Write, use: str) -> Options:
    """The writer's options override the session's settings, and a name with `use` in it overrides
    one without. The other connector's names count too, below all of these."""
    settings = write.session.settings.changed
    own = {name: value for name, value in settings.items() if name.startswith("spark.mongodb.")}
    layers: list[dict[str, str]] = [{} for _ in range(6)]
    for is_option, given in enumerate((own, write.options.take_all())):
        for name, value in given.items():
            found = _PREFIX.fullmatch(name.lower())
            if found and found["use"] not in ("read.", "input."):
                is_general = bool(found[1] and not found["use"])
                is_other = found["use"] not in (None, use)
                rank = is_option if is_other else 2 + 2 * is_option + (not is_general)
                layers[rank][_URI[0] if found["name"] in _URI else found["name"]] = value
    merged: dict[str, str] = {}
    for layer in layers:
        uri = URI.fullmatch(layer.get(_URI[0], ""))
        in_uri = unquote(uri["path"] or "").split(".", 1) if uri else []
        merged |= dict(zip(("database", "collection"), filter(None, in_uri), strict=False)) | layer
    return Options(write.options.format_name, merged)


def _connection(write: Write, options: Options) -> Fields:
    """No error quotes the URI, which may hold a password."""
    uri = URI.fullmatch((options.take(_URI[0]) or "mongodb://localhost:27017").strip())
    if not uri:
        raise QueryError(
            "connection.uri must be mongodb://host:port or mongodb+srv://host, with any of :/?@ in "
            "the user and the password percent-encoded."
        )
    if uri["login"]:
        user, _, password = uri["login"].partition(":")
        write.secrets |= {"USER": unquote(user), "PASSWORD": unquote(password)}
    concern = urlencode(
        {
            name: text.lower() if name == "journal" else text
            for name, text in options.same(**_CONCERN).items()
        }
    )
    query = "&".join(filter(None, [uri["query"], concern]))
    login_database = (uri["path"] or "").partition(".")[0]
    fields: Fields = {
        "uri": f"{uri['scheme']}{uri['hosts']}/{login_database}?{query}".rstrip("?"),
        "database": options.need("database"),
        "collection": options.need("collection"),
    }
    if "srv" not in uri["scheme"] and tls_in(fields["uri"]) is None:
        fields["tls"] = {"enabled": False}
    return fields


def _new(options: Options) -> Fields:
    operation = (options.take("operationType") or "replace").lower()
    conversion = (options.take("convertJson") or "false").lower().replace("_", "")
    is_ordered, ignores = options.flag("ordered", True), options.flag("ignoreDuplicatesOnInsert")
    return {
        "key": [name.strip() for name in (options.take("idFieldList") or "_id").split(",")],
        "operation": operation,
        "upsert": options.flag("upsertDocument", True),
        "ignoreDuplicates": ignores and not is_ordered and operation == "insert",
        "omitNulls": "all" if options.flag("ignoreNullValues") else "none",
        "convertJson": _CONVERSIONS.get(conversion, conversion),
    }


def _old(write: Write, options: Options) -> Fields:
    if options.flag("extendedBsonTypes", True):
        for column in write.frame.shown():
            _require_plain(column.name, column.type)
    shard_key = options.take("shardKey") or "{_id: 1}"
    if not (key := re.findall(r"""([^\s{,"':][^,"':]*?)["']?\s*:""", shard_key)):
        raise QueryError(f"shardKey must be like {{_id: 1}}, and is {excerpt(shard_key)}.")
    operation = "replace" if options.flag("replaceDocument", True) else "update"
    operation = "insert" if options.flag("forceInsert") else operation
    return {"key": key, "operation": operation, "omitNulls": "fields"}


def _require_plain(name: str, kind: Type) -> None:
    if _EXTENDED_TYPES.search(str(kind)):
        raise QueryError(
            f"{name} has a struct that this connector would turn into one of BSON's own types, "
            "which is not supported. Set extendedBsonTypes to false, or use the format mongodb "
            "with convertJson."
        )


FORMATS |= dict.fromkeys(
    ("mongodb", "com.mongodb.spark.sql.connector.mongotableprovider"),
    Format(write=partial(_write, is_old=False)),
)
FORMATS |= dict.fromkeys(
    ("mongo", "com.mongodb.spark.sql", "com.mongodb.spark.sql.defaultsource"),
    Format(write=partial(_write, is_old=True)),
)
