"""What the sketch families share: aggregates whose state is bytes, and DataSketches' hash."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace import datatypes as dt
from tailrace.datatypes import BINARY, Type
from tailrace.duckdb_io.kernels import Kernel
from tailrace.expressions.casts import cast
from tailrace.expressions.coercion import mismatch, require
from tailrace.expressions.functions.aggregates import state_value
from tailrace.expressions.functions.hash_kernels import Strings, hashes, murmur128
from tailrace.expressions.functions.hashes import strings_of
from tailrace.expressions.functions.registry import row_by_row
from tailrace.expressions.tree import Expr, call, literal

NOTE = "sketches, once for each group or sketch"
_PRESENT = "list($0) FILTER (WHERE $0 IS NOT NULL)"
_SEED = 9001


def sketch_of(value: Expr) -> Expr:
    return cast(require(value, "binary", "void"), BINARY)


def of_sketch(result: Type, scalar: Callable[..., Any], *args: Expr, given: Any = ()) -> Expr:
    return row_by_row(result, scalar, sketch_of(args[0]), *args[1:], given=given, note=NOTE)


def sketch_aggregate(
    name: str,
    item: Expr,
    build: Callable[..., bytes] | None,
    merge: Callable[..., bytes],
    given: tuple[Any, ...],
    of: list[Expr],
    empty: bytes,
) -> Expr:
    """`build` takes a group's items, as a NumPy array or one for each field. Without it they are
    sketches. `merge` takes a list of sketches. Both take `given` first."""
    parameters = (dt.array_of(item.type), dt.array_of(BINARY))
    kernel = Kernel(_by_group, (build, merge, given), parameters, BINARY, NOTE)
    templates = f"$kernel({_PRESENT}, NULL)", f"$kernel(NULL, {_PRESENT})"
    state = state_value(name, BINARY, *templates, item, of=of, kernel=kernel)
    return call(BINARY, "coalesce($0, $1)", state, literal(empty, BINARY))


def _by_group(
    build: Callable[..., bytes] | None,
    merge: Callable[..., bytes],
    given: tuple[Any, ...],
    items: pa.Array,
    parts: pa.Array,
) -> pa.Array:
    flat = items.flatten()
    fields = flat.flatten() if pa.types.is_struct(flat.type) else [flat]
    columns = [field.to_numpy(zero_copy_only=False) for field in fields]
    ends = np.r_[0, items.value_lengths().fill_null(0).to_numpy().cumsum()].tolist()

    def sketch(start: int, end: int, earlier: Sequence[bytes] | None) -> bytes | None:
        if earlier:
            return earlier[0] if len(earlier) == 1 else merge(*given, earlier)
        if start == end:
            return None
        return (build or merge)(*given, *(column[start:end] for column in columns))

    groups = zip(pairwise(ends), parts.to_pylist(), strict=True)
    return pa.array([sketch(*span, earlier) for span, earlier in groups], pa.binary())


def hashable(value: Expr, *others: str) -> Expr:
    """The value as DataSketches hashes it, or null if it skips it. `others` are further types."""
    kind = require(value, "int", "bigint", "string", "binary", "void", *others).type
    if kind.kind == "array" and kind.element not in (dt.INT, dt.BIGINT):
        raise mismatch(value, "array<int> or array<bigint>")
    if kind.is_numeric or kind == dt.VOID:
        return cast(value, dt.DOUBLE if kind.is_float else dt.BIGINT)
    length = "octet_length" if kind == BINARY else "length"
    return call(kind, f"CASE WHEN {length}($0) > 0 THEN $0 END", value, safe=True)


def hashed(kind: Type, finish: Callable[..., NDArray[Any]], column: pa.Array) -> pa.Array:
    """`finish` makes a BIGINT of the halves of each value's 128-bit MurmurHash3."""
    present = column.drop_null()
    if kind.kind == "array":
        numbers = present.flatten().fill_null(0).to_numpy()
        ends = np.r_[0, present.value_lengths().to_numpy().cumsum()] * numbers.itemsize
        strings = Strings(numbers.view(np.uint8), ends[:-1], ends[1:])
    else:
        strings = strings_of(present, kind)
    result, is_null = np.zeros(len(column), np.int64), np.array(column.is_null())
    halves = hashes(murmur128, strings, np.full(2 * len(present), _SEED, np.uint64))
    result[~is_null] = finish(*halves.reshape(2, -1))
    return pa.array(result, mask=is_null)
