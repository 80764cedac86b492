"""The types of JSON records."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.json

from tailrace import datatypes as dt
from tailrace.datatypes import Field, Type
from tailrace.datatypes.ddl import MAX_DEPTH
from tailrace.errors import Message, QueryError, excerpt
from tailrace.formats import lines
from tailrace.formats.decoding import Request
from tailrace.formats.json import exact, multiline
from tailrace.formats.json.document import Number

MAX_FIELDS = 10_000
_SKIMMED_FROM_BYTES = 64 << 20
"""Below this size, every record is inspected in Python."""
_ARROW_TYPES = {
    "string": pa.string(),
    "double": pa.float64(),
    "bigint": pa.int64(),
    "boolean": pa.bool_(),
}


class _Seen:
    """The kinds of values that the sample has at one path."""

    def __init__(self) -> None:
        self.kinds: set[str] = set()
        self.digits = 0
        self.children: dict[str, _Seen] = {}
        self.names: set[str] = set()


class JsonInference:
    def __init__(self, request: Request) -> None:
        self._request, self._root, self._count = request, _Seen(), 0

    def add(self, file: BinaryIO, name: str, most_bytes: int) -> None:
        for record in self._records(file, skims=most_bytes > _SKIMMED_FROM_BYTES):
            if isinstance(record, bytes):
                objects, problem = exact.parse_record(record)
                for each in () if problem else objects:
                    self._note(self._root, each, 0)
            most_bytes -= len(record) + 1 if isinstance(record, bytes) else record.size
            if most_bytes <= 0:
                return

    def fields(self) -> list[Field]:
        return self._fields(self._root)

    def _records(self, file: BinaryIO, *, skims: bool) -> Iterator[bytes | lines.OversizedRecord]:
        told = self._request.json.multi_line
        if multiline.spans_lines(file) if told is None else told:
            yield from (each.content for found in multiline.records(file, 0) for each in found)
            return
        for _, block in lines.blocks(file, 0):
            if not isinstance(block, bytes):
                yield block
            elif not (skims and self._adds_nothing(block)):
                yield from block.splitlines()

    def _adds_nothing(self, block: bytes) -> bool:
        """Whether it fits the types seen so far. Arrow checks that many times faster than
        Python."""
        fields = list(_arrow_type(self._root)) if self._root.children else []
        strict = pa.json.ParseOptions(pa.schema(fields), unexpected_field_behavior="error")
        try:
            pa.json.read_json(
                pa.BufferReader(block), pa.json.ReadOptions(False, len(block) + 1), strict
            )
        except pa.ArrowException:
            return False
        return True

    def _note(self, seen: _Seen, value: Any, depth: int) -> None:
        if isinstance(value, Number):
            digits = len(value.text.lstrip("-"))
            if not value.is_whole or digits > dt.MAX_PRECISION:
                seen.kinds.add("double")
            elif -(2**63) <= int(value.text) < 2**63:
                seen.kinds.add("bigint")
            else:
                seen.kinds.add("decimal")
                seen.digits = max(seen.digits, digits)
        elif isinstance(value, bool):
            seen.kinds.add("boolean")
        elif isinstance(value, dict) and depth < MAX_DEPTH:
            seen.kinds.add("struct")
            if len({key.lower() for key in value}) < len(value):
                raise _clash(Counter(map(str.lower, value)).most_common(1)[0][0])
            for key, member in value.items():
                if key and key == exact.well_formed(key):
                    self._note(self._child(seen, key), member, depth + 1)
        elif isinstance(value, list) and depth < MAX_DEPTH:
            seen.kinds.add("array")
            element = self._child(seen, "")
            for item in value:
                self._note(element, item, depth + 1)
        elif value not in (None, ""):
            seen.kinds.add("string")

    def _child(self, parent: _Seen, name: str) -> _Seen:
        if (child := parent.children.get(name.lower())) is None:
            child = parent.children[name.lower()] = _Seen()
            self._count += 1
            if self._count > MAX_FIELDS:
                raise QueryError(
                    f"its records have over {MAX_FIELDS:,} different keys. Give a schema, with a "
                    "MAP where keys are data."
                )
        child.names.add(name)
        return child

    def _fields(self, parent: _Seen) -> list[Field]:
        fields = []
        for seen in parent.children.values():
            if len(seen.names) > 1 and self._request.permissive:
                raise _clash(max(seen.names))
            if kind := self._type(seen):
                fields.append(Field(max(seen.names), kind))
        return sorted(fields, key=lambda field: field.name.encode("utf-16-be"))

    def _type(self, seen: _Seen) -> Type | None:
        """None for an object that never has a member, which Spark leaves out."""
        if seen.kinds == {"struct"}:
            return dt.struct_of(fields) if (fields := self._fields(seen)) else None
        if seen.kinds == {"array"}:
            return dt.array_of(element) if (element := self._type(seen.children[""])) else None
        if not seen.kinds or not seen.kinds <= {"bigint", "decimal", "double"}:
            return dt.BOOLEAN if seen.kinds == {"boolean"} else dt.STRING
        if "double" in seen.kinds:
            return dt.DOUBLE
        return (
            dt.decimal(max(seen.digits, 20 if "bigint" in seen.kinds else 0), 0)
            if seen.digits
            else dt.BIGINT
        )


def _arrow_type(seen: _Seen) -> pa.DataType:
    """One that takes only values of kinds that have been seen."""
    if seen.kinds == {"struct"}:
        members = seen.children.values()
        return pa.struct([(name, _arrow_type(each)) for each in members for name in each.names])
    if seen.kinds == {"array"}:
        return pa.list_(_arrow_type(seen.children[""]))
    return next((kind for name, kind in _ARROW_TYPES.items() if name in seen.kinds), pa.null())


def _clash(key: str) -> QueryError:
    example = Message(detail=f"such as {excerpt(key)}. Give a schema that names one of them.")
    return QueryError(example.between("its records have keys that differ only in letter case, "))
