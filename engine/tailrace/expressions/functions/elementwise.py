"""Aggregates of bitmaps and vectors, element by element."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace import datatypes as dt
from tailrace.datatypes import BIGINT, BINARY, DOUBLE, FLOAT
from tailrace.expressions.casts import cast
from tailrace.expressions.coercion import coerce, mismatch, require
from tailrace.expressions.functions.aggregates import collect, count, state_value
from tailrace.expressions.functions.registry import function
from tailrace.expressions.tree import Expr, Spelling, call, in_python, raises

_BITMAP_BYTES = 4096
_VECTOR = dt.array_of(FLOAT)


@function("bitmap_construct_agg")
def construct_bitmap(position: Expr) -> Expr:
    last = 8 * _BITMAP_BYTES - 1
    invalid = raises("INVALID_BITMAP_POSITION", f"'A position must be from 0 to {last}.'")
    template = f"CASE WHEN $0 NOT BETWEEN 0 AND {last} THEN {invalid} ELSE $0 END"
    checked = call(dt.SMALLINT, template, coerce(position, BIGINT)).spelled(position.spelling)
    return in_python(BINARY, _bitmaps, collect(True, checked))


def _bitmaps(sets: pa.Array) -> pa.Array:
    positions = sets.flatten().to_numpy()
    groups = np.repeat(np.arange(len(sets)), pc.list_value_length(sets).fill_null(0))
    data = np.zeros((len(sets), _BITMAP_BYTES), np.uint8)
    np.bitwise_or.at(data, (groups, positions >> 3), (1 << (positions & 7)).astype(np.uint8))
    fixed = pa.Array.from_buffers(pa.binary(_BITMAP_BYTES), len(sets), [None, pa.py_buffer(data)])
    return fixed.cast(pa.binary())


def _combine_bitmaps(operation: str, for_none: str, bitmap: Expr) -> Expr:
    whole = f"CAST(($0 || repeat(unhex('00'), {_BITMAP_BYTES}))[:{_BITMAP_BYTES}] AS BIT)"
    combined = state_value(
        f"bitmap_{operation}",
        BINARY,
        f"CAST(bit_{operation}({whole}) AS BLOB)",
        None,
        cast(require(bitmap, "binary", "void"), BINARY),
    )
    return call(BINARY, f"coalesce($0, repeat(unhex('{for_none}'), {_BITMAP_BYTES}))", combined)


function("bitmap_or_agg")(partial(_combine_bitmaps, "or", "00"))
function("bitmap_and_agg")(partial(_combine_bitmaps, "and", "ff"))


def _add_vectors(average: bool, vector: Expr) -> Expr:
    """A vector that holds a null is left out."""
    if vector.type != _VECTOR:
        raise mismatch(vector, str(_VECTOR))
    whole = call(dt.array_of(DOUBLE), "CASE WHEN list_count($0) = len($0) THEN $0 END", vector)
    whole = whole.spelled(Spelling.of("without_nulls", [vector], "{} without nulls".format))
    unequal = raises("VECTOR_DIMENSION_MISMATCH", "'The vectors must have the same length.'")
    added = (
        f"CASE WHEN min(len($0)) <> max(len($0)) THEN {unequal} ELSE invoke(lambda vectors: "
        "list_transform(vectors[1], lambda e, i: list_sum(list_transform(vectors, lambda v: v[i]))"
        "), list($0) FILTER (WHERE $0 IS NOT NULL)) END"
    )
    total = state_value("vector_sum", whole.type, added, None, whole)
    if average:
        total = call(total.type, "list_transform($0, lambda e: e / $1)", total, count(whole))
    return cast(total, _VECTOR)


function("vector_sum")(partial(_add_vectors, False))
function("vector_avg")(partial(_add_vectors, True))
