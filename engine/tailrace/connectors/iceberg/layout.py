"""What a table asks of the files that are added to it, and the features that we refuse."""

from collections.abc import Sequence
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from tailrace import datatypes as dt
from tailrace.checkpoint.records import Json, Record
from tailrace.connectors.delta.schema import conform, require_assignable, require_values
from tailrace.connectors.iceberg import metrics, schema, transforms
from tailrace.connectors.iceberg.metadata import Metadata
from tailrace.datatypes import Field, relabel, utf8
from tailrace.errors import BadInput, Refused, excerpt

_CODECS = {"uncompressed": "none"} | {c: c for c in ("zstd", "snappy", "gzip", "brotli", "lz4")}
_UUID = "^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$"


class WriteLayout(Record):
    """Its refusals need `naming`."""

    table_uuid: str
    struct: Json
    spec_id: int
    spec: list[Json]
    folder: str
    properties: dict[str, str]

    @classmethod
    def of(cls, metadata: Metadata, struct: Json | None = None) -> "WriteLayout":
        properties = {k: v for k, v in metadata.properties.items() if k.startswith("write.")}
        if (name := properties.get("write.format.default", "parquet")).lower() != "parquet":
            raise Refused(
                f"has write.format.default {excerpt(name)}, and Tailrace writes only Parquet. Set "
                "the property to parquet."
            )
        for field in metadata.spec():
            if not (transforms.is_known(field["transform"]) and "source-id" in field):
                raise Refused(f"is partitioned by {field['transform']}, which is not supported.")
        layout = cls(
            table_uuid=metadata.uuid,
            struct=struct or metadata.schema(),
            spec_id=metadata.spec_id,
            spec=metadata.spec(),
            folder=metadata.folder("data"),
            properties=properties,
        )
        _ = layout.codec, layout.metric_modes
        return layout

    @property
    def version(self) -> list[object]:
        return [self.table_uuid, self.struct["schema-id"], self.spec_id]

    @property
    def codec(self) -> str:
        name = self.properties.get("write.parquet.compression-codec", "gzip").lower()
        if name not in _CODECS:
            raise Refused(
                f"has write.parquet.compression-codec {excerpt(name)}. Set it to one of: "
                f"{', '.join(_CODECS)}."
            )
        return _CODECS[name]

    @cached_property
    def metric_modes(self) -> dict[int, metrics.Mode]:
        return metrics.modes(self.struct, self.properties)

    @cached_property
    def paths(self) -> dict[int, list[Json]]:
        return {path[-1]["id"]: path for path in schema.walk(self.struct)}

    def require_fit(self, columns: Sequence[Field]) -> None:
        require_assignable(dt.struct_of(columns), schema.spark_json(_root(self.struct))["type"])
        given = {column.name.lower() for column in columns}
        for path in self.paths.values():
            kind = schema.kind_of(path[-1]["type"])
            if path[1:] and kind in ("uuid", "fixed") and path[0]["name"].lower() in given:
                raise Refused(
                    f"has {schema.dotted(path)} as a nested {kind}, which is not supported."
                )
        self.stored(dt.arrow_schema(columns).empty_table())

    def fitted(self, rows: pa.Table) -> pa.Table:
        """Checks the rows, and converts them to the table's names and the types of a query."""
        given, columns = {name.lower(): name for name in rows.column_names}, {}
        for field, spark, layout in self._fields:
            if (name := given.get(field["name"].lower())) is None:
                continue
            values = rows[name]
            require_values(values, spark, field["name"])
            if values.type != layout or any(p[-1]["required"] for p in schema.walk(field["type"])):
                whole = pa.concat_arrays(values.chunks or [pa.nulls(0, values.type)])
                values = pa.chunked_array([conform(whole, spark, field["name"])])
            columns[field["name"]] = values
        return pa.table(columns)

    def stored(self, rows: pa.Table) -> pa.Table:
        """The rows as a data file has them, except that strings keep their escapes."""
        rows, fields, columns = self.fitted(rows), [], []
        for field, *_ in self._fields:
            if field["name"] in rows.column_names:
                fields.append(schema.stored_field(field).with_nullable(not field["required"]))
                columns.append(_as_stored(rows[field["name"]], field, fields[-1].type))
        return pa.Table.from_arrays(columns, schema=pa.schema(fields))

    def partition_columns(self, stored: pa.Table) -> list[pa.Array]:
        columns = []
        for field in self.spec:
            path = self.paths.get(field["source-id"])
            if not path or path[0]["name"] not in stored.column_names:
                columns.append(pa.nulls(len(stored), pa.int32()))
                continue
            source = stored[path[0]["name"]].combine_chunks()
            for below in path[1:]:
                source = pc.struct_field(source, [source.type.get_field_index(below["name"])])
            columns.append(transforms.transformed(field["transform"], utf8.repaired(source)))
        return columns

    @cached_property
    def partition_types(self) -> list[str]:
        sources = (self.paths.get(f["source-id"], [{"type": "int"}])[-1] for f in self.spec)
        pairs = zip(self.spec, sources, strict=True)
        return [transforms.result_type(f["transform"], source["type"]) for f, source in pairs]

    @cached_property
    def _fields(self) -> list[tuple[Json, Json, pa.DataType]]:
        fields = self.struct["fields"]
        return [(f, schema.spark_json(f), schema.spark_type(f).arrow()) for f in fields]


def _root(struct: Json) -> Json:
    return {"name": "", "type": struct, "required": True}


def _as_stored(values: pa.ChunkedArray, field: Json, layout: pa.DataType) -> pa.ChunkedArray:
    if (kind := schema.kind_of(field["type"])) not in ("uuid", "fixed"):
        return relabel(values, layout)
    if kind == "fixed":
        fits = pc.equal(pc.binary_length(values), layout.byte_width)
    else:
        fits = pc.match_substring_regex(values, _UUID)
    if pc.all(fits).as_py() is False:
        raise BadInput(f"has {field['name']} as {field['type']}, but a value is no such thing.")
    if kind == "fixed":
        return values.cast(layout)
    digits = pc.replace_substring(values.fill_null("0" * 32), "-", "").combine_chunks()
    joined = pc.binary_join(pa.ListArray.from_arrays([0, len(digits)], digits), "")[0].as_py()
    fixed = pa.Array.from_buffers(
        pa.binary(16), len(digits), [None, pa.py_buffer(bytes.fromhex(joined))]
    )
    fixed = pc.if_else(values.is_valid().combine_chunks(), fixed, None)
    return pa.chunked_array([pa.ExtensionArray.from_storage(layout, fixed)])
