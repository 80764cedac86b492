"""Events in JSON and in Avro, and what their schemas say about each column."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace import datatypes as dt
from tailrace.datatypes import Field, Type
from tailrace.errors import requires_extra
from tailrace.formats.avro.schemas import InvalidSchema
from tailrace.formats.decoding import Decoded, Request
from tailrace.formats.framing import HEADER_BYTES, by_head, by_value, schema_id
from tailrace.formats.json import JsonFormat

VARIABLE_DECIMAL = dt.struct_of([Field("scale", dt.INT), Field("value", dt.BINARY)])
_WRAPPED = r'^[\s\[]*\{\s*"(schema|payload)"\s*:\s*(\{|null)'
_WRAPPER = (Field("schema", dt.STRING), Field("payload", dt.STRING))
_MALFORMED = (AttributeError, LookupError, TypeError, ValueError, RecursionError, StopIteration)
_STORED = {"bytes": dt.BINARY, "int": dt.BIGINT, "long": dt.BIGINT, "record": VARIABLE_DECIMAL}
_STORED |= {"float": dt.DOUBLE, "double": dt.DOUBLE}


@dataclass(frozen=True)
class Hint:
    """What a schema says about a column. It is empty if there is no schema."""

    stored: str = ""
    name: str = ""
    """Of its logical type, without the package, such as `MicroTimestamp`."""
    scale: int | None = None
    items: "Hint | None" = None

    def needs_converting(self, kind: Type) -> bool:
        is_time = kind.is_datetime or kind.kind in ("time", dt.DAY_TIME)
        return is_time or kind.kind == "decimal" or self.name.endswith("Decimal")


Hints = Mapping[str, Hint]
"""By a column's name in lower case."""


class Group(NamedTuple):
    """Records that have the same schema."""

    places: np.ndarray
    records: pa.Array
    hints: Hints


class Encoding(Protocol):
    def groups(self, records: pa.Array, *, are_keys: bool) -> Iterator[Group]:
        """It leaves out those that are null in the encoding's own way."""

    def raw_type(self, hint: Hint) -> Type:
        """What to decode a column as that needs converting."""

    def decode(self, fields: tuple[Field, ...], records: pa.Array) -> Decoded: ...


class Json:
    """Kafka Connect may wrap each event with its schema."""

    def __init__(self, request: Request) -> None:
        plain = replace(request, wanted=(), debezium=None, permissive=False)
        self._format = lru_cache(64)(lambda own: JsonFormat(replace(plain, fields=own, schema=own)))

    def groups(self, records: pa.Array, *, are_keys: bool) -> Iterator[Group]:
        is_plain = np.ones(len(records), bool)
        if len(wrapped := np.flatnonzero(pc.match_substring_regex(records, _WRAPPED))):
            found = self.decode(_WRAPPER, records.take(wrapped))
            schemas, payloads = (each.combine_chunks() for each in found.table.columns)
            is_plain[places := wrapped[found.origins]] = False
            kept = np.flatnonzero(payloads.is_valid())
            for schema, own in by_value(schemas.take(kept)):
                hints = _connect_hints(schema, are_keys)
                yield Group(places[kept[own]], payloads.take(kept[own]).view(pa.binary()), hints)
        if is_plain.any():
            yield Group(np.flatnonzero(is_plain), records.filter(is_plain), {})

    def raw_type(self, hint: Hint) -> Type:
        return dt.STRING

    def decode(self, fields: tuple[Field, ...], records: pa.Array) -> Decoded:
        return self._format(fields).decode_column(records)


class Avro:
    def __init__(self, request: Request, schemas: Callable[[int], Sequence[str]]) -> None:
        """`schemas` is as for `AvroFormat`."""
        with requires_extra("avro"):
            from tailrace.formats.avro.decoder import AvroFormat

        plain = replace(request, wanted=(), debezium=None, permissive=False)
        self._schemas = lru_cache(1024)(schemas)
        self._hints = lru_cache(1024)(self._hints_of)
        self._format = lru_cache(64)(
            lambda own: AvroFormat(replace(plain, fields=own), self._stored)
        )

    def groups(self, records: pa.Array, *, are_keys: bool) -> Iterator[Group]:
        for head, places in by_head(records, HEADER_BYTES):
            yield Group(places, records.take(places), self._hints(schema_id(head), are_keys))

    def raw_type(self, hint: Hint) -> Type:
        return _STORED.get(hint.stored, dt.STRING)

    def decode(self, fields: tuple[Field, ...], records: pa.Array) -> Decoded:
        return self._format(fields).decode_column(records)

    def _stored(self, number: int) -> list[str]:
        """Without logical types. Debezium gives decimals a precision that no column has."""
        return [text.replace('"logicalType"', '"ignoredType"') for text in self._schemas(number)]

    def _hints_of(self, number: int | None, are_keys: bool) -> Hints:
        """What is wrong with a schema is found when its records are decoded."""
        if number is not None:
            with suppress(InvalidSchema, *_MALFORMED):
                named: dict[str, Any] = {}
                for text in self._schemas(number):
                    _note_names(schema := json.loads(text), named)
                fields = {f["name"]: _resolved(f["type"], named) for f in schema["fields"]}
                if not are_keys:
                    row = fields["after"]["fields"]
                    fields = {f["name"]: _resolved(f["type"], named) for f in row}
                return {name.lower(): _avro_hint(own, named) for name, own in fields.items()}
        return {}


@lru_cache(256)
def _connect_hints(schema: str | None, are_keys: bool) -> Hints:
    with suppress(*_MALFORMED):
        fields = json.loads(schema or "")["fields"]
        if not are_keys:
            fields = next(each for each in fields if each["field"] == "after")["fields"]
        return {each["field"].lower(): _connect_hint(each) for each in fields}
    return {}


def _connect_hint(schema: Any) -> Hint:
    scale = schema.get("parameters", {}).get("scale")
    items = _connect_hint(schema["items"]) if "items" in schema else None
    return Hint(
        schema["type"], _short(schema.get("name", "")), None if scale is None else int(scale), items
    )


def _avro_hint(schema: Any, named: Mapping[str, Any]) -> Hint:
    items = _avro_hint(_resolved(schema["items"], named), named) if "items" in schema else None
    name = _short(schema.get("connect.name") or schema.get("name", ""))
    return Hint(schema["type"], name, schema.get("scale", 0 if name == "Decimal" else None), items)


def _resolved(schema: Any, named: Mapping[str, Any]) -> Any:
    """The definition of a type, or of the one besides null in a union."""
    if isinstance(schema, list):
        schema = next(each for each in schema if each != "null")
    return named.get(_short(schema), {"type": schema}) if isinstance(schema, str) else schema


def _note_names(schema: Any, named: dict[str, Any]) -> None:
    if isinstance(schema, dict) and schema.get("type") == "record":
        named[_short(schema["name"])] = schema
    for part in schema.values() if isinstance(schema, dict) else schema:
        if isinstance(part, dict | list):
            _note_names(part, named)


def _short(name: str) -> str:
    return name.rpartition(".")[2]
