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
from tailrace.expressions import variant_casts
from tailrace.expressions.casts import cast
from tailrace.expressions.coercion import require
from tailrace.expressions.constants import folded
from tailrace.expressions.decoding import Decoder, as_valid_text, decoded
from tailrace.expressions.escapes import unrepaired
from tailrace.expressions.functions.binary import only_text
from tailrace.expressions.functions.registry import constant, function
from tailrace.expressions.functions.sketch_base import sketch_aggregate
from tailrace.expressions.tree import Expr, call, slots
from tailrace.expressions.variant_casts import all_rows, by_row
from tailrace.formats.variant import VariantTooLarge, binary, columns, paths, text
from tailrace.formats.variant.binary import Encoded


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
    variant: Encoded,
    path: str,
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


def _change(change: Any, lenient: bool, flags: Any, into: Expr, path: Expr, value: Expr) -> Expr:
    args = _variant(into), _path(path, change is paths.append), cast(value, VARIANT)
    return by_row(VARIANT, _changed, *args, given=(change, lenient, flags))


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
    listed = call(dt.array_of(STRING), f"[{slots(given)}]", *given)
    return by_row(VARIANT, _without, _variant(value), listed)


def _without(variant: Encoded, given: list[str | None]) -> Encoded:
    tree = binary.decode(variant)
    for path in given:
        if path is not None:
            paths.delete(tree, paths.steps_of(path, False))
    return binary.encode(tree)


@function("variant_strip_nulls", defaults=(True,))
def strip_nulls(value: Expr, in_arrays: Expr) -> Expr:
    given = (constant(in_arrays, bool, "include_arrays"),)
    return by_row(VARIANT, _stripped, _variant(value), given=given)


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


function("is_valid_variant")(lambda value: by_row(BOOLEAN, _is_valid, _variant(value)))
function("schema_of_variant")(
    lambda value: by_row(STRING, _schema, _variant(value), given=(text.schema_text,))
)


@function("schema_of_variant_agg")
def common_schema(value: Expr) -> Expr:
    """The state is a schema as JSON."""
    own = cast(by_row(STRING, _schema, _variant(value), given=(json.dumps,)), dt.BINARY)
    state = sketch_aggregate("variant_schema", own, None, _common, (), [value], b'"VOID"')
    return by_row(STRING, _schema_text, state)


def _common(schemas: Sequence[bytes]) -> bytes:
    return json.dumps(reduce(text.common, map(json.loads, dict.fromkeys(schemas)))).encode()


def _schema_text(schema: bytes) -> str:
    return text.schema_text(json.loads(schema))
