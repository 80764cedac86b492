"""Making, reading and changing VARIANT values."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace import datatypes as dt
from tailrace.datatypes import BOOLEAN, STRING, VARIANT
from tailrace.datatypes.ddl import parse_type
from tailrace.errors import QueryError, excerpt
from tailrace.expressions import variant_casts, variant_columns
from tailrace.expressions.casts import cast
from tailrace.expressions.coercion import require
from tailrace.expressions.constants import folded
from tailrace.expressions.decoding import Decoder, as_valid_text, decoded
from tailrace.expressions.escapes import unrepaired
from tailrace.expressions.functions.binary import only_text
from tailrace.expressions.functions.registry import constant, function
from tailrace.expressions.functions.sketch_base import sketch_aggregate
from tailrace.expressions.tree import Expr, call, slots
from tailrace.expressions.variant_casts import all_rows, by_column, by_row
from tailrace.formats.variant import VariantTooLarge, binary, columns, edits, paths, text
from tailrace.formats.variant.binary import Encoded

_BY_COLUMN: dict[Any, Callable[..., pa.Array]] = {paths.put: edits.put, paths.insert: edits.insert}
_BY_COLUMN[paths.append] = edits.append


def _variant(value: Expr) -> Expr:
    return cast(require(value, "variant", "void"), VARIANT)


def _path(path: Expr, may_be_root: bool = True) -> Expr:
    if (written := folded(path := only_text(path))) is not None:
        paths.steps_of(written, may_be_root)
    return path


def _parsed(lenient: bool, written: str) -> Encoded | None:
    try:
        return binary.encode(text.parse(written))
    except (ValueError, VariantTooLarge) as error:
        if lenient:
            return None
        raise (
            error
            if isinstance(error, VariantTooLarge)
            else QueryError(
                f"[MALFORMED_RECORD_IN_PARSING] {excerpt(written)} is not valid JSON, or has a key "
                "twice. Use try_parse_json to get null instead."
            )
        ) from None


@dataclass(frozen=True, kw_only=True)
class _Parser(Decoder):
    def decode(self, records: pa.Array) -> pa.Array:
        given, texts = (not self.may_fail,), as_valid_text(records)
        return all_rows(_parsed_column, _parsed, given, STRING, VARIANT, texts)


def _parsed_column(lenient: bool, written: pa.Array, odd: np.ndarray) -> pa.Array:
    return columns.parse(written, odd)


def _parse(lenient: bool, written: Expr) -> Expr:
    return decoded(_Parser(result=VARIANT, may_fail=not lenient), unrepaired(only_text(written)))


def _get(lenient: bool, value: Expr, path: Expr, kind: Expr | None = None) -> Expr:
    target = parse_type(constant(kind, str, "the type"), computed=True) if kind else VARIANT
    return variant_casts.extract(cast, _variant(value), _path(path), target, lenient)


def _changed(
    change: Callable[..., None],
    lenient: bool,
    flags: tuple[bool, ...],
    path: str,
    variant: Encoded,
    value: Encoded,
) -> Encoded | None:
    tree, steps = binary.decode(variant), paths.steps_of(path, change is paths.append)
    try:
        change(tree, steps, binary.decode(value), *flags)
    except paths.PathMismatch:
        if lenient:
            return None
        raise
    return binary.encode(tree)


def _changed_column(
    change: Callable[..., None], lenient: bool, flags: tuple[bool, ...], path: str, *columns: Any
) -> pa.Array:
    return _BY_COLUMN[change](paths.steps_of(path), *columns, *flags)


def _change(change: Any, lenient: bool, flags: Any, into: Expr, path: Expr, value: Expr) -> Expr:
    into, path, value = _variant(into), _path(path, change is paths.append), cast(value, VARIANT)
    if (written := folded(path)) is None:
        return by_row(VARIANT, _changed, path, into, value, given=(change, lenient, flags))
    given = change, lenient, flags, written
    return by_column(VARIANT, _changed_column, _changed, into, value, given=given)


def _set(lenient: bool, into: Expr, path: Expr, value: Expr, may_create: Expr) -> Expr:
    flags = (constant(may_create, bool, "create_if_missing"),)
    return _change(paths.put, lenient, flags, into, path, value)


for _prefix, _lenient in {"": False, "try_": True}.items():
    function(f"{_prefix}parse_json")(partial(_parse, _lenient))
    function(f"{_prefix}variant_get", shown=_prefix + "variant_get({}, {})")(
        partial(_get, _lenient)
    )
    function(f"{_prefix}variant_set", defaults=(True,))(partial(_set, _lenient))
    function(f"{_prefix}variant_insert")(partial(_change, paths.insert, _lenient, ()))
    function(f"{_prefix}variant_array_append")(partial(_change, paths.append, _lenient, ()))


@function("variant_delete")
def delete(value: Expr, first: Expr, *others: Expr) -> Expr:
    given = [_path(path, may_be_root=False) for path in (first, *others)]
    if None not in (written := tuple(map(folded, given))):
        return by_column(VARIANT, _column_without, _without, _variant(value), given=(written,))
    listed = call(dt.array_of(STRING), f"[{slots(given)}]", *given)
    return by_row(VARIANT, _without, listed, _variant(value))


def _column_without(given: Sequence[str], variants: pa.Array, odd: np.ndarray) -> pa.Array:
    return edits.delete(list(map(paths.steps_of, given)), variants, odd)


def _without(given: Sequence[str | None], variant: Encoded) -> Encoded:
    tree = binary.decode(variant)
    for path in given:
        if path is not None:
            paths.delete(tree, paths.steps_of(path, False))
    return binary.encode(tree)


@function("variant_strip_nulls", defaults=(True,))
def strip_nulls(value: Expr, in_arrays: Expr) -> Expr:
    given = (constant(in_arrays, bool, "include_arrays"),)
    return by_column(VARIANT, edits.without_nulls, _stripped, _variant(value), given=given)


def _stripped(in_arrays: bool, variant: Encoded) -> Encoded:
    return binary.encode(paths.without_nulls(binary.decode(variant), in_arrays))


@function("to_variant_object")
def to_object(value: Expr) -> Expr:
    return variant_casts.to_variant(require(value, "struct", "array", "map"))


@function("is_variant_null")
def is_null(value: Expr) -> Expr:
    template = "coalesce(struct_extract($0, 'f0')[:1] = unhex('00'), false)"
    return call(BOOLEAN, template, _variant(value))


def _is_valid(variant: Encoded) -> bool:
    try:
        binary.decode(variant)
    except binary.Malformed:
        return False
    return True


def _schema(written: Callable[[Any], str], variant: Encoded) -> str:
    return written(text.schema_of(binary.decode(variant)))


def _described(written: Callable[[Any], str], value: Expr) -> Expr:
    return by_column(STRING, edits.schemas, _schema, _variant(value), given=(written,))


@function("is_valid_variant")
def is_valid(value: Expr) -> Expr:
    return by_column(BOOLEAN, variant_columns.is_valid, _is_valid, _variant(value))


function("schema_of_variant")(partial(_described, text.schema_text))


@function("schema_of_variant_agg")
def common_schema(value: Expr) -> Expr:
    """The state is a schema as JSON."""
    own = cast(_described(json.dumps, value), dt.BINARY)
    state = sketch_aggregate("variant_schema", own, None, _common, (), [value], b'"VOID"')
    return by_row(STRING, _schema_text, state)


def _common(schemas: Sequence[bytes]) -> bytes:
    return json.dumps(reduce(text.common, map(json.loads, dict.fromkeys(schemas)))).encode()


def _schema_text(schema: bytes) -> str:
    return text.schema_text(json.loads(schema))
