"""JSON records parsed one by one, and converted a column at a time. It costs little to start."""

import json
import re
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, chain
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic_core import from_json

from tailrace.datatypes import Field, Type
from tailrace.formats.decoding import DecodedPart, Request
from tailrace.formats.json import exact, structure
from tailrace.formats.json.document import Number

Column = tuple[pa.Array, list[int]]
"""A column, and the places of the values that are left to the exact decoder."""

_MINUS_ZERO = re.compile(rb"-0[\s,\]}]")
_AS_THEY_ARE: dict[str, type] = {"string": str, "boolean": bool, "float": float, "double": float}
_QUICKLY = partial(from_json, allow_inf_nan=False, cache_strings="keys")
_UNREADABLE = (ValueError, TypeError, RecursionError)


class ParsedDecoder:
    def __init__(self, request: Request) -> None:
        self._request = request
        is_careful = any(field.type.contains("decimal", "map") for field in request.fields)
        self._records: Sequence[bytes | None] = ()
        self._parse: Callable[[Any], Any] = _carefully if is_careful else _QUICKLY

    def decode(self, records: Sequence[bytes | None]) -> DecodedPart:
        """Decodes the records that it can, and leaves the rest."""
        self._records = records
        try:
            objects = list(map(self._parse, records))
        except _UNREADABLE:
            objects = list(map(self._attempt, records))
        odd = [
            n
            for n, record in enumerate(records)
            if type(objects[n]) is not dict
            or (record and len(record) > 2 * structure.MAX_DEPTH and structure.is_too_deep(record))
        ]
        for n in odd:
            objects[n] = {}
        columns, mismatches = self._members(objects, self._request.fields)
        part, self._records = DecodedPart(np.arange(len(records)), columns), ()
        return part.without(np.isin(part.places, odd + mismatches)) if odd or mismatches else part

    def _attempt(self, record: bytes | None) -> Any:
        try:
            return self._parse(record)
        except _UNREADABLE:
            return None

    def _members(
        self, objects: list[dict[str, Any]], fields: Sequence[Field]
    ) -> tuple[list[pa.Array], list[int]]:
        columns, odd, keys = [], [], None
        for field in fields:
            name = field.name
            values = [each.get(name) for each in objects]
            if not self._request.permissive and None in values:
                keys = keys or set().union(*objects)
                if any(key != name and key.lower() == name.lower() for key in keys):
                    values = [exact.member(each, name, False) for each in objects]
            column, mismatches = self._column(values, field.type)
            columns.append(column)
            odd += mismatches
        return columns, odd

    def _column(self, values: list[Any], target: Type) -> Column:
        kinds = set(map(type, values))
        if kinds <= {NoneType}:
            return pa.nulls(len(values), target.arrow()), []
        if target.kind in ("struct", "array", "map") and target.fields:
            mask = pa.array([v is None for v in values], pa.bool_()) if NoneType in kinds else None
            return self._nested(values, target, mask)
        if target.is_datetime and str in kinds:
            text, odd = self._column(values, Type("string"))
            times = self._request.times(text, target)
            if times.null_count > text.null_count:
                odd += np.flatnonzero(np.asarray(times.is_null()) & text.is_valid()).tolist()
            return times, odd
        if kinds <= {NoneType, int if target.is_integer else _AS_THEY_ARE.get(target.kind)}:
            try:
                return pa.array(values, target.arrow()), []
            except (ValueError, OverflowError):
                pass
        minus_zero = (
            target.is_float
            and 0 in values
            and any(map(_MINUS_ZERO.search, filter(None, self._records)))
        )
        converted = [None if minus_zero and v == 0 else _scalar(v, target) for v in values]
        odd = [n for n, value in enumerate(converted) if value is None and values[n] is not None]
        return pa.array(converted, target.arrow()), odd

    def _nested(self, values: list[Any], target: Type, mask: pa.Array | None) -> Column:
        container = list if target.kind == "array" else dict
        values, odd = _only(container, values, container())
        if target.kind == "struct":
            children, mismatches = self._members(values, target.fields)
            column = pa.StructArray.from_arrays(children, type=target.arrow(), mask=mask)
            return column, odd + mismatches
        offsets = pa.array([0, *accumulate(map(len, values))], pa.int32())
        items, mismatches = self._column(list(chain.from_iterable(values)), target.fields[0].type)
        if target.kind == "array":
            column = pa.ListArray.from_arrays(offsets, items, mask=mask)
        else:
            held = list(chain.from_iterable(map(dict.values, values)))
            entries, others = self._column(held, target.fields[1].type)
            mismatches += others
            keys = items.fill_null("") if items.null_count else items
            column = pa.MapArray.from_arrays(offsets, keys, entries, mask=mask)
        if mismatches:
            odd += (np.searchsorted(offsets, mismatches, "right") - 1).tolist()
        return column, odd


def _without_equal_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(value := dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return value


# `int` refuses NaN.
_CAREFUL = json.JSONDecoder(
    parse_float=Number, parse_constant=int, object_pairs_hook=_without_equal_keys
)


def _carefully(record: bytes) -> Any:
    """A decimal needs all its digits, and a map all its keys, which the exact decoder keeps."""
    return _CAREFUL.decode(str(record, "utf-8"))


def _only(kind: type, values: list[Any], filler: Any) -> tuple[list[Any], list[int]]:
    """With the filler for all that is not of the kind, and the places of what was not null."""
    if set(map(type, values)) <= {kind}:
        return values, []
    odd = [n for n, value in enumerate(values) if value is not None and type(value) is not kind]
    return [value if type(value) is kind else filler for value in values], odd


def _scalar(value: Any, target: Type) -> Any:
    """None if it is null, or does not plainly fit."""
    if target.kind == "string":
        return value if type(value) is str and exact.well_formed(value) == value else None
    if type(value) is float:
        return value if target.is_float else None
    return exact.scalar(Number(str(value)) if type(value) is int else value, target)
