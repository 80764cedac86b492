"""Random values and row numbers. Each is a plain function of its row's `Position`, so it has one
value however often a statement evaluates it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import pyarrow as pa

from tailrace import datatypes as dt
from tailrace.errors import QueryError
from tailrace.expressions.casts import cast
from tailrace.expressions.coercion import coerce, numeric, require
from tailrace.expressions.functions import random_generators
from tailrace.expressions.functions.aggregates import whole_number
from tailrace.expressions.functions.registry import constant
from tailrace.expressions.seeds import next_seed
from tailrace.expressions.tree import PARTITION_SHIFT, Expr, Spelling, call, in_python, literal

_LETTERS = np.frombuffer(
    b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ", np.uint8
)
_LONGEST_TEXT = 10_000
_PREFERRED = ["double", "float", "decimal", "bigint", "int", "smallint", "tinyint"]


@dataclass(frozen=True)
class _SeededValues:
    """`width` values for each row of static data. As in Spark, each partition has its own seed."""

    generate: Callable[[int, int], np.ndarray]
    seed: int
    width: int
    known: dict[int, np.ndarray] = field(default_factory=dict, compare=False)

    def at(self, positions: pa.Array) -> np.ndarray:
        numbers = np.asarray(positions.fill_null(0))
        partitions, rows = numbers >> PARTITION_SHIFT, numbers & (1 << PARTITION_SHIFT) - 1
        if (partitions == partitions[0]).all():
            return self._of(int(partitions[0]), rows)
        order = np.argsort(partitions, kind="stable")
        parts = [self._of(int(p), rows[partitions == p]) for p in np.unique(partitions)]
        return np.asarray(np.concatenate(parts)[np.argsort(order)])

    def _of(self, partition: int, rows: np.ndarray) -> np.ndarray:
        if (last := int(rows.max())) >= len(self.known.get(partition, ())):
            values = self.generate(self.seed + partition, 2 * (last + 1) * self.width)
            self.known[partition] = values.reshape(2 * (last + 1), self.width)
        return self.known[partition].take(rows, axis=0)


@dataclass(frozen=True)
class _HashedValues:
    """`width` values for each row of a stream, hashed from its position of 128 bits."""

    generate: Callable[[int, int], np.ndarray]
    seed: int
    width: int

    def at(self, positions: pa.Array) -> np.ndarray:
        data = positions.fill_null(bytes(16)).cast(pa.binary(16)).buffers()[1]
        first, second = np.frombuffer(data, np.uint64, 2 * len(positions)).reshape(-1, 2).T
        steps = _steps(self.seed, 2 * self.width)
        bits = _mixed(_mixed(first[:, None] + steps) ^ second[:, None])
        if self.generate not in (random_generators.doubles, random_generators.gaussians):
            return bits[:, : self.width].astype(np.uint32)
        even, odd = np.hsplit((bits >> np.uint64(11)) / 2**53, 2)
        if self.generate is random_generators.doubles:
            return even
        return np.asarray(np.sqrt(-2 * np.log1p(-even)) * np.cos(2 * np.pi * odd))


_steps = lru_cache(256)(random_generators.words)


def _mixed(bits: np.ndarray) -> np.ndarray:
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return bits


def _drawn(
    result: dt.Type,
    form: Callable[[np.ndarray], np.ndarray | pa.Array],
    generate: Callable[[int, int], np.ndarray],
    width: int,
    position: Expr,
    seed: Expr | None,
) -> Expr:
    number = next_seed()
    if seed is not None:
        seed = cast(require(seed, "int", "bigint", "void"), dt.BIGINT)
        number = constant(_or_zero(seed), int, "the seed")
    source = (_HashedValues if position.type == dt.BINARY else _SeededValues)(
        generate, number, width
    )
    return in_python(result, _values, position, given=(source, form, result))


def _or_zero(number: Expr) -> Expr:
    return call(number.type, "coalesce($0, 0)", number).spelled(number.spelling)


def _values(
    source: _SeededValues | _HashedValues,
    form: Callable[[np.ndarray], np.ndarray | pa.Array],
    result: dt.Type,
    positions: pa.Array,
) -> pa.Array:
    values = form(source.at(positions))
    return (values if isinstance(values, pa.Array) else pa.array(values)).cast(result.arrow())


def _rand(position: Expr, seed: Expr | None = None) -> Expr:
    return _drawn(dt.DOUBLE, np.ravel, random_generators.doubles, 1, position, seed)


def _randn(position: Expr, seed: Expr | None = None) -> Expr:
    return _drawn(dt.DOUBLE, np.ravel, random_generators.gaussians, 1, position, seed)


def _uniform(position: Expr, low: Expr, high: Expr, seed: Expr | None = None) -> Expr:
    for bound in (low, high):
        if bound.type == dt.STRING or bound.columns():
            raise QueryError(
                f"the bounds must be constant numbers, but one is {bound.spelling.shown}."
            )
    kinds = [numeric(bound).type for bound in (high, low)]
    kind = min(kinds, key=lambda each: _PREFERRED.index(each.kind))
    bounds = (cast(bound, dt.DOUBLE) for bound in (low, high))
    return cast(call(dt.DOUBLE, "$0 + ($1 - $0) * $2", *bounds, _rand(position, seed)), kind)


def _randstr(position: Expr, length: Expr, seed: Expr | None = None) -> Expr:
    if not (
        width := whole_number(_or_zero(coerce(length, dt.INT)), "the length", 0, _LONGEST_TEXT)
    ):
        return literal("")
    return _drawn(dt.STRING, _as_letters, random_generators.words, width, position, seed)


def _as_letters(words: np.ndarray) -> pa.Array:
    places = abs(words.astype(np.int32)).view(np.uint32) % np.uint32(len(_LETTERS))
    buffers = [None, pa.py_buffer(_LETTERS.take(places))]
    return pa.Array.from_buffers(pa.binary(words.shape[1]), len(words), buffers)


def _uuid(position: Expr, seed: Expr | None = None) -> Expr:
    data = _drawn(dt.BINARY, _as_uuid_bytes, random_generators.twisted, 4, position, seed)
    return call(dt.STRING, "CAST($0 AS UUID)", data, safe=True)


def _as_uuid_bytes(words: np.ndarray) -> pa.Array:
    kept, version = [0xFFFFFFFF, 0xFFFF0FFF, 0x3FFFFFFF, 0xFFFFFFFF], [0, 0x4000, 1 << 31, 0]
    data = pa.py_buffer((words & kept | version).astype(">u4").tobytes())
    return pa.Array.from_buffers(pa.binary(16), len(words), [None, data])


def _shuffle(position: Expr, array: Expr, seed: Expr | None = None) -> Expr:
    """Every order is as likely as in Spark, but a seed does not give Spark's."""
    keys = "list_transform($0, lambda e, i: hash(drawn + i))"
    template = f"invoke(lambda drawn: list_select($0, list_grade_up({keys})), hash($1) // 2)"
    return call(require(array, "array").type, template, array, _rand(position, seed))


def _numbered(position: Expr) -> Expr:
    if position.type == dt.BINARY:
        raise QueryError(
            "monotonically_increasing_id and spark_partition_id are not supported on a stream. "
            "Use uuid() for a row's id."
        )
    return call(dt.BIGINT, "$0", position, safe=True)


def _partition(position: Expr) -> Expr:
    return call(dt.INT, f"$0 >> {PARTITION_SHIFT}", _numbered(position), safe=True)


BY_POSITION: dict[str, tuple[Callable[..., Expr], int, int]] = {
    **dict.fromkeys(("rand", "random"), (_rand, 0, 1)),
    "randn": (_randn, 0, 1),
    "uniform": (_uniform, 2, 3),
    "randstr": (_randstr, 1, 2),
    "uuid": (_uuid, 0, 1),
    "shuffle": (_shuffle, 1, 2),
    "monotonically_increasing_id": (_numbered, 0, 0),
    "spark_partition_id": (_partition, 0, 0),
}
"""Each function's rule, and its least and greatest number of arguments besides the position."""


def by_position(name: str, position: Expr, *args: Expr) -> Expr:
    rule, least, most = BY_POSITION[name]
    if not least <= len(args) <= most:
        raise QueryError(f"{name} takes {least} to {most} argument(s) here, not {len(args)}.")
    # A client picks a new seed for each run, so a checkpoint must not compare it.
    spelling = Spelling.of(name, args[:least])
    written = ", ".join(a.spelling.shown for a in args[: least if rule in _HIDES_SEED else None])
    shown = f"{name.upper() if rule is _partition else name}({written})"
    return rule(position, *args).spelled(spelling.showing(shown))


_HIDES_SEED = (_uuid, _shuffle)
