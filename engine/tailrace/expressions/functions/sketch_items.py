"""approx_top_k in three steps, so that its sketches can be stored and combined."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailrace import datatypes as dt
from tailrace.datatypes import BIGINT, INT, Field, Type
from tailrace.errors import QueryError
from tailrace.expressions.coercion import mismatch
from tailrace.expressions.functions.aggregates import count, whole_number
from tailrace.expressions.functions.registry import apply, function
from tailrace.expressions.functions.sketch_base import of_sketch, sketch_aggregate
from tailrace.expressions.tree import Expr, call, fields_of, literal, make_struct, raises
from tailrace.expressions.unix_time import number_of
from tailrace.formats.sketches import frequent
from tailrace.formats.sketches.frequent import Sketch

_FIELDS = ["sketch", "maxItemsTracked", "itemDataType", "itemDataTypeDDL"]
_USUAL_SIZE, _MOST = 10_000, 1_000_000


def _stored(kind: Type) -> Type:
    stored = INT if kind == dt.DATE else BIGINT if kind.is_timestamp else kind
    if stored.kind not in frequent.LAYOUTS:
        raise QueryError(f"a sketch of {kind} items is not supported. Cast them to STRING.")
    return stored


def _record(sketch: Expr, size: Expr, kind: Type) -> Expr:
    ddl = "item string not null" if kind == dt.STRING else f"item {kind} NOT NULL".upper()
    return make_struct(_FIELDS, [sketch, size, literal(None, kind), literal("item" + ddl[4:])])


def _parts(record: Expr) -> list[Expr]:
    if [f.type for f in record.type.fields[:2]] != [dt.BINARY, INT] or record.type.kind != "struct":
        raise mismatch(record, "a result of approx_top_k_accumulate")
    return [*fields_of(record), literal(None)][:3]


def _built(kind: str, bits: int, values: NDArray[Any]) -> bytes:
    if kind == "string":
        tally = list(Counter(values.tolist()).items())
    else:  # By their bits, so that -0.0 and NaN are items like any other.
        words, sizes = np.unique(values.view(f"u{values.itemsize}"), return_counts=True)
        tally = list(zip(words.view(values.dtype).tolist(), sizes.tolist(), strict=True))
    counts = {frequent.item_of(kind, value): size for value, size in tally}
    return frequent.write(frequent.merged(bits, [Sketch(bits, counts, len(values))]))


def _merged(kind: str, bits: int, sketches: Sequence[bytes]) -> bytes:
    parts = [frequent.read(kind, data) for data in sketches]
    return frequent.write(frequent.merged(bits or max(part.bits for part in parts), parts))


def _with_nulls(data: bytes, nulls: int) -> bytes:
    return data[:-8] + nulls.to_bytes(8)


@function("approx_top_k_accumulate", defaults=(_USUAL_SIZE,))
def accumulate(value: Expr, tracked: Expr) -> Expr:
    kind, stored = value.type, _stored(value.type)
    bits = frequent.bits_for(size := whole_number(tracked, "maxItemsTracked", 1, _MOST))
    item = number_of(value) if kind.is_datetime else value
    given, empty = (stored.kind, bits), frequent.write(Sketch(bits, {}))
    sketch = sketch_aggregate("top_k", item, _built, _merged, given, [value, tracked], empty)
    nulls = call(BIGINT, "$0 - $1", count(literal(1)), count(value))
    return _record(of_sketch(dt.BINARY, _with_nulls, sketch, nulls), literal(size), kind)


@function("approx_top_k_combine", defaults=(-1,))
def combine(record: Expr, tracked: Expr) -> Expr:
    sketch, own, item = _parts(record)
    size = whole_number(tracked, "maxItemsTracked", -1, _MOST)
    bits = frequent.bits_for(size) if size > 0 else 0
    empty = frequent.write(Sketch(bits or frequent.bits_for(_USUAL_SIZE), {}))
    given = (_stored(item.type).kind, bits)
    merged = sketch_aggregate(
        "top_k_combined", sketch, None, _merged, given, [record, tracked], empty
    )
    if size > 0:
        return _record(merged, literal(size), item.type)
    problem = raises("APPROX_TOP_K_SKETCH_SIZE_NOT_MATCH", "'The sizes differ. Give a size.'")
    same = f"CASE WHEN $0 <> $1 THEN {problem} ELSE coalesce($0, {_USUAL_SIZE}) END"
    own = own.spelled(record.spelling)
    return _record(merged, call(INT, same, apply("min", own), apply("max", own)), item.type)


@function("approx_top_k_estimate", defaults=(5,))
def estimate(record: Expr, wanted: Expr) -> Expr:
    sketch, size, item = _parts(record)
    result = dt.array_of(dt.struct_of([Field("item", item.type), Field("count", BIGINT)]))
    given = (_stored(item.type).kind, whole_number(wanted, "k", 1))
    return of_sketch(result, _top, sketch, size, given=given)


def _top(kind: str, k: int, data: bytes, size: int) -> list[tuple[Any, int]]:
    """As in Spark, lists only items that are certainly more frequent than every dropped item."""
    if k > size:
        raise QueryError(f"[APPROX_TOP_K_MAX_ITEMS_TRACKED_LESS_THAN_K] k may be at most {size}.")
    _, counts, _, taken, nulls = frequent.read(kind, data)
    pairs = [(frequent.value_of(kind, item), n + taken) for item, n in counts.items() if n > taken]
    if nulls:
        pairs.append((None, nulls))
    return sorted(pairs, key=lambda pair: -pair[1])[:k]
