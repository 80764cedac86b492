"""`read` and `readStream`."""

import json
import re
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from io import BytesIO

from tailrace.connectors.files.listing import FileSet
from tailrace.connectors.files.schema import folder_columns, infer_schema
from tailrace.datatypes import STRING, Field
from tailrace.datatypes.ddl import as_ddl
from tailrace.driver.startup.schemas import with_schema
from tailrace.errors import QueryError
from tailrace.formats import record_format
from tailrace.formats.decoding import Request
from tailrace.formats.inference.json import JsonInference
from tailrace.spark.connect import types
from tailrace.spark.connect.bounded import table_of
from tailrace.spark.connect.formats import Read, format_named
from tailrace.spark.connect.frames import Rows
from tailrace.spark.connect.options import Options
from tailrace.spark.connect.planner import ConnectPlanner, relation
from tailrace.spark.connect.protocol import Message, pb
from tailrace.spark.connect.relations import state_store
from tailrace.spark.connect.secrets import with_secrets
from tailrace.spark.connect.settings import Settings
from tailrace.spark.connect.trees import aliased, column_tree
from tailrace.spec.connectors.formats import JsonInput
from tailrace.spec.inputs import Source, Table
from tailrace.spec.loader import validated_as
from tailrace.sql.scope import Relation
from tailrace.sql.syntax import SqlText
from tailrace.storage import Storage

_KEPT_SCHEMAS = 256
_OUR_FILE = re.compile(r"/part-\d{10}-\d{3}-")


def read_format(planner: ConnectPlanner, message: Message) -> Relation:
    given, session = message.data_source, planner.session
    name = (given.format or session.settings.get("spark.sql.sources.default") or "").lower()
    predicates = {"predicates": json.dumps(list(given.predicates))} if given.predicates else {}
    options = Options(name, {**given.options, **_path_option(list(given.paths)), **predicates})
    if name in state_store.FORMATS and not message.is_streaming:
        rows = state_store.read_state(session, options)
        options.finish(session.warned)
        return planner.rows(rows)
    key = b"%d %s" % (planner.plan_id, message.SerializeToString(deterministic=True))
    schema = types.from_text(given.schema).fields if given.schema else None
    read = Read(session=session, options=options, is_stream=message.is_streaming, schema=schema)
    return read_source(planner, read, key, given.source_name)


def read_source(
    planner: ConnectPlanner, read: Read, key: bytes | str, source_name: str = ""
) -> Relation:
    """Reads with the same key are one input. A key of bytes also keeps an inferred schema."""
    session, name = planner.session, read.options.format_name
    if (translate := format_named(session, name).read) is None:
        raise QueryError(f"reading the format {name} is not supported.")
    if planner.takes_all_at_once:
        read.options.take("maxFilesPerTrigger", "maxOffsetsPerTrigger")
    from_all = _infers_from_all(deepcopy(read.options), session.settings)
    fields = translate(read)
    schema = read.schema and [Field(read.renamed.get(f.name, f.name), f.type) for f in read.schema]
    fields = {"schema": as_ddl(schema) if schema else None} | fields
    if not read.is_stream and read.options.flag("lookup"):
        fields["lookup"] = read.options.same("cacheRows", "cacheFor")
    if read.is_stream and (key_names := read.options.take("primaryKey")):
        fields["primaryKey"] = [each.strip() for each in key_names.split(",")]

    def make(own_name: str) -> Source | Table:
        kind: type[Source | Table] = Source if read.is_stream else Table
        entry = validated_as(kind, {"name": source_name or own_name} | fields, name)
        planner.secrets |= with_secrets(entry.name, entry.options, read.secrets)
        if not (entry.finds_schema or entry.files):
            return entry
        if (found := session.schemas.get(key) if isinstance(key, bytes) else None) is None:
            spec = planner.spec(**{"sources" if read.is_stream else "tables": [entry]})
            found = _schema(entry, schema, session.storage_for(spec, planner.secrets), from_all)
            if isinstance(key, bytes):
                session.schemas = dict([*session.schemas.items(), (key, found)][-_KEPT_SCHEMAS:])
        return entry.model_copy(update={"columns": found or None})

    frame = planner.input(key, make, streams=read.is_stream, supplied=read.supplied)
    read.options.finish(session.warned)
    if names := {own: name for name, own in read.renamed.items()}:
        items = [aliased(column_tree(c), names.get(c.name, c.name)) for c in frame.shown()]
        return planner.select(frame, items)
    if not read.columns:
        return frame
    return planner.select(frame, [SqlText(name, item).expression() for item in read.columns])


def _infers_from_all(options: Options, settings: Settings) -> bool:
    """Whether Spark would read all of every file to find the schema."""
    if (name := options.format_name) in ("parquet", "orc"):
        return options.flag("mergeSchema", settings.is_on(f"spark.sql.{name}.mergeSchema"))
    is_sampled = re.fullmatch(r"0?\.\d+", options.take("samplingRatio") or "")
    return not is_sampled and (
        name in ("json", "xml") or (name == "csv" and options.flag("inferSchema"))
    )


def _path_option(paths: list[str]) -> dict[str, str]:
    return {"paths": json.dumps(paths)} if paths[1:] else dict(zip(["path"], paths, strict=False))


def _schema(
    entry: Source | Table, given: Sequence[Field] | None, storage: Storage, from_all: bool
) -> str:
    """As in Spark, partition columns come last, whether or not the schema has them.

    Only in a table that a stream has written do they keep their place in the schema.
    """
    if not given and entry.format == "text":
        given = [Field("value", STRING)]
    if not given and entry.files and from_all:
        return infer_schema(entry, storage, from_all=True)
    if not (given and entry.files):
        return with_schema(entry, storage).columns or ""
    is_partitioned = not entry.files.subfolders
    files = FileSet(entry.files, storage, obeys_spark_log=True)
    entries = files.entries() if is_partitioned else []
    found = folder_columns(entries, is_stream=isinstance(entry, Source))
    declared = {field.name.lower(): field for field in given}
    is_ours = found and isinstance(entry, Table) and _OUR_FILE.search(entries[0].key)
    if is_ours and not files.store.stat("_SUCCESS"):
        return as_ddl([*given, *(field for field in found if field.name.lower() not in declared)])
    last = [declared.pop(field.name.lower(), field) for field in found]
    return as_ddl([*declared.values(), *last])


@relation("parse")
def _parse(planner: ConnectPlanner, message: Message) -> Relation:
    """`spark.read.json` of a DataFrame of texts."""
    texts = table_of(planner, plan := planner.plan(message.input))
    if message.format != pb.Parse.PARSE_FORMAT_JSON or message.options:
        raise QueryError("reading a DataFrame is not supported, except as JSON with no options.")
    if [column.type for column in plan.columns[:1]] != [STRING]:
        raise QueryError("json reads a DataFrame whose first column is a string.")
    records = [text.encode() for text in texts.column(0).drop_null().to_pylist()]
    request = Request(
        fields=(), permissive=True, json=JsonInput.model_validate({"multiLine": False})
    )
    if message.HasField("schema"):
        fields = types.from_proto(message.schema).fields
    else:
        lines = b"\n".join(b" ".join(record.splitlines()) for record in records)
        (inference := JsonInference(request)).add(BytesIO(lines), "the DataFrame", len(lines) + 1)
        fields = tuple(inference.fields())
    decoder = record_format("json", replace(request, fields=fields, schema=fields))
    return planner.rows(Rows(fields, decoder.decode_records(records).table))
