"""Casts between VARIANT and the other types."""

from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace import datatypes as dt
from tailrace.datatypes import STRING, VARIANT, Field, Type, utf8
from tailrace.datatypes.zone import session_zone
from tailrace.errors import QueryError, excerpt
from tailrace.expressions import tree as ex
from tailrace.expressions import variant_columns
from tailrace.expressions.constants import folded
from tailrace.expressions.decoding import DecodeCall, decoded
from tailrace.expressions.escapes import repaired
from tailrace.expressions.tree import Expr, call, in_python, literal
from tailrace.expressions.variant_reader import PathRead, VariantReader
from tailrace.formats.by_column import Warmup, filled_in
from tailrace.formats.time_formatter import write_plain
from tailrace.formats.variant import Temporal, binary, from_columns, text
from tailrace.formats.variant.binary import EXACT, MISSING, Encoded
from tailrace.formats.variant.paths import steps_of

Cast = Callable[..., Expr]
NOTE = "VARIANT values that are made from a map, or read or changed at a path that varies"
_WARMUP = Warmup()
_HELD = {bool: dt.BOOLEAN, int: dt.BIGINT, float: dt.DOUBLE, np.float32: dt.FLOAT}
_HELD |= {str: STRING, bytes: dt.BINARY}
_NUMBERS = [dt.BIGINT, dt.DOUBLE, dt.FLOAT]
_TIMES = [dt.DATE, dt.TIMESTAMP, dt.TIMESTAMP_NTZ]


def by_row(result: Type, scalar: Callable[..., Any], *args: Expr, given: Any = ()) -> Expr:
    """`scalar` takes and gives a VARIANT as its two parts. A null argument gives null."""
    kinds = tuple(arg.type for arg in args)
    return in_python(result, _rows, *args, given=(scalar, given, kinds, result), note=NOTE)


def by_column(
    result: Type,
    quick: Callable[..., pa.Array],
    scalar: Callable[..., Any],
    *args: Expr,
    given: Any = (),
) -> Expr:
    """Like `by_row` for arguments of one type, but `quick` first gets their whole columns, and an
    array to mark odd rows in."""
    return in_python(result, all_rows, *args, given=(quick, scalar, given, args[0].type, result))


def all_rows(
    quick: Callable[..., pa.Array],
    scalar: Callable[..., Any],
    given: Any,
    kind: Type,
    result: Type,
    *columns: pa.Array,
) -> pa.Array:
    exact = partial(_rows, scalar, given, (kind,) * len(columns), result)
    if not _WARMUP.is_over(len(columns[0])):
        return exact(*columns)
    found = quick(*given, *columns, odd := np.zeros(len(columns[0]), bool))
    return filled_in(found, odd, lambda rows: exact(*(column.take(rows) for column in columns)))


def _rows(
    scalar: Callable[..., Any],
    given: Any,
    kinds: tuple[Type, ...],
    result: Type,
    *columns: pa.Array,
) -> pa.Array:
    rows = zip(*map(_values, kinds, columns), strict=True)
    values = [None if None in row else scalar(*given, *row) for row in rows]
    return pa.array(values, result.internal())


def _values(kind: Type, column: pa.Array) -> list[Any]:
    if kind != VARIANT:
        return list(column.view(dt.with_numbers(kind).internal()).to_pylist())
    parts = zip(*(part.to_pylist() for part in column.flatten()), strict=True)
    return [None if pair[0] is None else pair for pair in parts]


def _require_held(kind: Type, source: Type, target: Type) -> None:
    is_held = kind.is_numeric or kind.is_datetime or kind in (*_HELD.values(), VARIANT, dt.VOID)
    if not (is_held or kind.is_nested) or (kind.kind == "map" and kind.fields[0].type != STRING):
        raise QueryError(f"cannot cast {source} to {target}: a VARIANT cannot hold {kind}.")
    for field in kind.fields:
        _require_held(field.type, source, target)


def to_variant(value: Expr) -> Expr:
    _require_held(value.type, value.type, VARIANT)
    if not from_columns.can_encode(value.type):
        return by_row(VARIANT, _encoded, repaired(value), given=(value.type,))
    return by_column(VARIANT, from_columns.encode, _encoded, repaired(value), given=(value.type,))


def _encoded(kind: Type, value: Any) -> Encoded:
    return binary.encode(_tree(kind, value))


def _tree(kind: Type, value: Any) -> Any:
    if value is None:
        return None
    match kind.kind:
        case "array":
            return [_tree(kind.element, item) for item in value]
        case "map":
            return {key: _tree(kind.fields[1].type, item) for key, item in value}
        case "struct":
            pairs = zip(kind.fields, value.values(), strict=True)
            if len(members := {f.name: _tree(f.type, v) for f, v in pairs}) < len(value):
                raise QueryError("[VARIANT_DUPLICATE_KEY] The fields need names of their own.")
            return members
        case "variant":
            return binary.decode(tuple(value.values()))
        case "float":
            return np.float32(value)
    return Temporal(kind, value) if kind.is_datetime else value


def as_json(value: Expr) -> Expr:
    return by_column(STRING, variant_columns.as_json, _as_json, value, given=(session_zone(),))


def _as_json(zone: str, variant: Encoded) -> str:
    return text.as_json(binary.decode(variant), zone)


def extract(cast: Cast, value: Expr, path: Expr, target: Type, lenient: bool) -> Expr:
    """The value at the path, cast to the target type."""
    _require_held(target, VARIANT, target)
    if (first := _path_of(value)) and (rest := folded(path)) is not None:
        # The part in between, as in `v:a::int`, need not be made.
        value, path = value.args[0].args[0], literal(first + rest[1:])
    at = partial(_at, value, path, f"{target}{' or null' * lenient}")
    if target == VARIANT:
        return at(VARIANT, variant_columns.part, _part)
    if target == STRING:
        found = at(STRING, variant_columns.as_string, _as_string, session_zone())
        return replace(found, escapes=True)
    if not target.is_nested:
        return _scalar(cast, at, target, lenient)
    opened = variant_columns.opened(target)
    members = at(opened, variant_columns.members, _members, target, lenient, may_fail=not lenient)
    return cast(members, target, lenient=lenient)


def _path_of(value: Expr) -> str | None:
    """If the value is the part of another variant at a known path."""
    match value:
        case ex.GetField(args=(DecodeCall(decoder=VariantReader(reads=(read,))),)):
            match read.constants:
                case (variant_columns.part, _, (str(path),), *_):
                    return path
    return None


def _at(
    value: Expr,
    path: Expr,
    label: str,
    result: Type,
    quick: Callable[..., pa.Array],
    scalar: Callable[..., Any],
    *given: Any,
    may_fail: bool = False,
) -> Expr:
    """`may_fail` says whether a sound variant can raise an error."""
    if (written := folded(path)) is None:
        return by_row(result, scalar, path, value, given=given)
    constants = quick, scalar, (*given, written), VARIANT, result
    read = PathRead(Field(f"{written} as {label}", result), all_rows, constants)
    return ex.field_of(decoded(VariantReader.of(read, session_zone(), may_fail=may_fail), value), 0)


def _part(path: str, variant: Encoded) -> Encoded | None:
    tree = binary.decode(variant, steps_of(path))
    return None if tree is MISSING else binary.encode(tree)


def _as_string(zone: str, path: str, variant: Encoded) -> str | None:
    match tree := binary.decode(variant, steps_of(path)):
        case None | str():
            return tree
        case bytes():
            return utf8.escape(tree)
        case Temporal(kind, number):
            time = pa.array([number], kind.internal())
            return str(write_plain(zone if kind == dt.TIMESTAMP else "UTC", time)[0])
    return None if tree is MISSING else text.as_json(tree, zone).strip('"')


def _members(target: Type, lenient: bool, path: str, variant: Encoded) -> Any:
    if target.kind == "struct" and binary.is_object(variant, steps_of(path)):
        trees = (binary.decode(variant, (*steps_of(path), f.name)) for f in target.fields)
        return tuple(None if tree is MISSING else binary.encode(tree) for tree in trees)
    tree = binary.decode(variant, steps_of(path))
    if isinstance(tree, list) and target.kind == "array":
        return list(map(binary.encode, tree))
    if isinstance(tree, dict) and target.kind == "map":
        return [(key, binary.encode(member)) for key, member in tree.items()]
    if lenient or tree is None or tree is MISSING:
        return None
    raise QueryError(f"[INVALID_VARIANT_CAST] {excerpt(text.as_json(tree, 'UTC'))}{_not_a(target)}")


def _not_a(target: Type) -> str:
    return f" cannot be cast to {target.kind.upper()}. Use try_variant_get to get null instead."


def _sources(target: Type) -> list[Type]:
    """The types that Spark can cast to the target."""
    if target.is_datetime:
        return [STRING, *_TIMES, *(_NUMBERS if target == dt.TIMESTAMP else [])]
    if target == dt.BINARY:
        return [STRING, target]
    return [STRING, *_NUMBERS, dt.BOOLEAN, *([dt.TIMESTAMP] if target.is_numeric else [])]


def _scalar(cast: Cast, at: Callable[..., Expr], target: Type, lenient: bool) -> Expr:
    """Python puts each value in a field of its own type, and the usual casts do the rest."""
    sources = list(dict.fromkeys([target, *_sources(target)]))
    kind = dt.struct_of(Field("", each) for each in (*sources, STRING))
    given = (target, tuple(sources), session_zone(), lenient)
    held = ex.variable("held", kind)
    *fields, shown = ex.fields_of(held)
    attempts = [cast(field, target, lenient=True) for field in fields]
    problem = ex.raises("INVALID_VARIANT_CAST", "left($0, 80) || $1")
    if not lenient:
        attempts.append(call(target, problem, shown, literal(_not_a(target))))
    first = ex.function_of(call(target, f"coalesce({ex.slots(attempts)})", *attempts), held)
    return call(target, "invoke($0, $1)", first, at(kind, variant_columns.held, _held, *given))


def _held(
    target: Type, sources: tuple[Type, ...], zone: str, lenient: bool, path: str, variant: Encoded
) -> tuple[Any, ...] | None:
    tree = binary.decode(variant, steps_of(path))
    if tree is None or tree is MISSING:
        return None
    value = _decimal(tree, target) if isinstance(tree, Decimal) else tree
    kind, value = value if isinstance(value, Temporal) else (_HELD.get(type(value)), value)
    fields: list[Any] = [None] * len(sources)
    if kind in sources:
        fields[sources.index(kind)] = value
    return *fields, None if lenient else text.as_json(tree, zone)[:80]


def _decimal(number: Decimal, target: Type) -> Any:
    """A simpler value that gives the same result when it is cast to the target."""
    if target == dt.BOOLEAN:
        return bool(number)
    if target.is_integer or target == dt.TIMESTAMP:
        whole = int(number if target.is_integer else number.scaleb(6, EXACT))
        if -(2**63) <= whole < 2**63:
            return whole if target.is_integer else Temporal(target, whole)
    elif target.is_numeric:
        return text.plain(number)
    return None
